#include <cmath>

#include "support/check.hpp"

namespace tenon::testing {
namespace {

using namespace distributions;

Var logit_of(const Var& p) { return log(p) - log1p(-p); }

// From scipy.stats, as in norm.logpdf(x, 1, 2.5) and t.logpdf(x, freedom, 1, 2.5).
TEST(Densities, OnTheRealLineAreSciPys) {
  for (const auto& [dtype, tolerance] : {std::pair{f64, 1e-14}, {f32, 2e-6}}) {
    const Var x = typed(dtype, {-7.5, 0.3, 40}), scale = scalar(2.5, dtype);
    expect_values(normal_logpdf(x, 1, scale), {-7.615229265078827, -1.874429265078828, -123.51522926507882}, tolerance);
    expect_values(cauchy_logpdf(x, 1, scale), {-4.591537778763608, -2.136499078899461, -7.559663165505121}, tolerance);
    expect_values(laplace_logpdf(x, 1, scale), {-5.0094379124341, -1.8894379124341003, -17.2094379124341}, tolerance);
    expect_values(logistic_logpdf(x, 1, scale), {-4.381947672723886, -2.322121398994848, -16.51629106763963},
                  tolerance);
    expect_values(student_t_logpdf(x, typed(dtype, {0.7, 25, inf}), 1, scale),
                  {-4.571868656777381, -1.885930812614219, -123.51522926507882}, tolerance);
    expect_values(cauchy_logpdf(typed(dtype, {-1e30}), 0, 1), {-60 * std::log(10) - std::log(M_PI)}, tolerance);
  }
}

// As in gamma.logpdf(x, shape, scale=2.5), lognorm.logpdf(x, 0.8, scale=exp(1)) and weibull_min.logpdf.
TEST(Densities, WithABoundaryAreSciPys) {
  for (const auto& [dtype, tolerance] : {std::pair{f64, 1e-14}, {f32, 2e-6}}) {
    const Var x = typed(dtype, {0, 0.01, 2.5, 30}), shape = typed(dtype, {1, 0.3, 4, 40});
    const auto expect = [tolerance = tolerance](const Vars& forms, const Numbers& values,
                                                Location at = Location::current()) {
      for (const Var& form : forms) expect_values(form, values, tolerance, at);
    };
    expect({log_normal_logpdf(x, 1, 0.8)}, {-inf, -20.63588480675375, -1.617560121241309, -8.601483664881673});
    expect({half_normal_logpdf(x, 2.5)},
           {-1.1420820845188826, -1.1420900845188826, -1.6420820845188824, -73.14208208451889});
    expect({half_cauchy_logpdf(x, 2.5)},
           {-1.3678734371636099, -1.3678894370356112, -2.061020617723555, -6.344607179584184});
    expect({exponential_logpdf(x, Scale(2.5)), exponential_logpdf(x, Rate(0.4))},
           {-0.9162907318741551, -0.9202907318741551, -1.916290731874155, -12.916290731874156});
    expect({gamma_logpdf(x, shape, Scale(2.5)), gamma_logpdf(x, shape, Rate(0.4))},
           {-0.9162907318741551, 1.8489339158113411, -3.70805020110221, -22.636691650785593});
    expect({inverse_gamma_logpdf(x, shape, Scale(2.5))},
           {-inf, -244.8341895334713, -3.70805020110221, -209.51255696715893});
    expect({chi_squared_logpdf(x, typed(dtype, {2, 0.3, 4, 40}))},
           {-0.6931471805599453, 1.9776088047910507, -1.7200036292457355, -3.5800775468174475});
    expect({weibull_logpdf(x, typed(dtype, {1, 0.3, 4, 2}), Scale(2.5))},
           {-0.9162907318741551, 1.5539416960377466, -0.5299963707542645, -141.7382369015262});
    expect({beta_logpdf(typed(dtype, {0, 0.2, 0.97, 1}), typed(dtype, {1, 0.3, 40, 4}), typed(dtype, {3, 15, 12, 1}))},
           {1.0986122886681098, -2.2878161152876384, -11.484521484443412, 1.3862943611198906});
    expect({uniform_logpdf(x, 0.01, 2.5)}, {-inf, -std::log(2.49), -std::log(2.49), -inf});
    expect({gamma_logpdf(typed(dtype, {0}), typed(dtype, {0.5, 1, 2, 50}), Rate(1))}, {inf, 0, -inf, -inf});
  }
}

// binom.logpmf(k, 25, 0.3), poisson.logpmf(k, 7.5) and nbinom.logpmf(k, successes, 0.3).
TEST(Densities, OfCountsAreSciPysInEveryParameterisation) {
  for (const DType counted_in : {u8, i64, f64}) {
    const Var k = typed(counted_in, {0, 3, 12, 25}), p = scalar(0.3, f64), rate = scalar(7.5, f64);
    const Var r = doubles({2.5, 0.1, 30, 2.5}), mean = r * (1 - p) / p;
    for (const Var& form : {binomial_logpmf(k, 25, Probability(p)), binomial_logpmf(k, 25, Logit(logit_of(p)))})
      expect_values(form, {-8.91687359846831, -3.7181027777126863, -3.620221048919544, -30.099320108148405}, 1e-14);
    for (const Var& form : {poisson_logpmf(k, Rate(rate)), poisson_logpmf(k, LogRate(log(rate)))})
      expect_values(form, {-7.5, -3.247050407601261, -3.3083782491547105, -15.131029709423899}, 1e-14);
    for (const Var& form :
         {negative_binomial_logpmf(k, r, Probability(p)), negative_binomial_logpmf(k, r, Mean(mean)),
          negative_binomial_logpmf(k, r, Logit(logit_of(p))), negative_binomial_logpmf(k, r, LogMean(log(mean)))})
      expect_values(form, {-3.00993201081484, -4.4475191499371896, -17.60932513841107, -7.31010287386008}, 1e-14);
  }
  const Var bits = typed(boolean, {0, 1}), p = scalar(0.3, f64);
  for (const Var& form : {bernoulli_logpmf(bits, Probability(p)), bernoulli_logpmf(bits, Logit(logit_of(p)))})
    expect_values(form, {std::log(0.7), std::log(0.3)}, 1e-15);
  expect_type(poisson_logpmf(integers({1, 2}), Rate(floats({3}))), "f32[2]");
}

// multinomial.logpmf, dirichlet.logpdf and multivariate_normal.logpdf(x, mean, L @ L.T).
TEST(Densities, OfVectorsAreSciPys) {
  const Var p = doubles({0.2, 0.3, 0.5}), counts = integers({0, 3, 2, 20, 11, 40}, {{2, 3}});
  for (const Var& form : {multinomial_logpmf(counts, Probability(p)), multinomial_logpmf(counts, Logit(log(p) + 7))})
    expect_values(form, {-2.6956276811036544, -8.61518689723161}, 1e-14);
  const Var labels = integers({2, 0, 3, -1});
  for (const Var& form : {categorical_logpmf(labels, Probability(p)), categorical_logpmf(labels, Logit(log(p) + 7))})
    expect_values(form, {std::log(0.5), std::log(0.2), -inf, -inf}, 1e-14);
  expect_values(
      dirichlet_logpdf(doubles({0.2, 0.3, 0.5, 0.01, 0.9, 0.09, 0.2, 0.3, 0.6}, {{3, 3}}), doubles({0.5, 30, 2})),
      {-26.81185804627338, 4.830966033786876, -inf}, 1e-14);

  const Var x = doubles({0, 1, 2, -3, 0.5, 1, 0, inf, 0}, {{3, 3}}), mean = doubles({1, 0, -1});
  const Var factor = doubles({2, nan, 9, 0.5, 1, 9, -1, 0.3, 0.7}, {{3, 3}});
  expect_values(multivariate_normal_logpdf(x, mean, CholeskyFactor(factor)),
                {-8.607318448480132, -6.424920489296459, -inf}, 1e-14);
  expect_values(multivariate_normal_logpdf(x[0], mean, CholeskyFactor(stack({factor, 0 * eye(3), -factor}))),
                {-8.607318448480132, nan, nan}, 1e-14);
}

// The textbook formulas, in mpmath at 60 digits. In floats they would be off by about 1.
TEST(Densities, KeepTheirDigitsAtLargeCounts) {
  const auto expect = [](DType dtype, double size, double tolerance, const Numbers& expected) {
    const Var k = scalar(size, dtype), above = k + sqrt(k), quarter = scalar(0.25, dtype);
    expect_values(stack({poisson_logpmf(k, Rate(above)), binomial_logpmf(above, 4 * k, Probability(quarter)),
                         negative_binomial_logpmf(above, k, Logit(0)), gamma_logpdf(above, k, Rate(1)),
                         beta_logpdf(quarter, above, 3 * k), beta_logpdf(1 / k, 2, k), student_t_logpdf(2, k, 0, 1),
                         binomial_logpmf(3, k, Probability(1 / k))}),
                  expected, tolerance);
  };
  expect(f32, 0x1p20, 3e-5,
         {-8.350085135676117, -8.373416717789162, -8.44759417144415, -8.351061221649173, 7.1681870809962955,
          12.862945041710077, -2.918936864280682, -2.791759946066426});
  expect(f64, 0x1p46, 1e-9,
         {-17.36132364634699, -17.384149338599983, -17.457897350869192, -17.36132376555627, 16.17858208034978,
          30.884770305757506, -2.918938533204648, -2.791759469228062});
}

TEST(Densities, KeepTheirDigitsAtExtremeParameters) {
  const Var tiny = scalar(1e-30, f64), far = scalar(-2000, f64);
  expect_values(binomial_logpmf(0, 5, Probability(tiny)) / tiny, {-5}, 1e-15);
  expect_values(poisson_logpmf(0, LogRate(log(tiny))) / tiny, {-1}, 1e-13);
  expect_values(binomial_logpmf(2, 5, Logit(far)), {std::log(10) - 4000}, 1e-15);
  expect_values(gamma_logpdf(1, tiny, Rate(1)), {std::log(1e-30) - 1}, 1e-15);
  expect_values(negative_binomial_logpmf(2, 1 / tiny, Mean(3)), {std::log(4.5) - 3}, 1e-14);
  const Var scale = scalar(1e-25);
  expect_values(grad(sum(normal_logpdf(floats({2e-25, 0}), 0, scale)), scale) * scale, {2}, 1e-6);
}

TEST(Densities, KeepTheirSlopesFarInTheTails) {
  // Both slopes are log(1e10) - digamma(11).
  const Var shape = scalar(11);
  expect_values(grad(gamma_logpdf(scalar(1e6), shape, Rate(1e4)), shape), {20.67409834}, 1e-6);
  expect_values(grad(inverse_gamma_logpdf(scalar(1e-6), shape, Scale(1e4)), shape), {20.67409834}, 1e-6);
  // There Cauchy's density is scale / (pi x^2).
  const Var scale = scalar(1e-3), far = cauchy_logpdf(scalar(1e8), 0, scale);
  expect_values(grad(grad(far, scale), scale), {-1e6}, 1e-5);
  expect_values(cauchy_logpdf(doubles({0.99e8, -1.01e8}), 0, 1),
                {-std::log(M_PI * 0.99e8 * 0.99e8), -std::log(M_PI * 1.01e8 * 1.01e8)}, 1e-15);
}

TEST(Densities, OfCertainOutcomesAreZeroWithTheOneSidedSlope) {
  const Var p = doubles({0, 1}), rate = doubles({0}), x = doubles({0});
  const auto expect = [](const Var& density, const Var& wrt, const Numbers& slopes, Location at = Location::current()) {
    expect_values(density, Numbers(slopes.size(), 0), 0, at);
    expect_values(grad(sum(density), wrt), slopes, 1e-14, at);
    expect_values(rop(density, wrt, ones_like(wrt)), slopes, 1e-14, at);
  };
  expect(bernoulli_logpmf(integers({0, 1}), Probability(p)), p, {-1, 1});
  expect(binomial_logpmf(integers({0, 40}), 40, Probability(p)), p, {-40, 40});
  expect(binomial_logpmf(0, 0, Probability(p)), p, {0, 0});
  expect(poisson_logpmf(0, Rate(rate)), rate, {-1});
  expect(negative_binomial_logpmf(0, 3, Mean(rate)), rate, {-1});
  expect(gamma_logpdf(x, 1, Rate(1)), x, {-1});
  expect(weibull_logpdf(x, 1, Scale(1)), x, {-1});
  const Var certain = multinomial_logpmf(integers({0, 5}), Probability(p));
  expect_values(certain, {0});
  expect_values(grad(certain, p), {0, 5}, 1e-14);
}

// Each takes a point and up to two parameters.
struct Family {
  std::string name;
  std::function<Var(const Var& x, const Var& a, const Var& b)> density;
  Numbers points, outside;  // The first two points are not on a boundary.
  Numbers valid, invalid;   // For `a`. The first two are not on a boundary; `b` is a scale or a shape.
  bool is_discrete = false;
};

std::vector<Family> families() {
  const Numbers line{-1.3, 2, 1e200}, ends{-inf, inf}, half{0.4, 17, 0}, negative{-1, -inf, inf};
  const Numbers counts{3, 14, 0, 20}, no_counts{-1, 2.5, inf, -inf}, positive{0.7, 15, 1},
      not_positive{0, -1, inf, nan};
  const Numbers chances{0.3, 0.9, 0, 1}, no_chances{-0.1, 1.1, nan}, logs{-0.4, 2, -inf, inf};
#define OF(formula) #formula, [](const Var& x, const Var& a, [[maybe_unused]] const Var& b) { return formula; }
  return {{OF(normal_logpdf(x, b, a)), {-1.3, 2}, {}, positive, not_positive},
          {OF(student_t_logpdf(x, a * 2, 0.1, b)), line, ends, positive, {0, -1, nan}},
          {OF(cauchy_logpdf(x, b, a)), line, ends, positive, not_positive},
          {OF(laplace_logpdf(x, b, a)), line, ends, positive, not_positive},
          {OF(logistic_logpdf(x, b, a)), line, ends, positive, not_positive},
          {OF(log_normal_logpdf(x, b, a)), {0.4, 17}, {0, -1, inf}, positive, not_positive},
          {OF(half_normal_logpdf(x, a)), half, negative, positive, not_positive},
          {OF(half_cauchy_logpdf(x, a)), half, negative, positive, not_positive},
          {OF(exponential_logpdf(x, Scale(a))), half, negative, positive, not_positive},
          {OF(gamma_logpdf(x, a, Rate(b))), half, negative, positive, not_positive},
          {OF(inverse_gamma_logpdf(x, a, Scale(b))), {0.4, 17}, {0, -1, inf}, positive, not_positive},
          {OF(weibull_logpdf(x / 10, a, Scale(b))), half, negative, positive, not_positive},
          {OF(uniform_logpdf(x, -a, b)), {-0.2, 1}, {-20, 20, inf}, positive, {-5, inf, nan}},
          {OF(beta_logpdf(x, a, b)), {0.2, 0.9, 0, 1}, {-1, 2, inf}, positive, not_positive},
          {OF(bernoulli_logpmf(x, Probability(a))), {0, 1}, {-1, 0.5, 2}, chances, no_chances, true},
          {OF(bernoulli_logpmf(x, Logit(a))), {0, 1}, {-1, 0.5, 2}, logs, {nan}, true},
          {OF(binomial_logpmf(x, 20, Probability(a))), counts, {-1, 2.5, 21, inf}, chances, no_chances, true},
          {OF(binomial_logpmf(x, 20, Logit(a))), counts, {-1, 2.5, 21, inf}, logs, {nan}, true},
          {OF(poisson_logpmf(x, Rate(a))), counts, no_counts, {0.7, 15, 0, inf}, {-1, nan}, true},
          {OF(poisson_logpmf(x, LogRate(a))), counts, no_counts, logs, {nan}, true},
          {OF(negative_binomial_logpmf(x, b, Probability(a))), counts, no_counts, {0.3, 0.9, 1}, {0, 2}, true},
          {OF(negative_binomial_logpmf(x, b, Mean(a))), counts, no_counts, {0.7, 15, 0}, {-1, inf}, true},
          {OF(negative_binomial_logpmf(x, b, LogMean(a))), counts, no_counts, logs, {nan}, true}};
#undef OF
}

Numbers followed_by(Numbers first, const Numbers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Every point meets every parameter. Parameters are broadcast, as they are in a model.
TEST(Densities, AreMinusInfinityOutsideAndLeaveNoNaNInAGradient) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.name);
    const Var x = doubles(followed_by(family.points, family.outside)), a = doubles(family.valid), b = scalar(1.7, f64);
    const Var density = family.density(expand_dims(x, 1), a, b);
    const Vars wrt = family.is_discrete ? Vars{a, b} : Vars{a, b, x};
    const Var impossible = cast(density == -inf, f64);
    Vars counted{sum(isnan(density)), sum(1 - impossible[Slice{std::ssize(family.points)}])};
    for (const Var& slope : grad(sum(density), wrt, Disconnected::zero)) counted.push_back(sum(isnan(slope)));
    for (const Var& moved : wrt)
      counted.push_back(sum((density == -inf) & (rop(density, moved, ones_like(moved), Disconnected::zero) != 0)));
    const Tensors found = values_of(counted);
    for (std::size_t i = 0; i < found.size(); ++i) EXPECT_EQ(found[i].item<double>(), 0) << i;
  }
}

TEST(Densities, AreNaNForAnInvalidParameterOrAPointThatIsNaN) {
  for (const Family& family : families()) {
    const Var x = expand_dims(doubles(followed_by(family.points, family.outside)), 1), b = scalar(1.7, f64);
    const Tensors found = values_of({all_true(isnan(family.density(x, doubles(family.invalid), b))),
                                     all_true(isnan(family.density(doubles({nan}), doubles(family.valid), b)))});
    EXPECT_TRUE(found[0].item<bool>()) << family.name;
    EXPECT_TRUE(found[1].item<bool>()) << family.name;
  }
  const Var scale = doubles({-1}), rows = doubles({0.5, 0.6, -0.5, 1.5, nan, 1}, {{3, 2}});
  expect_values(grad(sum(half_normal_logpdf(2, scale)), scale), {nan});
  expect_values(binomial_logpmf(0, doubles({-1, 2.5, nan}), Probability(0.5)), {nan, nan, nan});
  expect_values(categorical_logpmf(1, Probability(rows)), {nan, nan, nan});
  expect_values(multinomial_logpmf(integers({0, 0}), Probability(rows)), {nan, nan, nan});
  expect_values(categorical_logpmf(0, Logit(doubles({-inf, -inf, 0, inf, -inf, 0}, {{3, 2}}))), {nan, nan, -inf});
  expect_values(isnan(dirichlet_logpdf(doubles({0.5, 0.5}), rows)), {0, 1, 1});
}

Tensor first_two(const Numbers& values, const Extents& shape) {
  return Tensor::from<double>({values[0], values[1]}, shape);
}

TEST(Densities, HaveTheRightDerivatives) {
  for (const Family& family : families()) {
    const Tensor points = first_two(family.points, {2, 1});
    // One argument keeps the number of mixed derivatives small.
    const auto f = [&](const Vars& moves) -> Vars {
      const Var x = family.is_discrete ? constant(points) : constant(points) + moves[0][0];
      return {family.density(x, constant(first_two(family.valid, {2})) + moves[0][1], 1.7 + moves[0][2])};
    };
    EXPECT_NO_THROW(check_derivatives(f, {Tensor::zeros({3}, f64)})) << family.name;
  }
  const auto of_vectors = [](const Vars& in) -> Vars {
    const Var &a = in[0][0], &b = in[0][1], counts = constant(Tensor::from<int>({0, 3, 20}, {3}));
    return {dirichlet_logpdf(softmax(a), 10 * exp(b)) + multinomial_logpmf(counts, Logit(a)) +
            multinomial_logpmf(counts, Probability(softmax(b))) + categorical_logpmf(1, Logit(b)) +
            multivariate_normal_logpdf(a, b, CholeskyFactor(in[0] + 3 * eye(3)))};
  };
  check_derivatives(of_vectors, {value_of(noisy({3, 3}, 1))});
  const auto at_the_seam = [](const Vars& shape) -> Vars { return {gamma_logpdf(shape[0] - 2, shape[0], Rate(1.5))}; };
  check_derivatives(at_the_seam, {Tensor::from<double>({11}, {})}, {.order = 3});
}

TEST(Densities, OnTheSimplexHaveTheSlopesOfTheTextbookFormulas) {
  const Var p = doubles({0.2, 0.3, 0.5}), weights = doubles({1, 30, 4});
  expect_same(grad(dirichlet_logpdf(p, weights), p), (weights - 1) / p);
  expect_same(grad(multinomial_logpmf(weights, Probability(p)), p), weights / p);
}

TEST(Densities, WorkUnderVmapWithNamedExtents) {
  const Tensor rows = value_of(noisy({4, 3}, 1));
  const auto of = [](const Var& row) {
    const Var labels = argmax(row, -1), counts = cast(row > 0, i64) * 12, size = cast(row.dim(-1), f64);
    return categorical_logpmf(labels, Logit(row)) + multinomial_logpmf(counts, Logit(row)) +
           dirichlet_logpdf(softmax(row), exp(row)) + sum(binomial_logpmf(counts, 30, Logit(row)), -1) +
           multivariate_normal_logpdf(row, 0, CholeskyFactor(size * eye(row.dim(-1), f64)));
  };
  const Var named = fed(rows, {"n", "k"}), plain = fed(rows);
  const Var lanes = vmap([&](const Vars& row) { return Vars{of(row[0])}; }, {named})[0];
  expect_all_same({lanes, of(named), grad(sum(lanes), named)}, {of(plain), of(plain), grad(sum(of(plain)), plain)});
  expect_values(poisson_logpmf(fed(Tensor::zeros({0}, i64), {"n"}), Rate(2)), {});
}

TEST(Densities, OfLabelsThatShareRowsReadThemWhereTheyAre) {
  const Var logits = noisy({2, 3}, 1), labels = integers({0, 2, 1, 1}, {{4, 1}});
  expect_same(categorical_logpmf(labels, Logit(logits)), transpose(log_softmax(logits))[squeeze(labels, 1)]);
  const Var many = input("labels", i64, {20000}), row = input("row", f32, {20000});
  const Function f = compile({many, row}, {grad(sum(categorical_logpmf(many, Logit(row))), row)});
  EXPECT_LT(f.workspace_bytes({Tensor::zeros({20000}, i64), Tensor::zeros({20000}, f32)}), 4 << 20);
}

TEST(Densities, LeaveNoMaskOnTheFeaturesButLetTheUserDropRows) {
  const Var features = doubles({1, 2, nan, 3, 0.5, -1}, {{3, 2}}), w = doubles({0.1, 0.2}), y = integers({2, 5, -1});
  const Var terms = poisson_logpmf(y, LogRate(dot(features, w))), slope = grad(sum(terms), w);
  const Feed feed = feed_for({slope});
  EXPECT_EQ(compile(feed.inputs, {slope}, {.optimize = Optimize::none}).text(feed.arguments).find("boolean[3, 2]"),
            std::string::npos);
  const double residual = 2 - std::exp(0.5);
  expect_values(grad(sum(where(isnan(terms), 0, terms)), w), {residual, 2 * residual}, 1e-14);
}

TEST(Densities, NameWhatIsWrongWithTheirShapes) {
  const Var two = doubles({0.5, 0.5}), three = doubles({1, 2, 3});
  EXPECT_ERROR(ShapeError, "gamma_logpdf", gamma_logpdf(two, three, Rate(1)));
  EXPECT_ERROR(ShapeError, "at least one class", categorical_logpmf(0, Logit(1)));
  EXPECT_ERROR(ShapeError, "2 and 1 elements", dirichlet_logpdf(two, doubles({1})));
  EXPECT_ERROR(ShapeError, "a scalar has no last axis", multinomial_logpmf(3, Probability(two)));
  EXPECT_ERROR(ShapeError, "the factor has 3 rows", multivariate_normal_logpdf(two, 0, CholeskyFactor(eye(3))));
}

}  // namespace
}  // namespace tenon::testing
