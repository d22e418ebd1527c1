// From a user's graph to plans.
#include <chrono>

#include "autodiff/transforms.hpp"
#include "core/log.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/default_floats.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/arguments.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

constexpr std::size_t most_plans_kept = 32;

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

Array description_of(DType dtype, const Extents& shape, const Extents& strides) {
  return {dtype, shape, strides, nullptr, nullptr};
}

CompileOptions suited_to_device(CompileOptions options) {
  // cuBLAS takes no epilogue of ours.
  if (options.device != Device::cpu()) options.disable.emplace_back("fuse-epilogue");
  return options;
}

bool is_on_gpu_of(const Backend& backend, const Tensor& argument) {
  return backend.is_gpu() && argument.device() == backend.device();
}

}  // namespace

Compiled::Compiled(const Vars& inputs, const Vars& outputs, const CompileOptions& options)
    : graph_{inputs, outputs, checked(options.updates)},
      options_(suited_to_device(options)),
      body_{inputs, {}},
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

  Vars results = outputs;
  for (const Var& variable : state_) {
    Variable& storage = variable_of(variable);
    if (storage.generator && !is_set(next[variable])) next[variable] = variable + arange(2);
    if (is_set(next[variable])) {
      updated_.push_back(body_.parameters.size());
      results.push_back(next[variable]);
    }
    claims_.push_back({&storage, is_set(next[variable]) ? FairMutex::Use::write : FairMutex::Use::read});
    claims_to_move_.push_back({&storage, FairMutex::Use::write});
    body_.parameters.push_back(placeholder(type_of(variable), variable.name()));
  }
  body_.results = unfused(with_defaults_widened(results), state_, part_of(body_.parameters, inputs.size()));
  claims_ = VariableLock::in_locking_order(std::move(claims_));
  claims_to_move_ = VariableLock::in_locking_order(std::move(claims_to_move_));
}

Body Compiled::bound_for(std::span<const Tensor> arguments) const {
  return bind_extents(body_, match_arguments(graph_.inputs, arguments));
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
  for (const std::size_t parameter : updated_)
    names.push_back("the update of " + describe(state_[parameter - graph_.inputs.size()]));
  return names;
}

Plan Compiled::make_plan(std::span<const Tensor> arguments) const {
  const TrapsOff traps_off;
  const auto start = std::chrono::steady_clock::now();
  Plan plan;
  Body bound = bound_for(arguments);
  if (options_.check_finite) plan.unfused = bound;
  const auto keep_unfused = [&](std::string_view pass, const Body& after) {
    if (plan.unfused && !pipeline_.is_final(pass)) plan.unfused = after;
  };
  const Body body = pipeline_.run(std::move(bound), {.after_pass = keep_unfused});
  verify(body);
  std::vector<Extents> strides;
  std::vector<std::size_t> on_host;
  for (const Tensor& argument : arguments) {
    plan.on_gpu.push_back(is_on_gpu_of(backend_, argument));
    if (!plan.on_gpu.back()) on_host.push_back(strides.size());
    plan.arguments.push_back(description_of(argument.dtype(), argument.shape(), argument.strides()));
    strides.push_back(argument.strides());
  }
  for (const Var& variable : state_) strides.push_back(dense_strides(extents_of(variable.shape())));
  for (const Var& result : part_of(body.results, 0, body.results.size() - updated_.size())) {
    const Extents shape = extents_of(result.shape());
    plan.results.push_back(description_of(result.dtype(), shape, dense_strides(shape)));
  }
  plan.program = plan_program(body, strides, backend_, updated_, on_host);
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  log(LogLevel::info,
      fmt::format("planned {} kernels and {} bytes of workspace, {} of them live at once, in {:.2f} ms",
                  plan.program.kernel_count, plan.program.workspace_bytes + plan.program.device_workspace_bytes,
                  plan.program.live_bytes, taken.count()));
  return plan;
}

bool Plan::fits(std::span<const Tensor> given, const Backend& backend) const {
  const auto is_alike = [](const Array& planned, const Tensor& argument) {
    const auto& array = Access::array(argument);
    return array && array->dtype == planned.dtype && array->shape == planned.shape && array->strides == planned.strides;
  };
  const auto is_there = [&](bool planned, const Tensor& argument) {
    return planned == is_on_gpu_of(backend, argument);
  };
  return std::ranges::equal(arguments, given, is_alike) &&
         (!backend.is_gpu() || std::ranges::equal(on_gpu, given, is_there));
}

std::shared_ptr<const Plan> Compiled::plan_for(std::span<const Tensor> arguments) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(plans_, [&](const auto& plan) { return plan->fits(arguments, backend_); });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    return plans_.front();
  }
  // Other calls go on meanwhile. At worst, two make the same plan.
  lock.unlock();
  auto plan = std::make_shared<const Plan>(make_plan(arguments));
  lock.lock();
  plans_.push_front(plan);
  if (plans_.size() > most_plans_kept) plans_.pop_back();
  return plan;
}

}  // namespace tenon
