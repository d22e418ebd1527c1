// Update rules, schedules, batches, checkpoints and the trainer.
#include "expect.hpp"

namespace released {
namespace {

using namespace tenon::train;

// Where a weight that starts at 1 is after two steps with a gradient of 2.
template <class Options>
double after_two_steps(Updates (*rule)(const Vars&, const Vars&, Options, Location), const Options& options) {
  const Var weight = shared(tensor_of({1}), "weight");
  const Function step = compile({}, {}, {.updates = rule({weight}, {reals({2})}, options, Location::current())});
  step();
  step();
  return weight.value().template item<double>();
}

void update_rules() {
  constexpr double tolerance = 1e-6;
  expect_near(after_two_steps(sgd, SgdOptions{}), 0.996, tolerance);
  expect_near(after_two_steps(sgd, SgdOptions{.lr = 0.1, .momentum = 0.5}), 0.5, tolerance);
  expect_near(after_two_steps(sgd, SgdOptions{.lr = 0.1, .momentum = 0.5, .nesterov = true}), 0.35, tolerance);
  expect_near(after_two_steps(sgd, SgdOptions{.lr = ones({}, f64) / 10, .weight_decay = 1}), 0.43, tolerance);

  // With a constant gradient g, each of Adam's steps is lr * g / (g + epsilon).
  expect_near(after_two_steps(adam, AdamOptions{}), 0.998, tolerance);
  expect_near(after_two_steps(adam, AdamOptions{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.75, .epsilon = 2}), 0.9, tolerance);
  expect_near(after_two_steps(adam, AdamOptions{.lr = 1, .beta1 = 0, .beta2 = 0, .epsilon = 1, .weight_decay = 1}),
              0.25 - 2.25 / 3.25, tolerance);
  expect_near(after_two_steps(adamw, AdamWOptions{}), (1 - 1e-5 - 1e-3) * (1 - 1e-5) - 1e-3, tolerance);
  const AdamWOptions decaying{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.75, .epsilon = 2, .weight_decay = 1};
  expect_near(after_two_steps(adamw, decaying), 0.85 * 0.9 - 0.05, tolerance);

  expect_near(after_two_steps(rmsprop, RmspropOptions{}), 0.9 - 0.01 / std::sqrt(0.0199), tolerance);
  // The mean of the gradients is 1 and then 1.5, and that of their squares 2 and then 3.
  const RmspropOptions centered{
      .lr = 0.1, .alpha = 0.5, .epsilon = 1, .weight_decay = 0, .momentum = 0.5, .centered = true};
  expect_near(after_two_steps(rmsprop, centered), 0.9 - 0.1 * (0.5 + 2 / (std::sqrt(0.75) + 1)), tolerance);

  const Vars weights{shared(tensor_of({1})), shared(tensor_of({1})), shared(tensor_of({1})), shared(tensor_of({1}))};
  const Vars slope{reals({2})};
  const Updates all = combine(
      {sgd({weights[0]}, slope), adam({weights[1]}, slope), adamw({weights[2]}, slope), rmsprop({weights[3]}, slope)});
  compile({}, {}, {.updates = all})();
  expect_values(stack(weights), {0.998, 0.999, 0.99899, 0.9}, tolerance);
}

void clipping_and_schedules() {
  const Vars gradients{reals({3}), reals({-4})};
  expect_values(stack(clip_by_norm(gradients, 1)), {0.6, -0.8}, 1e-6);
  expect_values(stack(clip_by_value(gradients, 3.5)), {3, -3.5});

  const auto at = [](std::int64_t step) {
    return Clock{.step = constant(Tensor::scalar<std::int64_t>(step)), .steps = 12};
  };
  expect_values(cosine_decay(at(4)), {0.75});
  expect_values(linear_decay(at(3)), {0.75});
  const DecayOptions options{.warmup = 4, .end = 0.5};
  expect_values(stack({linear_decay(at(1), options), linear_decay(at(8), options), cosine_decay(at(12), options)}),
                {0.5, 0.75, 0.5});
  expect_values(step_decay(at(7), 3, 0.5), {0.25});
}

void batches() {
  const Tensor counting = eval(arange(5));
  const Batches in_order({counting}, BatchOptions{.size = 2, .shuffle = false});
  expect(in_order.per_epoch() == 3 && Batches({counting}).per_epoch() == 1);
  expect_values(in_order.at(2)[0], {4});
  Batches::Iterator position = in_order.begin();
  expect_values((*position)[0], {0, 1});
  ++position;
  expect(position != in_order.end() && position == in_order.begin());
  expect_values(in_order.state(), {1});

  const auto epoch_of = [](const Batches& source) {
    Numbers order;
    for (const Tensors& batch : source)
      for (const double example : batch[0].to_vector<double>()) order.push_back(example);
    return order;
  };
  const Tensor many = eval(arange(50));
  const Batches shuffled({many}, {.size = 8, .seed = 1});
  const Numbers first = epoch_of(shuffled);
  expect(std::ranges::is_permutation(first, many.to_vector<double>()) && epoch_of(shuffled) != first);
  expect(epoch_of(Batches({many}, {.size = 8, .seed = 1})) == first);
  expect(epoch_of(Batches({many}, {.size = 8, .seed = 2})) != first);
}

void checkpoints() {
  const Vars state{shared(tensor_of({1}), "twin"), shared(tensor_of({2}), "twin"), shared(tensor_of({3}))};
  save_checkpoint("state.safetensors", state);
  for (const Var& variable : state) variable.set_value(tensor_of({0}));
  expect_throws<FileError>([&] { load_checkpoint("state.safetensors", {state[0]}); });
  expect_values(stack(state), {0, 0, 0});
  load_checkpoint("state.safetensors", state);
  expect_values(stack(state), {1, 2, 3});
}

// Fits y = 3 x.
struct Line {
  Var slope = shared(Tensor::scalar<double>(0), "slope");
  Tensors data{tensor_of({1, -1, 0.5, 2, -2}), tensor_of({3, -3, 1.5, 6, -6})};

  Trainer trainer(const TrainerOptions& options) const {
    const Objective objective = [&](const Vars& batch, const nn::Mode&) {
      return Vars{nn::mse(batch[0] * slope, batch[1]), mean(batch[0]).named("middle")};
    };
    const UpdateRule rule = [&](const Var& loss, const Clock& clock) {
      return sgd({slope}, grad(loss, {slope}), {.lr = 0.1 * step_decay(clock, clock.steps, 0.5)});
    };
    return {objective, rule, data, options};
  }
};

void stepping_a_trainer() {
  const Line line;
  const Var steps = shared(Tensor::scalar<double>(0), "steps");
  Trainer trainer = line.trainer({.batch_size = 2, .shuffle = false, .compile = {.updates = {{steps, steps + 1}}}});
  expect_values(trainer.arguments()[0], {1, -1});
  const Metrics first = trainer.step();
  expect(first.size() == 2);
  expect_near(first.at("loss"), 9);
  expect_values(line.slope, {0.6});
  expect_values(steps, {1});
  expect_near(trainer.evaluate(line.data).at("middle"), 0.1);
  expect(trainer.history().losses == Numbers{first.at("loss")});

  trainer.save("step.safetensors");
  expect_values(trainer.function()(trainer.arguments())[0], {2.4 * 2.4 * 2.125});
  trainer.load("step.safetensors");
  expect_values(line.slope, {0.6});
}

void fitting() {
  const Line line, resumed;
  const TrainerOptions options{.epochs = 20,
                               .batch_size = 2,
                               .seed = 3,
                               .validation = line.data,
                               .checkpoint = "run.safetensors",
                               .quiet = true};
  const History part = line.trainer(options).fit([](const History& so_far) { return so_far.training.size() < 2; });
  expect(part.steps_per_epoch == 3 && part.losses.size() == 6);

  const History whole = resumed.trainer(options).fit();
  expect(whole.losses.size() == 60 && whole.training.size() == 20 && whole.validation.size() == 20);
  expect(std::ranges::equal(part.losses, std::span(whole.losses).first(6)));
  expect_near(whole.validation.back().at("loss"), 0, 1e-6);
  expect_values(resumed.slope, {3}, 1e-4);
  save_loss_curve("loss.svg", whole);
  expect_mentions(contents_of("loss.svg"), "<svg");
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {update_rules, clipping_and_schedules, batches, checkpoints, stepping_a_trainer, fitting});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
