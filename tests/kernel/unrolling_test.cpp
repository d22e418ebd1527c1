// Small loops and the lanes of a vmap become one kernel, and give the reference's values.
#include <random>

#include "backends/cpu/executable.hpp"
#include "cpu/harness.hpp"
#include "optim/random_graphs/choices.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

void expect_reference_values(const Vars& outputs, double tolerance = 1e-11) {
  const Tensors expected = reference_values_of(outputs);
  for (const bool machine_code : {true, false}) {
    const Tensors found = values_of(outputs, {.machine_code = machine_code});
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], tolerance);
  }
}

// Whether no kernel runs a list of other kernels for each step. The interpreter unrolls less, so it is not asked.
void expect_whole_loops(const Vars& outputs) {
  const Planned planned(outputs);
  const std::string text = planned.function.kernel_text(planned.arguments);
  EXPECT_NE(text.find("kernel loop"), std::string::npos) << text;
  if (cpu::can_run_machine_code()) {
    EXPECT_EQ(text.find("body {"), std::string::npos) << text;
  }
  expect_reference_values(outputs);
}

TENON_TEST_ON_EVERY_TARGET(SmallLoops);

TEST_P(SmallLoops, HoldTheirBranchesAndInnerLoopsInBothDirections) {
  const Var start = noisy({2}, 1), forces = noisy({6, 2}, 2), gain = noisy({2, 2}, 3);
  const auto step = [&](const Vars& state, const Vars& force) -> Step {
    const Var pushed = matmul(gain, state[0]) + force[0];
    const Var bounced =
        cond(pushed[0] > 0, [&] { return Vars{sin(pushed) * 3}; }, [&] { return Vars{flip(pushed, 0)}; })[0];
    const Var damped = while_loop([](const Vars& v) { return sum(square(v[0])) > 0.1; },
                                  [](const Vars& v) { return Vars{tanh(v[0]) * 0.7}; }, {bounced}, 20)[0];
    return {{damped}, {sum(damped * state[0])}};
  };
  const Step run = scan(step, {start}, {forces});
  const Var cost = sum(run.outputs[0]) + sum(run.carry[0]);
  expect_whole_loops({cost});
  expect_whole_loops({rop(cost, gain, noisy({2, 2}, 4))});
  expect_whole_loops(grad(cost, {start, forces, gain}));
  expect_reference_values(hvp(cost, {gain}, {noisy({2, 2}, 5)}));
}

TEST_P(SmallLoops, SwapCarriesOfEveryDtypeAndZeroTheRowsThatAreNotReached) {
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Vars start{typed(dtype, {1, 0}), typed(dtype, {0, 7}), typed(dtype, {3, 1})};
    const auto rotate = [](const Vars& c, const Vars&) { return Step{{c[1], flip(c[2], 0), c[0]}, {c[0]}}; };
    const Step run = scan(rotate, start, {}, {.length = 4, .reverse = true});
    expect_whole_loops({run.carry[0], run.carry[1], run.carry[2], run.outputs[0]});
  }
  for (const double first : {0.5, 3.0, 1e6}) {
    const Var x = scalar(first, f64);
    const Var y = while_loop([](const Vars& v) { return v[0] > 1; },
                             [](const Vars& v) { return Vars{sqrt(v[0]) - 0.1}; }, {x}, 4)[0];
    expect_whole_loops({y, grad(y, x)});
  }
}

TEST_P(SmallLoops, HoldMoreValuesThanThereAreRegisters) {
  const Var table = noisy({50}, 1), start = noisy({40}, 2);
  const auto step = [&](const Vars& c, const Vars&) {
    const Var chosen = cond(c[1][39], [&] { return Vars{table[c[2]]}; }, [&] { return Vars{-c[0]}; })[0];
    return Step{{chosen, flip(c[0] > 0, 0), cast(c[3], i64), flip(c[3], 0)}, {c[1], c[3]}};
  };
  const Step run = scan(step, {start, start < 0, arange(40), cast(arange(40), u8)}, {}, {.length = 5});
  expect_reference_values({run.carry[0], run.carry[2], run.outputs[0], run.outputs[1]});
}

TEST_P(SmallLoops, ReadLargeTablesAndRefuseABadIndexWithoutChangingState) {
  const Var table = noisy({5000, 2}, 1), total = shared(Tensor::zeros({2}, f64));
  const auto walk = [&](const Numbers& places) {
    const auto step = [&](const Vars& c, const Vars& place) {
      const Var mixed = sin(c[0] + table[cast(c[0][0] > 0, i64) + place[0]]);
      return Step{{add_at(mixed, {argmax(mixed, 0)}, mixed[argmin(mixed, 0)])}};
    };
    return scan(step, {zeros({2}, f64)}, {integers(places)}).carry[0];
  };
  expect_whole_loops({walk({3, -2, 4998, 17})});
  const Planned bad({}, {.updates = {{total, walk({6000, 3})}}});
  EXPECT_ERROR(IndexError, "index 6000", bad.run());
  EXPECT_EQ(total.value().to_vector<double>(), (Numbers{0, 0}));
}

TEST_P(SmallLoops, SolveSmallSystemsAndRefuseSingularOnes) {
  const Var a = doubles({0, 2, 1, 1, 0.5, 0, 3, 1, -1}, Extents{3, 3}), start = noisy({3, 2}, 1);
  const auto filtered = [&](const Var& matrix, double ridge) {
    const auto step = [&](const Vars& c, const Vars&) {
      const Var x = linalg::solve(matrix * (2 + sin(sum(c[0]))), c[0]);
      return Step{{linalg::solve_triangular(linalg::cholesky(matmul(x, transpose(x)) + ridge * eye(3, f64)), x)}};
    };
    return sum(scan(step, {start}, {}, {.length = 3}).carry[0]);
  };
  expect_whole_loops({filtered(a, 1), grad(filtered(a, 1), a)});
  EXPECT_ERROR(NumericError, "singular", value_of(filtered(doubles({1, 2, 3, 4, 5, 6, 7, 8, 9}, Extents{3, 3}), 1)));
  EXPECT_ERROR(NumericError, "not positive definite", value_of(filtered(a, -9)));
}

// The function's results, for each row of `items`, from inside a loop.
Vars in_a_loop(const Var& items, const std::function<Vars(const Var&)>& function) {
  return scan([&](const Vars&, const Vars& item) { return Step{{}, function(item[0])}; }, {}, {items}).outputs;
}

TEST_P(SmallLoops, AccumulateAndSortEveryDtype) {
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Var items = reshape(typed(dtype, {0, 0, 2, 0, 3, 1, 3, 0}), {2, 4});
    expect_whole_loops(in_a_loop(items, [](const Var& x) { return Vars{cummax(x, 0), cumsum(x, 0), cumprod(x, 0)}; }));
    expect_whole_loops(in_a_loop(items, [](const Var& x) { return Vars{argsort(x, 0), topk(x, 2, 0).indices}; }));
  }
  const Var with_nans = doubles({nan, 1, -inf, nan, 0.0, -0.0, inf, nan}, Extents{2, 4});
  expect_whole_loops(in_a_loop(with_nans, [](const Var& x) { return Vars{argsort(x, 0), topk(x, 3, 0).indices}; }));
}

TEST_P(SmallLoops, TakeDeterminantsOfSingularMatricesToo) {
  const auto determinant = [](const Var& a) { return Vars{linalg::logabsdet(a)}; };
  expect_whole_loops(in_a_loop(doubles({0, 2, -3, 1, 1, 2, 2, 4, 0, 0, 0, 0}, Extents{3, 2, 2}), determinant));
  const Var regular = noisy({2, 3, 3}, 1);
  expect_whole_loops({grad(sum(in_a_loop(regular, determinant)[0]), regular)});
}

TEST_P(SmallLoops, ChooseBetweenTheSameNumbersInTwoSizesOfInteger) {
  const auto step = [](const Vars& c, const Vars&) {
    const auto flag = [&](DType dtype) { return where(c[0] > 1, scalar(-1, dtype), scalar(0, dtype)); };
    const Var narrow = flag(i32), wide = flag(i64);
    return Step{{c[0] + 1}, {narrow, wide}};
  };
  // The number of steps that the first loop ran is not loaded, so the rest of its register is zero.
  const Var start = while_loop([](const Vars& v) { return v[0] < 1; }, [](const Vars& v) { return Vars{v[0] + 1}; },
                               {integers({-2})[0]}, 9)[0];
  expect_whole_loops(scan(step, {start}, {}, {.length = 3}).outputs);
  expect_whole_loops(scan(step, {scalar(0, i64)}, {}, {.length = 4}).outputs);
}

TEST_P(SmallLoops, ReadATableThatTheirStepMakes) {
  const auto step = [](const Vars& c, const Vars&) {
    const Var table = constant(noise({20000}, 1));
    return Step{{c[0] + table[cast(abs(c[0]) * 1000, i64)]}};
  };
  expect_whole_loops(scan(step, {noisy({}, 2)}, {}, {.length = 5}).carry);
}

TEST(SmallLoop, IsNotMadeOfALargeOne) {
  const Var w = noisy({64, 64}, 1);
  const Planned planned(scan([&](const Vars& h, const Vars&) { return Step{{tanh(matmul(h[0], w))}}; },
                             {noisy({8, 64}, 2)}, {}, {.length = 3})
                            .carry);
  EXPECT_NE(planned.function.kernel_text(planned.arguments).find("body {"), std::string::npos);
}

// A chain of ops on 3-vectors, with each op that can be unrolled among them.
Var random_function(unsigned seed, const Var& x, const Var& matrix) {
  std::mt19937 random(seed);
  Vars made{x};
  for (int i = 0; i < 8; ++i) {
    const Var a = made.back(), b = made[random() % made.size()];
    const std::vector<std::function<Var()>> ways{
        [&] { return sin(a) * b; },
        [&] { return stack({a[1] * b[2], a[2] - b[0], a[0]}); },
        [&] { return tanh(matmul(matrix, a)); },
        [&] { return tanh(matmul(outer(a, b) + matrix, b)); },
        [&] { return softmax(a, 0) + b; },
        [&] { return log_softmax(a, 0) - logsumexp(b, {0}); },
        [&] { return sin(cumsum(a, 0) + cumprod(b, 0)); },
        [&] { return a / sqrt(1 + sum(square(b))); },
        [&] { return where(a > 0.3 * b + 0.01, cos(a), b * amax(a)); },
        [&] { return concatenate({b[Slice{1, 3}], flip(a, 0)[Slice{0, 1}]}, 0); },
        [&] { return sum(reshape(transpose(stack({a, b})), {2, 3}), {0}) * 0.5; },
        [&] { return atan(a) * prod(cos(b)); },
    };
    made.push_back(ways[random() % ways.size()]());
  }
  return made.back();
}

TEST_P(SmallLoops, OfRandomOpsGiveTheReferenceValues) {
  const Seeds seeds(25);
  for (unsigned seed = seeds.first; seed < seeds.end && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Var start = noisy({3}, 1), items = noisy({3, 3}, 2), matrix = noisy({3, 3}, 3);
    const auto step = [&](const Vars& c, const Vars& item) {
      const Var next = random_function(seed, c[0] + item[0], matrix);
      return Step{{sin(next)}, {next}};
    };
    const Var cost = sum(square(scan(step, {start}, {items}, {.reverse = seed % 2 == 0}).outputs[0]));
    expect_reference_values({cost, grad(cost, start), grad(cost, items)}, 1e-8);
  }
}

TENON_TEST_ON_EVERY_TARGET(Lanes);

TEST_P(Lanes, OfRandomOpsGiveTheReferenceValues) {
  const Seeds seeds(25);
  int fused = 0;
  for (unsigned seed = seeds.first; seed < seeds.end && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const std::int64_t lanes = 25 + seed % 20;
    const Var x = seed % 3 == 0 ? transpose(noisy({3, lanes}, 1)) : noisy({lanes, 3}, 1), matrix = noisy({3, 3}, 2);
    const auto one = [&](const Vars& lane) {
      const Var y = random_function(seed, lane[0], matrix);
      return Vars{y, jacobian(y, lane[0])};
    };
    Vars outputs = vmap(one, {x});
    outputs.push_back(grad(sum(square(outputs[0])) + sum(matrix), matrix));
    fused += Planned(outputs).fires("fuse-lanes") ? 1 : 0;
    expect_reference_values(outputs, 1e-8);
  }
  EXPECT_GE(2 * fused, seeds.end - seeds.first);
}

TEST_P(Lanes, OfNestedVmapsGiveTheReferenceValues) {
  const Seeds seeds(10);
  int fused = 0;
  for (unsigned seed = seeds.first; seed < seeds.end && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Var points = noisy({25 + seed % 3, 3}, 1), others = noisy({25 + seed % 11, 3}, 2), matrix = noisy({3, 3}, 3);
    const auto with_all_others = [&](const Vars& point) {
      return vmap([&](const Vars& other) { return Vars{random_function(seed, point[0] - other[0], matrix)}; },
                  {others});
    };
    const Var pairs = vmap(with_all_others, {points})[0];
    const Vars outputs{pairs, grad(sum(square(pairs)), points)};
    fused += Planned(outputs).fires("fuse-lanes") ? 1 : 0;
    expect_reference_values(outputs, 1e-8);
  }
  EXPECT_GE(2 * fused, seeds.end - seeds.first);
}

TEST(Lane, JacobiansOfShortVectorsAreOneKernelInEitherFloat) {
  for (const DType dtype : {f32, f64}) {
    const auto one = [](const Vars& lane) {
      const Var &p = lane[0], w = p[Slice{0, 3}], x = p[Slice{3, 6}], angle = sqrt(sum(square(w)));
      const Var across = stack({w[1] * x[2] - w[2] * x[1], w[2] * x[0] - w[0] * x[2], w[0] * x[1] - w[1] * x[0]});
      const Var turned = x * cos(angle) + across * sin(angle);
      return Vars{jacobian(turned[Slice{0, 2}] / (turned[2] + 8), p)};
    };
    const Vars jacobians = vmap(one, {fed(noise({301, 6}, 1, 1, dtype))});
    EXPECT_EQ(Planned(jacobians).kernels(), 1) << Planned(jacobians).text();
    expect_reference_values(jacobians, dtype == f32 ? 1e-5 : 1e-12);

    const Planned planned(jacobians);
    const Graph reread = parse_graph(planned.text());
    expect_close(compile(reread.inputs, reread.outputs)(planned.arguments)[0], planned.run()[0], 1e-5);
  }
}

TEST(Lane, FusionLeavesWideLayersAndMixedLanesAlone) {
  const Var x = noisy({200, 3}, 1);
  EXPECT_FALSE(Planned({softmax(tanh(matmul(x, noisy({3, 20}, 2)) + noisy({20}, 3)), 1)}).fires("fuse-lanes"));
  const Vars columns = split(x, 3, 1);
  const Var mixed = concatenate({flip(columns[0], 0) * columns[1], cumsum(columns[2], 0), columns[0] - mean(x)}, 1);
  expect_reference_values({mixed * sum(mixed, {1}, keepdims)});
}

}  // namespace
}  // namespace tenon::testing
