// Plans the body of a loop or a branch that changes parts of its operands.
#pragma once

#include "runtime/memory/in_place.hpp"
#include "runtime/plan/blueprint.hpp"

namespace tenon {

// Each result that has a `home` ends up in that parameter's memory. The externals lack those results.
std::shared_ptr<const Blueprint> plan_in_place(const Body& body, const WrittenOperands& homes,
                                               const std::vector<bool>& journaled, const std::vector<Shape>& strides,
                                               const Backend& backend);

}  // namespace tenon
