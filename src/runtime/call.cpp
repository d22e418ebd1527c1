// One call of a compiled function. Once warm, nothing here allocates.
#include <algorithm>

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

bool can_reuse(const Tensor& tensor, const Array& wanted, const Tensors& arguments) {
  if (!is_sole_owner(tensor)) return false;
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

class Compiled::StateLock {
 public:
  explicit StateLock(const std::vector<Use>& uses) : uses_(uses) {
    for (const auto& [variable, writes] : uses_) writes ? variable->mutex.lock() : variable->mutex.lock_shared();
  }
  StateLock(const StateLock&) = delete;
  StateLock& operator=(const StateLock&) = delete;
  ~StateLock() {
    for (const auto& [variable, writes] : uses_) writes ? variable->mutex.unlock() : variable->mutex.unlock_shared();
  }

 private:
  const std::vector<Use>& uses_;
};

void Compiled::run(std::span<const Tensor> arguments, Tensors& results) {
  const std::shared_ptr<const Plan> plan = plan_for(arguments);
  if (plan->unfused) check_finite(*plan->unfused, with_state(arguments), backend_);
  const Program& program = plan->program;
  Lease lease(*this);
  Frame& frame = lease.frame();

  // Holding the arguments keeps them from being reused as results, or lost if `arguments` is a view of `results`.
  frame.arguments.assign(arguments.begin(), arguments.end());
  for (std::size_t i = 0; i < plan->results.size(); ++i) {
    const Array& wanted = plan->results[i];
    const bool reuses = i < results.size() && can_reuse(results[i], wanted, frame.arguments);
    frame.results.push_back(reuses ? results[i] : allocate_tensor(wanted.shape, wanted.dtype));
  }
  for (const Tensor& argument : frame.arguments) frame.externals.push_back(array_of(argument).data);
  for (const Var& variable : state_)
    frame.externals.push_back(array_of(made_by<Shared>(variable)->variable->value).data);
  for (const Tensor& result : frame.results) frame.externals.push_back(array_of(result).data);

  const int threads = thread_count();
  if (const std::int64_t bytes = program.bytes_for(threads); !frame.workspace || frame.workspace->size() < bytes) {
    frame.workspace.reset();
    frame.workspace = std::make_unique<Buffer>(bytes);
  }
  results.reserve(frame.results.size());  // Nothing may fail once state is written.

  const StateLock lock(uses_);
  backend_.execute([&] { program.run(frame.externals.data(), frame.workspace->data(), threads); });
  results.assign(std::make_move_iterator(frame.results.begin()), std::make_move_iterator(frame.results.end()));
}

}  // namespace tenon
