#include <tenon/vision.hpp>

#include <algorithm>

#include "core/array.hpp"
#include "core/float_mode.hpp"
#include "formats/errors.hpp"
#include "learning/vision/chance.hpp"
#include "learning/vision/checks.hpp"
#include "learning/vision/pixels.hpp"

namespace tenon::vision {
namespace {

using io::fail;

constexpr int height_axis = 1, width_axis = 2;

std::int64_t height_of(const Tensor& image) { return image.shape()[height_axis]; }
std::int64_t width_of(const Tensor& image) { return image.shape()[width_axis]; }

// `change` is given a sound image, on the CPU.
Transform built_in(const char* name, std::function<Tensor(const Tensor&, Chance)> change) {
  return Transform([name, change = std::move(change)](const Tensor& image, std::uint64_t seed) {
    const TrapsOff traps_off;
    require_image(name, image);
    return change(image.to(Device::cpu()), Chance(seed));
  });
}

void require_size(const char* name, Pair size) {
  if (size.height < 1 || size.width < 1)
    fail<ShapeError>("{}: the size must be positive, but is {} by {}", name, size.height, size.width);
}

void require_range(const char* what, std::pair<double, double> range) {
  const TrapsOff traps_off;
  if (!(range.first > 0 && range.first <= range.second && std::isfinite(range.second)))
    fail<Error>("random_resized_crop: the {} must be two positive numbers in order, but is {} to {}", what, range.first,
                range.second);
}

// Halves go to the even side, as in torchvision.
std::int64_t rounded(double value) { return std::llrint(value); }

struct Box {
  std::int64_t top, left, height, width;
};

// A view of what lies in both.
Tensor part_of(const Tensor& image, const Box& box) {
  const auto cut = [](const Tensor& whole, int axis, std::int64_t start, std::int64_t count) {
    return whole.slice(axis, std::max<std::int64_t>(start, 0), std::max<std::int64_t>(start + count, 0));
  };
  return cut(cut(image, height_axis, box.top, box.height), width_axis, box.left, box.width);
}

// With zeros where the box reaches beyond the image.
Tensor cropped(const Tensor& image, const Box& box) {
  Tensor result = Tensor::zeros({image.shape()[0], box.height, box.width}, image.dtype());
  copy_elements(part_of(result, {-box.top, -box.left, height_of(image), width_of(image)}), part_of(image, box));
  return result;
}

Tensor resized(const Tensor& image, std::int64_t height, std::int64_t width, nn::Interpolation mode) {
  return height == height_of(image) && width == width_of(image) ? as_dense(image)
                                                                : resampled(image, height, width, mode);
}

// Draws an area and a ratio until a box of them fits. Failing that, it is the middle, as large as the ratios allow.
Box random_box(const Tensor& image, const RandomResizedCropOptions& options, Chance chance) {
  constexpr int attempts = 10;
  const auto height = static_cast<double>(height_of(image)), width = static_cast<double>(width_of(image));
  const auto [narrowest, widest] = options.ratio;
  for (int i = 0; i < attempts; ++i) {
    const double area = height * width * chance.between(options.scale.first, options.scale.second);
    const double ratio = std::exp(chance.between(std::log(narrowest), std::log(widest)));
    const std::int64_t h = rounded(std::sqrt(area / ratio)), w = rounded(std::sqrt(area * ratio));
    if (h > 0 && w > 0 && h <= height_of(image) && w <= width_of(image))
      return {chance.up_to(height_of(image) - h), chance.up_to(width_of(image) - w), h, w};
  }
  const std::int64_t h = rounded(std::clamp(width / narrowest, 1.0, height));
  const std::int64_t w = rounded(std::clamp(height * widest, 1.0, width));
  return {(height_of(image) - h) / 2, (width_of(image) - w) / 2, h, w};
}

Transform random_flip(const char* name, int axis, double probability) {
  const TrapsOff traps_off;
  if (!(probability >= 0 && probability <= 1))
    fail<Error>("{}: the probability is {}, but must be from 0 to 1", name, probability);
  return built_in(name, [=](const Tensor& image, Chance chance) {
    const std::int64_t before_first = -1 - image.shape()[static_cast<std::size_t>(axis)];
    return chance.between(0, 1) < probability ? image.slice(axis, -1, before_first, -1).clone() : image;
  });
}

}  // namespace

Transform::Transform() = default;

Transform::Transform(std::function<Tensor(const Tensor&, std::uint64_t)> change) : change_(std::move(change)) {}

Transform::Transform(std::initializer_list<Transform> steps) : Transform(std::vector(steps)) {}

Transform::Transform(std::vector<Transform> steps) {
  // So that braces around a transform make a copy of it.
  if (steps.size() == 1) {
    change_ = std::move(steps[0].change_);
    return;
  }
  change_ = [steps = std::move(steps)](Tensor image, std::uint64_t seed) {
    Chance seeds(seed);
    for (const Transform& step : steps) image = step(image, seeds.bits());
    return image;
  };
}

Tensor Transform::operator()(const Tensor& image, std::uint64_t seed) const {
  return change_ ? change_(image, seed) : image;
}

Transform resize(int shorter_side, ResizeOptions options) {
  require_size("resize", shorter_side);
  return built_in("resize", [=](const Tensor& image, Chance) {
    const std::int64_t shorter = std::min(height_of(image), width_of(image));
    const std::int64_t height = height_of(image) * shorter_side / shorter,
                       width = width_of(image) * shorter_side / shorter;
    // A file of a few bytes can hold a line that is one pixel thick, and a million long.
    if (height > std::max(ImageOptions().max_pixels, image.size()) / width)
      fail<LimitError>("resize: an image of {} would become too large, at {} by {}", str(image.shape()), height, width);
    return resized(image, height, width, options.mode);
  });
}

Transform resize(Pair size, ResizeOptions options) {
  require_size("resize", size);
  return built_in("resize",
                  [=](const Tensor& image, Chance) { return resized(image, size.height, size.width, options.mode); });
}

Transform center_crop(Pair size) {
  require_size("center_crop", size);
  return built_in("center_crop", [=](const Tensor& image, Chance) {
    const auto half = [](std::int64_t spare) {
      return spare < 0 ? spare / 2 : rounded(static_cast<double>(spare) / 2);
    };
    return cropped(image,
                   {half(height_of(image) - size.height), half(width_of(image) - size.width), size.height, size.width});
  });
}

Transform random_crop(Pair size, RandomCropOptions options) {
  require_size("random_crop", size);
  const Pair padding = options.padding;
  if (padding.height < 0 || padding.width < 0) fail<ShapeError>("random_crop: the padding cannot be negative");
  return built_in("random_crop", [=](const Tensor& image, Chance chance) {
    const auto start = [&](std::int64_t spare, std::int64_t zeros) { return chance.up_to(spare + 2 * zeros) - zeros; };
    return cropped(image, {start(height_of(image) - size.height, padding.height),
                           start(width_of(image) - size.width, padding.width), size.height, size.width});
  });
}

Transform random_resized_crop(Pair size, RandomResizedCropOptions options) {
  require_size("random_resized_crop", size);
  require_range("scale", options.scale);
  require_range("ratio", options.ratio);
  return built_in("random_resized_crop", [=](const Tensor& image, Chance chance) {
    return resized(part_of(image, random_box(image, options, chance)), size.height, size.width, options.mode);
  });
}

Transform random_horizontal_flip(double probability) {
  return random_flip("random_horizontal_flip", width_axis, probability);
}

Transform random_vertical_flip(double probability) {
  return random_flip("random_vertical_flip", height_axis, probability);
}

Transform to_float() {
  return built_in("to_float", [](const Tensor& image, Chance) {
    return image.dtype() == u8 ? normalized(image, {0}, {1}) : image;
  });
}

Transform normalize(std::vector<double> mean, std::vector<double> deviation) {
  const TrapsOff traps_off;
  if (!std::ranges::all_of(deviation, [](double value) { return value > 0; }))
    fail<NumericError>("normalize: each deviation must be positive");
  return built_in("normalize", [mean = std::move(mean), deviation = std::move(deviation)](const Tensor& image, Chance) {
    for (const std::int64_t count : {std::ssize(mean), std::ssize(deviation)})
      if (count != 1 && count != image.shape()[0])
        fail<ShapeError>("normalize: there are {} means and {} deviations, for an image of {}", mean.size(),
                         deviation.size(), str(image.shape()));
    return normalized(image, mean, deviation);
  });
}

}  // namespace tenon::vision
