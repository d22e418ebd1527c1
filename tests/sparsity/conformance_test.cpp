// No op's pattern may miss an entry. The entries of every case of the conformance set must give its products.
#include "conformance/cases.hpp"
#include "sparsity/expect.hpp"

namespace tenon::testing {
namespace {

Var in_one_vector(const Vars& values) {
  Vars parts;
  for (const Var& value : values) parts.push_back(reshape(cast(value, f64), {-1}));
  return concatenate(parts);
}

Var times(const SparseDerivative& sparse, const Var& v) {
  const auto list = [](const Extents& all) { return constant(Tensor::from(all, {std::ssize(all)})); };
  return add_at(zeros({sparse.pattern.row_count}, f64), {list(sparse.pattern.rows)},
                sparse.values * v[list(sparse.pattern.columns)]);
}

TEST(SparsePatterns, HoldForTheConformanceSet) {
  constexpr std::int64_t most_elements = 400;  // A dense pattern takes a product for each.
  constexpr auto or_zero = Disconnected::zero;
  int checked = 0;
  for (const conformance::Case& test : conformance::all_cases()) {
    SCOPED_TRACE(test.source);
    Vars operands, wrt, directions;
    for (int seed = 1; const auto& [shape, kind] : test.inputs) {
      operands.push_back(fed(conformance::sample(shape, kind, seed++, f64)));
      if (kind > 0) continue;
      wrt.push_back(operands.back());
      directions.push_back(noisy(shape, seed + 10));
    }
    if (wrt.empty()) continue;
    const Var y = in_one_vector({test.build(operands)}), v = in_one_vector(directions), cost = sum(sin(y));
    if (v.dim(0).known() > most_elements) continue;
    const Tensors results = values_of({times(sparse_jacobian(y, wrt, {}, or_zero), v), rop(y, wrt, directions, or_zero),
                                       times(sparse_hessian(cost, wrt, {}, or_zero), v),
                                       in_one_vector(hvp(cost, wrt, directions, or_zero))});
    expect_close(results[0], results[1], 1e-9);
    expect_close(results[2], results[3], 1e-9);
    ++checked;
  }
  EXPECT_GT(checked, 100);
}

}  // namespace
}  // namespace tenon::testing
