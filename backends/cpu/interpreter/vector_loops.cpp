// These are the table's scalar formulas, in loops that the compiler vectorises for each instruction set. The functions
// that would call the C library are in math_loops.cpp.
#include "backends/cpu/interpreter/vector_loops.hpp"

#include <tenon/tensor.hpp>

#include "backends/cpu/math/function_list.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpreter/vector_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Beyond the last element of a tile a boolean may be any byte.
template <class T>
using Bytes = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;

template <class T>
HWY_INLINE Bytes<T>* row_of(const Source& array, std::int64_t row) {
  return array.row_at<Bytes<T>>(row);
}

template <class Out, class A, class B, class C, class Formula>
void each_element(const Source& out, const Source& a, const Source& b, const Source& c, std::int64_t rows,
                  std::int64_t columns) {
  const auto compute = [](Bytes<A> u, Bytes<B> v, Bytes<C> w) HWY_ATTR {
    return static_cast<Bytes<Out>>(Formula::of(static_cast<A>(u), static_cast<B>(v), static_cast<C>(w)));
  };
  if (columns == 1) {
    *row_of<Out>(out, 0) = compute(*row_of<A>(a, 0), *row_of<B>(b, 0), *row_of<C>(c, 0));
    return;
  }
  const std::int64_t a_mask = a.mask, b_mask = b.mask, c_mask = c.mask;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* first = row_of<A>(a, row);
    const auto* second = row_of<B>(b, row);
    const auto* third = row_of<C>(c, row);
    auto* y = row_of<Out>(out, row);
    for (std::int64_t i = 0; i < columns; i += unit) {
      const auto* u = first + (i & a_mask);
      const auto* v = second + (i & b_mask);
      const auto* w = third + (i & c_mask);
#pragma omp simd
      for (std::int64_t j = 0; j < unit; ++j) y[i + j] = compute(u[j], v[j], w[j]);
    }
  }
}

template <Fn F>
struct Applying {
  template <class T>
  static HWY_INLINE auto of(T a, T b, T) {
    return scalar::Formula<F>::of(a, b);
  }
};

template <Fn Inner, Fn Outer, bool Swapped>
struct Pairing {
  template <class T>
  static HWY_INLINE T of(T a, T b, T c) {
    const T inner = scalar::Formula<Inner>::of(a, b);
    return Swapped ? scalar::Formula<Outer>::of(c, inner) : scalar::Formula<Outer>::of(inner, c);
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

constexpr bool is_polynomial(Fn fn) {
#define TENON_IS(name) fn == Fn::name ||
  return TENON_UNARY_POLYNOMIALS(TENON_IS) TENON_BINARY_POLYNOMIALS(TENON_IS) false;
}

template <Fn F, class T>
constexpr VectorLoop loop_for() {
  if constexpr (!accepts(info_of(F).domain, tenon::detail::dtype_for<T>()) ||
                (std::floating_point<T> && is_polynomial(F))) {
    return nullptr;
  } else {
    return each_element<scalar::Result<F, T>, T, T, T, Applying<F>>;
  }
}

VectorLoop function_loop(Fn fn, DType dtype) {
  if (const VectorLoop loop = is_float(dtype) ? math_loop(fn, dtype) : nullptr) return loop;
  return with_type(dtype, [&]<class T>(T) { return with_function(fn, []<Fn F>() { return loop_for<F, T>(); }); });
}

template <Fn Inner, class T>
VectorLoop pair_for(Fn outer, bool swapped) {
  if (outer == Fn::add) return each_element<T, T, T, T, Pairing<Inner, Fn::add, false>>;
  if (outer == Fn::multiply) return each_element<T, T, T, T, Pairing<Inner, Fn::multiply, false>>;
  if (outer != Fn::subtract) return nullptr;
  return swapped ? each_element<T, T, T, T, Pairing<Inner, Fn::subtract, true>>
                 : each_element<T, T, T, T, Pairing<Inner, Fn::subtract, false>>;
}

// These functions are so cheap that loading and storing set their pace.
VectorLoop pair_loop(Fn inner, Fn outer, bool swapped, DType dtype) {
  if (!is_float(dtype)) return nullptr;
  return with_float_type(dtype, [&]<class T>(T) -> VectorLoop {
    if (inner == Fn::add) return pair_for<Fn::add, T>(outer, swapped);
    if (inner == Fn::subtract) return pair_for<Fn::subtract, T>(outer, swapped);
    if (inner == Fn::negative) return pair_for<Fn::negative, T>(outer, swapped);
    if (inner == Fn::square) return pair_for<Fn::square, T>(outer, swapped);
    return inner == Fn::multiply ? pair_for<Fn::multiply, T>(outer, swapped) : nullptr;
  });
}

VectorLoop cast_loop(DType to, DType from) {
  return with_type(to, [&]<class To>(To) {
    return with_type(from, []<class T>(T) -> VectorLoop { return each_element<To, T, T, T, Casting<To>>; });
  });
}

VectorLoop where_loop(DType dtype) {
  return with_type(dtype, []<class T>(T) -> VectorLoop { return each_element<T, bool, T, T, Choosing>; });
}

std::int64_t chosen_target() { return HWY_TARGET; }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(function_loop);
HWY_EXPORT(pair_loop);
HWY_EXPORT(cast_loop);
HWY_EXPORT(where_loop);
HWY_EXPORT(chosen_target);

VectorLoop function_loop(Fn fn, DType dtype) { return HWY_DYNAMIC_DISPATCH(function_loop)(fn, dtype); }
VectorLoop pair_loop(Fn inner, Fn outer, bool swapped, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(pair_loop)(inner, outer, swapped, dtype);
}
VectorLoop cast_loop(DType to, DType from) { return HWY_DYNAMIC_DISPATCH(cast_loop)(to, from); }
VectorLoop where_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(where_loop)(dtype); }
std::int64_t chosen_target() { return HWY_DYNAMIC_DISPATCH(chosen_target)(); }

}  // namespace tenon::cpu
#endif
