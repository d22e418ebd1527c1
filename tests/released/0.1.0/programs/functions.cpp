// Graphs, compiled functions, graph text, users' rules and passes, and the debugger.
// What a plan holds is free to change, so these ask only for what the user's own rules and values decide.
#include "expect.hpp"

namespace released {
namespace {

// It is wrong, so its effect shows in the results.
Rule drop_root() {
  const Var any = wildcard();
  return pattern("drop-root", sqrt(any), any);
}

void values() {
  const Var x = input("x", f64, {"n", 2}), y = exp(x).named("y");
  expect(x.dtype() == f64 && x.rank() == 2 && x.dim(-1) == 2 && x.shape() == Shape{"n", 2} && y.name() == "y");
  expect(y.op_name() == "exp" && y.operands()[0].is(x) && y.named("z").is(y) && !y.is(x));
  expect_mentions(printed(y), "y");
  expect_mentions(to_text({y}), "exp(x)");
  expect_values(compile({x}, replace({y + 1}, {{y, -x}}))(tensor_of({1, 2}, {1, 2}))[0], {0, -1});

  Var handle;
  expect_throws<Error>([&] { return handle.rank(); });
  handle = y;
  Var moved = std::move(handle);
  handle = std::move(moved);
  expect(handle.is(y));

  const Var state = shared(tensor_of({1, 2}), "state");
  const Tensor snapshot = state.value();
  state.set_value(tensor_of({3, 4}));
  expect_values(snapshot, {1, 2});
  expect_values(state, {3, 4});
}

void operands_and_locations() {
  constexpr Location here = Location::current();
  expect(here.line == __LINE__ - 1 && std::string_view(here.file).ends_with("functions.cpp"));
  const Var x = reals({1, 2});
  const Operand of_value(x, Location{.file = "model.cpp", .line = 31}), of_extent = Dim(3), of_number = 0.5;
  expect((*of_value).is(x) && of_value->rank() == 1 && of_value.where().line == 31);
  expect_values(x * of_extent + of_number, {3.5, 6.5});
  const CumulativeOptions by_name{._ = ByName(), .reverse = true};
  expect_values(cumsum(x, 0, by_name), {3, 2});
}

void calls() {
  const Var x = input("x", f64, {"n"}), scale = input("scale", f64, {}), shift = input("shift", i64, {});
  const Var total = shared(Tensor::scalar<double>(0), "total");
  const Updates updates{Update{.target = total, .value = total + sum(x)}};
  const Function f = compile({x, scale, shift}, {x * scale + shift, total}, {.updates = updates});
  expect_values(f(tensor_of({1, 2}), 0.5, 10)[0], {10.5, 11});
  const Tensors arguments{tensor_of({1, 2, 3}), Tensor::scalar<double>(2), Tensor::scalar<std::int64_t>(0)};
  expect_values(f(arguments)[1], {3});
  Tensors results;
  for (int call = 0; call < 2; ++call) f.run(arguments, results);
  expect_values(results[0], {2, 4, 6});
  expect_values(total.value(), {21});
  expect(f.state().size() == 1 && f.state()[0].is(total));
  expect_throws<TypeError>([&] { return f(Tensor::zeros({2}, f32), 1, 1); });

  expect_mentions(f.text(arguments), "total");
  expect(f.kernel_count(arguments) > 0 && f.workspace_bytes(arguments) >= 0);
  expect_values(total.value(), {21});
}

void compile_options() {
  const Var x = input("x", f64, {2, 2}), y = sqrt(matmul(x, transpose(x)));
  const Tensor data = tensor_of({3, 4, 0, 1}, {2, 2});
  for (const CompileOptions& options : {CompileOptions{.device = Device::cpu(), .optimize = Optimize::full},
                                        {.optimize = Optimize::none},
                                        {.rules = {drop_root()}, .disable = {"drop-root"}},
                                        {.check_finite = true},
                                        {.measure = true},
                                        {.tf32 = true}})
    expect_values(compile({x}, {y}, options)(data)[0], {5, 2, 2, 1});
  expect_throws<NumericError>([&] { return compile({x}, {log(x)}, {.check_finite = true})(data); });
  expect_throws<GraphError>([&] { return compile({x}, {y}, {.disable = {"no-such-name"}})(data); });
  // The plain formula overflows.
  const Var large = input("large", f64, {});
  expect_values(compile({large}, {log(1 + exp(large))})(1000)[0], {1000});
}

Primitive negation() {
  const auto infer = [](const Vars& x) { return TensorType{f64, x[0].shape()}; };
  const auto kernel = [](const Tensors& x, const Tensor& y) {
    std::ranges::transform(x[0].data<double>(), y.data<double>().begin(), std::negate());
  };
  return {"negation", {infer, kernel, [](const Vars&, const Var&, const Vars& dx) { return -dx[0]; }}};
}

void graphs_as_text_and_files() {
  const Primitive own = negation();
  const Var x = input("x", f64, {"n"}), w = shared(tensor_of({2}), "w");
  const Var y = own({x * w}) + sum(constant(Tensor::full({100}, 0.125, f64)));
  const Function f = compile({x}, {y}, {.updates = {{w, w + 1}}});
  const Graph graph = graph_of(f);
  const auto& [inputs, outputs, updates] = graph;
  expect(inputs[0].is(x) && outputs[0].is(y) && updates[0].target.is(w));

  const Tensor data = tensor_of({1, 3});
  const auto through_text = [&](const TextOptions& options) {
    const Graph parsed = parse_graph(to_text(graph, options), ParseOptions{.primitives = {own}, .file = "ours"});
    return compile(parsed.inputs, parsed.outputs, {.updates = parsed.updates})(data)[0];
  };
  expect_values(through_text({}), {12.5, 12.5});
  expect_values(through_text({.sources = true, .constants = true, .state = true}), {10.5, 6.5});
  expect_mentions(to_text(graph, {.sources = true}), "functions.cpp");
  expect(to_text(graph, {.constants = false}).size() < to_text(graph).size());
  expect_throws<FileError>([] { return parse_graph("not a graph"); });
  expect_mentions(to_dot(graph), "digraph");
  expect_mentions(diff(Graph{.inputs = {x}, .outputs = {x}}, Graph{{x}, {cos(x)}}), "cos");

  save("f.safetensors", f);
  const Function loaded = load_function("f.safetensors", {.optimize = Optimize::none}, {own});
  expect_values(loaded(data)[0], {10.5, 6.5});
  expect_values(loaded(data)[0], {9.5, 3.5});
  expect(load_graph("f.safetensors", {own}).updates.size() == 1);
  const Path text = file_with("square.tenon", to_text(Graph{{x}, {x * x}}));
  expect(load_graph(text).inputs[0].name() == "x");
  expect_values(load_function(text)(data)[0], {1, 9});
}

void reading_graphs() {
  const Var x = input("x", f64, {2, 3}), running = cumsum(x, 1, {.reverse = true}), root = sqrt(running);
  expect(attribute(running, "axis") == Extents{1} && attribute(running, "reverse") == Extents{1});
  expect(attribute(sum(x, 0, keepdims), "axes") == Extents{0});
  expect_throws<GraphError>([&] { return attribute(running, "no-such-attribute"); });
  expect(!constant_value(x));
  expect_values(constant_value(reals({1, 2})).value_or(Tensor()), {1, 2});
  expect_values(with_operands(running, {ones({2, 3}, f64)}), {3, 2, 1, 3, 2, 1});
  const Vars all = all_values({root});
  expect(all.size() == 3 && all.front().is(x) && all.back().is(root));
  expect(apply_rules({root}, {drop_root()})[0].op_name() == "cumsum");
}

void rules_and_passes() {
  const Var x = input("x", f64, {"n"}), root = sqrt(x), v = wildcard({"length"}, f64);
  const Tensor data = tensor_of({4, 9});
  const Function f = compile({x}, {root}, {.rules = {drop_root()}});
  expect_values(f(data)[0], {4, 9});
  expect_values(compile({x}, {sum(x)}, {.rules = {pattern("sum-is-max", sum(v), amax(v))}})(data)[0], {9});

  const std::vector<Firing> firings = f.trace({data});
  const auto ours = std::ranges::find(firings, "drop-root", &Firing::rule);
  expect(ours != firings.end());
  const Firing& firing = firings.at(static_cast<std::size_t>(ours - firings.begin()));
  expect(!firing.pass.empty() && !firing.after.empty() && firing.number == ours - firings.begin());
  expect_mentions(firing.before, "sqrt");
  expect_mentions(firing.source, "functions.cpp");
  expect_mentions(printed(firing), "drop-root");

  // Rules and passes see numbers for extents.
  const Rule of_pairs{.name = "of-pairs", .rewrite = [](const Var& value) -> std::optional<Var> {
                        if (value.op_name() != "sqrt") return std::nullopt;
                        if (value.dim(0).known() != 2) return decline("it is no pair");
                        return -value.operands()[0];
                      }};
  const Function picky = compile({x}, {root}, {.rules = {of_pairs}});
  expect_values(picky(data)[0], {-4, -9});
  expect_values(picky(tensor_of({4}))[0], {2});
  expect(why_not(picky, {data}, "of-pairs", root).fired);
  const Explanation explanation = why_not(picky, {tensor_of({4})}, "of-pairs", root);
  expect(!explanation.fired && !explanation.destroyed_by);
  expect_mentions(explanation.reason, "it is no pair");
  expect_mentions(printed(explanation), "it is no pair");

  const Pass times_length{.name = "times-length", .rewrite = [](const Vars& outputs) {
                            return Vars{outputs[0] * outputs[0].dim(0).known().value_or(0)};
                          }};
  expect_values(compile({x}, {root}, {.passes = {times_length}})(data)[0], {4, 6});
}

void tracing_passes() {
  const std::vector<std::string> passes = list_passes();
  const std::vector<RuleInfo> rules = list_rules();
  expect(!rules.empty());
  expect(std::ranges::all_of(rules, [&](const RuleInfo& rule) {
    return !rule.name.empty() && std::ranges::count(passes, rule.pass) == 1 && !rule.accuracy.empty() &&
           !rule.summary.empty();
  }));

  const Var x = input("x", f64, {"n"});
  const Function f = compile({x}, {log(1 + x)});
  const Tensor data = tensor_of({1, 3});
  const std::vector<PassTrace> all = trace_passes(f, {data}), one = trace_passes(f, {data}, {"stabilise"});
  expect(all.size() > one.size() && all[0].name == "bind" && all[0].graph.inputs[0].dim(0) == 2);
  const PassTrace& pass = one.back();
  expect(pass.name == "stabilise" && pass.seconds >= 0 && pass.nodes_before > 0 && pass.nodes_after > 0);
  expect(std::ranges::count(pass.firings, "log1p", &Firing::rule) == 1);
  expect_values(compile(pass.graph.inputs, pass.graph.outputs)(data)[0], {std::log(2), std::log(4)});
}

void hunting_a_fault() {
  const Var x = input("x", f64, {"n"}), cost = sum(tanh(sqrt(x * x + 3) / 10));
  const Tensors arguments{tensor_of({1, 2, 3})};
  const Function right = compile({x}, {cost}), wrong = compile({x}, {cost}, {.rules = {drop_root()}});
  expect(!bisect(right, arguments) && !reduce(right, arguments));
  const Firing culprit = bisect(wrong, arguments).value_or(Firing());
  expect(culprit.rule == "drop-root" && !culprit.reason.empty());

  const Reproducer small = reduce(wrong, arguments).value_or(Reproducer());
  expect(small.culprit.rule == "drop-root" && all_values(small.graph.outputs).size() < all_values({cost}).size());
  expect(bisect(compile(small.graph.inputs, small.graph.outputs, small.options), small.arguments).has_value());
  save_reproducer("small", small);
  expect(load_reproducer("small").culprit.rule == "drop-root");
  expect(load_reproducer("small", {negation()}).culprit.rule == "drop-root");

  const Var any = wildcard();
  const Path file = file_with("rule.tenon", to_text(Graph{{any}, {sqrt(any).named("from-file"), any}}));
  expect(load_rule(file, {negation()}).name == "from-file");
  expect_values(compile({x}, {sqrt(x)}, {.rules = {load_rule(file)}})(arguments)[0], {1, 2, 3});
}

void profiles_and_reports() {
  const Var x = input("x", f32, {32, 32}), calls = shared(Tensor::scalar<float>(0), "calls");
  const Function f = compile({x}, {matmul(x, x)}, {.updates = {{calls, calls + 1}}});
  const Tensors arguments{scattered({32, 32}, 1, f32)};
  const Profile times = profile(f, arguments, 2);
  expect(times.seconds >= 0 && !profile(f, arguments).kernels.empty());
  const KernelTime& busiest = times.kernels.at(static_cast<std::size_t>(
      std::ranges::max_element(times.kernels, {}, &KernelTime::flops) - times.kernels.begin()));
  expect(busiest.launches > 0 && busiest.seconds >= 0 && busiest.flops > 0 && busiest.bytes > 0);
  expect(!busiest.kernel.empty() && !busiest.types.empty());
  expect_mentions(busiest.source, "functions.cpp");
  const Profile::Launch& launch = times.launches.at(0);
  expect(launch.kernel < times.kernels.size() && launch.start >= 0 && launch.seconds >= 0);
  expect_mentions(printed(times), "functions.cpp");
  expect_mentions(times.chrome_trace(), "traceEvents");

  save_report("report.html", f, arguments);
  expect_mentions(contents_of("report.html"), "<html");
  expect_values(calls.value(), {0});
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {values, operands_and_locations, calls, compile_options, graphs_as_text_and_files, reading_graphs,
                     rules_and_passes, tracing_passes, hunting_a_fault, profiles_and_reports});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
