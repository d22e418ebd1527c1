#include "backends/c/backend.hpp"

#include <fmt/format.h>

#include "backends/c/kernels/kernels.hpp"
#include "core/strides.hpp"
#include "graph/names.hpp"
#include "graph/traverse.hpp"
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
#include "ops/primitives/norm.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/primitives/transfer.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/plan/layout.hpp"

namespace tenon::c99 {
namespace {

using OperandTest = bool (*)(const Op& op, std::size_t operand);
constexpr OperandTest none = [](const Op&, std::size_t) { return false; };
constexpr OperandTest all = [](const Op&, std::size_t) { return true; };
constexpr OperandTest first = [](const Op&, std::size_t operand) { return operand == 0; };
constexpr OperandTest all_but_carries = [](const Op& op, std::size_t operand) {
  return std::cmp_greater(operand, op.as<Loop>()->carries);
};

template <class... Ts>
bool is(const Op& op) {
  return op.is<Ts...>();
}
bool is_elementwise(const Op& op) { return op.traits().elementwise || op.is<Fused>(); }

// All that the back end knows of one kind of op.
struct Entry {
  bool (*matches)(const Op&);
  void (*write)(KernelWriter&);
  OperandTest takes_strides = none, may_overwrite = none;
};

constexpr std::array entries{
    Entry{is_elementwise, write_elementwise, all, all},
    Entry{is<MatMul>, write_matmul, all},
    Entry{is<GroupedMatMul>, write_grouped_matmul, all},
    Entry{is<Convolve>, write_convolution},
    Entry{is<WindowArgmax>, write_window_argmax},

    Entry{is<Copy, Transfer>, write_copy, all, all},
    Entry{is<Embed>, write_embed, all},
    Entry{is<Concatenate>, write_concatenate, all},
    Entry{is<Iota>, write_iota},
    Entry{is<CheckIndex>, write_check_index},
    Entry{is<Gather>, write_gather, all},
    Entry{is<Scatter, ScatterExtremes>, write_scatter, all, first},
    Entry{is<FusedScatter>, write_fused_scatter, all, first},

    Entry{is<Reduce>, write_reduce},
    Entry{is<Norm>, write_norm},
    Entry{is<ArgReduce>, write_arg_reduce},
    Entry{is<Softmax>, write_softmax},
    Entry{is<Cumulative>, write_cumulative},
    Entry{is<Recurrence>, write_recurrence},
    Entry{is<ArgSort>, write_arg_sort},

    Entry{is<Solve>, write_solve},
    Entry{is<Cholesky>, write_cholesky},
    Entry{is<CholeskyDerivative>, write_cholesky_derivative},
    Entry{is<Lu>, write_lu},
    Entry{is<LogAbsDet>, write_log_abs_det},
    Entry{is<Eigh>, write_eigh},
    Entry{is<Qr>, write_qr},
    Entry{is<Svd, SingularValues>, write_svd},
    Entry{is<LeastSquares>, write_least_squares},

    Entry{is<Loop>, write_loop, all_but_carries},
    Entry{is<Branch>, write_branch, all},
    Entry{is<CheckSteps>, write_check_steps},
    Entry{is<CheckSolver>, write_check_solver},
};

const Entry& entry_for(const Node& node) {
  for (const Entry& entry : entries)
    if (entry.matches(*node.op)) return entry;
  const Site site(node.origin, node.operands);
  fail<GraphError>(
      "the primitive {} has only C++ code, so it cannot be saved as C; write it with Tenon's ops, and "
      "custom_rop if it needs a derivative of its own",
      in_quotes(node.op->name()));
}

Strided strided_for(std::string name, const Type& type, const Shape& strides) {
  Strided buffer{std::move(name), type.dtype, extents_of(type.shape), extents_of(strides)};
  // An empty array is a null pointer, which may not be moved.
  if (buffer.count() == 0) std::ranges::fill(buffer.strides, 0);
  return buffer;
}

}  // namespace

std::int64_t Strided::count() const { return count_of(shape); }
std::string Strided::at(const Texts& index) const { return name + "[" + offset_of(index, strides) + "]"; }
std::string Strided::part(const Texts& leading) const { return moved(name, offset_of(leading, strides)); }

KernelWriter::KernelWriter(Module& of_file, const PlannedNode& of_kernel)
    : Writer(of_file, of_kernel.node->operands.empty() ? i64 : of_kernel.node->operands[0].dtype()),
      planned(of_kernel) {
  const Node& node = *planned.node;
  for (const Var& operand : node.operands)
    in.push_back(strided_for(add_array(fmt::format("in{}", in.size()), operand.dtype(), false), type_of(operand),
                             planned.strides[in.size()]));
  for (std::size_t i = 0; i < node.types.size(); ++i) {
    out.push_back(strided_for(add_array(fmt::format("out{}", i), node.types[i].dtype, true), node.types[i],
                              planned.strides_of_output(i)));
    if (const std::optional<std::size_t>& operand = planned.overwrites[i]) in[*operand].name = out[i].name;
  }
}

bool has_kernel_for(const Op& op) {
  return std::ranges::any_of(entries, [&](const Entry& entry) { return entry.matches(op); });
}

bool has_node(const Body& body, bool (*is_wanted)(const Node&)) {
  return std::ranges::any_of(topological_order(body.results), [&](const NodePtr& node) {
    const auto has_it = [&](const Body* inner) { return has_node(*inner, is_wanted); };
    return is_wanted(*node) || std::ranges::any_of(bodies_of(*node->op), has_it);
  });
}

Texts ops_of(const Node& node) {
  const Fused* fused = node.op->as<Fused>();
  if (fused == nullptr) return {std::string(node.op->name())};
  Texts ops;
  for (const NodePtr& member : topological_order(fused->body.results))
    if (is_computed(*member) && std::ranges::count(ops, member->op->name()) == 0) ops.emplace_back(member->op->name());
  return ops;
}

std::string word_for(const Node& node) {
  constexpr std::size_t most_named = 3;
  const Texts ops = ops_of(node);
  return ops.empty() || ops.size() > most_named ? "fused" : fmt::format("{}", fmt::join(ops, "_"));
}

bool PrintingBackend::takes_strides(const Node& node, std::size_t operand) const {
  return entry_for(node).takes_strides(*node.op, operand);
}

// C does not let memory of one type be used as another.
bool PrintingBackend::may_overwrite(const Node& node, std::size_t operand) const {
  const DType own = node.operands[operand].dtype();
  const auto could_be_confused = [&](const Type& result) {
    return result.dtype != own && size_of(result.dtype) == size_of(own);
  };
  return entry_for(node).may_overwrite(*node.op, operand) && std::ranges::none_of(node.types, could_be_confused);
}

KernelMaker PrintingBackend::maker_for(const PlannedNode& planned) const {
  KernelWriter kernel(module_, planned);
  entry_for(*planned.node).write(kernel);
  printed_.insert_or_assign(planned.node.get(),
                            Printed{kernel.finish(word_for(*planned.node)), !planned.journaled.empty()});
  return [](Sizes) { return Kernel{}; };
}

void PrintingBackend::execute(FunctionRef<void()>) const { fail<Error>("this back end only prints its kernels"); }

const PrintingBackend::Printed& PrintingBackend::printed_for(const Blueprint& blueprint,
                                                             const Blueprint::Step& step) const {
  return printed_.at(blueprint.works[step.work].node.get());
}

}  // namespace tenon::c99
