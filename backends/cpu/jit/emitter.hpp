// Emits vector instructions on virtual registers, which asmjit then allocates. It hides how AVX2 and AVX-512 differ.
//
// A value is one register of `width` elements. The width is set by the routine's widest dtype, so narrower ones use
// half a register; code for single elements has a width of 1, and ignores the rest of each register. A u8 is held as an
// i32. A boolean is a mask: a k register on AVX-512, and on AVX2 elements that are all ones or all zeros.
#pragma once

#include <asmjit/x86.h>

#include <unordered_map>

#include "backends/cpu/interpreter/vector_loops.hpp"
#include "backends/cpu/jit/machine_code.hpp"
#include "core/function_ref.hpp"

namespace tenon::cpu::jit {

namespace x86 = asmjit::x86;
namespace Inst = x86::Inst;

struct Vector {
  asmjit::Operand operand;  // A register, or a constant in memory.
  DType dtype = f32;
  int element_bytes = 4;  // In the register: 4 or 8.
};

// An instruction that comes in a form for each size of element.
struct BySize {
  asmjit::InstId four, eight;
};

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

  // ---- Calls ----

  // Runs one of the interpreter's loops on each element.
  Vector call(VectorLoop loop, DType result, const Vector& a, const Vector& b);
  void call(void (*function)(std::byte*, std::int64_t) noexcept, const x86::Gp& pointer, const x86::Gp& count);
  // Room on the stack for one vector. There are three, which any instruction may use for a moment.
  x86::Mem spare(int number, const Vector& like) const;

  x86::Compiler& cc;
  const bool is_avx512;
  const int width;

 private:
  bool is_k(const Vector& x) const { return is_avx512 && x.dtype == boolean; }
  Vector logic(asmjit::InstId on_k, asmjit::InstId on_vectors, const Vector& a, const Vector& b);
  void emit(asmjit::InstId id, const Vector& result, std::initializer_list<Vector> sources,
            std::optional<int> immediate);

  x86::Mem spare_;
  std::vector<std::unordered_map<std::string, asmjit::Operand>> computed_{1};
};

// ---- In functions.cpp ----

Vector apply(Emitter& e, Fn fn, const Vector& a, const Vector& b);
Vector cast(Emitter& e, const Vector& x, DType dtype);

// ---- In polynomials.cpp ----

// Nothing if the function has no polynomial.
std::optional<Vector> polynomial(Emitter& e, Fn fn, const Vector& a, const Vector& b);

}  // namespace tenon::cpu::jit
