#include "runtime/plan/layout.hpp"

#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/memory/in_place.hpp"

namespace tenon {
namespace {

class Arranger {
 public:
  Arranger(Layout& layout, const Backend& backend, const Nodes& order)
      : layout_(layout), placements_(layout.placements), backend_(backend) {
    for (const NodePtr& node : order)
      for (const std::optional<std::size_t>& operand : written_operands(*node))
        if (operand) will_be_written_[under_views(node->operands[*operand])] = layout.has_writes = true;
  }

  // The value will be written at these strides as it is made, if its kernel can do that.
  void prefer_strides(const Var& value, const Shape& strides) {
    preferred_strides_[value] = strides;
    layout_.has_gaps = true;
  }

  Vars arranged(const NodePtr& node, Vars x) {
    if (node->op->is<Input>()) return outputs_of(node);
    if (node->op->traits().view) return {kept_apart(*node, viewed(node, std::move(x)))};
    const bool on_gpu = backend_.is_gpu() && (!is_computed(*node) || backend_.has_kernel(*node));
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = moved(x[i], on_gpu);
      if (!(on_gpu ? backend_ : backend_.host()).takes_strides(*node, i)) x[i] = dense(x[i]);
    }
    if (layout_.has_writes)
      for (const std::optional<std::size_t>& operand : written_operands(*node))
        if (operand) layout_.is_written[layout_.owner_of(x[*operand])] = true;
    Vars outputs = remake_if_changed(node, std::move(x));
    for (Var& output : outputs) output = own_buffer(output, on_gpu);
    for (std::size_t i = 0; layout_.has_gaps && i < outputs.size(); ++i)
      if (const Shape& strides = preferred_strides_[output_of(node, i)];
          !strides.empty() && backend_.writes_strides(*node, i))
        placements_[outputs[i]].view.strides = strides;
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
           (to_gpu ? 4 : 1) * estimate(bytes_of(value)) >= estimate(bytes_of(operands_of(value)[0]))) {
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
  // A view would keep the whole of an old version alive, so a small part is copied before the next write.
  Var kept_apart(const Node& original, const Var& view) {
    constexpr double least_whole = 256, greatest_share = 0.125;
    const Var& source = original.operands[0];
    if (!layout_.has_writes || !will_be_written_[source] || made_by<Full>(source) != nullptr) return view;
    const double whole = element_count(source.shape());
    if (whole >= least_whole && element_count(view.shape()) <= greatest_share * whole) return fresh_copy(view);
    will_be_written_[original] = true;
    return view;
  }

  Var own_buffer(const Var& value, bool on_gpu) {
    const bool is_uniform = made_by<Full>(value) != nullptr;
    placements_[value] = {value, is_uniform ? View{0, Shape(value.shape().size(), 0)} : View::dense(value.shape()),
                          on_gpu};
    return value;
  }

  Var dense(const Var& value) {
    if (placements_[value].view.is_dense(value.shape())) return value;
    if (!is_set(copies_[value])) copies_[value] = fresh_copy(value);
    return copies_[value];
  }

  Var viewed(const NodePtr& node, Vars x) {
    for (;; x[0] = dense(x[0])) {
      const Placement& source = placements_[x[0]];
      const std::optional<View> view = node->op->view(source.view, x[0].shape());
      if (!view) continue;
      Var output = remake_if_changed(node, std::move(x))[0];
      placements_[output] = {source.owner, *view, source.on_gpu};
      return output;
    }
  }

  Layout& layout_;
  ValueMap<Placement>& placements_;
  const Backend& backend_;
  ValueMap<Var> copies_, twins_;
  ValueMap<Shape> preferred_strides_;
  ValueMap<bool> will_be_written_;  // Among the values as they were before layout, views included.
};

}  // namespace

Dim bytes_of(const Var& value) { return product_of(value.shape()) * size_of(value.dtype()); }

bool is_computed(const Node& node) {
  const Op& op = *node.op;
  return !op.traits().view && !op.is<Input, Constant, Full>();
}

bool Layout::fills_owner(const Var& value) {
  const Placement& place = placements[value];
  return place.view.offset == 0 && place.view.is_dense(value.shape()) &&
         product_of(value.shape()) == product_of(place.owner.shape());
}

Layout lay_out(const Body& body, const std::vector<Shape>& strides, const Backend& backend,
               const std::vector<std::size_t>& on_host) {
  Layout layout{{body.parameters, {}}, {}, {}};
  for (std::size_t i = 0; i < body.parameters.size(); ++i)
    layout.placements[body.parameters[i]] = {body.parameters[i], View{0, strides[i]}, backend.is_gpu()};
  for (const std::size_t i : on_host) layout.placements[body.parameters[i]].on_gpu = false;

  const SortedGraph graph(body.results);
  Arranger arranger(layout, backend, graph.order);
  std::vector<std::optional<Shape>> gapped(body.results.size());  // The strides of each result that is not dense.
  for (std::size_t i = 0; body.parameters.size() + i < strides.size(); ++i)
    if (const Shape& own = strides[body.parameters.size() + i]; !View{0, own}.is_dense(body.results[i].shape()))
      arranger.prefer_strides(body.results[i], gapped[i].emplace(own));
  layout.body.results =
      graph.rebuilt([&](const NodePtr& node, Vars x) { return arranger.arranged(node, std::move(x)); });

  ValueMap<bool> taken;
  for (std::size_t i = 0; i < gapped.size(); ++i) {
    Var& result = layout.body.results[i];
    result = arranger.moved(result, backend.is_gpu());
    const auto& [owner, view, on_gpu] = layout.placements[result];
    const bool lies_right = gapped[i] ? owner.is(result) && gapped[i] == view.strides : layout.fills_owner(result);
    if (is_computed(*node_of(owner)) && lies_right && !std::exchange(taken[owner], true)) continue;
    result = arranger.fresh_copy(result);
    if (const std::optional<Shape>& own = gapped[i]) layout.placements[result].view.strides = *own;
  }
  return layout;
}

}  // namespace tenon
