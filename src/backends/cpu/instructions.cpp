// Most instructions are the table's scalar formula in a loop that the compiler vectorises for each instruction set.
// The functions that would call the C library instead have Highway bodies.
#include "backends/cpu/instructions.hpp"

#include <tenon/tensor.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/instructions.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Beyond the last element of a tile a boolean may be any byte.
template <class T>
using Bytes = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;

template <class Out, class A, class B, class C, class Formula>
void each_element(std::byte* out, const Source& a, const Source& b, const Source& c, std::int64_t count) {
  const auto* first = reinterpret_cast<const Bytes<A>*>(a.data);
  const auto* second = reinterpret_cast<const Bytes<B>*>(b.data);
  const auto* third = reinterpret_cast<const Bytes<C>*>(c.data);
  auto* y = reinterpret_cast<Bytes<Out>*>(out);
  const auto compute = [](Bytes<A> u, Bytes<B> v, Bytes<C> w) HWY_ATTR {
    return static_cast<Bytes<Out>>(Formula::of(static_cast<A>(u), static_cast<B>(v), static_cast<C>(w)));
  };
  if (count == 1) {
    *y = compute(*first, *second, *third);
    return;
  }
  for (std::int64_t i = 0, a_mask = a.mask, b_mask = b.mask, c_mask = c.mask; i < count; i += unit) {
    const auto* u = first + (i & a_mask);
    const auto* v = second + (i & b_mask);
    const auto* w = third + (i & c_mask);
#pragma omp simd
    for (std::int64_t j = 0; j < unit; ++j) y[i + j] = compute(u[j], v[j], w[j]);
  }
}

template <Fn F>
struct Applying {
  template <class T>
  static HWY_INLINE auto of(T a, T b, T) {
    return scalar::Formula<F>::of(a, b);
  }
};

template <class To>
struct Casting {
  template <class T>
  static HWY_INLINE To of(T a, T, T) {
    return convert<To>(a);
  }
};

struct Choosing {
  template <class T>
  static HWY_INLINE T of(bool condition, T then, T otherwise) {
    return condition ? then : otherwise;
  }
};

template <Fn F>
struct VectorBody;
#define VECTOR_MATH(name)                                \
  template <>                                            \
  struct VectorBody<Fn::name> {                          \
    template <class D>                                   \
    static HWY_INLINE hn::Vec<D> of(D d, hn::Vec<D> x) { \
      return vector_math::name(d, x);                    \
    }                                                    \
  };
// clang-format off
VECTOR_MATH(exp) VECTOR_MATH(expm1) VECTOR_MATH(log) VECTOR_MATH(log1p) VECTOR_MATH(log2) VECTOR_MATH(sin)
VECTOR_MATH(cos) VECTOR_MATH(tanh) VECTOR_MATH(erf) VECTOR_MATH(erfc) VECTOR_MATH(sigmoid) VECTOR_MATH(softplus)
VECTOR_MATH(gelu) VECTOR_MATH(silu)
#undef VECTOR_MATH
    // clang-format on

    template <Fn F, class T>
    void each_vector(std::byte* out, const Source& a, const Source&, const Source&, std::int64_t count) {
  const hn::CappedTag<T, unit> d;
  const auto* x = reinterpret_cast<const T*>(a.data);
  for (std::int64_t i = 0, mask = a.mask; i < count; i += static_cast<std::int64_t>(Lanes(d)))
    StoreU(VectorBody<F>::of(d, LoadU(d, x + (i & mask))), d, reinterpret_cast<T*>(out) + i);
}

template <Fn F, class T>
constexpr Instruction instruction_for() {
  if constexpr (!accepts(info_of(F).domain, tenon::detail::dtype_for<T>())) {
    return nullptr;
  } else if constexpr (requires { sizeof(VectorBody<F>); }) {
    return each_vector<F, T>;
  } else {
    return each_element<scalar::Result<F, T>, T, T, T, Applying<F>>;
  }
}

Instruction function_instruction(Fn fn, DType dtype) {
  return with_type(dtype,
                   [&]<class T>(T) { return with_function(fn, []<Fn F>() { return instruction_for<F, T>(); }); });
}

Instruction cast_instruction(DType to, DType from) {
  return with_type(to, [&]<class To>(To) {
    return with_type(from, []<class T>(T) -> Instruction { return each_element<To, T, T, T, Casting<To>>; });
  });
}

Instruction where_instruction(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Instruction { return each_element<T, bool, T, T, Choosing>; });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(function_instruction);
HWY_EXPORT(cast_instruction);
HWY_EXPORT(where_instruction);

Instruction function_instruction(Fn fn, DType dtype) { return HWY_DYNAMIC_DISPATCH(function_instruction)(fn, dtype); }
Instruction cast_instruction(DType to, DType from) { return HWY_DYNAMIC_DISPATCH(cast_instruction)(to, from); }
Instruction where_instruction(DType dtype) { return HWY_DYNAMIC_DISPATCH(where_instruction)(dtype); }

}  // namespace tenon::cpu
#endif
