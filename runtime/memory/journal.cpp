#include "runtime/memory/journal.hpp"

#include <algorithm>

namespace tenon {

Journal::Account& Journal::account_of(const std::byte* buffer, std::int64_t bytes) {
  const auto found = std::ranges::find(accounts_, buffer, &Account::buffer);
  return found != accounts_.end() ? *found : accounts_.emplace_back(Account{buffer, bytes});
}

bool Journal::needs_parts(std::byte* buffer, std::int64_t buffer_bytes, std::int64_t parts, std::int64_t part_bytes) {
  std::int64_t& room = account_of(buffer, buffer_bytes).room;
  const std::int64_t needed = parts * (part_bytes + std::int64_t{sizeof(Entry)});
  if (needed > room) {
    keep_whole(buffer, buffer_bytes);
    return false;
  }
  room -= needed;
  return true;
}

void Journal::keep(std::byte* part, std::int64_t bytes) {
  const std::int64_t start = std::ssize(old_bytes_);
  old_bytes_.insert(old_bytes_.end(), part, part + bytes);
  entries_.push_back({part, start, bytes});
}

void Journal::keep_whole(std::byte* buffer, std::int64_t bytes) {
  std::int64_t& room = account_of(buffer, bytes).room;
  if (room >= 0) keep(buffer, bytes);
  room = -1;
}

void Journal::undo() {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
    std::copy_n(old_bytes_.begin() + entry->start, entry->bytes, entry->place);
}

void Journal::clear() {
  old_bytes_.clear();
  entries_.clear();
  accounts_.clear();
}

}  // namespace tenon
