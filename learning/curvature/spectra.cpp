// Estimates from random signs: the spectral density, the trace and the diagonal.
//
// For a probe z of random signs, z[i] z[j] averages 1 if i = j and 0 otherwise, so z'Az averages the trace. For
// A = [2 1; 1 2] it is 6 or 2 with equal chance, and the trace is 4.
#include <algorithm>
#include <numbers>
#include <random>

#include "learning/curvature/krylov.hpp"

namespace tenon::curvature {
namespace {

// From the generator's own bits, which unlike the distributions are the same in every standard library.
Vector random_signs(Eigen::Index size, std::mt19937_64& bits) {
  Vector signs(size);
  for (double& sign : signs) sign = (bits() & 1U) != 0 ? 1 : -1;
  return signs;
}

// The mean of what `sample` makes of each probe and its product, by Welford's method.
Estimate<Vector> mean_over_probes(const Operator& a, const ProbeOptions& options,
                                  FunctionRef<Vector(const Vector&, const Vector&)> sample) {
  require_at_least("the number of probes", options.probes, 2);
  std::mt19937_64 bits(options.seed);
  Vector mean, squares;
  for (int count = 1; count <= options.probes; ++count) {
    const Vector probe = random_signs(size_of(a.types()), bits), value = sample(probe, times(a, probe));
    if (count == 1) mean = squares = Vector::Zero(value.size());
    const Vector surprise = value - mean;
    mean += surprise / count;
    squares += surprise.cwiseProduct(value - mean);
  }
  return {mean, (squares / options.probes / (options.probes - 1)).cwiseMax(0).cwiseSqrt()};
}

}  // namespace

Density spectral_density(const Operator& a, const DensityOptions& options) {
  const Site site("spectral_density", Location{});
  const Eigen::Index size = size_of(a.types());
  require_at_least("the number of steps", options.steps, 1);
  require_at_least("the number of probes", options.probes, 1);
  if (size == 0) fail<ShapeError>("the operator has no eigenvalues");
  std::mt19937_64 bits(options.seed);
  std::vector<std::pair<double, double>> points;
  for (int probe = 0; probe < options.probes; ++probe) {
    Krylov krylov(a, random_signs(size, bits));
    do krylov.step();
    while (krylov.steps() < std::min<Eigen::Index>(options.steps, size) && krylov.leak() > 0);
    const Ritz ritz = krylov.ritz();
    for (int i = 0; i < krylov.steps(); ++i)
      points.emplace_back(ritz.values[i], std::pow(ritz.vectors(0, i), 2) / options.probes);
  }
  std::ranges::sort(points);
  Density density;
  for (const auto& [value, weight] : points) {
    density.values.push_back(value);
    density.weights.push_back(weight);
  }
  return density;
}

double Density::operator()(double x, double width) const {
  const TrapsOff traps_off;
  if (!(width > 0) || values.size() != weights.size())
    fail<Error>("a density needs a positive width, and a weight for each value");
  double total = 0;
  for (std::size_t i = 0; i < values.size(); ++i)
    total += weights[i] * std::exp(-std::pow((x - values[i]) / width, 2) / 2);
  return total * std::numbers::inv_sqrtpi / std::numbers::sqrt2 / width;
}

Estimate<double> hutchinson_trace(const Operator& a, const ProbeOptions& options) {
  const Site site("hutchinson_trace", Location{});
  const auto [mean, error] = mean_over_probes(a, options, [](const Vector& probe, const Vector& product) -> Vector {
    return Vector::Constant(1, probe.dot(product));
  });
  return {mean[0], error[0]};
}

Estimate<Tensors> hutchinson_diagonal(const Operator& a, const ProbeOptions& options) {
  const Site site("hutchinson_diagonal", Location{});
  const auto [mean, error] = mean_over_probes(
      a, options, [](const Vector& probe, const Vector& product) -> Vector { return probe.cwiseProduct(product); });
  return {unflattened(mean, a.types()), unflattened(error, a.types())};
}

}  // namespace tenon::curvature
