// The public functions of a symmetric matrix, and the matrices that each refuses. spectral.hpp has the method.
#include <tenon/linalg.hpp>

#include <cmath>

#include "graph/traverse.hpp"
#include "ops/custom_rules.hpp"
#include "ops/linalg.hpp"
#include "ops/linalg/spectral.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::linalg {
namespace {

// A singular matrix that has been rounded may have eigenvalues just below zero.
Var without_negative_rounding(const Var& values) {
  const double epsilon = epsilon_of(values.dtype());
  return where((values < 0) & (values > -16 * epsilon * l2_norm(values, -1, keepdims)), 0, values);
}

// A factor for each matrix: 1, unless an eigenvalue lies outside the function's domain. The error is that of
// factorising a zero, which every back end can report.
Var one_or_failure(Spectral function, const Var& values, const Var& exponent, OnFailure on_failure) {
  Var is_outside = function == Spectral::log ? values <= 0 : values < 0;
  if (function == Spectral::power) is_outside = is_outside | ((values == 0) & (expand_dims(exponent, -1) < 0));
  const Var one_or_zero = expand_dims(as_dtype(!any_true(is_outside, -1), values.dtype()), {-2, -1});
  return on_failure == OnFailure::throws ? cholesky(one_or_zero) : where(one_or_zero == 0, NAN, one_or_zero);
}

Var through_eigenvalues(Spectral function, const Var& matrix, OnFailure on_failure, const Var& exponent = {}) {
  const Var a = symmetric_part(matrix);
  const Vars system = emit_all(Eigh{}, {emit(StopGradient{}, {a})});
  Var values = system[0], q = system[1];
  if (function != Spectral::exp) {
    values = without_negative_rounding(values);
    q *= one_or_failure(function, values, exponent, on_failure);
  }
  const Var diagonal = expanded(diagonal_matrices(values), q.shape());
  const auto rotated = [&](const Vars&, const Var&, const Vars& da) {
    return matmul(matrix_transpose(q), matmul(da[0], q));
  };
  Vars x{with_rop([&](const Vars&) { return Var(diagonal); }, rotated, {a})};
  if (function == Spectral::power)
    x.push_back(expanded(expand_dims(exponent, {-2, -1}), joined(part_of(q.shape(), 0, q.shape().size() - 2), {1, 1})));
  return symmetric_part(matmul(matmul(q, function_of_diagonal(function, x)), matrix_transpose(q)));
}

Var symmetric_function(const char* name, Spectral function, const Operand& a, OnFailure on_failure) {
  const Site site(name, a);
  return through_eigenvalues(function, *a, on_failure);
}

// By products, which take negative eigenvalues too.
Var whole_power(const Var& a, std::int64_t exponent) {
  if (exponent == 0) return 0 * a + eye(a.dim(-1), boolean);
  if (exponent == 1) return a;
  const Var half = whole_power(a, exponent / 2), even = matmul(half, half);
  return exponent % 2 == 0 ? even : matmul(even, a);
}

Var symmetric_power(const Operand& matrix, const Operand& exponent, OnFailure on_failure) {
  const Site site("powm_symmetric", {{"matrix", matrix}, {"exponent", exponent}});
  const Vars x = hardened(promoted({*matrix, *exponent}, true));
  const double number = is_weak(*exponent) ? uniform_value(*exponent).value_or(NAN) : NAN;
  const bool is_whole = exponent->rank() == 0 && number == std::floor(number) && std::abs(number) <= 0x1p31;
  if (!is_whole) return through_eigenvalues(Spectral::power, x[0], on_failure, x[1]);
  Var base = symmetric_part(x[0]);
  if (number < 0) base = on_failure == OnFailure::throws ? inv(base) : or_nan::inv(base);
  return symmetric_part(whole_power(base, std::llround(std::abs(number))));
}

constexpr OnFailure throws = OnFailure::throws, gives_nan = OnFailure::gives_nan;

}  // namespace

Var expm_symmetric(Operand a) { return symmetric_function("expm_symmetric", Spectral::exp, a, throws); }
Var logm_symmetric(Operand a) { return symmetric_function("logm_symmetric", Spectral::log, a, throws); }
Var sqrtm_symmetric(Operand a) { return symmetric_function("sqrtm_symmetric", Spectral::sqrt, a, throws); }
Var powm_symmetric(Operand a, Operand exponent) { return symmetric_power(a, exponent, throws); }

Var or_nan::logm_symmetric(Operand a) { return symmetric_function("logm_symmetric", Spectral::log, a, gives_nan); }
Var or_nan::sqrtm_symmetric(Operand a) { return symmetric_function("sqrtm_symmetric", Spectral::sqrt, a, gives_nan); }
Var or_nan::powm_symmetric(Operand a, Operand exponent) { return symmetric_power(a, exponent, gives_nan); }

}  // namespace tenon::linalg
