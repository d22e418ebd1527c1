// Tenon as a guest in a process: before main and after it, under floating-point traps, and among other threads.
#include <cfenv>
#include <latch>
#include <sstream>
#include <thread>

#include "faults/expect.hpp"
#include "graph/leaves.hpp"

namespace tenon::faults {
namespace {

// ---- Before main and after it ----

void require(bool holds) {
  if (!holds) std::abort();
}

// Builds, differentiates, plans, trains, saves, loads and solves, and aborts if anything is wrong.
void use_the_library(const std::string& file_name) {
  const auto path = scratch(file_name);
  Rng rng(1);
  const Var x = input("x", f32, {"n"}), w = shared(Tensor::full({}, 1), "w");
  const auto body = [&](const Vars& c, const Vars& item) {
    return Step{{c[0] + w * log(1 + exp(item[0])) + 0 * rng.uniform({})}};
  };
  save(path, compile({x}, {grad(scan(body, {zeros({})}, {x}).carry[0], w)}));
  require(std::abs(load_function(path)(Tensor::zeros({3}))[0].item<double>() - 3 * std::log(2)) < 1e-5);

  const nn::BatchNorm norm(nn::Store(), 1);
  const auto loss = [&](const Vars& batch, const nn::Mode& mode) {
    return Vars{mean(square(norm(batch[0], mode) - w))};
  };
  const auto rule = [&](const Var& cost, auto&) { return train::adam({w}, {grad(cost, w)}); };
  train::Trainer(loss, rule, {Tensor::zeros({4, 1})}, {.checkpoint = scratch(file_name)}).fit();
  require(w.value().item<double>() < 1);
  require(std::abs(curvature::lanczos(curvature::hessian({}, square(w), {w}).at(), 1).values[0] - 2) < 1e-5);
}

// Each death test then runs in a new process, whose statics no earlier test has made.
void start_children_afresh() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

[[noreturn]] void exit_with_a_function_in_a_global() {
  static struct Model {
    Function f;
    ~Model() { f(Tensor::zeros({3})); }
  } model;
  const Var x = input("x", f32, {"n"});
  (model.f = compile({x}, {sum(tanh(x))}))(Tensor::zeros({2}));
  std::exit(0);
}

TEST(Process, AFunctionWorksInAGlobalsDestructor) {
  start_children_afresh();
  EXPECT_EXIT(exit_with_a_function_in_a_global(), testing::ExitedWithCode(0), "");
}

// Both are set up before the library's first use, so they run after its own objects would have died.
[[noreturn]] void use_the_library_to_the_very_end() {
  struct LastWords {
    ~LastWords() { use_the_library("at-thread-exit.safetensors"); }
  };
  setenv("TENON_LOG", "info", 1);
  require(std::atexit([] { use_the_library("at-exit.safetensors"); }) == 0);
  std::thread([] {
    thread_local const LastWords last_words;
    use_the_library("on-a-thread.safetensors");
  }).join();
  use_the_library("before-exit.safetensors");
  std::exit(0);
}

TEST(Process, EverythingWorksAsAThreadOrTheProgramEnds) {
  start_children_afresh();
  EXPECT_EXIT(use_the_library_to_the_very_end(), testing::ExitedWithCode(0), "planned");
}

constexpr const char* before_main_setting = "TENON_TEST_BEFORE_MAIN";
[[gnu::init_priority(200)]] const struct BeforeOtherGlobals {
  BeforeOtherGlobals() {
    if (std::getenv(before_main_setting) == nullptr) return;
    use_the_library("before-main.safetensors");
    std::_Exit(7);
  }
} before_other_globals;  // NOLINT(bugprone-throwing-static-initialization): running before main is the test.

TEST(Process, EverythingWorksInAGlobalsConstructor) {
  start_children_afresh();
  setenv(before_main_setting, "1", 1);
  EXPECT_EXIT(std::abort(), testing::ExitedWithCode(7), "");
  unsetenv(before_main_setting);
}

// ---- Floating-point traps ----

constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;

// Arm cores need not have traps. There, these tests see only that the flags come back.
[[noreturn]] void exit_after_trapping(const std::function<void()>& work) {
  std::feclearexcept(FE_ALL_EXCEPT);
  std::feraiseexcept(FE_UNDERFLOW);
  feenableexcept(traps);
  const int enabled = fegetexcept();
  work();
  require(fegetexcept() == enabled && std::fetestexcept(traps | FE_UNDERFLOW) == FE_UNDERFLOW);
  std::exit(0);
}

void expect_no_trap(const std::function<void()>& work) {
  start_children_afresh();
  EXPECT_EXIT(exit_after_trapping(work), testing::ExitedWithCode(0), "");
}

template <class Kind>
void require_thrown(const std::function<void()>& work) {
  try {
    work();
  } catch (const Kind&) {
    return;
  }
  std::abort();
}

TEST(Process, IdleLanesRaiseNoFloatingPointTrap) {
  expect_no_trap([] {
    const Var x = input("x", f32, {3}), y = input("y", f32, {3});
    compile({x, y}, {x / y})(Tensor::full({3}, 1), Tensor::full({3}, 2));
  });
}

TEST(Process, WorkerThreadsRaiseNoTrapAndKeepTheCallersMode) {
  expect_no_trap([] {
    set_num_threads(2);
    require(std::isnan(at(Tensor::zeros({1 << 20}), [](const Var& x) { return sum(x / x + log(x)); })[0]));
    const int enabled = fegetexcept();
#pragma omp parallel num_threads(2)
    require(fegetexcept() == enabled);
  });
}

TEST(Process, NorDoesBuildingFoldingConvertingOrPrinting) {
  expect_no_trap([] {
    const Var x = input("x", f32, {}), odd = constant(vec({0, -1, NAN, 1e300}));
    const Function f = compile({x}, {x * 1e300 + log(zeros({})), cast(sqrt(odd) / odd, i32), cast(odd, f32)});
    std::ostringstream text;
    for (const Tensor& result : f(1e300)) text << result << result.astype(u8);
    text << f.text({Tensor::full({}, 1e300)}) << f.trace({Tensor::full({}, NAN)}).size()
         << profile(f, {Tensor::zeros({})});
    require(!bisect(f, {Tensor::zeros({})}));
    const auto path = scratch("traps.csv", "1e308,nan\n-inf,1\n");
    save(path, load(path));
    save_plot(scratch("traps.svg"), {{"", {0, 1, 2}, {1e308, NAN, -1e308}}});
  });
}

TEST(Process, NorDoesTrainingOrSolving) {
  expect_no_trap([] {
    use_the_library("traps.safetensors");
    const Var p = shared(vec({3}));
    require(curvature::lbfgs({{}, sum(50 * p - log(p)), {p}}).converged);
  });
}

TEST(Process, TheModeComesBackAfterAnError) {
  expect_no_trap([] {
    const Var x = input("x", f32, {}), w = shared(Tensor::zeros({}));
    require_thrown<NumericError>([&] { compile({x}, {x / x}, {.check_finite = true})(0); });
    require_thrown<NumericError>(
        [&] { at(vec({0}).reshape({1, 1}), [](const Var& a) { return linalg::cholesky(a - 1); }); });
    require_thrown<Error>([&] { train::sgd({w}, {x}, {.lr = NAN}); });
  });
}

TEST(Process, ABodyIsTracedInTheCallersMode) {
  expect_no_trap([] {
    const int enabled = fegetexcept();
    const auto lane = [&](const Vars& row) {
      require(fegetexcept() == enabled);
      return Vars{row[0] * 1e300};
    };
    vmap(lane, {zeros({2})});
  });
}

// ---- Taking turns ----

// A function of `w` whose call stays inside, with its lock, until it is let out.
class HeldCall {
 public:
  HeldCall(const Var& w, bool writes, const std::function<void()>& before_leaving = [] {}) {
    const auto kernel = [this, before_leaving](const Tensors&, const Tensor& y) {
      is_inside_.count_down();
      may_leave_.wait();
      before_leaving();
      y.data<float>()[0] = 1;
    };
    const Primitive held("held", {.infer = [](const Vars&) { return TensorType{f32, {}}; },
                                  .kernel = kernel,
                                  .rop = [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
    const Var y = held({w});
    thread_ = std::jthread(compile({}, {y}, {.updates = writes ? Updates{{w, y}} : Updates()}), Tensors());
    is_inside_.wait();
  }

  void let_out() { may_leave_.count_down(); }

 private:
  std::latch is_inside_{1}, may_leave_{1};
  std::jthread thread_;
};

// Returns once each job, on a thread of its own, is waiting for `w` behind the one before, or has got past and ended.
std::vector<std::jthread> lined_up(const Var& w, const std::vector<std::function<void()>>& jobs) {
  const auto ended = std::make_shared<std::atomic<int>>(0);
  std::vector<std::jthread> threads;
  for (const auto& job : jobs) {
    threads.emplace_back([job, ended] {
      job();
      ++*ended;
    });
    while (variable_of(w).mutex.threads_in_line() + *ended < std::ssize(threads)) std::this_thread::yield();
  }
  return threads;
}

TEST(Threads, ReadersDoNotStarveAWriter) {
  const Var w = shared(Tensor::zeros({}));
  const Function step = compile({}, {}, {.updates = {{w, w + 1}}}), predict = compile({}, {w});
  HeldCall reader(w, false);
  const auto threads =
      lined_up(w, {[&] { step(); }, [&] { EXPECT_EQ(predict()[0].item<int>(), 1); },
                   [&] { w.set_value(Tensor::full({}, 5)); }, [&] { EXPECT_EQ(w.value().item<int>(), 5); }});
  reader.let_out();
}

TEST(Threads, WritersDoNotStarveAReader) {
  const auto path = scratch("turns.safetensors");
  const Var w = shared(Tensor::zeros({}), "w");
  const Function step = compile({}, {}, {.updates = {{w, w + 1}}});
  HeldCall writer(w, true);
  auto threads = lined_up(w, {[&] { step(); }, [&] { train::save_checkpoint(path, {w}); }, [&] { step(); }});
  writer.let_out();
  threads.clear();
  EXPECT_EQ(load_named(path).at("w").item<int>(), 2);
  EXPECT_EQ(w.value().item<int>(), 3);
}

TEST(Threads, APrimitiveCanReadAVariableThatAWriterWaitsFor) {
  const Var w = shared(Tensor::zeros({}));
  HeldCall reader(w, false, [&] { EXPECT_EQ(w.value().item<int>(), 0); });
  const auto threads = lined_up(w, {[&] { w.set_value(Tensor::full({}, 5)); }});
  reader.let_out();
}

}  // namespace
}  // namespace tenon::faults
