// The primitives that work along axes, spelled out in single elements.
#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/unrolling.hpp"

namespace tenon {

bool Reduce::unroll(Unrolling& given) const {
  return given.define(count_of(picked(given.shape(0), axes)), [&](const Extents& index) {
    return given.combined(combine, given.line(0, index, axes), given.dtype(0));
  });
}

bool ArgReduce::unroll(Unrolling& given) const {
  return given.define_lines(axis, 5, [&](const ElementList& line, const Extents&) {
    // The first element that is the extreme or is NaN. If there is a NaN, the extreme is one too and equals nothing.
    const Element extreme = given.combined(combine, line, given.dtype(0));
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

bool Softmax::unroll(Unrolling& given) const {
  constexpr std::int64_t work_of_exp_and_rest = 24;
  const DType dtype = given.dtype(0);
  const auto equals = [&](Element x, double y) { return given.apply(Fn::equal, {x, given.number(y, dtype)}); };
  return given.define_lines(axis, work_of_exp_and_rest, [&](ElementList line, const Extents&) {
    const Element peak = given.combined(Combine::max, line, dtype);
    const Element shift = given.select(equals(peak, -infinity), given.number(0.0, dtype), peak);
    ElementList exps;
    for (Element& x : line) exps.push_back(given.apply(Fn::exp, {x = given.apply(Fn::subtract, {x, shift})}));
    const Element sum = given.combined(Combine::sum, exps, dtype);
    const Element is_unbounded = equals(given.apply(Fn::abs, {peak}), infinity);
    const Element total = given.select(is_unbounded, given.number(1.0, dtype), sum);
    Element log_total = given.apply(Fn::log, {total});
    if (form == SoftmaxForm::logsumexp) return ElementList{given.apply(Fn::add, {peak, log_total})};
    if (form == SoftmaxForm::log_softmax) {
      // A total near 1 has lost the digits of what it holds beside the peak.
      const Element zero = given.number(0.0, dtype), one = given.number(1.0, dtype);
      for (std::size_t i = 0; i < line.size(); ++i) exps[i] = given.select(equals(line[i], 0), zero, exps[i]);
      const Element rest = given.select(is_unbounded, zero, given.combined(Combine::sum, exps, dtype));
      const Element has_one_peak = given.apply(Fn::less, {total, given.number(2.0, dtype)});
      log_total = given.apply(Fn::log1p, {given.select(has_one_peak, rest, given.apply(Fn::subtract, {total, one}))});
    }
    for (std::size_t i = 0; i < line.size(); ++i)
      line[i] = form == SoftmaxForm::softmax ? given.apply(Fn::divide, {exps[i], total})
                                             : given.apply(Fn::subtract, {line[i], log_total});
    return line;
  });
}

bool Cumulative::unroll(Unrolling& given) const {
  // As in the tuned kernel, float sums run in f64.
  const DType dtype = given.dtype(0), wide = is_float(dtype) && combine == Combine::sum ? f64 : dtype;
  return given.define_lines(axis, 3, [&](ElementList line, const Extents&) {
    if (reverse) std::ranges::reverse(line);
    Element total = given.identity(combine, wide);
    for (Element& x : line) {
      const Element before = std::exchange(total, given.apply(function_for(combine), {total, given.cast(x, wide)}));
      x = given.cast(exclusive ? before : total, dtype);
    }
    if (reverse) std::ranges::reverse(line);
    return line;
  });
}

bool Recurrence::unroll(Unrolling& given) const {
  return given.define_lines(axis, 2, [&](const ElementList& a, const Extents& start) {
    ElementList y = given.line(1, start, {axis});
    for (std::size_t step = 1; step < y.size(); ++step) {
      const std::size_t i = reverse ? y.size() - 1 - step : step, previous = reverse ? i + 1 : i - 1;
      y[i] = given.apply(Fn::add, {given.apply(Fn::multiply, {a[i], y[previous]}), y[i]});
    }
    return y;
  });
}

// An element's rank is how many others go before it.
bool ArgSort::unroll(Unrolling& given) const {
  const auto is_below = [&](Element low, Element high) {
    const Element only_high_is_nan =
        given.apply(Fn::bitwise_and, {given.apply(Fn::equal, {low, low}), given.apply(Fn::not_equal, {high, high})});
    return given.apply(Fn::bitwise_or, {given.apply(Fn::less, {low, high}), only_high_is_nan});
  };
  return given.define_lines(
      axis, 6 * extent_of(given.node.operands[0].dim(axis)), [&](const ElementList& line, const Extents&) {
        ElementList ranks;
        for (std::int64_t i = 0; i < std::ssize(line); ++i) ranks.push_back(given.integer(i));
        for (std::size_t later = 0; later < line.size(); ++later)
          for (std::size_t earlier = 0; earlier < later; ++earlier) {
            const Element overtakes = given.cast(
                descending ? is_below(line[earlier], line[later]) : is_below(line[later], line[earlier]), i64);
            ranks[later] = given.apply(Fn::subtract, {ranks[later], overtakes});
            ranks[earlier] = given.apply(Fn::add, {ranks[earlier], overtakes});
          }
        ElementList order;
        for (std::int64_t rank = 0; rank < extent_of(count); ++rank) {
          Element& found = order.emplace_back(given.integer(0));
          for (int i = 1; i < std::ssize(ranks); ++i)
            found = given.select(given.apply(Fn::equal, {at(ranks, i), given.integer(rank)}), given.integer(i), found);
        }
        return order;
      });
}

}  // namespace tenon
