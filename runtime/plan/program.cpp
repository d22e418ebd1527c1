// The scheduler and the memory planner.
#include "runtime/plan/program.hpp"

#include <algorithm>
#include <numeric>

#include "core/array.hpp"
#include "core/threads.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/plan/arena.hpp"
#include "runtime/plan/layout.hpp"

namespace tenon {
namespace {

using Space = Program::Address::Space;

thread_local const Program::Watcher* current_watcher = nullptr;

class Planner {
 public:
  Planner(Layout layout, const Backend& backend, const std::vector<std::size_t>& updated)
      : layout_(std::move(layout)), backend_(backend) {
    const Body& body = layout_.body;
    const std::size_t parameters = body.parameters.size(), returned = body.results.size() - updated.size();
    for (std::size_t i = 0; i < parameters; ++i) storage_[body.parameters[i]].address = {Space::external, i};
    for (std::size_t i = 0; i < returned; ++i) storage_of(body.results[i]).address = {Space::external, parameters + i};
    for (std::size_t i = 0; i < updated.size(); ++i) {
      updates_.push_back(owner_of(body.results[returned + i]));
      storage_[updates_.back()].target = body.parameters[updated[i]];
    }
  }

  Program plan() {
    const Nodes schedule = scheduled();
    std::size_t most_operands = 2;
    for (std::size_t i = 0; i < schedule.size(); ++i) {
      for (const Var& operand : schedule[i]->operands) storage_of(operand).last_read = i;
      most_operands = std::max(most_operands, schedule[i]->operands.size() + schedule[i]->types.size());
    }
    // The workspace starts with the table of the current kernel's operands.
    arena_.take(static_cast<std::int64_t>(most_operands * sizeof(std::byte*)));
    for (std::size_t i = 0; i < schedule.size(); ++i) add_step(schedule[i], i);
    for (const Var& update : updates_) commit_by_copy(update);
    program_.body = layout_.body;
    program_.workspace_bytes = arena_.size();
    program_.live_bytes = arena_.most_taken() + device_arena_.most_taken();
    program_.device_workspace_bytes = device_arena_.size();
    return std::move(program_);
  }

 private:
  struct Storage {
    std::optional<Program::Address> address;
    std::optional<std::size_t> last_read;
    std::size_t readers = 0, last_reader = 0;  // Among the operands of the step that is being planned.
    Var target;                                // The parameter that this is the new value of, until that is written.
    bool holds_memory = false;                 // In the arena.
    bool commits = false;                      // Its kernel runs after all others.
  };

  const Var& owner_of(const Var& value) { return layout_.placements[value].owner; }
  Storage& storage_of(const Var& value) { return storage_[owner_of(value)]; }
  bool is_on_gpu(const Var& value) { return layout_.placements[value].on_gpu; }
  Arena& arena_of(const Var& value) { return is_on_gpu(value) ? device_arena_ : arena_; }
  const Backend& backend_of(const Node& node) { return layout_.placements[node].on_gpu ? backend_ : backend_.host(); }

  // What needs nothing from the GPU goes first, so that the rest can be one recording.
  void hoist_host_work(Nodes& order) {
    ValueMap<bool> waits;
    for (const NodePtr& node : order)
      waits[*node] = (layout_.placements[*node].on_gpu && !node->op->is<Transfer>()) ||
                     std::ranges::any_of(node->operands, [&](const Var& x) { return waits[*node_of(owner_of(x))]; });
    std::ranges::stable_partition(order, [&](const NodePtr& node) { return !waits[*node]; });
  }

  // Kernels that only make updates and results, and can do so in place, go last.
  Nodes scheduled() {
    Nodes order = topological_order(layout_.body.results);
    std::erase_if(order, [](const NodePtr& node) { return !is_computed(*node); });
    if (backend_.is_gpu()) hoist_host_work(order);
    ValueMap<bool> is_read;
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands) is_read[*node_of(owner_of(operand))] = true;
    ValueMap<bool> is_tried;
    for (const Var& update : updates_) {
      const Node& node = *node_of(update);
      if (is_read[node] || std::exchange(is_tried[node], true)) continue;
      for (std::size_t i = 0; i < node.operands.size() && !storage_[node].commits; ++i)
        storage_[node].commits = backend_.may_overwrite(node, i);
    }
    std::ranges::stable_partition(order, [&](const NodePtr& node) { return !storage_[*node].commits; });
    return order;
  }

  // The operand through which alone a node reads `owner`, if the node can write `output` over it as it goes.
  std::optional<std::size_t> overwritable(const Node& node, const Var& owner, const Var& output) {
    if (storage_[owner].readers != 1) return std::nullopt;
    const std::size_t i = storage_[owner].last_reader;
    const Var& operand = node.operands[i];
    const bool alike = operand.shape() == output.shape() && size_of(operand.dtype()) == size_of(output.dtype());
    const bool can = backend_of(node).may_overwrite(node, i) && alike && layout_.fills_owner(operand);
    return can ? std::optional(i) : std::nullopt;
  }

  // Finds memory for an output. Returns the operand whose memory that is, if any.
  std::optional<std::size_t> place(const Node& node, const Var& output, std::size_t step) {
    Storage& own = storage_[output];
    if (own.address) return std::nullopt;
    if (is_set(own.target) && storage_[node].commits) {
      const Storage& state = storage_[own.target];
      const std::optional<std::size_t> operand = overwritable(node, own.target, output);
      if (state.last_read < step || (state.last_read == step && operand)) {
        own.address = state.address;
        own.target = Var();
        return operand;
      }
    }
    own.holds_memory = true;
    for (const Var& operand : part_of(node.operands, 0, most_candidates)) {
      Storage& dying = storage_of(operand);
      if (!dying.holds_memory || dying.last_read != step || is_set(dying.target)) continue;
      if (const std::optional<std::size_t> taken = overwritable(node, owner_of(operand), output)) {
        own.address = dying.address;
        dying.holds_memory = false;
        return taken;
      }
    }
    own.address = {is_on_gpu(output) ? Space::device_workspace : Space::workspace, 0,
                   arena_of(output).take(bytes_of(output))};
    return std::nullopt;
  }

  Program::Address address_of(const Var& value) {
    const Var& owner = owner_of(value);
    std::optional<Program::Address>& base = storage_[owner].address;
    if (!base) {
      const Full* number = made_by<Full>(owner);
      base = {Space::constant, program_.constants.size()};
      const Tensor elements = number != nullptr ? number->element() : made_by<Constant>(owner)->value;
      program_.constants.push_back(elements.to(backend_of(*node_of(owner)).device()));
      program_.constant_data.push_back(array_of(program_.constants.back()).data);
    }
    return {base->space, base->index, base->offset + layout_.placements[value].view.offset * size_of(value.dtype())};
  }

  void add_step(const NodePtr& node, std::size_t step) {
    const Site site(node->origin, node->operands);
    const Vars outputs = outputs_of(node), touched = joined(to_vars(node->operands), outputs);
    KernelRequest request{*node, {}, {}, storage_[*node].commits};
    for (std::size_t i = 0; i < node->operands.size(); ++i) {
      Storage& read = storage_of(node->operands[i]);
      ++read.readers;
      read.last_reader = i;
    }
    for (const Var& output : outputs) {
      if (bytes_of(output) > memory_limit())
        fail<LimitError>("{} needs {} bytes, but the memory limit is {}", str(type_of(output)), bytes_of(output),
                         memory_limit());
      request.overwrites.push_back(place(*node, output, step));
    }
    for (const Var& operand : node->operands) request.strides.push_back(layout_.placements[operand].view.strides);
    std::vector<Program::Address> addresses;
    for (const Var& value : touched) addresses.push_back(address_of(value));
    add_kernel(node, request, std::move(addresses));

    for (const Var& value : touched) {
      Storage& done = storage_of(value);
      done.readers = 0;
      if (done.last_read <= step && !is_set(done.target) && std::exchange(done.holds_memory, false))
        arena_of(value).give_back(address_of(owner_of(value)).offset, bytes_of(owner_of(value)));
    }
  }

  Kernel kernel_for(const KernelRequest& request) {
    const Transfer* transfer = request.node.op->as<Transfer>();
    if (transfer == nullptr) return backend_of(request.node).kernel_for(request);
    return {[&backend = backend_, bytes = bytes_of(request.node.operands[0]),
             route = transfer->to_gpu ? Route::from_host : Route::to_host](const Launch& launch) {
      backend.copy(launch.operands[1], launch.operands[0], bytes, route);
    }};
  }

  void add_kernel(const NodePtr& node, const KernelRequest& request, std::vector<Program::Address> addresses) {
    const auto is_empty = [](const Type& type) { return product_of(type.shape) == 0; };
    if (std::ranges::all_of(request.node.types, is_empty)) return;
    Kernel kernel = kernel_for(request);
    const std::int64_t scratch = arena_.take(kernel.scratch_bytes);
    arena_.give_back(scratch, kernel.scratch_bytes);
    const std::int64_t device_scratch = device_arena_.take(kernel.device_scratch_bytes);
    device_arena_.give_back(device_scratch, kernel.device_scratch_bytes);
    if (const std::int64_t bytes = std::max(arena_.size(), device_arena_.size()); bytes > memory_limit())
      fail<LimitError>("with its {}, the call needs {} bytes, but the memory limit is {}",
                       str(request.node.types.back()), bytes, memory_limit());
    program_.worker_scratch_bytes =
        std::max(program_.worker_scratch_bytes, round_up(kernel.worker_scratch_bytes, buffer_alignment));
    program_.kernel_count += 1 + kernel.inner_kernels;
    program_.recordable_steps = kernel.recordable ? program_.recordable_steps + 1 : 0;
    program_.steps.push_back({std::move(kernel), std::move(addresses), scratch, node, device_scratch});
  }

  void commit_by_copy(const Var& update) {
    const Var& target = storage_[update].target;
    if (!is_set(target)) return;
    const Var copy = emit(Copy{}, {update});
    layout_.placements[copy].on_gpu = backend_.is_gpu();
    add_kernel(node_of(copy), {*node_of(copy), {layout_.placements[update].view.strides}, {std::nullopt}, true},
               {address_of(update), address_of(target)});
  }

  // Looking further would make wide kernels quadratic to plan.
  static constexpr std::size_t most_candidates = 8;

  Layout layout_;
  const Backend& backend_;
  ValueMap<Storage> storage_;
  Vars updates_;
  Arena arena_, device_arena_;
  Program program_;
};

}  // namespace

Program plan_program(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend,
                     const std::vector<std::size_t>& updated, const std::vector<std::size_t>& on_host) {
  return Planner(lay_out(body, parameter_strides, backend, on_host), backend, updated).plan();
}

Program plan_from_host(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend) {
  std::vector<std::size_t> all(body.parameters.size());
  std::iota(all.begin(), all.end(), 0);
  return plan_program(body, parameter_strides, backend, {}, all);
}

Tensors run_once(const Program& program, const Tensors& arguments, const Backend& backend) {
  Tensors results;
  for (const Var& result : program.body.results)
    results.push_back(allocate_tensor(extents_of(result.shape()), result.dtype(), backend.device()));
  std::vector<std::byte*> externals;
  for (const Tensor& tensor : joined(arguments, results)) externals.push_back(array_of(tensor).data);
  const int threads = thread_count();
  const Buffer workspace(program.bytes_for(threads)),
      device_workspace(program.device_workspace_bytes, backend.device());
  backend.execute([&] { program.run(externals.data(), workspace.data(), threads, device_workspace.data()); });
  for (Tensor& result : results) result = result.to(Device::cpu());
  return results;
}

std::vector<Extents> strides_of(const Tensors& tensors) {
  std::vector<Extents> strides;
  for (const Tensor& tensor : tensors) strides.push_back(tensor.strides());
  return strides;
}

Program::Watcher::Watcher(Watch watch) : watch_(watch), outer_(std::exchange(current_watcher, this)) {}
Program::Watcher::~Watcher() { current_watcher = outer_; }
bool Program::Watcher::is_watching() { return current_watcher != nullptr; }

void Program::run(std::span<const Step> part, const Launch& memory) const {
  auto** table = reinterpret_cast<std::byte**>(memory.scratch);
  const std::array<std::byte* const*, 4> spaces{&memory.scratch, memory.operands, constant_data.data(),
                                                &memory.device_scratch};
  const Watcher* watcher = current_watcher;
  for (const Step& step : part) {
    std::byte** entry = table;
    for (const auto& [space, index, offset] : step.operands)
      *entry++ = spaces[static_cast<std::size_t>(space)][index] + offset;
    const auto launch = [&] {
      step.kernel.run({table, memory.scratch + step.scratch_offset, memory.workers,
                       memory.device_scratch + step.device_scratch_offset});
    };
    watcher != nullptr ? watcher->watch_(step, launch) : launch();
  }
}

}  // namespace tenon
