// Reductions along an axis. Long lines are reduced in chunks, and then the chunks' results are.
#include <numeric>

#include "backends/cpu/axis/axis_tiles.hpp"

#ifndef TENON_REDUCE_ONCE
#define TENON_REDUCE_ONCE
namespace tenon::cpu {
namespace {

// Writes a result for each line of the tile to its slot.
using TileReducer = void (*)(const Tile&, const std::byte* x, std::byte* slots);

template <class T, class Result, void (*Reduce)(const Tile&, const T*, Result*)>
constexpr TileReducer erased = [](const Tile& tile, const std::byte* x, std::byte* slots) {
  Reduce(tile, reinterpret_cast<const T*>(x), reinterpret_cast<Result*>(slots) + tile.slot);
};

}  // namespace
}  // namespace tenon::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/axis/reduce.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/axis/axis_fold-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Finds the extremes, and then the least row that holds one.
template <Combine How, class T>
void arg_reduce_floats(const Tile& tile, const T* x, std::int64_t* positions) {
  static_assert(Tiling::max_chunk_rows < (1 << std::numeric_limits<float>::digits), "rows are counted in floats");
  PerLine<T> extremes, rows;
  axis::reduce<How>(tile, x, extremes.data());
  const auto row_of_extreme = [x](auto at, auto extreme) TENON_VECTOR_LAMBDA {
    const auto value = at.load(x);
    return IfThenElse(Or(value == extreme, IsNaN(value)), at.row, Inf(hn::ScalableTag<T>()));
  };
  axis::fold<Combine::min, T>(tile, rows.data(), row_of_extreme, extremes.data());
  std::transform(rows.data(), rows.data() + tile.lines(), positions,
                 [&](T row) { return tile.first_row + static_cast<std::int64_t>(row); });
}

TileReducer float_reducer(DType dtype, Combine combine) {
  return with_float_type(dtype, [&]<class T>(T) {
    return with_combine(combine, []<Combine How>() { return erased<T, T, axis::reduce<How, T>>; });
  });
}

TileReducer float_arg_reducer(DType dtype, Combine combine) {
  return with_float_type(dtype, [&]<class T>(T) {
    return combine == Combine::max ? erased<T, std::int64_t, arg_reduce_floats<Combine::max, T>>
                                   : erased<T, std::int64_t, arg_reduce_floats<Combine::min, T>>;
  });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {
namespace {

HWY_EXPORT(float_reducer);
HWY_EXPORT(float_arg_reducer);

template <Combine How, class T>
void reduce_integers(const Tile& tile, const T* x, T* results) {
  const std::int64_t rows = tile.rows, columns = tile.columns;
  for (std::int64_t line = 0; line < tile.lines(); line += columns) {
    const T* group = x + tile.offset + line * rows;
    if (tile.stride == 1) {
      results[line] =
          std::accumulate(group, group + rows, identity_of<How, T>(), [](T a, T b) { return combined<How>(a, b); });
      continue;
    }
    T* totals = results + line;
    std::fill_n(totals, columns, identity_of<How, T>());
    for (std::int64_t row = 0; row < rows; ++row) {
      const T* values = group + row * tile.stride;
      for (std::int64_t i = 0; i < columns; ++i) totals[i] = combined<How>(totals[i], values[i]);
    }
  }
}

// Whether a later value takes the place of the extreme so far.
template <class T>
bool beats(Combine combine, T value, T extreme) {
  return !std::isnan(extreme) && (std::isnan(value) || (combine == Combine::max ? value > extreme : value < extreme));
}

template <Combine How, class T>
void arg_reduce_integers(const Tile& tile, const T* x, std::int64_t* positions) {
  PerLine<T> extremes;
  reduce_integers<How>(tile, x, extremes.data());
  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    for (std::int64_t column = 0; column < tile.columns; ++column) {
      const T* values = x + tile.offset + line * tile.rows + column;
      std::int64_t row = 0;
      while (values[row * tile.stride] != extremes[static_cast<std::size_t>(line + column)]) ++row;
      positions[line + column] = tile.first_row + row;
    }
  }
}

TileReducer reducer(DType dtype, Combine combine) {
  if (is_float(dtype)) return HWY_DYNAMIC_DISPATCH(float_reducer)(dtype, combine);
  return with_integer_type(dtype, [&]<class T>(T) {
    return with_combine(combine, []<Combine How>() { return erased<T, T, reduce_integers<How, T>>; });
  });
}

TileReducer arg_reducer(DType dtype, Combine combine) {
  if (is_float(dtype)) return HWY_DYNAMIC_DISPATCH(float_arg_reducer)(dtype, combine);
  return with_integer_type(dtype, [&]<class T>(T) {
    return combine == Combine::max ? erased<T, std::int64_t, arg_reduce_integers<Combine::max, T>>
                                   : erased<T, std::int64_t, arg_reduce_integers<Combine::min, T>>;
  });
}

// Chooses among the positions [outer, chunks, inner] that the chunks put forward.
template <class T>
void choose_positions(const AxisShape& shape, Combine combine, std::int64_t chunks, const Launch& launch) {
  for (std::int64_t group = 0; group < shape.outer; ++group) {
    for (std::int64_t column = 0; column < shape.inner; ++column) {
      const T* x = launch.operand<T>(0) + group * shape.length * shape.inner + column;
      const auto* candidates = reinterpret_cast<std::int64_t*>(launch.scratch) + group * chunks * shape.inner + column;
      std::int64_t best = candidates[0];
      for (std::int64_t chunk = 1; chunk < chunks; ++chunk) {
        const std::int64_t candidate = candidates[chunk * shape.inner];
        if (beats(combine, x[candidate * shape.inner], x[best * shape.inner])) best = candidate;
      }
      launch.operand<std::int64_t>(1)[group * shape.inner + column] = best;
    }
  }
}

}  // namespace

Kernel reduce_kernel(const AxisShape& shape, Combine combine) {
  const Tiling tiling(shape, Tiling::LongLines::in_chunks, tuning::axis::reduce_task);
  const auto reduce_tiles = [tiling, reduce = reducer(shape.dtype, combine)](const Launch& launch, std::byte* results) {
    tiling.for_each(launch.workers, [&](const Tile& tile) { reduce(tile, launch.operands[0], results); });
  };
  if (tiling.chunks() == 1) return {[=](const Launch& launch) { reduce_tiles(launch, launch.operands[1]); }};

  const Kernel reduce_chunks = reduce_kernel({shape.dtype, shape.outer, tiling.chunks(), shape.inner}, combine);
  const std::int64_t partial_bytes = round_up(tiling.slots() * size_of(shape.dtype), buffer_alignment);
  const auto run = [=](const Launch& launch) {
    reduce_tiles(launch, launch.scratch);
    const std::array operands{launch.scratch, launch.operands[1]};
    reduce_chunks.run({operands.data(), launch.scratch + partial_bytes, launch.workers});
  };
  return {run, partial_bytes + reduce_chunks.scratch_bytes};
}

Kernel arg_reduce_kernel(const AxisShape& shape, Combine combine) {
  const Tiling tiling(shape, Tiling::LongLines::in_chunks, elements_per_task);
  const bool in_chunks = tiling.chunks() > 1;
  const auto run = [=, reduce = arg_reducer(shape.dtype, combine)](const Launch& launch) {
    std::byte* positions = in_chunks ? launch.scratch : launch.operands[1];
    tiling.for_each(launch.workers, [&](const Tile& tile) { reduce(tile, launch.operands[0], positions); });
    if (in_chunks)
      with_type(shape.dtype, [&]<class T>(T) { choose_positions<T>(shape, combine, tiling.chunks(), launch); });
  };
  return {run, in_chunks ? tiling.slots() * size_of(i64) : 0};
}

}  // namespace tenon::cpu
#endif
