#include "autodiff/solvers/unknowns.hpp"

#include <tenon/control.hpp>

#include <numbers>

#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/views.hpp"
#include "ops/tracing.hpp"

namespace tenon::solvers {

Unknowns::Unknowns(const Vars& like) : types_(types_of(hardened(like))), vector_type_{f32, {0}} {
  if (like.empty()) fail<ShapeError>("there must be an unknown to solve for");
  for (std::size_t i = 0; i < types_.size(); ++i) {
    if (!is_float(types_[i].dtype))
      fail<TypeError>("unknown {} is {}, but must be a float", i, name_of(types_[i].dtype));
    vector_type_ = {std::max(vector_type_.dtype, types_[i].dtype),
                    {vector_type_.shape[0] + product_of(types_[i].shape)}};
  }
}

DType Unknowns::narrowest_dtype() const { return std::ranges::min(types_, {}, &Type::dtype).dtype; }

Var Unknowns::flattened(const Vars& values, std::string_view what) const {
  if (values.size() != types_.size())
    fail<ShapeError>("{} has {} values, but there are {} unknowns", what, values.size(), types_.size());
  Vars parts;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Var value = adapted(values[i], zeros_of(types_[i]));
    require_type(value, types_[i], fmt::format("like its unknown, value {} of {}", i, what));
    parts.push_back(as_dtype(reshaped(value, {product_of(value.shape())}), vector_type_.dtype));
  }
  return parts.size() == 1 ? parts[0] : concatenate(parts);
}

Vars Unknowns::unflattened(const Var& vector) const {
  const int last = vector.rank() - 1;
  const Shape leading = part_of(vector.shape(), 0, static_cast<std::size_t>(last));
  Vars values;
  Dim start = 0;
  for (const Type& type : types_) {
    const Dim count = product_of(type.shape);
    const Var part = types_.size() == 1 ? vector : narrowed(vector, last, start, count);
    values.push_back(as_dtype(reshaped(part, joined(leading, type.shape)), type.dtype));
    start = start + count;
  }
  return values;
}

VectorMap Unknowns::on_vector(const Map& f) const {
  return
      [*this, f](const Var& vector) { return flattened(call_back(f, unflattened(vector)), "the function's result"); };
}

Map Unknowns::on_values(const VectorMap& f) const {
  return [*this, f](const Vars& values) { return unflattened(f(flattened(values, "the function's argument"))); };
}

Traced::Traced(const Vars& arguments, const Var& result) {
  ValueMap<bool> varies = dependents({result}, arguments), is_listed;
  topological_order({result}, [&](const Var& value) {
    // Rules must see a number for what it is, and a broadcast is free.
    if (varies[value] || is_weak(value) || op_of(value).is<Full, Broadcast>()) return false;
    if (!std::exchange(is_listed[value], true)) captured.push_back(value);
    return true;
  });
  body = closed_over({result}, joined(arguments, captured));
}

Traced Traced::of(const VectorMap& f, const Type& argument) {
  const InControlFlow in_control_flow;
  const Var x = placeholder(argument);
  return {{x}, f(x)};
}

Var Traced::operator()(const Vars& arguments) const {
  return substitute(body.results, body.parameters, joined(arguments, captured))[0];
}

Traced Traced::capturing(Vars values) const {
  Traced changed = *this;
  changed.captured = std::move(values);
  return changed;
}

Vars repeat_while(const std::function<Var(const Vars&)>& goes_on, const Map& step, const Vars& initial,
                  std::int64_t max_steps) {
  return while_loop(at_this_site(goes_on), at_this_site(step), initial, max_steps);
}

Var largest_of(const Var& vector) {
  return amax(vector.dim(0).known() > 0 ? abs(vector) : concatenate({abs(vector), zeros({1}, vector.dtype())}));
}

Var irregular(const Type& type, int seed) {
  const Var position = arange(product_of(type.shape), f64) + (seed + 1);
  return reshaped(as_dtype(mod(square(position) * std::numbers::phi, 1) + 0.5, type.dtype), type.shape);
}

// A row's terms may cancel in one direction, but hardly in two.
Var reach_of(const VectorMap& map, const Var& sizes) {
  const auto along = [&](int seed) { return abs(map(sizes * irregular(type_of(sizes), seed))); };
  const Var first = along(0);
  return maximum(first, along(1));
}

}  // namespace tenon::solvers
