// Elementwise work joins up, with the matmul that feeds it.
#include "core/array.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/elementwise.hpp"
#include "optim/clusters.hpp"
#include "optim/fused.hpp"
#include "optim/passes.hpp"

namespace tenon {

void Fused::reference(const Tensors& x, const Tensors& y) const {
  const Tensors results = evaluate(body, x);
  for (std::size_t i = 0; i < y.size(); ++i) copy_elements(y[i], results[i]);
}

Vars accumulate_products(const Vars& outputs, const RewriteContext& context) {
  constexpr std::size_t most_factors = 32;
  if (!context.allows("accumulate-products") || !uses<MatMul>(outputs)) return outputs;
  ValueMap<int> users = count_users(outputs);
  // A value that nothing else uses, as a matmul plus what is left.
  const auto split = [&](const Var& value) -> std::pair<Var, Var> {
    const auto is_product = [&](const Var& x) { return users[x] <= 1 && made_by<MatMul>(x) != nullptr; };
    if (is_product(value)) return {value, Var()};
    if (users[value] > 1 || !is_function(op_of(value), Fn::add)) return {};
    const Vars& x = operands_of(value);
    return is_product(x[0]) ? std::pair(x[0], x[1]) : is_product(x[1]) ? std::pair(x[1], x[0]) : std::pair<Var, Var>();
  };
  return rebuild(outputs, {}, {}, [&](const NodePtr& node, Vars operands) {
    Vars values = remake_if_changed(node, operands);
    if (is_function(*node->op, Fn::add)) {
      const auto [first, first_rest] = split(operands[0]);
      const auto [second, second_rest] = split(operands[1]);
      const Vars factors = is_set(first) && is_set(second) ? joined(operands_of(first), operands_of(second)) : Vars();
      if (!factors.empty() && factors.size() <= most_factors) {
        const Site site(node->origin);
        values[0] = sum_of(emit(MatMul{}, factors), sum_of(first_rest, second_rest));
        context.report("accumulate-products", output_of(node), values[0]);
      }
    }
    users[values[0]] = users[*node];
    return values;
  });
}

Vars fuse_elementwise(const Vars& outputs, const RewriteContext& context) {
  const bool joins = context.allows("fuse-elementwise"), takes_products = context.allows("fuse-epilogue");
  const auto fuses = [&](const Node& user, const Node& operand) {
    return joins && user.op->traits().elementwise && operand.op->traits().elementwise;
  };
  const auto invites = [&](const Node& member, const Node& candidate) {
    return takes_products && member.op->traits().elementwise && candidate.op->as<MatMul>() != nullptr;
  };
  const auto make = [&](const Cluster& cluster, const Vars& operands) {
    Vars parameters;
    for (const Var& operand : operands) parameters.push_back(placeholder(type_of(operand)));
    const bool has_product = cluster.guest != nullptr;
    const int factors = has_product ? static_cast<int>(cluster.guest->operands.size()) : 0;
    Vars made = emit_all(Fused{cluster.body_over(parameters, &remake_if_changed), factors}, operands);
    if (cluster.members.size() > (has_product ? 2 : 1))
      context.report("fuse-elementwise", cluster.escaping.back(), made.back());
    if (has_product) context.report("fuse-epilogue", cluster.escaping.back(), made.back());
    return made;
  };
  return rebuild_clusters(outputs, {fuses, invites, make});
}

}  // namespace tenon
