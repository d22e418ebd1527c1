// The public reductions, softmaxes, sorts and cumulative ops.
#include "ops/primitives/along_axis.hpp"

#include <tenon/control.hpp>

#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// Always a node of its own, even if nothing was reduced.
Var finished(const Var& x, const Var& kept, const AxisList& axes, KeepDims keep) {
  const Var result = without_axes(kept, axes, keep);
  return result.is(x) ? emit(Reshape{x.shape()}, {x}) : result;
}

Var reduction(const char* name, const Operand& x, const Axes& axes, KeepDims keep,
              const std::function<Var(const Var&, const AxisList&)>& reduce) {
  const Site site(name, x);
  const AxisList list = axes_of(axes, x->rank());
  return finished(*x, reduce(*x, list), list, keep);
}

Var widened_for_totals(const Var& x) { return is_float(x.dtype()) || x.dtype() == i64 ? x : as_dtype(x, i64); }

Var total_of(const Var& x, const AxisList& axes) { return reduced(Combine::sum, widened_for_totals(x), axes); }

Var mean_of(const Var& x, const AxisList& axes) {
  return total_of(as_float(x), axes) / product_of(picked(x.shape(), axes));
}

Var variance_of(const Var& x, const AxisList& axes) { return mean_of(square(x - mean_of(x, axes)), axes); }

// An axis that may be empty first gets one element that changes nothing.
Var truth_of(Combine combine, Var x, const AxisList& axes) {
  x = x.dtype() == boolean ? x : x != 0;
  for (const int axis : axes) {
    if (is_nonnegative(x.dim(axis) - 1)) continue;
    const Var neutral = full(combine == Combine::min ? 1.0 : 0.0, {boolean, with_item(x.shape(), axis, 1)});
    x = emit(Concatenate{axis}, {x, neutral});
  }
  return reduced(combine, x, axes);
}

Var arg_reduction(const char* name, Combine combine, const Operand& x, int axis) {
  return reduction(name, x, axis, KeepDims::no, [&](const Var& values, const AxisList& axes) {
    return emit(ArgReduce{combine, axes[0]}, {values}, Typing::strong);
  });
}

Var cumulative(const char* name, Combine combine, const Operand& x, int axis, const CumulativeOptions& options) {
  const Site site(name, x);
  axis = axis_of(axis, *x);
  if (combine == Combine::sum || combine == Combine::prod)
    return emit(Cumulative{combine, axis, options.reverse, options.exclusive}, {widened_for_totals(*x)});
  const Var running =
      emit(Cumulative{combine, axis, options.reverse}, {combine == Combine::logaddexp ? as_float(*x) : *x});
  const Scalar start = running.dtype() == boolean && combine == Combine::max ? 0.0 : identity_of(combine);
  return options.exclusive ? shifted(running, axis, options.reverse, start) : running;
}

// A binary search for all the values at once. Each answer is one of the `candidates` positions from its `first` on. A
// step looks at the element just before the middle one, and keeps the upper or the lower half. An odd number is rounded
// up, so all values have the same number left, and no step looks outside the row.
Var binary_search(const Var& sorted, const Var& values, const Shape& shape, bool right) {
  const int last = sorted.rank() - 1;
  const auto advanced = [&](const Var& first, const Operand& half) {
    const Var probe = first + (half - 1);
    const Var element = last == 0 ? emit(Gather{}, {sorted, probe}) : gathered_along(sorted, probe, last);
    const Var is_before = right ? (element <= values) | isnan(values) : !((element >= values) | isnan(element));
    return where(is_before, probe + 1, first);
  };
  const Dim length = sorted.dim(last);
  Var first = zeros(shape, i64);
  if (length.known()) {
    for (std::int64_t candidates = extent_of(length) + 1; candidates > 1; candidates -= candidates / 2)
      first = advanced(first, candidates / 2);
    return first;
  }
  const auto step = [&](const Vars& carry) {
    const Var &candidates = carry[1], half = floor_divide(candidates, 2);
    return Vars{advanced(carry[0], half), candidates - half};
  };
  return while_loop([](const Vars& carry) { return carry[1] > 1; }, step, {first, full(length + 1, {i64, {}})},
                    std::numeric_limits<std::int64_t>::digits)[0];
}

}  // namespace

Var sum(Operand x, Axes axes, KeepDims keep) { return reduction("sum", x, axes, keep, total_of); }
Var mean(Operand x, Axes axes, KeepDims keep) { return reduction("mean", x, axes, keep, mean_of); }
Var variance(Operand x, Axes axes, KeepDims keep) { return reduction("variance", x, axes, keep, variance_of); }

Var prod(Operand x, Axes axes, KeepDims keep) {
  return reduction("prod", x, axes, keep, [](const Var& values, const AxisList& list) {
    return reduced(Combine::prod, widened_for_totals(values), list);
  });
}

Var amax(Operand x, Axes axes, KeepDims keep) {
  return reduction("amax", x, axes, keep, std::bind_front(reduced, Combine::max));
}

Var amin(Operand x, Axes axes, KeepDims keep) {
  return reduction("amin", x, axes, keep, std::bind_front(reduced, Combine::min));
}

Var any_true(Operand x, Axes axes, KeepDims keep) {
  return reduction("any_true", x, axes, keep, std::bind_front(truth_of, Combine::max));
}

Var all_true(Operand x, Axes axes, KeepDims keep) {
  return reduction("all_true", x, axes, keep, std::bind_front(truth_of, Combine::min));
}

Var logsumexp(Operand x, Axes axes, KeepDims keep) {
  return reduction("logsumexp", x, axes, keep, [](const Var& values, const AxisList& list) {
    Var total = as_float(values);
    for (const int axis : list) total = emit(Softmax{SoftmaxForm::logsumexp, axis}, {total});
    return total;
  });
}

Var softmax(Operand x, int axis) {
  const Site site("softmax", x);
  return emit(Softmax{SoftmaxForm::softmax, axis_of(axis, *x)}, {as_float(*x)});
}

Var log_softmax(Operand x, int axis) {
  const Site site("log_softmax", x);
  return emit(Softmax{SoftmaxForm::log_softmax, axis_of(axis, *x)}, {as_float(*x)});
}

Var argmax(Operand x, int axis) { return arg_reduction("argmax", Combine::max, x, axis); }
Var argmin(Operand x, int axis) { return arg_reduction("argmin", Combine::min, x, axis); }

Var argsort(Operand x, int axis) {
  const Site site("argsort", x);
  return emit(ArgSort{axis_of(axis, *x), false, x->dim(axis)}, {*x}, Typing::strong);
}

Var sort(Operand x, int axis) {
  const Site site("sort", x);
  return gathered_along(hardened(*x), argsort(x, axis), axis_of(axis, *x));
}

TopK topk(Operand x, Dim k, int axis) {
  const Site site("topk", x);
  const Var indices = emit(ArgSort{axis_of(axis, *x), true, std::move(k)}, {*x}, Typing::strong);
  return {gathered_along(hardened(*x), indices, axis_of(axis, *x)), indices};
}

Var searchsorted(Operand sorted, Operand values, SearchsortedOptions options) {
  const Site site("searchsorted", {{"sorted", sorted}, {"values", values}});
  const int last = sorted->rank() - 1;
  if (last < 0) fail<ShapeError>("the sorted operand needs an axis to search along");
  if (last == 0) return binary_search(hardened(*sorted), *values, values->shape(), options.right);
  if (values->rank() != sorted->rank()) fail<ShapeError>("the values must have the rank of a stack of sorted rows");
  const Shape shape = broadcast_shapes(with_item(sorted->shape(), last, 1), values->shape());
  const Var rows = expanded(hardened(*sorted), with_item(shape, last, sorted->dim(last)));
  return binary_search(rows, *values, shape, options.right);
}

Var cumsum(Operand x, int axis, CumulativeOptions options) {
  return cumulative("cumsum", Combine::sum, x, axis, options);
}
Var cumprod(Operand x, int axis, CumulativeOptions options) {
  return cumulative("cumprod", Combine::prod, x, axis, options);
}
Var cummax(Operand x, int axis, CumulativeOptions options) {
  return cumulative("cummax", Combine::max, x, axis, options);
}
Var cummin(Operand x, int axis, CumulativeOptions options) {
  return cumulative("cummin", Combine::min, x, axis, options);
}
Var logcumsumexp(Operand x, int axis, CumulativeOptions options) {
  return cumulative("logcumsumexp", Combine::logaddexp, x, axis, options);
}

}  // namespace tenon
