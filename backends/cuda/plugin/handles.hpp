// Checked calls, and owners for what the libraries create.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <fmt/core.h>
#include <tenon/error.hpp>

#include <memory>

#include "backends/cuda/driver.hpp"

namespace tenon::cuda {

inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // CUB would take it for an error of its own.
  if (status == cudaErrorMemoryAllocation) throw LimitError(fmt::format("{} ran out of the GPU's memory", what));
  throw DeviceError(fmt::format("{} failed: {}", what, cudaGetErrorString(status)));
}
inline void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) check(cudaErrorMemoryAllocation, what);
  if (status != CUBLAS_STATUS_SUCCESS)
    throw DeviceError(fmt::format("{} failed: {}", what, cublasGetStatusString(status)));
}
inline void check(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw DeviceError(fmt::format("{} failed: {}", what, cudnnGetErrorString(status)));
}
#define CHECKED(function, ...) ::tenon::cuda::check(function(__VA_ARGS__), #function)

// Destroying can fail only once the process is ending or the GPU is lost, when there is nobody to tell.
template <class Handle, class Status>
std::shared_ptr<std::remove_pointer_t<Handle>> owned(Status (*destroy)(Handle), const auto& create) {
  Handle handle = nullptr;
  create(&handle);
  if (handle == nullptr) return {};
  return {handle, destroy};
}

Task cudnn_convolution(cudnnHandle_t cudnn, const Convolution& convolution);

}  // namespace tenon::cuda
