// A rectangle of some images, held in a worker's scratch with the channels innermost.
#pragma once

#include "backends/cpu/conv/patches.hpp"
#include "backends/cpu/conv/transposes.hpp"

namespace tenon::cpu {

template <class T>
inline constexpr std::int64_t cache_line = 64 / sizeof(T);

// Whole vectors, and a line more if rows of that length would crowd into a few sets of the cache.
template <class T>
std::int64_t uncrowded(const GemmTiles<T>& tiles, std::int64_t count) {
  const std::int64_t whole = tiles.whole_vectors(count);
  return whole % (4 * cache_line<T>) == 0 ? whole + cache_line<T> : whole;
}

struct PixelLayout {
  std::int64_t images, rows, columns, pitch;
  std::int64_t row = columns * pitch, image = rows * row;  // Strides, as is the pitch.

  std::int64_t size() const { return images * image; }
  // Where each point of a grid lies, in each image.
  Extents offsets(std::int64_t down, std::int64_t row_step, std::int64_t across, std::int64_t column_step) const {
    return all_sums(all_sums(multiples(images, image), multiples(down, row_step * row)),
                    multiples(across, column_step * pitch));
  }
};

// Moves pixels between scratch and an array [batch, channels, height, width].
template <class T>
class PixelMover {
 public:
  PixelMover(const PixelLayout& layout, std::int64_t channels, std::int64_t height, std::int64_t width)
      : layout_(layout),
        channels_(channels),
        height_(height),
        width_(width),
        transposes_(transposes<T>()),
        offsets_(all_sums(multiples(layout.columns >= width ? std::min(layout.rows, height) : 1, layout.row),
                          multiples(std::min(layout.columns, width), layout.pitch))) {}

  // The patch may overhang the planes, and is zero there.
  void load(const T* array, const Patch& patch, Interval channels, T* pixels) const {
    const Patch inside = within(patch, height_, width_);
    if (inside.rows.size() < patch.rows.size() || inside.columns.size() < patch.columns.size())
      clear_around(inside, patch, pixels);
    for_each_run(inside, channels, patch.rows.first, patch.columns.first,
                 [&](const Transposition& run, std::int64_t in_array, std::int64_t in_pixels) {
                   transposes_.to_pixels(run, array + in_array, pixels + in_pixels);
                 });
  }

  // The first of the pixels is at (top, left) in the plane.
  void store(const T* pixels, std::int64_t top, std::int64_t left, const Patch& patch, Interval channels,
             T* array) const {
    for_each_run(patch, channels, top, left,
                 [&](const Transposition& run, std::int64_t in_array, std::int64_t in_pixels) {
                   transposes_.to_planes(run, pixels + in_pixels, array + in_array);
                 });
  }

 private:
  // Each gap runs from the end of one row to the start of the next.
  void clear_around(const Patch& inside, const Patch& patch, T* pixels) const {
    const std::int64_t corner = (inside.rows.first - patch.rows.first) * layout_.row +
                                (inside.columns.first - patch.columns.first) * layout_.pitch;
    T* gap = pixels;
    for (std::int64_t image = 0; image < patch.images.size() && inside.columns.size() > 0; ++image) {
      for (std::int64_t row = 0; row < inside.rows.size(); ++row) {
        T* const start = pixels + image * layout_.image + corner + row * layout_.row;
        std::fill(gap, start, T{0});
        gap = start + inside.columns.size() * layout_.pitch;
      }
    }
    std::fill(gap, pixels + (patch.images.size() - 1) * layout_.image + patch.rows.size() * layout_.row, T{0});
  }

  // Whole rows make one run of positions.
  void for_each_run(const Patch& patch, Interval channels, std::int64_t top, std::int64_t left,
                    const auto& visit) const {
    if (patch.columns.size() == 0) return;
    const std::int64_t plane = height_ * width_, joined = patch.columns.size() == width_ ? patch.rows.size() : 1;
    const Transposition run{channels.size(), joined * patch.columns.size(), plane, offsets_.data()};
    for (std::int64_t image = patch.images.first; image < patch.images.end; ++image) {
      for (std::int64_t row = patch.rows.first; row < patch.rows.end; row += joined) {
        visit(run, (image * channels_ + channels.first) * plane + row * width_ + patch.columns.first,
              (image - patch.images.first) * layout_.image + (row - top) * layout_.row +
                  (patch.columns.first - left) * layout_.pitch);
      }
    }
  }

  PixelLayout layout_;
  std::int64_t channels_, height_, width_;
  Transposes<T> transposes_;
  Extents offsets_;
};

}  // namespace tenon::cpu
