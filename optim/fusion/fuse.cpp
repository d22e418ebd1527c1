// Elementwise work joins up, with the matmul or the convolution that feeds it.
#include "core/never_destroyed.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/products.hpp"
#include "optim/fusion/clusters.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

constexpr std::size_t most_factors = 32;

// Matmuls that nothing else uses, and what is added to them.
struct Sum {
  Vars factors;
  Var rest;
  int matmuls = 0;
};

bool adds_up(const Op& op) { return is_function(op, Fn::add) || is_function(op, Fn::subtract); }

// A scale moves to the smaller factor of each pair.
Sum scaled(Sum sum, const Scaling& scaling) {
  for (auto pair = sum.factors.begin(); pair != sum.factors.end(); pair += 2) {
    Var& smaller = elements_in(pair[0]) < elements_in(pair[1]) ? pair[0] : pair[1];
    smaller = scaling.of(smaller);
  }
  if (is_set(sum.rest)) sum.rest = scaling.of(sum.rest);
  return sum;
}

Sum as_sum(const Var& value, ValueMap<int>& users, int most_levels) {
  const VarSpan x = operands_of(value);
  const auto part = [&](const Var& term) {
    return users[term] <= 1 ? as_sum(term, users, most_levels - 1) : Sum{{}, term};
  };
  if (made_by<MatMul>(value) != nullptr) return {to_vars(x), {}, 1};
  Sum sum;
  if (const std::optional<Scaling> scaling = most_levels >= 0 ? as_scaling(value) : std::nullopt) {
    sum = scaled(part(scaling->inner), *scaling);
  } else if (most_levels > 0 && adds_up(op_of(value))) {
    const Sum first = part(x[0]);
    const bool subtracts = is_function(op_of(value), Fn::subtract) && is_float(value.dtype());
    if (!subtracts && !is_function(op_of(value), Fn::add)) return {{}, value};
    const Sum second = subtracts ? scaled(part(x[1]), Scaling::negation(value.dtype())) : part(x[1]);
    sum = {joined(first.factors, second.factors), sum_of(first.rest, second.rest), first.matmuls + second.matmuls};
  }
  return sum.matmuls > 0 ? sum : Sum{{}, value};
}

// A filter's gradient is summed in slices, so none of it is finished until all of it is.
bool takes_epilogue(const Op& op) {
  const Convolve* convolution = op.as<Convolve>();
  return op.is<MatMul>() || (convolution != nullptr && convolution->result != ConvResult::filter);
}

}  // namespace

const Rewrites& accumulating_rules() {
  static const NeverDestroyed<Rewrites> rules{described(
      "accumulate-products", Accuracy::rounding, "a sum of matmuls with no other users accumulates in one output")};
  return rules;
}

Vars accumulate_products(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  if (!context.allows("accumulate-products") || !graph.uses<MatMul>()) return outputs;
  ValueMap<int> users = graph.count_users();
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    Vars values = remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const Sum sum = adds_up(*node->op) ? as_sum(values[0], users, 2) : Sum();
    if (sum.matmuls > 1 && sum.factors.size() <= most_factors) {
      const Var total = sum_of(emit(MatMul{}, sum.factors), sum.rest);
      if (context.accepts("accumulate-products", values[0], total)) values[0] = total;
    }
    users[values[0]] = users[*node];
    return values;
  });
}

const Rewrites& elementwise_fusion_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("fuse-elementwise", Accuracy::exact, "elementwise ops of one shape become one kernel"),
      described("fuse-epilogue", Accuracy::exact,
                "a matmul or a convolution joins the elementwise work that alone reads it"),
  };
  return rules;
}

Vars fuse_elementwise(const Vars& outputs, const RewriteContext& context) {
  const bool joins = context.allows("fuse-elementwise"), takes_products = context.allows("fuse-epilogue");
  const auto fuses = [&](const Node& user, const Node& operand) {
    return joins && user.op->traits().elementwise && operand.op->traits().elementwise;
  };
  const auto is_epilogue_of = [&](const Node& member, const Node& candidate) {
    return takes_products && member.op->traits().elementwise && takes_epilogue(*candidate.op);
  };
  const auto make = [&](const Cluster& cluster, const Vars& operands) {
    Vars parameters;
    for (const Var& operand : operands) parameters.push_back(placeholder(type_of(operand)));
    const bool has_product = cluster.producer != nullptr;
    const int factors = has_product ? static_cast<int>(cluster.producer->operands.size()) : 0;
    const Site site(has_product ? cluster.producer->origin : Site::origin());
    Vars made = emit_all(Fused{cluster.body_over(parameters, &remake_if_changed), factors}, operands);
    const std::string_view rule = has_product ? "fuse-epilogue" : "fuse-elementwise";
    return context.accepts(rule, cluster.escaping.back(), made.back()) ? made : Vars();
  };
  Vars fused = rebuild_clusters(SortedGraph(outputs), {fuses, is_epilogue_of, make});
  for (const NodePtr& node : Hearing::is_open() ? topological_order(fused) : Nodes()) {
    const Site site(node->origin);
    if (takes_epilogue(*node->op))
      decline_for("fuse-epilogue",
                  "the product is a result, or is read by more than one run of elementwise work, or by none");
  }
  return fused;
}

}  // namespace tenon
