#include "runtime/kernel/ir.hpp"

#include <algorithm>
#include <cstring>

#include "core/array.hpp"

namespace tenon::ir {

Word word_of(const Tensor& one_element) {
  Word word = 0;
  std::memcpy(&word, array_of(one_element).data, static_cast<std::size_t>(size_of(one_element.dtype())));
  return word;
}

std::optional<std::int64_t> Routine::known(Value value) const {
  const std::optional<Word>& word = values[value].constant;
  return word ? std::optional(static_cast<std::int64_t>(*word)) : std::nullopt;
}

Dim Instance::extent_of(Value value) const {
  if (const std::optional<std::int64_t> known = routine.known(value)) return *known;
  return arguments.at(
      static_cast<std::size_t>(std::ranges::find(routine.parameters, value) - routine.parameters.begin()));
}

Shape Instance::grid() const {
  Shape extents;
  for (const Routine::Axis& axis : routine.grid) extents.push_back(extent_of(axis.extent));
  return extents;
}

void for_each_instruction(const Region& region, const std::function<void(const Instruction&)>& visit) {
  for (const Instruction& instruction : region.instructions) {
    visit(instruction);
    for (const Region& inner : instruction.regions) for_each_instruction(inner, visit);
  }
}

bool is_vectorisable(const Routine& routine) {
  const auto is_index = [&](Value value) { return std::ranges::count(routine.grid, value, &Routine::Axis::index) > 0; };
  const auto is_parameter = [&](Value value) { return std::ranges::count(routine.parameters, value) > 0; };
  const auto follows_grid = [&](const Address::Term& term) {
    if (is_parameter(term.index)) return routine.known(term.stride).has_value();
    return is_index(term.index) && (routine.known(term.stride) || is_parameter(term.stride));
  };
  const auto is_plain = [&](const Instruction& instruction) {
    return instruction.opcode <= Opcode::store && std::ranges::all_of(instruction.address.terms, follows_grid) &&
           std::ranges::none_of(instruction.operands, is_index) &&
           std::ranges::none_of(instruction.operands, is_parameter);
  };
  return !routine.grid.empty() && routine.scratch_bytes == 0 &&
         std::ranges::all_of(routine.body.instructions, is_plain);
}

std::int64_t cost_of(Fn fn) {
  // A polynomial; and the mean of the two steps that make random bits.
  constexpr std::int64_t cost_of_transcendental = 16, cost_of_hashing = 48;
  const FnInfo& info = info_of(fn);
  for (const Fn slower :
       {Fn::pow, Fn::lgamma, Fn::polygamma, Fn::erfinv, Fn::ndtri, Fn::log_ndtr, Fn::log_ndtr_derivative})
    if (fn == slower) return 2 * cost_of_transcendental;
  if (info.domain == Domain::key) return cost_of_hashing;
  return info.domain == Domain::real && info.algebra == Algebra::plain ? cost_of_transcendental : 1;
}

std::int64_t cost_of(const Instruction& instruction) {
  return instruction.opcode == Opcode::apply ? cost_of(instruction.fn) : 1;
}

std::int64_t cost_of(const Routine& routine) {
  std::int64_t total = 0;
  for_each_instruction(routine.body, [&](const Instruction& instruction) { total += cost_of(instruction); });
  return total;
}

}  // namespace tenon::ir
