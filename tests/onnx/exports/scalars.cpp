// Every scalar function and cast in every dtype, over its whole range and at its corners.
#include <fmt/core.h>

#include <cmath>

#include "onnx/exports/cases.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::testing {
namespace {

constexpr std::array all_dtypes{boolean, u8, i32, i64, f32, f64};

// With `is_dense`, also many ordinary numbers of each size.
Tensor samples(DType dtype, bool is_dense) {
  if (!is_float(dtype)) {
    std::vector<std::int64_t> values{0};
    for (const std::int64_t size : Extents{1, 2, 3, 7, 39, 64, 255, 256, 0x7FFF'FFFF, 0x8000'0000, 0x1'0000'0003,
                                           0x4000'0000'0000'0001, 0x7FFF'FFFF'FFFF'FFFF})
      values.insert(values.end(), {size, -size, -size - 1});
    return Tensor::from(values, {std::ssize(values)}).astype(dtype);
  }
  std::vector<double> sizes{0, 1e-20, 1e-4, 0.1, 0.5, 1, 2, 2.5, 3, 8, 30, 255.5, 0x1p31, 0x1p63, 1e30, infinity};
  for (int step = 1; is_dense && step < 400; ++step) sizes.insert(sizes.end(), {step * 0.0713, std::exp(step * -0.1)});
  std::vector<double> values{NAN};
  for (const double size : sizes) values.insert(values.end(), {size, -size});
  return Tensor::from(values, {std::ssize(values)}).astype(dtype);
}

Var input_like(const Tensor& value, const std::string& name) { return input(name, value.dtype(), value.shape()); }

// The error of some is small beside 1 rather than beside the result, so they are given nothing large.
void take_near_zero(const TakeCase& take, const std::string& name, DType dtype, double from, double to,
                    const std::function<Var(const Var&)>& function) {
  const Tensor values = eval(linspace(from, to, 997, dtype));
  const Var x = input_like(values, "x");
  take({name, compile({x}, {function(x)}), {{values}}, {.of_element = 64, .of_largest = 8}});
}

void take_function(const TakeCase& take, Fn fn, DType dtype) {
  const FnInfo& info = info_of(fn);
  const std::string name = fmt::format("{} in {}", info.name, name_of(dtype));
  const Tensor values = samples(dtype, info.arity == 1 || fn == Fn::polygamma || fn == Fn::log_ndtr_derivative);
  const Var a = input_like(values, "a"), b = input_like(values, "b");
  Var result;
  Tolerance tolerance{.of_element = 16};
  if (fn == Fn::polygamma) {
    // Between the poles it has zeros, where the reflection cancels.
    const auto orders = [](const Var& x) {
      return stack({apply_function(Fn::polygamma, {*Operand(0), x}), apply_function(Fn::polygamma, {*Operand(1), x}),
                    apply_function(Fn::polygamma, {*Operand(4), x})});
    };
    take_near_zero(take, name + ", below 0", dtype, -2.9, -2.1, orders);
    result = orders(abs(a));
    tolerance = {.of_element = 512};
  } else if (fn == Fn::log_ndtr_derivative) {
    const auto of_order = [fn](int order, const Var& x) { return apply_function(fn, {*Operand(order), x}); };
    // The fourth has a zero near 1. Between -2 and 0 its recurrence loses a few hundred ulp.
    take_near_zero(take, name + ", the fourth above 0", dtype, 0, 9, std::bind_front(of_order, 4));
    result = stack({of_order(1, a), of_order(2, a), of_order(3, a), of_order(4, -abs(a))});
    tolerance = {.of_element = 512};
  } else if (fn == Fn::lgamma) {
    take_near_zero(take, name + ", below 0", dtype, -9.99, -0.01, lgamma);
    result = lgamma(where(a == round(a), a, abs(a)));
    tolerance = {.of_element = 256};
  } else if (fn == Fn::gelu || (dtype == f32 && (fn == Fn::sigmoid || fn == Fn::silu))) {
    // In f32 these are the reader's own, whose tails end in zeros. So does that of Tenon's gelu in f64.
    take_near_zero(take, name + ", in the tail", dtype, -30, 2, [fn](const Var& x) { return apply_function(fn, {x}); });
    result = apply_function(fn, {where((a > -1000) & (a < -0.5), -a, a)});
  } else {
    result = apply_function(fn, info.arity == 1 ? Vars{a} : Vars{expand_dims(a, 1), b});
    // The reader's sines lose digits near their zeros.
    if (dtype == f64 && (fn == Fn::sin || fn == Fn::cos || fn == Fn::tan)) tolerance.of_element = 2048;
  }
  take({name, compile({a, b}, {result}), {{values, values}}, tolerance});
}

}  // namespace

void scalar_cases(const TakeCase& take) {
  for (const DType dtype : all_dtypes) {
    for (std::size_t row = 0; row < scalar_functions.size(); ++row)
      if (accepts(scalar_functions[row].domain, dtype)) take_function(take, static_cast<Fn>(row), dtype);

    const Tensor values = samples(dtype, false);
    const Var x = input_like(values, "x");
    Vars results{where(expand_dims(x, 1) < x, expand_dims(x, 1), x), !x, isnan(x)};
    for (const DType other : all_dtypes) results.push_back(cast(x, other));
    if (is_integer(dtype)) results.insert(results.end(), {floor_divide(x, 7), mod(x, 7), pow(x, 5)});
    take({fmt::format("casts and choices in {}", name_of(dtype)), compile({x}, results), {{values}}, {}});
  }
}

}  // namespace tenon::testing
