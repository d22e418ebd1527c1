#include "backends/cpu/interpreter/scalars.hpp"

#include <cstring>

namespace tenon::cpu {

using ir::Opcode;
using ir::Word;

VectorLoop loop_for(const ir::Instruction& instruction, const ir::Routine& routine) {
  const DType operands = routine.dtype_of(instruction.operands.back());
  if (instruction.opcode == Opcode::apply) return function_loop(instruction.fn, operands);
  return instruction.opcode == Opcode::cast ? cast_loop(routine.dtype_of(instruction.results[0]), operands)
                                            : where_loop(operands);
}

Word on_one_element(VectorLoop loop, Word a, Word b, Word c, std::int64_t result_bytes) noexcept {
  // A loop may read and write one whole vector, of up to 64 bytes.
  struct alignas(64) Vector {
    std::array<Word, 8> words;
  };
  std::array<Vector, 4> vectors{{{{0}}, {{a}}, {{b}}, {{c}}}};
  const auto source = [&](std::size_t i) { return Source{reinterpret_cast<std::byte*>(&vectors[i]), 0, varying}; };
  loop(source(0), source(1), source(2), source(3), 1, 1);
  const Word result = vectors[0].words[0];
  return result_bytes == sizeof(Word) ? result : result & ((Word{1} << (8 * result_bytes)) - 1);
}

// Scratch holds the routine's own arrays, a word for each value, and room for the carries of a loop on their way round.
class ScalarInterpreter::Run {
 public:
  Run(const ScalarInterpreter& interpreter, RoutineCall& call)
      : routine_(interpreter.routine_),
        loops_(interpreter.loops_),
        call_(call),
        words_(reinterpret_cast<Word*>(call.scratch + routine_.scratch_bytes)),
        in_transit_(std::ranges::copy(interpreter.initial_, words_).out) {
    for (std::size_t i = 0; i < routine_.parameters.size(); ++i)
      words_[routine_.parameters[i]] = static_cast<Word>(call.sizes[i]);
  }

  // Each of these returns false once a check has failed.
  bool run_grid(std::size_t axis) {
    if (axis == routine_.grid.size()) return run(routine_.body);
    for (std::int64_t i = 0; i < call_.box[axis].count; ++i) {
      words_[routine_.grid[axis].index] = static_cast<Word>(call_.box[axis].first + i);
      if (!run_grid(axis + 1)) return false;
    }
    return true;
  }

 private:
  std::int64_t integer(ir::Value value) const { return static_cast<std::int64_t>(words_[value]); }
  std::int64_t element_bytes(const ir::Address& address) const { return size_of(routine_.arrays[address.array].dtype); }

  std::byte* pointer_to(const ir::Address& address) const {
    const std::optional<std::int64_t>& own = routine_.arrays[address.array].scratch_offset;
    std::int64_t offset = address.offset;
    for (const auto& [index, stride] : address.terms) offset += integer(index) * integer(stride);
    return (own ? call_.scratch + *own : call_.arrays[address.array]) + offset * element_bytes(address);
  }

  // All at once, since a loop's next carries may be its present ones in another order.
  void assign(const ir::Values& to, const ir::Values& from) {
    for (std::size_t i = 0; i < from.size(); ++i) in_transit_[i] = words_[from[i]];
    for (std::size_t i = 0; i < to.size(); ++i) words_[to[i]] = in_transit_[i];
  }

  bool run(const ir::Region& region) {
    return std::ranges::all_of(region.instructions, [this](const ir::Instruction& next) { return run(next); });
  }

  bool run_loop(const ir::Instruction& loop) {
    const ir::Region& body = loop.regions[0];
    const std::int64_t steps = integer(loop.operands[0]);
    assign(body.arguments, loop.operands);
    std::int64_t done = 0;
    for (bool going = true; going && done < steps; ++done) {
      words_[body.arguments[0]] = static_cast<Word>(done);
      if (!run(body)) return false;
      going = words_[body.yields[0]] != 0;
      assign(body.arguments, body.yields);
    }
    assign(loop.results, body.arguments);
    words_[loop.results[0]] = static_cast<Word>(done);
    return true;
  }

  bool run(const ir::Instruction& instruction) {
    const ir::Values &x = instruction.operands, &y = instruction.results;
    const ir::Address& address = instruction.address;
    const auto bytes_for = [&](std::int64_t count) { return static_cast<std::size_t>(count * element_bytes(address)); };
    switch (instruction.opcode) {
      case Opcode::apply:
      case Opcode::cast:
        words_[y[0]] =
            on_one_element(loops_[y[0]], words_[x.front()], words_[x.back()], 0, size_of(routine_.dtype_of(y[0])));
        return true;
      case Opcode::select: words_[y[0]] = words_[words_[x[0]] != 0 ? x[1] : x[2]]; return true;
      case Opcode::load: std::memcpy(&(words_[y[0]] = 0), pointer_to(address), bytes_for(1)); return true;
      case Opcode::store: std::memcpy(pointer_to(address), &words_[x[0]], bytes_for(1)); return true;
      case Opcode::clear:
        if (bytes_for(integer(x[0])) > 0) std::memset(pointer_to(address), 0, bytes_for(integer(x[0])));
        return true;
      case Opcode::check:
        if (words_[x[0]] != 0) return true;
        call_.refusal = static_cast<std::int64_t>(instruction.refusal);
        call_.position = integer(x[1]);
        return false;
      case Opcode::branch: {
        const ir::Region& side = instruction.regions[words_[x[0]] != 0 ? 0 : 1];
        if (!run(side)) return false;
        assign(y, side.yields);
        return true;
      }
      case Opcode::loop: break;
    }
    return run_loop(instruction);
  }

  const ir::Routine& routine_;
  const std::vector<VectorLoop>& loops_;
  RoutineCall& call_;
  Word *words_, *in_transit_;
};

ScalarInterpreter::ScalarInterpreter(const ir::Routine& routine) : routine_(routine), loops_(routine.values.size()) {
  for (const ir::ValueInfo& value : routine.values) initial_.push_back(value.constant.value_or(0));
  ir::for_each_instruction(routine.body, [&](const ir::Instruction& instruction) {
    if (instruction.opcode <= Opcode::cast) loops_[instruction.results[0]] = loop_for(instruction, routine);
    most_carries_ = std::max(most_carries_, instruction.results.size());
  });
}

void ScalarInterpreter::run(RoutineCall& call) const { Run(*this, call).run_grid(0); }

std::int64_t ScalarInterpreter::scratch_bytes() const {
  return routine_.scratch_bytes + static_cast<std::int64_t>((initial_.size() + most_carries_) * sizeof(Word));
}

}  // namespace tenon::cpu
