// From a user's graph to one closed body, from inputs and state to outputs and updates.
#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/default_floats.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

void check_inputs(const Vars& inputs) {
  ValueMap<bool> listed;
  for (const Var& input : inputs) {
    if (made_by<Input>(input) == nullptr)
      fail<GraphError>("{} is not an input; `replace` can put one in its place", describe(input));
    if (std::exchange(listed[input], true)) fail<GraphError>("the input {} is listed twice", describe(input));
  }
}

Updates checked(Updates updates) {
  ValueMap<bool> listed;
  for (auto& [target, value] : updates) {
    if (made_by<Shared>(target) == nullptr)
      fail<GraphError>("{} is not a shared variable, so it cannot be updated", describe(target));
    if (variable_of(target).is_frozen)
      fail<GraphError>("{} is frozen, so it cannot be updated; take the store's parameters() after freezing",
                       describe(target));
    if (std::exchange(listed[target], true)) fail<GraphError>("{} is updated twice", describe(target));
    if (is_weak(value) && common_dtype({target, value}) == target.dtype()) value = as_dtype(value, target.dtype());
    require_type(value, type_of(target), "the update of " + describe(target));
  }
  return updates;
}

// The shared variables that `values` use. Every input that they use must be listed.
Vars state_of(const Vars& values, const Vars& inputs) {
  ValueMap<bool> listed;
  listed.fill(inputs, true);
  Vars state;
  topological_order(values, [&](const Var& value) {
    if (made_by<Input>(value) != nullptr && !listed[value])
      fail<GraphError>("the graph needs {}, which is not among the inputs", describe(value));
    if (made_by<Shared>(value) != nullptr && !std::exchange(listed[value], true)) state.push_back(value);
    return false;
  });
  return state;
}

CompileOptions suited_to_device(CompileOptions options) {
  // cuBLAS takes no epilogue of ours.
  if (options.device != Device::cpu()) options.disable.emplace_back("fuse-epilogue");
  return options;
}

}  // namespace

Compiled::Compiled(const Vars& inputs, const Vars& outputs, const CompileOptions& options)
    : graph_{inputs, outputs, checked(options.updates)},
      options_(suited_to_device(options)),
      backend_(backend_for(options.device, options.tf32, options.machine_code)),
      stopwatch_(backend_),
      pipeline_(options_, transforms, [this](const Body& body) { return stopwatch_.seconds(body); }) {
  check_inputs(inputs);
  options_.updates.clear();
  Vars used = outputs;
  ValueMap<Var> next;
  for (const auto& [target, value] : graph_.updates) {
    used.insert(used.end(), {target, value});
    next[target] = value;
  }
  state_ = state_of(used, inputs);

  Body body{inputs, {}};
  std::vector<std::size_t> updated;
  Vars results = outputs;
  const auto add_variable = [&](const Var& variable, bool is_updated) {
    Variable& storage = variable_of(variable);
    if (is_updated) {
      updated.push_back(body.parameters.size());
    } else {
      kept_forms_.add({&storage.value, &storage.version});
    }
    claims_.push_back({&storage, is_updated ? FairMutex::Use::write : FairMutex::Use::read});
    claims_to_move_.push_back({&storage, FairMutex::Use::write});
    body.parameters.push_back(placeholder(type_of(variable), variable.name()));
  };
  for (const Var& variable : state_) {
    if (variable_of(variable).generator && !is_set(next[variable])) next[variable] = variable + arange(2);
    if (is_set(next[variable])) results.push_back(next[variable]);
    add_variable(variable, is_set(next[variable]));
  }
  results = with_defaults_widened(results);
  communicators_ = communicators_in(results);
  if (uses_a_group()) {
    results = with_chained_exchanges(results, transforms);
    add_variable(state_.emplace_back(shared(Tensor::zeros({}, i64), "exchanges", {nullptr, 0})), true);
  }
  body.results = unfused(results, state_, part_of(body.parameters, inputs.size()));
  claims_ = VariableLock::in_locking_order(std::move(claims_));
  claims_to_move_ = VariableLock::in_locking_order(std::move(claims_to_move_));
  plans_ =
      std::make_unique<Plans>(inputs, std::move(body), std::move(updated), pipeline_, backend_, options_.check_finite);
}

void Compiled::require_no_group(std::string_view holder) const {
  if (uses_a_group())
    fail<GraphError>(
        "{} cannot hold a group of ranks, but the function uses one through all_reduce, broadcast or over_shares; "
        "compile one without them",
        holder);
}

Tensors Compiled::with_state(std::span<const Tensor> arguments) const {
  Tensors all;
  for (const Tensor& argument : arguments) all.push_back(argument.to(Device::cpu()));
  return joined(all, snapshot_of(state_));
}

std::vector<std::string> Compiled::result_names() const {
  std::vector<std::string> names;
  for (const Var& output : graph_.outputs)
    names.push_back(output.name().empty() ? fmt::format("output {}", names.size()) : describe(output));
  for (const std::size_t parameter : plans_->updated())
    names.push_back("the update of " + describe(state_[parameter - graph_.inputs.size()]));
  return names;
}

}  // namespace tenon
