// Reductions, softmaxes, running totals and sorts. ONNX leaves open what most of them make of a NaN.
#include <tenon/control.hpp>

#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"
#include "ops/combine.hpp"

namespace tenon::onnx::exporting {
namespace {

Var plain_reduction(std::string op, const Var& x, const AxisList& axes) {
  Shape shape = x.shape();
  for (const int axis : axes) at(shape, axis) = 1;
  return onnx_op(std::move(op), {x, axis_list(axes)}, {x.dtype(), shape});
}

Var has_nan(const Var& x, const AxisList& axes) { return reduced(Combine::max, isnan(x), axes); }

// A loop over axis 0. Its carry is the total, and its output the running totals.
Step totals_in_turn(const Cumulative& op, const Var& rows) {
  const auto step = [&](const Vars& total, const Vars& row) {
    const Var next = combined(op.combine, total[0], row[0]);
    return Step{{next}, {op.exclusive ? total[0] : next}};
  };
  const Var start = full(identity_of(op.combine), {rows.dtype(), part_of(rows.shape(), 1)});
  return scan(step, {start}, {rows}, {.reverse = op.reverse});
}

// ONNX Runtime reduces integers in floats, which neither wrap nor hold every i64. Counts are safe from both.
Var total_of_integers(const Reduce& op, const Var& x) {
  const bool is_count = made_by<Cast>(x) != nullptr && operands_of(x)[0].dtype() <= u8;
  if (op.combine == Combine::sum && is_count && x.dtype() == i64) return plain_reduction("ReduceSum", x, op.axes);
  const AxisList kept = other_axes(op.axes, x.rank());
  const Dim count = product_of(picked(x.shape(), op.axes));
  const Var rows = reshaped(permuted(x, joined(op.axes, kept)), {count, product_of(picked(x.shape(), kept))});
  if (op.combine == Combine::sum) return matmul(ones({1, count}, x.dtype()), rows);
  return totals_in_turn({Combine::prod, 0}, rows).carry[0];
}

Var plain_softmax(const Softmax& op, const Var& x) {
  if (op.form == SoftmaxForm::softmax) return onnx_op("Softmax", {x}, type_of(x), {{"axis", op.axis}});
  if (x.dtype() == f32) return onnx_op("LogSoftmax", {x}, type_of(x), {{"axis", op.axis}});
  // In f64, ONNX Runtime's LogSoftmax can make numbers of a row that holds a NaN.
  const Var shifted = x - plain_reduction("ReduceMax", x, {op.axis});
  return shifted - log(reduced(Combine::sum, exp(shifted), {op.axis}));
}

// The elements that have no share, though ONNX gives NaN for them: those of a row of -inf, and those beside a +inf.
// It is empty if there can be none. Where a mask makes the only infinities, the mask alone is read.
Var without_share(const Var& x, int axis, Lowering& lowering) {
  Var scores = x, visible;
  for (; made_by<Where>(scores) != nullptr && uniform_value(operands_of(scores)[2]) == -infinity;
       scores = Var(operands_of(scores)[1])) {
    const Var mask = under_broadcast(operands_of(scores)[0]);
    visible = is_set(visible) ? visible & mask : mask;
  }
  if (lowering.may_be_infinite(scores))
    return elementwise("IsInf", {reduced(Combine::max, x, {axis})}, boolean) & (x < infinity);
  if (!is_set(visible)) return {};
  const Shape aligned = joined(Shape(x.shape().size() - visible.shape().size(), 1), visible.shape());
  return !reduced(Combine::max, reshaped(visible, aligned), {axis});
}

// TopK keeps equal elements in order.
Var plain_order(const ArgSort& op, const Var& keys, const Dim& count) {
  const Shape shape = with_item(keys.shape(), op.axis, count);
  const OnnxOp top{"TopK", Types{Type{keys.dtype(), shape}, Type{i64, shape}},
                   Attributes{{"axis", op.axis}, {"largest", op.descending ? 1 : 0}}};
  return onnx_op(top, {keys, extent_list({count})})[1];
}

}  // namespace

Var lower(const Reduce& op, const Given& given) {
  const Var x = widened(given.x[0]);
  if (op.axes.empty()) return given.x[0];
  if (product_of(x.shape()) == 0) return full(identity_of(op.combine), type_of(given.y));
  if (op.combine == Combine::sum || op.combine == Combine::prod) {
    if (!is_float(x.dtype())) return wrapped_to(total_of_integers(op, x), given.y.dtype());
    return plain_reduction(op.combine == Combine::sum ? "ReduceSum" : "ReduceProd", x, op.axes);
  }
  const Var extreme = plain_reduction(op.combine == Combine::max ? "ReduceMax" : "ReduceMin", x, op.axes);
  if (is_float(x.dtype())) return where(has_nan(x, op.axes), NAN, extreme);
  // Of no booleans it is the least i32, which a cast would make true.
  return given.y.dtype() == boolean ? extreme > 0 : plain_cast(extreme, given.y.dtype());
}

Var lower(const ArgReduce& op, const Given& given) {
  const auto first = [&](const char* name, const Var& x) {
    return onnx_op(name, {widened(x)}, type_of(given.y), {{"axis", op.axis}});
  };
  const Var &x = given.x[0], extreme = first(op.combine == Combine::max ? "ArgMax" : "ArgMin", x);
  return is_float(x.dtype()) ? where(has_nan(x, {op.axis}), first("ArgMax", isnan(x)), extreme) : extreme;
}

Var lower(const Softmax& op, const Given& given) {
  const Var& x = given.x[0];
  if (op.form == SoftmaxForm::logsumexp) return plain_reduction("ReduceLogSumExp", x, {op.axis});
  const Var shares = plain_softmax(op, x), is_left_out = without_share(x, op.axis, given.lowering);
  return is_set(is_left_out) ? where(is_left_out, op.form == SoftmaxForm::softmax ? 0 : -infinity, shares) : shares;
}

Var lower(const Cumulative& op, const Given& given) {
  const Var x = widened(given.x[0]);
  const Var totals = op.combine == Combine::sum
                         ? onnx_op("CumSum", {x, full(Dim(op.axis), {i64, {}})}, type_of(x),
                                   {{"exclusive", op.exclusive ? 1 : 0}, {"reverse", op.reverse ? 1 : 0}})
                         : moved_axis(totals_in_turn(op, moved_axis(x, op.axis, 0)).outputs[0], 0, op.axis);
  return wrapped_to(totals, given.y.dtype());
}

Var lower(const Recurrence& op, const Given& given) {
  const Var a = moved_axis(given.x[0], op.axis, 0), b = moved_axis(given.x[1], op.axis, 0);
  const Var is_first = emit(Iota{b.dim(0)}) == (op.reverse ? b.dim(0) - 1 : 0);
  const auto step = [](const Vars& last, const Vars& items) {
    const Var next = where(items[2], items[1], items[0] * last[0] + items[1]);
    return Step{{next}, {next}};
  };
  const Var start = zeros_of({b.dtype(), part_of(b.shape(), 1)});
  return moved_axis(scan(step, {start}, {a, b, is_first}, {.reverse = op.reverse}).outputs[0], 0, op.axis);
}

// With a NaN among them, the numbers are sorted first, and then a stable sort moves the NaNs to their end.
Var lower(const ArgSort& op, const Given& given) {
  const Var x = widened(given.x[0]);
  if (!is_float(x.dtype())) return plain_order(op, x, op.count);
  const Var is_nan = isnan(x);
  const auto with_nans = [&] {
    const Var by_number = plain_order(op, where(is_nan, 0, x), x.dim(op.axis));
    const Var by_kind = plain_order(op, gathered_along(widened(is_nan), by_number, op.axis), op.count);
    return Vars{gathered_along(by_number, by_kind, op.axis)};
  };
  return cond(any_true(is_nan), with_nans, [&] { return Vars{plain_order(op, x, op.count)}; })[0];
}

}  // namespace tenon::onnx::exporting
