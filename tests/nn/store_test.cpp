// The store, first values and modes.
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TEST(Store, NamesItsVariablesAndPrintsThem) {
  const nn::Store store;
  const nn::Linear linear(store["blocks"][0], 100, 20);
  const nn::BatchNorm norm(store["norm"], 2);
  EXPECT_EQ(store["blocks"].state_dict().begin()->first, "0.bias");
  EXPECT_EQ(::testing::PrintToString(store), R"(blocks.0.weight           f32[20, 100]  2,000
blocks.0.bias             f32[20]          20
norm.weight               f32[2]            2
norm.bias                 f32[2]            2
norm.running_mean         f32[2]            2  buffer
norm.running_var          f32[2]            2  buffer
norm.num_batches_tracked  i64[]             1  buffer
2,024 parameters, and 5 values in buffers
)");
  EXPECT_ERROR(GraphError, "has a \"norm.weight\" already", nn::LayerNorm(store["norm"], 2));
  EXPECT_ERROR(ShapeError, "the layer takes 100 features, but is given 3", linear(zeros({2, 3})));
}

TEST(Store, ListsAPartInTheOrderOfAddingAndWithoutItsNeighbours) {
  const nn::Store store;
  for (const char* name : {"a.z", "a", "ab.x", "a-b", "a.b.c", "b.a", "a.a"})
    EXPECT_EQ(store.parameter(name, 0.0).name(), name);
  EXPECT_EQ(store["a"].buffer("kept", 0.0).name(), "a.kept");
  std::string names;
  for (const Var& parameter : store["a"].parameters()) names += parameter.name() + ' ';
  EXPECT_EQ(names, "a.z a.b.c a.a ");
  EXPECT_EQ(store["a"].state_dict().size(), 4);
  EXPECT_EQ(store.parameters().size(), 7);
}

// A store compiles each formula once, so these come in pairs that it must not confuse, and each comes twice.
TEST(Store, GivesTheFirstValuesThatEvalGives) {
  const auto initialisers = [](Rng& own, Rng& other, const Var& variable) {
    return Vars{own.uniform({3, 4}),
                other.uniform({3, 4}),
                own.uniform({3, 4}, f64),
                own.normal({3, 4}) - other.normal({3, 4}),
                other.normal({3, 4}) - own.normal({3, 4}),
                nn::xavier_uniform(own, {3, 4}),
                nn::xavier_uniform(own, {3, 4}, 1.0000002),
                nn::kaiming_normal(own, {300, 300}),
                nn::orthogonal(own, {3, 4}),
                own.uniform({20}) + constant(noise({20}, 1)),
                own.uniform({20}) + constant(noise({20}, 2)),
                constant(noise({20}, 3)),
                own.uniform({20}) + variable,
                own.uniform({20}) + shared(noise({20}, 5)),
                arange(5) * 0.1,
                zeros({3}),
                ones({3})};
  };
  for (const DType dtype : {f32, f64}) {
    const nn::Store store(7, dtype);
    Rng other(8), twin(7), others_twin(8);
    const Var variable = shared(noise({20}, 4));
    for (const int round : {0, 1}) {
      const Vars given = initialisers(store.rng(), other, variable), same = initialisers(twin, others_twin, variable);
      for (std::size_t i = 0; i < given.size(); ++i) {
        SCOPED_TRACE(i);
        expect_close(store[round].parameter(std::to_string(i), given[i]).value(), eval(cast(same[i], dtype)), 0);
      }
    }
  }
}

TEST(Store, LoadsAllOrNothing) {
  const nn::Store store;
  const nn::Linear first(store["a"], 2, 2), second(store["b"], 2, 2);
  const Tensor before = first.weight.value();
  const NamedTensors given{{"a.weight", Tensor::zeros({2, 2}, f64)},
                           {"a.bias", Tensor::zeros({3})},
                           {"b.bias", Tensor::zeros({2})},
                           {"c", Tensor::zeros({})}};
  EXPECT_ERROR(ShapeError, "\n  missing    b.weight\n  extra      c\n  misshapen  a.bias is f32[3], but must be f32[2]",
               store.load_state_dict(given));
  expect_close(first.weight.value(), before, 0);

  store["a"].load_state_dict({{"weight", Tensor::zeros({2, 2})}, {"bias", Tensor::zeros({2})}, {"c", before}},
                             {.ignore_extra = true});
  expect_values(first.weight, {0, 0, 0, 0});
}

TEST(Initialisers, FollowTheSeedAndHaveTheirVariances) {
  const auto weight_for = [](std::uint64_t seed) {
    return nn::Linear(nn::Store(seed), 3, 3).weight.value().to_vector<float>();
  };
  EXPECT_EQ(weight_for(1), weight_for(1));
  EXPECT_NE(weight_for(1), weight_for(2));
  Rng rng(1);
  const Shape shape{200, 100, 2};
  const auto spread = [](const Var& x) { return eval(mean(square(x))).item<double>(); };
  for (const Var& x : {nn::xavier_uniform(rng, shape), nn::xavier_normal(rng, shape)})
    EXPECT_NEAR(spread(x) * 600, 2, 0.05);
  for (const Var& x : {nn::kaiming_uniform(rng, shape, 2), nn::kaiming_normal(rng, shape, 2)})
    EXPECT_NEAR(spread(x) * 200, 8, 0.2);
  const Var tall = nn::orthogonal(rng, {30, 20}), square_one = nn::orthogonal(rng, {2, 20, 20});
  expect_close(eval(dot(transpose(tall), tall)), eval(eye(20)), 1e-6);
  expect_close(eval(dot(square_one[1], transpose(square_one[1]))), eval(eye(20)), 1e-6);
}

TEST(Modes, DropoutDrawsAnewInTrainingAndDoesNothingInEvaluation) {
  const Var x = ones({10000});
  EXPECT_TRUE(nn::dropout(x, 0.25, nn::Mode::evaluation()).is(x));
  const Var y = nn::dropout(x, 0.25, nn::Mode::training(Rng(1)));
  const Function draw = compile({}, {mean(y), mean(y == 0), y});
  const Tensors first = draw();
  EXPECT_NEAR(first[0].item<double>(), 1, 0.02);
  EXPECT_NEAR(first[1].item<double>(), 0.25, 0.02);
  EXPECT_NE(first[2].to_vector<float>(), draw()[2].to_vector<float>());
  EXPECT_ERROR(Error, "must be in [0, 1], but is 2", nn::dropout(x, 2, nn::Mode::evaluation()));
}

TEST(Modes, ChainUpdatesAndRefuseThoseThatMightNotRun) {
  const nn::Mode mode = nn::Mode::training(Rng(1));
  const Var a = shared(Tensor::full({}, 1)), b = shared(Tensor::full({}, 1));
  const auto doubled = [](const Var& value) { return value * 2; };
  mode.update(a, doubled);
  mode.update(a, [&](const Var& value) {
    mode.update(b, doubled);
    return value + 1;
  });
  compile({}, {}, {.updates = mode.updates()})();
  expect_values(stack({a, b}), {3, 2});

  const auto side = [&] {
    mode.update(a, doubled);
    return Vars{a};
  };
  EXPECT_ERROR(GraphError, "inside a loop, cond or vmap", cond(a > 0, side, side));
  EXPECT_ERROR(GraphError, "inside its own update", mode.update(a, [&](const Var&) { return side()[0]; }));
}

}  // namespace
}  // namespace tenon::testing
