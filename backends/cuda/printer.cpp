// Routines of the kernel IR, printed as CUDA. A thread takes each point of the grid, and parameters become constants.
#include <fmt/format.h>

#include "backends/cuda/kernels.hpp"
#include "core/array.hpp"
#include "core/strides.hpp"
#include "ops/primitives/elementwise.hpp"
#include "runtime/kernel/statements.hpp"

namespace tenon::cuda {
namespace {

using ir::Opcode;
using Names = std::vector<std::string>;

// By its bits, since CUDA has no literal for NaN or infinity.
std::string literal(DType dtype, ir::Word word) {
  if (dtype == f32) return fmt::format("std::bit_cast<float>({:#x}U)", word);
  if (dtype == f64) return fmt::format("std::bit_cast<double>({:#x}UL)", word);
  return fmt::format("static_cast<{}>({:#x}UL)", c_type(dtype), word);
}

std::string applied(Fn fn, const Names& x) {
  return fmt::format("tenon::scalar::apply_{}({}, {})", info_of(fn).name, x.front(), x.back());
}
std::string converted(DType dtype, const Names& x) {
  return fmt::format("tenon::convert<{}>({})", c_type(dtype), x[0]);
}
std::string selected(const Names& x) { return fmt::format("{} ? {} : {}", x[0], x[1], x[2]); }

class Printer final : public ir::StatementPrinter {
 public:
  Printer(const ir::Instance& instance, Sizes sizes)
      : StatementPrinter(instance.routine), instance_(instance), sizes_(sizes) {}

  // It sees the point's row-major position as `i`.
  std::string source() {
    const Extents grid = extents_at(instance_.grid(), sizes_);
    for (const ir::Value parameter : routine_.parameters)
      define(parameter, std::to_string(extent_at(instance_.extent_of(parameter), sizes_)));
    for (std::size_t axis = 0; axis < grid.size(); ++axis)
      define(routine_.grid[axis].index,
             offset_of("i", grid, with_item(Extents(grid.size()), static_cast<int>(axis), 1)));
    print_region(routine_.body);
    return source_;
  }

 private:
  std::string name_of(ir::Value value) const override {
    const auto& [dtype, constant] = routine_.values[value];
    return constant ? literal(dtype, *constant) : fmt::format("v{}", value);
  }

  void declare(ir::Value value, const std::string& expression, bool is_constant) override {
    print_line(fmt::format("{}{} {} = {};", is_constant ? "const " : "", c_type(routine_.dtype_of(value)),
                           name_of(value), expression));
  }

  std::string offset(const ir::Address& address) const {
    std::string text = fmt::format("{}L", address.offset);
    for (const auto& [index, stride] : address.terms)
      text += fmt::format(" + {} * {}", name_of(index), name_of(stride));
    return text;
  }
  std::string element(const ir::Address& address) const {
    return fmt::format("a{}[{}]", address.array, offset(address));
  }

  void print_line(const std::string& line) override { source_ += line + "\n"; }

  void print(const ir::Instruction& instruction) override {
    Names x;
    for (const ir::Value operand : instruction.operands) x.push_back(name_of(operand));
    const ir::Values& y = instruction.results;
    const ir::Address& address = instruction.address;
    switch (instruction.opcode) {
      case Opcode::apply: return define(y[0], applied(instruction.fn, x));
      case Opcode::cast: return define(y[0], converted(routine_.dtype_of(y[0]), x));
      case Opcode::select: return define(y[0], selected(x));
      case Opcode::load: return define(y[0], element(address));
      case Opcode::store: source_ += fmt::format("{} = {};\n", element(address), x[0]); return;
      case Opcode::clear:
        source_ +=
            fmt::format("for (long j = 0; j < {}; ++j) a{}[{} + j] = 0;\n", x[0], address.array, offset(address));
        return;
      case Opcode::check:
        source_ += fmt::format("if (!{}) return report(found, *who{}, {});\n", x[0], instruction.refusal, x[1]);
        return;
      case Opcode::branch: return print_branch(instruction);
      case Opcode::loop: return print_loop(instruction);
    }
  }

  const ir::Instance& instance_;
  Sizes sizes_;
  std::string source_;
};

}  // namespace

std::string expression_for(const Node& node, const Names& x) {
  const Op& op = *node.op;
  if (const Full* number = op.as<Full>()) return literal(number->dtype, ir::word_of(number->element()));
  if (const Apply* function = op.as<Apply>()) return applied(function->fn, x);
  return op.is<Cast>() ? converted(node.types[0].dtype, x) : selected(x);
}

void add_routine(Sequence& work, std::shared_ptr<const ir::Instance> instance) {
  const Sizes sizes = work.request.sizes;
  work.code = std::move(instance);
  const ir::Routine& routine = work.code->routine;
  const std::size_t operands = work.request.node.operands.size();
  const Place scratch = work.scratch(u8, routine.scratch_bytes);
  Parameters parameters;
  for (std::size_t i = 0; i < routine.arrays.size(); ++i) {
    const ir::Array& array = routine.arrays[i];
    const Place place = array.scratch_offset ? Place{scratch.space, array.dtype, 0,
                                                     (scratch.offset + *array.scratch_offset) / size_of(array.dtype)}
                        : i < operands       ? work.operand(i)
                                             : work.result(i - operands);
    parameters.push_back({fmt::format("a{}", i), place});
  }
  for (std::size_t i = 0; i < routine.refusals.size(); ++i)
    parameters.push_back({fmt::format("who{}", i),
                          work.refusal([refuse = routine.refusals[i], numbers = Extents(sizes.begin(), sizes.end())](
                                           std::int64_t position) { refuse(position, numbers); })});
  if (!routine.refusals.empty())
    parameters.push_back({"found", {Place::Space::fixed, i64, 0, 0, work.context.fault()}});
  work.for_each(count_of(extents_at(work.code->grid(), sizes)), std::move(parameters),
                Printer(*work.code, sizes).source());
}

}  // namespace tenon::cuda
