#include "backends/cpu/executable.hpp"

#include <hwy/targets.h>

#include <cstdlib>

#include "backends/cpu/interpreter/scalars.hpp"
#include "backends/cpu/interpreter/tiles.hpp"
#include "backends/cpu/jit/machine_code.hpp"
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
  const Extents grid = instance.grid_extents();
  return grid.size() > 1 && grid.back() <= tuning::routines::short_row &&
         grid.rbegin()[1] >= tuning::routines::many_rows && cost >= tuning::routines::cost_worth_packing;
}

}  // namespace

bool can_run_machine_code() { return environment_allows_machine_code() && instruction_set() && jit::is_available(); }

Executable::Executable(ir::Instance instance, Execution execution)
    : instance_(std::make_shared<const ir::Instance>(std::move(instance))) {
  const std::optional<jit::InstructionSet> target = instruction_set();
  if (execution == Execution::machine_code && target && !is_better_interpreted(*instance_))
    run_ = jit::machine_code_for(instance_->routine, *target);
  is_machine_code_ = run_ != nullptr;
  const auto interpret = [&](const auto& interpreter) {
    scratch_bytes_ = interpreter->scratch_bytes();
    run_ = [interpreter](RoutineCall& call) { interpreter->run(call); };
  };
  if (is_machine_code_) {
    scratch_bytes_ = instance_->routine.scratch_bytes;
  } else if (ir::is_vectorisable(instance_->routine)) {
    interpret(std::make_shared<const TileInterpreter>(*instance_));
  } else {
    interpret(std::make_shared<const ScalarInterpreter>(instance_->routine));
  }
}

void Executable::run(std::byte* const* arrays, const Range* box, std::byte* scratch) const {
  RoutineCall call{arrays, box, scratch, instance_->sizes.data()};
  run_(call);
  if (call.refusal >= 0) instance_->routine.refusals[static_cast<std::size_t>(call.refusal)](call.position);
}

}  // namespace tenon::cpu
