// The text of the kernel IR. docs/debugging.md describes it.
#include <fmt/format.h>

#include <cstring>

#include "runtime/kernel/ir.hpp"

namespace tenon::ir {
namespace {

// Values are numbered as they appear, so that routines which do the same have the same text.
class Printer {
 public:
  explicit Printer(const Routine& routine) : routine_(routine), names_(routine.values.size()) {}

  std::string print() {
    std::vector<std::string> arrays, axes;
    for (const Array& array : routine_.arrays) {
      std::string& text = arrays.emplace_back(fmt::format("a{}: {}", arrays.size(), name_of(array.dtype)));
      if (array.overwrites) text += fmt::format(" over a{}", *array.overwrites);
      if (array.scratch_offset) text += fmt::format(" in scratch at {}", *array.scratch_offset);
    }
    text_ = fmt::format("routine({}", fmt::join(arrays, ", "));
    if (!routine_.parameters.empty()) text_ += "; " + list(routine_.parameters);
    for (const Routine::Axis& axis : routine_.grid) axes.push_back(name(axis.index) + " < " + name(axis.extent));
    text_ += axes.empty() ? ")" : fmt::format(") for {}", fmt::join(axes, ", "));
    print(routine_.body, "");
    return text_ + '\n';
  }

 private:
  const std::string& name(Value value) {
    if (value >= names_.size()) return unknown_;
    std::string& name = names_[value];
    if (name.empty()) name = routine_.values[value].constant ? literal(routine_.values[value]) : next_name();
    return name;
  }
  std::string next_name() { return fmt::format("v{}", count_++); }

  static std::string literal(const ValueInfo& info) {
    const Word word = info.constant.value_or(0);
    return with_type(info.dtype, [&]<class T>(T number) {
      std::memcpy(&number, &word, sizeof number);
      if constexpr (std::floating_point<T>)
        if (std::isnan(number)) return fmt::format("nan({:#x}){}", word, name_of(info.dtype));
      return fmt::format("{}{}", number, info.dtype == i64 || info.dtype == boolean ? "" : name_of(info.dtype));
    });
  }

  std::string list(const Values& values, bool with_dtypes = false) {
    std::string text;
    for (const Value value : values) {
      text += (text.empty() ? "" : ", ") + name(value);
      if (with_dtypes && value < names_.size()) text += fmt::format(": {}", name_of(routine_.dtype_of(value)));
    }
    return text;
  }

  std::string element(const Address& address) {
    std::vector<std::string> terms;
    for (const auto& [index, stride] : address.terms) {
      std::string& term = terms.emplace_back(name(index));
      if (name(stride) != "1") term += " * " + name(stride);
    }
    if (address.offset != 0 || terms.empty()) terms.push_back(std::to_string(address.offset));
    return fmt::format("a{}[{}]", address.array, fmt::join(terms, " + "));
  }

  std::string action(const Instruction& instruction) {
    const std::string operands = list(instruction.operands);
    switch (instruction.opcode) {
      case Opcode::apply: return fmt::format("{}({})", info_of(instruction.fn).name, operands);
      case Opcode::cast: return fmt::format("cast({})", operands);
      case Opcode::select: return fmt::format("select({})", operands);
      case Opcode::load: return element(instruction.address);
      case Opcode::store: return fmt::format("{} = {}", element(instruction.address), operands);
      case Opcode::clear: return fmt::format("clear({}, {})", element(instruction.address), operands);
      case Opcode::check: return fmt::format("check({}) else refusal {}", operands, instruction.refusal);
      case Opcode::branch: return fmt::format("branch({})", operands);
      case Opcode::loop: break;
    }
    return fmt::format("loop({})", operands);
  }

  void print(const Region& region, const std::string& indent) {
    const std::string inner = indent + "  ";
    text_ += region.arguments.empty() ? " {\n" : fmt::format(" with ({}) {{\n", list(region.arguments, true));
    for (const Instruction& instruction : region.instructions) {
      text_ += inner;
      if (!instruction.results.empty()) text_ += list(instruction.results, true) + " = ";
      text_ += action(instruction);
      for (const Region& side : instruction.regions) {
        if (&side != instruction.regions.data()) text_ += " else";
        print(side, inner);
      }
      text_ += '\n';
    }
    if (!region.yields.empty()) text_ += fmt::format("{}yield {}\n", inner, list(region.yields));
    text_ += indent + '}';
  }

  const Routine& routine_;
  std::vector<std::string> names_;
  const std::string unknown_ = "?";  // The verifier prints routines that are broken.
  std::string text_;
  int count_ = 0;
};

}  // namespace

std::string to_text(const Routine& routine) { return Printer(routine).print(); }

std::string to_text(const Instance& instance, Sizes sizes) {
  std::string text = to_text(instance.routine);
  for (std::size_t i = 0; i < instance.arguments.size(); ++i)
    text += fmt::format("{}v{} = {}", i == 0 ? "where " : ", ", i, extent_at(instance.arguments[i], sizes));
  return instance.arguments.empty() ? text : text + '\n';
}

}  // namespace tenon::ir
