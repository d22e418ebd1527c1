// Extreme eigenpairs, by Lanczos with deflation.
//
// The products of one starting vector reach only one direction of each eigenspace, so one run sees a repeated
// eigenvalue once. Each further run starts from a new random vector, orthogonal to the eigenvectors found so far, and
// keeps whatever beats the weakest of the best. For the greatest 3 of  9 9 7 5 4 ...
//
//     run 1 finds  9 7 5      best: 9 7 5
//     run 2 finds  9          best: 9 9 7
//     run 3 shows that there is no third 9, and stops. Another 7 would change nothing.
#include <algorithm>
#include <random>

#include "learning/curvature/krylov.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {
namespace {

// After fewer steps a Ritz value can look settled though a more extreme one has yet to appear.
constexpr int least_first_steps = 20;
// A later run looks for values that are known already, so it may stop sooner.
constexpr int least_later_steps = 6;
// About how often a random vector is so nearly orthogonal to a further copy that the copy is missed.
constexpr double chance_of_a_miss = 1e-5;

// Unlike signs, these cannot miss an eigenvector of a structured matrix.
Vector random_reals(Eigen::Index size, std::mt19937_64& bits) {
  Vector reals(size);
  for (double& real : reals) real = std::ldexp(static_cast<double>(bits()), -63) - 1;
  return reals;
}

// A check solves an eigenproblem, so they thin out as the basis grows.
int check_after(int steps) { return steps + 1 + steps / 10; }

class Search {
 public:
  Search(const Operator& a, int count, const LanczosOptions& options)
      : a_(a), count_(count), options_(options), size_(size_of(a.types())), bits_(options.seed) {}

  Eigenpairs eigenpairs() {
    Outcome outcome = Outcome::found_more;
    while (outcome == Outcome::found_more) outcome = run();
    const std::vector<double> residuals = finish(outcome == Outcome::complete);
    Eigenpairs pairs{{}, {}, {}, outcome == Outcome::complete, steps_};
    for (const int i : best_) {
      pairs.values.push_back(at(values_, i));
      pairs.vectors.push_back(unflattened(at(vectors_, i), a_.types()));
      pairs.residuals.push_back(at(residuals, i));
      pairs.converged &= at(residuals, i) <= tolerance_at(at(values_, i));
    }
    return pairs;
  }

 private:
  enum class Outcome { found_more, complete, out_of_steps };

  Outcome run() {
    const Eigen::Index room = size_ - std::ssize(vectors_);
    Krylov krylov(a_, random_reals(size_, bits_), vectors_, norm_);
    for (int next_check = has_enough() ? least_later_steps : std::max(least_first_steps, 2 * count_ + 1);;) {
      krylov.step();
      ++steps_;
      const bool spans_the_rest = krylov.steps() == room, is_exact = spans_the_rest || krylov.leak() == 0;
      const bool is_last = is_exact || krylov.steps() == options_.max_steps;
      if (!is_last && krylov.steps() < next_check) continue;
      next_check = check_after(krylov.steps());

      const Ritz ritz = krylov.ritz();
      norm_ = std::max(norm_, ritz.values.cwiseAbs().maxCoeff());
      const std::vector<int> newcomers = newcomers_among(ritz.values);
      if (newcomers.empty()) {
        if (is_exact || rules_out_copies(krylov)) return Outcome::complete;
        if (is_last) return Outcome::out_of_steps;
        continue;
      }
      const bool is_settled =
          is_exact || std::ranges::all_of(newcomers, [&](int i) { return seems_settled(krylov, ritz, i); });
      if (!is_settled && !is_last) continue;
      keep(krylov, ritz, newcomers);
      if (!is_settled) return Outcome::out_of_steps;
      return spans_the_rest || (has_enough() && values_worth_a_copy().empty()) ? Outcome::complete
                                                                               : Outcome::found_more;
    }
  }

  // A vector inherits the errors of those that its run was orthogonal to, and near zero its own tolerance is far
  // tighter than theirs. So the tightest go first here, and the rest are made orthogonal to them. Gives each pair's
  // residual.
  std::vector<double> finish(bool may_polish) {
    std::vector<int> order = best_;
    std::ranges::stable_sort(order, {}, [&](int i) { return std::abs(at(values_, i)); });
    std::vector<double> residuals(values_.size());
    std::vector<Vector> finished;
    for (const int i : order) {
      double& value = values_[static_cast<std::size_t>(i)];
      Vector& vector = vectors_[static_cast<std::size_t>(i)];
      for (const Vector& other : finished) vector -= other.dot(vector) * other;
      vector.normalize();
      double& residual = residuals[static_cast<std::size_t>(i)];
      residual = (times(a_, vector) - value * vector).norm();
      if (may_polish && residual > tolerance_at(value)) {
        std::tie(value, vector) = polished(vector, finished);
        residual = (times(a_, vector) - value * vector).norm();
      }
      finished.push_back(vector);
    }
    sort_best();
    return residuals;
  }

  // The eigenpair that lies nearest to a vector, by a run that starts from it.
  std::pair<double, Vector> polished(const Vector& vector, std::span<const Vector> deflated) {
    const Eigen::Index most_steps = std::min<Eigen::Index>(options_.max_steps, size_ - std::ssize(deflated));
    Krylov krylov(a_, vector, deflated, norm_);
    for (int next_check = 1;;) {
      krylov.step();
      ++steps_;
      const bool is_last = krylov.steps() == most_steps || krylov.leak() == 0;
      if (!is_last && krylov.steps() < next_check) continue;
      next_check = check_after(krylov.steps());
      const Ritz ritz = krylov.ritz();
      int nearest = 0;
      ritz.vectors.row(0).cwiseAbs().maxCoeff(&nearest);
      if (is_last || seems_settled(krylov, ritz, nearest))
        return {ritz.values[nearest], krylov.combined(ritz.vectors.col(nearest))};
    }
  }

  // By the recurrence's own estimate of the residual, which costs no product.
  bool seems_settled(const Krylov& krylov, const Ritz& ritz, int i) const {
    return std::abs(krylov.leak() * ritz.vectors(krylov.steps() - 1, i)) <= tolerance_at(ritz.values[i]) / 2;
  }

  // Greater for a value that is further towards the end that is searched.
  double merit(double value) const {
    return options_.which == Which::least ? -value : options_.which == Which::greatest ? value : std::abs(value);
  }

  double tolerance_at(double value) const {
    return std::max(options_.tolerance * std::abs(value), 32 * epsilon_of(a_.types()) * norm_);
  }

  bool has_enough() const { return std::ssize(best_) == count_; }

  // The Ritz values that belong among the best. A tie is not worth the steps that it would take to settle.
  std::vector<int> newcomers_among(const Vector& ritz_values) const {
    std::vector<int> order = axis_range(0, static_cast<int>(ritz_values.size())), newcomers;
    std::ranges::stable_sort(order, std::greater(), [&](int i) { return merit(ritz_values[i]); });
    for (int place = count_ - 1; const int i : order) {
      if (place < 0) break;
      if (place < std::ssize(best_)) {
        const double displaced = at(values_, at(best_, place));
        if (merit(ritz_values[i]) <= merit(displaced) + tolerance_at(displaced) / 2) break;
      }
      newcomers.push_back(i);
      --place;
    }
    return newcomers;
  }

  void keep(const Krylov& krylov, const Ritz& ritz, const std::vector<int>& newcomers) {
    for (const int i : newcomers) {
      best_.push_back(static_cast<int>(values_.size()));
      values_.push_back(ritz.values[i]);
      vectors_.push_back(krylov.combined(ritz.vectors.col(i)));
    }
    sort_best();
    best_.resize(std::min(best_.size(), static_cast<std::size_t>(count_)));
  }

  void sort_best() {
    std::ranges::stable_sort(best_, std::greater(), [&](int i) { return merit(at(values_, i)); });
  }

  // Those of which one more copy would displace the weakest of the best.
  std::vector<double> values_worth_a_copy() const {
    const double weakest = at(values_, best_.back());
    std::vector<double> values;
    for (const int i : best_)
      if (merit(at(values_, i)) > merit(weakest) + tolerance_at(weakest)) values.push_back(at(values_, i));
    return values;
  }

  // A random vector has about 1 / size of its squared length along any direction. To show that it has far less takes
  // fewer steps than to settle the next eigenvalue, which may lie in a dense part of the spectrum.
  bool rules_out_copies(const Krylov& krylov) const {
    const double weight = chance_of_a_miss * chance_of_a_miss / static_cast<double>(size_);
    return std::ranges::all_of(values_worth_a_copy(),
                               [&](double value) { return krylov.has_less_than(weight, value); });
  }

  const Operator& a_;
  int count_;
  const LanczosOptions& options_;
  Eigen::Index size_;
  std::mt19937_64 bits_;
  // Every pair found. Those that were displaced stay, so that later runs need not find them again.
  std::vector<double> values_;
  std::vector<Vector> vectors_;
  std::vector<int> best_;  // Places in those two, the most extreme first.
  double norm_ = 0;        // The operator's, as far as it has shown.
  int steps_ = 0;
};

}  // namespace

Eigenpairs lanczos(const Operator& a, int count, const LanczosOptions& options) {
  const Site site("lanczos", Location{});
  const Eigen::Index size = size_of(a.types());
  require_at_least("the count", count, 1);
  require_at_least("max_steps", options.max_steps, count);
  if (count > size) fail<ShapeError>("{} eigenpairs are asked for, but the operator has only {}", count, size);
  return Search(a, count, options).eigenpairs();
}

}  // namespace tenon::curvature
