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
#include <numeric>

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
    return static_cast<T>(std::clamp(static_cast<std::int16_t>(sum + 0.5F), std::int16_t{0}, std::int16_t{255}));
  }
}

// From [channels, rows, columns] to [channels, size, rows].
template <class T>
Tensor resampled_and_turned(const Tensor& image, std::int64_t size, Interpolation mode) {
  using Real = std::conditional_t<std::same_as<T, double>, double, float>;
  using Column = std::array<Real, strip_rows>;
  const Array& source = array_of(image);
  const std::int64_t channels = source.shape[0], rows = source.shape[1], columns = source.shape[2];
  const std::int64_t down = source.strides[1], across = source.strides[2];
  Tensor result = allocate_tensor({channels, size, rows}, image.dtype());
  const Filter<Real> filter(columns, size, mode);
  std::vector<Column> columns_of_strip(static_cast<std::size_t>(columns));
  Column* strip = columns_of_strip.data();

  for (std::int64_t c = 0; c < channels; ++c) {
    for (std::int64_t top = 0; top < rows; top += strip_rows) {
      const auto count = static_cast<std::size_t>(std::min(strip_rows, rows - top));
      const T* from = reinterpret_cast<const T*>(source.data) + c * source.strides[0] + top * down;
      for (std::size_t y = 0; y < count; ++y, from += down)
        for (std::int64_t x = 0; x < columns; ++x) strip[x][y] = from[x * across];

      T* to = result.data<T>().data() + c * size * rows + top;
      const Real* weight = filter.weights.data();
      for (const auto& window : filter.windows) {
        Column sums = {};
        for (std::int64_t x = window.first; x < window.first + window.count; ++x, ++weight) {
#pragma omp simd
          for (std::size_t y = 0; y < strip_rows; ++y) sums[y] += *weight * strip[x][y];
        }
        std::array<T, strip_rows> values;
        std::ranges::transform(sums, values.begin(), stored<T, Real>);
        std::copy_n(values.begin(), count, to);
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
