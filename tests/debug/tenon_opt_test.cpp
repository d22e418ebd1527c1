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

TEST_F(TenonOpt, TheLibraryIsSilentUnlessAsked) {
  EXPECT_EQ(expect("opt model.tenon --data x.npy -o out.npz", 0, ""), "");
  expect("export TENON_LOG=info; opt model.tenon --data x.npy -o out.npz", 0, "[info] planned");
  expect("export TENON_LOG=trace; opt model.tenon --size n=1", 0, "[trace] stabilise log1p");
}

}  // namespace
}  // namespace tenon::testing
