#include "formats/onnx/import/exact.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/dtypes.hpp"

namespace tenon::onnx {
namespace {

// With finer fractions than this, the rounding of an f32 could carry a value across a whole number.
constexpr std::int64_t largest_denominator = 1024;
// No name in a model starts with this, once `load_onnx` has taken it in.
constexpr char mark_of_data = '\0';

std::optional<Exact> fraction(const Dim& numerator, std::int64_t denominator) {
  if (denominator <= 0 || denominator > largest_denominator) return std::nullopt;
  const Dim quotient = numerator / denominator;
  if (is_polynomial(quotient) && quotient * denominator == numerator) return Exact{quotient};
  return Exact{numerator, denominator};
}

// The fraction is exact even where the model's floats would round it: n / 3 * 3 is n.
std::optional<Exact> quotient_of(const Exact& a, const Exact& b) {
  const std::optional<std::int64_t> divisor = b.numerator.known();
  if (!divisor || *divisor <= 0 || *divisor > largest_denominator) return std::nullopt;
  return fraction(a.numerator * b.denominator, a.denominator * *divisor);
}

std::optional<Exact> truth(bool is_true, bool is_false) {
  if (!is_true && !is_false) return std::nullopt;
  return Exact{is_true ? 1 : 0};
}

bool is(const std::optional<Exact>& a, int number) { return a && a->denominator == 1 && a->numerator == number; }

std::optional<Exact> logically(Fn fn, const std::optional<Exact>& a, const std::optional<Exact>& b) {
  if (fn == Fn::bitwise_and) return truth(is(a, 1) && is(b, 1), is(a, 0) || is(b, 0));
  return truth(is(a, 1) || is(b, 1), is(a, 0) && is(b, 0));
}

std::optional<Exact> of_one(Fn fn, const Exact& a) {
  switch (fn) {
    case Fn::negative: return Exact{0 - a.numerator, a.denominator};
    case Fn::abs: return Exact{max_of(a.numerator, 0 - a.numerator), a.denominator};
    case Fn::relu: return Exact{max_of(a.numerator, 0), a.denominator};
    case Fn::floor: return Exact{a.numerator / a.denominator};
    case Fn::ceil: return Exact{(a.numerator + (a.denominator - 1)) / a.denominator};
    default: return std::nullopt;
  }
}

std::optional<Exact> of_two(Fn fn, const Exact& a, const Exact& b) {
  const std::int64_t denominator = a.denominator * b.denominator;
  const Dim left = a.numerator * b.denominator, right = b.numerator * a.denominator, excess = left - right;
  const bool differ = is_negative(excess) || is_negative(0 - excess);
  switch (fn) {
    case Fn::add: return fraction(left + right, denominator);
    case Fn::subtract: return fraction(excess, denominator);
    case Fn::multiply: return fraction(a.numerator * b.numerator, denominator);
    case Fn::divide: return quotient_of(a, b);
    case Fn::floor_divide: return Exact{floor_quotient(left, right)};
    case Fn::mod: return fraction(left - floor_quotient(left, right) * right, denominator);
    case Fn::maximum: return fraction(max_of(left, right), denominator);
    case Fn::minimum: return fraction(min_of(left, right), denominator);
    case Fn::less: return truth(is_negative(excess), is_nonnegative(excess));
    case Fn::less_equal: return truth(is_nonnegative(0 - excess), is_negative(0 - excess));
    case Fn::equal: return truth(excess == 0, differ);
    case Fn::not_equal: return truth(differ, excess == 0);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Exact> exact_from(double number) {
  const double scaled = number * largest_denominator;
  if (!(std::abs(scaled) < 0x1p62) || scaled != std::floor(scaled)) return std::nullopt;
  Exact exact{static_cast<std::int64_t>(scaled), largest_denominator};
  while (exact.denominator > 1 && extent_of(exact.numerator) % 2 == 0)
    exact = {exact.numerator / 2, exact.denominator / 2};
  return exact;
}

std::optional<Exact> exactly(Fn fn, DType dtype, const std::optional<Exact>& a, const std::optional<Exact>& b) {
  if (dtype == boolean && (fn == Fn::bitwise_and || fn == Fn::bitwise_or)) return logically(fn, a, b);
  const bool is_comparison = fn == Fn::equal || fn == Fn::not_equal;
  if (!a || dtype == u8 || (dtype == boolean && !is_comparison)) return std::nullopt;
  if (info_of(fn).arity == 1) return of_one(fn, *a);
  if (!b || (is(b, 0) && (fn == Fn::floor_divide || fn == Fn::mod))) return std::nullopt;
  return of_two(fn, *a, *b);
}

std::optional<Exact> exact_cast(const std::optional<Exact>& a, DType to) {
  if (!a || to == u8 || holds_data(a->numerator)) return std::nullopt;
  if (to == boolean) return of_two(Fn::not_equal, *a, Exact{0});
  if (is_float(to) || a->denominator == 1) return a;
  // It rounds towards zero.
  return Exact{max_of(a->numerator, 0) / a->denominator - max_of(0 - a->numerator, 0) / a->denominator};
}

// A name is never negative, so it takes the difference of two.
Exact datum(std::uint64_t key, std::size_t element) {
  const std::string name = fmt::format("{}{}.{}", mark_of_data, key, element);
  return {Dim(name + "+") - Dim(name + "-")};
}

bool holds_data(const Dim& dim) {
  return std::ranges::any_of(names_in(dim), [](const std::string& name) { return name.starts_with(mark_of_data); });
}

}  // namespace tenon::onnx
