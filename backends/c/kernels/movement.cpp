// Kernels that move elements: copies, gathers and scatters.
#include <fmt/format.h>

#include "backends/c/kernels/kernels.hpp"
#include "backends/c/scalars.hpp"
#include "core/strides.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/unrolling.hpp"

namespace tenon::c99 {
namespace {

// The part of a buffer at an index of its leading axes, with a pointer to it declared as `name`.
Strided declare_part(Writer& writer, const std::string& name, const Strided& whole, const Texts& leading,
                     bool is_written) {
  writer.write(is_written ? "$T *const $name = $part;" : "const $T *const $name = $part;",
               {{"T", type_name(whole.dtype)}, {"name", name}, {"part", whole.part(leading)}});
  return {name, whole.dtype, part_of(whole.shape, leading.size()), part_of(whole.strides, leading.size())};
}

// Over the elements of two buffers with the shape of `from`, on as few axes as their strides allow.
void for_each_pair(Writer& writer, const Strided& to, const Strided& from,
                   FunctionRef<void(const std::string& to, const std::string& from)> body) {
  if (from.count() == 0) return;
  const Walk walk(from.shape, {to.strides, from.strides}, 1);
  writer.loops("j", walk.extents, [&](const Texts& index) {
    const auto element = [&](const std::string& pointer, const Extents& strides) {
      return fmt::format(fmt::runtime(pointer.find(' ') == std::string::npos ? "{}[{}]" : "({})[{}]"), pointer,
                         offset_of(index, strides));
    };
    body(element(to.name, walk.strides[0]), element(from.name, walk.strides[1]));
  });
}

// to = fn(to, from)
void apply_into(Writer& writer, Fn fn, const Strided& to, const Strided& from) {
  for_each_pair(writer, to, from, [&](const std::string& place, const std::string& value) {
    writer.write("$place = $result;",
                 {{"place", place}, {"result", applied(writer.module, fn, to.dtype, {place, value})}});
  });
}

// The operands from `first` on give a position on each leading axis of operand 0. `body` gets their common index, and
// those positions.
void for_each_position(KernelWriter& kernel, std::size_t first,
                       FunctionRef<void(const Texts& index, const Texts& positions)> body) {
  kernel.loops("i", kernel.in[first].shape, [&](const Texts& index) {
    Texts positions;
    for (const Strided& list : part_of(kernel.in, first))
      positions.push_back(clamped(kernel.module, list.at(index), kernel.in[0].shape[positions.size()]));
    body(index, positions);
  });
}

}  // namespace

void copy_into(Writer& writer, const Strided& to, const Strided& from) {
  if (to.name == from.name) return;
  if (from.count() > 1 && is_dense(from.shape, to.strides) && is_dense(from.shape, from.strides))
    return writer.write("memcpy($to, $from, $count * sizeof($T));",
                        {{"T", type_name(to.dtype)}, {"to", to.name}, {"from", from.name}, {"count", from.count()}});
  for_each_pair(writer, to, from, [&](const std::string& place, const std::string& value) {
    writer.write("$place = $value;", {{"place", place}, {"value", value}});
  });
}

void add_into(Writer& writer, const Strided& to, const Strided& from) { apply_into(writer, Fn::add, to, from); }

void clear(Writer& writer, const std::string& pointer, DType dtype, std::int64_t count) {
  if (count > 0)
    writer.write("memset($to, 0, $count * sizeof($T));", {{"T", type_name(dtype)}, {"to", pointer}, {"count", count}});
}

std::string clamped(Module& module, const std::string& position, std::int64_t extent) {
  const std::string function = module.helper("clamped", "ptrdiff_t $name(int64_t position, ptrdiff_t last)",
                                             "return position < 0 ? 0 : position > last ? last : (ptrdiff_t)position;");
  return fmt::format("{}({}, {})", function, position, extent - 1);
}

void write_copy(KernelWriter& kernel) { copy_into(kernel, kernel.out[0], kernel.in[0]); }

void write_embed(KernelWriter& kernel) {
  Strided region = kernel.out[0];
  clear(kernel, region.name, region.dtype, region.count());
  const View within = kernel.op<Embed>().region.within(View::dense(region.shape));
  region.name = moved(region.name, std::to_string(extent_of(within.offset)));
  region.strides = extents_of(within.strides);
  copy_into(kernel, region, kernel.in[0]);
}

void write_concatenate(KernelWriter& kernel) {
  const int axis = kernel.op<Concatenate>().axis;
  std::int64_t start = 0;
  for (const Strided& operand : kernel.in) {
    Strided part = kernel.out[0];
    part.name = moved(part.name, std::to_string(start * at(part.strides, axis)));
    copy_into(kernel, part, operand);
    start += at(operand.shape, axis);
  }
}

void write_iota(KernelWriter& kernel) {
  kernel.write("for (ptrdiff_t i = 0; i < $count; ++i) out0[i] = i;", {{"count", kernel.out[0].count()}});
}

void write_check_index(KernelWriter& kernel) {
  const CheckIndex& check = kernel.op<CheckIndex>();
  const std::int64_t extent = extent_of(check.extent);
  kernel.write(R"(
      for (ptrdiff_t i = 0; i < $count; ++i) {
        if (in0[i] < $least || in0[i] >= $extent) $fail
        out0[i] = in0[i] < 0 ? in0[i] + $extent : in0[i];
      })",
               {{"count", kernel.out[0].count()},
                {"least", check.wraps ? -extent : 0},
                {"extent", extent},
                {"fail", kernel.failure(Fault::bad_index)}});
}

void write_gather(KernelWriter& kernel) {
  const Strided &table = kernel.in[0], &result = kernel.out[0];
  // No position is in range, so a check has already ended the call.
  if (table.count() == 0) return clear(kernel, result.name, result.dtype, result.count());
  for_each_position(kernel, 1, [&](const Texts& index, const Texts& positions) {
    const Strided from = declare_part(kernel, "from", table, positions, false);
    copy_into(kernel, declare_part(kernel, "to", result, index, true), from);
  });
}

void write_scatter(KernelWriter& kernel) {
  const Meeting meeting = meeting_of(*kernel.planned.node->op);
  copy_into(kernel, kernel.out[0], kernel.in[0]);
  for_each_position(kernel, 2, [&](const Texts& index, const Texts& positions) {
    const Strided from = declare_part(kernel, "from", kernel.in[1], index, false);
    const Strided to = declare_part(kernel, "to", kernel.out[0], positions, true);
    if (!meeting) return copy_into(kernel, to, from);
    apply_into(kernel, function_for(*meeting), to, from);
  });
}

void write_fused_scatter(KernelWriter& kernel) {
  const Strided &table = kernel.in[1], &weights = kernel.in[2], &result = kernel.out[0];
  copy_into(kernel, result, kernel.in[0]);
  if (table.count() == 0) return;
  kernel.loop("i", weights.count(), [&](const std::string& i) {
    const std::string source = clamped(kernel.module, kernel.in[3].at({i}), table.shape[0]);
    const std::string target = clamped(kernel.module, kernel.in[4].at({i}), result.shape[0]);
    const Strided from = declare_part(kernel, "from", table, {source}, false);
    const Strided to = declare_part(kernel, "to", result, {target}, true);
    for_each_pair(kernel, to, from, [&](const std::string& place, const std::string& value) {
      kernel.write("$place += $weight * $value;", {{"place", place}, {"weight", weights.at({i})}, {"value", value}});
    });
  });
}

}  // namespace tenon::c99
