// Every flag and exit status of tenon-opt, as a user's script would use them.
#include <sys/wait.h>

#include "expect.hpp"

namespace released {
namespace {

// Runs the tool, and gives what it wrote on standard output.
std::string opt(const std::string& arguments, int status = 0, Location where = Location::current()) {
  const std::string command = "'" + checking().tool.string() + "' " + arguments + " >stdout.txt 2>stderr.txt";
  const int result = std::system(command.c_str());  // NOLINT(bugprone-command-processor): the commands are our own.
  expect(WIFEXITED(result) && WEXITSTATUS(result) == status, command + "\n" + contents_of("stderr.txt"), where);
  expect(status < 2 || !contents_of("stderr.txt").empty(), "An error should be explained.", where);
  return contents_of("stdout.txt");
}

bool mentions(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

// The model is the sum of sqrt(log(1 + x * w)).
void write_inputs() {
  file_with("model.tenon", R"(tenon 1
x = input() : f64[n]
w = input() : f64[n]
%0 = multiply(x, w) : f64[n]
%1 = full(1) : f64[n]
%2 = add(%1, %0) : f64[n]
logarithm = log(%2) : f64[n]
root = sqrt(logarithm) : f64[n]
loss = sum(root, axes=[0]) : f64[1]
return loss
)");
  file_with("wrong.tenon", "tenon 1\na = input() : f64[]\nno_root = sqrt(a) : f64[]\nreturn no_root, a\n");
  const Tensor x = tensor_of({std::expm1(4), std::expm1(9) / 2}), w = tensor_of({1, 2});
  save("x.npy", x);
  save("w.npy", w);
  save("both.npz", {{"x", x}, {"w", w}});
  save("both.safetensors", {{"x", x}, {"w", w}});
  save("negative.npz", {{"x", tensor_of({-0.5})}, {"w", tensor_of({1})}});
}

void expect_model(const std::string& text, Location where = Location::current()) {
  const Graph graph = parse_graph(text);
  expect_values(compile(graph.inputs, graph.outputs)(load("x.npy"), load("w.npy"))[0], {5}, f64_tolerance, where);
}

void listing() {
  expect_mentions(opt("--help"), "--bisect");
  expect_mentions(opt("-h"), "--bisect");
  expect_mentions(opt("--list-rules"), "log1p");
  expect_mentions(opt("--list-passes"), "stabilise\n");
}

void printing_graphs() {
  expect_model(opt("model.tenon --size n=2"));
  expect_model(opt("- --size n=2 <model.tenon"));
  expect_model(opt("model.tenon --data both.npz --measure"));
  const std::string written = opt("model.tenon --as-written");
  expect_model(written);
  expect(!mentions(written, "log1p("));
  expect_mentions(opt("model.tenon --as-written --dot"), "digraph");
  expect_mentions(opt("model.tenon --size n=2 --sources"), "model.tenon");
}

void choosing_and_watching_passes() {
  const std::string model = "model.tenon --size n=2 ";
  expect_mentions(opt(model + "--passes fold,stabilise"), "log1p(");
  expect(!mentions(opt(model + "-p fold"), "log1p("));
  expect(!mentions(opt(model + "--disable log1p,fuse"), "log1p("));
  expect_mentions(opt(model + "-p stabilise --diff"), "log1p(");
  expect_mentions(opt(model + "--trace"), "log1p");
  expect_mentions(opt(model + "--stats"), "stabilise");
  const std::string stages = opt(model + "--print-after-all");
  expect(mentions(stages, "= log(") && mentions(stages, "= log1p("));
  const std::string of_first_output = opt(model + "--why-not log1p");
  expect(!of_first_output.empty() && opt(model + "--why-not log1p --value logarithm") != of_first_output);
}

void running() {
  expect_mentions(opt("model.tenon --data both.npz --run"), "loss");
  int run = 0;
  for (const std::string data : {"both.npz", "both.safetensors", "x.npy w.npy", "w=w.npy x=x.npy"}) {
    const bool is_short = ++run % 2 == 0;
    const std::string file = std::to_string(run) + (is_short ? ".npz" : ".safetensors");
    std::string command = "model.tenon --check-finite --data " + data;
    opt(command.append(is_short ? " -o " : " --output ").append(file));
    expect_values(load_named(file).at("loss"), {5});
  }
  opt("model.tenon --data negative.npz --check-finite", 1);

  expect_mentions(opt("model.tenon --data both.npz --profile"), "model.tenon");
  opt("model.tenon --data both.npz --chrome-trace trace.json --report report.html");
  expect_mentions(contents_of("trace.json"), "traceEvents");
  expect_mentions(contents_of("report.html"), "<html");
}

void hunting() {
  opt("model.tenon --data both.npz --bisect");
  expect_mentions(opt("model.tenon --data both.npz --rule wrong.tenon --bisect", 1), "no_root");
  opt("model.tenon --data both.npz --rule wrong.tenon --reduce small", 1);
  expect_mentions(opt("small --bisect", 1), "no_root");
  opt("small --bisect --disable no_root");
}

void stored_files() {
  const std::string files = "'" + checking().files.string() + "'";
  expect_mentions(opt(files + "/reproducer --bisect", 1), "wrong-norm");
  const Graph predictor = parse_graph(opt(files + "/functions/predictor.safetensors --size batch=2,length=3"));
  expect_type(predictor.outputs.at(0), f32, {2, 3, 4});
}

void failing() {
  opt("model.tenon --no-such-flag", 2);
  opt("absent.tenon", 3);
  file_with("far.tenon", to_text({zeros({2})[ones({}, i64) * 5]}));
  opt("far.tenon --run", 4);
}

int run_program(int argc, char** argv) {
  return run_checks(
      argc, argv,
      {write_inputs, listing, printing_graphs, choosing_and_watching_passes, running, hunting, stored_files, failing});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
