// The public derivatives.
#include <tenon/autodiff.hpp>

#include "autodiff/arguments.hpp"
#include "autodiff/guards.hpp"
#include "autodiff/transforms.hpp"
#include "autodiff/twins.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/residuals.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {

void check_wrt(const Vars& outputs, const Vars& wrt, Disconnected disconnected) {
  for (const Var& value : wrt)
    if (!is_float(value.dtype()))
      fail<TypeError>("{} is {}; derivatives are taken with respect to floats", describe(value),
                      name_of(value.dtype()));
  if (disconnected == Disconnected::zero) return;
  ValueMap<bool> used;
  used.fill(outputs, true);
  for (const NodePtr& node : nodes_since(wrt, outputs)) used.fill(node->operands, true);
  for (const Var& value : wrt)
    if (!used[value])
      fail<GraphError>("the result does not depend on {}; pass Disconnected::zero to get zeros", describe(value));
}

Type derivative_type(const Var& value) { return {std::max(value.dtype(), f32), value.shape()}; }

Var checked_direction(const Var& direction, const Var& value, std::string_view what) {
  const Type type = derivative_type(value);
  Var typed = is_weak(direction) ? as_dtype(direction, type.dtype) : direction;
  require_type(typed, type, fmt::format("the {} for {}", what, describe(value)));
  return typed;
}

Var basis_of(const Type& type, std::size_t batch_axes) {
  const Shape point = part_of(type.shape, batch_axes);
  const Shape lanes{product_of(point)};
  return expanded(reshaped(eye(lanes[0], type.dtype), joined(joined(lanes, Shape(batch_axes, 1)), point)),
                  joined(lanes, type.shape));
}

namespace {

void require_scalar(const Var& cost) {
  if (cost.rank() != 0) fail<ShapeError>("the cost must be a scalar; sum it, or use jacobian or lop");
}

// One version of a buffer that an unrolled loop writes to.
bool is_version(const Var& value) { return op_of(under_views(value)).is<Scatter, Branch, Loop>(); }

// Reverse mode, from a seed that nothing else uses, for which `value` is then put.
Vars pulled_back(const Var& f, const Vars& wrt, const Var& seed, const Var& value) {
  const std::uint64_t newest = latest_id();
  const Vars tangents = placeholders_for(wrt);
  Vars results = transpose_linear(push_forward({f}, wrt, tangents), {seed}, tangents);
  for (std::size_t i = 0; i < wrt.size(); ++i) results[i] = or_zeros(results[i], type_of(wrt[i]));
  results = guarded(with_reads_apart(results, {seed}, &is_version), {seed}, {value}, Direction::reverse);
  return with_twins_joined(results, newest);
}

Var for_each_direction(const Var& result, const Var& direction, const Var& directions) {
  const Var all = add_lanes({result}, {direction}, {directions}, directions.dim(0))[0];
  return with_lanes(all, all.rank() > result.rank(), directions.dim(0));
}

}  // namespace

Vars rop(const Vars& fs, const Vars& wrt, const Vars& tangents, Disconnected disconnected, Location where) {
  const Site site("rop", where, fs);
  check_wrt(fs, wrt, disconnected);
  if (tangents.size() != wrt.size())
    fail<GraphError>("there are {} tangents for {} values", tangents.size(), wrt.size());
  Vars directions;
  for (std::size_t i = 0; i < wrt.size(); ++i) directions.push_back(checked_direction(tangents[i], wrt[i], "tangent"));
  const std::uint64_t newest = latest_id();
  const Vars seeds = placeholders_for(wrt);
  Vars results = guarded(push_forward(fs, wrt, seeds), seeds, directions, Direction::forward);
  for (std::size_t i = 0; i < fs.size(); ++i) results[i] = or_zeros(results[i], derivative_type(fs[i]));
  return with_twins_joined(results, newest);
}

Vars lop(Operand f, const Vars& wrt, const Var& cotangent, Disconnected disconnected) {
  const Site site("lop", f);
  check_wrt({*f}, wrt, disconnected);
  const Var value = checked_direction(cotangent, *f, "cotangent");
  return pulled_back(*f, wrt, placeholder(type_of(value)), value);
}

Vars grad(Operand cost, const Vars& wrt, Disconnected disconnected) {
  const Site site("grad", {{"cost", cost}});
  require_scalar(*cost);
  check_wrt({*cost}, wrt, disconnected);
  const Var one = full(1.0, derivative_type(*cost));
  return pulled_back(*cost, wrt, one, one);
}

Vars hvp(Operand cost, const Vars& wrt, const Vars& vectors, Disconnected disconnected) {
  const Site site("hvp", {{"cost", cost}});
  return rop(grad(cost, wrt, disconnected), wrt, vectors, Disconnected::zero);
}

Vars gauss_newton_vp(Operand cost, const Var& outputs, const Vars& wrt, const Vars& vectors,
                     Disconnected disconnected) {
  const Site site("gauss_newton_vp", {{"cost", cost}, {"outputs", outputs}});
  return lop(outputs, wrt, hvp(cost, outputs, rop(outputs, wrt, vectors, disconnected), disconnected), disconnected);
}

// Forward mode takes a lane for each input and reverse mode one for each output.
Var jacobian(Operand f, const Var& wrt, Disconnected disconnected) {
  const Site site("jacobian", {{"function", f}, {"wrt", wrt}});
  const Shape shape = joined(f->shape(), wrt.shape());
  const Dim outputs = product_of(f->shape());
  const auto by_rows = [&] {
    const Var u = placeholder(derivative_type(*f));
    return conformed(reshape(for_each_direction(lop(f, wrt, u, disconnected), u, basis_of(type_of(u))), shape),
                     {u.dtype(), shape});
  };
  if (outputs == 1 || is_negative(outputs - product_of(wrt.shape()))) return by_rows();
  try {
    const Var v = placeholder(type_of(wrt)), column = rop(f, wrt, v, disconnected);
    return reshape(moved_axis(for_each_direction(column, v, basis_of(type_of(v))), 0, f->rank()), shape);
  } catch (const MissingRule&) {
    return by_rows();
  }
}

Var hessian(Operand cost, const Var& wrt, Disconnected disconnected) {
  const Site site("hessian", {{"cost", cost}, {"wrt", wrt}});
  const Var v = placeholder(type_of(wrt)), column = hvp(cost, wrt, v, disconnected);
  const Var columns = moved_axis(for_each_direction(column, v, basis_of(type_of(v))), 0, wrt.rank());
  return reshape(columns, joined(wrt.shape(), wrt.shape()));
}

// The other spellings.

using List = std::initializer_list<Var>;

Var grad(Operand cost, const Var& wrt, Disconnected disconnected) { return grad(cost, Vars{wrt}, disconnected)[0]; }
Vars grad(Operand cost, List wrt, Disconnected disconnected) { return grad(cost, Vars(wrt), disconnected); }

Var rop(Operand f, const Vars& wrt, const Vars& tangents, Disconnected disconnected) {
  return rop(Vars{*f}, wrt, tangents, disconnected, f.where())[0];
}
Var rop(Operand f, const Var& wrt, const Var& tangent, Disconnected disconnected) {
  return rop(f, Vars{wrt}, Vars{tangent}, disconnected);
}
Var rop(Operand f, List wrt, List tangents, Disconnected disconnected) {
  return rop(f, Vars(wrt), Vars(tangents), disconnected);
}
Vars rop(List fs, const Vars& wrt, const Vars& tangents, Disconnected disconnected, Location where) {
  return rop(Vars(fs), wrt, tangents, disconnected, where);
}
Vars rop(List fs, List wrt, List tangents, Disconnected disconnected, Location where) {
  return rop(Vars(fs), Vars(wrt), Vars(tangents), disconnected, where);
}

Var lop(Operand f, const Var& wrt, const Var& cotangent, Disconnected disconnected) {
  return lop(f, Vars{wrt}, cotangent, disconnected)[0];
}
Vars lop(Operand f, List wrt, const Var& cotangent, Disconnected disconnected) {
  return lop(f, Vars(wrt), cotangent, disconnected);
}

Var hvp(Operand cost, const Var& wrt, const Var& vector, Disconnected disconnected) {
  return hvp(cost, Vars{wrt}, Vars{vector}, disconnected)[0];
}
Vars hvp(Operand cost, List wrt, List vectors, Disconnected disconnected) {
  return hvp(cost, Vars(wrt), Vars(vectors), disconnected);
}

}  // namespace tenon
