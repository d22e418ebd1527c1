// Routines of the kernel IR, printed as C. The grid becomes nested loops, and parameters become numbers.
#include <fmt/format.h>

#include "backends/c/kernels/kernels.hpp"
#include "backends/c/scalars.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/kernel/statements.hpp"

namespace tenon::c99 {
namespace {

using ir::Opcode;

// A refusal says what it is about only by what it throws.
Fault fault_of(const ir::Refusal& refusal) {
  try {
    refusal(0, {});
  } catch (const NumericError&) {
    return Fault::numeric_failure;
  } catch (const LimitError&) {
    return Fault::too_many_steps;
  } catch (const IndexError&) {
    return Fault::bad_index;
  }
  fail<Error>("a check in the kernel IR raises no error");
}

class RoutineWriter final : public ir::StatementPrinter {
 public:
  RoutineWriter(KernelWriter& kernel, const ir::Instance& instance)
      : StatementPrinter(instance.routine), kernel_(kernel), instance_(instance), is_used_(routine_.values.size()) {
    for (const ir::Value parameter : routine_.parameters)
      numbers_[parameter] = extent_of(instance.extent_of(parameter));
    for (const Strided& buffer : joined(kernel.in, kernel.out)) arrays_.push_back(buffer.name);
    add_scratch();
    ir::for_each_instruction(routine_.body, [&](const ir::Instruction& instruction) { note_uses(instruction); });
  }

  void write() {
    kernel_.loops("i", extents_of(instance_.grid()), [&](const Texts& index) {
      for (std::size_t axis = 0; axis < index.size(); ++axis) indices_[routine_.grid[axis].index] = index[axis];
      print_region(routine_.body);
    });
  }

 private:
  // Each array of scratch reaches to the start of the next.
  void add_scratch() {
    for (std::size_t i = arrays_.size(); i < routine_.arrays.size(); ++i) {
      const ir::Array& array = routine_.arrays[i];
      const std::int64_t end =
          i + 1 < routine_.arrays.size() ? routine_.arrays[i + 1].scratch_offset.value_or(0) : routine_.scratch_bytes;
      arrays_.push_back(kernel_.add_scratch(fmt::format("table{}", i), array.dtype,
                                            (end - array.scratch_offset.value_or(0)) / size_of(array.dtype)));
    }
  }

  void note_uses(const ir::Instruction& instruction) {
    // Only the message of a check would show its position.
    const std::size_t shown = instruction.opcode == Opcode::check ? 1 : instruction.operands.size();
    for (const ir::Value operand : part_of(instruction.operands, 0, shown)) is_used_[operand] = true;
    for (const ir::Address::Term& term : instruction.address.terms) is_used_[term.index] = true;
    for (const ir::Region& region : instruction.regions)
      for (const ir::Value yield : region.yields) is_used_[yield] = true;
    // A loop reads its own variables.
    if (instruction.opcode == Opcode::loop)
      for (const ir::Value variable : instruction.results) is_used_[variable] = true;
  }

  std::optional<std::int64_t> number_of(ir::Value value) const {
    const auto found = numbers_.find(value);
    return found != numbers_.end() ? found->second : routine_.known(value);
  }

  std::string name_of(ir::Value value) const override {
    if (const auto index = indices_.find(value); index != indices_.end()) return index->second;
    const std::optional<std::int64_t> bits = number_of(value);
    if (!bits) return fmt::format("v{}", value);
    const std::string text = literal(routine_.dtype_of(value), static_cast<ir::Word>(*bits));
    return text.starts_with('-') ? "(" + text + ")" : text;
  }

  void declare(ir::Value value, const std::string& expression, bool is_constant) override {
    kernel_.write(is_constant ? "const $T $name = $value;" : "$T $name = $value;",
                  {{"T", type_name(routine_.dtype_of(value))}, {"name", name_of(value)}, {"value", expression}});
    if (!is_used_[value]) kernel_.write("(void)$name;", {{"name", name_of(value)}});
  }

  // With every size a number, so is every stride.
  std::string offset(const ir::Address& address) const {
    Texts index;
    Extents strides;
    for (const ir::Address::Term& term : address.terms) {
      const std::optional<std::int64_t> stride = number_of(term.stride);
      if (!stride) fail<Error>("a stride in the kernel IR is not a number");
      index.push_back(name_of(term.index));
      strides.push_back(*stride);
    }
    return offset_of(index, strides, address.offset);
  }
  std::string element(const ir::Address& address) const { return arrays_[address.array] + "[" + offset(address) + "]"; }

  void print_line(const std::string& line) override { kernel_.write(line); }

  void write_clear(const ir::Address& address, const std::string& count) {
    kernel_.write("for (int64_t i = 0; i < $count; ++i) $array[$offset + i] = 0;",
                  {{"count", count}, {"array", arrays_[address.array]}, {"offset", offset(address)}});
  }

  void print(const ir::Instruction& instruction) override {
    Texts x;
    for (const ir::Value operand : instruction.operands) x.push_back(name_of(operand));
    const ir::Values& y = instruction.results;
    const DType dtype = x.empty() ? boolean : routine_.dtype_of(instruction.operands[0]);
    switch (instruction.opcode) {
      case Opcode::apply: return define(y[0], applied(kernel_.module, instruction.fn, dtype, x));
      case Opcode::cast: return define(y[0], converted(kernel_.module, dtype, routine_.dtype_of(y[0]), x[0]));
      case Opcode::select: return define(y[0], fmt::format("{} ? {} : {}", x[0], x[1], x[2]));
      case Opcode::load: return define(y[0], element(instruction.address));
      case Opcode::store: return kernel_.write("$to = $from;", {{"to", element(instruction.address)}, {"from", x[0]}});
      case Opcode::clear: return write_clear(instruction.address, x[0]);
      case Opcode::check:
        return kernel_.write(
            "if (!$holds) $fail",
            {{"holds", x[0]}, {"fail", kernel_.failure(fault_of(routine_.refusals[instruction.refusal]))}});
      case Opcode::branch: return print_branch(instruction);
      case Opcode::loop: return print_loop(instruction);
    }
  }

  KernelWriter& kernel_;
  const ir::Instance& instance_;
  std::vector<bool> is_used_;
  Texts arrays_;
  std::map<ir::Value, std::int64_t> numbers_;  // Of the parameters.
  std::map<ir::Value, std::string> indices_;   // Of the grid.
};

}  // namespace

void write_routine(KernelWriter& kernel, const ir::Instance& instance) { RoutineWriter(kernel, instance).write(); }

void write_elementwise(KernelWriter& kernel) { write_routine(kernel, ir::lower_elementwise(kernel.planned)); }

}  // namespace tenon::c99
