// IDX, the format of MNIST: two zero bytes, a type code, the rank, big-endian extents, big-endian elements.
#include <fmt/core.h>
#include <tenon/error.hpp>
#include <tenon/io.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/array.hpp"
#include "io/reader.hpp"

namespace tenon {
namespace {

template <class T>
T from_big_endian(const std::byte* bytes) {
  std::array<std::byte, sizeof(T)> ordered{};
  std::memcpy(ordered.data(), bytes, sizeof(T));
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(ordered);
  return std::bit_cast<T>(ordered);
}

template <class T>
Tensor read_elements(Reader& reader, const Extents& shape) {
  const std::vector<std::byte> bytes = reader.read(count_of(shape) * std::int64_t{sizeof(T)}, "its elements");
  reader.expect_end();
  Tensor tensor = allocate_tensor(shape, detail::dtype_for<T>());
  const std::byte* next = bytes.data();
  for (auto& value : tensor.data<detail::Stored<T>>()) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): these bytes are signed numbers.
    value = static_cast<detail::Stored<T>>(from_big_endian<T>(next));
    next += sizeof(T);
  }
  return tensor;
}

Tensor read_idx(Reader& reader) {
  const std::vector<std::byte> magic = reader.read(4, "its header");
  if (magic[0] != std::byte{0} || magic[1] != std::byte{0}) reader.fail("it is not an IDX file");
  Extents shape(std::to_integer<std::size_t>(magic[3]));
  for (std::int64_t& extent : shape) extent = from_big_endian<std::uint32_t>(reader.read(4, "its extents").data());
  switch (const int code = std::to_integer<int>(magic[2])) {
    case 0x08: return read_elements<std::uint8_t>(reader, shape);
    case 0x09: return read_elements<std::int8_t>(reader, shape);
    case 0x0B: return read_elements<std::int16_t>(reader, shape);
    case 0x0C: return read_elements<std::int32_t>(reader, shape);
    case 0x0D: return read_elements<float>(reader, shape);
    case 0x0E: return read_elements<double>(reader, shape);
    default: reader.fail(fmt::format("{:#04x} is not an IDX element type", code));
  }
}

}  // namespace

Tensor load(const std::filesystem::path& path) {
  Reader reader(path);
  try {
    return read_idx(reader);
  } catch (const LimitError& error) {
    throw LimitError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace tenon
