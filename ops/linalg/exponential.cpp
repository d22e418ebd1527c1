// The exponential of a general matrix, by scaling and squaring:  exp(A) = exp(A / 2^s)^(2^s).
//
// Each matrix of a stack gets its own s, which makes a Taylor polynomial exact to rounding. That needs only products,
// so nothing can fail, and the derivatives are those of these steps.
//
// Plain squaring loses the slow parts of a stiff matrix: for diag(-1e12, -1) it starts from 1 - 5e-13, which has four
// digits of the -1 left. Squaring exp - I keeps those, but loses a result that decays to nearly nothing. So the power
// is held as D + X, where D is diagonal. It starts as I, and each of its ones moves into X once that entry of the power
// has fallen below a half. Since D D = D, the square is  D + (D X + X D + X X).
#include <tenon/control.hpp>
#include <tenon/linalg.hpp>

#include <cmath>

#include "ops/linalg.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::linalg {
namespace {

// The polynomial has degree 4 * 4. At this norm, the first term that it leaves out is 7e-18.
constexpr int block_terms = 4, blocks = 4;
constexpr double greatest_scaled_norm = 0.7;
// The polynomial alone would have no derivatives past its degree. Each squaring divides their error by 2^16.
constexpr int least_squarings = 2;
// Reverse mode reserves room for so many.
constexpr int most_squarings = 64;

// For each matrix, in a shape that broadcasts against it. NaN if there would be too many.
Var count_squarings(const Var& a) {
  const Var column_sums = sum(abs(emit(StopGradient{}, {a})), -2, keepdims);
  const Var zero_if_empty = zeros_of({a.dtype(), with_item(column_sums.shape(), a.rank() - 1, 1)});
  const Var norm = amax(concatenate({column_sums, zero_if_empty}, -1), -1, keepdims);
  const Var count = maximum(ceil(log2(norm / greatest_scaled_norm)), least_squarings);
  return where(count <= most_squarings, count, NAN);
}

// exp(A) - I. As Paterson and Stockmeyer showed, Horner's rule in A^4 takes 6 products for the 16 terms.
Var taylor_polynomial(const Var& a) {
  Vars powers{as_dtype(eye(a.dim(-1), boolean), a.dtype()), a};
  while (powers.size() <= block_terms) powers.push_back(matmul(powers.back(), a));
  const auto coefficient = [](int degree) { return 1 / std::tgamma(degree + 1); };
  Var total = coefficient(blocks * block_terms) * powers.back();
  for (int degree = blocks * block_terms - 1; degree > 0; --degree) {
    total += coefficient(degree) * at(powers, degree % block_terms);
    if (degree % block_terms == 0) total = matmul(powers.back(), total);
  }
  return total;
}

// The state is X, the diagonal of D as a column, and how many squarings each matrix has left.
Vars squared_once(const Vars& state) {
  const Var on_diagonal = eye(state[0].dim(-1), boolean), &left = state[2];
  const Var moves = state[1] & any_true(on_diagonal & (state[0] < -0.5), -1, keepdims), stays = state[1] & !moves;
  const Var x = state[0] + (on_diagonal & moves), ones = as_dtype(stays, x.dtype());
  return {where(left > 0, matmul(x, x) + (ones + matrix_transpose(ones)) * x, x), stays, left - 1};
}

}  // namespace

Var expm(Operand matrix) {
  const Site site("expm", matrix);
  const Var a = checked_square(*matrix), squarings = count_squarings(a);
  const Var ones = full(1, {boolean, with_item(a.shape(), a.rank() - 1, 1)});
  const Vars last = while_loop([](const Vars& state) { return any_true(state[2] > 0); }, squared_once,
                               {taylor_polynomial(a * pow(0.5, squarings)), ones, squarings}, most_squarings);
  return last[0] + (eye(a.dim(-1), boolean) & last[1]);
}

}  // namespace tenon::linalg
