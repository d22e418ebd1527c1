// Matrix products grouped by an index that is known only at run time. Each matrix is read, or written, once.
//
// For y[i] = x[i] W[index[i]] with index = 2 0 2, the rows are sorted into the groups 0: {1} and 2: {0, 2}. Each group
// is then one product, whose tiles reach its rows through a table of offsets, so no row of x is copied.
#include "ops/primitives/grouped.hpp"

#include <numeric>

#include "backends/cpu/gemm/gemm_tiles.hpp"
#include "backends/cpu/gemm/gemm_tuning.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"

namespace tenon::cpu {
namespace {

using tuning::grouped::band_rows;
using tuning::grouped::packed_depth;

// The rows of x and y, sorted by group, as offsets. Those of group g are [starts[g], starts[g + 1]).
struct Sorted {
  std::int64_t *starts, *x_rows, *y_rows;
  std::int64_t *used, used_count = 0;  // The groups that have any.
};

template <class T>
class Grouped {
 public:
  explicit Grouped(const KernelRequest& request)
      : rows_(request.shape(0)[0]),
        m_(request.shape(0)[1]),
        k_(request.shape(0)[2]),
        n_(request.shape(1)[2]),
        groups_(request.extent(request.node.op->as<GroupedMatMul>()->groups)),
        w_strides_(request.strides[1]),
        scatters_(request.node.op->as<GroupedMatMul>()->scatters),
        streams_(scatters_ && bytes_of<T>(groups_ * k_ * n_) >= tuning::grouped::streamed_bytes),
        block_columns_(even_step(n_, widest_block(), tiles_.panel)),
        counting_(multiples(k_, 1)),
        w_rows_(multiples(scatters_ ? std::min(k_, band_rows) : 0, n_)),
        packed_x_rows_(multiples(scatters_ ? std::min(rows_ * m_, packed_depth) : 0, packed_x_row)) {}

  std::int64_t scratch_bytes() const { return (2 * groups_ + 2 + 2 * rows_ * m_) * size_of(i64); }
  std::int64_t worker_scratch_bytes() const {
    return bytes_of<T>(panel_elements() + std::ssize(packed_x_rows_) * packed_x_row);
  }

  void forward(const Launch& launch) const {
    const Sorted sorted = sort(launch);
    each_block(launch, sorted.used_count, [&](std::int64_t i, std::int64_t column, std::int64_t columns, T* packed) {
      const std::int64_t group = sorted.used[i], first = sorted.starts[group];
      const Matrix<const T> w{launch.operand<T>(1) + group * w_strides_[0], w_strides_[1], w_strides_[2]};
      multiply({launch.operand<T>(0), sorted.x_rows + first, counting_.data()}, w.from(0, column),
               {launch.operand<T>(3) + column, sorted.y_rows + first}, sorted.starts[group + 1] - first, columns,
               packed);
    });
  }

  // W[g] = x' y, over the rows of group g.
  void scatter(const Launch& launch) const {
    const Sorted sorted = sort(launch);
    each_block(launch, groups_, [&](std::int64_t group, std::int64_t column, std::int64_t columns, T* packed) {
      const std::int64_t first = sorted.starts[group], last = sorted.starts[group + 1];
      T* w = launch.operand<T>(3) + group * k_ * n_ + column;
      const auto x_from = [&](std::int64_t start) {
        return IndexedMatrix<T>{launch.operand<T>(0), counting_.data(), sorted.x_rows + start};
      };
      const T* y = launch.operand<T>(1) + column;
      if (streams_ && last - first <= tuning::grouped::most_streamed_depth)
        return tiles_.stream({k_, columns, last - first, x_from(first), {y, sorted.y_rows + first}, {w, n_}});

      for (std::int64_t row = 0; first == last && row < k_; ++row) std::fill_n(w + row * n_, columns, T{});
      const std::int64_t step = even_step(last - first, packed_depth);
      for (std::int64_t start = first; start < last; start += step) {
        const std::int64_t depth = std::min(step, last - start);
        const Panels<T> panels = pack_rows(y, sorted.y_rows + start, depth, columns, packed);
        write_in_bands({k_, columns, depth, x_from(start), panels, {w, w_rows_.data()}, start > first, true},
                       packed + panel_elements());
      }
    });
  }

 private:
  static constexpr std::int64_t packed_x_row = spread_stride<T>(band_rows);

  // Few groups are cut into narrower blocks, so that the workers' shares come out even.
  std::int64_t widest_block() const {
    if (rows_ * m_ <= groups_ * tuning::grouped::most_unpacked_rows) return tuning::grouped::streamed_block;
    const std::int64_t across = ceil_div(tuning::grouped::least_blocks, std::max<std::int64_t>(groups_, 1));
    return std::clamp(ceil_div(n_, across), tuning::grouped::narrowest_block, tuning::grouped::block_columns);
  }

  std::int64_t panel_elements() const { return tiles_.packed_size(packed_depth, block_columns_); }

  Panels<T> pack_rows(const T* y, const std::int64_t* rows, std::int64_t depth, std::int64_t columns, T* packed) const {
    // Seen as a matrix with a row for each panel, one row of y is a plain copy.
    const std::int64_t width = tiles_.panel_width(columns), whole = columns / width, rest = columns % width;
    for (std::int64_t i = 0; i < depth; ++i) {
      tiles_.copy({y + rows[i], width}, {packed + i * width, depth * width}, whole, width);
      std::copy_n(y + rows[i] + whole * width, rest, packed + (whole * depth + i) * width);
    }
    return tiles_.packed(packed, depth, columns);
  }

  void write_in_bands(const TileProduct<T>& product, T* packed_x) const {
    const bool packs = collides_in_l1(bytes_of<T>(k_), product.depth);
    TileProduct<T> band = product;
    for (std::int64_t row = 0; row < k_; row += band.rows) {
      band.rows = std::min(band_rows, k_ - row);
      band.a.data = product.a.data + row;
      band.c.data = product.c.data + row * n_;
      for (std::int64_t i = 0; packs && i < product.depth; ++i)
        std::copy_n(band.a.data + product.a.columns[i], band.rows, packed_x + i * packed_x_row);
      if (packs) band.a = {packed_x, counting_.data(), packed_x_rows_.data()};
      tiles_.multiply(band);
    }
  }

  // A counting sort, which keeps each group's rows in order.
  Sorted sort(const Launch& launch) const {
    auto* memory = reinterpret_cast<std::int64_t*>(launch.scratch);
    Sorted sorted{memory, memory + groups_ + 2, memory + groups_ + 2 + rows_ * m_,
                  memory + groups_ + 2 + 2 * rows_ * m_};
    if (groups_ == 0) return sorted;
    const auto index = [&](std::int64_t row) {
      return std::clamp<std::int64_t>(launch.operand<std::int64_t>(2)[row], 0, groups_ - 1);
    };
    std::fill_n(sorted.starts, groups_ + 2, 0);
    for (std::int64_t row = 0; row < rows_; ++row) sorted.starts[index(row) + 2] += m_;
    for (std::int64_t group = 0; group < groups_; ++group)
      if (sorted.starts[group + 2] > 0) sorted.used[sorted.used_count++] = group;
    std::partial_sum(sorted.starts, sorted.starts + groups_ + 2, sorted.starts);
    for (std::int64_t row = 0; row < rows_ * m_; ++row) {
      const std::int64_t place = sorted.starts[index(row / m_) + 1]++;
      sorted.x_rows[place] = row * k_;
      sorted.y_rows[place] = row * n_;
    }
    return sorted;
  }

  void each_block(const Launch& launch, std::int64_t groups, const auto& work) const {
    const std::int64_t across = ceil_div(n_, block_columns_);
    const std::int64_t mean_rows = rows_ * m_ / std::max<std::int64_t>(groups, 1);
    const std::int64_t cost = k_ * block_columns_ * (1 + mean_rows / tuning::grouped::rows_per_reading);
    parallel_ranges(launch.workers, groups * across, cost,
                    [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                      for (std::int64_t i = first; i < last; ++i) {
                        const std::int64_t column = i % across * block_columns_;
                        work(i / across, column, std::min(block_columns_, n_ - column), reinterpret_cast<T*>(scratch));
                      }
                    });
  }

  void multiply(IndexedMatrix<T> x, Matrix<const T> w, IndexedRows<T> y, std::int64_t rows, std::int64_t columns,
                T* packed) const {
    const bool is_few = rows <= tuning::grouped::most_unpacked_rows;
    if (is_few && w.row == 1) {
      for (std::int64_t j = 0; j < columns; j += dots_at_once)
        for (std::int64_t i = 0; i < rows; ++i)
          tiles_.dots({std::min<std::int64_t>(dots_at_once, columns - j), k_, x.data + x.rows[i], &w(0, j), w.column,
                       y.data + y.rows[i] + j, 1, false});
      return;
    }
    // Tiles read whole vectors, so the ragged end of the rows is always packed.
    const std::int64_t direct = is_few && w.column == 1 ? columns - columns % tiles_.vector_width : 0;
    const std::int64_t band = direct > 0 ? tuning::gemm::streamed_rows : even_step(k_, packed_depth);
    for (std::int64_t start = 0; start < k_; start += band) {
      const std::int64_t depth = std::min(band, k_ - start);
      const auto multiply_part = [&](std::int64_t first, std::int64_t count, const Panels<T>& panels) {
        if (count == 0) return;
        tiles_.multiply(
            {rows, count, depth, {x.data, x.rows, x.columns + start}, panels, {y.data + first, y.rows}, start > 0});
      };
      multiply_part(0, direct, {&w(start, 0), w.row, tiles_.panel});
      multiply_part(direct, columns - direct, tiles_.pack(w.from(start, direct), depth, columns - direct, packed));
    }
  }

  GemmTiles<T> tiles_ = gemm_tiles<T>();
  std::int64_t rows_, m_, k_, n_, groups_;
  Extents w_strides_;
  bool scatters_, streams_;
  std::int64_t block_columns_;
  Extents counting_, w_rows_, packed_x_rows_;
};

}  // namespace

Kernel grouped_kernel(const KernelRequest& request) {
  return with_float_type(request.node.types[0].dtype, [&]<class T>(T) -> Kernel {
    const Grouped<T> product(request);
    const auto run = request.node.op->as<GroupedMatMul>()->scatters ? &Grouped<T>::scatter : &Grouped<T>::forward;
    return {std::bind_front(run, product), product.scratch_bytes(), product.worker_scratch_bytes()};
  });
}

}  // namespace tenon::cpu
