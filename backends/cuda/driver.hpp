// The seam between the back end and NVIDIA's libraries. The plug-in implements it, and so does the tests' emulator.
#pragma once

#include <tenon/dtype.hpp>

#include <array>
#include <functional>
#include <span>
#include <string>

#include "core/function_ref.hpp"
#include "core/gpu.hpp"
#include "ops/kinds.hpp"

namespace tenon::cuda {

using Pointers = std::span<std::byte* const>;

// A compiled kernel. Its one parameter is an array of pointers.
using Entry = std::function<void(unsigned blocks, unsigned threads, Pointers)>;

// A library's work at fixed sizes. The last pointer is to its workspace.
struct Task {
  std::int64_t workspace_bytes;
  std::function<void(Pointers)> run;
};

// C = op(A) op(B), or C plus that, as cuBLAS has it: in column-major order.
struct Gemm {
  struct Matrix {
    bool transposed;
    std::int64_t leading, stride;  // From one column to the next, and from one matrix of the batch to the next.
  };
  DType dtype;
  bool tf32, accumulates;
  std::int64_t m, n, k, batches;
  Matrix a, b, c;
};

// Dense NCHW tensors, none of them empty.
struct Convolution {
  DType dtype;
  bool tf32;
  ConvResult result;
  std::array<int, 4> image, filter, response;
  std::array<int, 2> stride, padding, dilation;
  int groups;
};

// All work goes in order to one stream. The caller lets one thread at a time use what is declared here.
class Driver : public Gpu {
 public:
  virtual std::vector<Entry> compile(const std::string& source, const std::vector<std::string>& names) = 0;

  // Pointers: A, B, C.
  virtual Task gemm(const Gemm& gemm) = 0;
  // Pointers: image, filter, response.
  virtual Task convolution(const Convolution& convolution) = 0;
  // Pointers: in, out. These two take f32, f64 and i64. The scan is an inclusive sum or product along each row.
  virtual Task scan(DType dtype, Combine combine, std::int64_t rows, std::int64_t length) = 0;
  virtual Task reduce(DType dtype, Combine combine, std::int64_t count) = 0;
  // Pointers: keys, values, sorted keys, sorted values, all of 64 bits. Stable, on the keys' low `bits`.
  virtual Task sort_pairs(std::int64_t count, int bits) = 0;

  // A copy to the host waits for the stream; one from the host has read its source when it returns.
  virtual void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) = 0;
  virtual void clear(std::byte* to, std::int64_t bytes) = 0;

  // Captures the work as a graph. Nothing in it may wait, touch the host's memory, compile or run for the first time.
  virtual std::function<void()> record(FunctionRef<void()> work) = 0;
  // Between two events on the stream.
  virtual double seconds(FunctionRef<void()> work) = 0;
};

}  // namespace tenon::cuda
