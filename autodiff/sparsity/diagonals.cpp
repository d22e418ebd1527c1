#include "autodiff/sparsity/diagonals.hpp"

#include <numeric>

#include "autodiff/sparsity/bands.hpp"
#include "autodiff/sparsity/propagation.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::sparsity {
namespace {

// Each diagonal has its own copy of the linear graph, where products share one. These bound the time to compile.
constexpr std::size_t most_diagonals = 32, most_nodes = 4000;

struct Diagonal {
  Var coefficients;
  Sketch variables;  // An element without one has a coefficient of zero.
};
using Diagonals = std::vector<Diagonal>;

class Separation {
 public:
  explicit Separation(const DiagonalSearch& search) : search_(search), width_(search.wanted.width), sets_(width_) {}

  std::optional<Var> run() {
    const Var &seed = search_.linear.parameters[0], &result = search_.linear.results[0];
    is_linear_ = dependents({result}, {seed});
    const Nodes order =
        topological_order({result}, [&](const Var& value) { return !is_linear_[value] || value.is(seed); });
    if (!is_known(seed.shape()) || order.size() > most_nodes || !std::ranges::all_of(order, is_plain))
      return std::nullopt;
    sketch_other_operands(order);
    for (const NodePtr& node : order) spare_work_ += static_cast<double>(search_.products) * work_of(*node);

    std::vector<SetId> variables(width_);
    std::iota(variables.begin(), variables.end(), Sets::only(0));
    diagonals_[seed] = {{full(1.0, type_of(seed), Typing::strong), Sketch(std::move(variables))}};
    for (const NodePtr& node : order)
      if (!visit(*node)) return std::nullopt;
    return entries_in(diagonals_[result]);
  }

 private:
  static bool is_plain(const NodePtr& node) {
    const Type& type = node->types[0];
    return node->types.size() == 1 && is_float(type.dtype) && is_known(type.shape) && !node->op->traits().opaque &&
           !holds_bodies(node);
  }
  static double work_of(const Node& node) { return node.op->traits().view ? 0 : element_count(node.types[0].shape); }

  void sketch_other_operands(const Nodes& order) {
    Vars others;
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands)
        is_linear_[operand] ? void(++users_[operand]) : others.push_back(operand);
    const Body body{{}, search_.for_any_point(others)};
    Propagation propagation(body, 0, sets_);
    propagation.prepare({});
    Sketches sketches;
    propagation.run(sketches);
    sketches_.set(others, sketches);
  }

  bool visit(const Node& node) {
    const SketchRule rule = rule_for(node, sets_);
    const std::size_t count = sketched_count(node.types[0].shape);
    Diagonals& made = diagonals_[node];
    std::size_t most_in_an_operand = 0;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!is_linear_[node.operands[i]]) continue;
      for (const Diagonal& diagonal : diagonals_[node.operands[i]])
        if (!add(applied(node, rule, i, diagonal), count, made)) return false;
      most_in_an_operand = std::max(most_in_an_operand, diagonals_[node.operands[i]].size());
      // A sum only passes diagonals on, and the zeros in other elementwise work are dropped.
      if (!node.op->traits().elementwise)
        spare_work_ -= static_cast<double>(diagonals_[node.operands[i]].size()) * work_of(node);
      if (--users_[node.operands[i]] == 0) diagonals_[node.operands[i]].clear();
    }
    if (node.op->traits().elementwise) spare_work_ -= static_cast<double>(most_in_an_operand) * work_of(node);
    return spare_work_ >= 0;
  }

  // With zeros for the other linear operands.
  Diagonal applied(const Node& node, const SketchRule& rule, std::size_t operand, const Diagonal& diagonal) {
    if (is_function(*node.op, Fn::add)) return diagonal;
    Vars values = to_vars(node.operands);
    Sketches sketches = sketches_[node.operands];
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!is_linear_[values[i]]) continue;
      values[i] = i == operand ? diagonal.coefficients : full(0.0, type_of(values[i]), Typing::strong);
      sketches[i] = i == operand ? diagonal.variables : Sketch(zero);
    }
    Diagonal made{output_of(remake_node(node, values)), Sketch()};
    rule(sketches, {&made.variables, 1});
    made.variables.forget_constant();
    return made;
  }

  // It joins the first diagonal that it agrees with, wherever both have a variable.
  bool add(Diagonal diagonal, std::size_t count, Diagonals& all) {
    if (!diagonal.variables.varies()) return true;
    const Sketch::Reader own = diagonal.variables.read(sets_);
    for (std::size_t i = 0; i < count; ++i)
      if (own[i] >= Sets::only(width_)) return false;
    for (Diagonal& other : all) {
      const Sketch::Reader others = other.variables.read(sets_);
      std::size_t i = 0;
      while (i < count && (own[i] <= fixed || others[i] <= fixed || own[i] == others[i])) ++i;
      if (i < count) continue;
      other = {other.coefficients + diagonal.coefficients,
               Sketch::sum(other.variables, diagonal.variables, count, sets_)};
      return true;
    }
    all.push_back(std::move(diagonal));
    return all.size() <= most_diagonals;
  }

  // Each must lie on exactly one diagonal. Only the diagonals that are read are computed.
  std::optional<Var> entries_in(const Diagonals& diagonals) {
    const Pattern& wanted = search_.wanted;
    std::vector<Sketch::Reader> variables;
    Vars coefficients;
    for (const Diagonal& diagonal : diagonals) {
      variables.push_back(diagonal.variables.read(sets_));
      coefficients.push_back(diagonal.coefficients);
    }
    std::vector<Place> places;
    for (Index own_row = 0; own_row < wanted.height(); ++own_row)
      for (Index column : wanted[own_row]) {
        Index row = own_row;
        if (search_.is_symmetric && row < column) std::swap(row, column);
        const auto holds_it = [&](const Sketch::Reader& reader) { return reader[row] == Sets::only(column); };
        if (std::ranges::count_if(variables, holds_it) != 1) return std::nullopt;
        const auto which = static_cast<std::size_t>(std::ranges::find_if(variables, holds_it) - variables.begin());
        places.push_back({which, row});
      }
    return entries_at(coefficients, places, wanted.length(wanted.height() / 2));
  }

  const DiagonalSearch& search_;
  std::size_t width_;
  Sets sets_;
  ValueMap<int> users_;  // Those still to be visited.
  ValueMap<bool> is_linear_;
  ValueMap<Sketch> sketches_;  // Of the operands that are not linear.
  ValueMap<Diagonals> diagonals_;
  double spare_work_ = 0;  // That of the products, less that of the diagonals so far, in elements.
};

}  // namespace

std::optional<Var> entries_from_diagonals(const DiagonalSearch& search) { return Separation(search).run(); }

}  // namespace tenon::sparsity
