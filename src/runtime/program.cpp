// The scheduler and the memory planner.
#include "runtime/program.hpp"

#include <algorithm>

#include "core/array.hpp"
#include "core/threads.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/arena.hpp"
#include "runtime/layout.hpp"

namespace tenon {
namespace {

using Space = Program::Address::Space;

thread_local const Program::Watcher* current_watcher = nullptr;

std::int64_t bytes_of(const Var& value) { return count_of(extents_of(value.shape())) * size_of(value.dtype()); }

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
    return std::move(program_);
  }

 private:
  struct Storage {
    std::optional<Program::Address> address;
    std::optional<std::size_t> last_read;
    Var target;                 // The parameter that this is the new value of, until that is written.
    bool holds_memory = false;  // In the arena.
    bool commits = false;       // Its kernel runs after all others.
  };

  const Var& owner_of(const Var& value) { return layout_.placements[value].owner; }
  Storage& storage_of(const Var& value) { return storage_[owner_of(value)]; }

  // Kernels that only make updates and results, and can do so in place, go last.
  Nodes scheduled() {
    Nodes order = topological_order(layout_.body.results);
    std::erase_if(order, [](const NodePtr& node) { return !is_computed(*node); });
    ValueMap<bool> is_read;
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands) is_read[*node_of(owner_of(operand))] = true;
    for (const Var& update : updates_) {
      const Node& node = *node_of(update);
      for (std::size_t i = 0; i < node.operands.size() && !is_read[node] && !storage_[node].commits; ++i)
        storage_[node].commits = backend_.may_overwrite(node, i);
    }
    std::ranges::stable_partition(order, [&](const NodePtr& node) { return !storage_[*node].commits; });
    return order;
  }

  // The operand through which alone a node reads `owner`, if the node can write `output` over it as it goes.
  std::optional<std::size_t> overwritable(const Node& node, const Var& owner, const Var& output) {
    const auto reads_owner = [&](const Var& operand) { return owner_of(operand).is(owner); };
    if (std::ranges::count_if(node.operands, reads_owner) != 1) return std::nullopt;
    const auto i = static_cast<std::size_t>(std::ranges::find_if(node.operands, reads_owner) - node.operands.begin());
    const Var& operand = node.operands[i];
    const bool alike = operand.shape() == output.shape() && size_of(operand.dtype()) == size_of(output.dtype());
    return backend_.may_overwrite(node, i) && alike && layout_.fills_owner(operand) ? std::optional(i) : std::nullopt;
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
    own.address = {Space::workspace, 0, arena_.take(bytes_of(output))};
    return std::nullopt;
  }

  Program::Address address_of(const Var& value) {
    const Var& owner = owner_of(value);
    std::optional<Program::Address>& base = storage_[owner].address;
    if (!base) {
      const Full* number = made_by<Full>(owner);
      base = {Space::constant, program_.constants.size()};
      program_.constants.push_back(number != nullptr ? number->element() : made_by<Constant>(owner)->value);
      program_.constant_data.push_back(array_of(program_.constants.back()).data);
    }
    return {base->space, base->index, base->offset + layout_.placements[value].view.offset * size_of(value.dtype())};
  }

  void add_step(const NodePtr& node, std::size_t step) {
    const Site site(node->origin, &node->operands);
    const Vars outputs = outputs_of(node), touched = joined(node->operands, outputs);
    KernelRequest request{*node, {}, {}};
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
      if (done.last_read <= step && !is_set(done.target) && std::exchange(done.holds_memory, false))
        arena_.give_back(address_of(owner_of(value)).offset, bytes_of(owner_of(value)));
    }
  }

  void add_kernel(const NodePtr& node, const KernelRequest& request, std::vector<Program::Address> addresses) {
    const auto is_empty = [](const Type& type) { return product_of(type.shape) == 0; };
    if (std::ranges::all_of(request.node.types, is_empty)) return;
    Kernel kernel = backend_.kernel_for(request);
    const std::int64_t scratch = arena_.take(kernel.scratch_bytes);
    arena_.give_back(scratch, kernel.scratch_bytes);
    if (arena_.size() > memory_limit())
      fail<LimitError>("with its {}, the call needs {} bytes, but the memory limit is {}",
                       str(request.node.types.back()), arena_.size(), memory_limit());
    program_.worker_scratch_bytes =
        std::max(program_.worker_scratch_bytes, round_up(kernel.worker_scratch_bytes, buffer_alignment));
    program_.kernel_count += 1 + kernel.inner_kernels;
    program_.steps.push_back({std::move(kernel), std::move(addresses), scratch, node});
  }

  void commit_by_copy(const Var& update) {
    const Var& target = storage_[update].target;
    if (!is_set(target)) return;
    const Var copy = emit(Copy{}, {update});
    add_kernel(node_of(copy), {*node_of(copy), {layout_.placements[update].view.strides}, {std::nullopt}},
               {address_of(update), address_of(target)});
  }

  // Looking further would make wide kernels quadratic to plan.
  static constexpr std::size_t most_candidates = 8;

  Layout layout_;
  const Backend& backend_;
  ValueMap<Storage> storage_;
  Vars updates_;
  Arena arena_;
  Program program_;
};

}  // namespace

Program plan_program(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend,
                     const std::vector<std::size_t>& updated) {
  return Planner(lay_out(body, parameter_strides, backend), backend, updated).plan();
}

Tensors run_once(const Program& program, const Tensors& arguments, const Backend& backend) {
  Tensors results;
  for (const Var& result : program.body.results)
    results.push_back(allocate_tensor(extents_of(result.shape()), result.dtype()));
  std::vector<std::byte*> externals;
  for (const Tensor& tensor : joined(arguments, results)) externals.push_back(array_of(tensor).data);
  const int threads = thread_count();
  const Buffer workspace(program.bytes_for(threads));
  backend.execute([&] { program.run(externals.data(), workspace.data(), threads); });
  return results;
}

std::vector<Extents> strides_of(const Tensors& tensors) {
  std::vector<Extents> strides;
  for (const Tensor& tensor : tensors) strides.push_back(tensor.strides());
  return strides;
}

Program::Watcher::Watcher(Watch watch) : watch_(watch), outer_(std::exchange(current_watcher, this)) {}
Program::Watcher::~Watcher() { current_watcher = outer_; }

void Program::run(std::byte* const* externals, std::byte* workspace, const Workers& workers) const {
  auto** table = reinterpret_cast<std::byte**>(workspace);
  const std::array<std::byte* const*, 3> spaces{&workspace, externals, constant_data.data()};
  const Watcher* watcher = current_watcher;
  for (const Step& step : steps) {
    std::byte** entry = table;
    for (const auto& [space, index, offset] : step.operands)
      *entry++ = spaces[static_cast<std::size_t>(space)][index] + offset;
    const auto launch = [&] { step.kernel.run({table, workspace + step.scratch_offset, workers}); };
    watcher != nullptr ? watcher->watch_(step, launch) : launch();
  }
}

}  // namespace tenon
