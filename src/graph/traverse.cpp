#include "graph/traverse.hpp"

#include <algorithm>

#include "core/array.hpp"
#include "graph/leaves.hpp"

namespace tenon {
namespace {

void bind_field(auto&, const Bindings&) {}
void bind_field(Dim& dim, const Bindings& bindings) {
  if (dim.known()) return;
  dim = substitute(dim, bindings);
  if (!dim.known()) fail<GraphError>("no input's shape gives the extent {}", str(dim));
}
void bind_field(Shape& shape, const Bindings& bindings) {
  for (Dim& dim : shape) bind_field(dim, bindings);
}
void bind_field(Scalar& scalar, const Bindings& bindings) {
  if (Dim* dim = std::get_if<Dim>(&scalar)) bind_field(*dim, bindings);
}
void bind_field(Body& body, const Bindings& bindings) { body = bind_extents(body, bindings); }

OpPtr bind_op(const OpPtr& op, const Bindings& bindings) {
  if (op->fields().empty()) return op;
  const std::shared_ptr<Op> bound = op->clone();
  for (const Field& field : bound->fields())
    std::visit([&](auto* value) { bind_field(*value, bindings); }, field.value);
  return bound;
}

}  // namespace

Nodes topological_order(const Vars& outputs, FunctionRef<bool(const Var&)> stop) {
  struct Visit {
    const NodePtr* node;
    std::size_t next_operand;
  };
  Nodes order;
  ValueMap<bool> seen;
  std::vector<Visit> path;
  const auto enter = [&](const Var& var) {
    if (!(stop && stop(var)) && !std::exchange(seen[*node_of(var)], true)) path.push_back({&node_of(var), 0});
  };
  for (const Var& output : outputs)
    for (enter(output); !path.empty();) {
      const NodePtr& node = *path.back().node;
      if (path.back().next_operand < node->operands.size()) {
        enter(node->operands[path.back().next_operand++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  return order;
}

ValueMap<bool> dependents(const Vars& outputs, const Vars& sources) {
  ValueMap<bool> depends;
  depends.fill(sources, true);
  for (const NodePtr& node : topological_order(outputs))
    if (std::ranges::any_of(node->operands, [&](const Var& operand) { return depends[operand]; }))
      depends.fill(outputs_of(node), true);
  return depends;
}

Vars remake_if_changed(const NodePtr& node, Vars operands) {
  if (same_values(operands, node->operands)) return outputs_of(node);
  return outputs_of(remake_node(*node, std::move(operands)));
}

Vars rebuild(const Vars& outputs, const Vars& from, const Vars& to, Remake remake) {
  ValueMap<Var> rebuilt;
  rebuilt.set(from, to);
  const auto lookup = [&](const Vars& vars) {
    Vars found = rebuilt[vars];
    for (std::size_t i = 0; i < vars.size(); ++i)
      if (Access::name(vars[i])) Access::name(found[i]) = Access::name(vars[i]);
    return found;
  };
  for (const NodePtr& node : topological_order(outputs, [&](const Var& var) { return is_set(rebuilt[var]); })) {
    Vars remade = remake(node, lookup(node->operands));
    for (std::size_t i = 0; i < remade.size(); ++i)
      if (Var& entry = rebuilt[output_of(node, i)]; !is_set(entry)) entry = std::move(remade[i]);
  }
  return lookup(outputs);
}

Vars substitute(const Vars& outputs, const Vars& from, const Vars& to) {
  return rebuild(outputs, from, to, &remake_if_changed);
}

std::vector<const Body*> bodies_of(const Op& op) {
  std::vector<const Body*> bodies;
  for (const Field& field : op.fields())
    if (Body* const* body = std::get_if<Body*>(&field.value)) bodies.push_back(*body);
  return bodies;
}

OpPtr with_bodies(const OpPtr& op, FunctionRef<Body(const Body&)> change) {
  if (bodies_of(*op).empty()) return op;
  const std::shared_ptr<Op> changed = op->clone();
  for (const Field& field : changed->fields())
    if (Body* const* body = std::get_if<Body*>(&field.value)) **body = change(**body);
  return changed;
}

Body bind_extents(const Body& body, const Bindings& bindings) {
  const auto bind_node = [&](const NodePtr& node, Vars operands) {
    const Site site(node->origin, &operands);
    if (node->op->fields().empty() && !node->weak) return remake_if_changed(node, operands);
    return outputs_of(make_node(bind_op(node->op, bindings), operands, Typing::strong));
  };
  Vars parameters;
  for (const Var& parameter : body.parameters) parameters.push_back(bind_node(node_of(parameter), {})[0]);
  return {parameters, rebuild(body.results, body.parameters, parameters, bind_node)};
}

void verify(const Body& body) {
  ValueMap<bool> is_parameter;
  for (const Var& parameter : body.parameters)
    if (made_by<Input>(parameter) == nullptr || std::exchange(is_parameter[parameter], true))
      throw GraphError(fmt::format("verify: {} is not an input, or is a parameter twice", describe(parameter)));
  for (const NodePtr& node : topological_order(body.results)) {
    const Site site(node->origin, &node->operands);
    if ((node->op->as<Input>() != nullptr || node->op->as<Shared>() != nullptr) && !is_parameter[*node])
      fail<GraphError>("{} is not a parameter of the body that uses it", describe(output_of(node)));
    if (node->op->infer(node->operands) != node->types)
      fail<GraphError>("the types of {} have changed", node->op->name());
    for (const Body* inner : bodies_of(*node->op)) verify(*inner);
  }
}

Tensors evaluate_node(const Node& node, const Tensors& operands) {
  const Site site(node.origin);
  Tensors results;
  for (const Type& type : node.types) results.push_back(allocate_tensor(extents_of(type.shape), type.dtype));
  node.op->reference(operands, results);
  return results;
}

Tensors evaluate(const Body& body, const Tensors& arguments) {
  ValueMap<Tensor> values;
  values.set(body.parameters, arguments);
  const auto is_given = [&](const Var& var) { return Access::array(values[var]) != nullptr; };
  for (const NodePtr& node : topological_order(body.results, is_given))
    values.set(*node, evaluate_node(*node, values[node->operands]));
  return values[body.results];
}

Vars replace(const Vars& outputs, const std::vector<std::pair<Var, Var>>& old_and_new, Location where) {
  const Site site("replace", where);
  Vars from, to;
  ValueMap<bool> replaced;
  for (const auto& [old_value, new_value] : old_and_new) {
    require_type(new_value, type_of(old_value), "the replacement for " + describe(old_value));
    if (std::exchange(replaced[old_value], true)) fail<GraphError>("{} is replaced twice", describe(old_value));
    from.push_back(old_value);
    to.push_back(new_value);
  }
  return substitute(outputs, from, to);
}

}  // namespace tenon
