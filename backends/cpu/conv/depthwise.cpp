// Convolution in which each channel has a window of its own, with vectors that run across the channels.
//
// A worker transposes a patch of one vector of channels into pixels. A window is then one multiply-add of whole vectors
// for each tap, however short the rows are and whatever the stride, which is where across_positions.cpp wastes most.
// It computes a response, or at a stride of 1 the image's gradient (see `ConvPass`).
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/pixel_windows.hpp"
#include "backends/cpu/conv/pixels.hpp"

namespace tenon::cpu {
namespace {

template <class T>
struct DepthwisePlan {
  DepthwisePlan(const ConvShape& shape, ConvResult result)
      : pass(ConvPass::for_result(shape, result)),
        channels{pass.groups, gemm_tiles<T>().vector_width},
        patches(Patches::of(pass.batch, pass.height.response, pass.width.response, most_positions(), 1, 1)),
        in{patches.images.step, reach(pass.height, patches.rows.step), footprint_columns(), channels.step},
        out{patches.images.step, patches.rows.step, patches.columns.step, channels.step} {}

  static bool applies(const ConvShape& shape, ConvResult result) {
    const auto is_compact = [](const WindowAxis& axis) {
      return std::max(reach(axis, 2), axis.padding) <= tuning::depthwise::longest_span;
    };
    return shape.inputs == 1 && shape.outputs == 1 && is_compact(shape.height) && is_compact(shape.width) &&
           (result == ConvResult::response || (result == ConvResult::image && !is_strided(shape)));
  }

  double cycles() const {
    namespace tuned = tuning::depthwise;
    const double pixels = double(in.rows * in.columns * patches.in_plane());
    const double loaded =
        pixels * double(pass.image_plane()) /
        std::max(double(reach(pass.height, pass.height.response)) * double(reach(pass.width, pass.width.response)),
                 double(pass.image_plane()));
    const double each_plane =
        double(patches.in_plane()) * tuned::patch_start + loaded * tuned::transpose + (pixels - loaded) * tuned::clear +
        double(pass.response_plane()) * (double(pass.taps()) * tuned::multiply_add + tuned::transpose);
    return double(pass.batch * channels.count) * each_plane;
  }

  ConvPass pass;
  Cut channels;
  Patches patches;
  PixelLayout in, out;

 private:
  std::int64_t most_positions() const {
    return tuning::depthwise::patch_bytes / bytes_of<T>(channels.step * (pass.height.stride * pass.width.stride + 1));
  }

  // Rows that are nearly whole are completed, since they then make one run.
  std::int64_t footprint_columns() const {
    const std::int64_t needed = reach(pass.width, patches.columns.step);
    return patches.columns.count == 1 ? std::max(needed, pass.width.padding + pass.width.image) : needed;
  }
};

// A worker's scratch holds the weights of one vector of channels, the footprint, the sums, and then the epilogue's own.
template <class T>
class Weighing : DepthwisePlan<T> {
 public:
  Weighing(const DepthwisePlan<T>& p, GemmEpilogue epilogue)
      : DepthwisePlan<T>(p),
        epilogue_(std::move(epilogue)),
        cycles_(p.cycles()),
        transposes_(transposes<T>()),
        weigh_(pixel_weigher<T>()),
        in_mover_(p.in, p.pass.groups, p.pass.height.image, p.pass.width.image),
        out_mover_(p.out, p.pass.groups, p.pass.height.response, p.pass.width.response),
        windows_(p.in.offsets(p.out.rows, p.pass.height.stride, p.out.columns, p.pass.width.stride)),
        taps_(all_sums(multiples(p.pass.height.taps, p.pass.height.dilation * p.in.row),
                       multiples(p.pass.width.taps, p.pass.width.dilation * p.in.pitch))),
        weight_places_(multiples(p.pass.taps(), p.channels.step)),
        own_bytes_(
            round_up(bytes_of<T>(p.pass.taps() * p.channels.step + p.in.size() + p.out.size()), buffer_alignment)) {
    if (p.pass.reversed) std::ranges::reverse(weight_places_);
  }

  Kernel kernel() && {
    const std::int64_t bytes = own_bytes_ + epilogue_.worker_scratch_bytes;
    return {std::move(*this), 0, bytes};
  }

  void operator()(const Launch& launch) const {
    const std::int64_t count = this->patches.count();
    const auto compute_items = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t item = first; item < last; ++item)
        compute(launch, this->patches[item % count], this->channels[item / count], scratch);
    };
    share_items(launch, this->channels.count * count, cycles_, compute_items);
  }

 private:
  void compute(const Launch& launch, const Patch& patch, Interval block, std::byte* scratch) const {
    const ConvPass& pass = this->pass;
    T* const weights = reinterpret_cast<T*>(scratch);
    T* const pixels = weights + pass.taps() * this->channels.step;
    T* const sums = pixels + this->in.size();
    transposes_.to_pixels({block.size(), pass.taps(), pass.taps(), weight_places_.data()},
                          launch.operand<T>(pass.filter_operand()) + block.first * pass.taps(), weights);
    Patch footprint = footprint_of(patch, pass.height, pass.width);
    if (this->patches.columns.count == 1) footprint.columns.end = footprint.columns.first + this->in.columns;
    in_mover_.load(launch.operand<T>(pass.image_operand()), footprint, block, pixels);

    const std::int64_t count = patch.images.size() * patch.rows.size() * patch.columns.size();
    weigh_({count, pass.taps(), windows_.data(), taps_.data(), pixels, weights, sums});
    out_mover_.store(sums, patch.rows.first, patch.columns.first, patch, block, launch.operand<T>(2));
    for (std::int64_t image = patch.images.first; image < patch.images.end && epilogue_.run; ++image)
      finish(epilogue_, launch, image, block, patch.rows, patch.columns, pass.width.response, scratch + own_bytes_);
  }

  GemmEpilogue epilogue_;
  double cycles_;
  Transposes<T> transposes_;
  PixelWeigher<T> weigh_;
  PixelMover<T> in_mover_, out_mover_;
  Extents windows_, taps_, weight_places_;  // Offsets among the pixels, and among the weights.
  std::int64_t own_bytes_;
};

}  // namespace

template <class T>
double Depthwise<T>::cycles(const ConvShape& shape, ConvResult result) {
  return DepthwisePlan<T>::applies(shape, result) ? DepthwisePlan<T>(shape, result).cycles() : does_not_apply;
}

template <class T>
Kernel Depthwise<T>::kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue) {
  return Weighing<T>(DepthwisePlan<T>(shape, result), std::move(epilogue)).kernel();
}

template struct Depthwise<float>;
template struct Depthwise<double>;

}  // namespace tenon::cpu
