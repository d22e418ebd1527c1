// The truth is the graph as written, in f64. The witnesses are the same graph in its own dtypes, with the last bits of
// every value blurred: whatever moves them, be it cancellation, a tie or a kink, can move an honest rewrite too.
#include "debug/oracle.hpp"

#include <bit>
#include <cmath>

#include "autodiff/transforms.hpp"
#include "graph/evaluator.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

constexpr unsigned blurred_bits = 4;
constexpr double spreads_allowed = 8, epsilons_allowed = 64;
// For an element that only a user's rule made finite, so that no witness saw it.
constexpr double unwitnessed_spread = 1e-4;

// The new bits depend on the kept ones alone, so equal values stay equal: x == amax(x) still finds the peak.
template <class T>
T blurred(T value, std::size_t seed) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  if (std::fpclassify(value) == FP_SUBNORMAL) return std::copysign(T{}, value);  // As kernels do.
  if (!std::isnormal(value)) return value;
  const Bits kept = std::bit_cast<Bits>(value) >> blurred_bits;
  return std::bit_cast<T>(
      static_cast<Bits>(kept << blurred_bits | mix_hash(mix_hash(1, seed), kept) >> (64 - blurred_bits)));
}

// Labels, counts and masks. No honest rewrite moves them, and blurring would hide a fault behind `label == 1`.
bool holds_only_small_integers(const Tensor& tensor) {
  return std::ranges::all_of(tensor.to_vector<double>(),
                             [](double x) { return std::abs(x) <= 1024 && x == std::trunc(x); });
}

class Blurring final : public Evaluator {
 public:
  explicit Blurring(std::size_t seed) : seed_(seed) {}

  void enter(const Body&, Tensors& arguments) override {
    for (Tensor& argument : arguments)
      if (!holds_only_small_integers(argument)) blur(argument = argument.clone());
  }
  // Numbers stay whole, for pow(x, 2).
  Tensors run(const Node& node, const Tensors& operands) override {
    Tensors results = reference_results(node, operands);
    if (operands.empty() || node.op->traits().view) return results;
    for (const Tensor& result : results)
      if (!holds_only_small_integers(result) || !std::ranges::all_of(operands, holds_only_small_integers)) blur(result);
    return results;
  }

 private:
  void blur(const Tensor& tensor) const {
    if (!is_float(tensor.dtype())) return;
    with_float_type(tensor.dtype(), [&]<class T>(T) {
      for (T& element : tensor.data<T>()) element = blurred(element, seed_);
    });
  }

  std::size_t seed_;
};

// Notes an overflow, or an exp that underflows.
class RangeWatch final : public Evaluator {
 public:
  Tensors run(const Node& node, const Tensors& operands) override {
    Tensors results = reference_results(node, operands);
    const bool is_exp = node.op->name() == "exp";
    for (const Tensor& result : results)
      if (is_float(result.dtype()) && !has_left_range)
        has_left_range = std::ranges::any_of(result.to_vector<double>(), [&](double x) {
          return is_exp ? !std::isnormal(static_cast<float>(x)) : !std::isfinite(x);
        });
    return results;
  }

  bool has_left_range = false;
};

Tensors in_f64(const Body& body, const Tensors& arguments) {
  Tensors wide = arguments;
  for (Tensor& argument : wide) argument = argument.dtype() == f32 ? argument.astype(f64) : argument;
  try {
    return evaluate(with_dtype(body, f32, f64), wide);
  } catch (const std::exception&) {
    return evaluate(body, arguments);  // A user's primitive may take only f32.
  }
}

bool are_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// The nearer of the two that are finite; NaN if neither is.
double nearer(double x, double a, double b) {
  if (!std::isfinite(a) || !std::isfinite(b)) return std::isfinite(a) ? a : std::isfinite(b) ? b : std::nan("");
  return std::abs(x - a) <= std::abs(x - b) ? a : b;
}

}  // namespace

Body stabilised(const Body& body) {
  return Pipeline({.device = Device::cpu()}, transforms)
      .run({body.parameters, unfused(body.results)}, {.passes = {"merge", "fold", "stabilise", "simplify"}});
}

Oracle::Oracle(const Body& body, const Tensors& arguments, int most_blurs)
    : bodies_{body}, arguments_(arguments), blurs_left_(most_blurs) {
  const auto [plain, has_left_range] = [&] {
    RangeWatch watch;
    Tensors results = watch.evaluate(body, arguments);
    return std::pair(std::move(results), watch.has_left_range);
  }();
  if (has_left_range) bodies_.push_back(stabilised(body));
  const Tensors truths = in_f64(body, arguments),
                stable_truths = bodies_.size() > 1 ? in_f64(bodies_[1], arguments) : truths;
  for (std::size_t i = 0; i < truths.size(); ++i) {
    const std::vector<double> truth = truths[i].to_vector<double>(), stable = stable_truths[i].to_vector<double>();
    Expected& expected = expected_.emplace_back();
    std::vector<double> sizes;
    for (std::size_t j = 0; j < truth.size(); ++j) {
      expected.elements.push_back({truth[j], stable[j]});
      if (std::isnormal(stable[j])) sizes.push_back(std::abs(stable[j]));
    }
    const auto middle = sizes.begin() + std::ssize(sizes) / 2;
    std::ranges::nth_element(sizes, middle);
    expected.typical = sizes.empty() ? 0 : *middle;
  }
  witness(plain);
}

void Oracle::witness(const Tensors& results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    auto element = expected_[i].elements.begin();
    for (const double x : results[i].to_vector<double>()) {
      element->saw_finite |= std::isfinite(x);
      element->saw_nan |= std::isnan(x);
      element->saw_infinity |= std::isinf(x);
      if (std::isfinite(x))
        element->spread = std::fmax(element->spread, std::abs(x - nearer(x, element->truth, element->stable_truth)));
      ++element;
    }
  }
}

Oracle::Error Oracle::worst_in(const Tensors& results, double threshold) const {
  Error worst;
  for (std::size_t i = 0; i < results.size() && worst.severity <= threshold; ++i) {
    const DType dtype = results[i].dtype();
    const auto limits = [&](auto of_float, auto of_double) {
      return dtype == f32 ? of_float : dtype == f64 ? of_double : 0.0;
    };
    const double epsilon = limits(std::numeric_limits<float>::epsilon(), std::numeric_limits<double>::epsilon());
    const double least = limits(std::numeric_limits<float>::min(), std::numeric_limits<double>::min());
    const std::vector<double> found = results[i].to_vector<double>();
    for (std::size_t j = 0; j < found.size(); ++j) {
      const Element& element = expected_[i].elements[j];
      const double x = found[j], target = nearer(x, element.truth, element.stable_truth);
      if (are_same(x, element.truth) || are_same(x, element.stable_truth)) continue;
      Error error{0, i, j, x, std::isnan(target) ? element.truth : target, 0};
      if (!std::isfinite(x)) {
        const bool is_excused =
            std::isnan(x) ? element.saw_nan : element.saw_infinity && (x > 0) == (error.expected > 0);
        error.severity = is_excused || std::isnan(error.expected) ? 0 : infinity;
      } else if (!std::isnan(target)) {
        const double size = std::abs(target) + expected_[i].typical;
        error.allowed = spreads_allowed * (element.saw_finite ? element.spread : unwitnessed_spread * size) +
                        epsilons_allowed * (epsilon * size + least);
        error.severity = error.allowed > 0 ? std::abs(x - target) / error.allowed : infinity;
      }
      if (error.severity > worst.severity) worst = error;
    }
  }
  return worst;
}

std::optional<Oracle::Error> Oracle::judge(const Tensors& results, double threshold) {
  for (;; --blurs_left_) {
    const Error worst = worst_in(results, threshold);
    if (worst.severity <= threshold) return std::nullopt;
    if (blurs_left_ == 0) return worst;
    for (const Body& body : bodies_) {
      try {
        Blurring blurring(static_cast<std::size_t>(blurs_left_));
        witness(blurring.evaluate(body, arguments_));
      } catch (const tenon::Error&) {
        continue;  // A blurred index or matrix may be out of range or singular.
      }
    }
  }
}

}  // namespace tenon
