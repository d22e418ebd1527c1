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

Var origin_of(Var value);

// The operand of which a value is the next version, or an empty Var.
Var version_before(const Var& value) {
  const VarSpan x = operands_of(value);
  const std::size_t index = Access::index(value);
  if (op_of(value).is<Scatter, Reshape>()) return x[0];
  if (const auto* loop = made_by<Loop>(value)) return std::cmp_less_equal(index, loop->carries) ? x[index] : Var();
  const auto* branch = made_by<Branch>(value);
  for (std::size_t i = 0; branch != nullptr && i < x.size(); ++i) {
    const auto hands_on = [&](const Body& side) { return origin_of(side.results[index]).is(side.parameters[i]); };
    if (std::ranges::all_of(branch->bodies, hands_on)) return x[i];
  }
  return {};
}

// The parameter of which a value is a version, or an empty Var.
Var origin_of(Var value) {
  while (is_set(value) && made_by<Input>(value) == nullptr) value = version_before(value);
  return value;
}

// Whether a node gives a new version of this operand, or hands it on.
bool takes_over(const Node& node, std::size_t operand) {
  if (!is_whole(node.operands[operand])) return false;
  if (const auto* loop = node.op->as<Loop>()) return std::cmp_less_equal(operand, loop->carries);
  const auto* branch = node.op->as<Branch>();
  if (branch == nullptr) return node.op->is<Scatter>() && operand == 0;
  return std::ranges::any_of(branch->bodies, [&](const Body& side) {
    const Var& parameter = side.parameters[operand];
    Vars versions = side.results;
    for (const NodePtr& inner : topological_order(side.results))
      for (std::size_t i = 0; i < inner->operands.size(); ++i)
        if (takes_over(*inner, i)) versions.push_back(inner->operands[i]);
    return std::ranges::any_of(versions, [&](const Var& version) { return origin_of(version).is(parameter); });
  });
}

// What a body does that takes a pass over a whole buffer, if every write that can be is done in place.
std::vector<std::string> whole_work_in(const Body& body) {
  std::vector<std::string> found;
  ValueMap<int> writers;
  const auto write_to = [&](Var version) {
    while (made_by<Reshape>(version) != nullptr) version = Var(operands_of(version)[0]);
    const bool has_no_buffer = op_of(version).traits().view || made_by<Full>(version) != nullptr;
    if (is_whole(version) && (has_no_buffer || ++writers[version] > 1))
      found.push_back("a copy of " + to_expression(version));
  };
  for (const NodePtr& node : topological_order(body.results)) {
    const bool is_free = node->op->traits().view || node->op->is<Full, Input>();
    for (const Var& value : outputs_of(node))
      if (is_whole(value) && !is_free && !is_set(version_before(value))) found.push_back(to_expression(value));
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

#define INDEXING(name, shape, ...)                                                             \
  Indexing {                                                                                   \
    name, shape, [](const Var& x, [[maybe_unused]] const Var& i) { return x[{__VA_ARGS__}]; }, \
        []([[maybe_unused]] const Var& i) { return Subscripts{__VA_ARGS__}; }                  \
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
      INDEXING("OneFromEachRow", wide, arange(6), arange(6) + i),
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
  return part_of(while_loop([&](const Vars& c) { return c[2] < count; }, body, joined(start, {zeros({}, i64)}), 8), 0,
                 2);
}

Stepper sometimes(const Stepper& step) {
  return [=](const Vars& c, const Var& i, const Var& first) {
    return cond(i != 1, [&] { return step(c, i, first); }, [&] { return Vars{c[0], sin(c[1])}; });
  };
}

Stepper nested(const Stepper& step) {
  return [=](const Vars& c, const Var& i, const Var& first) {
    const Stepper inner = [&](const Vars& d, const Var& j, const Var&) {
      return step(step(d, i, first), i + j, first);
    };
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
      : slope(rop(cost, x, v)),
        gradient(grad(cost, x)),
        curvature(hvp(cost, x, v)),
        again(grad(sum(gradient * v), x)) {}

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
    EXPECT_THAT(whole_work_at_each_step(plan), ::testing::IsEmpty()) << "output " << order++;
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

// Short chains are rewritten in other ways, so the shorter one here is already long.
void expect_cheap_when_unrolled(const Stepper& step, const Extents& shape) {
  const auto unrolled = [&](const Var& x, int count) {
    return cost_of(x, [&](Vars state, const Var& first) {
      const Var start = scalar(0, i64);
      for (int i = 0; i < count; ++i) state = step(state, start + i, first);
      return state;
    });
  };
  expect_right([&](const Var& x) { return unrolled(x, steps); }, shape);
  const auto whole_work = [&](int count) {
    const Var x = noisy(shape, 1), cost = unrolled(x, count);
    const Derivatives d(cost, x, noisy(shape, 2));
    return whole_work_in(optimised({cost, d.slope, d.gradient, d.curvature, d.again})).size();
  };
  EXPECT_EQ(whole_work(50), whole_work(60));
}

TEST_P(PartialWrites, Unrolled) {
  const auto all = steppers(GetParam());
  const Stepper in_turn = [&](const Vars& c, const Var& i, const Var& first) {
    return all[0].second(all[1].second(all[2].second(c, i, first), i, first), i, first);
  };
  expect_cheap_when_unrolled(in_turn, GetParam().shape);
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

TEST(PartialWritesInBranches, Unrolled) {
  const Indexing row = indexings()[1];
  expect_cheap_when_unrolled(sometimes(steppers(row)[2].second), row.shape);
  expect_cheap_when_unrolled(reading_in(row, &sometimes), row.shape);
}

TEST(PartialWritesInLoops, ThreeDeep) {
  const Indexing column = indexings()[2];
  for (const auto& [name, step] : steppers(column)) {
    const auto run = [&](const Vars& start, const Var& first) {
      return scanned(nested(nested(step)), start, first, 2);
    };
    expect_right_and_cheap([&](const Var& x) { return cost_of(x, run); }, column.shape);
  }
}

// A soft edit distance, with a loop over the rows of its table and one over the columns.
TEST(PartialWritesInLoops, FillATable) {
  const auto distance = [](const Var& costs) {
    const auto fill_row = [&](const Vars& outer, const Vars& row) {
      const auto fill_cell = [&](const Vars& inner, const Vars& column) {
        const Var &table = inner[0], &i = row[0], &j = column[0];
        const Var nearby = exp(-table[{i, j + 1}]) + exp(-table[{i + 1, j}]) + exp(-table[{i, j}]);
        return Step{{set_at(table, {i + 1, j + 1}, costs[{i, j}] * costs[{i, 0}] - log(nearby))}};
      };
      return scan(fill_cell, outer, {arange(5)});
    };
    return scan(fill_row, {zeros(costs.shape(), f64)}, {arange(4)}).carry[0][{4, 5}];
  };
  expect_right_and_cheap([&](const Var& x) { return distance(sqrt(x + 2)); }, {80, 80});
}

TEST(PartialWritesInLoops, HaveLanes) {
  const Indexing element = indexings()[0];
  const Var starts = integers({0, 3, 7});
  for (const auto& [name, step] : steppers(element)) {
    SCOPED_TRACE(name);
    const auto lane = [&](const Vars& x) {
      const Stepper shifted = [&](const Vars& c, const Var& i, const Var& first) { return step(c, i + x[1], first); };
      return Vars{cost_of(x[0], [&](const Vars& start, const Var& first) { return scanned(shifted, start, first); })};
    };
    expect_right_and_cheap([&](const Var& x) { return sum(vmap(lane, {x, starts})[0]); }, {3, long_axis});
  }
}

TEST(PartialWritesInLoops, KeepNaNOutOfWhatIsNeverRead) {
  // Only the first three columns can be differentiated. The fourth is read too, but only after it has been written.
  Numbers numbers(2 * long_axis, 0.0), expected = numbers;
  for (const std::size_t place : {0U, 1U, 2U, 5000U, 5001U, 5002U})
    std::tie(numbers[place], expected[place]) = std::pair(4, 0.25);
  const Var x = doubles(numbers, Extents{2, long_axis});
  const Stepper step = [](const Vars& c, const Var& i, const Var&) {
    const Var next = set_at(c[0], {Slice{}, 3}, 1);
    return Vars{next, c[1] + sum(next[{Slice{}, i}])};
  };
  const Stepper in_a_branch = [&](const Vars& c, const Var& i, const Var& first) {
    return cond(i < steps, [&] { return step(c, i, first); }, [&] { return c; });
  };
  const Stepper in_a_loop = [&](const Vars& c, const Var& i, const Var& first) {
    return scanned([&](const Vars& d, const Var&, const Var&) { return step(d, i, first); }, c, first, 1);
  };
  for (const Stepper& each : {step, in_a_branch, in_a_loop}) {
    const Var total = scanned(each, {sqrt(x), zeros({}, f64)}, x)[1];
    expect_values(grad(total, x), expected);
    expect_values(rop(total, x, ones_like(x)), {1.5});
    expect_values(sum(hvp(total, x, ones_like(x))), {-6.0 / 32});
  }
}

TEST(PartialWritesInLoops, DoNotStackTheIdleRowsOfAnInnerLoop) {
  constexpr std::int64_t bound = 1000;
  const auto f = [](const Var& w) {
    const auto settle = [&](const Vars& outer, const Vars& i) {
      const auto body = [&](const Vars& c) { return Vars{tanh(c[0] * w + 1), c[1] + 1}; };
      return Step{{while_loop([&](const Vars& c) { return c[1] < i[0]; }, body, {outer[0], zeros({}, i64)}, bound)[0]}};
    };
    return sum(scan(settle, {w}, {arange(steps)}).carry[0]);
  };
  expect_right(f, {3});
  const Var w = noisy({3}, 1);
  const Derivatives d(f(w), w, noisy({3}, 2));
  for (const NodePtr& node : topological_order(optimised({d.gradient, d.curvature, d.again}).results))
    for (const Type& type : node->types) EXPECT_LT(element_count(type.shape), bound);
}

// A large operand is written by a scatter, and a small one by a `where`.
TEST(SmallParts, AreWrittenAsInASmallOperand) {
  const Var i = integers({2, 0, 2}), j = integers({1, -1}, Extents{2, 1});
  const Var small = noisy({4, 5, 6}, 1), padding = zeros({2000, 5, 6}, f64);
  const Slice rows{1, 4}, back{3, {}, -2};
  const std::vector<std::pair<Subscripts, Extents>> cases{
      {{1}, {5, 6}},
      {{rows, -1}, {3, 6}},
      {{back, Slice{}, Slice{1, 3}}, {2, 5, 2}},
      {{Slice{2, 2}}, {0, 5, 6}},
      {{rows, i}, {3, 3, 6}},
      {{i, 2}, {3, 6}},
      {{i, Slice{1, 3}, j}, {2, 3, 2}},
      {{1, Slice{}, i}, {3, 5}},
      {{NewAxis{}, back, j, NewAxis{}, i}, {2, 3, 1, 2, 1}},
      {{i, Ellipsis{}, Slice{4, 1, -1}}, {3, 5, 3}},
  };
  for (const auto& [at, shape] : cases)
    for (const auto write : {&set_at, &add_at}) {
      const Var values = noisy(shape, 2);
      SCOPED_TRACE(str(values.shape()));
      const Var large = write(concatenate({small, padding}), at, values);
      const Var expected = write(small, at, values);
      EXPECT_NE(large.op_name(), "where");
      expect_same(large, concatenate({expected, padding}));
      expect_all_same(grad(sum(sin(large)), {small, values}), grad(sum(sin(expected)), {small, values}));
    }
}

TEST(SmallParts, OfANamedExtentAreCheckedOnceItIsBound) {
  const Var x = input("x", f64, {"n", 2});
  const Function f = compile({x}, {set_at(x, {-2}, 7), add_at(x, {Slice{0, 1}}, 1)});
  EXPECT_THAT(f(Tensor::zeros({2, 2}, f64))[0].to_vector<double>(), ::testing::ElementsAre(7, 7, 0, 0));
  EXPECT_ERROR(IndexError, "index -2 is out of range for axis 0, whose extent is 1", f(Tensor::zeros({1, 2}, f64)));
  const Function g = compile({x}, {add_at(x, {Slice{0, 1}}, 1)});
  EXPECT_EQ(g(Tensor::zeros({0, 2}, f64))[0].size(), 0);
  EXPECT_THAT(g(Tensor::zeros({1, 2}, f64))[0].to_vector<double>(), ::testing::ElementsAre(1, 1));
}

TEST(SmallParts, GoThroughEveryView) {
  const Var marks = add_at(zeros({30, 40, 10}, f64), {integers({7, 7, 29}), integers({3, 3, 39})}, noisy({3, 10}, 1));
  const Var wider = noisy({70, 40, 12}, 2), flat = reshape(marks, {-1});
  for (const Var& view :
       {reshape(marks, {48, 25, 10}), reshape(marks, {1, 100, 120}), flat, transpose(marks, {2, 0, 1}),
        broadcast_to(marks, {2, 30, 40, 10}), broadcast_to(reshape(marks, {30, 1, 400, 1}), {30, 2, 400, 3}),
        lop(wider[{Slice{65, 5, -2}, Slice{}, Slice{1, 11}}], wider, marks)}) {
    const Var total = noisy(extents_of(view.shape()), 3) + view;
    EXPECT_TRUE(Planned({total}).fires("add-block")) << to_expression(view);
    expect_same(total, total);
  }
}

TEST(SmallParts, LabelsOutOfRangePickNothing) {
  const Var labels = integers({-1, 5, long_axis}, Extents{3, 1});
  const Var total =
      noisy({3, long_axis}, 1) + where(labels == reshape(arange(long_axis), {1, -1}), noisy({3, 1}, 2), 0);
  EXPECT_TRUE(Planned({total}).fires("add-labelled"));
  expect_same(total, total);
}

}  // namespace
}  // namespace tenon::testing
