// One call of a compiled function. Once warm, nothing here allocates.
#include <algorithm>
#include <atomic>

#include "core/threads.hpp"
#include "ops/distributed/buckets.hpp"
#include "runtime/compiled.hpp"
#include "runtime/finite.hpp"

namespace tenon {
namespace {

bool is_borrowed(const Tensor& tensor) { return Access::array(tensor) && !array_of(tensor).buffer; }

// Whether the handle itself lies in the list.
bool is_among(const Tensor& handle, std::span<const Tensor> list) {
  return std::greater_equal()(&handle, list.data()) && std::less()(&handle, list.data() + list.size());
}

// A borrowed argument may point into a result without holding it.
bool is_borrowed_from(const Tensor& argument, const Buffer& buffer) {
  const Array& array = array_of(argument);
  return !array.buffer && std::greater_equal()(array.data, buffer.data()) &&
         std::less()(array.data, buffer.data() + buffer.size());
}

bool can_reuse(const Tensor& tensor, const Array& wanted, Device device, const Tensors& arguments) {
  if (!is_sole_owner(tensor) || tensor.device() != device) return false;
  const Array& array = array_of(tensor);
  return array.dtype == wanted.dtype && array.shape == wanted.shape && array.strides == wanted.strides &&
         std::ranges::none_of(arguments,
                              [&](const Tensor& argument) { return is_borrowed_from(argument, *array.buffer); });
}

}  // namespace

class Compiled::Lease {
 public:
  explicit Lease(Compiled& owner) : owner_(owner) {
    const std::scoped_lock lock(owner_.mutex_);
    if (owner_.idle_frames_.empty()) owner_.idle_frames_.emplace_back();
    held_.splice(held_.begin(), owner_.idle_frames_, owner_.idle_frames_.begin());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    frame().arguments.clear();
    frame().results.clear();
    frame().externals.clear();
    const std::scoped_lock lock(owner_.mutex_);
    owner_.idle_frames_.splice(owner_.idle_frames_.begin(), held_);
  }

  Frame& frame() { return held_.front(); }

 private:
  Compiled& owner_;
  std::list<Frame> held_;
};

void Compiled::execute(const Plan& plan, Frame& frame, int threads) {
  for (const Tensor& argument : frame.arguments) frame.externals.push_back(array_of(argument).data);
  for (const Var& variable : state_)
    frame.externals.push_back(array_of(made_by<Shared>(variable)->variable->value).data);
  for (std::byte* result : frame.destinations.addresses()) frame.externals.push_back(result);
  std::byte* workspace = frame.workspace->data();
  Workers workers = plan.program.workers_in(workspace, threads);
  if (!backend_.is_gpu()) {
    frame.journal.clear();
    workers.journal = &frame.journal;
    const std::atomic_ref has_run(plan.has_run);
    if (state_.size() > updated().size()) {
      workers.kept_forms = &kept_forms_;
      workers.may_add_forms = !has_run;
      kept_forms_.locate();
    }
    try {
      backend_.execute_repeatedly([&] { plan.program.run(frame.externals.data(), workspace, workers); }, threads,
                                  frame.wants_team);
    } catch (...) {
      frame.journal.undo();
      throw;
    }
    if (workers.may_add_forms) has_run = true;
    return;
  }

  const Launch memory{frame.externals.data(), workspace, workers, frame.device_workspace->data()};
  frame.device_addresses.assign(1, memory.device_scratch);
  for (std::size_t i = 0; i < frame.externals.size(); ++i)
    if (i >= plan.on_gpu.size() || plan.on_gpu[i]) frame.device_addresses.push_back(frame.externals[i]);
  backend_.execute([&] { plan.recordings.run(plan.program, memory, frame.device_addresses, backend_); });
}

std::shared_ptr<const Plan> Compiled::begin(std::span<const Tensor> arguments, Frame& frame) const {
  // Holding the arguments keeps them from being reused as results, or lost if `arguments` is a view of `results`.
  frame.arguments.assign(arguments.begin(), arguments.end());
  for (Tensor& argument : frame.arguments)
    if (Access::array(argument) && argument.device() != backend_.device()) argument = argument.to(Device::cpu());
  return plan_for(frame.arguments);
}

// The other ranks may be waiting for this one, or have gone on without it.
void Compiled::finish(const Plan& plan, Frame& frame) try {
  check_and_execute(plan, frame);
} catch (const std::exception& error) {
  for (const auto& communicator : communicators_) communicator->abandon(error.what());
  throw;
}

void Compiled::check_and_execute(const Plan& plan, Frame& frame) {
  const Device device = backend_.device();
  std::optional<Rehearsal> rehearsal;
  if (plan.unfused) {
    if (uses_a_group()) rehearsal.emplace(Rehearsal::Mode::recording);
    check_finite(*plan.unfused, with_state(frame.arguments), backend_);
    if (rehearsal) rehearsal->mode = Rehearsal::Mode::replaying;
  }
  const int threads = thread_count();
  reserve(frame.workspace, plan.program.bytes_for(threads), Device::cpu());
  if (backend_.is_gpu()) reserve(frame.device_workspace, plan.program.device_workspace_bytes, device);

  std::optional<VariableLock> lock(std::in_place, claims_);
  if (std::ranges::any_of(claims_, [&](const auto& claim) { return claim.variable->value.device() != device; })) {
    lock.emplace(claims_to_move_);
    for (const auto& claim : claims_) claim.variable->value = claim.variable->value.to(device);
  }
  execute(plan, frame, threads);
  lock.reset();
  frame.destinations.deliver(frame.results);
}

void Compiled::run(std::span<const Tensor> arguments, Tensors& results) {
  const Device device = backend_.device();
  Lease lease(*this);
  Frame& frame = lease.frame();
  const std::shared_ptr<const Plan> plan = begin(arguments, frame);

  const std::size_t count = plan->results.size();
  for (std::size_t i = 0; i < std::max(count, results.size()); ++i) {
    const bool is_given = i < results.size();
    // In run(list, list), borrowed memory was given as an argument, and so is not written.
    if (is_given && is_borrowed(results[i]) && !is_among(results[i], arguments)) {
      if (i >= count) fail<GraphError>("the function has {} results, but is given memory for result {}", count, i);
      require_fillable(results[i], plan->results[i], i, graph_.outputs[i]);
      frame.results.push_back(results[i]);
    } else if (i < count) {
      const Array& wanted = plan->results[i];
      const bool reuses = is_given && can_reuse(results[i], wanted, device, frame.arguments);
      frame.results.push_back(reuses ? results[i] : allocate_tensor(wanted.shape, wanted.dtype, device));
    }
  }
  if (std::ranges::any_of(frame.results, is_borrowed)) {
    frame.destinations.place(frame.arguments, frame.results, device);
  } else {
    frame.destinations.place_own(frame.results);
  }
  results.reserve(count);  // Nothing may fail once state is written.
  finish(*plan, frame);
  results.assign(std::make_move_iterator(frame.results.begin()), std::make_move_iterator(frame.results.end()));
}

void Compiled::run_into(std::span<const Tensor> arguments, const Tensors& results) {
  Lease lease(*this);
  Frame& frame = lease.frame();
  const std::shared_ptr<const Plan> plan = begin(arguments, frame);
  if (results.size() != plan->results.size())
    fail<GraphError>("the function has {} results, but is given memory for {}", plan->results.size(), results.size());
  for (std::size_t i = 0; i < results.size(); ++i) require_fillable(results[i], plan->results[i], i, graph_.outputs[i]);
  frame.results.assign(results.begin(), results.end());
  frame.destinations.place(frame.arguments, frame.results, backend_.device());
  finish(*plan, frame);
}

}  // namespace tenon
