// Stages of the pipeline run on the reference code, so that no kernel can take or give blame. If every stage is right,
// the kernels come in one by one.
#include "debug/bisect.hpp"

#include <tenon/debug.hpp>

#include "debug/oracle.hpp"
#include "debug/stages.hpp"
#include "graph/evaluator.hpp"
#include "graph/text.hpp"
#include "ops/distributed/buckets.hpp"
#include "runtime/compiled.hpp"
#include "runtime/node_kernels.hpp"

namespace tenon {
namespace {

// Once the results are known to be wrong, the search is stricter, so that an error near the limit cannot slip through.
constexpr double alarm = 1, suspicion = 0.5;

// Runs some nodes on their kernels, and the rest on the reference code.
class Mixed final : public Evaluator {
 public:
  Mixed(std::span<const NodePtr> chosen, NodeKernels& kernels) : kernels_(kernels) {
    for (const NodePtr& node : chosen) is_chosen_[*node] = true;
  }
  Tensors run(const Node& node, const Tensors& operands) override {
    return is_chosen_[node] ? kernels_.run_whole(node, operands) : reference_results(node, operands);
  }

 private:
  NodeKernels& kernels_;
  ValueMap<bool> is_chosen_;
};

// A loop or a branch comes after the kernels of its bodies, so it is blamed only for a fault of its own.
void list_kernels(const Body& body, Nodes& nodes) {
  for (const NodePtr& node : topological_order(body.results)) {
    if (runs_bodies(*node))
      for (const Body* inner : bodies_of(*node->op)) list_kernels(*inner, nodes);
    if (!node->operands.empty()) nodes.push_back(node);
  }
}

class Hunt {
 public:
  Hunt(const Trial& trial, const Pipeline& pipeline, const Backend& backend, int most_blurs)
      : trial_(trial),
        pipeline_(pipeline),
        backend_(backend),
        oracle_(trial.body, trial.arguments, most_blurs),
        subject_(trial.subject.value_or(Subject{trial.body})),
        for_class_(pipeline.replay(subject_)),
        optimised_(with_sizes(for_class_, subject_.sizes)) {
    verify(optimised_);
  }

  std::optional<Firing> culprit() {
    const std::optional<std::string> fault = fault_of(alarm, [&] {
      return run_once(plan_from_host(for_class_, strides_of(trial_.arguments), backend_, subject_.sizes),
                      trial_.arguments, backend_);
    });
    if (!fault) return std::nullopt;
    if (fault_on_reference(optimised_)) return faulty_firing();
    if (std::optional<Firing> kernel = faulty_kernel()) return kernel;
    return Firing{.pass = "plan",
                  .rule = "layout",
                  .before = to_expression(optimised_.results[0]),
                  .after = {},
                  .reason = *fault + ", though each rewrite and each kernel alone is right"};
  }

 private:
  std::optional<std::string> fault_of(double threshold, FunctionRef<Tensors()> run) {
    Tensors results;
    try {
      results = run();
    } catch (const LimitError&) {
      throw;
    } catch (const Error& error) {
      return fmt::format("it fails: {}", error.what());
    }
    const std::optional<Oracle::Error> error = oracle_.judge(results, threshold);
    if (!error) return std::nullopt;
    const std::size_t i = error->result;
    return fmt::format("{}{} is {:.7g}, but should be {:.7g}{}",
                       i < trial_.result_names.size() ? trial_.result_names[i] : fmt::format("output {}", i),
                       place_of(error->position, results[i].shape()), error->found, error->expected,
                       error->allowed > 0 ? fmt::format(" to within {:.1e}", error->allowed) : "");
  }

  std::optional<std::string> fault_on_reference(const Body& body) {
    return fault_of(suspicion, [&] { return evaluate(body, trial_.arguments); });
  }

  std::optional<Firing> faulty_firing() {
    const std::vector<Firing> firings = firings_of(pipeline_, subject_);
    if (firings.empty()) return std::nullopt;  // A user's primitive gives other results each time.
    const auto fault_after = [&](std::int64_t count) {
      // A NaN can hide a fault until a stabilising rule, which is not to blame, takes the NaN away.
      const Body stage = after_firings(pipeline_, subject_, count);
      const std::optional<std::string> fault = fault_on_reference(stage);
      return fault || !oracle_.overflows() ? fault : fault_on_reference(stabilised(stage));
    };
    const std::int64_t count =
        first_bad(0, std::ssize(firings), [&](std::int64_t i) { return fault_after(i).has_value(); });
    Firing firing = firings[static_cast<std::size_t>(count - 1)];
    firing.reason = fault_after(count).value_or("");
    return firing;
  }

  std::optional<Firing> faulty_kernel() {
    Nodes nodes;
    list_kernels(optimised_, nodes);
    NodeKernels kernels(backend_), interpreted(backend_.interpreting());
    const auto fault_with = [&](std::int64_t count, NodeKernels& way) {
      return fault_of(suspicion, [&] {
        Mixed mixed({nodes.begin(), nodes.begin() + count}, way);
        return mixed.evaluate(optimised_, trial_.arguments);
      });
    };
    if (nodes.empty() || !fault_with(std::ssize(nodes), kernels)) return std::nullopt;
    const std::int64_t count =
        first_bad(0, std::ssize(nodes), [&](std::int64_t i) { return fault_with(i, kernels).has_value(); });
    const NodePtr& node = nodes[static_cast<std::size_t>(count - 1)];
    const char* stage = !fault_with(count, interpreted) ? "machine-code"
                        : kernels.is_lowered(*node)     ? "lowering"
                                                        : "kernel";
    return Firing{stage, std::string(node->op->name()), to_expression(output_of(node)),
                  {},    source_of(node->origin),       fault_with(count, kernels).value_or("")};
  }

  const Trial& trial_;
  const Pipeline& pipeline_;
  const Backend& backend_;
  Oracle oracle_;
  Subject subject_;
  Body for_class_, optimised_;  // The second has numbers for the sizes of the first.
};

}  // namespace

std::optional<Firing> find_culprit(const Trial& trial, const Pipeline& pipeline, const Backend& backend,
                                   int most_blurs) {
  return Hunt(trial, pipeline, backend, most_blurs).culprit();
}

std::optional<Firing> bisect(const Function& function, const Tensors& arguments) {
  const TrapsOff traps_off;
  const Rehearsal alone(Rehearsal::Mode::alone);
  const Compiled& compiled = compiled_of(function);
  return find_culprit({compiled.bound_for(arguments), compiled.with_state(arguments), compiled.result_names(),
                       compiled.subject_for(arguments)},
                      compiled.pipeline(), compiled.backend());
}

}  // namespace tenon
