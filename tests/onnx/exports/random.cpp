// The optimiser's random graphs. TENON_RANDOM_GRAPHS and TENON_RANDOM_SEED pick more of them, or others.
#include "onnx/exports/cases.hpp"
#include "optim/random_graphs/real_number_graph.hpp"
#include "optim/random_graphs/whole_number_graph.hpp"

namespace tenon::testing {

void random_cases(const TakeCase& take) {
  const Seeds seeds(100);
  for (unsigned seed = seeds.first; seed < seeds.end; ++seed) {
    const RealNumberGraph real(seed);
    std::vector<Tensors> calls;
    for (const Bindings& call : real.calls) calls.push_back(real.arguments(call));
    take({"real numbers, seed " + std::to_string(seed), compile(real.inputs, real.outputs), calls});

    // A plan has the ops that only passes make.
    if (seed % 4 == 0) {
      const Function function = compile(real.inputs, real.outputs);
      const Graph plan = parse_graph(to_text(trace_passes(function, calls[0]).back().graph));
      take({"a plan, seed " + std::to_string(seed), compile(plan.inputs, plan.outputs), {calls[0]}});
    }

    // Regrouping products moves NaN and infinity about, and rows that are never touched cannot catch them.
    const WholeNumberGraph whole(seed);
    const Feed feed = feed_for(whole.outputs);
    const CompileOptions options{.disable = {"order-contractions", "add-rows", "subtract-rows", "skip-zeros"}};
    take({"whole numbers, seed " + std::to_string(seed),
          compile(feed.inputs, whole.outputs, whole.finite ? CompileOptions{} : options),
          {feed.arguments}});
  }
}

}  // namespace tenon::testing
