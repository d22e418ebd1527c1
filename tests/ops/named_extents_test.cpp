// One compiled function serves any sizes, derivatives included.
#include "support/check.hpp"

namespace tenon::testing {
namespace {

// Builds the graph once on names, and holds it against a graph built on numbers for each list of shapes.
void expect_names_serve(const Builder& f, const std::vector<Shape>& declared,
                        const std::vector<std::vector<Extents>>& calls, Location where = Location::current()) {
  const auto with_derivatives = [&](const Vars& x) {
    Vars all = f(x);
    Var cost = zeros({}, f64);
    for (const Var& y : all) cost += sum(sin(y));
    for (const Vars& more : {grad(cost, x, Disconnected::zero), hvp(cost, x, x, Disconnected::zero)})
      all.insert(all.end(), more.begin(), more.end());
    return all;
  };
  Vars inputs;
  for (const Shape& shape : declared) inputs.push_back(input("x" + std::to_string(inputs.size()), f64, shape));
  const Function compiled = compile(inputs, with_derivatives(inputs));
  for (const std::vector<Extents>& shapes : calls) {
    Vars x;
    for (const Extents& shape : shapes) x.push_back(noisy(shape, static_cast<int>(x.size())));
    const Tensors actual = compiled(reference_values_of(x)), expected = reference_values_of(with_derivatives(x));
    for (std::size_t i = 0; i < expected.size(); ++i) expect_close(actual[i], expected[i], 1e-10, where);
  }
}

TEST(NamedExtents, PassThroughShapesAndSlices) {
  const auto f = [](const Vars& v) {
    const Var& x = v[0];
    const Dim rows = x.dim(0), columns = x.dim(1);
    return Vars{x[Slice{1}] - x[Slice{{}, -1}],
                x[{Slice{.step = 2}, Slice{.step = -3}}],
                x[{rows / 2, Slice{columns / 2}}],
                x[{-1, Slice{-2}}],
                set_at(x, {Slice{1, 3}}, x[0]),
                reshape(x, {-1}),
                reshape(x, {columns, -1}),
                concatenate({x, x[Slice{1}]}),
                roll(x, 4, 0),
                repeat(x, rows, 1),
                tile(x, {2, 1}),
                pad(x, {{1, 2}}),
                split(x, 2, 1)[1],
                tril(x) + eye(rows, f64)[{Slice{}, 0, newaxis}],
                diagonal(x),
                x * linspace(0, 1, columns, f64) / rows};
  };
  expect_names_serve(f, {{"n", "m"}}, {{{1, 2}}, {{2, 6}}, {{5, 4}}});
}

TEST(NamedExtents, PassThroughAxesAndProducts) {
  const auto f = [](const Vars& v) {
    const Var &x = v[0], gram = matmul(x, transpose(x)) + eye(x.dim(0), f64);
    return Vars{variance(x, 0),
                cumprod(x, 1, {.exclusive = true}),
                cummax(x, 0, {.reverse = true}),
                logcumsumexp(x, 1),
                prod(x),
                sort(x, 0),
                topk(x, x.dim(1) / 2).values,
                nn::attention(x, x, x, {.causal = true}),
                nn::cross_entropy(x, argmax(x, 1)),
                einsum("ij,kj,kk->i", {x, x, gram}),
                linalg::solve(gram, x),
                linalg::cholesky(gram),
                linalg::eigh(gram).values,
                linalg::logabsdet(gram)};
  };
  expect_names_serve(f, {{"n", "m"}}, {{{1, 1}}, {{2, 5}}, {{4, 3}}});
}

TEST(NamedExtents, PassThroughConvolutions) {
  const auto f = [](const Vars& v) {
    const Var &image = v[0], &filter = v[1], y = conv2d(image, filter, {.stride = 2, .padding = 1});
    return Vars{
        conv_transpose2d(y, filter, {.stride = 2}),
        conv2d(image, filter, {.padding = 1})[{Slice{}, Slice{0, 2}}] + image,
        reshape(max_pool2d(image, 2), {image.dim(0), -1}),
        avg_pool2d(y, 2, {.padding = 1}),
        conv1d(image[0][newaxis][{ellipsis, 0}], filter[{ellipsis, 0}], {.padding = 2, .dilation = 2}),
        per_example_grad([&](const Vars& x) { return sum(square(conv2d(x[0][newaxis], filter, {.padding = 1}))); },
                         {filter}, {image})[0]};
  };
  expect_names_serve(f, {{"batch", 2, "h", "w"}, {3, 2, 3, 3}},
                     {{{1, 2, 2, 3}, {3, 2, 3, 3}}, {{2, 2, 5, 4}, {3, 2, 3, 3}}});
}

TEST(NamedExtents, PassThroughLoopsAndTransformations) {
  const auto f = [](const Vars& v) {
    const Var &sequence = v[0], &start = v[1];
    const auto step = [&](const Vars& c, const Vars& x) { return Step{{tanh(c[0] * x[0] + mean(start))}, c}; };
    const auto shrink = [](const Vars& x) {
      return while_loop([](const Vars& c) { return abs(c[0]) > 0.2; },
                        [](const Vars& c) { return Vars{sin(c[0]) / 2}; }, x, 4);
    };
    const Step made = scan(step, {start}, {sequence});
    const Var& last = made.carry[0];
    return Vars{made.outputs[0],
                vmap(shrink, {last})[0],
                jacobian(last, sequence),
                hessian(sum(last), start),
                laplacian(last, start),
                cond(
                    start.dim(0) > 2 * ones({}), [&] { return Vars{last}; }, [&] { return Vars{exp(start)}; })[0],
                recompute([](const Vars& x) { return Vars{softmax(x[0])}; }, {last})[0]};
  };
  expect_names_serve(f, {{"time", "batch"}, {"batch"}}, {{{0, 2}, {2}}, {{1, 1}, {1}}, {{3, 4}, {4}}});
}

TEST(NamedExtents, ThatClampOrDivideMatchIfTheirValuesDo) {
  const auto f = [](const Vars& v) {
    const Var &x = v[0], &table = v[1], image = x[{newaxis, newaxis}];
    const Var learned = table[Slice{0, x.dim(0)}];
    const Var restored = conv_transpose2d(avg_pool2d(image, 2), ones({1, 1, 2, 2}), {.stride = 2});
    return Vars{x + learned,
                where(learned > 0, learned, x),
                x - concatenate({zeros({1, 2}), x[Slice{{}, -1}]}),
                restored * image,
                concatenate({restored, image}, 1),
                matmul(learned[{Slice{}, newaxis}], x[{ellipsis, newaxis}])};
  };
  expect_names_serve(f, {{"n", 2}, {6, 2}}, {{{2, 2}, {6, 2}}, {{6, 2}, {6, 2}}});

  const Var x = fed(Tensor::zeros({3}), {"n"}), other = input("other", f32, {"m"});
  expect_type(x[Slice{0, 5}] + x, "f32[n]");
  EXPECT_ERROR(ShapeError, "add", value_of(x[Slice{0, 2}] + x));
  EXPECT_ERROR(ShapeError, "add", value_of(x[Slice{0, 1}] + x));
  EXPECT_ERROR(ShapeError, "do not broadcast", x[Slice{0, 5}] + other);
}

TEST(NamedExtents, AllowAnEmptyBatch) {
  const auto f = [](const Vars& v) {
    const auto rectify = [&](const Vars& x) {
      return cond(sum(x[0]) > 0, [&] { return Vars{x[0] * sum(v[1])}; }, [&] { return Vars{-x[0]}; });
    };
    return Vars{conv2d(v[0], v[1]), max_pool2d(v[0], 2), vmap(rectify, {v[0]})[0],
                vmap([&](const Vars& w) { return Vars{conv2d(v[1], w[0][newaxis])}; }, {v[0]})[0]};
  };
  expect_names_serve(f, {{"batch", 1, 2, 2}, {1, 1, 2, 2}}, {{{0, 1, 2, 2}, {1, 1, 2, 2}}});
}

TEST(NamedExtents, AreCheckedOnceTheyAreBound) {
  const Var x = fed(Tensor::zeros({3}), {"n"}), image = fed(Tensor::zeros({1, 1, 2, 2}), {1, 1, "h", "w"});
  EXPECT_ERROR(ShapeError, "split", value_of(split(x, 2)[0]));
  EXPECT_ERROR(ShapeError, "reshape", value_of(reshape(x, {2, -1})));
  EXPECT_ERROR(ShapeError, "4 elements are asked for", value_of(topk(x, 4).values));
  EXPECT_ERROR(ShapeError, "the window spans 3", value_of(conv2d(image, ones({1, 1, 3, 3}, f64))));
  EXPECT_ERROR(GraphError, "unbound", value_of(x[0] + zeros({"unbound"})));
}

}  // namespace
}  // namespace tenon::testing
