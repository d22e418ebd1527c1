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

struct Elimination {
  const Blocks& blocks;
  Writable a, b;
  std::int64_t size, columns;
  double* scratch;

  void eliminate(std::int64_t first, std::int64_t count) const {
    if (count <= panel_columns) return eliminate_panel(first, count);
    const std::int64_t left = first_half(count), middle = first + left, right = count - left;
    const Readable done = readable(a);
    eliminate(first, left);
    blocks.solve({done.from(first, first), left, true, true}, a.from(first, middle), right);
    blocks.subtract(
        {a.from(middle, middle), done.from(middle, first), done.from(first, middle), size - middle, right, left});
    eliminate(middle, right);
  }

  // In a copy whose columns are contiguous, so that vectors run down them.
  void eliminate_panel(std::int64_t first, std::int64_t count) const {
    const Routines& routines = blocks.routines;
    const std::int64_t rows = size - first;
    const Writable panel{scratch, 1, padded_row(rows)};
    blocks.tiles.copy(readable(a.from(first, first)).transposed(), panel.transposed(), count, rows);
    for (std::int64_t j = 0; j < count; ++j) {
      routines.subtract_image(readable(panel.from(j, 0)), rows - j, j, &panel(0, j), &panel(j, j));
      if (const std::int64_t pivot = j + routines.find_pivot(&panel(j, j), rows - j); pivot != j) {
        for (std::int64_t k = 0; k < count; ++k) std::swap(panel(j, k), panel(pivot, k));
        routines.swap(&a(first + j, 0), &a(first + pivot, 0), size);
        if (columns > 0) routines.swap(&b(first + j, 0), &b(first + pivot, 0), columns);
      }
      routines.divide(&panel(j + 1, j), rows - j - 1, panel(j, j));
      for (std::int64_t p = 0; p < j; ++p)
        for (std::int64_t k = j + 1; k < count; ++k) panel(j, k) -= panel(j, p) * panel(p, k);
    }
    blocks.tiles.copy(readable(panel), a.from(first, first), rows, count);
  }
};

// A few pivots at a time, so that their columns of U are read in whole cache lines.
bool has_lost_a_pivot(const Readable& factors, std::int64_t size) {
  constexpr std::int64_t at_once = 8;
  for (std::int64_t first = 0; first < size; first += at_once) {
    const std::int64_t count = std::min(at_once, size - first);
    std::array<double, at_once> sums{};
    double* const cancelled = sums.data();
    const auto add = [&](std::int64_t k, std::int64_t p) {
      cancelled[k] += std::abs(factors.data[(first + k) * factors.row + p] * factors.data[p * factors.row + first + k]);
    };
    const std::int64_t shared = count == at_once ? first : 0;
    for (std::int64_t p = 0; p < shared; ++p)
      for (std::int64_t k = 0; k < at_once; ++k) add(k, p);
    for (std::int64_t k = 0; k < count; ++k) {
      for (std::int64_t p = shared; p < first + k; ++p) add(k, p);
      if (Solve::is_lost(factors(first + k, first + k), cancelled[k], size)) return true;
    }
  }
  return false;
}

}  // namespace

bool lu(const Blocks& blocks, const Writable& a, std::int64_t size, const Writable& b, std::int64_t columns,
        double* scratch) {
  Elimination{blocks, a, b, size, columns, scratch}.eliminate(0, size);
  return !has_lost_a_pivot(readable(a), size);
}

std::int64_t lu_scratch_elements(std::int64_t size) { return panel_columns * padded_row(size); }

}  // namespace tenon::cpu::linalg
