// Bad input fails where the graph is built, or at the call, with a message that leads to the fault.
#include "support/check.hpp"

namespace tenon::testing {
namespace {

std::string at_line(int line) { return std::string("\n  at ") + __FILE__ + ":" + std::to_string(line); }

TEST(Errors, GiveTheOpTheFaultTheOperandsAndTheLine) {
  const Var images = input("images", f32, {"batch", 784}), w1 = shared(Tensor::zeros({128, 784}), "w1");
  const std::string message =
      "matmul: left has 784 columns but right has 128 rows\n"
      "  left   images  f32[batch, 784]\n"
      "  right  w1      f32[128, 784]";
  EXPECT_ERROR(ShapeError, message + at_line(__LINE__), matmul(images, w1));
}

TEST(Errors, NameWhatTheUserCalledAndNotItsParts) {
  const Var x = floats({1, 2, 3});
  EXPECT_ERROR(ShapeError, "stddev: there is no axis 1", stddev(x, 1));
  EXPECT_ERROR(ShapeError, "clip: the shapes", clip(x, floats({1, 2}), 5));
  const auto body = [&](const Vars& c, const Vars&) { return Step{{c[0] + floats({1, 2})}}; };
  EXPECT_ERROR(ShapeError, at_line(__LINE__ - 1), scan(body, {x}, {x}));
  EXPECT_ERROR(ShapeError, "add: ", scan(body, {x}, {x}));
}

TEST(Errors, AtRunTimeStillGiveTheLine) {
  const Var row = floats({1, 2, 3})[integers({3}).named("row")];
  EXPECT_ERROR(IndexError, at_line(__LINE__ - 1), value_of(row * 2));
  EXPECT_ERROR(IndexError, "index 3 in \"row\" is out of range for an extent of 3", value_of(row));
  EXPECT_ERROR(IndexError, "index 3 in \"other\"", value_of(floats({1, 2, 3})[integers({3}).named("other")]));
}

TEST(Errors, EinsumPointsAtTheCharacter) {
  const Var a = noisy({2, 3}, 1), b = noisy({3, 4}, 2);
  const std::vector<std::pair<std::string, std::string>> marked{{"ij,j1->i", "    ^"},
                                                                {"ij;jk", "  ^"},
                                                                {"ij,jk-ik", "     ^"},
                                                                {"ij,jk>ik", "     ^"},
                                                                {"i..j,jk", " ^"},
                                                                {"...i...,jk", "    ^"},
                                                                {"ij,jk->iz", "        ^"},
                                                                {"ij,jk->ii", "        ^"},
                                                                {"ij,jk->i->k", "        ^"},
                                                                {"ij,jk->i,k", "        ^"},
                                                                {"ij,jkl", "   ^"},
                                                                {"i,jk", "^"},
                                                                {"ij,jk,kl", "      ^"},
                                                                {"ij->j", "  ^"},
                                                                {"ij,kj->ik", "    ^"},
                                                                {"ii,jk", "^"},
                                                                {"...j,jk->k", "         ^"},
                                                                {"ij,\tjk", "   ^"},
                                                                {"(ij),jk", "^"},
                                                                {"ij,j\xC3\xA9", "    ^"}};
  for (const std::pair<std::string, std::string>& row : marked)
    EXPECT_ERROR(ShapeError, "\n  " + row.first + "\n  " + row.second + "\n", einsum(row.first, {a, b}));
  EXPECT_ERROR(ShapeError, "1 terms for 0 operands", einsum("", {}));
}

TEST(Errors, AnOpThatDoesNotExistForADTypeSaysSo) {
  const Var flags = typed(boolean, {1, 0}), x = floats({1, 2});
  EXPECT_ERROR(TypeError, "does not exist for f32", x & x);
  EXPECT_ERROR(TypeError, "does not exist for f32", flags | 0.5);
  EXPECT_ERROR(TypeError, "does not exist for bool", -flags);
  EXPECT_ERROR(TypeError, "does not exist for bool", relu(flags));
  EXPECT_ERROR(TypeError, "booleans", dot(flags, flags));
  EXPECT_ERROR(TypeError, "booleans", einsum("i->", {flags}));
  EXPECT_ERROR(TypeError, "f32 or f64", Rng(1).uniform({2}, i32));
  EXPECT_ERROR(TypeError, "f32 or f64", Rng(1).normal({2}, u8));
}

TEST(Errors, ShapesAndAxesAreCheckedAsTheGraphIsBuilt) {
  const Var x = noisy({2, 3}, 1), image = noisy({1, 4, 5, 5}, 2);
  EXPECT_ERROR(ShapeError, "axis 0 is given twice", sum(x, {0, -2}));
  EXPECT_ERROR(ShapeError, "no axis -3", softmax(x, -3));
  EXPECT_ERROR(ShapeError, "no axis -1", sort(x[{0, 0}]));
  EXPECT_ERROR(ShapeError, "6 elements", reshape(x, {4, 2}));
  EXPECT_ERROR(ShapeError, "only one extent", reshape(x, {-1, -1}));
  EXPECT_ERROR(ShapeError, "negative", reshape(x, {-2, -3}));
  EXPECT_ERROR(ShapeError, "not 1", squeeze(x, 0));
  EXPECT_ERROR(ShapeError, "does not broadcast", broadcast_to(x, {3}));
  EXPECT_ERROR(ShapeError, "differ", concatenate({x, transpose(x)}));
  EXPECT_ERROR(ShapeError, "differ", concatenate({x, x[0]}, 1));
  EXPECT_ERROR(ShapeError, "nothing to join", stack({}));
  EXPECT_ERROR(ShapeError, "equal parts", split(x, 2, 1));
  EXPECT_ERROR(ShapeError, "negative", topk(x, -1));
  EXPECT_ERROR(ShapeError, "negative", repeat(x, -1, 0));
  EXPECT_ERROR(ShapeError, "negative", linspace(0, 1, -1));
  EXPECT_ERROR(ShapeError, "not a square", linalg::eigh(x));
  EXPECT_ERROR(ShapeError, "4 channels but the filter takes 3", conv2d(image, ones({2, 3, 1, 1})));
  EXPECT_ERROR(ShapeError, "groups", conv2d(image, ones({3, 2, 1, 1}), {.groups = 2}));
  EXPECT_ERROR(ShapeError, "stride", conv1d(image[0], ones({1, 5, 1}), {.stride = 0}));
  EXPECT_ERROR(ShapeError, "window spans 6", max_pool2d(image, 6));
  EXPECT_ERROR(ShapeError, "conv_transpose2d", conv_transpose2d(image, ones({4, 1, 1, 1}), {.padding = 3}));
  EXPECT_ERROR(GraphError, "empty", exp(Var()));
}

TEST(Errors, ASingularMatrixSaysWhichItIs) {
  for (const DType dtype : {f32, f64}) {
    const Var flat = typed(dtype, {1, 2, 3, 4, 5, 6, 7, 8, 9}, {{3, 3}}), unit = eye(3, dtype);
    EXPECT_ERROR(NumericError, "inv: the matrix is singular", value_of(linalg::inv(flat)));
    EXPECT_ERROR(NumericError, "matrix 1 of 2 is singular", value_of(linalg::solve(stack({unit, flat}), flat[0])));
    EXPECT_ERROR(NumericError, "singular", value_of(linalg::solve_triangular(flat - unit, flat[0])));
    EXPECT_ERROR(NumericError, "not positive definite", value_of(linalg::cholesky(flat)));
    EXPECT_ERROR(NumericError, "logabsdet", value_of(grad(linalg::logabsdet(flat), flat)));
  }
}

TEST(Errors, ACarryMayNotChange) {
  const Var x = floats({1, 2});
  const auto scan_with = [&](const Builder& next) {
    return scan([&](const Vars& c, const Vars&) { return Step{next(c)}; }, {x}, {x});
  };
  const Builder grows = [](const Vars& c) { return Vars{concatenate({c[0], c[0]})}; };
  const Builder widens = [](const Vars& c) { return Vars{cast(c[0], f64)}; };
  const Builder vanishes = [](const Vars&) { return Vars{}; };
  const auto always = [](const Vars&) { return ones({}, boolean); };
  EXPECT_ERROR(ShapeError, "scan: after a step, carry 0 must be f32[2], but is f32[4]", scan_with(grows));
  EXPECT_ERROR(TypeError, "must be f32[2], but is f64[2]", scan_with(widens));
  EXPECT_ERROR(ShapeError, "returns 0 carries", scan_with(vanishes));
  EXPECT_ERROR(ShapeError, "while_loop: after a step, carry 0", while_loop(always, grows, {x}, 3));
}

TEST(Errors, LoopsAndBranchesCheckTheirParts) {
  const Var x = floats({1, 2});
  const auto keep = [](const Vars& c, const Vars&) { return Step{c}; };
  const Builder same = [](const Vars& v) { return v; };
  const auto whole = [&] { return Vars{x}; };
  const auto first = [&] { return Vars{x[0]}; };
  EXPECT_ERROR(ShapeError, "sequence 1 has 3 items", scan(keep, {x}, {x, floats({1, 2, 3})}));
  EXPECT_ERROR(ShapeError, "the length must be given", scan(keep, {x}, {}));
  EXPECT_ERROR(ShapeError, "must be a scalar", while_loop([](const Vars& c) { return c[0] > 0; }, same, {x}, 3));
  EXPECT_ERROR(ShapeError, "must be a scalar", cond(x > 0, whole, whole));
  EXPECT_ERROR(ShapeError, "must be f32[2], but is f32[]", cond(x[0] > 0, whole, first));
  EXPECT_ERROR(GraphError, "callback is empty", cond(x[0] > 0, whole, {}));
  EXPECT_ERROR(ShapeError, "vmap", vmap(same, {x, floats({1, 2, 3})}));
  EXPECT_ERROR(ShapeError, "vmap", vmap(same, {x[0]}));
  EXPECT_ERROR(Error, "vmap", vmap(same, {}));

  Var leaked;
  scan([&](const Vars& c, const Vars&) { return Step{{leaked = c[0]}}; }, {x}, {x});
  EXPECT_ERROR(GraphError, "", value_of(leaked));
}

TEST(Errors, DerivativesCheckTheirParts) {
  const Var x = floats({1, 2}), other = input("other", f32, {2});
  EXPECT_ERROR(ShapeError, "scalar", grad(x, x));
  EXPECT_ERROR(GraphError, "\"other\"", grad(sum(x), other));
  EXPECT_ERROR(GraphError, "\"other\"", rop(x * 2, other, x));
  EXPECT_ERROR(GraphError, "\"other\"", hvp(sum(x), other, x));
  EXPECT_ERROR(ShapeError, "f32[2]", rop(x * 2, x, floats({1})));
  EXPECT_ERROR(ShapeError, "f32[2]", lop(x * 2, x, floats({1})));
  EXPECT_ERROR(Error, "rop", rop(x * other, {x, other}, {x}));
  EXPECT_ERROR(ShapeError, "laplacian", laplacian(x * x, x, {.batch_axes = 2}));
  EXPECT_ERROR(ShapeError, "the replacement", replace({x * 2}, {{x, floats({1})}}));
  expect_values(grad(sum(x), other, Disconnected::zero), {0, 0});
  expect_values(jacobian(x, other, Disconnected::zero), {0, 0, 0, 0});
  expect_values(hessian(sum(x * x), other, Disconnected::zero), {0, 0, 0, 0});
  expect_values(laplacian(x * x, other, {}, Disconnected::zero), {0, 0});
  expect_values(gauss_newton_vp(sum(x * x), x, {other}, {x}, Disconnected::zero)[0], {0, 0});
}

}  // namespace
}  // namespace tenon::testing
