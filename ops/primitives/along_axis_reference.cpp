// Reference code for the primitives that work along axes. Floats are worked in f64.
#include <numeric>

#include "core/array.hpp"
#include "ops/combine.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon {
namespace {

using Reals = std::vector<double>;
using Integers = std::vector<std::int64_t>;

template <class T>
T start_of(Combine combine) {
  return convert<T>(std::get<double>(identity_of(combine)));
}

// The elements whose index matches `index` everywhere but on `axes`.
Tensor line_of(Tensor tensor, const Extents& index, const AxisList& axes) {
  for (const int axis : other_axes(axes, static_cast<int>(index.size())))
    tensor = tensor.slice(axis, at(index, axis), at(index, axis) + 1);
  return tensor;
}

// Integers wrap on their way back to a narrower dtype.
template <class T>
void store(const Tensor& line, const std::vector<T>& values) {
  with_type(line.dtype(), [&]<class Stored>(Stored) {
    std::vector<Stored> narrow(values.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      narrow[i] = std::same_as<T, double> ? convert<Stored>(values[i]) : static_cast<Stored>(values[i]);
    copy_elements(line, Tensor::from(narrow, line.shape()));
  });
}

// Fills each line of y with what `compute` makes of that line of x, as Reals or Integers.
void map_lines(const Tensor& x, const Tensor& y, const AxisList& axes, const auto& compute) {
  Extents across = y.shape();
  for (const int axis : axes) at(across, axis) = 1;
  for_each_index(across, [&](const Extents& index) {
    const Tensor from = line_of(x, index, axes), to = line_of(y, index, axes);
    if (is_float(x.dtype())) return store(to, compute(from.to_vector<double>()));
    store(to, compute(from.to_vector<std::int64_t>()));
  });
}

}  // namespace

void Reduce::reference(const Tensors& x, const Tensor& y) const {
  map_lines(x[0], y, axes, [&]<class T>(const std::vector<T>& line) {
    T total = start_of<T>(combine);
    for (const T value : line) total = combined(combine, total, value);
    return std::vector{total};
  });
}

void ArgReduce::reference(const Tensors& x, const Tensor& y) const {
  map_lines(x[0], y, {axis}, [&]<class T>(const std::vector<T>& line) {
    auto best = std::ranges::find_if(line, scalar::is_nan<T>);
    if (best == line.end())
      best = combine == Combine::max ? std::ranges::max_element(line) : std::ranges::min_element(line);
    return Integers{best - line.begin()};
  });
}

void Softmax::reference(const Tensors& x, const Tensor& y) const {
  map_lines(x[0], y, {axis}, [&](const auto& values) {
    Reals line(values.begin(), values.end());
    double peak = -infinity, total = 0;
    for (const double value : line) peak = combined(Combine::max, peak, value);
    const bool masked = peak == -infinity;
    for (const double value : line) total += std::exp(value - peak);
    if (form == SoftmaxForm::logsumexp) return Reals{std::isinf(peak) ? peak : peak + std::log(total)};
    if (peak == infinity) total = 1;  // The finite elements have no share, and the infinite ones none that is known.
    double rest = 0;                  // Near 1, the total has lost the digits of this.
    for (const double value : line) rest += value < peak ? std::exp(value - peak) : 0;
    for (double& value : line) {
      value = masked ? -infinity : value - peak - (total < 2 ? std::log1p(rest) : std::log(total));
      if (form == SoftmaxForm::softmax) value = std::exp(value);
    }
    return line;
  });
}

void Cumulative::reference(const Tensors& x, const Tensor& y) const {
  map_lines(x[0], y, {axis}, [&]<class T>(std::vector<T> line) {
    if (reverse) std::ranges::reverse(line);
    T total = start_of<T>(combine);
    for (T& value : line) {
      const T before = std::exchange(total, combined(combine, total, value));
      value = exclusive ? before : total;
    }
    if (reverse) std::ranges::reverse(line);
    return line;
  });
}

void Recurrence::reference(const Tensors& x, const Tensor& y) const {
  for_each_index(with_item(y.shape(), axis, 1), [&](const Extents& index) {
    Reals a = line_of(x[0], index, {axis}).to_vector<double>(), line = line_of(x[1], index, {axis}).to_vector<double>();
    for (std::size_t step = 1; step < line.size(); ++step) {
      const std::size_t i = reverse ? line.size() - 1 - step : step;
      line[i] += a[i] * line[reverse ? i + 1 : i - 1];
    }
    store(line_of(y, index, {axis}), line);
  });
}

void ArgSort::reference(const Tensors& x, const Tensor& y) const {
  map_lines(x[0], y, {axis}, [&](const auto& line) {
    Integers order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](std::int64_t i, std::int64_t j) {
      const auto low = *(line.begin() + (descending ? j : i)), high = *(line.begin() + (descending ? i : j));
      return low < high || (scalar::is_nan(high) && !scalar::is_nan(low));
    });
    order.resize(static_cast<std::size_t>(extent_of(count)));
    return order;
  });
}

}  // namespace tenon
