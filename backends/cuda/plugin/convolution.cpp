// The algorithms are fixed, and not searched for: those that only multiply and add, and repeat from run to run,
// wherever cuDNN has them.
#include "backends/cuda/plugin/handles.hpp"

namespace tenon::cuda {
namespace {

constexpr std::size_t most_workspace = std::size_t{1} << 29U;

struct Descriptors {
  explicit Descriptors(const Convolution& c)
      : type(c.dtype == f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE),
        image(tensor(c.image)),
        response(tensor(c.response)) {
    filter = owned(cudnnDestroyFilterDescriptor, [](auto* made) { CHECKED(cudnnCreateFilterDescriptor, made); });
    CHECKED(cudnnSetFilter4dDescriptor, filter.get(), type, CUDNN_TENSOR_NCHW, c.filter[0], c.filter[1], c.filter[2],
            c.filter[3]);
    window =
        owned(cudnnDestroyConvolutionDescriptor, [](auto* made) { CHECKED(cudnnCreateConvolutionDescriptor, made); });
    CHECKED(cudnnSetConvolution2dDescriptor, window.get(), c.padding[0], c.padding[1], c.stride[0], c.stride[1],
            c.dilation[0], c.dilation[1], CUDNN_CROSS_CORRELATION, type);
    CHECKED(cudnnSetConvolutionGroupCount, window.get(), c.groups);
    // cuDNN's default is TF32.
    CHECKED(cudnnSetConvolutionMathType, window.get(), c.tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH);
  }

  std::shared_ptr<cudnnTensorStruct> tensor(const std::array<int, 4>& shape) const {
    auto made = owned(cudnnDestroyTensorDescriptor, [](auto* handle) { CHECKED(cudnnCreateTensorDescriptor, handle); });
    CHECKED(cudnnSetTensor4dDescriptor, made.get(), CUDNN_TENSOR_NCHW, type, shape[0], shape[1], shape[2], shape[3]);
    return made;
  }

  // Scales are in the tensors' dtype.
  const void* scale(std::size_t value) const {
    static constexpr std::array<float, 2> floats{0, 1};
    static constexpr std::array<double, 2> doubles{0, 1};
    return type == CUDNN_DATA_FLOAT ? static_cast<const void*>(&floats[value]) : &doubles[value];
  }

  cudnnDataType_t type;
  std::shared_ptr<cudnnTensorStruct> image, response;
  std::shared_ptr<cudnnFilterStruct> filter;
  std::shared_ptr<cudnnConvolutionStruct> window;
};

// The three functions have one form: two operands, the window, an algorithm, a workspace and the result.
template <class Algorithm>
Task task_for(cudnnHandle_t cudnn, const Descriptors& all, auto* a, auto* b, auto* result,
              std::array<std::size_t, 3> pointers, Algorithm preferred, Algorithm fallback, auto workspace_for,
              auto compute) {
  std::size_t bytes = 0;
  const auto ask = [&](Algorithm algorithm) {
    return workspace_for(cudnn, a, b, all.window.get(), result, algorithm, &bytes);
  };
  const Algorithm chosen = ask(preferred) == CUDNN_STATUS_SUCCESS && bytes <= most_workspace ? preferred : fallback;
  check(ask(chosen), "planning a convolution");
  return {static_cast<std::int64_t>(bytes), [=](Pointers p) {
            check(compute(cudnn, all.scale(1), a, p[pointers[0]], b, p[pointers[1]], all.window.get(), chosen, p[3],
                          bytes, all.scale(0), result, p[pointers[2]]),
                  "a convolution");
          }};
}

}  // namespace

Task cudnn_convolution(cudnnHandle_t cudnn, const Convolution& convolution) {
  const Descriptors all(convolution);
  if (convolution.result == ConvResult::response)
    return task_for(cudnn, all, all.image.get(), all.filter.get(), all.response.get(), {0, 1, 2},
                    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
                    cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward);
  if (convolution.result == ConvResult::image)
    return task_for(cudnn, all, all.filter.get(), all.response.get(), all.image.get(), {1, 2, 0},
                    CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, CUDNN_CONVOLUTION_BWD_DATA_ALGO_0,
                    cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData);
  return task_for(cudnn, all, all.image.get(), all.response.get(), all.filter.get(), {0, 2, 1},
                  CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0,
                  cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter);
}

}  // namespace tenon::cuda
