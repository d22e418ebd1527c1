// Elementwise work and matrix products, apart or together.
#include "ops/primitives/fused.hpp"

#include "backends/cpu/fused/grid.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"
#include "runtime/kernel/lower.hpp"

namespace tenon::cpu {
namespace {

GemmShape gemm_shape(const KernelRequest& request, std::size_t left) {
  const Extents c = request.result_shape();
  const std::size_t leading = c.size() - 2;
  const auto matrix = [&](const Extents& strides) {
    return MatrixStrides{strides[leading], strides.back(), part_of(strides, 0, leading)};
  };
  return {request.node.operands[0].dtype(),
          c[leading],
          c.back(),
          request.shape(left).back(),
          matrix(request.strides[left]),
          matrix(request.strides[left + 1]),
          matrix(dense_strides(c)),
          part_of(c, 0, leading),
          left > 0};
}

// One GEMM for each pair of factors, into operand `holder` or else into scratch. The last has the epilogue, which finds
// the sum in its launch's operand 2 and the node's own table of operands in operand 3.
Kernel products_kernel(const KernelRequest& request, std::size_t factors, std::optional<std::size_t> holder,
                       const GemmEpilogue& epilogue = {}) {
  const std::int64_t bytes = count_of(request.result_shape()) * size_of(request.node.operands[0].dtype());
  const std::int64_t sum_bytes = holder ? 0 : round_up(bytes, buffer_alignment);
  Kernel kernel;
  std::vector<Kernel> gemms;
  for (std::size_t left = 0; left < factors; left += 2) {
    const Kernel& gemm =
        gemms.emplace_back(gemm_kernel(gemm_shape(request, left), left + 2 == factors ? epilogue : GemmEpilogue{}));
    kernel.scratch_bytes = std::max(kernel.scratch_bytes, sum_bytes + gemm.scratch_bytes);
    kernel.worker_scratch_bytes = std::max(kernel.worker_scratch_bytes, gemm.worker_scratch_bytes);
  }
  kernel.run = [=](const Launch& launch) {
    for (std::size_t i = 0; i < gemms.size(); ++i) {
      const std::array operands{launch.operands[2 * i], launch.operands[2 * i + 1],
                                holder ? launch.operands[*holder] : launch.scratch,
                                reinterpret_cast<std::byte*>(const_cast<std::byte**>(launch.operands))};
      gemms[i].run({operands.data(), launch.scratch + sum_bytes, launch.workers});
    }
  };
  return kernel;
}

// The product goes where an output will, if one can take it; else to scratch. Each block of it is then finished in
// cache.
Kernel epilogue_kernel(const Body& body, std::size_t factors, const KernelRequest& request, Execution execution) {
  const Nodes nodes = topological_order(body.results);
  const Var product =
      output_of(*std::ranges::find_if(nodes, [](const NodePtr& node) { return node->op->is<MatMul>(); }));
  const Var stand_in = placeholder(type_of(product));
  const Body epilogue{joined(Vars{stand_in}, part_of(body.parameters, factors)),
                      substitute(body.results, {product}, {stand_in})};

  std::vector<std::optional<std::size_t>> overwrites = request.overwrites;
  std::optional<std::size_t> holder;
  for (std::size_t i = 0; i < overwrites.size(); ++i) {
    std::optional<std::size_t>& input = overwrites[i];
    if (input) {
      *input -= factors - 1;
    } else if (!holder && body.results[i].dtype() == product.dtype()) {
      holder = body.parameters.size() + i;
      input = 0;
    }
  }
  const Extents extents = request.result_shape(), dense = dense_strides(extents);
  const std::vector strides = joined(joined(std::vector<Extents>{dense}, part_of(request.strides, factors)),
                                     std::vector(body.results.size(), dense));
  const auto code =
      std::make_shared<const Executable>(ir::lower_elementwise(epilogue, extents, strides, overwrites), execution);

  // A worker's scratch starts with the epilogue's table of arrays.
  const auto table_bytes = round_up(std::ssize(strides) * std::int64_t{sizeof(std::byte*)}, buffer_alignment);
  const auto finish = [=, others = strides.size() - 1](const Launch& launch, const GemmBlock& block,
                                                       std::byte* scratch) {
    auto** arrays = reinterpret_cast<std::byte**>(scratch);
    arrays[0] = launch.operands[2];
    std::copy_n(launch.operand<std::byte* const>(3) + factors, others, arrays + 1);
    const Box box = box_in(extents, block.batch, {block.first_row, block.rows}, {block.first_column, block.columns});
    code->run(arrays, box.data(), scratch + table_bytes);
  };
  Kernel kernel = products_kernel(request, factors, holder, {finish, table_bytes + code->scratch_bytes()});
  kernel.code = code->instance();
  return kernel;
}

}  // namespace

Kernel fused_kernel(const KernelRequest& request, Execution execution) {
  const Node& node = request.node;
  if (node.op->is<MatMul>()) return products_kernel(request, node.operands.size(), node.operands.size());
  if (const Fused* fused = node.op->as<Fused>(); fused != nullptr && fused->factors > 0)
    return epilogue_kernel(fused->body, static_cast<std::size_t>(fused->factors), request, execution);
  return grid_kernel(ir::lower_elementwise(node, request.strides, request.overwrites), execution);
}

}  // namespace tenon::cpu
