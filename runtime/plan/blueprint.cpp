// The planner. It walks the schedule, and gives each output the memory of a dying operand or else a block of workspace.
//
// A parameter that is updated has memory that outlasts the run. Its new value gets there in one of three ways:
//
//   - Each version of a chain of writes, as in cache = set_at(cache, {i}, k), takes the memory of the one before, so a
//     write costs its part. In state the old part goes to the call's journal, in case a later step throws.
//   - A kernel that nothing waits for, as in w = w - rate * g, commits: it runs last, and writes over the old value.
//   - Anything else is made in the workspace, and copied at the end.
#include "runtime/plan/blueprint.hpp"

#include "ops/parts.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/memory/in_place.hpp"
#include "runtime/memory/unreached_rows.hpp"
#include "runtime/plan/control.hpp"
#include "runtime/plan/likeness.hpp"
#include "runtime/plan/schedule.hpp"

namespace tenon {
namespace {

using Place = Blueprint::Place;

class Planner {
 public:
  Planner(Layout layout, const Backend& backend, const Updated& updated)
      : layout_(std::move(layout)), backend_(backend), updates_state_(updated.are_state) {
    const Body& body = layout_.body;
    const std::size_t parameters = body.parameters.size(), returned = body.results.size() - updated.parameters.size();
    for (std::size_t i = 0; i < parameters; ++i) storage_[body.parameters[i]].place = {Space::external, i};
    for (std::size_t i = 0; i < returned; ++i) storage_of(body.results[i]).place = {Space::external, parameters + i};
    for (std::size_t i = 0; i < updated.parameters.size(); ++i)
      add_update(layout_.owner_of(body.results[returned + i]), body.parameters[updated.parameters[i]]);
    for (const std::size_t i : updated.journaled) storage_[body.parameters[i]].is_journaled = true;
    schedule_ = schedule_of(layout_, updates_, backend_);
  }

  Blueprint plan() {
    const Nodes& order = schedule_.order;
    UnreachedRows unreached(layout_, order);
    std::size_t most_operands = 2;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const Vars counts = unreached.counts_read_by(*order[i]);
      for (const Var& operand : order[i]->operands) storage_of(operand).last_read = i;
      for (const Var& count : counts) storage_of(count).last_read = i;
      most_operands = std::max(most_operands, order[i]->operands.size() + order[i]->types.size() + counts.size());
      if (order[i]->op->traits().can_fail || !is_on_gpu(output_of(order[i]))) last_risk_on_gpu_ = i;
    }
    // The workspace starts with the table of the current kernel's operands.
    made_.workspace.take(most_operands * sizeof(std::byte*));
    for (step_ = 0; step_ < order.size(); ++step_) add_step(order[step_], unreached);
    for (const Var& update : updates_) commit_by_copy(update);
    made_.body = layout_.body;
    made_.workspace.finish();
    made_.device_workspace.finish();
    return std::move(made_);
  }

 private:
  struct Storage {
    std::optional<Place> place;
    std::optional<std::size_t> last_read;
    std::size_t readers = 0, last_reader = 0;  // Among the operands of the step that is being planned.
    // These two may differ: an earlier version of one parameter can be the new value of another.
    Var target;                 // The parameter that this is the new value of, until that is written.
    Var home;                   // The updated parameter that this is a version of.
    bool is_journaled = false;  // Of a parameter.
    bool is_at_home = false;
    bool holds_block = false;
  };
  // Looking further would make wide kernels quadratic to plan.
  static constexpr std::size_t most_candidates = 8;

  Storage& storage_of(const Var& value) { return storage_[layout_.owner_of(value)]; }
  bool is_on_gpu(const Var& value) { return layout_.placements[value].on_gpu; }
  WorkspacePlan& workspace_of(const Var& value) { return is_on_gpu(value) ? made_.device_workspace : made_.workspace; }
  const Backend& backend_of(const Node& node) { return layout_.placements[node].on_gpu ? backend_ : backend_.host(); }

  void add_update(const Var& update, const Var& parameter) {
    updates_.push_back(update);
    storage_[update].target = parameter;
    const Vars versions = versions_of(update);
    if (!versions.back().is(parameter)) return;
    for (const Var& version : versions) storage_[version].home = parameter;
    storage_[parameter].is_at_home = true;
  }

  // ---- Finding memory for an output. Each gives the operand whose memory that is, if any ----

  // The operand through which alone a node reads `owner`, if the node can write `output` over it as it goes.
  std::optional<std::size_t> overwritable(const Var& owner, const Var& output, std::optional<std::size_t> written) {
    if (storage_[owner].readers != 1) return std::nullopt;
    const Node& node = *node_of(output);
    const std::size_t i = storage_[owner].last_reader;
    const Var& operand = node.operands[i];
    const bool alike = operand.shape() == output.shape() && size_of(operand.dtype()) == size_of(output.dtype());
    const bool can = (written == i || backend_of(node).may_overwrite(node, i)) && alike && layout_.fills_owner(operand);
    return can ? std::optional(i) : std::nullopt;
  }

  // Whether a failure could follow, were this version written at its home.
  bool needs_undoing(const Var& version) {
    return storage_[storage_[version].home].is_journaled || (updates_state_ && !schedule_.commits[*node_of(version)]);
  }

  // On a GPU a fault shows too late to tell which writes to undo, so none may follow a write. A loop over small state
  // does better as one kernel, which keeps no journal.
  bool may_write_at_home(const Var& version) {
    if (!needs_undoing(version)) return true;
    const bool is_scatter = op_of(version).is<Scatter, ScatterExtremes>();
    return backend_.is_gpu() ? is_scatter && last_risk_on_gpu_ < step_ : is_scatter || is_large(version);
  }

  bool moves_home(const Var& output, std::optional<std::size_t> written) {
    Storage& own = storage_[output];
    if (!written || !is_set(own.home) || (is_set(own.target) && !own.target.is(own.home))) return false;
    const Var& base = layout_.owner_of(operands_of(output)[*written]);
    if (!storage_[base].is_at_home || !storage_[base].home.is(own.home) || storage_[base].last_read != step_ ||
        !overwritable(base, output, written) || !may_write_at_home(output))
      return false;
    Storage& home = storage_[own.home];
    home.last_read = std::max(home.last_read, own.last_read);
    own.place = home.place;
    own.is_at_home = true;
    own.target = Var();
    return true;
  }

  std::optional<std::size_t> place(const Var& output, std::optional<std::size_t> written) {
    const Node& node = *node_of(output);
    Storage& own = storage_[output];
    if (own.place) return std::nullopt;
    if (moves_home(output, written)) return written;
    if (is_set(own.target) && schedule_.commits[node] && !storage_[own.target].is_journaled) {
      const Storage& old = storage_[own.target];
      const std::optional<std::size_t> operand = overwritable(own.target, output, written);
      if (old.last_read < step_ || (old.last_read == step_ && operand)) {
        own.place = old.place;
        own.target = Var();
        return operand;
      }
    }
    own.holds_block = true;
    for (const Var& operand : part_of(node.operands, written.value_or(0), written ? 1 : most_candidates)) {
      Storage& dying = storage_of(operand);
      if (!dying.holds_block || dying.last_read != step_ || is_set(dying.target)) continue;
      if (const std::optional<std::size_t> taken = overwritable(layout_.owner_of(operand), output, written)) {
        own.place = dying.place;
        dying.holds_block = false;
        return taken;
      }
    }
    own.place = {is_on_gpu(output) ? Space::device_workspace : Space::workspace,
                 workspace_of(output).take(bytes_of(output))};
    return std::nullopt;
  }

  Place add_constant(const Var& value) {
    const Full* uniform = made_by<Full>(value);
    const Device device = backend_of(*node_of(value)).device();
    const std::size_t index = made_.constants.size();
    Tensor& elements = made_.constants.emplace_back();
    if (uniform != nullptr && !is_number(value)) {
      made_.size_constants.push_back({index, std::get<Dim>(uniform->value), uniform->dtype, device});
    } else {
      elements = (uniform != nullptr ? uniform->element() : made_by<Constant>(value)->value).to(device);
    }
    return {Space::constant, index};
  }

  std::vector<Place> places_of(const Vars& values) {
    std::vector<Place> places;
    places.reserve(values.size());
    for (const Var& value : values) {
      std::optional<Place>& base = storage_of(value).place;
      if (!base) base = add_constant(layout_.owner_of(value));
      places.push_back({base->space, base->index, layout_.placements[value].view.offset * size_of(value.dtype())});
    }
    return places;
  }

  // ---- Steps ----

  PlannedNode planned(const NodePtr& node, std::vector<std::optional<std::size_t>> overwrites, bool commits) {
    PlannedNode made{node, {}, std::move(overwrites), commits};
    for (const Var& operand : node->operands) made.strides.push_back(layout_.placements[operand].view.strides);
    return made;
  }

  void add_step(const NodePtr& node, UnreachedRows& unreached) {
    const Site site(node->origin, node->operands);
    const Vars outputs = outputs_of(node);
    const Vars touched = joined(joined(to_vars(node->operands), outputs), unreached.counts_read_by(*node));
    for (std::size_t i = 0; i < node->operands.size(); ++i) {
      Storage& read = storage_of(node->operands[i]);
      ++read.readers;
      read.last_reader = i;
    }
    WrittenOperands written = written_operands(*node), overwrites;
    written.resize(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) overwrites.push_back(place(outputs[i], written[i]));

    std::vector<bool> to_undo;
    for (const Var& output : outputs) to_undo.push_back(storage_[output].is_at_home && needs_undoing(output));
    const bool writes_state_early = std::ranges::count(to_undo, true) > 0;
    PlannedNode work = planned(node, std::move(overwrites), schedule_.commits[*node] || writes_state_early);
    if (writes_state_early && !backend_.is_gpu()) work.journaled = std::move(to_undo);
    if (layout_.has_gaps)
      for (const Var& output : outputs) work.output_strides.push_back(layout_.placements[output].view.strides);
    unreached.mark(work);
    add_kernel(work, places_of(touched));

    for (const Var& value : touched) {
      Storage& done = storage_of(value);
      done.readers = 0;
      if (done.place && done.last_read <= step_ && !is_set(done.target) && std::exchange(done.holds_block, false))
        workspace_of(value).give_back(done.place->index);
    }
  }

  void commit_by_copy(const Var& update) {
    const Var& target = storage_[update].target;
    if (!is_set(target)) return;
    const Var copy = emit(Copy{}, {update});
    layout_.placements[copy].on_gpu = backend_.is_gpu();
    PlannedNode work = planned(node_of(copy), {std::nullopt}, true);
    if (storage_[target].is_journaled) work.journaled = {true};
    add_kernel(work, places_of({update, target}));
  }

  KernelMaker maker_for(const PlannedNode& work) {
    const Backend& backend = backend_of(*work.node);
    if (const Transfer* transfer = work.node->op->as<Transfer>())
      return transfer_maker(bytes_of(work.node->operands[0]), transfer->to_gpu, backend_);
    if (work.node->op->is<Copy>() && !work.journaled.empty())
      return keeping_old_value(backend.maker_for(work), bytes_of(output_of(work.node)));
    return clearing_rows_first(backend.maker_for(work), work, backend);
  }

  // Its index. Nothing, if its outputs are always empty.
  std::optional<std::size_t> add_work(const PlannedNode& planned) {
    Blueprint::Work work{planned.node, {}};
    for (const Var& output : outputs_of(planned.node)) work.output_bytes.push_back(bytes_of(output));
    if (std::ranges::all_of(work.output_bytes, [](const Dim& bytes) { return bytes == 0; })) return std::nullopt;
    const std::pair kind(&backend_of(*planned.node) == &backend_, likeness_.kind_of(planned));
    const auto [entry, is_new] = works_by_kind_.try_emplace(kind, made_.works.size());
    if (!is_new) return entry->second;
    if (has_only_numbers(planned)) {
      require_room_for_outputs(work, {});
      work.kernel = maker_for(planned)({});
    } else {
      work.make = maker_for(planned);
    }
    made_.works.push_back(std::move(work));
    return made_.works.size() - 1;
  }

  void add_kernel(const PlannedNode& planned, std::vector<Place> operands) {
    const std::optional<std::size_t> index = add_work(planned);
    if (!index) return;
    made_.operand_count += operands.size();
    Blueprint::Step step{planned.node, std::move(operands), *index};
    if (const Blueprint::Work& work = made_.works[*index]; work.make) {
      step.scratch = made_.workspace.on_top();
      if (backend_.is_gpu()) step.device_scratch = made_.device_workspace.on_top();
    } else {
      step.scratch = made_.workspace.take(work.kernel.scratch_bytes);
      step.device_scratch = made_.device_workspace.take(work.kernel.device_scratch_bytes);
      made_.workspace.give_back(step.scratch);
      made_.device_workspace.give_back(step.device_scratch);
    }
    made_.steps.push_back(std::move(step));
  }

  Layout layout_;
  const Backend& backend_;
  bool updates_state_;
  Vars updates_;
  Schedule schedule_;
  ValueMap<Storage> storage_;
  std::size_t step_ = 0;
  std::optional<std::size_t> last_risk_on_gpu_;  // The last step that can fail, or that runs on the host.
  Likeness likeness_;
  std::map<std::pair<bool, std::size_t>, std::size_t> works_by_kind_;  // Each of the two back ends has its own.
  Blueprint made_;
};

}  // namespace

void require_room_for_outputs(const Blueprint::Work& work, Sizes sizes) {
  for (std::size_t i = 0; i < work.output_bytes.size(); ++i) {
    const std::int64_t bytes = extent_at(work.output_bytes[i], sizes);
    if (bytes <= memory_limit()) continue;
    const NodePtr node = with_sizes(work.node, sizes);
    const Site site(node->origin, node->operands);
    fail<LimitError>("{} needs {} bytes, but the memory limit is {}", str(node->types[i]), bytes, memory_limit());
  }
}

std::shared_ptr<const Blueprint> plan_body(const Body& body, const std::vector<Shape>& strides, const Backend& backend,
                                           const Updated& updated, const std::vector<std::size_t>& on_host) {
  return std::make_shared<const Blueprint>(Planner(lay_out(body, strides, backend, on_host), backend, updated).plan());
}

}  // namespace tenon
