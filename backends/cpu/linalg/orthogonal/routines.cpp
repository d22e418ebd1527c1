// The innermost loops of the blocked methods, besides the tiles of their products.
#include "backends/cpu/linalg/orthogonal/routines.hpp"

#include <utility>

#include "ops/primitives/orthogonal/orthogonal.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/orthogonal/routines.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/linalg/orthogonal/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

struct LongLoops : Unblocked<hn::ScalableTag<double>> {
  static_assert(linalg::loop_unit % lanes == 0);
  static constexpr hn::ScalableTag<double> d{};
  static constexpr int at_once = 4;

  static HWY_INLINE double total_of(Vector terms) { return hn::GetLane(hn::SumOfLanes(d, terms)); }
  static HWY_INLINE Vector up_to(const double* from, std::int64_t count) {
    return count >= lanes ? get(*from) : partial_vector::load(d, from, count);
  }

  static double dot(const double* x, const double* y, std::int64_t count) {
    Vector sums[at_once];
    TENON_UNROLLED for (Vector& sum : sums) sum = all(0);
    std::int64_t i = 0;
    for (; i + at_once * lanes <= count; i += at_once * lanes) {
      TENON_UNROLLED for (int p = 0; p < at_once; ++p) sums[p] =
          hn::MulAdd(get(x[i + p * lanes]), get(y[i + p * lanes]), sums[p]);
    }
    for (; i < count; i += lanes) sums[0] = hn::MulAdd(up_to(x + i, count - i), up_to(y + i, count - i), sums[0]);
    return total_of(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }

  static double greatest(const double* x, std::int64_t count) {
    Vector most = all(0), poison = all(0);
    for (std::int64_t i = 0; i < count; i += lanes) {
      const Vector entries = up_to(x + i, count - i);
      most = hn::Max(most, hn::Abs(entries));
      poison = hn::Or(poison, hn::Mul(entries, all(0)));
    }
    return hn::GetLane(hn::MaxOfLanes(d, most)) + total_of(poison);
  }

  static void scale(double* x, std::int64_t count, double factor) {
    for (std::int64_t i = 0; i < count; ++i) x[i] *= factor;
  }

  template <int Rows>
  static HWY_INLINE void reflect_some(const double* v, Writable z, std::int64_t length) {
    Vector dots[Rows];
    TENON_UNROLLED for (Vector& sum : dots) sum = all(0);
    for (std::int64_t j = 0; j < length; j += lanes) {
      const Vector along = get(v[j]);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) dots[i] = hn::MulAdd(get(z.data[i * z.row + j]), along, dots[i]);
    }
    TENON_UNROLLED for (Vector& sum : dots) sum = all(total_of(sum));
    for (std::int64_t j = 0; j < length; j += lanes) {
      const Vector along = get(v[j]);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
        double& entries = z.data[i * z.row + j];
        put(entries, hn::NegMulAdd(dots[i], along, get(entries)));
      }
    }
  }

  static void reflect_rows(const double* v, const Writable& z, std::int64_t rows, std::int64_t length) {
    std::int64_t i = 0;
    for (; i + at_once <= rows; i += at_once) reflect_some<at_once>(v, z.from(i, 0), length);
    if (i + 2 <= rows) reflect_some<2>(v, z.from(i, 0), length), i += 2;
    if (i < rows) reflect_some<1>(v, z.from(i, 0), length);
  }

  // The second loop finds the columns in the L1 cache, so a step reads the matrix from memory only once.
  template <int Columns>
  static HWY_INLINE void pass_over(const linalg::BidiagonalPass pass, std::int64_t first, double* image) {
    double* const a = &pass.columns(first, 0);
    const std::int64_t stride = pass.columns.row;
    Vector y_of[Columns], v_of[Columns], dots[Columns];
    TENON_UNROLLED for (int j = 0; j < Columns; ++j) {
      y_of[j] = all(pass.y[first + j]), v_of[j] = all(pass.v[first + j]), dots[j] = all(0);
    }
    for (std::int64_t i = pass.start; i < pass.end; i += lanes) {
      const Vector u = get(pass.u[i]), x = get(pass.x[i]), next_u = get(pass.next_u[i]);
      TENON_UNROLLED for (int j = 0; j < Columns; ++j) {
        const Vector entries = hn::NegMulAdd(u, y_of[j], hn::NegMulAdd(x, v_of[j], get(a[j * stride + i])));
        put(a[j * stride + i], entries);
        dots[j] = hn::MulAdd(entries, next_u, dots[j]);
      }
    }
    Vector top_of[Columns];
    TENON_UNROLLED for (int j = 0; j < Columns; ++j) {
      const double y = pass.y[first + j] = total_of(dots[j]);
      top_of[j] = all(pass.top[first + j] = a[j * stride + pass.step] - pass.next_u[pass.step] * y);
    }
    for (std::int64_t i = pass.start; i < pass.end; i += lanes) {
      Vector sum = get(image[i]);
      TENON_UNROLLED for (int j = 0; j < Columns; ++j) sum = hn::MulAdd(get(a[j * stride + i]), top_of[j], sum);
      put(image[i], sum);
    }
  }

  static void bidiagonal_columns(const linalg::BidiagonalPass& pass, std::int64_t first, std::int64_t last,
                                 double* image) {
    for (; first + at_once <= last; first += at_once) pass_over<at_once>(pass, first, image);
    for (; first < last; ++first) pass_over<1>(pass, first, image);
  }
};

const linalg::OrthogonalRoutines* orthogonal_table() {
  static constexpr linalg::OrthogonalRoutines table{
      LongLoops::dot,          LongLoops::greatest,           LongLoops::scale,
      LongLoops::reflect_rows, LongLoops::bidiagonal_columns, {InLanes::qr, InLanes::svd, InLanes::least_squares}};
  return &table;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(orthogonal_table);

const linalg::OrthogonalRoutines& linalg::orthogonal_routines() { return *HWY_DYNAMIC_DISPATCH(orthogonal_table)(); }

}  // namespace tenon::cpu
#endif
