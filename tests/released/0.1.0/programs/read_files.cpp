// Opens the files that release 0.1.0 wrote, and holds what they give against what they gave then.
#include "stored_models.hpp"

namespace released {
namespace {

// Training carries rounding from step to step. A variable in the wrong place, or another draw, is off by over 1e-3.
constexpr double training_tolerance = 1e-6;

void expect_results(const Tensors& found, const Tensors& wanted, const std::string& what) {
  const int earlier_failures = checking().failures;
  expect(!wanted.empty() && found.size() >= wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i)
    expect_same(found.at(i), wanted[i], wanted[i].dtype() == f32 ? 10 * f32_tolerance : training_tolerance);
  if (checking().failures > earlier_failures) std::cout << "  in " << what << '\n';
}

Path graph_file(const std::string& name) { return checking().files / "graphs" / name; }
std::vector<std::string> graph_names() { return {"elementwise", "axes", "products", "windows", "control"}; }

void graphs_as_written() {
  for (const std::string& name : graph_names()) {
    const NamedTensors values = load_named(graph_file(name + ".safetensors"));
    const Function function = load_function(graph_file(name + ".written.tenon"), {}, {cube_primitive()});
    expect_results(function(list_in(values, "argument")), list_in(values, "result"), name);
    expect_results(function(list_in(values, "argument")), list_in(values, "second result"), name + ", called again");
  }
}

// There the shared variables have become the last inputs.
void graphs_after_the_passes() {
  for (const std::string& name : graph_names()) {
    const NamedTensors values = load_named(graph_file(name + ".safetensors"));
    Tensors arguments = list_in(values, "argument");
    for (const Tensor& state : list_in(values, "state")) arguments.push_back(state);
    for (const char* stage : {".optimised.tenon", ".planned.tenon"})
      expect_results(load_function(graph_file(name + stage), {}, {cube_primitive()})(arguments),
                     list_in(values, "result"), name + stage);
  }
}

void saved_functions() {
  const Path folder = checking().files / "functions";
  for (const std::string name : {"training_step", "random_walk", "predictor"}) {
    const NamedTensors calls = load_named(folder / (name + ".calls.npz"));
    const Function function = load_function(folder / (name + ".safetensors"), {}, {cube_primitive()});
    expect_results(function(list_in(calls, "argument")), list_in(calls, "result"), name);
    // Saved again by this release, it goes on from where it was.
    save("again.safetensors", function);
    for (const Function& next : {function, load_function("again.safetensors", {}, {cube_primitive()})})
      expect_results(next(list_in(calls, "second argument")), list_in(calls, "second result"), name + ", second call");
  }
  const Graph predictor = load_graph(folder / "predictor.safetensors");
  expect_type(predictor.inputs.at(0), f32, {"batch", "length", 4});
  expect(predictor.inputs[0].name() == "x" && predictor.outputs.at(0).name() == "probabilities");
}

// Each model starts from another seed than the saved one did, so its values can only come from the file.
void checkpoint_of_a_trainer() {
  const Path folder = checking().files / "checkpoints";
  const NamedTensors values = load_named(folder / "values.npz");
  TwinClassifier loaded(100);
  train::Trainer trainer = loaded.trainer();
  trainer.load(folder / "trainer.safetensors");
  expect_same(loaded.snapshot(), values.at("model when saved"), 0);
  expect_same(flattened(trainer.history()), values.at("history when saved"));

  TwinClassifier resumed(200);
  const Path copy = file_with("resumed.safetensors", contents_of(folder / "trainer.safetensors"));
  expect_same(flattened(resumed.trainer(copy).fit()), values.at("history at the end"), training_tolerance);
  expect_same(resumed.snapshot(), values.at("model at the end"), training_tolerance);

  const TwinClassifier weights_only(300);
  weights_only.store.load_state_dict(load_named(folder / "trainer.safetensors"), {.ignore_extra = true});
  expect_same(weights_only.head.weight, loaded.head.weight, 0);
}

void checkpoint_of_ones_own_loop() {
  const Path folder = checking().files / "checkpoints";
  const NamedTensors values = load_named(folder / "values.npz");
  expect_same(OwnLoop().losses_of_next_epoch(), values.at("own loop, first epoch"), training_tolerance);
  const OwnLoop loop;
  train::load_checkpoint(folder / "own_loop.safetensors", loop.state());
  expect_same(loop.losses_of_next_epoch(), values.at("own loop, second epoch"), training_tolerance);
}

void tensors() {
  const Path folder = checking().files / "tensors";
  for (const char* name : {"matrix.npy", "matrix.npy.gz", "matrix.idx", "matrix.csv", "matrix.tsv"})
    expect_same(load(folder / name), tensor_of({1, -2.5, 1e-300, 0.1, 5, 6}, {2, 3}), 0);
  for (const char* name : {"dtypes.npz", "dtypes.safetensors"})
    for (const DType dtype : {boolean, u8, i32, i64, f32, f64})
      expect_same(load_named(folder / name).at(printed(dtype)), tensor_of({0, 1}).astype(dtype), 0);
}

void reproducer() {
  const Reproducer small = load_reproducer(checking().files / "reproducer");
  expect(small.culprit.rule == "wrong-norm" && small.options.rules.size() == 1);
  expect(small.options.disable == std::vector<std::string>{"fuse", "log1p"});
  const Var x = constant(small.arguments.at(0));
  expect_same(compile(small.graph.inputs, small.graph.outputs)(small.arguments)[0], eval(l2_norm(x)), f32_tolerance);
  expect_same(compile(small.graph.inputs, small.graph.outputs, small.options)(small.arguments)[0], eval(sum(abs(x))),
              f32_tolerance);
}

// Every name that the release listed can still be disabled: it then does not fire, and the results stay right.
void names_in_disable() {
  const NamedTensors values = load_named(graph_file("products.safetensors"));
  const Tensors arguments = list_in(values, "argument");
  for (const auto& [file, field] : {std::pair("passes.txt", &Firing::pass), std::pair("rules.txt", &Firing::rule)}) {
    std::istringstream names(contents_of(checking().files / file));
    expect(!names.str().empty());
    for (std::string name; names >> name;) {
      const Function function = load_function(graph_file("products.written.tenon"), {.disable = {name}});
      expect(std::ranges::count(function.trace(arguments), name, field) == 0, name + " fired.");
      expect_results(function(arguments), list_in(values, "result"), "products, without " + name);
    }
  }
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {graphs_as_written, graphs_after_the_passes, saved_functions, checkpoint_of_a_trainer,
                     checkpoint_of_ones_own_loop, tensors, reproducer, names_in_disable});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
