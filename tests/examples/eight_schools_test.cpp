#include "examples/eight_schools.hpp"

#include <array>
#include <cmath>

#include "support/check.hpp"

namespace tenon::testing {
namespace {

struct Moments {
  std::array<double, 10> mean{}, spread{};
};

// Given tau, the model is Gaussian, so mu and theta have closed forms. That leaves one integral, over log(tau).
Moments exact_posterior() {
  constexpr std::array<double, 8> y{28, 8, -3, 7, -1, 1, 18, 12}, sigma{15, 10, 16, 11, 9, 11, 10, 18};
  std::array<double, 10> first{}, second{};
  double total = 0;
  for (int node = -2500; node < 1000; ++node) {
    const double tau = std::exp(node / 100.0);
    double precision = 1.0 / 25, pull = 0, log_weight = std::log(tau / (25 + tau * tau));
    for (std::size_t j = 0; j < 8; ++j) {
      const double variance = sigma[j] * sigma[j] + tau * tau;
      precision += 1 / variance;
      pull += y[j] / variance;
      log_weight -= (std::log(variance) + y[j] * y[j] / variance) / 2;
    }
    const double mu = pull / precision, weight = std::exp(log_weight + pull * mu / 2) / std::sqrt(precision);
    const auto add = [&](std::size_t i, double mean, double variance) {
      first[i] += weight * mean;
      second[i] += weight * (variance + mean * mean);
    };
    total += weight;
    add(0, mu, 1 / precision);
    add(1, tau, 0);
    for (std::size_t j = 0; j < 8; ++j) {
      const double pooling = sigma[j] * sigma[j] / (sigma[j] * sigma[j] + tau * tau);
      add(2 + j, y[j] + pooling * (mu - y[j]), pooling * (tau * tau + pooling / precision));
    }
  }
  Moments moments;
  for (std::size_t i = 0; i < 10; ++i) {
    moments.mean[i] = first[i] / total;
    moments.spread[i] = std::sqrt(second[i] / total - moments.mean[i] * moments.mean[i]);
  }
  return moments;
}

// Each chain gives an estimate of its own, and their scatter gives the standard error.
TEST(EightSchools, TheSamplesHaveTheMeansAndSpreadsOfThePosterior) {
  constexpr int chains = 32;
  Rng rng(1);
  const Var samples = eight_schools::sample(rng, chains, 2000).parameters;
  const Var means = mean(samples, 1), spreads = sqrt(mean(square(samples - mean(means, 0)), 1));
  const Moments exact = exact_posterior();
  const Tensors found = values_of({mean(means, 0), stddev(means, 0), stddev(samples, {0, 1}), stddev(spreads, 0)});
  for (std::size_t i = 0; i < 10; ++i)
    for (const std::size_t kind : {0U, 2U}) {
      const double error = found[kind + 1].to_vector<double>()[i] / std::sqrt(chains - 1);
      EXPECT_LT(error, 0.05) << i;
      EXPECT_NEAR(found[kind].to_vector<double>()[i], (kind == 0 ? exact.mean : exact.spread)[i], 4 * error) << i;
    }
}

}  // namespace
}  // namespace tenon::testing
