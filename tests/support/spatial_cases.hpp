// Convolutions, pools and resizing with all their options. nn/spatial_fixtures.py has the same cases in PyTorch.
#pragma once

#include <tenon/tenon.hpp>

#include <array>
#include <span>

namespace tenon::testing {

struct SpatialCase {
  const char* name;
  int axes;
  Var (*run)(const Var& x, const Var& w);
};

inline std::span<const SpatialCase> spatial_cases() {
  using enum nn::Interpolation;
#define CASE(name, axes, ...)                                                            \
  SpatialCase {                                                                          \
    #name, axes, [](const Var& x, [[maybe_unused]] const Var& w) { return __VA_ARGS__; } \
  }
  static constexpr std::array cases{
      CASE(causal_conv, 1, conv1d(x, w, {.padding = 4, .dilation = 2, .padding_after = 0})),
      CASE(same_conv, 2, conv2d(x, w, {.same = true})),
      CASE(strided_same_conv, 2, conv2d(x, w, {.stride = 2, .same = true})),
      CASE(reflected_conv, 2, conv2d(x, w, {.padding = 1, .padding_mode = nn::PadMode::reflect})),
      CASE(conv3d, 3, conv3d(x, w, {.stride = {2, 1, 1}, .padding = {1, 0, 1}, .dilation = {2, 1, 1}, .groups = 2})),
      CASE(conv3d_along_depth, 3, conv3d(x, w[{ellipsis, Slice{0, 1}, Slice{0, 1}}], {.groups = 2})),
      CASE(transposed1d, 1, conv_transpose1d(x, w, {.stride = 2, .padding = 1, .output_padding = 1})),
      CASE(transposed_same, 1, conv_transpose1d(x, w, {.stride = 2, .same = true})),
      CASE(transposed2d, 2,
           conv_transpose2d(x, w, {.stride = {1, 3}, .padding = {0, 1}, .dilation = {2, 1}, .output_padding = {1, 2}})),
      CASE(transposed3d, 3,
           conv_transpose3d(x, w, {.stride = 2, .padding = 1, .groups = 2, .output_padding = {1, 0, 1}})),
      CASE(max_pool1d, 1, max_pool1d(x, 3, {.stride = 2, .ceil_mode = true})),
      CASE(dilated_max_pool, 2, max_pool2d(x, {2, 3}, {.stride = 2, .padding = 1, .dilation = 2, .ceil_mode = true})),
      CASE(widely_padded_max_pool, 2, max_pool2d(x, 3, {.padding = 2})),
      CASE(max_pool3d, 3, max_pool3d(x, {3, 2, 2}, {.stride = 2, .padding = 1})),
      CASE(max_pool3d_indices, 3, max_pool3d_with_indices(x, 2, {.ceil_mode = true}).indices),
      CASE(dilated_indices, 2,
           max_pool2d_with_indices(round(x), 3, {.stride = 1, .padding = 1, .dilation = 2}).indices),
      CASE(avg_pool1d, 1, avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true})),
      CASE(avg_pool2d, 2, avg_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false})),
      CASE(avg_pool3d, 3, avg_pool3d(x, {3, 2, 2}, {.stride = 2, .padding = 1})),
      CASE(adaptive_avg_pool, 2, nn::adaptive_avg_pool(x, {3, 4})),
      CASE(tiled_avg_pool, 2, nn::adaptive_avg_pool(x, {1, 3})),
      CASE(adaptive_max_pool, 3, nn::adaptive_max_pool(x, {3, 1, 7})),
      CASE(nearest, 2, nn::resize(x, {2 * x.dim(2), 4})),
      CASE(nearest_exact, 1, nn::resize(x, {5}, {.mode = nearest_exact})),
      CASE(trilinear, 3, nn::resize(x, {3, 4, 2}, {.mode = linear})),
      CASE(aligned_linear, 2, nn::resize(x, {1, x.dim(3) + 3}, {.mode = linear, .align_corners = true})),
      CASE(cubic, 2, nn::resize(x, {7, 4}, {.mode = cubic})),
      CASE(antialiased_linear, 2, nn::resize(x, {2, 8}, {.mode = linear, .antialias = true})),
      CASE(antialiased_cubic, 2, nn::resize(x, {3, x.dim(3) / 3}, {.mode = cubic, .antialias = true})),
  };
#undef CASE
  return cases;
}

}  // namespace tenon::testing
