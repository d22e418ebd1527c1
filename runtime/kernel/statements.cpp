#include "runtime/kernel/statements.hpp"

#include <fmt/format.h>

namespace tenon::ir {

void StatementPrinter::print_region(const Region& region) {
  for (const Instruction& instruction : region.instructions) print(instruction);
}

// The region's arguments are copies of `variables`, so its yields can be written to those in any order.
void StatementPrinter::print_into(const Values& variables, const Region& region, std::size_t first) {
  for (std::size_t i = 0; i < region.arguments.size(); ++i) define(region.arguments[i], name_of(variables[i]));
  print_region(region);
  for (std::size_t i = first; i < variables.size(); ++i)
    print_line(fmt::format("{} = {};", name_of(variables[i]), name_of(region.yields[i])));
}

void StatementPrinter::print_branch(const Instruction& branch) {
  for (const Value result : branch.results) declare(result, "0", false);
  print_line(fmt::format("if ({}) {{", name_of(branch.operands[0])));
  print_into(branch.results, branch.regions[0], 0);
  print_line("} else {");
  print_into(branch.results, branch.regions[1], 0);
  print_line("}");
}

void StatementPrinter::print_loop(const Instruction& loop) {
  for (std::size_t i = 0; i < loop.results.size(); ++i)
    declare(loop.results[i], i == 0 ? "0" : name_of(loop.operands[i]), false);
  const std::string step = name_of(loop.results[0]);
  print_line(fmt::format("while ({} < {}) {{", step, name_of(loop.operands[0])));
  print_into(loop.results, loop.regions[0], 1);
  print_line(fmt::format("++{};", step));
  const Value goes_on = loop.regions[0].yields[0];
  if (routine_.known(goes_on) != 1) print_line(fmt::format("if (!{}) break;", name_of(goes_on)));
  print_line("}");
}

}  // namespace tenon::ir
