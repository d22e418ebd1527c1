// Whole models on shares of a batch. The reference is one process with all of it.
#include "support/ranks.hpp"
#include "support/shares.hpp"

namespace tenon::testing {
namespace {

Vars mlp(SharedBatch& given) {
  const nn::Linear first(given.store["first"], 5, 8), second(given.store["second"], 8, 3);
  const Var logits = second(nn::dropout(tanh(first(given.examples({5}))), 0.3, given.mode));
  const Var labels = given.labels({}, 3);
  return {nn::cross_entropy(logits, labels), nn::accuracy(logits, labels)};
}

TEST(SharedModels, MlpWithDropout) { expect_same_from_shares(mlp); }

TEST(SharedModels, CnnWithBatchNormAndDropout) {
  expect_same_from_shares([](SharedBatch& given) {
    const nn::Conv2d conv(given.store["conv"], 2, 4, 3, {.padding = 1});
    const nn::BatchNorm norm(given.store["norm"], 4);
    const nn::Linear head(given.store["head"], 16, 3);
    const Var features = max_pool2d(relu(norm(conv(given.examples({2, 4, 4})), given.mode)), 2);
    const Var logits = head(nn::dropout(reshape(features, {given.batch, -1}), 0.25, given.mode));
    return Vars{nn::cross_entropy(logits, given.labels({}, 3))};
  });
}

TEST(SharedModels, LstmWithLengths) {
  expect_same_from_shares([](SharedBatch& given) {
    const nn::LSTM lstm(given.store, 3, 2, {.layers = 2, .dropout = 0.3});
    const Var x = given.examples({4, 3}, {"length", 3});
    const nn::Recurrence run = lstm(x, given.mode, {.lengths = given.labels({}, 5)});
    return Vars{mean(square(run.outputs)) + mean(run.state[1])};
  });
}

TEST(SharedModels, BidirectionalGru) {
  expect_same_from_shares([](SharedBatch& given) {
    const nn::GRU gru(given.store, 3, 2, {.bidirectional = true});
    return Vars{mean(square(gru(given.examples({4, 3}), given.mode).outputs))};
  });
}

TEST(SharedModels, TransformerWithTiedWeightsAndIgnoredTokens) {
  expect_same_from_shares([](SharedBatch& given) {
    const nn::Embedding table(given.store["table"], 6, 4);
    const nn::LayerNorm norm(given.store["norm"], 4);
    const nn::MultiheadAttention attention(given.store["attention"], 4, 2, {.dropout = 0.2});
    const Dim length = "length", tokens = given.batch * length;
    Var x = table(given.labels({3}, 6, {length})) + given.weight({5, 4})[arange(length)];
    x = x + attention(norm(x), given.mode, {.causal = true});
    const Var rows = nn::dropout(reshape(x, {-1, 4}), 0.2, given.mode);
    const Var targets = reshape(given.labels({3}, 6, {length}), {tokens});
    const Var picked = log(softmax(matmul(rows, transpose(table.weight)))[{arange(tokens), targets}]);
    return Vars{-sum(where(targets != 0, picked, 0)) / sum(targets != 0)};
  });
}

TEST(SharedModels, PhysicsInformedNetwork) {
  expect_same_from_shares([](SharedBatch& given) {
    const nn::Linear first(given.store["first"], 2, 5), second(given.store["second"], 5, 1, {.bias = false});
    const auto u = [&](const Var& points) { return squeeze(second(tanh(first(points))), 1); };
    const Var x = given.examples({2}), edge = given.mode.rng().uniform({3, 2}, f64);
    const Var slope = grad(sum(u(x)), x);
    return Vars{mean(square(laplacian(u(x), x, {.batch_axes = 1}) + slope[{Slice{}, 0}])) + mean(square(u(edge)))};
  });
}

TEST(SharedModels, GradientPenaltyThroughBatchNorm) {
  expect_same_from_shares([](SharedBatch& given) {
    const Var x = given.examples({3});
    const Var scores = tanh(nn::BatchNorm(given.store["norm"], 2)(matmul(x, given.weight({3, 2})), given.mode));
    return Vars{mean(square(l2_norm(grad(sum(scores), x), 1) - 1))};
  });
}

Vars loss_at_each_step(SharedBatch& given) {
  const Var w = given.weight({3, 3});
  const auto step = [&](const Vars& carry, const Vars&) {
    const Var h = tanh(matmul(carry[0], w));
    return Step{{h, carry[1] + mean(square(h))}, {-mean(h, 0)}};
  };
  const Step run = scan(step, {given.examples({3}), sum(w)}, {}, {.length = 30});
  return {run.carry[1] + sum(sin(run.outputs[0]))};
}

TEST(SharedModels, LossThatALoopAddsUp) {
  expect_same_from_shares(loss_at_each_step);
  for (const bool differentiates_first : {false, true}) {
    const std::int64_t exchanges = on_ranks(2, [&](const distributed::Group& ranks) {
      SharedBatch given(4, 2 * std::int64_t{ranks.rank()}, 2);
      const auto shared_out = [&](const Vars& values) { return distributed::over_shares(values, given.batch, ranks); };
      const Vars loss = loss_at_each_step(given), weights = given.store.parameters();
      compile(given.inputs, differentiates_first ? shared_out(grad(loss[0], weights))
                                                 : grad(shared_out(loss)[0], weights))(given.arguments);
    });
    EXPECT_LE(exchanges, 4);
  }
}

TEST(SharedModels, AStepSumsEachGradientOnce) {
  const auto exchanges = [](const Model& model) {
    return on_ranks(2, [&](const distributed::Group& ranks) {
      SharedBatch given(4, 2 * std::int64_t{ranks.rank()}, 2);
      const Var loss = distributed::over_shares(model(given), given.batch, ranks)[0];
      compile(given.inputs, grad(loss, given.store.parameters()))(given.arguments);
    });
  };
  // One exchange counts the examples. Buckets may join the others.
  EXPECT_LE(exchanges(mlp), 1 + 4);
  EXPECT_EQ(exchanges([](SharedBatch& given) {
              const Var w = given.weight({3, 3});
              return Vars{mean(matmul(tanh(matmul(given.examples({3}), w)), transpose(w)))};
            }),
            1 + 1);
  EXPECT_EQ(exchanges([](SharedBatch& given) {
              const Var w = given.weight({3, 3});
              const auto step = [&](const Vars& h, const Vars&) { return Step{{tanh(matmul(h[0], exp(w)))}}; };
              return Vars{mean(scan(step, {given.examples({3})}, {}, {.length = 9}).carry[0])};
            }),
            1 + 1);
}

}  // namespace
}  // namespace tenon::testing
