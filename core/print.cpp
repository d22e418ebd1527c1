// Dtypes and tensors as text.
#include <array>
#include <ostream>

#include "core/array.hpp"
#include "core/float_mode.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_printed_whole = 1000, printed_at_each_end = 3;

void print_elements(std::ostream& out, const Tensor& tensor, Extents& index) {
  const std::size_t axis = index.size(), rank = tensor.shape().size();
  if (axis == rank) {
    with_type(tensor.dtype(), [&]<class T>(T) { out << +element<T>(tensor, index); });
    return;
  }
  const std::int64_t extent = tensor.shape()[axis];
  const bool abridged = tensor.size() > most_printed_whole && extent > 2 * printed_at_each_end;
  const std::string separator = axis + 1 == rank ? ", " : ",\n" + std::string(axis + 1, ' ');
  out << '[';
  for (index.push_back(0); index.back() < extent; ++index.back()) {
    if (index.back() > 0) out << separator;
    if (abridged && index.back() == printed_at_each_end) {
      out << "..." << separator;
      index.back() = extent - printed_at_each_end;
    }
    print_elements(out, tensor, index);
  }
  index.pop_back();
  out << ']';
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 6> names{"boolean", "u8", "i32", "i64", "f32", "f64"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  const TrapsOff traps_off;
  out << tensor.dtype() << str(tensor.shape());
  if (tensor.device() != Device::cpu()) out << " on " << tensor.device();
  if (tensor.size() == 0) return out << " []";
  out << (tensor.shape().size() > 1 ? '\n' : ' ');
  Extents index;
  print_elements(out, tensor.to(Device::cpu()), index);
  return out;
}

}  // namespace tenon
