// A mapped tensor borrows its memory, so its pointer to a buffer is null. But that pointer has a deleter, which holds
// the mapping. Views copy the pointer, and so keep the mapping alive.
#include <sys/mman.h>
#include <tenon/mapped.hpp>

#include <algorithm>
#include <cerrno>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/tensors/stored.hpp"

namespace tenon {
namespace io {
namespace {

struct MappingHolder {
  void operator()(const Buffer*) const {}

  std::shared_ptr<std::byte> file_start;
  StoredTensor whole;
};

std::int64_t end_of(const StoredTensor& stored) { return stored.position + count_of(stored.shape) * stored.type.bytes; }

std::shared_ptr<std::byte> map_file(const std::filesystem::path& path, const OpenFile& file, std::int64_t bytes) {
  const auto size = static_cast<std::size_t>(bytes);
  void* start = nullptr;
  about(path.string(), [&] {
    start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
    if (start != MAP_FAILED) return;
    if (errno != ENOMEM) fail_with_errno();
    fail<LimitError>(
        "there is no address space left to map {} bytes, as under `ulimit -v`; datasets::from_npy and "
        "from_safetensors need none",
        bytes);
  });
  return {static_cast<std::byte*>(start), [size](std::byte* mapped) { munmap(mapped, size); }};
}

// A file may hold any byte for true, but a bool may not.
bool has_only_0_and_1(const StoredTensor& stored) {
  constexpr std::int64_t chunk_bytes = 1 << 16;
  std::string chunk;
  for (std::int64_t position = stored.position; position < end_of(stored); position += chunk_bytes) {
    chunk.resize(static_cast<std::size_t>(std::min(chunk_bytes, end_of(stored) - position)));
    stored.file->read(position, chunk);
    if (std::ranges::any_of(chunk, [](unsigned char byte) { return byte > 1; })) return false;
  }
  return true;
}

void require_usable_in_place(const StoredTensor& stored) {
  const auto refuse = [](std::string_view cause) {
    fail("it cannot be mapped, since {}; load it whole, or in batches by datasets::from_npy or from_safetensors",
         cause);
  };
  const DType dtype = widened(stored.type);
  if (stored.type != element_type_of(dtype))
    refuse(fmt::format("its elements must be converted to {}", name_of(dtype)));
  if (stored.order != std::endian::native && stored.type.bytes > 1) refuse("its byte order is not this machine's");
  if (stored.position % stored.type.bytes != 0 && count_of(stored.shape) > 0) refuse("its elements are not aligned");
  if (dtype == boolean && !has_only_0_and_1(stored)) refuse("some of its booleans are neither 0 nor 1");
}

Tensor tensor_in(const std::shared_ptr<std::byte>& file_start, const StoredTensor& stored) {
  about(stored.subject, [&] { require_usable_in_place(stored); });
  std::shared_ptr<const Buffer> holder(nullptr, MappingHolder{file_start, stored});
  std::byte* const data = file_start.get() + (count_of(stored.shape) > 0 ? stored.position : 0);
  return tensor_of({widened(stored.type), stored.shape, stored.strides, data, std::move(holder), true});
}

}  // namespace

std::optional<StoredTensor> stored_behind(const Tensor& tensor) {
  const Array& view = array_of(tensor);
  const auto* holder = std::get_deleter<MappingHolder>(view.buffer);
  if (holder == nullptr) return std::nullopt;
  StoredTensor stored = holder->whole;
  stored.shape = view.shape;
  stored.strides = view.strides;
  stored.position = view.data - holder->file_start.get();
  return stored;
}

}  // namespace io

Tensor load_mapped(const std::filesystem::path& path) {
  const io::StoredTensor stored = io::open_npy(path);
  return io::tensor_in(io::map_file(path, *stored.file, io::end_of(stored)), stored);
}

NamedTensors load_named_mapped(const std::filesystem::path& path) {
  const std::map<std::string, io::StoredTensor> all = io::open_safetensors(path);
  if (all.empty()) return {};
  std::int64_t bytes = 0;
  for (const auto& [name, stored] : all) bytes = std::max(bytes, io::end_of(stored));
  const std::shared_ptr<std::byte> file_start = io::map_file(path, *all.begin()->second.file, bytes);
  NamedTensors tensors;
  for (const auto& [name, stored] : all) tensors[name] = io::tensor_in(file_start, stored);
  return tensors;
}

}  // namespace tenon
