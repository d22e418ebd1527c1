#include "backends/cpu/indexing/row_sums.hpp"

#include <random>

#include "cpu/harness.hpp"

namespace tenon::cpu {
namespace {

TENON_TEST_ON_EVERY_TARGET(SumsOfRows);

template <class T>
void add_rows(const RowsToAdd<T>& rows, std::int64_t count, std::int64_t room, std::int64_t width) {
  const RowSums sums(count, room, width);
  const auto run = [&](const Launch& launch) { sums.add(rows, launch.scratch, launch.workers); };
  testing::launch({.run = run, .scratch_bytes = sums.scratch_bytes()}, {});
}

// Small integers make every order of summation exact.
template <class T>
void expect_exact_sums(std::int64_t count, std::int64_t room, std::int64_t width, bool is_gathered) {
  std::mt19937 engine(static_cast<unsigned>(count + width));
  const auto draw = [&]<class Number>(Number, std::int64_t size, std::int64_t limit, std::int64_t step = 1) {
    std::vector<Number> values(static_cast<std::size_t>(size));
    std::ranges::generate(values, [&] { return Number(std::int64_t(engine()) % limit * step); });
    return values;
  };
  const std::vector places = draw(std::int64_t{}, count, room), offsets = draw(std::int64_t{}, count, count, width);
  const std::vector table = draw(T{}, count * width, 9), weights = draw(T{}, count, 5);
  std::vector found = draw(T{}, room * width, 9), expected = found;
  const RowsToAdd<T> rows{.places = places.data(),
                          .offsets = is_gathered ? offsets.data() : nullptr,
                          .table = table.data(),
                          .weights = is_gathered ? weights.data() : nullptr,
                          .weight_step = 1,
                          .result = found.data()};
  for (std::size_t row = 0; row < places.size(); ++row) {
    const T* elements = table.data() + (is_gathered ? offsets[row] : std::int64_t(row) * width);
    T* total = expected.data() + places[row] * width;
    for (std::int64_t i = 0; i < width; ++i) total[i] += elements[i] * (is_gathered ? weights[row] : 1);
  }
  add_rows(rows, count, room, width);
  EXPECT_EQ(found, expected) << count << " rows of " << width << " into " << room;
}

TEST_P(SumsOfRows, AreExactAtEveryWidthWithFewPlacesOrMany) {
  for (const std::int64_t width : {1, 2, 7, 16, 33, 128, 167})
    for (const auto& [count, room] : {std::pair{0, 3}, {1, 1}, {700, 3}, {700, 400}, {20, 1000}})
      for (const bool is_gathered : {false, true}) {
        expect_exact_sums<float>(count, room, width, is_gathered);
        expect_exact_sums<double>(count, room, width, is_gathered);
      }
}

TEST_P(SumsOfRows, OfOneElementReachOnlyTheirPlacesHoweverCloseThoseAre) {
  for (std::int64_t distance = 0; distance < 100; ++distance) {
    const std::vector<std::int64_t> places{500 + distance, 500, 500 + distance};
    const std::vector<float> table{1, 2, 4};
    std::vector<float> found(1000, 8), expected = found;
    expected[500] += 2;
    expected[static_cast<std::size_t>(places[0])] += 5;
    add_rows<float>({places.data(), nullptr, table.data(), nullptr, 0, found.data()}, 3, 1000, 1);
    EXPECT_EQ(found, expected) << distance;
  }
}

TEST_P(SumsOfRows, KeepTheDigitsOfALongSum) {
  constexpr std::int64_t count = 1'000'000;
  for (const std::size_t width : {1U, 3U}) {
    const std::vector<std::int64_t> zeros(count);
    const std::vector<float> table(width, 0.1F);
    std::vector<float> total(width);
    add_rows<float>({zeros.data(), zeros.data(), table.data(), nullptr, 0, total.data()}, count, 1, std::ssize(table));
    for (const float sum : total) EXPECT_NEAR(sum, 100'000, 0.1);
  }
}

}  // namespace
}  // namespace tenon::cpu
