// Unblocked factorisations whose every number is a vector, with one matrix in each lane. With four lanes, a group is
//
//     a00 b00 c00 d00   a01 b01 c01 d01   a02 ...
//
// so the scalar algorithm fills whole vectors at any size, and needs no shuffles. Lanes never affect one another. With
// one lane, the same code is the base case of the blocked methods.
#if defined(TENON_TEXTBOOK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_TEXTBOOK_INL
#undef TENON_TEXTBOOK_INL
#else
#define TENON_TEXTBOOK_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>

#include "backends/cpu/gemm/partial_vector-inl.hpp"
#include "backends/cpu/linalg/routines.hpp"

// GCC 12 splits these loops, and then warns of the copies that cannot be reached.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Waggressive-loop-optimizations"
#endif

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
struct Unblocked {
  using Vector = hn::Vec<D>;
  using Mask = decltype(hn::FirstN(D{}, 0));
  using T = hn::TFromD<D>;
  using Readable = Matrix<const T>;
  using Writable = Matrix<T>;
  using LaneSet = linalg::LaneSet;
  static constexpr std::int64_t lanes = hn::MaxLanes(D{});
  static constexpr double epsilon = std::numeric_limits<double>::epsilon();
  static constexpr double infinite = std::numeric_limits<double>::infinity();

  static HWY_INLINE Vector get(const T& entry) { return hn::LoadU(D{}, &entry); }
  static HWY_INLINE void put(T& entry, Vector value) { hn::StoreU(value, D{}, &entry); }
  static HWY_INLINE Vector all(T value) { return hn::Set(D{}, value); }
  static HWY_INLINE Mask nowhere() { return hn::FirstN(D{}, 0); }
  static HWY_INLINE LaneSet set_of(Mask mask) {
    std::array<std::uint8_t, 8> bits{};
    hn::StoreMaskBits(D{}, mask, bits.data());
    return bits[0];
  }

  // The step of every method here: y[i] = finish(y[i] - a[i, :] . x), where x and y are the first columns of theirs.
  template <int Rows, class Finish>
  static HWY_INLINE void reduce_rows(Writable y, Readable a, Readable x, std::int64_t depth, const Finish& finish) {
    Vector rest[Rows];
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) rest[i] = get(y(i, 0));
    _Pragma("GCC unroll 1") for (std::int64_t p = 0; p < depth; ++p) {
      const Vector factor = get(x(p, 0));
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) rest[i] = hn::NegMulAdd(get(a(i, p)), factor, rest[i]);
    }
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) put(y(i, 0), finish(rest[i]));
  }
  template <class Finish>
  static HWY_INLINE void reduce(Writable y, std::int64_t rows, Readable a, Readable x, std::int64_t depth,
                                const Finish& finish) {
    std::int64_t i = 0;
    for (; i + 4 <= rows; i += 4) reduce_rows<4>(y.from(i, 0), a.from(i, 0), x, depth, finish);
    if (i + 2 <= rows) reduce_rows<2>(y.from(i, 0), a.from(i, 0), x, depth, finish), i += 2;
    if (i < rows) reduce_rows<1>(y.from(i, 0), a.from(i, 0), x, depth, finish);
  }
  struct Keep {
    HWY_INLINE Vector operator()(Vector rest) const { return rest; }
  };
  struct Divide {
    Vector divisor;
    HWY_INLINE Vector operator()(Vector rest) const { return hn::Div(rest, divisor); }
  };

  static void symmetrise(const Writable& matrix, std::int64_t size) {
    const Writable a = matrix;  // A copy, which stores cannot alias.
    for (std::int64_t i = 1; i < size; ++i)
      for (std::int64_t j = 0; j < i; ++j)
        put(a(i, j), hn::MulAdd(get(a(i, j)), all(0.5), hn::Mul(get(a(j, i)), all(0.5))));
  }

  static LaneSet cholesky(const Writable& matrix, std::int64_t size) {
    const Writable a = matrix;
    const Readable l = linalg::readable(a);
    Mask failed = nowhere();
    for (std::int64_t j = 0; j < size; ++j) {
      const Readable row = l.from(j, 0).transposed();
      reduce_rows<1>(a.from(j, j), l.from(j, 0), row, j, Keep{});
      failed = hn::Or(failed, hn::Le(get(a(j, j)), all(0)));
      const Vector root = hn::Sqrt(get(a(j, j)));
      put(a(j, j), root);
      reduce(a.from(j + 1, j), size - j - 1, l.from(j + 1, 0), row, j, Divide{root});
      for (std::int64_t i = 0; i < j; ++i) put(a(i, j), all(0));
    }
    return set_of(failed);
  }

  // Column j of  dL L' + L dL' = dA.
  static void cholesky_tangent(const Readable& factor, const Writable& motion, std::int64_t size) {
    const Readable l = factor, dl = linalg::readable(motion);
    const Writable x = motion;
    for (std::int64_t j = 0; j < size; ++j) {
      const Readable row = l.from(j, 0).transposed(), its_motion = dl.from(j, 0).transposed();
      const Divide by_pivot{get(l(j, j))};
      put(x(j, j), hn::Mul(get(x(j, j)), all(0.5)));
      reduce_rows<1>(x.from(j, j), dl.from(j, 0), row, j, by_pivot);
      reduce(x.from(j + 1, j), size - j - 1, dl.from(j + 1, 0), row, j, Keep{});
      reduce(x.from(j + 1, j), size - j - 1, l.from(j + 1, 0), its_motion, j + 1, by_pivot);
      for (std::int64_t i = 0; i < j; ++i) put(x(i, j), all(0));
    }
  }

  // Column j of  tril(S L) = tril(X).
  static void cholesky_adjoint(const Readable& factor, const Writable& adjoint, std::int64_t size) {
    const Readable l = factor, s = linalg::readable(adjoint);
    const Writable x = adjoint;
    for (std::int64_t j = size - 1, below = 0; j >= 0; --j, ++below) {
      const Divide by_pivot{get(l(j, j))};
      reduce(x.from(j + 1, j), below, s.from(j + 1, j + 1), l.from(j + 1, j), below, by_pivot);
      for (std::int64_t i = j + 1; i < size; ++i) put(x(j, i), get(x(i, j)));
      reduce_rows<1>(x.from(j, j), s.from(j, j + 1), l.from(j + 1, j), below, by_pivot);
    }
  }

  static LaneSet substitute(const linalg::Triangle<T>& t, const Writable& right_side, std::int64_t columns) {
    const Readable l = t.as_lower();
    const Writable b = t.in_order(right_side);
    const Readable solved = linalg::readable(b).transposed();
    Mask failed = nowhere();
    for (std::int64_t i = 0, size = t.size, unit = t.unit; i < size; ++i) {
      const Writable row = b.from(i, 0).transposed();
      if (unit != 0) {
        reduce(row, columns, solved, l.from(i, 0).transposed(), i, Keep{});
      } else {
        failed = hn::Or(failed, hn::Eq(get(l(i, i)), all(0)));
        reduce(row, columns, solved, l.from(i, 0).transposed(), i, Divide{get(l(i, i))});
      }
    }
    return set_of(failed);
  }

  static HWY_INLINE void swap_rows_where(Mask mask, Writable a, std::int64_t i, std::int64_t k, std::int64_t columns) {
    for (std::int64_t j = 0; j < columns; ++j) {
      const Vector first = get(a(i, j)), second = get(a(k, j));
      put(a(i, j), hn::IfThenElse(mask, second, first));
      put(a(k, j), hn::IfThenElse(mask, first, second));
    }
  }

  // Each lane has a pivot of its own. So row k meets each lane's choice, or else each later row if those are fewer.
  static HWY_INLINE void swap_in_pivots(Writable a, std::int64_t size, Writable b, std::int64_t columns,
                                        std::int64_t k) {
    Vector greatest = hn::Abs(get(a(k, k))), chosen = all(static_cast<double>(k));
    for (std::int64_t i = k + 1; i < size; ++i) {
      const Vector magnitude = hn::Abs(get(a(i, k)));
      const Mask is_greater = hn::Lt(greatest, magnitude);
      greatest = hn::IfThenElse(is_greater, magnitude, greatest);
      chosen = hn::IfThenElse(is_greater, all(static_cast<double>(i)), chosen);
    }
    if (hn::AllTrue(D{}, hn::Eq(chosen, all(static_cast<double>(k))))) return;
    std::array<double, lanes> rows;
    put(rows[0], chosen);
    const std::int64_t later = size - k - 1;
    for (std::int64_t turn = 0; turn < std::min(later, lanes); ++turn) {
      const std::int64_t i = later <= lanes ? k + 1 + turn : static_cast<std::int64_t>(rows.data()[turn]);
      const Mask mask = later <= lanes ? hn::Eq(chosen, all(static_cast<double>(i)))
                                       : hn::Eq(hn::Iota(D{}, 0), all(static_cast<double>(turn)));
      swap_rows_where(mask, a, i, k, size);
      swap_rows_where(mask, b, i, k, columns);
    }
  }

  // Crout's order: a column of L, and then a row of U.
  static LaneSet lu(const Writable& matrix, std::int64_t size, const Writable& b, std::int64_t columns) {
    const Writable a = matrix;
    const Readable done = linalg::readable(a);
    Mask failed = nowhere();
    for (std::int64_t k = 0; k < size; ++k) {
      reduce(a.from(k, k), size - k, done.from(k, 0), done.from(0, k), k, Keep{});
      swap_in_pivots(a, size, b, columns, k);
      // As Solve::is_lost.
      const Vector pivot = get(a(k, k));
      Vector cancelled = all(0);
      for (std::int64_t p = 0; p < k; ++p) cancelled = hn::Add(cancelled, hn::Abs(hn::Mul(get(a(k, p)), get(a(p, k)))));
      const Vector rounding = hn::Mul(all(static_cast<double>(size) * epsilon), cancelled);
      failed = hn::Or(failed, hn::And(hn::Lt(cancelled, all(infinite)), hn::Le(hn::Abs(pivot), rounding)));
      for (std::int64_t i = k + 1; i < size; ++i) put(a(i, k), hn::Div(get(a(i, k)), pivot));
      reduce(a.from(k, k + 1).transposed(), size - k - 1, done.from(0, k + 1).transposed(),
             done.from(k, 0).transposed(), k, Keep{});
    }
    return set_of(failed);
  }

  // One step of Jacobi's method, for p < q: the rotation that clears a[q, p]. It changes nothing in a lane where that
  // is negligible already, and is false if that holds in all.
  static HWY_INLINE bool rotate_away(Writable a, std::int64_t size, Writable vectors, std::int64_t p, std::int64_t q) {
    const Vector first = get(a(p, p)), second = get(a(q, q)), between = get(a(q, p));
    const Mask turns =
        hn::Lt(hn::Mul(all(epsilon * epsilon / 4), hn::Abs(hn::Mul(first, second))), hn::Mul(between, between));
    if (hn::AllFalse(D{}, turns)) return false;
    const Vector cotangent = hn::Div(hn::Sub(second, first), hn::Add(between, between));  // Of twice the angle.
    const Vector sum = hn::Add(hn::Abs(cotangent), hn::Sqrt(hn::MulAdd(cotangent, cotangent, all(1))));
    const Vector t = hn::IfThenElseZero(turns, hn::Div(hn::CopySign(all(1), cotangent), sum));
    const Vector c = hn::Div(all(1), hn::Sqrt(hn::MulAdd(t, t, all(1)))), s = hn::Mul(t, c);
    put(a(p, p), hn::NegMulAdd(t, between, first));
    put(a(q, q), hn::MulAdd(t, between, second));
    put(a(q, p), hn::IfThenZeroElse(turns, between));
    for (std::int64_t i = 0; i < p; ++i) rotate(a(p, i), a(q, i), c, s);
    for (std::int64_t i = p + 1; i < q; ++i) rotate(a(i, p), a(q, i), c, s);
    for (std::int64_t i = q + 1; i < size; ++i) rotate(a(i, p), a(i, q), c, s);
    for (std::int64_t i = 0; i < size; ++i) rotate(vectors(i, p), vectors(i, q), c, s);
    return true;
  }
  static HWY_INLINE void rotate(double& x, double& y, Vector c, Vector s) {
    const Vector first = get(x), second = get(y);
    put(x, hn::NegMulAdd(s, second, hn::Mul(c, first)));
    put(y, hn::MulAdd(s, first, hn::Mul(c, second)));
  }

  // Divides by the power of two that brings the greatest entry near 1, and gives that; or NaN, if any is not finite.
  static HWY_INLINE Vector normalise(Writable a, std::int64_t size) {
    Vector greatest = all(std::numeric_limits<double>::min()), poison = all(0);
    for (std::int64_t i = 0; i < size; ++i)
      for (std::int64_t j = 0; j < size; ++j) {
        greatest = hn::Max(greatest, hn::Abs(get(a(i, j))));
        poison = hn::Add(poison, hn::Mul(get(a(i, j)), all(0)));
      }
    const Vector scale = hn::Add(hn::And(greatest, all(infinite)), poison);  // Infinity has just the exponent's bits.
    for (std::int64_t i = 0; i < size; ++i)
      for (std::int64_t j = 0; j <= i; ++j) put(a(i, j), hn::Div(get(a(i, j)), scale));
    return scale;
  }

  static HWY_INLINE void sort_and_fix_signs(Writable values, Writable vectors, std::int64_t size, double tie) {
    for (std::int64_t last = 1; last < size; ++last)
      for (std::int64_t j = last; j > 0; --j) {
        const Mask is_less = hn::Lt(get(values(j, 0)), get(values(j - 1, 0)));
        swap_rows_where(is_less, values, j, j - 1, 1);
        swap_rows_where(is_less, vectors.transposed(), j, j - 1, size);
      }
    for (std::int64_t j = 0; j < size; ++j) {
      Vector largest = all(0);
      for (std::int64_t i = 0; i < size; ++i) {
        const Vector entry = get(vectors(i, j));
        largest = hn::IfThenElse(hn::Lt(hn::Abs(largest), hn::Mul(hn::Abs(entry), all(tie))), entry, largest);
      }
      // Adding zero leaves no -0, whose sign could show that another lane had turned.
      const Vector sign = hn::CopySign(all(1), largest);
      for (std::int64_t i = 0; i < size; ++i) put(vectors(i, j), hn::MulAdd(get(vectors(i, j)), sign, all(0)));
    }
  }

  // Jacobi's method has the same steps for every matrix, which the QL method has not.
  static void eigh(const Writable& matrix, std::int64_t size, double* values, const Writable& columns, double tie) {
    constexpr int most_sweeps = 64;
    const Writable a = matrix, vectors = columns;
    const Vector scale = normalise(a, size), zero_or_nan = hn::Mul(scale, all(0));
    for (std::int64_t i = 0; i < size; ++i)
      for (std::int64_t j = 0; j < size; ++j) put(vectors(i, j), hn::Add(all(i == j ? 1 : 0), zero_or_nan));
    bool has_turned = true;
    for (int sweep = 0; sweep < most_sweeps && std::exchange(has_turned, false); ++sweep)
      // Pairs with one sum share no row, so the processor can overlap their long chains of roots and quotients.
      for (std::int64_t sum = 1; sum <= 2 * size - 3; ++sum)
        for (std::int64_t p = std::max<std::int64_t>(0, sum - size + 1); 2 * p < sum; ++p)
          has_turned |= rotate_away(a, size, vectors, p, sum - p);
    for (std::int64_t i = 0; i < size; ++i) put(values[i * lanes], hn::MulAdd(get(a(i, i)), scale, all(0)));
    sort_and_fix_signs({values, lanes}, vectors, size, tie);
  }

  static constexpr linalg::Textbook<T> table() {
    return {lanes, symmetrise, cholesky, cholesky_tangent, cholesky_adjoint, substitute};
  }
};

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
