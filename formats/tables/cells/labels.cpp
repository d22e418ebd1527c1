#include "formats/tables/cells/labels.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <span>

#include "formats/errors.hpp"
#include "formats/reader.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t slots_in_cache = 1U << 15U;
constexpr std::size_t short_run = 48;  // Comparisons sort so few items faster.

Labels::Id hash_of(std::string_view text) { return static_cast<Labels::Id>(std::hash<std::string_view>()(text)); }

struct Keyed {
  std::uint64_t key;
  Labels::Id id;
};

// The first eight bytes, as a number that sorts as they do.
std::uint64_t key_of(std::string_view text) {
  std::uint64_t key = 0;
  for (std::size_t i = 0; i < sizeof key; ++i)
    key = key << 8U | (i < text.size() ? static_cast<unsigned char>(text[i]) : 0U);
  return key;
}

// A radix sort, from the byte at `shift` down.
void sort_by_key(std::span<Keyed> items, std::span<Keyed> spare, unsigned shift = 56) {
  if (items.size() <= short_run) return static_cast<void>(std::ranges::sort(items, {}, &Keyed::key));
  const auto byte_of = [&](const Keyed& item) { return item.key >> shift & 0xFFU; };
  std::array<std::uint32_t, 256> places{};  // Where the next item with each byte goes.
  for (const Keyed& item : items) ++places[byte_of(item)];
  std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
  for (const Keyed& item : items) spare[places[byte_of(item)]++] = item;
  std::ranges::copy(spare.first(items.size()), items.begin());
  for (std::uint32_t start = 0; const std::uint32_t end : places) {
    if (shift > 0 && end - start > 1) sort_by_key(items.subspan(start, end - start), spare, shift - 8);
    start = end;
  }
}

std::string mapped(std::string_view text, unsigned options) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                             &bytes, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) fail("{}: {}", excerpt(text), utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

void Labels::grow() {
  if (size() >= 1U << 30U) fail<LimitError>("a column has over {} labels", size());
  require_memory(std::ssize(letters_) + std::ssize(starts_) * std::int64_t{sizeof(std::string)}, "its labels");
  slots_ = std::vector<Id>();
  slots_.resize(std::max<std::size_t>(64, std::bit_ceil(2 * starts_.size())));
  const auto mask = static_cast<Id>(slots_.size() - 1);
  // The hashes of a batch come first, so that its misses of the cache overlap.
  std::array<Id, 256> hashes{};
  for (Id first = 0; first < size(); first += Id{hashes.size()}) {
    const Id count = std::min<Id>(hashes.size(), size() - first);
    for (Id k = 0; k < count; ++k) {
      hashes[k] = hash_of((*this)[first + k]);
      __builtin_prefetch(&slots_[hashes[k] & mask]);
    }
    for (Id k = 0; k < count; ++k) {
      Id i = hashes[k];
      while (slots_[i & mask] != 0) ++i;
      slots_[i & mask] = (hashes[k] & ~mask) | (first + k + 1);
    }
  }
}

Labels::Id Labels::id_of(std::string_view text) {
  if (2 * starts_.size() > slots_.size()) grow();
  const Id hash = hash_of(text), mask = static_cast<Id>(slots_.size() - 1);
  Id i = hash;
  for (; slots_[i & mask] != 0; ++i)
    if (const Id slot = slots_[i & mask]; (slot & ~mask) == (hash & ~mask) && (*this)[(slot & mask) - 1] == text)
      return (slot & mask) - 1;
  letters_ += text;
  starts_.push_back(letters_.size());
  slots_[i & mask] = (hash & ~mask) | size();
  return size() - 1;
}

void Labels::expect(std::string_view text) const {
  if (slots_.size() > slots_in_cache) __builtin_prefetch(&slots_[hash_of(text) & (slots_.size() - 1)]);
}

std::vector<std::string> Labels::texts_of(const std::vector<Id>& ids) const {
  std::vector<std::string> texts;
  texts.reserve(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + 16 < ids.size()) {
      __builtin_prefetch(&starts_[ids[i + 16]]);
      __builtin_prefetch(&letters_[starts_[ids[i + 8]]]);
    }
    texts.emplace_back((*this)[ids[i]]);
  }
  return texts;
}

// Comparing texts misses the cache, so each id carries eight bytes of its text as a key: the first after those that all
// the texts share. Each long run of equal keys is then sorted in the same way, by later bytes.
void Labels::sort(std::vector<Id>& ids) {
  slots_ = std::vector<Id>();
  if (ids.empty()) return;
  std::vector<Keyed> keyed(ids.size()), spare(ids.size());
  std::ranges::transform(ids, keyed.begin(), [](Id id) { return Keyed{0, id}; });
  const auto text_of = [&](const Keyed& item) { return (*this)[item.id]; };
  for (std::vector<std::span<Keyed>> runs{keyed}; !runs.empty();) {
    const std::span<Keyed> run = runs.back();
    runs.pop_back();
    std::string_view shared = text_of(run[0]);
    for (const Keyed& item : run)
      if (!text_of(item).starts_with(shared))
        shared = {shared.begin(), std::ranges::mismatch(shared, text_of(item)).in1};
    for (Keyed& item : run) item.key = key_of(text_of(item).substr(shared.size()));
    sort_by_key(run, spare);
    for (auto first = run.begin(); first != run.end();) {
      const std::span tied(first,
                           std::find_if(first, run.end(), [&](const Keyed& item) { return item.key != first->key; }));
      // A whole run ties only if its texts go on with zero bytes.
      if (tied.size() > short_run && tied.size() < run.size())
        runs.push_back(tied);
      else if (tied.size() > 1)
        std::ranges::sort(tied, {}, text_of);
      first = tied.end();
    }
  }
  std::ranges::transform(keyed, ids.begin(), &Keyed::id);
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
}

std::string composed(std::string_view text) {
  std::string result = mapped(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  for (const std::string_view space : {"\u00A0", "\u202F"})
    for (std::size_t at = result.find(space); at != std::string::npos; at = result.find(space, at))
      result.erase(at, space.size() - 1)[at] = ' ';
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
