#include "formats/images/images.hpp"

#include <array>

#include "formats/errors.hpp"
#include "formats/reader.hpp"

namespace tenon::io {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view format;
  std::size_t offset;
  std::string_view bytes;
};
constexpr auto signatures = std::to_array<Signature>({{"PNG", 0, "\x89PNG"},
                                                      {"JPEG", 0, "\xFF\xD8\xFF"},
                                                      {"GIF", 0, "GIF8"},
                                                      {"WebP", 8, "WEBPVP8"},
                                                      {"TIFF", 0, "II*\0"sv},
                                                      {"TIFF", 0, "MM\0*"sv},
                                                      {"HEIC", 4, "ftyphei"},
                                                      {"HEIC", 4, "ftypmif1"},
                                                      {"AVIF", 4, "ftypavi"},
                                                      {"JPEG 2000", 4, "jP  \r\n"},
                                                      {"JPEG XL", 4, "JXL \r\n"}});

bool has_at(std::string_view text, std::size_t offset, std::string_view bytes) {
  return text.size() >= offset && text.substr(offset).starts_with(bytes);
}

}  // namespace

std::string_view image_format_of(std::string_view start) {
  for (const Signature& signature : signatures)
    if (has_at(start, signature.offset, signature.bytes)) return signature.format;
  // Text may start with the letters, but has no zeros.
  return has_at(start, 0, "BM") && has_at(start, 6, "\0\0\0\0"sv) ? "BMP" : "";
}

void require_readable_image(std::string_view start) {
  const std::string_view format = image_format_of(start);
  if (format.empty()) fail("it is not a PNG or JPEG image");
  if (format != "PNG" && format != "JPEG") fail("its format is {}; convert it to PNG or JPEG", format);
}

Raster read_image(std::string_view bytes, std::int64_t max_pixels) {
  require_readable_image(bytes);
  return image_format_of(bytes) == "PNG" ? read_png(bytes, max_pixels) : read_jpeg(bytes, max_pixels);
}

void require_pixels_within(std::int64_t max_pixels, std::int64_t height, std::int64_t width) {
  if (height * width > max_pixels)
    fail<LimitError>("it is {} pixels wide and {} high, which is more than the {} of max_pixels", width, height,
                     max_pixels);
}

// The header gives the place of a list of entries. Each has a tag, a type, a count and a value, in 2, 2, 4 and 4 bytes.
int exif_orientation(std::string_view exif) {
  constexpr std::uint64_t orientation_tag = 0x112, long_type = 4, entry_bytes = 12;
  const std::endian order = exif.starts_with("MM") ? std::endian::big : std::endian::little;
  const auto number_at = [&](std::uint64_t offset, std::size_t bytes) -> std::uint64_t {
    return offset + bytes <= exif.size() ? unsigned_from(exif.substr(offset, bytes), order) : 0;
  };
  const std::uint64_t list = number_at(4, 4), count = number_at(list, 2);
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint64_t entry = list + 2 + i * entry_bytes;
    if (number_at(entry, 2) != orientation_tag) continue;
    const std::uint64_t value = number_at(entry + 8, number_at(entry + 2, 2) == long_type ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace tenon::io
