// Writes a routine. It merges equal instructions, folds what is exact to fold, and drops what nothing uses.
#pragma once

#include <map>
#include <unordered_map>

#include "core/function_ref.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::ir {

class Builder {
 public:
  // ---- The routine's interface ----

  std::size_t add_array(DType dtype, std::optional<std::size_t> overwrites = {});
  std::size_t add_scratch(DType dtype, std::int64_t count);
  // A parameter, which is `argument` in this instance.
  Value add_parameter(const Dim& argument);
  // Gives the index along it.
  Value add_axis(Value extent);

  // ---- Values ----

  Value constant(DType dtype, Word word);
  Value constant(const Tensor& one_element) { return constant(one_element.dtype(), word_of(one_element)); }
  Value integer(std::int64_t number) { return constant(i64, static_cast<Word>(number)); }
  // A constant if it is a number, and else a parameter.
  Value extent(const Dim& dim);
  Value apply(Fn fn, Values operands);
  Value cast(Value value, DType dtype);
  Value select(Value condition, Value then, Value otherwise);

  // ---- Memory ----

  // Moves an address on by  index * stride.
  Address moved(Address address, Value index, Value stride) const;
  Address moved(Address address, const Dim& distance);
  // Equal loads are merged. So no element may be written after it is read, but in a later step of a loop around both.
  Value load(const Address& address);
  void store(const Address& address, Value value);
  void clear(const Address& address, Value count);

  // ---- Control. Each callback adds the instructions of a region, and gives its yields ----

  void check(Value condition, Value position, Refusal refusal);
  Values loop(const Values& operands, FunctionRef<Values(const Values& arguments)> step);
  Values branch(Value condition, FunctionRef<Values()> then, FunctionRef<Values()> otherwise);

  DType dtype_of(Value value) const { return instance_.routine.dtype_of(value); }
  std::optional<std::int64_t> known(Value value) const { return instance_.routine.known(value); }
  std::int64_t cost_so_far() const { return cost_; }

  // Verified.
  Instance finish() &&;

 private:
  struct Scope {
    Region region;
    std::unordered_map<std::string, Value> computed;  // By the bytes that describe each instruction.
  };

  Value new_value(DType dtype);
  Values new_values_like(const Values& values);
  void add(Instruction instruction);
  // The result of an instruction that has no effects, or of an equal one that is in scope.
  Value computed(Instruction instruction, DType dtype);
  Value folded(const Instruction& instruction, DType dtype);
  Region region_of(Values arguments, FunctionRef<Values()> fill);

  Instance instance_;
  std::vector<Scope> scopes_{1};
  std::map<std::pair<DType, Word>, Value> constants_;
  std::map<Dim, Value, ShapeOrder> extents_;
  std::int64_t cost_ = 0;
};

}  // namespace tenon::ir
