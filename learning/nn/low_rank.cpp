#include "learning/nn/low_rank.hpp"

#include "graph/traverse.hpp"
#include "ops/draws.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::nn {
namespace {

// With one axis multiplied by a matrix of [new extent, old extent].
Var mixed(const Var& x, int axis, const Var& matrix) {
  const Labels labels = axis_range(0, x.rank());
  return contracted({x, labels}, {matrix, {x.rank(), axis}}, with_item(labels, axis, x.rank()));
}

// The same on each group of an image's channels, with matrices of [groups, new channels, old channels].
Var mixed_in_groups(const Var& image, const Var& matrices) {
  const Dim groups = matrices.dim(0);
  if (groups == 1) return mixed(image, 1, reshaped(matrices, part_of(matrices.shape(), 1)));
  const Var grouped = reshaped(image, {image.dim(0), groups, matrices.dim(2), image.dim(2), image.dim(3)});
  const Var product = contracted({grouped, {0, 1, 2, 3, 4}}, {matrices, {1, 5, 2}}, {0, 1, 5, 3, 4});
  return reshaped(product, with_item(image.shape(), 1, groups * matrices.dim(1)));
}

// The change in a view of the changed value, if that is of low rank too.
std::optional<LowRank> seen_through(const Op& view, LowRank change) {
  auto& [down, up, axis, name] = change;
  const Dim rank = up.dim(1);
  if (const auto* transpose = view.as<Transpose>()) {
    down = permuted(down, transpose->order);
    axis = position_in(transpose->order, axis);
  } else if (const auto* window = view.as<Window>()) {
    const auto& [starts, lengths, steps] = window->region;
    up = emit(Window{Region{{at(starts, axis), 0}, {at(lengths, axis), rank}, {at(steps, axis), 1}}}, {up});
    down = emit(Window{Region{with_item(starts, axis, 0), with_item(lengths, axis, rank), with_item(steps, axis, 1)}},
                {down});
  } else if (const auto* reshape = view.as<Reshape>();
             reshape != nullptr && axis == 0 && !reshape->shape.empty() && reshape->shape[0] == up.dim(0)) {
    down = reshaped(down, with_item(reshape->shape, 0, rank));
  } else if (const auto* cast = view.as<Cast>(); cast != nullptr && is_float(cast->dtype)) {
    down = as_dtype(down, cast->dtype), up = as_dtype(up, cast->dtype);
  } else if (view.is<StopGradient>()) {
    down = emit(StopGradient{}, {down}), up = emit(StopGradient{}, {up});
  } else {
    return std::nullopt;
  }
  return change;
}

// What adapters have brought into a closed body: their variables, and the keys of their draws.
Vars outer_values_in(const Vars& results) {
  Vars outer;
  ValueMap<bool> listed;
  topological_order(results, [&](const Var& value) {
    if (made_by<Shared>(value) == nullptr && !is_draw_key(value)) return false;
    if (!std::exchange(listed[value], true)) outer.push_back(value);
    return true;
  });
  return outer;
}

// Rebuilds one graph or body.
class Adapting {
 public:
  Adapting(const LowRankChanges& changes, FunctionRef<Var(const Var&)> thin_out) : thin_out_(thin_out) {
    for (const auto& [value, change] : changes) changes_[value] = change;
  }

  Vars operator()(const Vars& outputs) {
    Vars results = SortedGraph(outputs).rebuilt([&](const NodePtr& node, Vars operands) {
      const auto is_changed = [&](const Var& operand) { return changes_[operand].has_value(); };
      if (std::ranges::none_of(operands, is_changed)) return remake_if_changed(node, std::move(operands));
      const Site site(node->origin);
      return adapted(node, operands);
    });
    for (const Var& result : results) require_unchanged(result, "a result");
    return results;
  }

 private:
  void require_unchanged(const Var& value, std::string_view use) {
    if (const std::optional<LowRank>& change = changes_[value])
      fail<GraphError>("LoRA adapts products, convolutions and look-ups, but \"{}\" is used as {}", change->weight_name,
                       use);
  }

  Vars adapted(const NodePtr& node, const Vars& x) {
    const Op& op = *node->op;
    if (const auto* loop = op.as<Loop>()) return adapted(LoopParts(*loop, x));
    if (const auto* branch = op.as<Branch>()) return adapted(*branch, x);
    Vars results = remake_if_changed(node, x);
    if (const std::optional<LowRank>& change = changes_[x[0]]) {
      changes_[results[0]] = seen_through(op, *change);
      if (changes_[results[0]]) return results;
    }
    const Var term = added_term(op, x);
    if (!is_set(term))
      for (const Var& operand : x) require_unchanged(operand, fmt::format("an operand of {}", op.name()));
    return {results[0] + term};
  }

  // What the op's result gains. Empty if that cannot be had from the factors.
  Var added_term(const Op& op, const Vars& x) {
    if (x.size() != 2) return {};
    const std::optional<LowRank> first = changes_[x[0]], second = changes_[x[1]];
    if (const auto* product = op.as<Contract>()) {
      if (first && !second) return product_term({x[1], product->right}, *first, product->left, product->result);
      if (second && !first) return product_term({x[0], product->left}, *second, product->right, product->result);
    }
    if (const auto* convolve = op.as<Convolve>()) {
      if (convolve->result == ConvResult::response && second && !first) return filter_term(*convolve, x[0], *second);
      if (convolve->result == ConvResult::image && first && !second) return filter_term(*convolve, x[1], *first);
    }
    if (op.is<Gather>() && first) {
      if (first->axis != 0) return mixed(emit(Gather{}, {first->down, x[1]}), x[1].rank() + first->axis - 1, first->up);
      return tensordot(emit(Gather{}, {first->up, x[1]}), first->down, 1);
    }
    return {};
  }

  Var product_term(const Labelled& input, const LowRank& change, const Labels& labels, const Labels& result) const {
    const int label = at(labels, change.axis);
    if (contains(input.labels, label) && contains(result, label)) return {};
    const Var x = thin_out_(input.value);
    if (contains(result, label))
      return mixed(contracted({x, input.labels}, {change.down, labels}, result), position_in(result, label), change.up);
    const Var thin = mixed(x, position_in(input.labels, label), matrix_transpose(change.up));
    return contracted({thin, input.labels}, {change.down, labels}, result);
  }

  // Of a convolution or its transpose. Every group has all of `down` as its filters, and its own rows of `up`.
  Var filter_term(const Convolve& convolve, const Var& input, const LowRank& change) const {
    if (change.axis != 0) return {};
    const Dim groups = convolve.groups, rank = change.up.dim(1);
    const Shape& of_one = change.down.shape();
    const Var filters = groups == 1 ? change.down
                                    : reshaped(broadcast_to(change.down, joined(Shape{groups}, of_one)),
                                               with_item(of_one, 0, groups * rank));
    const Var ups = reshaped(change.up, {groups, floor_quotient(change.up.dim(0), groups), rank});
    const Var x = thin_out_(input);
    return convolve.result == ConvResult::response
               ? mixed_in_groups(emit(convolve, {x, filters}), ups)
               : emit(convolve, {filters, mixed_in_groups(x, matrix_transpose(ups))});
  }

  // The results of a body whose parameters stand for these operands. They are no longer closed.
  Vars adapted_inside(const Vars& results, const Vars& parameters, const Vars& operands) {
    LowRankChanges inner;
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (const std::optional<LowRank>& change = changes_[operands[i]]) inner.emplace_back(parameters[i], *change);
    return Adapting(inner, thin_out_)(results);
  }

  Vars adapted(LoopParts loop) {
    for (const LoopParts::Link& link : joined(loop.carries, loop.sequences))
      require_unchanged(link.operand, "a loop's carry or sequence");
    const Vars results = adapted_inside(loop.results(), parameters_of(loop.captured), operands_of(loop.captured));
    const Vars outer = outer_values_in(results);
    const Var step = loop.add_sequence(arange(loop.length));
    Vars inner;
    for (const Var& value : outer) {
      const Var parameter = loop.add_captured(value);
      inner.push_back(is_draw_key(value) ? hashed(parameter, step) : parameter);
    }
    loop.set_results(substitute(results, outer, inner));
    const auto [steps, carries, stacked] = loop.emit();
    return joined(joined(Vars{steps}, carries), stacked);
  }

  Vars adapted(Branch branch, const Vars& operands) {
    Vars all_results;
    for (Body& body : branch.bodies) {
      body.results = adapted_inside(body.results, body.parameters, operands);
      all_results = joined(std::move(all_results), body.results);
    }
    const Vars outer = outer_values_in(all_results);
    for (Body& body : branch.bodies) body = closed_over(body.results, joined(body.parameters, outer));
    return emit_all(std::move(branch), joined(operands, outer));
  }

  FunctionRef<Var(const Var&)> thin_out_;
  ValueMap<std::optional<LowRank>> changes_;
};

}  // namespace

Var LowRank::in_full() const { return mixed(down, axis, up); }

Vars with_changes(const Vars& outputs, const LowRankChanges& changes, FunctionRef<Var(const Var&)> thin_out) {
  return Adapting(changes, thin_out)(outputs);
}

}  // namespace tenon::nn
