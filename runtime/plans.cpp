#include "runtime/plans.hpp"

#include <chrono>

#include "core/float_mode.hpp"
#include "core/log.hpp"
#include "core/strides.hpp"
#include "ops/build.hpp"
#include "runtime/arguments.hpp"

namespace tenon {
namespace {

constexpr std::size_t most_classes_kept = 128, most_plans_kept = 32;

Array description_of(DType dtype, Extents shape, Extents strides) {
  return {dtype, std::move(shape), std::move(strides), nullptr, nullptr};
}

bool is_on_gpu_of(const Backend& backend, const Tensor& argument) {
  return backend.is_gpu() && argument.device() == backend.device();
}

// Null if there is none. What is found moves to the front.
template <class Entry>
const Entry* latest_such(std::list<Entry>& entries, const auto& is_wanted) {
  const auto found = std::ranges::find_if(entries, is_wanted);
  if (found == entries.end()) return nullptr;
  entries.splice(entries.begin(), entries, found);
  return &entries.front();
}

template <class Entry>
void keep(std::list<Entry>& entries, Entry entry, std::size_t most) {
  entries.push_front(std::move(entry));
  if (entries.size() > most) entries.pop_back();
}

}  // namespace

Plans::Plans(Vars inputs, Body body, std::vector<std::size_t> updated, const Pipeline& pipeline, const Backend& backend,
             bool keeps_unfused)
    : inputs_(std::move(inputs)),
      body_(std::move(body)),
      updated_(std::move(updated)),
      pipeline_(pipeline),
      backend_(backend),
      keeps_unfused_(keeps_unfused),
      signature_(inputs_, body_) {}

Body Plans::bound_for(std::span<const Tensor> arguments) const {
  return bind_extents(body_, match_arguments(inputs_, arguments));
}

Subject Plans::subject_for(std::span<const Tensor> arguments) {
  Subject alone{bound_for(arguments)};
  if (!signature_.has_names() || pipeline_.needs_numbers()) return alone;
  try {
    const std::shared_ptr<const Plan> plan = plan_for(arguments);
    alone.memory = plan->memory;
    if (!plan->class_key) return alone;
    const Sizes sizes = plan->program.sizes();
    return {body_, signature_.meanings_in(*plan->class_key), {sizes.begin(), sizes.end()}, plan->memory};
  } catch (const LimitError&) {
    return alone;  // The passes can be watched all the same.
  }
}

std::vector<std::size_t> Plans::on_host(std::span<const Tensor> arguments) const {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < arguments.size(); ++i)
    if (!is_on_gpu_of(backend_, arguments[i])) positions.push_back(i);
  return positions;
}

Plans::Planned Plans::planned(const Body& given, FunctionRef<Body(const Watch&)> optimise, std::vector<Shape> strides,
                              std::span<const Tensor> arguments) const {
  const auto start = std::chrono::steady_clock::now();
  Planned made;
  if (keeps_unfused_) made.unfused = given;
  const Body body = optimise({.after_pass = [&](std::string_view pass, const Body& after) {
    if (made.unfused && !pipeline_.is_final(pass)) made.unfused = after;
  }});
  verify(body);
  for (const Var& variable : part_of(body.parameters, arguments.size()))
    strides.push_back(View::dense(variable.shape()).strides);
  made.blueprint = plan_body(body, strides, backend_, {updated_, true}, on_host(arguments));
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  const WorkspacePlan &host = made.blueprint->workspace, &device = made.blueprint->device_workspace;
  log(LogLevel::info, fmt::format("planned {} steps and {} bytes of workspace, {} of them live at once, in {:.2f} ms",
                                  made.blueprint->steps.size(), host.typical_bytes() + device.typical_bytes(),
                                  host.live_bytes() + device.live_bytes(), taken.count()));
  return made;
}

// Here and below, other calls go on meanwhile. At worst, two make the same thing.
Body Plans::general_body() {
  std::unique_lock lock(mutex_);
  if (general_) return *general_;
  lock.unlock();
  Body general = pipeline_.run_without_sizes(body_);
  lock.lock();
  general_ = general;
  return general;
}

Plans::Planned Plans::plan_class(const Extents& key, std::span<const Tensor> arguments, Memory memory) {
  const Meanings meanings = signature_.meanings_in(key);
  const Body as_written = with_meanings(body_, meanings), general = with_meanings(general_body(), meanings);
  const auto optimise = [&](const Watch& watch) { return pipeline_.run_for_class(general, watch, memory); };
  Planned made = planned(general, optimise, signature_.strides_in(key), arguments);
  made.conditions.add(as_written);
  made.conditions.add(made.blueprint->body);
  return made;
}

std::shared_ptr<const Plans::Planned> Plans::planned_class(const Extents& key, std::span<const Tensor> arguments,
                                                           Memory memory) {
  std::unique_lock lock(mutex_);
  const auto is_same = [&](const OfClass& known) { return known.key == key && known.memory == memory; };
  if (const OfClass* known = latest_such(classes_, is_same)) return known->planned;
  lock.unlock();
  auto made = std::make_shared<Planned>();
  try {
    *made = plan_class(key, arguments, memory);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    log(LogLevel::info, fmt::format("each size of a class is planned alone, since {}", error.what()));
  }
  lock.lock();
  keep(classes_, OfClass{key, memory, made}, most_classes_kept);
  return made;
}

// Nothing if these sizes must be planned alone. That then gives any error, with numbers in it.
std::optional<Plan> Plans::plan_by_class(std::span<const Tensor> arguments, Memory memory) {
  if (!signature_.has_names() || pipeline_.needs_numbers()) return std::nullopt;
  auto [key, sizes] = signature_.classify(arguments);
  key.push_back(memory_limit());
  if (backend_.is_gpu())
    for (const Tensor& argument : arguments) key.push_back(is_on_gpu_of(backend_, argument) ? 1 : 0);
  const std::shared_ptr<const Planned> of_class = planned_class(key, arguments, memory);
  if (!of_class->blueprint || !of_class->conditions.hold(sizes)) return std::nullopt;
  Plan plan{Program(of_class->blueprint, sizes), {}, std::move(key), memory};
  if (const std::optional<Body>& unfused = of_class->unfused) plan.unfused = with_sizes(*unfused, sizes);
  return plan;
}

Plan Plans::plan_alone(std::span<const Tensor> arguments, Memory memory) const {
  const Body bound = bound_for(arguments);
  const auto optimise = [&](const Watch& watch) { return pipeline_.run(bound, watch, memory); };
  Planned alone = planned(bound, optimise, strides_of({arguments.begin(), arguments.end()}), arguments);
  return {Program(alone.blueprint), std::move(alone.unfused), {}, memory};
}

// A class's plan may need more than one that is made for these very sizes.
Plan Plans::first_that_fits(std::span<const Tensor> arguments) {
  for (const Memory memory : {Memory::traded_for_time, Memory::saved}) {
    try {
      if (std::optional<Plan> plan = plan_by_class(arguments, memory)) return std::move(*plan);
      if (memory == Memory::traded_for_time) return plan_alone(arguments, memory);
    } catch (const LimitError&) {
      continue;
    }
  }
  return plan_alone(arguments, Memory::saved);
}

std::shared_ptr<Plan> Plans::make_plan(std::span<const Tensor> arguments) {
  auto plan = std::make_shared<Plan>(first_that_fits(arguments));
  plan->arguments.reserve(arguments.size());
  for (const Tensor& argument : arguments) {
    plan->on_gpu.push_back(is_on_gpu_of(backend_, argument));
    plan->arguments.push_back(description_of(argument.dtype(), argument.shape(), argument.strides()));
  }
  const Vars& results = plan->program.blueprint().body.results;
  plan->results.reserve(results.size() - updated_.size());
  for (const Var& result : std::span(results).first(results.size() - updated_.size())) {
    const Extents shape = extents_at(result.shape(), plan->program.sizes());
    plan->results.push_back(description_of(result.dtype(), shape, dense_strides(shape)));
  }
  return plan;
}

bool Plans::fits(const Plan& plan, std::span<const Tensor> arguments) const {
  const auto is_alike = [](const Array& planned, const Tensor& argument) {
    const auto& array = Access::array(argument);
    return array && array->dtype == planned.dtype && array->shape == planned.shape && array->strides == planned.strides;
  };
  const auto is_there = [&](bool planned, const Tensor& argument) {
    return planned == is_on_gpu_of(backend_, argument);
  };
  return std::ranges::equal(plan.arguments, arguments, is_alike) &&
         (!backend_.is_gpu() || std::ranges::equal(plan.on_gpu, arguments, is_there));
}

std::shared_ptr<const Plan> Plans::plan_for(std::span<const Tensor> arguments) {
  const std::int64_t limit = memory_limit();
  std::unique_lock lock(mutex_);
  const auto serves = [&](const auto& plan) { return plan->memory_limit == limit && fits(*plan, arguments); };
  if (const auto* known = latest_such(plans_, serves)) return *known;
  lock.unlock();

  const TrapsOff traps_off;
  const std::shared_ptr<Plan> plan = make_plan(arguments);
  plan->memory_limit = limit;
  lock.lock();
  keep<std::shared_ptr<const Plan>>(plans_, plan, most_plans_kept);
  return plan;
}

}  // namespace tenon
