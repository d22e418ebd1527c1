#include "learning/curvature/blocks/passes.hpp"

#include <tenon/control.hpp>

#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {

void require_model(const Var& outputs, Likelihood likelihood, const Vars& parameters, const CompileOptions& options) {
  if (!options.updates.empty()) fail<GraphError>("a matrix cannot have updates");
  if (!is_float(outputs.dtype())) fail<TypeError>("the outputs must be floats, not {}", name_of(outputs.dtype()));
  if (outputs.rank() < (likelihood == Likelihood::categorical ? 2 : 1))
    fail<ShapeError>("the outputs need an axis of examples{}",
                     likelihood == Likelihood::categorical ? ", and one of classes" : "");
  if (parameters.empty()) fail<GraphError>("there are no parameters");
  ValueMap<bool> is_used, is_listed;
  is_used[outputs] = true;
  for (const NodePtr& node : nodes_since(parameters, {outputs})) is_used.fill(node->operands, true);
  for (const Var& parameter : parameters) {
    if (!is_float(parameter.dtype())) fail<TypeError>("{} is not a float", describe(parameter));
    if (!is_known(parameter.shape())) fail<ShapeError>("{} has a named extent", describe(parameter));
    if (std::exchange(is_listed[parameter], true)) fail<GraphError>("{} is listed twice", describe(parameter));
    if (!is_used[parameter]) fail<GraphError>("the outputs do not depend on {}", describe(parameter));
  }
}

// H is diag(p) - p p^T for classes, p (1 - p) for a logit, and 1 for a mean.
Var root_times(const Var& outputs, Likelihood likelihood, const Var& direction) {
  if (likelihood == Likelihood::gaussian) return direction;
  if (likelihood == Likelihood::bernoulli) return sqrt(sigmoid(outputs) * sigmoid(-outputs)) * direction;
  const Var probabilities = softmax(outputs, 1), scaled = sqrt(probabilities) * direction;
  return scaled - probabilities * sum(scaled, 1, keepdims);
}

Var Passes::unit(const Type& type) const {
  const Dim size = product_of(type.shape);
  return as_dtype(reshaped(arange(size) == mod(index, size), type.shape), type.dtype);
}

Vars Passes::summed(const Vars& results) const {
  if (count == 1) return substitute(results, {index}, {zeros({}, i64)});
  Vars none;
  for (const Var& result : results) none.push_back(zeros(result.shape(), result.dtype()));
  const auto add = [&](Vars totals, const Vars& item) {
    const Vars terms = substitute(results, {index}, item);
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += terms[i];
    return Step{totals};
  };
  return scan(add, none, {arange(count)}).carry;
}

Var Passes::stacked(const Var& result) const {
  const auto pass = [&](const Vars&, const Vars& item) { return Step{{}, substitute({result}, {index}, item)}; };
  return scan(pass, {}, {arange(count)}).outputs[0];
}

}  // namespace tenon::curvature
