// Chooses each node's kernel.
#include "backends/cuda/kernels.hpp"
#include "core/never_destroyed.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/plan/control.hpp"

namespace tenon::cuda {
namespace {

// A kernel's parameters hold 32,764 bytes.
constexpr std::size_t most_pointers = 4000;
// What one thread should do in the time of a launch. It is an estimate: nothing has been timed on a GPU.
constexpr std::int64_t scalar_work_per_launch = 200;

void add_copy(Sequence& work) {
  const Extents shape = work.request.shape(0);
  work.copy(shape, work.result(), dense_strides(shape), work.operand(0), work.request.strides[0]);
}

void add_embed(Sequence& work) {
  const KernelRequest& request = work.request;
  const View place = request.node.op->as<Embed>()->region.within(View::dense(request.result_shape()));
  work.clear(work.result(), count_of(request.result_shape()));
  work.copy(request.shape(0), work.result().plus(extent_of(place.offset)), extents_of(place.strides), work.operand(0),
            request.strides[0]);
}

void add_concatenate(Sequence& work) {
  const KernelRequest& request = work.request;
  const int axis = request.node.op->as<Concatenate>()->axis;
  const Extents strides = dense_strides(request.result_shape());
  Place to = work.result();
  for (std::size_t i = 0; i < request.strides.size(); ++i) {
    const Extents shape = request.shape(i);
    work.copy(shape, to, strides, work.operand(i), request.strides[i]);
    to = to.plus(at(shape, axis) * at(strides, axis));
  }
}

void add_iota(Sequence& work) { work.for_each(work.request.result_shape()[0], {{"y", work.result()}}, "y[i] = i;"); }

// cuDNN counts in 32 bits.
bool fits_cudnn(const Node& node) {
  const auto is_small = [](const Type& type) {
    return most_of(product_of(type.shape)) <= std::numeric_limits<int>::max();
  };
  return std::ranges::all_of(joined(types_of(node.operands), node.types), is_small);
}

bool has_few_arrays(const Node& node) { return node.operands.size() + node.types.size() <= most_pointers; }

// All that the back end knows of one kind of op, but for branches and what the kernel IR takes.
struct Builder {
  bool (*matches)(const Node&);
  void (*add)(Sequence&);
  bool takes_any_strides = false;  // If not, it takes those that the host's kernel does.
};

template <class... Ts>
bool is(const Node& node) {
  return node.op->is<Ts...>();
}

bool is_elementwise(const Node& node) {
  const Fused* fused = node.op->as<Fused>();
  return node.op->traits().elementwise || (fused != nullptr && fused->factors == 0 && has_few_arrays(node));
}

constexpr std::array kernels{
    Builder{[](const Node& node) { return is<FusedRows>(node) && has_few_arrays(node); }, add_rows},
    Builder{is<Reduce, ArgReduce, Softmax>, add_rows, true},
    Builder{is<MatMul>, add_matmul},
    Builder{is<GroupedMatMul>, add_grouped_matmul},
    Builder{[](const Node& node) { return is<Convolve>(node) && fits_cudnn(node); }, add_convolution},
    Builder{is<WindowArgmax>, add_window_argmax},
    Builder{is<Cumulative>, add_cumulative},
    Builder{is<Recurrence>, add_recurrence},
    Builder{is<CheckIndex>, add_check_index},
    Builder{is<Gather>, add_gather},
    Builder{is<Scatter, ScatterExtremes>, add_scatter},
    Builder{is<ArgSort>, add_argsort},
    Builder{is<Copy>, add_copy},
    Builder{is<Embed>, add_embed},
    Builder{is<Concatenate>, add_concatenate},
    Builder{is<Iota>, add_iota},
};

const Builder* builder_for(const Node& node) {
  const auto* found = std::ranges::find_if(kernels, [&](const Builder& builder) { return builder.matches(node); });
  return found != kernels.end() ? found : nullptr;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(Context& context, bool tf32, const Backend& host) : context_(context), tf32_(tf32), host_(host) {}

  Device device() const override { return context_.device; }
  const Backend& host() const override { return host_; }
  bool has_kernel(const Node& node) const override {
    return builder_for(node) != nullptr || is_elementwise(node) || is<Loop, Branch, FusedLanes>(node);
  }

  bool takes_strides(const Node& node, std::size_t operand) const override {
    const Builder* builder = builder_for(node);
    return (builder != nullptr && builder->takes_any_strides) || host_.takes_strides(node, operand);
  }
  bool may_overwrite(const Node& node, std::size_t operand) const override {
    return has_kernel(node) && host_.may_overwrite(node, operand);
  }

  KernelMaker maker_for(const PlannedNode& planned) const override {
    const Node& node = *planned.node;
    if (is<Branch>(node)) return branch_maker(planned, *this);
    if (const Builder* builder = builder_for(node)) return sequence_maker(planned, builder->add);
    const auto* lanes = node.op->as<FusedLanes>();
    std::optional<ir::Instance> code = lanes != nullptr ? ir::lower_lanes(planned)
                                       : is<Loop>(node) ? ir::lower_small_loop(planned, scalar_work_per_launch)
                                                        : ir::lower_elementwise(planned);
    if (code && code->routine.arrays.size() + code->routine.refusals.size() + (is<Loop>(node) ? 1 : 0) <= most_pointers)
      return sequence_maker(planned, [instance = std::make_shared<const ir::Instance>(std::move(*code))](
                                         Sequence& work) { add_routine(work, instance); });
    return lanes != nullptr ? body_maker(lanes->body_for_all_lanes(), planned, *this) : loop_maker(planned, *this);
  }

  void execute(FunctionRef<void()> kernels) const override {
    const std::scoped_lock lock(context_.mutex);
    try {
      host_.execute(kernels);
    } catch (...) {
      // The stream must be idle, and clear of faults, before the call's memory is let go.
      context_.raise_fault();
      throw;
    }
    context_.raise_fault();
  }

  double seconds(FunctionRef<void()> kernels) const override { return context_.driver.seconds(kernels); }
  std::function<void()> record(FunctionRef<void()> kernels) const override { return context_.driver.record(kernels); }

  void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) const override {
    // The host must not go on with what was computed from a bad position.
    if (route == Route::to_host) context_.raise_fault();
    if (bytes > 0) context_.driver.copy(to, from, bytes, route);
  }
  void clear(std::byte* to, std::int64_t bytes) const override {
    if (bytes > 0) context_.driver.clear(to, bytes);
  }

 private:
  // The printed source has numbers for sizes, so each call's node is made anew with them.
  KernelMaker sequence_maker(const PlannedNode& planned, std::function<void(Sequence&)> add) const {
    return [this, planned, add = std::move(add)](Sizes sizes) {
      PlannedNode sized = planned;
      sized.node = with_sizes(planned.node, sizes);
      const KernelRequest request(sized, sizes);
      Sequence work(context_, request, tf32_);
      add(work);
      return work.finish();
    };
  }

  Context& context_;
  bool tf32_;
  const Backend& host_;
};

struct Opened {
  explicit Opened(Device device) : context(device) {}
  Context context;
  std::map<std::pair<bool, const Backend*>, CudaBackend> backends;  // By `tf32` and the host.
};

}  // namespace

const Backend& backend(Device device, bool tf32, const Backend& host) {
  static const NeverDestroyed<std::pair<std::mutex, std::map<int, Opened>>> all;
  const std::scoped_lock lock(all->first);
  Opened& opened = all->second.try_emplace(Access::gpu(device), device).first->second;
  return opened.backends.try_emplace({tf32, &host}, opened.context, tf32, host).first->second;
}

}  // namespace tenon::cuda
