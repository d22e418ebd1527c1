// As in a matrix product, a tile of sums stays in registers. The fewer outputs it has, the more vectors of windows, or
// taps, it takes, so that there are always enough independent sums to hide the latency of a multiply-add.
#include "backends/cpu/conv/stencils.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/stencils.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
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
constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || HWY_MAX_BYTES == 64;

// Calls visit(a row of `source`, the same row of `target`). The copies are there so that stores cannot alias them.
template <class T, class Visit>
HWY_INLINE void for_each_row(const Planes<const T> source, const Planes<T> target, const PlaneCounts counts,
                             const Visit& visit) {
  for (std::int64_t image = 0; image < counts.images; ++image) {
    for (std::int64_t channel = 0; channel < counts.channels; ++channel) {
      const T* from = source.data + image * source.image + channel * source.channel;
      T* to = target.data + image * target.image + channel * target.channel;
      for (std::int64_t row = 0; row < counts.rows; ++row) visit(from + row * source.row, to + row * target.row);
    }
  }
}

template <class T>
void copy(const Planes<const T>& source, const Planes<T>& target, const PlaneCounts& counts) {
  const Tag<T> d;
  constexpr std::int64_t width = vector_width<T>;
  const std::int64_t columns = counts.columns, step = source.column;
  const std::int64_t last = (columns - 1) & -width, rest = columns - last;
  if (step == 1) {
    for_each_row(source, target, counts, [=](const T* from, T* to) HWY_ATTR {
      for (std::int64_t j = 0; j < last; j += width) {
        hn::StoreU(hn::LoadU(d, from + j), d, to + j);
        asm("");  // Or the compiler calls memcpy for each short row.
      }
      hn::StoreU(partial_vector::load(d, from + last, rest), d, to + last);
    });
  } else if (step == 2) {
    for_each_row(source, target, counts, [=](const T* from, T* to) HWY_ATTR {
      for (std::int64_t j = 0; j < last; j += width)
        hn::StoreU(partial_vector::load_alternate(d, from + 2 * j, width), d, to + j);
      hn::StoreU(partial_vector::load_alternate(d, from + 2 * last, rest), d, to + last);
    });
  } else {
    for_each_row(source, target, counts, [=](const T* from, T* to) HWY_ATTR {
      _Pragma("GCC unroll 4") for (std::int64_t j = 0; j < columns; ++j) to[j] = from[j * step];
    });
  }
}

template <class T>
void interleave(const Planes<const T>& even, std::int64_t to_odd, const Planes<T>& target, const PlaneCounts& counts) {
  const Tag<T> d;
  constexpr std::int64_t width = vector_width<T>;
  const std::int64_t whole = counts.columns & -(2 * width), rest = counts.columns - whole;
  for_each_row(even, target, counts, [=](const T* from, T* to) HWY_ATTR {
    for (std::int64_t j = 0; j < whole; j += 2 * width, from += width)
      hn::StoreInterleaved2(hn::LoadU(d, from), hn::LoadU(d, from + to_odd), d, to + j);
    if (rest == 0) return;
    HWY_ALIGN T pair[2 * width];
    hn::StoreInterleaved2(hn::LoadU(d, from), hn::LoadU(d, from + to_odd), d, pair);
    partial_vector::store(d, hn::Load(d, pair), to + whole, std::min(rest, width));
    if (rest > width) partial_vector::store(d, hn::Load(d, pair + width), to + whole + width, rest - width);
  });
}

// Stores `count` vectors that lie `stride` apart, in order, and nothing from `room` on.
template <class T>
HWY_NOINLINE void store_clipped(const Vector<T>* values, std::int64_t count, T* to, std::int64_t stride,
                                std::int64_t room) {
  for (std::int64_t i = 0; i < count; ++i)
    partial_vector::store(Tag<T>{}, values[i], to + i * stride, std::min(room - i * stride, vector_width<T>));
}

// Adds the outer product of two short lists of vectors, holding only the shorter in registers.
template <class T, int Rows, int Columns, class Left, class Right>
HWY_INLINE void add_outer_product(const Left& left, const Right& right, Vector<T> (&sums)[Rows][Columns]) {
  if constexpr (Rows <= Columns) {
    Vector<T> held[Rows];
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) held[i] = left(i);
    TENON_UNROLLED for (int j = 0; j < Columns; ++j) {
      const Vector<T> passing = right(j);
      TENON_UNROLLED for (int i = 0; i < Rows; ++i) sums[i][j] = hn::MulAdd(held[i], passing, sums[i][j]);
    }
  } else {
    Vector<T> held[Columns];
    TENON_UNROLLED for (int j = 0; j < Columns; ++j) held[j] = right(j);
    TENON_UNROLLED for (int i = 0; i < Rows; ++i) {
      const Vector<T> passing = left(i);
      TENON_UNROLLED for (int j = 0; j < Columns; ++j) sums[i][j] = hn::MulAdd(passing, held[j], sums[i][j]);
    }
  }
}

// Vectors beyond the last repeat it, and are dropped.
template <class T, int Outputs, int Vectors>
HWY_INLINE void weigh_tile(const WeighedWindows<T>& job, const T* pixels, const T* filter, T* results,
                           std::int64_t first) {
  const Tag<T> d;
  const WindowVector* const windows = job.windows + first;
  const std::int64_t left = job.vectors - first;
  const T *origins[Vectors], *weights[Outputs];
  Vector<T> sums[Outputs][Vectors];
  TENON_UNROLLED for (int j = 0; j < Vectors; ++j) {
    origins[j] = pixels + windows[j < left ? j : 0].origin;
    asm("" : "+r"(origins[j]));  // Or the compiler takes the sum apart, and redoes it at every step.
  }
  TENON_UNROLLED for (int i = 0; i < Outputs; ++i) {
    weights[i] = filter + i * job.filter_output;
    asm("" : "+r"(weights[i]));
    TENON_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::Zero(d);
  }
  for (const Tap *next = job.taps, *const end = next + job.depth; next != end; ++next) {
    const Tap tap = *next;
    add_outer_product<T>([&](int i) HWY_ATTR { return hn::Set(d, weights[i][tap.weight]); },
                         [&](int j) HWY_ATTR { return hn::LoadU(d, origins[j] + tap.pixel); }, sums);
  }

  const std::int64_t stride = job.results_output, size = job.size;
  const bool accumulate = job.accumulate;
  TENON_UNROLLED for (int j = 0; j < Vectors; ++j) {
    if (j >= left) break;
    const std::int64_t offset = windows[j].result;
    T* const to = results + offset;
    if (accumulate) {
      TENON_UNROLLED for (int i = 0; i < Outputs; ++i) sums[i][j] = hn::Add(sums[i][j], hn::LoadU(d, to + i * stride));
    }
    if (HWY_LIKELY(offset + vector_width<T> <= size)) {
      TENON_UNROLLED for (int i = 0; i < Outputs; ++i) hn::StoreU(sums[i][j], d, to + i * stride);
    } else {
      TENON_UNROLLED for (int i = 0; i < Outputs; ++i) {
        partial_vector::store(d, sums[i][j], to + i * stride, size - offset);
      }
    }
  }
}

template <class T, int Outputs, int Vectors>
HWY_NOINLINE void weigh_outputs(const WeighedWindows<T>& job, std::int64_t output, Prefetcher& prefetcher) {
  for (std::int64_t image = 0, group = job.first_group; image < job.images; ++image) {
    const T* const pixels = job.pixels + image * job.pixels_image;
    const T* const filter = job.filter + group * job.filter_group + output * job.filter_output;
    T* const results = job.results + image * job.results_image + output * job.results_output;
    for (std::int64_t first = 0; first < job.vectors; first += Vectors) {
      if (first / Vectors % 4 == 0) prefetcher.step();
      weigh_tile<T, Outputs, Vectors>(job, pixels, filter, results, first);
    }
    if (++group == job.groups) group = 0;
  }
}

template <class T>
void weigh(const WeighedWindows<T>& job) {
  Prefetcher prefetcher(job.upcoming, job.images * ceil_div(job.outputs * job.vectors, has_32_registers ? 96 : 48));
  for (std::int64_t output = 0; output < job.outputs;) {
    const std::int64_t left = job.outputs - output;
    if (left == 6 || left > 8) {
      weigh_outputs<T, 6, has_32_registers ? 4 : 2>(job, output, prefetcher), output += 6;
    } else if (left >= 4 && left != 5) {
      weigh_outputs<T, 4, has_32_registers ? 4 : 3>(job, output, prefetcher), output += 4;
    } else if (left >= 3) {
      weigh_outputs<T, 3, 4>(job, output, prefetcher), output += 3;
    } else if (left == 2) {
      weigh_outputs<T, 2, 4>(job, output, prefetcher), output += 2;
    } else {
      weigh_outputs<T, 1, 8>(job, output, prefetcher), output += 1;
    }
  }
}

// Taps beyond the last repeat the first, and are dropped.
template <class T, int Outputs, int Taps>
HWY_NOINLINE void correlate_tile(const CorrelatedWindows<T>& job, std::int64_t output, std::int64_t first,
                                 Prefetcher& prefetcher) {
  const Tag<T> d;
  const Tap* const taps = job.taps + first;
  const std::int64_t left = job.depth - first, columns = job.counts.columns, whole = columns & -vector_width<T>;
  const auto in_row = hn::FirstN(d, static_cast<std::size_t>(columns - whole));
  const T *pixels[Taps], *responses[Outputs];
  Vector<T> sums[Outputs][Taps];
  TENON_UNROLLED for (int j = 0; j < Taps; ++j) {
    pixels[j] = job.origins.data + taps[j < left ? j : 0].pixel;
    asm("" : "+r"(pixels[j]));
  }
  TENON_UNROLLED for (int i = 0; i < Outputs; ++i) {
    responses[i] = job.response.data + (output + i) * job.response.channel;
    asm("" : "+r"(responses[i]));
    TENON_UNROLLED for (int j = 0; j < Taps; ++j) sums[i][j] = hn::Zero(d);
  }
  // The inner loop takes the longer way: down a column of vectors, or along a row.
  const std::int64_t rows = job.counts.rows, across = whole / vector_width<T>;
  const bool goes_down = rows > across;
  const std::int64_t origin_step = goes_down ? job.origins.row : vector_width<T>,
                     position_step = goes_down ? job.response.row : vector_width<T>;
  for (std::int64_t image = 0; image < job.counts.images; ++image) {
    prefetcher.step();
    for (std::int64_t line = 0; line < std::min(rows, across); ++line) {
      std::int64_t origin = image * job.origins.image + line * (goes_down ? vector_width<T> : job.origins.row);
      std::int64_t position = image * job.response.image + line * (goes_down ? vector_width<T> : job.response.row);
      for (const std::int64_t end = origin + std::max(rows, across) * origin_step; origin != end;) {
        add_outer_product<T>([&](int i) HWY_ATTR { return hn::LoadU(d, responses[i] + position); },
                             [&](int j) HWY_ATTR { return hn::LoadU(d, pixels[j] + origin); }, sums);
        origin += origin_step, position += position_step;
        asm("" : "+r"(origin), "+r"(position));  // Or each pointer gets a counter of its own.
      }
    }
    // Both factors are masked, since zero times an infinity beyond the row would be NaN.
    for (std::int64_t row = 0; row < rows && whole < columns; ++row) {
      std::int64_t origin = image * job.origins.image + row * job.origins.row + whole;
      std::int64_t position = image * job.response.image + row * job.response.row + whole;
      asm("" : "+r"(origin), "+r"(position));
      add_outer_product<T>(
          [&](int i) HWY_ATTR { return partial_vector::load(d, responses[i] + position, columns - whole); },
          [&](int j) HWY_ATTR { return hn::IfThenElseZero(in_row, hn::LoadU(d, pixels[j] + origin)); }, sums);
    }
  }
  TENON_UNROLLED for (int j = 0; j < Taps; ++j) {
    if (j >= left) break;
    TENON_UNROLLED for (int i = 0; i < Outputs; ++i) {
      T& weight = job.filter[(output + i) * job.filter_output + taps[j].weight];
      weight = (job.accumulate ? weight : 0) + hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
    }
  }
}

template <class T>
void correlate(const CorrelatedWindows<T>& job) {
  constexpr int taps_for_four = has_32_registers ? 5 : 3;
  Prefetcher prefetcher(job.upcoming, job.counts.images * ceil_div(job.counts.channels * job.depth, 4 * taps_for_four));
  std::int64_t output = 0;
  for (; output + 4 <= job.counts.channels; output += 4) {
    for (std::int64_t t = 0; t < job.depth; t += taps_for_four)
      correlate_tile<T, 4, taps_for_four>(job, output, t, prefetcher);
  }
  for (; output + 2 <= job.counts.channels; output += 2) {
    for (std::int64_t t = 0; t < job.depth; t += 5) correlate_tile<T, 2, 5>(job, output, t, prefetcher);
  }
  if (output == job.counts.channels) return;
  std::int64_t t = 0;
  for (; t + 4 < job.depth; t += 9) correlate_tile<T, 1, 9>(job, output, t, prefetcher);
  if (t < job.depth) correlate_tile<T, 1, 4>(job, output, t, prefetcher);
}

// Calls visit(the number of rows of taps, as a type).
template <class Visit>
HWY_INLINE void with_tap_rows(const StackedWindows& stack, const Visit& visit) {
  if (stack.tap_rows == 3) return visit(std::integral_constant<int, 3>{});
  if (stack.tap_rows == 5) return visit(std::integral_constant<int, 5>{});
  visit(std::integral_constant<int, 7>{});
}

// A tile is `Rows` vectors of windows, one above another. Each column of taps meets Rows + TapRows - 1 vectors of
// pixels.
template <class T, int TapRows, int Rows>
HWY_INLINE void weigh_stack(const WeighedWindows<T>& job, const StackedWindows& stack, const T* pixels, const T* filter,
                            Vector<T> (&sums)[Rows]) {
  const Tag<T> d;
  const std::int64_t pitch = stack.pitch, across = stack.tap_columns,
                     down = job.taps[across].weight - job.taps[0].weight;
  TENON_UNROLLED for (int i = 0; i < Rows; ++i) sums[i] = hn::Zero(d);
  for (const Tap *input = job.taps, *const end = input + job.depth; input != end; input += TapRows * across) {
    for (const Tap* tap = input; tap != input + across; ++tap) {
      Vector<T> weights[TapRows];
      TENON_UNROLLED for (int k = 0; k < TapRows; ++k) weights[k] = hn::Set(d, filter[tap->weight + k * down]);
      const T* from = pixels + tap->pixel;
      TENON_UNROLLED for (int row = 0; row < Rows + TapRows - 1; ++row, from += pitch) {
        asm("" : "+r"(from));
        const Vector<T> met = hn::LoadU(d, from);
        TENON_UNROLLED for (int k = 0; k < TapRows; ++k) {
          if (row - k >= 0 && row - k < Rows) sums[row - k] = hn::MulAdd(weights[k], met, sums[row - k]);
        }
      }
    }
  }
}

// The last tiles of a row and of a column overlap those before them.
template <class T, int TapRows, int Rows>
HWY_NOINLINE void weigh_stacks(const WeighedWindows<T>& given, const StackedWindows& given_stack) {
  const Tag<T> d;
  const WeighedWindows<T> job = given;  // Copies, which stores cannot alias.
  const StackedWindows stack = given_stack;
  const std::int64_t columns = stack.columns, last_column = std::max<std::int64_t>(columns - vector_width<T>, 0);
  Prefetcher prefetcher(job.upcoming, job.images * ceil_div(stack.rows, Rows));
  for (std::int64_t image = 0, group = job.first_group; image < job.images; ++image) {
    const T* const pixels = job.pixels + image * job.pixels_image;
    const T* const filter = job.filter + group * job.filter_group;
    T* const results = job.results + image * job.results_image;
    const std::int64_t room = (job.images - image) * job.size;  // Several images are whole, so they adjoin.
    for (std::int64_t i = 0; i < stack.rows; i += Rows) {
      prefetcher.step();
      for (std::int64_t j = 0; j < columns; j += vector_width<T>) {
        const std::int64_t row = std::min(i, stack.rows - Rows), column = std::min(j, last_column);
        Vector<T> sums[Rows];
        weigh_stack<T, TapRows>(job, stack, pixels + row * stack.pitch + column, filter, sums);
        const std::int64_t offset = row * columns + column;
        if (HWY_LIKELY(offset + (Rows - 1) * columns + vector_width<T> <= room)) {
          TENON_UNROLLED for (int k = 0; k < Rows; ++k) hn::StoreU(sums[k], d, results + offset + k * columns);
        } else {
          Vector<T> spilled[Rows];
          TENON_UNROLLED for (int k = 0; k < Rows; ++k) spilled[k] = sums[k];
          store_clipped<T>(spilled, Rows, results + offset, columns, room - offset);
        }
      }
    }
    if (++group == job.groups) group = 0;
  }
}

// Takes the height of tile that repeats the fewest rows.
template <class T>
void weigh_stacked(const WeighedWindows<T>& job, const StackedWindows& stack) {
  with_tap_rows(stack, [&](auto tap_rows) HWY_ATTR {
    if (stack.rows < 7) return weigh_stacks<T, tap_rows, StackedWindows::least_rows>(job, stack);
    if (round_up(stack.rows, 7) < round_up(stack.rows, 8)) return weigh_stacks<T, tap_rows, 7>(job, stack);
    weigh_stacks<T, tap_rows, 8>(job, stack);
  });
}

// Adds the terms of `Rows` vectors of windows, one above another. If `Ragged`, only `count` windows of each exist.
template <int Rows, bool Ragged, class T, int TapRows, int TapColumns>
HWY_INLINE void correlate_stack(const T* const (&pixels)[TapColumns], std::int64_t origin, std::int64_t pitch,
                                const T* response, std::int64_t response_row, std::int64_t count,
                                Vector<T> (&sums)[TapRows][TapColumns]) {
  const Tag<T> d;
  const auto in_row = hn::FirstN(d, static_cast<std::size_t>(count));
  Vector<T> responses[Rows];
  TENON_UNROLLED for (int i = 0; i < Rows; ++i, response += response_row) {
    responses[i] = Ragged ? partial_vector::load(d, response, count) : hn::LoadU(d, response);
  }
  TENON_UNROLLED for (int row = 0; row < Rows + TapRows - 1; ++row, origin += pitch) {
    asm("" : "+r"(origin));
    TENON_UNROLLED for (int j = 0; j < TapColumns; ++j) {
      Vector<T> met = hn::LoadU(d, pixels[j] + origin);
      if (Ragged) met = hn::IfThenElseZero(in_row, met);
      TENON_UNROLLED for (int k = 0; k < TapRows; ++k) {
        if (row - k >= 0 && row - k < Rows) sums[k][j] = hn::MulAdd(responses[row - k], met, sums[k][j]);
      }
    }
  }
}

// For `left` columns of taps, or as many as a tile has.
template <class T, int TapRows, int TapColumns>
HWY_NOINLINE void correlate_stacks(const CorrelatedWindows<T>& job, const StackedWindows& stack, std::int64_t output,
                                   const Tap* taps, std::int64_t left, Prefetcher& prefetcher) {
  const Tag<T> d;
  const T* pixels[TapColumns];
  Vector<T> sums[TapRows][TapColumns];
  TENON_UNROLLED for (int j = 0; j < TapColumns; ++j) {
    pixels[j] = job.origins.data + taps[j < left ? j : 0].pixel;
    TENON_UNROLLED for (int k = 0; k < TapRows; ++k) sums[k][j] = hn::Zero(d);
  }
  const std::int64_t pitch = stack.pitch, response_row = job.response.row, whole = stack.columns & -vector_width<T>;
  const auto add_rows = [&](auto rows, std::int64_t image, std::int64_t row) HWY_ATTR __attribute__((always_inline)) {
    const std::int64_t origin = image * job.origins.image + row * pitch;
    const T* const response =
        job.response.data + image * job.response.image + output * job.response.channel + row * response_row;
    for (std::int64_t j = 0; j < whole; j += vector_width<T>)
      correlate_stack<rows, false, T>(pixels, origin + j, pitch, response + j, response_row, 0, sums);
    if (whole < stack.columns)
      correlate_stack<rows, true, T>(pixels, origin + whole, pitch, response + whole, response_row,
                                     stack.columns - whole, sums);
  };
  for (std::int64_t image = 0; image < job.counts.images; ++image) {
    std::int64_t row = 0;
    for (; row + 4 <= stack.rows; row += 4) prefetcher.step(), add_rows(std::integral_constant<int, 4>{}, image, row);
    for (; row < stack.rows; ++row) add_rows(std::integral_constant<int, 1>{}, image, row);
  }
  TENON_UNROLLED for (int j = 0; j < TapColumns; ++j) {
    if (j >= left) break;
    TENON_UNROLLED for (int k = 0; k < TapRows; ++k) {
      T& weight = job.filter[output * job.filter_output + taps[k * stack.tap_columns + j].weight];
      weight = (job.accumulate ? weight : 0) + hn::GetLane(hn::SumOfLanes(d, sums[k][j]));
    }
  }
}

template <class T>
void correlate_stacked(const CorrelatedWindows<T>& job, const StackedWindows& stack) {
  with_tap_rows(stack, [&](auto tap_rows) HWY_ATTR {
    constexpr int at_once = std::min<int>(tap_rows, (has_32_registers ? 25 : 10) / tap_rows);
    Prefetcher prefetcher(job.upcoming, job.counts.images * (stack.rows / 4) * job.counts.channels *
                                            ceil_div(job.depth, tap_rows * at_once));
    for (std::int64_t output = 0; output < job.counts.channels; ++output) {
      for (std::int64_t input = 0; input < job.depth; input += tap_rows * stack.tap_columns) {
        for (std::int64_t j = 0; j < stack.tap_columns; j += at_once)
          correlate_stacks<T, tap_rows, at_once>(job, stack, output, job.taps + input + j, stack.tap_columns - j,
                                                 prefetcher);
      }
    }
  });
}

template <class T>
Stencils<T> stencils_of() {
  return {copy<T>, interleave<T>, weigh<T>, correlate<T>, weigh_stacked<T>, correlate_stacked<T>};
}

Stencils<float> f32_stencils() { return stencils_of<float>(); }
Stencils<double> f64_stencils() { return stencils_of<double>(); }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(f32_stencils);
HWY_EXPORT(f64_stencils);

template <>
Stencils<float> stencils() {
  return HWY_DYNAMIC_DISPATCH(f32_stencils)();
}

template <>
Stencils<double> stencils() {
  return HWY_DYNAMIC_DISPATCH(f64_stencils)();
}

}  // namespace tenon::cpu
#endif
