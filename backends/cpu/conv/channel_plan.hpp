// The sizes and the cost of a convolution whose vectors run across channels.
#pragma once

#include "backends/cpu/conv/pixels.hpp"
#include "backends/cpu/conv/winograd.hpp"

namespace tenon::cpu {

// What a patch's windows do: give its response, add their terms to the image, or add them to the filter.
enum class Sweep { respond, spread, correlate };

// A worker holds pixels of the pass's inputs and of its outputs. The patches cut up the plane of the outputs, which
// for spreading is the image; the `windows` are then the positions of the response that reach a patch.
template <class T>
struct ChannelPlan {
  ChannelPlan(const ConvShape& shape, ConvResult result, Sweep way, bool by_winograd)
      : tiles(gemm_tiles<T>()),
        given(shape),
        pass(ConvPass::for_result(shape, result)),
        sweep(way),
        winograd(by_winograd),
        unit(winograd ? 2 : 1),
        outputs(Cut::evenly(pass.outputs, most_outputs(), tiles.panel)),
        inputs(Cut::evenly(pass.inputs, most_inputs(), tiles.vector_width)),
        patches(Patches::of(pass.batch, pass.height.response, pass.width.response, most_positions(), unit, unit)),
        window_rows(count_windows(given.height, patches.rows.step)),
        window_columns(count_windows(given.width, patches.columns.step)),
        in(sweep == Sweep::spread ? at_windows(inputs) : under_windows(pass, inputs)),
        out(sweep == Sweep::spread ? under_windows(given, outputs) : at_windows(outputs)),
        prepares_once(patches.count() > tuning::across_channels::few_patches) {}

  static bool applies(const ConvShape& shape, bool winograd) {
    return std::ranges::all_of(std::array{shape.height, shape.width}, [&](const WindowAxis& axis) {
      return winograd ? axis.taps == 3 && axis.stride == 1 && axis.dilation == 1
                      : std::max(reach(axis, 2), axis.padding) <= tuning::across_channels::longest_span;
    });
  }

  // How many windows of a full patch, or tiles of them, come up to the last of this one.
  std::int64_t count_in(const Patch& patch, std::int64_t side) const {
    const std::int64_t rows = (patch.images.size() - 1) * window_rows / side + ceil_div(patch.rows.size(), side);
    return (rows - 1) * window_columns / side + ceil_div(patch.columns.size(), side);
  }

  Patch in_whole_tiles(const Patch& patch) const {
    return {patch.images,
            {patch.rows.first, round_up(patch.rows.end, unit)},
            {patch.columns.first, round_up(patch.columns.end, unit)}};
  }

  // Rows that are nearly whole are completed, since they then make one run.
  Patch pixels_for(const Patch& patch) const {
    Patch footprint = footprint_of(in_whole_tiles(patch), pass.height, pass.width);
    if (patches.columns.count == 1) footprint.columns.end = footprint.columns.first + in.columns;
    return footprint;
  }

  std::int64_t blocks() const { return pass.groups * outputs.count * inputs.count; }

  double cycles() const {
    namespace tuned = tuning::across_channels;
    const auto vectors = [&](std::int64_t count) { return double(ceil_div(count, tiles.vector_width)); };
    const auto pixels = [](const PixelLayout& layout) { return double(layout.rows) * double(layout.columns); };
    const double in_vectors = vectors(pass.inputs) * double(outputs.count), out_vectors = vectors(pass.outputs);
    const auto batch = double(pass.batch), planes = batch * double(patches.in_plane()), depth = double(pass.inputs);
    const auto plane_of = [&](const ConvShape& s) {
      return double(ceil_div(s.height.response, unit) * ceil_div(s.width.response, unit));
    };
    const double products =
        batch * plane_of(sweep == Sweep::spread ? given : pass) * double(winograd ? winograd_points : pass.taps());
    const double multiply_add = outputs.step <= tiles.vector_width ? tuned::narrow_multiply_add : tuned::multiply_add;

    const double out_visits = sweep == Sweep::correlate ? double(inputs.count) : 1;
    const double loaded = std::min(pixels(in), double(pass.image_plane()));
    double sum =
        products * depth * out_vectors * multiply_add +
        planes * in_vectors * (tuned::run_start + loaded * tuned::transpose + (pixels(in) - loaded) * tuned::clear) +
        out_visits * out_vectors *
            (planes * tuned::run_start + batch * double(pass.response_plane()) * tuned::transpose);
    const double filter = depth * out_vectors * double(pass.taps());
    double filter_visits = prepares_once ? 1 : double(patches.count());
    if (sweep == Sweep::correlate) {
      filter_visits = double(FilterSums<T>(pass, patches.count(), blocks()).slices());
      sum += filter * double(patches.count()) * tuned::update * (winograd ? 2 : 1);
    } else if (sweep == Sweep::spread) {
      sum += out_vectors * (planes * pixels(out) * tuned::clear + products * double(inputs.count) * tuned::update);
    } else {
      sum += out_vectors * products * double(inputs.count) * tuned::store / (winograd ? 1 : double(pass.taps()));
    }
    sum += filter * filter_visits * (tuned::transpose + (winograd ? 2 * tuned::transform_filter : 0));
    if (winograd) sum += products * (in_vectors + out_vectors * double(inputs.count)) * tuned::transform;
    return double(pass.groups) * sum;
  }

  GemmTiles<T> tiles;
  ConvShape given;
  ConvPass pass;
  Sweep sweep;
  bool winograd;
  std::int64_t unit;  // The side of a tile of windows.
  Cut outputs, inputs;
  Patches patches;
  std::int64_t window_rows, window_columns;
  PixelLayout in, out;
  bool prepares_once;  // The filter is rearranged into shared scratch, and not by each worker as it goes.

 private:
  std::int64_t most_outputs() const {
    namespace tuned = tuning::across_channels;
    return (winograd ? tuned::winograd_output_bytes : tuned::output_bytes) / bytes_of<T>(1);
  }

  // Products that sum over the inputs alone need more of them.
  std::int64_t most_inputs() const {
    namespace tuned = tuning::across_channels;
    const std::int64_t usual = (winograd ? tuned::winograd_input_bytes : tuned::input_bytes) / bytes_of<T>(1);
    const std::int64_t most = sweep == Sweep::spread || pass.taps() == 1 ? 2 * usual
                              : winograd ? usual
                                         : std::min(usual, 2 * tiles.max_depth / pass.taps());
    return sweep == Sweep::correlate ? std::min(most, FilterSums<T>::most_inputs(pass, outputs.count)) : most;
  }

  std::int64_t most_positions() const {
    namespace tuned = tuning::across_channels;
    const std::int64_t area = given.height.stride * given.width.stride;
    const std::int64_t in_size = tiles.whole_vectors(inputs.step), out_size = tiles.whole_vectors(outputs.step);
    const bool filter_is_large = bytes_of<T>(pass.filter_group()) >= tuned::large_filter_bytes;
    const std::int64_t room = (filter_is_large ? tuned::spilling_pixel_bytes : tuned::pixel_bytes) * 2 / bytes_of<T>(1);
    const std::int64_t fitting =
        room / (sweep == Sweep::spread ? in_size / area + out_size : in_size * area + out_size);
    const std::int64_t parts = ceil_div(tuning::least_conv_tasks,
                                        pass.groups * outputs.count * (sweep == Sweep::correlate ? inputs.count : 1));
    const std::int64_t all = pass.batch * round_up(pass.height.response, unit) * round_up(pass.width.response, unit);
    return std::max(std::min(fitting, ceil_div(all, parts)), tuned::least_positions);
  }

  std::int64_t count_windows(const WindowAxis& axis, std::int64_t extent) const {
    if (sweep != Sweep::spread) return round_up(extent, unit);
    return std::min(axis.response, (extent + reach(axis, 1) - 2) / axis.stride + 1);
  }

  PixelLayout at_windows(const Cut& channels) const {
    return {patches.images.step, window_rows, window_columns, uncrowded(tiles, channels.step)};
  }

  // With room for the pixels that a stride skips: those of a patch that is spread to, or those that complete a row.
  PixelLayout under_windows(const ConvShape& shape, const Cut& channels) const {
    const auto skipped = [](const WindowAxis& axis) {
      return axis.stride - 1 + std::max<std::int64_t>(axis.stride - reach(axis, 1), 0);
    };
    std::int64_t rows = reach(shape.height, window_rows), columns = reach(shape.width, window_columns);
    if (sweep == Sweep::spread) {
      rows += skipped(shape.height), columns += skipped(shape.width);
    } else if (patches.columns.count == 1) {
      columns = std::max(columns, shape.width.padding + shape.width.image);
    }
    return {patches.images.step, rows, columns, uncrowded(tiles, channels.step)};
  }
};

}  // namespace tenon::cpu
