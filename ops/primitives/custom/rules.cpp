#include "ops/primitives/custom/rules.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"

namespace tenon {

Vars or_zeros_like(const Vars& derivatives, const Vars& values) {
  Vars all;
  for (std::size_t i = 0; i < values.size(); ++i) all.push_back(or_zeros(derivatives[i], type_of(values[i])));
  return all;
}

Vars checked_derivatives(const Vars& returned, const Vars& values, std::string_view rule, std::string_view kind) {
  if (returned.size() != values.size())
    fail<ShapeError>("{} returns {} values, but must return one for each {}: {}", rule, returned.size(), kind,
                     values.size());
  Vars all = or_zeros_like(returned, values);
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] = adapted(all[i], values[i]);
    require_type(all[i], type_of(values[i]), fmt::format("for {} {}, the result of {}", kind, i, rule));
  }
  return all;
}

Vars substitute_in_set(Vars results, const Vars& from, const Vars& to) {
  const Vars changed = substitute(only_set(results), from, to);
  auto next = changed.begin();
  for (Var& result : results)
    if (is_set(result)) result = *next++;
  return results;
}

Vars jvp_of(const Body& body, const Vars& x, const Vars& dx, const Transforms& transforms) {
  const Vars tangents = placeholders_for(dx);
  return substitute_in_set(transforms.jvp(body.results, body.parameters, tangents),
                           joined(body.parameters, only_set(tangents)), joined(x, only_set(dx)));
}

}  // namespace tenon
