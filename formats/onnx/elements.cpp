#include "formats/onnx/elements.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>

#include "core/array.hpp"
#include "core/strides.hpp"
#include "formats/errors.hpp"
#include "formats/tensors/elements.hpp"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;

// In the order of DType.
constexpr std::array own_elements{Element::truth, Element::uint8,   Element::int32,
                                  Element::int64, Element::float32, Element::float64};

io::ElementType layout_of(Element element) {
  if (element == Element::float16) return {io::Kind::real, 2};
  if (element == Element::bfloat16) return {io::Kind::brain_real, 2};
  const std::optional<DType> dtype = dtype_of(element);
  if (!dtype) io::fail("Tenon has no {}", name_of(element));
  return io::element_type_of(*dtype);
}

std::int64_t bytes_for(const Extents& shape, io::ElementType layout) {
  std::int64_t bytes = layout.bytes;
  for (const std::int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) io::fail("its extent {} is impossible", extent);
  return bytes;
}

void require_size(std::int64_t found, std::int64_t needed) {
  if (found != needed) io::fail("it has {} bytes, but its shape needs {}", found, needed);
}

Tensor from_bytes(std::string_view bytes, io::ElementType layout, const Extents& shape) {
  const std::int64_t size = std::ssize(bytes);
  require_size(size, bytes_for(shape, layout));
  const auto source = [&bytes](std::span<char> into) {
    const std::size_t count = bytes.copy(into.data(), into.size());
    bytes.remove_prefix(count);
    return count;
  };
  io::Reader reader(source, size);
  return io::read_elements(reader, layout, std::endian::little, shape);
}

std::optional<std::int64_t> external_number(const StoredTensor& tensor, const std::string& key) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return std::nullopt;
  const std::string& text = found->second;
  std::int64_t number = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size() || number < 0)
    io::fail("the {} of its external data is {}", key, io::excerpt(text));
  return number;
}

bool is_within(const fs::path& folder, const fs::path& file) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

// Links are followed first, so that none leads outside. In a model hub's cache the model is a link as well, and both
// lead to one other folder.
fs::path file_beside(const fs::path& model, const std::string& location) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path(), ignored);
  const fs::path named = folder / location;
  const fs::path file = fs::canonical(named, ignored);
  const bool is_named_within = is_within(folder, named.lexically_normal()) && location.find('\0') == std::string::npos;
  const bool lies_within = is_within(folder, file) || is_within(fs::canonical(model, ignored).parent_path(), file);
  if (fs::path(location).is_absolute() || !is_named_within || (!file.empty() && !lies_within))
    io::fail("its external data {} lies outside the model's folder", io::excerpt(location));
  if (!fs::is_regular_file(file, ignored))
    io::fail("its external data should be in {}, but there is no such file beside the model", io::excerpt(location));
  return file;
}

Tensor from_external_data(const StoredTensor& tensor, io::ElementType layout, const fs::path& model) {
  const std::string& location = tensor.external.at("location");
  std::ifstream file(file_beside(model, location), std::ios::binary | std::ios::ate);
  if (!file) io::about(io::excerpt(location), [] { io::fail_with_errno(); });
  const std::int64_t size = file.tellg(), needed = bytes_for(tensor.shape, layout);
  const std::int64_t offset = external_number(tensor, "offset").value_or(0);
  require_size(external_number(tensor, "length").value_or(needed), needed);
  if (needed > size - offset)
    io::fail("it needs {} bytes from byte {} of {}, which has {}", needed, offset, io::excerpt(location), size);
  file.seekg(offset);
  const auto source = [&file](std::span<char> into) {
    return static_cast<std::size_t>(file.read(into.data(), std::ssize(into)).gcount());
  };
  io::Reader reader(source, needed);
  return io::read_elements(reader, layout, std::endian::little, tensor.shape);
}

}  // namespace

Element element_of(DType dtype) { return own_elements[static_cast<std::size_t>(dtype)]; }

Element element_numbered(std::int64_t number) {
  return std::in_range<std::int32_t>(number) ? Element{static_cast<std::int32_t>(number)} : Element::undefined;
}

std::optional<DType> dtype_of(Element element) {
  if (element == Element::float16 || element == Element::bfloat16) return f32;
  const auto* found = std::ranges::find(own_elements, element);
  if (found == own_elements.end()) return std::nullopt;
  return static_cast<DType>(found - own_elements.begin());
}

std::string name_of(Element element) {
  constexpr auto names = std::to_array<const char*>(
      {"undefined", "float",      "uint8",      "int8",         "uint16",         "int16",      "int32",
       "int64",     "string",     "bool",       "float16",      "double",         "uint32",     "uint64",
       "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
       "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2"});
  const auto number = static_cast<std::uint32_t>(element);
  return number < names.size() ? names[number] : fmt::format("element type {}", number);
}

StoredTensor stored(const Tensor& tensor, std::string name) {
  StoredTensor result{std::move(name), element_of(tensor.dtype()), tensor.shape()};
  io::write_elements([&](std::string_view bytes) { result.bytes += bytes; }, tensor, std::endian::little);
  return result;
}

Tensor tensor_of(const StoredTensor& tensor, const fs::path& model) {
  const io::ElementType layout = layout_of(tensor.element);
  if (!tensor.external.empty()) return from_external_data(tensor, layout, model);
  if (tensor.integers.empty()) return from_bytes(tensor.bytes, layout, tensor.shape);
  if (tensor.element == Element::float32 || layout.bytes > 4) io::fail("its elements are in another type's field");
  std::string bytes;
  for (const std::int64_t integer : tensor.integers)
    bytes += io::bytes_of(static_cast<std::uint64_t>(integer), layout.bytes, std::endian::little);
  return from_bytes(bytes, layout, tensor.shape);
}

}  // namespace tenon::onnx
