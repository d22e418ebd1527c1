// Elementwise work and matrix products, apart or together.
#include "ops/primitives/fused.hpp"

#include "backends/cpu/elementwise/tape.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"

namespace tenon::cpu {
namespace {

// The last two axes are the matrices.
TapeArrays as_matrices(const Extents& shape, std::vector<Extents> strides) {
  const std::size_t leading = shape.size() - 2;
  std::vector<PlaneStrides> planes;
  for (Extents& of_array : strides) {
    planes.push_back({of_array[leading], of_array.back()});
    of_array.resize(leading);
  }
  return {Walk(part_of(shape, 0, leading), strides, 0), shape[leading], shape.back(), planes};
}

Kernel elementwise_kernel(const Body& body, const KernelRequest& request) {
  const Extents shape = request.result_shape();
  const Walk walk(shape, joined(request.strides, std::vector(body.results.size(), dense_strides(shape))), 2);
  const auto tape = std::make_shared<const Tape>(body, as_matrices(walk.extents, walk.strides), request.overwrites);

  // Threads take runs of blocks: stretches of a long row, or groups of short ones.
  const std::int64_t rows = tape->arrays().rows, columns = tape->arrays().columns, size = 8 * tape->tile_size();
  const std::int64_t block_columns = std::min(columns, size);
  const std::int64_t block_rows =
      std::min(rows, columns * unit < size ? size / columns / unit * unit : size / block_columns);
  const std::int64_t down = ceil_div(rows, block_rows), across = ceil_div(columns, block_columns);
  const std::int64_t blocks = count_of(tape->arrays().stack.extents) * down * across;
  const auto run = [=](const Launch& launch) {
    const auto run_blocks = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t i = first; i < last; ++i) {
        const std::int64_t row = i / across % down * block_rows, column = i % across * block_columns;
        const Block block{i / across / down, row, std::min(block_rows, rows - row), column,
                          std::min(block_columns, columns - column)};
        tape->run([&](std::size_t array) { return launch.operands[array]; }, block, scratch);
      }
    };
    if (blocks == 1) return run_blocks(0, 1, launch.workers.scratch);
    parallel_ranges(launch.workers, blocks, block_rows * block_columns * tape->cost(), run_blocks);
  };
  return {run, 0, tape->scratch_bytes()};
}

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
Kernel epilogue_kernel(const Body& body, std::size_t factors, const KernelRequest& request) {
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
  const auto tape = std::make_shared<const Tape>(epilogue, as_matrices(extents, strides), overwrites);

  const auto finish = [tape, factors](const Launch& launch, const GemmBlock& block, std::byte* scratch) {
    auto* const* own = launch.operand<std::byte* const>(3);
    tape->run([&](std::size_t array) { return array == 0 ? launch.operands[2] : own[factors + array - 1]; },
              {block.batch, block.first_row, block.rows, block.first_column, block.columns}, scratch);
  };
  return products_kernel(request, factors, holder, {finish, tape->scratch_bytes()});
}

}  // namespace

Kernel fused_kernel(const KernelRequest& request) {
  const Node& node = request.node;
  if (node.op->is<MatMul>()) return products_kernel(request, node.operands.size(), node.operands.size());
  if (const Fused* fused = node.op->as<Fused>())
    return fused->factors > 0 ? epilogue_kernel(fused->body, static_cast<std::size_t>(fused->factors), request)
                              : elementwise_kernel(fused->body, request);
  Vars parameters;
  for (const Var& operand : node.operands) parameters.push_back(placeholder(type_of(operand)));
  return elementwise_kernel({parameters, outputs_of(make_node(node.op, parameters))}, request);
}

}  // namespace tenon::cpu
