// Random draws: rare events, the bits that a seed gave in the first release, and draws built on other threads.
#include <future>
#include <set>

#include "faults/expect.hpp"

namespace tenon::faults {
namespace {

TEST(Numbers, RareEventsAreRare) {
  Rng rng(1);
  const Function hits = compile({}, {sum(rng.bernoulli(1e-12, {1 << 22}))});
  int total = 0;
  for (int i = 0; i < 64; ++i) total += hits()[0].item<int>();
  EXPECT_EQ(total, 0);
}

// An f64 uniform has the leading bits of every draw with its seed. So a probability just to either side of the most
// extreme one shows how finely `bernoulli` tells them apart, with no need for billions of draws.
constexpr std::int64_t draw_count = 1 << 20;

TEST(Numbers, AProbabilityNearZeroOrOneIsNotRounded) {
  const Var uniform = Rng(1).uniform({draw_count}, f64);
  const Tensors extremes = compile({}, {amin(uniform), amax(uniform)})();
  const auto least = extremes[0].item<double>(), greatest = extremes[1].item<double>();
  const auto hits = [](const Operand& p) { return sum(Rng(1).bernoulli(p, {draw_count})); };
  for (const auto& [p, expected] : {std::pair<double, double>(least * (1 - 1e-6), 0), {least * (1 + 1e-6), 1}}) {
    EXPECT_EQ(eval(hits(p)).item<double>(), expected);
    for (const DType dtype : {f32, f64}) EXPECT_EQ(at(vec({p}, dtype), hits), Values{expected});
  }
  EXPECT_EQ(eval(hits(greatest - 1e-13)).item<int>(), draw_count - 1);
  EXPECT_EQ(eval(hits(greatest + 1e-13)).item<int>(), draw_count);

  const auto kept = [](double p) {
    return eval(sum(nn::dropout(ones({draw_count}), p, nn::Mode::training(Rng(1))) > 0)).item<int>();
  };
  EXPECT_EQ(kept(1 - greatest + 1e-13), draw_count - 1);
  EXPECT_EQ(kept(1 - greatest - 1e-13), draw_count);
}

TEST(Numbers, CertainEventsAreCertain) {
  const auto hits = [](const Var& p) { return sum(Rng(1).bernoulli(p, {1000, 7}), 0); };
  for (const DType dtype : {f32, f64})
    EXPECT_EQ(at(vec({0, 1, -1, 2, NAN, INFINITY, -INFINITY}, dtype), hits), (Values{0, 1000, 0, 1000, 0, 1000, 0}));
}

TEST(Numbers, AnOrdinaryProbabilityIsComparedWithAnF32Uniform) {
  // The hardest cases: each probability is its own uniform, or the least bit more.
  const Tensor uniform = eval(Rng(1).uniform({1000}));
  const auto hits = [](const Var& p) { return sum(Rng(1).bernoulli(p, {1000})); };
  EXPECT_EQ(at(uniform, hits), Values{0});
  const Tensor above = uniform.clone();
  for (float& p : above.data<float>()) p = std::nextafter(p, 2.0F);
  EXPECT_EQ(at(above, hits), Values{1000});
}

// Draws in every kind of body, nested. `build` makes each one.
using Draw = std::function<Var()>;
Values nested_draws(const std::function<Var(const Draw&)>& build) {
  Rng rng(7);
  const auto draw = [&] { return build([&] { return rng.uniform({}); }); };
  const auto lane = [&](const Vars& row) {
    const auto go_on = [&](const Vars& c) { return c[0] + draw() < 3; };
    const Var walked = while_loop(go_on, [&](const Vars& c) { return Vars{c[0] + draw()}; }, row, 20)[0];
    const Var chosen = cond(row[0] < 1, [&] { return Vars{draw()}; }, [&] { return row; })[0];
    return Vars{stack({walked, chosen, recompute([&](const Vars&) { return Vars{draw()}; }, row)[0]})};
  };
  const auto step = [&](const Vars&, const Vars&) { return Step{{}, vmap(lane, {zeros({2})})}; };
  return eval(scan(step, {}, {}, {.length = 2}).outputs[0]).to_vector<double>();
}

Var on_this_thread(const Draw& draw) { return draw(); }
Var on_another_thread(const Draw& draw) { return std::async(std::launch::async, draw).get(); }

TEST(Numbers, ASeedDrawsWhatItDidInTheFirstRelease) {
  const Values released{0x1.17d3cap+1, 0x1.bc6c7ap-1, 0x1.5606acp-1, 0x1.992378p+1, 0x1.3fb326p-1, 0x1.17576ep-1,
                        0x1.0b38e2p+1, 0x1.4f43a4p-1, 0x1.c57254p-2, 0x1.5f279ep+1, 0x1.4241ap-4,  0x1.03bfe8p-1};
  EXPECT_EQ(nested_draws(on_this_thread), released);
}

TEST(State, ADrawBuiltOnAnotherThreadIsNewAtEachStepOrRefused) {
  Rng rng(1);
  const auto body = [&](const Vars& c, const Vars&) {
    return Step{c, {std::async(std::launch::async, [&] { return rng.uniform({}); }).get()}};
  };
  const Values draws = eval(scan(body, {ones({})}, {}, {.length = 2}).outputs[0]).to_vector<double>();
  EXPECT_NE(draws[0], draws[1]);
}

TEST(State, ADrawDoesNotDependOnTheThreadThatBuiltIt) {
  const Values draws = nested_draws(on_another_thread);
  EXPECT_EQ(draws, nested_draws(on_this_thread));
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), draws.size());
}

TEST(State, ALoopLeavesDrawsThatAreNotItsOwnAlone) {
  const Var before = Rng(1).uniform({});
  Var unrelated;
  const auto body = [&](const Vars&, const Vars&) {
    unrelated = on_another_thread([] { return Rng(1).uniform({}); });
    return Step{{}, {before}};
  };
  const Values steps = eval(scan(body, {}, {}, {.length = 2}).outputs[0]).to_vector<double>();
  EXPECT_EQ(steps, Values(2, eval(unrelated).item<double>()));
}

}  // namespace
}  // namespace tenon::faults
