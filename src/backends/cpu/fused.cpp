// Elementwise work and matrix products, apart or together.
#include "optim/fused.hpp"

#include "backends/cpu/gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/tape.hpp"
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

GemmShape gemm_shape(const KernelRequest& request) {
  const Extents a = request.shape(0), c = request.result_shape();
  const std::size_t leading = c.size() - 2;
  const auto matrix = [&](const Extents& strides) {
    return MatrixStrides{strides[leading], strides.back(), part_of(strides, 0, leading)};
  };
  return {request.node.operands[0].dtype(),
          c[leading],
          c.back(),
          a.back(),
          matrix(request.strides[0]),
          matrix(request.strides[1]),
          matrix(dense_strides(c)),
          part_of(c, 0, leading)};
}

// The product goes where an output will, if one can take it; else to scratch. Each block of it is then finished in
// cache.
Kernel epilogue_kernel(const Body& body, const KernelRequest& request) {
  const GemmShape shape = gemm_shape(request);
  const Nodes nodes = topological_order(body.results);
  const Var product =
      output_of(*std::ranges::find_if(nodes, [](const NodePtr& node) { return node->op->as<MatMul>() != nullptr; }));
  const Var stand_in = placeholder(type_of(product));
  const Body epilogue{joined(Vars{stand_in}, part_of(body.parameters, 2)),
                      substitute(body.results, {product}, {stand_in})};

  std::vector<std::optional<std::size_t>> overwrites = request.overwrites;
  std::optional<std::size_t> holder;
  for (std::size_t i = 0; i < overwrites.size(); ++i) {
    std::optional<std::size_t>& input = overwrites[i];
    if (input) {
      --*input;
    } else if (!holder && body.results[i].dtype() == shape.dtype) {
      holder = body.parameters.size() + i;
      input = 0;
    }
  }
  const Extents extents = request.result_shape(), dense = dense_strides(extents);
  const std::vector strides =
      joined(joined(std::vector<Extents>{dense}, part_of(request.strides, 2)), std::vector(body.results.size(), dense));
  const auto tape = std::make_shared<const Tape>(epilogue, as_matrices(extents, strides), overwrites);

  // The GEMM's operands are A, B, C, and the table of the node's own.
  const auto finish = [tape](const Launch& launch, const GemmBlock& block, std::byte* scratch) {
    auto* const* own = launch.operand<std::byte* const>(3);
    tape->run([&](std::size_t array) { return array == 0 ? launch.operands[2] : own[array + 1]; },
              {block.batch, block.first_row, block.rows, block.first_column, block.columns}, scratch);
  };
  const Kernel gemm = gemm_kernel(shape, {finish, tape->scratch_bytes()});
  const std::int64_t product_bytes = holder ? 0 : round_up(count_of(extents) * size_of(shape.dtype), buffer_alignment);
  const auto run = [=](const Launch& launch) {
    const std::array operands{launch.operands[0], launch.operands[1],
                              holder ? launch.operands[*holder] : launch.scratch,
                              reinterpret_cast<std::byte*>(const_cast<std::byte**>(launch.operands))};
    gemm.run({operands.data(), launch.scratch + product_bytes, launch.workers});
  };
  return {run, product_bytes + gemm.scratch_bytes, gemm.worker_scratch_bytes};
}

}  // namespace

Kernel fused_kernel(const KernelRequest& request) {
  const Node& node = request.node;
  if (node.op->as<MatMul>() != nullptr) return gemm_kernel(gemm_shape(request));
  if (const Fused* fused = node.op->as<Fused>())
    return fused->product ? epilogue_kernel(fused->body, request) : elementwise_kernel(fused->body, request);
  Vars parameters;
  for (const Var& operand : node.operands) parameters.push_back(placeholder(type_of(operand)));
  return elementwise_kernel({parameters, outputs_of(make_node(node.op, parameters))}, request);
}

}  // namespace tenon::cpu
