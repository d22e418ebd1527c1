// Elementwise work fuses only within one shape, so work that reshapes keep apart is given the same.
//
// Under a vmap, a dense layer multiplies [lanes * rows, width] and scales [lanes, rows, width], and its derivatives go
// to and fro between the two. All of that can be done in the finer shape, since any strides can show a split axis.
#include <numeric>

#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/views.hpp"
#include "optim/passes.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

bool is_elementwise(const Var& value) { return op_of(value).traits().elementwise; }

const Var& before_reshape(const Var& value) {
  return made_by<Reshape>(value) != nullptr ? operands_of(value)[0] : value;
}

// Whether splitting axes of `coarse` gives `fine`.
bool refines(const Shape& fine, const Shape& coarse) {
  auto next = fine.begin();
  return std::ranges::all_of(coarse, [&](const Dim& extent) {
    Dim product = 1;
    while (product != extent && next != fine.end()) product = product * *next++;
    return product == extent;
  });
}

// Elementwise values that read one another, directly or through a reshape.
struct Group {
  Shape finest;
  int gain = 0;                     // Passes over memory that aligning would save, less those that it would add.
  bool leaves_a_reduction = false;  // That might cost a whole kernel of rows, lanes or blocks.
};

class Groups {
 public:
  explicit Groups(const SortedGraph& graph) : parents_(graph.order.size()), groups_(graph.order.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (std::size_t i = 0; i < graph.order.size(); ++i) {
      const Node& node = *graph.order[i];
      places_[node] = i;
      for (const Var& operand : node.op->traits().elementwise ? node.operands : VarSpan())
        if (is_elementwise(before_reshape(operand))) parents_[root_of(places_[before_reshape(operand)])] = root_of(i);
    }
    for (const NodePtr& node : graph.order)
      if (const Var value = output_of(node); is_elementwise(value) && value.rank() > std::ssize(of(value).finest))
        of(value).finest = value.shape();
    ValueMap<int> users = graph.count_users();
    for (const NodePtr& node : graph.order) weigh(output_of(node), users);
  }

  Group& of(const Var& member) { return groups_[root_of(places_[member])]; }

  bool would_move(const Var& value) {
    return is_elementwise(value) && value.shape() != of(value).finest && refines(of(value).finest, value.shape());
  }

 private:
  std::size_t root_of(std::size_t place) {
    while (parents_[place] != place) place = parents_[place] = parents_[parents_[place]];
    return place;
  }

  // A value that moves is no longer the epilogue of its product, nor in the shape of its reduction.
  void weigh(const Var& value, ValueMap<int>& users) {
    const auto ends_in_shape = [&](const Var& member) {
      return would_move(member) ? of(member).finest : member.shape();
    };
    for (const Var& operand : operands_of(value)) {
      const Var& source = before_reshape(operand);
      if (!op_of(value).reduced_axes().empty() && is_elementwise(source) && operand.shape() != of(source).finest)
        of(source).leaves_a_reduction = true;
      if (!is_elementwise(value)) continue;
      const bool takes_epilogue = op_of(operand).is<MatMul, Convolve>() && users[operand] == 1;
      if (would_move(value) && (takes_epilogue || !op_of(operand).reduced_axes().empty())) --of(value).gain;
      if (!source.is(operand) && is_elementwise(source) && ends_in_shape(source) == ends_in_shape(value))
        ++of(value).gain;
    }
  }

  ValueMap<std::size_t> places_;
  std::vector<std::size_t> parents_;
  std::vector<Group> groups_;
};

Var in_shape(const Var& value, const Shape& shape) {
  if (const Full* number = made_by<Full>(value)) return full(number->value, {number->dtype, shape}, Typing::strong);
  const Var& source = before_reshape(value);
  return reshaped(refines(shape, source.shape()) ? source : value, shape);
}

}  // namespace

const Rewrites& aligning_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("align-shapes", Accuracy::rounding, "elementwise work that reshapes keep apart is done in one shape")};
  return rules;
}

Vars align_shapes(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  if (!context.allows("align-shapes") || !graph.uses<Reshape>()) return outputs;
  Groups groups(graph);
  bool has_moved = false;
  const Vars aligned = graph.rebuilt([&](const NodePtr& node, Vars operands) {
    const Var value = output_of(node);
    Vars plain = remake_if_changed(node, operands);
    if (!groups.would_move(value) || groups.of(value).gain <= 0 || groups.of(value).leaves_a_reduction) return plain;
    const Site site(node->origin);
    for (Var& operand : operands) operand = in_shape(operand, groups.of(value).finest);
    const Var made = reshaped(output_of(make_node(node->op, std::move(operands), Typing::strong)), value.shape());
    if (!context.accepts("align-shapes", plain[0], made)) return plain;
    has_moved = true;
    return Vars{made};
  });
  if (!has_moved) return outputs;
  std::vector<const Rewrite*> rules;
  for (const Rewrite& rule : view_rules()) rules.push_back(&rule);
  return rewrite(aligned, rules, context.unobserved());
}

}  // namespace tenon
