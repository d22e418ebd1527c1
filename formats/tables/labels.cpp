#include "formats/tables/labels.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>

#include "formats/errors.hpp"
#include "formats/reader.hpp"

namespace tenon::io {
namespace {

std::string mapped(std::string_view text, unsigned options) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                             &bytes, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) fail("{}: {}", excerpt(text), utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

inline Labels::Id& Labels::slot_for(std::string_view text) {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t i = std::hash<std::string_view>()(text);; ++i)
    if (Id& slot = slots_[i & mask]; slot == 0 || (*this)[slot - 1] == text) return slot;
}

Labels::Id Labels::id_of(std::string_view text) {
  if (2 * starts_.size() > slots_.size()) {
    if (starts_.size() > INT32_MAX) fail<LimitError>("a column has more than {} labels", INT32_MAX);
    require_memory(std::ssize(letters_) + std::ssize(starts_) * std::int64_t{sizeof(std::string)}, "its labels");
    slots_ = std::vector<Id>();
    slots_.resize(std::max<std::size_t>(64, std::bit_ceil(2 * starts_.size())));
    for (Id id = 0; id < size(); ++id) slot_for((*this)[id]) = id + 1;
  }
  Id& slot = slot_for(text);
  if (slot == 0) {
    letters_ += text;
    starts_.push_back(letters_.size());
    slot = size();
  }
  return slot - 1;
}

// Comparing texts misses the cache, so each id carries the first bytes after those that all the texts share.
void Labels::sort(std::vector<Id>& ids) {
  slots_ = std::vector<Id>();
  if (ids.empty()) return;
  std::string_view shared = (*this)[ids[0]];
  for (const Id id : ids) shared = {shared.begin(), std::ranges::mismatch(shared, (*this)[id]).in1};
  struct Keyed {
    std::uint64_t key;
    Id id;
  };
  std::vector<Keyed> keyed;
  keyed.reserve(ids.size());
  for (const Id id : ids) {
    const std::string_view rest = (*this)[id].substr(shared.size());
    std::uint64_t key = 0;
    for (std::size_t i = 0; i < sizeof key; ++i)
      key = key << 8U | (i < rest.size() ? static_cast<unsigned char>(rest[i]) : 0U);
    keyed.push_back({key, id});
  }
  std::sort(keyed.begin(), keyed.end(), [&](const Keyed& a, const Keyed& b) {
    return a.key != b.key ? a.key < b.key : (*this)[a.id] < (*this)[b.id];
  });
  std::ranges::transform(keyed, ids.begin(), &Keyed::id);
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
}

std::string composed(std::string_view text) {
  std::string result = mapped(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  for (const std::string_view space : {"\u00A0", "\u202F"})
    for (std::size_t at = result.find(space); at != std::string::npos; at = result.find(space, at))
      result.replace(at, space.size(), " ");
  return result;
}

std::string folded(std::string_view text) {
  std::string result = mapped(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD |
                                        UTF8PROC_IGNORE | UTF8PROC_STRIPCC);
  result.erase(std::unique(result.begin(), result.end(), [](char a, char b) { return a == ' ' && b == ' '; }),
               result.end());
  if (result.size() > 1 && result.ends_with('.')) result.pop_back();
  return result;
}

}  // namespace tenon::io
