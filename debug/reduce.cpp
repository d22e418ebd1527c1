// Tries smaller and smaller graphs and data, and keeps each one for which the same rule is to blame.
#include <tenon/debug.hpp>

#include <cmath>

#include "autodiff/transforms.hpp"
#include "debug/bisect.hpp"
#include "debug/stages.hpp"
#include "graph/evaluator.hpp"
#include "ops/build.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

// Large graphs are slow to blur, and the small ones that follow will show up any false alarm.
constexpr std::int64_t most_nodes_judged_thoroughly = 40;
constexpr int hasty_blurs = 3;

// Every value of a run, and what each body was first and last given.
class Recording final : public Evaluator {
 public:
  void enter(const Body& body, Tensors& arguments) override {
    values.set(body.parameters, arguments);
    if (std::ranges::count(visits, &body, &Visit::body) < 2) visits.push_back({&body, {}});
    std::find_if(visits.rbegin(), visits.rend(), [&](const Visit& visit) { return visit.body == &body; })->arguments =
        arguments;
  }
  Tensors run(const Node& node, const Tensors& operands) override {
    Tensors results = reference_results(node, operands);
    values.set(node, results);
    return results;
  }

  struct Visit {
    const Body* body;
    Tensors arguments;
  };
  ValueMap<Tensor> values;
  std::vector<Visit> visits;
};

// One extent in place of another, wherever it stands.
struct Resizing {
  std::int64_t from, to;

  void operator()(auto*) const {}
  void operator()(Dim* dim) const { *dim = *dim == from ? to : *dim; }
  void operator()(Shape* shape) const {
    for (Dim& dim : *shape) (*this)(&dim);
  }
  void operator()(Scalar* scalar) const {
    std::visit([&](auto& value) { (*this)(&value); }, *scalar);
  }
  void operator()(Tensor* tensor) const {
    for (int axis = 0; axis < std::ssize(tensor->shape()); ++axis)
      if (at(tensor->shape(), axis) == from) *tensor = tensor->slice(axis, 0, to).clone();
  }
  void operator()(Body* body) const {
    *body = with_ops(*body, [&](const OpPtr& op) {
      const std::shared_ptr<Op> changed = op->clone();
      for (const Field& field : changed->fields()) std::visit(*this, field.value);
      return changed;
    });
  }
};

Tensor mapped(const Tensor& tensor, FunctionRef<double(double)> change) {
  const Tensor wide = tensor.astype(f64);
  for (double& element : wide.data<double>()) element = change(element);
  return wide.astype(tensor.dtype());
}

class Reducer {
 public:
  Reducer(Compiled& compiled, Trial trial, Firing culprit)
      : compiled_(compiled), options_(compiled.options()), trial_(std::move(trial)), culprit_(std::move(culprit)) {}

  Reproducer run() {
    record();
    while (keep_one_result() || stop_earlier() || enter_a_body() || start_later() || skip_a_node()) record();
    while (shrink_an_extent()) {
    }
    round_data();
    drop_from(&CompileOptions::rules);
    drop_from(&CompileOptions::passes);
    return {{trial_.body.parameters, trial_.body.results}, trial_.arguments, options_, culprit_};
  }

 private:
  void record() {
    Recording recording;
    recording.evaluate(trial_.body, trial_.arguments);
    values_ = std::move(recording.values);
    inner_.clear();
    for (const auto& [body, arguments] : std::span(recording.visits).subspan(1)) inner_.push_back({*body, arguments});
  }

  std::optional<Firing> culprit_of(const Trial& trial, const CompileOptions& options) {
    const int blurs = count_nodes(trial.body) > most_nodes_judged_thoroughly ? hasty_blurs : thorough_blurs;
    try {
      const Pipeline pipeline(options, transforms,
                              [&](const Body& body) { return compiled_.stopwatch().seconds(body); });
      std::optional<Firing> found = find_culprit(trial, pipeline, compiled_.backend(), blurs);
      return found && found->rule == culprit_.rule ? found : std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  bool adopt(Trial trial) {
    const std::optional<Firing> found = culprit_of(trial, options_);
    if (found) std::tie(trial_, culprit_) = std::pair(std::move(trial), *found);
    return found.has_value();
  }

  // These results, with the values in `cut` fed in as they were computed.
  Trial trial_of(const Vars& results, const Vars& cut = {}) {
    Vars stand_ins;
    for (const Var& value : cut) values_[stand_ins.emplace_back(placeholder(type_of(value)))] = values_[value];
    Trial trial{{{}, substitute(results, cut, stand_ins)}, {}};
    for (const NodePtr& node : topological_order(trial.body.results))
      if (node->op->is<Input>()) trial.body.parameters.push_back(output_of(node));
    trial.arguments = values_[trial.body.parameters];
    return trial;
  }

  bool adopt_if_smaller(Trial trial) {
    return count_nodes(trial.body) < count_nodes(trial_.body) && adopt(std::move(trial));
  }

  bool keep_one_result() {
    const Vars results = trial_.body.results;
    if (results.size() > 1 &&
        std::ranges::any_of(results, [&](const Var& result) { return adopt(trial_of({result})); }))
      return true;
    return adopt_if_smaller(trial_of(results));
  }

  // Ends at the first node that shows the fault.
  bool stop_earlier() {
    const Nodes order = topological_order(trial_.body.results);
    const auto loose_ends = [&](std::int64_t count) {
      ValueMap<bool> is_read;
      Vars ends;
      for (auto node = order.rend() - count; node != order.rend(); ++node) {
        is_read.fill((*node)->operands, true);
        for (const Var& output : (*node)->operands.empty() ? Vars() : outputs_of(*node))
          if (!is_read[output]) ends.push_back(output);
      }
      return ends;
    };
    const std::int64_t count = first_bad(0, std::ssize(order), [&](std::int64_t i) {
      return culprit_of(trial_of(loose_ends(i)), options_).has_value();
    });
    return adopt_if_smaller(trial_of(loose_ends(count)));
  }

  bool enter_a_body() {
    return std::ranges::any_of(inner_, [&](const Trial& inner) { return adopt_if_smaller(inner); });
  }

  // Feeds in everything at some distance from the results, or else any one value.
  bool start_later() {
    const Vars results = trial_.body.results;
    ValueMap<bool> seen;
    Vars all;
    for (Vars level = results; !level.empty();) {
      Vars next;
      for (const Var& value : level)
        for (const Var& operand : operands_of(value))
          if (!operands_of(operand).empty() && !std::exchange(seen[operand], true)) next.push_back(operand);
      if (!next.empty() && adopt_if_smaller(trial_of(results, next))) return true;
      all = joined(all, level = next);
    }
    return std::ranges::any_of(all, [&](const Var& value) { return adopt_if_smaller(trial_of(results, {value})); });
  }

  // Puts an operand in place of its user.
  bool skip_a_node() {
    const Vars results = trial_.body.results;
    for (const NodePtr& node : topological_order(results))
      for (const Var& operand : node->operands)
        if (type_of(operand) == node->types[0] &&
            adopt_if_smaller(trial_of(substitute(results, {output_of(node)}, {operand}))))
          return true;
    return false;
  }

  bool resize(const Resizing& resizing) {
    Trial trial = trial_;
    try {
      resizing(&trial.body);
    } catch (const Error&) {
      return false;
    }
    for (Tensor& argument : trial.arguments) resizing(&argument);
    if (adopt(trial)) return true;
    // Integers may be positions along that extent.
    for (Tensor& argument : trial.arguments)
      if (is_integer(argument.dtype()))
        argument = mapped(argument, [&](double x) { return std::fmod(x, static_cast<double>(resizing.to)); });
    return std::ranges::any_of(trial.arguments, is_integer, &Tensor::dtype) && adopt(trial);
  }

  bool shrink_an_extent() {
    std::set<std::int64_t, std::greater<>> extents;
    for (const Tensor& argument : trial_.arguments) extents.insert(argument.shape().begin(), argument.shape().end());
    for (const std::int64_t extent : extents)
      for (const std::int64_t smaller : std::set<std::int64_t>{1, 2, 3, extent / 2})
        if (smaller > 0 && smaller < extent && resize({extent, smaller})) return true;
    return false;
  }

  void round_data() {
    for (std::size_t i = 0; i < trial_.arguments.size(); ++i)
      for (const double unit : {1.0, 4.0, 64.0}) {
        Trial trial = trial_;
        Tensor& argument = trial.arguments[i];
        if (!is_float(argument.dtype())) break;
        argument = mapped(argument, [&](double x) { return std::round(x * unit) / unit; });
        if (adopt(trial)) break;
      }
  }

  template <class Item>
  void drop_from(std::vector<Item> CompileOptions::* list) {
    for (std::ptrdiff_t i = std::ssize(options_.*list); i-- > 0;) {
      CompileOptions fewer = options_;
      const auto item = (fewer.*list).begin() + i;
      std::erase(fewer.disable, item->name);
      (fewer.*list).erase(item);
      if (const std::optional<Firing> found = culprit_of(trial_, fewer))
        std::tie(options_, culprit_) = std::pair(fewer, *found);
    }
  }

  Compiled& compiled_;
  CompileOptions options_;
  Trial trial_;
  Firing culprit_;
  ValueMap<Tensor> values_;
  std::vector<Trial> inner_;
};

}  // namespace

std::optional<Reproducer> reduce(const Function& function, const Tensors& arguments) {
  const TrapsOff traps_off;
  compiled_of(function).require_no_group("a reproducer");
  const std::optional<Firing> culprit = bisect(function, arguments);
  if (!culprit) return std::nullopt;
  Compiled& compiled = compiled_of(function);
  Trial trial{compiled.bound_for(arguments), compiled.with_state(arguments)};
  if (compiled.plan_for(arguments)->class_key && !find_culprit(trial, compiled.pipeline(), compiled.backend()))
    fail<Error>("reduce: a reproducer has numbers for extents, but the fault in {} {} shows only while they have names",
                culprit->pass, culprit->rule);
  return Reducer(compiled, std::move(trial), *culprit).run();
}

}  // namespace tenon
