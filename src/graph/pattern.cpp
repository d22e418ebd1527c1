// Rules written as a pair of ordinary expressions.
#include <algorithm>
#include <cmath>

#include "graph/leaves.hpp"
#include "graph/rewrite.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

struct Match {
  struct Goal {
    const Var* pattern;
    Var value;
  };
  std::vector<Goal> goals;
  Vars wildcards = {}, bound = {};
};

bool is_same_number(double wanted, const Var& value) {
  const std::optional<double> found = uniform_value(value);
  return found == wanted && std::signbit(wanted) == std::signbit(found.value_or(0));
}

// Meets the goals one by one. A commutative op forks the search.
std::optional<Match> complete(Match match, Lens lens) {
  while (!match.goals.empty()) {
    const auto [part, value] = std::move(match.goals.back());
    match.goals.pop_back();
    if (made_by<Input>(*part) != nullptr) {
      const auto seen = std::ranges::find_if(match.wildcards, [&, p = part](const Var& other) { return other.is(*p); });
      if (seen != match.wildcards.end()) {
        if (!value.is(*(match.bound.begin() + (seen - match.wildcards.begin())))) return std::nullopt;
        continue;
      }
      match.wildcards.push_back(*part);
      match.bound.push_back(value);
      continue;
    }
    const Var inside = lens(value);
    if (!is_set(inside) || !is_float(inside.dtype())) return std::nullopt;
    if (const std::optional<double> number = uniform_value(*part)) {
      if (!is_same_number(*number, inside)) return std::nullopt;
      continue;
    }
    if (!op_of(*part).equals(op_of(inside))) return std::nullopt;
    const Vars &parts = operands_of(*part), &values = operands_of(inside);
    if (!op_of(*part).traits().commutative) {
      for (std::size_t i = 0; i < parts.size(); ++i) match.goals.push_back({&parts[i], values[i]});
      continue;
    }
    Match as_written = match;
    as_written.goals.insert(as_written.goals.end(), {{parts.data(), values[0]}, {&parts[1], values[1]}});
    if (std::optional<Match> found = complete(std::move(as_written), lens)) return found;
    match.goals.insert(match.goals.end(), {{parts.data(), values[1]}, {&parts[1], values[0]}});
  }
  return match;
}

}  // namespace

Var wildcard() { return placeholder({f64, {}}); }

Rewrite pattern(std::string name, Accuracy accuracy, const Var& from, const Var& to) {
  const auto apply = [from, to](const Var& value, Lens lens) -> Var {
    const auto root_lens = [&](const Var& var) { return var.is(value) ? var : lens(var); };
    const std::optional<Match> match = complete({{{&from, value}}}, root_lens);
    if (!match) return {};
    return rebuild({to}, match->wildcards, match->bound, [&](const NodePtr& node, Vars operands) {
      if (const Full* number = node->op->as<Full>()) return Vars{full(number->value, type_of(value))};
      return outputs_of(make_node(node->op, std::move(operands)));
    })[0];
  };
  return {std::move(name), accuracy, from.op_name(), apply};
}

}  // namespace tenon
