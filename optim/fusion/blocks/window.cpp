// A mask gives a value one number wherever it hides, and that number can be followed through the region:
//
//     s = where(visible, q . k, -inf)     -inf
//     p = softmax(s)                      0
//     y = p . v                           needs only the visible keys
//     dv = p' . dy                        gains 0
//
// If every sum along the axis gains nothing there, and no result is written there, the hidden positions need not be
// computed. That holds for any derivative of the formula, since each has the weights as a factor. It takes the factors
// that are skipped to be finite.
#include "optim/fusion/blocks/window.hpp"

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"
#include "optim/fusion/blocks/tuning.hpp"

namespace tenon::blocks {
namespace {

using Number = std::optional<double>;

// A member that is `hidden_value` wherever a mask hides.
struct Masked {
  NodePtr member;
  double hidden_value;
  Var mask;  // Booleans, or else a bias that hides by -inf. It has the member's rank, and is yet to be broadcast.
  bool shows_if_true = true;
};

Var before_broadcast(const Var& value) {
  if (made_by<Broadcast>(value) == nullptr) return value;
  const Var& source = operands_of(value)[0];
  return reshaped(source, joined(Shape(value.shape().size() - source.shape().size(), 1), source.shape()));
}

std::optional<Masked> as_masked(const NodePtr& member) {
  const VarSpan x = member->operands;
  if (!is_float(member->types[0].dtype)) return std::nullopt;
  if (member->op->is<Where>())
    for (const std::size_t side : {2U, 1U})
      if (const Number number = uniform_value(x[side]); number == -infinity || number == 0)
        return Masked{member, number.value_or(0), before_broadcast(x[0]), side == 2};
  if (is_function(*member->op, Fn::add))
    for (const Var& bias : x)
      if (made_by<Broadcast>(bias) != nullptr || made_by<Input>(bias) != nullptr)
        return Masked{member, -infinity, before_broadcast(bias)};
  return std::nullopt;
}

Number elementwise_result(const Node& node, const std::vector<Number>& x) {
  const Op& op = *node.op;
  if (op.is<Where>()) return x[1] == x[2] ? x[1] : std::nullopt;
  if (!is_float(node.types[0].dtype)) return std::nullopt;
  if (std::ranges::all_of(x, &Number::has_value)) {
    Vars numbers;
    for (std::size_t i = 0; i < x.size(); ++i)
      numbers.push_back(full(x[i].value_or(0), {node.operands[i].dtype(), {}}));
    return evaluate({{}, outputs_of(make_node(node.op, numbers))}, {})[0].to_vector<double>()[0];
  }
  const bool multiplies = is_function(op, Fn::multiply) || is_function(op, Fn::absorbing_multiply);
  if (multiplies && (x[0] == 0 || x[1] == 0)) return 0;
  if (is_function(op, Fn::divide) && x[0] == 0) return 0;
  if ((is_function(op, Fn::add) || is_function(op, Fn::subtract)) && x[0] == -infinity) return -infinity;
  return is_function(op, Fn::add) && x[1] == -infinity ? x[1] : std::nullopt;
}

// Follows the hidden positions of one axis through the members.
class Hidden {
 public:
  Hidden(const Work& work, const Masked& masked, int axis) : work_(work), masked_(masked), axis_(axis) {}

  bool can_be_skipped() {
    const auto gains_nothing = [&](const Var& result) {
      const Node& member = *node_of(result);
      if (!contains(work_.axes.of_result(member), axis_)) return true;
      const Reduce* reduction = member.op->as<Reduce>();
      return work_.axes.is_total(member) && numbers_[result] == 0 &&
             (reduction == nullptr || reduction->combine == Combine::sum);
    };
    return std::ranges::all_of(work_.members, [&](const NodePtr& member) { return follow(*member); }) &&
           std::ranges::all_of(work_.results, gains_nothing);
  }

 private:
  // False if the member needs the hidden positions.
  bool follow(const Node& member) {
    const bool keeps_axis = contains(work_.axes.of_result(member), axis_);
    bool reads_axis = false;
    std::vector<Number> x;
    for (std::size_t i = 0; i < member.operands.size(); ++i) {
      const Var& operand = member.operands[i];
      if (!has_axis_plainly(work_.axes.of_operand(member, i), operand.shape())) return false;
      reads_axis = reads_axis || contains(work_.axes.of_operand(member, i), axis_);
      x.push_back(made_by<Full>(operand) != nullptr ? uniform_value(operand) : numbers_[operand]);
    }
    if (!has_axis_plainly(work_.axes.of_result(member), member.types[0].shape)) return false;
    if (!keeps_axis && !reads_axis) return true;

    Number& result = numbers_[member];
    const Op& op = *member.op;
    if (op.traits().elementwise) {
      result = &member == masked_.member.get() ? masked_.hidden_value : elementwise_result(member, x);
      return true;
    }
    if (op.is<Broadcast, Reshape, Transpose, Copy>()) {
      if (reads_axis) result = x[0];
      return op.is<Broadcast>() || keeps_axis == reads_axis;
    }
    if (op.is<MatMul>()) {
      const bool is_zero = x[0] == 0 || x[1] == 0;
      if (keeps_axis && is_zero) result = 0;
      return keeps_axis || is_zero;
    }
    const int own_axis = position_in(work_.axes.of_operand(member, 0), axis_);
    if (const Reduce* reduction = op.as<Reduce>()) {
      if (keeps_axis && x[0] == 0) result = 0;
      return keeps_axis || x[0] == std::get<double>(identity_of(reduction->combine));
    }
    const Softmax* softmax = op.as<Softmax>();
    if (softmax == nullptr || softmax->axis != own_axis) return false;
    if (keeps_axis) result = softmax->form == SoftmaxForm::softmax ? 0 : -infinity;
    return x[0] == -infinity;
  }

  // At most once, and not merged with another by a reshape.
  bool has_axis_plainly(const AxisList& axes, const Shape& shape) const {
    const auto count = std::ranges::count(axes, axis_);
    return count == 0 || (count == 1 && at(shape, position_in(axes, axis_)) == work_.axes[axis_].extent);
  }

  const Work& work_;
  const Masked& masked_;
  int axis_;
  ValueMap<Number> numbers_;
};

// For each position on the cut axes, the greatest of the distances that the mask shows. A row that is all hidden takes
// the whole axis, so it stays whatever the formula makes of that.
Var furthest_shown(const Masked& masked, const RegionAxes& axes, int along, const Var& distances) {
  const Var& mask = masked.mask;
  const Var shows = mask.dtype() == boolean ? mask : mask != -infinity;
  const Var spread =
      expanded(reshaped(distances, with_item(Shape(mask.shape().size(), 1), along, mask.dim(along))), mask.shape());
  const Var of_rows =
      reduced(Combine::max, masked.shows_if_true ? where(shows, spread, -1) : where(shows, -1, spread), {along});
  Var most = where(of_rows < 0, full(mask.dim(along) - 1, type_of(of_rows), Typing::strong), of_rows);

  AxisList kept;
  for (const int cut : axes.cut()) kept.push_back(position_in(axes.of_result(*masked.member), cut));
  const AxisList others = other_axes(kept, mask.rank());
  for (const int other : others)
    if (most.dim(other) != 1) most = reduced(Combine::max, most, {other});
  return as_dtype(reshaped(permuted(most, joined(kept, others)), picked(most.shape(), kept)), i64);
}

// Positions are counted in f32, whose reductions are the fastest.
SkippingWindow window_of(const Masked& masked, const RegionAxes& axes, int axis) {
  const int along = position_in(axes.of_result(*masked.member), axis);
  const Var final = full(axes[axis].extent - 1, {i64, {}}, Typing::strong), positions = arange(axes[axis].extent);
  const auto furthest = [&](const Var& distances) {
    return furthest_shown(masked, axes, along, as_dtype(distances, f32));
  };
  Shape extents;
  for (const int cut : axes.cut()) extents.push_back(axes[cut].extent);
  return {axis, expanded(final - furthest(final - positions), extents), expanded(furthest(positions), extents)};
}

// The mask is read before the region runs, so it must not be the region's own work.
bool is_known_beforehand(const Var& mask, const Work& work, Regions& regions) {
  const Var source = under_views(mask);
  const Facts& facts = regions.facts[source];
  const bool is_cheap = !facts.is_transient || (regions.is_blown_up(source) && facts.cycles <= tuning::most_repeated);
  return facts.level < work.index && is_cheap;
}

}  // namespace

std::optional<SkippingWindow> find_window(const Work& work, Regions& regions) {
  constexpr int most_tries = 8;
  int tries = 0;
  for (const NodePtr& member : work.members) {
    const std::optional<Masked> masked = as_masked(member);
    if (!masked || !is_known_beforehand(masked->mask, work, regions)) continue;
    const AxisList& own = work.axes.of_result(*member);
    const auto is_plainly_cut = [&](int cut) {
      return contains(own, cut) && at(member->types[0].shape, position_in(own, cut)) == work.axes[cut].extent;
    };
    if (!std::ranges::all_of(work.axes.cut(), is_plainly_cut)) continue;
    for (int i = static_cast<int>(own.size()); i-- > 0;) {
      const int axis = at(own, i);
      const Dim& extent = masked->mask.dim(i);
      if (axis == RegionAxes::none || work.axes[axis].length != 0 || estimate(extent) < tuning::least_window_extent ||
          most_of(extent) > 1 << std::numeric_limits<float>::digits)
        continue;
      if (Hidden(work, *masked, axis).can_be_skipped()) return window_of(*masked, work.axes, axis);
      if (++tries == most_tries) return std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace tenon::blocks
