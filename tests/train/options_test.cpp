// The Trainer's accumulation, averages, early stopping and stops, and data that throws.
#include <atomic>
#include <csignal>

#include "support/folder.hpp"
#include "train/classifier.hpp"

namespace tenon::testing {
namespace {

using TrainerOptions = InFolder;

// The examples, from a loader that calls `on_load` with the first index of each batch.
datasets::Dataset watched(const Tensors& examples, const std::function<void(std::int64_t)>& on_load) {
  const datasets::Dataset plain = datasets::from_tensors(examples);
  return {plain.size(), [=](const datasets::Request& request) {
            on_load(request.indices[0]);
            return plain.batch(request);
          }};
}

TEST_F(TrainerOptions, AccumulatedBatchesEqualOneLargeOneWithARaggedEnd) {
  const Classifier whole, in_parts;
  const train::History expected = whole.trainer({.epochs = 3, .batch_size = 21}).fit();
  const train::History found = in_parts.trainer({.epochs = 3, .batch_size = 7, .accumulate = 3}).fit();
  EXPECT_EQ(found.steps_per_epoch, 3);
  EXPECT_THAT(found.losses, is_close_to(expected.losses));
  EXPECT_THAT(in_parts.weights(), is_close_to(whole.weights()));
  EXPECT_NEAR(found.training.back().at("accuracy"), expected.training.back().at("accuracy"), 1e-6);
}

TEST_F(TrainerOptions, AccumulationWeighsBatchesByTheLossesOwnCount) {
  const auto losses = [](std::int64_t batch_size, std::int64_t accumulate) {
    const Var w = shared(Tensor::scalar<double>(0));
    const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
      return {sum(square(w - batch[0]) * batch[1]) / sum(batch[1])};
    };
    // Polyak's step, which needs the value of the loss too.
    const auto rule = [&](const Var& loss, const train::Clock&) -> Updates { return {{w, w - loss / grad(loss, w)}}; };
    const Tensors data{Tensor::from<double>({9, 9, 1, 9, 2, 3}, {6}), Tensor::from<double>({0, 0, 1, 0, 1, 1}, {6})};
    const train::TrainerOptions options{
        .epochs = 3, .batch_size = batch_size, .shuffle = false, .quiet = true, .accumulate = accumulate};
    return train::Trainer(objective, rule, data, options).fit().losses;
  };
  EXPECT_NEAR(losses(2, 3)[0], 14.0 / 3, 1e-14);
  EXPECT_THAT(losses(2, 3), is_close_to(losses(6, 1)));
}

TEST_F(TrainerOptions, AccumulationRefusesASecondDerivative) {
  const Classifier model;
  const auto newton = [w = model.first.weight](const Var& loss, const train::Clock&) -> Updates {
    return {{w, w - hvp(loss, w, grad(loss, w))}};
  };
  EXPECT_ERROR(GraphError, "uses a second derivative",
               train::Trainer(model.objective(), newton, Classifier::examples(), {.accumulate = 2}));
}

TEST_F(TrainerOptions, TheAverageWeighsStepsByTheDecayAndIsWhatIsEvaluated) {
  for (const auto& [decay, expected] : {std::pair(0.5, (0.25 + 1 + 3) / 1.75), {1, 2}, {0, 3}}) {
    for (const std::int64_t accumulate : {1, 2}) {
      const Var w = shared(Tensor::scalar<double>(0));
      const Tensors data{Tensor::zeros({2}, f64)};
      train::Trainer trainer([&](const Vars& batch, const nn::Mode&) { return Vars{w + mean(batch[0])}; },
                             [&](const Var&, const train::Clock&) { return Updates{{w, w + 1}}; }, data,
                             {.epochs = 3,
                              .batch_size = 2 / accumulate,
                              .validation = data,
                              .quiet = true,
                              .accumulate = accumulate,
                              .average = decay});
      w.set_value(Tensor::scalar<double>(7));
      EXPECT_EQ(trainer.evaluate(data)["loss"], 7);
      w.set_value(Tensor::scalar<double>(0));
      const train::History history = trainer.fit();
      EXPECT_THAT(history.losses, is_close_to({0, 1, 2}));
      EXPECT_NEAR(history.validation.back().at("loss"), expected, 1e-14);
      EXPECT_NEAR(w.value().item<double>(), expected, 1e-14);
    }
  }
}

TEST_F(TrainerOptions, EarlyStoppingLeavesTheBestWeightsAlsoAfterResuming) {
  const auto fit = [&](std::size_t most_epochs) {
    const Var w = shared(Tensor::scalar<double>(0), "w");
    const Tensors data{Tensor::full({1}, 3.2, f64)};
    train::Trainer trainer([&](const Vars& batch, const nn::Mode&) { return Vars{mean(abs(w - batch[0]))}; },
                           [&](const Var&, const train::Clock&) { return Updates{{w, w + 1}}; }, data,
                           {.epochs = 50,
                            .validation = data,
                            .checkpoint = at("run.safetensors"),
                            .quiet = true,
                            .early_stopping = {{.patience = 2}}});
    const auto history = trainer.fit([&](const train::History& so_far) { return so_far.losses.size() < most_epochs; });
    return std::tuple(history.losses.size(), w.value().item<double>(), trainer.best_epoch(), trainer.is_finished());
  };
  EXPECT_EQ(fit(4), std::tuple(4U, 4, 2, false));
  EXPECT_EQ(fit(50), std::tuple(5U, 3, 2, true));
  EXPECT_EQ(fit(50), std::tuple(5U, 3, 2, true));
}

TEST_F(TrainerOptions, ThoseThatMakeNoSenseAreNamed) {
  const Classifier model;
  const Tensors data = Classifier::examples();
  EXPECT_ERROR(Error, "`accumulate` must be at least 1", model.trainer({.accumulate = 0}));
  EXPECT_ERROR(Error, "`average` must be in [0, 1]", model.trainer({.average = 1.5}));
  EXPECT_ERROR(Error, "early stopping needs `validation`", model.trainer({.early_stopping = {{.patience = 1}}}));
  EXPECT_ERROR(Error, "gives only loss, accuracy",
               model.trainer({.validation = data, .early_stopping = {{.metric = "f1"}}}));
  EXPECT_ERROR(Error, "not a signal that a program can catch", model.trainer({.stop_signals = {SIGKILL}}));
  const Classifier frozen;
  frozen.store.freeze();
  EXPECT_ERROR(GraphError, "the rule trains no weight", frozen.trainer({}));
  model.trainer({.accumulate = 2}).save(at("run.safetensors"));
  EXPECT_ERROR(FileError, "accumulate was 2, but is not set", model.trainer({}).load(at("run.safetensors")));
}

TEST_F(TrainerOptions, ARunStoppedByASignalResumesBitForBit) {
  train::TrainerOptions options{.epochs = 4,
                                .batch_size = 4,
                                .shuffle = false,
                                .validation = Classifier::examples(9, 2),
                                .workers = 0,
                                .accumulate = 2,
                                .average = 0.9,
                                .early_stopping = {{.patience = 9, .metric = "accuracy"}},
                                .stop_signals = {SIGUSR1}};
  const Classifier unbroken(true), stopped(true), resumed(true);
  const train::History expected = unbroken.trainer(options).fit();

  options.checkpoint = at("run.safetensors");
  const auto interrupt = [](std::int64_t first) { first == 16 ? std::raise(SIGUSR1) : 0; };
  train::Trainer trainer = stopped.trainer(options, watched(Classifier::examples(), interrupt));
  EXPECT_EQ(trainer.fit().losses.size(), 3U);
  EXPECT_FALSE(trainer.is_finished());
  EXPECT_EQ(std::signal(SIGUSR1, SIG_DFL), SIG_DFL);

  const train::History found = resumed.trainer(options).fit();
  EXPECT_EQ(found.losses, expected.losses);
  EXPECT_EQ(found.validation, expected.validation);
  EXPECT_EQ(resumed.weights(), unbroken.weights());
}

TEST_F(TrainerOptions, ACheckpointCanLeaveOutFrozenWeights) {
  const Classifier saved, resumed, other(false, 2);
  for (const Classifier* model : {&saved, &resumed, &other}) model->store["first"].freeze();
  const train::TrainerOptions options{.epochs = 2, .checkpoint = at("run.safetensors"), .save_frozen = false};
  const train::History expected = saved.trainer(options).fit();
  const NamedTensors tensors = load_named(options.checkpoint);
  EXPECT_FALSE(tensors.contains("first.weight"));
  EXPECT_TRUE(tensors.contains("last.weight"));
  EXPECT_EQ(resumed.trainer(options).fit().losses, expected.losses);
  EXPECT_ERROR(FileError, "first.weight was frozen and left out", other.trainer(options).fit());
}

TEST_F(TrainerOptions, ARequestToStopIsUsedOnce) {
  const Classifier model;
  train::Trainer trainer = model.trainer({.epochs = 2});
  trainer.request_stop();
  EXPECT_EQ(trainer.fit().losses.size(), 0U);
  EXPECT_EQ(trainer.fit().losses.size(), 4U);
}

TEST_F(TrainerOptions, ALoaderThatThrowsLosesNothing) {
  std::atomic<bool> training_is_damaged = true, validation_is_damaged = true;
  const auto failing = [](const Tensors& examples, const std::atomic<bool>& is_damaged, std::int64_t where) {
    return watched(examples, [&is_damaged, where](std::int64_t first) {
      if (is_damaged && first == where) throw std::invalid_argument("cat.png is damaged");
    });
  };
  train::TrainerOptions options{.epochs = 2, .batch_size = 4, .shuffle = false, .accumulate = 3};
  options.validation_set = datasets::from_tensors(Classifier::examples(9, 2));
  const Classifier unbroken(true), broken(true), resumed(true);
  const train::History expected = unbroken.trainer(options).fit();

  options.checkpoint = at("run.safetensors");
  train::Trainer from_checkpoint = resumed.trainer(options);
  options.validation_set = failing(Classifier::examples(9, 2), validation_is_damaged, 4);
  // The second batch of the second step.
  train::Trainer trainer = broken.trainer(options, failing(Classifier::examples(), training_is_damaged, 16));
  EXPECT_THROW(trainer.fit(), std::invalid_argument);
  from_checkpoint.load(options.checkpoint);
  EXPECT_EQ(from_checkpoint.history().losses.size(), 1U);
  training_is_damaged = false;
  EXPECT_THROW(trainer.fit(), std::invalid_argument);
  validation_is_damaged = false;
  for (train::Trainer* run : {&trainer, &from_checkpoint}) {
    const train::History found = run->fit();
    EXPECT_EQ(found.losses, expected.losses);
    EXPECT_EQ(found.validation, expected.validation);
  }
  EXPECT_EQ(trainer.evaluate_on(*options.validation_set), expected.validation.back());
}

}  // namespace
}  // namespace tenon::testing
