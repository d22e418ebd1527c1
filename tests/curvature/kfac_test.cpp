#include "curvature/dense.hpp"

namespace tenon::testing {
namespace {

using namespace curvature;

constexpr Likelihood gaussian = Likelihood::gaussian, categorical = Likelihood::categorical;

// K-FAC is exact for one layer whose rows all have the same curvature in their outputs.
void expect_exact(const Var& x, const Tensor& batch, const Var& y, const Vars& parameters,
                  Location where = Location::current()) {
  const Kfac kfac({x}, y, gaussian, parameters);
  EXPECT_TRUE(kfac.unfactored().empty());
  expect_close(dense(kfac.at({batch}).matrix()), dense(fisher({x}, y, gaussian, parameters).at({batch})), 1e-11, where);
}

TEST(Kfac, IsExactForALinearLayerHoweverItIsWritten) {
  const Var x = input("x", f64, {"n", 3}), w = weights({3, 2}, 1), b = weights({2}, 2), flat = weights({6}, 3);
  const nn::Store store(1, f64);
  const nn::Linear layer(store, 3, 2);
  const Tensor batch = data({5, 3});
  expect_exact(x, batch, layer(x), store.parameters());
  expect_exact(x, batch, b + dot(x, w), {b, w});
  expect_exact(x, batch, transpose(matmul(reshape(flat, {2, 3}), transpose(x))) + b, {flat, b});
  expect_exact(x, batch, vmap([&](const Vars& row) { return Vars{dot(row[0], w) + b}; }, {x})[0], {w, b});
  const Var vector = weights({3}, 4), offset = weights({}, 5);
  expect_exact(x, batch, dot(x, vector) + offset, {vector, offset});
}

TEST(Kfac, IsExactAlongSequencesInGroupsAndForLookups) {
  const Var x = input("x", f64, {"n", "time", 2, 3}), w = weights({3, 2, 2}, 1), b = weights({2, 2}, 2);
  const Tensor batch = data({3, 4, 2, 3});
  expect_exact(x, batch, einsum("ntgi,iog->ntgo", {x, w}) + b, {w, b});
  expect_exact(x, batch, einsum("ntij,jio->not", {x, w}), {w});
  const Var words = input("words", i64, {"n", 3}), table = weights({5, 2}, 3);
  expect_exact(words, labels({4, 3}, 5, 1), table[words], {table});
}

TEST(Kfac, IsExactForAConvolution) {
  const Var x = input("x", f64, {"n", 4, "h", 6}), w = weights({4, 2, 2, 3}, 1), b = weights({4, 1, 1}, 2);
  const Tensor images = data({2, 4, 7, 6});
  expect_exact(x, images, conv2d(x, w, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}) + b,
               {w, b});
  expect_exact(x, images, conv2d(x, w, {.stride = 2, .groups = 2, .same = true, .padding_mode = nn::PadMode::reflect}),
               {w});
  const nn::Store line(1, f64), volume(2, f64);
  const nn::Conv1d along_line(line, 4, 2, 3, {.stride = 2});
  const nn::Conv3d in_volume(volume, 1, 2, 2);
  expect_exact(x, images, along_line(x[{Slice{}, Slice{}, 0}]), line.parameters());
  expect_exact(x, images, in_volume(expand_dims(x, 1)), volume.parameters());
  // Here no two windows overlap.
  expect_exact(x, images, conv_transpose2d(x, w, {.stride = {2, 3}, .groups = 2}), {w});
}

TEST(Kfac, IsExactForAWeightThatIsUsedTwice) {
  const Var x = input("x", f64, {"n", 3}), w = weights({3, 3}, 1), b = weights({3}, 2);
  const Tensor batch = data({5, 3});
  expect_exact(x, batch, concatenate({dot(x, w) + b, 3 * (dot(sin(x), w) + b)}, 1), {w, b});
  // The inputs of the transposed use are white, as the gradients of the other are.
  const Var white = broadcast_to(eye(3, f64), {"n", 3, 3});
  expect_exact(x, batch, concatenate({dot(x, w), reshape(dot(white, transpose(w)), {"n", 9})}, 1), {w});
}

TEST(Kfac, HasTheExactBlocksOfADeepNetAtOneExample) {
  const Var x = input("x", f64, {"n", 3});
  const Vars p{weights({3, 4}, 1), weights({4}, 2), weights({4}, 3), weights({4, 3}, 4), weights({3}, 5)};
  const Var y = dot(tanh(dot(x, p[0]) + p[1]) * p[2], p[3]) + p[4];
  const Tensors one{data({1, 3})};
  for (const Likelihood likelihood : {categorical, Likelihood::bernoulli}) {
    const Tensor found = dense(Kfac({x}, y, likelihood, p).at(one).matrix());
    const Tensor exact = dense(fisher({x}, y, likelihood, p).at(one));
    for (const auto& [first, size] : {std::pair(0, 16), {16, 4}, {20, 15}})
      expect_close(block(found, first, size), block(exact, first, size), 1e-12);
    expect_close(found.slice(0, 0, 16).slice(1, 16, 35), Tensor::zeros({16, 19}, f64), 0);
  }
}

TEST(Kfac, IsTheProductOfTheMeanFactorsWhereItIsNotExact) {
  const Var x = input("x", f64, {"n", 3}), w = weights({2, 3}, 1), v = weights({2}, 2);
  const Var hidden = tanh(dot(x, transpose(w))), g = (1 - square(hidden)) * v;
  const Var product = einsum("no,np,mi,mj->oipj", {g, g, x, x}) / (x.dim(0) * x.dim(0));
  const Tensors batch{data({9, 3})};
  expect_close(dense(Kfac({x}, dot(hidden, v), gaussian, {w}).at(batch).matrix()),
               compile({x}, {reshape(product, {6, 6})})(batch)[0], 1e-12);
}

TEST(Kfac, ABiasAlongAnotherAxisGetsABlockOfItsOwn) {
  const Var x = input("x", f64, {4, 2, 3}), w = weights({3, 2}, 1), b = weights({2, 1}, 2), y = dot(x, w) + b;
  const Tensors batch{data({4, 2, 3})};
  const Tensor found = dense(Kfac({x}, y, gaussian, {w, b}).at(batch).matrix());
  const Tensor exact = dense(fisher({x}, y, gaussian, {w, b}).at(batch));
  expect_close(block(found, 0, 6), block(exact, 0, 6), 1e-12);
  expect_close(block(found, 6, 2), block(exact, 6, 2), 1e-12);
}

TEST(Kfac, SamplesAndUnfactoredParametersAreUnbiased) {
  const Var x = input("x", f64, {"n", 2}), w = weights({2, 3}, 1), log_scale = weights({}, 2), inner = weights({1}, 3);
  const auto step = [&](const Vars& h, const Vars&) { return Step{{tanh(h[0] * inner)}}; };
  const Var y = dot(scan(step, {x}, {}, {.length = 2}).carry[0], w) * exp(log_scale) * 9;
  const Tensors batch{data({6, 2})};
  const Vars p{w, log_scale, inner};
  const Kfac sampled({x}, y, categorical, p, {.samples = 4000});
  EXPECT_EQ(sampled.unfactored().size(), 2);
  const Tensor found = dense(sampled.at(batch).matrix()), exact = dense(fisher({x}, y, categorical, p).at(batch));
  // Four standard deviations of a mean of 4000 squares are under 9%.
  for (const int i : {6, 7})
    EXPECT_NEAR(block(found, i, 1).item<double>() / block(exact, i, 1).item<double>(), 1, 0.09);
  const Tensor factored = dense(Kfac({x}, y, categorical, p).at(batch).matrix());
  for (int i = 0; i < 6; ++i)
    EXPECT_NEAR(block(found, i, 1).item<double>() / block(factored, i, 1).item<double>(), 1, 0.09);
}

TEST(Kfac, ALargeFactorKeepsItsDiagonal) {
  const Var x = input("x", f64, {"n", 3}), w = weights({3}, 1);
  const Tensor batch = Tensor::from<double>({1, 2, 3, 3, 2, 1}, {2, 3});
  expect_close(dense(Kfac({x}, dot(x, w), gaussian, {w}, {.largest_factor = 2}).at({batch}).matrix()),
               Tensor::from<double>({5, 0, 0, 0, 4, 0, 0, 0, 5}, {3, 3}), 1e-14);
}

TEST(Kfac, InvertsExactlyAndBlendsBatches) {
  const Var x = input("x", f64, {"n", 3}), w = weights({3, 2}, 1), b = weights({2}, 2);
  const Kfac kfac({x}, dot(x, w) + b, gaussian, {w, b});
  const Tensor batch = data({8, 3});
  const Factors all = kfac.at({batch});
  expect_close(dense(all.inverse(0.1)), eval(linalg::inv(constant(dense(all.matrix().damped(0.1))))), 1e-11);
  const Factors blend = kfac.at({batch.slice(0, 0, 6)}).blended(kfac.at({batch.slice(0, 6, 8)}), 0.25);
  expect_close(dense(blend.matrix()), dense(all.matrix()), 1e-12);
}

TEST(Kfac, CutsTheStepsOfConjugateGradients) {
  const nn::Store store(1);
  const nn::Linear first(store["first"], 20, 16), second(store["second"], 16, 4);
  const Var x = input("x", f32, {"n", 20}), y = input("y", i64, {"n"});
  const Var logits = second(tanh(first(x * linspace(0.1, 3, 20) + 1)));
  const Vars p = store.parameters();
  const Tensors batch{noise({1000, 20}, 1)};
  const Tensors gradient = compile({x, y}, grad(nn::cross_entropy(logits, y), p))(batch[0], labels({1000}, 4, 2));
  const Operator a = fisher({x}, logits, categorical, p).at(batch).damped(1e-5);
  const Operator inverse = Kfac({x}, logits, categorical, p).at(batch).inverse(1e-5);
  const Solution plain = conjugate_gradients(a, gradient, {.tolerance = 1e-3});
  const Solution helped = conjugate_gradients(a, gradient, {.tolerance = 1e-3, .preconditioner = inverse});
  EXPECT_TRUE(plain.converged && helped.converged);
  EXPECT_LT(2 * helped.steps, plain.steps);
}

TEST(Kfac, BadInputIsRefused) {
  const Var x = input("x", f64, {"n", 3}), w = weights({3}, 1).named("w"), y = dot(x, w);
  EXPECT_ERROR(ShapeError, "one of classes", Kfac({x}, y, categorical, {w}));
  EXPECT_ERROR(GraphError, "\"w\" is listed twice", Kfac({x}, y, gaussian, {w, w}));
  EXPECT_ERROR(GraphError, "do not depend on \"w\"", Kfac({x}, x, gaussian, {w}));
  EXPECT_ERROR(Error, "samples", Kfac({x}, y, gaussian, {w}, {.samples = -1}));
  const Kfac kfac({x}, y, gaussian, {w});
  EXPECT_ERROR(ShapeError, "no examples", kfac.at({data({0, 3})}));
  EXPECT_ERROR(NumericError, "NaN", kfac.at({Tensor::full({2, 3}, nan, f64)}));
  const Factors flat = kfac.at({Tensor::zeros({2, 3}, f64)});
  EXPECT_ERROR(NumericError, "singular", flat.inverse(0));
  EXPECT_ERROR(Error, "damping", flat.inverse(-1));
  EXPECT_ERROR(Error, "weight", flat.blended(flat, 2));
  EXPECT_ERROR(GraphError, "one Kfac", flat.blended(Kfac({x}, y, gaussian, {w}).at({data({2, 3})}), 0.5));
}

}  // namespace
}  // namespace tenon::testing
