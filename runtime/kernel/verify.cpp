// What the back ends take on trust from a lowering.
#include "graph/site.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::ir {
namespace {

using DTypes = std::vector<DType>;

class Verifier {
 public:
  explicit Verifier(const Routine& routine) : routine_(routine), states_(routine.values.size()) {}

  void verify() {
    for (const Array& array : routine_.arrays) {
      require(array.overwrites.value_or(0) < routine_.arrays.size(), "an array overwrites one that is not there");
      require(array.scratch_offset.value_or(-1) < routine_.scratch_bytes, "an array lies beyond the scratch");
    }
    define(routine_.parameters);
    require(used(routine_.parameters) == DTypes(routine_.parameters.size(), i64), "a parameter is not an i64");
    for (const auto& [index, extent] : routine_.grid) require(used({extent})[0] == i64, "an extent is not an i64");
    for (const auto& [index, extent] : routine_.grid) {
      define({index});
      require(used({index})[0] == i64, "an index of the grid is not an i64");
    }
    require(yields_of(routine_.body, {}).empty(), "the body yields values");
  }

 private:
  enum class State : std::uint8_t { undefined, visible, out_of_scope };

  void require(bool holds, std::string_view fault) const {
    if (!holds) fail<GraphError>("the kernel IR is malformed: {}\n{}", fault, to_text(routine_));
  }

  void define(const Values& values) {
    for (const Value value : values) {
      require(value < states_.size(), "a value has no dtype");
      require(states_[value] == State::undefined && !routine_.values[value].constant, "a value is set twice");
      states_[value] = State::visible;
      visible_.push_back(value);
    }
  }

  DTypes used(const Values& values) const {
    DTypes dtypes;
    for (const Value value : values) {
      require(value < states_.size() && (states_[value] == State::visible || routine_.values[value].constant),
              "a value is used before it is set, or outside its region");
      dtypes.push_back(routine_.dtype_of(value));
    }
    return dtypes;
  }

  DTypes yields_of(const Region& region, const DTypes& arguments) {
    const std::size_t outer = visible_.size();
    define(region.arguments);
    require(used(region.arguments) == arguments, "a region's arguments are not what it is given");
    for (const Instruction& instruction : region.instructions) verify(instruction);
    DTypes yields = used(region.yields);
    for (; visible_.size() > outer; visible_.pop_back()) states_[visible_.back()] = State::out_of_scope;
    return yields;
  }

  DType dtype_at(const Address& address) const {
    require(address.array < routine_.arrays.size(), "an address names no array");
    for (const auto& [index, stride] : address.terms)
      require(used({index, stride}) == DTypes{i64, i64}, "an index or a stride is not an i64");
    return routine_.arrays[address.array].dtype;
  }

  void verify(const Instruction& instruction) {
    const std::size_t regions = instruction.opcode == Opcode::branch ? 2 : instruction.opcode == Opcode::loop ? 1 : 0;
    require(instruction.regions.size() == regions, "an instruction has the wrong number of regions");
    const std::optional<DTypes> expected = results_of(instruction, used(instruction.operands));
    define(instruction.results);
    require(expected ? used(instruction.results) == expected : instruction.results.size() == 1,
            "an instruction's results are not what it gives");
  }

  // Nothing for a cast, whose one result may have any dtype.
  std::optional<DTypes> results_of(const Instruction& instruction, const DTypes& x) {
    const auto takes = [&](bool holds) { require(holds, "an instruction's operands are not what it takes"); };
    switch (instruction.opcode) {
      case Opcode::apply: {
        const FnInfo& info = info_of(instruction.fn);
        takes(x.size() == info.arity && x.front() == x.back() && accepts(info.domain, x[0]));
        return DTypes{info.domain == Domain::test ? boolean : x[0]};
      }
      case Opcode::cast: takes(x.size() == 1); return std::nullopt;
      case Opcode::select: takes(x.size() == 3 && x[0] == boolean && x[1] == x[2]); return DTypes{x[1]};
      case Opcode::load: takes(x.empty()); return DTypes{dtype_at(instruction.address)};
      case Opcode::store: takes(x == DTypes{dtype_at(instruction.address)}); return DTypes{};
      case Opcode::clear:
        dtype_at(instruction.address);
        takes(x == DTypes{i64});
        return DTypes{};
      case Opcode::check:
        takes(x == DTypes{boolean, i64});
        require(instruction.refusal < routine_.refusals.size(), "a check names no refusal");
        return DTypes{};
      case Opcode::branch: {
        takes(x == DTypes{boolean});
        DTypes yields = yields_of(instruction.regions[0], {});
        require(yields_of(instruction.regions[1], {}) == yields, "the sides of a branch yield different dtypes");
        return yields;
      }
      case Opcode::loop: break;
    }
    takes(!x.empty() && x[0] == i64);
    DTypes next = x;
    next[0] = boolean;
    require(yields_of(instruction.regions[0], x) == next, "a loop does not yield a condition and its carries");
    return x;
  }

  const Routine& routine_;
  std::vector<State> states_;
  Values visible_;  // Inner regions' last.
};

}  // namespace

void verify(const Routine& routine) { Verifier(routine).verify(); }

}  // namespace tenon::ir
