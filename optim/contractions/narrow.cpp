// Only the part of a product that is used gets computed; and in derivatives, only the part that is not zero.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

constexpr int most_levels = 24;

// Gathered work runs slower than dense, so it must be much less.
bool is_small_part(const Var& part, const Var& whole) { return 2 * elements_in(part) <= elements_in(whole); }

// A region over the axes labelled `from`, on those of them that a value with this shape and these labels has.
Region region_for(const Shape& shape, const Labels& labels, const Region& region, const Labels& from) {
  Region own = Region::whole(shape);
  for (const int label : those_in(labels, from)) {
    const int axis = position_in(labels, label), source = position_in(from, label);
    at(own.starts, axis) = at(region.starts, source);
    at(own.lengths, axis) = at(region.lengths, source);
    at(own.steps, axis) = at(region.steps, source);
  }
  return own;
}

Labelled sliced(const Labelled& x, const Region& region, const Labels& from) {
  const Region own = region_for(x.value.shape(), x.labels, region, from);
  return {own.covers(x.value.shape()) ? x.value : emit(Window{own}, {x.value}), x.labels};
}

// Positions for some labels, whose axes give way to those of the positions.
struct Picks {
  Picks(const Labels& labels, Vars all)
      : positions(std::move(all)),
        indexed(part_of(labels, 0, positions.size())),
        own(axis_range(-positions[0].rank(), 0)) {}

  Vars positions_for(const Labels& labels) const {
    return picked(positions, axes_with(those_in(indexed, labels), indexed));
  }
  Labels indexed_first(const Labels& labels) const {
    return joined(those_in(indexed, labels), those_not_in(labels, indexed));
  }
  Labels in_place_of(const Labels& labels) const {
    return those_in(indexed, labels).empty() ? labels : joined(own, those_not_in(labels, indexed));
  }
  Labelled from(const Labelled& x) const {
    if (those_in(indexed, x.labels).empty()) return x;
    const Var table = permuted(x.value, axes_with(indexed_first(x.labels), x.labels));
    return {emit(Gather{}, joined(Vars{table}, positions_for(x.labels))), in_place_of(x.labels)};
  }

  Vars positions;
  Labels indexed, own;
};

// A contraction with values that were embedded or scattered into zeros.
Var without_zeros(const Labelled& sparse, const Labelled& other, const Labelled& result) {
  const VarSpan x = operands_of(sparse.value);
  if (const auto* embed = made_by<Embed>(sparse.value); embed != nullptr && is_small_part(x[0], sparse.value)) {
    const Var part = contracted({x[0], sparse.labels}, sliced(other, embed->region, sparse.labels), result.labels);
    const Shape& shape = result.value.shape();
    const Region region = region_for(shape, result.labels, embed->region, sparse.labels);
    return region.covers(shape) ? part : emit(Embed{region, shape}, {part});
  }
  const auto* scatter = made_by<Scatter>(sparse.value);
  if (scatter == nullptr || !scatter->adds || uniform_value(x[0]) != 0 || !is_small_part(x[1], sparse.value)) return {};
  const Picks picks(sparse.labels, part_of(x, 2));
  const Vars positions = picks.positions_for(result.labels);
  Var rows = contracted({x[1], picks.in_place_of(sparse.labels)}, picks.from(other), picks.in_place_of(result.labels));
  if (positions.empty()) return rows;
  const Labels order = picks.indexed_first(result.labels);
  const Var nothing = zeros_of({rows.dtype(), extents_with(order, result)});
  return permuted(emit(Scatter{true}, joined(Vars{nothing, rows}, positions)), axes_with(result.labels, order));
}

class Narrowing {
 public:
  Narrowing(const SortedGraph& graph, const RewriteContext& context) : context_(context), users_(graph.count_users()) {}

  Vars remade(const NodePtr& node, Vars operands) {
    Vars outputs = remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const auto apply = [&](std::string_view rule, const auto& change) {
      const Var changed = context_.allows(rule) ? change(outputs[0]) : Var();
      if (is_set(changed) && !changed.is(outputs[0]) && context_.accepts(rule, outputs[0], changed))
        outputs[0] = changed;
    };
    const Op& op = *node->op;
    if (op.is<Contract>()) apply("skip-zeros", skip_zeros);
    if (op.is<Transpose>()) apply("transpose-product", [&](const Var& view) { return transposed(view, most_levels); });
    if (op.is<Window, Gather>())
      apply("narrow-product", [&](const Var& part) { return narrowed_part(part, most_levels); });

    if (outputs.size() != 1) return outputs;
    const Var& value = outputs[0];
    const bool passes_on = op_of(value).traits().elementwise || made_by<Transpose>(value) != nullptr;
    const auto holds = [&](const Var& operand) { return holds_product_[operand]; };
    holds_product_[value] = users_[*node] == 1 && (made_by<Contract>(value) != nullptr ||
                                                   (passes_on && std::ranges::any_of(operands_of(value), holds)));
    return outputs;
  }

 private:
  static Var skip_zeros(const Var& value) {
    const std::optional<Product> product = as_product(value);
    if (!product) return {};
    const Var lean = without_zeros(product->left, product->right, {value, product->result});
    return is_set(lean) ? lean : without_zeros(product->right, product->left, {value, product->result});
  }

  // The view, taken of each operand of the elementwise op under it, and passed on by `deeper`.
  static Var through_elementwise(const Var& view, FunctionRef<Var(const Var&)> deeper) {
    Vars operands;
    for (const Var& operand : operands_of(operands_of(view)[0])) {
      const Full* number = made_by<Full>(operand);
      operands.push_back(number != nullptr ? full(number->value, {number->dtype, view.shape()})
                                           : deeper(same_op(view, with_item(operands_of(view), 0, operand))));
    }
    return same_op(operands_of(view)[0], operands);
  }

  Var in_place_of(const Var& view, const Var& value) {
    holds_product_[value] = holds_product_[operands_of(view)[0]];
    return value;
  }

  // A GEMM can write its result transposed, epilogue and all.
  Var transposed(const Var& view, int levels) {
    const Var& whole = operands_of(view)[0];
    if (!holds_product_[whole] || levels == 0) return view;
    if (const std::optional<Product> product = made_by<Contract>(whole) != nullptr ? as_product(view) : std::nullopt)
      return contracted(product->left, product->right, product->result);
    const auto turns_freely = [&](const Var& x) {
      return holds_product_[x] || made_by<Full>(x) != nullptr || made_by<Broadcast>(x) != nullptr;
    };
    if (view.rank() != 2 || !op_of(whole).traits().elementwise ||
        !std::ranges::all_of(operands_of(whole), turns_freely))
      return view;
    return through_elementwise(view,
                               [&](const Var& inner) { return in_place_of(inner, transposed(inner, levels - 1)); });
  }

  Var narrowed_part(const Var& part, int levels) {
    const auto* window = made_by<Window>(part);
    if (levels == 0 || (window == nullptr && made_by<Gather>(part) == nullptr)) return part;
    const Var& whole = operands_of(part)[0];
    const bool is_less =
        window != nullptr ? product_of(part.shape()) != product_of(whole.shape()) : is_small_part(part, whole);
    if (!holds_product_[whole] || !is_less) {
      if (levels == most_levels)
        decline_for("narrow-product",
                    is_less ? "it is not part of a product, or that product has other users" : "the part is too large");
      return part;
    }
    const auto deeper = [&](const Var& inner) { return narrowed_part(inner, levels - 1); };
    if (op_of(whole).traits().elementwise) return through_elementwise(part, deeper);
    if (made_by<Transpose>(whole) != nullptr && op_of(operands_of(whole)[0]).traits().elementwise) {
      const Var turned = through_elementwise(whole, [&](const Var& view) { return in_place_of(view, view); });
      holds_product_[turned] = true;
      return deeper(same_op(part, with_item(operands_of(part), 0, turned)));
    }
    const std::optional<Product> product = as_product(whole);
    if (!product || made_by<Contract>(before_transposes({whole, product->result}).value) == nullptr) return part;

    const Labels& all = product->result;
    const auto narrow = [&](const Labelled& x) {
      const Labelled taken =
          window != nullptr ? sliced(x, window->region, all) : Picks(all, part_of(operands_of(part), 1)).from(x);
      return Labelled{taken.value.is(x.value) ? x.value : deeper(taken.value), taken.labels};
    };
    const Labelled left = narrow(product->left);
    return contracted(left, narrow(product->right),
                      window != nullptr ? all : Picks(all, part_of(operands_of(part), 1)).in_place_of(all));
  }

  const RewriteContext& context_;
  ValueMap<int> users_;
  ValueMap<bool> holds_product_;  // It has one user, and is a contraction or elementwise work on such a value.
};

}  // namespace

const Rewrites& narrowing_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("narrow-product", Accuracy::rounding,
                "a slice or a small gather of a product with no other user moves to its operands"),
      described("skip-zeros", Accuracy::rounding,
                "a contraction with a small part embedded in zeros takes only that part"),
      described("transpose-product", Accuracy::rounding,
                "a transpose of a product with no other user moves into the product"),
  };
  return rules;
}

Vars narrow_products(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  if (!graph.uses<Contract>()) return outputs;
  Narrowing narrowing(graph, context);
  return graph.rebuilt([&](const NodePtr& node, Vars operands) { return narrowing.remade(node, std::move(operands)); });
}

}  // namespace tenon
