// Norms, and deviations from a mean.
#include "ops/norms.hpp"

#include <cmath>

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// 2 to a power that is given for f32. For f64 it is as far towards the end of the range.
double power_of_two(DType dtype, int exponent_in_f32) {
  constexpr int times_wider = std::numeric_limits<double>::max_exponent / std::numeric_limits<float>::max_exponent;
  return std::ldexp(1.0, dtype == f32 ? exponent_in_f32 : exponent_in_f32 * times_wider);
}

// Like amax and amin, but an axis may be empty. Those that might be go last, when padding them copies the least.
Var extreme_of(Combine combine, Var x, const AxisList& axes) {
  AxisList filled, maybe_empty;
  for (const int axis : axes) (is_nonnegative(x.dim(axis) - 1) ? filled : maybe_empty).push_back(axis);
  x = reduced(combine, x, filled);
  for (const int axis : maybe_empty)
    x = emit(Concatenate{axis}, {x, full(identity_of(combine), {x.dtype(), with_item(x.shape(), axis, 1)})});
  return reduced(combine, x, maybe_empty);
}

// A mean is rounded at the size of the data, which may dwarf their spread. So they are first moved to the origin, by
// the point of their range that is nearest to it. That cannot overflow, and makes a constant exactly 0.
struct Range {
  Range(const Var& x, const AxisList& axes) {
    const Var data = emit(StopGradient{}, {x});
    const Var lowest = extreme_of(Combine::min, data, axes), highest = extreme_of(Combine::max, data, axes);
    offset = minimum(maximum(lowest, 0), highest);
    reach = maximum(highest - offset, offset - lowest);
  }

  Var offset;
  Var reach;  // The furthest that an element is from the offset.
};

// Units in which to square data of up to `reach`, and to add epsilon to the mean of the squares.
// An ordinary epsilon outweighs any square that underflows. So only huge data are scaled, to a size at which it is
// still lost in their variance. With a smaller one all data are scaled to 1, and it with them.
struct Units {
  Units(const Var& reach, double given) : epsilon(given) {
    const auto power = [&](int exponent) { return power_of_two(reach.dtype(), exponent); };
    unit = is_ordinary() ? maximum(reach * power(-30), 1)
                         : minimum(maximum(reach, std::max(std::sqrt(std::abs(epsilon)), power(-125))), power(125));
    scale = 1 / unit;
  }

  bool is_ordinary() const { return epsilon >= 0x1p-64 && epsilon <= 1; }
  Var inverse_root(const Var& mean_square) const {
    return rsqrt(is_ordinary() ? mean_square + epsilon : mean_square + epsilon * scale * scale);
  }

  double epsilon;
  Var unit, scale;
};

Var norm_along(const Var& x, AxisList axes, bool averages) {
  std::ranges::sort(axes);
  return axes.empty() ? abs(x) : emit(Norm{std::move(axes), averages}, {x});
}

}  // namespace

// The result depends on neither the offset nor the scale, so no derivative passes through them.
Standardised::Standardised(const Var& x, const AxisList& axes, double epsilon) {
  const Range range(x, axes);
  const Units units(range.reach, epsilon);
  const Var scaled = (x - range.offset) * units.scale, scaled_mean = tenon::mean(scaled, axes, keepdims);
  centred = scaled - scaled_mean;
  const Var scaled_variance = tenon::mean(square(centred), axes, keepdims);
  inverse_deviation = units.inverse_root(scaled_variance);
  mean = range.offset + scaled_mean * units.unit;
  variance = scaled_variance * units.unit * units.unit;
}

Var over_root_mean_square(const Var& x, const AxisList& axes, double epsilon) {
  const Units units(extreme_of(Combine::max, abs(emit(StopGradient{}, {x})), axes), epsilon);
  const Var scaled = x * units.scale;
  return scaled * units.inverse_root(mean(square(scaled), axes, keepdims));
}

Var l2_norm(Operand x, Axes axes, KeepDims keep) {
  const Site site("l2_norm", x);
  const AxisList list = axes_of(axes, x->rank());
  return without_axes(norm_along(as_float(*x), list, false), list, keep);
}

Var stddev(Operand x, Axes axes, KeepDims keep) {
  const Site site("stddev", x);
  const AxisList list = axes_of(axes, x->rank());
  const Var values = as_float(*x);
  const Range range(values, list);
  // Huge values are scaled down, exactly, so that their sum cannot overflow.
  const double huge = power_of_two(values.dtype(), 96);
  const Var scale = where(range.reach > huge, 0x1p-32, full(1.0, type_of(range.reach)));
  const Var scaled = (values - range.offset) * scale;
  return without_axes(norm_along(scaled - mean(scaled, list, keepdims), list, true) / scale, list, keep);
}

}  // namespace tenon
