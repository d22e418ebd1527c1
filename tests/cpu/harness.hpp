// Runs kernels without a graph, on every instruction set that this machine has.
#pragma once

#include <gtest/gtest.h>
#include <hwy/aligned_allocator.h>
#include <hwy/targets.h>

#include <algorithm>
#include <vector>

#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"

namespace tenon::testing {

class OnEveryTarget : public ::testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a class.
#define TENON_TEST_ON_EVERY_TARGET(Suite)                                                     \
  class Suite : public ::tenon::testing::OnEveryTarget {};                                    \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return std::string(hwy::TargetName(target.param)); })
// NOLINTEND(bugprone-macro-parentheses)

// Scratch is filled with NaNs, so a kernel that trusts it shows.
inline void launch(const Kernel& kernel, const std::vector<void*>& operands, int threads = 2) {
  const std::int64_t shared = round_up(kernel.scratch_bytes, buffer_alignment);
  const std::int64_t stride = round_up(kernel.worker_scratch_bytes, buffer_alignment);
  const auto bytes = static_cast<std::size_t>(shared + stride * threads + 1);
  const auto scratch = hwy::AllocateAligned<std::byte>(bytes);
  std::fill_n(scratch.get(), bytes, std::byte{0xFF});
  std::vector<std::byte*> pointers(operands.size());
  std::ranges::transform(operands, pointers.begin(), [](void* operand) { return static_cast<std::byte*>(operand); });
  const cpu::FlushDenormals flush;
  kernel.run({pointers.data(), scratch.get(), {threads, scratch.get() + shared, stride}});
}

}  // namespace tenon::testing
