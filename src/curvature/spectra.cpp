// Lanczos, and estimates from random signs.
#include <tenon/linalg.hpp>

#include <numbers>
#include <random>

#include "core/never_destroyed.hpp"
#include "curvature/flat.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {
namespace {

// From the generator's own bits, which unlike the distributions are the same in every standard library.
Vector random_signs(Eigen::Index size, std::mt19937_64& bits) {
  Vector signs(size);
  for (double& sign : signs) sign = (bits() & 1U) != 0 ? 1 : -1;
  return signs;
}

// Unlike signs, these cannot miss an eigenvector of a structured matrix.
Vector random_reals(Eigen::Index size, std::mt19937_64& bits) {
  Vector reals(size);
  for (double& real : reals) real = std::ldexp(static_cast<double>(bits()), -63) - 1;
  return reals;
}

struct Ritz {
  Vector values;  // Ascending.
  Eigen::MatrixXd vectors;
};

// An orthonormal basis in which the operator is tridiagonal.
class Krylov {
 public:
  Krylov(const Operator& a, Vector start) : a_(a), next_(std::move(start)) {}

  int steps() const { return static_cast<int>(basis_.size()); }
  // How much of the last product lies outside the basis. Zero once the basis spans an invariant subspace.
  double leak() const { return beside_.back(); }

  void step() {
    const Vector& latest = basis_.emplace_back(next_.normalized());
    next_ = times(a_, latest);
    scale_ = std::max(scale_, next_.norm());
    diagonal_.push_back(latest.dot(next_));
    orthogonalise();
    beside_.push_back(next_.norm() > 16 * epsilon_of(a_.types()) * scale_ ? next_.norm() : 0);
  }

  void restart(Vector start) {
    next_ = std::move(start);
    orthogonalise();
  }

  Ritz ritz() const {
    static const NeverDestroyed eigensystem([] {
      const Var matrix = input("matrix", f64, {"n", "n"});
      const auto [values, vectors] = linalg::eigh(matrix);
      return compile({matrix}, {values, transpose(vectors)}, {.device = Device::cpu()});
    }());
    Eigen::MatrixXd matrix = Eigen::MatrixXd::Zero(steps(), steps());
    for (int i = 0; i < steps(); ++i) {
      matrix(i, i) = at(diagonal_, i);
      if (i > 0) matrix(i, i - 1) = matrix(i - 1, i) = at(beside_, i - 1);
    }
    const Tensors found = (*eigensystem)(Tensor::borrow(matrix.data(), {steps(), steps()}));
    return {flattened({found[0]}), flattened({found[1]}).reshaped(steps(), steps())};
  }

  Vector combined(const Vector& weights) const {
    Vector total = Vector::Zero(next_.size());
    for (int i = 0; i < steps(); ++i) total += weights[i] * at(basis_, i);
    return total;
  }

 private:
  // Twice is enough, and without it rounding makes false copies of the extreme eigenvalues.
  void orthogonalise() {
    for (int pass = 0; pass < 2; ++pass)
      for (const Vector& earlier : basis_) next_ -= earlier.dot(next_) * earlier;
  }

  const Operator& a_;
  Vector next_;
  std::vector<Vector> basis_;
  std::vector<double> diagonal_, beside_;
  double scale_ = 0;
};

std::vector<int> most_extreme(const Vector& values, Which which, int count) {
  std::vector<int> order = axis_range(0, static_cast<int>(values.size()));
  std::ranges::stable_sort(order, {}, [&](int i) {
    return which == Which::least ? values[i] : which == Which::greatest ? -values[i] : -std::abs(values[i]);
  });
  return part_of(order, 0, static_cast<std::size_t>(count));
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

Eigenpairs lanczos(const Operator& a, int count, const LanczosOptions& options) {
  const Site site("lanczos", Location{});
  const Eigen::Index size = size_of(a.types());
  require_at_least("the count", count, 1);
  require_at_least("max_steps", options.max_steps, count);
  if (count > size) fail<ShapeError>("{} eigenpairs are asked for, but the operator has only {}", count, size);
  std::mt19937_64 bits(options.seed);
  Krylov krylov(a, random_reals(size, bits));
  // After fewer steps a Ritz value can look settled though a more extreme one has yet to appear.
  for (int next_check = std::max(20, 2 * count + 1), restarts = 0;;) {
    krylov.step();
    const bool is_last = krylov.steps() == std::min<Eigen::Index>(options.max_steps, size);
    // An invariant subspace holds each eigenvalue once, so there may be further copies outside it.
    if (!is_last && krylov.leak() == 0) krylov.restart(random_reals(size, bits));
    restarts += krylov.leak() == 0 ? 1 : 0;
    if (!is_last && (krylov.steps() < next_check || (restarts > 0 && restarts < count))) continue;
    next_check = krylov.steps() + 1 + krylov.steps() / 10;

    const Ritz ritz = krylov.ritz();
    const std::vector<int> chosen = most_extreme(ritz.values, options.which, count);
    const double rounding = 32 * epsilon_of(a.types()) * ritz.values.cwiseAbs().maxCoeff();
    const auto enough = [&](int i) { return std::max(options.tolerance * std::abs(ritz.values[i]), rounding); };
    const auto seems_settled = [&](int i) {
      return std::abs(krylov.leak() * ritz.vectors(krylov.steps() - 1, i)) <= enough(i) / 2;
    };
    if (!is_last && !std::ranges::all_of(chosen, seems_settled)) continue;
    Eigenpairs pairs{{}, {}, {}, true, krylov.steps()};
    for (const int i : chosen) {
      const Vector vector = krylov.combined(ritz.vectors.col(i));
      pairs.values.push_back(ritz.values[i]);
      pairs.vectors.push_back(unflattened(vector, a.types()));
      pairs.residuals.push_back((times(a, vector) - ritz.values[i] * vector).norm());
      pairs.converged &= pairs.residuals.back() <= enough(i);
    }
    return pairs;
  }
}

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
