#include <gmock/gmock.h>

#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

Tensors checked(const Vars& outputs) { return values_of(outputs, {.check_finite = true}); }
std::string here(int line) { return "finite_test.cpp:" + std::to_string(line); }

TEST(CheckFinite, NamesTheOpInsideAFusedKernelAndItsLine) {
  const Var x = floats({4, -2, -3}), inner = log(x + 1.5);
  const int line = __LINE__ - 1;
  ASSERT_EQ(Planned({tanh(inner) * 2}).kernels(), 1);
  EXPECT_ERROR(NumericError, "log: log(-0.5) made a NaN at [1]\n  at ", checked({tanh(inner) * 2}));
  EXPECT_ERROR(NumericError, here(line), checked({sum(inner)}));
}

TEST(CheckFinite, SaysWhenItAroseInADerivative) {
  const Var x = floats({1, 0}), cost = sum(sqrt(x));
  const int line = __LINE__ - 1;
  EXPECT_EQ(checked({cost})[0].item<float>(), 1);
  EXPECT_ERROR(NumericError, "derivative of sqrt: ", checked({grad(cost, x)}));
  EXPECT_ERROR(NumericError, here(line), checked({grad(cost, x)}));
}

TEST(CheckFinite, StopsAtTheFirstEvenIfALaterOpHidesIt) {
  const Var x = floats({100});
  EXPECT_ERROR(NumericError, "exp(100) made an infinity", checked({1 / exp(x)}));
  EXPECT_ERROR(NumericError, "exp(100) made an infinity", checked({exp(x) - exp(x * 2)}));
  EXPECT_ERROR(NumericError, "made an infinity", checked({dot(floats({1e30, 1e30}), floats({1e30, 1}))}));
  EXPECT_ERROR(NumericError, "\"data\" holds a NaN at [1]", [] {
    const Var data = input("data", f32, {2});
    return compile({data}, {data * 2}, {.check_finite = true})(Tensor::from<double>({1, nan}, {2}).astype(f32));
  }());
}

TEST(CheckFinite, LooksInsideLoops) {
  const auto step = [](const Vars& h, const Vars&) { return Step{{log(h[0])}}; };
  EXPECT_NO_THROW(checked(scan(step, {floats({3})}, {}, {.length = 3}).carry));
  EXPECT_ERROR(NumericError, "made a NaN", checked(scan(step, {floats({3})}, {}, {.length = 4}).carry));
}

TEST(CheckFinite, PassesMasksAndWhatAWhereDrops) {
  const Var x = fed(noise({4, 4}, 1)), mask = floats({0, -inf, 0, -inf}), dirty = floats({1, nan, inf, 0});
  for (const Var& y : {softmax(x + mask), softmax(where(x > 0, x, -inf)), nn::attention(x, x, x, {.causal = true}),
                       where(x > 0, log(x), 0), transpose(x) * where(isfinite(dirty), dirty, 0), l2_norm(relu(x - 1)),
                       pow(relu(x), 2.5), maximum(x, -inf), nn::cross_entropy(x + mask, integers({0, 2, 2, 0}))}) {
    const Vars both{y, grad(sum(square(y)), x)};
    SCOPED_TRACE(to_text({y}));
    expect_close(checked(both)[1], values_of(both)[1], 0);
  }
  EXPECT_ERROR(NumericError, "subtract(-inf, -inf) made a NaN", checked({mask - mask}));
}

TEST(CheckFinite, LetsAProgramCountItsOwnNans) {
  const Var y = log(floats({1, -1, 0}));
  EXPECT_EQ(checked({sum(isnan(y))})[0].item<double>(), 1);
  EXPECT_EQ(checked({sum(isfinite(y))})[0].item<double>(), 1);
}

TEST(CheckFinite, AMaskExcusesNoOverflow) {
  EXPECT_ERROR(NumericError, "sum made an infinity at [1",
               checked({sum(reshape(floats({0, -inf, 3e38, 3e38}), {2, 2}), {1})}));
}

TEST(CheckFinite, LeavesTheStateWhole) {
  const Var w = shared(Tensor::scalar<float>(2)), x = input("x", f32, {});
  const Function step = compile({x}, {}, {.updates = {{w, w / x}}, .check_finite = true});
  step(4);
  EXPECT_ERROR(NumericError, "divide(0.5, 0) made an infinity", step(0));
  EXPECT_EQ(w.value().item<float>(), 0.5);
}

}  // namespace
}  // namespace tenon::testing
