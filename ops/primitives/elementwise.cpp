#include "ops/primitives/elementwise.hpp"

#include "core/array.hpp"
#include "core/never_destroyed.hpp"
#include "ops/hazards.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

// The tangent of the greater or the lesser of two operands. Ties share equally.
Var if_chosen(const Var& d, const Var& wins, const Var& ties) {
  return where(gate(wins), d, where(gate(ties), d * 0.5, 0));
}

// An infinity that a zero absorbs is dropped, slope and all. A finite value is not, since the zero may yet move.
Var unless_absorbed(const Var& d, const Var& value, const Var& other) {
  if (uniform_value(other).value_or(0) != 0) return d;
  return where(gate((other != 0) | isfinite(value)), d, 0);
}

Var polygamma(Operand order, Operand x) { return apply_function(Fn::polygamma, {*order, *x}); }

Var log_ndtr_derivative(Operand order, Operand x) { return apply_function(Fn::log_ndtr_derivative, {*order, *x}); }

// Clipping changes no value, and keeps 0 times infinity out of the derivatives.
Var normal_density(const Var& a) {
  constexpr int limit = scalar::normal::density_limit;
  return scalar::normal::peak_density * exp(-0.5 * square(clip(a, -limit, limit)));
}

// 1 / sqrt(1 + a^2), scaled so that neither it nor a derivative overflows or underflows on the way. Any scale gives the
// same function, so the scale needs no derivative.
Var inverse_hypotenuse(const Var& a) {
  const Var scale = 1 / maximum(abs(emit(StopGradient{}, {a})), 1);
  return scale * rsqrt(square(scale) + square(where(gate(scale == 0), 1, a * scale)));
}

// The plain form cancels near 1, and the slope of the factored one cancels near 0.
Var one_minus_square(const Var& a) { return where(gate(square(a) < 0.25), 1 - square(a), (1 - a) * (1 + a)); }

// exp(a) / (exp(a) + exp(b)). Equal infinities have no difference, and what is masked has no share.
Var share_of_exps(const Var& a, const Var& b) {
  return where(gate(a == -infinity), 0, times_sigmoid(1, where(gate((a == infinity) & (b == infinity)), 0, a - b)));
}

Var tangent_through(Fn fn, std::size_t operand, const Vars& x, const Var& y, const Var& d) {
  using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::sqrt2;
  const Var &a = x.front(), &b = x.back(), zero;
  // NOLINTBEGIN(bugprone-branch-clone,misc-redundant-expression): rows may have the same tangents.
  switch (fn) {
#define SCALAR(name, arity, domain, algebra, value, through_a, through_b) \
  case Fn::name: return operand == 0 ? Var(through_a) : Var(through_b);
#include "ops/scalar/scalar_functions.inc"
#undef SCALAR
  }
  // NOLINTEND(bugprone-branch-clone,misc-redundant-expression)
  return {};
}

void require_alike(const Var& a, const Var& b) {
  if (type_of(a) != type_of(b)) require_type(b, type_of(a), "each operand");
}

bool is_bounded(Fn fn, VarSpan x) {
  if (fn == Fn::times_sigmoid) return made_by<Full>(x[0]) != nullptr;
  if (fn == Fn::exp)
    return made_by<Softmax>(x[0]) != nullptr && made_by<Softmax>(x[0])->form == SoftmaxForm::log_softmax;
  return fn == Fn::tanh || fn == Fn::sigmoid || fn == Fn::erf || fn == Fn::erfc || fn == Fn::ndtr || fn == Fn::atan ||
         fn == Fn::sign;
}

// Whether it can be infinite or NaN at finite operands of an ordinary size.
bool has_pole(HazardSearch& search, Fn fn, VarSpan x) {
  switch (fn) {
    case Fn::divide: return !search.is_nonzero(x[1]);
    case Fn::sqrt: return search.sign_of(x[0]) == Sign::unknown;
    case Fn::rsqrt:
    case Fn::log:
    case Fn::log2: return search.sign_of(x[0]) != Sign::positive;
    case Fn::exp:
    case Fn::expm1:
    case Fn::sinh:
    case Fn::cosh:
    case Fn::pow:
    case Fn::log1p:
    case Fn::asin:
    case Fn::acos:
    case Fn::acosh:
    case Fn::atanh:
    case Fn::erfinv:
    case Fn::ndtri:
    case Fn::lgamma:
    case Fn::polygamma:
    case Fn::mod:
    case Fn::floor_divide: return true;
    default: return false;
  }
}

}  // namespace

Traits Apply::traits() const {
  const Algebra algebra = info_of(fn).algebra;
  const Domain domain = info_of(fn).domain;
  // What is defined on integers too takes an instruction or a few, but for a power or a hash.
  const bool is_arithmetic =
      domain == Domain::real ? algebra != Algebra::plain : domain != Domain::key && fn != Fn::pow;
  return {.elementwise = true,
          .commutative = algebra == Algebra::symmetric || algebra == Algebra::sum || algebra == Algebra::product,
          .cheap = is_arithmetic,
          .reads_result = true};
}

Type Apply::infer(const Vars& x) const {
  const Domain domain = info_of(fn).domain;
  if (!accepts(domain, x[0].dtype())) fail<TypeError>("{} does not exist for {}", name(), name_of(x[0].dtype()));
  require_alike(x.front(), x.back());
  return {domain == Domain::test ? boolean : x[0].dtype(), x[0].shape()};
}

void Apply::reference(const Tensors& x, const Tensor& y) const {
  const Tensor a = x.front().clone(), b = x.back().clone();
  with_type(a.dtype(), [&]<class T>(T) {
    const T *left = a.data<T>().data(), *right = b.data<T>().data();
    std::byte* out = array_of(y).data;
    const std::int64_t count = y.size();
    with_function(fn, [&]<Fn F>() {
      if constexpr (accepts(info_of(F).domain, detail::dtype_for<T>()))
        for (std::int64_t i = 0; i < count; ++i)
          reinterpret_cast<scalar::Result<F, T>*>(out)[i] = scalar::Formula<F>::of(left[i], right[i]);
    });
  });
}

Var Apply::jvp(const Jvp& given) const {
  const Vars& dx = given.dx;
  if (fn == Fn::subtract && is_set(dx[0]) && is_set(dx[1])) return dx[0] - dx[1];
  Var total;
  for (std::size_t i = 0; i < dx.size(); ++i) {
    if (!is_set(dx[i])) continue;
    const Var d = fn == Fn::absorbing_multiply ? unless_absorbed(dx[i], given.x[i], given.x[1 - i]) : dx[i];
    total = sum_of(total, tangent_through(fn, i, given.x, given.y[0], d));
  }
  return total;
}

// The Jacobian is diagonal, so a cotangent goes back the way that a tangent came.
Vars Apply::transpose(const Transposing& given) const {
  const Algebra algebra = info_of(fn).algebra;
  if (algebra == Algebra::product) sole_linear_operand(given, name());
  if (algebra == Algebra::plain || algebra == Algebra::symmetric || (algebra == Algebra::quotient && given.linear[1]))
    fail_not_linear(name());
  Vars cotangents(given.x.size());
  for (std::size_t i = 0; i < cotangents.size(); ++i)
    if (given.linear[i]) cotangents[i] = tangent_through(fn, i, given.x, {}, given.cotangents[0]);
  return cotangents;
}

std::optional<Hazard> Apply::hazard(HazardSearch& search, VarSpan x) const {
  if (is_bounded(fn, x)) return Hazard::remote;
  if (has_pole(search, fn, x)) return Hazard::singular;
  return std::nullopt;
}

Sign Apply::sign_of_result(HazardSearch& search, VarSpan x) const {
  switch (fn) {
    case Fn::square:
    case Fn::abs:
    case Fn::relu:
    case Fn::exp: return Sign::nonnegative;
    case Fn::sqrt: return search.sign_of(x[0]);
    case Fn::maximum: return made_by<Full>(x[1]) != nullptr ? search.sign_of(x[1]) : search.sign_of(x[0]);
    case Fn::minimum:
    case Fn::multiply:
    case Fn::divide: return std::min(search.sign_of(x[0]), search.sign_of(x[1]));
    case Fn::add: {
      const Sign left = search.sign_of(x[0]), right = search.sign_of(x[1]);
      return std::min(left, right) == Sign::unknown ? Sign::unknown : std::max(left, right);
    }
    default: return Sign::unknown;
  }
}

KinkRole Apply::kink_role(const Node&) const {
  if (fn == Fn::abs) return KinkRole::kink;
  return fn == Fn::relu || fn == Fn::maximum || fn == Fn::minimum ? KinkRole::corner : KinkRole::none;
}

Type Where::infer(const Vars& x) {
  require_alike(x[1], x[2]);
  require_type(x[0], {boolean, x[1].shape()}, "the condition");
  return type_of(x[1]);
}

void Where::reference(const Tensors& x, const Tensor& y) {
  with_type(y.dtype(), [&]<class T>(T) {
    for_each_index(y.shape(),
                   [&](const Extents& i) { element<T>(y, i) = element<T>(x[element<bool>(x[0], i) ? 1 : 2], i); });
  });
}

Vars Where::transpose(const Transposing& given) {
  if (given.linear[0]) fail_not_linear("the condition of where");
  const Var& cotangent = given.cotangents[0];
  return {Var(), given.linear[1] ? where(given.x[0], cotangent, 0) : Var(),
          given.linear[2] ? where(given.x[0], 0, cotangent) : Var()};
}

void Cast::reference(const Tensors& x, const Tensor& y) const { copy_elements(y, x[0].astype(dtype)); }

Var Cast::transpose(const Transposing& given) const {
  if (!is_float(dtype) || !is_float(given.x[0].dtype())) fail_not_linear("a cast to an integer or boolean");
  return as_dtype(given.cotangents[0], given.x[0].dtype());
}

Var apply_function(Fn fn, const Vars& operands) {
  const bool real = info_of(fn).domain == Domain::real;
  const Type type{common_dtype(operands, real), broadcast_shapes(operands.front().shape(), operands.back().shape())};
  const bool all_weak = std::ranges::all_of(operands, is_weak);
  Vars alike = all_weak ? promoted(operands, real) : operands;
  for (Var& x : alike) x = all_weak ? expanded(x, type.shape) : promoted_to(x, type);

  // Large graphs are mostly these, so each function has one Op.
  static const NeverDestroyed ops([] {
    std::array<OpPtr, scalar_functions.size()> made;
    for (std::size_t i = 0; i < made.size(); ++i) made[i] = make_op(Apply{static_cast<Fn>(i)});
    return made;
  }());
  return output_of(make_node((*ops)[static_cast<std::size_t>(fn)], std::move(alike)));
}

bool Apply::unroll(Unrolling& given) const {
  return given.define(1, [&](const Extents& index) {
    ElementList x;
    for (std::size_t i = 0; i < info_of(fn).arity; ++i) x.push_back(given.at(i, index));
    return given.apply(fn, x);
  });
}

bool Where::unroll(Unrolling& given) {
  return given.define(1, [&](const Extents& index) {
    const ElementList x{given.at(0, index), given.at(1, index), given.at(2, index)};
    return given.select(x[0], x[1], x[2]);
  });
}

bool Cast::unroll(Unrolling& given) const {
  return given.define(1, [&](const Extents& index) { return given.cast(given.at(0, index), dtype); });
}

}  // namespace tenon
