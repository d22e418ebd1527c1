#include "autodiff/shares/layouts.hpp"

#include "ops/primitives/views.hpp"

namespace tenon::shares {
namespace {

std::optional<Dim> exact_quotient(const Dim& dividend, const Dim& divisor) {
  if (divisor == 0) return std::nullopt;
  const Dim quotient = floor_quotient(dividend, divisor);
  return quotient * divisor == dividend ? std::optional(quotient) : std::nullopt;
}

struct FieldSearch {
  const Batch& batch;

  bool operator()(const auto*) const { return false; }
  bool operator()(const Dim* dim) const { return batch.is_in(*dim); }
  bool operator()(const Shape* shape) const { return batch.is_in(*shape); }
  bool operator()(const Scalar* scalar) const { return !is_known(*scalar) && batch.is_in(std::get<Dim>(*scalar)); }
  bool operator()(const Body* body) const {
    return std::ranges::any_of(topological_order(body->results),
                               [&](const NodePtr& node) { return batch.is_in(*node->op); });
  }
};

}  // namespace

Batch::Batch(const Dim& name) : extent_(name), name_(str(name)) {
  if (!names_in(name).contains(name_)) fail<ShapeError>("the batch's extent must be a name, but is {}", name_);
}

bool Batch::is_in(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Dim& dim) { return is_in(dim); });
}

bool Batch::is_in(const Op& op) const {
  return std::ranges::any_of(op.fields(),
                             [&](const Field& field) { return std::visit(FieldSearch{*this}, field.value); });
}

bool Batch::is_in(const Node& node) const {
  return std::ranges::any_of(node.types, [&](const Type& type) { return is_in(type.shape); }) ||
         std::ranges::any_of(node.operands, [&](const Var& operand) { return is_in(operand.shape()); }) ||
         is_in(*node.op);
}

std::optional<Dim> Batch::multiple_in(const Dim& dim) const {
  const std::optional<Dim> multiple = exact_quotient(dim, extent_);
  return multiple && !is_in(*multiple) ? multiple : std::nullopt;
}

bool differ_in_runs(const Layout& a, const Layout& b) { return a.passes && b.passes && a.run() != b.run(); }

Layout& Layouts::entry(const Var& value) {
  std::optional<Layout>& known = layouts_[value];
  if (known) return *known;
  Layout layout;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const Dim& extent = value.dim(axis);
    if (!batch_.is_in(extent)) continue;
    if (layout.is_split()) refuse(fmt::format("the shape {} pairs examples with each other", str(value.shape())));
    const Dim padding = is_polynomial(extent) ? batch_.without(extent) : 0;
    const std::optional<Dim> per_example = batch_.multiple_in(extent - padding);
    if (!per_example) refuse(fmt::format("the extent {} does not give each example an equal part", str(extent)));
    layout = {axis, *per_example, padding};
    if (*per_example == 1 && made_by<Full>(value) == nullptr) layout.passes = 1;
  }
  return known.emplace(layout);
}

void Layouts::expect(const Var& value, const Layout& outer) {
  if (Layout& layout = entry(value); layout.is_split() && !layout.passes && made_by<Full>(value) == nullptr)
    layout.passes = outer.passes;
}

// Both have as many passes in all, counting those that the axes before the split one make.
std::optional<Dim> Layouts::passes_after_reshape(const Var& from, const Var& to) {
  const Layout &source = of(from), &target = of(to);
  if (!source.passes || !target.is_split()) return std::nullopt;
  const auto rows_before = [](const Var& value, const Layout& layout) {
    return product_of(part_of(value.shape(), 0, static_cast<std::size_t>(layout.axis)));
  };
  const std::optional<Dim> passes = exact_quotient(*source.passes * rows_before(from, source), rows_before(to, target));
  return passes && exact_quotient(target.per_example, *passes) ? passes : std::nullopt;
}

void Layouts::spread(const NodePtr& node) {
  Vars ordered, open;
  for (const Var& value : joined(to_vars(node->operands), outputs_of(node)))
    if (of(value).is_split() && made_by<Full>(value) == nullptr) (of(value).passes ? ordered : open).push_back(value);
  for (const Var& value : open) {
    Layout& layout = entry(value);
    for (auto other = ordered.begin(); !layout.passes && other != ordered.end(); ++other) {
      if (node->op->is<Reshape>()) {
        layout.passes = passes_after_reshape(*other, value);
      } else if (layout.per_example == of(*other).per_example) {
        layout.passes = of(*other).passes;
      } else if (node->op->is<Concatenate, Window, Embed>()) {
        layout.passes = exact_quotient(layout.per_example, of(*other).run());
      }
    }
  }
}

void Layouts::infer(const Nodes& nodes) {
  const auto in_one_pass = [&](const NodePtr& node) {
    for (const Var& value : outputs_of(node)) expect(value, {.passes = 1});
  };
  for (const NodePtr& node : nodes) {
    const Site site(node->origin, node->operands);
    spread(node);
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) spread(*node);
  for (const NodePtr& node : nodes) spread(node);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    in_one_pass(*node);
    spread(*node);
  }
}

void refuse(std::string_view reason) { fail<GraphError>("this cannot run on shares of a batch: {}", reason); }
void refuse_mixing() { refuse("it needs examples that other ranks hold"); }

}  // namespace tenon::shares
