// How a convolution is cut up: the response into patches, and the channels into blocks.
#pragma once

#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/gemm/gemm_tiles.hpp"

namespace tenon::cpu {

// Whole rows of the response, or part of one row, so that its positions are consecutive.
struct Patch {
  std::int64_t row, rows, column, columns;

  std::int64_t positions() const { return rows * columns; }
};

// One step of a convolution: a patch of one image, and some inputs and outputs of one group.
struct ConvBlock {
  std::int64_t image = 0, group = 0;
  std::int64_t input = 0, inputs = 0, output = 0, outputs = 0;
  Patch patch = {};
};

// The part of the padded image that a patch's windows cover is its footprint. Once that is copied out, with zeros for
// padding, an element of a window is at a position's offset plus a tap's offset, and needs no bounds check.
//
// With 3 taps and a padding of 1, positions 0 and 1 of the row  a b c d  have the footprint  0 a b c.  The positions'
// offsets are 0 1 and the taps' are 0 1 2, so the last tap of position 1 meets element 1 + 2, which is c.
template <class T>
struct ConvPlan : ConvShape {
  ConvPlan(const ConvShape& shape, const GemmTiles<T>& gemm_tiles, std::int64_t max_positions, std::int64_t max_inputs,
           std::int64_t max_outputs)
      : ConvShape(shape),
        tiles(gemm_tiles),
        taps(height.taps * width.taps),
        image_plane(height.image * width.image),
        response_plane(height.response * width.response),
        input_step(even_step(inputs, std::max<std::int64_t>(max_inputs, 1))),
        output_step(even_step(outputs, max_outputs, tiles.panel)),
        input_blocks(ceil_div(inputs, input_step)),
        output_blocks(ceil_div(outputs, output_step)),
        patch_columns(even_step(width.response, max_positions, tiles.vector_width)),
        patch_rows(even_step(height.response, std::max<std::int64_t>(max_positions / width.response, 1))),
        patch_positions(patch_rows * patch_columns),
        patches_across(ceil_div(width.response, patch_columns)),
        patches(patches_across * ceil_div(height.response, patch_rows)),
        footprint_width(reach(width, patch_columns)),
        footprint_plane(footprint_width * reach(height, patch_rows)) {}

  ConvBlock block(std::int64_t image, std::int64_t group, std::int64_t input_block, std::int64_t output_block,
                  std::int64_t patch) const {
    const std::int64_t input = input_block * input_step, output = output_block * output_step;
    const std::int64_t row = patch / patches_across * patch_rows, column = patch % patches_across * patch_columns;
    return {
        image,
        group,
        input,
        std::min(input_step, inputs - input),
        output,
        std::min(output_step, outputs - output),
        {row, std::min(patch_rows, height.response - row), column, std::min(patch_columns, width.response - column)}};
  }

  // A block's share of each array: [input, position in the plane], [output, input and tap], [output, position].
  template <class U>
  Matrix<U> image_of(const ConvBlock& block, U* image) const {
    return {image + ((block.image * groups + block.group) * inputs + block.input) * image_plane, image_plane};
  }
  template <class U>
  Matrix<U> filter_of(const ConvBlock& block, U* filter) const {
    return Matrix<U>{filter, inputs * taps}.from(block.group * outputs + block.output, block.input * taps);
  }
  template <class U>
  Matrix<U> response_of(const ConvBlock& block, U* response) const {
    return Matrix<U>{response, response_plane}.from((block.image * groups + block.group) * outputs + block.output,
                                                    block.patch.row * width.response + block.patch.column);
  }

  // Where in a footprint each position's window starts, and where each tap of each input lies from there.
  Extents position_offsets() const {
    return grid(multiples(patch_rows, height.stride * footprint_width), multiples(patch_columns, width.stride));
  }
  Extents tap_offsets() const {
    return grid(multiples(input_step, footprint_plane),
                grid(multiples(height.taps, height.dilation * footprint_width), multiples(width.taps, width.dilation)));
  }

  void copy_footprint(const ConvBlock& block, const T* image, T* footprint) const {
    if (overhangs(block.patch)) std::fill_n(footprint, block.inputs * footprint_plane, T{0});
    for_each_overlap(block,
                     [&](std::int64_t in_image, std::int64_t in_footprint, std::int64_t rows, std::int64_t columns) {
                       tiles.copy({image_of(block, image).data + in_image, width.image},
                                  {footprint + in_footprint, footprint_width}, rows, columns);
                     });
  }

  void add_footprint(const ConvBlock& block, const T* footprint, T* image) const {
    for_each_overlap(block,
                     [&](std::int64_t in_image, std::int64_t in_footprint, std::int64_t rows, std::int64_t columns) {
                       tiles.add({footprint + in_footprint, footprint_width},
                                 {image_of(block, image).data + in_image, width.image}, rows, columns);
                     });
  }

  // Cuts a deep product into steps that keep it in cache and its sums accurate.
  void multiply(TileProduct<T> product) const {
    const std::int64_t step = even_step(product.depth, 2 * tiles.max_depth);
    for (std::int64_t left = product.depth; left > 0; left -= step) {
      product.depth = std::min(step, left);
      tiles.multiply(product);
      if (left > step) product.a.columns += step, product.b.data += step * product.b.row, product.accumulate = true;
    }
  }

  GemmTiles<T> tiles;
  std::int64_t taps, image_plane, response_plane;
  std::int64_t input_step, output_step, input_blocks, output_blocks;
  std::int64_t patch_columns, patch_rows, patch_positions, patches_across, patches;
  std::int64_t footprint_width, footprint_plane;

 private:
  // Along one axis: `count` elements of a footprint from `skipped` on are those of the image from `first` on.
  struct Overlap {
    std::int64_t first, skipped, count;
  };

  static std::int64_t reach(const WindowAxis& axis, std::int64_t positions) {
    return (positions - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
  }

  static Overlap overlap(const WindowAxis& axis, std::int64_t position, std::int64_t positions) {
    const std::int64_t start = position * axis.stride - axis.padding, first = std::max<std::int64_t>(start, 0);
    return {first, first - start, std::min(axis.image, start + reach(axis, positions)) - first};
  }

  static Extents grid(const Extents& outer, const Extents& inner) {
    Extents sums;
    for (const std::int64_t i : outer) {
      for (const std::int64_t j : inner) sums.push_back(i + j);
    }
    return sums;
  }

  bool overhangs(const Patch& patch) const {
    return overlap(height, patch.row, patch.rows).count < reach(height, patch.rows) ||
           overlap(width, patch.column, patch.columns).count < reach(width, patch.columns);
  }

  // Calls visit(offset in the block's image, offset in the footprint, rows, columns) for what the two share.
  void for_each_overlap(const ConvBlock& block, const auto& visit) const {
    const Overlap y = overlap(height, block.patch.row, block.patch.rows);
    const Overlap x = overlap(width, block.patch.column, block.patch.columns);
    if (y.count <= 0 || x.count <= 0) return;
    const bool rows_join = x.count == width.image && x.count == footprint_width;
    for (std::int64_t input = 0; input < block.inputs; ++input) {
      visit(input * image_plane + y.first * width.image + x.first,
            input * footprint_plane + y.skipped * footprint_width + x.skipped, rows_join ? 1 : y.count,
            rows_join ? y.count * x.count : x.count);
    }
  }
};

}  // namespace tenon::cpu
