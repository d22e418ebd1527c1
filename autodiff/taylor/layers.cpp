#include "autodiff/taylor/layers.hpp"

#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon::series {
namespace {

std::vector<Vars> no_outputs(const std::vector<Layer>& layers) {
  return {layers.size(), Vars(layers[0].bodies[0].results.size())};
}

std::vector<Vars> emit_branch(const std::vector<Layer>& layers) {
  Branch branch{std::vector<Body>(layers[0].bodies.size())};
  std::vector<Vars> outputs = no_outputs(layers);
  std::vector<Var*> places;
  Vars operands;
  for (std::size_t nth = 0; nth < layers.size(); ++nth) {
    const std::vector<Body>& sides = layers[nth].bodies;
    for (std::size_t i = 0; i < sides[0].parameters.size(); ++i) {
      if (!is_set(sides[0].parameters[i])) continue;
      operands.push_back(layers[nth].operands[i]);
      for (std::size_t side = 0; side < sides.size(); ++side)
        branch.bodies[side].parameters.push_back(sides[side].parameters[i]);
    }
    for (std::size_t i = 0; i < sides[0].results.size(); ++i) {
      const Var& either = is_set(sides[0].results[i]) ? sides[0].results[i] : sides.back().results[i];
      if (!is_set(either)) continue;
      places.push_back(&outputs[nth][i]);
      for (std::size_t side = 0; side < sides.size(); ++side)
        branch.bodies[side].results.push_back(or_zeros(sides[side].results[i], type_of(either)));
    }
  }
  const Vars made = places.empty() ? Vars() : emit_all(branch, operands);
  for (std::size_t i = 0; i < places.size(); ++i) *places[i] = made[i];
  return outputs;
}

}  // namespace

BodyNode::BodyNode(NodePtr node) : node_(std::move(node)) {
  if (const Loop* loop = node_->op->as<Loop>()) {
    plain_ = {part_of(node_->operands, 1), {loop->body}};
    steps_ = node_->operands[0];
    carries_ = static_cast<std::size_t>(loop->carries);
    sequences_ = static_cast<std::size_t>(loop->sequences);
  } else {
    plain_ = {to_vars(node_->operands), node_->op->as<Branch>()->bodies};
  }
}

Layer BodyNode::empty_layer() const {
  const Vars none(plain_.operands.size());
  return {none, std::vector(plain_.bodies.size(), Body{none, Vars(node_->types.size())})};
}

void BodyNode::add_parameter(Layer& layer, std::size_t position, const Var& operand) const {
  layer.operands[position] = operand;
  const Var parameter = placeholder({operand.dtype(), part_of(operand.shape(), is_sequence(position) ? 1 : 0)});
  for (Body& body : layer.bodies) body.parameters[position] = parameter;
}

std::optional<std::size_t> BodyNode::next_of(std::size_t parameter) const {
  return parameter < carries_ ? std::optional(parameter + 1) : std::nullopt;
}

std::vector<Vars> BodyNode::emit(const std::vector<Layer>& layers, const Var& steps) const {
  return is_loop() ? emit_loop(layers, steps) : emit_branch(layers);
}

std::vector<Vars> BodyNode::emit_loop(const std::vector<Layer>& layers, const Var& steps) const {
  const Loop& plain = *node_->op->as<Loop>();
  LoopParts loop(plain.length, plain.reverse, steps);
  loop.keep_going = layers[0].bodies[0].results[0];
  std::vector<Vars> outputs = no_outputs(layers);
  std::vector<Var*> carried, stacked;
  for (std::size_t nth = 0; nth < layers.size(); ++nth) {
    const auto& [parameters, results] = layers[nth].bodies[0];
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (!is_set(parameters[i])) continue;
      LoopParts::Link link{parameters[i], layers[nth].operands[i]};
      if (i < carries_) {
        link.next = or_zeros(results[i + 1], type_of(link.parameter));
        carried.push_back(&outputs[nth][i + 1]);
      }
      (i < carries_ ? loop.carries : is_sequence(i) ? loop.sequences : loop.captured).push_back(link);
    }
    for (std::size_t i = carries_ + 1; i < results.size(); ++i) {
      if (!is_set(results[i])) continue;
      loop.outputs.push_back(results[i]);
      stacked.push_back(&outputs[nth][i]);
    }
  }
  const LoopParts::Outputs made = loop.emit();
  outputs[0][0] = made.steps;
  for (std::size_t i = 0; i < carried.size(); ++i) *carried[i] = made.carries[i];
  for (std::size_t i = 0; i < stacked.size(); ++i) *stacked[i] = made.stacked[i];
  return outputs;
}

}  // namespace tenon::series
