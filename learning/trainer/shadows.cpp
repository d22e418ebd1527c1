#include "learning/trainer/shadows.hpp"

#include <cmath>
#include <unordered_map>

#include "ops/build.hpp"

namespace tenon::train {

Vars shadows_of(const Vars& weights, std::string_view role) {
  Vars shadows;
  for (const Var& weight : weights) {
    const Variable& original = variable_of(weight);
    shadows.push_back(shared(Tensor::zeros(extents_of(weight.shape()), weight.dtype()),
                             fmt::format("{}.{}", role, original.label.empty() ? "unnamed" : original.label)));
    variable_of(shadows.back()).seniority.of_owner = original.seniority.own;
  }
  return shadows;
}

Updates averaging(const Vars& averages, const Vars& weights, const Updates& learning, const Var& step, double decay) {
  std::unordered_map<const Variable*, Var> next_values;
  for (const Update& update : learning) next_values[&variable_of(update.target)] = update.value;

  // The newest of n steps has 1 / (1 + decay + ... + decay^(n - 1)) of the whole.
  const Var steps = cast(step + 1, f64);
  const Var share = decay == 1 ? 1 / steps : (1 - decay) / (1 - pow(decay, steps));
  Updates updates;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Var& average = averages[i];
    const Var next =
        conformed(next_values.emplace(&variable_of(weights[i]), weights[i]).first->second, type_of(average));
    // The `where` keeps an infinity that a weight holds on purpose.
    const auto moved = [&] { return average + cast(share, average.dtype()) * (next - average); };
    updates.push_back({average, is_float(average.dtype()) ? where(next == average, next, moved()) : next});
  }
  return updates;
}

void copy_values(const Vars& to, const Vars& from) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i].set_value(from[i].value());
}

}  // namespace tenon::train
