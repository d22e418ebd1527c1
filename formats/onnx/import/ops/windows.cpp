// Convolutions and pools.
#include <tenon/nn.hpp>

#include "formats/onnx/import/translations.hpp"
#include "ops/composites/normalisation.hpp"

namespace tenon::onnx {
namespace {

Pair pair_of(const Call& call, std::string_view name, std::int64_t fallback) {
  const Extents entries = call.integers(name, Extents(2, fallback));
  if (entries.size() != 2 && part_of(entries, 0, 2) != part_of(entries, 2)) refuse("its {} are not symmetric", name);
  return {static_cast<int>(entries.at(0)), static_cast<int>(entries.at(1))};
}

Var convolution(const Call& call) {
  const Var result = conv2d(call.of_rank(0, 4), call[1],
                            {.stride = pair_of(call, "strides", 1),
                             .padding = pair_of(call, "pads", 0),
                             .dilation = pair_of(call, "dilations", 1),
                             .groups = static_cast<int>(call.count("group", 1))});
  return call.has(2) ? result + along_channels(call[2], result) : result;
}

Var max_pool(const Call& call) {
  if (call.flag("ceil_mode") || call.integers("dilations", Extents{1, 1}) != Extents{1, 1})
    refuse("it has ceil mode or dilation");
  return max_pool2d(call.of_rank(0, 4), pair_of(call, "kernel_shape", 1),
                    {.stride = pair_of(call, "strides", 1), .padding = pair_of(call, "pads", 0)});
}

}  // namespace

Translations window_ops() {
  return {
      {"Conv", convolution, "auto_pad=NOTSET dilations group kernel_shape pads strides"},
      {"MaxPool", max_pool, "auto_pad=NOTSET ceil_mode dilations kernel_shape pads storage_order strides"},
      {"GlobalAveragePool", [](const Call& call) { return mean(call[0], axis_range(2, call[0].rank()), keepdims); }},
  };
}

}  // namespace tenon::onnx
