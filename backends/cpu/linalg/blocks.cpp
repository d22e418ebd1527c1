#include "backends/cpu/linalg/blocks.hpp"

#include <array>

#include "backends/cpu/linalg/tuning.hpp"

namespace tenon::cpu::linalg {
namespace {

namespace tuned = tuning::linalg;

// In multiply-adds. Few tasks pack the least.
std::int64_t count_tasks(const Workers& workers, std::int64_t work, std::int64_t least_per_worker = 1) {
  if (workers.count == 1 || work < 2 * tuned::work_per_task) return 1;
  const std::int64_t per_worker =
      std::clamp(work / workers.count / tuned::work_per_fine_task, least_per_worker, tuned::most_tasks_per_worker);
  return std::min(work / tuned::work_per_task, per_worker * workers.count);
}

// Runs body(first, count, a worker's blocks) over an extent, in about so many pieces of whole units.
template <class T, class Body>
void share(const Blocks<T>& blocks, std::int64_t extent, std::int64_t tasks, std::int64_t unit, const Body& body) {
  if (tasks == 1) return body(0, extent, blocks);
  const std::int64_t units = ceil_div(extent, unit), pieces = std::min(tasks, units);
  parallel_for(blocks.workers, pieces, [&](std::int64_t piece, std::byte* scratch) {
    const std::int64_t first = units * piece / pieces * unit;
    body(first, std::min(extent, units * (piece + 1) / pieces * unit) - first, blocks.alone(scratch));
  });
}

// The loops of TiledProduct, for a shape that changes at every call. B is negated once it is packed.
template <class T>
void subtract_alone(const Blocks<T>& blocks, const Update<T>& update) {
  const GemmTiles<T>& tiles = blocks.tiles;
  const auto& [c, a, b, rows, columns, depth, lower] = update;
  const std::int64_t depth_step = even_step(depth, GemmTiles<T>::max_depth);
  const std::int64_t column_step = even_step(columns, tiles.block_elements / depth_step - tiles.panel, tiles.panel);
  // The edge of a triangle is followed a band at a time.
  const std::int64_t band = std::min(rows, lower ? GemmTiles<T>::row_unit / 2 : tuned::band_rows);
  // Columns that lie far apart collide in the cache.
  const bool packs_a = a.column != 1 && columns > 2 * tiles.panel;
  const std::int64_t packed_column = tiles.whole_vectors(band);
  auto* const packed_a = reinterpret_cast<T*>(blocks.workers.scratch);
  T* const packed_b = packed_a + (packs_a ? depth_step * packed_column : 0);

  std::array<std::int64_t, tuned::band_rows> a_rows, c_rows;
  std::array<std::int64_t, GemmTiles<T>::max_depth> a_columns;
  write_multiples(a_rows.data(), band, packs_a ? 1 : a.row);
  write_multiples(c_rows.data(), band, c.row);
  write_multiples(a_columns.data(), depth_step, packs_a ? packed_column : a.column);
  const bool prefetch_c = rows * columns > tiles.block_elements;

  for (std::int64_t j = 0; j < columns; j += column_step) {
    const std::int64_t width = std::min(column_step, columns - j);
    for (std::int64_t p = 0; p < depth; p += depth_step) {
      const std::int64_t deep = std::min(depth_step, depth - p);
      const Panels<T> panels = tiles.pack(b.from(p, j), deep, width, packed_b);
      blocks.routines.negate(packed_b, tiles.packed_size(deep, width));
      for (std::int64_t i = lower ? j : 0; i < rows; i += band) {
        const std::int64_t height = std::min(band, rows - i);
        const std::int64_t wanted = lower ? std::min(width, tiles.whole_vectors(i + height - j)) : width;
        if (packs_a) tiles.copy(a.from(i, p).transposed(), {packed_a, packed_column}, deep, height);
        const IndexedMatrix<T> left{packs_a ? packed_a : &a(i, p), a_rows.data(), a_columns.data()};
        tiles.multiply({height, wanted, deep, left, panels, {&c(i, j), c_rows.data()}, true, prefetch_c});
      }
    }
  }
}

// Copies between two matrices of which either may have contiguous columns.
template <class T>
void copy_alone(const GemmTiles<T>& tiles, const Matrix<const T>& from, const Matrix<T>& to, std::int64_t rows,
                std::int64_t columns) {
  if (to.column == 1) return tiles.copy(from, to, rows, columns);
  tiles.copy(from.transposed(), to.transposed(), columns, rows);
}

template <class T>
void solve_in_strips(const Blocks<T>& blocks, const Triangle<T>& t, const Matrix<T>& b, std::int64_t columns) {
  const std::int64_t width = blocks.routines.strip_width;
  const Matrix<T> strip{reinterpret_cast<T*>(blocks.workers.scratch), width};
  for (std::int64_t j = 0; j < columns; j += width) {
    const std::int64_t count = std::min(width, columns - j);
    const Matrix<T> in_order = t.in_order(strip);
    blocks.tiles.copy(readable(b.from(0, j)), in_order, t.size, count);
    blocks.routines.substitute_strip(t.as_lower(), t.unit, t.size, strip.data, count);
    // The vectorised transposition reads rows in ascending order.
    for (std::int64_t i = 0; !t.lower && b.column != 1 && 2 * i + 1 < t.size; ++i)
      blocks.routines.swap(&strip(i, 0), &in_order(i, 0), count);
    copy_alone(blocks.tiles, readable(b.column == 1 ? in_order : strip), b.from(0, j), t.size, count);
  }
}

// Solves for the half that needs no other, takes its share from the rest, and solves for that. All but a sliver of the
// work is in those products. One right side is a contiguous vector.
template <class T>
void solve_by_halves(const Blocks<T>& blocks, const Triangle<T>& t, const Matrix<T>& b, std::int64_t columns,
                     bool is_vector) {
  if (is_vector && t.size <= tuned::scalar_size) return static_cast<void>(blocks.routines.single.substitute(t, b, 1));
  if (!is_vector && t.size <= tuned::strip_rows) return solve_in_strips(blocks, t, b, columns);
  const std::int64_t cut = first_half(t.size), known = t.lower ? 0 : cut, open = t.lower ? cut : 0;
  const std::int64_t depth = t.lower ? cut : t.size - cut, rows = t.size - depth;
  solve_by_halves(blocks, t.part(known, depth), b.from(known, 0), columns, is_vector);
  const Matrix<const T> between = t.a.from(open, known);
  if (is_vector) {
    // Memory sets the pace, so an element counts for several multiply-adds.
    share(blocks, rows, count_tasks(blocks.workers, 8 * rows * depth), 8,
          [&](std::int64_t first, std::int64_t count, const Blocks<T>&) {
            blocks.routines.subtract_image(between.from(first, 0), count, depth, &b(known, 0), &b(open + first, 0));
          });
  } else {
    blocks.subtract({b.from(open, 0), between, readable(b.from(known, 0)), rows, columns, depth});
  }
  solve_by_halves(blocks, t.part(open, rows), b.from(open, 0), columns, is_vector);
}

}  // namespace

template <class T>
std::int64_t Blocks<T>::worker_scratch_bytes(std::int64_t size, std::int64_t columns) const {
  const std::int64_t depth = std::min(size, GemmTiles<T>::max_depth),
                     widest = round_up(std::max(size, columns), tiles.panel);
  const std::int64_t for_products = depth * tuned::band_rows + std::min(depth * widest, tiles.block_elements);
  return bytes_of<T>(std::max({for_products, std::min(size, tuned::strip_rows) * routines.strip_width, size}));
}

template <class T>
void Blocks<T>::subtract(const Update<T>& update) const {
  const Update<T>& u = update;
  if (u.rows == 0 || u.columns == 0 || u.depth == 0) return;
  if (u.c.column != 1)
    return subtract({u.c.transposed(), u.b.transposed(), u.a.transposed(), u.columns, u.rows, u.depth});
  const std::int64_t work = u.rows * u.columns * u.depth;
  const std::int64_t tasks =
      u.lower ? count_tasks(workers, work / 2, tuned::strips_per_worker) : count_tasks(workers, work);
  if (!u.lower && u.rows > u.columns)
    return share(*this, u.rows, tasks, GemmTiles<T>::row_unit / 4,
                 [&](std::int64_t i, std::int64_t rows, const Blocks<T>& own) {
                   subtract_alone(own, {u.c.from(i, 0), u.a.from(i, 0), u.b, rows, u.columns, u.depth});
                 });
  share(*this, u.columns, tasks, tiles.panel, [&](std::int64_t j, std::int64_t columns, const Blocks<T>& own) {
    const std::int64_t i = u.lower ? j : 0;
    subtract_alone(own, {u.c.from(i, j), u.a.from(i, 0), u.b.from(0, j), u.rows - i, columns, u.depth, u.lower});
  });
}

template <class T>
void Blocks<T>::solve(const Triangle<T>& t, const Matrix<T>& b, std::int64_t columns) const {
  if (columns <= tuned::most_vector_columns) {
    const Matrix<T> vector{reinterpret_cast<T*>(workers.scratch), 1};
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < t.size; ++i) vector(i, 0) = b(i, j);
      solve_by_halves(*this, t, vector, 1, true);
      for (std::int64_t i = 0; i < t.size; ++i) b(i, j) = vector(i, 0);
    }
    return;
  }
  // Columns stand alone, so with enough of them the workers never wait for one another.
  const bool has_enough = columns >= workers.count * routines.strip_width;
  const std::int64_t tasks = has_enough ? count_tasks(workers, t.size * t.size / 2 * columns) : 1;
  const std::int64_t most_tasks = workers.count * ceil_div(columns, workers.count * GemmTiles<T>::max_depth);
  share(*this, columns, std::min(tasks, most_tasks), tiles.panel,
        [&](std::int64_t j, std::int64_t count, const Blocks<T>& own) {
          solve_by_halves(own, t, b.from(0, j), count, false);
        });
}

template <class T>
void Blocks<T>::copy(const Matrix<const T>& from, const Matrix<T>& to, std::int64_t rows, std::int64_t columns) const {
  const std::int64_t side = tuned::transposed_side, step = from.column == 1 ? columns : side;
  parallel_ranges(
      workers, ceil_div(rows, side), side * columns, [&](std::int64_t first, std::int64_t last, std::byte*) {
        for (std::int64_t i = first * side; i < last * side; i += side)
          for (std::int64_t j = 0; j < columns; j += step)
            tiles.copy(from.from(i, j), to.from(i, j), std::min(side, rows - i), std::min(step, columns - j));
      });
}

template <class T>
void Blocks<T>::clear(const Matrix<T>& to, std::int64_t rows, std::int64_t columns) const {
  parallel_ranges(workers, rows, columns / 2, [&](std::int64_t first, std::int64_t last, std::byte*) {
    for (std::int64_t i = first; i < last; ++i) std::fill_n(&to(i, 0), columns, T{});
  });
}

template <class T>
void Blocks<T>::symmetrise(const Matrix<const T>& a, const Matrix<T>& to, std::int64_t size) const {
  constexpr std::int64_t side = tuned::transposed_side;
  const Matrix<const T> by_rows = a.column == 1 ? a : a.transposed();
  const std::int64_t bands = ceil_div(size, side);
  // The longest bands go first, so that the workers finish together.
  parallel_ranges(workers, bands, side * size, [&](std::int64_t first, std::int64_t last, std::byte*) {
    std::array<T, side * side> buffer;
    const Matrix<T> mirrored{buffer.data(), side};
    for (std::int64_t top = (bands - last) * side; top < (bands - first) * side; top += side)
      for (std::int64_t left = 0; left <= top; left += side) {
        const std::int64_t rows = std::min(side, size - top), columns = std::min(side, size - left);
        tiles.copy(by_rows.transposed().from(top, left), mirrored, rows, columns);
        for (std::int64_t i = 0; i < rows; ++i) {
          const T *own = &by_rows(top + i, left), *other = &mirrored(i, 0);
          T* const mean = &to(top + i, left);
          // Halved first, so that the sum cannot overflow.
          for (std::int64_t j = 0; j < columns; ++j) mean[j] = own[j] / 2 + other[j] / 2;
        }
      }
  });
}

template struct Blocks<float>;
template struct Blocks<double>;

}  // namespace tenon::cpu::linalg
