// One call of a compiled function. Once warm, nothing here allocates.
#include <algorithm>
#include <atomic>

#include "core/threads.hpp"
#include "runtime/compiled.hpp"
#include "runtime/finite.hpp"

namespace tenon {
namespace {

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

// Sizes often grow a little with each call, as in decoding. Memory that is not touched costs the host nothing.
void reserve(std::unique_ptr<Buffer>& buffer, std::int64_t bytes, Device device) {
  if (buffer && buffer->size() >= bytes) return;
  if (buffer && device == Device::cpu()) bytes = std::max(bytes, std::min(buffer->size() * 3 / 2, memory_limit() / 2));
  buffer.reset();
  buffer = std::make_unique<Buffer>(bytes, device);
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
  for (const Tensor& result : frame.results) frame.externals.push_back(array_of(result).data);
  std::byte* workspace = frame.workspace->data();
  Workers workers = plan.program.workers_in(workspace, threads);
  if (!backend_.is_gpu()) {
    frame.journal.clear();
    workers.journal = &frame.journal;
    const std::atomic_ref has_run(plan.has_run);
    if (state_.size() > updated().size()) {
      workers.kept_forms = &kept_forms_;
      workers.may_add_forms = !has_run;
    }
    if (workers.may_add_forms) kept_forms_.locate();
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

void Compiled::run(std::span<const Tensor> arguments, Tensors& results) {
  const Device device = backend_.device();
  Lease lease(*this);
  Frame& frame = lease.frame();

  // Holding the arguments keeps them from being reused as results, or lost if `arguments` is a view of `results`.
  frame.arguments.assign(arguments.begin(), arguments.end());
  for (Tensor& argument : frame.arguments)
    if (Access::array(argument) && argument.device() != device) argument = argument.to(Device::cpu());
  const std::shared_ptr<const Plan> plan = plan_for(frame.arguments);
  if (plan->unfused) check_finite(*plan->unfused, with_state(frame.arguments), backend_);
  for (std::size_t i = 0; i < plan->results.size(); ++i) {
    const Array& wanted = plan->results[i];
    const bool reuses = i < results.size() && can_reuse(results[i], wanted, device, frame.arguments);
    frame.results.push_back(reuses ? results[i] : allocate_tensor(wanted.shape, wanted.dtype, device));
  }
  const int threads = thread_count();
  reserve(frame.workspace, plan->program.bytes_for(threads), Device::cpu());
  if (backend_.is_gpu()) reserve(frame.device_workspace, plan->program.device_workspace_bytes, device);
  results.reserve(frame.results.size());  // Nothing may fail once state is written.

  std::optional<VariableLock> lock(std::in_place, claims_);
  if (std::ranges::any_of(claims_, [&](const auto& claim) { return claim.variable->value.device() != device; })) {
    lock.emplace(claims_to_move_);
    for (const auto& claim : claims_) claim.variable->value = claim.variable->value.to(device);
  }
  execute(*plan, frame, threads);
  results.assign(std::make_move_iterator(frame.results.begin()), std::make_move_iterator(frame.results.end()));
}

}  // namespace tenon
