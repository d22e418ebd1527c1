// The derivatives of the statistical functions and the inverse hyperbolics, above all where their plain formulas fail.
// scalar_functions_test.cpp holds their values.
#include <cmath>

#include "c/in_c.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

enum class Mode : std::uint8_t { reverse, forward };

// y, which is elementwise in x, and then its derivatives up to an order.
Vars with_derivatives(const Var& y, const Var& x, int order, Mode mode = Mode::reverse) {
  Vars all{y};
  for (int k = 0; k < order; ++k)
    all.push_back(mode == Mode::reverse ? grad(sum(all.back()), x) : rop(all.back(), x, ones_like(x)));
  return all;
}

// The error is relative however small the value is, unless that underflows.
void expect_relatively_close(const Tensor& actual, const Numbers& expected, double tolerance) {
  const Numbers found = actual.to_vector<double>();
  const double least = actual.dtype() == f32 ? 0x1p-126 : 0x1p-1022;
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i]) continue;
    EXPECT_NEAR(found[i], expected[i], std::fmin(tolerance * std::abs(expected[i]), 1e300) + least) << "element " << i;
  }
}

// `expected` starts at the first derivative.
void expect_derivatives(Var (*f)(Operand), const Numbers& points, const std::vector<Numbers>& expected) {
  for (const DType dtype : {f32, f64})
    for (const Mode mode : {Mode::reverse, Mode::forward}) {
      const Var x = typed(dtype, points);
      const Tensors found = values_of(with_derivatives(f(x), x, static_cast<int>(expected.size()), mode));
      for (std::size_t order = 1; order < found.size(); ++order) {
        SCOPED_TRACE(::testing::Message()
                     << dtype << (mode == Mode::reverse ? ", reverse" : ", forward") << ", order " << order);
        expect_relatively_close(found[order], expected[order - 1], dtype == f32 ? 1e-5 : 3e-14);
      }
    }
}

Numbers tail_points() { return {-1e4, -40, -5, -2.25, -1.75, -0.75, 0, 2.5, 12}; }

// By order. They are mpmath.diff(lambda t: log(ncdf(t)), x, order), at 500 digits.
std::map<std::size_t, Numbers> log_ndtr_derivatives() {
  return {
      {0,
       {-50000010.12927891, -804.6084420137538, -15.064998393988725, -4.404315381153271, -3.217397995800274,
        -1.4844482299196562, -0.6931471805599453, -0.006229025485860002, -1.776482112077679e-33}},
      {1,
       {10000.000099999997, 40.02496884720726, 5.186503967125842, 2.596402538686962, 2.1537477466092247,
        1.328777965221207, 0.7978845608028654, 0.017637825486916735, 2.1463837356630605e-32}},
      {2,
       {-0.9999999900000006, -0.9993773316214086, -0.9673035653828878, -0.8994004308544371, -0.8695707994581698,
        -0.769067406941506, -0.6366197723675814, -0.04440565660519877, -2.5756604827956722e-31}},
      {3,
       {1.99999976000003e-12, 3.101744039648625e-05, 0.0108257645063567, 0.05035761582377058, 0.07017565403940883,
        0.1382611278000322, 0.21801361414499015, 0.09494275446974908, 3.0693287419981763e-30}},
      {4,
       {5.99999880000021e-16, 2.314770043891807e-06, 0.0050878369738874465, 0.03276594413594242, 0.047360929436253196,
        0.09146462675894006, 0.11477068205421886, -0.15583846511022206, -3.631681280741898e-29}},
      {6,
       {1.199999496000151e-22, 2.854201104982973e-08, 0.002109536869659283, 0.01810568645516213, 0.022285651183886646,
        -0.010781305619922377, -0.15265853384165692, 0.1702232800986925, -4.973857958326723e-27}},
      {12,
       {3.9916737729846485e-41, 2.1594249624351396e-12, -8.724416257167946e-05, -0.20696464913600973,
        0.011446093997292127, 6.675494234990992, -20.55273778155665, 194.61694969251442, -1.0581657829866346e-20}}};
}

TEST(LogNdtr, HasEveryDerivativeInBothTails) {
  for (const DType dtype : {f32, f64})
    for (const Mode mode : {Mode::reverse, Mode::forward}) {
      const Var x = typed(dtype, tail_points());
      const Tensors found = values_of(with_derivatives(log_ndtr(x), x, 12, mode));
      for (const auto& [order, expected] : log_ndtr_derivatives()) {
        SCOPED_TRACE(order);
        expect_relatively_close(found[order], expected, dtype == f32 ? 1e-6 : order <= 2 ? 2e-15 : 1e-11);
      }
    }
}

TEST(LogNdtr, HasThemInCToo) {
  for (const DType dtype : {f32, f64}) {
    const Var x = input("x", dtype, {std::ssize(tail_points())});
    CLibrary library;
    library.add(compile({x}, with_derivatives(log_ndtr(x), x, 4)));
    library.build(checking_compiler);
    CLibrary::Call call = library.prepare(0, {value_of(typed(dtype, tail_points()))});
    ASSERT_EQ(call.run(), 0);
    for (std::size_t order = 0; order <= 4; ++order)
      expect_relatively_close(call.results[order], log_ndtr_derivatives().at(order), dtype == f32 ? 3e-5 : 1e-13);
  }
}

TEST(LogNdtr, HasItsLimitsAtInfinity) {
  expect_derivatives(log_ndtr, {-inf, -0x1p100, 0x1p100, inf},
                     {{inf, 0x1p100, 0, 0}, {-1, -1, 0, 0}, {0, 0x1p-299, 0, 0}, {0, 6 * 0x1p-400, 0, 0}});
  const Var x = doubles({nan});
  for (const Var& derivative : with_derivatives(log_ndtr(x), x, 4)) expect_values(derivative, {nan});
}

TEST(LogNdtr, IsFoundInTheLogOfNdtr) {
  const Var x = floats({-40}), y = log(ndtr(x));
  expect_values(y, {-804.6084420137538}, 1e-6);
  expect_values(grad(sum(y), x), {40.02496884720726}, 1e-6);
}

TEST(Ndtr, HasTheDensityForItsSlope) {
  const double peak = 0.3989422804014327, at_eight = peak * std::exp(-32);
  expect_derivatives(ndtr, {-inf, -8, 0, 1e30, inf},
                     {{0, at_eight, peak, 0, 0}, {0, 8 * at_eight, 0, 0, 0}, {0, 63 * at_eight, -peak, 0, 0}});
  expect_values(ndtr(floats({0})), {0.5});
}

// They are mpmath.diff of erfinv(x), and of sqrt(2) * erfinv(2 * p - 1).
TEST(NormalInverses, HaveTheirDerivatives) {
  expect_derivatives(erfinv, {-0.9990234375, 0, 0.5, 1},
                     {{203.35632620489721, 0.886226925452758, 1.1125848189719498, inf},
                      {-192830.08261932823, 0, 1.1807463499934, inf}});
  expect_derivatives(ndtri, {0x1p-20, 0.25, 0.875},
                     {{211510.08497377572, 3.1468650805610925, 4.857822934424227},
                      {-213080072194.79733, -6.679310007532782, 27.14645504467063},
                      {4.387856503981188e+17, 59.516697384050495, 418.0363536663607}});
}

TEST(InverseHyperbolics, HaveDerivativesThatNeitherOverflowNorCancel) {
  const double root_half = std::sqrt(0.5);
  expect_derivatives(asinh, {0, 0x1p-40, 1, -0x1p30, 0x1p100, inf},
                     {{1, 1, root_half, 0x1p-30, 0x1p-100, 0},
                      {0, -0x1p-40, -root_half / 2, 0x1p-60, -0x1p-200, 0},
                      {-1, -1, root_half / 4, 0x1p-89, 0x1p-299, 0}});
  expect_derivatives(acosh, {1, 1.25, 0x1p30, 0x1p100, inf},
                     {{inf, 4.0 / 3, 0x1p-30, 0x1p-100, 0}, {-inf, -80.0 / 27, -0x1p-60, -0x1p-200, 0}});
  const double edge = 1 - 0x1p-20, steep = 0x1p20 / (1 + edge);
  expect_derivatives(atanh, {0, 0x1p-60, 0.5, edge},
                     {{1, 1, 4.0 / 3, steep}, {0, 0x1p-59, 16.0 / 9, 2 * edge * steep * steep}});
  const Var ends = floats({-1, 1});
  expect_values(grad(sum(atanh(ends)), ends), {inf, inf});
}

TEST(Xlogy, KeepsItsSlopesWhereXIsZero) {
  for (const Mode mode : {Mode::reverse, Mode::forward}) {
    const Var x = doubles({0, 0, 0, 3, 3}), y = doubles({2, 0, inf, 2, 0}), z = xlogy(x, y);
    const Vars in_x = with_derivatives(z, x, 1, mode), in_y = with_derivatives(z, y, 3, mode);
    expect_values(in_x[1], {std::log(2), -inf, inf, std::log(2), -inf}, 1e-15);
    expect_values(in_y[1], {0, 0, 0, 1.5, inf});
    expect_values(in_y[2], {0, 0, 0, -0.75, -inf});
    expect_values(in_y[3], {0, 0, 0, 0.75, inf});
    expect_values(with_derivatives(in_y[1], x, 1, mode)[1][0], {0.5});
    expect_values(with_derivatives(in_x[1], y, 1, mode)[1][0], {0.5});
  }
  const Var count = floats({0, 2}), p = floats({1, 0.5});
  expect_values(grad(sum(xlog1py(count, -p)), p), {0, -4});
}

TEST(Xlogy, GivesAnEntropyItsDerivativesWhereAProbabilityIsZero) {
  const auto entropy = [](const Var& p) { return -sum(xlogy(p, p)); };
  const Var logits = fed(Tensor::from<double>({0, 1, -inf, -2000, 0.5, -1, -inf, -inf}, {2, 4}), {"n", 4});
  const Var p = softmax(logits), kept = softmax(logits[{Slice{}, Slice{0, 2}}]);
  for (const auto& [found, wanted] : {std::pair{entropy(p), entropy(kept)},
                                      {entropy(exp(log_softmax(logits))), entropy(kept)},
                                      {entropy(mean(p, 0)), entropy(mean(kept, 0))}}) {
    const Var along = fed(value_of(noisy({2, 4}, 1)), {"n", 4});
    expect_all_same({grad(found, logits), rop(found, logits, along), hvp(found, logits, along)},
                    {grad(wanted, logits), rop(wanted, logits, along), hvp(wanted, logits, along)});
  }
  // The slope of a coin's entropy is -z p (1 - p).
  const Var z = floats({-200, 1, 30}), heads = sigmoid(z);
  expect_values(grad(entropy(heads) + entropy(1 - heads), z), {0, -0.19661193, 0}, 1e-6);
  const Var plain = doubles({0, 1});
  expect_values(grad(entropy(plain), plain), {inf, -1});
  expect_values(grad(sum(where(plain > 0, xlogy(plain, plain), 0)), plain), {0, 1});
}

TEST(Xlogy, PromotesBeforeItTakesTheLogarithm) {
  expect_values(xlogy(doubles({1}), floats({3})), {std::log(3)}, 1e-15);
  expect_values(xlogy(integers({0, 2}), doubles({0, 3}, Extents{2, 1})), {0, -inf, 0, std::log(9)}, 1e-15);
  expect_type(xlogy(2, integers({3})), "f32[1]");
  expect_values(doubles({1}) * digamma(integers({1})), {-0.5772156649015329}, 1e-15);
}

TEST(SpecialFunctions, PassCheckDerivativesUnderVmap) {
  const auto all = [](const Vars& v) {
    const Var& x = v[0];
    return Vars{digamma(x) + erfinv(x) + ndtr(x) + ndtri(x) + log_ndtr(4 - 9 * x) + asinh(3 * x) + acosh(1 + x) +
                atanh(x) + xlogy(x - 0.25, x) + xlog1py(x, x)};
  };
  check_derivatives([&](const Vars& x) { return vmap(all, x); }, {Tensor::from<double>({0.25, 0.4, 0.6, 0.8}, {2, 2})},
                    {.order = 3});
}

}  // namespace
}  // namespace tenon::testing
