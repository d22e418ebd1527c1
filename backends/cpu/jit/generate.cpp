// Walks a routine and emits one function for it: the loops over its grid, its own loops and branches, and addresses.
//
// A vectorisable routine takes a vector of neighbouring points at a time, along the last axis of its grid. For
// y = x + b  on rows of 40 floats, AVX-512 runs the body three times for each row, the last under a mask of 8. Any
// other routine takes one point at a time, with the same instructions on the first element of each register.
//
// Long rows get a faster loop ahead of that one, which has no masks. It takes several vectors at a time, with their
// instructions in turn (interleaver.hpp), and fills whole registers even if some dtypes are wider (mixed_sizes.hpp).
#include "backends/cpu/jit/generate.hpp"

#include <bit>
#include <cstring>
#include <set>

#include "backends/cpu/jit/access.hpp"
#include "backends/cpu/jit/mixed_sizes.hpp"
#include "backends/cpu/jit/tuning.hpp"

namespace tenon::cpu::jit {
namespace {

using ir::Opcode;
using ir::Value;

void clear_bytes(std::byte* first, std::int64_t bytes) noexcept {
  if (bytes > 0) std::memset(first, 0, static_cast<std::size_t>(bytes));
}

bool fits_32_bits(std::int64_t number) { return number == static_cast<std::int32_t>(number); }

int width_for(const ir::Routine& routine, InstructionSet instruction_set) {
  if (!ir::is_vectorisable(routine)) return 1;
  std::int64_t widest = 4;
  for (const ir::Instruction& instruction : routine.body.instructions)
    for (const ir::Values* values : {&instruction.operands, &instruction.results})
      for (const Value value : *values) widest = std::max(widest, size_of(routine.dtype_of(value)));
  return static_cast<int>((instruction_set == InstructionSet::avx512 ? 64 : 32) / widest);
}

class Generator {
 public:
  Generator(const ir::Routine& routine, Emitter& emitter, const x86::Gp& call, int longest_step)
      : routine_(routine),
        longest_step_(longest_step),
        e_(emitter),
        cc_(emitter.cc),
        call_(call),
        end_(cc_.newLabel()),
        vectors_(routine.values.size()),
        counters_(routine.values.size()) {}

  void generate() {
    run_grid(0);
    cc_.bind(end_);
  }

 private:
  // ---- Values. Indices and steps live in general registers, and all else in vectors ----

  template <class Emit>
  x86::Gp once(std::string_view kind, std::initializer_list<asmjit::Operand> operands, const Emit& emit) {
    const auto compute = [&]() -> asmjit::Operand {
      const x86::Gp result = cc_.newInt64();
      emit(result);
      return result;
    };
    return e_.once(kind, operands, compute).template as<x86::Gp>();
  }

  x86::Gp word_at(const x86::Gp& base, std::size_t offset) {
    const x86::Mem place = x86::qword_ptr(base, static_cast<std::int32_t>(offset));
    return once("word", {place}, [&](const x86::Gp& word) { cc_.mov(word, place); });
  }

  std::optional<x86::Gp> counter_of(Value value) {
    if (counters_[value].isValid()) return counters_[value];
    const auto parameter = std::ranges::find(routine_.parameters, value);
    if (parameter == routine_.parameters.end()) return std::nullopt;
    return word_at(word_at(call_, offsetof(RoutineCall, sizes)),
                   static_cast<std::size_t>(parameter - routine_.parameters.begin()) * sizeof(std::int64_t));
  }

  x86::Gp integer(std::int64_t number) {
    const x86::Gp loaded = cc_.newInt64();
    cc_.mov(loaded, number);
    return loaded;
  }

  x86::Gp integer_of(Value value) {
    if (const std::optional<std::int64_t> known = routine_.known(value)) return integer(*known);
    if (const std::optional<x86::Gp> counter = counter_of(value)) return *counter;
    const auto compute = [&]() -> asmjit::Operand { return e_.in_general_register(vectors_[value]); };
    return e_.once("integer", {vectors_[value].operand}, compute).as<x86::Gp>();
  }

  Vector vector_of(Value value) {
    const auto& [dtype, constant] = routine_.values[value];
    if (constant) return e_.constant(dtype, *constant);
    if (!vectors_[value].operand.isNone()) return vectors_[value];
    const x86::Gp counter = integer_of(value);
    const auto compute = [&] {
      const Vector moved = e_.fresh(i64);
      cc_.vmovq(moved.operand.as<x86::Xmm>(), counter);
      return moved.operand;
    };
    return {e_.once("vector", {counter}, compute), i64, 8};
  }

  // ---- Addresses ----

  // The term's part of an address, in bytes.
  x86::Gp distance(const ir::Address::Term& term, std::int64_t element_bytes) {
    const x86::Gp index = integer_of(term.index);
    const std::optional<std::int64_t> stride = routine_.known(term.stride);
    return once("distance", {index, asmjit::Imm(term.stride), asmjit::Imm(element_bytes)}, [&](const x86::Gp& bytes) {
      if (stride && fits_32_bits(*stride * element_bytes)) {
        cc_.imul(bytes, index, *stride * element_bytes);
      } else {
        cc_.imul(bytes, integer_of(term.stride), element_bytes);
        cc_.imul(bytes, index);
      }
    });
  }

  x86::Gp sum(const x86::Gp& a, const x86::Gp& b) {
    return once("sum", {a, b}, [&](const x86::Gp& total) { cc_.lea(total, x86::ptr(a, b)); });
  }

  // The term that moves fastest: along the vector, or else the last.
  const ir::Address::Term* innermost_term(const ir::Address& address) const {
    if (e_.width == 1) return address.terms.empty() ? nullptr : &address.terms.back();
    const auto found = std::ranges::find(address.terms, routine_.grid.back().index, &ir::Address::Term::index);
    return found != address.terms.end() ? &*found : nullptr;
  }

  // Without the innermost term or the offset.
  x86::Gp row_of(const ir::Address& address) {
    const ir::Array& array = routine_.arrays[address.array];
    x86::Gp row = array.scratch_offset
                      ? word_at(call_, offsetof(RoutineCall, scratch))
                      : word_at(word_at(call_, offsetof(RoutineCall, arrays)), address.array * sizeof(std::byte*));
    for (const ir::Address::Term& term : address.terms)
      if (&term != innermost_term(address)) row = sum(row, distance(term, size_of(array.dtype)));
    return row;
  }

  Strided elements_at(const ir::Address& address) {
    const ir::Array& array = routine_.arrays[address.array];
    const std::int64_t bytes = size_of(array.dtype), offset = array.scratch_offset.value_or(0) + address.offset * bytes;
    const x86::Gp row = fits_32_bits(offset) ? row_of(address) : sum(row_of(address), integer(offset));
    const auto displacement = static_cast<std::int32_t>(fits_32_bits(offset) ? offset : 0);
    const ir::Address::Term* term = innermost_term(address);
    if (term == nullptr) return {array.dtype, x86::ptr(row, displacement), 0};
    const std::optional<std::int64_t> stride = routine_.known(term->stride);
    const auto shift = static_cast<std::uint32_t>(std::countr_zero(static_cast<std::uint64_t>(bytes)));
    const x86::Mem first = stride == 1 ? x86::ptr(row, integer_of(term->index), shift, displacement)
                                       : x86::ptr(row, distance(*term, bytes), 0, displacement);
    return advanced(e_, {array.dtype, first, stride, stride ? x86::Gp() : integer_of(term->stride)}, ahead_);
  }

  // ---- The grid ----

  void run_grid(std::size_t axis) {
    if (axis == routine_.grid.size()) return run(routine_.body);
    const x86::Gp box = word_at(call_, offsetof(RoutineCall, box));
    const x86::Gp index = counters_[routine_.grid[axis].index] = cc_.newInt64(), left = cc_.newInt64();
    const x86::Mem range = x86::qword_ptr(box, static_cast<std::int32_t>(axis * sizeof(Range)));
    cc_.mov(index, range.cloneAdjusted(offsetof(Range, first)));
    cc_.mov(left, range.cloneAdjusted(offsetof(Range, count)));
    if (e_.width > 1 && axis + 1 == routine_.grid.size()) {
      for (const ir::Instruction& instruction : routine_.body.instructions)
        if (instruction.has_address()) row_of(instruction.address);
      if (e_.is_avx512) load_for_whole_row();
      return run_row(index, left);
    }
    const asmjit::Label again = cc_.newLabel();
    cc_.bind(again);
    const Emitter::Scope scope(e_);
    run_grid(axis + 1);
    cc_.inc(index);
    cc_.dec(left);
    cc_.jnz(again);
  }

  // What is the same all along a row stays in registers. No store can change it, since the row's points have no order.
  void load_for_whole_row() {
    for (const ir::Instruction& instruction : routine_.body.instructions) {
      if (loaded_for_row_.size() == tuning::most_loaded_for_row) return;
      if (instruction.opcode != Opcode::load || innermost_term(instruction.address) != nullptr) continue;
      run(instruction);
      loaded_for_row_.insert(&instruction);
    }
  }

  void run_row(const x86::Gp& index, const x86::Gp& left) {
    const asmjit::Label done = cc_.newLabel();
    const bool mixes_sizes =
        longest_step_ >= e_.full_width() && e_.width < e_.full_width() && repays_mixed_sizes(routine_);
    if (mixes_sizes || longest_step_ >= 2 * e_.width) {
      run_long_steps(index, left, mixes_sizes);
      jump_unless(left, done);
    }
    e_.is_avx512 ? run_row_under_mask(index, left) : run_row_then_tail(index, left);
    cc_.bind(done);
  }

  void run_long_steps(const x86::Gp& index, const x86::Gp& left, bool mixes_sizes) {
    const Emitter::Width width(e_, mixes_sizes ? e_.full_width() : e_.width);
    const asmjit::Label again = cc_.newLabel(), done = cc_.newLabel();
    asmjit::BaseNode* const entry = cc_.cursor();
    cc_.bind(again);
    Interleaver interleaver(cc_);
    e_.interleaver = &interleaver;
    const int vectors = interleaver.emit(longest_step_ / e_.width, [&](int vector) {
      const Emitter::Scope scope(e_);
      ahead_ = vector * e_.width;
      if (!mixes_sizes) return run(routine_.body);
      run_with_mixed_sizes(e_, routine_, [&](const ir::Address& address) { return elements_at(address); });
    });
    e_.interleaver = nullptr;
    ahead_ = 0;
    const int step = vectors * e_.width;
    cc_.add(index, step);
    cc_.sub(left, step);
    cc_.cmp(left, step);
    cc_.jge(again);
    cc_.bind(done);

    // The test on entry goes in last, when the step is known.
    asmjit::BaseNode* const exit = cc_.setCursor(entry);
    cc_.cmp(left, step);
    cc_.jl(done);
    cc_.setCursor(exit);
  }

  // One copy of the body, which goes round again while whole vectors are left.
  void run_vectors(const x86::Gp& index, const x86::Gp& left, const asmjit::Label& again) {
    cc_.bind(again);
    const Emitter::Scope scope(e_);
    run(routine_.body);
    cc_.add(index, e_.width);
    cc_.sub(left, e_.width);
    cc_.cmp(left, e_.width);
    cc_.jge(again);
  }

  // Masks cost nothing on AVX-512, so the same code takes the end of a row too.
  void run_row_under_mask(const x86::Gp& index, const x86::Gp& left) {
    const asmjit::Label choose_mask = cc_.newLabel();
    const Vector mask = e_.fresh(boolean);
    present_ = {mask, cc_.newInt64()};
    cc_.bind(choose_mask);
    cc_.mov(present_.count, e_.width);
    cc_.cmp(left, present_.count);
    cc_.cmovl(present_.count, left);
    const x86::Gp bits = integer(-1);
    cc_.bzhi(bits, bits, present_.count);
    cc_.kmovw(mask.operand.as<x86::KReg>(), bits.r32());
    run_vectors(index, left, cc_.newLabel());
    cc_.test(left, left);
    cc_.jg(choose_mask);
  }

  void run_row_then_tail(const x86::Gp& index, const x86::Gp& left) {
    const asmjit::Label tail = cc_.newLabel(), done = cc_.newLabel();
    cc_.cmp(left, e_.width);
    cc_.jl(tail);
    run_vectors(index, left, cc_.newLabel());
    cc_.test(left, left);
    cc_.jz(done);
    cc_.bind(tail);
    const Emitter::Scope scope(e_);
    const x86::Xmm count = cc_.newXmm();
    const Vector counts = e_.fresh(i32);
    cc_.vmovd(count, left.r32());
    cc_.vpbroadcastd(counts.operand.as<x86::Vec>(), count);
    present_ = {e_.compare(Fn::less, e_.ramp(1), counts), left};
    run(routine_.body);
    cc_.bind(done);
  }

  // ---- Instructions ----

  void run(const ir::Region& region) {
    for (const ir::Instruction& instruction : region.instructions)
      if (!loaded_for_row_.contains(&instruction)) run(instruction);
  }

  void run(const ir::Instruction& instruction) {
    const auto x = [&](std::size_t i) {
      return vector_of(instruction.operands[std::min(i, instruction.operands.size() - 1)]);
    };
    const auto set = [&](const Vector& result) { vectors_[instruction.results[0]] = result; };
    switch (instruction.opcode) {
      case Opcode::apply: return set(apply(e_, instruction.fn, x(0), x(1)));
      case Opcode::cast: return set(cast(e_, x(0), routine_.dtype_of(instruction.results[0])));
      case Opcode::select: return set(e_.select(x(0), x(1), x(2)));
      case Opcode::load: return set(load(e_, elements_at(instruction.address), present_));
      case Opcode::store: return store(e_, elements_at(instruction.address), x(0), present_);
      case Opcode::clear: return run_clear(instruction);
      case Opcode::check: return run_check(instruction);
      case Opcode::branch: return run_branch(instruction);
      case Opcode::loop: return run_loop(instruction);
    }
  }

  void jump_unless(const x86::Gp& bits, const asmjit::Label& target) {
    cc_.test(bits, bits);
    cc_.jz(target);
  }

  void run_clear(const ir::Instruction& clear) {
    const Strided elements = elements_at(clear.address);
    const x86::Gp first = cc_.newIntPtr(), bytes = cc_.newInt64();
    cc_.lea(first, elements.first);
    cc_.imul(bytes, integer_of(clear.operands[0]), size_of(elements.dtype));
    e_.call(clear_bytes, first, bytes);
  }

  void run_check(const ir::Instruction& check) {
    const asmjit::Label holds = cc_.newLabel();
    const x86::Gp bits = e_.bits_of(vector_of(check.operands[0]));
    cc_.test(bits, bits);
    cc_.jnz(holds);
    const Emitter::Scope scope(e_);
    cc_.mov(x86::qword_ptr(call_, offsetof(RoutineCall, refusal)), check.refusal);
    cc_.mov(x86::qword_ptr(call_, offsetof(RoutineCall, position)), integer_of(check.operands[1]));
    cc_.jmp(end_);
    cc_.bind(holds);
  }

  // All at once, since a loop's next carries may be its present ones in another order.
  void assign(std::span<const Value> to, std::span<const Value> from) {
    std::set<std::uint32_t> written;
    for (const Value value : to) written.insert(vectors_[value].operand.id());
    std::vector<Vector> sources;
    for (std::size_t i = 0; i < to.size(); ++i) {
      const Vector source = e_.resized(vector_of(from[i]), vectors_[to[i]].element_bytes);
      const bool is_at_risk =
          source.operand.isReg() && written.contains(source.operand.id()) && source.operand != vectors_[to[i]].operand;
      sources.push_back(is_at_risk ? e_.copy_of(source) : source);
    }
    for (std::size_t i = 0; i < to.size(); ++i)
      if (sources[i].operand != vectors_[to[i]].operand) e_.move(vectors_[to[i]], sources[i]);
  }

  void run_branch(const ir::Instruction& branch) {
    const asmjit::Label otherwise = cc_.newLabel(), done = cc_.newLabel();
    const auto run_side = [&](const ir::Region& side) {
      const Emitter::Scope scope(e_);
      run(side);
      assign(branch.results, side.yields);
    };
    for (const Value result : branch.results) vectors_[result] = e_.fresh(routine_.dtype_of(result));
    jump_unless(e_.bits_of(vector_of(branch.operands[0])), otherwise);
    run_side(branch.regions[0]);
    cc_.jmp(done);
    cc_.bind(otherwise);
    run_side(branch.regions[1]);
    cc_.bind(done);
  }

  // A carry has one register, for the loop's argument and its result alike.
  void run_loop(const ir::Instruction& loop) {
    const ir::Region& body = loop.regions[0];
    const auto carries_in = [](const ir::Values& values) { return std::span(values).subspan(1); };
    for (std::size_t i = 1; i < loop.results.size(); ++i)
      vectors_[loop.results[i]] = vectors_[body.arguments[i]] = e_.fresh(routine_.dtype_of(loop.results[i]));
    assign(carries_in(body.arguments), carries_in(loop.operands));
    const x86::Gp steps = integer_of(loop.operands[0]), step = integer(0);
    counters_[loop.results[0]] = counters_[body.arguments[0]] = step;

    const asmjit::Label again = cc_.newLabel(), done = cc_.newLabel();
    cc_.cmp(step, steps);
    cc_.jge(done);
    cc_.bind(again);
    const Emitter::Scope scope(e_);
    run(body);
    const bool may_stop = routine_.known(body.yields[0]) != 1;
    const x86::Gp goes_on = may_stop ? e_.bits_of(vector_of(body.yields[0])) : x86::Gp();
    assign(carries_in(body.arguments), carries_in(body.yields));
    cc_.inc(step);
    if (may_stop) jump_unless(goes_on, done);
    cc_.cmp(step, steps);
    cc_.jl(again);
    cc_.bind(done);
  }

  const ir::Routine& routine_;
  int longest_step_;
  Emitter& e_;
  x86::Compiler& cc_;
  x86::Gp call_;
  asmjit::Label end_;
  std::vector<Vector> vectors_;    // By value.
  std::vector<x86::Gp> counters_;  // By value.
  std::set<const ir::Instruction*> loaded_for_row_;
  Present present_;
  int ahead_ = 0;  // How many points after the row's index the present vector starts.
};

}  // namespace

void generate(const ir::Routine& routine, InstructionSet instruction_set, int longest_step, x86::Compiler& compiler) {
  asmjit::FuncNode* function = compiler.addFunc(asmjit::FuncSignatureT<void, RoutineCall*>());
  if (function == nullptr) return;
  function->frame().setAvxEnabled();
  function->frame().setAvxCleanup();
  if (instruction_set == InstructionSet::avx512) function->frame().setAvx512Enabled();
  const x86::Gp call = compiler.newIntPtr();
  function->setArg(0, call);
  Emitter emitter(compiler, instruction_set, width_for(routine, instruction_set));
  Generator(routine, emitter, call, longest_step).generate();
  compiler.endFunc();
}

}  // namespace tenon::cpu::jit
