#include "ops/primitives/fused.hpp"

#include "core/strides.hpp"
#include "graph/evaluator.hpp"
#include "ops/unrolling.hpp"

namespace tenon {

void Fused::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body, x);
}

Body FusedRows::body_for_all_rows() const { return bind_extents(body, bindings_for(extents)); }

Bindings FusedRows::bindings_for(const Extents& block) {
  Bindings bindings;
  for (std::size_t axis = 0; axis < block.size(); ++axis) bindings[name_of_axis(axis)] = block[axis];
  return bindings;
}

Types FusedRows::infer(const Vars&) const {
  Types types = types_of(body.results);
  for (Type& type : types)
    for (Dim& dim : type.shape) dim = substitute(dim, bindings_for(extents));
  return types;
}

void FusedRows::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body_for_all_rows(), x);
}

void FusedRows::check(const Form& form) const {
  form.require(all_within(extents, 0, max_elements), "extents");
  form.takes(body_for_all_rows());
}

bool Fused::unroll(Unrolling& given) const { return given.define_as(body); }
bool FusedRows::unroll(Unrolling& given) const { return given.define_as(body_for_all_rows()); }
bool FusedLanes::unroll(Unrolling& given) const { return given.define_as(body_for(extent_of(lanes))); }

Body FusedLanes::body_for(std::int64_t count) const { return bind_extents(body, {{name_of_lanes, count}}); }

Types FusedLanes::infer(const Vars&) const {
  Types types = types_of(body.results);
  for (Type& type : types)
    for (Dim& dim : type.shape) dim = substitute(dim, {{name_of_lanes, extent_of(lanes)}});
  return types;
}

void FusedLanes::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body_for(extent_of(lanes)), x);
}

Vars unfused(const Vars& outputs, const Vars& from, const Vars& to) {
  return rebuild(outputs, from, to, [](const NodePtr& node, Vars operands) {
    const std::vector<const Body*> bodies = bodies_of(*node->op);
    if (bodies.empty()) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const auto in_place = [&](const Body& body) { return unfused(body.results, body.parameters, operands); };
    if (const auto* fused = node->op->as<Fused>()) return in_place(fused->body);
    if (const auto* fused = node->op->as<FusedRows>()) return in_place(fused->body_for_all_rows());
    if (const auto* fused = node->op->as<FusedLanes>()) return in_place(fused->body_for(extent_of(fused->lanes)));
    const OpPtr op =
        with_bodies(node->op, [](const Body& body) { return Body{body.parameters, unfused(body.results)}; });
    return outputs_of(make_node(op, std::move(operands), Typing::strong));
  });
}

}  // namespace tenon
