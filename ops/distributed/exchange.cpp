#include "ops/distributed/exchange.hpp"

#include <cfenv>
#include <cstring>

#include "ops/combine.hpp"

namespace tenon::distributed {
namespace {

// Any thread of any rank must round alike, whether or not it flushes denormals or traps.
class PlainFloats {
 public:
  PlainFloats() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  PlainFloats(const PlainFloats&) = delete;
  PlainFloats& operator=(const PlainFloats&) = delete;
  ~PlainFloats() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

template <Combine how, class T>
void combine_elements(T* result, const T* a, const T* b, std::size_t count) {
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) result[i] = combined(how, a[i], b[i]);
}

// The result may be either operand.
void combine_bytes(const Terms& terms, std::span<std::byte> result, const std::byte* a, const std::byte* b) {
  with_type(terms.dtype == boolean ? u8 : terms.dtype, [&]<class T>(T) {
    const auto loop = terms.pattern == Pattern::max   ? combine_elements<Combine::max, T>
                      : terms.pattern == Pattern::min ? combine_elements<Combine::min, T>
                                                      : combine_elements<Combine::sum, T>;
    loop(reinterpret_cast<T*>(result.data()), reinterpret_cast<const T*>(a), reinterpret_cast<const T*>(b),
         result.size() / sizeof(T));
  });
}

}  // namespace

std::string_view name_of(Pattern pattern) {
  switch (pattern) {
    case Pattern::sum: return "all_reduce_sum";
    case Pattern::max: return "all_reduce_max";
    case Pattern::min: return "all_reduce_min";
    case Pattern::broadcast: return "broadcast_from_root";
    case Pattern::sum_to_root: break;
  }
  return "sum_to_root";
}

void post_to_all(Transport& transport, const Heading& heading, std::span<const std::byte> rest, int& pending) {
  std::array<std::byte, Transport::longest_note> note;
  rest = rest.first(std::min(rest.size(), note.size() - sizeof heading));
  std::memcpy(note.data(), &heading, sizeof heading);
  std::ranges::copy(rest, note.begin() + sizeof heading);
  // Each starts with its neighbour, so that no rank gets everyone's at once.
  for (int step = 1; step < transport.size(); ++step)
    transport.post((heading.from + step) % transport.size(), std::span(note).first(sizeof heading + rest.size()),
                   pending);
}

std::unique_ptr<Buffer> BufferPool::take(std::int64_t bytes) {
  const auto found = std::ranges::lower_bound(idle_, bytes, {}, &Buffer::size);
  if (found == idle_.end()) {
    // Sizes that keep growing must not leave a buffer each behind.
    if (!idle_.empty()) idle_.pop_back();
    return std::make_unique<Buffer>(bytes);
  }
  std::unique_ptr<Buffer> taken = std::move(*found);
  idle_.erase(found);
  return taken;
}

void BufferPool::give_back(std::unique_ptr<Buffer> buffer) {
  if (!buffer) return;
  const auto place = std::ranges::lower_bound(idle_, buffer->size(), {}, &Buffer::size);
  idle_.insert(place, std::move(buffer));
}

Exchange::Exchange(Transport& transport, BufferPool& pool, const Heading& heading)
    : transport_(transport),
      pool_(pool),
      heading_(heading),
      values_(pool.take(terms().bytes())),
      tags_(static_cast<std::size_t>(transport.size())),
      unheard_(transport.size() - 1) {
  if (terms().pattern != Pattern::broadcast) arrivals_ = pool.take(unheard_ * std::ssize(slice(heading.from)));
}

Exchange::~Exchange() { pool_.give_back(std::move(values_)); }

bool Exchange::is_short() const {
  return std::cmp_less_equal(terms().bytes(), Transport::longest_note - sizeof(Heading));
}

std::span<std::byte> Exchange::slice(int rank) const {
  if (is_short()) return {data(), data() + terms().bytes()};
  const auto start = [&](int of) { return data() + terms().count * of / transport_.size() * size_of(terms().dtype); };
  return {start(rank), start(rank + 1)};
}

std::span<std::byte> Exchange::arrival(int rank) const {
  const std::span own = slice(heading_.from);
  if (rank == heading_.from || terms().pattern == Pattern::broadcast) return own;
  return {arrivals_->data() + (rank < heading_.from ? rank : rank - 1) * std::ssize(own), own.size()};
}

void Exchange::start() {
  const int self = heading_.from;
  post_to_all(transport_, heading_, is_short() && contributes(self) ? slice(self) : std::span<std::byte>(), pending_);
  if (is_short() || !contributes(self)) return;
  for (int step = 1; step < transport_.size(); ++step) {
    const int other = (self + step) % transport_.size();
    transport_.send(other, heading_.tag, slice(other), pending_);
  }
}

void Exchange::hear(const Heading& theirs, std::span<const std::byte> rest) {
  --unheard_;
  at(tags_, theirs.from) = theirs.tag;
  if (is_short()) {
    std::ranges::copy(rest, arrival(theirs.from).begin());
  } else if (contributes(theirs.from)) {
    transport_.receive(theirs.from, theirs.tag, arrival(theirs.from), pending_);
  }
}

void Exchange::combine() {
  const PlainFloats plain;
  const int last = transport_.size() - 1;
  const std::span total = arrival(0);
  for (int rank = 1; rank <= last; ++rank)
    combine_bytes(terms(), rank == last ? slice(heading_.from) : total, total.data(), arrival(rank).data());
  pool_.give_back(std::move(arrivals_));
}

void Exchange::advance() {
  const int self = heading_.from;
  if (stage_ == Stage::scattering && unheard_ == 0 && pending_ == 0) {
    stage_ = Stage::gathering;
    if (terms().pattern != Pattern::broadcast) combine();
    for (int step = 1; step < transport_.size() && !is_short(); ++step) {
      const int other = (self + step) % transport_.size();
      transport_.receive(other, at(tags_, other) + 1, slice(other), pending_);
      transport_.send(other, heading_.tag + 1, slice(self), pending_);
    }
  }
  if (stage_ != Stage::gathering || pending_ != 0) return;
  stage_ = Stage::done;
  if (terms().pattern == Pattern::sum_to_root && self != terms().root)
    std::fill_n(data(), terms().bytes(), std::byte{0});
}

}  // namespace tenon::distributed
