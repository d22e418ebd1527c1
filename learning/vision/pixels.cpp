#include "learning/vision/pixels.hpp"

#include <algorithm>
#include <cmath>

#include "core/array.hpp"
#include "formats/errors.hpp"

namespace tenon::vision {
namespace {

// The value of white.
template <class T>
constexpr float full = std::is_floating_point_v<T> ? 1
                       : sizeof(T) == 1            ? 255
                                                   : 65535;

// From the scale of one type to that of another, rounded to the nearest.
template <class To, class From, class Value>
To rescaled(Value value) {
  if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value) / full<From>;
  } else if constexpr (std::same_as<To, From> && std::same_as<To, Value>) {
    return value;
  } else {
    constexpr double white = full<To>;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative, and lround would not vectorise.
    return static_cast<To>(std::clamp(static_cast<double>(value) * (white / full<From>), 0.0, white) + 0.5);
  }
}

// How to walk a raster so that it comes out upright. Distances are in samples.
struct Traversal {
  std::int64_t height, width, start, down, across;
};

Traversal walk_of(const io::Raster& raster, int orientation) {
  Traversal walk{raster.height(), raster.width(), 0, raster.width() * raster.channels(), raster.channels()};
  // EXIF's 5 to 8 are its 1 to 4 after a transposition, and those are the four ways to mirror.
  if (orientation > 4) {
    std::swap(walk.height, walk.width);
    std::swap(walk.down, walk.across);
    orientation -= 4;
  }
  const auto reverse = [&](std::int64_t& step, std::int64_t count) {
    walk.start += (count - 1) * step;
    step = -step;
  };
  if (orientation == 2 || orientation == 3) reverse(walk.across, walk.width);
  if (orientation == 3 || orientation == 4) reverse(walk.down, walk.height);
  return walk;
}

// The weights of ITU-R BT.601, in the 16 bits that Pillow gives them.
template <class T>
float grey_of(const T* rgb) {
  return (19595 * static_cast<float>(rgb[0]) + 38470 * static_cast<float>(rgb[1]) + 7471 * static_cast<float>(rgb[2])) /
         65536;
}

// What a number of channels holds.
struct Channels {
  int count;

  bool has_alpha() const { return count % 2 == 0; }
  int colours() const { return count < 3 ? 1 : 3; }
};

template <class To, class From, class Value>
void fill_run(std::span<To> run, const From* pixels, std::int64_t step, Value value_of) {
  const std::int64_t count = std::ssize(run);
#pragma GCC unroll 8
  for (std::int64_t x = 0; x < count; ++x) run.data()[x] = rescaled<To, From>(value_of(pixels + x * step));
}

// Takes runs of a raster's pixels apart, into the channels that are wanted.
template <class To, class From>
struct Unpacker {
  Channels stored, wanted;
  std::optional<double> background;

  // The pixels are `step` samples apart.
  void fill(std::span<To> run, int channel, const From* pixels, std::int64_t step) const {
    const auto with = [&](const auto value_of) { fill_run<To>(run, pixels, step, value_of); };
    const bool is_alpha = channel == wanted.colours(), mixes_colours = wanted.colours() < stored.colours();
    const bool blends = background && stored.has_alpha() && !wanted.has_alpha();
    const int alpha = stored.count - 1, source = is_alpha ? alpha : std::min(channel, stored.colours() - 1);
    if (is_alpha && !stored.has_alpha()) return with([](const From*) { return full<From>; });
    if (is_alpha || !(mixes_colours || blends)) return with([=](const From* pixel) { return pixel[source]; });
    const float behind = static_cast<float>(background.value_or(0)) * full<From>;
    with([=](const From* pixel) {
      const float colour = mixes_colours ? grey_of(pixel) : static_cast<float>(pixel[source]);
      return blends ? std::lerp(behind, colour, static_cast<float>(pixel[alpha]) / full<From>) : colour;
    });
  }
};

template <class To, class From>
void unpack(const Tensor& image, const io::Raster& raster, const Traversal& walk, std::optional<double> background) {
  const Unpacker<To, From> unpacker{{raster.channels()}, {static_cast<int>(image.shape()[0])}, background};
  const auto* samples = reinterpret_cast<const From*>(array_of(raster.bytes).data) + walk.start;
  To* planes = image.data<To>().data();
  // A turned image is read down its columns, so it goes in bands whose rows stay in the cache.
  const std::int64_t band = std::abs(walk.across) > raster.channels() ? 256 : walk.width;
  for (std::int64_t x = 0; x < walk.width; x += band) {
    const auto count = static_cast<std::size_t>(std::min(band, walk.width - x));
    for (std::int64_t y = 0; y < walk.height; ++y)
      for (int c = 0; c < unpacker.wanted.count; ++c)
        unpacker.fill({planes + (c * walk.height + y) * walk.width + x, count}, c,
                      samples + y * walk.down + x * walk.across, walk.across);
  }
}

template <class To, class From>
void pack(const io::Raster& raster, std::span<const From> planes) {
  if (std::ranges::any_of(planes, [](From value) { return std::isnan(value); }))
    throw NumericError("save_image: the image has a NaN in it");
  auto* samples = reinterpret_cast<To*>(array_of(raster.bytes).data);
  const std::int64_t pixels = raster.height() * raster.width(), channels = raster.channels();
  for (std::int64_t i = 0; i < pixels; ++i)
    for (std::int64_t c = 0; c < channels; ++c)
      samples[i * channels + c] = rescaled<To, From>(planes.data()[c * pixels + i]);
}

}  // namespace

Tensor image_of(const io::Raster& raster, const ImageOptions& options) {
  const Traversal walk = walk_of(raster, options.upright ? raster.orientation : 1);
  const int channels = options.channels == 0 ? raster.channels() : options.channels;
  Tensor image = allocate_tensor({channels, walk.height, walk.width}, options.dtype);
  with_sample_type(options.dtype, [&]<class To>(To) {
    (raster.bits() == 8 ? unpack<To, std::uint8_t> : unpack<To, std::uint16_t>)(image, raster, walk,
                                                                                options.background);
  });
  return image;
}

io::Raster raster_of(const Tensor& image, int bits) {
  const Extents& shape = image.shape();
  io::Raster raster{allocate_tensor({shape[1], shape[2], shape[0], bits / 8}, u8)};
  with_sample_type(image.dtype(), [&]<class From>(From) {
    (bits == 8 ? pack<std::uint8_t, From> : pack<std::uint16_t, From>)(raster, image.data<From>());
  });
  return raster;
}

Tensor normalized(const Tensor& image, const std::vector<double>& mean, const std::vector<double>& deviation) {
  Tensor result = allocate_tensor(image.shape(), image.dtype() == u8 ? f32 : image.dtype());
  const auto channels = static_cast<std::size_t>(image.shape()[0]);
  with_sample_type(image.dtype(), [&]<class From>(From) {
    using To = std::conditional_t<std::same_as<From, double>, double, float>;
    const Elements<From> values = as_dense(image).data<From>();
    const std::size_t pixels = values.size() / channels;
    for (std::size_t c = 0; c < channels; ++c) {
      const auto centre = static_cast<To>(mean[c % mean.size()]),
                 unit = static_cast<To>(deviation[c % deviation.size()]);
      std::ranges::transform(values.subspan(c * pixels, pixels), result.data<To>().data() + c * pixels,
                             [=](From value) { return (rescaled<To, From>(value) - centre) / unit; });
    }
  });
  return result;
}

}  // namespace tenon::vision
