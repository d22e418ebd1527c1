// Loops and branches. A loop over a few numbers is one routine. Any other body is a C function with a plan of its own,
// whose workspace lies in the kernel's scratch.
#include <fmt/format.h>

#include "backends/c/kernels/kernels.hpp"
#include "backends/c/scalars.hpp"
#include "backends/c/steps.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/check_steps.hpp"
#include "ops/primitives/loop.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/plan/in_place_body.hpp"

namespace tenon::c99 {
namespace {

// A call in C costs far less than starting one of Tenon's kernels, so less is worth unrolling.
constexpr std::int64_t work_per_call = 48;
// A longer routine would be slow to compile: see splitting.hpp.
constexpr std::size_t most_values = 2000;

// Its arrays are the parameters, and then the results that have no home among those.
Callee function_for(Module& module, const std::string& stem, const Body& body, const WrittenOperands& homes,
                    const std::vector<Shape>& strides) {
  const PrintingBackend backend(module);
  const std::shared_ptr<const Blueprint> blueprint = plan_in_place(body, homes, {}, strides, backend);
  std::vector<bool> is_home(body.parameters.size());
  for (const std::optional<std::size_t>& home : homes)
    if (home) is_home[*home] = true;
  Writer writer(module, f32);
  for (std::size_t i = 0; i < is_home.size(); ++i)
    writer.add_array(fmt::format("in{}", i), body.parameters[i].dtype(), is_home[i]);
  for (std::size_t i = 0; i < homes.size(); ++i)
    if (!homes[i]) writer.add_array(fmt::format("out{}", i), body.results[i].dtype(), true);
  write_steps(writer, backend, *blueprint);
  return writer.finish(stem);
}

bool write_as_routine(KernelWriter& kernel) {
  PlannedNode planned = kernel.planned;
  planned.leaves_rows.clear();  // No reader in C clears rows for itself.
  const std::optional<ir::Instance> small = ir::lower_small_loop(planned, work_per_call);
  if (!small || small->routine.values.size() > most_values) return false;
  // Some ops unroll f32 work in f64, which small processors have to emulate.
  const auto is_f64 = [](const Node& node) { return std::ranges::count(node.types, f64, &Type::dtype) > 0; };
  if (std::ranges::count(small->routine.values, f64, &ir::ValueInfo::dtype) > 0 &&
      !has_node(kernel.op<Loop>().body, is_f64))
    return false;
  write_routine(kernel, *small);
  return true;
}

// A carry of which each step changes only a part stays in its output. The others swap between that and a spare array,
// in the order that leaves the last value in the output.
class LoopWriter {
 public:
  explicit LoopWriter(KernelWriter& kernel)
      : kernel_(kernel),
        loop_(kernel.op<Loop>()),
        carries_(static_cast<std::size_t>(loop_.carries)),
        stops_early_(uniform_value(loop_.body.results[0]) != 1),
        homes_(written_operands(*kernel.planned.node)) {
    homes_.resize(loop_.body.results.size());
  }

  void write() {
    const std::int64_t length = extent_of(loop_.length);
    kernel_.write("int64_t done = 0;");
    for (std::size_t i = 1; i <= carries_; ++i) {
      if (is_swapped(i))
        kernel_.write("const $T *carry$i = in$i;", fills_for(i));
      else
        copy_into(kernel_, kernel_.out[i], kernel_.in[i]);
    }
    if (length > 0) write_loop(length);

    kernel_.write("out0[0] = done;");
    for (std::size_t i = 1; i <= carries_; ++i)
      if (is_swapped(i))
        kernel_.write("if (carry$i != out$i) memcpy(out$i, carry$i, $count * sizeof($T));", fills_for(i));
    for (std::size_t i = 1 + carries_; i < kernel_.out.size(); ++i)
      if (kernel_.out[i].count() > 0)
        kernel_.write("for (int64_t i = done * $row; i < $count; ++i) out$i[i] = 0;",
                      joined(fills_for(i), {{"row", kernel_.out[i].strides[0]}}));
  }

 private:
  // Here and below, operands and outputs are counted as the node does, so the carries start at 1.
  bool is_swapped(std::size_t carry) const { return !homes_[carry] && kernel_.out[carry].count() > 0; }

  Fills fills_for(std::size_t output) const {
    const Strided& buffer = kernel_.out[output];
    return {{"i", std::to_string(output)}, {"T", type_name(buffer.dtype)}, {"count", buffer.count()}};
  }

  Callee step_function() const {
    std::vector<Shape> strides = part_of(kernel_.planned.strides, 1);
    WrittenOperands homes = homes_;
    for (std::size_t i = 0; i < carries_; ++i) {
      strides[i] = View::dense(loop_.body.parameters[i].shape()).strides;
      if (homes[1 + i]) homes[1 + i] = i;
    }
    for (int i = loop_.carries; i < loop_.carries + loop_.sequences; ++i) at(strides, i) = part_of(at(strides, i), 1);
    const std::size_t first = stops_early_ ? 0 : 1;
    return function_for(kernel_.module, "step", {loop_.body.parameters, part_of(loop_.body.results, first)},
                        part_of(homes, first), strides);
  }

  void write_loop(std::int64_t length) {
    kernel_.write("const int64_t steps = $steps;",
                  {{"steps", applied(kernel_.module, Fn::minimum, i64, {"in0[0]", std::to_string(length)})}});
    kernel_.write(stops_early_ ? "for (bool goes_on = true; goes_on && done < steps; ++done) {"
                               : "for (; done < steps; ++done) {");
    const std::string row = loop_.reverse ? "steps - 1 - done" : "done";
    Texts parameters, results;
    if (stops_early_) results.emplace_back("&goes_on");
    for (std::size_t i = 1; i <= carries_; ++i) {
      parameters.push_back(fmt::format("{}{}", is_swapped(i) ? "carry" : "out", i));
      if (!homes_[i]) results.push_back(fmt::format("{}{}", is_swapped(i) ? "next" : "out", i));
      if (!is_swapped(i)) continue;
      kernel_.add_scratch(fmt::format("spare{}", i), kernel_.out[i].dtype, kernel_.out[i].count());
      kernel_.write("$T *const next$i = (steps - done) % 2 == 1 ? out$i : spare$i;", fills_for(i));
    }
    for (std::size_t i = 1 + carries_; i < kernel_.in.size(); ++i) {
      const bool is_sequence = std::cmp_less_equal(i, loop_.carries + loop_.sequences);
      parameters.push_back(is_sequence ? kernel_.in[i].part({row}) : kernel_.in[i].name);
    }
    for (const Strided& stack : part_of(kernel_.out, 1 + carries_)) results.push_back(stack.part({row}));
    kernel_.call_on(step_function(), joined(parameters, results));
    for (std::size_t i = 1; i <= carries_; ++i)
      if (is_swapped(i)) kernel_.write("carry$i = next$i;", fills_for(i));
    kernel_.write("}");
  }

  KernelWriter& kernel_;
  const Loop& loop_;
  std::size_t carries_;
  bool stops_early_;
  WrittenOperands homes_;
};

}  // namespace

void write_loop(KernelWriter& kernel) {
  if (!write_as_routine(kernel)) LoopWriter(kernel).write();
}

// An operand of which a side changes a part is copied to its output first, unless it lies there already.
void write_branch(KernelWriter& kernel) {
  const PlannedNode& planned = kernel.planned;
  WrittenOperands homes = written_operands(*planned.node);
  homes.resize(kernel.out.size());
  Texts arrays;
  for (const Strided& operand : kernel.in) arrays.push_back(operand.name);
  for (std::size_t i = 0; i < homes.size(); ++i) {
    std::optional<std::size_t>& home = homes[i];
    if (home && !View{0, planned.strides[*home]}.is_dense(planned.node->operands[*home].shape())) home.reset();
    if (home) copy_into(kernel, kernel.out[i], kernel.in[*home]);
    (home ? arrays[*home] : arrays.emplace_back()) = kernel.out[i].name;
  }

  const std::vector<Body>& sides = kernel.op<Branch>().bodies;
  const auto call = [&](const std::string& stem, const Body& side) {
    kernel.call_on(function_for(kernel.module, stem, side, homes, planned.strides), arrays);
  };
  if (sides.size() == 1) return call("body", sides[0]);
  kernel.write("if ($condition[0]) {", {{"condition", kernel.in[0].name}});
  call("then", sides[0]);
  kernel.write("} else {");
  call("otherwise", sides[1]);
  kernel.write("}");
}

void write_check_steps(KernelWriter& kernel) {
  kernel.write(R"(
      for (ptrdiff_t i = 0; i < $count; ++i) {
        if (in0[i] && in1[i] >= $bound) $fail
        out0[i] = in0[i];
      })",
               {{"count", kernel.out[0].count()},
                {"bound", extent_of(kernel.op<CheckSteps>().max_steps)},
                {"fail", kernel.failure(Fault::too_many_steps)}});
}

void write_check_solver(KernelWriter& kernel) {
  kernel.write(R"(
      for (ptrdiff_t i = 0; i < $count; ++i) {
        if (in0[i] != 0) $fail
        out0[i] = 0;
      })",
               {{"count", kernel.out[0].count()}, {"fail", kernel.failure(Fault::numeric_failure)}});
}

}  // namespace tenon::c99
