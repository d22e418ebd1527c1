// PNG, through libpng.
#include <png.h>

#include <algorithm>

#include "core/array.hpp"
#include "formats/images/escape.hpp"
#include "formats/images/images.hpp"

namespace tenon::io {
namespace {

// Reads or writes one file.
class Codec {
 public:
  enum class Job { read, write };

  explicit Codec(Job job) : job_(job) {
    const auto create = job == Job::read ? png_create_read_struct : png_create_write_struct;
    png = create(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
    info = png_create_info_struct(png);
    if (info == nullptr) {
      destroy();
      throw std::bad_alloc();
    }
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // We have our own.
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() { destroy(); }

  static Codec& of(png_structp png) { return *static_cast<Codec*>(png_get_error_ptr(png)); }

  png_structp png = nullptr;
  png_infop info = nullptr;
  Escape escape;

 private:
  static void on_error(png_structp png, const char* message) {
    Codec& codec = of(png);
    codec.escape.leave(codec.job_ == Job::read ? "it is a damaged PNG: " : "it cannot be written as PNG: ", message);
  }
  // libpng only warns of some checksums. A chunk whose own name is damaged may have been one that the pixels depend on.
  static void on_warning(png_structp png, const char* message) {
    const std::string_view text = message;
    for (const char* harmless : {"tEXt", "zTXt", "iTXt", "iCCP", "sRGB", "gAMA", "cHRM", "pHYs", "tIME", "bKGD"})
      if (text.starts_with(harmless)) return;
    if (text.ends_with("CRC error") || text.ends_with("incorrect data check")) on_error(png, message);
  }
  void destroy() {
    if (job_ == Job::read) {
      png_destroy_read_struct(&png, &info, nullptr);
    } else {
      png_destroy_write_struct(&png, &info);
    }
  }

  Job job_;
};

void take_bytes(png_structp png, png_bytep into, std::size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) Codec::of(png).escape.leave("it is a PNG that has been cut short");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
}

void append_bytes(png_structp png, png_bytep bytes, std::size_t count) {
  try {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), count);
    return;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a jump must not leave a handler.
  }
  png_error(png, "out of memory");
}

// Colour profiles and compressed text are not even unpacked, so nothing in them can fail or take time.
void skip_chunks_without_pixels(png_structp png) {
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
}

void use_host_order(png_structp png) {
  if (std::endian::native == std::endian::little) png_set_swap(png);
}

int orientation_of(const Codec& codec) {
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  png_get_eXIf_1(codec.png, codec.info, &size, &exif);
  return exif_orientation({reinterpret_cast<const char*>(exif), size});
}

}  // namespace

Raster read_png(std::string_view bytes, std::int64_t max_pixels) {
  Codec codec(Codec::Job::read);
  png_structp png = codec.png;
  png_infop info = codec.info;
  Raster raster;
  codec.escape.guard([&] {
    png_set_read_fn(png, &bytes, take_bytes);
    skip_chunks_without_pixels(png);
    png_read_info(png, info);
    const std::int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    require_pixels_within(max_pixels, height, width);

    png_set_expand(png);  // Palettes to RGB, small samples to bytes, and tRNS to alpha.
    use_host_order(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    raster.bytes = allocate_tensor({height, width, png_get_channels(png, info), png_get_bit_depth(png, info) / 8}, u8);
    std::uint8_t* rows = raster.bytes.data<std::uint8_t>().data();
    for (int pass = 0; pass < passes; ++pass)
      for (std::int64_t y = 0; y < height; ++y) png_read_row(png, rows + y * raster.row_bytes(), nullptr);
    png_read_end(png, info);  // eXIf may come after the pixels.
  });
  raster.orientation = orientation_of(codec);
  return raster;
}

void write_png(Sink out, const Raster& raster) {
  constexpr std::array types{PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
  if (std::max(raster.height(), raster.width()) > PNG_UINT_31_MAX) fail<LimitError>("it is too large for a PNG");
  Codec codec(Codec::Job::write);
  png_structp png = codec.png;
  std::string encoded;
  codec.escape.guard([&] {
    png_set_write_fn(png, &encoded, append_bytes, [](png_structp) {});
    png_set_IHDR(png, codec.info, static_cast<png_uint_32>(raster.width()), static_cast<png_uint_32>(raster.height()),
                 raster.bits(), types.at(static_cast<std::size_t>(raster.channels() - 1)), PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, codec.info);
    use_host_order(png);
    const std::uint8_t* rows = raster.bytes.data<std::uint8_t>().data();
    for (std::int64_t y = 0; y < raster.height(); ++y) png_write_row(png, rows + y * raster.row_bytes());
    png_write_end(png, nullptr);
  });
  out(encoded);
}

}  // namespace tenon::io
