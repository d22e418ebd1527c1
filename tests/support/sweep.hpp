// Points over the whole range of a float type.
#pragma once

#include <tenon/tensor.hpp>

#include <cmath>
#include <limits>

namespace tenon::testing {

// Both signs of zero, a denormal, numbers at every size, the largest, infinity and NaN. They lie closest together
// near 1, and where exp overflows and underflows.
inline std::vector<double> magnitudes_over_the_range(DType dtype, int stride) {
  const double least = dtype == f32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  const double most = dtype == f32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  std::vector<double> sizes{0, least / 4, least, 1, most, INFINITY, NAN};
  for (int i = stride; i < 256; i += stride) sizes.push_back(std::exp(std::log(most) * (i - 127.3) / 129));
  for (int i = 1; i < 160; i += stride) sizes.push_back(i * 0.2513);
  for (int i = -16; i < 16; i += stride) sizes.push_back(std::log(most) + i * 0.1257);
  std::vector<double> both;
  for (const double size : sizes) both.insert(both.end(), {size, -size});
  return both;
}

// Two vectors, which pair each of many such points with each of fewer.
inline Tensors pairs_over_the_range(DType dtype) {
  std::vector<double> firsts, seconds;
  for (const double second : magnitudes_over_the_range(dtype, 31))
    for (const double first : magnitudes_over_the_range(dtype, 1)) {
      firsts.push_back(first);
      seconds.push_back(second);
    }
  const Extents shape{std::ssize(firsts)};
  return {Tensor::from(firsts, shape).astype(dtype), Tensor::from(seconds, shape).astype(dtype)};
}

}  // namespace tenon::testing
