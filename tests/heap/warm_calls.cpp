// A warm call allocates nothing. This program counts every use of the heap, OpenMP's and the C library's too.
#include <gtest/gtest.h>
#include <tenon/tenon.hpp>

#include <atomic>

#include "support/noise.hpp"

namespace {
std::atomic<std::int64_t> allocations = 0;
}

// NOLINTBEGIN: these names and signatures are the C library's and the sanitizers'.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t) { ++allocations; }
#else
extern "C" {
void *__libc_malloc(std::size_t), *__libc_calloc(std::size_t, std::size_t), *__libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept { return ++allocations, __libc_malloc(bytes); }
void* calloc(std::size_t count, std::size_t bytes) noexcept { return ++allocations, __libc_calloc(count, bytes); }
void* realloc(void* old, std::size_t bytes) noexcept { return ++allocations, __libc_realloc(old, bytes); }
void* memalign(std::size_t unit, std::size_t bytes) noexcept { return ++allocations, __libc_memalign(unit, bytes); }
void* aligned_alloc(std::size_t unit, std::size_t bytes) noexcept { return memalign(unit, bytes); }
}
#endif
// NOLINTEND

namespace tenon {
namespace {

void expect_warm_calls_allocate_nothing(const Function& function, const std::vector<Tensors>& batches) {
  for (const int threads : {1, 2}) {
    set_num_threads(threads);
    Tensors results;
    const std::int64_t cold = allocations;
    for (const Tensors& arguments : batches) function.run(arguments, results);
    const std::int64_t warm = allocations;
    for (int repeat = 0; repeat < 5; ++repeat)
      for (const Tensors& arguments : batches) function.run(arguments, results);
    EXPECT_EQ(allocations, warm);
    EXPECT_GT(warm, cold) << "the counter does not see the heap";
  }
}

TEST(WarmCall, OfATrainingStepAtTwoBatchSizes) {
  const Var x = input("x", f32, {"batch", 784}), y = input("y", i64, {"batch"});
  const Vars p{shared(noise({784, 256}, 1, 0.03)), shared(noise({256}, 2)), shared(noise({256, 10}, 3, 0.06))};
  const Var loss = nn::cross_entropy(matmul(relu(matmul(x, p[0]) + p[1]), p[2]), y);
  expect_warm_calls_allocate_nothing(
      compile({x, y}, {loss}, {.updates = train::adam(p, grad(loss, p))}),
      {{noise({128, 784}, 4), labels({128}, 10, 5)}, {noise({7, 784}, 6), labels({7}, 10, 7)}});
}

TEST(WarmCall, OfLoopsBranchesConvolutionsSortsAndDraws) {
  Rng rng(1);
  const Var x = input("x", f32, {8, 3, 20, 20}), w = shared(noise({4, 3, 3, 3}, 1));
  const Var rows = reshape(max_pool2d(conv2d(x, w) * rng.bernoulli(0.5, {8, 4, 18, 18}), 2), {8, -1});
  const auto step = [](const Vars& carry, const Vars& item) {
    return Step{cond(sum(item[0]) > 0, [&] { return Vars{sort(carry[0] + item[0])}; }, [&] { return carry; })};
  };
  const Var cost = sum(cumprod(tanh(scan(step, {rows[0]}, {rows}).carry[0]), 0));
  expect_warm_calls_allocate_nothing(compile({x}, {cost, grad(cost, w)}), {{noise({8, 3, 20, 20}, 2)}});
}

TEST(WarmCall, IntoTheCallersMemoryWhetherDenseStridedOrAnArgument) {
  const Var x = input("x", f32, {30, 40});
  const Function f = compile({x}, {tanh(x), x * 2, flip(x, 0)});
  const Tensors arguments{noise({30, 40}, 1)};
  std::vector<float> dense(1200), by_columns(1200);
  Tensors results{Tensor::borrow(dense.data(), {30, 40}), Tensor::borrow(by_columns.data(), {30, 40}, {1, 30}),
                  Tensor::borrow(arguments[0].data<float>().data(), {30, 40})};
  f.run(arguments, results);
  const std::int64_t warm = allocations;
  f.run(arguments, results);
  f.run_into(arguments, results);
  EXPECT_EQ(allocations, warm);
}

TEST(WarmCall, OfWeightsThatAreOnlyReadEvenInABranchThatIsFirstTakenLate) {
  const Var x = input("x", f32, {"batch", 300}), w = shared(noise({300, 200}, 1)), v = shared(noise({200, 400}, 2));
  const Var h = matmul(x, w);
  const Function f =
      compile({x}, cond(x[0][0] > 0, [&] { return Vars{sum(square(matmul(h, v)))}; }, [&] { return Vars{sum(h)}; }));
  const Tensors negative{Tensor::full({20, 300}, -1)}, positive{Tensor::full({20, 300}, 1)};
  expect_warm_calls_allocate_nothing(f, {negative, {Tensor::full({70, 300}, -1)}});
  Tensors results;
  f.run(negative, results);
  const std::int64_t warm = allocations;
  for (int repeat = 0; repeat < 3; ++repeat) f.run(positive, results);
  EXPECT_EQ(allocations, warm);
}

TEST(WarmCall, OfLinearAlgebra) {
  const Var x = input("x", f32, {"batch", "n", "n"}), a = x + 3 * eye("n");
  const Var cost = sum(linalg::solve(a, linalg::cholesky(a))) + sum(linalg::logabsdet(a)) + sum(linalg::eigh(a).values);
  expect_warm_calls_allocate_nothing(compile({x}, {sum(grad(cost, x))}),
                                     {{noise({50, 3, 3}, 1, 0.1)}, {noise({1, 200, 200}, 2, 0.1)}});
}

// The sizes reach each way of working: unrolled, in groups, a matrix for each thread, and a matrix shared among them.
TEST(WarmCall, OfEachFactorisationWithItsGradient) {
  for (const DType dtype : {f32, f64}) {
    const Var x = input("x", dtype, {"batch", "n", "n"}), a = x + eye("n") * (2 + arange("n") / 64), side = x[{0, 0}];
    const auto [values, vectors] = linalg::eigh(a);
    const Vars results{linalg::solve(a, side),
                       linalg::inv(a),
                       linalg::solve_triangular(a, x),
                       linalg::solve_triangular(a, side, {.lower = false}),
                       linalg::cholesky(a),
                       linalg::det(a / 4),
                       linalg::slogdet(a).sign * linalg::logabsdet(a),
                       linalg::or_nan::cholesky(-a)[{0, 0, 0}],
                       linalg::expm(a),
                       linalg::logm_symmetric(a),
                       values,
                       vectors};
    Var cost = zeros({}, dtype);
    for (const Var& result : results) cost += sum(sin(result));
    std::vector<Tensors> batches;
    for (const Extents& shape : {Extents{1, 2, 2}, {300, 5, 5}, {6, 40, 40}, {1, 310, 310}})
      batches.push_back({noise(shape, 1, 0.01).astype(dtype)});
    expect_warm_calls_allocate_nothing(compile({x}, {cost, sum(grad(cost, x))}), batches);
  }
}

TEST(WarmCall, OfOrthogonalFactorisationsAtAnyRank) {
  const Var a = input("a", f32, {"batch", "m", "n"});
  const Var cost = sum(linalg::qr(a).q) + sum(linalg::svd(a).u) + sum(linalg::lstsq(a, sum(a, -1, keepdims)));
  expect_warm_calls_allocate_nothing(
      compile({a}, {sum(grad(cost, a)), sum(linalg::svdvals(a + 1))}),
      {{noise({50, 3, 3}, 1)}, {noise({1, 200, 140}, 2)}, {noise({2, 20, 90}, 3)}, {Tensor::full({1, 40, 40}, 1)}});
}

TEST(WarmCall, OfALoopThatMustFinish) {
  const Var x = input("x", f32, {3000});
  const Vars halved = while_loop([](const Vars& h) { return amax(h[0]) > 1; },
                                 [](const Vars& h) { return Vars{h[0] / 2}; }, {x}, 9, {.must_finish = true});
  expect_warm_calls_allocate_nothing(compile({x}, halved), {{noise({3000}, 1, 20)}});
}

}  // namespace
}  // namespace tenon
