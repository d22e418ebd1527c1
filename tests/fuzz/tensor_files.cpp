// Any bytes, gzipped or not, are read or refused with an Error by each format's reader.
#include <tenon/device.hpp>
#include <tenon/error.hpp>

#include "formats/compression.hpp"
#include "formats/formats.hpp"

using namespace tenon;

namespace {

bool reads(std::string_view bytes, FunctionRef<void(io::Reader&)> parse) {
  const auto source = [&bytes](std::span<char> into) {
    const std::size_t count = bytes.copy(into.data(), into.size());
    bytes.remove_prefix(count);
    return count;
  };
  try {
    io::Reader stored(source, std::ssize(bytes));
    if (io::is_gzip(stored)) {
      io::Reader unzipped(io::gunzipped(stored));
      parse(unzipped);
    } else {
      parse(stored);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  set_memory_limit(std::int64_t{1} << 22);
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  reads(bytes, [](io::Reader& reader) { static_cast<void>(io::read_npy(reader)); });
  reads(bytes, [](io::Reader& reader) { static_cast<void>(io::read_idx(reader)); });
  reads(bytes, [](io::Reader& reader) { io::read_npz(reader); });
  reads(bytes, [](io::Reader& reader) { io::read_archive(reader); });
  const auto reads_table = [&](const TableOptions& options, bool is_named_tsv) {
    std::vector<std::string> notes;
    reads(bytes, [&](io::Reader& reader) { io::read_table(reader, options, is_named_tsv, notes); });
  };
  reads_table({}, false);
  reads_table({.delimiter = ' ', .header = true, .missing = 0}, true);
  reads_table({.missing = -1, .encode = true}, false);
  return 0;
}
