// The functions of further_functions.inc and their rare cases, compiled for one Highway target.
#if defined(TENON_FURTHER_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_FURTHER_FUNCTIONS_INL
#undef TENON_FURTHER_FUNCTIONS_INL
#else
#define TENON_FURTHER_FUNCTIONS_INL
#endif

#include "backends/cpu/math/vector_math-inl.hpp"
#include "ops/scalar/scalar_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace target {

// Whether any lane may. True is always a safe answer.
template <class D>
HWY_INLINE bool may_equal(D d, hn::Vec<D> x, hn::Vec<D> number) {
  return !AllFalse(d, x == number);
}

// Right in the lanes that are rare, and harmless in the others.
template <Fn F, class D>
HWY_NOINLINE hn::Vec<D> rare_case(D d, hn::Vec<D> a, hn::Vec<D> b);

// `y`, but F's rare case of the operands where `is_rare`.
template <Fn F, class D>
HWY_INLINE hn::Vec<D> or_rare_case(D d, hn::Mask<D> is_rare, hn::Vec<D> y, hn::Vec<D> a, hn::Vec<D> b) {
  return HWY_LIKELY(AllFalse(d, is_rare)) ? y : IfThenElse(is_rare, rare_case<F>(d, a, b), y);
}

}  // namespace target

// clang-format off
#include "backends/cpu/math/further_functions.inc"
#include "backends/cpu/math/far_angles.inc"
#include "backends/cpu/math/rare_gamma.inc"
#include "backends/cpu/math/rare_cases.inc"
// clang-format on

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
