// Chains and networks of contractions, in the order that costs least.
//
// Products that nothing else uses are opened into one network of factors, whose labels say which axes meet. Any way of
// joining the factors two at a time gives the same value, at very different costs. For n by n matrices A and B:
//
//     (A B) v     n^3 + n^2 multiply-adds
//     A (B v)     2 n^2
//
// The best order for a set of factors is the best split of it into two sets, each in its own best order. That takes
// 3^k steps for k factors, so a larger network joins its cheapest pair again and again instead.
#include <bit>
#include <map>

#include "core/never_destroyed.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

constexpr std::size_t most_ordered_exactly = 8, most_factors = 24, most_terms = 4;
// A new order must be this much cheaper to be worth a change of rounding.
constexpr double required_gain = 0.9;

double size_of(const Var& value) { return static_cast<double>(elements_in(value)); }

// In multiply-adds.
constexpr double cost_of_a_store = 4;
double cost_of(double terms, double results) { return terms + cost_of_a_store * results; }

double cost_of_contraction(const Var& value) {
  const Contract& op = *made_by<Contract>(value);
  const auto depth = elements_with(those_not_in(op.left, op.result), {operands_of(value)[0], op.left});
  return cost_of(size_of(value) * static_cast<double>(depth), size_of(value));
}

// A product of any number of factors, summed over the labels that the result lacks.
class Network {
 public:
  Network(std::vector<Labelled> factors, Labels result) : factors_(std::move(factors)), result_(std::move(result)) {
    for (std::size_t i = 0; i < factors_.size(); ++i)
      for (const int label : factors_[i].labels) {
        uses_[label].extent = static_cast<double>(elements_with({label}, factors_[i]));
        uses_[label].factors |= Set{1} << i;
      }
    for (const int label : result_) uses_[label].factors |= Set{1} << factors_.size();
    for (std::size_t i = 0; i < factors_.size(); ++i) best_[Set{1} << i] = {};
    if (factors_.size() <= most_ordered_exactly) order_exactly();
    if (factors_.size() > most_ordered_exactly) order_greedily();
  }

  double cost() const { return best_.at(all()).cost; }
  // In elements, of the values on the way to the result.
  double largest_part() const { return largest_within(all()); }
  Var build() const {
    const Labelled whole = build(all());
    return permuted(whole.value, axes_with(result_, whole.labels));
  }

 private:
  using Set = std::uint32_t;  // Of factors; the bit after the last is the result.
  struct Use {
    double extent = 1;
    Set factors = 0;
  };
  struct Split {
    double cost = 0;
    Set left = 0;
  };

  Set all() const { return (Set{1} << factors_.size()) - 1; }
  static bool survives(const Use& use, Set set) { return (use.factors & set) != 0 && (use.factors & ~set) != 0; }

  double join_cost(Set left, Set right) const {
    double terms = 1, results = 1;
    for (const auto& [label, use] : uses_) {
      if (survives(use, left) || survives(use, right)) terms *= use.extent;
      if (survives(use, left | right)) results *= use.extent;
    }
    return cost_of(terms, results);
  }

  double largest_within(Set set) const {
    if (std::has_single_bit(set)) return 0;
    double own = set == all() ? 0 : 1;
    for (const auto& [label, use] : uses_) own *= survives(use, set) ? use.extent : 1;
    return std::max({own, largest_within(best_.at(set).left), largest_within(set ^ best_.at(set).left)});
  }

  void consider(Set left, Set right) {
    const Split split{best_.at(left).cost + best_.at(right).cost + join_cost(left, right), left};
    Split& best = best_.try_emplace(left | right, split).first->second;
    if (split.cost < best.cost) best = split;
  }

  void order_exactly() {
    for (Set set = 1; set <= all(); ++set)
      for (Set right = (set - 1) & set; right > (set ^ right); right = (right - 1) & set) consider(set ^ right, right);
  }

  void order_greedily() {
    std::vector<Set> parts;
    for (const auto& entry : best_) parts.push_back(entry.first);
    while (parts.size() > 1) {
      std::pair<std::size_t, std::size_t> pair{0, 1};
      double least = infinity;
      for (std::size_t j = 1; j < parts.size(); ++j)
        for (std::size_t i = 0; i < j; ++i)
          if (const double cost = join_cost(parts[i], parts[j]); cost < least)
            std::tie(least, pair) = std::pair(cost, std::pair(i, j));
      consider(parts[pair.first], parts[pair.second]);
      parts[pair.first] |= parts[pair.second];
      std::erase(parts, Set(parts[pair.second]));
    }
  }

  Labelled build(Set set) const {
    if (std::has_single_bit(set)) return at(factors_, std::countr_zero(set));
    const Labelled left = build(best_.at(set).left), right = build(set ^ best_.at(set).left);
    const Labels either = joined(left.labels, those_not_in(right.labels, left.labels));
    const Labels kept =
        set == all() ? result_ : those_of(either, [&](int label) { return survives(uses_.at(label), set); });
    return {contracted(left, right, kept), kept};
  }

  std::vector<Labelled> factors_;
  Labels result_;
  std::map<int, Use> uses_;
  std::map<Set, Split> best_;
};

class Ordering {
 public:
  Ordering(const SortedGraph& graph, const RewriteContext& context) : context_(context), users_(graph.count_users()) {
    // A chain too long for one network is ordered in pieces.
    ValueMap<std::size_t> length;
    for (const NodePtr& node : graph.order) {
      if (!node->op->is<Contract>()) continue;
      for (const Var& operand : node->operands) {
        if (!is_private(operand) || length[operand] + 2 >= most_factors) continue;
        is_inner_[operand] = true;
        length[*node] += length[operand];
      }
      ++length[*node];
    }
  }

  Vars remade(const NodePtr& node, Vars operands) {
    Vars outputs = remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    if (node->op->is<Contract>() && !is_inner_[*node]) outputs[0] = reordered(outputs[0]);
    users_.set(outputs, users_[outputs_of(node)]);
    return outputs;
  }

 private:
  // The factors of each term of a sum of products.
  using Terms = std::vector<std::vector<Labelled>>;
  struct Expansion {
    bool opens_shared;  // Whether to look into values that must be computed anyway.
    double saved = 0;   // What the values that have no other use would have cost.
    int next_label = 0;
    double largest = 0;  // Among those values, in elements.
    std::size_t budget = 2 * most_factors;
  };

  bool is_private(const Var& value) { return users_[value] <= 1; }

  // A contraction or an outer product, or a scaling of one. Other elementwise work is best left to fuse.
  static std::optional<Product> as_factors(const Var& value, int most_levels = 4) {
    const Labels all = axis_range(0, value.rank());
    std::optional<Product> product = as_product(value);
    if (made_by<Contract>(before_transposes({value, all}).value) != nullptr) return product;
    if (const std::optional<Scaling> scaling = product ? std::nullopt : as_scaling(value)) {
      const Var scale = scaling->divides ? 1 / scaling->scale : scaling->scale;
      product = {Labelled{scaling->inner, all}, Labelled{scale, {}}, all};
    }
    const auto is_worth_opening = [&](const Labelled& x) {
      return x.labels.size() < all.size() || hides_product(x.value, most_levels);
    };
    return product && is_worth_opening(product->left) && is_worth_opening(product->right) ? product : std::nullopt;
  }

  static bool hides_product(const Var& value, int most_levels = 4) {
    if (most_levels == 0) return false;
    if (!is_function(op_of(value), Fn::add)) return as_factors(value, most_levels - 1).has_value();
    return std::ranges::all_of(operands_of(value), [&](const Var& x) { return hides_product(x, most_levels - 1); });
  }

  Terms expand(const Labelled& x, Expansion& state, bool is_saved) {
    const Var& value = x.value;
    if (state.budget == 0 || (!is_saved && !state.opens_shared)) return {{x}};
    const auto open = [&](const Var& inner, const Labels& labels) {
      return expand({inner, labels}, state, is_saved && is_private(inner));
    };
    const VarSpan operands = operands_of(value);
    if (const auto* view = made_by<Transpose>(value))
      return open(operands[0], picked(x.labels, Transpose::inverse(view->order)));
    const std::optional<Product> product = as_factors(value);
    if (!product && !(state.opens_shared && hides_product(value))) return {{x}};
    --state.budget;
    const double saved_before = state.saved;

    Terms terms;
    if (!product) {
      terms = open(operands[0], x.labels);
      terms = joined(terms, open(operands[1], x.labels));
    } else {
      const int fresh = std::exchange(state.next_label, state.next_label + 2 * static_cast<int>(max_rank));
      const auto open_factor = [&](const Labelled& factor, const Var& operand) {
        Labels labels = factor.labels;
        for (int& label : labels)
          label = contains(product->result, label) ? at(x.labels, position_in(product->result, label)) : fresh + label;
        return expand({factor.value, labels}, state,
                      is_saved && is_private(factor.value) && (is_private(operand) || factor.labels.empty()));
      };
      const Terms left = open_factor(product->left, operands.front()),
                  right = open_factor(product->right, operands.back());
      for (const auto& a : left)
        for (const auto& b : right) terms.push_back(joined(a, b));
      if (is_saved) state.largest = std::max(state.largest, size_of(value));
      if (is_saved) state.saved += made_by<Contract>(value) != nullptr ? cost_of_contraction(value) : size_of(value);
    }
    const auto is_too_long = [](const auto& factors) { return factors.size() > most_factors; };
    if (terms.size() <= most_terms && std::ranges::none_of(terms, is_too_long)) return terms;
    state.saved = saved_before;
    return {{x}};
  }

  Var reordered(const Var& value) {
    const Labels result = axis_range(0, value.rank());
    Var best = value;
    double best_saving = 0;
    for (const bool opens_shared : {false, true}) {
      Expansion state{opens_shared, 0, value.rank()};
      const Terms terms = expand({value, result}, state, true);
      if (terms[0].size() <= 2) continue;
      std::vector<Network> networks;
      double cost = 0, largest = state.largest;
      for (const auto& factors : terms) {
        cost += networks.emplace_back(factors, result).cost();
        largest = std::max(largest, networks.back().largest_part());
      }
      if (cost >= required_gain * state.saved)
        decline_for("order-contractions", "no other order saves a tenth of the work");
      if (cost >= required_gain * state.saved || state.saved - cost <= best_saving) continue;
      if (!context_.may_hold((largest - state.largest) * static_cast<double>(tenon::size_of(value.dtype())))) {
        decline_for("order-contractions", "the quicker order needs more memory than the plan can spare");
        continue;
      }
      best_saving = state.saved - cost;
      best = Var();
      for (const Network& network : networks) best = sum_of(best, network.build());
    }
    return !best.is(value) && context_.accepts("order-contractions", value, best) ? best : value;
  }

  const RewriteContext& context_;
  ValueMap<int> users_;
  ValueMap<bool> is_inner_;  // Its only user is a contraction, which will order it along with itself.
};

}  // namespace

const Rewrites& ordering_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("order-contractions", Accuracy::rounding,
                "three or more factors are regrouped, if that saves a tenth of the work")};
  return rules;
}

Vars order_contractions(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  if (!context.allows("order-contractions") || !graph.uses<Contract>()) return outputs;
  Ordering ordering(graph, context);
  return graph.rebuilt([&](const NodePtr& node, Vars operands) { return ordering.remade(node, std::move(operands)); });
}

}  // namespace tenon
