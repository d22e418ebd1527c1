// Chooses each node's kernel. A tuned kernel has one entry in `tuned_kernels`; any other op runs its reference code.
#include "backends/cpu/axis/along_axis.hpp"
#include "backends/cpu/conv/nodes.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/array.hpp"
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/distributed/buckets.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/custom/check_solver.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/plan/control.hpp"

namespace tenon::cpu {
namespace {

AxisShape around(const KernelRequest& request, int first_axis, int last_axis) {
  const Shape& shape = request.node.operands[0].shape();
  const auto count = [&](int first, int last) {
    std::int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= request.extent(at(shape, axis));
    return product;
  };
  return {request.node.operands[0].dtype(), count(0, first_axis), count(first_axis, last_axis + 1),
          count(last_axis + 1, static_cast<int>(shape.size()))};
}
AxisShape around(const KernelRequest& request, int axis) { return around(request, axis, axis); }

// Runs the op's own code: a user's kernel, or the reference of an op whose lowering was disabled.
Kernel host_kernel(const KernelRequest& request) {
  const Node& node = request.node;
  const auto sized = [&](Types types) {
    for (Type& type : types) type.shape = extents_at(type.shape, request.sizes);
    return types;
  };
  const auto number = [&](const Dim& dim) { return with_sizes(dim, request.sizes); };
  return {[op = uses_sizes(*node.op) ? with_extents(node.op, number) : node.op, origin = node.origin,
           inputs = sized(types_of(node.operands)), outputs = sized(node.types)](const Launch& launch) {
    std::byte* const* next = launch.operands;
    Tensors x, y;
    for (const Type& type : inputs) x.push_back(wrap_bytes(*next++, extents_of(type.shape), type.dtype));
    for (const Type& type : outputs) y.push_back(wrap_bytes(*next++, extents_of(type.shape), type.dtype));
    const Site site(origin);
    note_foreign_kernel();
    op->reference(x, y);
  }};
}

Kernel reduction_kernel(const Reduce& op, const KernelRequest& request) {
  const bool axes_adjoin =
      std::ranges::is_sorted(op.axes) && op.axes.back() - op.axes.front() + 1 == std::ssize(op.axes);
  return axes_adjoin ? reduce_kernel(around(request, op.axes.front(), op.axes.back()), op.combine)
                     : host_kernel(request);
}

KernelMaker copy_maker(const PlannedNode& planned, Execution) {
  return [type = planned.node->types[0], to = planned.strides_of_output(0), from = planned.strides[0]](Sizes sizes) {
    return copy_kernel(extents_at(type.shape, sizes), extents_at(to, sizes), extents_at(from, sizes), type.dtype);
  };
}

Kernel check_steps_kernel(const CheckSteps& op, const KernelRequest& request) {
  const std::int64_t bound = request.extent(op.max_steps);
  return {[=, check = CheckSteps{bound, op.for_memory}, origin = request.node.origin,
           count = count_of(request.shape(0))](const Launch& launch) {
    const bool* goes_on = launch.operand<bool>(0);
    const std::int64_t* taken = launch.operand<std::int64_t>(1);
    for (std::int64_t i = 0; i < count; ++i) {
      if (!goes_on[i] || taken[i] < bound) continue;
      const Site site(origin);
      check.refuse();
    }
    std::copy_n(goes_on, count, launch.operand<bool>(2));
  }};
}

Kernel check_solver_kernel(const CheckSolver& op, const KernelRequest& request) {
  return {[op, origin = request.node.origin, count = count_of(request.shape(0))](const Launch& launch) {
    const std::int64_t* faults = launch.operand<std::int64_t>(0);
    for (std::int64_t i = 0; i < count; ++i) {
      if (faults[i] == 0) continue;
      const Site site(origin);
      op.refuse(faults[i]);
    }
    std::fill_n(launch.operand<std::int64_t>(1), count, 0);
  }};
}

Kernel exchange_kernel(ExchangeCode code, const Origin& origin) {
  return {[code = std::move(code), origin](const Launch& launch) {
    const Site site(origin);
    code(launch.operands);
  }};
}

Kernel start_exchange_kernel(const StartExchange& op, const KernelRequest& request) {
  std::vector<Extents> shapes;
  for (std::size_t i = 1; i < request.node.operands.size(); ++i) shapes.push_back(request.shape(i));
  return exchange_kernel(code_for(op, request.node.operands[1].dtype(), shapes), request.node.origin);
}

Kernel finish_exchange_kernel(const FinishExchange& op, const KernelRequest& request) {
  std::vector<Extents> shapes;
  for (std::size_t i = 1; i < request.node.types.size(); ++i) shapes.push_back(request.result_shape(i));
  return exchange_kernel(code_for(op, shapes), request.node.origin);
}

// A question about one operand of a node, or about one output.
using OperandTest = bool (*)(const Op& op, std::size_t operand);
constexpr OperandTest none = [](const Op&, std::size_t) { return false; };
constexpr OperandTest all = [](const Op&, std::size_t) { return true; };
constexpr OperandTest only_first = [](const Op&, std::size_t operand) { return operand == 0; };
constexpr OperandTest all_but_second = [](const Op&, std::size_t operand) { return operand != 1; };

// Sums are cleared first. Along an axis of just `width`, one has an operand's shape, and might be given its memory.
bool sums_may_overwrite(const Op& op, std::size_t) {
  const FusedSums& fused = *op.as<FusedSums>();
  return at(fused.shape(), fused.axis) != fused.width;
}

bool is_before_sums(const Op& op, std::size_t output) {
  const FusedSums& fused = *op.as<FusedSums>();
  return std::cmp_less(output, std::ssize(fused.body.results) - fused.sums);
}

// All that the back end knows of one kind of op.
struct Entry {
  bool (*matches)(const Op&);
  std::function<KernelMaker(const PlannedNode&, Execution)> prepare;
  OperandTest takes_strides = none, may_overwrite = none, writes_strides = none;
};

KernelMaker for_each_size(const PlannedNode& planned, std::function<Kernel(const KernelRequest&)> make) {
  return [planned, make = std::move(make)](Sizes sizes) { return make({planned, sizes}); };
}

// `make` either gives a maker for a planned node, or else a kernel for a request, with the op before it if it needs
// that.
template <class T, class Make>
Entry entry(Make make, OperandTest takes_strides = none, OperandTest may_overwrite = none,
            OperandTest writes_strides = none) {
  const auto prepare = [make](const PlannedNode& planned, Execution execution) {
    if constexpr (std::invocable<Make, const T&, const KernelRequest&>) {
      return for_each_size(planned, std::bind_front(make, *planned.node->op->as<T>()));
    } else if constexpr (std::invocable<Make, const KernelRequest&>) {
      return for_each_size(planned, make);
    } else {
      return make(planned, execution);
    }
  };
  return {[](const Op& op) { return op.is<T>(); }, prepare, takes_strides, may_overwrite, writes_strides};
}

std::vector<Entry> tuned_kernels() {
  using Request = const KernelRequest&;
  return {
      {[](const Op& op) { return op.traits().elementwise; }, fused_maker, all, all, all},
      entry<Fused>(
          fused_maker, fused_takes_strides,
          [](const Op& op, std::size_t i) { return std::cmp_greater_equal(i, op.as<Fused>()->factors); },
          [](const Op& op, std::size_t) { return op.as<Fused>()->factors == 0; }),
      entry<FusedSums>(fused_sums_maker, all, sums_may_overwrite, is_before_sums),
      entry<MatMul>(fused_maker, all),
      entry<FusedRows>(fused_rows_maker, all),
      entry<FusedBlocks>(fused_blocks_maker, all),
      entry<FusedLanes>(fused_lanes_maker, all),
      entry<GroupedMatMul>(grouped_kernel,
                           [](const Op& op, std::size_t i) { return i == 1 && !op.as<GroupedMatMul>()->scatters; }),

      entry<Copy>(copy_maker, all, none, all),
      entry<Embed>(embed_kernel, all),
      entry<Concatenate>(concatenate_kernel, all),
      entry<Iota>(iota_kernel),
      entry<CheckIndex>(check_index_kernel),
      entry<Gather>(gather_kernel, all),
      entry<Scatter>(scatter_kernel, all_but_second, only_first),
      entry<ScatterExtremes>(scatter_kernel, all_but_second, only_first),
      entry<FusedScatter>(
          fused_scatter_kernel, [](const Op&, std::size_t i) { return i == 0 || i == 2; }, only_first),

      entry<Reduce>(reduction_kernel),
      entry<ArgReduce>(
          [](const ArgReduce& op, Request r) { return arg_reduce_kernel(around(r, op.axis), op.combine); }),
      entry<Softmax>([](const Softmax& op, Request r) { return softmax_kernel(around(r, op.axis), op.form); }),
      entry<Cumulative>([](const Cumulative& op, Request r) {
        return cumulative_kernel(around(r, op.axis), op.combine, op.reverse, op.exclusive);
      }),
      entry<Recurrence>(
          [](const Recurrence& op, Request r) { return recurrence_kernel(around(r, op.axis), op.reverse); }),
      entry<ArgSort>([](const ArgSort& op, Request r) {
        return argsort_kernel(around(r, op.axis), op.descending, r.extent(op.count));
      }),

      entry<Convolve>([](const Convolve& op, Request r) { return convolution_kernel(shape_of(op, r), op.result); }),
      entry<WindowArgmax>(pooling_kernel),
      entry<Solve>(solve_kernel, all),
      entry<Cholesky>(cholesky_kernel, all),
      entry<CholeskyDerivative>(cholesky_derivative_kernel, all),
      entry<Lu>(lu_kernel, all),
      entry<LogAbsDet>(log_abs_det_kernel, all),
      entry<Eigh>(eigh_kernel, all),
      entry<Qr>(qr_kernel, all),
      entry<Svd>(svd_kernel, all),
      entry<SingularValues>(svd_kernel, all),
      entry<LeastSquares>(least_squares_kernel, all),

      entry<Loop>([](const PlannedNode& p, Execution execution) { return loop_maker(p, execution); },
                  [](const Op& op, std::size_t i) { return std::cmp_greater(i, op.as<Loop>()->carries); }),
      entry<CheckSteps>(check_steps_kernel),
      entry<CheckSolver>(check_solver_kernel),
      entry<StartExchange>(start_exchange_kernel),
      entry<FinishExchange>(finish_exchange_kernel),
      entry<Branch>([](const PlannedNode& p, Execution execution) { return branch_maker(p, backend(execution)); }, all),
      {[](const Op&) { return true; }, [](const PlannedNode& p, Execution) { return for_each_size(p, host_kernel); }},
  };
}

const Entry& entry_for(const Node& node) {
  static const NeverDestroyed<std::vector<Entry>> entries(tuned_kernels());
  return *std::ranges::find_if(*entries, [&](const Entry& candidate) { return candidate.matches(*node.op); });
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Execution execution) : execution_(execution) {}

  const Backend& interpreting() const override {
    return execution_ == Execution::machine_code ? backend(Execution::checking) : *this;
  }
  bool takes_strides(const Node& node, std::size_t operand) const override {
    return entry_for(node).takes_strides(*node.op, operand);
  }
  bool writes_strides(const Node& node, std::size_t output) const override {
    return entry_for(node).writes_strides(*node.op, output);
  }
  bool may_overwrite(const Node& node, std::size_t operand) const override {
    return entry_for(node).may_overwrite(*node.op, operand);
  }
  KernelMaker maker_for(const PlannedNode& planned) const override {
    return entry_for(*planned.node).prepare(planned, execution_);
  }

  void execute(FunctionRef<void()> kernels) const override {
    const FlushDenormals flush;
    kernels();
  }
  void execute_repeatedly(FunctionRef<void()> kernels, int threads, bool& wants_team) const override {
    execute([&] { run_kernels(kernels, threads, wants_team); });
  }

 private:
  Execution execution_;
};

struct Backends {
  std::array<CpuBackend, 3> by_execution{CpuBackend(Execution::machine_code), CpuBackend(Execution::interpreted),
                                         CpuBackend(Execution::checking)};
};

}  // namespace

const Backend& backend(Execution execution) {
  static const NeverDestroyed<Backends> backends;
  return backends->by_execution.at(static_cast<std::size_t>(execution));
}

}  // namespace tenon::cpu
