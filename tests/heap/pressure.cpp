// Memory that runs out, and memory that must not grow. This program replaces operator new to see both.
#include <gtest/gtest.h>
#include <malloc.h>
#include <tenon/tenon.hpp>

#include <atomic>
#include <cstdlib>
#include <new>
#include <thread>

#include "support/large_graphs.hpp"
#include "support/noise.hpp"

namespace {

std::atomic<std::int64_t> live_bytes = 0, bytes_ever_taken = 0;
// Negative for no limit. Once it reaches zero, every allocation fails.
std::atomic<std::int64_t> allocations_left = -1;

// The size that was asked for is kept at the end of a block, since a block's own size depends on the heap's history.
std::int64_t& size_asked_of(void* memory) {
  return static_cast<std::int64_t*>(memory)[malloc_usable_size(memory) / sizeof(std::int64_t) - 1];
}

void* take(std::size_t bytes, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) noexcept {
  if (allocations_left == 0) return nullptr;
  if (allocations_left > 0) --allocations_left;
  void* memory = nullptr;
  if (posix_memalign(&memory, static_cast<std::size_t>(alignment), bytes + 2 * sizeof(std::int64_t)) != 0)
    return nullptr;
  live_bytes += size_asked_of(memory) = static_cast<std::int64_t>(bytes);
  bytes_ever_taken += static_cast<std::int64_t>(bytes);
  return memory;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void give_back(void* memory) noexcept {
  if (memory != nullptr) live_bytes -= size_asked_of(memory);
  std::free(memory);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return or_throw(take(bytes)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return take(bytes); }
void* operator new(std::size_t bytes, std::align_val_t unit) { return or_throw(take(bytes, unit)); }
void* operator new(std::size_t bytes, std::align_val_t unit, const std::nothrow_t&) noexcept {
  return take(bytes, unit);
}
void operator delete(void* memory) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { give_back(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace tenon {
namespace {

using Loss = Var (*)(const Var& x, const Var& w);

Var plain_loss(const Var& x, const Var& w) { return mean(square(softmax(matmul(x, w)) - 0.5)); }

// Kernels that allocate as they run, and a body.
Var awkward_loss(const Var& x, const Var& w) {
  const auto copy = [](const Tensors& in, const Tensor& y) {
    std::ranges::copy(in[0].to_vector<float>(), y.data<float>().begin());
  };
  const Primitive same("same", {.infer = [](const Vars& in) { return TensorType{f32, in[0].shape()}; },
                                .kernel = copy,
                                .rop = [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
  const auto add_row = [](const Vars& total, const Vars& row) { return Step{{total[0] + row[0]}}; };
  return sum(linalg::solve(w + 4 * eye(3), scan(add_row, {zeros({3})}, {same({x})}).carry[0]));
}

Function training_step(Loss loss_of) {
  const Var x = input("x", f32, {"batch", 3}), w = shared(noise({3, 3}, 1)), loss = loss_of(x, w);
  return compile({x}, {loss}, {.updates = train::adam({w}, grad(loss, {w}))});
}

std::vector<std::vector<double>> state_of(const Function& function) {
  std::vector<std::vector<double>> values;
  for (const Var& variable : function.state()) values.push_back(variable.value().to_vector<double>());
  return values;
}

bool runs_within(std::int64_t allocations, const Function& function, const Tensors& arguments) {
  allocations_left = allocations;
  bool ran = true;
  try {
    function(arguments);
  } catch (const std::bad_alloc&) {
    ran = false;
  }
  allocations_left = -1;
  return ran;
}

// The first call plans, and the second is warm.
void expect_every_failure_is_survived(Loss loss) {
  const Function step = training_step(loss), undisturbed = training_step(loss);
  const Tensors batch{noise({5, 3}, 2)};
  for (int call = 0; call < 2; ++call) {
    const auto before = state_of(step);
    std::int64_t allowed = 0;
    // Planning makes thousands of allocations. Unless all are asked for, the later ones are sampled.
    static const bool tries_all = std::getenv("TENON_EVERY_ALLOCATION") != nullptr;
    for (; !runs_within(allowed, step, batch); allowed += tries_all ? 1 : 1 + allowed / 500)
      ASSERT_EQ(state_of(step), before) << "after " << allowed << " allocations";
    EXPECT_GT(allowed, 0);
    undisturbed(batch);
    EXPECT_EQ(state_of(step), state_of(undisturbed));
  }
}

TEST(FailedAllocation, LeavesAStepUsableAndItsStateWhole) { expect_every_failure_is_survived(plain_loss); }
TEST(FailedAllocation, DoesSoInLoopsFactorisationsAndUsersOps) { expect_every_failure_is_survived(awkward_loss); }

TEST(Memory, DoesNotGrowOverAMillionSteps) {
  const Function step = training_step(plain_loss);
  const Tensor batch = noise({5, 3}, 2);
  step(batch);
  const std::int64_t warm = live_bytes;
  for (int i = 0; i < 1'000'000; ++i) step(batch);
  EXPECT_EQ(live_bytes, warm);
}

TEST(Memory, DoesNotGrowOverTenThousandBatchSizes) {
  const Function step = training_step(plain_loss);
  const Tensor data = noise({10'000, 3}, 2);
  const std::int64_t cold = live_bytes;
  // Each class of sizes is planned once, and the latest plans are kept.
  for (std::int64_t size = 10'000; size > 0; size = size * 3 / 4) step(data.slice(0, 0, size));
  const auto call_from = [&](std::int64_t least) {
    for (std::int64_t size = least; size <= 10'000; ++size) step(data.slice(0, 0, size));
  };
  call_from(9'900);
  const std::int64_t full_cache = live_bytes;
  call_from(1);
  EXPECT_GT(full_cache, cold) << "the counter does not see the heap";
  EXPECT_LE(live_bytes, full_cache);
}

// Every walk over a graph allocates, so this counts walks without a clock. Only bench/compiling sees a slow search.
TEST(Memory, TakenToCompileIsLinearInTheGraph) {
  for (const LargeGraph::Family& family : LargeGraph::families()) {
    const auto taken_for = [&](int size) {
      const std::int64_t before = bytes_ever_taken;
      LargeGraph::compiled(family, size);
      return bytes_ever_taken - before;
    };
    taken_for(2);
    EXPECT_LE(taken_for(400), 12 * taken_for(40)) << family.name;
  }
}

TEST(Memory, OfAGraphGoesWithItEvenIfItsThreadWentFirst) {
  const auto make_on_a_thread = [] {
    Vars made;
    std::thread([&] {
      made.push_back(constant(Tensor::zeros({100'000})));
      for (int i = 0; i < 10'000; ++i) made.push_back(sin(made.back()) + i);
      made.push_back(concatenate(made));
    }).join();
    return made.back();
  };
  static_cast<void>(make_on_a_thread());
  const std::int64_t before = live_bytes;
  Var graph = make_on_a_thread();
  EXPECT_GT(live_bytes, before + 1'000'000);
  graph = Var();
  EXPECT_EQ(live_bytes, before);
}

}  // namespace
}  // namespace tenon
