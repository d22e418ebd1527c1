// Linear algebra on dense matrices: the methods of ops/primitives/linalg_reference.cpp, in the operands' own dtype.
// Each is one C function of the size n, which every kernel of that dtype shares.
#include <fmt/format.h>

#include "backends/c/kernels/kernels.hpp"
#include "core/strides.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::c99 {
namespace {

struct Method {
  std::string_view name, result, parameters, body;
};

constexpr Method factorise{"factorise", "bool", "$T *a, int64_t *rows, ptrdiff_t n", R"(
  /* Turns a into the factors of a[rows] = L U. False if a pivot is no more than the rounding of its terms. */
  for (ptrdiff_t i = 0; i < n; ++i) rows[i] = i;
  for (ptrdiff_t k = 0; k < n; ++k) {
    ptrdiff_t pivot = k;
    for (ptrdiff_t i = k + 1; i < n; ++i) {
      if (fabs$f(a[i * n + k]) > fabs$f(a[pivot * n + k])) pivot = i;
    }
    for (ptrdiff_t j = 0; j < n; ++j) {
      const $T upper = a[k * n + j];
      a[k * n + j] = a[pivot * n + j];
      a[pivot * n + j] = upper;
    }
    const int64_t row = rows[k];
    rows[k] = rows[pivot];
    rows[pivot] = row;
    $T cancelled = 0;
    for (ptrdiff_t j = 0; j < k; ++j) cancelled += fabs$f(a[k * n + j] * a[j * n + k]);
    if (cancelled < ($T)INFINITY && fabs$f(a[k * n + k]) <= ($T)n * $epsilon * cancelled) {
      a[k * n + k] = 0;
      return false;
    }
    for (ptrdiff_t i = k + 1; i < n; ++i) {
      const $T factor = a[i * n + k] /= a[k * n + k];
      for (ptrdiff_t j = k + 1; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
    }
  }
  return true;)"};

constexpr Method substitute{"substitute", "bool",
                            "const $T *a, $T *b, ptrdiff_t n, ptrdiff_t columns, bool is_lower, bool is_unit", R"(
  /* Solves with a triangle of a, in place. False if its diagonal has a zero. */
  for (ptrdiff_t step = 0; step < n; ++step) {
    const ptrdiff_t i = is_lower ? step : n - 1 - step;
    for (ptrdiff_t k = is_lower ? 0 : i + 1; k < (is_lower ? i : n); ++k) {
      const $T factor = a[i * n + k];
      for (ptrdiff_t j = 0; j < columns; ++j) b[i * columns + j] -= factor * b[k * columns + j];
    }
    const $T pivot = is_unit ? 1 : a[i * n + i];
    if (pivot == 0) return false;
    for (ptrdiff_t j = 0; j < columns; ++j) b[i * columns + j] /= pivot;
  }
  return true;)"};

constexpr Method symmetrise{"symmetrise", "void", "const $T *a, $T *y, ptrdiff_t n", R"(
  for (ptrdiff_t i = 0; i < n; ++i) {
    for (ptrdiff_t j = 0; j < n; ++j) y[i * n + j] = i == j ? a[i * n + i] : a[i * n + j] / 2 + a[j * n + i] / 2;
  })"};

constexpr Method cholesky{"cholesky", "bool", "$T *a, ptrdiff_t n", R"(
  /* Works in the upper triangle, whose rows are dense, and moves each finished row to its column. */
  for (ptrdiff_t k = 0; k < n; ++k) {
    if (a[k * n + k] <= 0) return false;
    const $T root = a[k * n + k] = sqrt$f(a[k * n + k]);
    for (ptrdiff_t j = k + 1; j < n; ++j) a[k * n + j] /= root;
    for (ptrdiff_t i = k + 1; i < n; ++i) {
      const $T factor = a[i * n + k] = a[k * n + i];
      for (ptrdiff_t j = i; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
      a[k * n + i] = 0;
    }
  }
  return true;)"};

constexpr Method cholesky_tangent{"cholesky_tangent", "void", "const $T *l, $T *y, ptrdiff_t n", R"(
  for (ptrdiff_t i = 0; i < n; ++i) {
    for (ptrdiff_t j = 0; j <= i; ++j) {
      $T rest = y[i * n + j];
      y[i * n + j] = 0;
      for (ptrdiff_t k = 0; k <= j; ++k) rest -= y[i * n + k] * l[j * n + k] + l[i * n + k] * y[j * n + k];
      y[i * n + j] = rest / (i == j ? 2 * l[j * n + j] : l[j * n + j]);
    }
    for (ptrdiff_t j = i + 1; j < n; ++j) y[i * n + j] = 0;
  })"};

constexpr Method cholesky_adjoint{"cholesky_adjoint", "void", "const $T *l, $T *s, ptrdiff_t n", R"(
  for (ptrdiff_t j = n - 1; j >= 0; --j) {
    for (ptrdiff_t i = n - 1; i >= j; --i) {
      $T rest = s[i * n + j] / 2;
      for (ptrdiff_t k = j + 1; k < n; ++k) rest -= s[i * n + k] * l[k * n + j];
      s[i * n + j] = s[j * n + i] = rest / l[j * n + j];
    }
  })"};

constexpr Method diagonalise{"diagonalise", "void", "$T *a, $T *vectors, ptrdiff_t n", R"(
  /* Jacobi's method: rotates a until it is diagonal. Each row of vectors becomes an eigenvector. */
  for (ptrdiff_t i = 0; i < n * n; ++i) vectors[i] = i % (n + 1) == 0;
  bool has_rotated = true;
  for (int sweep = 0; sweep < 60 && has_rotated; ++sweep) {
    has_rotated = false;
    for (ptrdiff_t p = 0; p < n; ++p) {
      for (ptrdiff_t q = p + 1; q < n; ++q) {
        const $T pp = a[p * n + p], qq = a[q * n + q], pq = a[p * n + q];
        if (pq == 0 || fabs$f(pq) <= $epsilon / 8 * sqrt$f(fabs$f(pp)) * sqrt$f(fabs$f(qq))) continue;
        has_rotated = true;
        const $T ratio = (qq / 2 - pp / 2) / pq, t = copysign$f(1, ratio) / (fabs$f(ratio) + hypot$f(ratio, 1));
        const $T c = 1 / hypot$f(t, 1), s = t * c;
        for (ptrdiff_t i = 0; i < n; ++i) {
          const $T x = a[p * n + i], y = a[q * n + i], u = vectors[p * n + i], v = vectors[q * n + i];
          a[p * n + i] = c * x - s * y;
          a[q * n + i] = s * x + c * y;
          vectors[p * n + i] = c * u - s * v;
          vectors[q * n + i] = s * u + c * v;
        }
        a[p * n + p] = pp - t * pq;
        a[q * n + q] = qq + t * pq;
        a[p * n + q] = a[q * n + p] = 0;
        for (ptrdiff_t i = 0; i < n; ++i) {
          a[i * n + p] = a[p * n + i];
          a[i * n + q] = a[q * n + i];
        }
      }
    }
  })"};

constexpr Method sort_eigenpairs{"sort_eigenpairs", "void",
                                 "const $T *diagonal, const $T *vectors, $T *values, $T *columns, ptrdiff_t n", R"(
  /* A value's place is how many go before it; NaN goes last. The largest entry of each vector is made positive. */
  for (ptrdiff_t i = 0; i < n; ++i) {
    const $T value = diagonal[i * n + i];
    ptrdiff_t place = 0;
    $T largest = 0;
    for (ptrdiff_t j = 0; j < n; ++j) {
      const $T other = diagonal[j * n + j];
      place += value != value ? other == other || j < i : other < value || (other == value && j < i);
      if (fabs$f(vectors[i * n + j]) * $tie > fabs$f(largest)) largest = vectors[i * n + j];
    }
    values[place] = value;
    for (ptrdiff_t j = 0; j < n; ++j) columns[j * n + place] = largest < 0 ? -vectors[i * n + j] : vectors[i * n + j];
  })"};

constexpr Method fill_with_nan{"fill_with_nan", "void", "$T *y, ptrdiff_t count", R"(
  for (ptrdiff_t i = 0; i < count; ++i) y[i] = ($T)NAN;)"};

// The name of its function.
std::string function_for(const Writer& writer, const Method& method) {
  const bool is_single = writer.dtype == f32;
  // In f32, rounding alone separates tied entries by more than Eigh::tie allows.
  const Fills numbers{{"epsilon", is_single ? "0x1p-23f" : "0x1p-52"},
                      {"tie", is_single ? "0.99999f" : fmt::format("{}", Eigh::tie)}};
  return writer.module.helper(fmt::format("{}_{}", method.name, name_of(writer.dtype)),
                              fmt::format("{} $name({})", method.result, filled(method.parameters, writer.dtype)),
                              filled(method.body, writer.dtype, numbers));
}

std::int64_t side_of(const KernelWriter& kernel) { return kernel.in[0].shape.back(); }

// In the pattern, $a and $b point at one matrix of each operand, $y and $z at its results, and $n is the size.
// A method's name stands for its function, and $fail for the last statement for a matrix that has failed.
void for_each_matrix(KernelWriter& kernel, std::string_view pattern, OnFailure on_failure = OnFailure::throws) {
  const Extents stack = part_of(kernel.in[0].shape, 0, kernel.in[0].shape.size() - 2);
  kernel.loop("matrix", count_of(stack), [&](const std::string& matrix) {
    const auto part = [&](const Strided& whole) {
      return moved(whole.name, offset_of({matrix}, {whole.count() / count_of(stack)}));
    };
    const Fills fills{{"a", part(kernel.in.front())},  {"b", part(kernel.in.back())},
                      {"y", part(kernel.out.front())}, {"z", part(kernel.out.back())},
                      {"n", side_of(kernel)},          {"columns", kernel.in.back().shape.back()}};
    const std::string text = filled(pattern, [&](std::string_view word) {
      if (word == "fail" && on_failure == OnFailure::throws) return kernel.failure(Fault::numeric_failure);
      if (word == "fail")
        return function_for(kernel, fill_with_nan) + filled("($y, $n * $columns);", kernel.dtype, fills);
      for (const Method& method : {factorise, substitute, symmetrise, cholesky, cholesky_tangent, cholesky_adjoint,
                                   diagonalise, sort_eigenpairs})
        if (word == method.name) return function_for(kernel, method);
      return filled("$" + std::string(word), kernel.dtype, fills);
    });
    kernel.write("$text", {{"text", text}});
  });
}

void add_room_to_factorise(KernelWriter& kernel) {
  kernel.add_scratch("factors", kernel.dtype, side_of(kernel) * side_of(kernel));
  kernel.add_scratch("rows", i64, side_of(kernel));
}

}  // namespace

void write_solve(KernelWriter& kernel) {
  const auto [part, on_failure] = kernel.op<Solve>();
  if (part != Solve::Part::whole) {
    copy_into(kernel, kernel.out[0], kernel.in[1]);
    return for_each_matrix(kernel,
                           part == Solve::Part::lower ? "if (!$substitute($a, $y, $n, $columns, true, false)) $fail"
                                                      : "if (!$substitute($a, $y, $n, $columns, false, false)) $fail",
                           on_failure);
  }
  add_room_to_factorise(kernel);
  for_each_matrix(kernel, R"(
      memcpy(factors, $a, sizeof($T) * $n * $n);
      const bool is_regular = $factorise(factors, rows, $n);
      for (ptrdiff_t i = 0; i < $n; ++i) memcpy($y + i * $columns, $b + rows[i] * $columns, sizeof($T) * $columns);
      $substitute(factors, $y, $n, $columns, true, true);
      if (!is_regular || !$substitute(factors, $y, $n, $columns, false, false)) $fail)",
                  on_failure);
}

void write_cholesky(KernelWriter& kernel) {
  for_each_matrix(kernel, "$symmetrise($a, $y, $n);\nif (!$cholesky($y, $n)) $fail", kernel.op<Cholesky>().on_failure);
}

void write_cholesky_derivative(KernelWriter& kernel) {
  if (!kernel.op<CholeskyDerivative>().adjoint)
    return for_each_matrix(kernel, "$symmetrise($b, $y, $n);\n$cholesky_tangent($a, $y, $n);");
  copy_into(kernel, kernel.out[0], kernel.in[1]);
  for_each_matrix(kernel, "$cholesky_adjoint($a, $y, $n);");
}

void write_lu(KernelWriter& kernel) {
  copy_into(kernel, kernel.out[0], kernel.in[0]);
  for_each_matrix(kernel, "$factorise($y, $z, $n);");
}

void write_log_abs_det(KernelWriter& kernel) {
  if (side_of(kernel) == 0) return clear(kernel, "out0", kernel.dtype, kernel.out[0].count());
  add_room_to_factorise(kernel);
  for_each_matrix(kernel, R"(
      memcpy(factors, $a, sizeof($T) * $n * $n);
      const bool is_regular = $factorise(factors, rows, $n);
      $T total = is_regular ? 0 : -($T)INFINITY;
      for (ptrdiff_t i = 0; is_regular && i < $n; ++i) total += log$f(fabs$f(factors[i * $n + i]));
      *($y) = total;)");
}

void write_eigh(KernelWriter& kernel) {
  for (const char* name : {"diagonal", "vectors"})
    kernel.add_scratch(name, kernel.dtype, side_of(kernel) * side_of(kernel));
  for_each_matrix(kernel, R"(
      $symmetrise($a, diagonal, $n);
      $diagonalise(diagonal, vectors, $n);
      $sort_eigenpairs(diagonal, vectors, $y, $z, $n);)");
}

}  // namespace tenon::c99
