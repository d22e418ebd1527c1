#include "ops/primitives/fused.hpp"

#include "core/strides.hpp"
#include "graph/evaluator.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

template <class FusedOp>
Meanings meanings_of(const Shape& named_axes) {
  Meanings meanings;
  for (std::size_t axis = 0; axis < named_axes.size(); ++axis)
    meanings.emplace(FusedOp::name_of_axis(axis), named_axes[axis]);
  return meanings;
}

Types result_types(const Body& body, const Meanings& meanings) {
  Types types = types_of(body.results);
  for (Type& type : types)
    for (Dim& dim : type.shape) dim = with_meanings(dim, meanings);
  return types;
}

}  // namespace

void Fused::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body, x);
}

Body FusedRows::body_for(const Shape& block) const { return with_meanings(body, meanings_of<FusedRows>(block)); }

Types FusedRows::infer(const Vars&) const { return result_types(body, meanings_of<FusedRows>(extents)); }

void FusedRows::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body_for_all_rows(), x);
}

void FusedRows::check(const Form& form) const {
  form.require(all_within(extents_of(extents), 0, max_elements), "extents");
  form.takes(body_for_all_rows());
}

bool Fused::unroll(Unrolling& given) const { return given.define_as(body); }
bool FusedRows::unroll(Unrolling& given) const { return given.define_as(body_for_all_rows()); }
bool FusedLanes::unroll(Unrolling& given) const { return given.define_as(body_for_all_lanes()); }

Body FusedLanes::body_for_all_lanes() const { return with_meanings(body, meanings_of<FusedLanes>(lanes)); }
Body FusedLanes::body_for_one_lane() const {
  return with_meanings(body, meanings_of<FusedLanes>(Shape(lanes.size(), 1)));
}

Types FusedLanes::infer(const Vars&) const { return result_types(body, meanings_of<FusedLanes>(lanes)); }

void FusedLanes::check(const Form& form) const {
  form.require(!lanes.empty() && lanes.size() <= max_rank && all_within(extents_of(lanes), 1, max_elements), "lanes");
  form.takes(body_for_all_lanes());
}

void FusedLanes::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body_for_all_lanes(), x);
}

Vars unfused(const Vars& outputs, const Vars& from, const Vars& to) {
  return rebuild(outputs, from, to, [](const NodePtr& node, Vars operands) {
    const std::vector<const Body*> bodies = bodies_of(*node->op);
    if (bodies.empty()) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const auto in_place = [&](const Body& body) { return unfused(body.results, body.parameters, operands); };
    if (const auto* fused = node->op->as<Fused>()) return in_place(fused->body);
    if (const auto* fused = node->op->as<FusedRows>()) return in_place(fused->body_for_all_rows());
    if (const auto* fused = node->op->as<FusedLanes>()) return in_place(fused->body_for_all_lanes());
    const OpPtr op =
        with_bodies(node->op, [](const Body& body) { return Body{body.parameters, unfused(body.results)}; });
    return outputs_of(make_node(op, std::move(operands), Typing::strong));
  });
}

}  // namespace tenon
