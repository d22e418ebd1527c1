#include "runtime/plan/in_place_body.hpp"

#include "ops/build.hpp"

namespace tenon {

std::shared_ptr<const Blueprint> plan_in_place(const Body& body, const WrittenOperands& homes,
                                               const std::vector<bool>& journaled, const std::vector<Shape>& strides,
                                               const Backend& backend) {
  Vars returned, written;
  Updated updated;
  for (std::size_t i = 0; i < homes.size(); ++i) {
    const std::optional<std::size_t>& home = homes[i];
    if (!home) returned.push_back(body.results[i]);
    if (!home || body.results[i].is(body.parameters[*home])) continue;
    written.push_back(body.results[i]);
    updated.parameters.push_back(*home);
    if (!journaled.empty() && journaled[i]) updated.journaled.push_back(*home);
  }
  return plan_body({body.parameters, joined(returned, written)}, strides, backend, updated);
}

}  // namespace tenon
