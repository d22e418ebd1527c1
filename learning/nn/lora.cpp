// LoRA's adapters: choosing, making and merging them. low_rank.hpp puts them into a graph.
#include <tenon/lora.hpp>

#include <cmath>

#include "core/lazy_copy.hpp"
#include "graph/traverse.hpp"
#include "learning/nn/assign.hpp"
#include "learning/nn/low_rank.hpp"
#include "learning/nn/parts.hpp"
#include "ops/tracing.hpp"

namespace tenon::nn {
namespace {

std::string layer_of(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

bool picks(const std::string& target, const std::string& name) {
  const auto ends_with_target = [&](const std::string& path) { return ('.' + path).ends_with('.' + target); };
  return ends_with_target(name) || ends_with_target(layer_of(name));
}

// A tied weight is listed once, under the first of its names that is picked.
NamedVariables picked_weights(const Store& store, const std::vector<std::string>& targets) {
  if (targets.empty()) fail<GraphError>("no target is given");
  NamedVariables matrices = store.variables(), picked;
  std::erase_if(matrices,
                [](const auto& named) { return named.second.rank() < 2 || !variable_of(named.second).is_weight; });
  for (const std::string& target : targets)
    if (std::ranges::none_of(matrices, [&](const auto& named) { return picks(target, named.first); }))
      fail<GraphError>("the target \"{}\" is not the end of the name of a matrix or a filter, nor of its layer",
                       target);
  ValueMap<bool> seen;
  for (const auto& named : matrices) {
    const auto is_picked = [&](const std::string& target) { return picks(target, named.first); };
    if (std::ranges::any_of(targets, is_picked) && !std::exchange(seen[named.second], true)) picked.insert(named);
  }
  return picked;
}

}  // namespace

struct LoRA::Contents {
  Store adapters;
  double dropout;
  Var scale;  // A variable, so that merging can switch the adapters off in functions that have been compiled.
  LowRankChanges changes = {};

  void require_unmerged() const {
    if (scale.value().item<double>() == 0) fail<GraphError>("the adapters have been merged; use the model alone");
  }
};

LoRA::LoRA(const Store& store, const std::vector<std::string>& targets, LoRAOptions options, Location where) {
  const Site site("LoRA", where);
  require_positive({{"rank", options.rank}});
  require_probability(options.dropout, "dropout");
  if (!(options.alpha > 0 && options.alpha < infinity))
    fail<Error>("alpha must be positive and finite, but is {}", options.alpha);
  const Tensor scale = Tensor::full({}, options.alpha / static_cast<double>(options.rank), store.dtype());
  Contents made{Store(0, store.dtype()), options.dropout, shared(scale, "lora.scale")};
  for (const auto& [name, weight] : picked_weights(store, targets)) {
    const Store part = made.adapters[name.ends_with(".weight") ? layer_of(name) : name];
    const Shape of_down = with_item(weight.shape(), 0, options.rank), of_up{weight.dim(0), options.rank};
    const double bound = 1 / std::sqrt(element_count(part_of(weight.shape(), 1)));
    const Var down = part.parameter("lora_A.weight", symmetric_uniform(store.rng(), of_down, bound));
    // A filter's B is itself a filter, of one tap.
    const Var up = part.parameter("lora_B.weight", zeros(joined(of_up, Shape(of_down.size() - 2, 1))));
    made.changes.emplace_back(weight, LowRank{down, made.scale * reshaped(up, of_up), 0, name});
  }
  contents_ = std::make_shared<const Contents>(std::move(made));
  store.freeze();
}

const LoRA::Contents& LoRA::contents() const {
  if (!contents_) fail<GraphError>("the LoRA is empty: it was moved from");
  return *contents_;
}

Store LoRA::adapters() const { return contents().adapters; }

Var LoRA::operator()(Operand output, const Mode& mode) const { return (*this)(Vars{*output}, mode, output.where())[0]; }

Vars LoRA::operator()(const Vars& outputs, const Mode& mode, Location where) const {
  const Site site("LoRA", where);
  contents().require_unmerged();
  // What layers have asked for, such as batch norm's statistics, must follow the adapted values too.
  const Updates updates = InControlFlow::now() ? Updates() : mode.updates_so_far();
  Vars roots = outputs;
  for (const Update& update : updates) roots.push_back(update.value);
  if (std::ranges::count(topological_order(roots), node_of(contents().scale)) > 0)
    fail<GraphError>("the graph has these adapters already; add them once, to all of the model's results together");

  const auto thin_out = [&](const Var& x) { return dropout(x, contents().dropout, mode); };
  const Vars adapted = with_changes(roots, contents().changes, thin_out);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Var& value = adapted[outputs.size() + i];
    if (!value.is(updates[i].value)) mode.update(updates[i].target, [&](const Var&) { return value; });
  }
  return part_of(adapted, 0, outputs.size());
}

void LoRA::merge(Location where) const {
  const Site site("merge", where);
  contents().require_unmerged();
  Vars variables{contents().scale};
  Tensors values{Tensor::zeros({}, contents().scale.dtype())};
  for (const auto& [weight, change] : contents().changes) {
    variables.push_back(weight);
    values.push_back(lazy_copy(as_dense(eval(weight + change.in_full()))));
  }
  set_together(variables, values);
}

}  // namespace tenon::nn
