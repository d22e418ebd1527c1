// Grouping nodes into kernels.
#include "optim/fusion/clusters.hpp"

#include "ops/primitives/elementwise.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

// The product and its tanh wait for `early`, and would join it. But they also read a view that is in the cluster of
// `middle`, which itself waits for `early`.
TEST(Clusters, EagerWorkWaitsForTheClusterOfAViewThatItReads) {
  const Var early = exp(noisy({3, 3}, 1)), view = transpose(noisy({3, 3}, 2));
  const Var middle = matmul(early, early) + view;
  const Vars outputs{tanh(early * view), matmul(middle, middle)};
  const auto fuses = [&](const Node& user, const Node& operand) {
    if (&operand == node_of(view).get()) return &user == node_of(middle).get();
    return user.op->is<Apply>() && operand.op->is<Apply>();
  };
  std::vector<std::size_t> sizes;
  const auto count_members = [&](const Cluster& cluster, const Vars&) {
    sizes.push_back(cluster.members.size());
    return Vars();
  };
  expect_all_same(rebuild_clusters(SortedGraph(outputs), {fuses, {}, count_members, /*eager=*/true}), outputs);
  EXPECT_EQ(sizes, (std::vector<std::size_t>{2, 2}));
}

}  // namespace
}  // namespace tenon::testing
