// Collectives as they run: in buckets, each of which is started by one node and waited for by another.
//
// Both take a token first and give one first, which chains them in a fixed order and keeps them all alive. Its value is
// the number of phases that the call has finished, so ranks that take different ways through a loop find out.
#pragma once

#include "ops/distributed/collectives.hpp"

namespace tenon {

struct Bucket {
  std::shared_ptr<Communicator> communicator;
  distributed::Terms terms;  // But for what depends on the call.
};

// Its other operands are the values, of one dtype. It copies them, so their memory is free at once.
struct StartExchange {
  static constexpr bool differentiated = false;
  Bucket bucket;

  std::string_view name() const;
  static Traits traits() { return {.opaque = true, .can_fail = true}; }
  Fields fields() { return {{"bucket", &bucket.terms.part}, {"of", &bucket.terms.parts}}; }
  const void* identity() const { return bucket.communicator.get(); }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensors& y) const;
  static void check(const Form& form);
};

// Its other results are the combined values.
struct FinishExchange {
  static constexpr bool differentiated = false;
  Bucket bucket;
  Shape extents;  // Those of all the values, one after another.
  std::vector<int> ranks;
  bool ends_phase;

  static std::string_view name() { return "finish_exchange"; }
  static Traits traits() { return {.opaque = true, .can_fail = true}; }
  Fields fields();
  const void* identity() const { return bucket.communicator.get(); }
  Types infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensors& y) const;
};

// What those two do, for values of these shapes. Each is given its dense operands and then its results.
using ExchangeCode = std::function<void(std::byte* const* memory)>;
ExchangeCode code_for(const StartExchange& op, DType dtype, const std::vector<Extents>& shapes);
ExchangeCode code_for(const FinishExchange& op, const std::vector<Extents>& shapes);

// While one lives, its thread can run a graph several times and yet exchange once, or never.
class Rehearsal {
 public:
  enum class Mode : std::uint8_t {
    alone,      // Each exchange gives back this rank's own values.
    recording,  // Exchanges take place, and their results are kept.
    replaying,  // Each gives what was kept.
  };

  explicit Rehearsal(Mode first);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();

  Mode mode;
  // By signature and part, the oldest first.
  std::map<std::pair<std::uint64_t, int>, std::list<std::vector<std::byte>>> kept;

 private:
  Rehearsal* outer_;
};

// Whether graph text calls one of the ops of this folder so.
bool names_a_collective(std::string_view op_name);

}  // namespace tenon
