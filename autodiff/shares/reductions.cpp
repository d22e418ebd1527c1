// Ops that combine the examples. Each rank does its own, and collectives join what they find.
#include "autodiff/shares/rules.hpp"
#include "ops/combine.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::shares {
namespace {

Var finite_or(const Var& x, double otherwise) { return where(abs(x) < infinity, x, otherwise); }

// A rank's share of an operand, and the axes to combine it along, of which one is split.
class Share {
 public:
  Share(const Var& operand, AxisList axes, Scope& scope)
      : x_(scope.share_of(operand)),
        layout_(scope.layout(operand)),
        moves_(scope.moves(operand)),
        axes_(std::move(axes)),
        scope_(scope) {}

  Var reduce(Combine combine) const {
    if (combine == Combine::sum) return total(x_);
    if (combine == Combine::prod) return reduced(combine, from_each_rank(combine), {layout_.axis});
    Var highest = peak(combine, x_);
    if (!moves_) return highest;
    return with_slope_of_ties(highest, [&](Term term, const Var& like_peak) {
      return total(where(gate(x_ == highest), term(x_, like_peak), 0));
    });
  }

  // The first position that holds the peak, or a NaN.
  Var position_of_peak(Combine combine) const {
    const Shape line = with_item(Shape(x_.shape().size(), 1), layout_.axis, x_.dim(layout_.axis));
    const Var wins = (x_ == peak(combine, x_)) | (x_ != x_);
    const Var positions = reshaped(whole_positions(layout_, scope_), line);
    return peak(Combine::min, where(wins, positions, std::numeric_limits<std::int64_t>::max()));
  }

  Var softmax(SoftmaxForm form) const {
    const Var shift = finite_or(peak(Combine::max, x_), 0), shifted = x_ - shift;
    const Var exps = exp(shifted), whole = total(exps);
    if (form == SoftmaxForm::logsumexp) return shift + log(whole);
    return form == SoftmaxForm::softmax ? exps / scope_.marked(whole) : shifted - scope_.marked(log(whole));
  }

  // The elements are scaled so that no square overflows. At zero the mean of the ranks' own norms stands in, so that
  // derivatives see a Norm's kink there.
  Var norm(bool averages) const {
    const Var largest = peak(Combine::max, abs(x_)), unit = where(largest > 0, finite_or(largest, 1), 1);
    const Var squares = total(square(x_ / unit)), is_zero = gate(squares == 0);
    const Var at_zero = moves_ ? scope_.total(emit(Norm{axes_, false}, {x_})) / scope_.group.size() : squares;
    const Var length = where(is_zero, at_zero, sqrt(where(is_zero, 1, squares)));
    if (!averages) return length * unit;
    return length / sqrt(as_dtype(scope_.number(product_of(picked(x_.shape(), axes_))), x_.dtype())) * unit;
  }

  // A rank's own running total, joined to the total of the ranks that come before it.
  Var running(const Cumulative& op) const {
    if (layout_.passes.value_or(1) != 1 || (op.combine != Combine::sum && op.combine != Combine::prod)) refuse_mixing();
    const Var earlier = emit(Cumulative{op.combine, op.axis, op.reverse, true}, {from_each_rank(op.combine)});
    return combined(op.combine, emit(op, {x_}), narrowed(scope_.marked(earlier), op.axis, scope_.group.rank(), 1));
  }

 private:
  Var total(const Var& terms) const { return scope_.total(reduced(Combine::sum, terms, axes_)); }
  Var from_each_rank(Combine combine) const { return scope_.from_each_rank(reduced(combine, x_, axes_), layout_.axis); }

  // A share may be empty, so it gets one element that changes nothing.
  Var peak(Combine combine, const Var& values) const {
    AxisList others = axes_;
    std::erase(others, layout_.axis);
    const Var line = reduced(combine, emit(StopGradient{}, {values}), others);
    const Scalar neutral = line.dtype() == boolean && combine == Combine::max ? 0.0 : identity_of(combine);
    const Var padding = full(neutral, {line.dtype(), with_item(line.shape(), layout_.axis, 1)});
    const Var filled = layout_.is_padded() ? line : emit(Concatenate{layout_.axis}, {line, padding});
    return scope_.extreme(combine, reduced(combine, filled, {layout_.axis}));
  }

  Var x_;
  Layout layout_;
  bool moves_;
  AxisList axes_;
  Scope& scope_;
};

}  // namespace

// The mean of the winners, taken from the peak so that it is exact.
Var with_slope_of_ties(const Var& peak, FunctionRef<Var(Term, const Var&)> total_of_winners) {
  const Var shift = finite_or(peak, 0);
  const Var excess = total_of_winners([](const Var& value, const Var& from) { return value - from; }, shift);
  return shift + excess / total_of_winners([](const Var& value, const Var&) { return ones_like(value); }, shift);
}

Var combined_across_ranks(const Node& node, Scope& scope) {
  const Op& op = *node.op;
  const Var& x = node.operands[0];
  const auto along = [&](const AxisList& axes) { return Share(x, axes, scope); };
  const Layout& layout = scope.layout(x);
  if (const auto* search = op.as<ArgReduce>(); search != nullptr && is_nonnegative(layout.padding))
    return along({search->axis}).position_of_peak(search->combine);

  // Every rank has the padding, which only a greatest or least value does not count again.
  const auto* reduction = op.as<Reduce>();
  const bool is_peak =
      reduction != nullptr && (reduction->combine == Combine::max || reduction->combine == Combine::min);
  if (layout.is_padded() && (!is_peak || scope.moves(x))) refuse_mixing();
  if (reduction != nullptr) return along(reduction->axes).reduce(reduction->combine);
  if (const auto* norm = op.as<Norm>()) return along(norm->axes).norm(norm->averages);
  if (const auto* softmax = op.as<Softmax>()) return along({softmax->axis}).softmax(softmax->form);
  if (const auto* running = op.as<Cumulative>()) return along({running->axis}).running(*running);
  refuse_mixing();
}

}  // namespace tenon::shares
