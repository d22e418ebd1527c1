// Where there are several ways to compute a product, times each at its real sizes and keeps the fastest.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// Multiplying by every matrix cannot win beyond this, and would take long to time.
constexpr std::int64_t most_dense_groups = 64;

struct Candidate {
  std::string name;
  Var value;
};
using Candidates = std::vector<Candidate>;

Var behind_views(Var value) {
  while (op_of(value).traits().view) value = operands_of(value)[0];
  return value;
}

bool is_rearranged(Var value) {
  while (made_by<Reshape>(value) != nullptr) value = operands_of(value)[0];
  return made_by<Transpose>(value) != nullptr || made_by<Window>(value) != nullptr;
}

Candidates layouts_of(const Var& product) {
  const VarSpan x = operands_of(product);
  Candidates candidates{{"strided", product}};
  for (int i = 0; i < std::ssize(x); ++i)
    if (is_rearranged(at(x, i)))
      candidates.push_back(
          {fmt::format("copy of operand {}", i), emit(MatMul{}, with_item(x, i, emit(Copy{}, {at(x, i)})))});
  return candidates;
}

Candidates groupings_of(const Var& product) {
  const Var &x = operands_of(product)[0], &w = operands_of(product)[1], &index = operands_of(product)[2];
  Candidates candidates{{"grouped", product}};
  if (extent_of(w.dim(0)) > most_dense_groups) return candidates;
  const Var rows = reshaped(x, {x.dim(0) * x.dim(1), x.dim(2)});
  const Var all = emit(MatMul{}, {expanded(rows, joined(Shape{w.dim(0)}, rows.shape())), w});
  const Var by_row = reshaped(all, joined(Shape{w.dim(0)}, product.shape()));
  candidates.push_back({"dense, then select", emit(Gather{}, {by_row, index, emit(Iota{x.dim(0)})})});
  return candidates;
}

// The candidate on its own. Its data are zeros, and an index names each group in turn.
Body trial_of(const Var& candidate, const Node& original) {
  Vars sources, stand_ins, parameters;
  for (const Var& operand : original.operands) {
    const auto* grouped = original.op->as<GroupedMatMul>();
    if (grouped != nullptr && !is_float(operand.dtype())) {
      sources.push_back(operand);
      stand_ins.push_back(mod(arange(operand.dim(0)), grouped->groups));
    } else {
      sources.push_back(behind_views(operand));
      stand_ins.push_back(parameters.emplace_back(placeholder(type_of(sources.back()))));
    }
  }
  return {parameters, substitute({candidate}, sources, stand_ins)};
}

}  // namespace

const Rewrites& measuring_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("measure-layout", Accuracy::rounding,
                "with `measure`, a strided operand of a matmul is timed against a copy"),
      described("measure-grouping", Accuracy::rounding,
                "with `measure`, a grouped matmul is timed against a dense one"),
  };
  return rules;
}

Vars choose_by_measuring(const Vars& outputs, const RewriteContext& context) {
  if (!context.stopwatch) return outputs;
  return SortedGraph(outputs).rebuilt([&](const NodePtr& node, Vars operands) {
    Vars values = remake_if_changed(node, std::move(operands));
    const auto* grouped = node->op->as<GroupedMatMul>();
    const std::string_view rule = grouped != nullptr ? "measure-grouping" : "measure-layout";
    const bool has_choices = grouped != nullptr ? !grouped->scatters : node->op->is<MatMul>();
    if (!has_choices || !context.allows(rule) || product_of(values[0].shape()) == 0) return values;
    const Site site(node->origin);
    const Candidates candidates = grouped != nullptr ? groupings_of(values[0]) : layouts_of(values[0]);
    if (candidates.size() == 1) return values;

    std::vector<double> seconds;
    std::string times;
    for (const auto& [name, value] : candidates) {
      seconds.push_back(context.stopwatch(trial_of(value, *node_of(values[0]))));
      times += fmt::format("{}{}: {:.1f} us", times.empty() ? "" : "; ", name, seconds.back() * 1e6);
    }
    const Candidate& best = *(candidates.begin() + (std::ranges::min_element(seconds) - seconds.begin()));
    const std::string reason = fmt::format("{} is fastest ({})", best.name, times);
    return context.accepts(rule, values[0], best.value, reason) ? Vars{best.value} : values;
  });
}

}  // namespace tenon
