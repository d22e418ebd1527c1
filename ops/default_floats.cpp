// A node says whether it took f32 by default: a plain number, or a cast that promotion made. Whatever is computed from
// those alone gets a twin in f64:
//
//     as built   cast<f64>(cast<f32>(arange(4)) * 0.1f)
//     widened    cast<f64>(arange(4)) * 0.1
#include "ops/default_floats.hpp"

#include "graph/traverse.hpp"
#include "ops/composites/composite.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

bool is_f32(const Var& value) { return value.dtype() == f32; }
bool widens(const Node& node) { return node.op->is<Cast>() && is_f32(node.operands[0]) && node.types[0].dtype == f64; }

bool has_widening_cast(const Vars& outputs) {
  return std::ranges::any_of(topological_order(outputs), [](const NodePtr& node) {
    const auto is_in = [](const Body* body) { return has_widening_cast(body->results); };
    return widens(*node) || std::ranges::any_of(bodies_of(*node->op), is_in);
  });
}

// A parameter in f64 for each value that has a twin.
Vars parameters_for(const Vars& twins, const Vars& parameters) {
  Vars wide(parameters.size());
  for (std::size_t i = 0; i < wide.size(); ++i)
    if (is_set(twins[i])) wide[i] = placeholder({f64, parameters[i].shape()}, parameters[i].name());
  return wide;
}

// The body with f64 parameters where `wide` has them. What still reads the f32 one gets it by a cast.
Body taking(const Vars& wide, Body body) {
  Vars narrow, rounded;
  for (std::size_t i = 0; i < wide.size(); ++i) {
    if (!is_set(wide[i])) continue;
    narrow.push_back(std::exchange(body.parameters[i], wide[i]));
    rounded.push_back(emit(Cast{f32}, {wide[i]}, Typing::strong));
  }
  return {body.parameters, substitute(body.results, narrow, rounded)};
}

class Widening {
 public:
  Widening() = default;
  Widening(const Vars& parameters, const Vars& twins) { twin_.set(parameters, twins); }

  // The walk stops at `given`.
  Vars rewritten(const Vars& outputs, const Vars& given = {}) {
    return rebuild(outputs, given, given, [&](const NodePtr& node, Vars operands) {
      const Site site(node->origin);
      if (widens(*node) && is_set(twin_[node->operands[0]])) return Vars{twin_[node->operands[0]]};
      if (node->op->definition() != nullptr) return rewritten_composite(node, std::move(operands));
      if (node->op->is<Loop, Branch>()) return rewritten_with_bodies(node, std::move(operands));
      if (std::ranges::any_of(outputs_of(node), is_f32)) twin_.set(*node, twins_of(*node, operands));
      return remake_if_changed(node, std::move(operands));
    });
  }

 private:
  // The operands with twins in place of those in f32, unless one has none.
  std::optional<Vars> all_in_f64(VarSpan originals, Vars rewritten) {
    for (std::size_t i = 0; i < rewritten.size(); ++i)
      if (is_f32(rewritten[i])) rewritten[i] = twin_[originals[i]];
    return std::ranges::all_of(rewritten, is_set) ? std::optional(rewritten) : std::nullopt;
  }

  Vars twins_of(const Node& node, const Vars& operands) {
    if (const auto* number = node.op->as<Full>(); number != nullptr && node.is_f32_by_default) {
      const bool is_rounded = std::holds_alternative<double>(number->value);
      return {full(is_rounded ? Scalar(node.unrounded) : number->value, {f64, number->shape})};
    }
    if (node.op->is<Cast>()) return node.is_f32_by_default ? Vars{as_dtype(operands[0], f64)} : Vars();
    if (node.op->traits().is_users || std::ranges::none_of(operands, is_f32)) return {};
    const std::optional<Vars> wide = all_in_f64(node.operands, operands);
    return wide ? outputs_of(make_node(with_dtype(node.op, f32, f64), *wide, Typing::strong)) : Vars();
  }

  // It keeps its name unless something in its definition is widened.
  Vars rewritten_composite(const NodePtr& node, Vars operands) {
    const Vars spelled_out = inlined(*node->op, operands);
    Widening inner(operands, twin_[node->operands]);
    const Vars results = inner.rewritten(spelled_out, operands);
    twin_.set(*node, inner.twin_[spelled_out]);
    return same_values(results, spelled_out) ? remake_if_changed(node, std::move(operands)) : results;
  }

  // A loop or branch whose f32 values all have twins has one of its own.
  Vars twins_with_bodies(const Node& node, const Vars& operands) {
    const std::optional<Vars> wide_operands = all_in_f64(node.operands, operands);
    bool is_whole = wide_operands.has_value();
    const OpPtr op = with_bodies(node.op, [&](const Body& body) {
      if (!is_whole) return body;
      const Vars twins = twin_[node.operands.last(body.parameters.size())];
      const Vars wide = parameters_for(twins, body.parameters);
      Widening inner(body.parameters, wide);
      const std::optional<Vars> results = inner.all_in_f64(body.results, inner.rewritten(body.results));
      is_whole = results.has_value();
      return results ? taking(wide, {body.parameters, *results}) : body;
    });
    if (!is_whole || !wide_operands) return {};
    Vars twins = outputs_of(make_node(op, *wide_operands, Typing::strong));
    for (std::size_t i = 0; i < twins.size(); ++i)
      if (node.types[i].dtype != f32) twins[i] = Var();
    return twins;
  }

  // The body, with `wide` as its parameters' twins. A carry keeps its twin only if what a step makes of it has one,
  // and then that is its next value.
  static Body rewritten_body(const Body& body, Vars& wide, std::size_t carries, bool& has_changed) {
    for (;;) {
      Widening inner(body.parameters, wide);
      Vars results = inner.rewritten(body.results);
      const bool meets_f64 = !same_values(results, body.results);
      bool is_settled = true;
      for (std::size_t i = 0; i < carries; ++i) {
        if (!is_set(wide[i])) continue;
        results[i + 1] = inner.twin_[body.results[i + 1]];
        if (is_set(results[i + 1])) continue;
        wide[i] = Var();
        is_settled = false;
      }
      if (!is_settled) continue;
      has_changed = has_changed || meets_f64;
      return {body.parameters, results};
    }
  }

  // What meets an f64 inside a body is passed to it in f64.
  Vars rewritten_with_bodies(const NodePtr& node, Vars operands) {
    if (std::ranges::any_of(outputs_of(node), is_f32)) twin_.set(*node, twins_with_bodies(*node, operands));

    const Loop* loop = node->op->as<Loop>();
    const auto carries = static_cast<std::size_t>(loop != nullptr ? loop->carries : 0);
    const Vars& parameters = bodies_of(*node->op)[0]->parameters;
    const Vars twins = twin_[node->operands.last(parameters.size())];
    Vars wide = parameters_for(twins, parameters);
    ValueMap<bool> is_used;
    bool has_changed = false;
    const OpPtr widened = with_bodies(node->op, [&](const Body& body) {
      Body changed = rewritten_body(body, wide, carries, has_changed);
      for (const NodePtr& inner : topological_order(changed.results)) is_used[*inner] = true;
      return changed;
    });
    if (!has_changed) return remake_if_changed(node, std::move(operands));

    const std::size_t first = operands.size() - parameters.size();
    for (std::size_t i = 0; i < wide.size(); ++i) {
      if (i >= carries && is_set(wide[i]) && !is_used[wide[i]]) wide[i] = Var();
      if (is_set(wide[i])) operands[first + i] = twins[i];
    }
    const OpPtr op = with_bodies(widened, [&](const Body& body) { return taking(wide, body); });
    Vars outputs = outputs_of(make_node(op, std::move(operands), Typing::strong));
    for (std::size_t i = 0; i < carries; ++i) {
      if (!is_set(wide[i])) continue;
      twin_[output_of(node, i + 1)] = outputs[i + 1];
      outputs[i + 1] = as_dtype(outputs[i + 1], f32);
    }
    return outputs;
  }

  ValueMap<Var> twin_;
};

bool is_made_of_defaults(const Var& value, int& budget) {
  const Node& node = *node_of(value);
  if (!is_f32(value) || node.is_f32_by_default) return true;
  const auto is_default = [&](const Var& operand) { return is_made_of_defaults(operand, budget); };
  if (node.op->definition() != nullptr) return --budget >= 0 && is_default(opened(value));
  return --budget >= 0 && !node.op->is<Cast>() && !node.op->traits().opaque &&
         std::ranges::any_of(node.operands, is_f32) && std::ranges::all_of(node.operands, is_default);
}

}  // namespace

Typing typing_like(const Var& value) {
  constexpr int most_nodes_searched = 64;
  int budget = most_nodes_searched;
  return is_weak(value) ? Typing::weak : is_made_of_defaults(value, budget) ? Typing::by_default : Typing::strong;
}

Vars with_defaults_widened(const Vars& outputs) {
  return has_widening_cast(outputs) ? Widening().rewritten(outputs) : outputs;
}

}  // namespace tenon
