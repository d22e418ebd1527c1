// Reproducible inputs, from an integer hash that bench/peers.py repeats exactly.
#pragma once

#include <tenon/tensor.hpp>

#include <cstdint>
#include <vector>

// Uniform in [-1, 1), in row-major order.
inline std::vector<double> noise_values(const tenon::Extents& shape, int seed) {
  std::size_t count = 1;
  for (const auto extent : shape) count *= static_cast<std::size_t>(extent);
  std::vector<double> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::uint32_t hash = static_cast<std::uint32_t>(i) + static_cast<std::uint32_t>(seed) * 0x9E3779B9U;
    hash = (hash ^ (hash >> 16)) * 0x85EBCA6BU;
    hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
    values[i] = (hash ^ (hash >> 16)) / 2147483648.0 - 1;
  }
  return values;
}

// Uniform in [-scale, scale).
inline tenon::Tensor noise(const tenon::Extents& shape, int seed, double scale = 1, tenon::DType dtype = tenon::f32) {
  std::vector<double> values = noise_values(shape, seed);
  for (double& value : values) value *= scale;
  return tenon::Tensor::from(values, shape).astype(dtype);
}

// Uniform in [0, classes).
inline tenon::Tensor labels(const tenon::Extents& shape, std::int64_t classes, int seed) {
  std::vector<std::int64_t> values;
  for (const double value : noise_values(shape, seed))
    values.push_back(static_cast<std::int64_t>((value + 1) / 2 * static_cast<double>(classes)));
  return tenon::Tensor::from(values, shape);
}
