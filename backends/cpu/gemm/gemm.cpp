// Plans C = A B, where A is m x k and B is k x n, and shares it among workers. k is called the depth.
//
//   1. Orient.   Vectors run along the rows of C. If its columns suit them better, compute C' = B' A' instead.
//   2. Choose.   Dot products for a few rows against contiguous columns, and otherwise tiles (gemm_methods.hpp).
//   3. Slice.    Cut a long sum along the depth. Each slice gives a partial C, and those are added at the end.
//   4. Share.    At each call, cut C into regions. One task is one region of one slice of one matrix of the batch.
//
// For a row-major 64 x 20,000 by 20,000 x 64, nothing is transposed and tiles are used. The depth becomes three slices
// of up to 6,720. Two workers cannot share three evenly, so C is cut in two as well, and each takes three tasks.
//
// The order of every sum follows from the shape and the strides. Which worker computes an element changes none of its
// bits, so C is cut to fit the number of workers, and each packs as little as it can.
#include "backends/cpu/gemm/gemm.hpp"

#include <array>
#include <numeric>

#include "backends/cpu/gemm/gemm_methods.hpp"
#include "backends/cpu/parallel.hpp"
#include "runtime/memory/kept_forms.hpp"

namespace tenon::cpu {
namespace {

// A product as it is computed, which may be the transpose of the one asked for.
struct Product : GemmShape {
  bool transposed = false;

  void transpose() {
    std::swap(m, n);
    std::swap(a, b);
    for (MatrixStrides* strides : {&a, &b, &c}) std::swap(strides->row, strides->column);
    transposed = !transposed;
  }

  std::int64_t matrices() const { return std::reduce(batch.begin(), batch.end(), std::int64_t{1}, std::multiplies{}); }

  // Where a matrix of the batch starts in A, B and C.
  std::array<std::int64_t, 3> offsets(std::int64_t matrix) const {
    std::array<std::int64_t, 3> sums{};
    for (std::size_t axis = batch.size(); matrix > 0;) {
      const std::int64_t index = --axis == 0 ? matrix : matrix % batch[axis];
      matrix = axis == 0 ? 0 : matrix / batch[axis];
      sums = {sums[0] + index * a.batch[axis], sums[1] + index * b.batch[axis], sums[2] + index * c.batch[axis]};
    }
    return sums;
  }
};

// An axis of extent 1 is contiguous, whatever its stride says.
Product normalised(GemmShape shape) {
  Product product{std::move(shape)};
  if (product.m == 1) product.a.row = product.c.row = 1;
  if (product.n == 1) product.b.column = product.c.column = 1;
  if (product.k == 1) product.a.column = product.b.row = 1;
  if (product.k == 0) product.a = product.b = {0, 0, Extents(product.batch.size())};
  return product;
}

// Each dot product ends in a sum across a vector, which only a long enough one repays.
bool suits_dots(std::int64_t few, std::int64_t many, std::int64_t depth, std::int64_t depth_stride) {
  return few <= tuning::gemm::most_dotted_rows && few <= many && depth_stride == 1 &&
         depth >= tuning::gemm::dot_depth_factor * few * (few + 1);
}

// Vectors run along the rows of B and C, so those should be long and contiguous.
bool better_transposed(const GemmShape& shape, std::int64_t vector_width) {
  const std::int64_t m = shape.m, n = shape.n, k = shape.k;
  const MatrixStrides &a = shape.a, &b = shape.b, &c = shape.c;
  if (suits_dots(m, n, k, b.row)) return false;
  if (suits_dots(n, m, k, a.column)) return true;
  if (n == 1 && m > 1 && c.row == 1) return true;
  // Rows that would leave most of a vector idle cost more than a scattered copy of the result.
  const auto starves = [&](std::int64_t few, std::int64_t many) {
    return tuning::gemm::starved_ratio * few <= std::min(vector_width, many) && k >= tuning::gemm::least_starved_depth;
  };
  if (starves(n, m) && a.row == 1) return true;
  if (starves(m, n) && b.column == 1) return false;
  return c.column != 1;
}

// Equal regions that cover a matrix, `across` to a row. The last ones may be smaller, or empty.
struct Grid {
  std::int64_t height, width, across;
};

// Makes a region as quick as it can be. Its cost is its area, plus the rows and columns that it must fetch; a tile one
// vector wide is hardly quicker than one of two.
Grid choose_grid(std::int64_t m, std::int64_t n, std::int64_t vector_width, std::int64_t column_unit,
                 std::int64_t regions, bool b_is_small) {
  if (regions == 1) return {m, n, 1};
  if (b_is_small && m >= tuning::gemm::least_own_rows * regions) return {ceil_div(m, regions), n, 1};
  const auto cut = [&](std::int64_t across) {
    return Grid{ceil_div(m, regions / across), round_up(ceil_div(n, across), column_unit), across};
  };
  const auto cost = [&](const Grid& grid) {
    return grid.height * std::max(grid.width, 2 * vector_width) + tuning::gemm::row_fetch_cost * grid.height +
           tuning::gemm::column_fetch_cost * grid.width;
  };
  Grid best = cut(1);
  for (std::int64_t across = 2; across <= regions; ++across) {
    if (regions % across == 0 && cost(cut(across)) < cost(best)) best = cut(across);
  }
  return best;
}

// The quotient and remainder. Most divisors here are 1, and a tiny product would feel the division.
std::pair<std::int64_t, std::int64_t> divide(std::int64_t value, std::int64_t divisor) {
  if (divisor <= 1) return {value, 0};
  return {value / divisor, value % divisor};
}

// Long sums are cut into slices, whose partial products go to shared scratch and are then added in double precision.
// That keeps them accurate, and gives every worker something to do when C is small.
// A C whose rows tiles cannot write is staged in the same way, as a single slice.
struct Slicing {
  std::int64_t depth, count = 1;
  bool staged = false;
};

template <class T, class Method>
class Gemm {
 public:
  Gemm(Product product, const Slicing& slicing, std::int64_t vector_width, Method method, GemmEpilogue epilogue)
      : product_(std::move(product)),
        slicing_(slicing),
        vector_width_(vector_width),
        matrices_(product_.matrices()),
        method_(std::move(method)),
        epilogue_(std::move(epilogue)),
        method_bytes_(round_up(method_.scratch_bytes(), buffer_alignment)) {
    // In vector operations. The added rows, vector and depth stand for loading B, loading A and storing C.
    const std::int64_t rows = product_.m + tuning::gemm::rows_for_loading_b,
                       vectors = ceil_div(product_.n, vector_width) + 1;
    const double work =
        tuning::gemm::start_cost + double(rows * vectors) * double(product_.k + tuning::gemm::depth_for_storing_c);
    const double total = double(matrices_) * (work + double(product_.m * product_.n) * double(epilogue_.cost));
    useful_workers_ = convert<std::int64_t>(total / elements_per_task);
    is_small_ = useful_workers_ < 2 && product_.m >= 2 * tuning::gemm::least_own_rows &&
                total >= 2 * double(elements_per_team_task);
    if (is_small_) useful_workers_ = 2;
  }

  Kernel kernel() && {
    const std::int64_t partials = slicing_.staged ? matrices_ * slicing_.count * product_.m * product_.n : 0;
    const std::int64_t worker_bytes = method_bytes_ + epilogue_.worker_scratch_bytes;
    return {std::move(*this), bytes_of<T>(partials), worker_bytes};
  }

  void operator()(const Launch& launch) const {
    const std::int64_t workers = std::clamp<std::int64_t>(useful_workers_, 1, launch.workers.count);
    const std::int64_t items = matrices_ * slicing_.count;
    const std::int64_t regions = count_regions(workers, items);
    const KeptB kept = kept_b(launch);
    const Grid grid = choose_grid(product_.m, product_.n, vector_width_, std::max(vector_width_, kept.panel), regions,
                                  bytes_of<T>(product_.k * product_.n) <= tuning::gemm::shared_b_bytes);
    const std::int64_t tasks = items * regions;
    const std::int64_t shares =
        workers == 1 ? 1 : std::min(tasks, std::max(workers, useful_workers_ / tuning::gemm::work_per_share));
    const auto for_shares = is_small_ ? parallel_for_small : parallel_for;
    for_shares(launch.workers, shares, [&](std::int64_t share, std::byte* scratch) {
      const std::int64_t last = divide(tasks * (share + 1), shares).first;
      for (std::int64_t task = divide(tasks * share, shares).first; task < last; ++task) {
        const auto [item, cell] = divide(task, regions);
        multiply(launch, kept, item, grid, cell, scratch);
      }
    });
    if (slicing_.staged) add_slices(launch);
  }

 private:
  static constexpr bool is_tiled = std::same_as<Method, TiledProduct<T>>;

  // The whole of B, packed slice after slice. Null unless it is weights that were packed for an earlier call too.
  struct KeptB {
    const T* data = nullptr;
    std::int64_t panel = 0, columns = 0;
  };

  KeptB kept_b(const Launch& launch) const {
    if constexpr (is_tiled) {
      const Product& p = product_;
      const auto is_repeated = [](std::int64_t stride) { return stride == 0; };
      if (launch.workers.kept_forms == nullptr || !method_.gains_by_keeping_b() ||
          (matrices_ > 1 && !std::ranges::all_of(p.b.batch, is_repeated)))
        return {};
      const Matrix<const T> b{launch.operand<T>(p.transposed ? 0 : 1), p.b.row, p.b.column};
      const std::int64_t panel = method_.panel(), columns = round_up(p.n, panel);
      const auto pack = [&](std::byte* to) {
        parallel_for(launch.workers, columns / panel, [&](std::int64_t i, std::byte*) {
          for (std::int64_t start = 0; start < p.k; start += slicing_.depth)
            method_.pack_whole(b.from(start, 0), std::min(slicing_.depth, p.k - start), p.n, i * panel,
                               reinterpret_cast<T*>(to) + start * columns);
        });
      };
      // Slices that are whole steps leave the same layout as no slices.
      const std::int64_t slice = slicing_.depth % method_.depth_step() == 0 ? p.k : slicing_.depth;
      const KeptForms::Form form{KeptForms::Form::Kind::matrix,
                                 {panel, p.k, p.n, b.row, b.column, slice, method_.depth_step()},
                                 bytes_of<T>(p.k * columns)};
      if (const std::byte* found = KeptForms::find(launch.workers, b.data, form, pack))
        return {reinterpret_cast<const T*>(found), panel, columns};
    }
    return {};
  }

  // How many regions to cut each C into. An item is one slice of one matrix.
  std::int64_t count_regions(std::int64_t workers, std::int64_t items) const {
    if (workers == 1) return 1;
    const bool items_are_ample = items >= tuning::gemm::ample_items_per_worker * workers;
    std::int64_t regions = items_are_ample ? 1 : workers / std::gcd(workers, items);
    // A large C is cut finer, so that a quicker worker can take more of it.
    while (items * regions < tuning::gemm::fine_tasks_per_worker * workers &&
           product_.m * product_.n >= 2 * regions * tuning::gemm::least_fine_region)
      regions *= 2;
    return regions;
  }

  void multiply(const Launch& launch, const KeptB& kept, std::int64_t item, const Grid& grid, std::int64_t cell,
                std::byte* scratch) const {
    const Product& p = product_;
    const auto [down, along] = divide(cell, grid.across);
    const std::int64_t row = down * grid.height, column = along * grid.width;
    if (row >= p.m || column >= p.n) return;

    const auto matrix_and_slice = divide(item, slicing_.count);
    const std::int64_t matrix = matrix_and_slice.first, start = matrix_and_slice.second * slicing_.depth;
    const auto [a_offset, b_offset, c_offset] = p.offsets(matrix);
    const Matrix<const T> a{launch.operand<T>(p.transposed ? 1 : 0) + a_offset, p.a.row, p.a.column};
    const Matrix<const T> b{launch.operand<T>(p.transposed ? 0 : 1) + b_offset, p.b.row, p.b.column};
    const Matrix<T> c = slicing_.staged ? partial(launch, item) : result(launch, c_offset);
    const GemmRegion<T> region{.rows = std::min(grid.height, p.m - row),
                               .columns = std::min(grid.width, p.n - column),
                               .depth = std::min(slicing_.depth, p.k - start),
                               .a = a.from(row, start),
                               .b = b.from(start, column),
                               .c = c.from(row, column),
                               .accumulate = p.accumulate && !slicing_.staged};
    const auto finished = [&](std::int64_t i, std::int64_t rows, std::int64_t j, std::int64_t columns) {
      if (!slicing_.staged) finish(launch, {matrix, row + i, rows, column + j, columns}, scratch);
    };
    if constexpr (is_tiled) {
      if (kept.data != nullptr)
        return method_(region, {kept.data + start * kept.columns, kept.columns}, column, reinterpret_cast<T*>(scratch),
                       finished);
    }
    method_(region, reinterpret_cast<T*>(scratch), finished);
  }

  void add_slices(const Launch& launch) const {
    constexpr std::int64_t max_width = 1024;
    const Product& p = product_;
    const std::int64_t width = even_step(p.n, max_width), across = ceil_div(p.n, width);
    const std::int64_t height = even_step(p.m, tuning::gemm::finished_elements / width), down = ceil_div(p.m, height);
    const auto add_blocks = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      std::array<double, max_width> buffer;
      double* const sums = buffer.data();
      for (std::int64_t task = first; task < last; ++task) {
        const std::int64_t matrix = task / (down * across), row = task / across % down * height;
        const std::int64_t column = task % across * width;
        const std::int64_t rows = std::min(height, p.m - row), columns = std::min(width, p.n - column);
        const Matrix<T> c = result(launch, p.offsets(matrix)[2]).from(0, column);
        for (std::int64_t i = row; i < row + rows; ++i) {
          for (std::int64_t j = 0; j < columns; ++j) sums[j] = p.accumulate ? static_cast<double>(c(i, j)) : 0;
          for (std::int64_t slice = 0; slice < slicing_.count; ++slice) {
            const T* const terms = &partial(launch, matrix * slicing_.count + slice)(i, column);
            for (std::int64_t j = 0; j < columns; ++j) sums[j] += static_cast<double>(terms[j]);
          }
          for (std::int64_t j = 0; j < columns; ++j) c(i, j) = static_cast<T>(sums[j]);
        }
        finish(launch, {matrix, row, rows, column, columns}, scratch);
      }
    };
    parallel_ranges(launch.workers, matrices_ * down * across, height * width * slicing_.count, add_blocks);
  }

  Matrix<T> result(const Launch& launch, std::int64_t offset) const {
    return {launch.operand<T>(2) + offset, product_.c.row, product_.c.column};
  }

  Matrix<T> partial(const Launch& launch, std::int64_t item) const {
    return {reinterpret_cast<T*>(launch.scratch) + item * product_.m * product_.n, product_.n};
  }

  void finish(const Launch& launch, GemmBlock block, std::byte* scratch) const {
    if (!epilogue_.run) return;
    if (product_.transposed) block = {block.batch, block.first_column, block.columns, block.first_row, block.rows};
    epilogue_.run(launch, block, scratch + method_bytes_);
  }

  Product product_;
  Slicing slicing_;
  std::int64_t vector_width_, matrices_;
  Method method_;
  GemmEpilogue epilogue_;
  std::int64_t method_bytes_, useful_workers_;
  bool is_small_;  // Worth two workers only if they stand ready.
};

template <class T>
Kernel plain_kernel(Product product, GemmEpilogue epilogue) {
  if (product.c.column != 1) product.transpose();
  const Slicing whole{product.k};
  return Gemm<T, PlainProduct<T>>(std::move(product), whole, 1, {}, std::move(epilogue)).kernel();
}

// Slices this deep keep the partial products far smaller than the operands. Workers that shared one small C would each
// read most of both operands, so its sum is halved at least.
std::int64_t deepest_slice(const Product& p, bool dotted) {
  const std::int64_t depth =
      std::max<std::int64_t>(tuning::gemm::slice_depth, tuning::gemm::slice_depth_per_side * std::min(p.m, p.n));
  const bool is_small = !dotted && p.matrices() == 1 && p.k >= tuning::gemm::least_halved_depth &&
                        p.m * p.n <= tuning::gemm::small_c_per_depth * p.k;
  return is_small ? std::min(depth, ceil_div(p.k, 2)) : depth;
}

template <class T>
Kernel vector_kernel(Product product, GemmEpilogue epilogue) {
  const GemmTiles<T> tiles = gemm_tiles<T>();
  if (better_transposed(product, tiles.vector_width)) product.transpose();
  const bool dotted = suits_dots(product.m, product.n, product.k, product.b.row);

  Slicing slicing{even_step(product.k, deepest_slice(product, dotted), tuning::gemm::slice_unit)};
  slicing.count = ceil_div(product.k, slicing.depth);
  slicing.staged = slicing.count > 1 || (!dotted && product.c.column != 1);

  const auto one_matrix = [](const MatrixStrides& strides) { return MatrixStrides{strides.row, strides.column}; };
  GemmShape slice{
      product.dtype,        product.m, product.n, slicing.depth, one_matrix(product.a), one_matrix(product.b),
      one_matrix(product.c)};
  slice.accumulate = product.accumulate && !slicing.staged;
  if (slicing.staged) slice.c = {product.n, 1};
  const auto by = [&]<class Method>(Method method) {
    return Gemm<T, Method>(std::move(product), slicing, tiles.vector_width, std::move(method), std::move(epilogue))
        .kernel();
  };
  return dotted ? by(DottedProduct<T>(tiles, slice)) : by(TiledProduct<T>(tiles, slice));
}

}  // namespace

Kernel gemm_kernel(GemmShape shape, GemmEpilogue epilogue) {
  Product product = normalised(std::move(shape));
  if (product.m == 0 || product.n == 0 || product.matrices() == 0) return {[](const Launch&) {}};
  return with_type(product.dtype, [&]<class T>(T) {
    if constexpr (std::floating_point<T>) {
      if (product.k > 0) return vector_kernel<T>(std::move(product), std::move(epilogue));
    }
    return plain_kernel<T>(std::move(product), std::move(epilogue));
  });
}

}  // namespace tenon::cpu
