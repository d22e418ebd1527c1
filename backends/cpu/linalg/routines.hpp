// The vector code under linear algebra. Only this is compiled once per instruction set.
#pragma once

#include "backends/cpu/gemm/gemm_tiles.hpp"

namespace tenon::cpu::linalg {

using Writable = Matrix<double>;
using Readable = Matrix<const double>;
inline Readable readable(const Writable& a) { return {a.data, a.row, a.column}; }

// One triangle of a square. The other is never read, nor is a unit diagonal.
struct Triangle {
  Readable a;
  std::int64_t size;
  bool lower = true, unit = false;

  Triangle part(std::int64_t first, std::int64_t count) const { return {a.from(first, first), count, lower, unit}; }
  // Taking the rows and columns backwards turns an upper triangle into a lower one.
  Readable as_lower() const { return lower ? a : Readable{&a(size - 1, size - 1), -a.row, -a.column}; }
  Writable in_order(const Writable& b) const { return lower ? b : Writable{&b(size - 1, 0), -b.row, b.column}; }
};

// A bit for each lane.
using LaneSet = unsigned;

// Unblocked methods, in place, on matrices of at least one row. An entry is `lanes` adjacent numbers, one of each of so
// many matrices. Those that can fail give the lanes that did. factorisations.hpp says what each reads and writes.
struct Textbook {
  std::int64_t lanes;
  LaneSet (*cholesky)(const Writable& a, std::int64_t size);
  void (*cholesky_tangent)(const Readable& factor, const Writable& x, std::int64_t size);
  void (*cholesky_adjoint)(const Readable& factor, const Writable& x, std::int64_t size);
  LaneSet (*substitute)(const Triangle& t, const Writable& b, std::int64_t columns);
};

// A v, for a symmetric A that first becomes A - u w' - w u'. Rows go in blocks of `symmetric_block`, and each block is
// stored from its own first column on. All else is padded with zeros to whole blocks.
inline constexpr std::int64_t symmetric_block = 8;
struct SymmetricPass {
  double* a;
  std::int64_t row, size;  // A stride, and the padded size.
  const double *u, *w, *v;
};

// The sum of weights[i] / (poles[i] - x), and its slope.
struct PoleSum {
  double value, slope;
};

struct Routines {
  Textbook single, across;  // With one lane, and with a whole vector of them.
  // These two are across lanes.
  LaneSet (*lu)(const Writable& a, std::int64_t size, const Writable& b, std::int64_t columns);
  void (*eigh)(const Writable& a, std::int64_t size, double* values, const Writable& vectors, double tie);

  // A lower triangle's solve, for a strip of right sides whose rows are `strip_width` apart and may all be overwritten.
  std::int64_t strip_width;
  void (*substitute_strip)(const Readable& lower, bool unit, std::int64_t size, double* strip, std::int64_t columns);
  // y -= A x. Either the rows of A or its columns are contiguous.
  void (*subtract_image)(const Readable& a, std::int64_t rows, std::int64_t depth, const double* x, double* y);
  void (*negate)(double* x, std::int64_t count);
  void (*divide)(double* x, std::int64_t count, double divisor);
  void (*swap)(double* x, double* y, std::int64_t count);
  // (x, y) becomes (c x - s y, s x + c y).
  void (*rotate)(double* x, double* y, std::int64_t count, double c, double s);
  // The first of the greatest magnitude. A NaN is no greater than anything, and nothing is greater than it.
  std::int64_t (*find_pivot)(const double* x, std::int64_t count);
  // Adds to `sums` what the rows of one block, from `first` on, give.
  void (*symmetric_rows)(const SymmetricPass& pass, std::int64_t first, double* sums);
  // At x = origin + offset, which is never formed.
  PoleSum (*pole_sum)(const double* poles, const double* weights, std::int64_t count, double origin, double offset);
};

// On the best instruction set of this machine.
const Routines& routines();

}  // namespace tenon::cpu::linalg
