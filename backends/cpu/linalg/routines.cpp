// The innermost loops of the blocked methods, besides the tiles of their products.
#include "backends/cpu/linalg/routines.hpp"

#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/routines.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"
#include "backends/cpu/linalg/textbook-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Loops {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag d{};
  static constexpr std::int64_t width = hn::MaxLanes(d);

  static HWY_INLINE T total_of(Vector terms) { return hn::GetLane(hn::SumOfLanes(d, terms)); }
  static HWY_INLINE Vector load(const T* from, std::int64_t count) {
    return count >= width ? hn::LoadU(d, from) : partial_vector::load(d, from, count);
  }
  static HWY_INLINE void store(Vector value, T* to, std::int64_t count) {
    count >= width ? hn::StoreU(value, d, to) : partial_vector::store(d, value, to, count);
  }

  // ---- Substitution ----

  // Twelve sums, three vectors of solved rows and one factor fill sixteen registers.
  static constexpr int strip_vectors = 3, tile_rows = 4;
  static constexpr std::int64_t strip_width = strip_vectors * width;

  // A tile of a product, which then goes on through its own small triangle while it is in registers.
  template <int Rows, int Vectors>
  static HWY_INLINE void substitute_tile(Matrix<const T> l, bool unit, std::int64_t first, T* strip) {
    T* const tile = strip + first * strip_width;
    Vector rest[Rows][Vectors];
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
      TENON_UNROLLED for (int j = 0; j < Vectors; ++j) rest[i][j] = hn::LoadU(d, tile + i * strip_width + j * width);
    }
    const T* factors = &l(first, 0);
    _Pragma("GCC unroll 1") for (const T* row = strip; row != tile; row += strip_width, factors += l.column) {
      Vector solved[Vectors];
      TENON_UNROLLED for (int j = 0; j < Vectors; ++j) solved[j] = hn::LoadU(d, row + j * width);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
        const Vector factor = hn::Set(d, factors[i * l.row]);
        TENON_UNROLLED for (int j = 0; j < Vectors; ++j) rest[i][j] = hn::NegMulAdd(factor, solved[j], rest[i][j]);
      }
    }
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
      TENON_UNROLLED for (int p = 0; p < i; ++p) {
        const Vector factor = hn::Set(d, l(first + i, first + p));
        TENON_UNROLLED for (int j = 0; j < Vectors; ++j) rest[i][j] = hn::NegMulAdd(factor, rest[p][j], rest[i][j]);
      }
      if (!unit) {
        const Vector pivot = hn::Set(d, l(first + i, first + i));
        TENON_UNROLLED for (int j = 0; j < Vectors; ++j) rest[i][j] = hn::Div(rest[i][j], pivot);
      }
      TENON_UNROLLED for (int j = 0; j < Vectors; ++j) hn::StoreU(rest[i][j], d, tile + i * strip_width + j * width);
    }
  }

  // Odd rows go first, where their sums are short.
  template <int Vectors>
  static void substitute_rows(Matrix<const T> l, bool unit, std::int64_t size, T* strip) {
    std::int64_t row = 0;
    for (; row < size % tile_rows; ++row) substitute_tile<1, Vectors>(l, unit, row, strip);
    for (; row < size; row += tile_rows) substitute_tile<tile_rows, Vectors>(l, unit, row, strip);
  }

  static void substitute_strip(const Matrix<const T>& lower, bool unit, std::int64_t size, T* strip,
                               std::int64_t columns) {
    if (columns <= width) return substitute_rows<1>(lower, unit, size, strip);
    if (columns <= 2 * width) return substitute_rows<2>(lower, unit, size, strip);
    substitute_rows<strip_vectors>(lower, unit, size, strip);
  }

  // ---- A matrix by a vector. In both forms, an element's sum has one order wherever it lies ----

  template <int Rows>
  static HWY_INLINE void subtract_dots(Matrix<const T> a, std::int64_t depth, const T* x, T* y) {
    Vector sums[Rows];
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) sums[i] = hn::Zero(d);
    for (std::int64_t p = 0; p < depth; p += width) {
      const Vector factors = load(x + p, depth - p);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) sums[i] =
          hn::MulAdd(load(a.data + i * a.row + p, depth - p), factors, sums[i]);
    }
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) y[i] -= total_of(sums[i]);
  }

  template <int Columns>
  static HWY_INLINE void subtract_columns(Matrix<const T> a, std::int64_t rows, const T* x, T* y) {
    Vector factors[Columns];
    TENON_UNROLLED for (int p = 0; p < Columns; ++p) factors[p] = hn::Set(d, x[p]);
    for (std::int64_t i = 0; i < rows; i += width) {
      Vector rest = load(y + i, rows - i);
      TENON_UNROLLED for (int p = 0; p < Columns; ++p) rest =
          hn::NegMulAdd(load(a.data + p * a.column + i, rows - i), factors[p], rest);
      store(rest, y + i, rows - i);
    }
  }

  static void subtract_image(const Matrix<const T>& matrix, std::int64_t rows, std::int64_t depth, const T* x, T* y) {
    constexpr int at_once = 4;
    const Matrix<const T> a = matrix;
    std::int64_t i = 0;
    if (a.column == 1) {
      for (; i + at_once <= rows; i += at_once) subtract_dots<at_once>(a.from(i, 0), depth, x, y + i);
      for (; i < rows; ++i) subtract_dots<1>(a.from(i, 0), depth, x, y + i);
    } else {
      for (; i + at_once <= depth; i += at_once) subtract_columns<at_once>(a.from(0, i), rows, x + i, y);
      for (; i < depth; ++i) subtract_columns<1>(a.from(0, i), rows, x + i, y);
    }
  }

  // ---- Single rows ----

  static void negate(T* x, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) x[i] = -x[i];
  }

  static void divide(T* x, std::int64_t count, T divisor) {
    for (std::int64_t i = 0; i < count; ++i) x[i] /= divisor;
  }

  static void swap(T* HWY_RESTRICT x, T* HWY_RESTRICT y, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) x[i] = std::exchange(y[i], x[i]);
  }

  static std::int64_t find_pivot(const T* x, std::int64_t count) {
    Vector greatest = hn::Zero(d);
    for (std::int64_t i = 0; i < count; i += width) {
      const Vector magnitudes = hn::Abs(load(x + i, count - i));
      greatest = hn::IfThenElse(hn::Lt(greatest, magnitudes), magnitudes, greatest);
    }
    greatest = hn::MaxOfLanes(d, greatest);
    for (std::int64_t i = 0; i < count && !std::isnan(x[0]); i += width) {
      const auto is_greatest = hn::Eq(hn::Abs(load(x + i, count - i)), greatest);
      if (!hn::AllFalse(d, is_greatest)) return i + hn::FindFirstTrue(d, is_greatest);
    }
    return 0;
  }

  static constexpr linalg::Routines<T> table() {
    return {Unblocked<hn::CappedTag<T, 1>>::table(),
            strip_width,
            substitute_strip,
            subtract_image,
            negate,
            divide,
            swap,
            find_pivot};
  }
};

struct EigenLoops : Loops<double> {
  static_assert(width <= linalg::symmetric_block);

  static void rotate(double* HWY_RESTRICT x, double* HWY_RESTRICT y, std::int64_t count, double c, double s) {
    for (std::int64_t i = 0; i < count; ++i) {
      const double first = x[i], second = y[i];
      x[i] = c * first - s * second;
      y[i] = s * first + c * second;
    }
  }

  // An entry to the right of its block stands for its mirror image too, so it is added to two sums.
  template <bool Mirrored, int Rows>
  static HWY_INLINE void update_and_multiply(const linalg::SymmetricPass pass, std::int64_t row, std::int64_t first,
                                             std::int64_t last, Vector (&dots)[Rows], double* sums) {
    double* const a = pass.a + row * pass.row;
    Vector u_of[Rows], w_of[Rows], v_of[Rows];
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
      u_of[i] = hn::Set(d, pass.u[row + i]), w_of[i] = hn::Set(d, pass.w[row + i]),
      v_of[i] = hn::Set(d, pass.v[row + i]);
    }
    for (std::int64_t j = first; j < last; j += width) {
      const Vector u = hn::LoadU(d, pass.u + j), w = hn::LoadU(d, pass.w + j), v = hn::LoadU(d, pass.v + j);
      Vector column_sums = hn::LoadU(d, sums + j);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
        const Vector entries = hn::NegMulAdd(u_of[i], w, hn::NegMulAdd(w_of[i], u, hn::LoadU(d, a + i * pass.row + j)));
        hn::StoreU(entries, d, a + i * pass.row + j);
        dots[i] = hn::MulAdd(entries, v, dots[i]);
        column_sums = hn::MulAdd(entries, v_of[i], column_sums);
      }
      if constexpr (Mirrored) hn::StoreU(column_sums, d, sums + j);
    }
  }

  static void symmetric_rows(const linalg::SymmetricPass& pass, std::int64_t first, double* sums) {
    constexpr int at_once = 4;
    const std::int64_t last = first + linalg::symmetric_block;
    for (std::int64_t row = first; row < last; row += at_once) {
      Vector dots[at_once];
      TENON_UNROLLED for (Vector& dot : dots) dot = hn::Zero(d);
      update_and_multiply<false>(pass, row, first, last, dots, sums);
      update_and_multiply<true>(pass, row, last, pass.size, dots, sums);
      TENON_UNROLLED for (int i = 0; i < at_once; ++i) sums[row + i] += total_of(dots[i]);
    }
  }

  static linalg::PoleSum pole_sum(const double* poles, const double* weights, std::int64_t count, double origin,
                                  double offset) {
    Vector value = hn::Zero(d), slope = hn::Zero(d);
    for (std::int64_t i = 0; i < count; i += width) {
      const Vector distances = hn::Sub(hn::Sub(load(poles + i, count - i), hn::Set(d, origin)), hn::Set(d, offset));
      const auto is_present = hn::FirstN(d, static_cast<std::size_t>(std::min(width, count - i)));
      const Vector inverses = hn::IfThenElseZero(is_present, hn::Div(hn::Set(d, 1), distances));
      const Vector terms = hn::Mul(load(weights + i, count - i), inverses);
      value = hn::Add(value, terms);
      slope = hn::MulAdd(terms, inverses, slope);
    }
    return {total_of(value), total_of(slope)};
  }
};

const linalg::AllRoutines* linalg_routines() {
  using Lanes = Unblocked<hn::ScalableTag<double>>;
  static constexpr linalg::AllRoutines all{Loops<float>::table(),
                                           Loops<double>::table(),
                                           {Lanes::table(), Lanes::lu, Lanes::eigh},
                                           {EigenLoops::rotate, EigenLoops::symmetric_rows, EigenLoops::pole_sum}};
  return &all;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(linalg_routines);

const linalg::AllRoutines& linalg::all_routines() { return *HWY_DYNAMIC_DISPATCH(linalg_routines)(); }

}  // namespace tenon::cpu
#endif
