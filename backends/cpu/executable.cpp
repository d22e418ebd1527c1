#include "backends/cpu/executable.hpp"

#include <hwy/targets.h>

#include <bit>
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

// Machine code takes one row at a time, where the interpreter packs short rows into whole vectors.
bool is_better_interpreted(const ir::Instance& instance) {
  if (!ir::is_vectorisable(instance.routine)) return false;
  const std::int64_t cost = ir::cost_of(instance.routine);
  if (cost > tuning::routines::most_compiled_cost) return true;
  const Shape grid = instance.grid();
  return grid.size() > 1 && estimate(grid.back()) <= tuning::routines::short_row &&
         estimate(grid.rbegin()[1]) >= tuning::routines::many_rows && cost >= tuning::routines::cost_worth_packing;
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
  if (execution == Execution::machine_code && target && !is_better_interpreted(code->instance))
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
