// Guards inside loops and branches. Masks go in and come out beside their values, so they can change from step to
// step: a carry that the cost never reads is dead at the last step, though earlier ones may feed a carry that it does.
#include "autodiff/guards.hpp"
#include "autodiff/masks.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

constexpr int most_repeats = 2;
constexpr std::array both_masks{&Support::read, &Support::active};

// The shape that holds either mask, unless both are true everywhere.
std::optional<Shape> room_for(const Var& a, const Var& b, int rank) {
  if (!is_set(a) && !is_set(b)) return std::nullopt;
  return broadcast_shapes(masks::spelled_out(a, rank).shape(), masks::spelled_out(b, rank).shape());
}

Var in_shape(const Var& mask, const Shape& shape) {
  return expanded(masks::spelled_out(mask, static_cast<int>(shape.size())), shape);
}

// Gives a carry's masks new parameters unless the present ones can hold `next`, and says whether it did. The two masks
// share one for as long as they are the same.
bool make_room(Support& parameters, const Support& next, int rank) {
  const Support before = parameters;
  const bool were_one = before.read.is(before.active), are_one = were_one && next.read.is(next.active);
  for (const auto level : both_masks) {
    Var& parameter = parameters.*level;
    const std::optional<Shape> shape = room_for(parameter, next.*level, rank);
    if (shape && (!is_set(parameter) || parameter.shape() != *shape || were_one != are_one))
      parameter = placeholder({boolean, *shape});
  }
  if (are_one) parameters.read = parameters.active;
  return !parameters.read.is(before.read) || !parameters.active.is(before.active);
}

// The mask of an item, from that of its sequence.
Var item_mask(LoopParts& loop, const Var& mask) {
  if (!is_set(mask)) return {};
  return masks::varies_along(mask, 0) ? loop.add_sequence(mask)
                                      : loop.add_captured(reshaped(mask, part_of(mask.shape(), 1)));
}

}  // namespace

std::vector<Guards::Linear> Guards::visit_branch(const NodePtr& node) {
  Branch branch = *node->op->as<Branch>();
  const Vars operands = settled(node->operands);
  Vars mask_operands, mask_parameters;
  std::vector<Support> inside(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i)
    for (const auto level : both_masks)
      if (const Var mask = linear_[node->operands[i]].support.*level; is_set(mask)) {
        mask_operands.push_back(mask);
        inside[i].*level = mask_parameters.emplace_back(placeholder(type_of(mask)));
      }

  bool has_guards = false;
  std::vector<std::vector<Support>> found;  // For each side, of each result.
  for (Body& body : branch.bodies) {
    Guards side(direction_, repeats_);
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (is_linear(node->operands[i])) side.seed(body.parameters[i], body.parameters[i], inside[i]);
    const Vars results = side.walk(body.results);
    found.emplace_back();
    for (const Var& result : body.results) found.back().push_back(side.support_of(result));
    has_guards = has_guards || !same_values(results, body.results);
    body = {joined(body.parameters, mask_parameters), results};
  }

  std::vector<Linear> outputs(node->types.size());
  std::vector<Var*> mask_outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    for (const auto level : both_masks) {
      const auto rank = static_cast<int>(node->types[i].shape.size());
      const std::optional<Shape> shape = room_for(found.front()[i].*level, found.back()[i].*level, rank);
      if (!shape) continue;
      mask_outputs.push_back(&(outputs[i].support.*level));
      for (std::size_t side = 0; side < found.size(); ++side)
        branch.bodies[side].results.push_back(in_shape(found[side][i].*level, *shape));
    }
  const Vars made = emit_all(branch, joined(operands, mask_operands));
  // Without guards the values come from the branch as it was, so that masks that nothing uses leave no trace.
  const Vars values = has_guards ? made : remake_if_changed(node, operands);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].value = values[i];
  for (std::size_t i = 0; i < mask_outputs.size(); ++i) *mask_outputs[i] = made[outputs.size() + i];
  return outputs;
}

std::vector<Guards::Linear> Guards::visit_loop(const NodePtr& node) {
  const Vars operands = settled(node->operands);
  const LoopParts plain(*node->op->as<Loop>(), operands);
  const std::size_t carries = plain.carries.size();
  std::vector<bool> linear_operands;
  for (const Var& operand : node->operands) linear_operands.push_back(is_linear(operand));
  // Every carry of a backward loop is a cotangent, even one that no seed ever reaches.
  if (direction_ == Direction::reverse) std::fill_n(linear_operands.begin() + 1, carries, true);
  ValueMap<bool> is_linear_inside = plain.linear_values(linear_operands);

  // The parameters that stand for the masks of each link.
  LoopParts loop = plain;
  const LoopParts::Links links = plain.links();
  std::vector<Support> given(links.size()), inside(links.size());
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (is_linear_inside[links[i].parameter]) given[i] = support_of(node->operands[i + 1]);
    for (const auto level : both_masks) {
      const Var& mask = given[i].*level;
      if (!is_set(mask)) continue;
      inside[i].*level = i < carries                            ? placeholder(type_of(mask))
                         : i < carries + plain.sequences.size() ? item_mask(loop, mask)
                                                                : loop.add_captured(mask);
    }
    if (given[i].read.is(given[i].active)) inside[i].read = inside[i].active;
  }

  // A carry's mask must have room for whatever a step makes of it, so the body is walked until they all do.
  // Deep in a nest that would double the work at each level, so there the masks get all the room at once.
  for (std::size_t i = 0; i < carries && repeats_ >= most_repeats; ++i) {
    if (!is_linear_inside[links[i].parameter]) continue;
    inside[i].active = placeholder({boolean, links[i].parameter.shape()});
    if (direction_ == Direction::reverse) inside[i].read = placeholder(type_of(inside[i].active));
  }
  std::vector<Support> found;  // Of each result.
  int repeats = repeats_;
  for (bool has_room = false; !std::exchange(has_room, true); repeats = repeats_ + 1) {
    Guards body(direction_, repeats);
    for (std::size_t i = 0; i < links.size(); ++i)
      if (is_linear_inside[links[i].parameter]) body.seed(links[i].parameter, links[i].parameter, inside[i]);
    loop.set_results(body.walk(plain.results()));
    found.clear();
    for (const Var& result : part_of(plain.results(), 1)) found.push_back(body.support_of(result));
    for (std::size_t i = 0; i < carries; ++i)
      if (is_linear_inside[links[i].parameter] && make_room(inside[i], found[i], links[i].parameter.rank()))
        has_room = false;
  }
  const bool has_guards = !same_values(loop.results(), plain.results());

  std::vector<Linear> outputs(node->types.size());
  std::vector<Var*> carried, stacked;
  const bool takes_a_step = made_by<Full>(loop.steps) != nullptr && uniform_value(loop.steps) != 0;
  for (std::size_t i = 0; i < found.size(); ++i)
    for (const auto level : both_masks) {
      const Var& next = found[i].*level;
      if (i < carries && level == &Support::read && inside[i].read.is(inside[i].active)) continue;
      if (i >= carries && is_set(next)) {
        loop.outputs.push_back(next);
        stacked.push_back(&(outputs[i + 1].support.*level));
      } else if (i < carries && is_set(inside[i].*level)) {
        const Var& parameter = inside[i].*level;
        loop.carries.push_back(
            {parameter, in_shape(given[i].*level, parameter.shape()), in_shape(next, parameter.shape())});
        carried.push_back(is_set(next) || !takes_a_step ? &(outputs[i + 1].support.*level) : nullptr);
      }
    }
  const LoopParts::Outputs made = loop.emit();
  // Without guards the values come from the loop as it was, so that masks that nothing uses leave no trace.
  const Vars values = has_guards ? joined(joined(Vars{made.steps}, part_of(made.carries, 0, carries)), made.stacked)
                                 : remake_if_changed(node, operands);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].value = values[i];
  for (std::size_t i = 0; i < carried.size(); ++i)
    if (carried[i] != nullptr) *carried[i] = made.carries[carries + i];
  for (std::size_t i = 0; i < carries; ++i)
    if (inside[i].read.is(inside[i].active)) outputs[i + 1].support.read = outputs[i + 1].support.active;
  for (std::size_t i = 0; i < stacked.size(); ++i) *stacked[i] = made.stacked[plain.outputs.size() + i];
  return outputs;
}

}  // namespace tenon
