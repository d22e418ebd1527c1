// Times a device copy or cuDNN's softmax of an f32 matrix, as workloads.cpp times Tenon, and prints the same line.
// usage: gpu_baselines copy|cudnn ROWS COLUMNS
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/noise.hpp"

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

std::function<void()> softmax_of(const void* x, void* y, int rows, int columns) {
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t matrix = nullptr;
  check(cudnnCreate(&handle));
  check(cudnnCreateTensorDescriptor(&matrix));
  check(cudnnSetTensor4dDescriptor(matrix, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, rows, columns, 1, 1));
  return [=] {
    const float one = 1, zero = 0;
    check(cudnnSoftmaxForward(handle, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &one, matrix, x, &zero,
                              matrix, y));
  };
}

double median_microseconds(const std::function<void()>& work) {
  std::vector<double> times(500);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    check(cudaDeviceSynchronize());
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || (words[0] != "copy" && words[0] != "cudnn"))
    throw std::runtime_error("usage: gpu_baselines copy|cudnn ROWS COLUMNS");
  const int rows = std::stoi(words[1]), columns = std::stoi(words[2]);
  const tenon::Tensor values = noise({rows, columns}, 1, 4);
  const std::size_t bytes = values.data<float>().size_bytes();
  void *x = nullptr, *y = nullptr;
  check(cudaMalloc(&x, bytes));
  check(cudaMalloc(&y, bytes));
  check(cudaMemcpy(x, values.data<float>().data(), bytes, cudaMemcpyHostToDevice));
  const std::function<void()> copy = [&] { check(cudaMemcpyAsync(y, x, bytes, cudaMemcpyDeviceToDevice)); };
  const double time = median_microseconds(words[0] == "copy" ? copy : softmax_of(x, y, rows, columns));
  std::printf("%s %.1f nan nan nan\n", words[0].c_str(), time);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_baselines: %s\n", error.what());
  return 1;
}
