// Orients a product, picks its method and shares it among workers.
//
// The order of every sum follows from the shape alone. Which worker computes an element changes none of its bits, so
// C is cut to fit the number of workers, and each packs as little as it can.
#include "backends/cpu/gemm.hpp"

#include <array>
#include <numeric>

#include "backends/cpu/gemm_methods.hpp"
#include "backends/cpu/parallel.hpp"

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
    for (std::size_t axis = batch.size(); matrix > 0; matrix /= batch[axis]) {
      const std::int64_t index = matrix % batch[--axis];
      sums = {sums[0] + index * a.batch[axis], sums[1] + index * b.batch[axis], sums[2] + index * c.batch[axis]};
    }
    return sums;
  }
};

// An axis of extent 1 is contiguous, whatever its stride says.
Product normalised(const GemmShape& shape) {
  Product product{shape};
  if (shape.m == 1) product.a.row = product.c.row = 1;
  if (shape.n == 1) product.b.column = product.c.column = 1;
  if (shape.k == 1) product.a.column = product.b.row = 1;
  if (shape.k == 0) product.a = product.b = {0, 0, Extents(shape.batch.size())};
  return product;
}

// Each dot product ends in a sum across lanes, which only a long enough one repays.
bool suits_dots(std::int64_t few, std::int64_t many, std::int64_t depth, std::int64_t depth_stride) {
  return few <= 4 && few <= many && depth_stride == 1 && depth >= 8 * few;
}

// Vectors run along the rows of B and C, so those should be long and contiguous.
bool better_transposed(const Product& product, std::int64_t lanes) {
  const auto& [dtype, m, n, k, a, b, c, batch, accumulate] = static_cast<const GemmShape&>(product);
  if (suits_dots(m, n, k, b.row)) return false;
  if (suits_dots(n, m, k, a.column)) return true;
  if (n == 1 && m > 1 && c.row == 1) return true;
  // Rows that would leave most lanes idle cost more than a scattered copy of the result.
  const auto starves = [&](std::int64_t few, std::int64_t many) { return 4 * few <= std::min(lanes, many) && k >= 32; };
  if (starves(n, m) && a.row == 1) return true;
  if (starves(m, n) && b.column == 1) return false;
  return c.column != 1;
}

struct Grid {
  std::int64_t rows = 1, columns = 1;
};

// Cuts a matrix into regions so that the largest is quickest: its area, plus the rows and columns that it must fetch.
Grid choose_grid(std::int64_t m, std::int64_t n, std::int64_t lanes, std::int64_t regions) {
  Grid best;
  std::int64_t best_cost = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t across = 1; across <= regions && regions > 1; ++across) {
    if (regions % across != 0) continue;
    const std::int64_t rows = ceil_div(m, regions / across), columns = round_up(ceil_div(n, across), lanes);
    const std::int64_t cost = rows * columns + 8 * rows + 12 * columns;
    if (cost < best_cost) best = {regions / across, across}, best_cost = cost;
  }
  return best;
}

// Long sums are cut into slices, whose partial products go to shared scratch and are then added in double precision.
// That keeps them accurate, and gives every worker something to do when C is small.
struct Slicing {
  std::int64_t depth, count = 1;
  bool staged = false;
};

template <class T, class Method>
class Gemm {
 public:
  Gemm(const Product& product, const Slicing& slicing, std::int64_t lanes, Method method, GemmEpilogue epilogue)
      : product_(product),
        slicing_(slicing),
        lanes_(lanes),
        matrices_(product.matrices()),
        method_(std::move(method)),
        epilogue_(std::move(epilogue)),
        method_bytes_(round_up(method_.scratch_bytes(), buffer_alignment)) {
    // In vector operations. The added rows and depth stand for the loading of B and the storing of C.
    const double work = static_cast<double>(matrices_ * (product.m + 4) * ceil_div(product.n, lanes)) *
                        static_cast<double>(product.k + 4);
    const bool one_lane = product.n < lanes && std::same_as<Method, DottedProduct<T>>;
    useful_workers_ = convert<std::int64_t>(work / elements_per_task / (one_lane ? 4 : 1));
  }

  Kernel kernel() && {
    const std::int64_t partials = slicing_.staged ? matrices_ * slicing_.count * product_.m * product_.n : 0;
    const std::int64_t worker_bytes = method_bytes_ + epilogue_.worker_scratch_bytes;
    return {std::move(*this), bytes_of<T>(partials), worker_bytes};
  }

  void operator()(const Launch& launch) const {
    const std::int64_t workers = std::clamp<std::int64_t>(useful_workers_, 1, launch.workers.count);
    const std::int64_t items = matrices_ * slicing_.count;
    const std::int64_t regions = items >= 8 * workers ? 1 : workers / std::gcd(workers, items);
    const Grid grid = choose_grid(product_.m, product_.n, lanes_, regions);
    parallel_for(launch.workers, workers, [&](std::int64_t worker, std::byte* scratch) {
      const std::int64_t tasks = items * regions, last = tasks * (worker + 1) / workers;
      for (std::int64_t task = tasks * worker / workers; task < last; ++task)
        multiply(launch, task / regions, grid, task % regions, scratch);
    });
    if (slicing_.staged) add_slices(launch);
  }

 private:
  void multiply(const Launch& launch, std::int64_t item, Grid grid, std::int64_t cell, std::byte* scratch) const {
    const Product& p = product_;
    const std::int64_t height = ceil_div(p.m, grid.rows), width = round_up(ceil_div(p.n, grid.columns), lanes_);
    const std::int64_t row = cell / grid.columns * height, column = cell % grid.columns * width;
    if (row >= p.m || column >= p.n) return;

    const std::int64_t matrix = item / slicing_.count, start = item % slicing_.count * slicing_.depth;
    const auto [a_offset, b_offset, c_offset] = p.offsets(matrix);
    const Matrix<const T> a{launch.operand<T>(p.transposed ? 1 : 0) + a_offset, p.a.row, p.a.column};
    const Matrix<const T> b{launch.operand<T>(p.transposed ? 0 : 1) + b_offset, p.b.row, p.b.column};
    const Matrix<T> c = slicing_.staged ? partial(launch, item) : result(launch, c_offset);
    const GemmRegion<T> region{.rows = std::min(height, p.m - row),
                               .columns = std::min(width, p.n - column),
                               .depth = std::min(slicing_.depth, p.k - start),
                               .a = a.from(row, start),
                               .b = b.from(start, column),
                               .c = c.from(row, column),
                               .accumulate = p.accumulate && !slicing_.staged};
    method_(region, reinterpret_cast<T*>(scratch),
            [&](std::int64_t i, std::int64_t rows, std::int64_t j, std::int64_t columns) {
              if (!slicing_.staged) finish(launch, {matrix, row + i, rows, column + j, columns}, scratch);
            });
  }

  void add_slices(const Launch& launch) const {
    constexpr std::int64_t max_width = 1024;
    const Product& p = product_;
    const std::int64_t width = even_step(p.n, max_width), across = ceil_div(p.n, width);
    const std::int64_t height = even_step(p.m, finished_elements / width), down = ceil_div(p.m, height);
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
  std::int64_t lanes_, matrices_;
  Method method_;
  GemmEpilogue epilogue_;
  std::int64_t method_bytes_, useful_workers_;
};

template <class T>
Kernel plain_kernel(Product product, const GemmEpilogue& epilogue) {
  if (product.c.column != 1) product.transpose();
  return Gemm<T, PlainProduct<T>>(product, {product.k}, 1, {}, epilogue).kernel();
}

template <class T>
Kernel vector_kernel(Product product, const GemmEpilogue& epilogue) {
  const GemmTiles<T> tiles = gemm_tiles<T>();
  if (better_transposed(product, tiles.lanes)) product.transpose();
  const bool dotted = suits_dots(product.m, product.n, product.k, product.b.row);

  // Slices this deep keep the partial products far smaller than the operands.
  Slicing slicing{even_step(product.k, std::max<std::int64_t>(8192, 128 * std::min(product.m, product.n)), 64)};
  slicing.count = ceil_div(product.k, slicing.depth);
  slicing.staged = slicing.count > 1 || (!dotted && product.c.column != 1);

  GemmShape slice = product;
  slice.k = slicing.depth;
  if (slicing.staged) slice.c = {product.n, 1};
  if (dotted) return Gemm<T, DottedProduct<T>>(product, slicing, tiles.lanes, {tiles, slice}, epilogue).kernel();
  return Gemm<T, TiledProduct<T>>(product, slicing, tiles.lanes, {tiles, slice}, epilogue).kernel();
}

}  // namespace

Kernel gemm_kernel(const GemmShape& shape, const GemmEpilogue& epilogue) {
  const Product product = normalised(shape);
  if (product.m == 0 || product.n == 0 || product.matrices() == 0) return {[](const Launch&) {}};
  return with_type(shape.dtype, [&]<class T>(T) {
    if constexpr (std::floating_point<T>) {
      if (product.k > 0) return vector_kernel<T>(product, epilogue);
    }
    return plain_kernel<T>(product, epilogue);
  });
}

}  // namespace tenon::cpu
