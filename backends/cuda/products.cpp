// Matrix products: through cuBLAS, with transposes as flags, but for integers and groups.
#include "backends/cuda/kernels.hpp"
#include "backends/cuda/teams.hpp"
#include "core/strides.hpp"
#include "ops/primitives/grouped.hpp"

namespace tenon::cuda {
namespace {

struct Factor {
  Place place;
  Gemm::Matrix layout;
};

// cuBLAS sees a row-major matrix as its transpose. It needs one stride of 1, another that clears a whole row or
// column even where there is only one, and one stride for the batch. Anything else is copied.
Factor factor_for(Sequence& work, std::size_t operand) {
  const Extents shape = work.request.shape(operand), &strides = work.request.strides[operand];
  const std::size_t batch_axes = shape.size() - 2;
  const std::int64_t rows = shape[batch_axes], columns = shape.back(), down = strides[batch_axes],
                     across = strides.back();
  const Walk batch(part_of(shape, 0, batch_axes), {part_of(strides, 0, batch_axes)}, 1);
  const std::int64_t stride = batch.extents[0] > 1 ? batch.strides[0][0] : 0;
  if (batch.extents.size() == 1 && stride >= 0) {
    if ((across == 1 || columns == 1) && (down >= columns || rows == 1))
      return {work.operand(operand), {false, rows == 1 ? columns : down, stride}};
    if ((down == 1 || rows == 1) && (across >= rows || columns == 1))
      return {work.operand(operand), {true, columns == 1 ? rows : across, stride}};
  }
  return {work.packed(shape, work.operand(operand), strides), {false, columns, rows * columns}};
}

void add_integer_product(Sequence& work, std::size_t left, bool accumulates) {
  const KernelRequest& request = work.request;
  const Extents shape = request.result_shape(), &a = request.strides[left], &b = request.strides[left + 1];
  const int rows_axis = static_cast<int>(shape.size()) - 2;
  work.for_each(count_of(shape), {{"a", work.operand(left)}, {"b", work.operand(left + 1)}, {"y", work.result()}},
                fmt::format(R"({} total = {};
for (long k = 0; k < {}; ++k)
  total = tenon::scalar::wrapping_add(total, tenon::scalar::wrapping_multiply(a[{} + k * {}], b[{} + k * {}]));
y[i] = total;)",
                            c_type(work.result().dtype), accumulates ? "y[i]" : "0", request.shape(left).back(),
                            offset_of("i", shape, with_item(a, rows_axis + 1, 0)), a.back(),
                            offset_of("i", shape, with_item(b, rows_axis, 0)), at(b, rows_axis)));
}

}  // namespace

void add_matmul(Sequence& work) {
  const Extents shape = work.request.result_shape();
  const std::int64_t rows = shape[shape.size() - 2], columns = shape.back();
  bool has_written = false;
  for (std::size_t left = 0; left < work.request.strides.size(); left += 2) {
    const std::int64_t depth = work.request.shape(left).back();
    // What cuBLAS does with an empty sum is not documented.
    if (depth == 0) continue;
    const bool accumulates = std::exchange(has_written, true);
    if (!is_float(work.result().dtype)) {
      add_integer_product(work, left, accumulates);
      continue;
    }
    // In column-major order, C^T = B^T A^T.
    const Factor a = factor_for(work, left), b = factor_for(work, left + 1);
    const Gemm gemm{work.result().dtype,
                    work.tf32,
                    accumulates,
                    columns,
                    rows,
                    depth,
                    count_of(shape) / (rows * columns),
                    b.layout,
                    a.layout,
                    {false, columns, rows * columns}};
    work.run([&](Driver& driver) { return driver.gemm(gemm); }, {b.place, a.place, work.result()});
  }
  if (!has_written) work.clear(work.result(), count_of(shape));
}

// The rows are sorted by group on the GPU, so that no launch depends on the data.
void add_grouped_matmul(Sequence& work) {
  const KernelRequest& request = work.request;
  const GroupedMatMul& op = *request.node.op->as<GroupedMatMul>();
  const Extents x_shape = request.shape(0);
  const std::int64_t rows = x_shape[0], each = x_shape[1], depth = x_shape[2], columns = request.shape(1)[2],
                     groups = extent_of(op.groups);
  if (groups == 0 || rows * each == 0) return work.clear(work.result(), count_of(request.result_shape()));
  const Sorted by_group = sort_by(work, rows, {{"index", work.operand(2)}}, fmt::format("within(index[i], {})", groups),
                                  static_cast<std::uint64_t>(groups));
  const Place starts = work.scratch(i64, groups + 1);
  work.for_each(groups + 1, {{"keys", by_group.keys}, {"starts", starts}},
                fmt::format("starts[i] = count_below(keys, {}, i);", rows));
  const Parameters parameters{{"x", work.operand(0)},
                              {"w", work.operand(1)},
                              {"y", work.result()},
                              {"starts", starts},
                              {"order", by_group.order}};
  const std::string sizes = fmt::format("{}, {}, {}", each, depth, columns);
  if (op.scatters)
    return work.for_each(groups * depth * columns, parameters,
                         fmt::format("y[i] = group_total<{}>(x, w, starts, order, i);", sizes));
  const Extents& strides = request.strides[1];
  const Teams teams = strides[2] == 1 && columns > 1 ? Teams{8, 32, true} : Teams{32, 8, false};
  const std::int64_t tiles = ceil_div(columns, teams.per_block);
  work.for_each_block(
      groups * tiles, teams.threads(), groups * tiles, parameters,
      teams.declaration() + fmt::format(R"(const long group = block / {0};
group_product<Team, {1}, {2}, {3}>(x, w + group * {4}, y, starts + group, order, long(block % {0}) * {5} + Team::slot());)",
                                        tiles, sizes, strides[1], strides[2], strides[0], teams.per_block));
}

}  // namespace tenon::cuda
