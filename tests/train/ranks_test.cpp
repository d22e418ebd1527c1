// A Trainer on several ranks, which here are threads.
#include "support/ranks.hpp"

#include "support/folder.hpp"
#include "train/classifier.hpp"

namespace tenon::testing {
namespace {

using TrainerOnRanks = InFolder;

// The last batch has 2 examples and the last of validation 1, so some ranks get none.
train::TrainerOptions options_for(const distributed::Group& ranks, std::int64_t accumulate = 1) {
  return {.epochs = 3,
          .batch_size = 8,
          .validation = Classifier::examples(9, 2),
          .accumulate = accumulate,
          .average = 0.8,
          .early_stopping = {{.patience = 5}},
          .ranks = ranks};
}

TEST_F(TrainerOnRanks, GivesOneProcesssLossesWithBatchNormAndDropout) {
  for (const std::int64_t accumulate : {1, 3}) {
    const Classifier alone(true);
    const train::History expected = alone.trainer(options_for({}, accumulate)).fit();
    on_ranks(3, [&](const distributed::Group& ranks) {
      // Only rank 0 starts with the right weights.
      const Classifier model(true, 1U + static_cast<unsigned>(ranks.rank()));
      const train::History found = model.trainer(options_for(ranks, accumulate)).fit();
      EXPECT_THAT(found.losses, is_close_to(expected.losses));
      EXPECT_NEAR(found.validation.back().at("loss"), expected.validation.back().at("loss"), 1e-11);
      EXPECT_THAT(model.weights(), is_close_to(alone.weights()));
    });
  }
}

TEST_F(TrainerOnRanks, StopsTogetherAndResumesOnAnotherNumber) {
  const Classifier alone(true);
  const train::History expected = alone.trainer(options_for({})).fit();
  const auto trainer_for = [&](const Classifier& model, const distributed::Group& ranks) {
    train::TrainerOptions options = options_for(ranks);
    // The others need not see rank 0's files.
    options.checkpoint = ranks.rank() == 0 ? at("run.safetensors") : at("elsewhere/run.safetensors");
    return model.trainer(options);
  };
  on_ranks(2, [&](const distributed::Group& ranks) {
    const Classifier model(true);
    train::Trainer trainer = trainer_for(model, ranks);
    for (int step = 0; step < 9; ++step) trainer.step();
    if (ranks.rank() == 1) trainer.request_stop();
    EXPECT_EQ(trainer.fit().losses.size(), 9U);
  });
  on_ranks(4, [&](const distributed::Group& ranks) {
    const Classifier model(true);
    train::Trainer trainer = trainer_for(model, ranks);
    const auto history = trainer.fit([](const train::History& so_far) {
      EXPECT_GE(so_far.training.size(), 2U);
      return true;
    });
    EXPECT_THAT(history.losses, is_close_to(expected.losses));
    EXPECT_THAT(model.weights(), is_close_to(alone.weights()));
  });
}

TEST_F(TrainerOnRanks, GoesOnAfterACheckpointThatCannotBeLoaded) {
  const Classifier alone, other(true);
  const train::History expected = alone.trainer({}).fit();
  other.trainer({}).save(at("other.safetensors"));
  on_ranks(3, [&](const distributed::Group& ranks) {
    const Classifier model;
    train::Trainer trainer = model.trainer({.ranks = ranks});
    EXPECT_ERROR(FileError, "missing.safetensors", trainer.load(at("missing.safetensors")));
    EXPECT_ERROR(FileError, "norm.running_mean", trainer.load(at("other.safetensors")));
    EXPECT_THAT(trainer.fit().losses, is_close_to(expected.losses));
  });
}

TEST_F(TrainerOnRanks, NeedsTheSameValidationData) {
  on_ranks(2, [](const distributed::Group& ranks) {
    const Classifier model;
    EXPECT_ERROR(Error, "validation examples 10",
                 model.trainer({.validation = Classifier::examples(9 + ranks.rank()), .ranks = ranks}).fit());
  });
}

TEST_F(TrainerOnRanks, AnErrorOnOneReachesAll) {
  on_ranks(3, [&](const distributed::Group& ranks) {
    const Classifier model;
    const Tensors examples = Classifier::examples();
    examples[1].data<std::int64_t>()[23] = 7;
    EXPECT_ERROR(Error, "7", model.trainer({.batch_size = 8, .ranks = ranks}, examples).fit());
  });
  on_ranks(2, [&](const distributed::Group& ranks) {
    const Classifier model;
    EXPECT_ERROR(Error, "every rank needs the same data and options",
                 model.trainer({.ranks = ranks}, Classifier::examples(50 + ranks.rank())).fit());
  });
}

TEST_F(TrainerOnRanks, AnErrorInBuildingReachesAll) {
  on_ranks(2, [](const distributed::Group& ranks) {
    const Classifier model;
    const auto objective = [&](const Vars& batch, const nn::Mode& mode) {
      if (ranks.rank() == 1) throw Error("no vocabulary");
      return model.objective()(batch, mode);
    };
    EXPECT_ERROR(Error, "no vocabulary",
                 train::Trainer(objective, model.rule(), Classifier::examples(), {.ranks = ranks}).fit());
  });
}

TEST_F(TrainerOnRanks, KeepsItsStepsWhenAnotherRanksLoaderThrows) {
  const datasets::Dataset whole = datasets::from_tensors(Classifier::examples());
  const datasets::Dataset data(whole.size(), [&](const datasets::Request& request) {
    if (request.indices.back() == 23) throw FileError("cat.png is damaged");
    return whole.batch(request);
  });
  train::TrainerOptions options{.batch_size = 8, .shuffle = false, .checkpoint = at("run.safetensors")};
  on_ranks(2, [&](const distributed::Group& ranks) {
    train::TrainerOptions own = options;
    own.ranks = ranks;
    const Classifier model;
    EXPECT_ERROR(Error, "cat.png", model.trainer(own, data).fit());
  });
  const Classifier model;
  train::Trainer trainer = model.trainer(options, data);
  trainer.load(options.checkpoint);
  EXPECT_EQ(trainer.history().losses.size(), 2U);
}

TEST_F(TrainerOnRanks, OnlyRankZeroNeedsACheckpoint) {
  on_ranks(2, [&](const distributed::Group& ranks) {
    const Classifier model;
    train::TrainerOptions options = options_for(ranks);
    if (ranks.rank() == 0) options.checkpoint = at("run.safetensors");
    EXPECT_EQ(model.trainer(options).fit().training.size(), 3U);
  });
}

}  // namespace
}  // namespace tenon::testing
