// The kernels along an axis, against loops over one line at a time.
#include "backends/cpu/axis/along_axis.hpp"

#include <cmath>
#include <list>
#include <numeric>
#include <random>

#include "cpu/harness.hpp"

namespace tenon::cpu {
namespace {

TENON_TEST_ON_EVERY_TARGET(AlongAxis);

using Line = std::vector<double>;
using Reference = std::function<Line(Line)>;
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// Short and long lines; packed, ragged and wide rows; several groups, strips and chunks to a task.
std::vector<AxisShape> shapes(DType dtype) {
  std::vector<AxisShape> all{{dtype, 1500, 2, 1}, {dtype, 1, 132001, 1}, {dtype, 1, 22003, 3}, {dtype, 2, 1031, 65},
                             {dtype, 2, 9, 1100}, {dtype, 7, 203, 1},    {dtype, 1, 22003, 7}};
  for (const int length : {1, 3, 10, 16, 67})
    for (const int inner : {1, 2, 3, 4, 7, 8, 10, 13, 21, 30, 35}) all.push_back({dtype, 5, length, inner});
  return all;
}

std::string describe(const AxisShape& shape) {
  return ::testing::PrintToString(std::vector{size_of(shape.dtype), shape.outer, shape.length, shape.inner});
}

// Multiples of 1/8, so that there are ties and sums are exact. With `specials`, a line has about one of them.
template <class T>
std::vector<T> sample(const AxisShape& shape, const Line& specials = {}) {
  std::minstd_rand random(
      static_cast<unsigned>(shape.length * 100 + shape.inner));  // NOLINT(bugprone-random-generator-seed)
  std::vector<T> x(static_cast<std::size_t>(shape.outer * shape.length * shape.inner));
  for (T& value : x) {
    const int whole = static_cast<int>(random() % 101) - 50;
    value = std::floating_point<T> ? static_cast<T>(whole / 8.0) : static_cast<T>(whole);
    if (!specials.empty() && random() % static_cast<std::size_t>(shape.length + 1) == 0)
      value = static_cast<T>(specials[random() % specials.size()]);
  }
  return x;
}

template <class Result, class T>
std::vector<Result> run(const Kernel& kernel, std::vector<T> x, std::int64_t size, int threads = 2) {
  std::vector<Result> y(static_cast<std::size_t>(size), 77);
  testing::launch(kernel, {x.data(), y.data()}, threads);
  return y;
}

template <class T>
Line line_of(const std::vector<T>& array, const AxisShape& shape, std::int64_t index) {
  const std::int64_t length = std::ssize(array) / (shape.outer * shape.inner), column = index % shape.inner;
  Line line;
  for (std::int64_t i = 0; i < length; ++i)
    line.push_back(static_cast<double>(array.data()[(index - column) * length + i * shape.inner + column]));
  return line;
}

// The tolerance is in epsilons of the result, relative to the expected value plus `floor`.
template <class Result, class T>
void expect_lines(const Kernel& kernel, const AxisShape& shape, const std::vector<T>& x, const Reference& reference,
                  double tolerance = 0, double floor = 0) {
  const std::int64_t lines = shape.outer * shape.inner;
  const auto y = run<Result>(kernel, x, lines * std::ssize(reference(line_of(x, shape, 0))));
  tolerance *= static_cast<double>(std::numeric_limits<Result>::epsilon());
  for (std::int64_t line = 0; line < lines; ++line) {
    const Line expected = reference(line_of(x, shape, line)), actual = line_of(y, shape, line);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double want = expected[i], got = actual[i];
      if (std::isfinite(want) ? std::abs(got - want) <= tolerance * (std::abs(want) + floor)
                              : got == want || (std::isnan(got) && std::isnan(want)))
        continue;
      FAIL() << describe(shape) << ", line " << line << ", element " << i << ": " << got << " is not " << want;
    }
  }
}

// Calls check(shape, x) for each shape in f32 and f64, with and without values that are not finite.
template <class Check>
void for_float_samples(const Check& check) {
  for (const Line& specials : {Line{}, Line{infinity, -infinity, not_a_number}}) {
    for (const AxisShape& shape : shapes(f32)) check(shape, sample<float>(shape, specials));
    for (const AxisShape& shape : shapes(f64)) check(shape, sample<double>(shape, specials));
  }
}

template <class Check>
void for_samples(const Check& check) {
  for_float_samples(check);
  for (const AxisShape& shape : shapes(i32)) check(shape, sample<std::int32_t>(shape));
}

double join(Combine combine, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return not_a_number;
  switch (combine) {
    case Combine::sum: return a + b;
    case Combine::prod: return a * b;
    case Combine::max: return std::max(a, b);
    case Combine::min: return std::min(a, b);
    case Combine::logaddexp: break;
  }
  return static_cast<double>(std::log(std::exp(static_cast<long double>(a)) + std::exp(static_cast<long double>(b))));
}

Reference running(Combine combine, bool reverse = false, bool exclusive = false) {
  return [=](Line line) {
    if (reverse) std::ranges::reverse(line);
    for (std::size_t i = 1; i < line.size(); ++i) line[i] = join(combine, line[i - 1], line[i]);
    if (exclusive) {
      line.insert(line.begin(), combine == Combine::prod ? 1 : 0);
      line.pop_back();
    }
    if (reverse) std::ranges::reverse(line);
    return line;
  };
}

Reference total(Combine combine) {
  return [=](const Line& line) { return Line{running(combine)(line).back()}; };
}

Reference sorted_positions(bool descending, std::int64_t count) {
  return [=](const Line& line) {
    const auto less = [](double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
    std::list<std::size_t> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    order.sort([&](auto i, auto j) { return descending ? less(line[j], line[i]) : less(line[i], line[j]); });
    return Line(order.begin(), std::next(order.begin(), count));
  };
}

Reference softmax_of(SoftmaxForm form) {
  return [=](Line line) {
    long double sum = 0;
    for (const double x : line) sum += std::exp(x);
    const auto log_sum = static_cast<double>(std::log(sum));
    if (form == SoftmaxForm::logsumexp) return Line{log_sum};
    for (double& x : line) {
      if (!std::isfinite(log_sum)) {
        x = std::isnan(sum) || x == infinity ? not_a_number : (form == SoftmaxForm::softmax ? 0 : -infinity);
      } else {
        x = form == SoftmaxForm::softmax ? std::exp(x) / static_cast<double>(sum) : x - log_sum;
      }
    }
    return line;
  };
}

constexpr std::array softmax_forms{SoftmaxForm::softmax, SoftmaxForm::log_softmax, SoftmaxForm::logsumexp};

TEST_P(AlongAxis, Reductions) {
  for_samples([]<class T>(const AxisShape& shape, const std::vector<T>& x) {
    for (const Combine combine : {Combine::sum, Combine::max, Combine::min})
      expect_lines<T>(reduce_kernel(shape, combine), shape, x, total(combine));
  });
}

TEST_P(AlongAxis, Products) {
  for_samples([]<class T>(const AxisShape& shape, std::vector<T> x) {
    for (T& value : x)
      if (std::isfinite(value)) value = value > 0 ? 1 : -1;
    x.back() = 3;
    expect_lines<T>(reduce_kernel(shape, Combine::prod), shape, x, total(Combine::prod));
    expect_lines<T>(cumulative_kernel(shape, Combine::prod, true, true), shape, x, running(Combine::prod, true, true));
  });
}

TEST_P(AlongAxis, ArgReductionsFindTheFirstNaNOrExtreme) {
  for_samples([]<class T>(const AxisShape& shape, const std::vector<T>& x) {
    for (const Combine combine : {Combine::max, Combine::min}) {
      expect_lines<std::int64_t>(arg_reduce_kernel(shape, combine), shape, x, [=](const Line& line) {
        auto found = std::ranges::find_if(line, [](double value) { return std::isnan(value); });
        if (found == line.end()) found = std::ranges::find(line, total(combine)(line)[0]);
        return Line{static_cast<double>(found - line.begin())};
      });
    }
  });
}

TEST_P(AlongAxis, Softmax) {
  for_float_samples([]<class T>(const AxisShape& shape, const std::vector<T>& x) {
    for (const SoftmaxForm form : softmax_forms)
      expect_lines<T>(softmax_kernel(shape, form), shape, x, softmax_of(form), 16,
                      form == SoftmaxForm::softmax ? 0 : 1);
  });
}

// With several lines to a tile, and with one. The last line is masked.
TEST_P(AlongAxis, SoftmaxLargerThanTheCache) {
  for (const AxisShape& shape : {AxisShape{f64, 2101, 1001, 1}, AxisShape{f64, 513, 4099, 1}}) {
    const Line row = sample<double>({f64, 1, shape.length, 1}), expected = softmax_of(SoftmaxForm::softmax)(row);
    Line x;
    for (std::int64_t i = 0; i + 1 < shape.outer; ++i)
      std::rotate_copy(row.begin(), row.begin() + i % shape.length, row.end(), std::back_inserter(x));
    x.resize(x.size() + row.size(), -std::numeric_limits<double>::infinity());
    const Line y = run<double>(softmax_kernel(shape, SoftmaxForm::softmax), x, std::ssize(x));
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < y.size(); ++i)
      wrong +=
          std::isinf(x[i]) ? y[i] != 0 : !(std::abs(y[i] / expected[(i + i / row.size()) % row.size()] - 1) < 1e-14);
    EXPECT_EQ(wrong, 0);
  }
}

TEST_P(AlongAxis, MaskedLines) {
  for (const AxisShape& shape : shapes(f32)) {
    auto x = sample<float>(shape);
    std::ranges::fill(x, -std::numeric_limits<float>::infinity());
    expect_lines<float>(reduce_kernel(shape, Combine::max), shape, x, total(Combine::max));
    x.back() = 500;
    for (const SoftmaxForm form : softmax_forms)
      expect_lines<float>(softmax_kernel(shape, form), shape, x, softmax_of(form), 1);
  }
}

TEST_P(AlongAxis, EmptyLines) {
  for (const int inner : {1, 3, 20}) {
    const AxisShape shape{f32, 2, 0, inner};
    const auto expect_all = [&](const Kernel& kernel, double value) {
      expect_lines<float>(kernel, shape, std::vector<float>{}, [=](const Line&) { return Line{value}; });
    };
    expect_all(reduce_kernel(shape, Combine::sum), 0);
    expect_all(reduce_kernel(shape, Combine::prod), 1);
    expect_all(softmax_kernel(shape, SoftmaxForm::logsumexp), -infinity);
  }
}

TEST_P(AlongAxis, RunningSums) {
  for_samples([]<class T>(const AxisShape& shape, const std::vector<T>& x) {
    for (const bool reverse : {false, true})
      for (const bool exclusive : {false, true})
        expect_lines<T>(cumulative_kernel(shape, Combine::sum, reverse, exclusive), shape, x,
                        running(Combine::sum, reverse, exclusive));
  });
}

TEST_P(AlongAxis, LongSumsStayAccurate) {
  constexpr std::int64_t size = 1 << 21;
  const std::vector<float> x(size, 0.1F);
  for (const int inner : {1, 2, 32}) {
    const AxisShape shape{f32, 1, size / inner, inner};
    const auto length = static_cast<double>(shape.length), sum = length * 0.1F;
    EXPECT_NEAR(run<float>(reduce_kernel(shape, Combine::sum), x, inner).back() / sum, 1, 4e-6);
    EXPECT_NEAR(run<float>(cumulative_kernel(shape, Combine::sum, false, false), x, size).back() / sum, 1, 1e-7);
    auto logits = x;
    std::fill_n(logits.begin(), inner, 1);
    const double first = 1 / (1 + (length - 1) * std::exp(0.1F - 1.0));
    EXPECT_NEAR(run<float>(softmax_kernel(shape, SoftmaxForm::softmax), logits, size).front() / first, 1, 4e-6);
  }
}

TEST_P(AlongAxis, BitsDoNotDependOnTheThreadCount) {
  for (const AxisShape& shape : {AxisShape{f64, 1, 200001, 1}, {f64, 1, 3001, 70}, {f64, 3001, 67, 1}}) {
    auto x = sample<double>(shape);
    for (double& value : x) value /= 3;
    for (const Kernel& kernel : {reduce_kernel(shape, Combine::sum), softmax_kernel(shape, SoftmaxForm::softmax),
                                 cumulative_kernel(shape, Combine::sum, false, false)}) {
      const auto alone = run<double>(kernel, x, std::ssize(x), 1);
      for (const int threads : {2, 3})
        EXPECT_TRUE(run<double>(kernel, x, std::ssize(x), threads) == alone) << describe(shape);
    }
  }
}

// The kernels below are the same for every instruction set.

TEST(AlongAxisInOrder, RunningExtremesAndLogAddExp) {
  for_float_samples([]<class T>(const AxisShape& shape, const std::vector<T>& x) {
    expect_lines<T>(cumulative_kernel(shape, Combine::max, false, false), shape, x, running(Combine::max));
    expect_lines<T>(cumulative_kernel(shape, Combine::min, true, false), shape, x, running(Combine::min, true));
    if (shape.length < 100)
      expect_lines<T>(cumulative_kernel(shape, Combine::logaddexp, false, false), shape, x, running(Combine::logaddexp),
                      16, 1);
  });
  const AxisShape shape{f64, 1, 3, 1};
  EXPECT_EQ(run<double>(cumulative_kernel(shape, Combine::logaddexp, false, false), Line{-infinity, -infinity, 2}, 3),
            (Line{-infinity, -infinity, 2}));
}

TEST(AlongAxisInOrder, RunningProductsAreNotRegrouped) {
  const AxisShape shape{f32, 1, 400, 1};
  std::vector<float> x;
  for (int i = 0; i < 100; ++i) x.insert(x.end(), {0x1p-100F, 0x1p100F, 0x1p100F, 0x1p-100F});
  expect_lines<float>(cumulative_kernel(shape, Combine::prod, false, false), shape, x, running(Combine::prod));
}

TEST(AlongAxisInOrder, IntegersWrapAndBooleansOrder) {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::vector<std::int64_t> x{Limits::max(), 2};
  EXPECT_EQ(run<std::int64_t>(reduce_kernel({i64, 1, 2, 1}, Combine::sum), x, 1)[0], Limits::min() + 1);
  EXPECT_EQ(run<std::int64_t>(cumulative_kernel({i64, 1, 2, 1}, Combine::prod, false, false), x, 2)[1], -2);
  using Bytes = std::vector<std::uint8_t>;
  EXPECT_EQ(run<std::uint8_t>(reduce_kernel({u8, 1, 2, 1}, Combine::sum), Bytes{200, 100}, 1), Bytes{44});
  EXPECT_EQ(run<std::uint8_t>(reduce_kernel({boolean, 2, 2, 1}, Combine::min), Bytes{1, 1, 1, 0}, 2), (Bytes{1, 0}));
  EXPECT_EQ(run<std::uint8_t>(cumulative_kernel({boolean, 1, 3, 1}, Combine::max, false, false), Bytes{0, 1, 0}, 3),
            (Bytes{0, 1, 1}));
}

TEST(AlongAxisInOrder, RecurrenceIgnoresTheFirstFactor) {
  for (const AxisShape& shape : shapes(f64)) {
    for (const bool reverse : {false, true}) {
      Line b = sample<double>(shape), a = b, y(b.size());
      for (std::size_t i = 0; i < a.size(); ++i) {
        const std::int64_t row = static_cast<std::int64_t>(i) / shape.inner % shape.length;
        a[i] = row == (reverse ? shape.length - 1 : 0) ? not_a_number : std::copysign(1, b[b.size() - 1 - i]);
      }
      testing::launch(recurrence_kernel(shape, reverse), {a.data(), b.data(), y.data()});
      for (std::int64_t i = 0; i < std::ssize(y); ++i) {
        const double factor = a.data()[i];
        const double carried = std::isnan(factor) ? 0 : factor * y.data()[reverse ? i + shape.inner : i - shape.inner];
        ASSERT_EQ(y.data()[i], carried + b.data()[i]) << describe(shape);
      }
    }
  }
}

TEST(AlongAxisInOrder, ArgsortIsStable) {
  const auto check = []<class T>(const AxisShape& shape, const std::vector<T>& x) {
    if (shape.length > 2000) return;
    for (const bool descending : {false, true})
      for (const std::int64_t count : {shape.length, ceil_div(shape.length, 2), ceil_div(shape.length, 50)})
        expect_lines<std::int64_t>(argsort_kernel(shape, descending, count), shape, x,
                                   sorted_positions(descending, count));
  };
  for_samples(check);
  const AxisShape zeros{f32, 9, 300, 1}, bytes{u8, 2, 300, 3}, longs{i64, 2, 300, 3};
  check(zeros, sample<float>(zeros, {-0.0, not_a_number, -not_a_number}));
  check(bytes, sample<std::uint8_t>(bytes));
  check(longs, sample<std::int64_t>(longs, {-0x1p63, 0x1p62}));
}

}  // namespace
}  // namespace tenon::cpu
