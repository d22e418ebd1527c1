// zlib, behind sources and sinks.
#pragma once

#include "formats/reader.hpp"
#include "formats/writer.hpp"

namespace tenon::io {

bool is_gzip(Reader& reader);
// All the rest of `compressed`, which must outlive the source.
Source gunzipped(Reader& compressed);
// One bare deflate stream, as in a zip file. What follows it stays in `compressed`.
Source inflated(Reader& compressed);

// Passes what `write` writes to `out`, gzipped.
void gzip(Sink out, FunctionRef<void(Sink)> write);

// The CRC-32 and the size of the bytes added.
struct Checksum {
  void add(std::string_view bytes);
  bool operator==(const Checksum&) const = default;

  std::uint64_t crc = 0, size = 0;
};

}  // namespace tenon::io
