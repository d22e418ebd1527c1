// Two ways to compute one block of a convolution on the matrix product's tiles.
//
// A convolution is a product of the filter with the matrix of all windows. A tap is one place in the window. For the
// image  a b c d  and three taps there are two positions, and the methods differ in which way the vectors run:
//
//     AcrossChannels     a b c  x  filter[tap, output]         Element (position, tap) is image[position + tap], so
//                        b c d                                 tiles read it in place, through two tables of offsets.
//
//     AcrossPositions    filter[output, tap]  x  a b           Tiles load whole vectors of this matrix, so it is
//                                                b c           copied out first. That is unfolding, or im2col.
//                                                c d
//
// The first needs enough channels to fill a vector, and the second pays for its copy. Both offer:
//   prepare_filter  rearranges a block of the filter, once per run, into `prepared_size()` elements
//   respond         adds a footprint's share to the response
//   correlate       adds a footprint's share to a partial filter, which is laid out as `partial_of` says
//   spread          writes the footprint that a patch of the response gives
#pragma once

#include "backends/cpu/conv/convolution_plan.hpp"
#include "backends/cpu/conv/convolution_stencils.hpp"

namespace tenon::cpu {

// The taps of one row meet neighbouring places in the image, unless they are dilated.
inline std::int64_t taps_per_run(const ConvShape& shape) { return shape.width.dilation == 1 ? shape.width.taps : 1; }

// Vectors run across channels, and tiles read the windows in place. Nothing is unfolded, but the response is
// transposed on its way in or out.
template <class T>
class AcrossChannels {
 public:
  AcrossChannels(const ConvShape& shape, const GemmTiles<T>& tiles, ConvResult result)
      : plan(shape, tiles, tiles.max_depth,
             result == ConvResult::image ? tiles.panel : tiles.max_depth / (shape.height.taps * shape.width.taps),
             result == ConvResult::image ? tiles.max_depth / 2 : 2 * tiles.panel),
        spreads_(result == ConvResult::image),
        positions_(plan.position_offsets()),
        taps_(plan.tap_offsets()),
        // An odd number of vectors, so that rows do not collide in the cache.
        response_row_((ceil_div(plan.patch_positions, tiles.vector_width) | 1) * tiles.vector_width) {
    switch (result) {
      case ConvResult::response: sum_rows_ = multiples(plan.patch_positions, sums_width()); break;
      case ConvResult::filter: sum_rows_ = multiples(plan.input_step * plan.taps, plan.outputs); break;
      case ConvResult::image:
        sum_rows_ = positions_;
        for (std::int64_t& offset : sum_rows_) offset *= plan.input_step;
        positions_ = multiples(plan.patch_positions, 1);
        outputs_ = multiples(plan.output_step, response_row_);
    }
  }

  std::int64_t scratch_size() const {
    return spreads_ ? plan.output_step * response_row_ + plan.input_step * plan.footprint_plane
                    : plan.tiles.packed_size(plan.patch_positions, plan.output_step);
  }

  std::int64_t prepared_size() const {
    return spreads_ ? round_up(plan.output_step * plan.taps * plan.input_step, plan.tiles.vector_width) +
                          plan.tiles.vector_width
                    : plan.tiles.packed_size(plan.input_step * plan.taps, plan.output_step);
  }

  void prepare_filter(const ConvBlock& block, const Matrix<const T>& filter, T* prepared) const {
    if (!spreads_) {
      plan.tiles.pack(filter.transposed(), block.inputs * plan.taps, block.outputs, prepared);
      return;
    }
    for (std::int64_t output = 0; output < block.outputs; ++output) {  // To [output, tap, input].
      plan.tiles.copy({&filter(output, 0), 1, plan.taps},
                      {prepared + output * plan.taps * plan.input_step, plan.input_step}, plan.taps, block.inputs);
    }
  }

  // Sums wait in scratch, as [position, output], until the last block of inputs.
  void respond(const ConvBlock& block, const T* footprint, const Matrix<const T>&, const T* prepared,
               const Matrix<T>& response, T* scratch) const {
    const std::int64_t positions = block.patch.positions(), depth = block.inputs * plan.taps;
    plan.multiply({.rows = positions,
                   .columns = round_up(block.outputs, plan.tiles.vector_width),
                   .depth = depth,
                   .a = {footprint, positions_.data(), taps_.data()},
                   .b = plan.tiles.packed(prepared, depth, block.outputs),
                   .c = {scratch, sum_rows_.data()},
                   .accumulate = block.input > 0});
    if (block.input + block.inputs == plan.inputs)
      plan.tiles.copy({scratch, 1, sums_width()}, response, block.outputs, positions);
  }

  Matrix<T> partial_of(T* group) const { return {group, 1, plan.outputs}; }

  void correlate(const ConvBlock& block, const T* footprint, const Matrix<const T>& response, const Matrix<T>& partial,
                 bool accumulate, T* scratch) const {
    const std::int64_t positions = block.patch.positions();
    plan.multiply({.rows = block.inputs * plan.taps,
                   .columns = block.outputs,
                   .depth = positions,
                   .a = {footprint, taps_.data(), positions_.data()},
                   .b = plan.tiles.pack(response.transposed(), positions, block.outputs, scratch),
                   .c = {partial.data, sum_rows_.data()},
                   .accumulate = accumulate});
  }

  // Sums wait in scratch, as [place in the footprint, input], until the last block of outputs. There a row of
  // undilated taps is one run of memory, which fills vectors even when inputs are few.
  void spread(const ConvBlock& block, const Matrix<const T>& response, const Matrix<const T>&, const T* prepared,
              T* footprint, T* scratch) const {
    const std::int64_t positions = block.patch.positions(), step = plan.input_step, run = taps_per_run(plan);
    T* const sums = scratch + plan.output_step * response_row_;
    if (block.output == 0) std::fill_n(sums, step * plan.footprint_plane, T{0});
    plan.tiles.copy(response, {scratch, response_row_}, block.outputs, positions);
    for (std::int64_t tap = 0; tap < plan.taps; tap += run) {
      plan.multiply({.rows = positions,
                     .columns = (run - 1) * step + block.inputs,
                     .depth = block.outputs,
                     .a = {scratch, positions_.data(), outputs_.data()},
                     .b = {prepared + tap * step, plan.taps * step, plan.tiles.panel},
                     .c = {sums + taps_[static_cast<std::size_t>(tap)] * step, sum_rows_.data()},
                     .accumulate = true});
    }
    if (block.output + block.outputs == plan.outputs)
      plan.tiles.copy({sums, 1, step}, {footprint, plan.footprint_plane}, block.inputs, plan.footprint_plane);
  }

  ConvPlan<T> plan;

 private:
  std::int64_t sums_width() const { return round_up(plan.output_step, plan.tiles.vector_width); }

  bool spreads_;
  Extents positions_, taps_, outputs_, sum_rows_;
  std::int64_t response_row_;
};

// Whether windows are better read in place by each output than unfolded once for all of them.
inline bool suits_stencils(const ConvShape& shape, ConvResult result) {
  return result != ConvResult::image && shape.outputs <= tuning::conv::most_stencil_outputs &&
         shape.width.stride <= 2 && shape.height.taps * shape.width.taps <= tuning::conv::most_stencil_taps;
}

// Vectors run across positions, for groups with too few channels to fill them. Unless stencils suit, a patch's windows
// are unfolded into scratch, as [input and tap, position], a little at a time so that they stay in the L1 cache.
template <class T>
class AcrossPositions {
 public:
  AcrossPositions(const ConvShape& shape, const GemmTiles<T>& tiles, ConvResult result)
      : plan(shape, tiles, max_positions(shape.height.taps * shape.width.taps),
             tuning::conv::unfolded_depth / (shape.height.taps * shape.width.taps), tiles.max_depth),
        stencils_(stencils<T>()),
        uses_stencils_(suits_stencils(shape, result)),
        row_(round_up(plan.patch_positions, tiles.vector_width)),
        taps_(plan.tap_offsets()),
        filter_rows_(multiples(plan.output_step, plan.inputs * plan.taps)),
        filter_columns_(multiples(plan.input_step * plan.taps, 1)),
        sum_rows_(result == ConvResult::image ? multiples(plan.input_step * plan.taps, row_)
                                              : multiples(plan.output_step, plan.response_plane)) {}

  std::int64_t scratch_size() const {
    return uses_stencils_ ? 0 : (plan.input_step * plan.taps + plan.output_step) * row_;
  }
  std::int64_t prepared_size() const { return 0; }
  void prepare_filter(const ConvBlock&, const Matrix<const T>&, T*) const {}

  void respond(const ConvBlock& block, const T* footprint, const Matrix<const T>& filter, const T*,
               const Matrix<T>& response, T* windows) const {
    if (uses_stencils_) {
      for (std::int64_t output = 0; output < block.outputs; ++output)
        stencils_.respond(in_place(block, footprint), &filter(output, 0), &response(output, 0), block.input > 0);
      return;
    }
    unfold(block, footprint, windows);
    plan.multiply({.rows = block.outputs,
                   .columns = block.patch.positions(),
                   .depth = block.inputs * plan.taps,
                   .a = {filter.data, filter_rows_.data(), filter_columns_.data()},
                   .b = {windows, row_, plan.tiles.panel},
                   .c = {response.data, sum_rows_.data()},
                   .accumulate = block.input > 0});
  }

  Matrix<T> partial_of(T* group) const { return {group, plan.inputs * plan.taps}; }

  void correlate(const ConvBlock& block, const T* footprint, const Matrix<const T>& response, const Matrix<T>& partial,
                 bool accumulate, T* windows) const {
    if (uses_stencils_) {
      for (std::int64_t output = 0; output < block.outputs; ++output)
        stencils_.correlate(in_place(block, footprint), &response(output, 0), &partial(output, 0), accumulate);
      return;
    }
    unfold(block, footprint, windows);
    for (std::int64_t output = 0; output < block.outputs; ++output) {
      plan.tiles.dots({block.inputs * plan.taps, block.patch.positions(), &response(output, 0), windows, row_,
                       &partial(output, 0), 1, accumulate});
    }
  }

  // Windows wait in scratch until the last block of outputs.
  void spread(const ConvBlock& block, const Matrix<const T>& response, const Matrix<const T>& filter, const T*,
              T* footprint, T* windows) const {
    const std::int64_t positions = block.patch.positions(), depth = block.inputs * plan.taps;
    T* const padded_response = windows + plan.input_step * plan.taps * row_;
    plan.tiles.copy(response, {padded_response, row_}, block.outputs, positions);
    plan.multiply({.rows = depth,
                   .columns = round_up(positions, plan.tiles.vector_width),
                   .depth = block.outputs,
                   .a = {filter.data, filter_columns_.data(), filter_rows_.data()},
                   .b = {padded_response, row_, plan.tiles.panel},
                   .c = {windows, sum_rows_.data()},
                   .accumulate = block.output > 0});
    if (block.output + block.outputs < plan.outputs) return;
    std::fill_n(footprint, block.inputs * plan.footprint_plane, T{0});
    for (std::int64_t tap = 0; tap < depth; ++tap) {
      plan.tiles.add({windows + tap * row_, block.patch.columns}, under_tap(footprint, tap), block.patch.rows,
                     block.patch.columns);
    }
  }

  ConvPlan<T> plan;

 private:
  static std::int64_t max_positions(std::int64_t taps) {
    return std::clamp(tuning::conv::unfolded_bytes / bytes_of<T>(taps), tuning::conv::least_patch_positions,
                      tuning::conv::most_patch_positions);
  }

  // What one tap of one input meets at each position of a patch.
  template <class U>
  Matrix<U> under_tap(U* footprint, std::int64_t tap) const {
    return {footprint + taps_[static_cast<std::size_t>(tap)], plan.height.stride * plan.footprint_width,
            plan.width.stride};
  }

  Windows<T> in_place(const ConvBlock& block, const T* footprint) const {
    return {block.patch.rows, block.patch.columns, block.inputs * plan.taps, under_tap(footprint, 0), taps_.data()};
  }

  void unfold(const ConvBlock& block, const T* footprint, T* windows) const {
    for (std::int64_t tap = 0; tap < block.inputs * plan.taps; ++tap) {
      plan.tiles.copy(under_tap(footprint, tap), {windows + tap * row_, block.patch.columns}, block.patch.rows,
                      block.patch.columns);
    }
  }

  Stencils<T> stencils_;
  bool uses_stencils_;
  std::int64_t row_;
  Extents taps_, filter_rows_, filter_columns_, sum_rows_;
};

}  // namespace tenon::cpu
