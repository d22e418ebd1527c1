#include "ops/primitives/custom/user_op.hpp"

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/primitives/custom/transposed.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/separate.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

// The operands of an adjoint kernel, or any list that lines up with them.
template <class List>
struct AdjointOperands {
  AdjointOperands(const UserOp& op, const List& all)
      : x(part_of(all, 0, static_cast<std::size_t>(op.adjoint_of))),
        y(part_of(all, x.size(), (all.size() - x.size()) / 2)),
        cotangents(part_of(all, x.size() + y.size())) {}

  List x, y, cotangents;
};

Vars adjoint_at(const UserOp& op, const Vars& x, const Vars& y, const Vars& cotangents) {
  return emit_all(UserOp{op.label, op.rules, static_cast<int>(x.size())},
                  joined(joined(x, y), or_zeros_like(cotangents, y)));
}

Vars rop_at(const UserOp& op, const Vars& x, const Vars& y, const Vars& dx) {
  const Vars moving = placeholders_for(dx), tangents = or_zeros_like(moving, x);
  const Trace trace;
  const Vars dy =
      checked_derivatives(op.rules->rop(x, y, tangents), y, fmt::format("the R-op of \"{}\"", op.label), "result");
  const Vars outer = trace.captured_by(dy, tangents);
  return substitute(separated(dy, only_set(moving), outer), joined(tangents, outer),
                    joined(or_zeros_like(dx, x), outer));
}

Var inner_product(const Vars& a, const Vars& b, DType dtype) {
  Var total;
  for (std::size_t i = 0; i < a.size(); ++i)
    if (is_set(b[i])) total = sum_of(total, as_dtype(sum(a[i] * b[i]), dtype));
  return total;
}

// Element i of the cotangent is what the i-th basis vector contributes.
Var transpose_by_probing(const UserOp& op, Vars x, std::size_t operand, Vars cotangents) {
  const Type type = type_of(x[operand]);
  const Dim count = product_of(type.shape);
  LoopParts loop(count, false, full(count, {i64, {}}));
  const Var basis = reshaped(as_dtype(arange(count) == loop.add_sequence(arange(count)), type.dtype), type.shape);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i == operand ? basis : loop.add_captured(x[i]);
  for (Var& cotangent : cotangents)
    if (is_set(cotangent)) cotangent = loop.add_captured(cotangent);
  loop.outputs = {inner_product(emit_all(op, x), cotangents, type.dtype)};
  return reshaped(loop.emit().stacked[0], type.shape);
}

// ---- The adjoint kernel's own derivatives ----

Vars jvp_of_adjoint(const UserOp& op, const Jvp& given) {
  const AdjointOperands at(op, given.x), moved(op, given.dx);
  if (std::ranges::none_of(joined(moved.x, moved.y), is_set)) return adjoint_at(op, at.x, at.y, moved.cotangents);
  if (!op.rules->rop)
    fail<MissingRule>("a second derivative of \"{}\" needs its rop, but it has only an adjoint kernel", op.label);
  // The kernel computes the R-op's transpose, which as a graph can be differentiated.
  const Vars parameters = placeholders_for(given.x), tangents = placeholders_for(at.x);
  const AdjointOperands own(op, parameters);
  const Vars as_graph = given.transforms.transpose(rop_at(op, own.x, own.y, tangents), own.cotangents, tangents);
  return jvp_of({parameters, or_zeros_like(as_graph, at.x)}, given.x, given.dx, given.transforms);
}

// That is forward mode.
Vars transpose_of_adjoint(const UserOp& op, const Transposing& given) {
  const AdjointOperands at(op, given.x);
  const AdjointOperands linear(op, given.linear);
  if (std::ranges::count(joined(linear.x, linear.y), true) > 0) fail_not_linear(op.label);
  const Vars none(at.x.size() + at.y.size());
  if (op.rules->rop) return joined(none, rop_at(op, at.x, at.y, given.cotangents));
  if (at.y.size() > 1 || product_of(at.y[0].shape()) != 1)
    fail<MissingRule>("forward mode needs the rop of \"{}\", but it has only an adjoint kernel", op.label);
  const Vars gradient = adjoint_at(op, at.x, at.y, {full(1.0, type_of(at.y[0]))});
  return joined(none, {reshaped(inner_product(gradient, given.cotangents, at.y[0].dtype()), at.y[0].shape())});
}

}  // namespace

Types UserOp::infer(const Vars& x) const {
  if (adjoint_of != 0) return types_of(AdjointOperands(*this, x).x);
  Types types = rules->infer(x);
  if (types.empty()) fail<GraphError>("the primitive \"{}\" has no result", label);
  return types;
}

// The user's `infer` refuses what does not fit.
void UserOp::check(const Form& form) const {
  if (adjoint_of == 0) return;
  form.require(rules->adjoint != nullptr, "an adjoint kernel");
  form.require(adjoint_of > 0 && adjoint_of < std::ssize(form.x), "the operands of a call");
  const AdjointOperands at(*this, form.x);
  const Types results = rules->infer(at.x);
  form.require(types_of(at.y) == results && types_of(at.cotangents) == results, "its results and their cotangents");
}

void UserOp::reference(const Tensors& x, const Tensors& y) const {
  Tensors dense;
  for (const Tensor& operand : x) dense.push_back(as_dense(operand));
  const Site site = Site::callback();
  if (adjoint_of == 0) return rules->kernel(dense, y);
  for (const Tensor& cotangent : y) copy_elements(cotangent, Tensor::zeros(cotangent.shape(), cotangent.dtype()));
  const AdjointOperands at(*this, dense);
  rules->adjoint(at.x, at.y, at.cotangents, y);
}

Vars UserOp::jvp(const Jvp& given) const {
  Vars dy;
  if (adjoint_of != 0) {
    dy = jvp_of_adjoint(*this, given);
  } else if (rules->adjoint) {
    const Vars x = placeholders_for(given.x), y = placeholders_for(given.y), cotangents = placeholders_for(y);
    Vars of_moving = adjoint_at(*this, x, y, cotangents);
    for (std::size_t i = 0; i < x.size(); ++i)
      if (!is_set(given.dx[i])) of_moving[i] = Var();
    dy = emit_all(Transposed{{joined(joined(x, y), cotangents), only_set(of_moving)}},
                  joined(joined(given.x, given.y), only_set(given.dx)));
  } else if (rules->rop) {
    dy = rop_at(*this, given.x, given.y, given.dx);
  } else {
    fail<MissingRule>("\"{}\" has no derivative; give it a rop or an adjoint, or wrap it in custom_lop", label);
  }
  for (std::size_t i = 0; i < dy.size(); ++i)
    if (!is_float(given.y[i].dtype())) dy[i] = Var();
  return dy;
}

Vars UserOp::transpose(const Transposing& given) const {
  if (adjoint_of != 0) return transpose_of_adjoint(*this, given);
  // With several tangents it is linear in them together, so each has its own term.
  Vars x = given.x, y, cotangents(x.size());
  for (std::size_t i = 0; i < x.size(); ++i)
    if (given.linear[i]) x[i] = zeros_of(type_of(x[i]));
  for (const Type& type : infer(x)) y.push_back(zeros_of(type));
  if (!rules->transpose && rules->adjoint) return adjoint_at(*this, x, y, given.cotangents);
  if (!rules->transpose && !rules->rop)
    fail<MissingRule>("a rule applies \"{}\" to a tangent, so that needs a transpose or an adjoint", label);
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!given.linear[i]) continue;
    cotangents[i] = rules->transpose ? rules->transpose(x, i, or_zeros_like(given.cotangents, y))
                                     : transpose_by_probing(*this, x, i, given.cotangents);
    require_type(cotangents[i], type_of(x[i]), fmt::format("the transpose of \"{}\"", label));
  }
  return cotangents;
}

// The kernel knows nothing of lanes, so it runs once for each.
Vars UserOp::batch(const Batching& given) const {
  LoopParts loop(given.lanes, false, full(given.lanes, {i64, {}}));
  Vars x = given.x;
  for (std::size_t i = 0; i < x.size(); ++i)
    x[i] = given.batched[i] ? loop.add_sequence(x[i]) : loop.add_captured(x[i]);
  loop.outputs = emit_all(*this, x);
  return loop.emit().stacked;
}

}  // namespace tenon
