// Softmax and its kin, from two facts about each line: its peak, and the total of exp(x - peak).
//
// Subtracting the peak keeps exp from overflowing. The line  1 2 3  has the peak 3 and the total
// 0.135 + 0.368 + 1 = 1.503, so its softmax is 0.090 0.245 0.665 and its logsumexp is 3 + log(1.503).
//
// Where the peak has nearly the whole total, the total's last digits are all of its logarithm. For log_softmax, the
// rest of such a line is added up again without the peak.
//
// The size of the data picks one of three ways to run:
//
//     cached      Each tile is measured and then finished, while it is in cache.
//     streaming   The array exceeds the cache. An ordinary store would first read its line of y from memory, so a tile
//                 is finished in scratch and written with stores that bypass the cache. The next is fetched meanwhile.
//     chunks      Lines are too long for a tile. Chunks are measured apart and merged, by scaling each total to the
//                 greatest peak:  1 2  and  3  have (2, 1.368) and (3, 1), which give (3, 1.368 * exp(2 - 3) + 1).
#include <hwy/cache_control.h>

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/axis/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/axis/axis_fold-inl.hpp"
#include "backends/cpu/math/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class Softmax {
 public:
  Softmax(const AxisShape& shape, SoftmaxForm form)
      : shape_(shape), form_(form), tiling_(shape, Tiling::LongLines::in_chunks, tuning::axis::softmax_task) {}

  Kernel kernel() const {
    constexpr std::int64_t size = sizeof(T);
    if (tiling_.chunks() > 1)
      return {[*this](const Launch& launch) { run_chunks(launch); }, 3 * tiling_.slots() * size};
    const bool exceeds_cache =
        shape_.outer * shape_.length * shape_.inner * size >= tuning::axis::streamed_softmax_bytes;
    if (exceeds_cache && tiling_.has_contiguous_tiles() && form_ != SoftmaxForm::logsumexp)
      return {[*this](const Launch& launch) { run_streaming(launch); }, 0, tiling_.tile_elements() * size};
    return {[*this](const Launch& launch) { run_cached(launch); }};
  }

 private:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr D d{};
  static constexpr int chains = 4;
  static constexpr std::int64_t cache_line = 64 / sizeof(T);
  static constexpr std::int64_t least_long_line = 2 * chains * axis::vector_width<T>;

  // How far ahead of a tile to fetch: the next one, if that is as large.
  std::int64_t lookahead(const Tile& tile) const {
    const bool has_next = tile.offset + 2 * tile.elements() <= shape_.outer * shape_.length * shape_.inner;
    return has_next && tiling_.has_contiguous_tiles() ? tile.elements() : 0;
  }

  void run_tile(const Tile& tile, const T* x, T* y, std::int64_t ahead) const {
    PerLine<T> peaks, totals, rests;
    T* exponentials = form_ == SoftmaxForm::softmax ? y : nullptr;
    measure(tile, x, peaks.data(), totals.data(), exponentials, ahead);
    if (form_ == SoftmaxForm::log_softmax) measure_rests(tile, x, peaks.data(), totals.data(), rests.data());
    finish(tile, x, peaks.data(), totals.data(), rests.data(), exponentials, y);
  }

  void run_cached(const Launch& launch) const {
    tiling_.for_each(launch.workers, [&](const Tile& tile) {
      run_tile(tile, launch.operand<T>(0), launch.operand<T>(1), lookahead(tile));
    });
  }

  // Where memory sets the pace, results are made in scratch, so that y is written without being read.
  void run_streaming(const Launch& launch) const {
    tiling_.for_ranges(launch.workers, [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      T* results = reinterpret_cast<T*>(scratch);
      for (std::int64_t index = first; index < last; ++index) {
        Tile tile = tiling_[index];
        const std::int64_t ahead = lookahead(tile), offset = std::exchange(tile.offset, 0);
        const T* x = launch.operand<T>(0) + offset;
        T* y = launch.operand<T>(1) + offset;
        // One line is scaled on its way out, which costs nothing while the stores wait for memory.
        T factor = 1;
        if (form_ == SoftmaxForm::softmax && tile.lines() == 1) {
          T peak = 0, total = 0;
          measure(tile, x, &peak, &total, results, ahead);
          if (total != 0 && peak != std::numeric_limits<T>::infinity()) factor = 1 / total;
        } else {
          run_tile(tile, x, results, ahead);
        }
        scale_past_cache(results, tile.elements(), factor, y);
      }
      hwy::FlushStream();
    });
  }

  static void scale_past_cache(const T* from, std::int64_t count, T factor, T* to) {
    std::int64_t i = 0;
    for (; i < count && reinterpret_cast<std::uintptr_t>(to + i) % sizeof(V) != 0; ++i) to[i] = from[i] * factor;
    for (; i + axis::vector_width<T> <= count; i += axis::vector_width<T>)
      Stream(LoadU(d, from + i) * Set(d, factor), d, to + i);
    for (; i < count; ++i) to[i] = from[i] * factor;
  }

  // Lines that are too long for the cache are read twice: to measure each chunk, and to finish it.
  void run_chunks(const Launch& launch) const {
    const T* x = launch.operand<T>(0);
    T* y = launch.operand<T>(1);
    T* peaks = reinterpret_cast<T*>(launch.scratch);
    T* totals = peaks + tiling_.slots();
    T* rests = totals + tiling_.slots();
    tiling_.for_each(launch.workers, [&](const Tile& tile) {
      measure(tile, x, peaks + tile.slot, totals + tile.slot, nullptr, lookahead(tile));
    });
    parallel_ranges(launch.workers, shape_.outer * shape_.inner, tuning::axis::chunk_merge_cost * tiling_.chunks(),
                    [&](std::int64_t first, std::int64_t last, std::byte*) {
                      for (std::int64_t line = first; line < last; ++line)
                        merge_chunks(peaks + first_slot(line), totals + first_slot(line));
                    });
    if (form_ == SoftmaxForm::log_softmax) {
      tiling_.for_each(launch.workers, [&](const Tile& tile) {
        measure_rests(tile, x, peaks + first_slot(tile.line), totals + first_slot(tile.line), rests + tile.slot);
      });
    }
    tiling_.for_each(launch.workers, [&](const Tile& tile) {
      const std::int64_t slot = first_slot(tile.line);
      finish(tile, x, peaks + slot, totals + slot, rests + slot, nullptr, y);
    });
  }

  // A peak of -inf cannot be subtracted from its line. A NaN shows in the total anyway.
  static HWY_INLINE V shifted(V x, V peak) { return x - Max(peak, Set(d, std::numeric_limits<T>::lowest())); }

  // Keeps exp(x - peak) in `exponentials`, if there are any, and fetches x `ahead` of itself.
  static void measure(const Tile& tile, const T* x, T* peaks, T* totals, T* exponentials, std::int64_t ahead) {
    axis::reduce<Combine::max>(tile, x, peaks);
    const auto exponential = [=](auto at, V peak) TENON_VECTOR_LAMBDA {
      __builtin_prefetch(x + ahead + at.offset, 0, 2);  // Into the second-level cache.
      const V e = vector_math::exp_nonpositive(d, shifted(at.load(x), peak));
      if (exponentials != nullptr) at.store(e, exponentials);
      return e;
    };
    if (tile.stride > 1 || tile.rows < least_long_line)
      return axis::fold<Combine::sum, T>(tile, totals, exponential, peaks);
    for (std::int64_t line = 0, start = tile.offset; line < tile.groups; ++line, start += tile.rows) {
      totals[line] = exponentials != nullptr
                         ? total_of_line<true>(x + start, tile.rows, peaks[line], exponentials + start, ahead)
                         : total_of_line<false>(x + start, tile.rows, peaks[line], nullptr, ahead);
    }
  }

  // Above this, the logarithm of an f32 total still has four good digits.
  static bool is_nearly_all_peak(T total) { return total >= 1 && total < 1 + T{0x1p-10}; }

  static void measure_rests(const Tile& tile, const T* x, const T* peaks, const T* totals, T* rests) {
    if (std::none_of(totals, totals + tile.lines(), is_nearly_all_peak)) return;
    const auto unless_peak = [=](auto at, V peak) TENON_VECTOR_LAMBDA {
      const V below = shifted(at.load(x), peak);
      return IfThenZeroElse(below == Zero(d), vector_math::exp_nonpositive(d, below));
    };
    axis::fold<Combine::sum, T>(tile, rests, unless_peak, peaks);
  }

  // From the rest in each of the line's chunks.
  T log_of_total(const T* rests) const {
    double rest = 0;
    for (std::int64_t chunk = 0; chunk < tiling_.chunks(); ++chunk) rest += rests[chunk * shape_.inner];
    return static_cast<T>(std::log1p(rest));
  }

  // Each exp is a long chain of steps that wait for each other, so several are started together.
  template <bool Keeps>
  static T total_of_line(const T* x, std::int64_t length, T line_peak, T* exponentials, std::int64_t ahead) {
    constexpr std::int64_t width = axis::vector_width<T>, step = chains * width;
    constexpr std::int64_t run_length = tuning::axis::vectors_per_run * step;
    const V peak = Set(d, line_peak);
    V total = Zero(d);
    std::int64_t i = 0;
    while (i + step <= length) {
      V run = Zero(d);
      for (const std::int64_t end = std::min(i + run_length, length); i + step <= end; i += step) {
        for (std::int64_t j = 0; j < step; j += cache_line) __builtin_prefetch(x + ahead + i + j, 0, 2);
        V e[chains];
        for (int j = 0; j < chains; ++j) e[j] = shifted(LoadU(d, x + i + j * width), peak);
        for (V& value : e) value = vector_math::exp_nonpositive(d, value);
        for (int j = 0; Keeps && j < chains; ++j) StoreU(e[j], d, exponentials + i + j * width);
        run += (e[0] + e[1]) + (e[2] + e[3]);
      }
      total += run;
    }
    // The last vector ends with the line, and counts only what is new.
    for (; i < length; i += width) {
      const std::int64_t start = std::min(i, length - width);
      const V e = vector_math::exp_nonpositive(d, shifted(LoadU(d, x + start), peak));
      if constexpr (Keeps) StoreU(e, d, exponentials + start);
      total += IfThenZeroElse(FirstN(d, static_cast<std::size_t>(i - start)), e);
    }
    return GetLane(SumOfLanes(d, total));
  }

  std::int64_t first_slot(std::int64_t line) const {
    return line / shape_.inner * tiling_.chunks() * shape_.inner + line % shape_.inner;
  }

  // Leaves the peak and total of a whole line in place of its first chunk's.
  void merge_chunks(T* peaks, T* totals) const {
    const std::int64_t end = tiling_.chunks() * shape_.inner;
    T peak = peaks[0];
    for (std::int64_t i = 0; i < end; i += shape_.inner) peak = combined<Combine::max>(peak, peaks[i]);
    double total = 0;
    for (std::int64_t i = 0; i < end; i += shape_.inner)
      if (totals[i] != 0) total += totals[i] * std::exp(double{peaks[i]} - peak);
    peaks[0] = peak;
    totals[0] = static_cast<T>(total);
  }

  // Sets results[line] to f(peak, total). A line of -inf has a total of 0, and one that holds +inf a total of NaN.
  // 1 gives both the right results.
  template <class F>
  static void for_lines(const Tile& tile, const T* peaks, const T* totals, T* results, const F& f) {
    for (std::int64_t line = 0; line < tile.lines(); line += axis::vector_width<T>) {
      const axis::PartialVector<D> lines(std::min(axis::vector_width<T>, tile.lines() - line));
      const V peak = lines.load(peaks + line), total = lines.load(totals + line);
      const auto is_extreme = Or(total == Zero(d), peak == Inf(d));
      lines.store(f(peak, IfThenElse(is_extreme, Set(d, 1), total)), results + line);
    }
  }

  // Stores that straddle cache lines are slow, so the middle is aligned. The two ends overlap it, and are read first.
  static void scale_line(T* y, std::int64_t length, T norm) {
    constexpr std::int64_t width = axis::vector_width<T>;
    const V factor = Set(d, norm), first = LoadU(d, y), last = LoadU(d, y + length - width);
    auto i = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(y) % sizeof(V) / sizeof(T));
#pragma GCC unroll 4
    for (; i + width <= length; i += width) StoreU(LoadU(d, y + i) * factor, d, y + i);
    StoreU(first * factor, d, y);
    StoreU(last * factor, d, y + length - width);
  }

  void finish(const Tile& tile, const T* x, const T* peaks, const T* totals, const T* rests, const T* exponentials,
              T* y) const {
    if (form_ == SoftmaxForm::logsumexp) {
      if (tile.first_row > 0) return;
      return for_lines(tile, peaks, totals, y + tile.line, [](V peak, V total) TENON_VECTOR_LAMBDA {
        return IfThenElse(IsFinite(peak), peak + vector_math::log(d, total), peak);
      });
    }
    PerLine<T> norms;
    for_lines(tile, peaks, totals, norms.data(), [this](V, V total) TENON_VECTOR_LAMBDA {
      return form_ == SoftmaxForm::softmax ? Set(d, 1) / total : vector_math::log(d, total);
    });
    const auto subtract = [x](auto at, V peak, V norm) TENON_VECTOR_LAMBDA { return shifted(at.load(x), peak) - norm; };
    const auto scale = [exponentials](auto at, V norm) TENON_VECTOR_LAMBDA { return at.load(exponentials) * norm; };
    const auto recompute = [x](auto at, V peak, V norm) TENON_VECTOR_LAMBDA {
      return vector_math::exp_nonpositive(d, shifted(at.load(x), peak)) * norm;
    };
    if (form_ == SoftmaxForm::log_softmax) {
      for (std::int64_t line = 0; line < tile.lines(); ++line)
        if (is_nearly_all_peak(totals[line])) norms.data()[line] = log_of_total(rests + line);
      return axis::transform(tile, y, subtract, peaks, norms.data());
    }
    if (exponentials == y && tile.stride == 1 && tile.rows >= least_long_line) {
      for (std::int64_t line = 0; line < tile.groups; ++line)
        scale_line(y + tile.offset + line * tile.rows, tile.rows, norms.data()[line]);
      return;
    }
    if (exponentials != nullptr) return axis::transform(tile, y, scale, norms.data());
    axis::transform(tile, y, recompute, peaks, norms.data());
  }

  AxisShape shape_;
  SoftmaxForm form_;
  Tiling tiling_;
};

Kernel make_softmax(const AxisShape& shape, SoftmaxForm form) {
  return with_float_type(shape.dtype, [&]<class T>(T) { return Softmax<T>(shape, form).kernel(); });
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(make_softmax);

Kernel softmax_kernel(const AxisShape& shape, SoftmaxForm form) {
  return HWY_DYNAMIC_DISPATCH(make_softmax)(shape, form);
}

}  // namespace tenon::cpu
#endif
