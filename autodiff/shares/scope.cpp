#include "autodiff/shares/scope.hpp"

#include "autodiff/shares/rules.hpp"
#include "graph/dim_terms.hpp"
#include "ops/distributed/collectives.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::shares {
namespace {

// Collectives work on floats and i64.
Var in_wide_integers(const Var& part, FunctionRef<Var(const Var&)> exchange) {
  return is_float(part.dtype()) ? exchange(part) : as_dtype(exchange(as_dtype(part, i64)), part.dtype());
}

}  // namespace

Var Borrowed::operator()(const Var& value) {
  Var& parameter = parameter_for[value];
  if (is_set(parameter)) return parameter;
  operands.push_back(value);
  return parameter = parameters.emplace_back(placeholder(type_of(value)));
}

Scope::Scope(const Batch& shared_out, distributed::Group ranks)
    : batch(shared_out), group(std::move(ranks)), layouts(batch) {}

Scope::Scope(Borrowed& borrowed, bool is_local) : Scope(borrowed.outer.batch, borrowed.outer.group) {
  borrowed_ = &borrowed;
  is_local_ = is_local;
}

Vars Scope::rewritten(const Vars& values) {
  const Nodes nodes = topological_order(values);
  is_result_.fill(values, true);
  for (const NodePtr& node : nodes) {
    if (borrowed_ != nullptr || !node->op->is<Input>()) continue;
    const Site site(node->origin);
    layouts.expect(output_of(node), {.passes = 1});
  }
  layouts.infer(nodes);
  for (const NodePtr& node : nodes) {
    const Site site(node->origin, node->operands);
    if (node->op->is<Collective, Replicated>())
      refuse("the graph must be written for one process, without collectives");
    const bool may_move = node->operands.empty() ? !node->op->is<Full>()
                                                 : !node->op->is<StopGradient>() &&
                                                       std::ranges::any_of(moves_[node->operands], std::identity());
    for (const Var& output : outputs_of(node)) moves_[output] = may_move && is_float(output.dtype());
    shares_.set(*node, batch.is_in(*node) ? on_share(node, *this) : remake_if_changed(node, shares_[node->operands]));
  }
  for (const Var& value : values) {
    const Site site(node_of(value)->origin, operands_of(value));
    if (layout(value).is_padded()) refuse_mixing();
  }
  return shares_[values];
}

// The mark goes beneath views, so that a weight has one however it is used, and its gradient is summed once.
Var Scope::entering(const Var& value) {
  if (is_local_ || layout(value).is_split() || !moves(value)) return share_of(value);
  Vars views;
  Var source = value;
  while (!is_set(marks_[source]) && !is_result_[source] && op_of(source).is<Transpose, Reshape, Broadcast>())
    source = Var(operands_of(views.emplace_back(source))[0]);
  Var& mark = marks_[source];
  if (!is_set(mark))
    mark = is_set(outer_value_[source]) ? (*borrowed_)(borrowed_->outer.entering(outer_value_[source]))
                                        : marked(share_of(source));
  for (auto view = views.rbegin(); view != views.rend(); ++view)
    marks_[*view] = output_of(remake_node(*node_of(*view), {marks_[operands_of(*view)[0]]}));
  return marks_[value];
}

Vars Scope::entering(VarSpan values) {
  Vars all;
  for (const Var& value : values) all.push_back(entering(value));
  return all;
}

Var Scope::marked(const Var& replicated) {
  return is_float(replicated.dtype()) ? replicated_on(replicated, group) : replicated;
}

Var Scope::total(const Var& part) {
  note_exchange();
  return in_wide_integers(part, [&](const Var& wide) { return total_over(wide, group); });
}

Var Scope::extreme(Combine combine, const Var& part) {
  note_exchange();
  const auto reduction = combine == Combine::max ? distributed::Reduction::max : distributed::Reduction::min;
  return in_wide_integers(emit(StopGradient{}, {part}),
                          [&](const Var& wide) { return distributed::all_reduce(wide, group, reduction); });
}

Var Scope::from_each_rank(const Var& part, int axis) {
  Region place = Region::whole(part.shape());
  at(place.starts, axis) = group.rank();
  return total(emit(Embed{place, with_item(part.shape(), axis, group.size())}, {part}));
}

void Scope::count_examples() {
  const Var sizes = from_each_rank(full(batch.extent(), {i64, {1}}), 0);
  all_examples_ = sum(sizes);
  examples_before_ = cumsum(sizes, 0, {.exclusive = true})[group.rank()];
}

Var Scope::all_examples() {
  if (borrowed_ != nullptr) return (*borrowed_)(borrowed_->outer.all_examples());
  if (!is_set(all_examples_)) count_examples();
  return all_examples_;
}

Var Scope::examples_before() {
  if (borrowed_ != nullptr) return (*borrowed_)(borrowed_->outer.examples_before());
  if (!is_set(examples_before_)) count_examples();
  return examples_before_;
}

Var Scope::agreed(const Dim& extent) {
  if (borrowed_ != nullptr) return (*borrowed_)(borrowed_->outer.agreed(extent));
  Var& checked = agreed_[str(extent)];
  if (is_set(checked)) return checked;
  const Var all = from_each_rank(full(extent, {i64, {1}}), 0), shortest = amin(all);
  const CheckIndex check{
      1, false, fmt::format(", by which the ranks differ in \"{}\" (pad each share as the whole batch),", str(extent))};
  return checked = shortest + emit(check, {amax(all) - shortest});
}

Var Scope::number(const Dim& extent) {
  if (!batch.is_in(extent)) return full(extent, {i64, {}});
  if (extent == batch.extent()) return all_examples();
  Var all_terms;
  for (const DimTerm& term : terms_in(extent)) {
    Var product = number(term.coefficient);
    for (const DimFactor& factor : term.factors) {
      const Var inner = batch.is_in(factor.operand) ? number(factor.operand) : agreed(factor.operand);
      product = product * (factor.kind == DimFactor::Kind::name       ? inner
                           : factor.kind == DimFactor::Kind::quotient ? floor_divide(inner, number(factor.divisor))
                                                                      : maximum(inner, 0));
    }
    all_terms = sum_of(all_terms, product);
  }
  return all_terms;
}

}  // namespace tenon::shares
