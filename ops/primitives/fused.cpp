#include "ops/primitives/fused.hpp"

#include "core/strides.hpp"
#include "graph/evaluator.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

template <class FusedOp>
Meanings meanings_of(const Shape& named_axes) {
  Meanings meanings;
  for (std::size_t axis = 0; axis < named_axes.size(); ++axis)
    meanings.emplace(FusedOp::name_of_axis(axis), named_axes[axis]);
  return meanings;
}

Types result_types(const Body& body, const Meanings& meanings) {
  Types types = types_of(body.results);
  for (Type& type : types)
    for (Dim& dim : type.shape) dim = with_meanings(dim, meanings);
  return types;
}

// Fused bodies nest, so other names may be left.
Body with_own_meanings(const Body& body, const Meanings& meanings) {
  return with_extents(body, [&](const Dim& dim) { return with_meanings(dim, meanings); });
}

bool all_named_or_within(const Shape& shape, std::int64_t least) {
  const auto fits = [&](const Dim& dim) {
    return all_within(std::array{dim.known().value_or(least)}, least, max_elements);
  };
  return std::ranges::all_of(shape, fits);
}

Meanings meanings_in_block(const Shape& block, const Dim& window_length) {
  Meanings meanings = meanings_of<FusedBlocks>(block);
  meanings.emplace(FusedBlocks::name_of_window(), window_length);
  return meanings;
}

}  // namespace

void Fused::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body, x);
}

Types FusedSums::infer(const Vars&) const {
  Types types = types_of(body.results);
  for (Type& sum : std::span(types).last(static_cast<std::size_t>(sums))) at(sum.shape, axis) = width;
  return types;
}

void FusedSums::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, spelled_out(), x);
}

void FusedSums::check(const Form& form) const {
  form.takes(body);
  form.require(sums >= 1 && std::cmp_less_equal(sums, body.results.size()), "a result for each sum");
  form.require(axis >= 0 && axis < std::ssize(shape()) && shape().size() < max_rank - 1 && width >= 1,
               "an axis and a width");
  for (const Var& sum : std::span(body.results).last(static_cast<std::size_t>(sums)))
    form.require(is_float(sum.dtype()) && sum.shape() == shape(), "sums of floats, all of one shape");
}

Body FusedSums::spelled_out() const {
  const Dim folds = floor_quotient(at(shape(), axis) + (width - 1), width);
  Shape split = with_item(shape(), axis, width);
  split.insert(split.begin() + axis, folds);
  const Embed padding{Region::whole(shape()), with_item(shape(), axis, folds * width)};
  Body plain = body;
  for (Var& sum : std::span(plain.results).last(static_cast<std::size_t>(sums)))
    sum =
        reshaped(reduced(Combine::sum, reshaped(emit(padding, {sum}), split), {axis}), with_item(shape(), axis, width));
  return plain;
}

Body FusedRows::body_for(const Shape& block) const { return with_own_meanings(body, meanings_of<FusedRows>(block)); }

Types FusedRows::infer(const Vars&) const { return result_types(body, meanings_of<FusedRows>(extents)); }

void FusedRows::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body_for_all_rows(), x);
}

void FusedRows::check(const Form& form) const {
  form.require(all_named_or_within(extents, 0), "extents");
  form.takes(body_for_all_rows());
}

bool Fused::unroll(Unrolling& given) const { return given.define_as(body); }
bool FusedRows::unroll(Unrolling& given) const { return given.define_as(body_for_all_rows()); }
bool FusedLanes::unroll(Unrolling& given) const { return given.define_as(body_for_all_lanes()); }

Body FusedLanes::body_for_all_lanes() const { return with_own_meanings(body, meanings_of<FusedLanes>(lanes)); }
Body FusedLanes::body_for_one_lane() const {
  return with_meanings(body, meanings_of<FusedLanes>(Shape(lanes.size(), 1)));
}

Types FusedLanes::infer(const Vars&) const { return result_types(body, meanings_of<FusedLanes>(lanes)); }

void FusedLanes::check(const Form& form) const {
  form.require(!lanes.empty() && lanes.size() <= max_rank && all_named_or_within(lanes, 1), "lanes");
  form.takes(body_for_all_lanes());
}

void FusedLanes::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, body_for_all_lanes(), x);
}

Body FusedBlocks::body_for(const Shape& block, const Dim& window_length) const {
  return with_own_meanings(body, meanings_in_block(block, window_length));
}

Body FusedBlocks::as_one_block() const {
  const Body whole = body_for(extents, window);
  Body sliced = whole;
  const auto count = static_cast<std::size_t>(totals);
  Vars first_slices;
  for (Var& total : std::span(sliced.parameters).last(count)) {
    const Shape shape = total.shape();
    total = placeholder({total.dtype(), joined(Shape{slices}, shape)});
    first_slices.push_back(reshaped(narrowed(total, 0, 0, 1), shape));
  }
  sliced.results = substitute(whole.results, part_of(whole.parameters, whole.parameters.size() - count), first_slices);
  for (std::size_t i = 0; i < count; ++i) {
    Var& total = std::span(sliced.results).last(count)[i];
    total = reshaped(total, joined(Shape{1}, total.shape()));
    if (slices > 1)
      total = emit(Concatenate{0}, {total, narrowed(std::span(sliced.parameters).last(count)[i], 0, 1, slices - 1)});
  }
  return sliced;
}

Types FusedBlocks::infer(const Vars&) const {
  Types types = result_types(body, meanings_in_block(extents, window));
  for (Type& total : std::span(types).last(static_cast<std::size_t>(totals)))
    total.shape = joined(Shape{slices}, total.shape);
  return types;
}

void FusedBlocks::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, as_one_block(), x);
}

void FusedBlocks::check(const Form& form) const {
  form.require(extents.size() <= max_rank && all_named_or_within(joined(extents, {window}), 0), "extents");
  form.require(lengths.size() == extents.size() && all_within(lengths, 1, max_elements), "a length for each extent");
  form.require(totals >= 0 && std::cmp_less_equal(totals, std::min(body.parameters.size(), body.results.size())),
               "a parameter and a result for each total");
  form.require(slices >= 1, "a slice");
  form.takes(as_one_block());
}

Var FusedScatter::spelled_out(const Vars& x) {
  const Var rows = emit(Gather{}, {x[1], x[3]});
  const Var weights = reshaped(x[2], with_item(Shape(rows.shape().size(), 1), 0, x[2].dim(0)));
  return emit(Scatter{true}, {x[0], rows * weights, x[4]});
}

void FusedScatter::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) {
  Vars parameters;
  for (const Tensor& operand : x) parameters.push_back(placeholder({operand.dtype(), operand.shape()}));
  evaluator.evaluate_into(y, {parameters, {spelled_out(parameters)}}, x);
}

void FusedScatter::check(const Form& form) {
  form.operands(5);
  form.floats();
  const Vars& x = form.x;
  form.require(x[0].rank() > 0 && x[1].rank() > 0 && x[1].dtype() == x[0].dtype(), "a base and a table of one dtype");
  const Shape& count = x[2].shape();
  form.require(count.size() == 1 && x[2].dtype() == x[0].dtype() && type_of(x[3]) == Type{i64, count} &&
                   type_of(x[4]) == Type{i64, count},
               "a weight, a source and a target for each row");
}

double FusedScatter::flops(const Node& node) {
  return 2 * element_count(with_item(node.types[0].shape, 0, node.operands[2].dim(0)));
}

Vars unfused(const Vars& outputs, const Vars& from, const Vars& to) {
  return rebuild(outputs, from, to, [](const NodePtr& node, Vars operands) {
    if (!holds_bodies(node) && !node->op->is<FusedScatter>()) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    if (node->op->is<FusedScatter>()) return Vars{FusedScatter::spelled_out(operands)};
    const auto in_place = [&](const Body& body) { return unfused(body.results, body.parameters, operands); };
    if (const auto* fused = node->op->as<Fused>()) return in_place(fused->body);
    if (const auto* fused = node->op->as<FusedSums>()) return in_place(fused->spelled_out());
    if (const auto* fused = node->op->as<FusedRows>()) return in_place(fused->body_for_all_rows());
    if (const auto* fused = node->op->as<FusedLanes>()) return in_place(fused->body_for_all_lanes());
    if (const auto* fused = node->op->as<FusedBlocks>()) return in_place(fused->as_one_block());
    const OpPtr op =
        with_bodies(node->op, [](const Body& body) { return Body{body.parameters, unfused(body.results)}; });
    return outputs_of(make_node(op, std::move(operands), Typing::strong));
  });
}

}  // namespace tenon
