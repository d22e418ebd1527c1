// Picks a convolution's method, and shares its blocks among workers so that no two write the same element.
//
// A convolution relates three arrays, and any one is computed from the other two:
//
//     response = respond(image, filter)        the forward pass
//     image    = spread(filter, response)      the gradient for the image
//     filter   = correlate(image, response)    the gradient for the filter
//
// convolution_plan.hpp cuts the work into blocks, and convolution_methods.hpp computes one block.
#include "backends/cpu/conv/convolution.hpp"

#include <array>

#include "backends/cpu/conv/convolution_methods.hpp"
#include "backends/cpu/parallel.hpp"

namespace tenon::cpu {
namespace {

// Calls body(index along each axis, worker scratch) over a grid of items that each take `steps` blocks.
template <class T, std::size_t Rank, class Body>
void for_each_item(const Launch& launch, const ConvPlan<T>& plan, const std::array<std::int64_t, Rank>& extents,
                   std::int64_t steps, const Body& body) {
  std::int64_t items = 1;
  for (const std::int64_t extent : extents) items *= extent;
  const std::int64_t vectors =
      ceil_div(plan.patch_positions * (plan.output_step + tuning::conv::outputs_for_moving), plan.tiles.vector_width);
  const std::int64_t block_cost = tuning::conv::block_start_cost + vectors * plan.input_step * plan.taps;
  parallel_ranges(launch.workers, items, steps * block_cost,
                  [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                    for (std::int64_t item = first; item < last; ++item) {
                      std::array<std::int64_t, Rank> index{};
                      std::int64_t rest = item;
                      for (std::size_t axis = Rank; rest > 0; rest /= extents[axis])
                        --axis, index[axis] = rest % extents[axis];
                      body(index, reinterpret_cast<T*>(scratch));
                    }
                  });
}

// A slice of the filter's sum must be deep enough to repay the adding up of its partial result, and to keep all of
// those smaller than the operands.
template <class T>
std::int64_t count_slices(const ConvPlan<T>& plan) {
  const std::int64_t depth =
      std::max<std::int64_t>(tuning::conv::least_slice_depth, 2 * std::min(plan.inputs, plan.outputs) * plan.taps);
  const std::int64_t slices =
      std::min({plan.batch * plan.response_plane / depth, plan.batch * plan.patches, tuning::conv::most_slices});
  return std::max<std::int64_t>(slices - slices % 2, 1);
}

// A worker's scratch holds the method's own, then a footprint, then room for vectors that overshoot it.
template <class T, class Method>
class Convolution {
 public:
  Convolution(const ConvShape& shape, const GemmTiles<T>& tiles, ConvResult result)
      : method_(shape, tiles, result),
        result_(result),
        footprint_offset_(round_up(method_.scratch_size(), tiles.vector_width)),
        filter_size_(shape.groups * shape.outputs * shape.inputs * plan().taps),
        slices_(count_slices(plan())) {}

  Kernel kernel() && {
    const ConvPlan<T>& p = plan();
    const std::int64_t shared = result_ == ConvResult::filter
                                    ? slices_ * filter_size_
                                    : p.groups * p.output_blocks * p.input_blocks * method_.prepared_size();
    const std::int64_t own = footprint_offset_ + p.input_step * p.footprint_plane + 2 * p.tiles.vector_width;
    return {std::move(*this), bytes_of<T>(shared), bytes_of<T>(own)};
  }

  void operator()(const Launch& launch) const {
    const T *first = launch.operand<T>(0), *second = launch.operand<T>(1);
    switch (result_) {
      case ConvResult::image: return compute_image(launch, first, second, launch.operand<T>(2));
      case ConvResult::filter: return compute_filter(launch, first, second, launch.operand<T>(2));
      case ConvResult::response: return compute_response(launch, first, second, launch.operand<T>(2));
    }
  }

 private:
  const ConvPlan<T>& plan() const { return method_.plan; }

  T* prepared(const Launch& launch, std::int64_t group, std::int64_t input_block, std::int64_t output_block) const {
    const std::int64_t index = (group * plan().output_blocks + output_block) * plan().input_blocks + input_block;
    return reinterpret_cast<T*>(launch.scratch) + index * method_.prepared_size();
  }

  void prepare_filter(const Launch& launch, const T* filter) const {
    const ConvPlan<T>& p = plan();
    if (method_.prepared_size() == 0) return;
    const auto prepare = [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t item = first; item < last; ++item) {
        const std::int64_t group = item / p.input_blocks / p.output_blocks;
        const std::int64_t out = item / p.input_blocks % p.output_blocks, in = item % p.input_blocks;
        const ConvBlock block = p.block(0, group, in, out, 0);
        method_.prepare_filter(block, p.filter_of(block, filter), prepared(launch, group, in, out));
      }
    };
    parallel_ranges(launch.workers, p.groups * p.output_blocks * p.input_blocks, method_.prepared_size(), prepare);
  }

  void compute_response(const Launch& launch, const T* image, const T* filter, T* response) const {
    const ConvPlan<T>& p = plan();
    prepare_filter(launch, filter);
    const std::array items{p.batch, p.groups, p.output_blocks, p.patches};
    for_each_item(launch, p, items, p.input_blocks, [&](const auto& index, T* scratch) {
      const auto [n, group, out, patch] = index;
      T* const footprint = scratch + footprint_offset_;
      for (std::int64_t in = 0; in < p.input_blocks; ++in) {
        const ConvBlock block = p.block(n, group, in, out, patch);
        p.copy_footprint(block, image, footprint);
        method_.respond(block, footprint, p.filter_of(block, filter), prepared(launch, group, in, out),
                        p.response_of(block, response), scratch);
      }
    });
  }

  // Footprints overlap, so one worker does all the patches of a plane.
  void compute_image(const Launch& launch, const T* filter, const T* response, T* image) const {
    const ConvPlan<T>& p = plan();
    prepare_filter(launch, filter);
    const std::array items{p.batch, p.groups, p.input_blocks};
    for_each_item(launch, p, items, p.patches * p.output_blocks, [&](const auto& index, T* scratch) {
      const auto [n, group, in] = index;
      T* const footprint = scratch + footprint_offset_;
      for (std::int64_t patch = 0; patch < p.patches; ++patch) {
        ConvBlock block;
        for (std::int64_t out = 0; out < p.output_blocks; ++out) {
          block = p.block(n, group, in, out, patch);
          method_.spread(block, p.response_of(block, response), p.filter_of(block, filter),
                         prepared(launch, group, in, out), footprint, scratch);
        }
        if (patch == 0) std::fill_n(p.image_of(block, image).data, block.inputs * p.image_plane, T{0});
        p.add_footprint(block, footprint, image);
      }
    });
  }

  // The patches of all images are cut into slices, each of which sums a partial filter in shared scratch.
  void compute_filter(const Launch& launch, const T* image, const T* response, T* filter) const {
    const ConvPlan<T>& p = plan();
    const std::int64_t steps = p.batch * p.patches;
    const std::array items{slices_, p.groups, p.output_blocks, p.input_blocks};
    for_each_item(launch, p, items, steps / slices_, [&](const auto& index, T* scratch) {
      const auto [slice, group, out, in] = index;
      T* const footprint = scratch + footprint_offset_;
      const std::int64_t first = steps * slice / slices_, last = steps * (slice + 1) / slices_;
      for (std::int64_t step = first; step < last; ++step) {
        const ConvBlock block = p.block(step / p.patches, group, in, out, step % p.patches);
        p.copy_footprint(block, image, footprint);
        method_.correlate(block, footprint, p.response_of(block, response),
                          partial(launch, slice, group).from(block.output, block.input * p.taps), step > first,
                          scratch);
      }
    });
    add_partials(launch, filter);
  }

  Matrix<T> partial(const Launch& launch, std::int64_t slice, std::int64_t group) const {
    const std::int64_t group_size = plan().outputs * plan().inputs * plan().taps;
    return method_.partial_of(reinterpret_cast<T*>(launch.scratch) + slice * filter_size_ + group * group_size);
  }

  void add_partials(const Launch& launch, T* filter) const {
    const ConvPlan<T>& p = plan();
    T* const sums = reinterpret_cast<T*>(launch.scratch);
    const auto add_to_first = [&](std::int64_t first, std::int64_t last, std::byte*) {
      p.tiles.add({sums + filter_size_ + first, filter_size_}, {sums + first, 0}, slices_ - 1, last - first);
    };
    if (slices_ > 1) parallel_ranges(launch.workers, filter_size_, slices_, add_to_first);
    const std::int64_t depth = p.inputs * p.taps;
    const auto write = [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t item = first; item < last; ++item) {
        const ConvBlock block = p.block(0, item / p.output_blocks, 0, item % p.output_blocks, 0);
        const Matrix<T> sum = partial(launch, 0, block.group).from(block.output, 0);
        p.tiles.copy({sum.data, sum.row, sum.column}, p.filter_of(block, filter), block.outputs, depth);
      }
    };
    parallel_ranges(launch.workers, p.groups * p.output_blocks, p.output_step * depth, write);
  }

  Method method_;
  ConvResult result_;
  std::int64_t footprint_offset_, filter_size_, slices_;
};

// Compares rough counts of cycles for each position, input and tap.
bool better_across_channels(const ConvShape& shape, std::int64_t vector_width, ConvResult result) {
  namespace cycles = tuning::conv::cycles;
  const auto vectors_per_element = [&](std::int64_t count) {
    return double(ceil_div(count, vector_width)) / double(count);
  };
  const WindowAxis &y = shape.height, &x = shape.width;
  const auto outputs = double(shape.outputs), positions = double(y.response * x.response);

  const double along_rows = double(x.stride) * vectors_per_element(x.response);
  const double unfolding =
      (x.stride <= 2 ? cycles::unfold_vector * along_rows : cycles::unfold_element) + cycles::unfold_start / positions;
  const auto across_positions = [&](double unfoldings, double multiplying) {
    if (suits_stencils(shape, result)) return outputs * (along_rows + cycles::stencil_start / positions);
    return unfoldings * unfolding + multiplying * outputs * vectors_per_element(y.response * x.response);
  };
  const auto across_outputs = [&](double transposing) {
    const auto depth = double(shape.inputs * y.taps * x.taps);
    return cycles::read_element +
           (cycles::multiply_add + transposing / depth) * double(ceil_div(shape.outputs, vector_width));
  };
  if (result == ConvResult::response) {
    const bool unfolds_in_parts = shape.inputs * y.taps * x.taps > tuning::conv::unfolded_depth;
    return across_outputs(cycles::transpose_out) <
           across_positions(1, unfolds_in_parts ? cycles::respond_in_parts : cycles::respond);
  }
  if (result == ConvResult::filter)
    return across_outputs(cycles::transpose_in) < across_positions(1, cycles::correlate);
  const std::int64_t run = taps_per_run(shape) * shape.inputs;
  const double updating = shape.inputs < vector_width ? cycles::overlapping_update : cycles::update;
  const double across_inputs = (cycles::multiply_add * outputs + updating) * vectors_per_element(run);
  return across_inputs < across_positions(cycles::unfoldings_per_fold, cycles::spread);
}

template <class T>
Kernel typed_kernel(const ConvShape& shape, ConvResult result) {
  const WindowAxis &y = shape.height, &x = shape.width;
  const std::array sizes{shape.batch * shape.groups * shape.inputs * y.image * x.image,  // In ConvResult's order.
                         shape.groups * shape.outputs * shape.inputs * y.taps * x.taps,
                         shape.batch * shape.groups * shape.outputs * y.response * x.response};
  if (std::ranges::min(sizes) == 0) {
    const std::int64_t size = sizes.at(static_cast<std::size_t>(result));
    return {[size](const Launch& launch) { std::fill_n(launch.operand<T>(2), size, T{0}); }};
  }
  const GemmTiles<T> tiles = gemm_tiles<T>();
  if (better_across_channels(shape, tiles.vector_width, result))
    return Convolution<T, AcrossChannels<T>>(shape, tiles, result).kernel();
  return Convolution<T, AcrossPositions<T>>(shape, tiles, result).kernel();
}

}  // namespace

Kernel convolution_kernel(const ConvShape& shape, ConvResult result) {
  return with_float_type(shape.dtype, [&]<class T>(T) { return typed_kernel<T>(shape, result); });
}

}  // namespace tenon::cpu
