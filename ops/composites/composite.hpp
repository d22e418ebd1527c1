// Composites: named ops that hold their own definition.
//
//     y = layer_norm(x, epsilon=1e-05)          the name and the fields say what it is
//         ...                                   the definition says how to compute it
//
// The definition gives the type, the reference code, every derivative, `vmap` and the fallback, so a composite needs no
// rule of its own. Whatever knows the name may use that instead. The pipeline's first pass inlines the rest.
//
// A composite is a struct that derives from Composite, with name() and fields(), and a line in ops/catalog.cpp.
#pragma once

#include "core/function_ref.hpp"
#include "ops/build.hpp"

namespace tenon {

struct Composite {
  Body definition = {};  // It has a parameter for each operand.

  // As anything in its definition might.
  static Traits traits() { return {.can_fail = true}; }
  Types infer(const Vars& x) const;
  void check(const Form& form) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  // The definition alone, since the name may no longer say what is computed. See `batched_by_name`.
  Vars batch(const Batching& given) const;
  double flops(const Node&) const { return flops_in(definition); }
};

// `define` builds the results from its arguments alone. So a random draw, or any other outer value, must be an operand.
template <class T>
Vars emit_composite(T composite, const Vars& operands, FunctionRef<Vars(const Vars& x)> define) {
  // A parameter cannot stand for a plain number, whose dtype depends on what it meets.
  if (std::ranges::any_of(operands, is_weak)) return define(operands);
  const Vars parameters = placeholders_for(operands);
  composite.definition = {parameters, define(parameters)};
  return emit_all(std::move(composite), operands);
}

// The batching rule of a composite that means the same with a leading axis of lanes.
template <class T>
Vars batched_by_name(T composite, const Batching& given) {
  const Vars parameters = placeholders_for(given.x);
  composite.definition = {parameters,
                          composite.Composite::batch({parameters, given.batched, given.lanes, given.transforms})};
  return emit_all(std::move(composite), given.x);
}

// A composite's definition on these operands, with any composites inside it inlined too.
Vars inlined(const Op& composite, const Vars& operands);
// An output of a composite, as its definition computes it.
Var opened(const Var& value);

// Both look in bodies too.
bool holds_composites(const Vars& outputs);
// Values with ids up to `newest_kept` stay as they are.
Vars without_composites(const Vars& outputs, std::uint64_t newest_kept = 0);

}  // namespace tenon
