#include "runtime/memory/destinations.hpp"

#include <algorithm>

#include "core/gpu.hpp"
#include "core/overlap.hpp"
#include "core/strided_copy.hpp"

namespace tenon {
namespace {

// What a GPU's allocations have, and so its kernels may count on in a result.
constexpr std::int64_t gpu_alignment = 256;

bool is_dense(const Array& array) { return tenon::is_dense(array.shape, array.strides); }
std::int64_t dense_bytes(const Array& array) { return count_of(array.shape) * size_of(array.dtype); }

bool can_fill(const Tensor& given, const Array& wanted) {
  const auto& array = Access::array(given);
  return array && array->dtype == wanted.dtype && array->shape == wanted.shape && !array->is_read_only &&
         !overlaps_itself(*array);
}

bool kernels_can_write(const Tensor& tensor, Device device) {
  const Array& array = array_of(tensor);
  return tensor.device() == device && is_dense(array) &&
         (device == Device::cpu() || (array.data - array.buffer->data()) % gpu_alignment == 0);
}

// Whether a GPU can copy a result straight to the tensor.
bool takes_one_copy(const Tensor& tensor, Device gpu) {
  return is_dense(array_of(tensor)) && (tensor.device() == gpu || tensor.device() == Device::cpu());
}

// Copies dense elements to the part of `to` that starts at `corner` and has the axes from `axis` on. It returns the end
// of what it read. Unlike a StridedCopy, it needs no memory of its own.
const std::byte* spread(const std::byte* from, const Array& to, std::byte* corner, std::size_t axis) {
  const std::size_t axes = to.shape.size() - axis;
  const std::int64_t size = size_of(to.dtype);
  if (axes > 2) {
    for (std::int64_t i = 0; i < to.shape[axis]; ++i)
      from = spread(from, to, corner + i * to.strides[axis] * size, axis + 1);
    return from;
  }
  const std::int64_t rows = axes == 2 ? to.shape[axis] : 1, columns = axes > 0 ? to.shape.back() : 1;
  const PlaneStrides strides{axes == 2 ? to.strides[axis] : 0, axes > 0 ? to.strides.back() : 1};
  // A transposing copy goes in narrow bands, so that both sides use whole cache lines.
  constexpr std::int64_t transposing_band = 16;
  const std::int64_t band = rows > 1 && std::abs(strides.row) < std::abs(strides.column) ? transposing_band : columns;
  for (std::int64_t column = 0; column < columns; column += band)
    copy_plane(corner + column * strides.column * size, strides, from + column * size, {columns, 1}, rows,
               std::min(band, columns - column), size);
  return from + rows * columns * size;
}

}  // namespace

void reserve(std::unique_ptr<Buffer>& buffer, std::int64_t bytes, Device device) {
  if (buffer && buffer->size() >= bytes) return;
  if (buffer && device == Device::cpu()) bytes = std::max(bytes, std::min(buffer->size() * 3 / 2, memory_limit() / 2));
  buffer.reset();
  buffer = std::make_unique<Buffer>(bytes, device);
}

void require_fillable(const Tensor& given, const Array& wanted, std::size_t position, const Var& output) {
  if (can_fill(given, wanted)) return;
  const std::string result =
      fmt::format("result {}{}", position, output.name().empty() ? "" : ", " + describe(output) + ",");
  if (!Access::array(given)) fail<Error>("{} is given an empty Tensor to fill", result);
  const std::string misfit =
      fmt::format("{} is {}, but the memory given for it is {}", result, str(Type{wanted.dtype, wanted.shape}),
                  str(Type{given.dtype(), given.shape()}));
  if (given.dtype() != wanted.dtype) fail<TypeError>("{}", misfit);
  if (given.shape() != wanted.shape) fail<ShapeError>("{}", misfit);
  if (array_of(given).is_read_only)
    fail<Error>("{} is given read-only memory: it is mapped, or was borrowed as const", result);
  fail<ShapeError>("{} is given memory whose elements overlap: the shape {} has the strides {}", result,
                   str(given.shape()), str(given.strides()));
}

void Destinations::place_own(const Tensors& results) {
  addresses_.clear();
  staged_.clear();
  for (const Tensor& result : results) addresses_.push_back(array_of(result).data);
}

void Destinations::place(const Tensors& arguments, const Tensors& results, Device device) {
  place_own(results);
  for (std::size_t i = 0; i < results.size(); ++i)
    if (results[i].size() > 0 && !kernels_can_write(results[i], device)) addresses_[i] = nullptr;
  stage_overlapping(arguments, results);

  std::int64_t total = 0, most_on_host = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (addresses_[i] != nullptr || results[i].size() == 0) continue;
    const Array& array = array_of(results[i]);
    staged_.push_back(i);
    total += round_up(dense_bytes(array), gpu_alignment);
    if (!takes_one_copy(results[i], device)) most_on_host = std::max(most_on_host, dense_bytes(array));
  }
  if (staged_.empty()) return;
  reserve(staging_, total, device);
  if (device != Device::cpu()) reserve(on_host_, most_on_host, Device::cpu());
  std::byte* next = staging_->data();
  for (const std::size_t i : staged_)
    addresses_[i] = std::exchange(next, next + round_up(dense_bytes(array_of(results[i])), gpu_alignment));
}

// Clears the address of each result that overlaps an argument. Sorted by address, an array can meet only its
// neighbours.
void Destinations::stage_overlapping(const Tensors& arguments, const Tensors& results) {
  spans_.clear();
  const auto add = [&](const Tensor& tensor, std::optional<std::size_t> result) {
    const Array& array = array_of(tensor);
    const auto [start, bytes] = footprint_of(array);
    if (bytes > 0) spans_.push_back({array.data + start, array.data + start + bytes, &tensor, result});
  };
  for (const Tensor& argument : arguments) add(argument, std::nullopt);
  for (std::size_t i = 0; i < results.size(); ++i) add(results[i], i);
  std::ranges::sort(spans_, {}, &Span::begin);

  for (auto low = spans_.begin(); low != spans_.end(); ++low)
    for (auto high = low + 1; high != spans_.end() && std::less()(high->begin, low->end); ++high) {
      const std::optional<std::size_t> a = low->result, b = high->result, either = a ? a : b;
      if (!either || low->tensor->device() != high->tensor->device() ||
          !overlap(array_of(*low->tensor), array_of(*high->tensor)))
        continue;
      if (a && b) fail<Error>("the memory given for results {} and {} overlaps", std::min(*a, *b), std::max(*a, *b));
      addresses_[*either] = nullptr;
    }
}

void Destinations::deliver(const Tensors& results) const {
  for (const std::size_t i : staged_) {
    const Array& to = array_of(results[i]);
    const Device source = staging_->device(), target = results[i].device();
    std::byte* staged = addresses_[i];
    if (source != Device::cpu()) {
      const bool arrives = takes_one_copy(results[i], source);
      gpu_of(source).copy_now(arrives ? to.data : on_host_->data(), staged, dense_bytes(to),
                              arrives && target == source ? Route::within : Route::to_host);
      if (arrives) continue;
      staged = on_host_->data();
    }
    if (target == Device::cpu()) {
      spread(staged, to, to.data, 0);
    } else {
      copy_elements(results[i], wrap_bytes(staged, to.shape, to.dtype));
    }
  }
}

}  // namespace tenon
