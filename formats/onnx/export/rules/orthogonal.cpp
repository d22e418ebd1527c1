// QR, the SVD and least squares: the methods of the reference code, as loops on the whole stack of matrices, in f64.
// They hold each column in a row.
#include <tenon/control.hpp>

#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

Var places_in(const Dim& count) { return emit(Iota{count}); }
Var column_of_places(const Dim& count) { return reshaped(places_in(count), {count, 1}); }
Var dots_of(const Var& x, const Var& y) { return sum(x * y, -1, keepdims); }
// So many rows of the identity, for each matrix of the stack `like`.
Var identities(const Var& like, const Dim& rows, const Dim& columns) {
  const Shape batch = part_of(like.shape(), 0, like.shape().size() - 2);
  return expanded(as_dtype(column_of_places(rows) == places_in(columns), f64), joined(batch, {rows, columns}));
}

// The greatest magnitude, or 1 in place of 0. It is NaN if any is not finite.
Var scale_of(const Var& x, const Axes& axes) {
  const Var greatest = amax(abs(x), axes, keepdims);
  return where(greatest == 0, 1, where(greatest < infinity, greatest, NAN));
}

// The first columns of Q, and then those of R.
Vars householder(const Var& columns, const Dim& count) {
  const Var i = places_in(columns.dim(-1));
  const auto reflected = [](const Var& rows, const Var& v) { return rows - dots_of(rows, v) * v; };
  const auto clear_column = [&](const Vars& state, const Vars& k) {
    const Var part = where(i >= k[0], taken(state[0], reshaped(k[0], {1}), -2), 0), x = part / scale_of(part, -1);
    const Var head = taken(x, reshaped(k[0], {1}), -1), below = where(i > k[0], x, 0), tail = dots_of(below, below);
    const Var length = sqrt(head * head + tail) * where(head < 0, -1, 1);
    const Var v = where(tail > 0, where(i == k[0], head + length, below) / sqrt(length * (head + length)), 0);
    return Step{{reflected(state[0], v)}, {v}};
  };
  const Step cleared = scan(clear_column, {columns}, {places_in(count)});
  const Var r = narrowed(cleared.carry[0], columns.rank() - 1, 0, count), j = column_of_places(columns.dim(-2));
  const Var signs = where(sum(where(j == places_in(count), r, 0), -2, keepdims) < 0, -1, full(1.0, {f64, {}}));
  const auto undo = [&](const Vars& q, const Vars& v) { return Step{{reflected(q[0], v[0])}}; };
  const Var q = scan(undo, {identities(columns, count, columns.dim(-1))}, cleared.outputs, {.reverse = true}).carry[0];
  return {q * matrix_transpose(signs), where(j >= places_in(count), r * signs, 0)};
}

// Round r of Jacobi's method pairs each column i with r - i, modulo their number. Those pairs share no column, so they
// turn at once. The state is the columns, the product of the turns, and whether any has turned.
Vars after_round(const Vars& state, const Var& r) {
  constexpr double epsilon = std::numeric_limits<double>::epsilon();
  const Var& w = state[0];
  const Dim count = w.dim(-2);
  const Var partners = mod(r - places_in(count), count), onward = reshaped(partners - places_in(count), {count, 1});
  const auto of_partner = [&](const Var& x) { return taken(x, partners, -2); };
  const Var own = dots_of(w, w), other = of_partner(own), one_side = dots_of(w, of_partner(w));
  const Var twice = one_side + of_partner(one_side), gap = other - own;
  const Var is_due = (onward != 0) & (minimum(own, other) > Svd::negligible_square) &
                     (twice * twice > own * other * (4 * epsilon * epsilon) * w.dim(-1));
  const Var direction = where(gap == 0, as_dtype(sign(onward), f64), sign(gap));
  const Var t = where(is_due, direction * twice / (abs(gap) + sqrt(gap * gap + twice * twice)), 0);
  const Var c = rsqrt(1 + t * t), s = t * c;
  return {c * w - s * of_partner(w), c * state[1] - s * of_partner(state[1]), state[2] | any_true(is_due)};
}

// Each vector is a row, and the values are a column.
struct Decomposition {
  Var left, values, right;
};

// A matrix that is not known to be wide is taken as tall. If it is wide after all, its spare columns shrink to nothing.
Decomposition decomposed(const Var& a) {
  const bool is_wide = !is_nonnegative(a.dim(-2) - a.dim(-1)) && is_nonnegative(a.dim(-1) - a.dim(-2));
  const Dim count = min_of(a.dim(-2), a.dim(-1));
  const Var scale = scale_of(a, {-2, -1}), columns = (is_wide ? a : matrix_transpose(a)) / scale;
  const Dim all = columns.dim(-2);
  const auto sweep = [&](const Vars& before) {
    const auto step = [](const Vars& state, const Vars& r) { return Step{after_round(state, r[0])}; };
    return scan(step, with_item(before, 2, zeros({}, boolean)), {places_in(all)}).carry;
  };
  const Vars last = while_loop([](const Vars& state) { return state[2]; }, sweep,
                               {columns, identities(a, all, all), ones({}, boolean)}, Svd::most_sweeps);

  const int down = a.rank() - 2;
  const Var lengths = sqrt(dots_of(last[0], last[0])), order = narrowed(argsort(-lengths, down), down, 0, count);
  const auto sorted = [&](const Var& x) {
    return gathered_along(x, expanded(order, with_item(x.shape(), down, count)), down);
  };
  const Var poison = 0 * scale, basis = householder(sorted(last[0]), count)[0] + poison,
            turns = sorted(last[1]) + poison;
  return {is_wide ? turns : basis, sorted(lengths) * scale, is_wide ? basis : turns};
}

Vars zeros_for_results(const Given& given) {
  Vars zeros;
  for (const Type& type : node_of(given.y)->types) zeros.push_back(zeros_of(type));
  return zeros;
}

// What `lower` gives; or zeros, if the matrix has no entries, since readers refuse the greatest of nothing.
Vars unless_empty(const Given& given, FunctionRef<Vars(const Var& a)> lower) {
  const Shape& shape = given.x[0].shape();
  if (product_of(shape) == 0) return zeros_for_results(given);
  const auto results = [&] {
    Vars made = lower(as_dtype(given.x[0], f64));
    for (std::size_t i = 0; i < made.size(); ++i)
      made[i] = reshaped(as_dtype(made[i], given.y.dtype()), node_of(given.y)->types[i].shape);
    return made;
  };
  if (is_nonempty(shape)) return results();
  return cond(full(product_of(shape), {i64, {}}) > 0, results, [&] { return zeros_for_results(given); });
}

}  // namespace

Vars lower(const Qr&, const Given& given) {
  return unless_empty(given, [&](const Var& a) {
    const Vars factors = householder(matrix_transpose(a), given.y.dim(-1));
    const Var poison = 0 * scale_of(a, {-2, -1});
    return Vars{matrix_transpose(factors[0]) + poison, matrix_transpose(factors[1]) + poison};
  });
}

Vars lower(const Svd&, const Given& given) {
  return unless_empty(given, [](const Var& a) {
    const auto [left, values, right] = decomposed(a);
    const int across = a.rank() - 1;
    const Var is_largest = abs(right) >= amax(abs(right), -1, keepdims) * Eigh::tie;
    const Var signs = sign(gathered_along(right, emit(ArgReduce{Combine::max, across}, {is_largest}), across));
    return Vars{matrix_transpose(left * signs), values, matrix_transpose(right * signs)};
  });
}

Var lower(const SingularValues&, const Given& given) { return emit_all(Svd{}, given.x)[1]; }

Var lower(const LeastSquares& op, const Given& given) {
  return unless_empty(given, [&](const Var& a) {
    const auto [left, values, right] = decomposed(a);
    const Var is_kept = values > op.cutoff(given.x[0]) * narrowed(values, a.rank() - 2, 0, 1);
    const Var parts = matmul(left, as_dtype(given.x[1], f64)) / where(is_kept, values, infinity);
    return Vars{matmul(matrix_transpose(right), parts)};
  })[0];
}

}  // namespace tenon::onnx::exporting
