#include "runtime/plan/layout.hpp"

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

class Arranger {
 public:
  Arranger(Layout& layout, const Backend& backend) : placements_(layout.placements), backend_(backend) {}

  Vars arranged(const NodePtr& node, Vars x) {
    if (node->op->traits().view) return {viewed(node, std::move(x))};
    const bool on_gpu = backend_.is_gpu() && (!is_computed(*node) || backend_.has_kernel(*node));
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = moved(x[i], on_gpu);
      if (!(on_gpu ? backend_ : backend_.host()).takes_strides(*node, i)) x[i] = dense(x[i]);
    }
    Vars outputs = remake_if_changed(node, std::move(x));
    for (Var& output : outputs) output = own_buffer(output, on_gpu);
    return outputs;
  }

  Var fresh_copy(const Var& value) {
    const Site site(node_of(value)->origin);
    return own_buffer(emit(Copy{}, {value}), placements_[value].on_gpu);
  }

  // A buffer crosses once, and its views are taken again on the other side. A slice comes back by itself,
  // and goes by itself if it is a small part.
  Var moved(Var value, bool to_gpu) {
    if (placements_[value].on_gpu == to_gpu) return value;
    Vars views;
    while (!is_set(twins_[value]) && op_of(value).traits().view &&
           (to_gpu ? 4 : 1) * bytes_of(value) >= bytes_of(operands_of(value)[0])) {
      views.push_back(value);
      value = operands_of(views.back())[0];
    }
    if (!is_set(twins_[value])) {
      const Site site(node_of(value)->origin);
      const bool is_known = made_by<Full>(value) != nullptr || made_by<Constant>(value) != nullptr;
      twins_[value] = own_buffer(
          is_known ? output_of(remake_node(*node_of(value), {})) : emit(Transfer{to_gpu}, {dense(value)}), to_gpu);
      twins_[twins_[value]] = value;
    }
    Var twin = twins_[value];
    for (auto view = views.rbegin(); view != views.rend(); ++view)
      twins_[*view] = twin = viewed(node_of(*view), with_item(operands_of(*view), 0, twin));
    return twin;
  }

 private:
  Var own_buffer(const Var& value, bool on_gpu) {
    const Extents shape = extents_of(value.shape());
    const bool is_uniform = made_by<Full>(value) != nullptr;
    placements_[value] = {value, {0, is_uniform ? Extents(shape.size(), 0) : dense_strides(shape)}, on_gpu};
    return value;
  }

  Var dense(const Var& value) {
    if (is_dense(extents_of(value.shape()), placements_[value].view.strides)) return value;
    if (!is_set(copies_[value])) copies_[value] = fresh_copy(value);
    return copies_[value];
  }

  Var viewed(const NodePtr& node, Vars x) {
    for (;; x[0] = dense(x[0])) {
      const Placement& source = placements_[x[0]];
      const std::optional<View> view = node->op->view(source.view, extents_of(x[0].shape()));
      if (!view) continue;
      Var output = remake_if_changed(node, std::move(x))[0];
      placements_[output] = {source.owner, *view, source.on_gpu};
      return output;
    }
  }

  ValueMap<Placement>& placements_;
  const Backend& backend_;
  ValueMap<Var> copies_, twins_;
};

}  // namespace

std::int64_t bytes_of(const Var& value) { return count_of(extents_of(value.shape())) * size_of(value.dtype()); }

bool is_computed(const Node& node) {
  const Op& op = *node.op;
  return !op.traits().view && !op.is<Input, Constant, Full>();
}

bool Layout::fills_owner(const Var& value) {
  const Placement& place = placements[value];
  return place.view.offset == 0 && is_dense(extents_of(value.shape()), place.view.strides) &&
         product_of(value.shape()) == product_of(place.owner.shape());
}

Layout lay_out(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend,
               const std::vector<std::size_t>& on_host) {
  Layout layout{{body.parameters, {}}, {}};
  for (std::size_t i = 0; i < body.parameters.size(); ++i)
    layout.placements[body.parameters[i]] = {body.parameters[i], View{0, parameter_strides[i]}, backend.is_gpu()};
  for (const std::size_t i : on_host) layout.placements[body.parameters[i]].on_gpu = false;

  Arranger arranger(layout, backend);
  layout.body.results = rebuild(body.results, body.parameters, body.parameters,
                                [&](const NodePtr& node, Vars x) { return arranger.arranged(node, std::move(x)); });

  ValueMap<bool> taken;
  for (Var& result : layout.body.results) {
    result = arranger.moved(result, backend.is_gpu());
    const Var& owner = layout.placements[result].owner;
    if (!is_computed(*node_of(owner)) || !layout.fills_owner(result) || std::exchange(taken[owner], true))
      result = arranger.fresh_copy(result);
  }
  return layout;
}

}  // namespace tenon
