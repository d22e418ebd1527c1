#include "backends/c/formulas.hpp"

#include "backends/c/normal_formulas.hpp"
#include "core/never_destroyed.hpp"
#include "graph/site.hpp"

namespace tenon::c99 {
namespace {

// Steps up to where the asymptotic series is exact, and sums that. Of order a, at b >= 0.
constexpr std::string_view positive_polygamma = R"(
  static const $T bernoulli[8] = {1.0$f / 6, -1.0$f / 30, 1.0$f / 42, -1.0$f / 30, 5.0$f / 66, -691.0$f / 2730, 7.0$f / 6, -3617.0$f / 510};
  $T sum = 0;
  for (; b < 16 + a; b += 1) sum += pow$f(b, -a - 1);
  sum += (a == 0 ? -log$f(b) : pow$f(b, -a) / a) + pow$f(b, -a - 1) / 2;
  $T factor = (a + 1) / 2 * pow$f(b, -a - 2), place = 2;
  for (int i = 0; i < 8; ++i, place += 2) {
    sum += bernoulli[i] * factor;
    factor *= (a + place) * (a + place + 1) / ((place + 1) * (place + 2) * b * b);
  }
  for ($T k = 2; k <= a; k += 1) sum *= k;
  return fmod$f(a, 2) == 0 ? -sum : sum;)";

// By reflection. Its term in cot has a period of 1, so the same formula gives that from the fraction of b.
constexpr std::string_view polygamma = R"(
  if (!(a >= 0 && a <= 170) || b != b) return ($T)NAN;
  if (b >= 0) return $positive_polygamma(a, b);
  const $T sign = fmod$f(a, 2) == 0 ? 1 : -1, whole = floor$f(b);
  const $T periodic = $positive_polygamma(a, b - whole) - sign * $positive_polygamma(a, whole + 1 - b);
  return sign * $positive_polygamma(a, 1 - b) + periodic;)";

constexpr std::string_view threefry = R"(
  static const uint8_t rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t low = (uint32_t)a, high = (uint32_t)((uint64_t)a >> 32), keys[3] = {low, high, low ^ high ^ 0x1BD11BDAu};
  uint32_t x = (uint32_t)b + low, y = (uint32_t)((uint64_t)b >> 32) + high;
  for (uint32_t group = 1; group <= 5; ++group) {
    for (uint32_t i = 0; i < 4; ++i) {
      const unsigned bits = rotations[(4 * (group - 1) + i) % 8];
      x += y;
      y = (y << bits | y >> (32 - bits)) ^ x;
    }
    x += keys[group % 3];
    y += keys[(group + 1) % 3] + group;
  }
  return (int64_t)((uint64_t)y << 32 | x);)";

// The exp and tanh of <math.h> take one element at a time, and would be most of a small network's time. These have no
// branch, so loops over them vectorise. They choose by the bits of a number, since a compiler turns a choice between
// floats into a branch. Both write their argument as  n ln 2 + r,  where r is small enough for a short series.
constexpr std::string_view single_exp = R"(
  const float x = copysignf($capped_magnitude(a, 105), a);
  const int32_t n = (int32_t)(x * 1.442695f + 200.5f) - 200;
  const float fraction = 1 + $expm1_of_rest(x, (float)n);
  return $keeping_nan(a, fraction * $two_to_the(n / 2) * $two_to_the(n - n / 2));)";

constexpr std::string_view single_tanh = R"(
  const float x = 2 * $capped_magnitude(a, 10);
  const int32_t n = (int32_t)(x * 1.442695f + 0.5f);
  const float scale = $two_to_the(n), growth = scale * $expm1_of_rest(x, (float)n) + (scale - 1);
  return $keeping_nan(a, copysignf(growth / (growth + 2), a));)";

std::vector<Part> parts_in(DType dtype) {
  std::vector<Part> parts{
      Part{"positive_polygamma", "$T $name($T a, $T b)", std::string(positive_polygamma)},
      Part{"bits_of", "int32_t $name(float a)", "int32_t bits;\nmemcpy(&bits, &a, sizeof a);\nreturn bits;"},
      Part{"from_bits", "float $name(int32_t bits)", "float a;\nmemcpy(&a, &bits, sizeof a);\nreturn a;"},
      Part{"two_to_the", "float $name(int32_t n)", "return $from_bits((n + 127) << 23);"},
      Part{"capped_magnitude", "float $name(float a, float cap)", R"(
      const int32_t own = $bits_of(fabsf(a)), most = $bits_of(cap);
      return $from_bits(own < most ? own : most);)"},
      Part{"keeping_nan", "float $name(float argument, float result)",
           "return $from_bits($bits_of(result) | (-(int32_t)(argument != argument) & 0x7FC00000));"},
      // ln 2 is in two parts, of which the first has an exact product with n.
      Part{"expm1_of_rest", "float $name(float x, float n)", R"(
      const float r = x - n * 0.693359375f + n * 2.12194440e-4f, square = r * r;
      const float high = 1.0f / 24 + r * (1.0f / 120) + square * (1.0f / 720 + r * (1.0f / 5040));
      return r + square * (0.5f + r * (1.0f / 6) + square * high);)"},
  };
  std::ranges::move(normal_parts(dtype), std::back_inserter(parts));
  return parts;
}

std::string_view float_formula(Fn fn) {
  switch (fn) {
    case Fn::add: return "$a + $b";
    case Fn::subtract: return "$a - $b";
    case Fn::negative: return "-$a";
    case Fn::multiply: return "$a * $b";
    case Fn::divide: return "$a / $b";
    case Fn::absorbing_multiply: return "return a == 0 || b == 0 ? 0 : a * b;";
    case Fn::floor_divide:
      return R"(
        if (b == 0) return a / b;
        const $T rest = fmod$f(a, b), whole = nearbyint$f((a - rest) / b);
        const $T floored = rest != 0 && (rest < 0) != (b < 0) ? whole - 1 : whole;
        return floored == 0 ? copysign$f(0, a / b) : floored;)";
    case Fn::mod:
      return R"(
        const $T rest = fmod$f(a, b);
        if (rest == 0) return copysign$f(0, b);
        return (rest < 0) != (b < 0) ? rest + b : rest;)";
    case Fn::maximum: return "return ((a > b) | (a != a)) ? a : b;";
    case Fn::minimum: return "return ((a < b) | (a != a)) ? a : b;";
    case Fn::less: return "$a < $b";
    case Fn::less_equal: return "$a <= $b";
    case Fn::equal: return "$a == $b";
    case Fn::not_equal: return "$a != $b";
    case Fn::abs: return "fabs$f($a)";
    case Fn::sign: return "return a > 0 ? 1 : a < 0 ? -1 : a;";
    case Fn::round: return "nearbyint$f($a)";
    case Fn::relu: return "return a <= 0 ? 0 : a;";
    case Fn::square: return "$a * $a";
    case Fn::rsqrt: return "1 / sqrt$f($a)";
    // Newlib, the usual C library of a Cortex-M, gives 1 for pow(-1, NaN).
    case Fn::pow: return "return b != b && a != 1 ? b : pow$f(a, b);";
    case Fn::logaddexp:
      return R"(
        if (a == b) return a + 0.6931471805599453$f;
        return (a > b ? a : b) + log1p$f($exp(-fabs$f(a - b)));)";
    case Fn::polygamma: return polygamma;
    case Fn::sigmoid:
      return R"(
        const $T decay = $exp(-fabs$f(a));
        return (a < 0 ? decay : 1) / (1 + decay);)";
    case Fn::times_sigmoid: return "return a / (1 + $exp(-b));";
    case Fn::softplus: return "return $logaddexp(a, 0);";
    case Fn::gelu:
      return R"(
        const $T gate = erfc$f(a * -0.7071067811865476$f) / 2;
        return (gate == 0 ? copysign$f(0, a) : a) * gate;)";
    case Fn::silu:
      return R"(
        const $T gate = $sigmoid(a);
        return (gate == 0 ? copysign$f(0, a) : a) * gate;)";
    case Fn::erfinv:
    case Fn::ndtri:
    case Fn::ndtr:
    case Fn::log_ndtr:
    case Fn::log_ndtr_derivative: return normal_formula(fn);
    case Fn::floor:
    case Fn::ceil:
    case Fn::sqrt:
    case Fn::exp:
    case Fn::expm1:
    case Fn::log:
    case Fn::log1p:
    case Fn::log2:
    case Fn::sin:
    case Fn::cos:
    case Fn::tan:
    case Fn::asin:
    case Fn::acos:
    case Fn::atan:
    case Fn::atan2:
    case Fn::sinh:
    case Fn::cosh:
    case Fn::tanh:
    case Fn::asinh:
    case Fn::acosh:
    case Fn::atanh:
    case Fn::erf:
    case Fn::erfc:
    case Fn::lgamma: return {};
    case Fn::bitwise_and:
    case Fn::bitwise_or:
    case Fn::threefry:
    case Fn::top_bits: break;
  }
  fail<Error>("{} has no formula in C for floats", info_of(fn).name);
}

// All are functions, since a compiler would warn of a comparison whose answer the types decide.
// Signed overflow is undefined, so arithmetic is unsigned.
std::string_view integer_formula(Fn fn) {
  switch (fn) {
    case Fn::add: return "return ($T)(($U)a + ($U)b);";
    case Fn::subtract: return "return ($T)(($U)a - ($U)b);";
    case Fn::negative: return "return ($T)(0 - ($U)a);";
    case Fn::multiply: return "return ($T)(($U)a * ($U)b);";
    case Fn::square: return "return $multiply(a, a);";
    case Fn::floor_divide:
      return R"(
        if (b == 0 || b == -1) return b == 0 ? 0 : $negative(a);
        return a / b - (a % b != 0 && (a < 0) != (b < 0));)";
    case Fn::mod:
      return R"(
        const $T rest = b == 0 || b == -1 ? 0 : a % b;
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;)";
    case Fn::maximum: return "return a > b ? a : b;";
    case Fn::minimum: return "return a < b ? a : b;";
    case Fn::less: return "return a < b;";
    case Fn::less_equal: return "return a <= b;";
    case Fn::equal: return "return a == b;";
    case Fn::not_equal: return "return a != b;";
    case Fn::bitwise_and: return "return a & b;";
    case Fn::bitwise_or: return "return a | b;";
    case Fn::abs: return "return a < 0 ? $negative(a) : a;";
    case Fn::sign: return "return (a > 0) - (a < 0);";
    case Fn::relu: return "return a > 0 ? a : 0;";
    case Fn::pow:
      return R"(
        if (b < 1 && b != 0 && $abs(a) != 1) return 0;
        $T power = 1;
        for ($U left = ($U)b; left > 0; left /= 2, a = $multiply(a, a)) {
          if (left % 2 == 1) power = $multiply(power, a);
        }
        return power;)";
    case Fn::threefry: return threefry;
    case Fn::top_bits: return "return ($T)(($U)a >> (0 - ($U)b) % 64);";
    default: fail<Error>("{} has no formula in C for integers", info_of(fn).name);
  }
}

// Of bytes and booleans.
std::string_view unsigned_formula(Fn fn, DType dtype) {
  switch (fn) {
    case Fn::multiply: return integer_formula(dtype == boolean ? Fn::bitwise_and : fn);
    case Fn::floor_divide: return "return b == 0 ? 0 : a / b;";
    case Fn::mod: return "return b == 0 ? 0 : a % b;";
    case Fn::abs: return "return a;";
    case Fn::sign: return "return a > 0;";
    default: return integer_formula(fn);
  }
}

}  // namespace

std::string_view formula_of(Fn fn, DType dtype) {
  if (dtype == f32 && (fn == Fn::exp || fn == Fn::tanh)) return fn == Fn::exp ? single_exp : single_tanh;
  if (is_float(dtype)) return float_formula(fn);
  return dtype == i32 || dtype == i64 ? integer_formula(fn) : unsigned_formula(fn, dtype);
}

std::span<const Part> parts_of_formulas(DType dtype) {
  static const NeverDestroyed in_f32(parts_in(f32)), in_f64(parts_in(f64));
  return dtype == f32 ? *in_f32 : *in_f64;
}

}  // namespace tenon::c99
