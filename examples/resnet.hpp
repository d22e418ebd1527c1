// ResNet-18 without its last layer, with the names that timm and torchvision give its weights.
#pragma once

#include <tenon/tenon.hpp>

namespace resnet {

using namespace tenon;

// A convolution that keeps the size but for its stride, and then batch norm.
struct ConvNorm {
  ConvNorm(const nn::Store& conv_store, const nn::Store& norm_store, int in, int out, int kernel, int stride)
      : conv(conv_store, in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}),
        norm(norm_store, out) {}
  Var operator()(const Var& x, const nn::Mode& mode) const { return norm(conv(x), mode); }

  nn::Conv2d conv;
  nn::BatchNorm norm;
};

// A block that widens also halves the image, so its shortcut needs a convolution too.
struct Block {
  Block(const nn::Store& store, int in, int out)
      : first(store["conv1"], store["bn1"], in, out, 3, in == out ? 1 : 2),
        second(store["conv2"], store["bn2"], out, out, 3, 1) {
    if (in != out) shortcut.emplace(store["downsample"][0], store["downsample"][1], in, out, 1, 2);
  }
  Var operator()(const Var& x, const nn::Mode& mode) const {
    return relu(second(relu(first(x, mode)), mode) + (shortcut ? (*shortcut)(x, mode) : x));
  }

  ConvNorm first, second;
  std::optional<ConvNorm> shortcut;
};

// From [batch, 3, height, width] to [batch, features].
struct Backbone {
  static constexpr int features = 512;

  explicit Backbone(const nn::Store& store) : stem(store["conv1"], store["bn1"], 3, 64, 7, 2) {
    for (int layer = 1, in = 64, out = 64; layer <= 4; ++layer, in = out, out *= 2) {
      const nn::Store part = store["layer" + std::to_string(layer)];
      blocks.emplace_back(part[0], in, out);
      blocks.emplace_back(part[1], out, out);
    }
  }
  Var operator()(const Var& images, const nn::Mode& mode) const {
    Var x = max_pool2d(relu(stem(images, mode)), 3, {.stride = 2, .padding = 1});
    for (const Block& block : blocks) x = block(x, mode);
    return mean(x, {2, 3});
  }

  ConvNorm stem;
  std::vector<Block> blocks;
};

// What timm/resnet18.a1_in1k expects. Its config.json has the figures.
inline constexpr nn::Interpolation bicubic = nn::Interpolation::cubic;
inline vision::Transform normalized() { return vision::normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}); }
inline vision::Transform for_evaluation(int side) {
  return {vision::resize(static_cast<int>(side / 0.95), {.mode = bicubic}), vision::center_crop(side), normalized()};
}
inline vision::Transform for_training(int side) {
  return {vision::random_resized_crop(side, {.scale = {0.4, 1}, .mode = bicubic}), vision::random_horizontal_flip(),
          normalized()};
}

}  // namespace resnet
