// Empty handles, users' code that throws, and the limits.
#include <algorithm>

#include "support/check.hpp"

namespace tenon::testing {
namespace {

template <class Handle>
Handle moved_from(Handle handle) {
  const Handle taker = std::move(handle);
  return handle;  // NOLINT(bugprone-use-after-move)
}

Primitive doubling(const std::function<void()>& before_kernel) {
  const auto kernel = [before_kernel](const Tensors& x, const Tensor& y) {
    before_kernel();
    std::ranges::transform(x[0].data<float>(), y.data<float>().begin(), [](float value) { return 2 * value; });
  };
  return Primitive("doubling", {.infer = [](const Vars& x) { return TensorType{f32, x[0].shape()}; },
                                .kernel = kernel,
                                .rop = [](const Vars&, const Var&, const Vars& dx) { return 2 * dx[0]; }});
}

TEST(EmptyHandle, OfATensorIsAnErrorWhereverItIsUsed) {
  const Var x = input("x", f32, {1}), w = shared(Tensor::zeros({1}));
  const Function f = compile({x}, {x});
  for (const Tensor& empty : {Tensor(), moved_from(Tensor::zeros({1}))}) {
    EXPECT_ERROR(Error, "empty", empty.shape());
    EXPECT_ERROR(Error, "empty", empty.item<float>());
    EXPECT_ERROR(Error, "empty", empty.clone());
    EXPECT_ERROR(Error, "empty", empty.to(Device::cpu()));
    EXPECT_ERROR(Error, "empty", f(empty));
    EXPECT_ERROR(Error, "empty", constant(empty));
    EXPECT_ERROR(Error, "empty", shared(empty));
    EXPECT_ERROR(Error, "empty", w.set_value(empty));
    EXPECT_ERROR(Error, "empty", train::Batches({empty}));
    EXPECT_ERROR(Error, "empty", save("empty.npy", empty));
  }
}

TEST(EmptyHandle, OfAVarIsAnErrorWhereverItIsUsed) {
  const Var x = input("x", f32, {2});
  for (const Var& empty : {Var(), moved_from(x)}) {
    EXPECT_ERROR(Error, "empty", empty.shape());
    EXPECT_ERROR(Error, "empty", empty.value());
    EXPECT_ERROR(Error, "empty", x + empty);
    EXPECT_ERROR(Error, "empty", x[empty]);
    EXPECT_ERROR(Error, "empty", concatenate({x, empty}));
    EXPECT_ERROR(Error, "empty", grad(sum(x), empty));
    EXPECT_ERROR(Error, "empty", rop(x, x, empty));
    EXPECT_ERROR(Error, "empty", lop(x, x, empty));
    EXPECT_ERROR(Error, "empty", replace({x}, {{x, empty}}));
    EXPECT_ERROR(Error, "empty", vmap([&](const Vars&) { return Vars{empty}; }, {x}));
    EXPECT_ERROR(Error, "empty", scan([&](const Vars&, const Vars&) { return Step{{empty}}; }, {x}, {x}));
    EXPECT_ERROR(Error, "empty", compile({x}, {empty}));
    EXPECT_ERROR(Error, "empty", compile({empty}, {x}));
    EXPECT_ERROR(Error, "empty", to_text({empty}));
    EXPECT_ERROR(Error, "empty", train::sgd({empty}, {x}));
  }
}

TEST(EmptyHandle, OfAFunctionIsAnErrorWhereverItIsUsed) {
  for (const Function& empty : {Function(), moved_from(compile({}, {ones({})}))}) {
    EXPECT_ERROR(Error, "empty", empty());
    EXPECT_ERROR(Error, "empty", empty.state());
    EXPECT_ERROR(Error, "empty", empty.trace({}));
    EXPECT_ERROR(Error, "empty", bisect(empty, {}));
    EXPECT_ERROR(Error, "empty", profile(empty, {}));
    EXPECT_ERROR(Error, "empty", save("empty.safetensors", empty));
  }
}

TEST(EmptyHandle, OfAnyOtherKindIsAnError) {
  const nn::Store store;
  const nn::Mode mode = nn::Mode::evaluation();
  const Var w = shared(Tensor::zeros({2})), cost = sum(square(w)), x = ones({1, 2, 2});
  const Tensors data{Tensor::zeros({2})};
  const curvature::Matrix hessian = curvature::hessian({}, cost, {w});
  const train::Trainer trainer([&](const Vars&, const nn::Mode&) { return Vars{cost}; },
                               [&](const Var& loss, const train::Clock&) { return train::sgd({w}, grad(loss, {w})); },
                               data);
  EXPECT_ERROR(Error, "moved from", moved_from(Rng(1)).normal({}));
  EXPECT_ERROR(Error, "moved from", moved_from(doubling([] {}))({x}));
  EXPECT_ERROR(Error, "moved from", moved_from(store).parameters());
  EXPECT_ERROR(Error, "moved from", moved_from(nn::Linear(store["a"], 2, 2))(x));
  EXPECT_ERROR(Error, "moved from", moved_from(nn::MultiheadAttention(store["b"], 2, 1))(x, mode));
  EXPECT_ERROR(Error, "moved from", moved_from(nn::LSTM(store["c"], 2, 2))(x, mode));
  EXPECT_ERROR(Error, "moved from", moved_from(train::Batches(data)).at(0));
  EXPECT_ERROR(Error, "moved from", moved_from(trainer).step());
  EXPECT_ERROR(Error, "moved from", moved_from(hessian).at());
  EXPECT_ERROR(Error, "moved from", moved_from(hessian.at())(data));
  EXPECT_ERROR(Error, "moved from", curvature::lanczos(moved_from(hessian.at()), 1));
  EXPECT_ERROR(Error, "moved from", curvature::lbfgs(moved_from(curvature::Problem({}, cost, {w}))));
  EXPECT_TRUE(moved_from(nn::Mode::training(Rng(1))).is_training());
}

// Each function adds twice its argument to `total`, and gives the user's code a chance to throw.
class ThrowingUser : public ::testing::Test {
 protected:
  struct Trouble {};

  void expect_recovery(const Function& add) {
    EXPECT_THROW(add(Tensor::full({2}, 1)), Trouble);
    EXPECT_EQ(total.value().to_vector<double>(), (Numbers{0, 0}));
    throws = false;
    add(Tensor::full({2}, 1));
    EXPECT_EQ(total.value().to_vector<double>(), (Numbers{2, 2}));
  }

  bool throws = true;
  std::function<void()> maybe_throw = [this] {
    if (throws) throw Trouble();  // NOLINT(bugprone-std-exception-baseclass)
  };
  Var x = input("x", f32, {2}), total = shared(Tensor::zeros({2}));
};

TEST_F(ThrowingUser, InAKernelLeavesTheFunctionUsable) {
  expect_recovery(compile({x}, {}, {.updates = {{total, total + doubling(maybe_throw)({x})}}}));
}

TEST_F(ThrowingUser, InAKernelInALoopLeavesTheFunctionUsable) {
  const Primitive twice = doubling(maybe_throw);
  const auto body = [&](const Vars& carry, const Vars&) { return Step{{twice({carry[0]})}}; };
  expect_recovery(compile({x}, {}, {.updates = {{total, total + scan(body, {x / 4}, {}, {.length = 3}).carry[0]}}}));
}

TEST_F(ThrowingUser, InARuleLeavesTheFunctionUsable) {
  const Rule rule{"mine", [&](const Var&) { return maybe_throw(), std::optional<Var>(); }};
  expect_recovery(compile({x}, {}, {.updates = {{total, total + 2 * x}}, .rules = {rule}}));
}

TEST_F(ThrowingUser, InAPassLeavesTheFunctionUsable) {
  const Pass pass{"mine", [&](const Vars& outputs) { return maybe_throw(), outputs; }};
  expect_recovery(compile({x}, {}, {.updates = {{total, total + 2 * x}}, .passes = {pass}}));
}

TEST_F(ThrowingUser, InALoopBodyLeavesNoTraceInLaterGraphs) {
  const auto draw = [] { return eval(Rng(1).uniform({3})).to_vector<double>(); };
  const Numbers before = draw();
  const auto body = [&](const Vars& carry, const Vars&) { return maybe_throw(), Step{carry}; };
  EXPECT_THROW(scan(body, {x}, {x}), Trouble);
  EXPECT_EQ(draw(), before);
}

Var nested_branches(const Var& x, int depth) {
  if (depth == 0) return x;
  return cond(x > 0, [&] { return Vars{nested_branches(x + 1, depth - 1)}; }, [&] { return Vars{x}; })[0];
}

TEST(Limits, BodiesNestSixtyFourDeep) {
  EXPECT_ERROR(LimitError, "64", nested_branches(scalar(1), 65));
  const Var deepest = nested_branches(scalar(1), 64);
  expect_values(deepest, {65});
  EXPECT_EQ(to_text(parse_graph(to_text({deepest}))), to_text({deepest}));
}

TEST(Limits, ATensorMayHaveOverTwoToThe31Elements) {
  constexpr std::int64_t rows = 65'537, columns = 32'768, count = rows * columns;
  const Tensor data = Tensor::zeros({rows, columns}, u8);
  data.data<std::uint8_t>()[count - 2] = 7;
  const Var x = input("x", u8, {rows, columns}), next = reshape(x + 1, {-1});
  const Tensors results = compile({x}, {argmax(next, 0), amax(next), next[Slice{-3}]})(data);
  EXPECT_EQ(results[0].item<std::int64_t>(), count - 2);
  EXPECT_EQ(results[1].item<int>(), 8);
  EXPECT_EQ(results[2].to_vector<int>(), (std::vector{1, 8, 1}));
}

}  // namespace
}  // namespace tenon::testing
