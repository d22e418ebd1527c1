#include "formats/tensors/elements.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/lazy_copy.hpp"
#include "formats/errors.hpp"

namespace tenon::io {
namespace {

// Elements that need converting go through a buffer of this many.
constexpr std::size_t batch = 1U << 14U;

float from_half(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10U & 0x1FU);
  const auto fraction = static_cast<float>(bits & 0x3FFU);
  float magnitude = exponent == 0 ? fraction * 0x1p-24F : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 0x1F) magnitude = fraction == 0 ? HUGE_VALF : std::numeric_limits<float>::quiet_NaN();
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

template <class T>
T decoded(std::uint64_t bits, ElementType type) {
  if constexpr (std::same_as<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::same_as<T, float>) {
    if (type.kind == Kind::brain_real) return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16U));
    return type.bytes == 2 ? from_half(bits) : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else if (type.kind == Kind::integer) {
    const std::uint64_t sign = std::uint64_t{1} << (8 * type.bytes - 1);
    return static_cast<T>((bits ^ sign) - sign);
  } else {
    if (!std::in_range<std::int64_t>(bits)) fail("its element {} is too large for i64", bits);
    return static_cast<T>(bits);
  }
}

template <class T>
void read_converted(Reader& reader, ElementType type, std::endian order, std::span<T> elements) {
  const auto width = static_cast<std::size_t>(type.bytes);
  for (std::size_t first = 0; first < elements.size(); first += batch) {
    const std::size_t count = std::min(batch, elements.size() - first);
    const std::string bytes = reader.read(static_cast<std::int64_t>(count * width), "its elements");
    for (std::size_t i = 0; i < count; ++i)
      elements[first + i] = decoded<T>(unsigned_from({&bytes[i * width], width}, order), type);
  }
}

}  // namespace

ElementType element_type_of(DType dtype) {
  const int bytes = static_cast<int>(size_of(dtype));
  if (is_float(dtype)) return {Kind::real, bytes};
  if (dtype == boolean) return {Kind::truth, bytes};
  return {dtype == u8 ? Kind::natural : Kind::integer, bytes};
}

DType widened(ElementType type) {
  switch (type.kind) {
    case Kind::truth: return boolean;
    case Kind::natural: return type.bytes == 1 ? u8 : type.bytes == 2 ? i32 : i64;
    case Kind::integer: return type.bytes <= 4 ? i32 : i64;
    default: return type.bytes <= 4 ? f32 : f64;
  }
}

Tensor read_elements(Reader& reader, ElementType type, std::endian order, const Extents& shape) {
  const DType dtype = widened(type);
  require_memory(count_of(shape) * size_of(dtype), "its elements");
  reader.require(count_of(shape) * type.bytes, "its elements");
  Tensor tensor = allocate_tensor(shape, dtype);
  // A file may hold any byte for true, but a bool may not.
  if (type == element_type_of(dtype) && dtype != boolean && (order == std::endian::native || type.bytes == 1))
    reader.read_into(bytes_in(tensor), "its elements");
  else
    with_type(dtype, [&]<class T>(T) { read_converted<T>(reader, type, order, tensor.data<T>()); });
  return tensor;
}

void write_elements(Sink out, const Tensor& tensor, std::endian order) {
  const Tensor dense = dense_on_cpu(tensor);
  const std::string_view bytes(bytes_in(dense).data(), bytes_in(dense).size());
  if (order == std::endian::native) return out(bytes);
  const auto width = static_cast<std::size_t>(size_of(dense.dtype()));
  for (std::size_t first = 0; first < bytes.size(); first += batch * width) {
    std::string swapped(bytes.substr(first, batch * width));
    for (std::size_t at = 0; at < swapped.size(); at += width)
      std::ranges::reverse(std::span(swapped).subspan(at, width));
    out(swapped);
  }
}

Tensor dense_on_cpu(const Tensor& tensor) { return as_dense(only_to_read(tensor).to(Device::cpu())); }

std::span<char> bytes_in(const Tensor& dense) {
  return {reinterpret_cast<char*>(array_of(dense).data),
          static_cast<std::size_t>(dense.size() * size_of(dense.dtype()))};
}

}  // namespace tenon::io
