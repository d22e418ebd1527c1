// The one walk over a tile, a vector at a time, that reductions and softmax are made of.
//
// Wide rows need no trick: a vector holds neighbouring columns, and the walk goes down the rows (fold_columns). Narrow
// rows would leave most of it empty, so several share a vector (fold_packed). To sum 8 rows of the columns a and b,
// with vectors of 8:
//
//       a0 b0 a1 b1 a2 b2 a3 b3
//     + a4 b4 a5 b5 a6 b6 a7 b7     four partial sums of each column
//
// Adding that to itself, shifted by one row and then by two, leaves the totals of a and b in the first two elements.
#if defined(TENON_AXIS_FOLD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_AXIS_FOLD_INL
#undef TENON_AXIS_FOLD_INL
#else
#define TENON_AXIS_FOLD_INL
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstring>

#include "backends/cpu/axis/axis_tiles.hpp"

// A lambda that handles vectors must be compiled for their target.
#define TENON_VECTOR_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

namespace axis {

template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class T>
static constexpr auto vector_width = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));

// Access to memory with whole vectors.
template <class D>
struct WholeVector {
  HWY_INLINE hn::Vec<D> load(const hn::TFromD<D>* from) const { return LoadU(D(), from); }
  HWY_INLINE void store(hn::Vec<D> v, hn::TFromD<D>* to) const { StoreU(v, D(), to); }
};

// Access to the first `count` elements, which touches no memory beyond them. The others load as 0.
template <class D>
struct PartialVector {
  using T = hn::TFromD<D>;
  static constexpr bool has_masked_access = HWY_TARGET <= HWY_AVX2 && hn::MaxLanes(D()) * sizeof(T) >= 16;
  hn::Mask<D> mask;
  std::size_t count;

  HWY_INLINE explicit PartialVector(std::int64_t used)
      : mask(FirstN(D(), static_cast<std::size_t>(used))), count(static_cast<std::size_t>(used)) {}

  HWY_INLINE hn::Vec<D> load(const T* from) const {
    if constexpr (has_masked_access) return MaskedLoad(mask, D(), from);
    std::array<T, hn::MaxLanes(D())> buffer;
    for (std::size_t i = 0; i < buffer.size(); ++i) buffer[i] = i < count ? from[i] : 0;
    return LoadU(D(), buffer.data());
  }

  HWY_INLINE void store(hn::Vec<D> v, T* to) const {
    if constexpr (has_masked_access) return BlendedStore(v, mask, D(), to);
    std::array<T, hn::MaxLanes(D())> buffer;
    StoreU(v, D(), buffer.data());
    for (std::size_t i = 0; i < buffer.size(); ++i)
      if (i < count) to[i] = buffer[i];
  }
};

// A permutation of a vector: element i comes from element sources[i].
template <class T>
struct Shuffle {
  static constexpr hn::ScalableTag<T> d{};
  decltype(SetTableIndices(d, static_cast<const hwy::MakeSigned<T>*>(nullptr))) indices;

  // Sources wrap around. They are whole numbers, given as floats since integer vectors cannot divide.
  static HWY_INLINE Shuffle from(Vector<T> sources) {
    const hn::RebindToSigned<decltype(d)> integers;
    return {IndicesFromVec(d, And(ConvertTo(integers, sources), Set(integers, vector_width<T> - 1)))};
  }
  HWY_INLINE Vector<T> operator()(Vector<T> v) const { return TableLookupLanes(v, indices); }
};

// Rows narrower than half a vector are packed: a vector holds a power of two of them, one after another.
template <class T>
struct Packing {
  static constexpr hn::ScalableTag<T> d{};
  std::int64_t rows, width;
  Vector<T> index, row, column;  // Of each element.

  static bool suits(const Tile& tile) { return tile.stride == 1 || 2 * tile.stride <= vector_width<T>; }

  HWY_INLINE explicit Packing(std::int64_t columns)
      : rows(vector_width<T> >> std::bit_width(static_cast<std::uint64_t>(columns - 1))),
        width(rows * columns),
        index(Iota(d, 0)),
        row(Floor(index / Set(d, static_cast<T>(columns)))),
        column(NegMulAdd(row, Set(d, static_cast<T>(columns)), index)) {}
};

// Where a walk has got to: one vector of the tile.
template <class T, class Access>
struct Place {
  Access access;
  std::int64_t offset;
  Vector<T> row;  // Of each element, within the tile.

  HWY_INLINE Vector<T> load(const T* array) const { return access.load(array + offset); }
  HWY_INLINE void store(Vector<T> v, T* array) const { access.store(v, array + offset); }
};

template <Combine How, class V>
HWY_INLINE V join(V a, V b) {
  if constexpr (How == Combine::sum || How == Combine::prod) {
    return How == Combine::sum ? a + b : a * b;
  } else if constexpr (HWY_TARGET <= HWY_SSSE3) {
    // On x86, Max and Min return their second operand if either is NaN.
    return IfThenElse(a == a, How == Combine::max ? Max(a, b) : Min(a, b), a);  // NOLINT(misc-redundant-expression)
  } else {
    return IfThenElse(Or(How == Combine::max ? a > b : a < b, IsNaN(a)), a, b);
  }
}

// A body that only loads. It is so cheap that the latency of joining would set the pace.
template <class T>
struct Load {
  const T* x;

  template <class Access>
  HWY_INLINE Vector<T> operator()(const Place<T, Access>& at) const {
    return at.load(x);
  }
};

// Joins step(i) for i in [first, last), four at a time if the body behind it is a Load.
template <Combine How, class T, class Body, class Visit>
HWY_INLINE Vector<T> join_steps(std::int64_t first, std::int64_t last, const Visit& step) {
  auto total = Set(hn::ScalableTag<T>(), identity_of<How, T>());
  std::int64_t i = first;
  if constexpr (std::same_as<Body, Load<T>>)
    for (; i + 4 <= last; i += 4)
      total = join<How>(join<How>(join<How>(step(i), step(i + 1)), join<How>(step(i + 2), step(i + 3))), total);
#pragma GCC unroll 1
  for (; i < last; ++i) total = join<How>(step(i), total);
  return total;
}

// Joins the rows that are packed in each group's vector of totals.
template <Combine How, class T>
HWY_NOINLINE void join_packed_rows(const Tile& tile, Vector<T>* totals, T* results) {
  constexpr hn::ScalableTag<T> d;
#if HWY_TARGET != HWY_SCALAR
  if (tile.columns == 1) {
    // Joining neighbouring elements of two vectors at once takes a quarter of the shuffles.
    for (std::int64_t count = tile.groups, rows = vector_width<T>; rows > 1; rows /= 2, count = (count + 1) / 2) {
      for (std::int64_t i = 0; i < count; i += 2) {
        const auto low = totals[i], high = totals[std::min(i + 1, count - 1)];
        totals[i / 2] = join<How>(ConcatEven(d, high, low), ConcatOdd(d, high, low));
      }
    }
    std::memcpy(results, totals, sizeof(T) * static_cast<std::size_t>(tile.groups));
    return;
  }
#endif
  const Packing<T> packing(tile.columns);
  for (std::int64_t distance = tile.columns; distance < packing.width; distance *= 2) {
    const auto later_rows = Shuffle<T>::from(packing.index + Set(d, static_cast<T>(distance)));
    for (std::int64_t i = 0; i < tile.groups; ++i) totals[i] = join<How>(later_rows(totals[i]), totals[i]);
  }
  const PartialVector<hn::ScalableTag<T>> one_row(tile.columns);
  for (std::int64_t i = 0; i < tile.groups; ++i) one_row.store(totals[i], results + i * tile.columns);
}

// Not a std::array, whose constructor would be compiled for another target than that of a NEON vector.
template <class T>
struct PerGroup {
  HWY_INLINE PerGroup() {}
  Vector<T> vectors[Tile::max_groups];
};

// A value for each line of the tile, repeated over the rows that are packed in each group's vector.
template <class T>
HWY_NOINLINE PerGroup<T> spread_over_rows(const Tile& tile, const T* values) {
  constexpr hn::ScalableTag<T> d;
  const auto to_all_rows = Shuffle<T>::from(Packing<T>(tile.columns).column);
  const PartialVector<hn::ScalableTag<T>> one_row(tile.columns);
  PerGroup<T> spread;
  for (std::int64_t i = 0; i < tile.groups; ++i)
    spread.vectors[i] = tile.columns == 1 ? Set(d, values[i]) : to_all_rows(one_row.load(values + i * tile.columns));
  return spread;
}

template <Combine How, class T, class Results, class Body, class... Inputs>
HWY_INLINE void fold_packed(const Tile tile, Results results, const Body body, const Inputs*... inputs) {
  using D = hn::ScalableTag<T>;
  const Packing<T> packing(tile.columns);
  const std::int64_t steps = tile.rows / packing.rows, left_over = tile.rows % packing.rows;
  const auto identity = Set(D(), identity_of<How, T>());
  const auto visit = [&]<class Access>(const Access& access, std::int64_t group, std::int64_t step,
                                       auto... values) TENON_VECTOR_LAMBDA {
    const std::int64_t offset = tile.offset + group * tile.rows * tile.columns + step * packing.width;
    return body(Place<T, Access>{access, offset, packing.row + Set(D(), static_cast<T>(step * packing.rows))},
                values...);
  };
  Vector<T> totals[Tile::max_groups];

  if (left_over == 0) {
    std::fill_n(totals, tile.groups, identity);
  } else {
    const PartialVector<D> last_rows(left_over * tile.columns);
    for (std::int64_t group = 0; group < tile.groups; ++group)
      totals[group] = IfThenElse(last_rows.mask, visit(last_rows, group, steps, inputs[group]...), identity);
  }
  const auto fold_steps = [&](const auto& access) TENON_VECTOR_LAMBDA {
    constexpr std::int64_t block =
        vector_width<T> > 4 ? tuning::axis::vectors_per_run : tuning::axis::narrow_vectors_per_run;
    for (std::int64_t first = 0; first < steps; first += block) {
      const std::int64_t last = std::min(first + block, steps);
      for (std::int64_t group = 0; group < tile.groups; ++group) {
        const auto step = [&, ... values = inputs[group]](std::int64_t i)
                              TENON_VECTOR_LAMBDA { return visit(access, group, i, values...); };
        totals[group] = join<How>(join_steps<How, T, Body>(first, last, step), totals[group]);
      }
    }
  };
  if (packing.width == vector_width<T>) {
    fold_steps(WholeVector<D>());
  } else if constexpr (vector_width<T> > 4) {
    fold_steps(PartialVector<D>(packing.width));
  }
  if constexpr (std::is_pointer_v<Results>) join_packed_rows<How>(tile, totals, results);
}

template <Combine How, class T, class Results, class Body, class... Inputs>
HWY_INLINE void fold_columns(const Tile tile, Results results, const Body body, const Inputs*... inputs) {
  using D = hn::ScalableTag<T>;
  // A few rows at a time: memory is read in a few streams, and totals stay in registers meanwhile.
  const std::int64_t block =
      std::max(tuning::axis::least_folded_rows, tuning::axis::folded_elements / tile.stride / 4 * 4);
  const std::int64_t whole = tile.columns - tile.columns % vector_width<T>;
  const PartialVector<D> last_columns(tile.columns - whole);
  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    for (std::int64_t first = 0; first == 0 || first < tile.rows; first += block) {
      const auto fold_block = [&]<class Access>(const Access& access, std::int64_t column,
                                                auto... values) TENON_VECTOR_LAMBDA {
        const std::int64_t offset = tile.offset + line * tile.rows + column;
        auto total = join_steps<How, T, Body>(
            first, std::min(first + block, tile.rows), [&](std::int64_t row) TENON_VECTOR_LAMBDA {
              return body(Place<T, Access>{access, offset + row * tile.stride, Set(D(), static_cast<T>(row))},
                          values...);
            });
        if constexpr (std::is_pointer_v<Results>) {
          if (first > 0) total = join<How>(total, access.load(results + line + column));
          access.store(total, results + line + column);
        }
      };
      for (std::int64_t column = 0; column < whole; column += vector_width<T>)
        fold_block(WholeVector<D>(), column, LoadU(D(), inputs + line + column)...);
      if (whole < tile.columns) fold_block(last_columns, whole, last_columns.load(inputs + line + whole)...);
    }
  }
}

// Sets results[line] to the join of body(place, inputs[line]...) over each line of the tile. With `nullptr` for
// results, the body is run only for what it stores.
template <Combine How, class T, class Results, class Body, class... Inputs>
HWY_NOINLINE void fold(const Tile& tile, Results results, const Body body, const Inputs*... inputs) {
  if (Packing<T>::suits(tile))
    return fold_packed<How, T>(tile, results, body, spread_over_rows(tile, inputs).vectors...);
  fold_columns<How, T>(tile, results, body, inputs...);
}

// Sets y to body(place, inputs[line]...) throughout the tile.
template <class T, class Body, class... Inputs>
void transform(const Tile& tile, T* y, const Body body, const Inputs*... inputs) {
  const auto store = [=](auto at, auto... values) TENON_VECTOR_LAMBDA {
    const auto result = body(at, values...);
    at.store(result, y);
    return result;
  };
  fold<Combine::sum, T>(tile, nullptr, store, inputs...);
}

template <Combine How, class T>
void reduce(const Tile& tile, const T* x, T* results) {
  fold<How, T>(tile, results, Load<T>{x});
}

}  // namespace axis
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
