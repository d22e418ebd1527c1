// Emits vector instructions on virtual registers, which asmjit then allocates. It hides how AVX2 and AVX-512 differ.
//
// A value is one register of `width` elements. If that suits dtypes of 8 bytes, narrower ones use
// half a register; code for single elements has a width of 1, and ignores the rest of each register. A u8 is held as an
// i32. A boolean is a mask: a k register on AVX-512, and on AVX2 elements that are all ones or all zeros.
#pragma once

#include <asmjit/x86.h>

#include <span>
#include <unordered_map>
#include <utility>

#include "backends/cpu/interpreter/vector_loops.hpp"
#include "backends/cpu/jit/interleaver.hpp"
#include "backends/cpu/jit/machine_code.hpp"
#include "core/function_ref.hpp"

namespace tenon::cpu::jit {

namespace x86 = asmjit::x86;
namespace Inst = x86::Inst;

struct Vector {
  asmjit::Operand operand;  // A register, or a constant in memory.
  DType dtype = f32;
  int element_bytes = 4;               // In the register: 4 or 8.
  std::optional<ir::Word> known = {};  // The bits of each element, if it is a constant.

  // The same bits.
  Vector as(DType other) const { return {operand, other, element_bytes, known}; }
};

// The lower and the upper half of a vector's elements.
using Halves = std::array<Vector, 2>;

// An instruction that comes in a form for each size of element.
struct BySize {
  asmjit::InstId four, eight;
};
inline constexpr BySize integer_add{Inst::kIdVpaddd, Inst::kIdVpaddq},
    integer_subtract{Inst::kIdVpsubd, Inst::kIdVpsubq};
inline constexpr BySize shift_left{Inst::kIdVpslld, Inst::kIdVpsllq}, shift_right{Inst::kIdVpsrld, Inst::kIdVpsrlq};

class Emitter {
 public:
  // What is computed while one lives is forgotten after, since the code that follows may not have passed through it.
  class Scope {
   public:
    explicit Scope(Emitter& emitter) : emitter_(emitter) { emitter.computed_.emplace_back(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { emitter_.computed_.pop_back(); }

   private:
    Emitter& emitter_;
  };

  // Gives vectors another width while it lives.
  class Width {
   public:
    Width(Emitter& emitter, int elements) : emitter_(emitter), before_(std::exchange(emitter.width, elements)) {}
    Width(const Width&) = delete;
    Width& operator=(const Width&) = delete;
    ~Width() { emitter_.width = before_; }

   private:
    Emitter& emitter_;
    int before_;
  };

  Emitter(x86::Compiler& compiler, InstructionSet instruction_set, int elements);

  // ---- Registers and constants ----

  Vector fresh(DType dtype, int element_bytes = 0);
  Vector constant(DType dtype, ir::Word word);
  Vector number(DType dtype, double value);
  // 0, step, 2 step and so on, in i32.
  Vector ramp(std::int32_t step);
  x86::Reg in_register(const Vector& x);
  // In a register of its own, which may be changed.
  Vector copy_of(const Vector& x);
  void move(const Vector& to, const Vector& from);
  // The first element of an integer vector, or the bits of a k register.
  x86::Gp in_general_register(const Vector& x);

  // ---- Instructions. One that is in scope already is not emitted again ----

  Vector op(asmjit::InstId id, DType dtype, std::initializer_list<Vector> sources, std::optional<int> immediate = {});
  // The result is like the first source.
  Vector op(BySize ids, std::initializer_list<Vector> sources, std::optional<int> immediate = {});
  // For the 213 forms, which overwrite their first operand.
  Vector multiply_add(BySize ids, const Vector& a, const Vector& b, const Vector& c);
  // Horner's rule, with the constant term first.
  Vector polynomial(const Vector& x, std::span<const double> coefficients);
  // The same for anything else, which `emit` makes unless something with this description is in scope.
  asmjit::Operand once(std::string_view kind, std::initializer_list<asmjit::Operand> operands,
                       FunctionRef<asmjit::Operand()> emit);

  // ---- Bits and masks ----

  Vector both(const Vector& a, const Vector& b);
  Vector either(const Vector& a, const Vector& b);
  Vector differing(const Vector& a, const Vector& b);
  // ~a & b
  Vector second_only(const Vector& a, const Vector& b);
  // `fn` is one of the four tests.
  Vector compare(Fn fn, const Vector& a, const Vector& b);
  Vector select(const Vector& condition, const Vector& then, const Vector& otherwise);
  // A bit for each element of a mask.
  x86::Gp bits_of(const Vector& mask);
  // Integers are sign-extended or cut. A k register stays as it is.
  Vector resized(const Vector& x, int element_bytes);

  // `usual`, but what `rare` emits where the mask holds. That is jumped over if it holds nowhere.
  Vector select_rarely(const Vector& mask, FunctionRef<Vector()> rare, const Vector& usual);

  // ---- Halves. These are called at a width that fills a register with elements of 4 bytes ----

  int full_width() const { return is_avx512 ? 16 : 8; }
  Vector half_of(const Vector& whole, std::size_t half);
  // Of i64, it keeps the low words.
  Vector joined(const Halves& halves);

  // ---- Calls ----

  // Runs one of the interpreter's loops on each element. It must be one of a scalar formula, and keep the dtype.
  Vector call(VectorLoop loop, const Vector& a, const Vector& b);
  Vector call_rare_case(Fn fn, const Vector& a, const Vector& b);
  void call(void (*function)(std::byte*, std::int64_t) noexcept, const x86::Gp& pointer, const x86::Gp& count);
  // Room on the stack for one vector. There are two, which any instruction may use for a moment.
  x86::Mem spare(int number, const Vector& like) const;

  x86::Compiler& cc;
  const bool is_avx512;
  int width;
  Interleaver* interleaver = nullptr;  // If there is one, it is told of each vector instruction.

 private:
  void offer_turn();
  bool is_k(const Vector& x) const { return is_avx512 && x.dtype == boolean; }
  Vector logic(asmjit::InstId on_k, asmjit::InstId on_vectors, const Vector& a, const Vector& b);
  void emit(asmjit::InstId id, const Vector& result, std::initializer_list<Vector> sources,
            std::optional<int> immediate);

  // Calls `function` with a pointer to the spare vectors, which hold the operands, and then these numbers.
  Vector call_on_spare(std::uintptr_t function, const Vector& a, const Vector& b,
                       std::initializer_list<asmjit::Imm> numbers);

  x86::Mem spare_;
  bool is_in_rare_case_ = false;
  std::vector<std::unordered_map<std::string, asmjit::Operand>> computed_{1};
};

// ---- In functions.cpp ----

Vector apply(Emitter& e, Fn fn, const Vector& a, const Vector& b);

// ---- In casts.cpp ----

Vector cast(Emitter& e, const Vector& x, DType dtype);

// ---- In integers.cpp ----

Vector apply_to_integers(Emitter& e, Fn fn, const Vector& a, const Vector& b);

// An i64 as two vectors of i32.
struct Words {
  Vector low, high;
};
Words threefry(Emitter& e, const Words& key, const Words& counter);
Vector long_from(Emitter& e, const Words& words);

// ---- In polynomials.cpp ----

// A function of floats. One that math/function_list.hpp lacks calls its formula for each element.
Vector polynomial(Emitter& e, Fn fn, const Vector& a, const Vector& b);

}  // namespace tenon::cpu::jit
