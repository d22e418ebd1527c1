// The sizes and the cost of a convolution whose vectors run along rows. across_positions.cpp explains the method.
#pragma once

#include <numeric>

#include "backends/cpu/conv/patches.hpp"
#include "backends/cpu/conv/stencils.hpp"

namespace tenon::cpu {

// One axis of a footprint. Strand i holds the pixels that tap i meets, and goes on for the later taps that share it.
struct Strands {
  Strands(const WindowAxis& axis, std::int64_t positions) {
    const std::int64_t common = std::gcd(axis.stride, axis.dilation);
    shift = axis.dilation / common;
    count = shift >= positions ? axis.taps : std::min(axis.taps, axis.stride / common);
    extra = (axis.taps - 1) / count * shift;
  }

  std::int64_t count, shift, extra;  // Tap t starts t / count * shift into strand t % count.
};

// One axis of the image's gradient. Its pixel q * stride + phase gets a term from position q + shift of the response,
// for each tap of that phase.
struct PhasedAxis {
  struct Term {
    std::int64_t tap, phase, shift;
  };

  // Taps that only ever meet padding are left out.
  static std::vector<Term> terms_of(const WindowAxis& axis) {
    std::vector<Term> terms;
    for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
      const std::int64_t pixel = tap * axis.dilation - axis.padding;
      const std::int64_t phase = (pixel % axis.stride + axis.stride) % axis.stride,
                         shift = (phase - pixel) / axis.stride;
      if (phase < axis.image && shift < axis.response && -shift < ceil_div(axis.image, axis.stride))
        terms.push_back({tap, phase, shift});
    }
    return terms;
  }

  // The undilated window that holds all the terms of all phases.
  static WindowAxis window_of(const WindowAxis& axis) {
    const std::vector<Term> terms = terms_of(axis);
    const std::int64_t least = terms.empty() ? 0 : terms.back().shift, most = terms.empty() ? 0 : terms.front().shift;
    return {axis.response, most - least + 1, ceil_div(axis.image, axis.stride), 1, -least, 1};
  }
};

// The sizes of the work. For a strided image's gradient, `y` and `x` are the windows of one phase.
template <class T>
struct PositionPlan {
  PositionPlan(const ConvShape& shape, ConvResult computed)
      : tiles(gemm_tiles<T>()),
        given(shape),
        pass(ConvPass::for_result(shape, computed)),
        sums_filter(computed == ConvResult::filter),
        phased(pass.reversed && is_strided(shape)),
        y(phased ? PhasedAxis::window_of(shape.height) : pass.height),
        x(phased ? PhasedAxis::window_of(shape.width) : pass.width),
        phases_down(phased ? std::min(shape.height.stride, shape.height.image) : 1),
        phases_across(phased ? std::min(shape.width.stride, shape.width.image) : 1),
        outputs(Cut::evenly(pass.outputs, tuning::across_positions::most_outputs, 12)),
        inputs(Cut::evenly(pass.inputs, most_inputs())),
        patches(Patches::of(sums_filter ? pass.batch : pass.batch * pass.groups, y.response, x.response,
                            most_positions(), 1, tiles.vector_width)),
        down(y, patches.rows.step),
        across(x, patches.columns.step),
        pitch(tiles.whole_vectors(patches.columns.step + across.extra)),
        strand_size((patches.rows.step + down.extra) * pitch + tiles.vector_width),
        in_place(sums_filter && is_pointwise(shape) && x.image % tiles.vector_width == 0),
        channel_size(in_place ? pass.image_plane() : down.count * across.count * strand_size),
        row_vectors(ceil_div(patches.columns.step, tiles.vector_width)),
        staged(phased || inputs.count > 1 || pass.taps() > most_depth),
        prefetches(bytes_of<T>(pass.batch * pass.groups *
                               (pass.inputs * pass.image_plane() + pass.outputs * pass.response_plane())) >
                   tuning::across_positions::cached_bytes) {}

  std::int64_t most_inputs() const {
    namespace tuned = tuning::across_positions;
    const std::int64_t most = std::min(tuned::most_inputs, most_depth / pass.taps());
    return sums_filter ? std::min(most, FilterSums<T>::most_inputs(pass, outputs.count)) : most;
  }

  std::int64_t most_positions() const {
    namespace tuned = tuning::across_positions;
    const std::int64_t spread = std::min(y.stride, y.taps) * std::min(x.stride, x.taps);
    const std::int64_t phases = phases_down * phases_across;
    const std::int64_t bytes = std::min(tuned::plane_bytes / std::max(spread, phases),
                                        tuned::patch_bytes / std::max(inputs.step * spread, outputs.step * phases));
    const std::int64_t all = pass.batch * pass.groups * y.response * tiles.whole_vectors(x.response);
    const std::int64_t shared = ceil_div(all, ceil_div(tuning::least_conv_tasks, outputs.count));
    const bool is_worth_sharing = double(all) * double(pass.filter_group()) >= tuned::least_shared_products;
    return std::max(std::min(bytes / bytes_of<T>(1), is_worth_sharing ? shared : all), tuned::least_positions);
  }

  // Whether `StackedWindows` suit a patch with so many rows.
  bool stacks(std::int64_t rows) const {
    return pass.outputs <= (sums_filter ? 2 : 1) && y.stride == 1 && y.dilation == 1 &&
           StackedWindows::has_code_for(y.taps) && rows >= StackedWindows::least_rows && (sums_filter || !staged);
  }
  StackedWindows stack_of(const Patch& patch) const {
    return {y.taps, x.taps, patch.rows.size(), patch.columns.size(), pitch};
  }

  std::int64_t footprint_size() const { return in_place ? 0 : patches.images.step * inputs.step * channel_size; }

  double cycles() const {
    namespace tuned = tuning::across_positions;
    const auto planes = double(pass.batch * pass.groups), patches_in_plane = double(patches.in_plane());
    const auto vectors = double(y.response * ceil_div(x.response, tiles.vector_width));
    const double copying = x.stride == 1   ? tuned::copy
                           : x.stride == 2 ? tuned::copy_alternate
                                           : tuned::copy_element * double(tiles.vector_width);
    const double footprints =
        double(pass.inputs * outputs.count) * patches_in_plane *
        (tuned::plane_start + copying * double(in_place ? 0 : channel_size) / double(tiles.vector_width));
    const auto terms = double(pass.inputs * pass.taps()), results = double(pass.outputs);
    const double each_term =
        std::max(tuned::multiply_add, tuned::load / double(std::min<std::int64_t>(pass.outputs, 2)));
    if (sums_filter) {
      const double sums = tuned::sum_across * patches_in_plane / double(patches.images.step);
      const double ragged = x.response % tiles.vector_width == 0 ? 0 : tuned::ragged_row * double(y.response);
      return planes * (footprints + results * terms * (tuned::correlating * each_term * (vectors + ragged) + sums));
    }
    // A patch's last tile is seldom full.
    const double computed = vectors + patches_in_plane * (pass.outputs > 4 ? 0.7 : 1.5);
    const double unstaging = phases_across > 2 ? tuned::copy_element * double(tiles.vector_width) : tuned::copy;
    const double stores =
        double(phases_down * phases_across) * (tuned::store * double(inputs.count) + (staged ? unstaging : 0));
    return planes * (footprints + results * computed * (terms * each_term + stores));
  }

  // A longer sum is made in parts, which keeps it accurate.
  static constexpr std::int64_t most_depth = 2 * GemmTiles<T>::max_depth;

  GemmTiles<T> tiles;
  ConvShape given;
  ConvPass pass;
  bool sums_filter, phased;
  WindowAxis y, x;
  std::int64_t phases_down, phases_across;
  Cut outputs, inputs;
  Patches patches;  // Unless they sum the filter, each group of each image counts as an image.
  Strands down, across;
  std::int64_t pitch, strand_size;
  bool in_place;  // The image is its own footprint.
  std::int64_t channel_size, row_vectors;
  bool staged;  // Sums wait in scratch, in rows of whole vectors.
  bool prefetches;
};

}  // namespace tenon::cpu
