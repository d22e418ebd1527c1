#include "runtime/plan/text.hpp"

#include <fmt/format.h>

#include <sstream>

#include "graph/names.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon {
namespace {

std::string indented(const std::string& text) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) result += "  " + line + '\n';
  return result;
}

std::string listed(const Types& types) {
  std::vector<std::string> texts;
  for (const Type& type : types) texts.push_back(str(type));
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace

std::string kernels_as_text(const Program& program) {
  std::string text;
  for (const auto& step : program.steps) {
    const NodePtr sized = program.node_of(step);
    const Node& node = *sized;
    const std::string name = node.op->traits().is_users ? in_quotes(node.op->name()) : std::string(node.op->name());
    text += fmt::format("kernel {}({}) -> {}\n", name, listed(types_of(node.operands)), listed(node.types));
    if (step.kernel->code) text += indented(ir::to_text(*step.kernel->code, program.sizes()));
    for (const auto& body : step.kernel->programs)
      text += indented("body {\n" + indented(kernels_as_text(*body)) + "}\n");
  }
  return text;
}

}  // namespace tenon
