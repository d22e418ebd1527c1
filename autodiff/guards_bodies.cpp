// Guards inside loops and branches. Masks go in and come out beside their values, so they can change from step to
// step: a carry that the cost never reads is dead at the last step, though earlier ones may feed a carry that it does.
#include "autodiff/guards.hpp"
#include "graph/traverse.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

// Walking a body again doubles the work at each level of a nest, so only this many levels may.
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

// A loop, on its way to one that carries the masks of its linear values beside them.
class MaskedLoop {
 public:
  // `given` has the masks of each of the node's operands that is linear inside the loop, and nothing for the others.
  MaskedLoop(const LoopParts& plain, const std::vector<std::optional<Support>>& given, Direction direction)
      : plain_(plain), loop_(plain), direction_(direction), carries_(plain.carries.size()) {
    const auto add = [&](const LoopParts::Link& link, FunctionRef<Var(const Var& mask)> parameter_for) {
      if (!given[link.position]) return;
      Linked masks{link.parameter, *given[link.position]};
      for (const auto level : both_masks)
        if (is_set(masks.given.*level)) masks.inside.*level = parameter_for(masks.given.*level);
      if (masks.given.read.is(masks.given.active)) masks.inside.read = masks.inside.active;
      (link.position <= carries_.size() ? carries_[link.position - 1] : others_.emplace_back()) = masks;
    };
    for (const auto& link : plain.carries) add(link, [](const Var& mask) { return placeholder(type_of(mask)); });
    for (const auto& link : plain.sequences) add(link, [&](const Var& mask) { return item_mask(loop_, mask); });
    for (const auto& link : plain.captured) add(link, [&](const Var& mask) { return loop_.add_captured(mask); });
  }

  // A carry's mask must have room for whatever a step makes of it, so the body is walked until they all do.
  void guard_body(int repeats) {
    if (repeats >= most_repeats) give_carries_all_the_room();
    for (bool has_room = walk(repeats); !has_room;) has_room = walk(repeats + 1);
  }

  bool has_guards() const { return !same_values(loop_.results(), plain_.results()); }

  // For each output of the plain loop.
  struct Made {
    Vars values;
    std::vector<Support> supports;
  };
  Made emit() const {
    LoopParts loop = loop_;
    std::vector<Support> of_carries(carries_.size()), of_stacks(of_outputs_.size());
    std::vector<Var*> carried, stacked;  // Where each new output goes, if anywhere.
    const bool takes_a_step = made_by<Full>(loop.steps) != nullptr && uniform_value(loop.steps) != 0;
    for (std::size_t i = 0; i < carries_.size(); ++i)
      for (const auto level : both_masks) {
        const Linked& carry = carries_[i];
        const Var &parameter = carry.inside.*level, &next = carry.next.*level;
        if (!is_set(parameter) || (level == &Support::read && carry.has_one_mask())) continue;
        loop.carries.push_back(
            {parameter, in_shape(carry.given.*level, parameter.shape()), in_shape(next, parameter.shape())});
        carried.push_back(is_set(next) || !takes_a_step ? &(of_carries[i].*level) : nullptr);
      }
    for (std::size_t i = 0; i < of_outputs_.size(); ++i)
      for (const auto level : both_masks) {
        if (!is_set(of_outputs_[i].*level)) continue;
        loop.outputs.push_back(of_outputs_[i].*level);
        stacked.push_back(&(of_stacks[i].*level));
      }

    const LoopParts::Outputs made = loop.emit();
    for (std::size_t i = 0; i < carried.size(); ++i)
      if (carried[i] != nullptr) *carried[i] = made.carries[carries_.size() + i];
    for (std::size_t i = 0; i < carries_.size(); ++i)
      if (carries_[i].has_one_mask()) of_carries[i].read = of_carries[i].active;
    for (std::size_t i = 0; i < stacked.size(); ++i) *stacked[i] = made.stacked[of_outputs_.size() + i];
    return {joined(joined(Vars{made.steps}, part_of(made.carries, 0, carries_.size())), made.stacked),
            joined(joined(std::vector<Support>(1), of_carries), of_stacks)};
  }

 private:
  // The masks of one link.
  struct Linked {
    Var parameter = {};   // Empty if the link is not linear.
    Support given = {};   // Of its operand.
    Support inside = {};  // The parameters that stand for those in the body.
    Support next = {};    // Of a carry, after a step.

    bool has_one_mask() const { return inside.read.is(inside.active); }
  };

  void give_carries_all_the_room() {
    for (Linked& carry : carries_) {
      if (!is_set(carry.parameter)) continue;
      carry.inside.active = placeholder({boolean, carry.parameter.shape()});
      if (direction_ == Direction::reverse) carry.inside.read = placeholder(type_of(carry.inside.active));
    }
  }

  // Says whether every carry had room.
  bool walk(int repeats) {
    Guards body(direction_, repeats);
    for (const Linked& link : joined(carries_, others_))
      if (is_set(link.parameter)) body.seed(link.parameter, link.parameter, link.inside);
    loop_.set_results(body.walk(plain_.results()));
    of_outputs_.clear();
    for (const Var& output : plain_.outputs) of_outputs_.push_back(body.support_of(output));
    bool had_room = true;
    for (std::size_t i = 0; i < carries_.size(); ++i) {
      Linked& carry = carries_[i];
      carry.next = body.support_of(plain_.carries[i].next);
      if (is_set(carry.parameter) && make_room(carry.inside, carry.next, carry.parameter.rank())) had_room = false;
    }
    return had_room;
  }

  const LoopParts& plain_;
  LoopParts loop_;
  Direction direction_;
  std::vector<Linked> carries_, others_;  // Every carry, and the other links that are linear.
  std::vector<Support> of_outputs_;
};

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
  std::vector<bool> linear_operands;
  for (const Var& operand : node->operands) linear_operands.push_back(is_linear(operand));
  // Every carry of a backward loop is a cotangent, even one that no seed ever reaches.
  if (direction_ == Direction::reverse)
    for (const LoopParts::Link& carry : plain.carries) linear_operands[carry.position] = true;
  ValueMap<bool> is_linear_inside = plain.linear_values(linear_operands);
  std::vector<std::optional<Support>> given(operands.size());
  for (const LoopParts::Link& link : plain.links())
    if (is_linear_inside[link.parameter]) given[link.position] = support_of(node->operands[link.position]);

  MaskedLoop masked(plain, given, direction_);
  masked.guard_body(repeats_);
  const MaskedLoop::Made made = masked.emit();
  // Without guards the values come from the loop as it was, so that masks that nothing uses leave no trace.
  const Vars values = masked.has_guards() ? made.values : remake_if_changed(node, operands);
  std::vector<Linear> outputs;
  for (std::size_t i = 0; i < made.supports.size(); ++i) outputs.push_back({values[i], made.supports[i]});
  return outputs;
}

}  // namespace tenon
