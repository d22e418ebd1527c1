// PNG and JPEG files, to and from the samples that they store.
#pragma once

#include <tenon/tensor.hpp>

#include <string_view>

#include "formats/writer.hpp"

namespace tenon::io {

// Pixels in rows, as the codecs take and give them. Channels are grey, grey and alpha, RGB or RGBA, by their number.
struct Raster {
  Tensor bytes;         // Row-major u8[height, width, channels, 1 or 2]. A sample of two bytes is in the host's order.
  int orientation = 1;  // EXIF's, from 1 to 8.

  std::int64_t height() const { return bytes.shape()[0]; }
  std::int64_t width() const { return bytes.shape()[1]; }
  int channels() const { return static_cast<int>(bytes.shape()[2]); }
  int bits() const { return static_cast<int>(8 * bytes.shape()[3]); }
  std::int64_t row_bytes() const { return bytes.size() / height(); }
};

// The format that a file's first bytes announce: "PNG", "JPEG", the name of one that Tenon cannot read, or nothing.
std::string_view image_format_of(std::string_view start);
inline constexpr std::size_t image_signature_bytes = 16;
// A FileError unless those are the bytes of a PNG or a JPEG.
void require_readable_image(std::string_view start);

Raster read_image(std::string_view bytes, std::int64_t max_pixels);
Raster read_png(std::string_view bytes, std::int64_t max_pixels);
Raster read_jpeg(std::string_view bytes, std::int64_t max_pixels);

void write_png(Sink out, const Raster& raster);
void write_jpeg(Sink out, const Raster& raster, int quality);

// For the codecs.

void require_pixels_within(std::int64_t max_pixels, std::int64_t height, std::int64_t width);
// From EXIF data, which start with a TIFF header. 1 if they give none that makes sense.
int exif_orientation(std::string_view exif);

}  // namespace tenon::io
