// Holds results on real numbers against the reference evaluator.
//
// No fixed tolerance fits every graph: one that passes a long f32 sum that cancels would hide a fault in a short
// graph. So the tolerance is measured for each element, by the oracle that `bisect` uses. The truth is the graph as
// written, in f64. The graph is then run with the last 4 bits of every value blurred, and a result may be off by 8
// times what that changes, plus 64 epsilons. planted_faults_test.cpp shows how small a fault this still catches.
#pragma once

#include <fmt/core.h>

#include <cmath>

#include "debug/oracle.hpp"
#include "graph/traverse.hpp"
#include "optim/random_graphs/real_number_graph.hpp"

namespace tenon::testing {

class RealNumberJudge {
 public:
  RealNumberJudge(const RealNumberGraph& graph, const Bindings& call)
      : arguments(graph.arguments(call)),
        body_(bind_extents({graph.inputs, graph.outputs}, call)),
        oracle_(body_, arguments, most_blurs) {}

  const Tensors arguments;

  // What is wrong with the results; empty if nothing is.
  std::string fault_in(const Tensors& results) {
    for (std::size_t i = 0; i < body_.results.size(); ++i) {
      const Var& wanted = body_.results[i];
      if (results.at(i).dtype() != wanted.dtype() || Shape(results[i].shape()) != wanted.shape())
        return fmt::format("result {} has the wrong type", i);
      // The oracle lets anything stand where the truth is NaN, so these graphs must have none.
      if (!std::ranges::all_of(results[i].to_vector<double>(), [](double x) { return std::isfinite(x); }))
        return fmt::format("result {} is not finite", i);
    }
    const std::optional<Oracle::Error> error = oracle_.judge(results, 1);
    if (!error) return {};
    return fmt::format("element {} of result {} is {}, but should be {} to within {}", error->position, error->result,
                       error->found, error->expected, error->allowed);
  }

 private:
  static constexpr int most_blurs = 12;
  Body body_;
  Oracle oracle_;
};

}  // namespace tenon::testing
