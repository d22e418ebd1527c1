// A solve, its derivatives and the determinant all need the LU factors of one matrix, which are most of their work.
// Once those are a value of their own, merging finds them once, and they leave a loop in which the matrix does not
// change.
#include "core/never_destroyed.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// Smaller matrices are quicker in one kernel, which takes them across the lanes or unrolls them.
constexpr std::int64_t least_shared_size = 33;

struct Factors {
  Var packed, rows;
  bool are_of_transpose;
};

std::optional<Factors> factors_of(const Var& a) {
  if (estimate(a.dim(-1)) < least_shared_size) return std::nullopt;
  const Transpose* view = made_by<Transpose>(a);
  const bool is_transposed =
      view != nullptr && view->order == joined(axis_range(0, a.rank() - 2), {a.rank() - 1, a.rank() - 2});
  const Vars made = emit_all(Lu{}, {is_transposed ? operands_of(a)[0] : a});
  return Factors{made[0], made[1], is_transposed};
}

// A lost pivot is zero, so the solve with U fails for a singular matrix.
Var solve_by_factors(const Var& value, Lens) {
  const Solve* solve = made_by<Solve>(value);
  if (solve == nullptr || solve->part != Solve::Part::whole) return {};
  const std::optional<Factors> factors = factors_of(operands_of(value)[0]);
  if (!factors) return {};
  const Var &b = operands_of(value)[1], &u = factors->packed, l = Lu::lower_factor(u);
  const auto solved = [&](const Var& lower, const Var& upper, const Var& side) {
    const Var halfway = emit(Solve{Solve::Part::lower, solve->on_failure}, {lower, side});
    return emit(Solve{Solve::Part::upper, solve->on_failure}, {upper, halfway});
  };
  if (!factors->are_of_transpose) return solved(l, u, Lu::with_rows(b, factors->rows));
  return Lu::with_rows(solved(matrix_transpose(u), matrix_transpose(l), b), argsort(factors->rows, -1));
}

Var logabsdet_by_factors(const Var& value, Lens) {
  const std::optional<Factors> factors = factors_of(operands_of(value)[0]);
  if (!factors) return {};
  const Shape& shape = factors->rows.shape();
  Vars operands{factors->packed};
  for (const int axis : axis_range(0, factors->rows.rank())) operands.push_back(positions_along(shape, axis));
  const Var pivots = emit(Gather{}, joined(operands, {operands.back()}));
  const Var total = as_dtype(sum(log(abs(as_dtype(pivots, f64))), -1), value.dtype());
  return where(any_true(pivots == 0, -1), -infinity, total);
}

}  // namespace

const Rewrites& factorising_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"solve-by-factors", Accuracy::rounding, "", solve_by_factors,
       "a large solve is an LU factorisation, which others can share, and two triangular solves"},
      {"logabsdet-by-factors", Accuracy::rounding, "logabsdet", logabsdet_by_factors,
       "a large determinant is read from an LU factorisation, which others can share"},
  };
  return rules;
}

}  // namespace tenon
