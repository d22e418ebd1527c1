// One exchange, as one rank sees it: its data on the way out, and the others' on the way in.
//
// Each rank first posts a note to every other, which says what it is about to exchange. Short data goes in the note,
// and everyone combines all of it. Long data is cut into a slice for each rank, and goes in two rounds:
//
//                  rank 0        rank 1        rank 2
//     start        a0 a1 a2      b0 b1 b2      c0 c1 c2
//     scatter      a0 b0 c0      a1 b1 c1      a2 b2 c2      each combines one slice ...
//     gather       s0 s1 s2      s0 s1 s2      s0 s1 s2      ... and sends it to all
//
// Either way values are combined in the order of the ranks. So all get the same bits, which depend neither on timing
// nor on what else is in the bucket. MPI's own collectives promise none of that, and cannot be checked or given up.
#pragma once

#include <memory>

#include "core/dtypes.hpp"
#include "core/memory.hpp"
#include "ops/distributed/transport.hpp"

namespace tenon::distributed {

// `sum_to_root` gives the other ranks zeros.
enum class Pattern : std::uint8_t { sum, max, min, broadcast, sum_to_root };
std::string_view name_of(Pattern pattern);

// Ranks go through the same phases in the same order. A phase has one or more exchanges, which each may start in any
// order. This is all that they must agree on about one.
struct Terms {
  std::uint64_t signature = 0;  // A hash of which ops of which graph these are.
  std::uint64_t shapes = 0;     // A hash too.
  std::int64_t count = 0, phase_of_call = 0;
  int part = 0, parts = 1;
  int root = 0;
  Pattern pattern = Pattern::sum;
  DType dtype = u8;

  bool operator==(const Terms&) const = default;
  std::int64_t bytes() const { return count * size_of(dtype); }
};

// The start of a note. Short data follows it, or the message of a rank that gives up.
struct Heading {
  enum class Kind : std::uint8_t { exchange, abandoned, left };

  Kind kind = Kind::exchange;
  int from = 0;
  int tag = 0;             // Of the sender's scattered data. Its gathered data has the next.
  std::int64_t phase = 0;  // How many the sender has finished.
  Terms terms = {};
};
void post_to_all(Transport& transport, const Heading& heading, std::span<const std::byte> rest, int& pending);

// Keeps buffers for the next exchange, since fresh pages cost more than the copying.
class BufferPool {
 public:
  std::unique_ptr<Buffer> take(std::int64_t bytes);
  void give_back(std::unique_ptr<Buffer> buffer);

 private:
  std::vector<std::unique_ptr<Buffer>> idle_;  // From small to large.
};

// It owns its memory, so a call that fails can leave it in flight.
class Exchange {
 public:
  Exchange(Transport& transport, BufferPool& pool, const Heading& heading);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  const Terms& terms() const { return heading_.terms; }
  // This rank's values before `start`, and the result once it is done.
  std::byte* data() const { return values_->data(); }
  bool is_short() const;
  bool is_done() const { return stage_ == Stage::done; }

  void start();
  // Takes another rank's note, whose terms are the same.
  void hear(const Heading& theirs, std::span<const std::byte> rest);
  // Goes on to the next stage, if all that this one waits for has come.
  void advance();

 private:
  enum class Stage : std::uint8_t { scattering, gathering, done };

  bool contributes(int rank) const { return terms().pattern != Pattern::broadcast || rank == terms().root; }
  // The part of the values that a rank combines, and the place for another rank's version of this one's.
  std::span<std::byte> slice(int rank) const;
  std::span<std::byte> arrival(int rank) const;
  void combine();

  Transport& transport_;
  BufferPool& pool_;
  Heading heading_;
  std::unique_ptr<Buffer> values_, arrivals_;
  std::vector<int> tags_;  // Each rank's.
  Stage stage_ = Stage::scattering;
  int unheard_, pending_ = 0;
};

}  // namespace tenon::distributed
