// ONNX has no linear algebra, so each factorisation is a loop of steps on the whole stack of matrices, in f64.
#include <tenon/control.hpp>

#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();

// The row and the column of each entry, in shapes that broadcast.
struct Grid {
  explicit Grid(const Var& matrices) : size(matrices.dim(-1)), j(emit(Iota{size})), i(reshaped(j, {size, 1})) {}
  Dim size;
  Var j, i;
};

// These keep both axes.
Var row_of(const Var& a, const Var& k) { return taken(a, reshaped(k, {1}), -2); }
Var column_of(const Var& a, const Var& k) { return taken(a, reshaped(k, {1}), -1); }
// From each row i, the entry in `columns[i]`.
Var entries_at(const Var& a, const Var& columns) {
  return gathered_along(a, expanded(columns, with_item(a.shape(), a.rank() - 1, 1)), a.rank() - 1);
}
Var diagonal_of(const Var& a) { return entries_at(a, Grid(a).i); }

Var symmetric_part(const Var& a) { return a * 0.5 + matrix_transpose(a * 0.5); }

// A factorisation has failed if it left a zero on the diagonal of its triangle.
Var checked(const Var& result, const Var& triangle, OnFailure on_failure, const char* fault) {
  const Var is_zero = diagonal_of(triangle) == 0;
  if (on_failure == OnFailure::throws) return failing_if(result, is_zero, fault);
  return where(any_true(is_zero, -2, keepdims), NAN, result);
}

// The state after a step for each k from 0 to `count` - 1.
Vars after_steps(const Dim& count, const Vars& initial, FunctionRef<Vars(const Vars& state, const Var& k)> step,
                 bool reverse = false) {
  const auto body = [&](const Vars& state, const Vars& k) { return Step{step(state, k[0])}; };
  return scan(body, initial, {emit(Iota{count})}, {.reverse = reverse}).carry;
}

// One row of x at a time. It reads only that triangle.
Var substituted(const Var& a, const Var& b, bool is_lower) {
  const Grid grid(a);
  const auto step = [&](const Vars& x, const Var& k) {
    const Var row = row_of(a, k), solved = matmul(where(is_lower ? grid.j < k : grid.j > k, row, 0), x[0]);
    return Vars{where(grid.i == k, (row_of(b, k) - solved) / column_of(row, k), x[0])};
  };
  return after_steps(grid.size, {zeros_like(b)}, step, !is_lower)[0];
}

// One step of Gaussian elimination with row swaps. The state is the matrix, and a column that numbers its rows.
Vars eliminated(const Grid& grid, const Vars& state, const Var& k) {
  const Var &i = grid.i, &j = grid.j;
  const int down = state[0].rank() - 2;
  const Var best = emit(ArgReduce{Combine::max, down}, {where(i >= k, abs(column_of(state[0], k)), -1)});
  const Var order = where(i == k, best, where(i == best, k, i));
  const auto swapped = [&](const Var& x) { return gathered_along(x, expanded(order, x.shape()), down); };
  const Var a = swapped(state[0]), row = row_of(a, k), column = column_of(a, k), pivot = row_of(column, k);

  // See `Solve::is_lost`.
  const Var cancelled = sum(where(i < k, abs(matrix_transpose(row) * column), 0), down, keepdims);
  const Var is_lost = isfinite(cancelled) & (abs(pivot) <= cancelled * epsilon * grid.size);
  const Var factors = column / where(is_lost, 1, pivot);
  const Var new_column = where(i > k, factors, where((i == k) & is_lost, 0, column));
  return {where(j == k, new_column, where((i > k) & (j > k), a - factors * row, a)), swapped(state[1])};
}

// Round r of Jacobi's method rotates each index i with r - i, modulo the size. Those pairs share no index, so they
// turn at once, and as many rounds as there are rows visit every pair. The state is the matrix and its vectors.
Vars rotated(const Grid& grid, const Var& negligible, const Vars& state, const Var& r) {
  const Var &a = state[0], partners = mod(r - grid.j, grid.size), partner = reshaped(partners, {grid.size, 1});
  const Var diagonal = diagonal_of(a), one_side = entries_at(a, partner);
  const Var coupling = (one_side + taken(one_side, partners, -2)) * 0.5;
  const Var ratio = (taken(diagonal, partners, -2) - diagonal) / (2 * coupling);
  const Var direction = where(ratio == 0, as_dtype(sign(partner - grid.i), f64), sign(ratio));
  const Var turns = (partner != grid.i) & (abs(coupling) > negligible);
  const Var tangent = where(turns, direction / (abs(ratio) + sqrt(1 + ratio * ratio)), 0);
  const Var c = rsqrt(1 + tangent * tangent), s = tangent * c;
  const auto with_rows_turned = [&](const Var& x) { return c * x - s * taken(x, partners, -2); };
  const Var turned = with_rows_turned(matrix_transpose(with_rows_turned(a)));
  return {where((grid.j == partner) & (partner != grid.i), 0, turned), with_rows_turned(state[1])};
}

// The values as a column, and the vectors as rows, in no order.
Vars diagonalised(const Var& a) {
  constexpr std::int64_t most_sweeps = 60;
  const Grid grid(a);
  const Var negligible = amax(abs(a), {-2, -1}, keepdims) * (epsilon * epsilon);
  const auto is_rough = [&](const Vars& state) {
    const Var root = sqrt(abs(diagonal_of(state[0])));
    const Var bound = maximum(root * epsilon * matrix_transpose(root), negligible);
    return any_true((grid.i != grid.j) & (abs(state[0]) > bound));
  };
  const auto sweep = [&](const Vars& before) {
    return after_steps(grid.size, before,
                       [&](const Vars& state, const Var& r) { return rotated(grid, negligible, state, r); });
  };
  const Vars last = while_loop(is_rough, sweep, {a, expanded(as_dtype(grid.i == grid.j, f64), a.shape())}, most_sweeps);
  const Var is_finite = negligible < infinity;
  return {where(is_finite, diagonal_of(last[0]), NAN), where(is_finite, last[1], NAN)};
}

}  // namespace

Var lower(const Solve& op, const Given& given) {
  Var a = as_dtype(given.x[0], f64), b = as_dtype(given.x[1], f64);
  if (op.part == Solve::Part::whole) {
    const Vars lu = emit_all(Lu{}, {a});
    a = lu[0];
    b = substituted(Lu::lower_factor(a), Lu::with_rows(b, lu[1]), true);
  }
  const Var x = substituted(a, b, op.part == Solve::Part::lower);
  return as_dtype(checked(x, a, op.on_failure, "a matrix is singular"), given.y.dtype());
}

// One column at a time. A pivot that is not positive is left as 0.
Var lower(const Cholesky& op, const Given& given) {
  const Var a = symmetric_part(as_dtype(given.x[0], f64));
  const Grid grid(a);
  const auto step = [&](const Vars& factor, const Var& k) {
    const Var rest = column_of(a, k) - matmul(factor[0], matrix_transpose(row_of(factor[0], k)));
    const Var root = sqrt(maximum(row_of(rest, k), 0));
    return Vars{where((grid.j == k) & (grid.i >= k), where(grid.i == k, root, rest / root), factor[0])};
  };
  const Var factor = after_steps(grid.size, {zeros_like(a)}, step)[0];
  return as_dtype(checked(factor, factor, op.on_failure, "a matrix is not positive definite"), given.y.dtype());
}

// With P(M) the lower triangle of M with its diagonal halved, the tangent is L P(L^-1 X L^-T), and the adjoint is the
// symmetric part of L^-T P(L' X) L^-1.
Var lower(const CholeskyDerivative& op, const Given& given) {
  const Var factor = tril(as_dtype(given.x[0], f64)), x = as_dtype(given.x[1], f64);
  const Grid grid(factor);
  const auto halved_triangle = [&](const Var& m) { return where(grid.i == grid.j, m * 0.5, tril(m)); };
  const auto solved_on_both_sides = [&](const Var& a, const Var& m) {
    return substituted(a, matrix_transpose(substituted(a, m, !op.adjoint)), !op.adjoint);
  };
  const Var upper = matrix_transpose(factor);
  const Var result = op.adjoint
                         ? symmetric_part(solved_on_both_sides(upper, halved_triangle(matmul(upper, tril(x)))))
                         : tril(matmul(factor, halved_triangle(solved_on_both_sides(factor, symmetric_part(x)))));
  return as_dtype(result, given.y.dtype());
}

Vars lower(const Lu&, const Given& given) {
  const Var a = as_dtype(given.x[0], f64);
  const Grid grid(a);
  if (product_of(a.shape()) == 0) return {given.x[0], zeros_of(node_of(given.y)->types[1])};
  const Vars last = after_steps(grid.size, {a, expanded(grid.i, with_item(a.shape(), a.rank() - 1, 1))},
                                [&](const Vars& state, const Var& k) { return eliminated(grid, state, k); });
  return {as_dtype(last[0], given.y.dtype()), last[1]};
}

Var lower(const LogAbsDet&, const Given& given) {
  const Var pivots = diagonal_of(emit_all(Lu{}, {as_dtype(given.x[0], f64)})[0]);
  return as_dtype(where(any_true(pivots == 0, {-2, -1}), -infinity, sum(log(abs(pivots)), {-2, -1})), given.y.dtype());
}

Vars lower(const Eigh&, const Given& given) {
  const DType dtype = given.y.dtype();
  if (product_of(given.x[0].shape()) == 0) return {zeros_of(type_of(given.y)), given.x[0]};
  const Vars system = diagonalised(as_dtype(given.x[0], f64));
  const int down = system[0].rank() - 2;
  const Var order = argsort(system[0], down);
  const Var rows = gathered_along(system[1], expanded(order, system[1].shape()), down);
  const Var is_largest = abs(rows) >= amax(abs(rows), -1, keepdims) * Eigh::tie;
  const Var leading = entries_at(rows, emit(ArgReduce{Combine::max, down + 1}, {is_largest}));
  return {as_dtype(gathered_along(system[0], order, down), dtype),
          as_dtype(matrix_transpose(rows * sign(leading)), dtype)};
}

}  // namespace tenon::onnx::exporting
