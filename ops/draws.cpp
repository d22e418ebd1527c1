#include "ops/draws.hpp"

#include "ops/primitives/elementwise.hpp"

namespace tenon {
namespace {

bool is_hash(const Var& value) { return is_function(op_of(value), Fn::threefry); }

bool is_part_of_generator(Var value) {
  while (op_of(value).traits().view) value = operands_of(value)[0];
  const Shared* leaf = made_by<Shared>(value);
  return leaf != nullptr && leaf->variable->generator;
}

}  // namespace

Var hashed(const Var& key, const Var& counters) { return apply_function(Fn::threefry, {key, counters}); }

Var draw_key(const Var& generator, std::int64_t number) {
  return hashed(hashed(generator[0], generator[1]), *Operand(number));
}

bool is_draw_key(const Var& value) {
  if (!is_hash(value) || value.rank() != 0) return false;
  const Var& of_call = operands_of(value)[0];
  return is_hash(of_call) && is_part_of_generator(operands_of(of_call)[0]);
}

}  // namespace tenon
