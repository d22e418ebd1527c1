// Gaussian elimination with partial pivoting, by halves of the columns:
//
//     eliminate the left half;   U12 = L11^-1 A12;   A22 -= L21 U12;   eliminate the right half
//
// A pivot's whole row is swapped as soon as it is found, since rows are contiguous. So no permutation is kept.
#include <array>
#include <cmath>

#include "backends/cpu/linalg/factorisations.hpp"
#include "backends/cpu/linalg/tuning.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::cpu::linalg {
namespace {

using tuning::linalg::panel_columns;

template <class T>
struct Elimination {
  const Blocks<T>& blocks;
  Matrix<T> a, b;
  std::int64_t size, columns;
  T* scratch;

  void eliminate(std::int64_t first, std::int64_t count) const {
    if (count <= panel_columns) return eliminate_panel(first, count);
    const std::int64_t left = first_half(count), middle = first + left, right = count - left;
    const Matrix<const T> done = readable(a);
    eliminate(first, left);
    blocks.solve({done.from(first, first), left, true, true}, a.from(first, middle), right);
    blocks.subtract(
        {a.from(middle, middle), done.from(middle, first), done.from(first, middle), size - middle, right, left});
    eliminate(middle, right);
  }

  // In a copy whose columns are contiguous, so that vectors run down them.
  void eliminate_panel(std::int64_t first, std::int64_t count) const {
    const Routines<T>& routines = blocks.routines;
    const std::int64_t rows = size - first;
    const Matrix<T> panel{scratch, 1, padded_row(rows)};
    blocks.tiles.copy(readable(a.from(first, first)).transposed(), panel.transposed(), count, rows);
    for (std::int64_t j = 0; j < count; ++j) {
      routines.subtract_image(readable(panel.from(j, 0)), rows - j, j, &panel(0, j), &panel(j, j));
      if (const std::int64_t pivot = j + routines.find_pivot(&panel(j, j), rows - j); pivot != j) {
        for (std::int64_t k = 0; k < count; ++k) std::swap(panel(j, k), panel(pivot, k));
        routines.swap(&a(first + j, 0), &a(first + pivot, 0), size);
        if (columns > 0) routines.swap(&b(first + j, 0), &b(first + pivot, 0), columns);
      }
      routines.divide(&panel(j + 1, j), rows - j - 1, panel(j, j));
      for (std::int64_t k = j + 1; k < count; ++k) {
        T rest = panel(j, k);
        for (std::int64_t p = 0; p < j; ++p) rest -= panel(j, p) * panel(p, k);
        panel(j, k) = rest;
      }
    }
    blocks.tiles.copy(readable(panel), a.from(first, first), rows, count);
  }
};

bool is_lost(double pivot, double cancelled, std::int64_t size) { return Solve::is_lost(pivot, cancelled, size); }

// With room to spare for all that f64 would find singular, and for underflow and overflow.
bool is_lost(float pivot, float cancelled, std::int64_t size) {
  const float rounding = static_cast<float>(size + 1024) * std::numeric_limits<float>::epsilon();
  return !std::isfinite(pivot + cancelled) || std::abs(pivot) <= rounding * cancelled + 1e-25F;
}

// A few pivots at a time, so that their columns of U are read in whole cache lines.
template <class T>
bool clear_lost_pivots(const Matrix<T> factors, std::int64_t size) {
  bool has_lost = false;
  constexpr std::int64_t at_once = 8;
  for (std::int64_t first = 0; first < size; first += at_once) {
    const std::int64_t count = std::min(at_once, size - first);
    std::array<T, at_once> sums{};
    T* const cancelled = sums.data();
    const auto add = [&](std::int64_t k, std::int64_t p) {
      cancelled[k] += std::abs(factors.data[(first + k) * factors.row + p] * factors.data[p * factors.row + first + k]);
    };
    const std::int64_t shared = count == at_once ? first : 0;
    for (std::int64_t p = 0; p < shared; ++p)
      for (std::int64_t k = 0; k < at_once; ++k) add(k, p);
    for (std::int64_t k = 0; k < count; ++k) {
      for (std::int64_t p = shared; p < first + k; ++p) add(k, p);
      if (T& pivot = factors(first + k, first + k); is_lost(pivot, cancelled[k], size)) pivot = 0, has_lost = true;
    }
  }
  return has_lost;
}

}  // namespace

template <class T>
bool lu(const Blocks<T>& blocks, const Matrix<T>& a, std::int64_t size, const Matrix<T>& b, std::int64_t columns,
        T* scratch) {
  Elimination<T>{blocks, a, b, size, columns, scratch}.eliminate(0, size);
  return !clear_lost_pivots(a, size);
}

std::int64_t lu_scratch_elements(std::int64_t size) { return panel_columns * padded_row(size); }

template bool lu(const Blocks<float>&, const Matrix<float>&, std::int64_t, const Matrix<float>&, std::int64_t, float*);
template bool lu(const Blocks<double>&, const Matrix<double>&, std::int64_t, const Matrix<double>&, std::int64_t,
                 double*);

}  // namespace tenon::cpu::linalg
