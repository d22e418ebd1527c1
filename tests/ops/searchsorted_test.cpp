// searchsorted, against the standard library's binary searches.
#include <algorithm>
#include <cmath>

#include "support/check.hpp"

namespace tenon::testing {
namespace {

Numbers expected_positions(const Numbers& sorted, const Numbers& values, bool right) {
  const auto is_less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  Numbers positions;
  for (const double value : values) {
    const auto place =
        right ? std::ranges::upper_bound(sorted, value, is_less) : std::ranges::lower_bound(sorted, value, is_less);
    positions.push_back(static_cast<double>(place - sorted.begin()));
  }
  return positions;
}

Tensor vector_of(const Numbers& values) { return Tensor::from(values, {std::ssize(values)}); }

TEST(Searchsorted, AgreesWithTheStandardLibraryAtEveryLength) {
  const Numbers all{-inf, -inf, -2, -0.0, 0, 1, 1, 1, 2.5, 7, inf, nan, nan};
  const Numbers values{nan, -inf, -3, -2, 0, -0.0, 0.5, 1, 2.5, 3, 7, 8, inf};
  for (const bool right : {false, true}) {
    const Var table = input("table", f64, {"n"}), x = input("x", f64, {"m"});
    const Function of_any_length = compile({table, x}, {searchsorted(table, x, {.right = right})});
    for (std::ptrdiff_t length = 0; length <= std::ssize(all); ++length)
      for (const Numbers& sorted :
           {Numbers(all.begin(), all.begin() + length), Numbers(all.end() - length, all.end())}) {
        SCOPED_TRACE(length);
        const Numbers expected = expected_positions(sorted, values, right);
        expect_values(searchsorted(floats(sorted), floats(values), {.right = right}), expected);
        EXPECT_EQ(of_any_length(vector_of(sorted), vector_of(values))[0].to_vector<double>(), expected);
      }
    EXPECT_EQ(of_any_length(vector_of(all), vector_of({}))[0].size(), 0);
  }
}

TEST(Searchsorted, FindsManyValuesInALongTable) {
  const Var table = sort(noisy({3000}, 1)), values = noisy({50, 100}, 2);
  const Numbers expected = expected_positions(numbers_of(table), numbers_of(values), false);
  expect_values(searchsorted(table, values), expected);
  expect_values(searchsorted(fed(value_of(table), {"n"}), values), expected);
}

TEST(Searchsorted, ComparesAsTheOperatorsDo) {
  expect_type(searchsorted(floats({1, 2}), 1.5), "i64[]");
  expect_values(searchsorted(integers({1, 2, 3}), floats({1.5, 3})), {1, 2});
  expect_values(searchsorted(typed(u8, {0, 255}), 1000), {2});
  expect_values(searchsorted(typed(boolean, {0, 0, 1}), typed(boolean, {0, 1}), {.right = true}), {2, 3});
  const Var large = integers({0, 1, 2}) + (std::int64_t{1} << 60);
  expect_values(searchsorted(large, large), {0, 1, 2});
}

TEST(Searchsorted, GivesEachRowOrLaneItsOwnTable) {
  const Tensor tables = Tensor::from<double>({1, 2, 3, 10, 20, 30}, {2, 3});
  const Var values = doubles({2.5, 15, 0, 25}, Extents{2, 2});
  for (const Var& rows : {fed(tables), fed(tables, {2, "n"})}) {
    expect_values(searchsorted(rows, values), {2, 3, 0, 2});
    expect_values(searchsorted(rows, values[Slice{0, 1}]), {2, 3, 0, 1});
    expect_values(searchsorted(rows[Slice{1, 2}], values), {0, 1, 0, 2});
    expect_values(vmap([](const Vars& v) { return Vars{searchsorted(v[0], v[1])}; }, {rows, values})[0], {2, 3, 0, 2});
    expect_values(vmap([](const Vars& v) { return Vars{searchsorted(v[0], 15)}; }, {rows})[0], {3, 1});
    expect_values(vmap([&](const Vars& v) { return Vars{searchsorted(rows[0], v[0])}; }, {values})[0], {2, 3, 0, 3});
    const auto step = [](const Vars&, const Vars& v) { return Step{{}, {searchsorted(v[0], v[1])}}; };
    expect_values(scan(step, {}, {rows, values}).outputs[0], {2, 3, 0, 2});
  }
}

TEST(Searchsorted, LetsDerivativesThroughAnInterpolation) {
  const auto interpolated = [](const Vars& v) {
    const Var &knots = v[0], &x = v[1], upper = searchsorted(knots, x), low = knots[upper - 1], high = knots[upper];
    return Vars{sin(low) + (sin(high) - sin(low)) * (x - low) / (high - low)};
  };
  const Tensors arguments{vector_of({0, 1, 3, 4}), vector_of({0.5, 3.25, 2})};
  check_derivatives(interpolated, arguments);
  const Vars named{fed(arguments[0], {"n"}), fed(arguments[1])}, known{fed(arguments[0]), fed(arguments[1])};
  const Tensors found = values_of(grad(sum(interpolated(named)[0]), named));
  const Tensors expected = values_of(grad(sum(interpolated(known)[0]), known));
  for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-14);
}

TEST(Searchsorted, RefusesShapesThatDoNotFit) {
  EXPECT_ERROR(ShapeError, "needs an axis", searchsorted(scalar(1), floats({1})));
  EXPECT_ERROR(ShapeError, "the rank of", searchsorted(noisy({2, 3}, 1), noisy({3}, 2)));
  EXPECT_ERROR(ShapeError, "searchsorted", searchsorted(noisy({2, 3}, 1), noisy({4, 3}, 2)));
}

}  // namespace
}  // namespace tenon::testing
