// Elementwise work and matrix products, apart or together; and convolutions with the elementwise work after them.
#include "ops/primitives/fused.hpp"

#include "backends/cpu/conv/nodes.hpp"
#include "backends/cpu/fused/grid.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"
#include "runtime/kernel/lower.hpp"

namespace tenon::cpu {
namespace {

GemmShape gemm_shape(const PlannedNode& planned, std::size_t left, Sizes sizes) {
  const Node& node = *planned.node;
  const Shape& c = node.types[0].shape;
  const std::size_t leading = c.size() - 2;
  const auto of_batch = [&](const Shape& list) {
    Extents numbers(leading);
    for (std::size_t axis = 0; axis < leading; ++axis) numbers[axis] = extent_at(list[axis], sizes);
    return numbers;
  };
  const auto matrix = [&](const Shape& strides) {
    return MatrixStrides{extent_at(strides[leading], sizes), extent_at(strides.back(), sizes), of_batch(strides)};
  };
  const std::int64_t m = extent_at(c[leading], sizes), n = extent_at(c.back(), sizes);
  GemmShape shape{node.operands[0].dtype(),
                  m,
                  n,
                  extent_at(node.operands[left].shape().back(), sizes),
                  matrix(planned.strides[left]),
                  matrix(planned.strides[left + 1]),
                  MatrixStrides{n, 1},
                  of_batch(c),
                  left > 0};
  shape.c.batch = dense_strides(shape.batch);
  for (std::int64_t& stride : shape.c.batch) stride *= m * n;
  return shape;
}

// One GEMM for each pair of factors, or one convolution, into operand `holder` or else into scratch. The last has the
// epilogue, which finds the sum in its launch's operand 2 and the node's own table of operands in operand 3.
Kernel products_kernel(const PlannedNode& planned, Sizes sizes, std::size_t factors, std::optional<std::size_t> holder,
                       GemmEpilogue epilogue = {}, const Convolve* convolution = nullptr) {
  const Node& node = *planned.node;
  const std::int64_t elements = holder ? 0 : count_of(extents_at(node.types[0].shape, sizes));
  const std::int64_t sum_bytes = round_up(elements * size_of(node.operands[0].dtype()), buffer_alignment);
  Kernel kernel;
  std::vector<Kernel> gemms;
  gemms.reserve(factors / 2);
  for (std::size_t left = 0; left < factors; left += 2) {
    GemmEpilogue own = left + 2 == factors ? std::exchange(epilogue, {}) : GemmEpilogue{};
    const Kernel& gemm =
        gemms.emplace_back(convolution != nullptr ? convolution_kernel(shape_of(*convolution, {planned, sizes}),
                                                                       convolution->result, std::move(own))
                                                  : gemm_kernel(gemm_shape(planned, left, sizes), std::move(own)));
    kernel.scratch_bytes = std::max(kernel.scratch_bytes, sum_bytes + gemm.scratch_bytes);
    kernel.worker_scratch_bytes = std::max(kernel.worker_scratch_bytes, gemm.worker_scratch_bytes);
  }
  kernel.run = [=, gemms = std::move(gemms)](const Launch& launch) {
    for (std::size_t i = 0; i < gemms.size(); ++i) {
      const std::array operands{launch.operands[2 * i], launch.operands[2 * i + 1],
                                holder ? launch.operands[*holder] : launch.scratch,
                                reinterpret_cast<std::byte*>(const_cast<std::byte**>(launch.operands))};
      gemms[i].run({operands.data(), launch.scratch + sum_bytes, launch.workers});
    }
  };
  return kernel;
}

NodePtr product_in(const Body& body) {
  const Nodes nodes = topological_order(body.results);
  return *std::ranges::find_if(nodes, [](const NodePtr& node) { return node->op->is<MatMul, Convolve>(); });
}

// A convolution finishes runs of positions, so its planes become rows, if they are rows in every array.
void flatten_planes(Shape& grid, std::vector<Shape>& strides) {
  const auto is_row = [&](const Shape& of) { return grid[2] == 1 || of[2] == of[3] * grid[3]; };
  if (!std::ranges::all_of(strides, is_row)) return;
  grid = {grid[0], grid[1], grid[2] * grid[3]};
  for (Shape& of : strides) of = {of[0], of[1], of[3]};
}

// Otherwise a run is part of a row, whole rows, and part of another.
void run_on_planes(const Executable& code, std::byte* const* arrays, const GemmBlock& block, std::int64_t width,
                   std::byte* scratch) {
  for (std::int64_t next = block.first_column, end = next + block.columns; next < end;) {
    const std::int64_t column = next % width, columns = std::min(width - column, end - next);
    const std::int64_t rows = columns == width ? (end - next) / width : 1;
    const std::array<Range, 4> box{
        {{block.batch, 1}, {block.first_row, block.rows}, {next / width, rows}, {column, columns}}};
    code.run(arrays, box.data(), scratch);
    next += rows * columns;
  }
}

// The product goes where an output will, if one can take it; else to scratch. Each block of it is then finished in
// cache.
KernelMaker epilogue_maker(const Body& body, std::size_t factors, const PlannedNode& planned, Execution execution) {
  const Var product = output_of(product_in(body));
  const Convolve* const convolution = made_by<Convolve>(product);  // The planned node keeps it alive.
  const Var stand_in = placeholder(type_of(product));
  const Body epilogue{joined(Vars{stand_in}, part_of(body.parameters, factors)),
                      substitute(body.results, {product}, {stand_in})};

  std::vector<std::optional<std::size_t>> overwrites = planned.overwrites;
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
  Shape shape = planned.node->types[0].shape;
  const Shape dense = View::dense(shape).strides;
  std::vector strides = joined(joined(std::vector<Shape>{dense}, part_of(planned.strides, factors)),
                               std::vector(body.results.size(), dense));
  if (convolution != nullptr) flatten_planes(shape, strides);
  const bool has_planes = convolution != nullptr && shape.size() == 4;
  const Executable routine(ir::lower_elementwise(epilogue, shape, strides, overwrites), execution);

  // A worker's scratch starts with the epilogue's table of arrays.
  const auto table_bytes = round_up(std::ssize(strides) * std::int64_t{sizeof(std::byte*)}, buffer_alignment);
  const std::int64_t cost = point_cost_of(routine.instance()->routine);
  return [=, others = strides.size() - 1](Sizes sizes) {
    Executable sized = routine.at(sizes);
    GemmEpilogue finish{{}, table_bytes + sized.scratch_bytes(), cost};
    finish.run = [=, code = std::move(sized), extents = extents_at(shape, sizes)](
                     const Launch& launch, const GemmBlock& block, std::byte* scratch) {
      auto** arrays = reinterpret_cast<std::byte**>(scratch);
      arrays[0] = launch.operands[2];
      std::copy_n(launch.operand<std::byte* const>(3) + factors, others, arrays + 1);
      if (has_planes) return run_on_planes(code, arrays, block, extents[3], scratch + table_bytes);
      const Box box = box_in(extents, block.batch, {block.first_row, block.rows}, {block.first_column, block.columns});
      code.run(arrays, box.data(), scratch + table_bytes);
    };
    Kernel kernel = products_kernel(planned, sizes, factors, holder, std::move(finish), convolution);
    kernel.code = routine.instance();
    return kernel;
  };
}

}  // namespace

bool fused_takes_strides(const Op& fused, std::size_t operand) {
  const auto& [body, factors] = *fused.as<Fused>();
  return std::cmp_greater_equal(operand, factors) || product_in(body)->op->is<MatMul>();
}

KernelMaker fused_maker(const PlannedNode& planned, Execution execution) {
  const Node& node = *planned.node;
  if (node.op->is<MatMul>())
    return [planned, factors = node.operands.size()](Sizes sizes) {
      return products_kernel(planned, sizes, factors, factors);
    };
  if (const Fused* fused = node.op->as<Fused>(); fused != nullptr && fused->factors > 0)
    return epilogue_maker(fused->body, static_cast<std::size_t>(fused->factors), planned, execution);
  return grid_maker(ir::lower_elementwise(planned), execution);
}

}  // namespace tenon::cpu
