#include "backends/cpu/executable.hpp"

#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <cstdlib>

#include "backends/cpu/interpreter/scalars.hpp"
#include "backends/cpu/interpreter/tiles.hpp"
#include "backends/cpu/jit/machine_code.hpp"
#include "backends/cpu/jit/tuning.hpp"
#include "backends/cpu/tuning.hpp"

namespace tenon::cpu {
namespace {

bool environment_allows_machine_code() {
  const char* setting = std::getenv("TENON_MACHINE_CODE");
  const std::string_view choice = setting == nullptr ? "" : setting;
  if (!choice.empty() && choice != "on" && choice != "off")
    throw Error(fmt::format("TENON_MACHINE_CODE is \"{}\", but must be on or off", choice));
  return choice != "off";
}

// The same as the interpreter's loops use, so that both give the same bits.
std::optional<jit::InstructionSet> instruction_set() {
  if (chosen_target() > HWY_AVX2) return std::nullopt;
  return chosen_target() == HWY_AVX2 ? jit::InstructionSet::avx2 : jit::InstructionSet::avx512;
}

bool gains_by_packing_rows(const ir::Instance& instance, jit::InstructionSet instruction_set) {
  namespace times = jit::tuning::short_rows;
  const ir::Routine& routine = instance.routine;
  const Shape grid = instance.grid();
  if (grid.size() < 2 || estimate(grid.back()) > times::longest) return false;
  const auto is_along_row = [&](const ir::Address::Term& term) {
    return term.index == routine.grid.back().index && routine.known(term.stride) == 1;
  };
  double operations = 0, polynomials = 0, copied = 0, words = 1;
  for (const ir::Instruction& instruction : routine.body.instructions) {
    const std::vector<ir::Address::Term>& terms = instruction.address.terms;
    if (!instruction.has_address()) ++operations;
    if (ir::cost_of(instruction) > 1) ++polynomials;
    if (!terms.empty() && std::ranges::none_of(terms, is_along_row)) ++copied;
    if (!instruction.results.empty() && size_of(routine.dtype_of(instruction.results[0])) == 8) words = 2;
  }
  const auto rows = static_cast<double>(estimate(grid.rbegin()[1]));
  const double row_words = words * static_cast<double>(estimate(grid.back()));
  const double vectors = std::ceil(row_words / (instruction_set == jit::InstructionSet::avx512 ? 16 : 8));
  const double vector =
      times::vector + operations * times::operation_on_vector + polynomials * times::polynomial_on_vector;
  const double word =
      times::element + operations * times::operation_on_element + polynomials * times::polynomial_on_element;
  const double start = times::start * static_cast<double>(routine.body.instructions.size());
  return start + rows * (row_words * word + copied * times::copied_row) < rows * (times::row + vectors * vector);
}

bool is_better_interpreted(const ir::Instance& instance, jit::InstructionSet instruction_set) {
  return ir::is_vectorisable(instance.routine) &&
         (ir::cost_of(instance.routine) > tuning::routines::most_compiled_cost ||
          gains_by_packing_rows(instance, instruction_set));
}

// A power of two, so that grids of many sizes share their code.
int longest_step(const ir::Instance& instance) {
  if (!ir::is_vectorisable(instance.routine)) return 0;
  const Shape grid = instance.grid();
  double points = 1;
  for (const Dim& extent : grid) points *= static_cast<double>(estimate(extent));
  if (points < jit::tuning::least_points || ir::cost_of(instance.routine) > jit::tuning::most_repeated_cost) return 0;
  const std::int64_t row = std::min(estimate(grid.back()), jit::tuning::longest_step);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(row)));
}

}  // namespace

bool can_run_machine_code() { return environment_allows_machine_code() && instruction_set() && jit::is_available(); }

Executable::Executable(ir::Instance instance, Execution execution) {
  const auto code = std::make_shared<Code>(Code{std::move(instance)});
  const ir::Routine& routine = code->instance.routine;
  const std::optional<jit::InstructionSet> target = instruction_set();
  if (execution == Execution::machine_code && target && !is_better_interpreted(code->instance, *target))
    code->run = jit::machine_code_for(routine, *target, longest_step(code->instance));
  code->is_machine_code = code->run != nullptr;
  if (code->is_machine_code) {
    code->scratch_bytes = routine.scratch_bytes;
  } else if (ir::is_vectorisable(routine)) {
    tiles_ = std::make_shared<const TileInterpreter>(code->instance);
  } else {
    const auto interpreter = std::make_shared<const ScalarInterpreter>(routine);
    code->scratch_bytes = interpreter->scratch_bytes();
    code->run = [interpreter](RoutineCall& call) { interpreter->run(call); };
  }
  code_ = code;
  if (is_known(code->instance.arguments)) take({});
}

void Executable::take(Sizes sizes) {
  arguments_ = extents_at(code_->instance.arguments, sizes);
  if (tiles_) tiles_ = std::make_shared<const TileInterpreter>(tiles_->at(sizes));
  if (!code_->instance.routine.refusals.empty()) sizes_.assign(sizes.begin(), sizes.end());
}

Executable Executable::at(Sizes sizes) const {
  Executable sized = *this;
  if (!sizes.empty()) sized.take(sizes);
  return sized;
}

std::int64_t Executable::scratch_bytes() const { return tiles_ ? tiles_->scratch_bytes() : code_->scratch_bytes; }

void Executable::run(std::byte* const* arrays, const Range* box, std::byte* scratch) const {
  RoutineCall call{arrays, box, scratch, arguments_.data()};
  tiles_ ? tiles_->run(call) : code_->run(call);
  if (call.refusal >= 0)
    code_->instance.routine.refusals[static_cast<std::size_t>(call.refusal)](call.position, sizes_);
}

}  // namespace tenon::cpu
