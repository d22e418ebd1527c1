// The loops of the functions in backends/cpu/math.
#include "backends/cpu/interpreter/vector_loops.hpp"
#include "backends/cpu/math/function_list.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpreter/math_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math/further_functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Tag = hn::CappedTag<T, unit>;

template <Fn F, class D>
HWY_INLINE hn::Vec<D> function_of(D d, hn::Vec<D> a, [[maybe_unused]] hn::Vec<D> b) {
#define TENON_UNARY(name) \
  if constexpr (F == Fn::name) return vector_math::name(d, a);
#define TENON_BINARY(name) \
  if constexpr (F == Fn::name) return vector_math::name(d, a, b);
  TENON_UNARY_POLYNOMIALS(TENON_UNARY)
  TENON_BINARY_POLYNOMIALS(TENON_BINARY)
  TENON_REMAINDERS(TENON_BINARY)
}

template <Fn F, class T>
void each_vector(const Source& out, const Source& a, const Source& b, const Source&, std::int64_t rows,
                 std::int64_t columns) {
  const Tag<T> d;
  for (std::int64_t row = 0, a_mask = a.mask, b_mask = b.mask; row < rows; ++row) {
    const T *first = a.row_at<T>(row), *second = b.row_at<T>(row);
    T* y = out.row_at<T>(row);
    for (std::int64_t i = 0; i < columns; i += static_cast<std::int64_t>(Lanes(d)))
      StoreU(function_of<F>(d, LoadU(d, first + (i & a_mask)), LoadU(d, second + (i & b_mask))), d, y + i);
  }
}

template <Fn F, class T>
void on_vectors(std::byte* vectors, std::int64_t count) noexcept {
  const Tag<T> d;
  T *a = reinterpret_cast<T*>(vectors), *b = a + largest_vector_bytes / sizeof(T);
  // What lies beyond the count might take a slower way.
  const auto is_present = FirstN(d, static_cast<std::size_t>(count));
  const auto first = IfThenElse(is_present, LoadU(d, a), Set(d, *a));
  StoreU(target::rare_case<F>(d, first, IfThenElse(is_present, LoadU(d, b), Set(d, *b))), d, a);
}

VectorLoop math_loop(Fn fn, DType dtype) {
#define TENON_LOOP(name) \
  if (fn == Fn::name) return dtype == f32 ? each_vector<Fn::name, float> : each_vector<Fn::name, double>;
  TENON_UNARY_POLYNOMIALS(TENON_LOOP)
  TENON_BINARY_POLYNOMIALS(TENON_LOOP)
#if HWY_NATIVE_FMA
  TENON_REMAINDERS(TENON_LOOP)
#endif
  return nullptr;
}

// Only the targets that machine code is made for are asked.
RareCase rare_case_of([[maybe_unused]] Fn fn, [[maybe_unused]] DType dtype) {
#if HWY_TARGET <= HWY_AVX2
#define TENON_RARE_CASE(name) \
  if (fn == Fn::name) return dtype == f32 ? on_vectors<Fn::name, float> : on_vectors<Fn::name, double>;
  TENON_RARE_CASES(TENON_RARE_CASE)
#endif
  return nullptr;
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(math_loop);
HWY_EXPORT(rare_case_of);

VectorLoop math_loop(Fn fn, DType dtype) { return HWY_DYNAMIC_DISPATCH(math_loop)(fn, dtype); }
RareCase rare_case_of(Fn fn, DType dtype) { return HWY_DYNAMIC_DISPATCH(rare_case_of)(fn, dtype); }

}  // namespace tenon::cpu
#endif
