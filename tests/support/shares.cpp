#include "support/shares.hpp"

#include <numeric>

#include "ops/build.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {

Var SharedBatch::added(const Var& whole, const Shape& names) {
  arguments.push_back(eval(whole).slice(0, first_, first_ + count_));
  const Shape shape = joined(Shape{batch}, names.empty() ? part_of(whole.shape(), 1) : names);
  return inputs.emplace_back(input("input" + std::to_string(inputs.size()), whole.dtype(), shape));
}

Var SharedBatch::examples(const Extents& rest, const Shape& names) {
  return added(noise_.normal(joined(Shape{all_}, rest), f64), names);
}

Var SharedBatch::labels(const Extents& rest, std::int64_t limit, const Shape& names) {
  return added(noise_.integer(0, limit, joined(Shape{all_}, rest)), names);
}

Var SharedBatch::weight(const Extents& shape) {
  return store.parameter("weight" + std::to_string(weights_++), store.rng().normal(shape, f64) / 2);
}

void expect_same_on_ranks(const Shares& shares,
                          const std::function<Tensors(SharedBatch&, const distributed::Group&)>& work, double tolerance,
                          Location where) {
  const std::int64_t all = std::reduce(shares.begin(), shares.end());
  SharedBatch whole(all, 0, all);
  const Tensors expected = work(whole, {});
  std::vector<Tensors> found(shares.size());
  on_ranks(static_cast<int>(shares.size()), [&](const distributed::Group& ranks) {
    SharedBatch share(all, std::reduce(shares.begin(), shares.begin() + ranks.rank()), at(shares, ranks.rank()));
    at(found, ranks.rank()) = work(share, ranks);
  });
  for (std::size_t rank = 0; rank < found.size(); ++rank) {
    ASSERT_EQ(found[rank].size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(fmt::format("result {} on rank {} of {}", i, rank, found.size()));
      expect_close(found[rank][i], expected[i], tolerance, where);
      expect_close(found[rank][i], found[0][i], 0, where);
    }
  }
}

void expect_same_from_shares(const Model& model, Derivatives derivatives, Location where) {
  const auto results = [&](bool differentiates_first) {
    return [&, differentiates_first](SharedBatch& given, const distributed::Group& ranks) {
      Vars values = model(given);
      for (const Update& update : given.mode.updates()) values.push_back(update.value);
      if (!differentiates_first) values = distributed::over_shares(values, given.batch, ranks);
      const Vars weights = given.store.parameters();
      Vars direction;
      for (const Var& weight : weights) direction.push_back(cos(5 * weight));
      values = joined(joined(values, grad(values[0], weights)), hvp(values[0], weights, direction, Disconnected::zero));
      if (differentiates_first) values = distributed::over_shares(values, given.batch, ranks);
      return compile(given.inputs, values)(given.arguments);
    };
  };
  expect_same_on_ranks({0, 4, 1, 2}, results(false), 1e-10, where);
  if (derivatives == Derivatives::after_and_before) expect_same_on_ranks({2, 3, 0}, results(true), 1e-10, where);
}

}  // namespace tenon::testing
