// GPU kernels compile this file too, with only what backends/cuda/device/library.cuh has of the standard library.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

namespace tenon {

// A cast that is defined for every value: to an integer it saturates, and NaN gives 0.
template <class To, class From>
constexpr To convert(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::same_as<To, bool>) {
    return value != From{};
  } else if constexpr (std::floating_point<To> || std::same_as<From, bool> || std::same_as<To, From>) {
    return static_cast<To>(value);
  } else {
    using Wide = std::conditional_t<std::floating_point<From>, From, std::int64_t>;
    const Wide wide = value;
    if (wide >= static_cast<Wide>(Limits::max())) return Limits::max();
    if (wide > static_cast<Wide>(Limits::min())) return static_cast<To>(wide);
    return wide <= static_cast<Wide>(Limits::min()) ? Limits::min() : To{};
  }
}

}  // namespace tenon
