// Blocked orthogonal factorisations of one matrix, which is not empty.
//
// All their work is on columns, so inside them each column is a row of memory. Those rows are padded with zeros to
// whole units of `loop_unit`.
#pragma once

#include "backends/cpu/linalg/blocks.hpp"
#include "backends/cpu/linalg/orthogonal/routines.hpp"

namespace tenon::cpu::linalg {

// Some vectors of one length, each in a row.
struct Vectors : Matrix<double> {
  std::int64_t count, length;

  Vectors part(std::int64_t first, std::int64_t some) const { return {from(first, 0), some, length}; }
};

// Hands out scratch. A copy hands out the same memory again, so a function that takes one by value frees what it took.
class Arena {
 public:
  explicit Arena(double* free) : free_(free) {}

  // What `vectors` takes; and `list`, if the count is 1.
  static std::int64_t room(std::int64_t count, std::int64_t length) { return count * padded_row(length); }
  template <class T = double>
  T* list(std::int64_t length) {
    return reinterpret_cast<T*>(std::exchange(free_, free_ + room(1, length * std::int64_t{sizeof(T) / 8})));
  }
  Vectors vectors(std::int64_t count, std::int64_t length) {
    return {{std::exchange(free_, free_ + room(count, length)), padded_row(length)}, count, length};
  }
  Vectors zeros(const Blocks<double>& blocks, std::int64_t count, std::int64_t length) {
    const Vectors made = vectors(count, length);
    blocks.clear(made, count, made.row);
    return made;
  }
  Vectors columns_of(const Blocks<double>& blocks, const Matrix<const double>& a, std::int64_t rows,
                     std::int64_t columns) {
    const Vectors made = vectors(columns, rows);
    blocks.copy(a.transposed(), made, columns, rows);
    for (std::int64_t j = 0; j < columns; ++j) std::fill_n(&made(j, rows), made.row - rows, 0.0);
    return made;
  }

 private:
  double* free_;
};

// ---- reflectors.cpp. A reflector v stands for I - v v'. Its length is root 2, or else 0 ----

// Turns x into the reflector that takes it to its first axis, and gives where it lands. Its entries are not far
// above 1.
double make_reflector(double* x, std::int64_t count);

enum class Order : std::uint8_t {
  forward,
  backward,
  backward_on_diagonal,  // For vectors that start as the rows of a diagonal matrix, which saves a third of the work.
};
// Applies the reflectors to each of z. Reflector i is zero before entry `first` + i.
void reflect(const Blocks<double>& blocks, const Vectors& reflectors, std::int64_t first, const Vectors& z, Order order,
             Arena arena);
std::int64_t reflect_scratch_elements(std::int64_t vectors);

// Householder's QR. The first columns of `a` become the reflectors of Q, and `triangle`, which is zero, gets those
// columns of R. Any further columns of a wide matrix become R's in place.
void triangularise(const Blocks<double>& blocks, const Vectors& a, const Vectors& triangle, Arena arena);

// The greatest magnitude in `a`; or NaN, if any is not finite.
double greatest_in(const Vectors& a);
// Divides by the power of two that brings that near 1, and gives the power; or NaN.
double normalise(const Vectors& a);
void fill_with_nan(const Matrix<double>& a, std::int64_t rows, std::int64_t columns);

// ---- bidiagonal.cpp ----

// Where singular vectors go. Both start as zeros, and `right` has room for one more vector and one more entry.
struct SingularVectors {
  Vectors left, right;
};

// The diagonal of an upper bidiagonal matrix, whose entries are not far above 1, becomes its singular values, in no
// order. `above` has as many entries, and ends with a zero. `vectors` may be null.
void bidiagonal_svd(const Blocks<double>& blocks, double* diagonal, const double* above, std::int64_t size,
                    const SingularVectors* vectors, Arena arena);
std::int64_t bidiagonal_scratch_elements(std::int64_t size);

// ---- svd.cpp ----

// The same for the columns of a square matrix, which are destroyed.
void square_svd(const Blocks<double>& blocks, const Vectors& a, double* values, const SingularVectors* vectors,
                Arena arena);
std::int64_t square_svd_scratch_elements(std::int64_t size);

// ---- The primitives. Their results have contiguous rows ----

struct Rectangle {
  Matrix<const double> entries;
  std::int64_t rows, columns;

  bool is_wide() const { return columns > rows; }
  Rectangle made_tall() const { return is_wide() ? Rectangle{entries.transposed(), columns, rows} : *this; }
};

void qr(const Blocks<double>& blocks, const Rectangle& a, const Matrix<double>& q, const Matrix<double>& r,
        Arena arena);
std::int64_t qr_scratch_elements(std::int64_t rows, std::int64_t columns);

// If `u` is null, only the values are found.
void svd(const Blocks<double>& blocks, const Rectangle& a, const Matrix<double>& u, double* values,
         const Matrix<double>& v, Arena arena);
std::int64_t svd_scratch_elements(std::int64_t rows, std::int64_t columns, bool has_vectors);

void least_squares(const Blocks<double>& blocks, const Rectangle& a, const Rectangle& b, const Matrix<double>& x,
                   double cutoff, Arena arena);
std::int64_t least_squares_scratch_elements(std::int64_t rows, std::int64_t columns, std::int64_t sides);

}  // namespace tenon::cpu::linalg
