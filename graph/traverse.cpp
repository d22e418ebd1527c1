#include "graph/traverse.hpp"

#include <algorithm>

#include "core/array.hpp"
#include "graph/leaves.hpp"

namespace tenon {
namespace {

struct Resizing {
  FunctionRef<Dim(const Dim&)> change;

  void operator()(auto*) const {}
  void operator()(Dim* dim) const {
    if (!dim->known()) *dim = change(*dim);
  }
  void operator()(Shape* shape) const {
    for (Dim& dim : *shape) (*this)(&dim);
  }
  void operator()(Scalar* scalar) const {
    if (Dim* dim = std::get_if<Dim>(scalar)) (*this)(dim);
  }
  void operator()(Body* body) const { *body = with_extents(*body, change); }
};

struct HoldsSizes {
  bool operator()(const auto*) const { return false; }
  bool operator()(const Dim* dim) const { return has_sizes(*dim); }
  bool operator()(const Shape* shape) const { return std::ranges::any_of(*shape, has_sizes); }
  bool operator()(const Scalar* scalar) const { return !is_known(*scalar) && has_sizes(std::get<Dim>(*scalar)); }
  bool operator()(const Body* body) const { return uses_sizes(*body); }
};

struct Retyping {
  DType from, to;

  void operator()(auto*) const {}
  void operator()(DType* dtype) const { *dtype = *dtype == from ? to : *dtype; }
  void operator()(Tensor* tensor) const { *tensor = tensor->dtype() == from ? tensor->astype(to) : *tensor; }
  void operator()(Body* body) const { *body = with_dtype(*body, from, to); }
};

OpPtr with_fields(const OpPtr& op, const auto& change) {
  if (op->fields().empty()) return op;
  const std::shared_ptr<Op> changed = op->clone();
  for (const Field& field : changed->fields()) std::visit(change, field.value);
  return changed;
}

// Under the names of the old ones, where those have any.
Vars new_values(ValueMap<Var>& rebuilt, VarSpan old_values) {
  Vars values = rebuilt[old_values];
  for (std::size_t i = 0; i < values.size(); ++i)
    if (Access::name(old_values[i])) Access::name(values[i]) = Access::name(old_values[i]);
  return values;
}

// `rebuilt` has the values that are given.
Vars rebuild_in_order(const Vars& outputs, const Nodes& order, ValueMap<Var> rebuilt, Remake remake) {
  for (const NodePtr& node : order) {
    Vars remade = remake(node, new_values(rebuilt, node->operands));
    for (std::size_t i = 0; i < remade.size(); ++i)
      if (Var& entry = rebuilt[output_of(node, i)]; !is_set(entry)) entry = std::move(remade[i]);
  }
  return new_values(rebuilt, outputs);
}

// Values older than `oldest` stay as they are.
Vars rebuild_since(std::uint64_t oldest, const Vars& outputs, const Vars& from, const Vars& to, Remake remake) {
  ValueMap<Var> rebuilt;
  rebuilt.set(from, to);
  const Nodes order = topological_order(outputs, [&](const Var& var) {
    if (id_of(var) < oldest) rebuilt[var] = output_of(node_of(var), Access::index(var));
    return is_set(rebuilt[var]);
  });
  return rebuild_in_order(outputs, order, std::move(rebuilt), remake);
}

std::uint64_t oldest_id(const Vars& vars) {
  std::uint64_t oldest = latest_id() + 1;
  for (const Var& var : vars)
    if (is_set(var)) oldest = std::min(oldest, id_of(var));
  return oldest;
}

bool are_equivalent(const Var& a, const Var& b, int& budget) {
  if (a.is(b)) return true;
  const auto are_alike = [&](const Var& x, const Var& y) { return are_equivalent(x, y, budget); };
  return --budget >= 0 && Access::index(a) == Access::index(b) && !op_of(a).traits().opaque &&
         op_of(a).equals(op_of(b)) && std::ranges::equal(operands_of(a), operands_of(b), are_alike);
}

}  // namespace

bool are_equivalent(const Var& a, const Var& b) {
  constexpr int most_nodes_compared = 32;
  int budget = most_nodes_compared;
  return are_equivalent(a, b, budget);
}

Vars roots_of(const Graph& graph) {
  Vars roots = graph.inputs;
  roots.insert(roots.end(), graph.outputs.begin(), graph.outputs.end());
  for (const auto& [target, value] : graph.updates) roots.insert(roots.end(), {target, value});
  return roots;
}

Vars roots_of(const Body& body) {
  Vars roots = body.parameters;
  roots.insert(roots.end(), body.results.begin(), body.results.end());
  return roots;
}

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

Nodes nodes_since(const Vars& sources, const Vars& outputs) {
  return topological_order(outputs, [oldest = oldest_id(sources)](const Var& var) { return id_of(var) < oldest; });
}

ValueMap<bool> dependents(const Vars& outputs, const Vars& sources) {
  ValueMap<bool> depends;
  depends.fill(sources, true);
  for (const NodePtr& node : nodes_since(sources, outputs))
    if (std::ranges::any_of(node->operands, [&](const Var& operand) { return depends[operand]; }))
      depends.fill(outputs_of(node), true);
  return depends;
}

Vars remake_if_changed(const NodePtr& node, Vars operands) {
  if (same_values(operands, node->operands)) return outputs_of(node);
  return outputs_of(remake_node(*node, std::move(operands)));
}

Vars rebuild(const Vars& outputs, const Vars& from, const Vars& to, Remake remake) {
  return rebuild_since(0, outputs, from, to, remake);
}

Vars rebuild_dependents(const Vars& outputs, const Vars& from, const Vars& to, Remake remake) {
  return rebuild_since(oldest_id(from), outputs, from, to, remake);
}

Vars substitute(const Vars& outputs, const Vars& from, const Vars& to) {
  return rebuild_dependents(outputs, from, to, &remake_if_changed);
}

ValueMap<int> SortedGraph::count_users() const {
  ValueMap<int> users;
  for (const Var& output : outputs) ++users[output];
  for (const NodePtr& node : order)
    for (const Var& operand : node->operands) ++users[operand];
  return users;
}

Vars SortedGraph::rebuilt(Remake remake) const { return rebuild_in_order(outputs, order, {}, remake); }

std::vector<const Body*> bodies_of(const Op& op) {
  std::vector<const Body*> bodies;
  for (const Field& field : op.fields())
    if (Body* const* body = std::get_if<Body*>(&field.value)) bodies.push_back(*body);
  return bodies;
}

bool holds_bodies(const NodePtr& node) { return !bodies_of(*node->op).empty(); }
bool runs_bodies(const Node& node) { return node.op->traits().opaque && !bodies_of(*node.op).empty(); }

OpPtr with_bodies(const OpPtr& op, FunctionRef<Body(const Body&)> change) {
  if (bodies_of(*op).empty()) return op;
  const std::shared_ptr<Op> changed = op->clone();
  for (const Field& field : changed->fields())
    if (Body* const* body = std::get_if<Body*>(&field.value)) **body = change(**body);
  return changed;
}

Body with_ops(const Body& body, FunctionRef<OpPtr(const OpPtr&)> change) {
  const auto remake = [&](const NodePtr& node, Vars operands) {
    const Site site(node->origin, operands);
    const OpPtr op = change(node->op);
    if (op == node->op && !node->weak) return remake_if_changed(node, operands);
    return outputs_of(make_node(op, operands, Typing::strong));
  };
  Vars parameters;
  for (const Var& parameter : body.parameters) parameters.push_back(remake(node_of(parameter), {})[0]);
  return {parameters, rebuild(body.results, body.parameters, parameters, remake)};
}

OpPtr with_extents(const OpPtr& op, FunctionRef<Dim(const Dim&)> change) { return with_fields(op, Resizing{change}); }

Body with_extents(const Body& body, FunctionRef<Dim(const Dim&)> change) {
  return with_ops(body, [&](const OpPtr& op) { return with_extents(op, change); });
}

Body with_meanings(const Body& body, const Meanings& meanings) {
  return with_extents(body, [&](const Dim& dim) {
    const Dim meant = with_meanings(dim, meanings);
    if (!names_in(meant).empty()) fail<GraphError>("no input's shape gives the extent {}", str(meant));
    return meant;
  });
}

Body bind_extents(const Body& body, const Bindings& bindings) {
  return with_meanings(body, {bindings.begin(), bindings.end()});
}

Body with_sizes(const Body& body, Sizes sizes) {
  return sizes.empty() ? body : with_extents(body, [&](const Dim& dim) { return with_sizes(dim, sizes); });
}

NodePtr with_sizes(const NodePtr& node, Sizes sizes) {
  if (sizes.empty()) return node;
  const Site site(node->origin, node->operands);
  const auto sized = [&](const Dim& dim) { return with_sizes(dim, sizes); };
  Vars operands;
  for (const Var& operand : node->operands)
    operands.push_back(made_by<Full>(operand) != nullptr
                           ? output_of(make_node(with_extents(node_of(operand)->op, sized), {}))
                           : placeholder({operand.dtype(), extents_at(operand.shape(), sizes)}, operand.name()));
  return make_node(with_extents(node->op, sized), std::move(operands), Typing::strong);
}

bool uses_sizes(const Op& op) {
  return std::ranges::any_of(op.fields(), [](const Field& field) { return std::visit(HoldsSizes(), field.value); });
}

bool uses_sizes(const Body& body) {
  return std::ranges::any_of(topological_order(roots_of(body)),
                             [](const NodePtr& node) { return uses_sizes(*node->op); });
}

OpPtr with_dtype(const OpPtr& op, DType from, DType to) { return with_fields(op, Retyping{from, to}); }

Body with_dtype(const Body& body, DType from, DType to) {
  return with_ops(body, [&](const OpPtr& op) { return with_dtype(op, from, to); });
}

std::int64_t count_nodes(const Body& body) {
  std::int64_t count = 0;
  for (const NodePtr& node : topological_order(roots_of(body))) {
    ++count;
    for (const Body* inner : bodies_of(*node->op)) count += count_nodes(*inner);
  }
  return count;
}

void verify(const Body& body) {
  ValueMap<bool> is_parameter;
  for (const Var& parameter : body.parameters)
    if (made_by<Input>(parameter) == nullptr || std::exchange(is_parameter[parameter], true))
      throw GraphError(fmt::format("verify: {} is not an input, or is a parameter twice", describe(parameter)));
  for (const NodePtr& node : topological_order(body.results)) {
    const Site site(node->origin, node->operands);
    if (node->op->is<Input, Shared>() && !is_parameter[*node])
      fail<GraphError>("{} is not a parameter of the body that uses it", describe(output_of(node)));
    if (node->op->infer(to_vars(node->operands)) != node->types)
      fail<GraphError>("the types of {} have changed", node->op->name());
    for (const Body* inner : bodies_of(*node->op)) verify(*inner);
  }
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
