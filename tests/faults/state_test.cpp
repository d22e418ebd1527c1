// State is neither lost nor mixed up: checkpoints, variables with equal names, and the updates that layers ask for.
#include "faults/expect.hpp"
#include "formats/tensors/safetensors.hpp"

namespace tenon::faults {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

Values values_in(const Var& variable) { return variable.value().to_vector<double>(); }
double number_in(const Var& variable) { return variable.value().item<double>(); }

// ---- Weights that are not finite ----

TEST(State, AGoodCheckpointIsNotReplacedByNan) {  // Step 5 has a finite loss and a NaN gradient.
  const auto path = scratch("nan.safetensors");
  const Var w = nn::Store().parameter("w", zeros({}));
  const auto rmse = [&](const Vars& b, const nn::Mode&) { return Vars{sqrt(nn::mse(w * b[0], b[0]))}; };
  const auto sgd = [&](const Var& loss, auto&) { return train::sgd({w}, grad(loss, {w}), {.lr = 0.25}); };
  EXPECT_THROW(
      train::Trainer(rmse, sgd, {Tensor::full({4}, 1)}, {.epochs = 9, .checkpoint = path, .quiet = true}).fit(),
      NumericError);
  EXPECT_TRUE(std::isfinite(load_named(path).at("w").item<double>()));
}

TEST(State, NorByAnyWeightOrMomentThatIsNotFinite) {
  const auto path = scratch("spoilt.safetensors");
  const nn::Store store;
  const nn::BatchNorm norm(store, 1);
  const Var plain = shared(Tensor::zeros({1}, f64), "plain");
  const Var moment = train::sgd({norm.bias}, {ones({1})}, {.momentum = 0.9}).back().target;
  const Vars state{norm.weight, norm.running_var, plain, moment};
  for (const Var& variable : state)
    for (const double bad : {double{NAN}, inf, -inf}) {
      variable.set_value(vec({3}, variable.dtype()));
      train::save_checkpoint(path, state);
      variable.set_value(vec({bad}, variable.dtype()));
      EXPECT_THROW(train::save_checkpoint(path, state), NumericError) << variable.name() << ' ' << bad;
      train::load_checkpoint(path, state);
      EXPECT_EQ(number_in(variable), 3);
    }
}

TEST(State, SpoiltWeightsCanBeSavedToANewPath) {
  const auto path = scratch("post-mortem.safetensors");
  const Var w = nn::Store().parameter("w", zeros({1}));
  w.set_value(vec({NAN}, f32));
  train::save_checkpoint(path, {w});
  EXPECT_TRUE(std::isnan(load_named(path).at("w").item<double>()));
}

TEST(State, InfinitiesThatAreMeantAreSaved) {
  const auto path = scratch("meant.safetensors");
  const nn::Store store;
  const Var best = shared(vec({inf}), "best"), mask = store.buffer("mask", zeros({2}));
  const Var logits = store.parameter("logits", constant(vec({-inf, 0})));
  const Vars state{best, mask, logits};
  best.set_value(vec({1}));
  train::save_checkpoint(path, state);
  best.set_value(vec({inf}));
  mask.set_value(vec({0, -inf}, f32));
  logits.set_value(vec({-inf, 5}, f32));
  train::save_checkpoint(path, state);
  EXPECT_EQ(load_named(path).at("logits").to_vector<double>(), (Values{-inf, 5}));

  logits.set_value(vec({-inf, -inf}, f32));
  EXPECT_THROW(train::save_checkpoint(path, state), NumericError);
  best.set_value(vec({NAN}));
  EXPECT_THROW(train::save_checkpoint(path, {best}), NumericError);
}

TEST(State, ATrainerGuardsWhatItsRuleUpdatesAndNotTheUsersRecords) {
  const auto path = scratch("records.safetensors");
  const Var w = shared(Tensor::zeros({}), "w"), record = shared(Tensor::zeros({}), "record");
  const auto loss = [&](const Vars& batch, const nn::Mode&) { return Vars{mean(square(w - batch[0]))}; };
  const auto by_hand = [&](const Var& cost, auto&) { return Updates{{w, w - 0.1 * grad(cost, w)}}; };
  train::Trainer trainer(
      loss, by_hand, {Tensor::full({4}, 1)},
      {.epochs = 3, .checkpoint = path, .quiet = true, .compile = {.updates = {{record, log(record)}}}});
  const auto spoil_in_epoch_3 = [&](const train::History& so_far) {
    if (so_far.training.size() == 3) w.set_value(Tensor::full({}, inf));
    return true;
  };
  EXPECT_THROW(trainer.fit(spoil_in_epoch_3), NumericError);
  EXPECT_THROW(trainer.save(path), NumericError);
  trainer.load(path);
  near(values_in(w), {1 - 0.8 * 0.8 * 0.8});
  EXPECT_TRUE(std::isnan(number_in(record)));
}

// ---- Equal names ----

TEST(State, TwoNetsWithTheSameNamesAreNotSwapped) {
  const auto path = scratch("two.safetensors");
  const Var t = nn::Store().parameter("w", ones({1})), s = nn::Store().parameter("w", 2 * ones({1}));
  const Var x = input("x", f32, {1});
  train::save_checkpoint(path, compile({x}, {square(t * x - s * x)}).state());
  train::load_checkpoint(path, compile({x}, {square(s * x - t * x)}).state());
  near({t.value().item<double>(), s.value().item<double>()}, {1, 2});
}

// Two weights of each name, two generators and three optimisers. `reversed` changes only the order of walks and lists.
struct Namesakes {
  explicit Namesakes(bool reversed) {
    const Var of_first = square(weights[0] - first.normal({})) * weights[2];
    const Var of_second = square(weights[1] - second.normal({})) * weights[3];
    const Var loss = reversed ? of_second + of_first : of_first + of_second;
    const auto in_order = [&](const Var& a, const Var& b) { return reversed ? Vars{b, a} : Vars{a, b}; };
    const Vars unnamed = in_order(weights[2], weights[3]);
    std::vector<Updates> rules{train::sgd(unnamed, grad(loss, unnamed), {.lr = 0.01, .momentum = 0.9})};
    for (const Var& w : in_order(weights[0], weights[1]))
      rules.push_back(train::adam({w}, {grad(loss, w)}, {.lr = 0.1}));
    step = compile({}, {loss}, {.updates = train::combine(rules)});
  }

  Values after(int steps) const {
    for (; steps > 0; --steps) step();
    return {number_in(weights[0]), number_in(weights[1]), number_in(weights[2]), number_in(weights[3])};
  }

  Vars weights{shared(Tensor::full({}, 1), "w"), shared(Tensor::full({}, 2), "w"), shared(Tensor::full({}, 3)),
               shared(Tensor::full({}, 4))};
  Rng first{1}, second{2};
  Function step;
};

TEST(State, NorAreTheirMomentsOrGenerators) {
  const auto path = scratch("namesakes.safetensors");
  const Namesakes saved(false), loaded(true);
  saved.after(3);
  train::save_checkpoint(path, saved.step.state());
  train::load_checkpoint(path, loaded.step.state());
  near(loaded.after(3), saved.after(3));
}

// Each file was written after three steps, by the first Tenon with its version, and is never renewed.
TEST(State, EachVersionOfCheckpointLoadsAsItDidWhenItWasNew) {
  for (const std::string version : {"1", "2"}) {
    const std::string path = TENON_SOURCE_DIR "/tests/train/fixtures/namesakes" + version + ".safetensors";
    ASSERT_EQ(read_safetensors(path).metadata.at("tenon.checkpoint"), version);
    const Namesakes loaded(true);
    train::load_checkpoint(path, loaded.step.state());
    near(loaded.after(3), Namesakes(true).after(6));
  }
}

TEST(State, ASavedFunctionNamesItsVariablesWhateverTheWalk) {
  const auto path = scratch("walked.tenon.safetensors");
  const Vars v{shared(vec({1}), "w"), shared(vec({2}), "w"), shared(vec({3})), shared(vec({4}))};
  for (const Vars& outputs : {v, Vars(v.rbegin(), v.rend())}) {
    save(path, compile({}, outputs));
    const auto checkpoint = scratch("walked.safetensors");
    train::save_checkpoint(checkpoint, load_function(path).state());
    Values by_name;
    for (const char* name : {"w", "w.1", "unnamed", "unnamed#2"})
      by_name.push_back(load_named(checkpoint).at(name).item<double>());
    EXPECT_EQ(by_name, (Values{1, 2, 3, 4}));
  }
}

// ---- The updates that layers ask for ----

TEST(State, BatchNormsStatisticsAreKeptOrMissed) {  // GCC reads mode.updates() before it calls the layer.
  const nn::BatchNorm norm(nn::Store(), 1);
  const nn::Mode mode = nn::Mode::training(Rng(1));
  const Var x = input("x", f32, {"batch", 1});
  compile({x}, {norm(x, mode)}, {.updates = mode.updates()})(Tensor::full({8, 1}, 5));
  near(norm.running_mean.value().to_vector<double>(), {0.5});
}

struct Normed {
  nn::Store store;
  nn::BatchNorm first{store["first"], 1}, second{store["second"], 1};
  nn::Mode mode = nn::Mode::training(Rng(1));
  Var x = input("x", f32, {"batch", 1});

  void run(const Var& output, const Updates& updates = {}) const {
    compile({x}, {output}, {.updates = updates})(Tensor::full({8, 1}, 5));
  }
  Values means() const { return {number_in(first.running_mean), number_in(second.running_mean)}; }
};

TEST(State, UpdatesAreKeptWhenTheListIsReadBeforeSomeLayers) {
  const Normed net;
  const Var early = net.first(net.x, net.mode);
  const Updates updates = train::combine({net.mode.updates()});
  const nn::Linear made_meanwhile(net.store["linear"], 1, 1);
  net.run(made_meanwhile(early) + net.second(net.x, net.mode) + net.first(net.x, net.mode), updates);
  near(net.means(), {0.95, 0.5});
  EXPECT_EQ(number_in(net.first.num_batches_tracked), 2);
}

TEST(State, SoAreThoseOfALayerOfOnesOwn) {
  const Normed net;
  const Var total = shared(Tensor::zeros({}));
  const Updates updates = net.mode.updates();
  net.mode.update(total, [&](const Var& old) { return old + sum(net.x); });
  net.run(net.x, updates);
  EXPECT_EQ(number_in(total), 40);
}

TEST(State, UpdatesCanStillBeLeftOutOnPurpose) {
  const Normed never_read;
  never_read.run(never_read.first(never_read.x, never_read.mode));
  near(never_read.means(), {0, 0});

  const Normed net;
  const Var kept = net.first(net.x, net.mode);
  const Updates updates = net.mode.updates();
  const Var left_out = net.second(net.x, net.mode);
  net.run(left_out);
  net.run(kept, updates);
  near(net.means(), {0.5, 0});

  const Normed reused;
  reused.run(reused.first(reused.x, reused.mode), reused.mode.updates());
  reused.run(reused.second(reused.x, reused.mode));
  near(reused.means(), {0.5, 0});
}

TEST(State, AGraphForEvaluationGetsNoLateUpdates) {
  const Normed net;
  const Updates updates = net.mode.updates();
  const Var trained = net.first(net.x, net.mode);
  net.run(net.first(net.x, nn::Mode::evaluation()));
  near(net.means(), {0, 0});
  net.run(trained, updates);
  near(net.means(), {0.5, 0});
}

// ---- Layers made inside a body ----

TEST(State, ALayerCanBeMadeInsideALoop) {
  const nn::Store store(1);
  const auto body = [&](const Vars& c, const Vars&) { return Step{{nn::Linear(store["fc"], 3, 3)(c[0])}}; };
  EXPECT_EQ(eval(scan(body, {ones({1, 3})}, {}, {.length = 2}).carry[0]).size(), 3);
}

TEST(State, ALayerMadeInsideAnyBodyStartsAsItWouldOutside) {
  using Layer = std::function<Vars(const Vars&)>;
  const Vars x{ones({2, 3})};
  const auto first_values = [&](const std::function<void(const Layer&)>& around) {
    const nn::Store store(1);
    Var own;
    around([&](const Vars& given) {
      own = shared(eval(nn::orthogonal(store.rng(), {3, 3})));
      return Vars{matmul(nn::Linear(store, 3, 3)(given[0]), own)};
    });
    return std::vector{values_in(own), values_in(store.parameters()[0]), values_in(store.parameters()[1])};
  };
  const auto outside = first_values([&](const Layer& layer) { layer(x); });
  const auto in_scan = [&](const Layer& layer) {
    scan([&](const Vars& c, const Vars&) { return Step{vmap(layer, c)}; }, x, {}, {.length = 2});
  };
  const auto in_while = [&](const Layer& layer) {
    while_loop([](const Vars& c) { return sum(c[0]) > 0; }, layer, x, 2);
  };
  const auto in_cond = [&](const Layer& layer) {
    cond(sum(x[0]) > 0, [&] { return layer(x); }, [&] { return Vars{x[0]}; });
  };
  EXPECT_EQ(first_values(in_scan), outside);
  EXPECT_EQ(first_values(in_while), outside);
  EXPECT_EQ(first_values(in_cond), outside);
}

}  // namespace
}  // namespace tenon::faults
