// Batches, the training loop, checkpoints and plots.
#include <gmock/gmock.h>

#include "formats/tensors/safetensors.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;

TEST(Batches, CoverEachExampleOnceAnEpochWithARaggedEnd) {
  const Tensor numbers = eval(arange(10));
  const train::Batches batches({numbers, eval(-arange(10))}, {.size = 4, .seed = 3});
  std::vector<std::vector<int>> epochs(2);
  for (std::vector<int>& seen : epochs) {
    std::vector<std::int64_t> sizes;
    for (const Tensors& batch : batches) {
      sizes.push_back(batch[0].size());
      expect_close(eval(-constant(batch[0])), batch[1], 0);
      for (const int number : batch[0].to_vector<int>()) seen.push_back(number);
    }
    EXPECT_EQ(sizes, (std::vector<std::int64_t>{4, 4, 2}));
    EXPECT_THAT(seen, ::testing::UnorderedElementsAreArray(numbers.to_vector<int>()));
  }
  EXPECT_NE(epochs[0], epochs[1]);
  EXPECT_ERROR(ShapeError, "tensor 1 of the data has 3 examples, but tensor 0 has 10",
               train::Batches({numbers, Tensor::zeros({3})}));
}

TEST(Schedules, WarmUpAndThenStayAtTheirEnd) {
  const train::Clock clock{input("step", i64, {}), 12};
  const Function factor = compile({clock.step}, {train::linear_decay(clock, {.warmup = 4, .end = 0.2})});
  for (const auto& [step, expected] : {std::pair(0, 0.25), {3, 1}, {4, 1}, {8, 0.6}, {12, 0.2}, {99, 0.2}})
    EXPECT_DOUBLE_EQ(factor(step)[0].item<double>(), expected);
}

// With every kind of state: weights, batch statistics, moments, a generator and a schedule.
struct TrainingRun {
  explicit TrainingRun(train::TrainerOptions options = {}, std::int64_t hidden = 6)
      : first(store["first"], 3, hidden),
        norm(store["norm"], hidden),
        last(store["last"], hidden, 2),
        trainer(made(std::move(options))) {}

  train::Trainer made(train::TrainerOptions options) const {
    const auto objective = [&](const Vars& batch, const nn::Mode& mode) -> Vars {
      const Var logits = last(nn::dropout(relu(norm(first(batch[0]), mode)), 0.2, mode));
      return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
    };
    const auto rule = [w = store.parameters()](const Var& loss, const train::Clock& clock) {
      return train::adamw(w, grad(loss, w), {.lr = 0.05 * train::cosine_decay(clock)});
    };
    const Tensors data{noise({50, 3}, 1), eval(cast(constant(noise({50, 3}, 1))[{Slice{}, 0}] > 0, i64))};
    options.epochs = 6;
    options.batch_size = 8;
    options.validation = data;
    return {objective, rule, data, options};
  }

  nn::Store store{1};
  nn::Linear first;
  nn::BatchNorm norm;
  nn::Linear last;
  train::Trainer trainer;
};

using Training = InFolder;

TEST_F(Training, LearnsAndReportsEachEpoch) {
  TrainingRun run;
  ::testing::internal::CaptureStdout();
  const train::History history = run.trainer.fit();
  EXPECT_THAT(::testing::internal::GetCapturedStdout(),
              ::testing::ContainsRegex("epoch 5/6  loss [0-9.]+  accuracy [0-9.]+  [0-9]+ examples/s  0:[0-9]+ left\n"
                                       "  validation loss [0-9.]+  accuracy [0-9.]+\n"));
  EXPECT_EQ(history.losses.size(), 42U);
  EXPECT_GT(history.validation.back().at("accuracy"), 0.9);
  EXPECT_EQ(TrainingRun({.quiet = true})
                .trainer.fit([](const train::History& so_far) { return so_far.training.size() < 2; })
                .losses.size(),
            14U);

  train::save_loss_curve(at("loss.svg"), history);
  EXPECT_THAT(contents_of(at("loss.svg")), ::testing::AllOf(HasSubstr(">validation<"), HasSubstr(">epoch<")));
}

TEST_F(Training, AResumedRunEqualsAnUnbrokenOneBitForBit) {
  TrainingRun unbroken({.quiet = true}), broken({.quiet = true}),
      resumed({.checkpoint = at("run.safetensors"), .quiet = true});
  const train::History expected = unbroken.trainer.fit();
  for (int step = 0; step < 10; ++step) broken.trainer.step();
  broken.trainer.save(at("run.safetensors"));
  const train::History found = resumed.trainer.fit();
  EXPECT_EQ(found.losses, expected.losses);
  EXPECT_EQ(found.training, expected.training);
  EXPECT_EQ(found.validation, expected.validation);
  unbroken.trainer.save(at("unbroken.safetensors"));
  EXPECT_TRUE(contents_of(at("run.safetensors")) == contents_of(at("unbroken.safetensors")));
}

TEST_F(Training, ACheckpointHoldsWhatTheCallbackChanged) {
  TrainingRun stopped({.checkpoint = at("run.safetensors"), .quiet = true}), resumed;
  const Var weight = stopped.store.parameters()[0];
  stopped.trainer.fit([&](const train::History&) {
    weight.set_value(Tensor::full(weight.value().shape(), 7, f32));
    return false;
  });
  resumed.trainer.load(at("run.safetensors"));
  EXPECT_THAT(resumed.store.parameters()[0].value().to_vector<double>(), ::testing::Each(7));
}

TEST_F(Training, ACheckpointThatDoesNotFitLoadsNothing) {
  TrainingRun saved, wider({}, 7), reseeded({.seed = 5});
  saved.trainer.step();
  saved.trainer.save(at("run.safetensors"));
  const Tensor before = wider.last.bias.value_or(Var()).value();
  EXPECT_ERROR(FileError, "misshapen  first.weight is f32[6, 3], but must be f32[7, 3]",
               wider.trainer.load(at("run.safetensors")));
  expect_close(wider.last.bias.value_or(Var()).value(), before, 0);
  EXPECT_ERROR(FileError, "changed    seed was 0, but is 5", reseeded.trainer.load(at("run.safetensors")));
  write_safetensors(at("later.safetensors"), {{}, {{"tenon.checkpoint", "4"}}});
  EXPECT_ERROR(FileError, "of version 4", train::load_checkpoint(at("later.safetensors"), {}));
}

TEST_F(Training, ALoopOfOnesOwnResumesToo) {
  const auto last_value = [&](bool resumes, int steps) {
    Rng rng(1);
    const Var w = shared(Tensor::zeros({})), x = input("x", f32, {"n"});
    const train::Batches batches({noise({9}, 1)}, {.size = 2});
    const Function step =
        compile({x}, {}, {.updates = train::sgd({w}, {sum(x) + w * rng.normal({})}, {.lr = 0.1, .momentum = 0.5})});
    Vars state = step.state();
    state.push_back(batches.state());
    if (resumes) train::load_checkpoint(at("own.safetensors"), state);
    for (; steps > 0; --steps) step(*batches.begin());
    train::save_checkpoint(at("own.safetensors"), state);
    return w.value().item<float>();
  };
  const float unbroken = last_value(false, 12);
  last_value(false, 7);
  EXPECT_EQ(last_value(true, 5), unbroken);
}

// This file must open in every later release, so it is never renewed.
TEST_F(Training, ACheckpointOfVersionOneStillOpens) {
  TrainingRun stored({.quiet = true}), fresh({.quiet = true});
  const std::string path = TENON_SOURCE_DIR "/tests/train/fixtures/version1.safetensors";
  stored.trainer.load(path);
  EXPECT_EQ(stored.trainer.history().losses.size(), 10U);
  EXPECT_NEAR(stored.trainer.fit().losses.back(), fresh.trainer.fit().losses.back(), 1e-3);
}

TEST_F(Training, PlotsKeepTextAsTextAndTakeAnyNumbers) {
  save_plot(at("plot.svg"), {{"<script>&\x01", {0, 1, 2, 3}, {1e308, nan, -1e308, 0}}, {"", {}, {}}},
            {.title = "a < b"});
  const std::string svg = contents_of(at("plot.svg"));
  EXPECT_THAT(svg, ::testing::AllOf(HasSubstr("&lt;script&gt;&amp;&#xFFFD;"), HasSubstr("a &lt; b")));
  EXPECT_THAT(svg, ::testing::Not(::testing::ContainsRegex("nan|inf")));
  EXPECT_ERROR(ShapeError, "1 values of x but 0 of y", save_plot(at("plot.svg"), {{"", {1}, {}}}));
}

}  // namespace
}  // namespace tenon::testing
