// `max_at` and `min_at`.
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TEST(ScatteredExtremes, MatchAMaskedReductionForRunsOfAnyLength) {
  for (const std::int64_t writes : {0, 1, 2, 3, 4, 5, 64, 65, 300}) {
    const Var base = noisy({3, 2}, 1), values = fed(noise({writes, 2}, 2, 1, f64), {"n", 2});
    for (const int places : {1, 3}) {
      const Var rows = fed(labels({writes}, places, 3), {"n"});
      const Var is_meant = reshape(rows, {-1, 1, 1}) == reshape(arange(3), {3, 1});
      const Var candidates = concatenate({where(is_meant, expand_dims(values, 1), base), base[newaxis]});
      expect_all_same({max_at(base, {rows}, values), min_at(base, {rows}, values)},
                      {amax(candidates, 0), amin(candidates, 0)});
    }
  }
}

TEST(ScatteredExtremes, TakeEverySubscriptAndDtype) {
  const Var x = typed(i32, {1, 2, 3, 4, 5, 6}, {{2, 3}}), columns = integers({-1, 0, 2});
  expect_values(max_at(x, {Slice{}, columns}, integers({9, 2, 7})), {2, 2, 9, 4, 5, 9});
  expect_values(min_at(x, {integers({1, 1, 1}), columns}, integers({0, 9, -1})), {1, 2, 3, 4, 5, -1});
  expect_values(max_at(x, {0, Slice{1}}, 3), {1, 3, 3, 4, 5, 6});
  expect_values(sum(max_at(zeros({100, 100}), {7, columns}, floats({1, 2, -3}))), {3});
  expect_values(scalar(1, f64) * max_at(zeros({3}), {columns}, 0.1), {0.1, 0, 0.1});
  EXPECT_ERROR(IndexError, "max_at: index 2", value_of(max_at(x, {columns}, 0)));
}

TEST(ScatteredExtremes, PassNanOn) {
  const Var rows = integers({0, 0, 0, 1}), values = floats({1, nan, 3, 4}), base = floats({0, nan, 2});
  expect_values(max_at(base, {rows}, values), {nan, nan, 2});
  expect_values(min_at(base, {rows}, values), {nan, nan, 2});
}

TEST(ScatteredExtremes, TiesShareTheDerivative) {
  const Var base = doubles({2, -inf, -inf}), values = doubles({2, 1, 2, 5, 2});
  const Var y = max_at(base, {integers({0, 0, 0, 1, 0})}, values);
  const Vars slopes = lop(y, {base, values}, ones_like(y));
  expect_values(slopes[0], {0.25, 0, 1});
  expect_values(slopes[1], {0.25, 0, 0.25, 1, 0.25});
}

TEST(ScatteredExtremes, UpdateStateInPlaceAndAFailedCallTakesThatBack) {
  const Var best = shared(Tensor::zeros({10'000, 4})), rows = input("rows", i64, {2}), next = input("next", i64, {});
  const Var updated = max_at(best, {rows}, cast(next, f32));
  const Function step = compile({rows, next}, {updated[next]}, {.updates = {{best, updated}}});
  const Tensor first_rows = Tensor::from<std::int64_t>({0, 1}, {2});
  const Tensors good{first_rows, Tensor::scalar<std::int64_t>(1)};
  EXPECT_LT(step.workspace_bytes(good), 10'000);
  EXPECT_EQ(step(good)[0].to_vector<int>(), std::vector(4, 1));
  EXPECT_ERROR(IndexError, "20000", step(first_rows, Tensor::scalar<std::int64_t>(20'000)));
  expect_values(sum(best), {8});
}

TEST(ScatteredExtremes, HaveLanesAndSecondDerivatives) {
  const auto f = [](const Vars& v) { return Vars{square(min_at(v[0], {v[2]}, v[1]))}; };
  check_derivatives(f, {noise({3, 2}, 1, 1, f64), noise({7, 2}, 2, 1, f64), labels({7}, 3, 3)});
  const Var base = noisy({2, 3}, 1), values = noisy({2, 4}, 2), rows = integers({0, 0, 0, 0, 2, 1, 0, 1}, {{2, 4}});
  expect_same(vmap(f, {base, values, rows})[0],
              stack({f({base[0], values[0], rows[0]})[0], f({base[1], values[1], rows[1]})[0]}));
}

}  // namespace
}  // namespace tenon::testing
