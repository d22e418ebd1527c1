// The vector code under linear algebra. Only this is compiled once per instruction set.
#pragma once

#include "backends/cpu/gemm/gemm_tiles.hpp"

namespace tenon::cpu::linalg {

template <class T>
Matrix<const T> readable(const Matrix<T>& a) {
  return {a.data, a.row, a.column};
}

// One triangle of a square. The other is never read, nor is a unit diagonal.
template <class T>
struct Triangle {
  Matrix<const T> a;
  std::int64_t size;
  bool lower = true, unit = false;

  Triangle<T> part(std::int64_t first, std::int64_t count) const { return {a.from(first, first), count, lower, unit}; }
  // Taking the rows and columns backwards turns an upper triangle into a lower one.
  Matrix<const T> as_lower() const { return lower ? a : Matrix<const T>{&a(size - 1, size - 1), -a.row, -a.column}; }
  Matrix<T> in_order(const Matrix<T>& b) const { return lower ? b : Matrix<T>{&b(size - 1, 0), -b.row, b.column}; }
};

// A bit for each lane.
using LaneSet = unsigned;

// Unblocked methods, in place, on matrices of at least one row. An entry is `lanes` adjacent numbers, one of each of so
// many matrices. Those that can fail give the lanes that did. factorisations.hpp says what each reads and writes.
template <class T>
struct Textbook {
  std::int64_t lanes;
  void (*symmetrise)(const Matrix<T>& a, std::int64_t size);
  LaneSet (*cholesky)(const Matrix<T>& a, std::int64_t size);
  void (*cholesky_tangent)(const Matrix<const T>& factor, const Matrix<T>& x, std::int64_t size);
  void (*cholesky_adjoint)(const Matrix<const T>& factor, const Matrix<T>& x, std::int64_t size);
  LaneSet (*substitute)(const Triangle<T>& t, const Matrix<T>& b, std::int64_t columns);
};

template <class T>
struct Routines {
  Textbook<T> single;  // With one lane.
  // A lower triangle's solve, for a strip of right sides whose rows are `strip_width` apart and may all be overwritten.
  std::int64_t strip_width;
  void (*substitute_strip)(const Matrix<const T>& lower, bool unit, std::int64_t size, T* strip, std::int64_t columns);
  // y -= A x. Either the rows of A or its columns are contiguous.
  void (*subtract_image)(const Matrix<const T>& a, std::int64_t rows, std::int64_t depth, const T* x, T* y);
  void (*negate)(T* x, std::int64_t count);
  void (*divide)(T* x, std::int64_t count, T divisor);
  void (*swap)(T* x, T* y, std::int64_t count);
  // The first of the greatest magnitude. A NaN is no greater than anything, and nothing is greater than it.
  std::int64_t (*find_pivot)(const T* x, std::int64_t count);
};

// With a whole vector of lanes.
struct LaneRoutines : Textbook<double> {
  LaneSet (*lu)(const Matrix<double>& a, std::int64_t size, const Matrix<double>& b, std::int64_t columns);
  void (*eigh)(const Matrix<double>& a, std::int64_t size, double* values, const Matrix<double>& vectors, double tie);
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

struct EigenRoutines {
  // (x, y) becomes (c x - s y, s x + c y).
  void (*rotate)(double* x, double* y, std::int64_t count, double c, double s);
  // Adds to `sums` what the rows of one block, from `first` on, give.
  void (*symmetric_rows)(const SymmetricPass& pass, std::int64_t first, double* sums);
  // At x = origin + offset, which is never formed.
  PoleSum (*pole_sum)(const double* poles, const double* weights, std::int64_t count, double origin, double offset);
};

struct AllRoutines {
  Routines<float> for_f32;
  Routines<double> for_f64;
  LaneRoutines across;
  EigenRoutines eigen;
};

// On the best instruction set of this machine.
const AllRoutines& all_routines();

}  // namespace tenon::cpu::linalg
