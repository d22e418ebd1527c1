// Accumulation and evaluation give the values of one large batch, also for losses that divide by counts of their own.
#include "support/ranks.hpp"
#include "train/classifier.hpp"

namespace tenon::testing {
namespace {

using Loss = std::function<Var(const Var& logits, const Var& labels, const Var& weight)>;

// In batches of 2, the numbers of labels that count are 2, 0, 1 and 1.
Tensors partly_labelled() {
  return {Classifier::examples(7)[0], Tensor::from<std::int64_t>({0, 1, -100, -100, -100, 1, 0}, {7})};
}

struct Outcome {
  std::vector<double> losses, weights;
  train::Metrics validation;
};

Outcome trained(const Loss& loss, std::int64_t accumulate, const distributed::Group& ranks = {}) {
  const Classifier model;
  const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
    const Var logits = model.last(tanh(model.first(batch[0])));
    return {loss(logits, batch[1], model.last.weight),
            (sum(argmax(logits, 1) == batch[1]) / sum(batch[1] >= 0)).named("accuracy")};
  };
  const train::History history = train::Trainer(objective, model.rule(), partly_labelled(),
                                                {.epochs = 3,
                                                 .batch_size = 8 / accumulate,
                                                 .shuffle = false,
                                                 .validation = partly_labelled(),
                                                 .quiet = true,
                                                 .accumulate = accumulate,
                                                 .ranks = ranks})
                                     .fit();
  return {history.losses, model.weights(), history.validation.back()};
}

void expect_alike(const Outcome& found, const Outcome& expected) {
  EXPECT_THAT(found.losses, is_close_to(expected.losses));
  EXPECT_THAT(found.weights, is_close_to(expected.weights));
  EXPECT_NEAR(found.validation.at("loss"), expected.validation.at("loss"), 1e-11);
  EXPECT_NEAR(found.validation.at("accuracy"), expected.validation.at("accuracy"), 1e-6);
}

Var ignoring(const Var& logits, const Var& labels, const Var& /*weight*/) {
  return nn::CrossEntropyLoss{}(logits, labels);
}

Var of_several_terms(const Var& logits, const Var& labels, const Var& weight) {
  const nn::CrossEntropyLoss by_class{.weight = constant(Tensor::from<double>({1, 5}, {2})), .label_smoothing = 0.1};
  return exp(mean(weight)) * by_class(logits, labels) - ignoring(-logits, labels, weight) / 4 + mean(square(logits)) +
         0.1 * sum(square(weight));
}

TEST(Pooling, IgnoredLabelsCountForNothing) { expect_alike(trained(ignoring, 4), trained(ignoring, 1)); }

TEST(Pooling, EachTermOfALossHasItsOwnCount) {
  const Outcome expected = trained(of_several_terms, 1);
  expect_alike(trained(of_several_terms, 4), expected);
  on_ranks(3, [&](const distributed::Group& ranks) { expect_alike(trained(of_several_terms, 4, ranks), expected); });
}

TEST(Pooling, AGuardAgainstZeroIsAppliedToTheWholeCount) {
  const Loss guarded = [](const Var& logits, const Var& labels, const Var&) {
    const Var counts = labels >= 0, total = sum(where(counts, sum(square(logits), 1), 0));
    return total / maximum(sum(counts), 1) + 2 * total / (sum(counts) + 0.5) +
           total / where(sum(counts) > 0, sum(counts), 1);
  };
  expect_alike(trained(guarded, 4), trained(guarded, 1));
}

TEST(Pooling, ARandomCountIsOfTheDrawsThatTheGradientHas) {
  const Var w = shared(Tensor::scalar<double>(1));
  const auto objective = [&](const Vars& batch, const nn::Mode& mode) -> Vars {
    const Var kept = nn::dropout(batch[0], 0.5, mode);
    return {sum(w * kept) / sum(kept) + 2 * w};
  };
  const auto rule = [&](const Var& loss, const train::Clock&) -> Updates { return {{w, w - grad(loss, w)}}; };
  train::Trainer(objective, rule, {Tensor::full({90}, 1, f64)}, {.epochs = 4, .quiet = true, .accumulate = 3}).fit();
  EXPECT_NEAR(w.value().item<double>(), 1 - 4 * 3, 1e-12);
}

TEST(Pooling, AStepWithNoLabelsSaysSoAndSpoilsNoWeight) {
  for (const std::int64_t accumulate : {1, 2}) {
    const Classifier model;
    const std::vector<double> before = model.weights();
    const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
      return {nn::CrossEntropyLoss{}(model.last(model.first(batch[0])), batch[1])};
    };
    train::Trainer trainer(objective, model.rule(), {Classifier::examples(4)[0], Tensor::full({4}, -100, i64)},
                           {.batch_size = 2, .accumulate = accumulate});
    EXPECT_ERROR(NumericError, "all of a step's labels are ignored", trainer.step());
    EXPECT_EQ(model.weights(), before);
  }
}

}  // namespace
}  // namespace tenon::testing
