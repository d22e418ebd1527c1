// Resizing, an axis at a time. Each result is a weighted sum of a few neighbours in its row, and every row has the same
// weights. So a pass turns a strip of rows on its side, where the sums of all those rows are one vector:
//
//     [height, width]  ->  [new width, height]  ->  [new height, new width]
//
// The second pass is the same as the first, and turns the image back. As in Pillow, the width goes first, and bytes are
// rounded in between.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/array.hpp"
#include "learning/vision/pixels.hpp"

namespace tenon::vision {
namespace {

using nn::Interpolation;

constexpr std::int64_t strip_rows = 16;

// The triangle, or Keys's cubic with a slope of -1/2 at distance 1.
double weight_at(double distance, Interpolation mode) {
  const double d = std::abs(distance);
  if (mode == Interpolation::linear) return std::max(1 - d, 0.0);
  if (d < 1) return (1.5 * d - 2.5) * d * d + 1;
  return d < 2 ? -0.5 * (d - 1) * (d - 2) * (d - 2) : 0;
}

// The neighbours that make each result of a row.
template <class Real>
struct Filter {
  struct Window {
    std::int64_t first, count;
  };
  std::vector<Window> windows;
  std::vector<Real> weights;  // Those of each window in turn.

  Filter(std::int64_t from, std::int64_t to, Interpolation mode) {
    const bool picks = from == to || mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
    for (std::int64_t i = 0; i < to; ++i) {
      if (picks) {
        windows.push_back({(2 * i + (mode == Interpolation::nearest ? 0 : 1)) * from / (2 * to), 1});
        weights.push_back(1);
      } else {
        add_window(i, from, static_cast<double>(from) / static_cast<double>(to), mode);
      }
    }
  }

 private:
  // Shrinking widens the window to cover all that the result stands for. What lies beyond the ends is left out.
  void add_window(std::int64_t i, std::int64_t extent, double spacing, Interpolation mode) {
    const double stretch = std::max(spacing, 1.0), radius = (mode == Interpolation::linear ? 1 : 2) * stretch;
    const double centre = (static_cast<double>(i) + 0.5) * spacing - 0.5;
    const auto first = std::max<std::int64_t>(static_cast<std::int64_t>(std::floor(centre - radius)) + 1, 0);
    const auto end = std::min(static_cast<std::int64_t>(std::ceil(centre + radius)), extent);
    const auto weight = [&](std::int64_t j) { return weight_at((static_cast<double>(j) - centre) / stretch, mode); };
    double total = 0;
    for (std::int64_t j = first; j < end; ++j) total += weight(j);
    for (std::int64_t j = first; j < end; ++j) weights.push_back(static_cast<Real>(weight(j) / total));
    windows.push_back({first, end - first});
  }
};

template <class T, class Real>
T stored(Real sum) {
  if constexpr (std::is_floating_point_v<T>) {
    return sum;
  } else {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): what is negative is clamped, and lround would not vectorise.
    const auto nearest = static_cast<std::int16_t>(sum + 0.5F);
    return static_cast<T>(nearest < 0 ? 0 : nearest > 255 ? 255 : nearest);
  }
}

template <class T>
using Column = std::array<T, strip_rows>;

// Interleaving the two halves of a square rotates the bits of each position by one, so four rounds swap row and column.
// Unlike a plain transposition, that vectorises.
template <class T, class Real>
void turn_square(Column<Real>* to, const T* from, std::int64_t down) {
  constexpr std::size_t half = strip_rows * strip_rows / 2;
  std::array<T, 2 * half> square, other;
  const auto interleave = [](auto& out, const auto& in) {
    for (std::size_t i = 0; i < half; ++i) {
      out[2 * i] = in[i];
      out[2 * i + 1] = in[half + i];
    }
  };
  for (std::int64_t y = 0; y < strip_rows; ++y)
    std::memcpy(square.data() + y * strip_rows, from + y * down, sizeof(Column<T>));
  interleave(other, square);
  interleave(square, other);
  interleave(other, square);
  interleave(square, other);
  for (std::size_t x = 0; x < strip_rows; ++x) {
#pragma omp simd
    for (std::size_t y = 0; y < strip_rows; ++y) to[x][y] = square[x * strip_rows + y];
  }
}

template <class T, class Real>
void turn_strip(std::vector<Column<Real>>& strip, const T* from, std::int64_t rows, const Extents& strides) {
  const std::int64_t columns = std::ssize(strip), down = strides[1], across = strides[2];
  std::int64_t x = 0;
  if (rows == strip_rows && across == 1)
    for (; x + strip_rows <= columns; x += strip_rows) turn_square(strip.data() + x, from + x, down);
  for (; x < columns; ++x)
    for (std::int64_t y = 0; y < rows; ++y) strip.data()[x].data()[y] = from[y * down + x * across];
}

template <class T, class Real>
Column<T> weighted_sum(const Column<Real>* columns, const Real* weights, std::int64_t count) {
  using Vector [[gnu::vector_size(16)]] = Real;  // Compilers keep these in registers, but not a Column.
  constexpr std::size_t length = sizeof(Vector) / sizeof(Real);
  Vector sums[strip_rows / length] = {};
  for (std::int64_t x = 0; x < count; ++x) {
    for (std::size_t i = 0; i < std::size(sums); ++i) {
      Vector part;
      std::memcpy(&part, &columns[x][i * length], sizeof part);
      sums[i] += weights[x] * part;
    }
  }
  Column<Real> exact;
  std::memcpy(exact.data(), sums, sizeof sums);
  Column<T> result;
#pragma omp simd
  for (std::size_t y = 0; y < strip_rows; ++y) result[y] = stored<T>(exact[y]);
  return result;
}

// From [channels, rows, columns] to [channels, size, rows].
template <class T>
Tensor resampled_and_turned(const Tensor& image, std::int64_t size, Interpolation mode) {
  using Real = std::conditional_t<std::same_as<T, double>, double, float>;
  const Array& source = array_of(image);
  const std::int64_t channels = source.shape[0], rows = source.shape[1], columns = source.shape[2];
  Tensor result = allocate_tensor({channels, size, rows}, image.dtype());
  const Filter<Real> filter(columns, size, mode);
  std::vector<Column<Real>> strip(static_cast<std::size_t>(columns));
  const auto* samples = reinterpret_cast<const T*>(source.data);
  T* results = result.data<T>().data();

  const std::int64_t count = std::min(strip_rows, rows);
  for (std::int64_t c = 0; c < channels; ++c) {
    for (std::int64_t start = 0; start < rows; start += strip_rows) {
      const std::int64_t top = std::min(start, rows - count);  // The last strip overlaps, so that it is whole.
      turn_strip(strip, samples + c * source.strides[0] + top * source.strides[1], count, source.strides);
      T* to = results + c * size * rows + top;
      const Real* weights = filter.weights.data();
      for (const auto& window : filter.windows) {
        const Column<T> sums = weighted_sum<T>(strip.data() + window.first, weights, window.count);
        if (count == strip_rows) {
          std::memcpy(to, sums.data(), sizeof sums);
        } else {
          std::copy_n(sums.begin(), count, to);
        }
        weights += window.count;
        to += rows;
      }
    }
  }
  return result;
}

}  // namespace

Tensor resampled(const Tensor& image, std::int64_t height, std::int64_t width, Interpolation mode) {
  Tensor result;
  with_sample_type(image.dtype(), [&]<class T>(T) {
    result = resampled_and_turned<T>(resampled_and_turned<T>(image, width, mode), height, mode);
  });
  return result;
}

}  // namespace tenon::vision
