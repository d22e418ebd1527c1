// tenon-opt, from the shell.
#include <gmock/gmock.h>

#include "support/check.hpp"
#include "support/folder.hpp"
#include "support/shell.hpp"

namespace tenon::testing {
namespace {

class TenonOpt : public InFolder {
 protected:
  void SetUp() override {
    InFolder::SetUp();
    const Var x = input("x", f32, {"n"}), w = shared(Tensor::scalar<float>(2), "w");
    written("model.tenon",
            to_text({{x}, {sum(sqrt(log(1 + exp(x * w)) - 1).named("root")).named("loss")}}, {.state = true}));
    written("wrong.tenon", "tenon 1\na = input() : f64[]\nno_root = sqrt(a) : f64[]\nreturn no_root, a\n");
    save(at("x.npy"), Tensor::from<float>({1, 2, 3}, {3}));
    save(at("negative.npz"), {{"x", Tensor::from<float>({1}, {1})}, {"w", Tensor::scalar<float>(-1)}});
  }

  // `opt` stands for the tool.
  std::string expect(const std::string& command, int status, const std::string& fragment,
                     Location where = Location::current()) {
    const ::testing::ScopedTrace trace(where.file, where.line, command);
    const Outcome outcome =
        shell("cd " + at("").string() + " && opt() { '" TENON_OPT "' \"$@\"; } && { " + command + "; } 2>&1");
    EXPECT_EQ(outcome.status, status) << outcome.output;
    EXPECT_THAT(outcome.output, ::testing::HasSubstr(fragment));
    return outcome.output;
  }
};

TEST_F(TenonOpt, ShowsWhatPassesDo) {
  expect("opt model.tenon --size n=5", 0, "= fused(");
  expect("opt model.tenon --size n=5 -p stabilise --diff", 0, "+ %2 = softplus(%1) : f32[5]");
  expect("opt model.tenon --size n=5 -p fold,stabilise --print-after-all", 0, "# stabilise");
  expect("opt model.tenon --size n=5 --trace", 0, "stabilise/log1p: log(add(1, exp(");
  expect("opt model.tenon --size n=5 --disable softplus", 0, "= log1p(");
  expect("opt model.tenon --as-written --dot", 0, "digraph");
  expect("opt model.tenon --size n=5 --why-not log1p --value root", 0, "it applies to log");
  expect("opt model.tenon --size n=5 | opt - --stats", 0, "# fuse ");
  expect("opt --list-rules", 0, "log(add(1, x)) -> log1p(x)");
  expect("opt --list-passes", 0, "stabilise\n");
  expect("opt --help", 0, "Examples:");
}

TEST_F(TenonOpt, ShowsKernelsAndInterpretsThem) {
  const std::string kernels = expect("opt model.tenon --size n=5 --kernels", 0, "kernel fused(f32[5]");
  EXPECT_THAT(kernels, ::testing::ContainsRegex("routine.*f32 = softplus"));
  expect("opt model.tenon --data x.npy --run --interpret", 0, "loss = f32[] 5.03");
  expect("TENON_MACHINE_CODE=no opt model.tenon --data x.npy --run", 2, "must be on or off");
}

TEST_F(TenonOpt, RunsAndProfiles) {
  expect("opt model.tenon --data x.npy --run -o out.npz", 0, "loss = f32[] 5.03");
  EXPECT_NEAR(load_named(at("out.npz")).at("loss").item<float>(), 5.0354, 1e-3);
  expect("opt model.tenon --data x=x.npy --profile --chrome-trace t.json --report r.html", 0, "model.tenon:");
  EXPECT_THAT(contents_of(at("t.json")), ::testing::HasSubstr("traceEvents"));
  EXPECT_THAT(contents_of(at("r.html")), ::testing::StartsWith("<!doctype html>"));
  expect("opt model.tenon --data negative.npz --check-finite", 1, "made a NaN");
}

TEST_F(TenonOpt, BisectsReducesAndRunsItsReproducer) {
  expect("opt model.tenon --data x.npy --bisect", 0, "no culprit");
  expect("opt model.tenon --data x.npy --rule wrong.tenon --reduce small", 1, "merge/no_root");
  expect("opt small --bisect", 1, "merge/no_root");
  expect("opt small --bisect --disable no_root", 0, "no culprit");
}

TEST_F(TenonOpt, SaysWhatIsWrongInItsStatus) {
  expect("opt", 2, "name a graph");
  expect("opt model.tenon --no-such-flag", 2, "--no-such-flag");
  expect("opt model.tenon", 2, "the extent n needs --size or --data");
  expect("opt model.tenon --size n=5 --disable softpuls", 2, "the nearest is \"softplus\"");
  expect("opt absent.tenon", 3, "absent.tenon: No such file");
  expect("echo 'tenon 1 x' | opt -", 3, "<stdin>:1:9: expected the end of the line");
  expect("opt model.tenon --run", 3, "nothing for input 0 \"x\"");
  expect("opt model.tenon --data x.npy y=x.npy --run", 3, "the data has \"y\"");
  written("far.tenon", to_text({zeros({2})[ones({}, i64) * 5]}));
  expect("opt far.tenon --run", 4, "index 5");
}

TEST_F(TenonOpt, AddsDerivativesToTheOutputs) {
  const Var x = input("x", f64, {"n"}), count = input("count", i32, {});
  const Var calls = shared(Tensor::scalar<double>(2), "calls");
  written("two.tenon",
          to_text({{x, count}, {(x * x * x[0]).named("y"), sum(x * x) * calls, count}, {{calls, calls + 1}}},
                  {.state = true}));
  save(at("at.npz"), {{"x", Tensor::from<double>({2, 3}, {2})}, {"count", Tensor::scalar<std::int32_t>(1)}});
  expect("opt two.tenon --data at.npz --derive grad:x --derive jacobian:x --derive hessian:x -o all.npz", 0, "");
  const NamedTensors all = load_named(at("all.npz"));
  EXPECT_EQ(all.size(), 8);
  expect_close(all.at("grad_output1_x"), Tensor::from<double>({8, 12}, {2}), 0);
  expect_close(all.at("jacobian_y_x"), Tensor::from<double>({12, 0, 9, 12}, {2, 2}), 0);
  expect_close(all.at("hessian_y_x"), Tensor::from<double>({12, 0, 0, 0, 0, 6, 6, 4}, {2, 2, 2}), 0);
  expect_close(all.at("hessian_output1_x"), Tensor::from<double>({4, 0, 0, 4}, {2, 2}), 0);

  EXPECT_THAT(expect("opt two.tenon --size n=3 --derive jacobian:x --of y --as-written", 0, ": f64[3, 3]"),
              ::testing::Not(::testing::HasSubstr("output1")));
  expect("opt two.tenon --derive grad:x --as-written", 0, "grad_output1_x");
  expect("opt two.tenon --size n=2 --derive grad:x --of y", 2, "try jacobian:x");
  expect("opt two.tenon --size n=2 --derive slope:x", 2, "grad:X, jacobian:X or hessian:X");
  expect("opt two.tenon --size n=2 --derive grad:z", 2, "no input is called \"z\"; there are \"x\", \"count\"");
  expect("opt two.tenon --size n=2 --derive grad:count", 2, "is not of floats");
}

TEST_F(TenonOpt, WritesC) {
  EXPECT_EQ(expect("opt model.tenon --size n=3 --derive grad:x --emit-c slope.c", 0, ""), "");
  written("main.c", R"(
      #include <stdio.h>
      #include "slope.h"
      int main(void) {
        static slope_workspace workspace;
        const float x[] = {1, 2, 3};
        float loss, gradient[3];
        return slope(x, &loss, gradient, &workspace) || printf("%.3f %.3f", loss, gradient[0]) < 0;
      }
  )");
  expect("cc main.c slope.c -lm && ./a.out", 0, "5.035 0.830");
  expect("opt model.tenon --emit-c slope.c", 2, "the extent n needs --size or --data: input 0 \"x\" has the shape [n]");
  expect("opt model.tenon --size n=3 --emit-c absent/slope.c", 3, "No such file");
}

TEST_F(TenonOpt, ReadsAndWritesOnnxOrSaysThatItCannot) {
  if (!TENON_OPT_HAS_ONNX) {
    expect("opt model.tenon --emit-onnx model.onnx", 3, "built without ONNX");
    expect("opt model.onnx", 3, "built without ONNX");
    return;
  }
  expect("opt model.tenon --derive grad:x --emit-onnx named.onnx && opt named.onnx --as-written", 0,
         "x = input() : f32[n]");
  expect("opt named.onnx --emit-onnx small.onnx.gz && opt small.onnx.gz --as-written", 0, "x = input() : f32[n]");
  expect("opt named.onnx --data x.npy --run", 0, "grad_loss_x = f32[3] [0.829");
  expect("opt named.onnx --size n=4 --emit-onnx fixed.onnx && opt fixed.onnx --as-written", 0, "x = input() : f32[4]");
  expect("opt model.tenon --size n=5 --emit-onnx fixed.onnx && opt fixed.onnx --kernels", 0, "(f32[5]");
  const Var image = input("image", f32, {"batch", 2 * Dim("half"), "depth"});
  written("norm.tenon", to_text(Graph{{image}, {nn::layer_norm(image)}}));
  expect("opt norm.tenon --size half=3 --emit-onnx some.onnx && opt some.onnx --as-written", 0,
         "image = input() : f32[batch, 6, depth]");
  expect("grep -c LayerNormalization some.onnx", 0, "");
  expect("opt norm.tenon --size halve=3 --emit-onnx some.onnx", 2, "no input has an extent called \"halve\"");
  expect("head -c 99 named.onnx > cut.onnx && opt cut.onnx", 3, "cut.onnx");
}

TEST_F(TenonOpt, TheLibraryIsSilentUnlessAsked) {
  EXPECT_EQ(expect("opt model.tenon --data x.npy -o out.npz", 0, ""), "");
  expect("export TENON_LOG=info; opt model.tenon --data x.npy -o out.npz", 0, "[info] planned");
  expect("export TENON_LOG=trace; opt model.tenon --size n=1", 0, "[trace] stabilise log1p");
}

}  // namespace
}  // namespace tenon::testing
