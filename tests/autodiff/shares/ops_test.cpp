// Each kind of op on shares of a batch. The reference is one process with all of it.
#include "ops/build.hpp"
#include "support/ranks.hpp"
#include "support/shares.hpp"

namespace tenon::testing {
namespace {

using Formula = std::function<Var(const Var& h, SharedBatch&)>;

// For a function of hidden values of [batch, 3].
void expect_shared(const Formula& f, Derivatives derivatives = Derivatives::after_and_before,
                   Location where = Location::current()) {
  expect_same_from_shares(
      [&](SharedBatch& given) {
        const Var x = given.examples({3}), y = f(tanh(x * given.weight({3})), given);
        // Weights that differ from place to place show any change of order.
        const Var places = reshape(arange(product_of(y.shape()), f64), y.shape());
        return Vars{sum(sin(y + places))};
      },
      derivatives, where);
}

void expect_refused(std::string_view fragment, const Formula& f, Location where = Location::current()) {
  const auto attempt = [&] {
    on_ranks(2, [&](const distributed::Group& ranks) {
      SharedBatch given(4, 0, 2);
      distributed::over_shares({sum(f(given.examples({3}), given))}, given.batch, ranks);
    });
  };
  expect_thrown<GraphError>(thrown_by(attempt), fragment, where);
}

TEST(SharedOps, Reductions) {
  expect_shared([](const Var& h, SharedBatch&) { return h - mean(h, 0) + variance(h); });
  expect_shared([](const Var& h, SharedBatch&) { return h * amax(h, 0) + amin(h); });
  expect_shared([](const Var& h, SharedBatch&) { return h / l2_norm(h, 0) + stddev(h); });
  expect_shared([](const Var& h, SharedBatch&) { return h * any_true(h > 0.3, 0) + all_true(h > -0.3, 0); });
  expect_shared([](const Var& h, SharedBatch&) { return h * argmax(h, 0) + argmin(round(h), 0); });
}

// The elements are zero on every rank, or on all but one, and still move with the weight.
TEST(SharedOps, SmoothFormulasOfANormAtZero) {
  for (const double first_example : {0.0, 1.0})
    expect_shared([=](const Var& h, SharedBatch& given) {
      const Var x = h - stop_gradient(h) + first_example * expand_dims(arange(given.batch) == 0, 1);
      return square(l2_norm(x, 0)) + cos(stddev(x));
    });
}

// Their derivatives, as one process writes them, run along the whole batch.
TEST(SharedOps, Products) {
  expect_shared([](const Var& h, SharedBatch&) { return prod(1 + h, 0) + cumprod(1 + h, 0, {.reverse = true}); },
                Derivatives::only_after);
}

TEST(SharedOps, TiesOnDifferentRanksShareASlope) {
  expect_shared([](const Var& h, SharedBatch&) { return amax(h - stop_gradient(h), 0); });
}

TEST(SharedOps, SoftmaxesAndRunningTotals) {
  expect_shared([](const Var& h, SharedBatch&) { return softmax(h, 0) + log_softmax(h, 0) * logsumexp(h); });
  expect_shared([](const Var& h, SharedBatch&) {
    return cumsum(h, 0) + cumsum(h, 0, {.exclusive = true}) + cumsum(h, 0, {.reverse = true});
  });
}

TEST(SharedOps, FormulasAlongTheBatchAreStillStabilised) {
  expect_shared([](const Var& h, SharedBatch&) {
    const Var huge = h + 800;
    return exp(huge) / sum(exp(huge), 0) + log(sum(exp(huge), 0)) - log(mean(exp(huge)));
  });
}

TEST(SharedOps, WorkWithinEachExample) {
  expect_shared([](const Var& h, SharedBatch&) { return sort(h, 1) + cumsum(h, 1) * l2_norm(h, 1, keepdims); });
  expect_shared(
      [](const Var& h, SharedBatch&) { return linalg::cholesky(expand_dims(h, 1) * expand_dims(h, 2) + eye(3, f64)); });
  expect_shared([](const Var& h, SharedBatch&) { return set_at(h, {Slice{}, 1}, flip(h, 1)[{Slice{}, 0}]); });
}

TEST(SharedOps, TheBatchAsANumber) {
  expect_shared(
      [](const Var& h, SharedBatch& given) { return h * (given.batch / 2) / (given.batch * given.batch - 1); });
}

TEST(SharedOps, DrawsFollowTheExamplesThroughReshapes) {
  expect_shared(
      [](const Var& h, SharedBatch& given) { return nn::dropout(reshape(transpose(h), {-1}), 0.4, given.mode); });
  expect_shared([](const Var& h, SharedBatch& given) {
    const Var both = nn::dropout(concatenate({h, square(h)}), 0.4, given.mode);
    return both[Slice{0, given.batch}] * both[Slice{given.batch, 2 * given.batch}];
  });
}

TEST(SharedOps, Positions) {
  expect_shared([](const Var& h, SharedBatch& given) { return h[{arange(given.batch), given.labels({}, 3)}]; });
  expect_shared(
      [](const Var& h, SharedBatch& given) { return reshape(h, {-1})[3 * arange(given.batch) + given.labels({}, 3)]; });
  expect_shared([](const Var& h, SharedBatch& given) {
    return reshape(transpose(h), {-1})[arange(given.batch) + given.labels({}, 3) * given.batch];
  });
  expect_shared([](const Var& h, SharedBatch&) { return h * h[0] + h[{-1, 2}]; });
  expect_shared([](const Var& h, SharedBatch&) { return set_at(h, {2}, sum(h[argmax(h, 0)], 0)); });
}

TEST(SharedOps, ScattersFromAllRanks) {
  expect_shared(
      [](const Var& h, SharedBatch& given) { return add_at(given.weight({2, 3}), {given.labels({}, 2)}, h); });
  expect_shared(
      [](const Var& h, SharedBatch& given) { return max_at(given.weight({2, 3}), {given.labels({}, 2)}, h); });
}

TEST(SharedOps, LoopsThatSumOverTheBatch) {
  expect_shared([](const Var& h, SharedBatch& given) {
    const Var w = given.weight({3, 3});
    const auto step = [&](const Vars& carry, const Vars&) {
      const Var next = nn::dropout(tanh(matmul(carry[0], w)), 0.2, given.mode);
      return Step{{next - mean(next, 0), carry[1] + mean(square(next)) * sum(w)}};
    };
    const Vars last = scan(step, {h, zeros({}, f64)}, {}, {.length = 3}).carry;
    return last[0] * last[1];
  });
  expect_shared([](const Var& h, SharedBatch&) {
    return while_loop([](const Vars& x) { return amax(abs(x[0])) > 0.1; },
                      [](const Vars& x) { return Vars{sin(x[0]) / 2}; }, {h}, 20)[0];
  });
}

TEST(SharedOps, ALoopOverTheExamples) {
  expect_shared([](const Var& h, SharedBatch& given) {
    const auto each = [&](const Vars&, const Vars& row) {
      return Step{{}, {nn::dropout(sin(row[0]), 0.3, given.mode) / given.batch}};
    };
    return scan(each, {}, {h}).outputs[0];
  });
  // The loop that differentiates this one has a carry, for the weight's gradient.
  const auto with_a_weight = [](const Var& h, SharedBatch& given) {
    const Var w = given.weight({3});
    return scan([&](const Vars&, const Vars& row) { return Step{{}, {sin(row[0] * w)}}; }, {}, {h}).outputs[0];
  };
  expect_shared(with_a_weight, Derivatives::only_after);
}

TEST(SharedOps, Branches) {
  expect_shared([](const Var& h, SharedBatch& given) {
    const Var w = given.weight({3});
    const auto side = [&](const Var& test) {
      return cond(test, [&] { return Vars{h * w}; }, [&] { return Vars{h * mean(h * w, 0) + sum(w)}; })[0];
    };
    return side(sum(h) > 0) + 2 * side(sum(h) <= 0);
  });
  expect_shared([](const Var& h, SharedBatch& given) {
    const Var w = given.weight({3});
    return recompute([&](const Vars& x) { return Vars{nn::dropout(sin(x[0] * w), 0.3, given.mode)}; }, {h})[0];
  });
}

TEST(SharedOps, CustomRules) {
  expect_shared([](const Var& h, SharedBatch& given) {
    const auto rop = [](const Vars& x, const Var&, const Vars& dx) { return 2 * mean(dx[0] * x[1] + x[0] * dx[1], 0); };
    return custom_rop([](const Vars& x) { return mean(x[0] * x[1], 0); }, rop, {h, given.weight({3})});
  });
  expect_shared([](const Var& h, SharedBatch& given) {
    const auto lop = [](const Vars& x, const Var&, const Var& dy) { return Vars{-dy * x[1], mean(dy * x[0], 0)}; };
    return custom_lop([](const Vars& x) { return x[0] * x[1]; }, lop, {h, given.weight({3})});
  });
}

TEST(SharedOps, VmapOverTheBatch) {
  expect_shared([](const Var& h, SharedBatch& given) {
    const Var w = given.weight({3});
    const auto each = [&](const Vars& row) {
      const Var kept = nn::dropout(row[0], 0.3, given.mode);
      return cond(row[0][0] > 0, [&] { return Vars{kept * w}; }, [&] { return Vars{sin(kept)}; });
    };
    return vmap(each, {h})[0];
  });
  expect_shared([](const Var& h, SharedBatch&) {
    const auto each = [](const Vars& row) {
      return while_loop([](const Vars& x) { return amax(abs(x[0])) > 0.1; },
                        [](const Vars& x) { return Vars{sin(x[0]) / 2}; }, row, 20);
    };
    return vmap(each, {h})[0];
  });
  expect_shared([](const Var& h, SharedBatch& given) {
    const Var filter = given.weight({2, 1, 1, 2});
    const auto cost = [&](const Vars& row) { return sum(tanh(conv2d(reshape(row[0], {1, 1, 1, 3}), filter))); };
    return per_example_grad(cost, {filter}, {h})[0];
  });
}

TEST(SharedOps, WorkThatNeedsOtherRanksExamplesIsRefused) {
  expect_refused("sort: this cannot run on shares of a batch", [](const Var& x, SharedBatch&) { return sort(x, 0); });
  expect_refused("ops_test.cpp:", [](const Var& x, SharedBatch&) { return flip(x, 0); });
  expect_refused("pairs examples", [](const Var& x, SharedBatch&) { return matmul(x, transpose(x)); });
  expect_refused("an equal part", [](const Var& x, SharedBatch&) { return x[Slice{1, {}}]; });
  expect_refused("in one row", [](const Var& x, SharedBatch& given) { return reshape(x, {3, given.batch}); });
  expect_refused("different orders",
                 [](const Var& x, SharedBatch&) { return reshape(x, {-1}) * reshape(transpose(x), {-1}); });
  expect_refused("other ranks", [](const Var& x, SharedBatch&) { return concatenate({x, ones({1, 3}, f64)}); });
  expect_refused("other ranks", [](const Var& x, SharedBatch&) { return cummax(x, 0); });
  expect_refused("overwrite",
                 [](const Var& x, SharedBatch& given) { return set_at(zeros({2, 3}, f64), {given.labels({}, 2)}, x); });
  expect_refused("the examples before it", [](const Var& x, SharedBatch&) {
    return scan([](const Vars& carry, const Vars& row) { return Step{{carry[0] * row[0]}}; }, {ones({3}, f64)}, {x})
        .carry[0];
  });
}

TEST(SharedOps, PositionsOnAnotherRankAreAnError) {
  const auto run = [](const Formula& f) {
    on_ranks(2, [&](const distributed::Group& ranks) {
      SharedBatch given(4, 2 * std::int64_t{ranks.rank()}, 2);
      const Vars total = distributed::over_shares({sum(f(given.examples({3}), given))}, given.batch, ranks);
      compile(given.inputs, total)(given.arguments);
    });
  };
  EXPECT_ERROR(IndexError, "this rank's share",
               run([](const Var& x, SharedBatch& given) { return x[-1 - arange(given.batch)]; }));
  EXPECT_ERROR(IndexError, "outside the whole batch", run([](const Var& x, SharedBatch&) { return x[4]; }));
}

TEST(SharedOps, AMeanRefusesSharesThatArePaddedToDifferentLengths) {
  EXPECT_ERROR(Error, "the ranks differ in \"length\"", on_ranks(2, [](const distributed::Group& ranks) {
                 const Var x = input("x", f32, {"batch", "length"});
                 compile({x}, {mean(x)}, {.ranks = ranks})(Tensor::zeros({2, 3 + ranks.rank()}));
               }));
}

TEST(SharedOps, TheGraphMustBeForOneProcessAndANamedBatch) {
  const Var x = input("x", f64, {"batch"});
  EXPECT_ERROR(ShapeError, "must be a name", distributed::over_shares({sum(x)}, 32, {}));
  EXPECT_ERROR(GraphError, "without collectives", on_ranks(2, [&](const distributed::Group& ranks) {
                 distributed::over_shares(distributed::over_shares({sum(x)}, "batch", ranks), "batch", ranks);
               }));
}

}  // namespace
}  // namespace tenon::testing
