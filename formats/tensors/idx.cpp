// IDX, the format of MNIST: two zero bytes, a type code, the rank, big-endian extents, big-endian elements.
#include <algorithm>
#include <array>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tensors/elements.hpp"

namespace tenon::io {
namespace {

constexpr std::endian order = std::endian::big;

struct CodedType {
  std::uint64_t code;
  ElementType type;
};
constexpr std::array<CodedType, 6> types = {{{0x08, {Kind::natural, 1}},
                                             {0x09, {Kind::integer, 1}},
                                             {0x0B, {Kind::integer, 2}},
                                             {0x0C, {Kind::integer, 4}},
                                             {0x0D, {Kind::real, 4}},
                                             {0x0E, {Kind::real, 8}}}};

}  // namespace

bool is_idx(Reader& reader) { return reader.peek(2) == std::string_view("\0\0", 2); }

Tensor read_idx(Reader& reader) {
  if (!is_idx(reader)) fail("it is not an IDX file");
  const std::uint64_t code = reader.read_unsigned(3, order, "its type");
  const auto* known = std::ranges::find(types, code, &CodedType::code);
  if (known == types.end()) fail("{:#04x} is not an IDX element type", code);
  Extents shape(reader.read_unsigned(1, order, "its rank"));
  for (std::int64_t& extent : shape) extent = static_cast<std::int64_t>(reader.read_unsigned(4, order, "an extent"));
  Tensor tensor = read_elements(reader, known->type, order, shape);
  reader.expect_end();
  return tensor;
}

void write_idx(Sink out, const Tensor& tensor) {
  const auto* known = std::ranges::find(types, element_type_of(tensor.dtype()), &CodedType::type);
  if (known == types.end()) fail<TypeError>("IDX holds u8, i32, f32 or f64, not {}", name_of(tensor.dtype()));
  out(bytes_of(known->code, 3, order) + bytes_of(tensor.shape().size(), 1, order));
  for (const std::int64_t extent : tensor.shape()) {
    if (!std::in_range<std::uint32_t>(extent)) fail<LimitError>("IDX cannot hold an extent of {}", extent);
    out(bytes_of(static_cast<std::uint64_t>(extent), 4, order));
  }
  write_elements(out, tensor, order);
}

}  // namespace tenon::io
