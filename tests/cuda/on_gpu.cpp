// The CUDA back end against the reference, on whatever Device::cuda() is: the emulator under CTest, or a GPU.
// Each test puts many results in one function, since every function is a compilation.
#include <gmock/gmock.h>

#include <thread>

#include "support/composed_ops.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// The later calls go through the graph that the second records.
void expect_right(const Vars& outputs, Location where = Location::current()) {
  const Planned planned(outputs, {.device = Device::cuda()});
  EXPECT_THAT(planned.text(), Not(HasSubstr("to_cpu")));
  const Tensors expected = reference_values_of(outputs);
  Tensors found;
  for (int call = 0; call < 2; ++call) {
    planned.function.run(planned.arguments, found);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      SCOPED_TRACE(::testing::Message() << "call " << call << ", result " << i << ": " << outputs[i]);
      expect_close(found[i], expected[i], outputs[i].dtype() == f32 ? 2e-5 : 1e-11, where);
    }
  }
}

Var sample(const Extents& shape, DType dtype = f32, int seed = 1) {
  return fed(noise(shape, seed, dtype == f32 || dtype == f64 ? 2 : 90, dtype));
}

TEST(Rows, SoftmaxAndItsBackwardPassAtEveryLengthAndAxis) {
  Vars all;
  // Part of a warp, a warp, a block, more than a block's registers; then side by side, with and without splitting.
  for (const auto& [shape, axis] : std::vector<std::pair<Extents, int>>{{{37, 5}, 1},
                                                                        {{9, 64}, 1},
                                                                        {{5, 200}, 1},
                                                                        {{3, 1500}, 1},
                                                                        {{1, 33001}, 1},
                                                                        {{2, 7, 45}, 1},
                                                                        {{700, 3}, 0},
                                                                        {{3, 1, 4}, 1}}) {
    const Var x = sample(shape, all.size() % 8 == 0 ? f32 : f64), cotangent = sample(shape, x.dtype(), 2);
    all.insert(all.end(), {softmax(x, axis), lop(softmax(x * 2, axis), x, cotangent),
                           lop(log_softmax(-x, axis), x, cotangent), logsumexp(x, axis)});
  }
  expect_right(all);
}

TEST(Rows, SoftmaxBackwardIsOneKernel) {
  const Var x = sample({64, 100});
  EXPECT_EQ(Planned({lop(softmax(x), x, x)}, {.device = Device::cuda()}).kernels(), 2);  // The other brings x over.
}

TEST(Rows, SpecialValuesAndEveryReduction) {
  const Var odd = floats({-inf, -inf, -inf, 1, nan, 2, inf, 0, 1, -inf, 3, 3}, Extents{4, 3}), none = sample({3, 0});
  Vars all{softmax(odd), log_softmax(odd), logsumexp(odd, 1), argmax(odd, 1),     argmin(odd, 0),
           amax(odd, 1), sum(none, 1),     prod(none, 1),     logsumexp(none, 1), nn::layer_norm(sample({6, 50}))};
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Var x = sample({3, 70, 2}, dtype);
    all.insert(all.end(), {sum(x, 1), amax(x, {0, 2}), amin(transpose(x), 1), argmax(x, 1), argmin(x, 2), prod(x, 0)});
  }
  all.insert(all.end(), {sum(sample({70'000}, f64)), amax(sample({70'000})), amin(sample({70'000}, i64))});
  expect_right(all);
}

TEST(Rows, ManyReductionsInOneKernelAndAFewLongRows) {
  const Var y = sample({512, 32}, f64) * 2, wide = sample({2, 17'000}, f64), tall = sample({17'000, 3}, i32);
  expect_right({sum(y, 0), amax(y, 0), amin(y, 0), argmax(y, 0), argmin(y, 0), sum(wide, 1), argmin(flip(wide, 1), 1),
                amax(tall, 0), argmax(tall, 0), amin(tall)});
}

TEST(Rows, EveryScalarFunction) {
  Vars all;
  for (const DType dtype : {f32, f64}) {
    const Var x = typed(dtype, {-inf, -2.5, -1, -0.0, 0, 0.3, 1, 1.5, 7, inf, nan}), y = flip(x, 0);
    for (Var (*unary)(Operand) : std::initializer_list<Var (*)(Operand)>{
             abs, sign, floor, ceil, round, square, sqrt, rsqrt, exp,  expm1,  log,     log1p,    log2, sin,  cos,
             tan, asin, acos,  atan, sinh,  cosh,   tanh, erf,   erfc, lgamma, sigmoid, softplus, relu, gelu, silu})
      all.push_back(unary(x));
    all.insert(all.end(), {pow(x, y), atan2(x, y), logaddexp(x, y), mod(x, y), floor_divide(x, y), maximum(x, y), x / y,
                           x <= y, where(x == y, inf, x), grad(sum(lgamma(x + 0.1)), x)});
    const Var curvature = grad(sum(grad(sum(log_ndtr(x)), x)), x);
    all.insert(all.end(), {asinh(x), acosh(x), atanh(x), erfinv(x), ndtri(x), ndtr(x), log_ndtr(x), curvature,
                           grad(sum(curvature), x)});
    for (const DType to : {boolean, u8, i32, i64}) all.push_back(cast(x * 1e9, to));
  }
  for (const DType dtype : {u8, i32, i64}) {
    const Var a = sample({40}, dtype), b = sample({40}, dtype, 2);
    all.insert(all.end(), {a * b * a, -a, pow(a, mod(b, 5)), floor_divide(a, b), mod(a, b), a & b, abs(a), sign(a),
                           minimum(a, b), cast(a, u8)});
  }
  Rng rng(3);
  all.push_back(rng.uniform({9}));
  const Tensors expected = reference_values_of(all), found = values_of(all, {.device = Device::cuda()});
  for (std::size_t i = 0; i < all.size(); ++i) {
    SCOPED_TRACE(all[i]);
    expect_close(found[i], expected[i], all[i].dtype() == f32 ? 2e-6 : 1e-13);
  }
}

TEST(Scans, OneLongRowManyShortOnesAndAStridedAxis) {
  Vars all;
  for (const auto& [shape, axis] :
       std::vector<std::pair<Extents, int>>{{{3000}, 0}, {{90, 7}, 1}, {{2, 9, 40}, 1}, {{300, 2}, 0}})
    for (const DType dtype : {i32, f32, f64}) {
      const Var x = sample(shape, dtype), near_one = dtype == i32 ? x : 1 + x / 50;
      all.insert(all.end(), {cumsum(x, axis), cumsum(x, axis, {.reverse = true, .exclusive = true}),
                             cumprod(near_one, axis, {.exclusive = dtype == f64})});
      if (dtype == f64)
        all.insert(all.end(),
                   {cummax(x, axis), logcumsumexp(x, axis, {.reverse = true}), grad(sum(cumprod(near_one, axis)), x)});
    }
  expect_right(all);
}

TEST(Products, AtAnyStridesAndSizes) {
  Vars all;
  for (const DType dtype : {i32, f32, f64}) {
    const Var a = sample({5, 7}, dtype), b = sample({3, 7}, dtype, 2), stack = sample({2, 3, 4, 7}, dtype, 3);
    all.insert(
        all.end(),
        {dot(a, transpose(b)), dot(transpose(a), a), dot(a, b[0]), dot(a[{Slice{}, 2}], a), dot(a[1], b[1]),
         dot(flip(a, 0), transpose(b)), dot(a[{Slice{}, Slice{1, 6, 2}}], b), matmul(stack, swapaxes(stack, 2, 3)),
         einsum("abik,abjk->baij", {stack, stack}), matmul(broadcast_to(a[0], {4, 7}), transpose(b)),
         dot(a, transpose(b)) * 2 - dot(a * a, transpose(b + b)), dot(sample({2, 0}, dtype), sample({0, 3}, dtype))});
  }
  expect_right(all);
}

TEST(Products, ATransposeIsAFlag) {
  const Var g = sample({6, 5}), w = sample({4, 5}, f32, 2);
  EXPECT_EQ(Planned({transpose(dot(g, transpose(w)))}, {.device = Device::cuda()}).kernels(), 3);  // Two are transfers.
}

TEST(Products, GatheredMatricesAndTheirGradients) {
  Vars all;
  for (const DType dtype : {f32, f64})
    for (const char* spelling : {"kij,kj->ki", "kji,kj->ki"}) {
      const Var w = sample(spelling[1] == 'i' ? Extents{5, 37, 41} : Extents{5, 41, 37}, dtype),
                x = sample({23, 41}, dtype, 2) / 8;
      const Var y = einsum(spelling, {w[fed(labels({23}, 2, 3)) * 3], x});
      const Vars gradients = lop(y, {w, x}, sample({23, 37}, dtype, 4) / 8);
      all.insert(all.end(), {y, gradients[0], gradients[1]});
    }
  EXPECT_EQ(Planned(all, {.device = Device::cuda()}).count("grouped_matmul"), 12);
  expect_right(all);
}

TEST(Products, ConvolutionsPoolingAndTheirGradients) {
  Vars all;
  for (const DType dtype : {f32, f64}) {
    const Var x = sample({2, 4, 8, 7}, dtype) / 4, w = sample({6, 2, 3, 2}, dtype, 2) / 4;
    const Var y = max_pool2d(conv2d(x, w, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}), 3,
                             {.stride = 2, .padding = 1});
    const Vars gradients = grad(sum(sin(y)), {x, w});
    all.insert(all.end(), {y, gradients[0], gradients[1], grad(sum(conv2d(x[Slice{0, 0}], w, {.groups = 2})), w)});
  }
  expect_right(all);
}

TEST(Indexing, GathersScattersSortsAndViews) {
  const Var rows = integers({3, 0, 3, -1, 3}), columns = integers({1, 1, 1, 0, 2});
  Vars all{argsort(floats({nan, 0, -0.0, -inf, 0, -nan, 1})), arange(2000) * 2};
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Var x = sample({4, 3}, dtype), values = sample({5, 3}, dtype, 2), cube = sample({2, 9, 3}, dtype, 3);
    all.insert(all.end(), {x[rows], transpose(x)[{columns, rows}], set_at(x, {rows}, values),
                           add_at(x, {rows, columns}, values[{Slice{}, 0}]), argsort(cube, 1),
                           topk(cube, 2, -1).indices, concatenate({x, flip(values, 1)}), pad(x, {{1, 2}})});
  }
  expect_right(all);
}

TEST(Indexing, TheGradientsOfSmallSlicesAreAddedInPlace) {
  const Var x = sample({8, 64, 16}), cost = sum(sin(x[{Slice{}, 3}])) * sum(sin(x[{7, Slice{5, 2, -1}}]));
  EXPECT_TRUE(Planned({grad(cost, x)}, {.device = Device::cuda()}).fires("add-block"));
  expect_right({grad(cost, x)});
}

// Not by `expect_right`, since a determinant is factorised on the host.
TEST(Composed, OpsAndTheirGradients) {
  Vars all;
  for (const ComposedOp& op : composed_ops()) all.insert(all.end(), op.outputs.begin(), op.outputs.end());
  const Tensors expected = reference_values_of(all), found = values_of(all, {.device = Device::cuda()});
  for (std::size_t i = 0; i < all.size(); ++i) {
    SCOPED_TRACE(all[i]);
    expect_close(found[i], expected[i], 1e-11);
  }
}

TEST(Composed, Draws) {
  Rng rng(1);
  const Var shapes = doubles({0.4, 6, 2000}), gamma = rng.gamma(shapes, {3});
  const Vars all{gamma, grad(sum(gamma), shapes), rng.integer(-5, 5, {9}), rng.permutation(9),
                 rng.categorical(noisy({2, 5}, 1), {4, 2})};
  const Tensors expected = reference_values_of(all), found = values_of(all, {.device = Device::cuda()});
  for (std::size_t i = 0; i < all.size(); ++i) expect_close(found[i], expected[i], 1e-11);
}

TEST(Calls, ABadIndexIsAnErrorThatLeavesTheStateWhole) {
  const Var w = shared(Tensor::zeros({3})), count = shared(Tensor::zeros({}, i64)), i = input("i", i64, {2});
  const Function step =
      compile({i}, {}, {.updates = {{w, add_at(w, {i}, 1)}, {count, count + 1}}, .device = Device::cuda()});
  for (int call = 0; call < 4; ++call) {
    step(Tensor::from<std::int64_t>({0, 2}, {2}));
    EXPECT_ERROR(IndexError, "index 7 in \"i\" is out of range", step(Tensor::from<std::int64_t>({1, 7}, {2})));
  }
  EXPECT_EQ(w.value().to_vector<int>(), (std::vector{4, 0, 4}));
  EXPECT_EQ(count.value().item<int>(), 4);
}

TEST(Calls, FactorisationsRunOnTheHostWithTransfersThatShow) {
  const Var a = sample({4, 4}, f64), b = sample({4}, f64, 2), spd = dot(a, transpose(a)) + eye(4, f64);
  const Vars all{exp(linalg::solve(spd, b)) + sum(linalg::cholesky(spd))};
  const Planned planned(all, {.device = Device::cuda()});
  EXPECT_EQ(planned.count("to_cpu"), 1) << planned.text();
  EXPECT_THAT(planned.text(), HasSubstr("to_gpu"));
  expect_close(planned.run()[0], reference_values_of(all)[0], 1e-12);
  EXPECT_ERROR(NumericError, "singular", values_of({linalg::inv(a * 0)}, {.device = Device::cuda()}));
  EXPECT_THAT(::testing::PrintToString(profile(planned.function, planned.arguments, 1)),
              ::testing::AllOf(HasSubstr("to_cpu"), HasSubstr("to_gpu")));
}

TEST(Calls, FillTheCallersMemoryOnEitherDevice) {
  const Var x = input("x", f64, {2, 3});
  const Tensor start = noise({2, 3}, 1, 1, f64);
  const Vars outputs{x + 1, x + 2, x + 3, x + 4, flip(x, 1), x + 6};
  const Tensors expected = compile({x}, outputs, {.device = Device::cpu()})(start);
  for (const Device device : {Device::cuda(), Device::cpu()}) {
    const Function f = compile({x}, outputs, {.device = device});
    for (int call = 0; call < 3; ++call) {
      Numbers dense(6), by_columns(6);
      const Tensor argument = start.to(Device::cuda()), rows = Tensor::zeros({4, 3}, f64).to(Device::cuda());
      const Tensors results{Tensor::borrow(dense.data(), {2, 3}),
                            Tensor::borrow(by_columns.data(), {2, 3}, {1, 2}),
                            rows.slice(0, 0, 2),
                            rows.slice(0, 2, 4),
                            argument,
                            Tensor::zeros({3, 2}, f64).to(Device::cuda()).transpose()};
      f.run_into({argument}, results);
      for (std::size_t i = 0; i < results.size(); ++i) expect_close(results[i], expected[i], 0);
    }
  }
}

TEST(Calls, LoopsAndBranches) {
  const Var x = sample({5, 3}, f64);
  const auto step = [](const Vars& h, const Vars& item) {
    return Step{cond(sum(item[0]) > 0, [&] { return Vars{sin(h[0]) + item[0]}; }, [&] { return Vars{-h[0]}; }), {h[0]}};
  };
  const Var grown = while_loop([](const Vars& h) { return sum(abs(h[0])) < 40; },
                               [](const Vars& h) { return Vars{h[0] * 1.5}; }, {x}, 9)[0];
  const Var cost = sum(scan(step, {x[0]}, {x}, {.reverse = true}).outputs[0]) + sum(grown);
  expect_right({cost, grad(cost, x)});
}

TEST(Calls, ALoopThatMustFinishAndDoesNotLeavesTheStateWhole) {
  // The short vector's loop is one kernel, and the long one's is a plan for each step.
  for (const std::int64_t width : {2, 3000}) {
    const Var x = input("x", f32, {width}), total = shared(Tensor::zeros({}));
    const Var halved = while_loop([](const Vars& h) { return amax(h[0]) > 1; },
                                  [](const Vars& h) { return Vars{h[0] / 2}; }, {x}, 3, {.must_finish = true})[0];
    const Function step = compile({x}, {}, {.updates = {{total, total + halved[0]}}, .device = Device::cuda()});
    for (int call = 0; call < 3; ++call) {
      step(Tensor::full({width}, 8));
      EXPECT_ERROR(LimitError, "max_steps = 3", step(Tensor::full({width}, 9)));
    }
    EXPECT_EQ(total.value().item<float>(), 3);
  }
}

TEST(Calls, TensorsAndStateMoveBetweenDevices) {
  const Tensor there = noise({3, 4}, 1).to(Device::cuda());
  expect_close(there.transpose().slice(0, 3, 0, -2).astype(f64),
               noise({3, 4}, 1).transpose().slice(0, 3, 0, -2).astype(f64), 0);
  EXPECT_ERROR(DeviceError, "the tensor is on a GPU", there.data<float>());
  const Var w = shared(Tensor::zeros({4, 3})), x = input("x", f32, {4, 3});
  const auto adder = [&](Device device) { return compile({x}, {w}, {.updates = {{w, w + x}}, .device = device}); };
  const Function on_cpu = adder(Device::cpu()), on_gpu = adder(Device::cuda());
  EXPECT_EQ(on_gpu(there.transpose())[0].device(), Device::cuda());
  const auto five_times = [&](const Function& function) {
    for (int call = 0; call < 5; ++call) function(there.transpose());
  };
  std::thread other(five_times, on_gpu);
  five_times(on_cpu);
  other.join();
  expect_close(w.value(), compile({}, {11 * constant(there.transpose())}, {.device = Device::cpu()})()[0], 1e-5);
}

// Rank 1 stays on the CPU.
TEST(Calls, ExchangesGoThroughTheHost) {
  on_ranks(2, [](const distributed::Group& group) {
    const Var w = shared(Tensor::zeros({2000})), x = fed(Tensor::full({2000}, group.rank() + 1));
    const auto step = [&](const Vars& carry, const Vars&) { return Step{{all_reduce(carry[0] + 1, group)}}; };
    const Planned planned(
        scan(step, {mean(x)}, {}, {.length = 2}).carry,
        {.updates = {{w, w + all_reduce(x * x, group)}}, .device = group.rank() == 0 ? Device::cuda() : Device::cpu()});
    for (int call = 0; call < 3; ++call) EXPECT_EQ(planned.run()[0].item<float>(), 12);
    expect_close(w.value(), Tensor::full({2000}, 15), 0);
  });
}

TEST(Calls, TheDebuggerWorksThere) {
  const Var a = wildcard(), x = floats({1, -2});
  const Planned planned({sum(tanh(x))}, {.device = Device::cuda(), .rules = {pattern("wrong", tanh(a), a)}});
  EXPECT_EQ(bisect(planned.function, planned.arguments).value_or(Firing()).rule, "wrong");
  EXPECT_ERROR(NumericError, "log(-2) made a NaN",
               values_of({log(x)}, {.device = Device::cuda(), .check_finite = true}));
}

TEST(Training, AnMlpAndACnnReachTheCpusLosses) {
  for (const bool convolves : {false, true}) {
    const auto losses_on = [&](Device device) {
      const nn::Store store(1);
      const nn::Conv2d conv(store["conv"], 1, 4, 3, {.padding = 1, .bias = false});
      const nn::BatchNorm norm(store["norm"], 4);
      const nn::Linear hidden(store["hidden"], 64, 16), head(store["head"], 16, 3);
      const auto objective = [&](const Vars& batch, const nn::Mode& mode) -> Vars {
        const Var features = convolves ? max_pool2d(relu(norm(conv(batch[0]), mode)), 2) : batch[0];
        return {nn::cross_entropy(head(nn::dropout(relu(hidden(reshape(features, {-1, 64}))), 0.1, mode)), batch[1])};
      };
      const auto rule = [w = store.parameters()](const Var& loss, const train::Clock&) {
        return train::adam(w, grad(loss, w, Disconnected::zero), {.lr = 0.01});
      };
      return train::Trainer(objective, rule, {noise({16, 1, 8, 8}, 2), labels({16}, 3, 3)},
                            {.epochs = 4, .batch_size = 8, .quiet = true, .compile = {.device = device}})
          .fit()
          .losses;
    };
    EXPECT_THAT(losses_on(Device::cuda()), ::testing::Pointwise(::testing::DoubleNear(1e-4), losses_on(Device::cpu())));
  }
}

}  // namespace
}  // namespace tenon::testing
