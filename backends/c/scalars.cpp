#include "backends/c/scalars.hpp"

#include <fmt/format.h>

#include "backends/c/formulas.hpp"

namespace tenon::c99 {
namespace {

std::string function_for(Module& module, Fn fn, DType dtype);

std::string function_for(Module& module, const Part& part, DType dtype) {
  const std::string body = filled(part.body, [&](std::string_view word) -> std::string {
    if (word == "U") return dtype == i64 ? "uint64_t" : "uint32_t";
    for (const Part& other : parts_of_formulas(dtype))
      if (other.name == word) return function_for(module, other, dtype);
    for (std::size_t row = 0; row < scalar_functions.size(); ++row)
      if (scalar_functions[row].name == word) return function_for(module, static_cast<Fn>(row), dtype);
    return filled("$" + std::string(word), dtype);
  });
  return module.helper(fmt::format("{}_{}", part.name, name_of(dtype)),
                       filled(part.signature, dtype, {{"name", "$name"}}), body);
}

std::string function_for(Module& module, Fn fn, DType dtype) {
  const FnInfo& info = info_of(fn);
  const std::string_view formula = formula_of(fn, dtype);
  if (formula.empty()) return std::string(info.name) + filled("$f", dtype);
  const std::string signature =
      fmt::format("{} $name($T a{})", info.domain == Domain::test ? "bool" : "$T", info.arity == 2 ? ", $T b" : "");
  return function_for(module, Part{info.name, signature, std::string(formula)}, dtype);
}

}  // namespace

std::string applied(Module& module, Fn fn, DType dtype, const Texts& operands) {
  const std::string_view formula = formula_of(fn, dtype);
  if (!formula.empty() && !formula.ends_with(';'))
    return filled(formula, dtype, {{"a", operands.front()}, {"b", operands.back()}});
  return fmt::format("{}({})", function_for(module, fn, dtype), fmt::join(operands, ", "));
}

// As in core/convert.hpp, a cast to a narrower integer saturates, and NaN gives 0.
std::string converted(Module& module, DType from, DType to, const std::string& operand) {
  if (to == boolean) return operand + " != 0";
  if (is_float(to) || from <= to) return fmt::format("({}){}", type_name(to), operand);
  const std::string range = to == u8 ? "UINT8" : to == i32 ? "INT32" : "INT64";
  const std::string body =
      filled(R"(
      if (a >= ($T)$most) return $most;
      if (a > ($T)$least) return ($to)a;
      return a < 0 ? $least : 0;)",
             from, {{"to", type_name(to)}, {"most", range + "_MAX"}, {"least", to == u8 ? "0" : range + "_MIN"}});
  const std::string function = module.helper(fmt::format("{}_from_{}", name_of(to), name_of(from)),
                                             fmt::format("{} $name({} a)", type_name(to), type_name(from)), body);
  return fmt::format("{}({})", function, operand);
}

std::string multiply_add(Module& module, DType dtype) {
  const std::string plain = applied(module, Fn::add, dtype, {applied(module, Fn::multiply, dtype, {"a", "b"}), "c"});
  const std::string body =
      filled(is_float(dtype) ? R"(
      #ifdef $is_fast
      return fma$f(a, b, c);
      #else
      return $plain;
      #endif)"
                             : "return $plain;",
             dtype, {{"plain", plain}, {"is_fast", dtype == f32 ? "FP_FAST_FMAF" : "FP_FAST_FMA"}});
  return module.helper(fmt::format("multiply_add_{}", name_of(dtype)),
                       fmt::format("{0} $name({0} a, {0} b, {0} c)", type_name(dtype)), body);
}

}  // namespace tenon::c99
