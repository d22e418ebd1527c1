// Chooses each node's kernel.
#include "backends/cpu/axis/along_axis.hpp"
#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/array.hpp"
#include "core/never_destroyed.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/plan/control.hpp"

namespace tenon::cpu {
namespace {

AxisShape around(const KernelRequest& request, int first_axis, int last_axis) {
  const Extents shape = request.shape(0);
  const auto count = [&](int first, int last) { return count_of(picked(shape, axis_range(first, last))); };
  return {request.node.operands[0].dtype(), count(0, first_axis), count(first_axis, last_axis + 1),
          count(last_axis + 1, static_cast<int>(shape.size()))};
}
AxisShape around(const KernelRequest& request, int axis) { return around(request, axis, axis); }

WindowAxis window_axis(const Sliding& sliding, std::size_t axis, const Extents& image, const Extents& taps,
                       const Extents& response) {
  const auto of_plane = [&](const Extents& shape) { return shape[shape.size() - 2 + axis]; };
  return {of_plane(image),      of_plane(taps),        of_plane(response),
          sliding.stride[axis], sliding.padding[axis], sliding.dilation[axis]};
}

Kernel kernel_of(const Convolve& op, const KernelRequest& request) {
  const std::vector<Extents> shapes =
      op.all_three(std::vector{request.shape(0), request.shape(1)}, request.result_shape());
  const Extents &image = shapes[0], &filter = shapes[1];
  const auto axis = [&](std::size_t i) { return window_axis(op.sliding, i, image, filter, shapes[2]); };
  const std::int64_t groups = extent_of(op.groups);
  return convolution_kernel(
      {request.node.types[0].dtype, image[0], groups, filter[1], filter[0] / groups, axis(0), axis(1)}, op.result);
}

Kernel kernel_of(const WindowArgmax& op, const KernelRequest& request) {
  const Extents image = request.shape(0);
  const auto axis = [&](std::size_t i) { return window_axis(op.sliding, i, image, op.taps, request.result_shape()); };
  return window_argmax_kernel(request.node.operands[0].dtype(), count_of(part_of(image, 0, image.size() - 2)), axis(0),
                              axis(1));
}

// Runs the op's own code: a user's kernel, or the reference of an op whose lowering was disabled.
Kernel host_kernel(const KernelRequest& request) {
  const Node& node = request.node;
  return {[op = node.op, origin = node.origin, inputs = types_of(node.operands),
           outputs = node.types](const Launch& launch) {
    std::byte* const* next = launch.operands;
    Tensors x, y;
    for (const Type& type : inputs) x.push_back(wrap_bytes(*next++, extents_of(type.shape), type.dtype));
    for (const Type& type : outputs) y.push_back(wrap_bytes(*next++, extents_of(type.shape), type.dtype));
    const Site site(origin);
    op->reference(x, y);
  }};
}

class CpuBackend final : public Backend {
 public:
  bool takes_strides(const Node& node, std::size_t operand) const override {
    const Op& op = *node.op;
    if (const Loop* loop = op.as<Loop>()) return std::cmp_greater(operand, loop->carries);
    if (const auto* grouped = op.as<GroupedMatMul>()) return operand == 1 && !grouped->scatters;
    if (op.is<Scatter>()) return operand != 1;
    return op.traits().elementwise || op.is<Fused, FusedRows, MatMul, Copy, Embed, Concatenate, Gather, Branch>();
  }

  bool may_overwrite(const Node& node, std::size_t operand) const override {
    if (const Fused* fused = node.op->as<Fused>()) return std::cmp_greater_equal(operand, fused->factors);
    return node.op->traits().elementwise || (node.op->is<Scatter>() && operand == 0);
  }

  Kernel kernel_for(const KernelRequest& request) const override {
    const Op& op = *request.node.op;
    if (op.traits().elementwise || op.is<Fused, MatMul>()) return fused_kernel(request);
    if (op.is<Copy>())
      return copy_kernel(request.shape(0), dense_strides(request.shape(0)), request.strides[0],
                         request.node.types[0].dtype);
    if (op.is<GroupedMatMul>()) return grouped_kernel(request);
    if (op.is<FusedRows>()) return fused_rows_kernel(request);
    if (op.is<Embed>()) return embed_kernel(request);
    if (op.is<Concatenate>()) return concatenate_kernel(request);
    if (op.is<Iota>()) return iota_kernel(request);
    if (op.is<CheckIndex>()) return check_index_kernel(request);
    if (op.is<Gather>()) return gather_kernel(request);
    if (op.is<Scatter>()) return scatter_kernel(request);
    if (op.is<Solve>()) return solve_kernel(request);
    if (op.is<Cholesky>()) return cholesky_kernel(request);
    if (op.is<LogAbsDet>()) return log_abs_det_kernel(request);
    if (op.is<Eigh>()) return eigh_kernel(request);
    if (op.is<Loop>()) return loop_kernel(request, *this);
    if (op.is<Branch>()) return branch_kernel(request, *this);
    if (const auto* it = op.as<Reduce>();
        it != nullptr && it->axes == axis_range(it->axes.front(), it->axes.back() + 1))
      return reduce_kernel(around(request, it->axes.front(), it->axes.back()), it->combine);
    if (const auto* it = op.as<ArgReduce>()) return arg_reduce_kernel(around(request, it->axis), it->combine);
    if (const auto* it = op.as<Softmax>()) return softmax_kernel(around(request, it->axis), it->form);
    if (const auto* it = op.as<Cumulative>())
      return cumulative_kernel(around(request, it->axis), it->combine, it->reverse, it->exclusive);
    if (const auto* it = op.as<Recurrence>()) return recurrence_kernel(around(request, it->axis), it->reverse);
    if (const auto* it = op.as<ArgSort>())
      return argsort_kernel(around(request, it->axis), it->descending, extent_of(it->count));
    if (const auto* it = op.as<Convolve>()) return kernel_of(*it, request);
    if (const auto* it = op.as<WindowArgmax>()) return kernel_of(*it, request);
    return host_kernel(request);
  }

  void execute(FunctionRef<void()> kernels) const override {
    const FlushDenormals flush;
    kernels();
  }
};

}  // namespace

const Backend& backend() {
  static const NeverDestroyed<CpuBackend> instance;
  return *instance;
}

}  // namespace tenon::cpu
