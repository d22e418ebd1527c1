#include "ops/primitives/custom/transposed.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/separate.hpp"

namespace tenon {

void Transposed::reference(const Tensors&, const Tensors&) {
  fail<GraphError>("\"transposed\" cannot run; it belongs inside the rule of a custom_lop");
}

Vars Transposed::spelled_out(const Vars& x, const Transforms& transforms) const {
  const std::size_t known = known_count(x);
  const Vars cotangents = part_of(adjoint.parameters, known), tangents = placeholders_for(adjoint.results);
  Vars outputs;
  try {
    outputs = transforms.transpose(separated(adjoint.results, cotangents), tangents, cotangents);
  } catch (const MissingRule&) {
    throw;
  } catch (const GraphError& error) {
    fail<MissingRule>("forward mode needs an R-op, and none follows from the reverse rule, because of this:\n{}",
                      error.what());
  }
  return substitute(or_zeros_like(outputs, cotangents), joined(part_of(adjoint.parameters, 0, known), tangents), x);
}

Vars Transposed::jvp(const Jvp& given) const {
  const Vars parameters = placeholders_for(given.x);
  return jvp_of({parameters, spelled_out(parameters, given.transforms)}, given.x, given.dx, given.transforms);
}

Vars Transposed::transpose(const Transposing& given) const {
  const std::size_t known = known_count(given.x);
  if (std::ranges::count(part_of(given.linear, 0, known), true) > 0) fail_not_linear("a function with a reverse rule");
  const Vars cotangents = or_zeros_like(given.cotangents, part_of(adjoint.parameters, known));
  return joined(Vars(known),
                substitute(adjoint.results, adjoint.parameters, joined(part_of(given.x, 0, known), cotangents)));
}

// A tangent that the lanes share is broadcast, so its cotangent is the sum of theirs.
Vars Transposed::batch(const Batching& given) const {
  const std::size_t known = known_count(given.x);
  Vars x = given.x, parameters = placeholders_for(part_of(x, 0, known));
  for (std::size_t i = known; i < x.size(); ++i) x[i] = with_lanes(x[i], given.batched[i], given.lanes);
  for (const Var& cotangent : part_of(adjoint.parameters, known))
    parameters.push_back(placeholder({cotangent.dtype(), joined(Shape{given.lanes}, cotangent.shape())}));
  return emit_all(Transposed{{parameters, batched_results(adjoint, parameters, given)}}, x);
}

void Transposed::check(const Form& form) const {
  form.at_least(adjoint.results.size());
  const std::size_t known = known_count(form.x);
  form.require(
      known < adjoint.parameters.size() &&
          types_of(joined(part_of(adjoint.parameters, 0, known), adjoint.results)) == types_of(form.x),
      "a body that takes the known operands and some cotangents, and gives a cotangent for each other operand");
}

}  // namespace tenon
