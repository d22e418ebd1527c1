#include "autodiff/hazards.hpp"

#include <cmath>

#include "core/non_finite.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_elements_read = 1 << 14;

bool is_sum(const Op& op) { return op.is<Reduce>() && op.as<Reduce>()->combine == Combine::sum; }

class Search {
 public:
  Hazard of(const Var& value) {
    const Op& op = op_of(value);
    const VarSpan x = operands_of(value);
    if (!is_float(value.dtype())) return Hazard::none;
    if (op.is<Full>()) {
      const double number = uniform_value(value).value_or(0);
      return std::isfinite(number) || (is_in_softmax_ && number < 0) ? Hazard::none : Hazard::singular;
    }
    if (const auto* known = op.as<Constant>(); known != nullptr && known->value.size() <= most_elements_read) {
      const auto [nan, infinite] = non_finite_in(known->value);
      return nan || infinite ? Hazard::singular : Hazard::none;
    }
    if (x.empty()) return op.is<Shared>() ? Hazard::remote : Hazard::argument;
    // The derivatives of an eigenvector are NaN where its value is repeated.
    if (op.is<Eigh, Resolvent>()) return Hazard::singular;
    if (--budget_ < 0) return Hazard::remote;
    if (op.is<Softmax>()) {
      const bool was_in_softmax = std::exchange(is_in_softmax_, true);
      const Hazard of_logits = of(x[0]);
      is_in_softmax_ = was_in_softmax;
      return std::max(of_logits, Hazard::remote);
    }
    if (const auto* function = op.as<Apply>()) {
      if (is_bounded(function->fn, x)) return Hazard::remote;
      if (has_pole(function->fn, x)) return Hazard::singular;
    }
    const bool keeps_infinities =
        op.traits().elementwise || op.traits().view || op.is<Reduce, Cumulative, Norm, Concatenate, Gather>();
    if (!keeps_infinities) return Hazard::remote;
    Hazard worst = Hazard::none;
    for (const Var& operand : x) worst = std::max(worst, of(operand));
    return worst;
  }

  bool is_nonzero(const Var& value) {
    if (made_by<Full>(value) != nullptr) return uniform_value(value) != 0;
    return sign_of(value) == Sign::positive;
  }

 private:
  enum class Sign : std::uint8_t { unknown, nonnegative, positive };

  static bool is_bounded(Fn fn, VarSpan x) {
    if (fn == Fn::times_sigmoid) return made_by<Full>(x[0]) != nullptr;
    if (fn == Fn::exp) return made_by<Softmax>(x[0]) != nullptr && x[0].op_name() == "log_softmax";
    return fn == Fn::tanh || fn == Fn::sigmoid || fn == Fn::erf || fn == Fn::erfc || fn == Fn::atan || fn == Fn::sign;
  }

  // Whether it can be infinite or NaN at finite operands of an ordinary size.
  bool has_pole(Fn fn, VarSpan x) {
    switch (fn) {
      case Fn::divide: return !is_nonzero(x[1]);
      case Fn::sqrt: return sign_of(x[0]) == Sign::unknown;
      case Fn::rsqrt:
      case Fn::log:
      case Fn::log2: return sign_of(x[0]) != Sign::positive;
      case Fn::exp:
      case Fn::expm1:
      case Fn::sinh:
      case Fn::cosh:
      case Fn::pow:
      case Fn::log1p:
      case Fn::asin:
      case Fn::acos:
      case Fn::lgamma:
      case Fn::polygamma:
      case Fn::mod:
      case Fn::floor_divide: return true;
      default: return false;
    }
  }

  // Enough to see that a variance plus an epsilon is positive.
  Sign sign_of(const Var& value) {
    const Op& op = op_of(value);
    const VarSpan x = operands_of(value);
    if (op.is<Full>()) {
      const double number = uniform_value(value).value_or(1);  // A count.
      return number > 0 ? Sign::positive : number == 0 ? Sign::nonnegative : Sign::unknown;
    }
    if (--budget_ < 0) return Sign::unknown;
    if (op.traits().view) return sign_of(x[0]);
    if (is_sum(op)) return std::min(sign_of(x[0]), Sign::nonnegative);
    const auto* function = op.as<Apply>();
    if (function == nullptr) return op.is<Norm>() ? Sign::nonnegative : Sign::unknown;
    switch (function->fn) {
      case Fn::square:
      case Fn::abs:
      case Fn::relu:
      case Fn::exp: return Sign::nonnegative;
      case Fn::sqrt: return sign_of(x[0]);
      case Fn::maximum: return made_by<Full>(x[1]) != nullptr ? sign_of(x[1]) : sign_of(x[0]);
      case Fn::minimum:
      case Fn::multiply:
      case Fn::divide: return std::min(sign_of(x[0]), sign_of(x[1]));
      case Fn::add: {
        const Sign left = sign_of(x[0]), right = sign_of(x[1]);
        return std::min(left, right) == Sign::unknown ? Sign::unknown : std::max(left, right);
      }
      default: return Sign::unknown;
    }
  }

  int budget_ = 64;
  bool is_in_softmax_ = false;  // There -inf is only a mask.
};

}  // namespace

Hazard hazard_of_factor(const Var& factor) { return Search().of(factor); }

Hazard hazard_of_divisor(const Var& divisor) {
  return Search().is_nonzero(divisor) ? Search().of(divisor) : Hazard::singular;
}

}  // namespace tenon
