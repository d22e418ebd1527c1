// The one walk over a tile, a vector at a time, that reductions and softmax are made of.
#if defined(TENON_AXIS_FOLD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_AXIS_FOLD_INL
#undef TENON_AXIS_FOLD_INL
#else
#define TENON_AXIS_FOLD_INL
#endif

#include <hwy/highway.h>

#include <bit>
#include <utility>

#include "backends/cpu/axis_tiles.hpp"

// A lambda that handles vectors must be compiled for their target.
#define TENON_VECTOR_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

namespace axis {

template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class T>
inline constexpr auto lanes_of = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));

// Access to memory with whole vectors.
template <class D>
struct AllLanes {
  HWY_INLINE hn::Vec<D> load(const hn::TFromD<D>* from) const { return LoadU(D(), from); }
  HWY_INLINE void store(hn::Vec<D> v, hn::TFromD<D>* to) const { StoreU(v, D(), to); }
};

// Access to the first `count` lanes, which touches no memory beyond them. The others load as 0.
template <class D>
struct FirstLanes {
  using T = hn::TFromD<D>;
  static constexpr bool has_masked_access = HWY_TARGET <= HWY_AVX2 && hn::MaxLanes(D()) * sizeof(T) >= 16;
  hn::Mask<D> mask;
  std::size_t count;

  HWY_INLINE explicit FirstLanes(std::int64_t lanes)
      : mask(FirstN(D(), static_cast<std::size_t>(lanes))), count(static_cast<std::size_t>(lanes)) {}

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

// A permutation of lanes: lane i comes from lane source(i).
template <class T>
struct Shuffle {
  static constexpr hn::ScalableTag<T> d{};
  decltype(SetTableIndices(d, static_cast<const hwy::MakeSigned<T>*>(nullptr))) indices;

  // Sources wrap around. They are whole numbers, given as floats since integer vectors cannot divide.
  static HWY_INLINE Shuffle from(Vector<T> sources) {
    const hn::RebindToSigned<decltype(d)> integers;
    return {IndicesFromVec(d, And(ConvertTo(integers, sources), Set(integers, lanes_of<T> - 1)))};
  }
  HWY_INLINE Vector<T> operator()(Vector<T> v) const { return TableLookupLanes(v, indices); }
};

// Rows narrower than half a vector are packed: a vector holds a power of two of them, one after another.
template <class T>
struct Packing {
  static constexpr hn::ScalableTag<T> d{};
  std::int64_t rows, width;
  Vector<T> lane, row, column;  // Of each lane.

  static bool suits(const Tile& tile) { return tile.stride == 1 || 2 * tile.stride <= lanes_of<T>; }

  HWY_INLINE explicit Packing(std::int64_t columns)
      : rows(lanes_of<T> >> std::bit_width(static_cast<std::uint64_t>(columns - 1))),
        width(rows * columns),
        lane(Iota(d, 0)),
        row(Floor(lane / Set(d, static_cast<T>(columns)))),
        column(NegMulAdd(row, Set(d, static_cast<T>(columns)), lane)) {}
};

// Where a walk has got to: one vector of the tile.
template <class T, class Access>
struct Place {
  Access access;
  std::int64_t offset;
  Vector<T> row;  // Of each lane, within the tile.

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

// Joins step(i) for i in [first, last), in order of i. Trees of four keep the additions independent and accurate.
template <Combine How, class T, class Step>
HWY_INLINE Vector<T> join_steps(std::int64_t first, std::int64_t last, const Step& step) {
  auto total = Set(hn::ScalableTag<T>(), identity_of<How, T>());
  std::int64_t i = first;
  for (; i + 4 <= last; i += 4) {
    const auto a = step(i), b = step(i + 1), c = step(i + 2), e = step(i + 3);
    total = join<How>(join<How>(join<How>(a, b), join<How>(c, e)), total);
  }
#pragma GCC unroll 1
  for (; i < last; ++i) total = join<How>(step(i), total);
  return total;
}

template <Combine How, class T, class Results, class Body, class... Inputs>
HWY_INLINE void fold_packed(const Tile tile, Results results, const Body body, const Inputs*... inputs) {
  using D = hn::ScalableTag<T>;
  constexpr D d;
  constexpr std::int64_t block = lanes_of<T> > 4 ? 128 : 512;  // Sums of sums round less than one long sum.
  const Packing<T> packing(tile.columns);
  const std::int64_t steps = tile.rows >> std::countr_zero(static_cast<std::uint64_t>(packing.rows));
  const std::int64_t left_over = tile.rows - steps * packing.rows;
  const FirstLanes<D> one_row(tile.columns), packed_rows(packing.width), last_rows(left_over * tile.columns);
  const auto identity = Set(d, identity_of<How, T>());
  [[maybe_unused]] const auto to_all_rows = Shuffle<T>::from(packing.column);
  std::array<Shuffle<T>, 4> halvings{};
  const auto rounds =
      std::bit_width(static_cast<std::uint64_t>(std::clamp<std::int64_t>(tile.rows, 1, packing.rows) - 1));
  for (std::size_t i = 0; i < halvings.size(); ++i)
    halvings[i] = Shuffle<T>::from(packing.lane + Set(d, static_cast<T>(tile.columns << i)));

  const auto fold_group = [&](std::int64_t offset, auto... values) TENON_VECTOR_LAMBDA {
    const auto visit = [&]<class Access>(const Access& access, std::int64_t step) TENON_VECTOR_LAMBDA {
      const auto row = packing.row + Set(d, static_cast<T>(step * packing.rows));
      const std::int64_t width = std::same_as<Access, AllLanes<D>> ? lanes_of<T> : packing.width;
      return body(Place<T, Access>{access, offset + step * width, row}, values...);
    };
    auto total = identity;
    for (std::int64_t first = 0; first < steps; first += block) {
      const std::int64_t last = std::min(first + block, steps);
      auto part = identity;
      if (packing.width == lanes_of<T>) {
        part = join_steps<How, T>(first, last,
                                  [&](std::int64_t i) TENON_VECTOR_LAMBDA { return visit(AllLanes<D>(), i); });
      } else if constexpr (lanes_of<T> > 4) {
        for (std::int64_t i = first; i < last; ++i) part = join<How>(visit(packed_rows, i), part);
      }
      total = join<How>(part, total);
    }
    if (left_over == 0) return total;
    return join<How>(IfThenElse(last_rows.mask, visit(last_rows, steps), identity), total);
  };

  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    auto total = fold_group(tile.offset + line * tile.rows,
                            (tile.columns == 1 ? Set(d, inputs[line]) : to_all_rows(one_row.load(inputs + line)))...);
    if constexpr (std::is_pointer_v<Results>) {
      for (std::size_t i = 0; i < halvings.size(); ++i)
        if (std::cmp_less(i, rounds)) total = join<How>(halvings[i](total), total);
      if (tile.columns == 1) {
        results[line] = GetLane(total);
      } else {
        one_row.store(total, results + line);
      }
    }
  }
}

template <Combine How, class T, class Results, class Body, class... Inputs>
HWY_INLINE void fold_columns(const Tile tile, Results results, const Body body, const Inputs*... inputs) {
  using D = hn::ScalableTag<T>;
  // A few rows at a time: memory is read in a few streams, and totals stay in registers meanwhile.
  const std::int64_t block = std::max<std::int64_t>(16, 1024 / tile.stride / 4 * 4);
  const std::int64_t whole = tile.columns - tile.columns % lanes_of<T>;
  const FirstLanes<D> last_columns(tile.columns - whole);
  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    for (std::int64_t first = 0; first == 0 || first < tile.rows; first += block) {
      const auto fold_block = [&]<class Access>(const Access& access, std::int64_t column,
                                                auto... values) TENON_VECTOR_LAMBDA {
        const std::int64_t offset = tile.offset + line * tile.rows + column;
        auto total =
            join_steps<How, T>(first, std::min(first + block, tile.rows), [&](std::int64_t row) TENON_VECTOR_LAMBDA {
              return body(Place<T, Access>{access, offset + row * tile.stride, Set(D(), static_cast<T>(row))},
                          values...);
            });
        if constexpr (std::is_pointer_v<Results>) {
          if (first > 0) total = join<How>(total, access.load(results + line + column));
          access.store(total, results + line + column);
        }
      };
      for (std::int64_t column = 0; column < whole; column += lanes_of<T>)
        fold_block(AllLanes<D>(), column, LoadU(D(), inputs + line + column)...);
      if (whole < tile.columns) fold_block(last_columns, whole, last_columns.load(inputs + line + whole)...);
    }
  }
}

// Sets results[line] to the join of body(place, inputs[line]...) over each line of the tile. With `nullptr` for
// results, the body is run only for what it stores.
template <Combine How, class T, class Results, class Body, class... Inputs>
HWY_NOINLINE void fold(const Tile& tile, Results results, const Body body, const Inputs*... inputs) {
  if (Packing<T>::suits(tile)) return fold_packed<How, T>(tile, results, body, inputs...);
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
  fold<How, T>(tile, results, [x](auto at) TENON_VECTOR_LAMBDA { return at.load(x); });
}

}  // namespace axis
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
