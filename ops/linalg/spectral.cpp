// Past the first order, each function leans on another. With f'(D) E for a derivative in the direction E:
//
//     sqrt     X = sqrt'(D) E  solves  S X + X S = E,  where S = sqrt(D).  So does its tangent, with another right side
//     log      X = log'(D) E   solves  exp'(L) X = E,  where L = log(D).  Likewise
//     power    D^p = exp(p log(D))
//     exp      the derivatives of `expm`, which is made of products
//
// All divided differences of exp are positive, so in this basis small entries keep their digits beside large ones.
#include "ops/linalg/spectral.hpp"

#include <tenon/linalg.hpp>

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/custom_rules.hpp"
#include "ops/guarding.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// ---- Values and first derivatives ----

// Elementwise.
Var applied(Spectral function, const Var& values, const Var& exponent) {
  if (function == Spectral::power) return pow(values, exponent);
  return function == Spectral::exp ? exp(values) : function == Spectral::log ? log(values) : sqrt(values);
}

// The quotient keeps more digits than the difference, unless it underflows.
Var log_of_ratio(const Var& low, const Var& high) {
  const Var ratio = low / high;
  return where(ratio > 1e-30, log(ratio), log(low) - log(high));
}

// (f(a) - f(b)) / (a - b) for each pair of entries, and the slope where they are equal. These forms do not cancel, and
// overflow only where f does.
Var divided_differences(Spectral function, const Vars& x) {
  const Var a = sum(emit(StopGradient{}, {x[0]}), -1, keepdims), b = matrix_transpose(a);
  if (function == Spectral::sqrt) return 1 / (sqrt(a) + sqrt(b));
  const Var low = minimum(a, b), high = maximum(a, b);
  const Var gap = function == Spectral::exp ? low - high : log_of_ratio(low, high);
  if (function == Spectral::exp) return maximum(exp(a), exp(b)) * where(gap < 0, expm1(gap) / gap, 1);
  if (function == Spectral::log) return where(gap < 0, gap / expm1(gap), 1) / high;
  const Var p = emit(StopGradient{}, {x[1]}), powers = pow(a, p), greater = maximum(powers, matrix_transpose(powers));
  return where(gap < 0, greater / high * (sign(p) * expm1(abs(p) * gap) / expm1(gap)),
               absorbing_multiply(p, pow(a, p - 1)));
}

// ---- Higher derivatives ----

// As its arguments alone move, even if one was computed from another. An empty tangent is zero.
Var tangent_of(FunctionRef<Var(const Vars&)> f, const Vars& x, const Vars& dx, const Transforms& transforms) {
  const Vars stand_ins = placeholders_for(x);
  return substitute(transforms.jvp({f(stand_ins)}, stand_ins, dx), stand_ins, x)[0];
}

Var second_derivative_of_exp(const Var& d, const Var& first, const Var& second, const Transforms& transforms) {
  const auto along_first = [&](const Vars& x) {
    return tangent_of([](const Vars& at) { return linalg::expm(at[0]); }, {x[0]}, {x[1]}, transforms);
  };
  return tangent_of(along_first, {d, first}, {second, Var()}, transforms);
}

// Of a direction, D and p.
Var derivative_of_power(const Vars& x) {
  const Var &direction = x[0], &d = x[1], &p = x[2];
  return derivative_at_diagonal(Spectral::exp, {p * function_of_diagonal(Spectral::log, {d})},
                                p * derivative_at_diagonal(Spectral::log, {d}, direction));
}

}  // namespace

Var diagonal_matrices(const Var& diagonals) {
  return where(eye(diagonals.dim(-1), boolean), expand_dims(diagonals, -1), zeros_of({diagonals.dtype(), {}}));
}

Var function_of_diagonal(Spectral function, const Vars& x) {
  const auto value = [&](const Vars& at) {
    const Var exponent = function == Spectral::power ? squeeze(at[1], -1) : Var();
    return diagonal_matrices(applied(function, sum(at[0], -1), exponent));
  };
  const bool exponent_may_move = function == Spectral::power && !uniform_value(under_views(x[1]));
  const auto tangent = [&](const Vars& at, const Var& y, const Vars& dx) {
    Var through_matrix = derivative_at_diagonal(function, at, dx[0]);
    if (!exponent_may_move) return through_matrix;
    return through_matrix + absorbing_multiply(dx[1], matmul(y, function_of_diagonal(Spectral::log, {at[0]})));
  };
  return with_rop(value, tangent, x);
}

Var derivative_at_diagonal(Spectral function, const Vars& x, const Var& direction) {
  return emit(SpectralDerivative{function}, joined(Vars{divided_differences(function, x), direction}, x));
}

std::string_view SpectralDerivative::name() const {
  constexpr std::array<std::string_view, 4> names{"expm_derivative", "logm_derivative", "sqrtm_derivative",
                                                  "powm_derivative"};
  return names.at(static_cast<std::size_t>(function));
}

void SpectralDerivative::reference(const Tensors& x, const Tensor& y) {
  const Type type{y.dtype(), y.shape()};
  const Vars factors{placeholder(type), placeholder(type)};
  copy_elements(y, evaluate({factors, {lowered(factors)}}, {x[0], x[1]})[0]);
}

Var SpectralDerivative::jvp(const Jvp& given) const {
  const auto along = [&](const Var& direction) {
    return is_set(direction) ? emit(*this, with_item(given.x, 1, direction)) : Var();
  };
  const Var &e = given.x[1], &d = given.x[2], &de = given.dx[1], &dd = given.dx[2], &y = given.y[0];
  if (std::ranges::none_of(part_of(given.dx, 2), is_set)) return along(de);
  if (function == Spectral::exp) return sum_of(along(de), second_derivative_of_exp(d, e, dd, given.transforms));
  if (function == Spectral::power) {
    const Vars moves = with_item(part_of(given.dx, 1), 0, Var());
    return sum_of(along(de), tangent_of(&derivative_of_power, part_of(given.x, 1), moves, given.transforms));
  }
  const Var moved = along(dd);  // The tangent of S, or of L.
  if (function == Spectral::sqrt) return along(sum_of(de, -(matmul(moved, y) + matmul(y, moved))));
  return along(sum_of(de, -second_derivative_of_exp(function_of_diagonal(function, {d}), y, moved, given.transforms)));
}

Vars SpectralDerivative::transpose(const Transposing& given) const {
  if (!given.linear[1] || std::ranges::count(given.linear, true) != 1) fail_not_linear(name());
  return with_item(Vars(given.x.size()), 1, emit(*this, with_item(given.x, 1, given.cotangents[0])));
}

void SpectralDerivative::check(const Form& form) const {
  form.operands(function == Spectral::power ? 4 : 3);
  form.floats();
  const Var& weights = form.x[0];
  form.require(weights.rank() >= 2 && weights.dim(-1) == weights.dim(-2), "square matrices");
  Types expected(3, type_of(weights));
  if (function == Spectral::power)
    expected.push_back({weights.dtype(), joined(part_of(weights.shape(), 0, weights.shape().size() - 2), {1, 1})});
  form.require(types_of(form.x) == expected, "three stacks of one type, and for a power an exponent for each matrix");
}

void SpectralDerivative::guard(Guarding& given) {
  if (given.sole_linear() != 1) return;
  given.derive_result(1, [](const Var& mask) { return mask; });
  given.pending = guard_for(Hazard::singular, Hazard::singular, given.result);
}

}  // namespace tenon
