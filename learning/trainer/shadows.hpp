// Second copies of the weights: their average over the steps, or their values after the best epoch.
#pragma once

#include <tenon/update.hpp>

#include <string_view>

namespace tenon::train {

// New shared variables, one for each weight. That of "fc.weight" is called "<role>.fc.weight".
Vars shadows_of(const Vars& weights, std::string_view role);

// Moves each average towards its weight, as `learning` leaves that. `step` counts the steps before this one, and
// each step counts `decay` times as much as the next. What the averages start with counts for nothing.
Updates averaging(const Vars& averages, const Vars& weights, const Updates& learning, const Var& step, double decay);

// One variable at a time, so that it takes little memory.
void copy_values(const Vars& to, const Vars& from);

}  // namespace tenon::train
