// Gzip through zlib, behind sources and sinks.
#pragma once

#include "formats/reader.hpp"
#include "formats/writer.hpp"

namespace tenon::io {

bool is_gzip(Reader& reader);
// All the rest of `compressed`, which must outlive the source.
Source gunzipped(Reader& compressed);

// Passes what `write` writes to `out`, gzipped.
void gzip(Sink out, FunctionRef<void(Sink)> write);

}  // namespace tenon::io
