#include "ops/products.hpp"

#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

constexpr int most_terms = 32;

// Without the axes that it was only stretched along.
Labelled before_broadcast(const Var& x) {
  const Labels all = axis_range(0, x.rank());
  if (made_by<Broadcast>(x) == nullptr) return {x, all};
  const Var& narrow = operands_of(x)[0];
  const int added = x.rank() - narrow.rank();
  const Labels kept = those_of(all, [&](int axis) { return axis >= added && narrow.dim(axis - added) == x.dim(axis); });
  return {reshaped(narrow, picked(x.shape(), kept)), kept};
}

Var scale_in(const Var& value) {
  if (const std::optional<double> number = uniform_value(value))
    return std::isnormal(*number) ? full(*number, {value.dtype(), {}}) : Var();
  if (const Full* size = made_by<Full>(value))
    return is_nonnegative(std::get<Dim>(size->value) - 1) ? full(size->value, {value.dtype(), {}}) : Var();
  const bool spreads_one = made_by<Broadcast>(value) != nullptr && product_of(operands_of(value)[0].shape()) == 1;
  return spreads_one ? reshaped(operands_of(value)[0], {}) : Var();
}

std::vector<Product> scaled(std::vector<Product> products, const Scaling& scaling) {
  for (auto& [left, right, result] : products) {
    Var& smaller = elements_in(left.value) < elements_in(right.value) ? left.value : right.value;
    smaller = scaling.of(smaller);
  }
  return products;
}

std::vector<Product> terms_within(const Var& value, int& budget) {
  const Labels all = axis_range(0, value.rank());
  const Labelled inner = before_transposes({value, all});
  const auto terms_of = [&](const Var& x) { return terms_within(permuted(x, axes_with(all, inner.labels)), budget); };
  if (--budget < 0 || !is_float(value.dtype())) return {};
  if (const std::optional<Scaling> scaling = as_scaling(inner.value)) return scaled(terms_of(scaling->inner), *scaling);
  if (const std::optional<Product> product = as_product(value)) return {*product};
  const bool subtracts = is_function(op_of(inner.value), Fn::subtract);
  if (!subtracts && !is_function(op_of(inner.value), Fn::add)) return {};
  const std::vector<Product> first = terms_of(operands_of(inner.value)[0]);
  const std::vector<Product> second = first.empty() ? first : terms_of(operands_of(inner.value)[1]);
  if (second.empty()) return {};
  return joined(first, subtracts ? scaled(second, Scaling::negation(value.dtype())) : second);
}

}  // namespace

Labelled before_transposes(Labelled x) {
  while (const auto* view = made_by<Transpose>(x.value))
    x = {operands_of(x.value)[0], picked(x.labels, Transpose::inverse(view->order))};
  return x;
}

std::optional<Product> as_product(const Var& value) {
  const auto [inner, places] = before_transposes({value, axis_range(0, value.rank())});
  const AxisList order = Transpose::inverse(places);
  const VarSpan x = operands_of(inner);
  if (const auto* op = made_by<Contract>(inner))
    return Product{before_transposes({x[0], op->left}), before_transposes({x[1], op->right}),
                   picked(op->result, order)};
  if (!is_function(op_of(inner), Fn::multiply) || !is_float(value.dtype()) ||
      std::ranges::none_of(x, made_by<Broadcast>))
    return std::nullopt;
  const Labelled left = before_transposes(before_broadcast(x[0]));
  Product product{left, before_transposes(before_broadcast(x[1])), order};
  const bool covers_result = those_not_in(order, joined(left.labels, product.right.labels)).empty();
  return covers_result ? std::optional(product) : std::nullopt;
}

bool is_best_left_unformed(const Var& value) {
  const VarSpan x = operands_of(value);
  if (made_by<Gather>(value) != nullptr) return x[1].rank() > 0 && value.rank() - x[1].rank() >= 2;
  const std::optional<Product> product = as_product(value);
  return product && std::max(product->left.labels.size(), product->right.labels.size()) < product->result.size() &&
         those_not_in(product->left.labels, product->result).empty();
}

Var Scaling::of(const Var& x) const { return uniform_value(scale) == -1 ? -x : divides ? x / scale : x * scale; }

std::optional<Scaling> as_scaling(const Var& value) {
  const Op& op = op_of(value);
  const VarSpan x = operands_of(value);
  if (!is_float(value.dtype())) return std::nullopt;
  if (is_function(op, Fn::negative)) return Scaling::negation(value.dtype(), x[0]);
  for (const std::size_t i : {0U, 1U}) {
    const bool divides = i == 1 && is_function(op, Fn::divide);
    const Var scale = divides || is_function(op, Fn::multiply) ? scale_in(x[i]) : Var();
    if (is_set(scale)) return Scaling{x[1 - i], scale, divides};
  }
  return std::nullopt;
}

std::vector<Product> as_sum_of_products(const Var& value) {
  int budget = most_terms;
  return terms_within(value, budget);
}

Labels those_of(Labels labels, FunctionRef<bool(int)> keep) {
  std::erase_if(labels, std::not_fn(keep));
  return labels;
}

AxisList axes_with(const Labels& wanted, const Labels& own) {
  AxisList axes;
  for (const int label : wanted) axes.push_back(position_in(own, label));
  return axes;
}

Var grouped_as(const Labelled& x, const std::vector<Labels>& groups) {
  Labels order;
  Shape shape;
  for (const Labels& group : groups) {
    order = joined(order, group);
    shape.emplace_back(count_with(group, x));
  }
  return reshaped(permuted(x.value, axes_with(order, x.labels)), shape);
}

Var ungrouped(const Var& x, const Labels& order, const Labelled& target) {
  return permuted(reshaped(x, extents_with(order, target)), axes_with(target.labels, order));
}

}  // namespace tenon
