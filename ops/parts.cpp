#include "ops/parts.hpp"

#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// So that looking again at each addition of a long chain takes linear time.
constexpr int most_nodes_searched = 96;

Shape without_ones(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

// Where an axis whose extent is not 1 goes, in a reshape that only adds and drops extents of 1.
int axis_after_reshape(int axis, const Shape& from, const Shape& to) {
  const auto kept_axes = [](const Shape& shape) {
    AxisList axes = axis_range(0, static_cast<int>(shape.size()));
    std::erase_if(axes, [&](int own) { return at(shape, own) == 1; });
    return axes;
  };
  const AxisList after = kept_axes(to);
  return at(after, position_in(kept_axes(from), axis));
}

// The axis along which positions never repeat, if they are a count or a multiple of one.
std::optional<int> counted_axis(const Var& positions, int most_levels = 12) {
  const Op& op = op_of(positions);
  const VarSpan x = operands_of(positions);
  if (op.is<Iota>()) return 0;
  const bool moves = is_function(op, Fn::add) && made_by<Full>(x[1]) != nullptr;
  const bool spreads = is_function(op, Fn::multiply) && uniform_value(x[1]).value_or(0) != 0;
  if (most_levels == 0 || !(moves || spreads || op.is<Broadcast, Reshape>())) return std::nullopt;
  const std::optional<int> axis = counted_axis(x[0], most_levels - 1);
  if (!axis || x[0].dim(*axis) == 1) return std::nullopt;
  if (!op.is<Reshape>()) return *axis + positions.rank() - x[0].rank();
  if (without_ones(x[0].shape()) != without_ones(positions.shape())) return std::nullopt;
  return axis_after_reshape(*axis, x[0].shape(), positions.shape());
}

// ---- A part, through each view of its whole ----

// With positions on at least this many leading axes.
Part spelled_out(Part part, std::size_t axes) {
  if (axes <= part.positions.size()) return part;
  const Shape before = part.places();
  const std::size_t added = axes - part.positions.size();
  const Shape places = part_of(part.values.shape(), 0, before.size() + added);
  for (Var& along_axis : part.positions)
    along_axis = expanded(reshaped(along_axis, joined(before, Shape(added, 1))), places);
  for (const int axis : axis_range(static_cast<int>(before.size()), static_cast<int>(places.size())))
    part.positions.push_back(positions_from(0, 1, places, axis));
  return part;
}

Var moved_to(const Dim& start, std::int64_t step, const Var& positions) {
  if (uniform_value(positions) == 0) return full(start, type_of(positions));
  const Var spread = step == 1 ? positions : positions * full(Dim(step), type_of(positions));
  return start == 0 ? spread : spread + full(start, type_of(positions));
}

Part embedded(Part part, const Embed& embed) {
  int axes = static_cast<int>(embed.shape.size());
  while (axes > 1 && embed.region.axis_if_whole(embed.shape, axes - 1)) --axes;
  part = spelled_out(part, static_cast<std::size_t>(axes));
  for (int axis = 0; axis < axes; ++axis)
    at(part.positions, axis) =
        moved_to(at(embed.region.starts, axis), at(embed.region.steps, axis), at(part.positions, axis));
  return part;
}

// Trailing axes that both shapes have stay as they are. Positions on the others go by way of the row-major one.
Part regrouped(Part part, Shape from, Shape to) {
  while (from.size() > part.positions.size() && to.size() > 1 && from.back() == to.back()) {
    from.pop_back();
    to.pop_back();
  }
  part = spelled_out(part, from.size());
  Vars positions(to.size(), zeros_of({i64, part.places()}));
  if (without_ones(from) == without_ones(to)) {
    for (int axis = 0; axis < std::ssize(from); ++axis)
      if (at(from, axis) != 1) at(positions, axis_after_reshape(axis, from, to)) = at(part.positions, axis);
    return {part.values, positions};
  }
  const auto number = [&](const Dim& extent) { return full(extent, type_of(positions[0])); };
  Var flat = flat_positions(from, part.positions);
  for (std::size_t axis = to.size() - 1; axis > 0; --axis) {
    positions[axis] = mod(flat, number(to[axis]));
    flat = floor_divide(flat, number(to[axis]));
  }
  return {part.values, with_item(positions, 0, flat)};
}

// A stretched axis that has positions repeats the part at each of its own.
Part stretched(Part part, const Shape& from, const Shape& to) {
  const Shape aligned = joined(Shape(to.size() - from.size(), 1), from);
  part.positions.insert(part.positions.begin(), to.size() - from.size(), zeros_of({i64, part.places()}));
  for (int axis = 0; axis < std::ssize(part.positions); ++axis) {
    if (at(aligned, axis) == at(to, axis)) continue;
    const Shape places = joined(Shape{at(to, axis)}, part.places());
    for (Var& along_axis : part.positions) along_axis = expanded(along_axis, places);
    at(part.positions, axis) = positions_from(0, 1, places, 0);
  }
  return {expanded(part.values, joined(part.places(), part_of(to, part.positions.size()))), part.positions};
}

// Of the operand of `view`, as a part of the view.
Part seen_through(const Var& view, const Part& part) {
  const Shape& from = operands_of(view)[0].shape();
  if (const auto* transpose = made_by<Transpose>(view)) return part.transposed(transpose->order);
  if (const auto* embed = made_by<Embed>(view)) return embedded(part, *embed);
  return made_by<Reshape>(view) != nullptr ? regrouped(part, from, view.shape()) : stretched(part, from, view.shape());
}

// ---- Finding parts ----

// A part, and the views that lead from it to the value that was searched, innermost last.
struct Found {
  Part part;
  Vars views;
};

// It makes no nodes, since most searches fail.
class Search {
 public:
  static std::vector<Found> in(const Var& value) {
    Search search;
    return search.collect(value) ? std::move(search.found_) : std::vector<Found>();
  }

 private:
  bool collect(const Var& value) {
    const Op& op = op_of(value);
    const VarSpan x = operands_of(value);
    if (--budget_ < 0 || value.rank() == 0) return false;
    if (is_function(op, Fn::add)) return collect(x[0]) && collect(x[1]);
    if (const auto* scatter = op.as<Scatter>()) {
      if (!scatter->adds || (uniform_value(x[0]) != 0 && !collect(x[0]))) return false;
      found_.push_back({Part::written_by(x), views_});
      return true;
    }
    if (!op.is<Embed, Transpose, Reshape, Broadcast>()) return false;
    views_.push_back(value);
    const bool is_sparse = op.is<Embed>() ? collect_block(x[0]) : collect(x[0]);
    views_.pop_back();
    return is_sparse;
  }

  // A block is a part, unless it is mostly zeros itself.
  bool collect_block(const Var& block) {
    const std::size_t known = found_.size();
    const auto is_lesser = [&](const Found& inner) {
      return element_count(inner.part.values.shape()) < element_count(block.shape());
    };
    if (collect(block) && std::ranges::all_of(std::span(found_).subspan(known), is_lesser)) return true;
    found_.resize(known);
    found_.push_back({Part{block}, views_});
    return true;
  }

  std::vector<Found> found_;
  Vars views_;
  int budget_ = most_nodes_searched;
};

}  // namespace

bool is_large(const Var& value) {
  constexpr double most_elements_copied = 512;
  return element_count(value.shape()) > most_elements_copied;
}

bool is_small_share(const Var& part, const Var& whole) {
  constexpr double fewest_shares = 8;
  return is_large(whole) && fewest_shares * element_count(part.shape()) <= element_count(whole.shape());
}

bool is_worth_scattering(const Dim& places, const Dim& elements, const Shape& whole) {
  constexpr double per_scatter = 4096, per_place = 64, per_element = 8;  // In dense additions.
  // A name may come to stand for any size, and a needless scatter costs little.
  const Dim count = product_of(whole);
  const bool is_unbounded = !count.known() && !has_sizes(count);
  return (is_unbounded ? 0 : per_scatter) + per_place * element_count({places}) +
             per_element * element_count({elements}) <
         element_count(whole);
}

bool Part::is_worth_scattering_into(const Shape& whole) const {
  return is_worth_scattering(product_of(places()), product_of(values.shape()), whole);
}

Var Part::scattered_into(const Var& base, bool adds) const {
  return emit(Scatter{adds}, joined(Vars{base, values}, positions));
}

Part Part::transposed(const AxisList& order) const {
  std::size_t axes = order.size();
  while (axes > positions.size() && std::cmp_equal(order[axes - 1], axes - 1)) --axes;
  const Part full_length = spelled_out(*this, axes);
  return {values, picked(full_length.positions, part_of(order, 0, axes))};
}

Var positions_from(const Dim& start, std::int64_t step, const Shape& shape, int axis) {
  const Dim& length = at(shape, axis);
  if (length == 1) return full(start, {i64, shape});
  const Var line = moved_to(start, step, emit(Iota{length}));
  return expanded(reshaped(line, with_item(Shape(shape.size(), 1), axis, length)), shape);
}

bool are_distinct(const Vars& positions) {
  Shape uncounted = positions[0].shape();
  for (const Var& along_axis : positions)
    if (const std::optional<int> axis = counted_axis(along_axis)) at(uncounted, *axis) = 1;
  return without_ones(uncounted).empty();
}

int count_parts(const Var& value) { return static_cast<int>(Search::in(value).size()); }

std::vector<Part> small_parts_of(const Var& value) {
  if (!is_worth_scattering(1, 1, value.shape())) return {};
  std::vector<Part> parts;
  for (auto& [part, views] : Search::in(value)) {
    for (auto view = views.rbegin(); view != views.rend(); ++view) part = seen_through(*view, part);
    if (!part.is_worth_scattering_into(value.shape())) return {};
    parts.push_back(part);
  }
  return parts;
}

Var with_parts_added(Var base, const Var& value) {
  const std::vector<Part> parts = small_parts_of(value);
  for (const Part& part : parts) base = part.scattered_into(base, true);
  return parts.empty() ? Var() : base;
}

}  // namespace tenon
