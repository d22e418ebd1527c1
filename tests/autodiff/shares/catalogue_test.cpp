// The composed ops and their gradients, under a vmap over the batch, where each must show that it keeps examples apart.
#include "graph/traverse.hpp"
#include "support/composed_ops.hpp"
#include "support/shares.hpp"

namespace tenon::testing {
namespace {

TEST(SharedOps, EveryComposedOpRunsOnEachExample) {
  for (const ComposedOp& op : composed_ops()) {
    SCOPED_TRACE(op.name);
    const Feed feed = feed_for(op.outputs);
    const auto totals = [&](SharedBatch& given, const distributed::Group& ranks) {
      const auto each = [&](const Vars& example) {
        Vars scaled;
        for (const Tensor& value : feed.arguments)
          scaled.push_back(is_float(value.dtype()) ? constant(value) * cast(1 + example[0] / 20, value.dtype())
                                                   : constant(value));
        return substitute(op.outputs, feed.inputs, scaled);
      };
      Vars results = vmap(each, {given.examples({})});
      for (Var& result : results) result = sum(cast(result, f64), 0);
      return compile(given.inputs, results, {.ranks = ranks})(given.arguments);
    };
    EXPECT_NO_THROW(expect_same_on_ranks({2, 0, 1}, totals, 1e-9));
  }
}

}  // namespace
}  // namespace tenon::testing
