// Running totals along an axis. Float sums run in f64 and may be regrouped; everything else goes strictly in order.
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/axis/cumulative.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/axis/axis_fold-inl.hpp"
#include "backends/cpu/gemm/partial_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Sets y[i] = step(total, i, is_first_row) along each line of the tile, where `step` updates the line's total.
template <class T, class Total, class Advance>
void walk_in_order(const Tile tile, bool reverse, Total* HWY_RESTRICT totals, T* HWY_RESTRICT y, const Advance step) {
  const std::int64_t start = tile.offset + (reverse ? (tile.rows - 1) * tile.stride : 0);
  const std::int64_t stride = reverse ? -tile.stride : tile.stride;
  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    const std::int64_t first = start + line * tile.rows, end = first + tile.rows * stride;
    if (tile.columns == 1) {
      Total total = totals[line];
      for (std::int64_t i = first; i != end; i += stride) y[i] = step(total, i, i == first);
      continue;
    }
    for (std::int64_t row = first; row != end; row += stride)
      for (std::int64_t i = 0; i < tile.columns; ++i) y[row + i] = step(totals[line + i], row + i, row == first);
  }
}

template <Combine How, class T, class Total>
HWY_INLINE void accumulate_in_order(const Tile& tile, bool reverse, bool exclusive, const T* x, Total* totals, T* y) {
  if constexpr (How == Combine::sum || How == Combine::prod) {
    const auto before = [x](Total& total, std::int64_t i, bool) {
      return static_cast<T>(std::exchange(total, combined<How, Total>(total, x[i])));
    };
    if (exclusive) return walk_in_order(tile, reverse, totals, y, before);
  }
  walk_in_order(tile, reverse, totals, y, [x](Total& total, std::int64_t i, bool) {
    total = combined<How, Total>(total, x[i]);
    return static_cast<T>(total);
  });
}

template <Combine How, class T>
Kernel in_order_kernel(const AxisShape& shape, bool reverse, bool exclusive) {
  const Tiling tiling(shape, Tiling::LongLines::whole,
                      How == Combine::logaddexp ? tuning::axis::logaddexp_task : tuning::axis::in_order_task);
  return {[=](const Launch& launch) {
    tiling.for_each(launch.workers, [&](const Tile& tile) HWY_ATTR {
      PerLine<T> totals;
      std::fill_n(totals.data(), tile.lines(), identity_of<How, T>());
      accumulate_in_order<How>(tile, reverse, exclusive, launch.operand<T>(0), totals.data(), launch.operand<T>(1));
    });
  }};
}

using Sums = axis::Vector<double>;

template <class Stored>
HWY_INLINE Sums widened(Stored v) {
  if constexpr (std::same_as<Stored, Sums>) {
    return v;
  } else {
    return PromoteTo(hn::ScalableTag<double>(), v);
  }
}

template <class T>
HWY_INLINE auto narrowed(Sums v) {
  if constexpr (std::same_as<T, double>) {
    return v;
  } else {
    return DemoteTo(hn::Rebind<T, hn::ScalableTag<double>>(), v);
  }
}

// Sums of narrow rows, several rows to a vector: each vector is summed by shifting it, doubling the distance each time.
//
//     1 2 3 4   ->   1 3 5 7   ->   1 3 6 10      after adding itself shifted by 1, and then by 2
//
// The carry, which is the total of all earlier vectors, is then added to each element.
template <class T>
class PackedSums {
 public:
  PackedSums(std::int64_t columns, bool reverse, bool exclusive)
      : packing_(columns), columns_(columns), reverse_(reverse), exclusive_(exclusive) {
    const V last_row = number(packing_.rows - 1);
    const V rows_before = reverse ? last_row - packing_.row : packing_.row;
    for (std::size_t i = 0; i < shifts_.size(); ++i) {
      shifts_[i] = Shuffle::from(packing_.index + number((reverse ? columns : -columns) * (1 << i)));
      has_source_[i] = rows_before >= number(1 << i);
    }
    from_last_row_ = Shuffle::from(packing_.column + number(reverse ? 0 : packing_.width - columns));
  }

  // x and y are [rows, columns]. Sums begin at `starts`.
  HWY_INLINE void run(std::int64_t rows, const double* starts, const T* x, T* y) const {
    const std::int64_t size = rows * columns_, left_over = (rows & (packing_.rows - 1)) * columns_;
    const std::int64_t step = reverse_ ? -packing_.width : packing_.width;
    const std::int64_t first = reverse_ ? size - packing_.width : 0,
                       end = reverse_ ? left_over + step : size - left_over;
    V carry = Shuffle::from(packing_.column)(axis::PartialVector<D>(columns_).load(starts));
    if (columns_ == 1 && !reverse_ && !exclusive_) {
      for (std::int64_t i = first; i != end; i += step) advance_plainly(x + i, y + i, carry);
    } else if (packing_.width == vector_width) {
      for (std::int64_t i = first; i != end; i += step) advance(axis::WholeVector<Stored>(), x + i, y + i, carry);
    } else if (first != end) {
      // Each load comes a step early. Where x and y are aligned alike, it would seem to overlap the store before it.
      const axis::PartialVector<Stored> packed_rows(packing_.width);
      auto next = packed_rows.load(x + first);
      for (std::int64_t i = first; i != end; i += step) {
        const V values = widened(next);
        if (i + step != end) next = packed_rows.load(x + i + step);
        packed_rows.store(narrowed<T>(totals_of(values, carry)), y + i);
      }
    }
    const std::int64_t last = reverse_ ? 0 : end;
    if (left_over > 0) advance(axis::PartialVector<Stored>(left_over), x + last, y + last, carry);
  }

 private:
  using D = hn::ScalableTag<double>;
  using Stored = hn::Rebind<T, D>;
  using V = hn::Vec<D>;
  using Shuffle = axis::Shuffle<double>;
  static constexpr D d{};
  static constexpr std::int64_t vector_width = axis::vector_width<double>;
  static constexpr std::size_t rounds = std::bit_width(std::size_t{vector_width});

  static HWY_INLINE V number(std::int64_t value) { return Set(d, static_cast<double>(value)); }
  HWY_INLINE V shifted(std::size_t round, V v) const { return IfThenElseZero(has_source_[round], shifts_[round](v)); }

  HWY_INLINE V totals_of(V sums, V& carry) const {
    for (std::size_t round = 0; round + 1 < rounds; ++round)
      if (packing_.rows > 1 << round) sums += shifted(round, sums);
    const V totals = carry + (exclusive_ ? shifted(0, sums) : sums);
    carry += from_last_row_(sums);
    return totals;
  }

  template <class Access>
  HWY_INLINE void advance(const Access& access, const T* x, T* y, V& carry) const {
    access.store(narrowed<T>(totals_of(widened(access.load(x)), carry)), y);
  }

  // The usual case. On AVX2 a shuffle by a table costs several of these fixed ones.
  HWY_INLINE void advance_plainly(const T* x, T* y, V& carry) const {
#if HWY_TARGET == HWY_AVX2
    V pairs = widened(LoadU(Stored(), x));
    pairs += hn::ShiftLeftLanes<1>(d, pairs);
    const V own = DupOdd(pairs), other = SwapAdjacentBlocks(own);
    StoreU(narrowed<T>(carry + (pairs + ConcatUpperLower(d, other, Zero(d)))), Stored(), y);
    carry += own + other;
#else
    advance(axis::WholeVector<Stored>(), x, y, carry);
#endif
  }

  axis::Packing<double> packing_;
  std::array<Shuffle, rounds> shifts_;
  hn::Mask<D> has_source_[std::max<std::size_t>(rounds, 1)];
  Shuffle from_last_row_;
  std::int64_t columns_;
  bool reverse_, exclusive_;
};

// Sums of rows that span a few vectors, which stay in registers. The last vector ends with the row, so it may overlap
// the one before, and then both store the same numbers.
template <class T, int Vectors>
void sums_in_registers(const Tile tile, bool reverse, bool exclusive, const T* x, const double* starts, T* y) {
  constexpr hn::ScalableTag<double> d;
  constexpr hn::Rebind<T, hn::ScalableTag<double>> stored;
  const auto column = [&](int i) {
    return i + 1 < Vectors ? i * axis::vector_width<double> : tile.columns - axis::vector_width<double>;
  };
  const std::int64_t stride = reverse ? -tile.stride : tile.stride;
  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    Sums totals[Vectors];
    TENON_UNROLLED for (int i = 0; i < Vectors; ++i) totals[i] = LoadU(d, starts + line + column(i));
    const std::int64_t first = tile.offset + line * tile.rows + (reverse ? (tile.rows - 1) * tile.stride : 0);
    for (std::int64_t row = first; row != first + tile.rows * stride; row += stride) {
      // Loads come first. Where x and y are aligned alike, one that seemed to overlap a store would wait for it.
      Sums values[Vectors];
      TENON_UNROLLED for (int i = 0; i < Vectors; ++i) values[i] = widened(LoadU(stored, x + row + column(i)));
      TENON_UNROLLED for (int i = 0; i < Vectors; ++i) {
        if (exclusive) StoreU(narrowed<T>(totals[i]), stored, y + row + column(i));
        totals[i] += values[i];
        if (!exclusive) StoreU(narrowed<T>(totals[i]), stored, y + row + column(i));
      }
    }
  }
}

template <class T>
void running_sums(const Tile& tile, bool reverse, bool exclusive, const T* x, double* starts, T* y) {
  // Without vectors, Highway would narrow an infinity to the greatest float.
  constexpr bool has_vectors = axis::vector_width<double> > 1;
  switch (has_vectors ? ceil_div(tile.columns, axis::vector_width<double>) : 0) {
    case 2: return sums_in_registers<T, 2>(tile, reverse, exclusive, x, starts, y);
    case 3: return sums_in_registers<T, 3>(tile, reverse, exclusive, x, starts, y);
    case 4: return sums_in_registers<T, 4>(tile, reverse, exclusive, x, starts, y);
    default: break;
  }
  const bool rows_fit_vectors = has_vectors && tile.stride <= axis::vector_width<double>;
  if (!rows_fit_vectors || tile.rows * tile.columns < tuning::axis::least_packed_sum)
    return accumulate_in_order<Combine::sum>(tile, reverse, exclusive, x, starts, y);
  const PackedSums<T> sums(tile.columns, reverse, exclusive);
  for (std::int64_t line = 0; line < tile.lines(); line += tile.columns) {
    const std::int64_t offset = tile.offset + line * tile.rows;
    sums.run(tile.rows, starts + line, x + offset, y + offset);
  }
}

// The sums of the columns of a contiguous chunk. Narrow rows are added as if several made one, so that the loop
// vectorises.
template <class T>
void sum_chunk(const Tile& tile, const T* x, double* sums) {
  const std::int64_t columns = tile.columns,
                     joined = columns < tuning::axis::narrow_row ? tuning::axis::joined_rows : 1;
  PerLine<double> storage;
  double* HWY_RESTRICT totals = storage.data();
  std::fill_n(totals, joined * columns, 0);
  for (std::int64_t row = 0; row < tile.rows; row += joined) {
    const T* values = x + tile.offset + row * tile.stride;
    const std::int64_t count = std::min(joined, tile.rows - row) * columns;
    for (std::int64_t i = 0; i < count; ++i) totals[i] += values[i];
  }
  for (std::int64_t i = joined * columns - 1; i >= columns; --i) totals[i - columns] += totals[i];
  std::copy_n(totals, columns, sums);
}

// One long group of lines, in waves of a chunk for each thread. A chunk's sum tells the later ones where to start; it
// is taken a wave early, which also leaves the chunk in that thread's cache. With two threads:
//
//     thread 0:   sum 0   |   write 0, sum 2   |   write 2
//     thread 1:   sum 1   |   write 1, sum 3   |   write 3
template <class T>
void running_sums_in_waves(const Tiling& tiling, bool reverse, bool exclusive, const Launch& launch) {
  const std::int64_t count = tiling.count(), wave = launch.workers.count, columns = tiling[0].columns;
  const auto chunk = [&](std::int64_t i) { return tiling[reverse ? count - 1 - i : i]; };
  const T* x = launch.operand<T>(0);
  auto* starts = reinterpret_cast<double*>(launch.scratch);  // [count + 1, columns]
  std::fill_n(starts, columns, 0);
  for (std::int64_t first = -wave; first < count; first += wave) {
    parallel_for(launch.workers, wave, [&](std::int64_t task, std::byte*) {
      const std::int64_t i = first + task, next = i + wave;
      if (i >= 0 && i < count) {
        PerLine<double> totals;
        std::copy_n(starts + i * columns, columns, totals.data());
        running_sums(chunk(i), reverse, exclusive, x, totals.data(), launch.operand<T>(1));
      }
      if (next < count) sum_chunk(chunk(next), x, starts + (next + 1) * columns);
    });
    for (std::int64_t i = (first + wave) * columns; i < std::min(first + 2 * wave, count) * columns; ++i)
      starts[i + columns] += starts[i];
  }
}

template <class T>
Kernel float_sum_kernel(const AxisShape& shape, bool reverse, bool exclusive) {
  const Tiling lines(shape, Tiling::LongLines::whole, elements_per_task);
  const Tiling chunks(shape, Tiling::LongLines::in_chunks, elements_per_task);
  // Chunks are read twice, which pays only if there is no other work for a second thread.
  if (lines.count() == 1 && chunks.chunks() > 1 && chunks.has_contiguous_tiles())
    return {[=](const Launch& launch) { running_sums_in_waves<T>(chunks, reverse, exclusive, launch); },
            (chunks.slots() + shape.inner) * size_of(f64)};
  return {[=](const Launch& launch) {
    lines.for_each(launch.workers, [&](const Tile& tile) {
      PerLine<double> starts;
      std::fill_n(starts.data(), tile.lines(), 0);
      running_sums(tile, reverse, exclusive, launch.operand<T>(0), starts.data(), launch.operand<T>(1));
    });
  }};
}

Kernel make_float_sum(const AxisShape& shape, bool reverse, bool exclusive) {
  return with_float_type(shape.dtype, [&]<class T>(T) { return float_sum_kernel<T>(shape, reverse, exclusive); });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(make_float_sum);

// All but float sums are plain loops, which are compiled for the baseline instruction set alone.
namespace baseline = HWY_NAMESPACE;

Kernel cumulative_kernel(const AxisShape& shape, Combine combine, bool reverse, bool exclusive) {
  const auto in_order = [&]<class T>(T) {
    if constexpr (std::floating_point<T>)
      if (combine == Combine::logaddexp)
        return baseline::in_order_kernel<Combine::logaddexp, T>(shape, reverse, exclusive);
    return with_combine(combine,
                        [&]<Combine How>() { return baseline::in_order_kernel<How, T>(shape, reverse, exclusive); });
  };
  if (!is_float(shape.dtype)) return with_integer_type(shape.dtype, in_order);
  if (combine == Combine::sum) return HWY_DYNAMIC_DISPATCH(make_float_sum)(shape, reverse, exclusive);
  return with_float_type(shape.dtype, in_order);
}

Kernel recurrence_kernel(const AxisShape& shape, bool reverse) {
  const Tiling tiling(shape, Tiling::LongLines::whole, tuning::axis::in_order_task);
  return with_float_type(shape.dtype, [&]<class T>(T) {
    return Kernel{[=](const Launch& launch) {
      const auto step = [a = launch.operand<T>(0), b = launch.operand<T>(1)](T& state, std::int64_t i, bool is_first) {
        return state = is_first ? b[i] : a[i] * state + b[i];
      };
      tiling.for_each(launch.workers, [&](const Tile& tile) {
        PerLine<T> states;
        std::fill_n(states.data(), tile.lines(), 0);
        baseline::walk_in_order(tile, reverse, states.data(), launch.operand<T>(2), step);
      });
    }};
  });
}

}  // namespace tenon::cpu
#endif
