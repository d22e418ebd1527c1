#include "backends/cpu/team.hpp"

#include <gtest/gtest.h>
#include <omp.h>

#include <array>
#include <functional>
#include <stdexcept>
#include <thread>

#include "backends/cpu/parallel.hpp"

namespace tenon::cpu {
namespace {

TEST(Team, EachWorkerDoesEachJobOnceAndSeesWhatTheOthersDidBefore) {
  constexpr int workers = 3, jobs = 60;
  for (const bool spins : {false, true}) {
    Team team(spins);
    std::array<int, workers> counts{};
    const std::jthread first([&] { team.serve(1, workers); }), second([&] { team.serve(2, workers); });
    for (int job = 0; job < jobs; ++job) {
      // Now and then, long enough for the others to fall asleep.
      if (job % 20 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      team.run([&](int worker, int size) { ++counts.at(static_cast<std::size_t>((worker + job) % size)); }, workers);
      EXPECT_EQ(counts, (std::array{job + 1, job + 1, job + 1}));
    }
    team.dismiss();
  }
}

// There, what earlier tests met of a crowded machine does not count.
void on_a_new_thread(const std::function<void()>& test) { std::thread(test).join(); }

void share_kernels(int count) {
  for (int kernel = 0; kernel < count; ++kernel) {
    std::array<int, 5> done{};
    parallel_for({2}, std::ssize(done),
                 [&](std::int64_t task, std::byte*) { ++done.at(static_cast<std::size_t>(task)); });
    EXPECT_EQ(done, (std::array{1, 1, 1, 1, 1}));
  }
}

TEST(Team, IsWantedAfterSeveralSharedKernelsUnlessOneIsForeign) {
  const auto wanted_after = [](FunctionRef<void()> kernels) {
    bool wants_team = false;
    run_kernels(kernels, 2, wants_team);
    return wants_team;
  };
  EXPECT_FALSE(wanted_after([] { share_kernels(1); }));
  EXPECT_TRUE(wanted_after([] { share_kernels(3); }));
  EXPECT_FALSE(wanted_after([] {
    share_kernels(3);
    note_foreign_kernel();
  }));
}

TEST(Team, IsDismissedWhenAKernelThrows) {
  on_a_new_thread([] {
    bool wants_team = true;
    const auto kernels = [] {
      EXPECT_EQ(omp_get_level(), 1);
      share_kernels(3);
      throw std::runtime_error("a bad index");
    };
    EXPECT_THROW(run_kernels(kernels, 2, wants_team), std::runtime_error);
    EXPECT_EQ(omp_get_level(), 0);
    share_kernels(1);
  });
}

}  // namespace
}  // namespace tenon::cpu
