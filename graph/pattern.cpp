// Rules written as a pair of ordinary expressions.
#include <algorithm>
#include <cmath>

#include "graph/leaves.hpp"
#include "graph/rewrite.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

struct Pairing {
  const Var* part;
  Var value;
};

struct Match {
  std::vector<Pairing> goals;
  std::vector<Pairing> ops = {};  // Whose attributes can be compared only once all else is known.
  Vars wildcards = {}, bound = {};
  DType real = f64;  // What the pattern's f64 stands for.
  bool has_real = false;
  Meanings extents = {};
};

class Matcher {
 public:
  Matcher(bool any_shape, Lens lens) : any_shape_(any_shape), lens_(lens) {}

  // Meets the goals one by one. A commutative op forks the search.
  std::optional<Match> complete(Match match, int met = 0) {
    for (; !match.goals.empty(); ++met) {
      const Pairing goal = std::move(match.goals.back());
      match.goals.pop_back();
      if (made_by<Input>(*goal.part) != nullptr) {
        if (!bind(match, goal, met)) return std::nullopt;
        continue;
      }
      const Var inside = lens_(goal.value);
      if (!is_set(inside) || !is_like(*goal.part, inside) || !takes_dtype(match, *goal.part, inside))
        return refuse(goal, met);
      if (!op_of(inside).fields().empty() || op_of(inside).traits().is_users) match.ops.push_back({goal.part, inside});
      const VarSpan parts = operands_of(*goal.part), values = operands_of(inside);
      if (!op_of(inside).traits().commutative) {
        for (std::size_t i = 0; i < parts.size(); ++i) match.goals.push_back({&parts[i], values[i]});
        continue;
      }
      Match as_written = match;
      as_written.goals.insert(as_written.goals.end(), {{parts.data(), values[0]}, {&parts[1], values[1]}});
      if (std::optional<Match> found = complete(std::move(as_written), met + 1)) return found;
      match.goals.insert(match.goals.end(), {{parts.data(), values[1]}, {&parts[1], values[0]}});
    }
    for (std::size_t i = 0; i < match.wildcards.size() && !any_shape_; ++i)
      if (!has_shape(match.bound[i], match.wildcards[i].shape(), match.extents))
        return refuse({&match.wildcards[i], match.bound[i]}, met);
    for (const Pairing& pair : match.ops)
      if (!instance(*node_of(*pair.part), match, pair.value.shape())->equals(op_of(pair.value)))
        return refuse(pair, met);
    return match;
  }

  // A pattern's op, for the matched dtype and extents.
  OpPtr instance(const Node& part, const Match& match, const Shape& shape) const {
    const auto as_matched = [&](const Dim& dim) { return with_meanings(dim, match.extents); };
    OpPtr op = with_dtype(any_shape_ ? part.op : with_extents(part.op, as_matched), f64, match.real);
    const Full* number = op->as<Full>();
    return number == nullptr ? op
                             : node_of(full(number->value, {number->dtype, any_shape_ ? shape : number->shape}))->op;
  }

 private:
  static bool is_like(const Var& part, const Var& value) {
    if (part.op_name() != value.op_name() || root_name(part) != root_name(value) ||
        operands_of(part).size() != operands_of(value).size())
      return false;
    // Most numbers differ, and this finds that early.
    const std::optional<double> wanted = uniform_value(part), found = uniform_value(value);
    return Access::index(part) == Access::index(value) &&
           (!wanted || !found || std::isnan(*wanted) || static_cast<float>(*wanted) == static_cast<float>(*found));
  }

  static bool takes_dtype(Match& match, const Var& part, const Var& value) {
    if (part.dtype() != f64) return value.dtype() == part.dtype();
    if (!std::exchange(match.has_real, true)) match.real = value.dtype();
    return is_float(value.dtype()) && value.dtype() == match.real;
  }

  static bool has_shape(const Var& value, Shape shape, const Meanings& extents) {
    for (Dim& dim : shape) dim = with_meanings(dim, extents);
    return value.shape() == shape;
  }

  bool bind(Match& match, const Pairing& goal, int met) {
    const auto& [part, value] = goal;
    for (std::size_t i = 0; i < match.wildcards.size(); ++i) {
      if (!match.wildcards[i].is(*part)) continue;
      if (!value.is(match.bound[i]) && is_furthest(met))
        decline_for({}, fmt::format("{} stands for both {} and {}", to_expression(*part), to_expression(match.bound[i]),
                                    to_expression(value)));
      return value.is(match.bound[i]);
    }
    if (!takes_dtype(match, *part, value) || (!any_shape_ && part->rank() != value.rank()))
      return refuse(goal, met).has_value();
    for (int axis = 0; axis < part->rank(); ++axis)
      for (const std::string& name : names_in(part->dim(axis)))
        if (part->dim(axis) == name) match.extents.emplace(name, value.dim(axis));
    match.wildcards.push_back(*part);
    match.bound.push_back(value);
    return true;
  }

  // The attempt that got furthest says the most.
  bool is_furthest(int met) { return Hearing::is_open() && met > furthest_ && (furthest_ = met) >= 0; }

  std::optional<Match> refuse(const Pairing& goal, int met) {
    if (!is_furthest(met)) return std::nullopt;
    const bool differs_in_type = made_by<Input>(*goal.part) != nullptr || is_like(*goal.part, goal.value);
    const auto show = [&](const Var& x) { return to_expression(x) + (differs_in_type ? " : " + str(type_of(x)) : ""); };
    decline_for({}, fmt::format("the pattern has {} where the graph has {}", show(*goal.part), show(goal.value)));
    return std::nullopt;
  }

  bool any_shape_;
  Lens lens_;
  int furthest_ = -1;
};

}  // namespace

Rewrite pattern(std::string name, Accuracy accuracy, const Var& from, const Var& to) {
  const bool any_shape = std::ranges::all_of(topological_order({from, to}), [](const NodePtr& node) {
    const bool is_leaf = node->op->is<Input, Full>();
    return (is_leaf || node->op->traits().elementwise) && node->types[0].shape.empty();
  });
  const auto apply = [from, to, any_shape](const Var& value, Lens lens) -> Var {
    if (value.op_name() != from.op_name() && !Hearing::is_open()) return {};
    const auto root_lens = [&](const Var& var) { return var.is(value) ? var : lens(var); };
    Matcher matcher(any_shape, root_lens);
    const std::optional<Match> match = matcher.complete({{{&from, value}}});
    if (!match) return {};
    return rebuild({to}, match->wildcards, match->bound, [&](const NodePtr& node, Vars operands) {
      return outputs_of(make_node(matcher.instance(*node, *match, value.shape()), std::move(operands), Typing::strong));
    })[0];
  };
  return {std::move(name), accuracy, root_name(from), apply, to_expression(from) + " -> " + to_expression(to)};
}

}  // namespace tenon
