#include <tenon/control.hpp>

#include "formats/onnx/export/rules/spelled_functions.hpp"

namespace tenon::onnx::exporting {
namespace {

constexpr std::int64_t word_size = std::int64_t{1} << 32U, low_half = word_size - 1;

// It rounds towards zero.
Var quotient(const Var& a, const Operand& b) { return elementwise("Div", {a, adapted(*b, a)}); }
Var exclusive_or(const Var& a, const Var& b) { return elementwise("BitwiseXor", {a, b}); }

// A reader would fail at 0, and overflow at -1.
Var floor_remainder(const Var& a, const Var& b) {
  return elementwise("Mod", {a, uniform_value(b) > 0 ? b : where((b == 0) | (b == -1), 1, b)});
}

Var floor_quotient_of(const Var& a, const Var& b) {
  const Var is_inexact = floor_remainder(a, b) != 0;
  if (uniform_value(b) > 0) return quotient(a, b) - as_dtype(is_inexact & (a < 0), a.dtype());
  const Var is_special = (b == 0) | (b == -1);
  const Var rounded_up = as_dtype(is_inexact & ((a < 0) != (b < 0)), a.dtype());
  return where(is_special, a * b, quotient(a, where(is_special, 1, b)) - rounded_up);
}

// By squaring, since a reader's Pow may go through floats. Of a negative power only the parity matters.
Var power(const Var& base, const Var& exponent) {
  const auto goes_on = [](const Vars& state) { return any_true(state[2] > 0); };
  const auto step = [](const Vars& state) {
    const Var &result = state[0], &factor = state[1], &left = state[2];
    return Vars{where((left & 1) == 1, result * factor, result), factor * factor, quotient(left, 2)};
  };
  const Var is_negative = exponent < 0;
  const Vars last = while_loop(goes_on, step, {ones_like(base), base, where(is_negative, exponent & 1, exponent)}, 64);
  return where(is_negative & (abs(base) != 1), 0, last[0]);
}

// As if the word had no sign, for a shift from 1 to 63. `divisor` is 2 to the shift less one.
Var shifted_down(const Var& word, const Operand& divisor) {
  constexpr std::int64_t all_but_sign = std::numeric_limits<std::int64_t>::max(), below_sign = all_but_sign / 2 + 1;
  return quotient(quotient(word & all_but_sign, 2) + as_dtype(word < 0, i64) * below_sign, divisor);
}

Var top_bits(const Var& word, const Var& count) {
  std::vector<std::int64_t> divisors{1, 1};
  while (divisors.size() < 64) divisors.push_back(2 * divisors.back());
  const Var shift = -count & 63;
  return where(shift == 0, word, shifted_down(word, taken(constant(Tensor::from(divisors, {64})), shift, 0)));
}

// As `threefry_of`, with each word of 32 bits in an i64.
Var threefry(const Var& key, const Var& counter) {
  const auto low = [](const Var& word) { return word & low_half; };
  const auto high = [](const Var& word) { return shifted_down(word, word_size / 2); };
  Vars keys{low(key), high(key)};
  keys.push_back(exclusive_or(exclusive_or(keys[0], keys[1]), full(Dim(scalar::threefry_parity), type_of(key))));
  Var x = low(counter + keys[0]), y = low(high(counter) + keys[1]);
  for (std::uint32_t round = 1; round <= 20; ++round) {
    x = low(x + y);
    const Var moved = y * (std::int64_t{1} << scalar::threefry_rotation(round));
    y = exclusive_or(low(moved) | quotient(moved, word_size), x);
    if (round % 4 != 0) continue;
    x = low(x + keys[round / 4 % 3]);
    y = low(y + keys[(round / 4 + 1) % 3] + round / 4);
  }
  return (y * word_size) | x;
}

}  // namespace

Var spelled_for_integers(Fn fn, const Var& a, const Var& b) {
  switch (fn) {
    case Fn::floor_divide: return floor_quotient_of(a, b);
    case Fn::mod: return floor_remainder(a, b);
    case Fn::relu: return maximum(a, 0);
    case Fn::pow: return power(a, b);
    case Fn::threefry: return threefry(a, b);
    case Fn::top_bits: return top_bits(a, b);
    default: fail<GraphError>("{} of integers cannot be saved as ONNX", info_of(fn).name);
  }
}

}  // namespace tenon::onnx::exporting
