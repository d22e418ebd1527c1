// The R-op of a function that has only a reverse rule.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// The linear map whose transpose is `adjoint`. Reverse mode takes that body as it stands, so it may hold anything.
// Forward mode must find the map itself, and every derivative ends by doing so for those that are left
// (autodiff/forward_rules.hpp). So this op is kept only inside rules, and never runs.
//
//   operands     known values, tangents
//   parameters   known values, a cotangent for each output
//   results      a cotangent for each tangent
struct Transposed {
  Body adjoint;

  static std::string_view name() { return "transposed"; }
  Fields fields() { return {{"adjoint", &adjoint}}; }
  Types infer(const Vars& x) const { return types_of(part_of(adjoint.parameters, known_count(x))); }
  [[noreturn]] static void reference(const Tensors& x, const Tensors& y);
  Vars jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Vars batch(const Batching& given) const;
  void check(const Form& form) const;

  // The outputs, from ordinary ops. A MissingRule if the body cannot be transposed.
  Vars spelled_out(const Vars& x, const Transforms& transforms) const;
  std::size_t known_count(const Vars& x) const { return x.size() - adjoint.results.size(); }
};

}  // namespace tenon
