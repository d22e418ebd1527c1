// NumPy's .npz: a zip file of .npy files. It is read from front to back, so it may itself be gzipped, and members
// cannot overlap. The directory at the end must then agree with what was read.
#include <algorithm>
#include <set>

#include "core/array.hpp"
#include "formats/compression.hpp"
#include "formats/encoding.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tensors/elements.hpp"

namespace tenon::io {
namespace {

constexpr std::endian order = std::endian::little;
constexpr std::string_view suffix = ".npy";

// The signature of each kind of record.
constexpr std::string_view member_mark = "PK\3\4", descriptor_mark = "PK\7\10", listing_mark = "PK\1\2",
                           end64_mark = "PK\6\6", locator_mark = "PK\6\7", end_mark = "PK\5\6";
constexpr std::uint64_t encrypted_flag = 1, descriptor_flag = 1U << 3U, utf8_flag = 1U << 11U;
constexpr std::uint64_t stored = 0, deflated = 8;
// A field that is all ones has its value in a zip64 record.
constexpr std::uint64_t max16 = 0xFFFF, max32 = 0xFFFFFFFF, zip64_tag = 1, zip64_version = 45;

// ---- Reading ----

bool take(Reader& zip, std::string_view mark) {
  if (zip.peek(mark.size()) != mark) return false;
  zip.skip(mark.size());
  return true;
}

std::uint64_t field(std::string_view record, std::size_t offset, std::size_t bytes) {
  return unsigned_from(record.substr(offset, bytes), order);
}

// Text whose length is a field of a record.
std::string read_sized(Reader& zip, std::string_view record, std::size_t offset, std::string_view what) {
  return zip.read(static_cast<std::int64_t>(field(record, offset, 2)), what);
}

std::string_view zip64_fields(std::string_view extras) {
  while (extras.size() >= 4) {
    const std::string_view fields = extras.substr(4, field(extras, 2, 2));
    if (field(extras, 0, 2) == zip64_tag) return fields;
    extras.remove_prefix(4 + fields.size());
  }
  return {};
}

struct Member {
  std::string name;
  std::uint64_t flags, method;
  Checksum contents;
  std::uint64_t packed_size;  // As it lies in the zip file.
  bool zip64;
};

Member read_member_header(Reader& zip) {
  const std::string record = zip.read(26, "a member's header");
  std::string name = read_sized(zip, record, 22, "a member's name");
  const std::string extras = read_sized(zip, record, 24, "a member's extra fields");
  const std::string_view wide = zip64_fields(extras);
  std::uint64_t size = field(record, 18, 4), packed_size = field(record, 14, 4);
  const std::size_t after_size = size == max32 ? 8 : 0;
  if (size == max32 && wide.size() >= 8) size = field(wide, 0, 8);
  if (packed_size == max32 && wide.size() >= after_size + 8) packed_size = field(wide, after_size, 8);
  const Checksum contents{field(record, 10, 4), size};
  return {std::move(name), field(record, 2, 2), field(record, 4, 2), contents, packed_size, !wide.empty()};
}

// A writer that cannot seek puts the checksum after the contents.
Checksum read_descriptor(Reader& zip, bool zip64) {
  take(zip, descriptor_mark);
  const std::size_t width = zip64 ? 8 : 4;
  const std::string record = zip.read(static_cast<std::int64_t>(4 + 2 * width), "its checksum");
  return {field(record, 0, 4), field(record, 4 + width, width)};
}

void skip_rest(Reader& reader) {
  while (!reader.peek_some().empty()) reader.skip(reader.peek_some().size());
}

// Where nothing else tells the length of stored bytes, they end at a descriptor that states their own checksum.
void skip_to_descriptor(Reader& zip, Checksum& passed) {
  for (;;) {
    const std::string_view ahead = zip.peek_some(), before = ahead.substr(0, ahead.find(descriptor_mark[0], 1));
    if (ahead.empty()) fail("it is cut short or corrupt");
    const std::size_t count = before.size();
    if (const std::string_view next = zip.peek(16); next.size() == 16 && next.starts_with(descriptor_mark) &&
                                                    field(next, 4, 4) == passed.crc &&
                                                    field(next, 8, 4) == (passed.size & max32))
      return;
    passed.add(zip.peek(count));
    zip.skip(count);
  }
}

// A member's tensor, or why it has none.
struct Contents {
  std::optional<Tensor> tensor = {};
  std::string fault = {};
  bool is_damaged = false;
};

// Throws if the member is damaged. One that only holds something else is read to its end, and has the right checksum.
Contents unpack(Reader& packed, const Member& member, std::optional<std::int64_t> most_bytes) {
  const bool is_stored = member.method == stored, has_descriptor = (member.flags & descriptor_flag) != 0;
  const Source bytes = is_stored ? [&](std::span<char> into) { return packed.read_some(into); } : inflated(packed);
  Checksum found;
  const auto summed = [&](std::span<char> into) {
    const std::size_t got = bytes(into);
    found.add({into.data(), got});
    return got;
  };
  Reader plain(summed, is_stored ? most_bytes : std::nullopt);
  Contents contents;
  try {
    if (member.name.ends_with(".pkl")) fail("Tenon does not read pickles; from PyTorch, save as safetensors");
    contents.tensor = read_npy(plain);
  } catch (const FileError& error) {
    contents.fault = error.what();
    is_stored&& has_descriptor ? skip_to_descriptor(packed, found) : skip_rest(plain);
  }
  if (!is_stored) plain.expect_end();
  const Checksum stated =
      has_descriptor ? read_descriptor(packed, member.zip64 || found.size >= max32) : member.contents;
  if (found.size != stated.size) fail("its array takes {} bytes, but the zip file says {}", found.size, stated.size);
  if (found.crc != stated.crc) fail("it is corrupt: its checksum is wrong");
  return contents;
}

// Empty if Tenon can unpack the member.
std::string bar_to_unpacking(const Member& member) {
  if ((member.flags & encrypted_flag) != 0) return "it is encrypted";
  if (member.method == stored || member.method == deflated) return "";
  return fmt::format("it is compressed by method {}, but Tenon reads only deflate", member.method);
}

// Throws only if the start of the next member cannot be found.
Contents read_member(Reader& zip, const Member& member) {
  Contents contents{.fault = bar_to_unpacking(member)};
  if ((member.flags & descriptor_flag) != 0) {
    if (!contents.fault.empty()) fail("{}", contents.fault);
    return unpack(zip, member, zip.remaining());
  }
  std::uint64_t left = member.packed_size;
  Reader packed([&](std::span<char> into) {
    const std::size_t got = zip.read_some(into.first(std::min<std::uint64_t>(into.size(), left)));
    left -= got;
    return got;
  });
  try {
    if (contents.fault.empty()) contents = unpack(packed, member, zip.remaining());
  } catch (const FileError& error) {
    contents = {.fault = error.what(), .is_damaged = true};
  }
  skip_rest(packed);
  if (left > 0) fail("it ends after {} of its {} bytes", member.packed_size - left, member.packed_size);
  return contents;
}

std::string key_for(std::string_view name) {
  return std::string(name.substr(0, name.size() - (name.ends_with(suffix) ? suffix.size() : 0)));
}

void read_directory(Reader& zip, std::set<std::string> unlisted) {
  constexpr std::string_view what = "its zip directory";
  while (take(zip, listing_mark)) {
    const std::string record = zip.read(42, what), name = read_sized(zip, record, 24, what);
    if (unlisted.erase(key_for(name)) == 0) fail("{} lists {}, which it does not hold", what, excerpt(name));
    read_sized(zip, record, 26, what);  // Extra fields.
    read_sized(zip, record, 28, what);  // A comment.
  }
  if (take(zip, end64_mark)) zip.read(52, what);
  if (take(zip, locator_mark)) zip.read(16, what);
  if (!take(zip, end_mark)) fail("{} is cut short or corrupt", what);
  read_sized(zip, zip.read(18, what), 16, what);  // A comment.
  if (!unlisted.empty()) fail("{} does not list {}", what, excerpt(*unlisted.begin()));
  zip.expect_end();
}

// ---- Writing ----

struct Field {
  std::uint64_t value;
  int bytes;
};

std::string packed(std::initializer_list<Field> fields) {
  std::string record;
  for (const auto& [value, bytes] : fields) record += bytes_of(value, bytes, order);
  return record;
}

// What a member's header and its listing share. Every member is zip64, as NumPy's are, so small files and large
// ones are written alike. The date is the format's first day, so equal tensors give equal files.
std::string description(const std::string& name, Checksum contents, std::string_view extras) {
  constexpr std::uint64_t midnight = 0, first_day = 0x21;
  return packed({{zip64_version, 2}, {utf8_flag, 2}, {stored, 2}, {midnight, 2}, {first_day, 2}, {contents.crc, 4}}) +
         packed({{max32, 4}, {max32, 4}, {name.size(), 2}, {extras.size(), 2}});
}

std::string member_header(const std::string& name, Checksum contents) {
  const std::string extras = packed({{zip64_tag, 2}, {16, 2}, {contents.size, 8}, {contents.size, 8}});
  return std::string(member_mark) + description(name, contents, extras) + name + extras;
}

std::string listing(const std::string& name, Checksum contents, std::uint64_t offset) {
  const std::string extras = packed({{zip64_tag, 2}, {24, 2}, {contents.size, 8}, {contents.size, 8}, {offset, 8}});
  const std::string no_comment_or_attributes(10, '\0');
  return std::string(listing_mark) + packed({{zip64_version, 2}}) + description(name, contents, extras) +
         no_comment_or_attributes + packed({{max32, 4}}) + name + extras;
}

void write_end(Sink out, std::uint64_t count, std::uint64_t size, std::uint64_t offset) {
  // NumPy knows an empty file only by the plain record at its start.
  if (count > 0) {
    out(end64_mark);
    out(packed(
        {{44, 8}, {zip64_version, 2}, {zip64_version, 2}, {0, 8}, {count, 8}, {count, 8}, {size, 8}, {offset, 8}}));
    out(locator_mark);
    out(packed({{0, 4}, {offset + size, 8}, {1, 4}}));
  }
  const Field few{std::min(count, max16), 2};
  out(end_mark);
  out(packed({{0, 4}, few, few, {std::min(size, max32), 4}, {std::min(offset, max32), 4}, {0, 2}}));
}

}  // namespace

bool is_npz(Reader& reader) { return reader.peek(4) == member_mark || reader.peek(4) == end_mark; }

NpzContents read_npz(Reader& reader) {
  if (!is_npz(reader)) fail("it is not a .npz file");
  NpzContents npz;
  std::set<std::string> keys;
  std::int64_t memory = 0;
  while (take(reader, member_mark)) {
    const Member member = read_member_header(reader);
    const std::string key = key_for(member.name);
    if (!keys.insert(key).second) fail("it holds {} twice", excerpt(key));
    Contents contents;
    about(excerpt(member.name), [&] { contents = read_member(reader, member); });
    if (contents.tensor) {
      memory += contents.tensor->size() * size_of(contents.tensor->dtype());
      require_memory(memory, "its tensors");
      npz.tensors[key] = *contents.tensor;
    } else if (!member.name.ends_with('/')) {  // A folder holds nothing itself.
      npz.unreadable.push_back({key, member.name, contents.fault, contents.is_damaged});
    }
  }
  try {
    read_directory(reader, std::move(keys));
  } catch (const FileError& error) {
    if (npz.unreadable.empty()) throw;
    // What was passed over may be the better clue to what kind of file this is.
    fail("{}: {}; and {}", excerpt(npz.unreadable[0].file_name), npz.unreadable[0].cause, error.what());
  }
  return npz;
}

void write_npz(Sink out, const NamedTensors& tensors) {
  std::string directory;
  std::uint64_t offset = 0;
  for (const auto& [key, tensor] : tensors) {
    const std::string name = key + std::string(suffix);
    if (name.size() > max16 || name.find('\0') != std::string::npos || !is_utf8(name))
      fail("the name {} must be UTF-8, with no null, and shorter than 64 KiB", excerpt(key));
    const Tensor dense = dense_on_cpu(tensor);
    Checksum contents;
    write_npy([&](std::string_view bytes) { contents.add(bytes); }, dense);
    const std::string header = member_header(name, contents);
    out(header);
    write_npy(out, dense);
    directory += listing(name, contents, offset);
    offset += header.size() + contents.size;
  }
  out(directory);
  write_end(out, tensors.size(), directory.size(), offset);
}

}  // namespace tenon::io
