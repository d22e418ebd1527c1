#include "ops/separate.hpp"

#include "graph/traverse.hpp"
#include "ops/composites/composite.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

using Flags = std::vector<bool>;

// Separates the body, and says which of its results are then linear.
Flags separate(Body& body, const Flags& linear_parameters) {
  Vars tangents;
  for (std::size_t i = 0; i < body.parameters.size(); ++i)
    if (linear_parameters[i]) tangents.push_back(body.parameters[i]);
  body.results = separated(body.results, tangents);
  return dependents(body.results, tangents)[body.results];
}

struct Separated {
  OpPtr op;
  Flags linear_outputs;
};

Separated separate(Branch branch, const Flags& linear_operands) {
  Flags linear(branch.bodies[0].results.size(), branch.bodies.size() > 1 && linear_operands[0]);
  for (Body& body : branch.bodies) {
    const Flags in_body = separate(body, linear_operands);
    for (std::size_t i = 0; i < linear.size(); ++i) linear[i] = linear[i] || in_body[i];
  }
  return {make_op(branch), linear};
}

// A carry is linear if it is so after any number of steps.
Separated separate(const Loop& loop, const Flags& linear_operands) {
  for (Flags parameters = part_of(linear_operands, 1);;) {
    Loop changed = loop;
    Flags linear = separate(changed.body, parameters);
    const Flags before = parameters;
    for (std::size_t i = 0; std::cmp_less(i, loop.carries); ++i)
      parameters[i] = linear[i + 1] = parameters[i] || linear[i + 1];
    if (parameters != before) continue;
    if (linear_operands[0] || linear[0]) linear.assign(linear.size(), true);
    return {make_op(changed), linear};
  }
}

}  // namespace

Vars separated(const Vars& results, const Vars& tangents, const Vars& given) {
  ValueMap<bool> is_linear;
  is_linear.fill(tangents, true);
  return rebuild(results, given, given, [&](const NodePtr& node, Vars operands) {
    const Flags linear = is_linear[operands];
    if (std::ranges::count(linear, true) == 0) return remake_if_changed(node, std::move(operands));
    if (node->op->definition() != nullptr) {
      Vars moving;
      std::ranges::copy_if(operands, std::back_inserter(moving), [&](const Var& x) { return is_linear[x]; });
      Vars outputs = separated(inlined(*node->op, operands), moving, operands);
      is_linear.set(outputs, dependents(outputs, moving)[outputs]);
      return outputs;
    }
    const Loop* loop = node->op->as<Loop>();
    const Branch* branch = node->op->as<Branch>();
    if (loop == nullptr && branch == nullptr) {
      Vars outputs = remake_if_changed(node, std::move(operands));
      is_linear.fill(outputs, true);
      return outputs;
    }
    const Site site(node->origin);
    const auto [op, linear_outputs] = loop != nullptr ? separate(*loop, linear) : separate(*branch, linear);
    Vars outputs = outputs_of(make_node(op, operands, Typing::strong));
    is_linear.fill(outputs, true);
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (linear[i]) operands[i] = zeros_of(type_of(operands[i]));
    const NodePtr plain = remake_node(*node, std::move(operands));
    for (std::size_t i = 0; i < outputs.size(); ++i)
      if (!linear_outputs[i]) outputs[i] = output_of(plain, i);
    return outputs;
  });
}

}  // namespace tenon
