#include "runtime/memory/in_place.hpp"

#include "ops/primitives/branch.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// The parameter that a result is a later version of.
std::optional<std::size_t> written_parameter(const Body& body, const Var& result) {
  const Vars versions = versions_of(result);
  if (versions.size() == 1 || type_of(versions.back()) != type_of(result)) return std::nullopt;
  const auto found = std::ranges::find_if(body.parameters, [&](const Var& x) { return x.is(versions.back()); });
  return found != body.parameters.end() ? std::optional(found - body.parameters.begin()) : std::nullopt;
}

// A loop's operands and outputs both have the carries from position 1 on.
std::optional<std::size_t> written_operand(const Node& node, std::size_t output) {
  if (node.op->is<Scatter, ScatterExtremes>()) return 0;
  if (const Loop* loop = node.op->as<Loop>()) {
    const bool is_carry = output > 0 && std::cmp_less_equal(output, loop->carries);
    if (is_carry && written_parameter(loop->body, loop->body.results[output]) == output - 1) return output;
  }
  if (const Branch* branch = node.op->as<Branch>())
    for (const Body& side : branch->bodies)
      if (const std::optional<std::size_t> operand = written_parameter(side, side.results[output])) return operand;
  return std::nullopt;
}

}  // namespace

WrittenOperands written_operands(const Node& node) {
  WrittenOperands operands;
  for (std::size_t output = 0; output < node.types.size(); ++output) {
    const std::optional<std::size_t> operand = written_operand(node, output);
    // Only one output can have an operand's memory.
    if (!operand || std::ranges::count(operands, operand) > 0) continue;
    operands.resize(node.types.size());
    operands[output] = operand;
  }
  return operands;
}

Vars versions_of(const Var& value) {
  Vars versions;
  for (Var version = value;;) {
    while (made_by<Reshape>(version) != nullptr) version = Var(operands_of(version)[0]);
    versions.push_back(version);
    const std::optional<std::size_t> operand = written_operand(*node_of(version), Access::index(version));
    if (!operand) return versions;
    version = Var(operands_of(version)[*operand]);
  }
}

}  // namespace tenon
