#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/unrolling.hpp"

namespace tenon {

//@ Apply
bool unroll(const Apply& self, Unrolling& given) {
  return given.define(1, [&](const Extents& index) {
    ElementList x;
    for (std::size_t i = 0; i < info_of(self.fn).arity; ++i) x.push_back(given.at(i, index));
    return given.apply(self.fn, x);
  });
}

//@ Where
bool unroll(const Where&, Unrolling& given) {
  return given.define(1, [&](const Extents& index) {
    const ElementList x{given.at(0, index), given.at(1, index), given.at(2, index)};
    return given.select(x[0], x[1], x[2]);
  });
}

//@ Cast
bool unroll(const Cast& self, Unrolling& given) {
  return given.define(1, [&](const Extents& index) { return given.cast(given.at(0, index), self.dtype); });
}

//@ Embed
bool unroll(const Embed& self, Unrolling& given) {
  const Extents extents = given.result_shape();
  if (!given.affords(count_of(extents))) return false;
  ElementList elements(static_cast<std::size_t>(count_of(extents)), given.number(0.0, given.result_dtype()));
  const View place = self.region.within({0, dense_strides(extents)});
  for_each_index(given.shape(0), [&](const Extents& index) {
    elements[static_cast<std::size_t>(place.offset + offset_of(index, place.strides))] = given.at(0, index);
  });
  given.set_result(std::move(elements));
  return true;
}

//@ Concatenate
bool unroll(const Concatenate& self, Unrolling& given) {
  return given.define(1, [&](Extents index) {
    std::size_t part = 0;
    while (at(index, self.axis) >= at(given.shape(part), self.axis))
      at(index, self.axis) -= at(given.shape(part++), self.axis);
    return given.at(part, index);
  });
}

//@ Iota
bool unroll(const Iota&, Unrolling& given) {
  return given.define(1, [&](const Extents& index) { return given.integer(index[0]); });
}

//@ Copy
bool unroll(const Copy&, Unrolling& given) {
  return given.define(1, [&](const Extents& index) { return given.at(0, index); });
}

//@ Reduce
bool unroll(const Reduce& self, Unrolling& given) {
  return given.define(count_of(picked(given.shape(0), self.axes)), [&](const Extents& index) {
    return given.combined(self.combine, given.line(0, index, self.axes), given.dtype(0));
  });
}

//@ ArgReduce
bool unroll(const ArgReduce& self, Unrolling& given) {
  return given.define_lines(self.axis, 5, [&](const ElementList& line, const Extents&) {
    // The first element that is the extreme or is NaN. If there is a NaN, the extreme is one too and equals nothing.
    const Element extreme = given.combined(self.combine, line, given.dtype(0));
    Element found = given.integer(0);
    for (std::int64_t i = std::ssize(line); i-- > 0;) {
      const Element x = line[static_cast<std::size_t>(i)];
      const Element wins =
          given.apply(Fn::bitwise_or, {given.apply(Fn::equal, {x, extreme}), given.apply(Fn::not_equal, {x, x})});
      found = given.select(wins, given.integer(i), found);
    }
    return ElementList{found};
  });
}

//@ Softmax
bool unroll(const Softmax& self, Unrolling& given) {
  constexpr std::int64_t work_of_exp_and_rest = 24;
  const DType dtype = given.dtype(0);
  const auto equals = [&](Element x, double y) { return given.apply(Fn::equal, {x, given.number(y, dtype)}); };
  return given.define_lines(self.axis, work_of_exp_and_rest, [&](ElementList line, const Extents&) {
    const Element peak = given.combined(Combine::max, line, dtype);
    const Element shift = given.select(equals(peak, -infinity), given.number(0.0, dtype), peak);
    ElementList exps;
    for (Element& x : line) exps.push_back(given.apply(Fn::exp, {x = given.apply(Fn::subtract, {x, shift})}));
    const Element sum = given.combined(Combine::sum, exps, dtype);
    const Element is_unbounded = equals(given.apply(Fn::abs, {peak}), infinity);
    const Element total = given.select(is_unbounded, given.number(1.0, dtype), sum);
    const Element log_total = given.apply(Fn::log, {total});
    if (self.form == SoftmaxForm::logsumexp) return ElementList{given.apply(Fn::add, {peak, log_total})};
    for (std::size_t i = 0; i < line.size(); ++i)
      line[i] = self.form == SoftmaxForm::softmax ? given.apply(Fn::divide, {exps[i], total})
                                                  : given.apply(Fn::subtract, {line[i], log_total});
    return line;
  });
}

//@ Cumulative
bool unroll(const Cumulative& self, Unrolling& given) {
  // As in the tuned kernel, float sums run in f64.
  const DType dtype = given.dtype(0), wide = is_float(dtype) && self.combine == Combine::sum ? f64 : dtype;
  return given.define_lines(self.axis, 3, [&](ElementList line, const Extents&) {
    if (self.reverse) std::ranges::reverse(line);
    Element total = given.number(identity_of(self.combine), wide);
    for (Element& x : line) {
      const Element before =
          std::exchange(total, given.apply(function_for(self.combine), {total, given.cast(x, wide)}));
      x = given.cast(self.exclusive ? before : total, dtype);
    }
    if (self.reverse) std::ranges::reverse(line);
    return line;
  });
}

//@ Recurrence
bool unroll(const Recurrence& self, Unrolling& given) {
  return given.define_lines(self.axis, 2, [&](const ElementList& a, const Extents& start) {
    ElementList y = given.line(1, start, {self.axis});
    for (std::size_t step = 1; step < y.size(); ++step) {
      const std::size_t i = self.reverse ? y.size() - 1 - step : step, previous = self.reverse ? i + 1 : i - 1;
      y[i] = given.apply(Fn::add, {given.apply(Fn::multiply, {a[i], y[previous]}), y[i]});
    }
    return y;
  });
}

//@ MatMul
bool unroll(const MatMul&, Unrolling& given) {
  const int columns = static_cast<int>(given.shape(0).size()) - 1, rows = columns - 1;
  std::int64_t depth = 0;
  for (std::size_t left = 0; left < given.node.operands.size(); left += 2) depth += given.shape(left).back();
  return given.define(2 * depth, [&](const Extents& index) {
    ElementList products;
    for (std::size_t left = 0; left < given.node.operands.size(); left += 2) {
      const ElementList a = given.line(left, index, {columns}), b = given.line(left + 1, index, {rows});
      for (std::size_t k = 0; k < a.size(); ++k) products.push_back(given.apply(Fn::multiply, {a[k], b[k]}));
    }
    return given.combined(Combine::sum, products, given.result_dtype());
  });
}

//@ CheckIndex
bool unroll(const CheckIndex& self, Unrolling& given) {
  const std::int64_t count = extent_of(self.extent);
  return given.define(6, [&](const Extents& index) {
    const Element position = given.at(0, index), end = given.integer(count);
    const Element is_above_least = given.apply(Fn::less_equal, {given.integer(self.wraps ? -count : 0), position});
    given.require(given.apply(Fn::bitwise_and, {is_above_least, given.apply(Fn::less, {position, end})}), position,
                  [check = self](std::int64_t bad) { check.refuse(bad); });
    if (!self.wraps) return position;
    const Element is_negative = given.apply(Fn::less, {position, given.integer(0)});
    return given.select(is_negative, given.apply(Fn::add, {position, end}), position);
  });
}

//@ positions
// What the operands from `first` on say at `index`: a position on each leading axis of operand 0.
ElementList unrolled_positions(Unrolling& given, std::size_t first, const Extents& index) {
  ElementList positions;
  for (std::size_t i = first; i < given.node.operands.size(); ++i)
    positions.push_back(given.clamped(given.at(i, index), given.shape(0)[i - first]));
  return positions;
}

//@ Gather
bool unroll(const Gather&, Unrolling& given) {
  const std::size_t rank = given.shape(1).size();
  return count_of(given.shape(0)) > 0 && given.define(2, [&](const Extents& index) {
    return given.at(0, unrolled_positions(given, 1, part_of(index, 0, rank)), part_of(index, rank));
  });
}

//@ Scatter
// Registers have no addresses, so each element asks of each write whether it is meant.
bool unroll(const Scatter& self, Unrolling& given) {
  const std::size_t axes = given.node.operands.size() - 2;
  return given.define(1 + 2 * count_of(given.shape(2)), [&](const Extents& index) {
    Element element = given.at(0, index);
    for_each_index(given.shape(2), [&](const Extents& write) {
      const ElementList positions = unrolled_positions(given, 2, write);
      Element is_meant = given.number(1.0, boolean);
      for (std::size_t axis = 0; axis < axes; ++axis)
        is_meant = given.apply(Fn::bitwise_and,
                               {is_meant, given.apply(Fn::equal, {positions[axis], given.integer(index[axis])})});
      const Element value = given.at(1, joined(write, part_of(index, axes)));
      element = given.select(is_meant, self.adds ? given.apply(Fn::add, {element, value}) : value, element);
    });
    return element;
  });
}

//@ end
template <class... Ts>
bool unroll_any(const Op& op, Unrolling& given) {
  return ((op.is<Ts>() && unroll(*op.as<Ts>(), given)) || ...);
}

bool unroll_op(const Op& op, Unrolling& given) {
  if (const auto* fused = op.as<Fused>()) return given.define_as(fused->body);
  if (const auto* rows = op.as<FusedRows>())
    return given.define_as(bind_extents(rows->body, FusedRows::bindings_for(rows->extents)));
  return unroll_any<Apply, Where, Cast, Embed, Concatenate, Iota, Copy, Reduce, ArgReduce, Softmax, Cumulative,
                    Recurrence, MatMul, CheckIndex, Gather, Scatter>(op, given);
}

}  // namespace tenon
