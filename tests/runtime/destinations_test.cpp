// Results that go to the caller's own memory.
#include <gmock/gmock.h>
#include <tenon/eigen.hpp>

#include <random>
#include <set>

#include "core/overlap.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

TEST(Destinations, BorrowedResultsAreFilledAtAnyStridesAndNothingBesideThem) {
  const Var x = input("x", f64, {"n", 3, 40});
  const Function f = compile({x}, {x * 2, sum(x)});
  const Tensors arguments{noise({2, 3, 40}, 1, 1, f64)}, expected = f(arguments);
  for (const Extents& strides : std::vector<Extents>{{120, 40, 1}, {1, 2, 6}, {300, 90, 2}, {-120, 1, -3}}) {
    Numbers memory(1000, 7);
    Tensors results{Tensor::borrow(&memory[301], {2, 3, 40}, strides)};
    for (int call = 0; call < 2; ++call) f.run(arguments, results);
    expect_close(Tensor::borrow(&memory[301], {2, 3, 40}, strides), expected[0], 0);
    expect_close(results[1], expected[1], 0);
    EXPECT_EQ(std::ranges::count(memory, 7), 1000 - 240);
  }
}

TEST(Destinations, EigenMatricesAndTheirBlocks) {
  const Var x = input("x", f64, {2});
  Eigen::MatrixXd matrix = Eigen::MatrixXd::Zero(3, 2);
  Tensors results{from_eigen(matrix.topRows(2)), from_eigen(matrix.row(2))};
  compile({x}, {outer(x, x + 1), -x}).run(Tensors{Tensor::from<double>({1, 2}, {2})}, results);
  EXPECT_THAT(from_eigen(matrix).to_vector<int>(), ElementsAre(2, 3, 4, 6, -1, -2));
}

TEST(Destinations, OutputsThatNoKernelComputes) {
  const Var x = input("x", f64, {}), w = shared(Tensor::scalar<double>(2)), y = x + 4;
  const Function f =
      compile({x}, {x, w, constant(Tensor::scalar<double>(3)), y, y, zeros({0}, f64)}, {.updates = {{w, y}}});
  Numbers memory(5);
  Tensors results;
  for (double& element : memory) results.push_back(Tensor::borrow(&element, {}));
  results.push_back(Tensor::borrow<double>(nullptr, {0}));
  f.run(Tensors{Tensor::scalar<double>(1)}, results);
  EXPECT_THAT(memory, ElementsAre(1, 2, 3, 5, 5));
  memory.assign(5, 0);
  EXPECT_EQ(w.value().item<double>(), 5);
}

TEST(Destinations, AResultMayOverlapAnArgument) {
  const Var x = input("x", f64, {100});
  const Function f = compile({x}, {flip(x, 0), cumsum(x, 0)});
  for (const std::size_t shift : {0U, 1U, 99U}) {
    Numbers memory = noise_values({200}, 1);
    const Tensors arguments{Tensor::borrow(memory.data(), {100})}, expected = f(arguments);
    Tensors results{Tensor::borrow(&memory[shift], {100})};
    f.run(arguments, results);
    expect_close(Tensor::borrow(&memory[shift], {100}), expected[0], 0);
    expect_close(results[1], expected[1], 0);
  }
}

TEST(Destinations, OneListForArgumentsAndResultsLeavesBorrowedMemoryAlone) {
  const Var x = input("x", f64, {"n"});
  const Function twice = compile({x}, {2 * x});
  Numbers start{1, 2};
  for (const Tensor& lent : {Tensor::borrow(start.data(), {2}), Tensor::borrow(std::as_const(start).data(), {2})}) {
    Tensors state{lent};
    for (int call = 0; call < 2; ++call) twice.run(state, state);
    EXPECT_THAT(state[0].to_vector<int>(), ElementsAre(4, 8));
    state = {lent};
    compile({x}, {sum(x)}).run(state, state);
    EXPECT_EQ(state[0].item<int>(), 3);
    EXPECT_THAT(start, ElementsAre(1, 2));
  }
  const Tensors in_place{Tensor::borrow(start.data(), {2})};
  twice.run_into(in_place, in_place);
  EXPECT_THAT(start, ElementsAre(2, 4));
}

TEST(Destinations, MemoryThatDoesNotFitIsRefusedBeforeAnythingChanges) {
  const Var calls = shared(Tensor::zeros({})), y = ones({2, 2}, f64);
  const Function f = compile({}, {y, (y + 1).named("next")}, {.updates = {{calls, calls + 1}}});
  Numbers memory(16);
  std::array<float, 4> narrow{};
  const Tensor first = Tensor::borrow(memory.data(), {2, 2});
  const auto run = [&](Tensors results) { f.run({}, results); };
  EXPECT_ERROR(TypeError, "result 0 is f64[2, 2], but the memory given for it is f32[2, 2]",
               run({Tensor::borrow(narrow.data(), {2, 2})}));
  EXPECT_ERROR(ShapeError, "result 1, \"next\", is f64[2, 2], but the memory given for it is f64[4]",
               run({first, Tensor::borrow(&memory[4], {4})}));
  EXPECT_ERROR(Error, "read-only", run({Tensor::borrow(std::as_const(memory).data(), {2, 2}).transpose()}));
  EXPECT_ERROR(ShapeError, "elements overlap", run({Tensor::borrow(memory.data(), {2, 2}, {1, 1})}));
  EXPECT_ERROR(Error, "results 0 and 1 overlaps", run({first, Tensor::borrow(&memory[3], {2, 2})}));
  EXPECT_ERROR(GraphError, "has 2 results, but is given memory for result 2", run({{}, {}, first}));
  EXPECT_ERROR(GraphError, "has 2 results, but is given memory for 1", f.run_into({}, {first}));
  EXPECT_ERROR(Error, "empty Tensor", f.run_into({}, {first, Tensor()}));
  EXPECT_THAT(memory, Each(0));
  EXPECT_EQ(calls.value().item<int>(), 0);
}

TEST(Destinations, AFailingCallKeepsTheArgumentsThatItWouldHaveOverwritten) {
  const Var x = input("x", f64, {2}), i = input("i", i64, {});
  const Function f = compile({x, i}, {x + 1, x[i]});
  const Tensor state = Tensor::from<double>({1, 2}, {2}), picked = Tensor::zeros({}, f64);
  EXPECT_ERROR(IndexError, "out of range", f.run_into({state, Tensor::scalar<std::int64_t>(5)}, {state, picked}));
  f.run_into({state, Tensor::scalar<std::int64_t>(1)}, {state, picked});
  EXPECT_THAT(state.to_vector<int>(), ElementsAre(2, 3));
  EXPECT_EQ(picked.item<int>(), 2);
}

TEST(Destinations, OnlyRunIntoFillsASliceOfAnOwnedTensor) {
  const Var x = input("x", f32, {2, 1});
  const Function f = compile({x}, {x, -x});
  const Tensor table = Tensor::zeros({2, 3});
  const Tensors arguments{Tensor::from<float>({1, 2}, {2, 1})}, columns{table.slice(1, 0, 1), table.slice(1, 2, 3)};
  Tensors kept = columns;
  f.run(arguments, kept);
  EXPECT_THAT(table.to_vector<int>(), Each(0));
  f.run_into(arguments, columns);
  EXPECT_THAT(table.to_vector<int>(), ElementsAre(1, 0, -1, 2, 0, -2));
}

TEST(Destinations, TunedKernelsWriteToMemoryThatIsNotAligned) {
  const Var x = input("x", f32, {70, 70}), image = reshape(x, {1, 25, 14, 14});
  const Function f = compile({x}, {matmul(x, x), softmax(x), tanh(x), sum(x, 0), sort(x), linalg::inv(x),
                                   conv2d(image, constant(noise({20, 25, 3, 3}, 2)))});
  const Tensors arguments{noise({70, 70}, 1)}, expected = f(arguments);
  Tensors padded, results;
  for (const Tensor& result : expected) {
    padded.push_back(Tensor::full({result.size() + 2}, 7));
    results.push_back(padded.back().slice(0, 1, -1).reshape(result.shape()));
  }
  f.run_into(arguments, results);
  for (std::size_t i = 0; i < results.size(); ++i) {
    expect_close(results[i], expected[i], 0);
    EXPECT_THAT(padded[i].slice(0, 0, padded[i].size(), results[i].size() + 1).to_vector<int>(), ElementsAre(7, 7));
  }
}

TEST(Overlap, AgreesWithAListOfEveryByte) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution<std::int64_t>(low, high)(random);
  };
  std::vector<std::byte> memory(4096);
  const auto any_array = [&] {
    Array array{between(0, 1) == 0 ? f32 : u8, {}, {}, memory.data() + 2048 + 4 * between(-8, 8), nullptr};
    for (std::int64_t rank = between(0, 3); rank > 0; --rank) {
      array.shape.push_back(between(0, 4));
      array.strides.push_back(between(-9, 9));
    }
    return array;
  };
  const auto bytes_in = [](const Array& array) {
    std::set<const std::byte*> bytes;
    for_each_index(array.shape, [&](const Extents& index) {
      for (int i = 0; i < size_of(array.dtype); ++i) bytes.insert(address_of(tensor_of(array), index) + i);
    });
    return bytes;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const Array a = any_array(), b = any_array();
    const std::set<const std::byte*> of_a = bytes_in(a);
    EXPECT_EQ(overlap(a, b), std::ranges::any_of(bytes_in(b), [&](const std::byte* at) { return of_a.contains(at); }));
    EXPECT_EQ(overlaps_itself(a), std::ssize(of_a) < count_of(a.shape) * size_of(a.dtype));
  }
}

}  // namespace
}  // namespace tenon::testing
