#include "backends/cpu/jit/mixed_sizes.hpp"

namespace tenon::cpu::jit {
namespace {

using ir::Opcode;
using ir::Value;

bool is_wide(const ir::Routine& routine, const ir::Instruction& instruction) {
  const auto has_8_bytes = [&](Value value) { return size_of(routine.dtype_of(value)) == 8; };
  return std::ranges::any_of(instruction.operands, has_8_bytes) ||
         std::ranges::any_of(instruction.results, has_8_bytes);
}

bool is_call_of(const ir::Instruction& instruction, Fn fn) {
  return instruction.opcode == Opcode::apply && instruction.fn == fn;
}

class MixedSizes {
 public:
  MixedSizes(Emitter& e, const ir::Routine& routine, FunctionRef<Strided(const ir::Address&)> elements_at)
      : e_(e), routine_(routine), elements_at_(elements_at), forms_(routine.values.size()) {}

  void run(const ir::Instruction& instruction) {
    if (run_on_words(instruction)) return;
    const std::optional<Strided> elements =
        instruction.has_address() ? std::optional(elements_at_(instruction.address)) : std::nullopt;
    std::vector<Vector> operands;
    if (!is_wide(routine_, instruction)) {
      for (const Value value : instruction.operands) operands.push_back(whole_of(value));
      const Vector result = run_on(instruction, operands, elements, 0);
      if (!instruction.results.empty()) forms_[instruction.results[0]].whole = result;
      return;
    }
    Halves results;
    for (std::size_t half = 0; half < 2; ++half) {
      operands.clear();
      for (const Value value : instruction.operands) operands.push_back(half_of(value, half));
      const Emitter::Width halved(e_, e_.width / 2);
      const bool is_same_number = half == 1 && instruction.opcode == Opcode::load && elements && elements->stride == 0;
      results.at(half) =
          is_same_number ? results[0] : run_on(instruction, operands, elements, half == 0 ? 0 : e_.width);
    }
    if (!instruction.results.empty()) forms_[instruction.results[0]].halves = results;
  }

 private:
  // The form in which a value was made. The others are made from it when they are asked for.
  struct Forms {
    std::optional<Vector> whole;  // For an i64, an i32 that equals it.
    std::optional<Halves> halves;
    std::optional<Words> words;
  };

  // A random draw is i64 in the IR, but all its work is on words: the hash, its top bits, and their cast to a float.
  bool run_on_words(const ir::Instruction& instruction) {
    if (instruction.has_address()) return false;
    const Value a = instruction.operands.front(), b = instruction.operands.back(), result = instruction.results[0];
    const Forms& first = forms_[a];
    if (is_call_of(instruction, Fn::threefry)) {
      const Words key = words_of(a);
      forms_[result].words = threefry(e_, key, words_of(b));
    } else if (const std::int64_t bits = is_call_of(instruction, Fn::top_bits) ? routine_.known(b).value_or(0) : 0;
               first.words && bits > 0 && bits < 32) {
      forms_[result].whole = e_.op(shift_right, {first.words->high}, static_cast<int>(32 - bits));
    } else if (instruction.opcode == Opcode::cast && first.whole && size_of(routine_.dtype_of(result)) < 8) {
      forms_[result].whole = cast(e_, *first.whole, routine_.dtype_of(result));
    } else {
      return false;
    }
    return true;
  }

  Vector run_on(const ir::Instruction& instruction, const std::vector<Vector>& x,
                const std::optional<Strided>& elements, int ahead) {
    if (elements && instruction.opcode == Opcode::load) return load(e_, advanced(e_, *elements, ahead), {});
    if (elements) {
      store(e_, advanced(e_, *elements, ahead), x[0], {});
      return {};
    }
    if (instruction.opcode == Opcode::apply) return apply(e_, instruction.fn, x.front(), x.back());
    if (instruction.opcode == Opcode::cast) return cast(e_, x[0], routine_.dtype_of(instruction.results[0]));
    return e_.select(x[0], x[1], x[2]);
  }

  Vector whole_of(Value value) {
    const auto& [dtype, constant] = routine_.values[value];
    if (constant) return e_.constant(dtype, *constant);
    const Forms& forms = forms_[value];
    return forms.halves ? e_.joined(*forms.halves) : forms.whole.value_or(Vector{});
  }

  Vector half_of(Value value, std::size_t half) {
    const Forms& forms = forms_[value];
    if (forms.halves) return forms.halves->at(half);
    const Vector narrow = forms.whole ? e_.half_of(*forms.whole, half) : Vector{};
    const Words words =
        forms.words ? Words{e_.half_of(forms.words->low, half), e_.half_of(forms.words->high, half)} : Words{};
    const Emitter::Width halved(e_, e_.width / 2);
    const auto& [dtype, constant] = routine_.values[value];
    if (constant) return e_.constant(dtype, *constant);
    return forms.words ? long_from(e_, words) : cast(e_, narrow, dtype);
  }

  Words words_of(Value value) {
    if (const std::optional<Words>& words = forms_[value].words) return *words;
    const Halves halves{half_of(value, 0), half_of(value, 1)};
    const auto shifted = [&](const Vector& half) {
      const Emitter::Width halved(e_, e_.width / 2);
      return e_.op(shift_right, {half}, 32);
    };
    return {e_.joined(halves), e_.joined({shifted(halves[0]), shifted(halves[1])})};
  }

  Emitter& e_;
  const ir::Routine& routine_;
  FunctionRef<Strided(const ir::Address&)> elements_at_;
  std::vector<Forms> forms_;  // By value.
};

}  // namespace

bool repays_mixed_sizes(const ir::Routine& routine) {
  std::int64_t narrow = 0, wide = 0;
  for (const ir::Instruction& instruction : routine.body.instructions) {
    if (is_call_of(instruction, Fn::threefry)) return true;
    (is_wide(routine, instruction) ? wide : narrow) += ir::cost_of(instruction);
  }
  return 2 * narrow >= wide;
}

void run_with_mixed_sizes(Emitter& e, const ir::Routine& routine,
                          FunctionRef<Strided(const ir::Address&)> elements_at) {
  MixedSizes body(e, routine, elements_at);
  for (const ir::Instruction& instruction : routine.body.instructions) body.run(instruction);
}

}  // namespace tenon::cpu::jit
