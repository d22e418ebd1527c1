// The kernel IR's builder, text and verifier.
#include <gmock/gmock.h>

#include "runtime/kernel/builder.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using ir::Opcode;

// Adds up a0 for as long as it is not negative, and checks each step's number.
ir::Routine running_total() {
  ir::Builder b;
  const ir::Address x{b.add_array(f32)}, y{b.add_array(f32)};
  const ir::Value zero = b.constant(f32, 0);
  const ir::Values last = b.loop({b.add_parameter(5), zero}, [&](const ir::Values& state) {
    b.check(b.apply(Fn::less, {state[0], b.integer(9)}), state[0], [](std::int64_t, Sizes) {});
    const ir::Value item = b.load(b.moved(x, state[0], b.integer(2))), goes_on = b.apply(Fn::less_equal, {zero, item});
    const auto added = [&] { return ir::Values{b.apply(Fn::add, {state[1], item})}; };
    return ir::Values{goes_on, b.branch(goes_on, added, [&] { return ir::Values{state[1]}; })[0]};
  });
  b.store(y, last[1]);
  return std::move(b).finish().routine;
}

TEST(KernelIr, PrintsLoopsBranchesAndChecks) {
  EXPECT_EQ(to_text(running_total()), R"(routine(a0: f32, a1: f32; v0) {
  v1: i64, v2: f32 = loop(v0, 0f32) with (v3: i64, v4: f32) {
    v5: boolean = less(v3, 9)
    check(v5, v3) else refusal 0
    v6: f32 = a0[v3 * 2]
    v7: boolean = less_equal(0f32, v6)
    v8: f32 = branch(v7) {
      v9: f32 = add(v4, v6)
      yield v9
    } else {
      yield v4
    }
    yield v7, v8
  }
  a1[0] = v2
}
)");
}

TEST(KernelIr, ShowsAPlanWithItsSizesAsParameters) {
  const Planned planned({relu(noisy({5, 7}, 1) + noisy({7}, 2))});
  EXPECT_EQ(planned.function.kernel_text(planned.arguments), R"(kernel fused(f64[5, 7], f64[5, 7]) -> f64[5, 7]
  routine(a0: f64, a1: f64, a2: f64; v0, v1, v2) for v3 < v0, v4 < v1 {
    v5: f64 = a0[v3 * v2 + v4]
    v6: f64 = a1[v4]
    v7: f64 = add(v5, v6)
    v8: f64 = relu(v7)
    a2[v3 * v2 + v4] = v8
  }
  where v0 = 5, v1 = 7, v2 = 7
)");
}

TEST(KernelIr, HoldsTheEpilogueOfAProduct) {
  const Planned planned({tanh(matmul(noisy({5, 7}, 1), noisy({7, 3}, 2)))});
  EXPECT_THAT(planned.function.kernel_text(planned.arguments),
              ::testing::AllOf(::testing::HasSubstr("a1: f64 over a0"), ::testing::HasSubstr("= tanh(")));
}

TEST(KernelIr, MergesFoldsAndDropsButKeepsWhatCouldBeANan) {
  ir::Builder b;
  const ir::Address x{b.add_array(f32)};
  const ir::Value a = b.load(x), zero = b.constant(f32, 0);
  EXPECT_EQ(b.load(x), a);
  EXPECT_EQ(b.apply(Fn::exp, {a}), b.apply(Fn::exp, {a}));
  EXPECT_EQ(b.known(b.apply(Fn::multiply, {b.integer(6), b.integer(-7)})), -42);
  EXPECT_EQ(b.apply(Fn::multiply, {b.cast(b.integer(1), f32), a}), a);
  b.store({b.add_array(f32)}, b.apply(Fn::add, {b.apply(Fn::multiply, {a, zero}), zero}));
  EXPECT_EQ(std::move(b).finish().routine.body.instructions.size(), 4);
}

TEST(KernelIr, TheVerifierNamesEachKindOfFault) {
  const auto refuses = [](std::string_view fault, const std::function<void(ir::Routine&, ir::Instruction&)>& spoil) {
    ir::Routine routine = running_total();
    spoil(routine, routine.body.instructions[0]);
    EXPECT_ERROR(GraphError, fault, ir::verify(routine));
  };
  using R = ir::Routine&;
  using Loop = ir::Instruction&;
  refuses("outside its region",
          [](R r, Loop loop) { r.body.instructions[1].operands = {loop.regions[0].arguments[1]}; });
  refuses("before it is set", [](R r, Loop) { std::ranges::reverse(r.body.instructions); });
  refuses("set twice", [](R, Loop loop) { loop.results[1] = loop.regions[0].arguments[1]; });
  refuses("operands are not", [](R r, Loop) { r.arrays[1].dtype = f64; });
  refuses("operands are not", [](R, Loop loop) { loop.regions[0].instructions[0].fn = Fn::exp; });
  refuses("results are not", [](R r, Loop) { r.arrays[0].dtype = i32; });
  refuses("names no array", [](R r, Loop) { r.arrays.pop_back(); });
  refuses("names no refusal", [](R r, Loop) { r.refusals.clear(); });
  refuses("does not yield", [](R, Loop loop) { loop.regions[0].yields.pop_back(); });
  refuses("sides of a branch", [](R, Loop loop) { loop.regions[0].instructions.back().regions[1].yields.clear(); });
  refuses("number of regions", [](R, Loop loop) { loop.opcode = Opcode::branch; });
  refuses("not an i64",
          [](R, Loop loop) { loop.regions[0].instructions[2].address.terms[0].stride = loop.operands[1]; });
}

}  // namespace
}  // namespace tenon::testing
