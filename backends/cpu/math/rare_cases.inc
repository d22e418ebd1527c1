// What each function does in its rare cases. See further_functions.inc.
namespace vector_math::detail {

template <class D>
using Elements = std::array<hn::TFromD<D>, hn::MaxLanes(D())>;

template <class D>
HWY_INLINE Elements<D> elements_of(D d, hn::Vec<D> x) {
  Elements<D> elements{};
  StoreU(x, d, elements.data());
  return elements;
}

// One element at a time, for what is rarer still.
template <Fn F, class D>
HWY_NOINLINE hn::Vec<D> by_formula(D d, hn::Vec<D> a, hn::Vec<D> b) {
  Elements<D> first = elements_of(d, a), second = elements_of(d, b);
  for (std::size_t i = 0; i < Lanes(d); ++i) first[i] = scalar::Formula<F>::of(first[i], second[i]);
  return LoadU(d, first.data());
}

// In f64, for a result of type T.
template <class T, class D>
HWY_INLINE hn::Vec<D> any_polygamma(D d, hn::Vec<D> orders, hn::Vec<D> x) {
  auto y = Zero(d);
  auto is_done = FirstN(d, 0);
  for (std::size_t order = 0; order < vectorised_orders; ++order) {
    const auto has_order = orders == constant(d, static_cast<double>(order));
    if (AllFalse(d, has_order)) continue;
    y = IfThenElse(has_order, polygamma_of_order<T>(d, order, x), y);
    is_done = Or(is_done, has_order);
    if (AllTrue(d, is_done)) return y;
  }
  return IfThenElse(is_done, y, by_formula<Fn::polygamma>(d, orders, x));
}

// In f64, for a result of type T. Orders 3 and 4 are normal::derivative_by_recurrence, written out. Higher ones, and
// the lower tail, are left to the scalar formula.
template <class T, class D>
HWY_INLINE hn::Vec<D> higher_log_ndtr_derivative(D d, hn::Vec<D> order, hn::Vec<D> unbounded) {
  const auto x = at_most(d, unbounded, normal::density_limit), two = constant(d, 2);
  const auto [h, second] = log_ndtr_slopes(d, x);
  const auto factor = MulAdd(two, h, x), third = Neg(MulAdd(factor, second, h));
  const auto fourth = Neg(MulAdd(factor, third, two * MulAdd(second, second, second)));
  const auto is_third = order == constant(d, 3);
  const auto is_done = AndNot(x < constant(d, -normal::lower_tail_from<T>(4)), Or(is_third, order == constant(d, 4)));
  const auto y = IfThenElse(is_third, third, fourth);
  if (AllTrue(d, is_done)) return y;
  // The formula refuses an order of 0 at once.
  return IfThenElse(is_done, y, by_formula<Fn::log_ndtr_derivative>(d, IfThenZeroElse(is_done, order), x));
}

// Long division, with nearly a whole mantissa for a digit.
template <class D>
HWY_INLINE hn::Vec<D> long_mod(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const auto exponent_bits = constant(d, Limits<D>::infinity()), one = constant(d, 1);
  const auto is_plain = AndNot(is_extreme(d, Abs(b)), And(IsFinite(a), IsFinite(b)));
  const auto divisor = IfThenElse(is_plain, Abs(b), one);
  auto rest = IfThenElseZero(is_plain, Abs(a));
  while (!AllTrue(d, rest < divisor)) {
    // The divisor times a power of two, which leaves an exact quotient.
    const auto level_with_rest = Or(AndNot(exponent_bits, divisor), And(exponent_bits, rest));
    const auto multiple = Max(divisor, level_with_rest * constant(d, Limits<D>::epsilon()));
    rest = Division<D>(rest, multiple).rest;
    rest = rest + IfThenElseZero(rest < Zero(d), multiple);
  }
  const auto y = floored_rest(d, rest, a, b);
  return AllTrue(d, is_plain) ? y : IfThenElse(is_plain, y, by_formula<Fn::mod>(d, a, b));
}

// The rare cases that are written for f64, and serve f32 too.
template <Fn F, class T, class D>
HWY_INLINE hn::Vec<D> wide_case(D d, hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (F == Fn::polygamma) {
    return any_polygamma<T>(d, a, b);
  } else if constexpr (F == Fn::log_ndtr_derivative) {
    return higher_log_ndtr_derivative<T>(d, a, b);
  } else {
    return far_circular<F>(d, a);
  }
}

template <Fn F, class D>
HWY_INLINE hn::Vec<D> widened_case(D d, hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    const hn::CappedTag<double, 1> wide;
    return Set(d, static_cast<float>(GetLane(wide_case<F, float>(wide, PromoteTo(wide, a), PromoteTo(wide, b)))));
  } else {
    const hn::Half<D> half;
    const hn::Rebind<double, hn::Half<D>> wide;
    const auto lower =
        wide_case<F, float>(wide, PromoteTo(wide, LowerHalf(half, a)), PromoteTo(wide, LowerHalf(half, b)));
    const auto upper =
        wide_case<F, float>(wide, PromoteTo(wide, UpperHalf(half, a)), PromoteTo(wide, UpperHalf(half, b)));
    return Combine(d, DemoteTo(half, upper), DemoteTo(half, lower));
  }
}

}  // namespace vector_math::detail

template <Fn F, class D>
HWY_NOINLINE hn::Vec<D> target::rare_case(D d, hn::Vec<D> a, hn::Vec<D> b) {
  namespace detail = vector_math::detail;
  if constexpr (F == Fn::logaddexp || F == Fn::floor_divide) {
    return detail::by_formula<F>(d, a, b);
  } else if constexpr (F == Fn::mod) {
    return detail::long_mod(d, a, b);
  } else if constexpr (F == Fn::lgamma) {
    return detail::negative_lgamma(d, a);
  } else if constexpr (std::same_as<hn::TFromD<D>, float>) {
    return detail::widened_case<F>(d, a, b);
  } else {
    return detail::wide_case<F, double>(d, a, b);
  }
}
