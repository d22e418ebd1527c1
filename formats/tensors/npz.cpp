// NumPy's .npz: a zip file of .npy files.
#include <set>

#include "core/array.hpp"
#include "formats/encoding.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tensors/elements.hpp"
#include "formats/zip.hpp"

namespace tenon::io {
namespace {

constexpr std::string_view suffix = ".npy";
constexpr std::size_t longest_name = 0xFFFF;  // The zip format's limit.

// A member's tensor, or why it has none.
struct Contents {
  std::optional<Tensor> tensor = {};
  std::string fault = {};
  bool is_damaged = false;
};

// Returns how many bytes were left.
std::uint64_t skip_rest(Reader& reader) {
  std::uint64_t skipped = 0;
  for (std::size_t count = 0; (count = reader.peek_some().size()) > 0; skipped += count) reader.skip(count);
  return skipped;
}

// Throws if the member is damaged. It is always read to its end, since only the checksum tells a damaged array from
// one that Tenon has no type for.
Contents unpack(const ZipReader& archive, const ZipMember& member) {
  const Source bytes = archive.unpacked(member);
  Reader array(bytes, member.most_bytes);
  Contents contents;
  try {
    if (member.name.ends_with(".pkl")) fail("Tenon does not read pickles; from PyTorch, save as safetensors");
    contents.tensor = read_npy(array);
  } catch (const FileError& error) {
    contents.fault = error.what();
  }
  const std::uint64_t unused = skip_rest(array);
  // `array` stops at `most_bytes`, but the checksum is compared only on an attempt to read further.
  Reader(bytes).expect_end();
  if (contents.tensor && unused > 0)
    fail("its array takes {} bytes, but the zip file says {}", member.size - unused, member.size);
  return contents;
}

Contents read_member(const ZipReader& archive, const ZipMember& member) {
  if (!member.refusal.empty()) return {.fault = member.refusal};
  try {
    return unpack(archive, member);
  } catch (const FileError& error) {
    return {.fault = error.what(), .is_damaged = true};
  }
}

std::string key_for(std::string_view name) {
  return std::string(name.substr(0, name.size() - (name.ends_with(suffix) ? suffix.size() : 0)));
}

// The bytes of a .npy file. A tensor that is strided or on a GPU has a dense copy for as long as the source lives.
Source npy_source(const Tensor& tensor) {
  static_assert(std::endian::native == std::endian::little, "the elements are written as they lie in memory");
  return
      [header = npy_header(tensor), dense = dense_on_cpu(tensor), sent = std::size_t{0}](std::span<char> into) mutable {
        const std::string_view elements(bytes_in(dense).data(), bytes_in(dense).size());
        std::size_t filled = sent < header.size() ? header.copy(into.data(), into.size(), sent) : 0;
        if (filled < into.size())
          filled += elements.copy(&into[filled], into.size() - filled, sent + filled - header.size());
        sent += filled;
        return filled;
      };
}

NewZipMember npy_member(std::string name, const Tensor& tensor) {
  const auto element_bytes = static_cast<std::uint64_t>(tensor.size() * size_of(tensor.dtype()));
  return {std::move(name), npy_header(tensor).size() + element_bytes, [tensor] { return npy_source(tensor); }};
}

}  // namespace

bool is_npz(Reader& reader) { return is_zip(reader); }

NpzContents read_npz(Reader& reader) {
  if (!is_npz(reader)) fail("it is not a .npz file");
  const ZipReader archive(reader);
  NpzContents npz;
  std::set<std::string> keys;
  std::int64_t memory = 0;
  for (const ZipMember& member : archive.members()) {
    const std::string key = key_for(member.name);
    if (!keys.insert(key).second) fail("it holds {} twice", excerpt(key));
    Contents contents;
    about(excerpt(member.name), [&] { contents = read_member(archive, member); });
    if (contents.tensor) {
      memory += contents.tensor->size() * size_of(contents.tensor->dtype());
      require_memory(memory, "its tensors");
      npz.tensors[key] = *contents.tensor;
    } else if (!member.name.ends_with('/')) {  // A folder holds nothing itself.
      npz.unreadable.push_back({key, member.name, contents.fault, contents.is_damaged});
    }
  }
  return npz;
}

void write_npz(Sink out, const NamedTensors& tensors) {
  std::vector<NewZipMember> members;
  for (const auto& [key, tensor] : tensors) {
    const std::string name = key + std::string(suffix);
    if (name.size() > longest_name || name.find('\0') != std::string::npos || !is_utf8(name))
      fail("the name {} must be UTF-8, with no null, and shorter than 64 KiB", excerpt(key));
    members.push_back(npy_member(name, tensor));
  }
  write_zip(out, members);
}

}  // namespace tenon::io
