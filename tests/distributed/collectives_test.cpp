// The values and derivatives of all_reduce and broadcast, with threads for ranks.
#include "ops/distributed/collectives.hpp"

#include "support/check.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {
namespace {

using distributed::all_reduce;
using distributed::broadcast;
using distributed::Group;
using distributed::Reduction;

TEST(Collectives, CombineTheRanksValues) {
  on_ranks(3, [](const Group& group) {
    const double r = group.rank();
    const Var x = doubles({r, 10 - r * r, 1});
    expect_values(all_reduce(x, group), {3, 25, 3});
    expect_values(all_reduce(x * 3, group, Reduction::mean), {3, 25, 3}, 1e-15);
    expect_values(all_reduce(x, group, Reduction::max), {2, 10, 1});
    expect_values(all_reduce(x, group, Reduction::min), {0, 6, 1});
    expect_values(broadcast(x, group, 2), {2, 6, 1});
    expect_values(sum(all_reduce(broadcast_to(x, {5000, 3}), group), {0}), {15000, 125000, 15000});
  });
}

TEST(Collectives, ATotalAndAReplicatedValueAreEachOthersTransposes) {
  on_ranks(3, [](const Group& group) {
    const Var w = scalar(2, f64), x = scalar(group.rank() + 1, f64);
    const Var loss = total_over(square(replicated_on(w, group) * x), group), slope = grad(loss, w);
    expect_values(loss, {56});
    expect_values(slope, {56});
    expect_values(grad(slope, w), {28});
  });
}

TEST(Collectives, AnErrorOnOneRankReachesTheOthers) {
  EXPECT_ERROR(FileError, "no such file", on_ranks(3, [](const Group& group) {
                 if (group.rank() == 1) throw FileError("no such file");
                 EXPECT_ERROR(Error, "rank 1 failed: no such file", group.barrier());
               }));
}

}  // namespace
}  // namespace tenon::testing
