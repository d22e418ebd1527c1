// The public reductions, softmaxes, sorts and cumulative ops.
#include "ops/primitives/along_axis.hpp"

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
