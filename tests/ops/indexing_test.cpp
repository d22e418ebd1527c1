// Indexing and shapes. The expected values are NumPy's.
#include "support/check.hpp"

namespace tenon::testing {
namespace {

// 0, 1, 2, ... in row-major order.
Tensor counting(const Extents& shape) {
  const Tensor values = Tensor::zeros(shape, f64);
  for (double next = 0; double& value : values.data<double>()) value = next++;
  return values;
}

struct Selected {
  std::vector<Subscript> subscripts;
  Var read;
  Extents shape;
  Numbers values;
};
#define SELECTED(...) {__VA_ARGS__}, x[{__VA_ARGS__}]

std::vector<Selected> selections_from(const Var& x) {
  const Var rows = integers({1, 0}), columns = typed(i32, {3, -4}), tall = typed(u8, {0, 2}, {{2, 1}});
  const Slice all;
  return {
      {SELECTED(1, -1), {4}, {20, 21, 22, 23}},
      {SELECTED(ellipsis, 1), {2, 3}, {1, 5, 9, 13, 17, 21}},
      {SELECTED(newaxis, 0, ellipsis, newaxis, 2), {1, 3, 1}, {2, 6, 10}},
      {SELECTED(1, Slice{5, 9}), {0, 4}, {}},
      {SELECTED(all, rows, columns), {2, 2}, {7, 0, 19, 12}},
      {SELECTED(rows, all, columns), {2, 3}, {15, 19, 23, 0, 4, 8}},
      {SELECTED(0, all, columns), {2, 3}, {3, 7, 11, 0, 4, 8}},
      {SELECTED(all, 0, columns), {2, 2}, {3, 0, 15, 12}},
      {SELECTED(rows, newaxis, rows), {2, 1, 4}, {16, 17, 18, 19, 0, 1, 2, 3}},
      {SELECTED(all, rows, newaxis, columns), {2, 2, 1}, {7, 19, 0, 12}},
      {SELECTED(all, rows, ellipsis, columns), {2, 2}, {7, 19, 0, 12}},
      {SELECTED(all, tall, columns), {2, 2, 2}, {3, 0, 11, 8, 15, 12, 23, 20}},
      {SELECTED(Slice{.step = -1}, Slice{1}, columns), {2, 2, 2}, {19, 16, 23, 20, 7, 4, 11, 8}},
      {SELECTED(ellipsis, tall), {2, 3, 2, 1}, {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22}},
      {SELECTED(newaxis, rows, rows), {1, 2, 4}, {16, 17, 18, 19, 0, 1, 2, 3}},
      {SELECTED(rows, 1), {2, 4}, {16, 17, 18, 19, 4, 5, 6, 7}},
      {SELECTED(scalar(-1, i64), all, scalar(2, i32)), {3}, {14, 18, 22}},
      {SELECTED(all, integers({})), {2, 0, 4}, {}},
  };
}

TEST(Indexing, ReadsWhatNumPyReads) {
  for (const Shape& shape : {Shape{2, 3, 4}, Shape{"a", "b", "c"}})
    for (const Selected& selected : selections_from(fed(counting({2, 3, 4}), shape)))
      expect_close(value_of(selected.read), Tensor::from(selected.values, selected.shape), 0);
}

// Each element of x is its own position, so what is read says where a write must land.
TEST(Indexing, WritesWhereItReads) {
  for (const Shape& shape : {Shape{2, 3, 4}, Shape{"a", "b", "c"}}) {
    const Var x = fed(counting({2, 3, 4}), shape);
    for (const Selected& selected : selections_from(x)) {
      Numbers negated = counting({24}).to_vector<double>(), raised = negated, hits(24);
      for (const double position : selected.values) {
        const auto i = static_cast<std::size_t>(position);
        negated[i] = -position;
        raised[i] += 100;
        hits[i] = 1;
      }
      expect_values(set_at(x, selected.subscripts, -selected.read), negated);
      expect_values(add_at(x, selected.subscripts, 100), raised);
      expect_values(grad(sum(selected.read), x), hits);
      expect_values(1 - grad(sum(set_at(x, selected.subscripts, 0)), x), hits);
    }
  }
}

// Python's range(extent)[start:stop:step].
Numbers python_slice(int extent, std::optional<int> start, std::optional<int> stop, int step) {
  const auto resolved = [&](std::optional<int> bound, int otherwise) {
    if (!bound) return otherwise;
    return std::clamp(*bound < 0 ? *bound + extent : *bound, step > 0 ? 0 : -1, step > 0 ? extent : extent - 1);
  };
  Numbers kept;
  const int end = resolved(stop, step > 0 ? extent : -1);
  for (int i = resolved(start, step > 0 ? 0 : extent - 1); step > 0 ? i < end : i > end; i += step) kept.push_back(i);
  return kept;
}

TEST(Indexing, SlicesAsPythonDoesWhetherOrNotTheExtentIsKnown) {
  const std::vector<std::optional<int>> bounds{{}, -6, -4, -2, -1, 0, 1, 3, 4, 6};
  for (const int extent : {0, 1, 4})
    for (const Dim& declared : {Dim(extent), Dim("n")}) {
      const Var x = fed(counting({extent}), {declared});
      Vars slices;
      std::vector<Numbers> expected;
      for (const std::optional<int> start : bounds)
        for (const std::optional<int> stop : bounds)
          for (const int step : {-3, -1, 1, 2}) {
            slices.push_back(x[Slice{start, stop, step}]);
            expected.push_back(python_slice(extent, start, stop, step));
          }
      const Tensors actual = values_of(slices);
      for (std::size_t i = 0; i < slices.size(); ++i)
        EXPECT_EQ(actual[i].to_vector<double>(), expected[i]) << "slice " << i << " of " << declared << ", " << extent;
    }
}

TEST(Indexing, BoundsAndStepsMayBeAsLargeAsAnyInteger) {
  using Limits = std::numeric_limits<std::int64_t>;
  for (const Dim& declared : {Dim(3), Dim("n")}) {
    const Var x = fed(counting({3}), {declared});
    expect_values(x[Slice{Limits::min(), Limits::max()}], {0, 1, 2});
    expect_values(x[Slice{Limits::max(), Limits::min(), -1}], {2, 1, 0});
    expect_values(x[Slice{.step = Limits::max()}], {0});
    expect_values(x[Slice{.step = Limits::min()}], {2});
  }
}

TEST(Indexing, OnRepeatsTheLastWriteWins) {
  const Var x = floats({1, 2, 3});
  expect_values(set_at(x, {integers({0, 2, 0, -3})}, floats({10, 20, 30, 40})), {40, 2, 20});
  expect_values(set_at(x, {Slice{1}}, floats({7, 8}, {{1, 1, 2}})), {1, 7, 8});
  expect_values(set_at(floats({nan, inf}), {0}, 1), {1, inf});
}

TEST(Indexing, TakesAlongAnyAxis) {
  const Var x = fed(counting({2, 3}));
  expect_same(take(x, integers({2, -3}, {{2, 1}}), -1), doubles({2, 0, 5, 3}, {{2, 2, 1}}));
  expect_same(take(x, 1, 0), doubles({3, 4, 5}));
  expect_values(take_along_axis(x, integers({2, -1, 0, 1}, {{2, 2}}), 1), {2, 2, 3, 4});
  expect_values(take_along_axis(x, integers({1}, {{1, 1}}), 0), {3, 4, 5});
  expect_same(one_hot(typed(u8, {2, 0}), 3, i32), typed(i32, {0, 0, 1, 1, 0, 0}, {{2, 3}}));
}

TEST(Indexing, RefusesPositionsOutOfRange) {
  const Var x = floats({1, 2, 3}), named = fed(counting({3}), {"n"});
  EXPECT_ERROR(IndexError, "index 3 is out of range", x[3]);
  EXPECT_ERROR(IndexError, "index -4 is out of range", x[-4]);
  EXPECT_ERROR(IndexError, "index 3 is out of range", value_of(named[3]));
  EXPECT_ERROR(IndexError, "index -4 is out of range", value_of(named[-4]));
  EXPECT_ERROR(IndexError, "index 3", value_of(x[integers({0, 3})]));
  EXPECT_ERROR(IndexError, "index -4", value_of(set_at(x, {integers({-4})}, 0)));
  EXPECT_ERROR(IndexError, "index 0", value_of(floats({})[integers({0})]));
  EXPECT_ERROR(IndexError, "index 7", value_of(grad(sum(x[integers({7})]), x)));
  EXPECT_ERROR(IndexError, "value -1", value_of(one_hot(integers({-1}), 3)));
  EXPECT_ERROR(IndexError, "too many", x[{0, 0}]);
  EXPECT_ERROR(IndexError, "one ellipsis", x[{ellipsis, ellipsis}]);
  EXPECT_ERROR(IndexError, "step", x[Slice{.step = 0}]);
  EXPECT_ERROR(TypeError, "boolean mask", x[x > 0]);
  EXPECT_ERROR(TypeError, "integers", x[x]);
  EXPECT_ERROR(TypeError, "cast them first", set_at(integers({1}), {0}, 0.5));
  EXPECT_ERROR(ShapeError, "broadcast", set_at(x, {Slice{1}}, x));
}

TEST(Shapes, ArrangeElementsAsNumPyDoes) {
  const Var x = fed(counting({2, 3}));
  expect_same(repeat(x, 2, 0), doubles({0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5}, {{4, 3}}));
  expect_values(repeat(x, 2, -1), {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5});
  expect_type(repeat(x, 0, 1), "f64[2, 0]");
  expect_values(grad(sum(repeat(x, 3, 1) * arange(9)), x), {3, 12, 21, 3, 12, 21});
  expect_same(tile(x[0], {2, 2}), doubles({0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}, {{2, 6}}));
  expect_values(roll(x, -7, 1), {1, 2, 0, 4, 5, 3});
  expect_values(roll(x, 3, 1), {0, 1, 2, 3, 4, 5});
  expect_values(flip(x, {0, 1}), {5, 4, 3, 2, 1, 0});
  expect_values(pad(x, {{0, 1}, {1, 0}}, -1), {-1, 0, 1, 2, -1, 3, 4, 5, -1, -1, -1, -1});
  expect_values(tril(x + 1, -1), {0, 0, 0, 4, 0, 0});
  expect_values(triu(x + 1, 1), {0, 2, 3, 0, 0, 6});
  expect_same(diagonal(fed(counting({2, 3, 2}))), doubles({0, 8, 1, 9}, {{2, 2}}));
  expect_values(stack(split(x, 3, 1), -1), {0, 1, 2, 3, 4, 5});
  expect_type(expand_dims(x, {0, -1}), "f64[1, 2, 3, 1]");
  expect_type(reshape(x, {-1, 2}), "f64[3, 2]");
}

TEST(Einsum, AgreesWithTheOpsThatItGeneralises) {
  const Var a = noisy({3, 3}, 1), b = noisy({3, 4}, 2), stacks = noisy({2, 1, 4, 3}, 3), v = noisy({4}, 4);
  expect_same(einsum("ij, jk", {a, b}), matmul(a, b));
  expect_same(einsum("ba", {b}), transpose(b));
  expect_same(einsum("aB", {b}), transpose(b));
  expect_same(einsum("ii", {a}), trace(a));
  expect_same(einsum("ii->i", {a}), diagonal(a));
  expect_same(einsum("ij,jk,k->", {a, b, v}), sum(dot(dot(a, b), v)));
  expect_same(einsum("...ij,...jk", {stacks, b}), matmul(stacks, b));
  expect_same(einsum("i...,i...->...", {a, b[{Slice{}, Slice{0, 1}}]}), sum(a * b[{Slice{}, Slice{0, 1}}], 0));
  expect_same(einsum(",i->i", {v[0], v}), v[0] * v);
  expect_same(einsum("ij,kl->", {a, b}), sum(a) * sum(b));
  expect_same(tensordot(stacks, b, {3, 2}, {0, 1}), sum(stacks * transpose(b), {2, 3}));
}

}  // namespace
}  // namespace tenon::testing
