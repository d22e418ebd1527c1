// CUB's algorithms, as Driver describes them. With no workspace, each only says how many bytes of it it needs.
#pragma once

#include <cuda_runtime_api.h>
#include <tenon/dtype.hpp>

#include "ops/kinds.hpp"

namespace tenon::cuda {

struct CubCall {
  void* workspace;
  std::size_t& workspace_bytes;
  cudaStream_t stream;
};

cudaError_t cub_scan(const CubCall& call, DType dtype, Combine combine, const void* in, void* out, std::int64_t rows,
                     std::int64_t length);
cudaError_t cub_reduce(const CubCall& call, DType dtype, Combine combine, const void* in, void* out,
                       std::int64_t count);
cudaError_t cub_sort_pairs(const CubCall& call, const void* keys, const void* values, void* sorted_keys,
                           void* sorted_values, std::int64_t count, int bits);

}  // namespace tenon::cuda
