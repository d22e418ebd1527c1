// Kernels that work along axes of dense arrays.
//
// A C compiler may not reorder a sum of floats, so it cannot vectorise one. A fold therefore keeps a row of separate
// totals: one for each of several neighbouring lines, or for every 16th element of a single line.
#include <fmt/format.h>

#include <cmath>

#include "backends/c/kernels/kernels.hpp"
#include "backends/c/scalars.hpp"
#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/unrolling.hpp"

namespace tenon::c99 {
namespace {

constexpr std::int64_t totals_in_a_row = 16;
constexpr std::int64_t least_terms_in_a_block = 128;

std::string identity(Combine combine, DType dtype) {
  // As a boolean, minus infinity would be true. A byte takes it to 0.
  const Tensor element = Full{identity_of(combine), dtype == boolean ? u8 : dtype, {}}.element();
  return literal(dtype, ir::word_of(element));
}

void combine_into(Writer& writer, const std::string& total, Combine combine, const std::string& term) {
  writer.write(
      "$total = $value;",
      {{"total", total}, {"value", applied(writer.module, function_for(combine), writer.dtype, {total, term})}});
}

// Declares the array `totals`, whose element j combines term(i, j) for each i below `count`.
void fold_columns(Writer& writer, const std::string& totals, Combine combine, std::int64_t count, std::int64_t width,
                  FunctionRef<std::string(const std::string& i, const std::string& j)> term) {
  const auto declare = [&](const std::string& array) {
    writer.write("$T $array[$width];\nfor (ptrdiff_t j = 0; j < $width; ++j) $array[j] = $start;",
                 {{"array", array}, {"width", width}, {"start", identity(combine, writer.dtype)}});
  };
  const auto add_terms = [&](const std::string& array, const std::string& first, std::int64_t terms) {
    writer.loop("k", terms, [&](const std::string& k) {
      writer.loop("j", width, [&](const std::string& j) {
        combine_into(writer, array + "[" + j + "]", combine, term(offset_of({first, k}, {1, 1}), j));
      });
    });
  };
  declare(totals);
  // With as many blocks as terms in each, rounding errors grow only with the root of the count.
  const std::int64_t block = std::max(least_terms_in_a_block, static_cast<std::int64_t>(std::sqrt(count)));
  if (combine != Combine::sum || !is_float(writer.dtype) || count <= block) return add_terms(totals, "0", count);
  writer.blocks("first", count, block, [&](const std::string& first, std::int64_t terms) {
    declare("parts");
    add_terms("parts", first, terms);
    writer.write("for (ptrdiff_t j = 0; j < $width; ++j) $totals[j] += parts[j];",
                 {{"totals", totals}, {"width", width}});
  });
}

// Some axes of a dense array, walked in row-major order by one index.
class FlatAxes {
 public:
  FlatAxes(const Strided& x, const AxisList& axes)
      : count(count_of(picked(x.shape, axes))), walk_(picked(x.shape, axes), {picked(x.strides, axes)}, 1) {}

  std::string offset(const std::string& i) const {
    if (walk_.extents.size() == 1) return offset_of({i}, walk_.strides[0]);
    Texts index;
    const Extents steps = dense_strides(walk_.extents);
    for (std::size_t axis = 0; axis < steps.size(); ++axis)
      index.push_back(fmt::format("({}) / {} % {}", i, steps[axis], walk_.extents[axis]));
    return offset_of(index, walk_.strides[0]);
  }

  const std::int64_t count;

 private:
  Walk walk_;
};

std::string element_at(const std::string& array, const Texts& offsets) {
  return array + "[" + offset_of(offsets, Extents(offsets.size(), 1)) + "]";
}

// Declares the pointers x, b (to the second operand, if any) and y for each line along an axis. In `body`, a line has
// $length elements that are $step apart.
void for_each_line(KernelWriter& kernel, int axis, FunctionRef<void(const Fills&)> body) {
  const Extents& shape = kernel.in[0].shape;
  const auto split = static_cast<std::size_t>(axis);
  const std::int64_t length = shape[split], step = count_of(part_of(shape, split + 1));
  kernel.loops("i", {count_of(part_of(shape, 0, split)), step}, [&](const Texts& index) {
    const auto declare = [&](std::string_view pattern, const Strided& whole) {
      kernel.write(pattern, {{"T", type_name(whole.dtype)},
                             {"line", moved(whole.name, offset_of(index, {whole.shape[split] * step, 1}))}});
    };
    declare("const $T *const x = $line;", kernel.in[0]);
    if (kernel.in.size() > 1) declare("const $T *const b = $line;", kernel.in[1]);
    declare("$T *const y = $line;", kernel.out[0]);
    body({{"length", length}, {"step", step == 1 ? "" : fmt::format(" * {}", step)}});
  });
}

// The head of a loop over i.
std::string along_line(bool is_reversed, std::int64_t length) {
  return is_reversed ? fmt::format("for (ptrdiff_t i = {}; i >= 0; --i)", length - 1)
                     : fmt::format("for (ptrdiff_t i = 0; i < {}; ++i)", length);
}

}  // namespace

void fold_line(Writer& writer, const std::string& total, Combine combine, std::int64_t count,
               FunctionRef<std::string(const std::string&)> term) {
  writer.write("$T $total = $start;", {{"total", total}, {"start", identity(combine, writer.dtype)}});
  const std::int64_t rows = count < 2 * totals_in_a_row ? 0 : count / totals_in_a_row, done = rows * totals_in_a_row;
  if (rows > 0) {
    writer.write("{");
    fold_columns(writer, "totals", combine, rows, totals_in_a_row, [&](const std::string& i, const std::string& j) {
      return term(offset_of({i, j}, {totals_in_a_row, 1}));
    });
    writer.loop("j", totals_in_a_row, [&](const std::string&) { combine_into(writer, total, combine, "totals[j]"); });
    writer.write("}");
  }
  writer.loop("k", count - done,
              [&](const std::string& k) { combine_into(writer, total, combine, term(offset_of({k}, {1}, done))); });
}

void write_reduce(KernelWriter& kernel) {
  const Reduce& op = kernel.op<Reduce>();
  const Strided& x = kernel.in[0];
  // The axes behind the last one that is reduced are dense, in the result too.
  const int end = op.axes.empty() ? 0 : std::ranges::max(op.axes) + 1;
  const FlatAxes along(x, op.axes), across(x, other_axes(op.axes, end));
  const std::int64_t columns = count_of(part_of(x.shape, static_cast<std::size_t>(end)));
  kernel.loop("i", across.count, [&](const std::string& i) {
    if (columns == 1) {
      fold_line(kernel, "total", op.combine, along.count,
                [&](const std::string& k) { return element_at("in0", {across.offset(i), along.offset(k)}); });
      return kernel.write("out0[$i] = total;", {{"i", i}});
    }
    kernel.blocks("column", columns, totals_in_a_row, [&](const std::string& column, std::int64_t width) {
      fold_columns(kernel, "totals", op.combine, along.count, width, [&](const std::string& k, const std::string& j) {
        return element_at("in0", {across.offset(i), along.offset(k), column, j});
      });
      kernel.write("memcpy($to, totals, sizeof totals);",
                   {{"to", moved("out0", offset_of({i, column}, {columns, 1}))}});
    });
  });
}

// Squares could overflow, so each line is first scaled by a power of two if its largest element is far from 1.
void write_norm(KernelWriter& kernel) {
  const Norm& op = kernel.op<Norm>();
  const Strided& x = kernel.in[0];
  const FlatAxes along(x, op.axes), across(x, other_axes(op.axes, static_cast<int>(x.shape.size())));
  kernel.loop("i", across.count, [&](const std::string& i) {
    const auto element = [&](const std::string& k) { return element_at("in0", {across.offset(i), along.offset(k)}); };
    fold_line(kernel, "largest", Combine::max, along.count,
              [&](const std::string& k) { return applied(kernel.module, Fn::abs, kernel.dtype, {element(k)}); });
    kernel.write(kernel.dtype == f32
                     ? "const float scale = largest > 0x1p32f ? 0x1p-80f : largest < 0x1p-48f ? 0x1p90f : 1;"
                     : "const double scale = largest > 0x1p320 ? 0x1p-672 : largest < 0x1p-320 ? 0x1p672 : 1;");
    fold_line(kernel, "total", Combine::sum, along.count,
              [&](const std::string& k) { return fmt::format("({0} * scale) * ({0} * scale)", element(k)); });
    kernel.write("out0[$i] = sqrt$f(total / $count.0$f) / scale;",
                 {{"i", i}, {"count", op.averages ? along.count : 1}});
  });
}

void write_arg_reduce(KernelWriter& kernel) {
  const ArgReduce& op = kernel.op<ArgReduce>();
  const std::string_view wins = is_float(kernel.dtype) ? "best == best && !(next $loses best)" : "!(next $loses best)";
  for_each_line(kernel, op.axis, [&](const Fills& line) {
    kernel.write(
        R"(
        $T best = x[0];
        y[0] = 0;
        for (ptrdiff_t i = 1; i < $length; ++i) {
          const $T next = x[i$step];
          if ($wins) {
            best = next;
            y[0] = i;
          }
        })",
        joined(line, {{"wins", filled(wins, kernel.dtype, {{"loses", op.combine == Combine::max ? "<=" : ">="}})}}));
  });
}

// A line of only minus infinity has shares of 0. An infinite peak leaves none to the finite elements.
void write_softmax(KernelWriter& kernel) {
  const Softmax& op = kernel.op<Softmax>();
  if (kernel.in[0].count() == 0)
    return kernel.write("for (ptrdiff_t i = 0; i < $count; ++i) out0[i] = -($T)INFINITY;",
                        {{"count", kernel.out[0].count()}});
  const std::int64_t length = at(kernel.in[0].shape, op.axis), step = at(kernel.in[0].strides, op.axis);
  for_each_line(kernel, op.axis, [&](const Fills& line) {
    const auto element = [&](std::string_view array, const std::string& i) {
      return fmt::format("{}[{}]", array, offset_of({i}, {step}));
    };
    fold_line(kernel, "peak", Combine::max, length, [&](const std::string& i) { return element("x", i); });
    kernel.write("const $T shift = peak == -($T)INFINITY ? 0 : peak;");
    const auto share = [&](const std::string& i) {
      return applied(kernel.module, Fn::exp, kernel.dtype, {element("x", i) + " - shift"});
    };
    const bool keeps_shares = op.form == SoftmaxForm::softmax;
    if (keeps_shares)
      kernel.write("for (ptrdiff_t i = 0; i < $length; ++i) y[i$step] = $share;",
                   joined(line, {{"share", share("i")}}));
    fold_line(kernel, "total", Combine::sum, length,
              [&](const std::string& i) { return keeps_shares ? element("y", i) : share(i); });
    kernel.write("if (fabs$f(peak) == ($T)INFINITY) total = 1;");
    if (keeps_shares) return kernel.write("for (ptrdiff_t i = 0; i < $length; ++i) y[i$step] /= total;", line);
    if (op.form == SoftmaxForm::logsumexp) return kernel.write("y[0] = peak + log$f(total);");
    kernel.write(R"(
        const $T log_total = log$f(total);
        for (ptrdiff_t i = 0; i < $length; ++i) y[i$step] = x[i$step] - shift - log_total;)",
                 line);
  });
}

void write_cumulative(KernelWriter& kernel) {
  const Cumulative& op = kernel.op<Cumulative>();
  // Kahan's sum stands in for the f64 that Tenon's own kernels add f32 in.
  const bool compensates = kernel.dtype == f32 && op.combine == Combine::sum;
  for_each_line(kernel, op.axis, [&](const Fills& line) {
    kernel.write(compensates ? "$T total = 0, excess = 0;\n$loop {" : "$T total = $start;\n$loop {",
                 {{"start", identity(op.combine, kernel.dtype)},
                  {"loop", along_line(op.reverse, at(kernel.in[0].shape, op.axis))}});
    if (op.exclusive) kernel.write("y[i$step] = total;", line);
    if (compensates) {
      kernel.write(R"(
          const $T term = x[i$step] - excess, sum = total + term;
          excess = fabs$f(sum) < INFINITY ? (sum - total) - term : 0;
          total = sum;)",
                   line);
    } else {
      combine_into(kernel, "total", op.combine, filled("x[i$step]", kernel.dtype, line));
    }
    kernel.write(op.exclusive ? "}" : "y[i$step] = total;\n}", line);
  });
}

void write_recurrence(KernelWriter& kernel) {
  const Recurrence& op = kernel.op<Recurrence>();
  const std::int64_t length = at(kernel.in[0].shape, op.axis);
  for_each_line(kernel, op.axis, [&](const Fills& line) {
    kernel.write(R"(
        $T total = 0;
        $loop {
          total = i == $first ? b[i$step] : x[i$step] * total + b[i$step];
          y[i$step] = total;
        })",
                 joined(line, {{"loop", along_line(op.reverse, length)}, {"first", op.reverse ? length - 1 : 0}}));
  });
}

// A heap needs no recursion, and gives the first few without sorting the rest. Ties go by position, so it is stable.
void write_arg_sort(KernelWriter& kernel) {
  const ArgSort& op = kernel.op<ArgSort>();
  const std::string precedes =
      kernel.module.helper(fmt::format("{}_{}", op.descending ? "descends" : "ascends", name_of(kernel.dtype)),
                           fmt::format("bool $name({0} {1}, {0} {2}, bool if_tied)", type_name(kernel.dtype),
                                       op.descending ? 'b' : 'a', op.descending ? 'a' : 'b'),
                           is_float(kernel.dtype) ? "if (a != a || b != b) return a == a || (b != b && if_tied);\n"
                                                    "return a == b ? if_tied : a < b;"
                                                  : "return a == b ? if_tied : a < b;");
  kernel.add_scratch("heap", i64, at(kernel.in[0].shape, op.axis));
  for_each_line(kernel, op.axis, [&](const Fills& line) {
    kernel.write(R"(
        for (ptrdiff_t i = 0; i < $length; ++i) heap[i] = i;
        for (ptrdiff_t top = $length / 2, end = $length, done = 0; done < $count;) {
          if (top > 0) {
            --top;
          } else {
            y[done++$step] = heap[0];
            heap[0] = heap[--end];
          }
          for (ptrdiff_t parent = top, child; (child = 2 * parent + 1) < end; parent = child) {
            const int64_t left = heap[child], right = heap[child + 1 < end ? child + 1 : child];
            if ($precedes(x[right$step], x[left$step], right < left)) ++child;
            const int64_t upper = heap[parent], lower = heap[child];
            if ($precedes(x[upper$step], x[lower$step], upper < lower)) break;
            heap[parent] = lower;
            heap[child] = upper;
          }
        })",
                 joined(line, {{"count", extent_of(op.count)}, {"precedes", precedes}}));
  });
}

}  // namespace tenon::c99
