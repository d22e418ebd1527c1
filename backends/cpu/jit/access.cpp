#include "backends/cpu/jit/access.hpp"

namespace tenon::cpu::jit {
namespace {

x86::Mem sized(const x86::Mem& place, std::int64_t bytes) {
  return place.cloneResized(static_cast<std::uint32_t>(bytes));
}

x86::Gp pointer_to(Emitter& e, const x86::Mem& place) {
  const x86::Gp pointer = e.cc.newIntPtr();
  e.cc.lea(pointer, place);
  return pointer;
}

// Between the elements and a vector's worth of the stack, one at a time. It serves where no instruction does.
void copy_one_by_one(Emitter& e, const Strided& elements, const Vector& like, const Present& present, bool is_load) {
  x86::Compiler& cc = e.cc;
  const std::int64_t bytes = size_of(elements.dtype);
  const x86::Gp there = pointer_to(e, elements.first), here = pointer_to(e, e.spare(0, like));
  const x86::Gp step = cc.newInt64(), left = cc.newInt64(), word = cc.newInt64();
  elements.stride ? cc.mov(step, *elements.stride * bytes) : cc.imul(step, elements.unknown_stride, bytes);
  present.mask ? cc.mov(left, present.count) : cc.mov(left, e.width);
  const x86::Gp in_vector = bytes == 8 ? word : word.r32(), in_array = bytes == 1 ? x86::Gp(word.r8()) : in_vector;
  const asmjit::Label again = cc.newLabel();
  cc.bind(again);
  if (is_load) {
    bytes == 1 ? cc.movzx(in_vector, x86::byte_ptr(there)) : cc.mov(in_vector, x86::ptr(there));
    cc.mov(x86::ptr(here), in_vector);
  } else {
    cc.mov(in_vector, x86::ptr(here));
    cc.mov(x86::ptr(there), in_array);
  }
  cc.add(there, step);
  cc.add(here, like.element_bytes);
  cc.dec(left);
  cc.jnz(again);
}

// Gathers and scatters take 4 or 8 bytes, at offsets that fit in 32 bits.
bool can_gather(const Emitter& e, const Strided& elements) {
  return size_of(elements.dtype) > 1 && elements.stride &&
         std::abs(*elements.stride) < std::numeric_limits<std::int32_t>::max() / e.width;
}

x86::Mem scattered(Emitter& e, const Strided& elements) {
  const x86::Reg offsets = e.in_register(e.ramp(static_cast<std::int32_t>(elements.stride.value_or(0))));
  return x86::ptr(pointer_to(e, elements.first), offsets.as<x86::Vec>(), size_of(elements.dtype) == 4 ? 2 : 3);
}

// A gather or a scatter clears its mask as it goes.
x86::Reg mask_to_use_up(Emitter& e, const Present& present, int element_bytes) {
  return e.in_register(e.copy_of(e.resized(present.mask.value_or(e.constant(boolean, 1)), element_bytes)));
}

// The next instruction works only on the elements that are present. For AVX-512.
x86::Compiler& masked(Emitter& e, const Present& present, bool zeroes_rest) {
  if (present.mask) e.cc.k(present.mask->operand.as<x86::KReg>());
  if (present.mask && zeroes_rest) e.cc.z();
  return e.cc;
}

void load_one_number(Emitter& e, const Vector& to, const Strided& from) {
  const x86::Vec all = to.operand.as<x86::Vec>();
  if (size_of(from.dtype) == 1) {
    const x86::Gp byte = e.cc.newUInt32();
    const x86::Xmm one = e.cc.newXmm();
    e.cc.movzx(byte, sized(from.first, 1));
    e.cc.vmovd(one, byte);
    e.cc.vpbroadcastd(all, one);
  } else {
    const asmjit::InstId of_eight = all.isXmm() ? Inst::kIdVmovddup : Inst::kIdVbroadcastsd;
    e.cc.emit(to.element_bytes == 4 ? Inst::kIdVbroadcastss : of_eight, all, sized(from.first, to.element_bytes));
  }
}

void gather(Emitter& e, const Vector& to, const Strided& from, const Present& present) {
  const asmjit::InstId id = to.element_bytes == 4 ? Inst::kIdVgatherdps : Inst::kIdVgatherdpd;
  e.move(to, e.number(to.dtype, 0));
  const x86::Mem places = scattered(e, from);
  const x86::Reg mask = mask_to_use_up(e, present, to.element_bytes);
  e.is_avx512 ? e.cc.k(mask.as<x86::KReg>()).emit(id, to.operand, places) : e.cc.emit(id, to.operand, places, mask);
}

void store_one_number(Emitter& e, const Strided& to, const Vector& value) {
  const std::int64_t bytes = size_of(to.dtype);
  if (bytes == 1) {
    e.cc.mov(sized(to.first, 1), e.in_general_register(value).r8());
  } else {
    e.cc.emit(bytes == 4 ? Inst::kIdVmovss : Inst::kIdVmovsd, sized(to.first, bytes), e.in_register(value));
  }
}

// A whole vector of i32 as bytes. For AVX2.
void store_packed(Emitter& e, const x86::Mem& to, const x86::Vec& value) {
  const x86::Xmm packed = e.cc.newXmm();
  value.isYmm() ? e.cc.vextractf128(packed, value, 1) : e.cc.vmovaps(packed, value);
  e.cc.vpackusdw(packed, value.xmm(), packed);
  e.cc.vpackuswb(packed, packed, packed);
  e.cc.emit(e.width == 8 ? Inst::kIdVmovq : Inst::kIdVmovd, sized(to, e.width), packed);
}

// The first `count` elements, of 4 or 8 bytes, as a piece for each bit of the count. AVX2 has a masked store, but on
// AMD's processors that takes several times as long.
void store_first(Emitter& e, const x86::Mem& to, const Vector& value, const x86::Gp& count) {
  const x86::Vec rest = e.copy_of(value).operand.as<x86::Vec>();
  const x86::Gp place = pointer_to(e, to);
  for (int piece = e.width / 2; piece > 0; piece /= 2) {
    const int bytes = piece * value.element_bytes;
    const asmjit::Label skip = e.cc.newLabel();
    e.cc.test(count, piece);
    e.cc.jz(skip);
    e.cc.emit(bytes == 16  ? Inst::kIdVmovups
              : bytes == 8 ? Inst::kIdVmovsd
                           : Inst::kIdVmovss,
              sized(x86::ptr(place), bytes), rest.xmm());
    if (piece > 1) {
      bytes == 16 ? e.cc.vperm2f128(rest.ymm(), rest.ymm(), rest.ymm(), 1)
                  : e.cc.emit(Inst::kIdVunpckhpd, rest, rest, rest);
      e.cc.add(place, bytes);
    }
    e.cc.bind(skip);
  }
}

}  // namespace

Strided advanced(Emitter& e, const Strided& elements, int count) {
  if (count == 0) return elements;
  Strided moved = elements;
  const std::int64_t step = count * size_of(elements.dtype), bytes = elements.stride.value_or(0) * step;
  if (elements.stride && std::in_range<std::int32_t>(elements.first.offset() + bytes)) {
    moved.first.addOffset(bytes);
  } else {
    const x86::Gp distance = e.cc.newInt64();
    elements.stride ? e.cc.mov(distance, bytes) : e.cc.imul(distance, elements.unknown_stride, step);
    moved.first = x86::ptr(pointer_to(e, elements.first), distance);
  }
  return moved;
}

Vector load(Emitter& e, const Strided& from, const Present& present) {
  const Vector to = e.fresh(from.dtype == boolean ? u8 : from.dtype);
  const bool is_bytes = size_of(from.dtype) == 1, is_narrow = to.element_bytes == 4;
  const x86::Mem run = sized(from.first, e.width * size_of(from.dtype));
  if (e.width == 1 || from.stride == 0) {
    load_one_number(e, to, from);
  } else if (from.stride == 1 && (e.is_avx512 || !present.mask)) {
    const asmjit::InstId id = is_bytes ? Inst::kIdVpmovzxbd : is_narrow ? Inst::kIdVmovups : Inst::kIdVmovupd;
    masked(e, present, true).emit(id, to.operand, run);
  } else if (from.stride == 1 && present.mask && !is_bytes) {
    e.cc.emit(is_narrow ? Inst::kIdVmaskmovps : Inst::kIdVmaskmovpd, to.operand,
              e.resized(*present.mask, to.element_bytes).operand, run);
  } else if (can_gather(e, from)) {
    gather(e, to, from, present);
  } else {
    copy_one_by_one(e, from, to, present, true);
    e.cc.emit(Inst::kIdVmovups, to.operand, e.spare(0, to));
  }
  return cast(e, to, from.dtype);
}

void store(Emitter& e, const Strided& to, const Vector& value, const Present& present) {
  const Vector plain = value.dtype == boolean ? cast(e, value, u8) : value;
  if (e.width == 1) return store_one_number(e, to, plain);
  const x86::Vec from = e.in_register(plain).as<x86::Vec>();
  const bool is_bytes = size_of(to.dtype) == 1, is_narrow = plain.element_bytes == 4;
  const x86::Mem run = sized(to.first, e.width * size_of(to.dtype));
  if (to.stride == 1 && !e.is_avx512 && !present.mask && is_bytes) {
    store_packed(e, to.first, from);
  } else if (to.stride == 1 && (e.is_avx512 || !present.mask)) {
    masked(e, present, false)
        .emit(is_bytes    ? Inst::kIdVpmovdb
              : is_narrow ? Inst::kIdVmovups
                          : Inst::kIdVmovupd,
              run, from);
  } else if (to.stride == 1 && present.mask && !is_bytes) {
    store_first(e, to.first, plain, present.count);
  } else if (e.is_avx512 && can_gather(e, to)) {
    const x86::Mem places = scattered(e, to);
    const x86::Reg mask = mask_to_use_up(e, present, plain.element_bytes);
    e.cc.k(mask.as<x86::KReg>()).emit(is_narrow ? Inst::kIdVscatterdps : Inst::kIdVscatterdpd, places, from);
  } else {
    e.cc.vmovups(e.spare(0, plain), from);
    copy_one_by_one(e, to, plain, present, false);
  }
}

}  // namespace tenon::cpu::jit
