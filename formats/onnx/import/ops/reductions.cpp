// Ops along axes.
#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

using Reduction = Var (*)(Operand, Axes, KeepDims);

KeepDims keeping(const Call& call) { return call.flag("keepdims", true) ? keepdims : KeepDims::no; }

template <Reduction reduction>
Var reduce(const Call& call) {
  AxisList axes = call.axes_from("axes", 1).value_or(AxisList());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, call[0].rank());
  return wrapped_to(reduction(call[0], axes, keeping(call)), call[0].dtype());
}

Var sum_of_sizes(Operand x, Axes axes, KeepDims keep) { return sum(abs(x), std::move(axes), keep); }
Var sum_of_squares(Operand x, Axes axes, KeepDims keep) { return sum(square(x), std::move(axes), keep); }
Var log_of_sum(Operand x, Axes axes, KeepDims keep) { return log(sum(x, std::move(axes), keep)); }

// An f32 would lose the low digits of integers.
template <Reduction reduction>
Var precisely(Operand x, Axes axes, KeepDims keep) {
  return reduction(is_float(x->dtype()) ? *x : cast(x, f64), std::move(axes), keep);
}

// ONNX gives the greatest of no elements a value: the least that the dtype has.
template <bool greatest>
Var extreme(Operand x, Axes axes, KeepDims keep) {
  if (product_of(picked(x->shape(), axes_of(axes, x->rank()))) != 0)
    return greatest ? amax(x, std::move(axes), keep) : amin(x, std::move(axes), keep);
  const Var bound =
      x->dtype() == boolean ? scalar(greatest ? 0.0 : 1.0, boolean) : cast(greatest ? -infinity : infinity, x->dtype());
  return broadcast_to(bound, sum(x, std::move(axes), keep).shape());
}

template <Var (*search)(Operand, int)>
Var position_of_extreme(const Call& call) {
  const Var& x = call[0];
  const int axis = call.axis(x.rank(), 0);
  const Var position = call.flag("select_last_index") ? x.dim(axis) - 1 - search(flip(x, axis), axis) : search(x, axis);
  return keeping(call) == keepdims ? expand_dims(position, axis) : position;
}

Var hardmax(Operand x, int axis) {
  return cast(positions_along(x->shape(), axis) == expand_dims(argmax(x, axis), axis), x->dtype());
}

// Before opset 13, these worked on the axis and all those after it together.
template <Var (*function)(Operand, int)>
Var along_axis(const Call& call) {
  const Var& x = call[0];
  const int axis = call.axis(x.rank(), call.opset < 13 ? 1 : -1);
  if (call.opset >= 13 || axis == x.rank() - 1) return function(x, axis);
  return reshaped(function(flattened_at(x, axis), 1), x.shape());
}

template <Var (*function)(Operand, int, CumulativeOptions)>
Var cumulative(const Call& call) {
  const CumulativeOptions options{.reverse = call.flag("reverse"), .exclusive = call.flag("exclusive")};
  return wrapped_to(function(call[0], as_axis(call.integer(1)), options), call[0].dtype());
}

Values top(const Call& call) {
  const Var& x = call[0];
  const int axis = call.axis(x.rank(), -1);
  const Dim count = call.has(1) ? call.extent(1) : call.integer("k");
  // -x - 1 reverses the order of any integers, even the least.
  const Var keys = call.flag("largest", true) ? x : is_float(x.dtype()) ? -x : -x - 1;
  const Var positions = topk(keys, count, axis).indices;
  return {take_along_axis(x, positions, axis), positions};
}

}  // namespace

Translations reduction_ops() {
  constexpr std::string_view of_reductions = "axes keepdims noop_with_empty_axes";
  return {
      {"ReduceSum", reduce<sum>, of_reductions},
      {"ReduceProd", reduce<prod>, of_reductions},
      {"ReduceMean", reduce<precisely<mean>>, of_reductions},
      {"ReduceMax", reduce<extreme<true>>, of_reductions},
      {"ReduceMin", reduce<extreme<false>>, of_reductions},
      {"ReduceL1", reduce<sum_of_sizes>, of_reductions},
      {"ReduceL2", reduce<precisely<l2_norm>>, of_reductions},
      {"ReduceSumSquare", reduce<sum_of_squares>, of_reductions},
      {"ReduceLogSum", reduce<precisely<log_of_sum>>, of_reductions},
      {"ReduceLogSumExp", reduce<precisely<logsumexp>>, of_reductions},
      {"ArgMax", position_of_extreme<argmax>, "axis keepdims select_last_index"},
      {"ArgMin", position_of_extreme<argmin>, "axis keepdims select_last_index"},
      {"Softmax", along_axis<softmax>, "axis"},
      {"LogSoftmax", along_axis<log_softmax>, "axis"},
      {"Hardmax", along_axis<hardmax>, "axis"},
      {"CumSum", cumulative<cumsum>, "exclusive reverse"},
      {"CumProd", cumulative<cumprod>, "exclusive reverse"},
      {"LogCumSumExp", [](const Call& call) { return logcumsumexp(call[0], call.axis(call[0].rank(), -1)); }, "axis"},
      {"TopK", top, "axis k largest sorted"},
  };
}

}  // namespace tenon::onnx
