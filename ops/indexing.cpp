// NumPy's indexing, as a slice followed by a gather or a scatter.
#include "ops/primitives/indexing.hpp"

#include "core/strides.hpp"
#include "ops/combine.hpp"
#include "ops/parts.hpp"
#include "ops/primitives/views.hpp"
#include "ops/scatters.hpp"

namespace tenon {
namespace {

using Subscripts = std::vector<Subscript>;

// The operands are those of a Scatter.
Var scatter(const Vars& operands, Meeting meeting) {
  return meeting ? scatter_combined(*meeting, operands[0], operands[1], part_of(operands, 2))
                 : emit(Scatter{false}, operands);
}

template <class T>
const T* item_as(const Subscript& subscript) {
  return std::get_if<T>(&Access::item(subscript));
}

Dim from_start(const Dim& position, const Dim& extent) { return is_negated(position) ? position + extent : position; }

// A number beyond any extent means the same as the largest, and that one cannot overflow.
Dim tamed(const Dim& number) {
  return number.known() ? std::clamp(extent_of(number), -max_elements, max_elements) : number;
}

// The start and the length. Bounds are clamped in the way that leaves named extents simplest, so that x[1:] and x[:-1]
// have the same length.
std::pair<Dim, Dim> resolve(const Slice& slice, const Dim& extent) {
  if (slice.step == 0) fail<IndexError>("the step of a slice cannot be 0");
  const auto at_least = [&](const std::optional<Dim>& bound, int lowest) -> Dim {
    return bound ? max_of(from_start(tamed(*bound), extent), lowest) : lowest;
  };
  const auto at_most = [&](const std::optional<Dim>& bound, const Dim& highest) {
    if (!bound || tamed(*bound) == max_elements) return highest;
    return is_negated(*bound) ? tamed(*bound) + extent : min_of(*bound, highest);
  };
  const std::int64_t stride = std::abs(extent_of(tamed(slice.step)));
  const bool forwards = slice.step > 0;
  const Dim low = forwards ? at_least(slice.start, 0) : at_least(slice.stop, -1);
  const Dim high = forwards ? at_most(slice.stop, extent) : at_most(slice.start, extent - 1);
  const bool is_prefix = forwards && low == 0 && (!slice.stop || is_nonnegative(*slice.stop));
  const Dim span = is_prefix || high - low == extent ? high - low : max_of(high - low, 0);
  return {forwards ? low : high, (span + (stride - 1)) / stride};
}

// What subscripts select. First comes a region, shown in a shape with new axes added and integer ones dropped.
// Then, if there are tensors among them, positions on some axes of that.
class Selection {
 public:
  Selection(const Var& x, const Subscripts& subscripts) : region_(Region::whole(x.shape())) {
    const auto ellipses = std::ranges::count_if(subscripts, item_as<Ellipsis>);
    const auto indexed = std::ssize(subscripts) - ellipses - std::ranges::count_if(subscripts, item_as<NewAxis>);
    if (ellipses > 1) fail<IndexError>("there may be only one ellipsis");
    if (indexed > x.rank()) fail<IndexError>("{} subscripts are too many for a rank of {}", indexed, x.rank());
    const bool has_tensors = std::ranges::any_of(subscripts, item_as<Var>);

    int axis = 0, runs_of_positions = 0;
    bool in_run = false;
    const auto keep_whole = [&](std::int64_t axes) {
      for (; axes > 0; --axes) shape_.push_back(x.dim(axis++));
    };
    for (const Subscript& subscript : subscripts) {
      // Beside a tensor, an integer counts as one too in deciding where the selected axes go.
      const bool is_position =
          item_as<Var>(subscript) != nullptr || (has_tensors && item_as<Dim>(subscript) != nullptr);
      if (is_position && !in_run) destination_ = ++runs_of_positions == 1 ? static_cast<int>(shape_.size()) : 0;
      in_run = is_position;
      if (item_as<Ellipsis>(subscript) != nullptr) {
        keep_whole(x.rank() - indexed);
      } else if (item_as<NewAxis>(subscript) != nullptr) {
        shape_.emplace_back(1);
      } else {
        take(subscript, axis, x.dim(axis));
        ++axis;
      }
    }
    keep_whole(x.rank() - axis);
    align_positions();
  }

  Var read(const Var& x) const {
    if (positions_.empty()) return region_.covers(x.shape()) ? emit(Reshape{shape_}, {x}) : viewed(x);
    const Var rows = emit(Gather{}, joined(Vars{permuted(viewed(hardened(x)), order())}, positions_));
    return permuted(rows, placement(rows.rank()));
  }

  Var write(const Var& x, const Var& values, Meeting meeting) const {
    const Var old_part = viewed(x);
    if (is_small_part_of(x)) return scattered(x, values, meeting);
    Var new_part;
    if (positions_.empty()) {
      new_part = fitted(values, type_of(old_part));
      if (meeting) new_part = combined(*meeting, old_part, new_part);
    } else {
      const Var selected = fitted(values, type_of(read(x)));
      const Vars operands{permuted(old_part, order()),
                          permuted(selected, Transpose::inverse(placement(selected.rank())))};
      new_part = permuted(scatter(joined(operands, positions_), meeting), Transpose::inverse(order()));
    }
    new_part = emit(Reshape{region_.lengths}, {new_part});
    if (region_.covers(x.shape())) return new_part;
    const Embed put_back{region_, x.shape()};
    return where(emit(put_back, {ones(region_.lengths, boolean)}), emit(put_back, {new_part}), x);
  }

 private:
  void take(const Subscript& subscript, int axis, const Dim& extent) {
    if (const auto* position = item_as<Dim>(subscript)) {
      at(region_.starts, axis) = from_start(*position, extent);
      at(region_.lengths, axis) = 1;
    } else if (const auto* slice = item_as<Slice>(subscript)) {
      std::tie(at(region_.starts, axis), at(region_.lengths, axis)) = resolve(*slice, extent);
      at(region_.steps, axis) = extent_of(tamed(slice->step));
      shape_.push_back(at(region_.lengths, axis));
    } else {
      axes_.push_back(static_cast<int>(shape_.size()));
      tensor_axes_.push_back(axis);
      positions_.push_back(checked_positions(*item_as<Var>(subscript), extent, true));
      shape_.push_back(extent);
    }
  }

  void align_positions() {
    Shape common;
    for (const Var& along_axis : positions_) common = broadcast_shapes(common, along_axis.shape());
    for (Var& along_axis : positions_) along_axis = expanded(along_axis, common);
  }

  // The axes of which an integer or a slice takes only some.
  AxisList cut_axes(const Var& x) const {
    AxisList axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int axis) { return region_.axis_if_whole(x.shape(), axis).has_value(); });
    return axes;
  }

  Shape tensor_shape() const { return positions_.empty() ? Shape() : positions_[0].shape(); }

  // Otherwise a `where` over the whole is better, since it fuses and unrolls.
  bool is_small_part_of(const Var& x) const {
    const AxisList cut = cut_axes(x);
    if (cut.empty()) return false;
    const auto count_before = [&](int end) {
      AxisList axes = other_axes(tensor_axes_, x.rank());
      std::erase_if(axes, [&](int axis) { return axis >= end; });
      Shape extents = joined(tensor_shape(), picked(region_.lengths, axes));
      // A name that the whole does not have may well stand for little.
      if (is_known(x.shape())) std::erase_if(extents, [](const Dim& extent) { return !extent.known(); });
      return product_of(extents);
    };
    return is_worth_scattering(count_before(std::ranges::max(joined(cut, tensor_axes_)) + 1), count_before(x.rank()),
                               x.shape());
  }

  // The positions on a cut axis, along one axis of `places`.
  Var cut_positions(const Var& x, int axis, const Shape& places, int along) const {
    const Dim& start = at(region_.starts, axis);
    if (at(region_.lengths, axis) != 1 || (start.known() && x.dim(axis).known()))
      return positions_from(start, at(region_.steps, axis), places, along);
    // An integer may prove to be out of range once names are bound. A slice reports that, and a scatter does not.
    const Shape ones(x.shape().size(), 1);
    const Var line = full(start, {i64, with_item(ones, axis, x.dim(axis))});
    return expanded(reshaped(narrowed(line, axis, start, 1), {}), places);
  }

  // One scatter, with positions on the cut axes too.
  Var scattered(const Var& x, const Var& values, Meeting meeting) const {
    const AxisList cut = cut_axes(x), plain = other_axes(tensor_axes_, x.rank());
    const AxisList whole = other_axes(joined(cut, tensor_axes_), x.rank()), indexed = other_axes(whole, x.rank());
    const int tensor_rank = static_cast<int>(tensor_shape().size());

    // The values have the axes of the tensors, then the cut axes, then the whole ones.
    Var part = fitted(values, type_of(read(x)));
    if (!positions_.empty()) part = permuted(part, Transpose::inverse(placement(part.rank())));
    AxisList part_order = axis_range(0, tensor_rank);
    for (const int axis : joined(cut, whole)) part_order.push_back(tensor_rank + position_in(plain, axis));
    part = permuted(reshaped(part, joined(tensor_shape(), picked(region_.lengths, plain))), part_order);

    const Shape places = joined(tensor_shape(), picked(region_.lengths, cut));
    const Shape aligned = joined(tensor_shape(), Shape(cut.size(), 1));
    Vars operands{permuted(x, joined(indexed, whole)), part};
    for (const int axis : indexed)
      operands.push_back(contains(cut, axis)
                             ? cut_positions(x, axis, places, tensor_rank + position_in(cut, axis))
                             : expanded(reshaped(at(positions_, position_in(tensor_axes_, axis)), aligned), places));
    return permuted(scatter(operands, meeting), Transpose::inverse(joined(indexed, whole)));
  }

  static Var fitted(Var values, const Type& type) {
    if (is_float(values.dtype()) && !is_float(type.dtype))
      fail<TypeError>("{} values do not fit in {}; cast them first", name_of(values.dtype()), name_of(type.dtype));
    while (values.shape().size() > type.shape.size() && values.dim(0) == 1) values = squeeze(values, 0);
    return values.dtype() == f64 && !is_weak(values) ? conformed(values, type) : promoted_to(values, type);
  }

  Var viewed(const Var& x) const {
    return reshaped(region_.covers(x.shape()) ? x : emit(Window{region_}, {x}), shape_);
  }

  // Brings the indexed axes to the front.
  AxisList order() const { return joined(axes_, other_axes(axes_, static_cast<int>(shape_.size()))); }

  // Takes the selected axes from the front to where NumPy puts them.
  AxisList placement(int rank) const {
    const int selected = positions_[0].rank();
    return joined(joined(axis_range(selected, selected + destination_), axis_range(0, selected)),
                  axis_range(selected + destination_, rank));
  }

  Region region_;
  Shape shape_;
  AxisList axes_, tensor_axes_;  // Those that have positions: in that shape, and in the operand.
  Vars positions_;
  int destination_ = 0;
};

Var written(const char* name, const Operand& x, const Subscripts& subscripts, const Operand& values, Meeting meeting) {
  const Site site(name, {{"operand", x}, {"values", values}});
  return Selection(*x, subscripts).write(hardened(*x), *values, meeting);
}

}  // namespace

Var Var::operator[](const Subscript& index) const { return (*this)[std::initializer_list<Subscript>{index}]; }

Var Var::operator[](std::initializer_list<Subscript> indices) const {
  const Site site("index", Operand(*this, indices.size() > 0 ? indices.begin()->where() : Location{}));
  return Selection(*this, indices).read(*this);
}

Var subscripted(const Var& x, int axis, const Subscript& subscript) {
  const Subscripts before(static_cast<std::size_t>(axis), Slice{});
  return Selection(x, joined(before, {subscript})).read(x);
}

Var set_at(Operand x, const Subscripts& subscripts, Operand values) {
  return written("set_at", x, subscripts, values, std::nullopt);
}
Var add_at(Operand x, const Subscripts& subscripts, Operand values) {
  return written("add_at", x, subscripts, values, Combine::sum);
}
Var max_at(Operand x, const Subscripts& subscripts, Operand values) {
  return written("max_at", x, subscripts, values, Combine::max);
}
Var min_at(Operand x, const Subscripts& subscripts, Operand values) {
  return written("min_at", x, subscripts, values, Combine::min);
}

Var take(Operand x, Operand positions, int axis) {
  const Site site("take", {{"operand", x}, {"positions", positions}});
  return subscripted(*x, axis_of(axis, *x), *positions);
}

Var take_along_axis(Operand x, Operand positions, int axis) {
  const Site site("take_along_axis", {{"operand", x}, {"positions", positions}});
  axis = axis_of(axis, *x);
  if (positions->rank() != x->rank()) fail<ShapeError>("the positions must have the operand's rank");
  const Shape shape = broadcast_shapes(with_item(x->shape(), axis, 1), positions->shape());
  return gathered_along(expanded(hardened(*x), with_item(shape, axis, x->dim(axis))),
                        expanded(checked_positions(*positions, x->dim(axis), true), shape), axis);
}

Var one_hot(Operand labels, Dim classes, DType dtype) {
  const Site site("one_hot", {{"labels", labels}});
  const Var is_label = expand_dims(checked_positions(*labels, classes, false), -1) == emit(Iota{classes});
  return as_asked(is_label, is_label.shape(), dtype);
}

}  // namespace tenon
