// Safetensors: the length of a JSON header, that header, and little-endian elements with no gaps between tensors.
#include "formats/tensors/safetensors.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tensors/elements.hpp"

namespace tenon {
namespace io {
namespace {

using Json = nlohmann::json;

constexpr std::endian order = std::endian::little;
constexpr int length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.
constexpr std::int64_t memory_per_value = 128;         // Of parsed JSON.
constexpr const char* metadata_key = "__metadata__";

struct NamedType {
  std::string_view name;
  ElementType type;
};
constexpr std::array<NamedType, 13> types = {{{"BOOL", {Kind::truth, 1}},
                                              {"U8", {Kind::natural, 1}},
                                              {"U16", {Kind::natural, 2}},
                                              {"U32", {Kind::natural, 4}},
                                              {"U64", {Kind::natural, 8}},
                                              {"I8", {Kind::integer, 1}},
                                              {"I16", {Kind::integer, 2}},
                                              {"I32", {Kind::integer, 4}},
                                              {"I64", {Kind::integer, 8}},
                                              {"BF16", {Kind::brain_real, 2}},
                                              {"F16", {Kind::real, 2}},
                                              {"F32", {Kind::real, 4}},
                                              {"F64", {Kind::real, 8}}}};

using Entry = SafetensorsEntry;

Json read_header(Reader& reader) {
  if (reader.peek(length_bytes + 1).size() > length_bytes && !is_safetensors(reader))
    fail("it is not a safetensors file");
  const std::uint64_t length = reader.read_unsigned(length_bytes, order, "its header's length");
  if (length > longest_header) fail("its header of {} bytes is over the format's limit of {}", length, longest_header);
  const std::string text = reader.read(static_cast<std::int64_t>(length), "its header");
  const auto values = std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  require_memory(std::ssize(text) + values * memory_per_value, "the values in its header");
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("its header is not valid JSON");
  return header;
}

Extents sizes_in(const Json& description, const char* key) {
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array()) fail("it has no list called {}", key);
  Extents sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || !std::in_range<std::int64_t>(size.get<std::uint64_t>()))
      fail("its {} must be whole numbers below 2^63, and none negative", key);
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

Entry entry_from(const std::string& name, const Json& description) {
  const auto dtype = description.find("dtype");
  if (dtype == description.end() || !dtype->is_string()) fail("it has no dtype");
  const auto& dtype_name = dtype->get_ref<const std::string&>();
  const auto* known = std::ranges::find(types, dtype_name, &NamedType::name);
  if (known == types.end()) fail("Tenon cannot read the dtype {}", excerpt(dtype_name));
  const Extents shape = sizes_in(description, "shape"), offsets = sizes_in(description, "data_offsets");
  const std::int64_t bytes = count_of(shape) * known->type.bytes;
  if (offsets.size() != 2) fail("it has {} data_offsets, not 2", offsets.size());
  if (offsets[1] - offsets[0] != bytes)
    fail("{}{} takes {} bytes, but its data_offsets are {}", dtype_name, str(shape), bytes, str(offsets));
  return {name, known->type, shape, offsets[0], offsets[1]};
}

std::map<std::string, std::string> metadata_from(const Json& object) {
  std::map<std::string, std::string> metadata;
  if (!object.is_object() && !object.is_null()) fail("its metadata is not a JSON object");
  for (const auto& item : object.items()) {
    if (!item.value().is_string()) fail("its metadata {} is not a string", excerpt(item.key()));
    metadata[item.key()] = item.value().get<std::string>();
  }
  return metadata;
}

// Puts the entries in the file's order, and checks that they tile it.
void arrange(std::vector<Entry>& entries) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t position = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != position)
      fail("{} starts at offset {}, but the tensors before it end at {}", excerpt(entry.name), entry.begin, position);
    position = entry.end;
  }
}

void require_memory_for(const std::vector<Entry>& entries) {
  std::int64_t memory = 0;
  for (const Entry& entry : entries) {
    memory += count_of(entry.shape) * size_of(widened(entry.type));
    require_memory(memory, "its tensors");
  }
}

// The widest elements go first, which aligns them all for readers that map the file.
std::vector<std::pair<std::string, Tensor>> in_file_order(const NamedTensors& tensors) {
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const std::int64_t width : {8, 4, 1})
    for (const auto& named : tensors)
      if (size_of(named.second.dtype()) == width) ordered.emplace_back(named);
  return ordered;
}

std::string header_text(const Json& header) {
  try {
    std::string text = header.dump();
    text.resize(static_cast<std::size_t>(round_up(std::ssize(text), length_bytes)), ' ');
    if (text.size() > longest_header)
      fail<LimitError>("a header of {} bytes is over the format's limit of {}", text.size(), longest_header);
    return text;
  } catch (const Json::type_error&) {
    fail("safetensors cannot hold a name or metadata that is not UTF-8");
  }
}

void write_archive(Sink out, const Archive& archive) {
  if (archive.tensors.contains(metadata_key)) fail("safetensors keeps the name {} for itself", metadata_key);
  const auto tensors = in_file_order(archive.tensors);
  Json header = Json::object();
  for (const auto& [key, value] : archive.metadata) header[metadata_key][key] = value;
  std::int64_t position = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::int64_t end = position + tensor.size() * size_of(tensor.dtype());
    Json& description = header[name];
    description["dtype"] = std::ranges::find(types, element_type_of(tensor.dtype()), &NamedType::type)->name;
    description["shape"] = tensor.shape();
    description["data_offsets"] = Extents{position, end};
    position = end;
  }
  const std::string text = header_text(header);
  out(bytes_of(text.size(), length_bytes, order));
  out(text);
  for (const auto& [name, tensor] : tensors) write_elements(out, tensor, order);
}

}  // namespace

bool is_safetensors(Reader& reader) {
  const std::string_view start = reader.peek(length_bytes + 1);
  return start.size() > length_bytes && start.back() == '{';
}

SafetensorsHeader read_safetensors_header(Reader& reader, bool must_fit_memory) {
  std::map<std::string, std::string> metadata;
  std::vector<Entry> entries;
  const Json header = read_header(reader);
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key)
      metadata = metadata_from(item.value());
    else
      about(excerpt(item.key()), [&] { entries.push_back(entry_from(item.key(), item.value())); });
  }
  arrange(entries);
  if (must_fit_memory) require_memory_for(entries);
  if (!entries.empty() && reader.remaining()) reader.require(entries.back().end, "its tensors");
  return {std::move(entries), std::move(metadata)};
}

Archive read_archive(Reader& reader) {
  const SafetensorsHeader header = read_safetensors_header(reader);
  Archive archive{.metadata = header.metadata};
  for (const Entry& entry : header.entries)
    about(excerpt(entry.name),
          [&] { archive.tensors[entry.name] = read_elements(reader, entry.type, order, entry.shape); });
  reader.expect_end();
  return archive;
}

}  // namespace io

Archive read_safetensors(const std::filesystem::path& path) {
  Archive archive;
  io::read_file(path, [&](io::Reader& reader) { archive = io::read_archive(reader); });
  return archive;
}

void write_safetensors(const std::filesystem::path& path, const Archive& archive) {
  io::write_file(path, [&](io::Sink out) { io::write_archive(out, archive); });
}

}  // namespace tenon
