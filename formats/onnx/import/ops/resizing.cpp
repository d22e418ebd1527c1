// Ops that change the extents of a tensor by padding, cropping or resampling it.
#include <cmath>

#include "core/dtypes.hpp"
#include "formats/onnx/import/translations.hpp"
#include "ops/spatial/padding.hpp"
#include "ops/spatial/resampling.hpp"

namespace tenon::onnx {
namespace {

// The attribute "axes" or this input, and by default all of them.
AxisList chosen_axes(const Call& call, std::size_t input) {
  const int rank = call[0].rank();
  return axes_of(call.axes_from("axes", input).value_or(axis_range(0, rank)), rank);
}

void require_count(std::string_view what, std::size_t given, std::size_t needed) {
  if (given != needed) refuse("its {} must be {} numbers, but are {}", what, needed, given);
}

// ---- Padding ----

Var pad_of(const Call& call) {
  const Var& x = call[0];
  const AxisList axes = chosen_axes(call, 3);
  const Shape widths = call.extents_from("pads", 1).value_or(Shape());
  require_count("pads", widths.size(), 2 * axes.size());
  Margins margins(x.shape().size());
  for (std::size_t i = 0; i < axes.size(); ++i) at(margins, axes[i]) = {widths[i], widths[axes.size() + i]};

  using enum nn::PadMode;
  const std::string mode = call.text("mode", "constant");
  if (mode != "constant") return padded(x, margins, mode == "reflect" ? reflect : mode == "edge" ? edge : wrap);
  return padded(x, margins, call.has(2) ? reshaped(call[2], {}) : scalar(call.real("value", 0), x.dtype()));
}

Var centred_in(const Call& call) {
  const Var& x = call[0];
  const AxisList axes = chosen_axes(call, 2);
  const Shape sizes = call.extents(1);
  require_count("sizes", sizes.size(), axes.size());
  Margins margins(x.shape().size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]), before = max_of(growth, 0) / 2 - max_of(0 - growth, 0) / 2;
    at(margins, axes[i]) = {before, growth - before};
  }
  return padded(x, margins);
}

// ---- The sizes of a Resize ----

// What becomes of one axis.
struct Target {
  Dim count;
  Spacing spacing = {};
  // Where a crop starts and ends, as shares of the axis. Empty if there is no crop.
  Var start = {}, end = {};
};

// A scale stands for the simplest fraction that rounds to it, such as 1/3 or 7/10. That can scale a named extent.
Spacing spacing_for(float scale) {
  if (!(scale >= 0x1p-20F && scale <= 0x1p20F)) refuse("its scale cannot be {}", scale);
  // The convergents of its continued fraction.
  std::int64_t above = 1, below = 0, last_above = 0, last_below = 1;
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<std::int64_t>(rest);
    last_above = std::exchange(above, whole * above + last_above);
    last_below = std::exchange(below, whole * below + last_below);
    if (static_cast<float>(static_cast<double>(above) / static_cast<double>(below)) == scale) return {below, above};
  }
}

Target scaled(const Dim& extent, float scale) {
  const Spacing spacing = spacing_for(scale);
  // A number is scaled in f32, as by ONNX's inference of shapes.
  if (extent.known() && spacing.elements != 1 && extent_of(extent) < (1 << 24))
    return {static_cast<std::int64_t>(static_cast<float>(extent_of(extent)) * scale), spacing};
  return {floor_quotient(extent * spacing.samples, spacing.elements), spacing};
}

// With one spacing for all: the widest for "not_larger", and the narrowest for "not_smaller".
void keep_aspect_ratio(std::vector<Target>& targets, bool widest) {
  for (const Target& target : targets)
    if (!is_known({target.spacing.elements, target.count}))
      refuse("it keeps the aspect ratio of extents that are not known before a call");
  if (targets.empty()) return;
  const Spacing common = std::ranges::max(targets, [&](const Target& a, const Target& b) {
                           const Dim excess = a.spacing.elements * b.count - b.spacing.elements * a.count;
                           return is_negative(widest ? excess : 0 - excess);
                         }).spacing;
  for (Target& target : targets)
    target = {floor_quotient(2 * target.spacing.elements * common.samples + common.elements, 2 * common.elements),
              common};
}

// Before opset 11 there were only scales, and before 9 they were an attribute.
bool is_old(const Call& call) { return call.opset < 11 || call.operation.op == "Upsample"; }

std::vector<Target> targets_for(const Call& call, const Shape& extents) {
  std::vector<Target> targets;
  if (call.has(3) && product_of(call[3].shape()) != 0) {
    const Shape sizes = call.extents(3);
    require_count("sizes", sizes.size(), extents.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) targets.push_back({sizes[i], {extents[i], sizes[i]}});
    const std::string policy = call.text("keep_aspect_ratio_policy", "stretch");
    if (policy != "stretch") keep_aspect_ratio(targets, policy == "not_larger");
    return targets;
  }
  std::vector<float> scales = call.reals("scales", std::vector<float>());
  if (scales.empty())
    for (const double scale : call.reals(is_old(call) ? 1 : 2)) scales.push_back(convert<float>(scale));
  require_count("scales", scales.size(), extents.size());
  for (std::size_t i = 0; i < scales.size(); ++i) targets.push_back(scaled(extents[i], scales[i]));
  return targets;
}

// ---- The samples of a Resize ----

class Resizer {
 public:
  explicit Resizer(const Call& call)
      : call_(call),
        mode_(call.text("mode", "nearest")),
        placement_(call.text("coordinate_transformation_mode", is_old(call) ? "asymmetric" : "half_pixel")),
        rounding_(call.text("nearest_mode", is_old(call) ? "floor" : "round_prefer_floor")) {}

  Var result() const {
    const Var& x = call_[0];
    const std::vector<Target> targets = target_of_each_axis();
    Shape shape;
    for (const Target& target : targets) shape.push_back(target.count);

    Var y = mode_ == "nearest" || is_float(x.dtype()) ? x : as_dtype(x, f64), is_inside;
    for (const int axis : resizing_order(x, shape)) {
      const Target& target = at(targets, axis);
      if (target.spacing.elements == target.spacing.samples && !is_set(target.start)) continue;
      const Var places = coordinates(x.dim(axis), target);
      y = mode_ == "nearest" ? nearest_at(y, axis, target, places) : interpolated_at(y, axis, target, places);
      if (!is_set(target.start)) continue;
      const Var fits = aligned_with((places >= 0) & (places <= x.dim(axis) - 1), x, axis);
      is_inside = is_set(is_inside) ? is_inside & fits : fits;
    }
    if (y.dtype() != x.dtype()) y = as_dtype(round(y), x.dtype());
    return is_set(is_inside) ? where(is_inside, y, scalar(call_.real("extrapolation_value", 0), x.dtype())) : y;
  }

 private:
  std::vector<Target> target_of_each_axis() const {
    const Var& x = call_[0];
    const AxisList axes = chosen_axes(call_, 4);
    std::vector<Target> listed = targets_for(call_, picked(x.shape(), axes)), all;
    if (placement_ == "tf_crop_and_resize") add_crops(listed);
    for (int axis = 0; axis < x.rank(); ++axis)
      all.push_back(contains(axes, axis) ? at(listed, position_in(axes, axis)) : Target{x.dim(axis)});
    return all;
  }

  void add_crops(std::vector<Target>& targets) const {
    const Var box = reshaped(as_dtype(call_.of_rank(1, 1), f64), {2, targets.size()});
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Var start = box[{0, i}], end = box[{1, i}];
      if (call_.folded_shape(as_dtype((start == 0) & (end == 1), i64)) == Shape{1} &&
          targets[i].spacing.elements == targets[i].spacing.samples)
        continue;
      targets[i].start = start;
      targets[i].end = end;
    }
  }

  Var coordinates(const Dim& extent, const Target& target) const {
    const auto& [count, spacing, start, end] = target;
    const Dim is_several = min_of(count - 1, 1);
    if (placement_ == "asymmetric") return samples_from_first(count, spacing);
    if (placement_ == "align_corners") {
      // ONNX Runtime aligns with the rounded size, and ONNX's node tests with the unrounded one.
      const Dim lost = extent * spacing.samples - count * spacing.elements;
      if (lost.known() && is_nonnegative(lost - 1) && is_nonnegative(count - 2))
        refuse("it aligns corners at a scale that gives no whole size, on which ONNX's implementations disagree");
      return samples_from_first(count, corner_to_corner(extent, count));
    }
    if (placement_ == "tf_crop_and_resize") {
      // A lone sample lies in the middle.
      const Var steps = samples_from_first(count, corner_to_corner(extent, count));
      return start * (extent - 1) + (end - start) * (steps + scalar((1 - is_several) * (extent - 1), f64) / 2);
    }
    Var centred = centred_samples(count, spacing);
    if (placement_ == "pytorch_half_pixel") return centred * is_several;
    if (placement_ == "tf_half_pixel_for_nn") return centred + 0.5;
    if (placement_ == "half_pixel_symmetric") return centred + (extent - spacing.times(scalar(count, i64))) / 2;
    return centred;
  }

  Var nearest_at(const Var& x, int axis, const Target& target, const Var& places) const {
    if (is_old(call_) && is_negative(target.spacing.samples - target.spacing.elements))
      refuse("before opset 11, it is not defined which elements shrinking keeps");
    const bool rounds = rounding_.starts_with("round");
    if (placement_ == "asymmetric" ? rounding_ == "floor" : rounds && placement_.ends_with("half_pixel")) {
      const Dim copies =
          target.spacing.elements == 0 ? 0 : floor_quotient(target.spacing.samples, target.spacing.elements);
      if (copies != 0 && copies * target.spacing.elements == target.spacing.samples) return repeat(x, copies, axis);
    }
    const bool prefers_floor = rounding_.ends_with("floor");
    if (rounds) return picked_at(x, axis, prefers_floor ? ceil(places - 0.5) : floor(places + 0.5));
    return picked_at(x, axis, prefers_floor ? floor(places) : ceil(places));
  }

  Var interpolated_at(const Var& x, int axis, const Target& target, const Var& places) const {
    Interpolant interpolant{.drops_outside = call_.flag("exclude_outside")};
    if (mode_ == "cubic") interpolant.cubic_slope = call_.real("cubic_coeff_a", -0.75F);
    return interpolated(x, axis, places, interpolant, call_.flag("antialias") ? target.spacing : Spacing{});
  }

  const Call& call_;
  std::string mode_, placement_, rounding_;
};

Var resize(const Call& call) { return Resizer(call).result(); }

}  // namespace

Translations resizing_ops() {
  return {
      {"Pad", pad_of, "mode=constant|reflect|edge|wrap pads value"},
      {"CenterCropPad", centred_in, "axes"},
      {"Upsample", resize, "mode=nearest|linear scales"},
      {"Resize", resize,
       "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|tf_half_pixel_for_nn|"
       "align_corners|asymmetric|tf_crop_and_resize "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil"},
  };
}

}  // namespace tenon::onnx
