// Reading or writing a small part of a large buffer costs that part, in a value and in its derivatives.
#include <gmock/gmock.h>

#include "autodiff/transforms.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"
#include "optim/passes.hpp"
#include "support/check.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using Subscripts = std::vector<Subscript>;

// Each buffer has an axis this long, and nothing else has so many elements.
constexpr std::int64_t long_axis = 5000, steps = 4;

bool is_whole(const Var& value) { return element_count(value.shape()) >= long_axis; }

Body optimised(const Vars& outputs) { return Pipeline({}, transforms).run({feed_for(outputs).inputs, outputs}, {}); }

// ---- Looking for work of a buffer's size ----

// Whether a node gives a new version of this operand, or hands it on.
bool takes_over(const Node& node, std::size_t operand);

// The parameter of which a value is a version, or an empty Var.
Var origin_of(const Var& value) {
  const VarSpan x = operands_of(value);
  const std::size_t index = Access::index(value);
  if (made_by<Input>(value) != nullptr) return value;
  if (op_of(value).is<Scatter, Reshape>()) return origin_of(x[0]);
  if (const auto* loop = made_by<Loop>(value))
    return std::cmp_less_equal(index, loop->carries) ? origin_of(x[index]) : Var();
  const auto* branch = made_by<Branch>(value);
  for (std::size_t i = 0; branch != nullptr && i < x.size(); ++i) {
    const auto hands_on = [&](const Body& side) { return origin_of(side.results[index]).is(side.parameters[i]); };
    if (std::ranges::all_of(branch->bodies, hands_on)) return origin_of(x[i]);
  }
  return {};
}

bool takes_over(const Node& node, std::size_t operand) {
  if (const auto* loop = node.op->as<Loop>()) return std::cmp_less_equal(operand, loop->carries);
  const auto* branch = node.op->as<Branch>();
  if (branch == nullptr) return node.op->is<Scatter>() && operand == 0;
  return std::ranges::any_of(branch->bodies, [&](const Body& side) {
    const Var& parameter = side.parameters[operand];
    return std::ranges::any_of(side.results, [&](const Var& result) { return origin_of(result).is(parameter); });
  });
}

// What a body does that takes a pass over a whole buffer, if every write that can be is done in place.
std::vector<std::string> whole_work_in(const Body& body) {
  std::vector<std::string> found;
  ValueMap<int> writers;
  const auto write_to = [&](Var version) {
    while (made_by<Reshape>(version) != nullptr) version = Var(operands_of(version)[0]);
    if (is_whole(version) && ++writers[version] > 1) found.push_back("a copy of " + to_expression(version));
  };
  for (const NodePtr& node : topological_order(body.results)) {
    const bool is_free = node->op->traits().view || node->op->is<Full>();
    for (const Var& value : outputs_of(node))
      if (is_whole(value) && !is_free && !is_set(origin_of(value))) found.push_back(to_expression(value));
    for (std::size_t i = 0; i < node->operands.size(); ++i) {
      if (takes_over(*node, i)) write_to(node->operands[i]);
      if (is_whole(node->operands[i]) && !is_free && !node->op->is<Gather, Scatter, Loop, Branch>())
        found.push_back(to_expression(output_of(node)));
    }
    if (!runs_bodies(*node)) continue;
    for (const Body* inner : bodies_of(*node->op)) found = joined(found, whole_work_in(*inner));
  }
  for (const Var& result : body.results) {
    write_to(result);
    if (is_whole(result) && !is_set(origin_of(result))) found.push_back("the result " + to_expression(result));
  }
  return found;
}

std::vector<std::string> whole_work_at_each_step(const Body& body) {
  std::vector<std::string> found;
  for (const NodePtr& node : topological_order(body.results)) {
    if (!node->op->is<Loop>()) continue;
    const Loop& loop = *node->op->as<Loop>();
    found = joined(found, whole_work_in(loop.body));
    const LoopParts parts(loop, to_vars(node->operands));
    if (std::ranges::any_of(parts.outputs, is_whole)) found.emplace_back("a stack of whole buffers");
  }
  return found;
}

// ---- The cases ----

// A way to name a part of a buffer, from a position.
struct Indexing {
  std::string name;
  Extents shape;
  std::function<Var(const Var& x, const Var& i)> read;
  std::function<Subscripts(const Var& i)> subscripts;
};

#define INDEXING(name, shape, ...)                                                       \
  Indexing {                                                                             \
    name, shape, [](const Var& x, [[maybe_unused]] const Var& i) { return x[{__VA_ARGS__}]; }, \
        []([[maybe_unused]] const Var& i) { return Subscripts{__VA_ARGS__}; }            \
  }

std::vector<Indexing> indexings() {
  const Extents line{long_axis}, tall{long_axis, 3}, wide{6, long_axis}, cache{2, long_axis, 2};
  return {
      INDEXING("Element", line, i),
      INDEXING("Row", tall, i),
      INDEXING("Column", wide, Slice{}, i),
      INDEXING("MiddleAxis", cache, Slice{}, i),
      INDEXING("TwoTensors", tall, i, mod(i, 3)),
      INDEXING("IntegerAndTensor", wide, 3, i),
      INDEXING("SliceAndTensor", wide, Slice{2, 5}, i),
      INDEXING("TensorAndBackwardSlice", cache, Slice{{}, {}, -1}, i, 1),
      INDEXING("FixedRow", tall, 2),
      INDEXING("FixedColumns", wide, Slice{}, Slice{1, 5, 2}),
      INDEXING("RepeatedRows", tall, stack({i, i + 2, i})),
      INDEXING("RepeatedColumns", wide, Slice{}, stack({i, i + 2, i})),
  };
}

// Its slopes have poles, so its derivatives have guards.
Var hazardous(const Var& x) { return sqrt(x + 2) / log(x + 3); }

// The state is a buffer and a scalar. A step may also read the buffer as it first was.
using Stepper = std::function<Vars(const Vars& state, const Var& i, const Var& first)>;

std::vector<std::pair<std::string, Stepper>> steppers(const Indexing& at) {
  const Stepper reads = [=](const Vars& c, const Var& i, const Var& first) {
    return Vars{c[0], hazardous(c[1] * mean(at.read(first, i) * at.read(first, i + 1)))};
  };
  const Stepper sets = [=](const Vars& c, const Var& i, const Var&) {
    const Var next = set_at(c[0], at.subscripts(i + 1), hazardous(at.read(c[0], i)) * c[1]);
    return Vars{next, hazardous(mean(square(at.read(next, i + 1))))};
  };
  const Stepper adds = [=](const Vars& c, const Var& i, const Var& first) {
    const Var part = at.read(c[0], i) * at.read(first, i);
    return Vars{add_at(c[0], at.subscripts(i + 1), hazardous(part) * 0.1), c[1] * cos(reshape(c[0], {-1})[1])};
  };
  return {{"reads", reads}, {"sets", sets}, {"adds", adds}};
}

Vars scanned(const Stepper& step, const Vars& start, const Var& first, std::int64_t count = steps) {
  return scan([&](const Vars& c, const Vars& i) { return Step{step(c, i[0], first)}; }, start, {arange(count)}).carry;
}

Vars while_less(const Stepper& step, const Vars& start, const Var& first, const Var& count) {
  const auto body = [&](const Vars& c) { return joined(step(part_of(c, 0, 2), c[2], first), {c[2] + 1}); };
  return part_of(while_loop([&](const Vars& c) { return c[2] < count; }, body, joined(start, {zeros({}, i64)}), 8), 0, 2);
}

Stepper sometimes(const Stepper& step) {
  return [=](const Vars& c, const Var& i, const Var& first) {
    return cond(i != 1, [&] { return step(c, i, first); }, [&] { return Vars{c[0], sin(c[1])}; });
  };
}

Stepper nested(const Stepper& step) {
  return [=](const Vars& c, const Var& i, const Var& first) {
    const Stepper inner = [&](const Vars& d, const Var& j, const Var&) { return step(step(d, i, first), i + j, first); };
    return scanned(inner, c, first, 2);
  };
}

// The step reads the buffer inside `control`, and writes to it afterwards.
Stepper reading_in(const Indexing& at, const std::function<Stepper(const Stepper&)>& control) {
  const Stepper reads = control(steppers(at)[0].second);
  return [=](const Vars& c, const Var& i, const Var&) {
    const Var seen = reads({zeros({}, f64), c[1]}, i, c[0])[1];
    return Vars{set_at(c[0], at.subscripts(i + 1), c[1]), seen};
  };
}

// The cost reads only some of the buffer, and the buffer comes from a function with a pole. So masks are needed all the
// way back.
Var cost_of(const Var& x, const std::function<Vars(const Vars& start, const Var& first)>& run) {
  const Var first = sqrt(x + 1.5) - 1;
  const Vars last = run({first * 0.5, scalar(0.7, f64)}, first);
  return sum(square(reshape(last[0], {-1})[Slice{0, {}, 2}])) * 0.01 + last[1];
}

struct Derivatives {
  Derivatives(const Var& cost, const Var& x, const Var& v)
      : slope(rop(cost, x, v)), gradient(grad(cost, x)), curvature(hvp(cost, x, v)), again(grad(sum(gradient * v), x)) {}

  Var slope, gradient, curvature, again;
};

void expect_right(const std::function<Var(const Var&)>& f, const Extents& shape) {
  constexpr double h = 1e-5;
  const Var x = noisy(shape, 1), v = noisy(shape, 2), cost = f(x), above = x + h * v, below = x - h * v;
  const Derivatives d(cost, x, v);
  const Tensors found = values_of({cost, d.slope, sum(d.gradient * v), d.curvature, d.again});
  const Var up = f(above), down = f(below);
  const Tensors expected = values_of({cost, (up - down) / (2 * h), (grad(up, above) - grad(down, below)) / (2 * h)},
                                     {.optimize = Optimize::none});
  expect_close(found[0], expected[0], 1e-12);
  for (const std::size_t i : {1U, 2U}) expect_close(found[i], expected[1], 1e-6);
  for (const std::size_t i : {3U, 4U}) expect_close(found[i], expected[2], 1e-6);
}

void expect_right_and_cheap(const std::function<Var(const Var&)>& f, const Extents& shape) {
  expect_right(f, shape);
  const Var x = noisy(shape, 1), cost = f(x);
  const Derivatives d(cost, x, noisy(shape, 2));
  int order = 0;
  for (const Var& output : {cost, d.slope, d.gradient, d.curvature, d.again}) {
    const Body plan = optimised({output});
    EXPECT_THAT(whole_work_at_each_step(plan), ::testing::IsEmpty()) << "output " << order++ << (getenv("SHOW") ? Planned({output}).text() : "");
  }
}

class PartialWrites : public ::testing::TestWithParam<Indexing> {
 protected:
  static void check(const std::function<Vars(const Vars& start, const Var& first)>& run) {
    expect_right_and_cheap([&](const Var& x) { return cost_of(x, run); }, GetParam().shape);
  }

  static void check_scans(const std::function<Stepper(const Stepper&)>& control) {
    for (const auto& [name, step] : steppers(GetParam())) {
      SCOPED_TRACE(name);
      check([&](const Vars& start, const Var& first) { return scanned(control(step), start, first); });
    }
  }
};

TEST_P(PartialWrites, InAScan) { check_scans(std::identity()); }
TEST_P(PartialWrites, InABranch) { check_scans(&sometimes); }
TEST_P(PartialWrites, InAnInnerLoop) { check_scans(&nested); }

TEST_P(PartialWrites, InAWhileLoop) {
  for (const auto& [name, step] : steppers(GetParam())) {
    SCOPED_TRACE(name);
    check([&](const Vars& start, const Var& first) { return while_less(step, start, first, scalar(steps, i64)); });
  }
}

TEST_P(PartialWrites, InABranchOfAnInnerWhileLoop) {
  check_scans([](const Stepper& step) -> Stepper {
    return [=](const Vars& c, const Var& i, const Var& first) { return while_less(sometimes(step), c, first, i); };
  });
}

TEST_P(PartialWrites, AfterReadsInABranchOrAnInnerLoop) {
  for (const auto control : {&sometimes, &nested})
    check([&](const Vars& start, const Var& first) { return scanned(reading_in(GetParam(), control), start, first); });
}

TEST_P(PartialWrites, Unrolled) {
  const Extents& shape = GetParam().shape;
  for (const auto& [name, step] : steppers(GetParam())) {
    SCOPED_TRACE(name);
    const auto unrolled = [&](const Var& x, int count) {
      return cost_of(x, [&](Vars state, const Var& first) {
        const Var start = scalar(0, i64);
        for (int i = 0; i < count; ++i) state = step(state, start + i, first);
        return state;
      });
    };
    expect_right([&](const Var& x) { return unrolled(x, steps); }, shape);
    // Nodes that make a new buffer, and writes to a version that something else writes to.
    const auto whole_passes = [&](int count) {
      const Var x = noisy(shape, 1), cost = unrolled(x, count);
      const Derivatives d(cost, x, noisy(shape, 2));
      std::vector<int> passes;
      for (const Var& output : {cost, d.slope, d.gradient, d.curvature, d.again}) {
        ValueMap<int> writers;
        passes.push_back(0);
        const Body plan = Pipeline({.disable = {"fuse"}}, transforms).run({feed_for({output}).inputs, {output}}, {});
        for (const NodePtr& node : topological_order(plan.results)) {
          if (!is_whole(output_of(node)) || node->op->traits().view) continue;
          const bool is_in_place = node->op->is<Scatter>() && ++writers[node->operands[0]] == 1 &&
                                   made_by<Transpose>(node->operands[0]) == nullptr;
          passes.back() += is_in_place ? 0 : 1;
        }
      }
      return passes;
    };
    EXPECT_EQ(whole_passes(60), whole_passes(120));
  }
}

TEST_P(PartialWrites, AnUpdateIsOneScatter) {
  const Indexing& at = GetParam();
  const Var state = noisy(at.shape, 1), i = scalar(1, i64), part = sin(at.read(state, i));
  const Var descended = state - 0.1 * grad(sum(part), state);
  for (const Var& next : {set_at(state, at.subscripts(i), part), add_at(state, at.subscripts(i), part), descended}) {
    EXPECT_THAT(whole_work_in(optimised({next})), ::testing::IsEmpty());
    expect_same(next, next);
  }
}

INSTANTIATE_TEST_SUITE_P(, PartialWrites, ::testing::ValuesIn(indexings()),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace
}  // namespace tenon::testing
