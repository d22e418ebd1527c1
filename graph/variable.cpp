#include "graph/variable.hpp"

#include <algorithm>

#include "core/array.hpp"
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

}  // namespace

VariableLock::Claims VariableLock::in_locking_order(Claims claims) {
  // Of two claims on one variable, the one that writes comes first and stays.
  std::ranges::sort(claims, [](const Claim& a, const Claim& b) {
    return a.variable != b.variable ? std::less()(a.variable, b.variable) : a.use > b.use;
  });
  claims.erase(std::ranges::unique(claims, {}, &Claim::variable).begin(), claims.end());
  return claims;
}

VariableLock::VariableLock(std::span<const Claim> claims) : claims_(claims) {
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

Tensors snapshot_of(const Vars& variables) {
  const VariableLock::Claims claims = claims_on(variables, FairMutex::Use::read);
  const VariableLock lock(claims);
  Tensors values;
  for (const Var& variable : variables) values.push_back(copy_on(Device::cpu(), variable_of(variable).value));
  return values;
}

void set_together(const Vars& variables, const Tensors& values) {
  const VariableLock::Claims claims = claims_on(variables, FairMutex::Use::write);
  const VariableLock lock(claims);
  for (std::size_t i = 0; i < variables.size(); ++i) copy_elements(variable_of(variables[i]).value, values[i]);
}

}  // namespace tenon
