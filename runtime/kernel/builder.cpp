#include "runtime/kernel/builder.hpp"

#include <bit>
#include <cstring>

#include "core/access.hpp"
#include "core/array.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::ir {
namespace {

std::string bytes_describing(const Instruction& instruction, DType dtype) {
  std::string bytes{static_cast<char>(instruction.opcode), static_cast<char>(instruction.fn), static_cast<char>(dtype)};
  const auto append = [&](const auto& item) { bytes.append(reinterpret_cast<const char*>(&item), sizeof item); };
  for (const Value operand : instruction.operands) append(operand);
  if (instruction.opcode != Opcode::load) return bytes;
  append(instruction.address.array);
  append(instruction.address.offset);
  for (const Address::Term& term : instruction.address.terms) append(term);
  return bytes;
}

// Whether every back end gives the bits that the reference does.
bool is_exact(const Instruction& instruction, DType operands) {
  if (instruction.opcode != Opcode::apply) return instruction.opcode == Opcode::cast;
  const FnInfo& info = info_of(instruction.fn);
  return !is_float(operands) || info.algebra != Algebra::plain || info.domain == Domain::test;
}

bool is_one(const ValueInfo& value) {
  const Word one = value.dtype == f32   ? std::bit_cast<std::uint32_t>(1.0F)
                   : value.dtype == f64 ? std::bit_cast<Word>(1.0)
                                        : 1;
  return value.constant == one;
}

// Walks backwards, so that each instruction's users have been seen.
void drop_unused(Region& region, std::vector<bool>& is_used) {
  for (const Value value : region.yields) is_used[value] = true;
  std::vector<Instruction> kept;
  for (auto it = region.instructions.rbegin(); it != region.instructions.rend(); ++it) {
    if (it->opcode <= Opcode::load && !is_used[it->results[0]]) continue;
    for (Region& inner : it->regions) drop_unused(inner, is_used);
    for (const Value value : it->operands) is_used[value] = true;
    for (const auto& [index, stride] : it->address.terms) is_used[index] = is_used[stride] = true;
    kept.push_back(std::move(*it));
  }
  std::ranges::reverse(kept);
  region.instructions = std::move(kept);
}

}  // namespace

std::size_t Builder::add_array(DType dtype, std::optional<std::size_t> overwrites) {
  instance_.routine.arrays.push_back({dtype, overwrites});
  return instance_.routine.arrays.size() - 1;
}

std::size_t Builder::add_scratch(DType dtype, std::int64_t count) {
  Routine& routine = instance_.routine;
  routine.arrays.push_back({dtype, {}, routine.scratch_bytes});
  routine.scratch_bytes += round_up(std::max<std::int64_t>(count, 1) * size_of(dtype), sizeof(Word));
  return routine.arrays.size() - 1;
}

Value Builder::add_parameter(const Dim& argument) {
  instance_.arguments.push_back(argument);
  return instance_.routine.parameters.emplace_back(new_value(i64));
}

Value Builder::add_axis(Value extent) {
  instance_.routine.grid.push_back({new_value(i64), extent});
  return instance_.routine.grid.back().index;
}

Value Builder::new_value(DType dtype) {
  instance_.routine.values.push_back({dtype});
  return static_cast<Value>(instance_.routine.values.size() - 1);
}

Values Builder::new_values_like(const Values& values) {
  Values fresh;
  for (const Value value : values) fresh.push_back(new_value(dtype_of(value)));
  return fresh;
}

Value Builder::constant(DType dtype, Word word) {
  const auto [entry, is_new] = constants_.try_emplace({dtype, word});
  if (is_new) instance_.routine.values[entry->second = new_value(dtype)].constant = word;
  return entry->second;
}

Value Builder::extent(const Dim& dim) {
  if (dim.known()) return integer(extent_of(dim));
  const auto [entry, is_new] = extents_.try_emplace(dim);
  if (is_new) entry->second = add_parameter(dim);
  return entry->second;
}

void Builder::add(Instruction instruction) {
  cost_ += cost_of(instruction);
  scopes_.back().region.instructions.push_back(std::move(instruction));
}

Value Builder::folded(const Instruction& instruction, DType dtype) {
  Tensors operands;
  for (const Value operand : instruction.operands) {
    const Word word = instance_.routine.values[operand].constant.value_or(0);
    const Tensor& tensor = operands.emplace_back(Tensor::zeros({}, dtype_of(operand)));
    std::memcpy(array_of(tensor).data, &word, static_cast<std::size_t>(size_of(tensor.dtype())));
  }
  const Tensor result = Tensor::zeros({}, dtype);
  if (instruction.opcode == Opcode::cast) {
    Cast{dtype}.reference(operands, result);
  } else {
    Apply{instruction.fn}.reference(operands, result);
  }
  return constant(result);
}

Value Builder::computed(Instruction instruction, DType dtype) {
  std::string key = bytes_describing(instruction, dtype);
  for (const Scope& scope : scopes_)
    if (const auto found = scope.computed.find(key); found != scope.computed.end()) return found->second;
  const bool is_known = !instruction.operands.empty() &&
                        std::ranges::all_of(instruction.operands, [&](Value x) { return known(x).has_value(); });
  if (is_known && is_exact(instruction, dtype_of(instruction.operands[0])))
    return scopes_.front().computed[std::move(key)] = folded(instruction, dtype);
  const Value result = new_value(dtype);
  instruction.results = {result};
  add(std::move(instruction));
  return scopes_.back().computed[std::move(key)] = result;
}

Value Builder::apply(Fn fn, Values operands) {
  const bool keeps_other = fn == Fn::multiply || (fn == Fn::bitwise_and && dtype_of(operands[0]) == boolean);
  for (std::size_t i = 0; keeps_other && i < 2; ++i)
    if (is_one(instance_.routine.values[operands[i]])) return operands[1 - i];
  const DType dtype = info_of(fn).domain == Domain::test ? boolean : dtype_of(operands[0]);
  return computed({.opcode = Opcode::apply, .operands = std::move(operands), .fn = fn}, dtype);
}

Value Builder::cast(Value value, DType dtype) {
  return dtype_of(value) == dtype ? value : computed({Opcode::cast, {value}}, dtype);
}

Value Builder::select(Value condition, Value then, Value otherwise) {
  if (known(condition) || then == otherwise) return known(condition) == 0 ? otherwise : then;
  return computed({Opcode::select, {condition, then, otherwise}}, dtype_of(then));
}

Address Builder::moved(Address address, Value index, Value stride) const {
  const std::optional<std::int64_t> known_index = known(index), known_stride = known(stride);
  if (known_index && known_stride) {
    address.offset += *known_index * *known_stride;
  } else if (known_index != 0 && known_stride != 0) {
    address.terms.push_back({index, stride});
  }
  return address;
}

Address Builder::moved(Address address, const Dim& distance) {
  // Neighbouring elements differ only in the number, and so share a parameter.
  const std::int64_t number = Access::constant(distance);
  address.offset += number;
  return distance.known() ? address : moved(std::move(address), extent(distance - number), integer(1));
}

Value Builder::load(const Address& address) {
  return computed({.opcode = Opcode::load, .address = address}, instance_.routine.arrays[address.array].dtype);
}

void Builder::store(const Address& address, Value value) {
  add({.opcode = Opcode::store, .operands = {value}, .address = address});
}

void Builder::clear(const Address& address, Value count) {
  if (known(count) != 0) add({.opcode = Opcode::clear, .operands = {count}, .address = address});
}

void Builder::check(Value condition, Value position, Refusal refusal) {
  if (known(condition) == 1) return;
  add({.opcode = Opcode::check, .operands = {condition, position}, .refusal = instance_.routine.refusals.size()});
  instance_.routine.refusals.push_back(std::move(refusal));
}

Region Builder::region_of(Values arguments, FunctionRef<Values()> fill) {
  scopes_.emplace_back();
  Values yields = fill();
  Region region{std::move(arguments), std::move(scopes_.back().region.instructions), std::move(yields)};
  scopes_.pop_back();
  return region;
}

Values Builder::loop(const Values& operands, FunctionRef<Values(const Values&)> step) {
  const Values arguments = new_values_like(operands);
  Instruction loop{Opcode::loop, operands};
  loop.regions.push_back(region_of(arguments, [&] { return step(arguments); }));
  Values results = loop.results = new_values_like(operands);
  add(std::move(loop));
  return results;
}

Values Builder::branch(Value condition, FunctionRef<Values()> then, FunctionRef<Values()> otherwise) {
  if (known(condition)) return known(condition) == 0 ? otherwise() : then();
  Instruction branch{Opcode::branch, {condition}};
  branch.regions.push_back(region_of({}, then));
  branch.regions.push_back(region_of({}, otherwise));
  Values results = branch.results = new_values_like(branch.regions[0].yields);
  add(std::move(branch));
  return results;
}

Instance Builder::finish() && {
  Routine& routine = instance_.routine;
  routine.body = std::move(scopes_.front().region);
  std::vector<bool> is_used(routine.values.size());
  drop_unused(routine.body, is_used);
  verify(routine);
  return std::move(instance_);
}

}  // namespace tenon::ir
