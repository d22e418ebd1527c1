#include "runtime/plan/program.hpp"

#include <algorithm>
#include <numeric>

#include "core/array.hpp"
#include "core/threads.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon {
namespace {

thread_local const Program::Watcher* current_watcher = nullptr;

}  // namespace

Program::Program(std::shared_ptr<const Blueprint> blueprint, Sizes sizes)
    : blueprint_(std::move(blueprint)), sizes_(sizes.begin(), sizes.end()) {
  add_steps();
  const Extents offsets = offsets_in(blueprint_->workspace, &Blueprint::Step::scratch, &Kernel::scratch_bytes);
  workspace_bytes = offsets.back();
  Extents device_offsets;
  if (!blueprint_->device_workspace.is_empty()) {
    device_offsets =
        offsets_in(blueprint_->device_workspace, &Blueprint::Step::device_scratch, &Kernel::device_scratch_bytes);
    device_workspace_bytes = device_offsets.back();
  }
  add_addresses(offsets, device_offsets);
  if (std::max(workspace_bytes, device_workspace_bytes) > memory_limit()) refuse_workspace();
  add_constants();
}

void Program::add_constants() {
  constants_.reserve(blueprint_->constants.size());
  for (const Tensor& constant : blueprint_->constants)
    constants_.push_back(Access::array(constant) ? array_of(constant).data : nullptr);
  for (const auto& [index, value, dtype, device] : blueprint_->size_constants) {
    const Full number{Dim(extent_at(value, sizes_)), dtype, {}};
    constants_[index] = array_of(size_constants_.emplace_back(number.element().to(device))).data;
  }
}

std::vector<const Kernel*> Program::make_kernels() {
  const std::vector<Blueprint::Work>& works = blueprint_->works;
  const auto is_made_now = [](const Blueprint::Work& work) { return work.make != nullptr; };
  kernels_.reserve(static_cast<std::size_t>(std::ranges::count_if(works, is_made_now)));
  std::vector<const Kernel*> kernels(works.size());
  const std::int64_t limit = memory_limit();
  for (std::size_t i = 0; i < works.size(); ++i) {
    std::int64_t largest_output = 0;
    for (const Dim& bytes : works[i].output_bytes) largest_output = std::max(largest_output, extent_at(bytes, sizes_));
    if (largest_output > limit) require_room_for_outputs(works[i], sizes_);
    if (largest_output == 0) continue;
    kernels[i] = &works[i].kernel;
    if (is_made_now(works[i])) {
      const Site site(works[i].node->origin);
      kernels[i] = &kernels_.emplace_back(works[i].make(sizes_));
    }
    worker_scratch_bytes = std::max(worker_scratch_bytes, round_up(kernels[i]->worker_scratch_bytes, buffer_alignment));
  }
  return kernels;
}

void Program::add_steps() {
  const std::vector<const Kernel*> kernels = make_kernels();
  steps.reserve(blueprint_->steps.size());
  for (const Blueprint::Step& planned : blueprint_->steps) {
    const Kernel* kernel = kernels[planned.work];
    if (kernel == nullptr) continue;
    steps.push_back({kernel, {}, 0, 0, &planned});
    kernel_count += 1 + kernel->inner_kernels;
    recordable_steps = kernel->recordable ? recordable_steps + 1 : 0;
  }
}

Extents Program::offsets_in(const WorkspacePlan& workspace, WorkspacePlan::Block Blueprint::Step::* scratch,
                            std::int64_t Kernel::* scratch_bytes) const {
  Extents bytes = workspace.bytes_at(sizes_);
  for (const Step& step : steps) bytes[step.planned->*scratch] = step.kernel->*scratch_bytes;
  return workspace.offsets_for(bytes);
}

void Program::add_addresses(const Extents& offsets, const Extents& device_offsets) {
  const auto on_device = [&](WorkspacePlan::Block block) { return device_offsets.empty() ? 0 : device_offsets[block]; };
  addresses_.resize(blueprint_->operand_count);
  Address* next = addresses_.data();
  for (Step& step : steps) {
    step.operands = {next, step.planned->operands.size()};
    step.scratch_offset = offsets[step.planned->scratch];
    step.device_scratch_offset = on_device(step.planned->device_scratch);
    for (const auto& [space, index, within] : step.planned->operands) {
      const std::int64_t offset = extent_at(within, sizes_);
      *next++ = space == Space::workspace          ? Address{space, 0, offsets[index] + offset}
                : space == Space::device_workspace ? Address{space, 0, on_device(index) + offset}
                                                   : Address{space, index, offset};
    }
  }
}

// Blames the first step that reaches beyond the limit.
void Program::refuse_workspace() const {
  const auto is_beyond = [&](const Step& step) {
    const Blueprint::Step& planned = *step.planned;
    std::int64_t end = std::max(step.scratch_offset + step.kernel->scratch_bytes,
                                step.device_scratch_offset + step.kernel->device_scratch_bytes);
    const Shape& output_bytes = blueprint_->works[planned.work].output_bytes;
    for (std::size_t i = 0; i < output_bytes.size(); ++i)
      end = std::max(end, step.operands[planned.node->operands.size() + i].offset + extent_at(output_bytes[i], sizes_));
    return end > memory_limit();
  };
  const std::int64_t bytes = std::max(workspace_bytes, device_workspace_bytes);
  const auto culprit = std::ranges::find_if(steps, is_beyond);
  if (culprit == steps.end())
    fail<LimitError>("the call needs {} bytes, but the memory limit is {}", bytes, memory_limit());
  const NodePtr node = node_of(*culprit);
  const Site site(node->origin, node->operands);
  fail<LimitError>("with its {}, the call needs {} bytes, but the memory limit is {}", str(node->types.back()), bytes,
                   memory_limit());
}

Body Program::body() const { return with_sizes(blueprint_->body, sizes_); }
NodePtr Program::node_of(const Step& step) const { return with_sizes(step.planned->node, sizes_); }

Program plan_from_host(const Body& body, const std::vector<Shape>& parameter_strides, const Backend& backend,
                       Sizes sizes) {
  std::vector<std::size_t> all(body.parameters.size());
  std::iota(all.begin(), all.end(), 0);
  return Program(plan_body(body, parameter_strides, backend, {}, all), sizes);
}

Tensors run_once(const Program& program, const Tensors& arguments, const Backend& backend) {
  Tensors results;
  for (const Var& result : program.blueprint().body.results)
    results.push_back(allocate_tensor(extents_at(result.shape(), program.sizes()), result.dtype(), backend.device()));
  std::vector<std::byte*> externals;
  for (const Tensor& tensor : joined(arguments, results)) externals.push_back(array_of(tensor).data);
  const int threads = thread_count();
  const Buffer workspace(program.bytes_for(threads)),
      device_workspace(program.device_workspace_bytes, backend.device());
  backend.execute([&] { program.run(externals.data(), workspace.data(), threads, device_workspace.data()); });
  for (Tensor& result : results) result = result.to(Device::cpu());
  return results;
}

std::vector<Shape> strides_of(const Tensors& tensors) {
  std::vector<Shape> strides;
  for (const Tensor& tensor : tensors) strides.emplace_back(tensor.strides());
  return strides;
}

Program::Watcher::Watcher(Watch watch) : watch_(watch), outer_(std::exchange(current_watcher, this)) {}
Program::Watcher::~Watcher() { current_watcher = outer_; }
bool Program::Watcher::is_watching() { return current_watcher != nullptr; }

[[gnu::always_inline]] inline void Program::launch(const Step& step, const Launch& memory) const {
  auto** table = reinterpret_cast<std::byte**>(memory.scratch);
  const std::array<std::byte* const*, 4> spaces{&memory.scratch, memory.operands, constants_.data(),
                                                &memory.device_scratch};
  std::byte** entry = table;
  for (const auto& [space, index, offset] : step.operands)
    *entry++ = spaces[static_cast<std::size_t>(space)][index] + offset;
  step.kernel->run({table, memory.scratch + step.scratch_offset, memory.workers,
                    memory.device_scratch + step.device_scratch_offset});
}

void Program::run(std::span<const Step> part, const Launch& memory) const {
  const Watcher* watcher = current_watcher;
  for (const Step& step : part)
    watcher != nullptr ? watcher->watch_(*this, step, [&] { launch(step, memory); }) : launch(step, memory);
}

}  // namespace tenon
