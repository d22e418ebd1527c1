// QR, the SVD and least squares: the methods of ops/primitives/orthogonal/reference.cpp, in the operands' own dtype.
// Each is one C function of the sizes, which every kernel of that dtype shares. They hold each column in a row.
#include "ops/primitives/orthogonal/orthogonal.hpp"

#include <fmt/format.h>

#include "backends/c/kernels/kernels.hpp"
#include "core/strides.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::c99 {
namespace {

// In a body, another method's name stands for its function.
struct Method {
  std::string_view name, result, parameters, body;
};

constexpr std::array methods{
    Method{"greatest", "$T", "const $T *x, ptrdiff_t count", R"(
  /* The greatest magnitude; or NaN, if any is not finite. */
  $T most = 0;
  for (ptrdiff_t i = 0; i < count; ++i) {
    if (!(fabs$f(x[i]) < ($T)INFINITY)) return ($T)NAN;
    if (fabs$f(x[i]) > most) most = fabs$f(x[i]);
  }
  return most;)"},

    Method{"inner", "$T", "const $T *x, const $T *y, ptrdiff_t count", R"(
  $T total = 0;
  for (ptrdiff_t i = 0; i < count; ++i) total += x[i] * y[i];
  return total;)"},

    Method{"transposed", "void", "const $T *a, $T *y, ptrdiff_t m, ptrdiff_t n", R"(
  for (ptrdiff_t i = 0; i < m; ++i) {
    for (ptrdiff_t j = 0; j < n; ++j) y[j * m + i] = a[i * n + j];
  })"},

    Method{"fill_with_nan", "void", "$T *x, ptrdiff_t count", R"(
  for (ptrdiff_t i = 0; i < count; ++i) x[i] = ($T)NAN;)"},

    Method{"reflect", "void", "const $T *v, $T *columns, ptrdiff_t m, ptrdiff_t k, ptrdiff_t first, ptrdiff_t last", R"(
  /* Applies I - v v' to some columns, from entry k on. */
  for (ptrdiff_t j = first; j < last; ++j) {
    const $T along = $inner(v + k, columns + j * m + k, m - k);
    for (ptrdiff_t i = k; i < m; ++i) columns[j * m + i] -= along * v[i];
  })"},

    Method{"householder", "void", "$T *columns, $T *q, $T *r, ptrdiff_t m, ptrdiff_t n", R"(
  /* q gets the columns of Q, and r the rows of R, unless it is null. */
  const ptrdiff_t count = m < n ? m : n;
  for (ptrdiff_t k = 0; k < count; ++k) {
    $T *const v = columns + k * m;
    const $T scale = $greatest(v + k, m - k);
    $T pivot = v[k];
    for (ptrdiff_t i = k; i < m && scale > 0; ++i) v[i] /= scale;
    const $T tail = $inner(v + k + 1, v + k + 1, m - k - 1);
    const $T length = copysign$f(sqrt$f(v[k] * v[k] + tail), v[k]);
    v[k] += length;
    const $T norm = sqrt$f(length * v[k]);
    for (ptrdiff_t i = k; i < m; ++i) v[i] = tail > 0 ? v[i] / norm : 0;
    if (tail > 0) pivot = -length * scale;
    $reflect(v, columns, m, k, k + 1, n);
    const $T sign = pivot < 0 ? -1 : 1;
    for (ptrdiff_t i = 0; i < m; ++i) q[k * m + i] = i == k ? sign : 0;
    for (ptrdiff_t j = 0; j < n && r; ++j) r[k * n + j] = j < k ? 0 : sign * (j == k ? pivot : columns[j * m + k]);
  }
  for (ptrdiff_t k = count - 1; k >= 0; --k) $reflect(columns + k * m, q, m, k, k, count);)"},

    Method{"turn_pair", "void", "$T *x, $T *y, ptrdiff_t count, $T c, $T s", R"(
  for (ptrdiff_t i = 0; i < count; ++i) {
    const $T first = x[i], second = y[i];
    x[i] = c * first - s * second;
    y[i] = s * first + c * second;
  })"},

    Method{"orthogonalise", "$T", "const $T *a, $T *w, $T *turns, $T *lengths, ptrdiff_t m, ptrdiff_t n", R"(
  /* Jacobi's method turns pairs of the columns of a, or of its rows if it is wide, until all are orthogonal. w gets
     those, longest first, divided by the scale that is returned. That is NaN if a is not finite. */
  const ptrdiff_t count = m < n ? m : n, height = m < n ? n : m;
  $T scale = $greatest(a, m * n);
  if (scale != scale) return scale;
  if (scale == 0) scale = 1;
  for (ptrdiff_t j = 0; j < count; ++j) {
    for (ptrdiff_t i = 0; i < height; ++i) w[j * height + i] = a[m < n ? j * n + i : i * n + j] / scale;
    for (ptrdiff_t i = 0; i < count; ++i) turns[j * count + i] = i == j;
  }
  bool has_turned = true;
  for (int sweep = 0; sweep < $most_sweeps && has_turned; ++sweep) {
    has_turned = false;
    for (ptrdiff_t q = 1; q < count; ++q) {
      for (ptrdiff_t p = 0; p < q; ++p) {
        $T *const x = w + p * height, *const y = w + q * height;
        const $T pp = $inner(x, x, height), qq = $inner(y, y, height), pq = $inner(x, y, height);
        if (pp <= $negligible || qq <= $negligible) continue;
        if (fabs$f(pq) <= $epsilon * sqrt$f(($T)height * pp) * sqrt$f(qq)) continue;
        has_turned = true;
        const $T t = 2 * pq / (qq - pp + copysign$f(hypot$f(qq - pp, 2 * pq), qq - pp)), c = 1 / hypot$f(t, 1);
        $turn_pair(x, y, height, c, t * c);
        $turn_pair(turns + p * count, turns + q * count, count, c, t * c);
      }
    }
  }
  for (ptrdiff_t last = 0; last < count; ++last) {
    const $T length = sqrt$f($inner(w + last * height, w + last * height, height));
    ptrdiff_t j = last;
    for (; j > 0 && lengths[j - 1] < length; --j) {
      /* A quarter turn swaps them. */
      $turn_pair(w + (j - 1) * height, w + j * height, height, 0, 1);
      $turn_pair(turns + (j - 1) * count, turns + j * count, count, 0, 1);
      lengths[j] = lengths[j - 1];
    }
    lengths[j] = length;
  }
  return scale;)"},

    Method{"write_vectors", "void", "const $T *left, const $T *right, $T *u, $T *v, ptrdiff_t m, ptrdiff_t n", R"(
  /* The largest entry of each right vector is made positive. */
  const ptrdiff_t count = m < n ? m : n;
  for (ptrdiff_t j = 0; j < count; ++j) {
    $T largest = 0;
    for (ptrdiff_t i = 0; i < n; ++i) {
      if (fabs$f(right[j * n + i]) * $tie > fabs$f(largest)) largest = right[j * n + i];
    }
    const $T sign = largest < 0 ? -1 : 1;
    for (ptrdiff_t i = 0; i < m; ++i) u[i * count + j] = sign * left[j * m + i];
    for (ptrdiff_t i = 0; i < n; ++i) v[i * count + j] = sign * right[j * n + i];
  })"},

    Method{"add_component", "void",
           "const $T *from, const $T *to, $T length, const $T *b, $T *x, ptrdiff_t m, ptrdiff_t n, ptrdiff_t sides", R"(
  /* x += to (from' b) / length^2 */
  for (ptrdiff_t j = 0; j < sides; ++j) {
    $T along = 0;
    for (ptrdiff_t i = 0; i < m; ++i) along += from[i] / length * b[i * sides + j];
    for (ptrdiff_t i = 0; i < n; ++i) x[i * sides + j] += to[i] / length * along;
  })"},
};

// The pattern, with its methods, its constants and the fills.
std::string spelled_out(const Writer& writer, std::string_view pattern, const Fills& fills = {}) {
  const bool is_single = writer.dtype == f32;
  // In f32, rounding alone separates tied entries by more than Eigh::tie allows.
  const Fills all = joined(fills, {{"epsilon", is_single ? "0x1p-23f" : "0x1p-52"},
                                   {"tie", is_single ? "0.99999f" : fmt::format("{}", Eigh::tie)},
                                   {"negligible", is_single ? "1e-28f" : fmt::format("{}", Svd::negligible_square)},
                                   {"most_sweeps", Svd::most_sweeps}});
  return filled(pattern, [&](std::string_view word) {
    const auto* method = std::ranges::find(methods, word, &Method::name);
    if (method == methods.end()) return filled("$" + std::string(word), writer.dtype, all);
    const std::string signature =
        fmt::format("{} $name({})", filled(method->result, writer.dtype), filled(method->parameters, writer.dtype));
    return writer.module.helper(fmt::format("{}_{}", word, name_of(writer.dtype)), signature,
                                spelled_out(writer, method->body));
  });
}

struct Sides {
  explicit Sides(const KernelWriter& kernel) : m(kernel.in[0].shape.end()[-2]), n(kernel.in[0].shape.back()) {}
  std::int64_t m, n, k = std::min(m, n);
};

// In the pattern, $a and $b point at one matrix of each operand, and $x, $y and $z at its results. The first is $m by
// $n, and $k is the lesser of those.
void for_each_matrix(KernelWriter& kernel, std::string_view pattern, const Fills& fills = {}) {
  const Sides sides(kernel);
  const std::int64_t count = count_of(part_of(kernel.in[0].shape, 0, kernel.in[0].shape.size() - 2));
  kernel.loop("matrix", count, [&](const std::string& matrix) {
    Fills all = joined(fills, {{"m", sides.m}, {"n", sides.n}, {"k", sides.k}});
    const auto add_parts = [&](const std::vector<Strided>& arrays, std::string_view names) {
      for (std::size_t i = 0; i < arrays.size(); ++i)
        all.emplace_back(names.substr(i, 1), moved(arrays[i].name, offset_of({matrix}, {arrays[i].count() / count})));
    };
    add_parts(kernel.in, "ab");
    add_parts(kernel.out, "xyz");
    kernel.write("$text", {{"text", spelled_out(kernel, pattern, all)}});
  });
}

void add_room_for_jacobi(KernelWriter& kernel) {
  const Sides sides(kernel);
  kernel.add_scratch("columns", kernel.dtype, sides.m * sides.n);
  kernel.add_scratch("turns", kernel.dtype, sides.k * sides.k);
  kernel.add_scratch("lengths", kernel.dtype, sides.k);
}

}  // namespace

void write_qr(KernelWriter& kernel) {
  const Sides sides(kernel);
  kernel.add_scratch("columns", kernel.dtype, sides.m * sides.n);
  kernel.add_scratch("basis", kernel.dtype, sides.m * sides.k);
  for_each_matrix(kernel, R"(
      if ($greatest($a, $m * $n) >= 0) {
        $transposed($a, columns, $m, $n);
        $householder(columns, basis, $y, $m, $n);
        $transposed(basis, $x, $k, $m);
      } else {
        $fill_with_nan($x, $m * $k);
        $fill_with_nan($y, $k * $n);
      })");
}

void write_svd(KernelWriter& kernel) {
  const Sides sides(kernel);
  add_room_for_jacobi(kernel);
  if (kernel.out.size() == 1)
    return for_each_matrix(kernel, R"(
      const $T scale = $orthogonalise($a, columns, turns, lengths, $m, $n);
      for (ptrdiff_t j = 0; j < $k; ++j) ($x)[j] = scale > 0 ? lengths[j] * scale : scale;)");
  kernel.add_scratch("basis", kernel.dtype, sides.m * sides.n);
  const bool is_wide = sides.n > sides.m;
  for_each_matrix(kernel, R"(
      const $T scale = $orthogonalise($a, columns, turns, lengths, $m, $n);
      for (ptrdiff_t j = 0; j < $k; ++j) ($y)[j] = scale > 0 ? lengths[j] * scale : scale;
      if (scale > 0) {
        $householder(columns, basis, 0, $height, $k);
        $write_vectors($left, $right, $x, $z, $m, $n);
      } else {
        $fill_with_nan($x, $m * $k);
        $fill_with_nan($z, $n * $k);
      })",
                  {{"height", std::max(sides.m, sides.n)},
                   {"left", is_wide ? "turns" : "basis"},
                   {"right", is_wide ? "basis" : "turns"}});
}

void write_least_squares(KernelWriter& kernel) {
  const Sides sides(kernel);
  clear(kernel, "out0", kernel.dtype, kernel.out[0].count());
  if (sides.k == 0) return;
  add_room_for_jacobi(kernel);
  const LeastSquares& op = kernel.op<LeastSquares>();
  // Rotations in f32 leave more rounding than the default allows for.
  const double of_rotations = op.rcond < 0 && kernel.dtype == f32 ? static_cast<double>(sides.k) * 0x1p-23 : 0;
  const bool is_wide = sides.n > sides.m;
  for_each_matrix(kernel, R"(
      const $T scale = $orthogonalise($a, columns, turns, lengths, $m, $n);
      for (ptrdiff_t j = 0; j < $k && scale > 0; ++j) {
        if (lengths[j] <= ($T)$cutoff * lengths[0] || lengths[j] * lengths[j] <= $negligible) break;
        $add_component($left + j * $m, $right + j * $n, lengths[j], $b, $x, $m, $n, $sides);
      }
      for (ptrdiff_t i = 0; i < $n * $sides; ++i) ($x)[i] /= scale;)",
                  {{"cutoff", fmt::format("{:e}", op.cutoff(kernel.dtype, std::max(sides.m, sides.n)) + of_rotations)},
                   {"sides", kernel.in[1].shape.back()},
                   {"left", is_wide ? "turns" : "columns"},
                   {"right", is_wide ? "columns" : "turns"}});
}

}  // namespace tenon::c99
