#include "backends/cpu/jit/emitter.hpp"

#include <cstring>

namespace tenon::cpu::jit {
namespace {

constexpr int smallest_vector_bytes = 16;

int element_bytes_of(DType dtype) { return size_of(dtype) == 8 ? 8 : 4; }

// The results replace the first operand. A u8 is the low byte of its element, whose others stay 0.
void on_each_element(std::byte* vectors, std::int64_t count, std::int64_t element_bytes, VectorLoop loop) noexcept {
  for (std::int64_t i = 0; i < count; ++i) {
    const Source a{vectors + i * element_bytes, 0, varying}, b{a.data + largest_vector_bytes, 0, varying};
    loop(a, a, b, b, 1, 1);
  }
}

}  // namespace

Emitter::Emitter(x86::Compiler& compiler, InstructionSet instruction_set, int elements)
    : cc(compiler),
      is_avx512(instruction_set == InstructionSet::avx512),
      width(elements),
      spare_(compiler.newStack(2 * largest_vector_bytes, smallest_vector_bytes)) {}

Vector Emitter::fresh(DType dtype, int element_bytes) {
  if (element_bytes == 0) element_bytes = element_bytes_of(dtype);
  if (is_avx512 && dtype == boolean) return {cc.newKw(), dtype, 4};
  const int bytes = width * element_bytes;
  return {bytes == 64   ? x86::Vec(cc.newZmm())
          : bytes == 32 ? x86::Vec(cc.newYmm())
                        : x86::Vec(cc.newXmm()),
          dtype, element_bytes};
}

Vector Emitter::constant(DType dtype, ir::Word word) {
  if (dtype == boolean) word = word != 0 ? ~ir::Word{0} : 0;
  const int element_bytes = element_bytes_of(dtype);
  std::array<ir::Word, largest_vector_bytes / sizeof(ir::Word)> copies{};
  copies.fill(element_bytes == 8 ? word : (word << 32U) | static_cast<std::uint32_t>(word));
  const int bytes = is_avx512 && dtype == boolean ? 2 : std::max(width * element_bytes, smallest_vector_bytes);
  return {cc.newConst(asmjit::ConstPoolScope::kLocal, copies.data(), static_cast<std::size_t>(bytes)), dtype,
          element_bytes, word};
}

Vector Emitter::number(DType dtype, double value) {
  return with_type(dtype, [&]<class T>(T) {
    const T converted = convert<T>(value);
    ir::Word word = 0;
    std::memcpy(&word, &converted, sizeof converted);
    return constant(dtype, word);
  });
}

Vector Emitter::ramp(std::int32_t step) {
  std::array<std::int32_t, largest_vector_bytes / 4> steps{};
  for (std::int32_t i = 0; i < width; ++i) steps.at(static_cast<std::size_t>(i)) = i * step;
  const auto bytes = static_cast<std::size_t>(std::max(width * 4, smallest_vector_bytes));
  return {cc.newConst(asmjit::ConstPoolScope::kLocal, steps.data(), bytes), i32, 4};
}

// A constant is loaded again at each use, which is as cheap as keeping it and leaves the registers to values.
x86::Reg Emitter::in_register(const Vector& x) { return (x.operand.isReg() ? x : copy_of(x)).operand.as<x86::Reg>(); }

Vector Emitter::copy_of(const Vector& x) {
  Vector copy = fresh(x.dtype, x.element_bytes);
  move(copy, x);
  return copy;
}

void Emitter::move(const Vector& to, const Vector& from) {
  const asmjit::InstId id = is_k(to) ? Inst::kIdKmovw : from.operand.isReg() ? Inst::kIdVmovaps : Inst::kIdVmovups;
  cc.emit(id, to.operand, resized(from, to.element_bytes).operand);
}

// asmjit would give these instructions a spilled source in memory, a form that they lack. A new copy is not spilled.
x86::Gp Emitter::in_general_register(const Vector& x) {
  const x86::Gp word = x.element_bytes == 8 ? cc.newInt64() : cc.newUInt32();
  const asmjit::InstId id = is_k(x) ? Inst::kIdKmovw : x.element_bytes == 8 ? Inst::kIdVmovq : Inst::kIdVmovd;
  const asmjit::Operand copy = copy_of(x).operand;
  cc.emit(id, word, is_k(x) ? copy : asmjit::Operand(copy.as<x86::Vec>().xmm()));
  return word;
}

asmjit::Operand Emitter::once(std::string_view kind, std::initializer_list<asmjit::Operand> operands,
                              FunctionRef<asmjit::Operand()> emit) {
  std::string key(kind);
  key.append(reinterpret_cast<const char*>(operands.begin()), operands.size() * sizeof(asmjit::Operand));
  for (const auto& scope : computed_)
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  const asmjit::Operand made = emit();
  return computed_.back()[std::move(key)] = made;
}

// Only the last of several sources may be in memory.
void Emitter::emit(asmjit::InstId id, const Vector& result, std::initializer_list<Vector> sources,
                   std::optional<int> immediate) {
  std::array<asmjit::Operand, 4> operands{result.operand};
  std::size_t count = 1;
  for (const Vector& source : sources) {
    const bool may_be_in_memory = count > 1 && count == sources.size() && !is_k(source);
    operands.at(count++) = may_be_in_memory ? source.operand : asmjit::Operand(in_register(source));
  }
  if (immediate) operands.at(count++) = asmjit::Imm(*immediate);
  cc.emitOpArray(id, operands.data(), count);
  offer_turn();
}

// Nothing here holds the flags or a spare vector across an `emit`, so other code can go after any but a rare case's.
void Emitter::offer_turn() {
  if (interleaver != nullptr && !is_in_rare_case_) interleaver->take_turns();
}

Vector Emitter::op(asmjit::InstId id, DType dtype, std::initializer_list<Vector> sources,
                   std::optional<int> immediate) {
  const Vector &first = *sources.begin(), &last = *std::prev(sources.end());
  const Vector& middle = sources.size() == 3 ? sources.begin()[1] : first;
  const int element_bytes = dtype != boolean ? element_bytes_of(dtype) : is_avx512 ? 4 : first.element_bytes;
  const auto compute = [&] {
    const Vector result = fresh(dtype, element_bytes);
    emit(id, result, sources, immediate);
    return result.operand;
  };
  return {once("op", {asmjit::Imm(id), asmjit::Imm(immediate.value_or(0)), first.operand, middle.operand, last.operand},
               compute),
          dtype, element_bytes};
}

Vector Emitter::op(BySize ids, std::initializer_list<Vector> sources, std::optional<int> immediate) {
  const Vector& first = *sources.begin();
  return op(first.element_bytes == 4 ? ids.four : ids.eight, first.dtype, sources, immediate);
}

Vector Emitter::multiply_add(BySize ids, const Vector& a, const Vector& b, const Vector& c) {
  const asmjit::InstId id = a.element_bytes == 4 ? ids.four : ids.eight;
  const auto compute = [&] {
    // The constant factor, if there is one, has to be loaded anyway.
    const Vector result = copy_of(b.operand.isMem() ? b : a);
    emit(id, result, {b.operand.isMem() ? a : b, c}, {});
    return result.operand;
  };
  return {once("multiply_add", {asmjit::Imm(id), a.operand, b.operand, c.operand}, compute), a.dtype, a.element_bytes};
}

Vector Emitter::polynomial(const Vector& x, std::span<const double> coefficients) {
  const auto compute = [&] {
    const Vector sum = copy_of(number(x.dtype, coefficients.back()));
    for (std::size_t i = coefficients.size() - 1; i-- > 0;)
      emit(x.dtype == f32 ? Inst::kIdVfmadd213ps : Inst::kIdVfmadd213pd, sum, {x, number(x.dtype, coefficients[i])},
           {});
    return sum.operand;
  };
  const std::string_view kind(reinterpret_cast<const char*>(coefficients.data()), coefficients.size_bytes());
  return {once(kind, {x.operand}, compute), x.dtype, x.element_bytes};
}

Vector Emitter::logic(asmjit::InstId on_k, asmjit::InstId on_vectors, const Vector& a, const Vector& b) {
  return op(is_k(a) ? on_k : on_vectors, a.dtype, {a, resized(b, a.element_bytes)});
}

Vector Emitter::both(const Vector& a, const Vector& b) { return logic(Inst::kIdKandw, Inst::kIdVandps, a, b); }
Vector Emitter::either(const Vector& a, const Vector& b) { return logic(Inst::kIdKorw, Inst::kIdVorps, a, b); }
Vector Emitter::differing(const Vector& a, const Vector& b) { return logic(Inst::kIdKxorw, Inst::kIdVxorps, a, b); }
Vector Emitter::second_only(const Vector& a, const Vector& b) { return logic(Inst::kIdKandnw, Inst::kIdVandnps, a, b); }

Vector Emitter::compare(Fn fn, const Vector& a, const Vector& b) {
  const auto sized = [&](BySize ids) { return a.element_bytes == 4 ? ids.four : ids.eight; };
  // Floats and integers number these alike. Of the four, only "not equal" holds for a NaN.
  const int predicate = fn == Fn::equal ? 0 : fn == Fn::less ? 1 : fn == Fn::less_equal ? 2 : 4;
  if (is_float(a.dtype)) return op(sized({Inst::kIdVcmpps, Inst::kIdVcmppd}), boolean, {a, b}, predicate);
  if (is_avx512) return op(sized({Inst::kIdVpcmpd, Inst::kIdVpcmpq}), boolean, {a, b}, predicate);
  const asmjit::InstId greater = sized({Inst::kIdVpcmpgtd, Inst::kIdVpcmpgtq});
  if (fn == Fn::less) return op(greater, boolean, {b, a});
  if (fn == Fn::equal) return op(sized({Inst::kIdVpcmpeqd, Inst::kIdVpcmpeqq}), boolean, {a, b});
  return differing(fn == Fn::less_equal ? compare(Fn::less, b, a) : compare(Fn::equal, a, b), constant(boolean, 1));
}

Vector Emitter::select(const Vector& condition, const Vector& then, const Vector& otherwise) {
  if (then.dtype == boolean) return either(both(condition, then), second_only(condition, otherwise));
  if (!is_avx512 && otherwise.known == 0) return both(then, resized(condition, then.element_bytes));
  if (!is_avx512 && then.known == 0)
    return second_only(resized(condition, then.element_bytes).as(then.dtype), otherwise);
  const bool is_narrow = then.element_bytes == 4;
  const auto compute = [&] {
    const x86::Reg mask = in_register(resized(condition, then.element_bytes));
    const Vector result = is_avx512 ? copy_of(otherwise) : fresh(then.dtype);
    if (is_avx512) {
      cc.k(mask.as<x86::KReg>()).emit(is_narrow ? Inst::kIdVmovups : Inst::kIdVmovupd, result.operand, then.operand);
    } else {
      cc.emit(is_narrow ? Inst::kIdVblendvps : Inst::kIdVblendvpd, result.operand, in_register(otherwise), then.operand,
              mask);
    }
    return result.operand;
  };
  // Constants with the same bytes are one operand, whatever the size of their elements.
  return {
      once("select", {condition.operand, then.operand, otherwise.operand, asmjit::Imm(then.element_bytes)}, compute),
      then.dtype, then.element_bytes};
}

x86::Gp Emitter::bits_of(const Vector& mask) {
  const x86::Gp bits = is_avx512 ? in_general_register(mask) : cc.newUInt32();
  if (!is_avx512) cc.emit(mask.element_bytes == 4 ? Inst::kIdVmovmskps : Inst::kIdVmovmskpd, bits, in_register(mask));
  cc.and_(bits, (1 << width) - 1);
  return bits;
}

Vector Emitter::resized(const Vector& x, int element_bytes) {
  if (is_k(x) || x.element_bytes == element_bytes) return x;
  const DType dtype = x.dtype == boolean ? boolean : element_bytes == 4 ? i32 : i64;
  const auto compute = [&] {
    const Vector result = fresh(dtype, element_bytes);
    const x86::Vec from = in_register(x).as<x86::Vec>(), to = result.operand.as<x86::Vec>();
    constexpr int even_elements = 0b10'00'10'00;
    if (element_bytes == 8) {
      cc.vpmovsxdq(to, from);
    } else if (is_avx512) {
      cc.vpmovqd(to, from);
    } else if (from.isYmm()) {
      const x86::Xmm upper = cc.newXmm();
      cc.vextractf128(upper, from, 1);
      cc.vshufps(to, from.xmm(), upper, even_elements);
    } else {
      cc.vpshufd(to, from, even_elements);
    }
    return result.operand;
  };
  return {once("resized", {x.operand}, compute), dtype, element_bytes};
}

Vector Emitter::select_rarely(const Vector& mask, FunctionRef<Vector()> rare, const Vector& usual) {
  const auto compute = [&] {
    const Vector result = copy_of(usual);
    if (interleaver != nullptr) interleaver->note_branch();
    const asmjit::Label done = cc.newLabel();
    const x86::Gp bits = bits_of(mask);
    cc.test(bits, bits);
    cc.jz(done);
    const Scope scope(*this);
    const bool was_in_rare_case = std::exchange(is_in_rare_case_, true);
    move(result, select(mask, rare(), result));
    is_in_rare_case_ = was_in_rare_case;
    cc.bind(done);
    return result.operand;
  };
  return {once("rarely", {mask.operand, usual.operand}, compute), usual.dtype, usual.element_bytes};
}

Vector Emitter::half_of(const Vector& whole, std::size_t half) {
  const x86::Reg from = in_register(whole);
  if (half == 0 && is_k(whole)) return {from, boolean, 4};
  if (half == 0) return {is_avx512 ? x86::Vec(from.as<x86::Vec>().ymm()) : from.as<x86::Vec>().xmm(), whole.dtype, 4};
  const Width halved(*this, width / 2);
  const auto compute = [&] {
    const Vector upper = fresh(whole.dtype, 4);
    const asmjit::InstId extract = is_avx512 ? Inst::kIdVextractf64x4 : Inst::kIdVextractf128;
    cc.emit(is_k(whole) ? Inst::kIdKshiftrw : extract, upper.operand, from, is_k(whole) ? width : 1);
    return upper.operand;
  };
  return {once("upper half", {from}, compute), whole.dtype, 4};
}

Vector Emitter::joined(const Halves& halves) {
  const DType dtype = halves[0].dtype == i64 ? i32 : halves[0].dtype;
  const auto narrowed = [&](const Vector& half) {
    const Width halved(*this, width / 2);
    return in_register(resized(half, 4));
  };
  const auto compute = [&] {
    const Vector whole = fresh(dtype);
    if (!is_avx512 && halves[0].element_bytes == 8 && halves[1].element_bytes == 8) {
      constexpr int even_elements = 0b10'00'10'00, middle_pairs_swapped = 0b11'01'10'00;
      const x86::Ymm pairs = cc.newYmm();
      cc.emit(Inst::kIdVshufps, pairs, in_register(halves[0]), halves[1].operand, even_elements);
      cc.emit(Inst::kIdVpermpd, whole.operand, pairs, middle_pairs_swapped);
      return whole.operand;
    }
    const x86::Reg lower = narrowed(halves[0]), upper = narrowed(halves[1]);
    if (is_k(whole)) {
      cc.emit(Inst::kIdKunpckbw, whole.operand, upper, lower);
    } else if (is_avx512) {
      cc.emit(Inst::kIdVinsertf64x4, whole.operand, lower.as<x86::Vec>().zmm(), upper, 1);
    } else {
      cc.emit(Inst::kIdVinsertf128, whole.operand, lower.as<x86::Vec>().ymm(), upper, 1);
    }
    return whole.operand;
  };
  return {once("joined", {halves[0].operand, halves[1].operand}, compute), dtype, 4};
}

x86::Mem Emitter::spare(int number, const Vector& like) const {
  x86::Mem place = spare_.cloneAdjusted(std::int64_t{number} * largest_vector_bytes);
  place.setSize(static_cast<std::uint32_t>(std::max(width * like.element_bytes, smallest_vector_bytes)));
  return place;
}

Vector Emitter::call_on_spare(std::uintptr_t function, const Vector& a, const Vector& b,
                              std::initializer_list<asmjit::Imm> numbers) {
  cc.emit(Inst::kIdVmovups, spare(0, a), in_register(a));
  cc.emit(Inst::kIdVmovups, spare(1, b), in_register(b));
  const x86::Gp vectors = cc.newIntPtr();
  cc.lea(vectors, spare_);
  asmjit::FuncSignatureBuilder signature;
  for (std::size_t i = 0; i <= numbers.size(); ++i) signature.addArgT<std::int64_t>();
  asmjit::InvokeNode* invocation = nullptr;
  if (cc.invoke(&invocation, asmjit::imm(function), signature) == 0) {
    invocation->setArg(0, vectors);
    for (std::size_t i = 0; const asmjit::Imm& number : numbers) invocation->setArg(++i, number);
  }
  Vector results = fresh(a.dtype);
  cc.emit(Inst::kIdVmovups, results.operand, spare(0, results));
  return results;
}

Vector Emitter::call(VectorLoop loop, const Vector& a, const Vector& b) {
  return call_on_spare(
      reinterpret_cast<std::uintptr_t>(on_each_element), a, b,
      {asmjit::imm(width), asmjit::imm(a.element_bytes), asmjit::imm(reinterpret_cast<std::uintptr_t>(loop))});
}

Vector Emitter::call_rare_case(Fn fn, const Vector& a, const Vector& b) {
  return call_on_spare(reinterpret_cast<std::uintptr_t>(rare_case_of(fn, a.dtype)), a, b, {asmjit::imm(width)});
}

void Emitter::call(void (*function)(std::byte*, std::int64_t) noexcept, const x86::Gp& pointer, const x86::Gp& count) {
  asmjit::InvokeNode* invocation = nullptr;
  if (cc.invoke(&invocation, asmjit::imm(reinterpret_cast<std::uintptr_t>(function)),
                asmjit::FuncSignatureT<void, void*, std::int64_t>()) != 0)
    return;
  invocation->setArg(0, pointer);
  invocation->setArg(1, count);
}

}  // namespace tenon::cpu::jit
