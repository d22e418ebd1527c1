#include "backends/cpu/crowding.hpp"

#include <gtest/gtest.h>

namespace tenon::cpu {
namespace {

using namespace std::chrono_literals;

TEST(Crowding, RidesOutOneDelayButNotManyAndThenTriesAgain) {
  Crowding crowding;
  Crowding::Clock::time_point now{1h};
  const auto goes_alone_after = [&](Crowding::Clock::duration taken) {
    crowding.note(now, now + taken, 200us);
    return crowding.calls_for_one_thread(now += taken);
  };
  for (int i = 0; i < 1000; ++i) ASSERT_FALSE(goes_alone_after(i % 500 == 0 ? 8ms : 110us));
  EXPECT_FALSE(goes_alone_after(15ms));
  EXPECT_TRUE(goes_alone_after(15ms));
  EXPECT_FALSE(crowding.calls_for_one_thread(now += 100ms));
  EXPECT_TRUE(goes_alone_after(4ms));
}

}  // namespace
}  // namespace tenon::cpu
