// A derivative is taken with respect to one node, and building never merges nodes. So f is given a view of its argument
// that changes nothing, and differentiated with respect to that. What f captures does not pass through the view, while
// an outer derivative passes through it as through any other. The optimiser drops it.
#include <tenon/functional.hpp>

#include "ops/primitives/views.hpp"

namespace tenon {

Vars detail::varying(const Vars& x, const char* function, Location where) {
  const Site site(function, where, x);
  Vars views;
  for (const Var& value : x) {
    if (!is_float(value.dtype()))
      fail<TypeError>("{} is {}; derivatives are taken with respect to floats", describe(value),
                      name_of(value.dtype()));
    views.push_back(emit(Reshape{value.shape()}, {hardened(value)}).named(value.name()));
  }
  return views;
}

// The cotangents go in last, since they may themselves depend on `wrt`.
Vars detail::pulled_back_together(const Vars& results, const Vars& wrt, const Vars& cotangents, Location where) {
  const Site site("vjp", where, results);
  if (cotangents.size() != results.size())
    fail<GraphError>("there are {} cotangents for {} results", cotangents.size(), results.size());
  if (results.size() == 1) return lop(hardened(results[0]), wrt, cotangents[0], Disconnected::zero);
  Var total = *Operand(0.0);
  std::vector<std::pair<Var, Var>> seeds;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Var result = hardened(results[i]);
    const Type type{std::max(result.dtype(), f32), result.shape()};
    const Var cotangent = is_weak(cotangents[i]) ? as_dtype(cotangents[i], type.dtype) : cotangents[i];
    require_type(cotangent, type, fmt::format("the cotangent for result {}", i));
    total += sum(result * seeds.emplace_back(placeholder(type), cotangent).first);
  }
  return replace(grad(total, wrt, Disconnected::zero), seeds);
}

}  // namespace tenon
