// The methods of the reference code on small matrices, with one in each lane of a vector, as in textbook-inl.hpp.
#if defined(TENON_ORTHOGONAL_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_ORTHOGONAL_LANES_INL
#undef TENON_ORTHOGONAL_LANES_INL
#else
#define TENON_ORTHOGONAL_LANES_INL
#endif

#include "backends/cpu/linalg/orthogonal/routines.hpp"
#include "backends/cpu/linalg/textbook-inl.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

struct InLanes : Unblocked<hn::ScalableTag<double>> {
  static constexpr std::int64_t most_rank = linalg::OrthogonalLanes::most_rank;
  static constexpr hn::ScalableTag<double> d{};

  // Of the first columns of two matrices.
  static HWY_INLINE Vector dot_of(Writable x, Writable y, std::int64_t rows) {
    Vector sum = all(0);
    for (std::int64_t i = 0; i < rows; ++i) sum = hn::MulAdd(get(x(i, 0)), get(y(i, 0)), sum);
    return sum;
  }

  template <class Change>
  static HWY_INLINE void change_each(Writable a, std::int64_t rows, std::int64_t columns, const Change& change) {
    for (std::int64_t i = 0; i < rows; ++i)
      for (std::int64_t j = 0; j < columns; ++j) put(a(i, j), change(get(a(i, j))));
  }
  // Adding zero leaves no -0, whose sign could show that another lane had turned.
  struct Times {
    Vector factor;
    HWY_INLINE Vector operator()(Vector entry) const { return hn::MulAdd(entry, factor, all(0)); }
  };

  // A power of two near the greatest entry, whose inverse is a normal number; or NaN, if any entry is not finite.
  static HWY_INLINE Vector scale_of(Writable a, std::int64_t rows, std::int64_t columns) {
    Vector greatest = all(std::numeric_limits<double>::min()), poison = all(0);
    for (std::int64_t i = 0; i < rows; ++i)
      for (std::int64_t j = 0; j < columns; ++j) {
        greatest = hn::Max(greatest, hn::Abs(get(a(i, j))));
        poison = hn::Or(poison, hn::Mul(get(a(i, j)), all(0)));
      }
    // Infinity has just the exponent's bits.
    return hn::Add(hn::And(hn::Min(greatest, all(0x1p1022)), all(infinite)), poison);
  }

  // Each column z becomes z - weight (v . z) v.
  static HWY_INLINE void reflect(Writable v, Vector weight, Writable z, std::int64_t rows, std::int64_t columns) {
    for (std::int64_t j = 0; j < columns; ++j) {
      const Vector along = hn::Mul(weight, dot_of(v, z.from(0, j), rows));
      for (std::int64_t i = 0; i < rows; ++i) put(z(i, j), hn::NegMulAdd(along, get(v(i, 0)), get(z(i, j))));
    }
  }

  // `r` may be null. `zero` is what empty places get: NaN in a lane that is lost.
  static void factorise(Writable a, std::int64_t rows, std::int64_t columns, Writable q, Writable r, Vector zero) {
    const std::int64_t count = std::min(rows, columns);
    std::array<double, most_rank * lanes> room;
    const Writable weights{room.data(), lanes};
    for (std::int64_t k = 0; k < count; ++k) {
      const Writable v = a.from(k, k);
      const std::int64_t height = rows - k;
      const Vector first = get(*v.data), scale = scale_of(v, height, 1);
      change_each(v, height, 1, Times{hn::Div(all(1), scale)});
      const Vector head = get(*v.data), tail = dot_of(v.from(1, 0), v.from(1, 0), height - 1);
      const Vector length = hn::CopySign(hn::Sqrt(hn::MulAdd(head, head, tail)), head);
      const Mask reflects = hn::Lt(all(0), tail);
      put(*v.data, hn::Add(head, length));
      put(weights(k, 0), hn::IfThenElseZero(reflects, hn::Div(all(1), hn::Mul(length, get(*v.data)))));
      reflect(v, get(weights(k, 0)), v.from(0, 1), height, columns - k - 1);

      const Vector pivot = hn::IfThenElse(reflects, hn::Neg(hn::Mul(length, scale)), first);
      const Vector sign = hn::IfThenElse(hn::Lt(pivot, all(0)), all(-1), all(1));
      for (std::int64_t i = 0; i < rows; ++i) put(q(i, k), i == k ? hn::Add(sign, zero) : zero);
      for (std::int64_t j = 0; r.data != nullptr && j < columns; ++j)
        put(r(k, j), j < k ? zero : hn::MulAdd(j == k ? pivot : get(a(k, j)), sign, zero));
    }
    for (std::int64_t k = count - 1; k >= 0; --k)
      reflect(a.from(k, k), get(weights(k, 0)), q.from(k, k), rows - k, count - k);
  }

  static void qr(const Writable& a, std::int64_t rows, std::int64_t columns, const Writable& q, const Writable& r) {
    factorise(a, rows, columns, q, r, hn::Mul(scale_of(a, rows, columns), all(0)));
  }

  // Makes columns p and q orthogonal. It changes nothing in a lane where they are already, and is false if that holds
  // in all.
  static HWY_INLINE bool turn_pair(Writable a, std::int64_t rows, std::int64_t count, Writable turns, std::int64_t p,
                                   std::int64_t q) {
    Vector pp = all(0), qq = all(0), pq = all(0);
    for (std::int64_t i = 0; i < rows; ++i) {
      const Vector x = get(a(i, p)), y = get(a(i, q));
      pp = hn::MulAdd(x, x, pp), qq = hn::MulAdd(y, y, qq), pq = hn::MulAdd(x, y, pq);
    }
    const Vector rounding = hn::Mul(all(static_cast<double>(rows) * epsilon * epsilon), hn::Mul(pp, qq));
    const Mask is_due =
        hn::And(hn::Lt(rounding, hn::Mul(pq, pq)), hn::Lt(all(Svd::negligible_square), hn::Min(pp, qq)));
    if (hn::AllFalse(d, is_due)) return false;
    const Vector gap = hn::Sub(qq, pp), twice = hn::Add(pq, pq);
    const Vector radius = hn::Sqrt(hn::MulAdd(gap, gap, hn::Mul(twice, twice)));
    const Vector t = hn::IfThenElseZero(is_due, hn::Div(twice, hn::Add(gap, hn::CopySign(radius, gap))));
    const Vector c = hn::Div(all(1), hn::Sqrt(hn::MulAdd(t, t, all(1)))), s = hn::Mul(t, c);
    for (std::int64_t i = 0; i < rows; ++i) rotate(a(i, p), a(i, q), c, s);
    for (std::int64_t i = 0; turns.data != nullptr && i < count; ++i) rotate(turns(i, p), turns(i, q), c, s);
    return true;
  }

  // Jacobi's method on the columns of a tall matrix, which it first divides by the scale that it gives. `turns` may be
  // null.
  static Vector orthogonalise(Writable a, std::int64_t rows, std::int64_t count, Writable turns) {
    const Vector scale = scale_of(a, rows, count);
    change_each(a, rows, count, Times{hn::Div(all(1), scale)});
    for (std::int64_t i = 0; turns.data != nullptr && i < count; ++i)
      for (std::int64_t j = 0; j < count; ++j) put(turns(i, j), hn::MulAdd(scale, all(0), all(i == j ? 1 : 0)));
    bool has_turned = true;
    for (int sweep = 0; sweep < Svd::most_sweeps && std::exchange(has_turned, false); ++sweep)
      // Pairs with one sum share no column, so the processor can overlap them.
      for (std::int64_t sum = 1; sum <= 2 * count - 3; ++sum)
        for (std::int64_t p = std::max<std::int64_t>(0, sum - count + 1); 2 * p < sum; ++p)
          has_turned |= turn_pair(a, rows, count, turns, p, sum - p);
    return scale;
  }

  static void svd(const Writable& matrix, std::int64_t rows, std::int64_t columns, const Writable& u,
                  const Writable& values, const Writable& v, double tie) {
    const bool is_wide = columns > rows, has_vectors = u.data != nullptr;
    const std::int64_t count = std::min(rows, columns), height = std::max(rows, columns);
    const Writable a = is_wide ? matrix.transposed() : matrix, turns = is_wide ? u : v;
    const Vector scale = orthogonalise(a, height, count, turns);
    for (std::int64_t last = 0; last < count; ++last) {
      put(values(last, 0), hn::Mul(hn::Sqrt(dot_of(a.from(0, last), a.from(0, last), height)), scale));
      for (std::int64_t j = last; j > 0; --j) {
        const Mask is_greater = hn::Lt(get(values(j - 1, 0)), get(values(j, 0)));
        swap_rows_where(is_greater, values, j, j - 1, 1);
        if (!has_vectors) continue;
        swap_rows_where(is_greater, a.transposed(), j, j - 1, height);
        swap_rows_where(is_greater, turns.transposed(), j, j - 1, count);
      }
    }
    if (!has_vectors) return;
    factorise(a, height, count, is_wide ? v : u, {}, hn::Mul(scale, all(0)));
    for (std::int64_t j = 0; j < count; ++j) {
      Vector largest = all(0);
      for (std::int64_t i = 0; i < columns; ++i) {
        const Vector entry = get(v(i, j));
        largest = hn::IfThenElse(hn::Lt(hn::Abs(largest), hn::Mul(hn::Abs(entry), all(tie))), entry, largest);
      }
      const Times sign{hn::CopySign(all(1), largest)};
      change_each(u.from(0, j), rows, 1, sign);
      change_each(v.from(0, j), columns, 1, sign);
    }
  }

  // With W = A V for a tall A, its pseudo-inverse is V diag(1 / s^2) W'. A wide one has the transpose of that.
  static void least_squares(const Writable& matrix, std::int64_t rows, std::int64_t columns, const Writable& b,
                            std::int64_t sides, const Writable& x, double cutoff) {
    const bool is_wide = columns > rows;
    const std::int64_t count = std::min(rows, columns), height = std::max(rows, columns);
    std::array<double, most_rank*(most_rank + 1) * lanes> room;
    const Writable w = is_wide ? matrix.transposed() : matrix, squares{room.data(), lanes};
    const Writable turns{&squares(count, 0), count * lanes, lanes};
    const Vector scale = orthogonalise(w, height, count, turns);
    Vector greatest = all(0);
    for (std::int64_t j = 0; j < count; ++j) {
      put(squares(j, 0), dot_of(w.from(0, j), w.from(0, j), height));
      greatest = hn::Max(greatest, get(squares(j, 0)));
    }
    const Vector least = hn::Max(hn::Mul(greatest, all(cutoff * cutoff)), all(Svd::negligible_square));
    const Writable from = is_wide ? turns : w, to = is_wide ? w : turns;
    for (std::int64_t side = 0; side < sides; ++side) {
      for (std::int64_t i = 0; i < columns; ++i) put(x(i, side), all(0));
      for (std::int64_t j = 0; j < count; ++j) {
        const Vector divisor = hn::IfThenElse(hn::Lt(least, get(squares(j, 0))), get(squares(j, 0)), all(infinite));
        const Vector along = hn::Div(dot_of(from.from(0, j), b.from(0, side), rows), divisor);
        for (std::int64_t i = 0; i < columns; ++i) put(x(i, side), hn::MulAdd(along, get(to(i, j)), get(x(i, side))));
      }
    }
    change_each(x, columns, sides, Times{hn::Div(all(1), scale)});
  }
};

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
