// Each node gets a stage, as late as its users allow, and every edge that cannot be fused crosses into an earlier one.
// Connected elementwise nodes of one stage can then be joined without making a cycle.
#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"
#include "optim/fused.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

bool is_elementwise(const Node& node) { return node.op->traits().elementwise; }

class Fusion {
 public:
  Fusion(const Vars& outputs, const RewriteContext& context)
      : outputs_(outputs), context_(context), order_(topological_order(outputs)), facts_(order_.size()) {
    for (std::size_t i = 0; i < order_.size(); ++i) position_[*order_[i]] = facts_[i].parent = i;
    if (context.allows("fuse-elementwise")) join_stages();
    find_escapes();
    if (context.allows("fuse-epilogue")) join_products();
    for (std::size_t i = 0; i < order_.size(); ++i) facts_[region_of(i)].members.push_back(i);
  }

  // Regions are made depth first, so that values are used soon after they are computed.
  Vars rebuilt() {
    struct Visit {
      std::size_t region;
      Vars inputs;
      std::size_t next = 0;
    };
    std::vector<Visit> path;
    const auto enter = [&](const Var& value) {
      if (!is_set(new_value_[value])) path.push_back({region_of(value), inputs_of(region_of(value))});
    };
    for (const Var& output : outputs_)
      for (enter(output); !path.empty();) {
        if (Visit& visit = path.back(); visit.next < visit.inputs.size()) {
          enter(Var(visit.inputs[visit.next++]));
        } else {
          make_region(visit.region, visit.inputs);
          path.pop_back();
        }
      }
    return new_value_[outputs_];
  }

 private:
  struct Facts {
    std::size_t parent = 0;  // Towards the node that stands for its region.
    std::size_t stage = 0;   // Counted back from the outputs.
    std::optional<std::size_t> using_region;
    bool is_shared = false;  // It is an output, or several regions use it.
    // Of a node that stands for a region:
    std::vector<std::size_t> members;
    std::optional<std::size_t> product;
  };

  std::size_t index_of(const Var& value) { return position_[*node_of(value)]; }
  std::size_t region_of(const Var& value) { return region_of(index_of(value)); }
  std::size_t region_of(std::size_t i) {
    while (facts_[i].parent != i) i = facts_[i].parent = facts_[facts_[i].parent].parent;
    return i;
  }

  void join_stages() {
    const auto fuses = [&](std::size_t i, const Var& operand) {
      return is_elementwise(*order_[i]) && is_elementwise(*node_of(operand));
    };
    for (std::size_t i = order_.size(); i-- > 0;)
      for (const Var& operand : order_[i]->operands) {
        std::size_t& stage = facts_[index_of(operand)].stage;
        stage = std::max(stage, facts_[i].stage + (fuses(i, operand) ? 0 : 1));
      }
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const Var& operand : order_[i]->operands)
        if (fuses(i, operand) && facts_[index_of(operand)].stage == facts_[i].stage)
          facts_[region_of(i)].parent = region_of(operand);
  }

  void find_escapes() {
    for (const Var& output : outputs_) facts_[index_of(output)].is_shared = true;
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const Var& operand : order_[i]->operands) {
        Facts& used = facts_[index_of(operand)];
        used.is_shared |= used.using_region.value_or(region_of(i)) != region_of(i);
        used.using_region = region_of(i);
      }
  }

  // A matmul that only one region uses joins it.
  void join_products() {
    for (std::size_t i = 0; i < order_.size(); ++i) {
      if (order_[i]->op->as<MatMul>() == nullptr || facts_[i].is_shared) continue;
      const std::size_t region = facts_[i].using_region.value_or(i);
      if (!is_elementwise(*order_[region]) || facts_[region].product) continue;
      facts_[region].product = i;
      facts_[i].parent = region;
    }
  }

  bool is_fused(std::size_t region) const { return facts_[region].members.size() > 1; }

  // The product's operands come first. Numbers go inside.
  Vars inputs_of(std::size_t region) {
    const Facts& facts = facts_[region];
    if (!is_fused(region)) return order_[region]->operands;
    Vars inputs = facts.product ? order_[*facts.product]->operands : Vars();
    ValueMap<bool> listed;
    for (const std::size_t member : facts.members)
      for (const Var& operand : order_[member]->operands)
        if (member != facts.product && region_of(operand) != region && made_by<Full>(operand) == nullptr &&
            !std::exchange(listed[operand], true))
          inputs.push_back(operand);
    return inputs;
  }

  void make_region(std::size_t region, const Vars& inputs) {
    Vars operands = new_value_[inputs];
    for (std::size_t i = 0; i < inputs.size(); ++i) Access::name(operands[i]) = Access::name(inputs[i]);
    if (!is_fused(region))
      return new_value_.set(*order_[region], remake_if_changed(order_[region], std::move(operands)));

    const Facts& facts = facts_[region];
    const Site site(order_[facts.members.back()]->origin);
    Fused fused{{}, facts.product.has_value()};
    ValueMap<Var> inner;
    for (const Var& input : inputs) {
      fused.body.parameters.push_back(placeholder(type_of(input)));
      if (fused.body.parameters.size() > fused.first_elementwise_operand()) inner[input] = fused.body.parameters.back();
    }
    Vars escaping;
    for (const std::size_t member : facts.members) {
      const Node& node = *order_[member];
      Vars x = member == facts.product ? part_of(fused.body.parameters, 0, 2) : inner[node.operands];
      for (std::size_t i = 0; i < x.size(); ++i)
        if (!is_set(x[i])) x[i] = node.operands[i];
      inner[node] = output_of(remake_node(node, std::move(x)));
      if (facts_[member].is_shared || facts_[member].using_region != region)
        escaping.push_back(output_of(order_[member]));
    }
    fused.body.results = inner[escaping];
    const Vars made = emit_all(std::move(fused), std::move(operands));
    new_value_.set(escaping, made);
    if (facts.members.size() > (facts.product ? 2 : 1))
      context_.report("fuse-elementwise", escaping.back(), made.back());
    if (facts.product) context_.report("fuse-epilogue", escaping.back(), made.back());
  }

  const Vars& outputs_;
  const RewriteContext& context_;
  Nodes order_;
  std::vector<Facts> facts_;
  ValueMap<std::size_t> position_;
  ValueMap<Var> new_value_;
};

}  // namespace

void Fused::reference(const Tensors& x, const Tensors& y) const {
  const Tensors results = evaluate(body, x);
  for (std::size_t i = 0; i < y.size(); ++i) copy_elements(y[i], results[i]);
}

Vars fuse(const Vars& outputs, const RewriteContext& context) { return Fusion(outputs, context).rebuilt(); }

}  // namespace tenon
