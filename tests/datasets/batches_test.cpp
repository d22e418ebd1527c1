#include <omp.h>

#include <atomic>
#include <latch>
#include <set>
#include <thread>

#include "core/float_mode.hpp"
#include "core/threads.hpp"
#include "datasets/examples.hpp"
#include "learning/datasets/feed.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {
namespace {

using datasets::Dataset;
using datasets::Request;
using train::Batches;

TEST(Datasets, TheOrderDependsOnlyOnTheSeed) {
  const Tensor all = tensor_with(count_to(23));
  const Batches plain({all}, {.size = 5, .seed = 3});
  const Batches alone(numbered(23), {.size = 5, .seed = 3, .workers = 0});
  const Batches helped(numbered(23), {.size = 5, .seed = 3, .workers = 3});
  const Batches wrapped(datasets::from_tensors({all}), {.size = 5, .seed = 3});
  std::set<std::int64_t> seeds;
  for (const std::int64_t epoch : {0, 1, 7, 2}) {
    EXPECT_EQ(sorted(epoch_of(plain, epoch)), count_to(23));
    for (const Batches& batches : {alone, helped, wrapped}) EXPECT_EQ(epoch_of(batches, epoch), epoch_of(plain, epoch));
    EXPECT_EQ(epoch_of(helped, epoch, 1), epoch_of(alone, epoch, 1));
    for (const std::int64_t seed : epoch_of(helped, epoch, 1)) seeds.insert(seed);
  }
  EXPECT_EQ(seeds.size(), 4U * 23);
  EXPECT_NE(epoch_of(helped, 0, 1), epoch_of(Batches(numbered(23), {.size = 5, .seed = 4}), 0, 1));
  EXPECT_EQ(epoch_of(Batches(numbered(23), {.size = 5, .shuffle = false}), 1), count_to(23));
  EXPECT_EQ(helped.at(std::numeric_limits<std::int64_t>::max())[0].shape(), Extents{5});
}

TEST(Datasets, BatchesDescribeThemselves) {
  const Batches batches({Tensor::zeros({7, 3}), Tensor::zeros({7}, i32)}, {.size = 5, .seed = 9});
  EXPECT_EQ(batches.size_at(2), 5);
  EXPECT_EQ(batches.size_at(3), 2);
  expect_type(batches.inputs()[0], "f32[batch, 3]");
  expect_type(batches.inputs()[1], "i32[batch]");
  EXPECT_EQ(batches.inputs()[1].name(), "data1");
  const std::map<std::string, std::string> settings{
      {"examples", "7"}, {"batch_size", "50"}, {"shuffle", "true"}, {"seed", "0"}};
  EXPECT_EQ(Batches(numbered(7), {.size = 50}).settings(), settings);
}

TEST(Datasets, AnyClassWithASizeAndABatchIsOne) {
  struct ByIndices {
    std::size_t count = 4;
    std::size_t size() const { return count; }
    static Tensors batch(const Ids& indices) { return {tensor_with(indices)}; }
  };
  struct ByRequest {
    std::unique_ptr<int> count = std::make_unique<int>(3);
    int size() const { return *count; }
    static Tensors batch(const Request& request) { return {tensor_with(request.indices)}; }
  };
  EXPECT_EQ(epoch_of(Batches(ByIndices{}, {.size = 3, .shuffle = false}), 0), count_to(4));
  EXPECT_EQ(ids_in(Dataset(ByRequest{}).batch({{2, 0}})[0]), (Ids{2, 0}));
  EXPECT_ERROR(IndexError, "no example 3 among 3", Dataset(ByRequest{}).batch({{3}}));
  EXPECT_ERROR(ShapeError, "no examples", Batches(ByIndices{0}));
}

TEST(Datasets, ALoadersErrorComesAtItsStepAndLosesNothing) {
  std::atomic<bool> is_broken = true;
  const Dataset data = datasets::from_examples(8, [&](std::int64_t index) {
    if (is_broken && index >= 4) throw std::domain_error("cat.png is damaged");
    return Tensors{id(index)};
  });
  for (const int workers : {0, 2}) {
    is_broken = true;
    const Batches batches(data, {.size = 2, .shuffle = false, .workers = workers});
    Ids seen;
    const auto go_on = [&] {
      for (const Tensors& batch : batches) seen.push_back(ids_in(batch[0])[0]);
    };
    for (int attempt = 0; attempt < 2; ++attempt) EXPECT_ERROR(std::domain_error, "cat.png is damaged", go_on());
    EXPECT_EQ(batches.state().value().item<int>(), 2);
    is_broken = false;
    go_on();
    EXPECT_EQ(seen, (Ids{0, 2, 4, 6}));
  }
}

TEST(Datasets, ABatchThatDoesNotFitIsAnError) {
  const auto second_batch = [](const Tensors& second, const datasets::DatasetOptions& options = {}) {
    const auto load = [=](const Request& request) {
      return request.indices[0] == 0 ? Tensors{Tensor::zeros({1, 3}), Tensor::zeros({1, 3})} : second;
    };
    const Batches batches(Dataset(2, load, options), {.size = 1, .shuffle = false});
    batches.at(0);
    return batches.at(1);
  };
  const Tensor three = Tensor::zeros({1, 3}), four = Tensor::zeros({1, 4});
  EXPECT_ERROR(ShapeError, "gave no tensors", second_batch({}));
  EXPECT_ERROR(ShapeError, "step 1 has 1 tensors, but should have 2", second_batch({three}));
  EXPECT_ERROR(ShapeError, "asked for 1 examples, but its tensor 1", second_batch({three, Tensor::zeros({2, 3})}));
  EXPECT_ERROR(TypeError, "is f64[1, 3], but should be f32[batch, 3]", second_batch({three, three.astype(f64)}));
  EXPECT_ERROR(ShapeError, "needs a name", second_batch({four, four}));
  const datasets::DatasetOptions varying{.types = {{f32, {"time"}}, {f32, {"time"}}}};
  EXPECT_EQ(second_batch({four, four}, varying)[1].shape(), four.shape());
  EXPECT_ERROR(ShapeError, "where time is 4", second_batch({four, three}, varying));
  const Dataset ragged = datasets::from_examples(3, [](std::int64_t n) { return Tensors{Tensor::zeros({n})}; });
  EXPECT_ERROR(ShapeError, "[2] in example 2, but [1] in example 1", ragged.batch({{1, 2}}));
  EXPECT_ERROR(Error, "number of workers", Batches(ragged, {.workers = -1}));
}

TEST(Datasets, WorkersLoadAheadAcrossEpochsButNotFar) {
  std::atomic<int> loads = 0;
  std::latch three_loads(3);
  const auto load = [&](const Request& request) {
    EXPECT_EQ(thread_count(), 1);
    EXPECT_EQ(omp_get_max_threads(), 1);
    if (++loads <= 3) three_loads.count_down();
    return Tensors{tensor_with(request.indices)};
  };
  {
    const Batches batches(Dataset(4, load, {.types = {{i64, {}}}}), {.size = 2, .workers = 1});
    batches.at(1);
    three_loads.wait();
  }
  EXPECT_EQ(loads, 3);
}

TEST(Datasets, DestructionDoesNotWaitForTheRestOfABatch) {
  constexpr std::int64_t batch_size = 20'000;  // The second batch would take 200 s.
  std::atomic<std::int64_t> latest = 0;
  {
    const Dataset data = datasets::from_examples(2 * batch_size, [&](std::int64_t index) {
      if (index >= batch_size) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      latest = index;
      return Tensors{id(index)};
    });
    const Batches batches(data, {.size = batch_size, .shuffle = false, .workers = 1});
    batches.at(0);
    while (latest < batch_size) std::this_thread::yield();
  }
  EXPECT_LT(latest, 2 * batch_size - 1);
}

// A fork's child lacks its parent's threads, so LeakSanitizer would take what they hold for leaks.
bool is_forked = false;

[[noreturn]] void exit_child(int status) {
  is_forked = true;
  std::exit(status);
}

TEST(Datasets, AForksChildLoadsForItselfAndExits) {
  const Batches batches(numbered(9), {.size = 2});
  const Ids expected = epoch_of(batches, 0);
  EXPECT_EXIT(exit_child(epoch_of(batches, 0) == expected ? 7 : 1), ::testing::ExitedWithCode(7), "");
  EXPECT_EXIT(exit_child(epoch_of(Batches(numbered(9), {.size = 2}), 0) == expected ? 7 : 1),
              ::testing::ExitedWithCode(7), "");
}

TEST(Datasets, LoadersRunInTheCallersFloatMode) {
  const Dataset data = datasets::from_examples(4, [](std::int64_t) { return Tensors{id(fegetexcept())}; });
  for (const int workers : {0, 2}) {
    feenableexcept(FE_DIVBYZERO);
    const Ids traps = [&] {
      const TrapsOff as_in_a_trainer;
      return epoch_of(Batches(data, {.size = 2, .workers = workers}), 0);
    }();
    fedisableexcept(FE_DIVBYZERO);
    EXPECT_EQ(traps, Ids(4, FE_DIVBYZERO));
  }
}

TEST(Datasets, RanksShareEachBatchEvenlyAndLoadOnlyTheirOwn) {
  Ids loaded;
  const auto note = [&](const Tensors& batch, const Request& request) {
    loaded.insert(loaded.end(), request.indices.begin(), request.indices.end());
    return batch;
  };
  const Dataset data = datasets::map(numbered(9), note, {.types = {{i64, {}}, {i64, {}}}});
  const train::BatchOptions options{.size = 7, .seed = 1};
  const Batches alone(numbered(9), options);
  for (std::int64_t step = 0; step < 4; ++step) {
    Ids sizes, ids, seeds;
    loaded.clear();
    for (int rank = 0; rank < 3; ++rank) {
      const Tensors share = datasets::Feed(data, options, rank, 3).load(step);
      sizes.push_back(share[1].shape()[0]);
      std::ranges::copy(share[0].data<std::int64_t>(), std::back_inserter(ids));
      std::ranges::copy(share[1].data<std::int64_t>(), std::back_inserter(seeds));
    }
    EXPECT_EQ(sizes, step % 2 == 0 ? (Ids{3, 2, 2}) : (Ids{1, 1, 0}));
    EXPECT_EQ(ids, ids_in(alone.at(step)[0]));
    EXPECT_EQ(seeds, ids_in(alone.at(step)[1]));
    EXPECT_EQ(loaded, ids);
  }
}

TEST(Datasets, PlainTensorsAreSharedByTheRanksOfAGroup) {
  const Tensor all = tensor_with(count_to(4));
  on_ranks(3, [&](const distributed::Group& ranks) {
    for (const bool shuffle : {false, true}) {
      const Batches alone({all}, {.size = 3, .shuffle = shuffle});
      const Batches share({all}, {.size = 3, .shuffle = shuffle, .ranks = ranks});
      for (const int step : {0, 1}) {
        EXPECT_EQ(ids_in(share.at(step)[0]), ids_in(alone.at(step)[0].slice(0, ranks.rank(), ranks.rank() + 1)));
        EXPECT_EQ(share.size_at(step), alone.size_at(step));
      }
      EXPECT_EQ(share.settings(), alone.settings());
    }
  });
}

TEST(Datasets, AMapMayBeACompiledFunction) {
  const Var x = input("x", i64, {"n"});
  const Batches batches(datasets::map(datasets::from_tensors({tensor_with(count_to(5))}), compile({x}, {x * x, x})),
                        {.size = 2, .shuffle = false});
  EXPECT_EQ(epoch_of(batches, 0), (Ids{0, 1, 4, 9, 16}));
  EXPECT_EQ(batches.inputs().size(), 2U);
}

}  // namespace
}  // namespace tenon::testing

#ifdef __SANITIZE_ADDRESS__
extern "C" int __lsan_is_turned_off() { return tenon::testing::is_forked ? 1 : 0; }
#endif
