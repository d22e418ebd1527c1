// Derivatives, batching, loops, branches, users' primitives and random numbers.
#include "expect.hpp"

namespace released {
namespace {

Var variable(const Numbers& values) { return shared(tensor_of(values)); }

void gradients() {
  const Var x = variable({1, 2}), y = variable({3, 4}), unused = variable({5}), cost = sum(x * x * y);
  expect_values(grad(cost, x), {6, 16});
  expect_values(stack(grad(cost, Vars{x, y})), {6, 16, 1, 4});
  expect_values(stack(grad(cost, {y})), {1, 4});
  expect_values(grad(cost, unused, Disconnected::zero), {0});
  expect_throws<GraphError>([&] { return grad(cost, unused); });
  expect_throws<GraphError>([&] { return grad(cost, unused, Disconnected::error); });
  expect_values(grad(sum(x * stop_gradient(x)), x), {1, 2});
}

void products_with_jacobians() {
  const Var x = variable({1, 2}), y = variable({3, 4}), f = x * y, v = reals({1, -1}), u = reals({2, 0});
  const Vars both{x, y}, directions{v, u};
  expect_values(rop(f, x, v), {3, -4});
  expect_values(rop(f, both, directions), {5, -4});
  expect_values(rop(f, {x, y}, {v, u}), {5, -4});
  expect_values(stack(rop(Vars{f, x + y}, both, directions)), {5, -4, 3, -1});
  expect_values(stack(rop({f, x + y}, both, directions)), {5, -4, 3, -1});
  expect_values(stack(rop({f}, {x}, {v})), {3, -4});
  expect_values(lop(f, x, v), {3, -4});
  expect_values(stack(lop(f, both, v)), {3, -4, 1, -2});
  expect_values(stack(lop(f, {y}, v)), {1, -2});
  expect_values(jacobian(f, x), {3, 0, 0, 4});
}

void second_derivatives() {
  const Var x = variable({1, 2}), y = variable({3, 4}), cost = sum(x * x * y), v = reals({1, -1}), u = reals({2, 0});
  expect_values(hvp(cost, x, v), {6, -8});
  expect_values(stack(hvp(cost, Vars{x, y}, Vars{v, u})), {10, -8, 2, -4});
  expect_values(stack(hvp(cost, {y}, {v})), {0, 0});
  expect_values(hessian(cost, x), {6, 0, 0, 8});
  const Var outputs = x * x;
  expect_values(gauss_newton_vp(sum(outputs * outputs), outputs, {x}, {v})[0], {8, -32});
  expect_values(laplacian(cost, x), {14});
  const Var points = shared(tensor_of({1, 2, 3, 4}, {2, 2}));
  expect_values(laplacian(sum(pow(points, 3), 1), points, LaplacianOptions{.batch_axes = 1}), {18, 42});
}

void batching() {
  const Var w = variable({1, 2}), rows = reals({1, 0, 3, 4}, {2, 2});
  expect_values(vmap([&](const Vars& row) { return Vars{dot(row[0], w)}; }, {rows})[0], {1, 11});
  expect_values(per_example_grad([&](const Vars& row) { return square(dot(row[0], w)); }, {w}, {rows})[0],
                {2, 0, 66, 88});
}

void derivatives_of_ones_own() {
  const Var x = variable({1.25, 2.75});
  const auto rounded = [](const Vars& at) { return round(at[0]); };
  const auto times_result = [](const Vars&, const Var& y, const Vars& dx) { return dx[0] * y; };
  const Var straight_through = custom_rop(rounded, times_result, {x});
  expect_values(straight_through, {1, 3});
  expect_values(grad(sum(straight_through), x), {1, 3});
  expect_values(grad(sum(recompute([](const Vars& at) { return Vars{square(at[0])}; }, {x})[0]), x), {2.5, 5.5});

  check_derivatives([](const Vars& at) { return Vars{sin(at[0]) * at[0]}; }, {x.value()});
  expect_throws<NumericError>([&] {
    check_derivatives([&](const Vars& at) { return Vars{custom_rop(rounded, times_result, at)}; }, {x.value()},
                      CheckOptions{.order = 1, .step = 1e-4, .tolerance = 1e-3});
  });
}

void loops_and_branches() {
  const Var x = variable({2, 3, 4}), one = ones({}, f64);
  const auto multiply = [](const Vars& carry, const Vars& items) {
    return Step{.carry = {carry[0] * items[0]}, .outputs = {carry[0]}};
  };
  const auto [last, stacked] = scan(multiply, {one}, {x});
  expect_values(last[0], {24});
  expect_values(stacked[0], {1, 2, 6});
  expect_values(grad(last[0], x), {12, 8, 6});
  expect_values(scan(multiply, {one}, {x}, {.reverse = true}).outputs[0], {12, 4, 1});
  const auto doubling = [](const Vars& carry, const Vars&) { return Step{{carry[0] * 2}}; };
  expect_values(scan(doubling, {one}, {}, LoopOptions{.length = 5}).carry[0], {32});

  const auto is_small = [](const Vars& carry) { return carry[0] < 20; };
  const auto grow = [&](const Vars& carry) { return Vars{carry[0] * x[1]}; };
  expect_values(while_loop(is_small, grow, {one}, 100)[0], {27});
  expect_values(while_loop(is_small, grow, {one}, 2)[0], {9});
  expect_values(grad(while_loop(is_small, grow, {one}, 100)[0], x), {0, 27, 0});

  const auto then = [&] { return Vars{x * x}; };
  const auto otherwise = [&] { return Vars{-x}; };
  expect_values(cond(x[0] > 0, then, otherwise)[0], {4, 9, 16});
  expect_values(grad(sum(cond(x[0] < 0, then, otherwise)[0]), x), {-1, -1, -1});
}

void primitives() {
  // Moves each element one place on. It is linear, so its tangent is itself.
  std::optional<Primitive> delay;
  PrimitiveRules rules{
      .infer = [](const Vars& x) { return TensorType{x[0].dtype(), x[0].shape()}; },
      .kernel =
          [](const Tensors& x, const Tensor& y) {
            double held = 0;
            const Elements<double> from = x[0].data<double>(), to = y.data<double>();
            for (std::size_t i = 0; i < from.size(); ++i) to[i] = std::exchange(held, from[i]);
          },
      .rop = [&](const Vars&, const Var&, const Vars& dx) { return delay ? (*delay)(dx) : Var(); },
  };
  const Var x = variable({1, 2, 3}), weights = reals({4, 5, 6});
  const Primitive plain = delay.emplace("delay", rules);
  expect(plain.name() == "delay");
  expect_values(plain({x}), {0, 1, 2});
  expect_values(grad(dot(plain({x}), weights), x), {5, 6, 0});

  int transposed = 0;
  rules.transpose = [&](const Vars&, std::size_t operand, const Var& cotangent) {
    transposed += operand == 0 ? 1 : 0;
    return pad(cotangent[Slice{1}], {{0, 1}});
  };
  const Primitive with_transpose = delay.emplace("delay", rules);
  expect_values(grad(dot(with_transpose({x}), weights), x), {5, 6, 0});
  expect(transposed > 0);
  expect_values(vmap([&](const Vars& row) { return Vars{with_transpose(row)}; }, {stack({x, weights})})[0],
                {0, 1, 2, 0, 4, 5});
}

void random_numbers() {
  Rng rng(1, "noise");
  expect(rng.state().name() == "noise");
  expect_type(rng.uniform({2}), f32, {2});
  expect_type(rng.normal({2}), f32, {2});
  expect_type(rng.bernoulli(0.5, {2}), boolean, {2});
  // Each bound is about six standard errors.
  const Var uniform = rng.uniform({10000}, f64), normal = rng.normal({10000}, f64);
  expect_values(stack({mean(uniform), amin(uniform), amax(uniform)}), {0.5, 0, 1}, 0.02);
  expect_values(stack({mean(normal), stddev(normal)}), {0, 1}, 0.06);
  expect_values(mean(rng.bernoulli(0.2, {10000})), {0.2}, 0.025);

  const Function draw = compile({}, {rng.uniform({4})});
  const Tensor before = rng.state().value();
  const Numbers first = draw()[0].to_vector<double>();
  expect(draw()[0].to_vector<double>() != first);
  rng.state().set_value(before);
  expect(draw()[0].to_vector<double>() == first);
  expect_same(Rng(7).normal({3}), Rng(7).normal({3}));
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {gradients, products_with_jacobians, second_derivatives, batching, derivatives_of_ones_own,
                     loops_and_branches, primitives, random_numbers});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
