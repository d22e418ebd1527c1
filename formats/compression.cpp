#include "formats/compression.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <new>

#include "formats/errors.hpp"

namespace tenon::io {
namespace {

// zlib counts in 32 bits.
constexpr std::size_t largest_step = 1U << 30U;
// zlib takes the kind of wrapper in the size of the window.
constexpr int gzip_window = MAX_WBITS + 16;

// Runs one step of zlib from the front of `in` to the front of `out`, and shortens both by what it used.
int advance(z_stream& stream, int (*step)(z_stream*, int), int flush, std::string_view& in, std::span<char>& out) {
  const std::size_t offered = std::min(in.size(), largest_step), room = std::min(out.size(), largest_step);
  stream.next_in = reinterpret_cast<const Bytef*>(in.data());
  stream.avail_in = static_cast<uInt>(offered);
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(room);
  const int status = step(&stream, flush);
  in.remove_prefix(offered - stream.avail_in);
  out = out.subspan(room - stream.avail_out);
  return status;
}

class Inflater {
 public:
  explicit Inflater(Reader& compressed) : compressed_(&compressed) {
    if (inflateInit2(&stream_, gzip_window) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  std::size_t fill(std::span<char> into) {
    std::span<char> room = into;
    while (!room.empty() && !ended_) {
      std::string_view input = compressed_->peek_some();
      const std::size_t offered = input.size();
      const int status = advance(stream_, inflate, Z_NO_FLUSH, input, room);
      compressed_->skip(offered - input.size());
      if (status == Z_STREAM_END) {
        end_stream();
      } else if (status == Z_MEM_ERROR) {
        throw std::bad_alloc();
      } else if (status != Z_OK) {
        fail("its gzip stream is {}", status == Z_BUF_ERROR ? "cut short" : "corrupt");
      }
    }
    return into.size() - room.size();
  }

 private:
  // Gzip files that are joined end to end read as one.
  void end_stream() {
    ended_ = compressed_->peek(1).empty();
    if (ended_) return;
    if (!is_gzip(*compressed_)) fail("other bytes follow its gzip stream");
    inflateReset(&stream_);
  }

  Reader* compressed_;
  bool ended_ = false;
  z_stream stream_ = {};
};

}  // namespace

bool is_gzip(Reader& reader) {
  // A safetensors file opens with a length, which could have these bytes too; but a brace follows that.
  const std::string_view start = reader.peek(9);
  return start.starts_with("\x1F\x8B\x08") && (start.size() < 9 || start[8] != '{');
}

Source gunzipped(Reader& compressed) {
  const auto inflater = std::make_shared<Inflater>(compressed);
  return [inflater](std::span<char> into) { return inflater->fill(into); };
}

void gzip(Sink out, FunctionRef<void(Sink)> write) {
  constexpr int default_memory_level = 8;
  z_stream stream = {};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, gzip_window, default_memory_level, Z_DEFAULT_STRATEGY) !=
      Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end_on_exit(&stream, deflateEnd);
  std::string buffer(1U << 16U, '\0');
  const auto step = [&](std::string_view& input, int flush) {
    std::span<char> room = buffer;
    const int status = advance(stream, deflate, flush, input, room);
    out({buffer.data(), buffer.size() - room.size()});
    return status;
  };
  write([&](std::string_view bytes) {
    while (!bytes.empty()) step(bytes, Z_NO_FLUSH);
  });
  for (std::string_view nothing; step(nothing, Z_FINISH) == Z_OK;) {
  }
}

}  // namespace tenon::io
