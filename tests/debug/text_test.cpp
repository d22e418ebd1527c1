// Graph text, DOT, diffs and saved functions.
#include <gmock/gmock.h>

#include "formats/graphs/diff.hpp"
#include "graph/traverse.hpp"
#include "support/composed_ops.hpp"
#include "support/folder.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"
#include "support/shell.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Text = InFolder;

Graph parsed_again(const Graph& graph, TextOptions options = {}) {
  const std::string text = to_text(graph, options);
  Graph parsed = parse_graph(text);
  EXPECT_EQ(to_text(parsed, options), text);
  return parsed;
}

// With state, a generator, large and small constants, a loop, a branch and extents that are not plain.
Graph assorted() {
  Rng rng(7, "noise");
  const Var x = input("x", f32, {"time", 3}), w = shared(noise({3, 3}, 1), "w");
  const auto step = [&](const Vars& h, const Vars& item) {
    const Var next = tanh(dot(h[0], w) + item[0]);
    return Step{cond(sum(next) > 0, [&] { return Vars{next}; }, [&] { return Vars{next / 3}; }), {next}};
  };
  const Var rows = scan(step, {constant(noise({3}, 2))}, {x[Slice{1, {}, 2}]}).outputs[0];
  const Var loss = (mean(square(dot(rows, constant(noise({3, 20}, 3))))) + 1e-3 * rng.normal({})).named("loss");
  return {{x}, {loss, argmax(x, 0)}, {{w, w - 0.1 * grad(loss, w)}}};
}

void expect_same_steps(const Function& a, const Function& b) {
  for (const std::int64_t time : {6, 9}) {
    const Tensors ours = a(noise({time, 3}, 4)), theirs = b(noise({time, 3}, 4));
    for (std::size_t i = 0; i < ours.size(); ++i) expect_close(ours[i], theirs[i], 0);
  }
}

Function compiled(const Graph& graph) { return compile(graph.inputs, graph.outputs, {.updates = graph.updates}); }

TEST_F(Text, ParsesBackToAGraphThatComputesTheSame) {
  const Graph graph = assorted();
  expect_same_steps(compiled(parsed_again(graph, {.sources = true, .state = true})), compiled(graph));
  EXPECT_EQ(to_text(assorted()), to_text(assorted()));
}

TEST_F(Text, HoldsComposedOpsAndTheirGradients) {
  for (const ComposedOp& op : composed_ops()) {
    SCOPED_TRACE(op.name);
    const Feed feed = feed_for(op.outputs);
    const Tensors found = compiled(parsed_again({feed.inputs, op.outputs}))(feed.arguments);
    const Tensors expected = reference_values_of(op.outputs);
    for (std::size_t i = 0; i < expected.size(); ++i) expect_close(found[i], expected[i], 1e-11);
  }
}

TEST_F(Text, KeepsEveryNumberExactly) {
  const Tensor reals = Tensor::from<float>({7.038531e-26F, -0.0F, 1e-45F, 3.4028235e38F, -HUGE_VALF, NAN}, {6});
  const Tensor wholes = Tensor::from<std::int64_t>({INT64_MIN, INT64_MAX}, {2});
  const Var lowest = zeros({}, i64) + INT64_MIN, third = zeros({}, f64) + 1.0 / 3;
  const Graph graph =
      parsed_again({{}, {constant(reals), constant(wholes), lowest, third, constant(Tensor::zeros({0, 2}, boolean))}});
  const Tensors found = reference_values_of(graph.outputs);
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(found[0].data<float>()), std::as_bytes(reals.data<float>())));
  EXPECT_EQ(found[1].to_vector<std::int64_t>(), wholes.to_vector<std::int64_t>());
  EXPECT_EQ(found[2].item<std::int64_t>(), INT64_MIN);
  EXPECT_EQ(found[3].item<double>(), 1.0 / 3);
}

TEST_F(Text, KeepsAnyName) {
  for (const std::string name :
       {"return", "update", "%0", "a = \"b\"\n@0", "größe", "\xff\\", "inf", "info", "max", "#"}) {
    const Var x = input(name, f32, {name, Dim(name) / 2});
    const Graph graph = parsed_again({{x}, {x * Dim(name)}});
    EXPECT_EQ(graph.inputs[0].name(), name);
    EXPECT_EQ(graph.inputs[0].shape(), x.shape());
  }
}

TEST_F(Text, FindsAUsersPrimitiveByName) {
  const Primitive own("exp", {[](const Vars& x) { return TensorType{x[0].dtype(), x[0].shape()}; },
                              [](const Tensors&, const Tensor& y) { y.data<float>()[0] = 5; },
                              [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
  const std::string text = to_text({own({zeros({})}) + exp(zeros({}))});
  EXPECT_EQ(eval(parse_graph(text, {.primitives = {own}}).outputs[0]).item<float>(), 6);
  EXPECT_ERROR(FileError, "graph:3:6: \"exp\" is a user's primitive, and is not among those given", parse_graph(text));
}

TEST_F(Text, IsReadAsPeopleTypeIt) {
  const Graph graph = parse_graph(
      "\xEF\xBB\xBF# By hand.\r\ntenon 1\r\n\r\n x=input( ):f32[ n ] # Data.\r\ny = exp(x) : f32[n]\r\nreturn y",
      {.file = "mine"});
  const Function function = compiled(graph);
  EXPECT_EQ(function(Tensor::zeros({1}))[0].item<float>(), 1);
  EXPECT_THAT(to_text(graph, {.sources = true}), HasSubstr(R"(from "exp" at "mine":5)"));
}

TEST_F(Text, ErrorsGiveTheLineAndTheColumn) {
  const std::string start = "tenon 1\nx = input() : f32[2, 3]\n";
  for (const auto& [rest, message] : std::vector<std::pair<std::string, std::string>>{
           {"y = exp(z) : f32[2, 3]", "3:9: z is not defined above"},
           {"y = epx(x) : f32[2, 3]", "3:5: there is no op called epx"},
           {"y = exp(x) : f32[3]", "3:5: this gives f32[2, 3], which its names and types do not say"},
           {"y = exp(x, x) : f32[2, 3]", "3:5: exp: exp needs 1 operands, not 2"},
           {"y = exp(x) : f16[2, 3]", "3:14: expected a type, such as f32[2, 3], but found \"f16[2, 3]\""},
           {"y = exp(x", "3:10: expected \",\" or \")\", but found the end of the text"},
           {"x = exp(x) : f32[2, 3]", "3:5: x is defined twice"},
           {"y = sum(x, axes=[2]) : f32[2, 3]", "ascending axes that its operand has"},
           {"y = sum(x, axis=1) : f32[2, 1]", "3:12: this op has no attribute called axis"},
           {"y = transpose(x, order=[0, 0]) : f32[2, 2]", "an order with each axis once"},
           {"y = slice(x, starts=[1, 0], steps=[1, 1]) : f32[2, 3]", "index 2 is out of range"},
           {"y = constant(value=[1, 2]) : u8[3]", "u8[3] has 3 elements, not 2"},
           {"y = constant(value=[256]) : u8[1]", "3:21: this number is out of range"},
           {"y = constant(value=@0) : f32[20]", "@0 is missing"},
           {"y = constant(value=[1]) : f32[1000000000000]", "the text is too short"},
           {"y = recompute(x) : f32[2, 3]\n  return x", "4:10: x is not defined above, in this body"},
           {"update x = x", "only a shared variable can be updated"},
           {"\"y = exp(x)", "the quotes are not closed"},
           {"", "3:1: expected \"return\", but found the end of the text"},
           {"return x\nreturn x", "4:1: expected nothing but data"}})
    EXPECT_ERROR(FileError, message, parse_graph(start + rest));
  EXPECT_ERROR(FileError, "version 2, but this Tenon reads up to 1", parse_graph("tenon 2\nreturn"));
  EXPECT_ERROR(FileError, "1:1: expected \"tenon\"", parse_graph(""));
}

TEST_F(Text, RefusesWhatIsTooLargeOrTooDeep) {
  const auto repeated = [](const std::string& part, int count) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  const auto with_extent = [](const std::string& extent) {
    return parse_graph("tenon 1\nx = input() : f32[" + extent + "]\nreturn");
  };
  EXPECT_ERROR(LimitError, "nest at most 64",
               parse_graph("tenon 1\n" + repeated("y = recompute() : f32[]\n", 100'000)));
  EXPECT_ERROR(LimitError, "nest", with_extent(repeated("max(", 100'000)));
  EXPECT_ERROR(LimitError, "nest", with_extent(repeated("floor(", 100'000)));
  EXPECT_ERROR(LimitError, "at most 32 items", with_extent(repeated("1, ", 100'000) + "1"));
  EXPECT_ERROR(LimitError, "over 64 factors", with_extent(repeated("n*", 1000) + "1"));
  EXPECT_ERROR(LimitError, "4000000 lines", parse_graph("tenon 1\n" + repeated("\n", 4'000'000) + "return"));
  EXPECT_ERROR(LimitError, "memory limit", parse_graph("tenon 1\nw = shared() : f32[1000000, 1000000000]\nreturn w"));
}

TEST_F(Text, PositionsThatNothingChecksStayInsideTheirTensor) {
  const Graph graph =
      parse_graph("tenon 1\nx = input() : f32[2]\ni = input() : i64[2]\ny = gather(x, i) : f32[2]\nreturn y");
  const Tensor far = Tensor::from<std::int64_t>({-1'000'000'000, 1'000'000'000}, {2});
  EXPECT_EQ(compiled(graph)(Tensor::from<float>({5, 6}, {2}), far)[0].to_vector<float>(), (std::vector<float>{5, 6}));
}

TEST_F(Text, ADiffShowsWhatChangedAndNotTheNumbering) {
  const Var x = input("x", f32, {});
  const auto chain = [](Var y) {
    for (int i = 0; i < 9; ++i) y = i % 2 == 0 ? sin(y) : cos(y);
    return y;
  };
  EXPECT_EQ(diff({{x}, {chain(x)}}, {{x}, {chain(x)}}), "");
  EXPECT_EQ(diff({{x}, {chain(exp(-(-x)))}}, {{x}, {chain(exp(x))}}), R"(  x = input() : f32[]
- %0 = negative(x) : f32[]
- %1 = negative(%0) : f32[]
- %2 = exp(%1) : f32[]
+ %0 = exp(x) : f32[]
  %1 = sin(%0) : f32[]
  %2 = cos(%1) : f32[]
)");
}

TEST_F(Text, AligningLargeListingsKeepsEveryLineInOrder) {
  constexpr std::size_t size = 20'000;
  const auto listing = [](const auto& label_of) {
    Listing made;
    for (std::size_t i = 0; i < size; ++i) made.lines.push_back({.text = "", .label = std::to_string(label_of(i))});
    return made;
  };
  const auto pairs_in = [](const Listing& before, const Listing& after) {
    std::size_t old_lines = 0, new_lines = 0, pairs = 0;
    for (const auto& [old_line, new_line] : align(before, after)) {
      if (old_line && new_line && before.lines[*old_line].label == after.lines[*new_line].label) ++pairs;
      if (old_line == old_lines) ++old_lines;
      if (new_line == new_lines) ++new_lines;
    }
    EXPECT_EQ(old_lines, before.lines.size());
    EXPECT_EQ(new_lines, after.lines.size());
    return pairs;
  };
  const Listing counting = listing([](std::size_t i) { return i; });
  EXPECT_EQ(pairs_in(counting, listing([](std::size_t i) { return i % 2 == 0 ? i : i + size; })), size / 2);
  EXPECT_EQ(pairs_in(counting, listing([](std::size_t i) { return i ^ 1U; })), size / 2);
  EXPECT_LE(pairs_in(counting, listing([](std::size_t i) { return size - i; })), 1U);
  EXPECT_EQ(pairs_in(counting, {}), 0U);
}

TEST_F(Text, GraphvizDrawsBodiesAndShowsNamesAsText) {
  if (!has_program("dot")) GTEST_SKIP() << "Graphviz is not installed";
  Graph graph = assorted();
  graph.outputs.push_back(input("\"]; evil [x=\\N &lt; <b>", f32, {}));
  const auto [status, picture] = shell("dot -Tsvg " + written("graph.dot", to_dot(graph)).string());
  EXPECT_EQ(status, 0);
  EXPECT_THAT(picture, HasSubstr(R"(&quot;\&quot;]; evil [x=\\N &amp;lt; &lt;b&gt;&quot; = input())"));
  EXPECT_THAT(picture, Not(HasSubstr("<title>evil")));
  EXPECT_THAT(picture, HasSubstr("class=\"cluster\""));
}

using SavedFunctions = InFolder;

TEST_F(SavedFunctions, GoOnFromTheirStateWithoutTheModelsCode) {
  const Function function = compiled(assorted());
  function(noise({4, 3}, 5));
  save(at("step.safetensors"), function);
  expect_same_steps(load_function(at("step.safetensors")), function);
}

// These files must open in every later release, so they are never renewed.
TEST_F(SavedFunctions, OfVersionOneStillOpen) {
  for (const char* name : {"version1.safetensors", "version1.tenon"}) {
    const std::filesystem::path path = std::filesystem::path(TENON_SOURCE_DIR) / "tests/debug/fixtures" / name;
    const Function stored = load_function(path), fresh = compiled(assorted());
    for (int step = 0; step < 3; ++step)
      expect_close(stored(noise({6, 3}, step))[0], fresh(noise({6, 3}, step))[0], 1e-6);
  }
}

TEST_F(SavedFunctions, AreToldFromOtherFiles) {
  save(at("plain.safetensors"), NamedTensors{{"w", Tensor::zeros({2})}});
  EXPECT_ERROR(FileError, "plain.safetensors: it holds tensors but no graph", load_function(at("plain.safetensors")));
  EXPECT_ERROR(FileError, "notes.txt:1:1: expected \"tenon\"", load_function(written("notes.txt", "to do: {a}")));
}

}  // namespace
}  // namespace tenon::testing
