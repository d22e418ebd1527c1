// Ranks plan separately. They must go through the same exchanges, or else all fail and say why.
#include <gmock/gmock.h>

#include "support/folder.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"
#include "support/ranks.hpp"

namespace tenon::testing {
namespace {

using distributed::Group;
using distributed::Reduction;
using ::testing::HasSubstr;

// The plan's starts as 's', its waits as 'w' and each run of other kernels as '.'.
std::string outline_of(const Planned& planned) {
  std::istringstream lines(planned.function.kernel_text(planned.arguments));
  std::string outline;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("kernel ")) continue;
    const char mark = line.starts_with("kernel start_") ? 's' : line.starts_with("kernel finish_") ? 'w' : '.';
    if (mark != '.' || !outline.ends_with('.')) outline += mark;
  }
  return outline;
}

// Four layers, whose gradients fill a bucket each.
struct Mlp {
  Mlp(std::int64_t rows, int seed, const std::function<Var(const Var&)>& between = std::identity()) {
    Var h = x = fed(noise({rows, 200}, seed, 1, f64), {"batch", 200});
    for (int layer = 0; layer < 4; ++layer)
      h = between(tanh(matmul(h, weights.emplace_back(shared(noise({200, 200}, layer + 1, 0.1, f64))))));
    loss = sum(square(h));
  }
  Updates descent(const Group& group) const {
    const Vars slopes = grad(loss, weights);
    Updates updates;
    for (std::size_t i = 0; i < weights.size(); ++i)
      updates.push_back({weights[i], weights[i] - 0.1 * all_reduce(slopes[i], group)});
    return updates;
  }

  Var x, loss;
  Vars weights;
};

TEST(Exchanges, StartAsTheBackwardPassGoesAndAreWaitedForAtItsEnd) {
  on_ranks(2, [](const Group& group) {
    const Mlp mlp(8, 1);
    EXPECT_EQ(outline_of(Planned({grad(mlp.loss, mlp.x)}, {.updates = mlp.descent(group)})), ".s.s.s.s.wwww.");
  });
}

TEST(Exchanges, OfGradientsDoNotHoldUpTheSumsThatTheBackwardPassNeeds) {
  on_ranks(2, [](const Group& group) {
    const Mlp mlp(8, 1, [&](const Var& h) { return h - all_reduce(mean(h, {0}), group); });
    const std::string forward = ".sw.sw.sw.sw", backward = ".sw.s.sw.s.sw.s.sw.swwww.";
    EXPECT_EQ(outline_of(Planned({}, {.updates = mlp.descent(group)})), forward + backward);
  });
}

TEST(Exchanges, AgreeBetweenRanksWithOtherBatchesOutputsAndOptions) {
  const std::array<std::int64_t, 4> rows{300, 0, 1, 17};
  Vars totals;
  for (int rank = 0; rank < 4; ++rank) {
    const Mlp mlp(rows.at(static_cast<std::size_t>(rank)), rank + 1);
    const Tensors slopes = values_of(grad(mlp.loss, mlp.weights));
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      if (rank == 0) totals.push_back(mlp.weights[i]);
      totals[i] -= 0.1 * constant(slopes[i]);
    }
  }
  const Tensors expected = values_of(totals);
  const std::int64_t exchanges = on_ranks(4, [&](const Group& group) {
    const int rank = group.rank();
    const Mlp mlp(rows.at(static_cast<std::size_t>(rank)), rank + 1);
    const Updates updates = mlp.descent(group);
    const Planned step(rank == 0 ? Vars{updates[2].value, mlp.loss, updates[0].value} : Vars(),
                       {.updates = updates,
                        .optimize = rank == 3 ? Optimize::none : Optimize::full,
                        .check_finite = rank == 2,
                        .measure = rank == 2});
    step.run();
    EXPECT_EQ(step.function.state().size(), 4);
    for (std::size_t i = 0; i < expected.size(); ++i) expect_close(mlp.weights[i].value(), expected[i], 1e-10);
  });
  EXPECT_EQ(exchanges, 4);
}

TEST(Exchanges, KeepTheOrderInWhichTheyWereBuilt) {
  on_ranks(2, [](const Group& group) {
    const Var x = scalar(group.rank() + 1), total = all_reduce(x, group);
    const Var least = all_reduce(x, group, Reduction::min), greatest = all_reduce(x, group, Reduction::max);
    const Var told = broadcast(group.rank() == 0 ? total * 10 : zeros({}), group);
    if (group.rank() == 0) {
      expect_values(stack({total, least, greatest, told}), {3, 1, 2, 30});
    } else {
      expect_values(stack({told, greatest, least, total}), {30, 2, 1, 3});
    }
  });
}

TEST(Exchanges, AreNeitherDroppedMergedNorMoved) {
  const auto count = [](const std::function<Var(const Var&, const Group&)>& build, double expected) {
    return on_ranks(
        2, [&](const Group& group) { expect_values(build(scalar(group.rank() + 1, f64), group), {expected}, 1e-12); });
  };
  const auto greatest = [](const Var& x, const Group& group) { return all_reduce(x, group, Reduction::max); };
  const auto in_loop = [&](const Var& x, const Group& group) {
    const auto step = [&](const Vars& carry, const Vars&) { return Step{{carry[0] * all_reduce(x, group)}}; };
    return scan(step, {x}, {}, {.length = 5}).carry[0];
  };
  EXPECT_EQ(count([&](const Var& x, const Group& g) { return greatest(x, g) + greatest(x, g); }, 4), 2);
  EXPECT_EQ(
      count([&](const Var&, const Group& g) { return greatest(constant(Tensor::full({}, g.rank(), f64)), g); }, 1), 1);
  // A rewrite has no use for the result on rank 0.
  const auto unused = [&](const Var& x, const Group& g) {
    return where(constant(Tensor::full({}, g.rank(), boolean)), greatest(x, g), 2.0);
  };
  EXPECT_EQ(count(unused, 2), 1);
  EXPECT_EQ(count([&](const Var& x, const Group& g) { return in_loop(x, g) / x; }, 243), 5);
  // Five forward, once only, and five backward. The sum of the results is (x0 + x1) ^ 6.
  const auto with_slope = [&](const Var& x, const Group& g) {
    const Var y = in_loop(x, g);
    return y / x + grad(y, x);
  };
  EXPECT_EQ(count(with_slope, 243 + 6 * 243), 10);
}

TEST(Exchanges, ManySmallSumsShareAMessage) {
  const std::int64_t exchanges = on_ranks(3, [](const Group& group) {
    const Var x = scalar(group.rank());
    Var total = x * 0;
    for (int i = 0; i < 100; ++i) total += all_reduce(x + i, group);
    expect_values(total, {300 + 3 * 4950});
  });
  EXPECT_EQ(exchanges, 1);
}

// Every rank must throw.
void expect_all_fail(std::string_view fragment, const std::function<void(const Group&)>& work) {
  on_ranks(3, [&](const Group& group) { EXPECT_ERROR(Error, fragment, work(group)); });
}

TEST(Disagreements, OfSizeDtypeShapeKindOrOpAreErrors) {
  using Build = std::function<Var(const Group&, bool is_odd)>;
  const std::vector<std::pair<std::string_view, Build>> cases{
      {"all_reduce_sum of 9000 f32", [](auto& g, bool odd) { return all_reduce(ones({odd ? 9000 : 3}), g); }},
      {"all_reduce_sum of 3 f64", [](auto& g, bool odd) { return all_reduce(ones({3}, odd ? f64 : f32), g); }},
      {"another op, shape", [](auto& g, bool odd) { return all_reduce(ones({odd ? 2 : 3, odd ? 3 : 2}), g); }},
      {"all_reduce_min", [](auto& g, bool odd) { return all_reduce(1.0, g, odd ? Reduction::min : Reduction::max); }},
      {"broadcast_from_root 1", [](auto& g, bool odd) { return broadcast(1.0, g, odd ? 1 : 0); }},
      {"another op",
       [](auto& g, bool odd) {
         const Var a = all_reduce(1.0, g), b = all_reduce(2.0, g);
         return odd ? a : b;
       }},
      {"the ranks disagree",
       [](auto& g, bool odd) {
         const Var a = all_reduce(1.0, g), b = all_reduce(2.0, g);
         return odd ? a + b : a;
       }},
  };
  for (const auto& test : cases)
    expect_all_fail(test.first, [&](const Group& group) { numbers_of(test.second(group, group.rank() == 1)); });
}

TEST(Disagreements, OverAZeroCotangentOrALoopsLengthAreErrors) {
  expect_all_fail("the ranks disagree", [](const Group& group) {
    const Var x = floats({1, 2}), y = all_reduce(square(x), group);
    const Planned planned({y, grad(sum(x * (group.rank() == 1 ? stop_gradient(y) : y)), x)});
    planned.run();
    group.barrier();
  });
  expect_all_fail("step of a loop", [](const Group& group) {
    const auto step = [&](const Vars& carry, const Vars&) { return Step{{all_reduce(carry[0], group)}}; };
    const Planned planned(scan(step, {scalar(1)}, {}, {.length = group.rank() == 1 ? 2 : 3}).carry);
    for (int call = 0; call < 2; ++call) planned.run();
  });
}

TEST(Failures, OfACallReachEveryRankAndChangeNoState) {
  on_ranks(3, [](const Group& group) {
    const Mlp mlp(4, 1);
    Updates updates = mlp.descent(group);
    // It fails with three buckets on their way.
    const Var position = integers({group.rank() == 1 ? 999.0 : 0.0}), slope = grad(mlp.loss, mlp.x);
    const Var count = shared(Tensor::zeros({1, 200}, f64));
    updates.push_back({count, count + all_reduce(slope[position], group)});
    const Planned step({}, {.updates = updates});
    const Tensor before = mlp.weights[3].value().clone();
    EXPECT_ERROR(Error, group.rank() == 1 ? "999" : "rank 1 failed: ", step.run());
    expect_close(mlp.weights[3].value(), before, 0);
    EXPECT_ERROR(Error, "999", group.barrier());
  });
}

TEST(Failures, AndEarlyEndsReachRanksThatWait) {
  EXPECT_ERROR(FileError, "no such file", on_ranks(3, [](const Group& group) {
                 group.barrier();
                 if (group.rank() == 1) throw FileError("no such file");
                 EXPECT_ERROR(Error, "rank 1 failed: no such file", group.barrier());
               }));
  EXPECT_ERROR(Error, "rank 1 ended while rank 0 still needed it", on_ranks(2, [](const Group& group) {
                 if (group.rank() == 0) group.barrier();
               }));
}

TEST(Failures, CheckFiniteBlamesTheRankThatMadeTheNanButNotAMask) {
  on_ranks(2, [](const Group& group) {
    const Var x = scalar(-group.rank());
    expect_close(values_of({all_reduce(x - inf, group, Reduction::max)}, {.check_finite = true})[0],
                 Tensor::full({}, -inf), 0);
    EXPECT_ERROR(Error, "sqrt(-1) made a NaN", values_of({all_reduce(sqrt(x), group)}, {.check_finite = true}));
  });
}

class WithAGroup : public InFolder {};

TEST_F(WithAGroup, OneRankCanDebugAlone) {
  const std::int64_t exchanges = on_ranks(2, [&](const Group& group) {
    const Var a = wildcard(), y = all_reduce(tanh(floats({1, -2})), group);
    if (group.rank() != 0) return;
    const Planned right({y}), wrong({y}, {.rules = {pattern("wrong", tanh(a), a)}});
    EXPECT_FALSE(bisect(right.function, right.arguments));
    EXPECT_EQ(bisect(wrong.function, wrong.arguments).value_or(Firing{}).rule, "wrong");
    save_report(at("report.html"), right.function, right.arguments);
    EXPECT_THAT(contents_of(at("report.html")), HasSubstr("finish_exchange"));
  });
  EXPECT_EQ(exchanges, 0);
}

TEST_F(WithAGroup, NothingThatCannotHoldItIsWritten) {
  on_ranks(2, [&](const Group& group) {
    const Var y = broadcast(floats({1, 2}), group, 1);
    const Planned planned({y});
    const Function& function = planned.function;
    EXPECT_THAT(to_text({y}), HasSubstr("root=1"));
    for (const std::string& text : {to_text({y}), planned.text()})
      EXPECT_ERROR(FileError, "needs a group of ranks", parse_graph(text));
    EXPECT_ERROR(GraphError, "a saved function cannot hold a group", save(at("f.safetensors"), function));
    EXPECT_ERROR(GraphError, "plain C cannot hold a group", save_c(at("f.c"), function));
    EXPECT_ERROR(GraphError, "a reproducer cannot hold a group", reduce(function, planned.arguments));
  });
  EXPECT_EQ(file_count(), 0);
}

}  // namespace
}  // namespace tenon::testing
