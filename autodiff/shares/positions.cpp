// Ops that make or take positions along the batch. As values, positions are always those in the whole batch. They
// become a share's own only as a gather or a scatter takes them.
#include "autodiff/shares/rules.hpp"
#include "ops/combine.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::shares {
namespace {

Var as_number(const Dim& extent) { return full(extent, {i64, {}}); }

// Where some positions on a split axis lie on this rank.
struct Located {
  Located(const Var& positions, const Layout& layout, Scope& scope) : pass_length(scope.batch.extent() * layout.run()) {
    within_pass = positions - scope.examples_before() * as_number(layout.run());
    if (layout.passes.value_or(1) == 1) return;
    const Var whole_length = scope.number(pass_length), pass = floor_divide(positions, maximum(whole_length, 1));
    within_pass = within_pass - pass * whole_length;
    start_of_pass = pass * as_number(pass_length);
  }

  // An IndexError for one on another rank.
  Var all_here() const {
    const CheckIndex check{pass_length, false,
                           ", a position counted from the start of this rank's share of the batch,"};
    return sum_of(start_of_pass, emit(check, {within_pass}));
  }
  Var here_or(const Dim& otherwise) const {
    return where((within_pass >= 0) & (within_pass < as_number(pass_length)), sum_of(start_of_pass, within_pass),
                 as_number(otherwise));
  }

  Dim pass_length;
  Var within_pass, start_of_pass;
};

// Whether the positions are an `arange` over the split axis of `table`, so that each example's are its own.
bool counts_along(Var positions, const Var& table, Scope& scope) {
  const Layout& layout = scope.layout(table);
  const Dim& extent = table.dim(layout.axis);
  for (;; positions = Var(operands_of(positions)[0])) {
    positions = under_views(positions);
    if (const auto* check = made_by<CheckIndex>(positions); check == nullptr || check->extent != extent) break;
  }
  return made_by<Iota>(positions) != nullptr && positions.dim(0) == extent &&
         !differ_in_runs(scope.layout(positions), layout);
}

// For split positions. An `arange` as it was written counts the share, and later rewrites can still recognise it.
Var own_positions(const Var& positions, const Var& table, Scope& scope) {
  if (counts_along(positions, table, scope)) return positions;
  return Located(scope.share_of(positions), scope.layout(table), scope).all_here();
}

// Replicated positions may be any rank's. Those of the others go to a spare row, after the share's own.
Var with_spare_row(const Var& x, int axis) {
  return emit(Concatenate{axis}, {x, zeros_of({x.dtype(), with_item(x.shape(), axis, 1)})});
}

Vars here_or_spare(Vars positions, const Var& table, const Layout& layout, Scope& scope) {
  Var& along_batch = at(positions, layout.axis);
  along_batch = Located(along_batch, layout, scope).here_or(table.dim(layout.axis));
  return positions;
}

Var read_from_any_rank(const Var& table, const Layout& layout, const Vars& positions, Scope& scope) {
  const Vars operands =
      joined(Vars{with_spare_row(table, layout.axis)}, here_or_spare(positions, table, layout, scope));
  return scope.total(emit(Gather{}, operands));
}

Var written_on_any_rank(const OpPtr& scatter, const Vars& x, const Layout& layout, Scope& scope) {
  const Vars operands =
      joined(Vars{with_spare_row(x[0], layout.axis), x[1]}, here_or_spare(part_of(x, 2), x[0], layout, scope));
  return narrowed(output_of(make_node(scatter, operands)), layout.axis, 0, x[0].dim(layout.axis));
}

Var checked_in_whole(const Var& positions, const Dim& extent, Scope& scope) {
  const Var is_outside = (positions < 0) | (positions >= scope.number(extent));
  const CheckIndex check{1, false, ", which says that an index is outside the whole batch,"};
  return positions + emit(check, {as_dtype(is_outside, i64)});
}

// Each rank's writes go to zeros, or to the base if they may meet it many times.
Var scattered_to_replicated(const Node& node, Scope& scope) {
  const Meeting meeting = meeting_of(*node.op);
  if (!meeting) refuse("several ranks would overwrite one value; add_at, max_at and min_at can run");
  const Var base = scope.share_of(node.operands[0]), values = scope.share_of(node.operands[1]);
  const Vars positions = scope.entering(node.operands.subspan(2));
  const auto total = [&](const Var& terms) {
    return scope.total(emit(Scatter{true}, joined(Vars{zeros_of(type_of(base)), terms}, positions)));
  };
  if (*meeting == Combine::sum)
    return combined(base.dtype() == boolean ? Combine::max : Combine::sum, base, total(values));
  Var peak = scope.extreme(*meeting, output_of(remake_node(node, joined(Vars{base, values}, positions))));
  if (!scope.moves(node.operands[0]) && !scope.moves(node.operands[1])) return peak;
  const auto at_places = [&](const Var& like_base) { return emit(Gather{}, joined(Vars{like_base}, positions)); };
  return with_slope_of_ties(peak, [&](Term term, const Var& like_peak) {
    return where(gate(base == peak), term(base, like_peak), 0) +
           total(where(gate(values == at_places(peak)), term(values, at_places(like_peak)), 0));
  });
}

}  // namespace

Var whole_positions(const Layout& layout, Scope& scope) {
  if (!is_nonnegative(layout.padding)) refuse_mixing();
  const Dim length = scope.batch.extent() * layout.per_example, passes = layout.passes.value_or(1);
  const Dim pass_length = scope.batch.extent() * layout.run();
  Var positions = emit(Iota{pass_length}) + scope.examples_before() * as_number(layout.run());
  if (passes != 1)
    positions = reshaped(reshaped(emit(Iota{passes}), {passes, 1}) * scope.number(pass_length) + positions, {length});
  if (!layout.is_padded()) return positions;
  return emit(Concatenate{0}, {positions, emit(Iota{layout.padding}) + scope.number(length)});
}

Var check_index_on_share(const Node& node, Scope& scope) {
  const CheckIndex& check = *node.op->as<CheckIndex>();
  const Var &given = scope.share_of(node.operands[0]), source = under_views(node.operands[0]);
  if (made_by<Iota>(source) != nullptr && source.dim(0) == check.extent) return given;
  return checked_in_whole(check.wraps ? where(given < 0, given + scope.number(check.extent), given) : given,
                          check.extent, scope);
}

Var gather_on_share(const NodePtr& node, Scope& scope) {
  const Var& table = node->operands[0];
  const Vars positions = part_of(node->operands, 1);
  const Layout& layout = scope.layout(table);
  const bool indexes_batch = layout.is_split() && layout.axis < std::ssize(positions);
  require_alike(scope, joined(indexes_batch ? positions : to_vars(node->operands), {output_of(node)}));
  Vars x = scope.entering(node->operands);
  if (!indexes_batch) return as_local_work(*node, scope);
  if (!scope.layout(positions[0]).is_split()) return read_from_any_rank(x[0], layout, part_of(x, 1), scope);
  at(x, 1 + layout.axis) = own_positions(at(positions, layout.axis), table, scope);
  return output_of(remake_node(*node, x));
}

Var scatter_on_share(const NodePtr& node, Scope& scope) {
  const Var result = output_of(node);
  const Vars writes = part_of(node->operands, 1), positions = part_of(writes, 1);
  const Layout& layout = scope.layout(result);
  require_alike(scope, writes);
  require_alike(scope, {node->operands[0], result});
  if (!layout.is_split()) return scattered_to_replicated(*node, scope);
  if (layout.axis >= std::ssize(positions)) {
    require_alike(scope, {writes[0], result});
    return as_local_work(*node, scope);
  }
  Vars x = scope.entering(node->operands);
  if (!scope.layout(positions[0]).is_split()) return written_on_any_rank(node->op, x, layout, scope);
  at(x, 2 + layout.axis) = own_positions(at(positions, layout.axis), result, scope);
  return output_of(remake_node(*node, x));
}

// Along the split axis a region is whole passes over the batch, or else a fixed number of rows, as in x[0].
Var region_on_share(const NodePtr& node, Scope& scope) {
  const bool reads = node->op->is<Window>();
  Region region = reads ? node->op->as<Window>()->region : node->op->as<Embed>()->region;
  const Var whole = reads ? node->operands[0] : output_of(node), part = reads ? output_of(node) : node->operands[0];
  const Layout& layout = scope.layout(whole);
  const int axis = layout.axis;
  if (!layout.is_split() || scope.batch.is_in(with_item(region.starts, axis, 0)) ||
      scope.batch.is_in(with_item(region.lengths, axis, 0)))
    refuse_mixing();
  const Dim start = std::exchange(at(region.starts, axis), 0);
  const Dim length = std::exchange(at(region.lengths, axis), whole.dim(axis));
  const std::int64_t step = std::exchange(at(region.steps, axis), 1);

  if (scope.layout(part).is_split()) {
    const Dim run = (layout.passes ? layout : scope.layout(part)).run();
    const std::optional<Dim> skipped = scope.batch.multiple_in(start);
    if (step != 1 || !skipped || floor_quotient(*skipped, run) * run != *skipped) refuse_mixing();
    require_alike(scope, {whole, part});
    return as_local_work(*node, scope);
  }

  Layout in_front = layout;
  in_front.axis = 0;
  const Var rows = checked_in_whole(scope.number(start) + step * emit(Iota{length}), whole.dim(axis), scope);
  const Var x = scope.entering(node->operands[0]);
  if (reads) {
    const Var table = moved_axis(emit(Window{region}, {x}), axis, 0);
    return moved_axis(read_from_any_rank(table, in_front, {rows}, scope), 0, axis);
  }
  const Var values = moved_axis(x, axis, 0),
            base = zeros_of({x.dtype(), with_item(values.shape(), 0, whole.dim(axis))});
  const Var written = written_on_any_rank(make_op(Scatter{false}), {base, values, rows}, in_front, scope);
  return emit(Embed{region, whole.shape()}, {moved_axis(written, 0, axis)});
}

}  // namespace tenon::shares
