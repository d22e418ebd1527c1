// Log-densities of the common distributions. `Rng` draws from some of them.
//
// Operands broadcast, and there is a result for each point: sum them for a joint density. Outside the support the
// result is -inf, and its derivatives are 0. An invalid parameter gives NaN. Nothing here throws on account of a value.
#pragma once

#include <tenon/var.hpp>

#pragma GCC visibility push(default)
namespace tenon::distributions {

/// A parameter that says how it is meant, for where libraries disagree: `gamma_logpdf(x, 2, Rate(3))`.
template <class Meaning>
struct Parameter {
  explicit Parameter(Operand given) : value(std::move(given)) {}
  Operand value;
};
/// A scale multiplies the variable, and a rate divides it.
using Scale = Parameter<struct AsScale>;
using Rate = Parameter<struct AsRate>;
using LogRate = Parameter<struct AsLogRate>;
using Mean = Parameter<struct AsMean>;
using LogMean = Parameter<struct AsLogMean>;
using Probability = Parameter<struct AsProbability>;
/// log(p / (1 - p)). Among several classes, log(p) plus any constant.
using Logit = Parameter<struct AsLogit>;
/// The lower factor L of a covariance L L^T. What lies above its diagonal is not read.
using CholeskyFactor = Parameter<struct AsCholeskyFactor>;

// ---- On the real line ----

/// The scale is the standard deviation.
Var normal_logpdf(Operand x, Operand location, Operand scale);
/// With infinitely many degrees of freedom it is the normal distribution.
Var student_t_logpdf(Operand x, Operand degrees_of_freedom, Operand location, Operand scale);
/// Each is the density of location + scale * z, where z has the standard form.
Var cauchy_logpdf(Operand x, Operand location, Operand scale);
Var laplace_logpdf(Operand x, Operand location, Operand scale);
Var logistic_logpdf(Operand x, Operand location, Operand scale);

// ---- On the numbers from 0 up ----

/// log(x) is normal, with this location and scale.
Var log_normal_logpdf(Operand x, Operand location, Operand scale);
/// The size of a normal or a Cauchy variable whose location is 0.
Var half_normal_logpdf(Operand x, Operand scale), half_cauchy_logpdf(Operand x, Operand scale);
/// The mean is 1 / rate, or the scale.
Var exponential_logpdf(Operand x, const Rate&), exponential_logpdf(Operand x, const Scale&);
/// The mean is shape / rate, or shape * scale.
Var gamma_logpdf(Operand x, Operand shape, const Rate&), gamma_logpdf(Operand x, Operand shape, const Scale&);
/// scale / x is gamma, with this shape and a rate of 1.
Var inverse_gamma_logpdf(Operand x, Operand shape, const Scale&);
/// The degrees of freedom need not be whole.
Var chi_squared_logpdf(Operand x, Operand degrees_of_freedom);
/// pow(x / scale, shape) is exponential, with a rate of 1.
Var weibull_logpdf(Operand x, Operand shape, const Scale&);

// ---- On an interval ----

/// On [low, high].
Var uniform_logpdf(Operand x, Operand low, Operand high);
/// On [0, 1], with mean a / (a + b).
Var beta_logpdf(Operand x, Operand a, Operand b);

// ---- Counts ----
// A count may have any dtype. One that is not a whole number is outside the support.

/// Of 0 or 1.
Var bernoulli_logpmf(Operand x, const Probability&), bernoulli_logpmf(Operand x, const Logit&);
/// Of the successes in so many trials.
Var binomial_logpmf(Operand count, Operand trials, const Probability&);
Var binomial_logpmf(Operand count, Operand trials, const Logit&);
/// The rate is the mean, and may be 0.
Var poisson_logpmf(Operand count, const Rate&), poisson_logpmf(Operand count, const LogRate&);
/// Of the failures before so many successes, which need not be a whole number. The probability is that of a success.
Var negative_binomial_logpmf(Operand count, Operand successes, const Probability&);
Var negative_binomial_logpmf(Operand count, Operand successes, const Logit&);
/// The same, by its mean. The variance is mean + mean^2 / successes.
Var negative_binomial_logpmf(Operand count, Operand successes, const Mean&);
Var negative_binomial_logpmf(Operand count, Operand successes, const LogMean&);

// ---- Vectors and classes ----
// They lie along the last axis, and the other axes broadcast. Probabilities must add up to 1, to within 1e-4.

/// Of a class, counted from 0. The label has no axis of classes.
Var categorical_logpmf(Operand label, const Probability&), categorical_logpmf(Operand label, const Logit&);
/// Of how often each class was seen. The number of trials is the sum of the counts.
Var multinomial_logpmf(Operand counts, const Probability&), multinomial_logpmf(Operand counts, const Logit&);
/// Of probabilities.
Var dirichlet_logpdf(Operand x, Operand concentration);
/// The factor has two axes of its own, and its diagonal must be positive.
Var multivariate_normal_logpdf(Operand x, Operand mean, const CholeskyFactor&);

}  // namespace tenon::distributions
#pragma GCC visibility pop
