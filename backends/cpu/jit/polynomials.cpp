// Runs the functions of backends/cpu/math on vectors that emit an instruction for each operation. They are
// written in Highway's words, so this file gives those words their meaning, and keeps their spelling.
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/jit/emitter.hpp"
#include "backends/cpu/math/function_list.hpp"
#include "backends/cpu/math/vector_math_constants.hpp"
#include "ops/scalar/normal_fits.hpp"

namespace tenon::cpu::jit {
namespace {

// NOLINTBEGIN(readability-identifier-naming)
namespace hn {

template <class T>
struct Tag {
  using Element = T;
  Emitter* e;
};

// Floats, their bits and masks alike: the Vector knows which it is.
struct Emitted {
  Emitter* e = nullptr;
  Vector vector;

  Emitted with(const Vector& other) const { return {e, other}; }
  Emitted op(BySize ids, const Emitted& other) const { return with(e->op(ids, {vector, other.vector})); }
  Emitted multiply_add(BySize ids, const Emitted& b, const Emitted& c) const {
    return with(e->multiply_add(ids, vector, b.vector, c.vector));
  }
  Emitted apply(Fn fn, const Emitted& other) const { return with(jit::apply(*e, fn, vector, other.vector)); }
  Emitted as(DType dtype) const { return with(vector.as(dtype)); }
  Emitted number(double value) const { return with(e->number(vector.dtype, value)); }
};

template <class D>
using Vec = Emitted;
template <class D>
using TFromD = typename D::Element;

template <class T>
Emitted Set(Tag<T> d, double value) {
  return {d.e, d.e->number(detail::dtype_for<T>(), value)};
}
template <class T>
Emitted Zero(Tag<T> d) {
  return Set(d, 0);
}
template <class T>
Emitted SignBit(Tag<T> d) {
  return Set(d, -0.0);
}
template <class T>
Emitted BitCast(Tag<T>, const Emitted& x) {
  return x.as(detail::dtype_for<T>());
}
template <class T>
Emitted NaN(Tag<T> d) {
  return {d.e, d.e->constant(detail::dtype_for<T>(), ~ir::Word{0} >> (65 - 8 * sizeof(T)))};
}
template <class T>
Emitted RebindMask(Tag<T>, const Emitted& mask) {
  return mask;
}

Emitted operator+(const Emitted& a, const Emitted& b) { return a.apply(Fn::add, b); }
Emitted operator-(const Emitted& a, const Emitted& b) { return a.apply(Fn::subtract, b); }
Emitted operator*(const Emitted& a, const Emitted& b) { return a.apply(Fn::multiply, b); }
Emitted operator/(const Emitted& a, const Emitted& b) { return a.apply(Fn::divide, b); }
Emitted operator<(const Emitted& a, const Emitted& b) { return a.apply(Fn::less, b); }
Emitted operator>(const Emitted& a, const Emitted& b) { return b < a; }
Emitted operator==(const Emitted& a, const Emitted& b) { return a.apply(Fn::equal, b); }
Emitted Abs(const Emitted& x) { return x.apply(Fn::abs, x); }
Emitted Neg(const Emitted& x) { return x.apply(Fn::negative, x); }
Emitted Sqrt(const Emitted& x) { return x.apply(Fn::sqrt, x); }
Emitted ApproximateReciprocalSqrt(const Emitted& x) {
  const asmjit::InstId id = x.e->is_avx512 ? Inst::kIdVrsqrt14ps : Inst::kIdVrsqrtps;
  return x.with(x.e->op({id, id}, {x.vector}));
}
Emitted Floor(const Emitted& x) { return x.apply(Fn::floor, x); }
Emitted Min(const Emitted& a, const Emitted& b) { return a.op({Inst::kIdVminps, Inst::kIdVminpd}, b); }
Emitted Max(const Emitted& a, const Emitted& b) { return a.op({Inst::kIdVmaxps, Inst::kIdVmaxpd}, b); }

Emitted MulAdd(const Emitted& a, const Emitted& b, const Emitted& c) {
  return a.multiply_add({Inst::kIdVfmadd213ps, Inst::kIdVfmadd213pd}, b, c);
}
Emitted MulSub(const Emitted& a, const Emitted& b, const Emitted& c) {
  return a.multiply_add({Inst::kIdVfmsub213ps, Inst::kIdVfmsub213pd}, b, c);
}
Emitted NegMulAdd(const Emitted& a, const Emitted& b, const Emitted& c) {
  return a.multiply_add({Inst::kIdVfnmadd213ps, Inst::kIdVfnmadd213pd}, b, c);
}
Emitted NegMulSub(const Emitted& a, const Emitted& b, const Emitted& c) {
  return a.multiply_add({Inst::kIdVfnmsub213ps, Inst::kIdVfnmsub213pd}, b, c);
}

Emitted And(const Emitted& a, const Emitted& b) { return a.with(a.e->both(a.vector, b.vector)); }
Emitted Or(const Emitted& a, const Emitted& b) { return a.with(a.e->either(a.vector, b.vector)); }
Emitted Xor(const Emitted& a, const Emitted& b) { return a.with(a.e->differing(a.vector, b.vector)); }
Emitted AndNot(const Emitted& a, const Emitted& b) { return a.with(a.e->second_only(a.vector, b.vector)); }
Emitted Not(const Emitted& mask) { return Xor(mask, mask.with(mask.e->constant(boolean, 1))); }
Emitted TestBit(const Emitted& x, const Emitted& bit) { return And(x, bit) == bit; }
Emitted CopySignToAbs(const Emitted& magnitude, const Emitted& sign) {
  return Or(magnitude, And(sign, sign.number(-0.0)));
}
Emitted CopySign(const Emitted& magnitude, const Emitted& sign) { return CopySignToAbs(Abs(magnitude), sign); }
template <int Bits>
Emitted ShiftLeft(const Emitted& x) {
  return x.with(x.e->op({Inst::kIdVpslld, Inst::kIdVpsllq}, {x.vector}, Bits));
}
template <int Bits>
Emitted ShiftRight(const Emitted& x) {
  return x.with(x.e->op({Inst::kIdVpsrld, Inst::kIdVpsrlq}, {x.vector}, Bits));
}

Emitted IfThenElse(const Emitted& condition, const Emitted& then, const Emitted& otherwise) {
  return then.with(then.e->select(condition.vector, then.vector, otherwise.vector));
}
Emitted IfThenElseZero(const Emitted& condition, const Emitted& then) {
  return IfThenElse(condition, then, then.number(0));
}

}  // namespace hn
// NOLINTEND(readability-identifier-naming)

// vector_math-inl.hpp or further_functions-inl.hpp says what each of these is for.
namespace target {

using hn::Emitted;

constexpr bool is_x86 = true, has_fma = true;

// Becomes whichever tag it is assigned to.
struct AnyTag {
  Emitter* e;
  template <class T>
  operator hn::Tag<T>() const {  // NOLINT(google-explicit-constructor)
    return {e};
  }
};
AnyTag tag_of(const Emitted& x) { return {x.e}; }

Emitted bits_of(const Emitted& x) { return x.as(x.vector.element_bytes == 4 ? i32 : i64); }

template <class T>
Emitted unsigned_number(hn::Tag<T> d, std::uint64_t value) {
  return {d.e, d.e->constant(sizeof(T) == 4 ? i32 : i64, value)};
}

template <class T, std::size_t Terms>
Emitted polynomial(hn::Tag<T> d, const Emitted& x, const std::array<T, Terms>& coefficients) {
  return x.with(d.e->polynomial(x.vector, std::vector<double>(coefficients.begin(), coefficients.end())));
}

template <class D>
bool surely_all(D, const Emitted&) {
  return false;
}

template <class D>
bool estimates_14_bits(D d) {
  return d.e->is_avx512;
}

template <class D>
bool can_scale(D d) {
  return d.e->is_avx512;
}
Emitted scaled(const Emitted& y, const Emitted& n) { return y.op({Inst::kIdVscalefps, Inst::kIdVscalefpd}, n); }

template <class D>
bool may_equal(D, const Emitted& x, const Emitted& number) {
  using T = hn::TFromD<D>;
  const auto value_of = [](ir::Word word) {
    return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 4, std::uint32_t, ir::Word>>(word));
  };
  return !x.vector.known || !number.vector.known || value_of(*x.vector.known) == value_of(*number.vector.known);
}

template <Fn F, class D>
Emitted or_rare_case(D d, const Emitted& is_rare, const Emitted& y, const Emitted& a, const Emitted& b) {
  return y.with(
      d.e->select_rarely(is_rare.vector, [&] { return d.e->call_rare_case(F, a.vector, b.vector); }, y.vector));
}

}  // namespace target

#define TENON_VECTOR_INLINE inline
// clang-format off
#include "backends/cpu/math/polynomials.inc"
#include "backends/cpu/math/further_functions.inc"
// clang-format on

template <class T>
Vector polynomial_in(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  const hn::Tag<T> d{&e};
  switch (fn) {
#define TENON_UNARY(name) \
  case Fn::name: return vector_math::name(d, {&e, a}).vector;
#define TENON_BINARY(name) \
  case Fn::name: return vector_math::name(d, {&e, a}, {&e, b}).vector;
    TENON_UNARY_POLYNOMIALS(TENON_UNARY)
    TENON_BINARY_POLYNOMIALS(TENON_BINARY)
    TENON_REMAINDERS(TENON_BINARY)
    default: return e.call(function_loop(fn, a.dtype), a, b);
  }
}

}  // namespace

Vector polynomial(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  return a.dtype == f32 ? polynomial_in<float>(e, fn, a, b) : polynomial_in<double>(e, fn, a, b);
}

}  // namespace tenon::cpu::jit
