// Picks a convolution's method. A convolution relates three arrays, and any one is computed from the other two:
//
//     response    from the image and the filter       the forward pass
//     image       from the filter and the response    the gradient for the image
//     filter      from the image and the response     the gradient for the filter
//
// Every method reads and writes the arrays as they lie, and rearranges only a patch at a time, in cache.
#include "backends/cpu/conv/convolution.hpp"

#include <array>
#include <atomic>
#include <cmath>

#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/patches.hpp"

namespace tenon::cpu {
namespace {

// To a pointwise convolution a plane is one long row, and its positions keep their numbers.
ConvShape flattened(ConvShape shape) {
  if (!is_pointwise(shape)) return shape;
  const std::int64_t plane = shape.height.image * shape.width.image;
  shape.height = {1, 1, 1}, shape.width = {plane, 1, plane};
  return shape;
}

// A pointwise convolution is the filter times each image, as matrices.
template <class T>
double matmul_cycles(const ConvShape& shape, ConvResult result) {
  namespace tuned = tuning::pointwise;
  if (!is_pointwise(shape) || result == ConvResult::filter) return does_not_apply;
  const ConvPass pass = ConvPass::for_result(shape, result);
  const auto vectors = double(ceil_div(pass.response_plane(), gemm_tiles<T>().vector_width));
  const auto inputs = double(pass.inputs), outputs = double(pass.outputs);
  const double each_vector = inputs * tuned::pack + outputs * tuned::store;
  return double(pass.batch * pass.groups) *
         (tuned::matrix_start + vectors * each_vector +
          (vectors + tuned::vectors_for_filter) * inputs * outputs * tuned::multiply_add);
}

Kernel matmul_kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue) {
  const ConvPass pass = ConvPass::for_result(shape, result);
  const std::int64_t plane = pass.response_plane(), groups = pass.groups, outputs = pass.outputs;
  const auto planes = [&](std::int64_t channels) {
    return MatrixStrides{plane, 1, {groups * channels * plane, channels * plane}};
  };
  const MatrixStrides filter{pass.filter_output(), pass.filter_input(), {0, pass.filter_group()}};
  const bool has_epilogue = bool(epilogue.run);
  if (has_epilogue && groups > 1) {
    epilogue.run = [=, run = std::move(epilogue.run)](const Launch& launch, const GemmBlock& b, std::byte* scratch) {
      run(launch, {b.batch / groups, b.batch % groups * outputs + b.first_row, b.rows, b.first_column, b.columns},
          scratch);
    };
  }
  Kernel kernel = gemm_kernel(
      {pass.dtype, outputs, plane, pass.inputs, filter, planes(pass.inputs), planes(outputs), {pass.batch, groups}},
      std::move(epilogue));
  if (pass.reversed) return kernel;
  kernel.run = [has_epilogue, run = std::move(kernel.run)](Launch launch) {
    const std::array filter_first{launch.operands[1], launch.operands[0], launch.operands[2],
                                  has_epilogue ? launch.operands[3] : nullptr};
    launch.operands = filter_first.data();
    run(launch);
  };
  return kernel;
}

// Adds each term of one plane of the image's gradient, and no others.
template <class T>
void spread_plainly(const ConvShape& shape, std::int64_t plane, const T* filter, const T* response, T* image) {
  const WindowAxis &y = shape.height, &x = shape.width;
  const std::int64_t group = plane / shape.inputs, taps = y.taps * x.taps;
  image += plane * y.image * x.image;
  std::fill_n(image, y.image * x.image, T{0});
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const std::int64_t top = tap / x.taps * y.dilation - y.padding, left = tap % x.taps * x.dilation - x.padding;
    const Interval rows = landing_in({0, y.image}, top, y.stride, y.response);
    const Interval columns = landing_in({0, x.image}, left, x.stride, x.response);
    for (std::int64_t output = 0; output < shape.outputs; ++output) {
      const T weight =
          filter[((group % shape.groups * shape.outputs + output) * shape.inputs + plane % shape.inputs) * taps + tap];
      const T* const from = response + (group * shape.outputs + output) * y.response * x.response;
      for (std::int64_t i = rows.first; i < rows.end; ++i) {
        for (std::int64_t j = columns.first; j < columns.end; ++j)
          image[(top + i * y.stride) * x.image + left + j * x.stride] += weight * from[i * x.response + j];
      }
    }
  }
}

// Most methods compute the image's gradient as if there were zeros around the response. A weight that is not finite
// would turn those into NaN, in pixels that it never meets. Such a filter is spread plainly.
template <class T>
Kernel minding_weights(Kernel kernel, const ConvShape& shape, GemmEpilogue epilogue) {
  kernel.run = [shape, dots = gemm_tiles<T>().dots, epilogue = std::move(epilogue),
                run = std::move(kernel.run)](const Launch& launch) {
    const T* const filter = launch.operand<T>(0);
    const ConvPass pass{shape};
    std::atomic<bool> is_finite = true;
    const std::int64_t weights = pass.groups * pass.filter_group(), step = tuning::weights_checked_at_once;
    parallel_for(launch.workers, ceil_div(weights, step), [&](std::int64_t i, std::byte*) {
      T squares{};
      dots({1, std::min(step, weights - i * step), filter + i * step, filter + i * step, 0, &squares, 1, false});
      if (!std::isfinite(squares)) is_finite = false;
    });
    if (is_finite) return run(launch);

    const std::int64_t channels = shape.groups * shape.inputs;
    const auto spread = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t plane = first; plane < last; ++plane) {
        spread_plainly(shape, plane, filter, launch.operand<const T>(1), launch.operand<T>(2));
        if (epilogue.run) epilogue.run(launch, {plane / channels, plane % channels, 1, 0, pass.image_plane()}, scratch);
      }
    };
    parallel_ranges(launch.workers, shape.batch * channels, pass.outputs * pass.taps() * pass.response_plane(), spread);
  };
  return kernel;
}

// Empty sums are a product of no depth.
Kernel zeros_kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue) {
  const ConvPass pass = ConvPass::for_result(shape, result);
  const bool is_filter = result == ConvResult::filter;
  const std::int64_t rows = pass.groups * pass.outputs,
                     columns = is_filter ? pass.filter_output() : pass.response_plane();
  const MatrixStrides dense{columns, 1, {rows * columns}};
  return gemm_kernel({pass.dtype, rows, columns, 0, dense, dense, dense, {is_filter ? 1 : pass.batch}},
                     std::move(epilogue));
}

}  // namespace

double cycles_by(ConvMethod method, const ConvShape& shape, ConvResult result) {
  return with_float_type(shape.dtype, [&]<class T>(T) {
    if (method == ConvMethod::matmul) return matmul_cycles<T>(shape, result);
    if (method == ConvMethod::across_positions) return AcrossPositions<T>::cycles(flattened(shape), result);
    if (method == ConvMethod::depthwise) return Depthwise<T>::cycles(flattened(shape), result);
    return AcrossChannels<T>::cycles(flattened(shape), result, method == ConvMethod::winograd);
  });
}

Kernel convolution_kernel_by(ConvMethod method, const ConvShape& shape, ConvResult result, GemmEpilogue epilogue) {
  if (method == ConvMethod::matmul) return matmul_kernel(shape, result, std::move(epilogue));
  return with_float_type(shape.dtype, [&]<class T>(T) {
    Kernel kernel = method == ConvMethod::across_positions
                        ? AcrossPositions<T>::kernel(flattened(shape), result, epilogue)
                    : method == ConvMethod::depthwise
                        ? Depthwise<T>::kernel(flattened(shape), result, epilogue)
                        : AcrossChannels<T>::kernel(flattened(shape), result, method == ConvMethod::winograd, epilogue);
    const bool spreads = method == ConvMethod::across_channels && is_strided(shape);
    if (result != ConvResult::image || is_pointwise(shape) || spreads) return kernel;
    return minding_weights<T>(std::move(kernel), shape, std::move(epilogue));
  });
}

Kernel convolution_kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue) {
  const WindowAxis &y = shape.height, &x = shape.width;
  if (std::min({shape.batch, shape.groups, shape.inputs, shape.outputs, y.image, y.taps, y.response, x.image, x.taps,
                x.response}) == 0)
    return zeros_kernel(shape, result, std::move(epilogue));
  ConvMethod best = ConvMethod::across_positions;
  double fewest = cycles_by(best, shape, result);
  for (const ConvMethod method :
       {ConvMethod::matmul, ConvMethod::across_channels, ConvMethod::winograd, ConvMethod::depthwise}) {
    if (const double cycles = cycles_by(method, shape, result); cycles < fewest) best = method, fewest = cycles;
  }
  return convolution_kernel_by(best, shape, result, std::move(epilogue));
}

}  // namespace tenon::cpu
