// JPEG, through libjpeg. It only warns of most damage and makes up the pixels, so we sort its warnings.
#include <algorithm>
#include <cstdio>
#include <memory>

// clang-format off: they need <cstdio>, and this order.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/array.hpp"
#include "formats/images/escape.hpp"
#include "formats/images/images.hpp"
#include "formats/reader.hpp"

namespace tenon::io {
namespace {

using namespace std::string_view_literals;

// Encoders write about ten. Each takes a pass over the image, however few bytes it has.
constexpr int most_scans = 500;
// Some cameras put a few bytes of any value before a marker.
constexpr std::size_t most_stray_bytes = 8;

[[noreturn]] void leave_with_message(Escape& escape, std::string_view cause, j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> message = {};
  codec->err->format_message(codec, message.data());
  escape.leave(cause, message.data());
}

// In place. CMYK is stored inverted, as Adobe began to, so each of R, G and B is the product of an ink's sample and
// K's.
void cmyk_to_rgb(std::uint8_t* row, std::int64_t width) {
  for (std::int64_t x = 0; x < width; ++x) {
    const int k = row[4 * x + 3];
    for (int c = 0; c < 3; ++c) row[3 * x + c] = static_cast<std::uint8_t>((row[4 * x + c] * k + 127) / 255);
  }
}

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr codec) { of(codec).give_up(); };
    errors_.emit_message = [](j_common_ptr codec, int level) {
      if (level < 0) of(codec).judge_warning();
    };
    progress_.progress_monitor = [](j_common_ptr codec) {
      if (of(codec).jpeg_.input_scan_number > most_scans) of(codec).escape_.leave("it is a JPEG with too many scans");
    };
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&jpeg_); }

  Raster read(std::int64_t max_pixels) {
    escape_.guard([&] { read_header(); });
    const std::int64_t height = jpeg_.image_height, width = jpeg_.image_width;
    require_pixels_within(max_pixels, height, width);
    if (jpeg_.out_color_space == JCS_UNKNOWN) fail("it is a JPEG with {} channels of no known meaning", components());
    if (has_many_scans_) require_memory(height * width * components() * 2, "its coefficients");

    Raster raster{allocate_tensor({height, width, std::min(components(), 3), 1}, u8), orientation()};
    escape_.guard([&] { read_rows(raster); });
    return raster;
  }

 private:
  static Decoder& of(j_common_ptr codec) { return *static_cast<Decoder*>(codec->client_data); }
  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&jpeg_); }
  int components() const { return jpeg_.num_components; }

  void read_header() {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    has_many_scans_ = jpeg_has_multiple_scans(&jpeg_) != 0;
    may_lack_end_marker_ = !has_many_scans_ && jpeg_.arith_code == 0;
  }

  int orientation() const {
    constexpr std::string_view title = "Exif\0\0"sv;
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(title)) return exif_orientation(data.substr(title.size()));
    }
    return 1;
  }

  void read_rows(const Raster& raster) {
    jpeg_start_decompress(&jpeg_);
    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
    JSAMPARRAY inks = is_cmyk ? jpeg_.mem->alloc_sarray(common(), JPOOL_IMAGE, 4 * jpeg_.output_width, 1) : nullptr;
    const std::int64_t row_bytes = raster.row_bytes();
    std::uint8_t* row = raster.bytes.data<std::uint8_t>().data();
    for (; jpeg_.output_scanline < jpeg_.output_height; row += row_bytes) {
      jpeg_read_scanlines(&jpeg_, is_cmyk ? inks : &row, 1);
      if (!is_cmyk) continue;
      cmyk_to_rgb(*inks, raster.width());
      std::copy_n(*inks, row_bytes, row);
    }
    jpeg_finish_decompress(&jpeg_);
  }

  // Bytes that a scan leaves over are the usual sign that damage has put its decoding out of step.
  bool skipped_only_padding() const {
    const auto count = static_cast<std::size_t>(errors_.msg_parm.i[0]);
    if (jpeg_.input_scan_number == 0 || count <= most_stray_bytes) return true;
    const std::size_t end = bytes_.size() - (has_ended_ ? 0 : jpeg_.src->bytes_in_buffer);
    return count <= end && bytes_.substr(end - count, count).find_first_not_of('\0') == std::string_view::npos;
  }

  void judge_warning() {
    switch (errors_.msg_code) {
      case JWRN_JFIF_MAJOR:
      case JWRN_ADOBE_XFORM:
      case JWRN_NOT_SEQUENTIAL: return;  // Odd values in headers, which decoding does not need.
      case JWRN_EXTRANEOUS_DATA:
        if (skipped_only_padding()) return;
        break;
      case JWRN_JPEG_EOF:
        has_ended_ = true;
        if (may_lack_end_marker_) return;
        break;
      default: break;
    }
    give_up();
  }

  [[noreturn]] void give_up() {
    if (has_ended_) escape_.leave("it is a JPEG that has been cut short");
    leave_with_message(escape_, "it is a damaged or unsupported JPEG: ", common());
  }

  std::string_view bytes_;
  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  Escape escape_;
  bool has_many_scans_ = false, has_ended_ = false;
  // A single Huffman scan warns again if any pixel is missing. Other kinds do not.
  bool may_lack_end_marker_ = false;
};

class Encoder {
 public:
  Encoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr codec) {
      leave_with_message(static_cast<Encoder*>(codec->client_data)->escape_, "it cannot be written as JPEG: ", codec);
    };
  }
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder() { jpeg_destroy_compress(&jpeg_); }

  void write(Sink out, const Raster& raster, int quality) {
    unsigned char* encoded = nullptr;
    unsigned long size = 0;
    escape_.guard([&] {
      jpeg_create_compress(&jpeg_);
      jpeg_mem_dest(&jpeg_, &encoded, &size);
      jpeg_.image_width = static_cast<JDIMENSION>(raster.width());
      jpeg_.image_height = static_cast<JDIMENSION>(raster.height());
      jpeg_.input_components = raster.channels();
      jpeg_.in_color_space = raster.channels() == 1 ? JCS_GRAYSCALE : JCS_RGB;
      jpeg_set_defaults(&jpeg_);
      jpeg_set_quality(&jpeg_, quality, TRUE);
      jpeg_start_compress(&jpeg_, TRUE);
      std::uint8_t* row = raster.bytes.data<std::uint8_t>().data();
      for (; jpeg_.next_scanline < jpeg_.image_height; row += raster.row_bytes()) jpeg_write_scanlines(&jpeg_, &row, 1);
      jpeg_finish_compress(&jpeg_);
    });
    const std::unique_ptr<void, void (*)(void*)> owner(encoded, std::free);
    out({reinterpret_cast<const char*>(encoded), size});
  }

 private:
  jpeg_compress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  Escape escape_;
};

}  // namespace

Raster read_jpeg(std::string_view bytes, std::int64_t max_pixels) { return Decoder(bytes).read(max_pixels); }

void write_jpeg(Sink out, const Raster& raster, int quality) {
  if (raster.channels() % 2 == 0) fail<ShapeError>("a JPEG has no alpha; save 1 or 3 channels, or a PNG");
  if (raster.bits() != 8) fail("a JPEG has 8 bits, not {}; save a PNG", raster.bits());
  if (std::max(raster.height(), raster.width()) > JPEG_MAX_DIMENSION)
    fail<LimitError>("a JPEG has at most {} pixels on a side; save a PNG", JPEG_MAX_DIMENSION);
  Encoder().write(out, raster, quality);
}

}  // namespace tenon::io
