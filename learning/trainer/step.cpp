#include "learning/trainer/step.hpp"

#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon::train {
namespace {

class OneBatch final : public Step {
 public:
  explicit OneBatch(Function training) : training_(std::move(training)) {}

  std::vector<double> take(std::int64_t step, std::int64_t, Fetch fetch) const override {
    std::vector<double> numbers;
    for (const Tensor& result : training_(arguments(step, fetch(0)))) numbers.push_back(result.item<double>());
    return numbers;
  }
  Vars state() const override { return training_.state(); }
  Function function() const override { return training_; }
  Tensors arguments(std::int64_t step, const Tensors& batch) const override {
    return joined(batch, {Tensor::scalar<std::int64_t>(step)});
  }

 private:
  Function training_;
};

}  // namespace

std::unique_ptr<Step> step_of_one_batch(const Forward& forward, const Var& clock, Learn learn,
                                        const TrainerOptions& options) {
  const Forward whole = over_shares(forward, options.ranks);
  CompileOptions compiling = options.compile;
  compiling.updates = combine({learn(whole.results[0], whole.updates), whole.updates, options.compile.updates});
  return std::make_unique<OneBatch>(compile(joined(whole.inputs, {clock}), whole.results, compiling));
}

Forward over_shares(const Forward& forward, const distributed::Group& ranks) {
  if (ranks.size() == 1) return forward;
  Vars values = forward.results;
  for (const Update& update : forward.updates) values.push_back(update.value);
  // With new inputs, a rule that uses a value from inside the objective is refused. It would see only one rank's share.
  const Vars inputs = placeholders_for(forward.inputs);
  values = distributed::over_shares(substitute(values, forward.inputs, inputs), inputs[0].dim(0), ranks);

  Forward whole{inputs, part_of(values, 0, forward.results.size()), forward.updates};
  for (std::size_t i = 0; i < whole.updates.size(); ++i) whole.updates[i].value = values[whole.results.size() + i];
  return whole;
}

Vars variables_in(const Vars& values) {
  Vars variables;
  for (const NodePtr& node : topological_order(values))
    if (node->op->is<Shared>()) variables.push_back(output_of(node));
  return variables;
}

}  // namespace tenon::train
