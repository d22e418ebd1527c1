#include "runtime/layout.hpp"

#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {

bool is_computed(const Node& node) {
  const Op& op = *node.op;
  return !op.traits().view && op.as<Input>() == nullptr && op.as<Constant>() == nullptr && op.as<Full>() == nullptr;
}

bool Layout::fills_owner(const Var& value) {
  const Placement& place = placements[value];
  return place.view.offset == 0 && is_dense(extents_of(value.shape()), place.view.strides) &&
         product_of(value.shape()) == product_of(place.owner.shape());
}

Layout lay_out(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend) {
  Layout layout{{body.parameters, {}}, {}};
  ValueMap<Placement>& placements = layout.placements;
  for (std::size_t i = 0; i < body.parameters.size(); ++i)
    placements[body.parameters[i]] = {body.parameters[i], {0, parameter_strides[i]}};

  const auto own_buffer = [&](const Var& value) {
    const Extents shape = extents_of(value.shape());
    placements[value] = {value, {0, made_by<Full>(value) != nullptr ? Extents(shape.size(), 0) : dense_strides(shape)}};
  };
  const auto fresh_copy = [&](const Var& value) -> Var {
    const Site site(node_of(value)->origin);
    Var copy = emit(Copy{}, {value});
    own_buffer(copy);
    return copy;
  };
  ValueMap<Var> copies;
  const auto make_dense = [&](Var& value) {
    if (is_dense(extents_of(value.shape()), placements[value].view.strides)) return;
    if (!is_set(copies[value])) copies[value] = fresh_copy(value);
    value = copies[value];
  };

  layout.body.results = rebuild(body.results, body.parameters, body.parameters, [&](const NodePtr& node, Vars x) {
    if (!node->op->traits().view) {
      for (std::size_t i = 0; i < x.size(); ++i)
        if (!backend.takes_strides(*node, i)) make_dense(x[i]);
      Vars outputs = remake_if_changed(node, std::move(x));
      for (const Var& output : outputs) own_buffer(output);
      return outputs;
    }
    for (;; make_dense(x[0])) {
      const Placement& source = placements[x[0]];
      const std::optional<View> view = node->op->view(source.view, extents_of(x[0].shape()));
      if (!view) continue;
      Vars outputs = remake_if_changed(node, std::move(x));
      placements[outputs[0]] = {source.owner, *view};
      return outputs;
    }
  });

  ValueMap<bool> taken;
  for (Var& result : layout.body.results) {
    const Var& owner = placements[result].owner;
    if (!is_computed(*node_of(owner)) || !layout.fills_owner(result) || std::exchange(taken[owner], true))
      result = fresh_copy(result);
  }
  return layout;
}

}  // namespace tenon
