// A node says whether it took f32 by default: a plain number, or a cast that promotion made. Whatever is computed from
// those alone gets a twin in f64:
//
//     as built   cast<f64>(cast<f32>(arange(4)) * 0.1f)
//     widened    cast<f64>(arange(4)) * 0.1
#include "ops/default_floats.hpp"

#include "graph/traverse.hpp"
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

  Vars rewritten(const Vars& outputs) {
    return rebuild(outputs, {}, {}, [&](const NodePtr& node, Vars operands) {
      const Site site(node->origin);
      if (widens(*node) && is_set(twin_[node->operands[0]])) return Vars{twin_[node->operands[0]]};
      if (node->op->is<Loop, Branch>()) return rewritten_with_bodies(node, std::move(operands));
      if (std::ranges::any_of(outputs_of(node), is_f32)) twin_.set(*node, twins_of(*node, operands));
      return remake_if_changed(node, std::move(operands));
    });
  }

 private:
  // The operands with twins in place of those in f32, unless one has none.
  std::optional<Vars> all_in_f64(VarSpan originals, Vars rewritten) {
    for (std::size_t i = 0; i < rewritten.size(); ++i)
      if (is_f32(rewritten[i]) && !is_set(rewritten[i] = twin_[originals[i]])) return std::nullopt;
    return rewritten;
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

  // An item or a captured value that meets an f64 inside a body is passed to it in f64.
  Vars rewritten_with_bodies(const NodePtr& node, Vars operands) {
    if (std::ranges::any_of(outputs_of(node), is_f32)) twin_.set(*node, twins_with_bodies(*node, operands));

    const Vars& parameters = bodies_of(*node->op)[0]->parameters;
    Vars twins = twin_[node->operands.last(parameters.size())];
    if (const Loop* loop = node->op->as<Loop>()) std::fill_n(twins.begin(), loop->carries, Var());
    Vars wide = parameters_for(twins, parameters);
    ValueMap<bool> is_used;
    bool has_changed = false;
    const OpPtr widened = with_bodies(node->op, [&](const Body& body) {
      Body changed{body.parameters, Widening(body.parameters, wide).rewritten(body.results)};
      has_changed = has_changed || !same_values(changed.results, body.results);
      for (const NodePtr& inner : topological_order(changed.results)) is_used[*inner] = true;
      return changed;
    });
    if (!has_changed) return remake_if_changed(node, std::move(operands));

    const std::size_t first = operands.size() - parameters.size();
    for (std::size_t i = 0; i < wide.size(); ++i) {
      if (is_set(wide[i]) && !is_used[wide[i]]) wide[i] = Var();
      if (is_set(wide[i])) operands[first + i] = twins[i];
    }
    const OpPtr op = with_bodies(widened, [&](const Body& body) { return taking(wide, body); });
    return outputs_of(make_node(op, std::move(operands), Typing::strong));
  }

  ValueMap<Var> twin_;
};

}  // namespace

Vars with_defaults_widened(const Vars& outputs) {
  return has_widening_cast(outputs) ? Widening().rewritten(outputs) : outputs;
}

}  // namespace tenon
