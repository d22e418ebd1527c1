// The op behind a Primitive.
#pragma once

#include <tenon/primitive.hpp>

#include "ops/build.hpp"

namespace tenon {

struct UserOp {
  std::string label;
  std::shared_ptr<const MultiPrimitiveRules> rules;
  // If it is not 0, this op is the adjoint kernel of a call with so many operands. Its own operands are then those,
  // the call's results and their cotangents; and it gives the operands' cotangents.
  int adjoint_of = 0;

  std::string_view name() const { return label; }
  static Traits traits() { return {.opaque = true, .is_users = true, .can_fail = true}; }
  Fields fields() { return adjoint_of != 0 ? Fields{{"adjoint_of", &adjoint_of}} : Fields(); }
  const void* identity() const { return rules.get(); }
  Types infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensors& y) const;
  Vars jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Vars batch(const Batching& given) const;
  void check(const Form& form) const;
};

}  // namespace tenon
