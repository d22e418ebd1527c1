#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

// Whole numbers make every order of summation exact. The sizes give no totals, one slice of them, and several.
TEST(ListedElements, AreGatheredAddedAndMarkedAsTheReferenceDoes) {
  for (const auto& [count, room] : {std::pair{0, 3}, {7, 1}, {301, 1000}, {1003, 900}, {5002, 70}, {70001, 37}}) {
    const Var shuffled = fed(labels({count}, room, 1)), whole = round(8 * noisy({count}, 2));
    for (const Var& positions : {shuffled, sort(shuffled) - room}) {
      const Var base = round(8 * noisy({room}, 3));
      const Vars results{base[positions], add_at(base, {positions}, whole),
                         add_at(cast(base, f32), {positions}, cast(whole, f32)),
                         add_at(base > 6, {positions}, (whole > 0) & (positions != room / 2))};
      expect_all_same(results, results, 0);
    }
  }
}

TEST(ListedElements, NameTheFirstPositionThatIsOutOfRange) {
  const Var table = noisy({10}, 1);
  for (const std::int64_t wrong : {std::int64_t{10}, std::int64_t{-11}, std::numeric_limits<std::int64_t>::min()}) {
    const Tensor positions = labels({70000}, 10, 2);
    positions.data<std::int64_t>()[50001] = wrong;
    positions.data<std::int64_t>()[69999] = 77;
    EXPECT_ERROR(IndexError, "index " + std::to_string(wrong), value_of(table[fed(positions)]));
  }
}

}  // namespace
}  // namespace tenon::testing
