// The innermost loops of a matrix product. A tile is a small rectangle of C whose sums stay in vector registers. Each
// step in depth loads one row of B's panel, and adds it to every row of the tile, scaled by that row's element of A:
//
//     sums[0] += a(0, p) * b(p, :)
//     sums[1] += a(1, p) * b(p, :)      and so on
//
// So a tile of 6 rows by 4 vectors does 24 multiply-adds for 10 loads.
#include "backends/cpu/gemm/gemm_tiles.hpp"

#include <array>
#include <bit>
#include <utility>

#include "backends/cpu/gemm/gemm_tuning.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/gemm_tiles.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
constexpr std::int64_t vector_width = hn::MaxLanes(Tag<T>{});

// A tile's sums fill three quarters of the vector registers: 6 rows of a whole panel, or 8 of a narrower one.
constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || HWY_MAX_BYTES == 64;
constexpr int panel_vectors = has_32_registers ? 4 : 2;
constexpr int tile_rows(int vectors) { return vectors == panel_vectors ? 6 : 8; }
constexpr int least_sums = 8;  // Two multiply-adds start in each cycle, and each takes four.

constexpr std::int64_t block_bytes = HWY_MAX_BYTES == 64 ? tuning::gemm::block_bytes_avx512 : tuning::gemm::block_bytes;

template <class T>
HWY_INLINE void put(Vector<T> value, T* to, bool accumulate) {
  hn::StoreU(accumulate ? hn::Add(value, hn::LoadU(Tag<T>{}, to)) : value, Tag<T>{}, to);
}

// With 16 registers none is spare, and GCC would move sums between them, and then to the stack.
template <class T>
HWY_INLINE void add_product(Vector<T> left, Vector<T> right, Vector<T>& sum) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::same_as<T, float>) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
  } else {
    asm("vfmadd231pd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
  }
#else
  sum = hn::MulAdd(left, right, sum);
#endif
}

// One step in depth: the outer product of a column of A and a row of B.
template <class T, int Rows, int Vectors>
HWY_INLINE void add_outer_product(const T* const (&a)[Rows], std::int64_t offset, const T* b, std::int64_t b_panel,
                                  Vector<T> (&sums)[Rows][Vectors]) {
  const Tag<T> d;
  Vector<T> right[Vectors];
  TENON_UNROLLED for (int j = 0; j < Vectors; ++j) {
    right[j] = hn::LoadU(d, b + j / panel_vectors * b_panel + j % panel_vectors * vector_width<T>);
  }
  TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
    const Vector<T> left = hn::Set(d, a[i][offset]);
    TENON_UNROLLED for (int j = 0; j < Vectors; ++j) {
      // One row uses each vector of B once, so that need not have a register.
      if constexpr (Rows == 1) {
        sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
      } else {
        add_product<T>(left, right[j], sums[i][j]);
      }
    }
  }
}

// Asks for some memory a few cache lines at a time, since a burst of requests would stall the arithmetic.
struct Fetcher {
  const std::byte *next = nullptr, *end = nullptr;
  std::int64_t bytes_per_turn = 0;
};
constexpr int steps_per_turn = 4;

// Inlined, it would keep its sums on the stack.
template <class T, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const TileProduct<T>& product, std::int64_t row, std::int64_t column, const T* b,
                                Fetcher& fetcher) {
  const T* a[Rows];
  Vector<T> sums[Rows][Vectors];
  TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
    a[i] = product.a.data + product.a.rows[row + i];
    asm("" : "+r"(a[i]));  // Or the compiler takes the sum apart, and redoes it at every step.
    TENON_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::Zero(Tag<T>{});
  }
  constexpr int last = Vectors - 1;
  if (product.resumes) {
    const std::int64_t last_count = std::min(product.columns - column - last * vector_width<T>, vector_width<T>);
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
      const T* const from = product.c.data + product.c.rows[row + i] + column;
      TENON_UNROLLED for (int j = 0; j < last; ++j) sums[i][j] = hn::LoadU(Tag<T>{}, from + j * vector_width<T>);
      sums[i][last] = partial_vector::load(Tag<T>{}, from + last * vector_width<T>, last_count);
    }
  }

  const std::int64_t b_row = product.b.row, b_panel = product.b.panel;
  const std::int64_t *offset = product.a.columns, *const end = offset + product.depth;
  constexpr bool does_most_work = Rows == tile_rows(Vectors) || (Rows == 4 && Vectors == panel_vectors);
  if (fetcher.next < fetcher.end) {
    const std::int64_t bytes = fetcher.bytes_per_turn;
    const std::int64_t turns = std::min(product.depth / steps_per_turn, (fetcher.end - fetcher.next) / bytes);
    const std::byte* next = std::exchange(fetcher.next, fetcher.next + turns * bytes);
    for (const std::int64_t* const stop = offset + turns * steps_per_turn; offset != stop; offset += steps_per_turn) {
      _Pragma("GCC unroll 1") for (const std::byte* const to = next + bytes; next != to; next += cache_line_bytes) {
        __builtin_prefetch(next, 0, 2);
      }
      TENON_UNROLLED for (int p = 0; p < steps_per_turn; ++p, b += b_row)
          add_outer_product(a, offset[p], b, b_panel, sums);
    }
  }
  if constexpr (does_most_work) {  // Only these are worth unrolling.
    for (const std::int64_t* const stop = offset + ((end - offset) & -4); offset != stop; offset += 4) {
      TENON_UNROLLED for (int p = 0; p < 4; ++p, b += b_row) add_outer_product(a, offset[p], b, b_panel, sums);
    }
  }
  _Pragma("GCC unroll 1") for (; offset != end; ++offset, b += b_row) add_outer_product(a, *offset, b, b_panel, sums);

  const std::int64_t* const c_rows = product.c.rows + row;
  T* const c = product.c.data + column;
  const std::int64_t last_count = product.columns - column - last * vector_width<T>;
  const bool accumulate = product.accumulate;
  if (does_most_work && last_count >= vector_width<T>) {  // The usual case has no branch for each row.
    const auto put_all = [&](bool adds) HWY_ATTR __attribute__((always_inline)) {
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
        T* const to = c + c_rows[i];
        TENON_UNROLLED for (int j = 0; j < Vectors; ++j) put(sums[i][j], to + j * vector_width<T>, adds);
      }
    };
    return accumulate ? put_all(true) : put_all(false);
  }
  TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
    T* const to = c + c_rows[i];
    TENON_UNROLLED for (int j = 0; j < last; ++j) put(sums[i][j], to + j * vector_width<T>, accumulate);
    if (last_count >= vector_width<T>) {
      put(sums[i][last], to + last * vector_width<T>, accumulate);
    } else {
      partial_vector::put(Tag<T>{}, sums[i][last], to + last * vector_width<T>, last_count, accumulate);
    }
  }
}

template <class T>
using Tile = void (*)(const TileProduct<T>&, std::int64_t, std::int64_t, const T*, Fetcher&);

// Entry (rows - 1) * panel_vectors + vectors - 1 is the tile of that size.
template <class T, int... Entry>
constexpr std::array<Tile<T>, sizeof...(Entry)> tile_table(std::integer_sequence<int, Entry...>) {
  return {&multiply_tile<T, std::min(Entry / panel_vectors + 1, tile_rows(Entry % panel_vectors + 1)),
                         Entry % panel_vectors + 1>...};
}

template <class T>
HWY_INLINE void prefetch_tile(IndexedRows<T> c, std::int64_t row, std::int64_t rows, std::int64_t column) {
  constexpr std::int64_t cache_line = cache_line_bytes / bytes_of<T>(1);
  for (std::int64_t i = row; i < row + rows; ++i) {
    for (std::int64_t j = 0; j < panel_vectors * vector_width<T>; j += cache_line)
      hwy::Prefetch(c.data + c.rows[i] + column + j);
  }
}

// A tile of one or two rows would wait on its own sums, so it spans several panels. Returns the vectors that are done.
template <int Rows, class T>
HWY_INLINE std::int64_t multiply_wide(const TileProduct<T>& product, std::int64_t vectors, Fetcher& fetcher) {
  constexpr int width = std::max(least_sums / Rows, panel_vectors);
  std::int64_t vector = 0;
  for (; vector + width <= vectors; vector += width) {
    multiply_tile<T, Rows, width>(product, 0, vector * vector_width<T>,
                                  product.b.data + vector / panel_vectors * product.b.panel, fetcher);
  }
  return vector;
}

template <class T>
Fetcher fetcher_for(const TileProduct<T>& product, std::int64_t height, std::int64_t vectors) {
  if (product.ahead.empty() || product.depth < steps_per_turn || product.rows == 0) return {};
  const std::span<const std::byte> bytes = std::as_bytes(product.ahead);
  const std::int64_t tiles = ceil_div(product.rows, height) * ceil_div(vectors, panel_vectors);
  const std::int64_t turns = tiles * (product.depth / steps_per_turn);
  return {bytes.data(), bytes.data() + bytes.size(), round_up(ceil_div(std::ssize(bytes), turns), cache_line_bytes)};
}

template <class T>
void multiply(const TileProduct<T>& product) {
  static constexpr auto tiles = tile_table<T>(std::make_integer_sequence<int, tile_rows(1) * panel_vectors>{});
  const std::int64_t vectors = ceil_div(product.columns, vector_width<T>);
  const std::int64_t height = tile_rows(static_cast<int>(std::min<std::int64_t>(vectors, panel_vectors)));
  Fetcher fetcher = fetcher_for(product, height, vectors);
  std::int64_t first_vector = 0;
  if (product.rows == 1) first_vector = multiply_wide<1>(product, vectors, fetcher);
  if (product.rows == 2) first_vector = multiply_wide<2>(product, vectors, fetcher);
  for (std::int64_t row = 0, rows = 0; row < product.rows; row += rows) {
    // A tile of one or two rows would wait on its own sums, so the last two share.
    const std::int64_t left = product.rows - row;
    rows = left > height && left <= height + 2 ? (left + 1) / 2 : std::min(height, left);
    const Tile<T>* const by_width = tiles.data() + (rows - 1) * panel_vectors;
    for (std::int64_t vector = first_vector; vector < vectors; vector += panel_vectors) {
      if (product.prefetch_c) {
        const std::int64_t ahead = vector + tuning::gemm::prefetched_tiles * panel_vectors;
        if (ahead < vectors) {
          prefetch_tile(product.c, row, rows, ahead * vector_width<T>);
        } else {
          prefetch_tile(product.c, row + rows, std::min(height, left - rows), (ahead - vectors) * vector_width<T>);
        }
      }
      const T* const panel = product.b.data + vector / panel_vectors * product.b.panel;
      by_width[std::min<std::int64_t>(vectors - vector, panel_vectors) - 1](product, row, vector * vector_width<T>,
                                                                            panel, fetcher);
    }
  }
}

template <class T, int Vectors>
HWY_INLINE void stream_vectors(const StreamedProduct<T>& product, std::int64_t row, std::int64_t column) {
  const Tag<T> d;
  const T* const a = product.a.data + product.a.rows[row];
  Vector<T> sums[Vectors];
  TENON_UNROLLED for (int j = 0; j < Vectors; ++j) sums[j] = hn::Zero(d);
  for (std::int64_t p = 0; p < product.depth; ++p) {
    const Vector<T> left = hn::Set(d, a[product.a.columns[p]]);
    const T* const b = product.b.data + product.b.rows[p] + column;
    TENON_UNROLLED for (int j = 0; j < Vectors; ++j) {
      sums[j] = hn::MulAdd(left, hn::LoadU(d, b + j * vector_width<T>), sums[j]);
    }
  }
  T* const c = &product.c(row, column);
  TENON_UNROLLED for (int j = 0; j < Vectors; ++j) hn::Stream(sums[j], d, c + j * vector_width<T>);
}

template <class T>
void store_columns(const StreamedProduct<T>& product, std::int64_t row, std::int64_t first, std::int64_t last) {
  const Tag<T> d;
  const T* const a = product.a.data + product.a.rows[row];
  for (std::int64_t column = first; column < last; column += vector_width<T>) {
    const std::int64_t count = std::min(vector_width<T>, last - column);
    Vector<T> sum = hn::Zero(d);
    for (std::int64_t p = 0; p < product.depth; ++p) {
      const Vector<T> right = partial_vector::load(d, product.b.data + product.b.rows[p] + column, count);
      sum = hn::MulAdd(hn::Set(d, a[product.a.columns[p]]), right, sum);
    }
    partial_vector::store(d, sum, &product.c(row, column), count);
  }
}

// The ends of a row are stored as usual, since part of a cache line would be written to memory by itself.
template <class T>
void stream(const StreamedProduct<T>& product) {
  constexpr std::int64_t step = least_sums * vector_width<T>;
  for (std::int64_t row = 0; row < product.rows; ++row) {
    const auto bytes_to_line = -reinterpret_cast<std::uintptr_t>(&product.c(row, 0)) % cache_line_bytes;
    std::int64_t column = std::min(static_cast<std::int64_t>(bytes_to_line / sizeof(T)), product.columns);
    store_columns(product, row, 0, column);
    for (; column + step <= product.columns; column += step) stream_vectors<T, least_sums>(product, row, column);
    store_columns(product, row, column, product.columns);
  }
  hwy::FlushStream();
}

// A row is summed in the same order whatever `Rows` is.
template <int Rows, class T>
HWY_INLINE void dot_tile(const DotProducts<T>& dots, std::int64_t first) {
  const Tag<T> d;
  const T* const rows = dots.rows + first * dots.row_stride;
  Vector<T> sums[Rows][2];
  TENON_UNROLLED for (int i = 0; i < Rows; ++i) sums[i][0] = sums[i][1] = hn::Zero(d);
  std::int64_t p = 0;
  while (p + 2 * vector_width<T> <= dots.depth) {
    TENON_UNROLLED for (int chain = 0; chain < 2; ++chain, p += vector_width<T>) {
      const Vector<T> x = hn::LoadU(d, dots.x + p);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
        sums[i][chain] = hn::MulAdd(x, hn::LoadU(d, rows + i * dots.row_stride + p), sums[i][chain]);
      }
    }
  }
  for (; p < dots.depth; p += vector_width<T>) {
    const std::int64_t count = std::min(vector_width<T>, dots.depth - p);
    const Vector<T> x = partial_vector::load(d, dots.x + p, count);
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
      sums[i][0] = hn::MulAdd(x, partial_vector::load(d, rows + i * dots.row_stride + p, count), sums[i][0]);
    }
  }
  TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
    const T sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(sums[i][0], sums[i][1])));
    T& to = dots.c[(first + i) * dots.c_stride];
    to = dots.accumulate ? to + sum : sum;
  }
}

template <class T>
void dots(const DotProducts<T>& products) {
  std::int64_t row = 0;
  for (; row + dots_at_once <= products.count; row += dots_at_once) dot_tile<dots_at_once>(products, row);
  for (; row < products.count; ++row) dot_tile<1>(products, row);
}

#if HWY_TARGET != HWY_SCALAR
// Shuffles are cheap within blocks of 16 bytes.
template <class T>
constexpr std::int64_t block_width = 16 / bytes_of<T>(1);

// Fills the blocks of a vector from columns `first`, `first + block_width` and so on, but none beyond `last`.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> load_blocks(D d, const Matrix<const T>& from, std::int64_t first, std::int64_t last) {
  constexpr std::int64_t count = hn::MaxLanes(D{});
  if constexpr (count == block_width<T>) {
    return hn::LoadU(d, &from(0, std::min(first, last)));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from, first + count / 2, last), load_blocks(half, from, first, last));
  }
}

// Writes `block_width` rows of at most `vector_width` columns, which are contiguous in `from`, as contiguous rows of
// `to`.
template <class T>
HWY_INLINE void transpose_strip(const Matrix<const T>& from, const Matrix<T>& to, std::int64_t columns) {
  const Tag<T> d;
  constexpr std::int64_t side = block_width<T>;
  Vector<T> square[side];
  TENON_UNROLLED for (std::int64_t j = 0; j < side; ++j) square[j] = load_blocks(d, from, j, columns - 1);
  // Each round rotates the bits of an element's index by one place.
  constexpr int rounds = std::countr_zero(std::size_t{side});
  TENON_UNROLLED for (int round = 0; round < rounds; ++round) {
    Vector<T> next[side];
    TENON_UNROLLED for (std::int64_t j = 0; j < side / 2; ++j) {
      next[2 * j] = hn::InterleaveLower(d, square[j], square[j + side / 2]);
      next[2 * j + 1] = hn::InterleaveUpper(d, square[j], square[j + side / 2]);
    }
    TENON_UNROLLED for (std::int64_t j = 0; j < side; ++j) square[j] = next[j];
  }
  TENON_UNROLLED for (std::int64_t i = 0; i < side; ++i) partial_vector::store(d, square[i], &to(i, 0), columns);
}

// Adds contiguous rows to every other element of `to`, half a vector at a time.
template <class T>
void add_to_alternate(const Matrix<const T> from, const Matrix<T> to, std::int64_t rows, std::int64_t columns) {
  const Tag<T> d;
  const auto doubled = hn::IndicesFromVec(d, hn::ShiftRight<1>(hn::Iota(hn::RebindToUnsigned<Tag<T>>{}, 0)));
  for (std::int64_t j = 0; j < columns; j += vector_width<T> / 2) {
    const std::int64_t count = std::min(vector_width<T> / 2, columns - j);
    for (std::int64_t i = 0; i < rows; ++i) {
      const Vector<T> pairs = hn::TableLookupLanes(partial_vector::load(d, &from(i, j), count), doubled);
      partial_vector::put(d, hn::OddEven(hn::Zero(d), pairs), &to(i, j), 2 * count - 1, true);
    }
  }
}

// The last rows overlap those before them.
template <class T>
void transpose(const Matrix<const T> source, const Matrix<T> target, std::int64_t rows, std::int64_t columns) {
  const Matrix<const T> from{source.data, 1, source.column};
  const Matrix<T> to{target.data, target.row};
  for (std::int64_t j = 0; j < columns; j += vector_width<T>) {
    for (std::int64_t row = 0; row < rows; row += block_width<T>) {
      const std::int64_t i = std::min(row, rows - block_width<T>);
      if (j + vector_width<T> <= columns) {
        transpose_strip(from.from(i, j), to.from(i, j), vector_width<T>);
      } else {
        transpose_strip(from.from(i, j), to.from(i, j), columns - j);
      }
    }
  }
}
#endif

template <class T, bool Accumulate>
void transfer(const Matrix<const T>& source, const Matrix<T>& target, std::int64_t rows, std::int64_t columns) {
  const Tag<T> d;
  const Matrix<const T> from = source;  // Copies, which stores cannot alias.
  const Matrix<T> to = target;
  if (from.column == 1 && to.column == 1) {
    constexpr std::int64_t span = panel_vectors * vector_width<T>;
    const std::int64_t long_part = columns / span * span;
    for (std::int64_t i = 0; i < rows && long_part > 0; ++i) {
      for (std::int64_t j = 0; j < long_part; j += span) {
        TENON_UNROLLED for (std::int64_t offset = 0; offset < span; offset += vector_width<T>) {
          put(hn::LoadU(d, from.data + i * from.row + j + offset), to.data + i * to.row + j + offset, Accumulate);
        }
      }
    }
    // The short remainder of the rows goes a column of vectors at a time, which keeps its mask in a register.
    for (std::int64_t j = long_part; j < columns; j += vector_width<T>) {
      const std::int64_t count = std::min(vector_width<T>, columns - j);
      for (std::int64_t i = 0; i < rows; ++i)
        partial_vector::put(d, partial_vector::load(d, from.data + i * from.row + j, count), to.data + i * to.row + j,
                            count, Accumulate);
    }
    return;
  }
  if (from.column == 2 && to.column == 1) {
    for (std::int64_t j = 0; j < columns; j += vector_width<T>) {
      const std::int64_t count = std::min(vector_width<T>, columns - j);
      for (std::int64_t i = 0; i < rows; ++i)
        partial_vector::put(d, partial_vector::load_alternate(d, &from(i, j), count), &to(i, j), count, Accumulate);
    }
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if (Accumulate && from.column == 1 && to.column == 2) return add_to_alternate(from, to, rows, columns);
  if (!Accumulate && from.row == 1 && to.column == 1 && rows >= block_width<T> && columns > vector_width<T> / 4)
    return transpose(from, to, rows, columns);
#endif
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) to(i, j) = Accumulate ? to(i, j) + from(i, j) : from(i, j);
  }
}

template <class T>
GemmTiles<T> tiles_of() {
  return {.block_elements = block_bytes / bytes_of<T>(1),
          .vector_width = vector_width<T>,
          .panel = panel_vectors * vector_width<T>,
          .multiply = multiply<T>,
          .stream = stream<T>,
          .dots = dots<T>,
          .copy = transfer<T, false>,
          .add = transfer<T, true>};
}

GemmTiles<float> f32_tiles() { return tiles_of<float>(); }
GemmTiles<double> f64_tiles() { return tiles_of<double>(); }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(f32_tiles);
HWY_EXPORT(f64_tiles);

template <>
GemmTiles<float> gemm_tiles() {
  return HWY_DYNAMIC_DISPATCH(f32_tiles)();
}

template <>
GemmTiles<double> gemm_tiles() {
  return HWY_DYNAMIC_DISPATCH(f64_tiles)();
}

}  // namespace tenon::cpu
#endif
