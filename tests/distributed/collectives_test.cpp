// The values and derivatives of all_reduce and broadcast, with threads for ranks.
#include "ops/distributed/collectives.hpp"

#include "support/check.hpp"
#include "support/noise.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {
namespace {

using distributed::Group;
using distributed::Reduction;

TEST(Collectives, CombineTheRanksValues) {
  on_ranks(3, [](const Group& group) {
    const double r = group.rank();
    for (const DType dtype : {u8, i32, i64, f32, f64})
      for (const std::int64_t copies : {0, 1, 2001}) {
        const Var x = broadcast_to(typed(dtype, {r, 200 - r * r * 3, 1}), {copies, 3});
        const Var lacks = zeros({copies, 3}, f64);
        const Vars actual{all_reduce(x, group), all_reduce(x, group, Reduction::mean),
                          all_reduce(x, group, Reduction::max), all_reduce(x, group, Reduction::min),
                          broadcast(x, group, 2)};
        const std::vector<Numbers> expected{{3, 585, 3}, {1, 195, 1}, {2, 200, 1}, {0, 188, 1}, {2, 188, 1}};
        const std::vector<DType> dtypes{sum(x).dtype(), mean(x).dtype(), dtype, dtype, dtype};
        const Tensors compiled = values_of(actual), reference = reference_values_of(actual);
        for (std::size_t i = 0; i < actual.size(); ++i) {
          const Tensor wanted = value_of(lacks + doubles(expected[i])).astype(dtypes[i]);
          EXPECT_EQ(compiled[i].dtype(), dtypes[i]);
          expect_close(compiled[i], wanted, 1e-7);
          expect_close(reference[i], wanted, 1e-7);
        }
      }
    const Var flags = typed(boolean, {r, 1, 0});
    expect_values(all_reduce(flags, group), {2, 3, 0});
    expect_values(all_reduce(flags, group, Reduction::max), {1, 1, 0});
    expect_values(all_reduce(flags, group, Reduction::min), {0, 1, 0});
    expect_values(all_reduce(group.rank(), group), {3});
  });
}

TEST(Collectives, PassOnANanFromAnyRank) {
  on_ranks(3, [](const Group& group) {
    Numbers own{0, 0, 0, group.rank() == 1 ? inf : -inf};
    at(own, group.rank()) = nan;
    expect_values(all_reduce(doubles(own), group, Reduction::max), {nan, nan, nan, inf});
    expect_values(all_reduce(doubles(own), group, Reduction::min), {nan, nan, nan, -inf});
  });
}

TEST(Collectives, AddInTheOrderOfTheRanksWhateverTheLength) {
  on_ranks(4, [](const Group& group) {
    for (const std::int64_t length : {7, 10'007}) {
      const auto of = [&](int rank) { return fed(noise({length}, rank + 1)); };
      expect_close(value_of(all_reduce(of(group.rank()), group)),
                   reference_values_of({((of(0) + of(1)) + of(2)) + of(3)})[0], 0);
    }
  });
}

TEST(Collectives, AreNothingInAGroupOfOne) {
  const Group alone;
  const Var x = floats({1, 2});
  for (const Var& y : {all_reduce(x, alone), all_reduce(x, alone, Reduction::mean), broadcast(x, alone),
                       all_reduce(x, alone, Reduction::max), total_over(x, alone), replicated_on(x, alone)})
    EXPECT_TRUE(y.is(x));
  EXPECT_ERROR(IndexError, "the root is 1, but the ranks go from 0 to 0", broadcast(x, alone, 1));
}

TEST(Collectives, AGroupBroadcastsTensorsAtOnce) {
  on_ranks(3, [](const Group& group) {
    const auto of = [](int rank) { return noise({40, 50}, rank + 1).transpose(); };
    const Tensor own = of(group.rank());
    expect_close(group.broadcast(own, 1), of(1), 0);
    expect_close(own, of(group.rank()), 0);
  });
}

// The ops of a model. As a reference, one process holds all the ranks' values, along a leading axis.
struct Ops {
  std::function<Var(const Var&)> sum, max, min, from_second;
};
Ops ops_on(const Group& group) {
  return {[=](const Var& x) { return all_reduce(x, group); },
          [=](const Var& x) { return all_reduce(x, group, Reduction::max); },
          [=](const Var& x) { return all_reduce(x, group, Reduction::min); },
          [=](const Var& x) { return broadcast(x, group, 1); }};
}
Ops ops_along_an_axis() {
  return {[](const Var& x) { return broadcast_to(sum(x, {0}), x.shape()); },
          [](const Var& x) { return broadcast_to(amax(x, {0}), x.shape()); },
          [](const Var& x) { return broadcast_to(amin(x, {0}), x.shape()); },
          [](const Var& x) { return broadcast_to(x[1], x.shape()); }};
}

// Its value, and its first and second derivatives in both modes.
void expect_as_in_one_process(const std::function<Var(const Var&, const Ops&)>& model) {
  const auto derivatives = [&](const Var& x, const Var& v, const Ops& ops) {
    const Var y = model(x, ops), slope = grad(sum(sin(y)), x), tangent = rop(y, x, v);
    return Vars{y, tangent, slope, rop(slope, x, v), grad(sum(slope * v), x), rop(tangent, x, v)};
  };
  // The first two ranks tie for the greatest of the last element.
  const Tensor points = Tensor::from<double>({0.3, -0.8, 0.5, 0.9, 0.1, 0.5, -0.4, 0.6, 0.2}, {3, 3});
  const Tensor directions = noise({3, 3}, 2, 1, f64);
  const Tensors expected = values_of(derivatives(fed(points), fed(directions), ops_along_an_axis()));
  on_ranks(3, [&](const Group& group) {
    const auto own = [&](const Tensor& all) { return all.slice(0, group.rank(), group.rank() + 1).reshape({3}); };
    const Vars results = derivatives(fed(own(points), {"n"}), fed(own(directions), {"n"}), ops_on(group));
    for (const Optimize optimize : {Optimize::none, Optimize::full}) {
      const Tensors found = values_of(results, {.optimize = optimize});
      for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], own(expected[i]), 1e-11);
    }
  });
}

Var mixed(const Var& x, const Ops& ops) {
  return tanh(ops.sum(square(x)) * x + ops.max(exp(x)) * ops.from_second(sin(x)) - ops.min(x * x * x));
}

TEST(CollectiveDerivatives, AreThoseOfTheSumOfAllResults) { expect_as_in_one_process(mixed); }

TEST(CollectiveDerivatives, PassThroughLoops) {
  expect_as_in_one_process([](const Var& x, const Ops& ops) {
    const auto step = [&](const Vars& carry, const Vars&) { return Step{{mixed(carry[0], ops) * ops.sum(x)}}; };
    return scan(step, {x}, {}, {.length = 3}).carry[0];
  });
  expect_as_in_one_process([](const Var& x, const Ops& ops) {
    return while_loop([&](const Vars& carry) { return amin(ops.min(carry[0])) < 1; },
                      [&](const Vars& carry) { return Vars{carry[0] + 0.3 * ops.sum(cos(x * carry[0]))}; }, {x}, 9)[0];
  });
}

TEST(CollectiveDerivatives, PassThroughBranchesAndRules) {
  expect_as_in_one_process([](const Var& x, const Ops& ops) {
    const auto side = [&](double bound) {
      return cond(amax(ops.max(x)) > bound, [&] { return Vars{mixed(x, ops)}; }, [&] { return Vars{square(x)}; })[0];
    };
    const auto again = [&](const Vars& v) { return Vars{ops.sum(sin(v[0])) * v[0]}; };
    const Var ruled =
        custom_rop([&](const Vars& v) { return ops.sum(square(v[0])); },
                   [&](const Vars& v, const Var&, const Vars& dv) { return ops.sum(2 * v[0] * dv[0]); }, {x});
    return side(0) + side(5) + recompute(again, {x})[0] + ruled;
  });
}

TEST(CollectiveDerivatives, PassThroughVmap) {
  expect_as_in_one_process([](const Var& x, const Ops& ops) {
    const auto lane = [&](const Vars& scale) { return Vars{mixed(x * scale[0], ops)}; };
    return sum(vmap(lane, {doubles({1, 0.5})})[0], {0});
  });
}

TEST(CollectiveDerivatives, ATotalAndAReplicatedValueAreEachOthersTransposes) {
  const std::int64_t exchanges = on_ranks(3, [](const Group& group) {
    const Var w = scalar(2, f64), x = scalar(group.rank() + 1, f64);
    const Var loss = total_over(square(replicated_on(w, group) * x), group), slope = grad(loss, w);
    expect_values(stack({loss, slope, grad(slope, w)}), {56, 56, 28});
  });
  EXPECT_EQ(exchanges, 1);
}

}  // namespace
}  // namespace tenon::testing
