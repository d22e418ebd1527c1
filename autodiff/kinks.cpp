#include "autodiff/kinks.hpp"

#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon {
namespace {

// These bound the work for each node. A formula in one distance is far shorter, but an unrolled simulation is not.
constexpr int furthest = 12;
constexpr std::size_t most_kinks = 2;
// A step that passes a corner at 0, is normal in f32, and is lost in any ordinary value.
constexpr double just_beyond = 0x1p-80;

}  // namespace

Var Kinks::visit(const Node& node, const Var& result, const Vars& tangents) {
  const Op& op = *node.op;
  const KinkRole role = op.kink_role(node);
  if (role == KinkRole::kink) {
    const Var term = op.traits().elementwise ? Var() : visit_norm(node, result);
    add_kink(node, result, tangents[0]);
    return is_set(term) ? emit(Vanishing{true}, {term}) : term;
  }
  if (!has_any_) return {};
  if (role == KinkRole::moves) visit_movement(node, result);
  const Var term = op.traits().elementwise ? visit_elementwise(node, result)
                   : op.is<Contract>()     ? visit_contraction(node)
                                           : Var();
  return is_set(term) ? emit(Vanishing{true}, {term}) : term;
}

// A formula that is written twice has one kink.
bool Kinks::is_one_kink(const Var& a, const Var& b) { return are_equivalent(a, b) && move_together(a, b); }

// For equivalent values. A `wrt` moves by itself, however it was computed.
bool Kinks::move_together(const Var& a, const Var& b) {
  const auto together = [this](const Var& x, const Var& y) { return move_together(x, y); };
  return a.is(b) || (!is_wrt_[a] && !is_wrt_[b] && std::ranges::equal(operands_of(a), operands_of(b), together));
}

// The operand x may itself be at a kink, whose share of x * x this one then takes over.
void Kinks::add_kink(const Node& node, const Var& result, const Var& dx) {
  Var x_dx = node.operands[0] * emit(Vanishing{false}, {dx});
  for (const Near& inner : near_[node.operands[0]])
    x_dx += where((inner.y == 0) & (inner.slope != 0), square(inner.slope) * as_dtype(inner.x_dx, dx.dtype()), 0);
  x_dx = node.op->total_of(x_dx);
  near_[result].push_back({result, x_dx, zeros_of(type_of(result)), full(1.0, type_of(result))});
  has_any_ = true;
}

// Away from its own kink a norm y is smooth, and an element a that is zero adds a * a / 2y to it.
Var Kinks::visit_norm(const Node& node, const Var& result) {
  const Var& x = node.operands[0];
  Var terms;
  for (const Near& inner : near_[x])
    terms = sum_of(terms, where((inner.y == 0) & (inner.slope != 0) & (x == 0),
                                square(inner.slope) * as_dtype(inner.x_dx, x.dtype()), 0));
  return is_set(terms) ? where(result == 0, 0, node.op->total_of(terms) / where(result == 0, 1, result)) : terms;
}

// Moves each part of the record as the op moves a tangent. A concatenation joins its operands' nth kinks.
void Kinks::visit_movement(const Node& node, const Var& result) {
  std::size_t most = 0;
  for (const Var& operand : node.operands) most = std::max(most, near_[operand].size());
  for (std::size_t nth = 0; nth < most; ++nth) {
    std::vector<Near> parts;
    for (const Var& x : node.operands) {
      const std::vector<Near>& own = near_[x];
      if (!is_float(x.dtype())) continue;  // Positions.
      parts.push_back(nth < own.size() ? own[nth] : Near{ones_like(x), zeros_like(x), x, zeros_like(x)});
    }
    const auto moved = [&](Var Near::* member) {
      Vars of_operands(node.operands.size());
      for (std::size_t i = 0; i < parts.size(); ++i) of_operands[i] = as_dtype(parts[i].*member, result.dtype());
      return node.op->jvp({to_vars(node.operands), {result}, of_operands, transforms})[0];
    };
    const int distance = std::ranges::max(parts, {}, &Near::distance).distance + (parts.size() > 1 ? 1 : 0);
    if (distance < furthest)
      near_[result].push_back(
          {moved(&Near::y), moved(&Near::x_dx), moved(&Near::value), moved(&Near::slope), distance});
  }
}

// dot(y, y) is a sum of squares.
Var Kinks::visit_contraction(const Node& node) {
  const Contract& op = *node.op->as<Contract>();
  Var terms;
  for (const Near& left : near_[node.operands[0]])
    for (const Near& right : near_[node.operands[1]]) {
      if (op.left != op.right || !is_one_kink(left.y, right.y)) continue;
      const Var curvature = 2 * left.slope * right.slope;
      terms =
          sum_of(terms, where((left.y == 0) & (curvature != 0), curvature * as_dtype(left.x_dx, curvature.dtype()), 0));
    }
  return is_set(terms) ? emit(op, {terms, ones_like(terms)}) : terms;
}

Var Kinks::visit_elementwise(const Node& node, const Var& result) {
  std::vector<Near> kinks;
  for (const Var& operand : node.operands)
    for (const Near& near : near_[operand]) {
      const auto is_same = [&](const Near& other) { return is_one_kink(near.y, other.y); };
      if (near.distance < furthest && std::ranges::none_of(kinks, is_same)) kinks.push_back(near);
    }
  std::ranges::stable_sort(kinks, {}, &Near::distance);

  Var term;
  for (const Near& kink : part_of(kinks, 0, most_kinks)) {
    // The op alone, on stand-ins for the operands that depend on this kink, is differentiated twice along their slopes.
    Vars operands = to_vars(node.operands), stand_ins, values, slopes;
    int distance = 0;
    for (Var& operand : operands) {
      const std::vector<Near>& nears = near_[operand];
      const auto near = std::ranges::find_if(nears, [&](const Near& own) { return is_one_kink(own.y, kink.y); });
      if (near == nears.end()) continue;
      operand = stand_ins.emplace_back(placeholder(type_of(operand)));
      values.push_back(near->value);
      slopes.push_back(near->slope);
      distance = std::max(distance, near->distance + 1);
    }
    const Var value = output_of(make_node(node.op, operands)), slope = push_forward({value}, stand_ins, slopes)[0];
    if (!is_set(slope)) continue;
    const Var curvature = push_forward({slope}, stand_ins, slopes)[0];
    Vars at_kink = substitute({value, slope, is_set(curvature) ? curvature : slope}, stand_ins, values);
    if (node.op->kink_role(node) == KinkRole::corner) {
      // y is never negative, so the slope that counts is the one just beyond a corner at 0.
      for (std::size_t i = 0; i < values.size(); ++i) values[i] += just_beyond * slopes[i];
      at_kink[1] = substitute({slope}, stand_ins, values)[0];
    }
    near_[result].push_back({kink.y, kink.x_dx, at_kink[0], at_kink[1], distance});
    if (!is_set(curvature)) continue;
    // Without the slopes in this mask, guards would take the term to read what a `where` upstream has dropped.
    Var is_reached;
    for (const Var& of_operand : slopes) is_reached = sum_of(is_reached, of_operand != 0);
    term = sum_of(term, where((kink.y == 0) & is_reached, at_kink[2] * as_dtype(kink.x_dx, result.dtype()), 0));
  }
  return term;
}

}  // namespace tenon
