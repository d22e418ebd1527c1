#include "autodiff/taylor/terms.hpp"

#include <cmath>

#include "ops/primitives/elementwise.hpp"

namespace tenon::series {
namespace {

// Greater weights stay inside their factors. Taken out along a chain of products, they could overflow on their own.
bool is_light(double weight) { return std::abs(weight) == 1 || std::abs(weight) == 2; }

}  // namespace

void add_to(Sum& sum, double weight, const Sum& terms) {
  for (const Term& term : terms) sum.push_back({weight * term.weight, term.value});
}

Sum collected(Sum sum) {
  std::ranges::sort(sum, {}, [](const Term& term) { return id_of(term.value); });
  Sum distinct;
  for (Term& term : sum) {
    if (!distinct.empty() && distinct.back().value.is(term.value)) {
      distinct.back().weight += term.weight;
    } else {
      distinct.push_back(std::move(term));
    }
  }
  return distinct;
}

std::size_t Terms::Alike::operator()(const NodePtr& node) const {
  std::size_t hash = node->op->hash();
  for (const Var& operand : node->operands) hash = mix_hash(hash, id_of(operand));
  return hash;
}

bool Terms::Alike::operator()(const NodePtr& a, const NodePtr& b) const {
  const bool same_number = a->unrounded == b->unrounded || (std::isnan(a->unrounded) && std::isnan(b->unrounded));
  return same_values(a->operands, b->operands) && a->op->equals(*b->op) && same_number && a->weak == b->weak &&
         a->is_f32_by_default == b->is_f32_by_default;
}

bool Terms::is_own_negative(const Var& value) const {
  return !is_callers(value) && is_function(op_of(value), Fn::negative);
}

void Terms::adopt(const Var& value, int order) { facts_[value] = {order, true}; }

// An R-op that differentiates a formula of its own makes some of the lower orders too, and they count as its order.
NodePtr Terms::shared(NodePtr node, int order) {
  for (const Var& operand : node->operands) order = std::max(order, order_of(operand));
  const auto [found, is_new] = nodes_.insert(std::move(node));
  if (is_new)
    for (const Var& output : outputs_of(*found)) adopt(output, order);
  return *found;
}

Var Terms::node(const Node& like, Vars operands, int order) {
  return output_of(shared(remake_node(like, std::move(operands)), order));
}

Term Terms::product(const OpPtr& op, const Term& a, const Term& b, int order) {
  const double weight = a.weight * b.weight;
  for (const auto& [factor, other] : {std::pair{&a, &b}, std::pair{&b, &a}})
    if (const double number = uniform_value(factor->value).value_or(0); is_light(number) && !is_callers(factor->value))
      return {weight * number, other->value};
  Vars factors = id_of(a.value) < id_of(b.value) ? Vars{a.value, b.value} : Vars{b.value, a.value};
  return {weight, output_of(shared(make_node(op, std::move(factors)), order))};
}

Var Terms::stand_in_for(Sum sum) {
  Var stand_in = placeholder(type_of(sum[0].value));
  read_[stand_in] = std::move(sum);
  return stand_in;
}

Nodes Terms::unread_nodes(const Var& value) {
  return topological_order({value}, [&](const Var& var) { return is_in_form(var) || !read_[var].empty(); });
}

Sum Terms::read(const Var& value, int order) {
  for (const NodePtr& node : unread_nodes(value)) read_node(node, order);
  return sum_for(value);
}

void Terms::read_node(const NodePtr& node, int order) {
  const Site site(node->origin);
  std::vector<Sum> x;
  bool holds_derivative = false;
  for (const Var& operand : node->operands)
    for (const Term& term : x.emplace_back(sum_for(operand))) holds_derivative |= order_of(term.value) > 0;

  const Apply* function = holds_derivative ? node->op->as<Apply>() : nullptr;
  const Algebra algebra =
      function != nullptr && is_float(node->types[0].dtype) ? info_of(function->fn).algebra : Algebra::plain;
  if (algebra == Algebra::product) {
    const Term a = as_factor(x[0]), b = as_factor(x[1]);
    read_[*node] = {product(node->op, a, b, order)};
  } else if (algebra == Algebra::sum || algebra == Algebra::linear) {
    Sum sum = x.size() == 2 ? x[0] : Sum();
    add_to(sum, algebra == Algebra::sum ? 1 : -1, x.back());
    read_[*node] = collected(std::move(sum));
  } else if (is_function(*node->op, Fn::negative) && is_own_negative(x[0][0].value)) {
    read_[*node] = {{1, operands_of(x[0][0].value)[0]}};
  } else {
    Vars operands;
    for (const Sum& sum : x) operands.push_back(total(sum));
    // An input is known by its node. Anything else is made anew, since forward mode may have visited this one.
    const NodePtr made =
        shared(x.empty() ? node : remake_node(*node, std::move(operands)), holds_derivative ? order : 0);
    for (std::size_t i = 0; i < node->types.size(); ++i) read_[output_of(node, i)] = {{1, output_of(made, i)}};
  }
}

Term Terms::as_factor(const Sum& sum) {
  return sum.size() == 1 && is_light(sum[0].weight) ? sum[0] : Term{1, total(sum)};
}

Var Terms::total(const Sum& sum) {
  if (sum.size() == 1 && sum[0].weight == 1) return sum[0].value;
  std::vector<std::pair<std::uint64_t, double>> key;
  for (const Term& term : sum) key.emplace_back(id_of(term.value), term.weight);
  Var& made = totals_[std::move(key)];
  if (!is_set(made)) {
    made = added_up(sum);
    facts_[made].is_subtotal = false;
    terms_[made] = sum;
  }
  return made;
}

Var Terms::subtotal(const Var& value, int order) {
  facts_[value] = {order, true, true};
  return value;
}

// Binomial weights come in pairs, and terms with one weight are scaled together.
Var Terms::added_up(Sum sum) {
  int order = 0;
  for (const Term& term : sum) order = std::max(order, order_of(term.value));
  std::ranges::stable_sort(sum, std::greater(), &Term::weight);
  Var all;
  for (auto next = sum.begin(); next != sum.end();) {
    const double weight = next->weight;
    Var group = next->value;
    for (++next; next != sum.end() && next->weight == weight; ++next) group = subtotal(group + next->value, order);
    if (std::abs(weight) != 1) group = subtotal(group * weight, order);
    if (is_set(all)) {
      all = subtotal(weight == -1 ? all - group : all + group, order);
    } else {
      all = weight == -1 ? subtotal(-group, order) : group;
    }
  }
  return all;
}

}  // namespace tenon::series
