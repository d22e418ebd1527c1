#include "graph/variable.hpp"

#include <algorithm>

#include "core/lazy_copy.hpp"
#include "graph/leaves.hpp"

namespace tenon {
namespace {

// A user's primitive runs under its function's lock, and may read a variable or call another function.
thread_local int locks_held = 0;

VariableLock::Claims claims_on(const Vars& variables, FairMutex::Use use) {
  VariableLock::Claims claims;
  for (const Var& variable : variables) claims.push_back({&variable_of(variable), use});
  return VariableLock::in_locking_order(std::move(claims));
}

// The side mutex must be held.
void give_value(Variable& variable, Tensor value) {
  variable.value = std::move(value);
  variable.first_value = nullptr;
  variable.is_waiting = false;
}

// This comes before any lock is taken, so that no other variable is held up meanwhile.
std::span<const VariableLock::Claim> with_first_values(std::span<const VariableLock::Claim> claims) {
  for (const auto& [variable, use] : claims) {
    if (!variable->is_waiting) continue;
    const std::scoped_lock lock(variable->side_mutex);
    if (variable->is_waiting) give_value(*variable, variable->first_value());
  }
  return claims;
}

Tensors copies_of(const Vars& variables, bool lazy) {
  const VariableLock::Claims claims = claims_on(variables, FairMutex::Use::read);
  const VariableLock lock(claims);
  Tensors copies;
  for (const Var& variable : variables) {
    const Tensor& value = variable_of(variable).value;
    copies.push_back(lazy && value.device() == Device::cpu() ? lazy_copy(value) : copy_on(Device::cpu(), value));
  }
  return copies;
}

}  // namespace

VariableLock::Claims VariableLock::in_locking_order(Claims claims) {
  // Of two claims on one variable, the one that writes comes first and stays.
  std::ranges::sort(claims, [](const Claim& a, const Claim& b) {
    return a.variable != b.variable ? std::less()(a.variable, b.variable) : a.use > b.use;
  });
  claims.erase(std::ranges::unique(claims, {}, &Claim::variable).begin(), claims.end());
  return claims;
}

VariableLock::VariableLock(std::span<const Claim> claims) : VariableLock(with_first_values(claims), AsTheyAre{}) {
  for (const auto& [variable, use] : claims_)
    if (use == FairMutex::Use::write && !is_sole_owner(variable->value)) variable->value = variable->value.clone();
}

VariableLock::VariableLock(std::span<const Claim> claims, AsTheyAre) : claims_(claims) {
  const bool may_be_waited_for = locks_held > 0;
  for (const auto& [variable, use] : claims_) {
    may_be_waited_for ? variable->mutex.lock_ahead_of_line(use) : variable->mutex.lock(use);
    if (use == FairMutex::Use::write) ++variable->version;
  }
  if (!claims_.empty()) ++locks_held;
}

VariableLock::~VariableLock() {
  for (const auto& [variable, use] : claims_) variable->mutex.unlock(use);
  if (!claims_.empty()) --locks_held;
}

Overwriting::Overwriting(const Vars& variables)
    : variables_(variables), claims_(claims_on(variables, FairMutex::Use::write)), lock_(claims_, {}) {}

const Tensor* Overwriting::memory_of(const Var& variable) const {
  const Variable& held = variable_of(variable);
  return !held.is_waiting && is_sole_owner(held.value) ? &held.value : nullptr;
}

void Overwriting::stage(const Var& variable, Tensor value) { staged_[&variable_of(variable)] = std::move(value); }

void Overwriting::commit(FunctionRef<void(std::size_t, const Tensor&)> fill) {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    Variable& variable = variable_of(variables_[i]);
    if (const auto staged = staged_.find(&variable); staged == staged_.end()) {
      fill(i, variable.value);
    } else {
      const std::scoped_lock lock(variable.side_mutex);
      give_value(variable, staged->second);
    }
  }
  staged_.clear();
}

Tensors snapshot_of(const Vars& variables) { return copies_of(variables, false); }
Tensors lazy_snapshot_of(const Vars& variables) { return copies_of(variables, true); }

void set_together(const Vars& variables, const Tensors& values) {
  Overwriting overwriting(variables);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (const std::optional<Tensor> source = shared_source_of(values[i])) {
      overwriting.stage(variables[i], *source);
    } else if (overwriting.memory_of(variables[i]) == nullptr) {
      overwriting.stage(variables[i], copy_on(Device::cpu(), values[i]));
    }
  }
  overwriting.commit([&](std::size_t i, const Tensor& memory) { copy_elements(memory, values[i]); });
}

}  // namespace tenon
