// Second-order tools that need not form a matrix. A vector is a list of tensors, shaped like a list of parameters.
//
// With `CompileOptions::ranks`, each rank passes its share of the examples, and all get the results for all of them.
#pragma once

#include <tenon/function.hpp>

#pragma GCC visibility push(default)
namespace tenon::curvature {

/// A symmetric linear map.
class Operator {
 public:
  /// One of your own, on vectors with the dtypes and shapes of `like`.
  Operator(const Tensors& like, std::function<Tensors(const Tensors&)> apply);

  /// Its product with a vector.
  Tensors operator()(const Tensors& vector) const;
  /// This plus a multiple of the identity.
  Operator damped(double amount) const;
  /// Those of a vector's tensors.
  const std::vector<TensorType>& types() const;

 private:
  std::vector<TensorType> types_;
  std::function<Tensors(const Tensors&)> apply_;
};

/// A matrix that depends on a function's arguments and on shared variables. It is compiled once.
class Matrix {
 public:
  /// `product` builds a symmetric matrix times a vector.
  Matrix(const Vars& inputs, const Vars& parameters, const std::function<Vars(const Vars& vector)>& product,
         const CompileOptions& = {}, Location = Location::current());

  /// Runs all the work that does not depend on the vector, once. The operator keeps the results, so later changes to
  /// the arguments or to shared variables do not reach it.
  Operator at(const Tensors& arguments = {}) const;

 private:
  Function prepare_, apply_;
  Tensors like_;
};

/// The cost's second derivatives. It may be indefinite.
Matrix hessian(const Vars& inputs, Operand cost, const Vars& parameters, const CompileOptions& = {});
/// J^T H J, where J is the Jacobian of `outputs` and H the Hessian of the cost with respect to them.
Matrix gauss_newton(const Vars& inputs, Operand cost, const Var& outputs, const Vars& parameters,
                    const CompileOptions& = {});

/// What a model's outputs say of the targets.
enum class Likelihood {
  categorical,  ///< The outputs are logits, with classes on axis 1.
  bernoulli,    ///< Each output is a logit.
  gaussian,     ///< Each output is a mean, with variance 1.
};
/// The exact Fisher information, as a mean over the examples on axis 0 of `outputs`.
Matrix fisher(const Vars& inputs, Operand outputs, Likelihood, const Vars& parameters, const CompileOptions& = {});
/// The mean outer product of the gradients of `losses`, a vector with one for each example.
Matrix empirical_fisher(const Vars& inputs, Operand losses, const Vars& parameters, const CompileOptions& = {});

// ---- Linear systems ----

/// Options of `conjugate_gradients`.
struct SolveOptions {
  ByName _ = {};
  int max_steps = 1000;
  double tolerance = 1e-5;                      ///< On the residual's norm, over that of the right side.
  Tensors initial = {};                         ///< The default is zeros.
  std::optional<Operator> preconditioner = {};  ///< Positive definite, and near the inverse.
};
/// What it gives.
struct Solution {
  Tensors x;
  bool converged = false;
  std::string reason;  ///< Why it stopped.
  int steps = 0;
  double residual = 0;  ///< As the tolerance is, and from a product of its own.
};
/// x with A x = b. It stops short at a direction along which A is not positive.
Solution conjugate_gradients(const Operator& a, const Tensors& b, const SolveOptions& = {});

// ---- Spectra ----

/// The end of the spectrum to search.
enum class Which { greatest, least, greatest_in_size };
/// Options of `lanczos`.
struct LanczosOptions {
  ByName _ = {};
  Which which = Which::greatest;
  int max_steps = 200;      ///< From each starting vector. Each step keeps a vector, in f64.
  double tolerance = 1e-4;  ///< On each residual, over its eigenvalue; or as near as rounding lets it come.
  std::uint64_t seed = 0;
};
/// What it gives.
struct Eigenpairs {
  std::vector<double> values;  ///< The most extreme first.
  std::vector<Tensors> vectors;
  std::vector<double> residuals;  ///< |A v - value v|
  bool converged = false;         ///< Whether each residual is within the tolerance, and no copy of a value is missing.
  int steps = 0;                  ///< From all the starting vectors together.
};
/// A repeated eigenvalue comes as often as it is repeated, with orthogonal vectors. One starting vector shows one copy,
/// so it starts again from new ones until no further copy appears.
Eigenpairs lanczos(const Operator&, int count, const LanczosOptions& = {});

/// Options of `spectral_density`.
struct DensityOptions {
  ByName _ = {};
  int steps = 60, probes = 8;  ///< So many Lanczos steps, from each of so many random vectors.
  std::uint64_t seed = 0;
};
/// Points whose weights add up to 1, and whose moments estimate those of the eigenvalues.
struct Density {
  std::vector<double> values, weights;  ///< In ascending order of value.
  /// At x, with each point spread into a Gaussian of this width.
  double operator()(double x, double width) const;
};
/// By Lanczos quadrature from random vectors.
Density spectral_density(const Operator&, const DensityOptions& = {});

/// Options of Hutchinson's estimates.
struct ProbeOptions {
  ByName _ = {};
  int probes = 100;  ///< Vectors of random signs.
  std::uint64_t seed = 0;
};
/// A mean over the probes.
template <class T>
struct Estimate {
  T value, standard_error;
};
/// The sum of the eigenvalues.
Estimate<double> hutchinson_trace(const Operator&, const ProbeOptions& = {});
/// The diagonal, shaped like a vector.
Estimate<Tensors> hutchinson_diagonal(const Operator&, const ProbeOptions& = {});

// ---- K-FAC ----

/// The Kronecker factors of each layer, for some data.
class Factors {
 public:
  /// The approximation of `fisher`.
  Operator matrix() const;
  /// The exact inverse of `matrix().damped(damping)`, which suits `SolveOptions::preconditioner`.
  Operator inverse(double damping) const;
  /// (1 - weight) times these factors plus `weight` times the others, for a running mean. Both come from one Kfac.
  Factors blended(const Factors& others, double weight) const;

 private:
  friend class Kfac;
  struct State;
  explicit Factors(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& state() const;
  std::shared_ptr<State> state_;
};

/// Options of `Kfac`.
struct KfacOptions {
  ByName _ = {};
  /// Backward passes along random directions. With 0 there is one for each output of an example, which is exact.
  int samples = 0;
  std::int64_t largest_factor = 4096;  ///< A factor with more rows than this keeps only its diagonal.
  std::uint64_t seed = 0;
};
/// Approximates `fisher` by a Kronecker product for each layer. It finds the layers in the graph, and is compiled once.
class Kfac {
 public:
  /// The examples lie on axis 0 of `outputs`.
  Kfac(const Vars& inputs, Operand outputs, Likelihood, const Vars& parameters, const KfacOptions& = {},
       const CompileOptions& = {});

  /// Later changes to the arguments or to shared variables do not reach the factors.
  Factors at(const Tensors& arguments = {}) const;
  /// The parameters that are in no layer, such as those inside a loop. Each gets an estimate of its diagonal.
  Vars unfactored() const;

 private:
  struct State;
  const State& state() const;
  std::shared_ptr<const State> state_;
};

// ---- The Laplace approximation ----

/// What is kept of a curvature matrix.
enum class Structure {
  kronecker,  ///< What `Kfac` keeps.
  diagonal,
  dense,  ///< All of it, for up to a few thousand parameters.
};
/// Options of `Laplace`.
struct LaplaceOptions {
  ByName _ = {};
  Structure structure = Structure::kronecker;
  double prior_precision = 1;  ///< Of a normal prior around 0 on each element of the parameters.
  double noise = 1;            ///< The standard deviation of the targets, for `Likelihood::gaussian`.
  /// Set this if an example's outputs depend on the rest of its batch. The work then grows with a batch's size squared.
  bool examples_interact = false;
  KfacOptions kfac = {};
};
/// The distribution of each output, where the model is taken as linear in its parameters.
struct Prediction {
  Tensor mean, variance;  ///< Shaped like the outputs. The variance leaves out the targets' noise.
};
/// A normal posterior around the parameters' present values. Its precision is the prior's plus the Fisher information
/// of all the examples.
class Laplace {
 public:
  /// Each batch has an argument for each input. The examples lie on axis 0 of `outputs`.
  Laplace(const Vars& inputs, Operand outputs, Likelihood, const Vars& parameters, const std::vector<Tensors>& batches,
          const LaplaceOptions& = {}, const CompileOptions& = {});

  /// It reads the shared variables again, so they must still hold the values that were fitted.
  Prediction predict(const Tensors& arguments = {}) const;
  /// Of the parameters.
  Operator covariance() const;
  /// From the sum of all the examples' log-likelihoods at the parameters.
  double log_marginal_likelihood(double log_likelihood) const;
  /// The one with the greatest marginal likelihood, for these parameters.
  double best_prior_precision() const;
  /// The same fit under another prior. It passes over no data.
  Laplace with_prior_precision(double precision) const;

 private:
  struct State;
  const State& state() const;
  std::shared_ptr<const State> state_;
  double prior_precision_;
  Tensors variances_;  // The eigenvectors of the covariance, and its eigenvalues.
};

// ---- Minimising ----

/// A cost and its gradient with respect to shared variables, compiled once.
class Problem {
 public:
  /// The cost is a scalar.
  Problem(const Vars& inputs, Operand cost, const Vars& parameters, const CompileOptions& = {});

  /// Gives the cost, and then the gradients.
  const Function& function() const { return function_; }
  /// Those that a minimiser moves.
  const Vars& parameters() const { return parameters_; }

 private:
  Function function_;
  Vars parameters_;
};

/// A minimiser leaves the parameters at the best point that it has accepted, even if it throws. It steps back from a
/// trial point that gives a NaN, an infinity or a NumericError, such as that of a failed factorisation.
struct Minimum {
  double cost = 0, gradient = 0;  ///< The second is the gradient's greatest element in size.
  bool converged = false;         ///< Whether that is within the tolerance.
  std::string reason;             ///< Why it stopped.
  int steps = 0, evaluations = 0, products = 0;
  double radius = 0;  ///< Of the trust region, to go on from.
};

/// Options of `lbfgs`.
struct LbfgsOptions {
  ByName _ = {};
  int max_steps = 500;
  double tolerance = 1e-5;
  int history = 20;                                     ///< How many of the latest steps shape the next.
  std::function<bool(const Minimum&)> keep_going = {};  ///< Asked after each step.
};
/// With a line search for the Wolfe conditions.
Minimum lbfgs(const Problem&, const Tensors& arguments = {}, const LbfgsOptions& = {});

/// Options of `newton_cg`.
struct NewtonOptions {
  ByName _ = {};
  int max_steps = 100;
  double tolerance = 1e-5;
  int max_products = 100;  ///< In each step.
  double radius = 1;       ///< Of the first trust region.
  std::function<bool(const Minimum&)> keep_going = {};
};
/// Trust-region Newton steps by truncated conjugate gradients. The matrix takes the problem's arguments, and may be
/// indefinite.
Minimum newton_cg(const Problem&, const Matrix&, const Tensors& arguments = {}, const NewtonOptions& = {});

}  // namespace tenon::curvature
#pragma GCC visibility pop
