// The control flow of a routine as the statements that C and CUDA have in common.
#pragma once

#include "runtime/kernel/ir.hpp"

namespace tenon::ir {

// A back end derives from this, and spells the values and the other instructions.
class StatementPrinter {
 public:
  explicit StatementPrinter(const Routine& routine) : routine_(routine) {}
  StatementPrinter(const StatementPrinter&) = delete;
  StatementPrinter& operator=(const StatementPrinter&) = delete;
  virtual ~StatementPrinter() = default;

 protected:
  void define(Value constant, const std::string& expression) { declare(constant, expression, true); }
  void print_region(const Region& region);
  void print_branch(const Instruction& branch);
  void print_loop(const Instruction& loop);

  const Routine& routine_;

 private:
  virtual std::string name_of(Value value) const = 0;
  virtual void declare(Value value, const std::string& expression, bool is_constant) = 0;
  virtual void print_line(const std::string& line) = 0;
  virtual void print(const Instruction& instruction) = 0;

  void print_into(const Values& variables, const Region& region, std::size_t first);
};

}  // namespace tenon::ir
