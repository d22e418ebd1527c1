// The emulator catches planted faults, and shows what a call asks of the GPU.
#include <dlfcn.h>

#include "backends/cuda/context.hpp"
#include "core/array.hpp"
#include "emulator.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

cuda::Driver& driver() { return static_cast<cuda::Driver&>(gpu_of(Device::cuda())); }

emulator::Panel& panel() {
  driver();
  const char* plugin = std::getenv("TENON_CUDA_PLUGIN");
  return *reinterpret_cast<decltype(&tenon_emulator_panel)>(dlsym(dlopen(plugin, RTLD_NOW), "tenon_emulator_panel"))();
}

Tensor on_gpu(std::int64_t count) { return Tensor::full({count}, 1).to(Device::cuda()); }

// Each of the four schedules runs a block of 128 threads. The real prelude is used, less the text to be cut.
std::vector<Numbers> results_of(const std::string& body, std::string_view cut = {}) {
  std::string source(cuda::prelude());
  source.erase(source.find(cut), cut.size());
  source +=
      "KERNEL(planted, 1, 128) { float* y = static_cast<float*>(pointers.at[0]); using Team = TeamOf<128, 1, false>;" +
      body + "}";
  const cuda::Entry entry = driver().compile(source, {"planted"})[0];
  std::vector<Numbers> results;
  for (int schedule = 0; schedule < 4; ++schedule) {
    const Tensor y = on_gpu(128);
    driver().seconds([&] { entry(1, 128, std::array{array_of(y).data}); });
    results.push_back(y.to_vector<double>());
  }
  return results;
}

TEST(Emulator, CatchesEitherMissingBarrierOfATeam) {
  const std::string two_sums = R"(const float first = Team::join<Sum<float, float>>(1);
                                  y[threadIdx.x] = 2 * first + Team::join<Sum<float, float>>(1000);)";
  const std::vector right(4, Numbers(128, 128'256));
  EXPECT_EQ(results_of(two_sums), right);
  EXPECT_NE(results_of(two_sums, "__syncthreads();  // Written."), right);
  EXPECT_NE(results_of(two_sums, "__syncthreads();  // Read."), right);
}

TEST(Emulator, CatchesThreadsThatPartWays) {
  EXPECT_ERROR(DeviceError, "reaches its barrier", results_of("if (threadIdx.x >= 32) __syncthreads();"));
  EXPECT_ERROR(DeviceError, "reaches its shuffle",
               results_of("if (threadIdx.x != 5) y[0] = from_lane_across(1.0F, 1);"));
}

TEST(EmulatorDeathTest, CatchesAccessOutOfBoundsAndFromTheHost) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(results_of("y[threadIdx.x + 1] = 0;"), "");
  EXPECT_DEATH(results_of("__shared__ float cells[127]; cells[threadIdx.x] = 0;"), "");
  EXPECT_DEATH(*reinterpret_cast<volatile float*>(array_of(on_gpu(1)).data) = 0, "");
}

TEST(Emulator, HoldsLibrariesAndCapturesToTheirContracts) {
  const Tensor a = on_gpu(6), b = on_gpu(12), c = on_gpu(8);
  const auto multiply = [&](std::int64_t leading, std::byte* left) {
    const cuda::Task task =
        driver().gemm({f32, false, false, 2, 4, 3, 1, {false, leading, 0}, {false, 3, 0}, {false, 2, 0}});
    driver().seconds([&] { task.run(std::array{left, array_of(b).data, array_of(c).data}); });
  };
  std::array<std::byte, 24> on_host{};
  EXPECT_NO_THROW(multiply(2, array_of(a).data));
  EXPECT_ERROR(DeviceError, "a leading dimension", multiply(1, array_of(a).data));
  EXPECT_ERROR(DeviceError, "outside any allocation", multiply(3, array_of(a).data));
  EXPECT_ERROR(DeviceError, "the host's memory", multiply(2, on_host.data()));
  EXPECT_ERROR(DeviceError, "during a capture",
               driver().record([&] { driver().copy(on_host.data(), array_of(a).data, 4, Route::to_host); }));
  EXPECT_ERROR(DeviceError, "allocating during a capture", driver().record([&] { driver().allocate(8); }));
  const cuda::Entry entry = driver().compile(std::string(cuda::prelude()) + "KERNEL(idle, 1, 32) {}", {"idle"})[0];
  EXPECT_ERROR(DeviceError, "out of range", driver().seconds([&] { entry(0, 32, std::array{array_of(a).data}); }));
}

TEST(Calls, AWarmStepIsOneGraphLaunchAndMovesOnlyItsBatch) {
  const Var w = shared(noise({6, 6}, 1)), x = input("x", f32, {3, 4, 6}), y = input("y", i64, {4});
  const Var h =
      scan([&](const Vars& state, const Vars& item) { return Step{{tanh(dot(state[0], transpose(w)) + item[0])}}; },
           {zeros({4, 6})}, {x})
          .carry[0];
  const Var loss = nn::cross_entropy(h, y);
  const Function step = compile({x, y}, {loss}, {.updates = train::adam({w}, {grad(loss, w)})});
  const std::int64_t compilations = panel().compilations;
  for (int i = 0; i < 3; ++i) step(noise({3, 4, 6}, 2), labels({4}, 6, 3));
  EXPECT_EQ(panel().compilations, compilations + 1);

  panel() = {};
  step(noise({3, 4, 6}, 2), labels({4}, 6, 3));
  EXPECT_EQ(panel().graph_launches, 1);
  EXPECT_EQ(panel().launches, 3);  // Two arguments in, and the fault flag out.
  EXPECT_EQ(panel().bytes_to_gpu, 3 * 4 * 6 * 4 + 4 * 8);
  EXPECT_EQ(panel().bytes_to_cpu, 16);
  EXPECT_EQ(panel().tf32_calls, 0);
}

TEST(Calls, EqualKernelsAreCompiledOnceAndTf32IsAskedFor) {
  const Var x = fed(noise({5, 5}, 1)), y = exp(matmul(x, x));
  values_of({y});
  panel() = {};
  values_of({y}, {.tf32 = true});
  EXPECT_EQ(panel().compilations, 0);
  EXPECT_EQ(panel().tf32_calls, 1);
}

TEST(Calls, ASmallSliceCrossesByItself) {
  const Planned planned({fed(noise({100, 10}, 1))[3] + 1});
  planned.run();
  panel() = {};
  planned.run();
  EXPECT_EQ(panel().bytes_to_gpu, 10 * 4);
}

TEST(Calls, KernelsThatFailToCompileSpoilNoOthers) {
  cuda::Context context(Device::cuda());
  const auto broken = context.add("1, 32) { nonsense; }");
  EXPECT_THROW(context.entry(*broken.first, broken.second), DeviceError);
  const auto sound = context.add("1, 32) {}");
  EXPECT_NO_THROW(context.entry(*sound.first, sound.second));
}

TEST(Calls, RunningOutOfMemoryLeavesTheStateWhole) {
  const Var w = shared(Tensor::zeros({2})), x = input("x", f32, {"n"});
  const Function step = compile({x}, {}, {.updates = {{w, w + sum(cumsum(x, 0))}}});
  step(Tensor::full({1}, 1));
  panel().is_out_of_memory = true;
  EXPECT_ERROR(LimitError, "could not be allocated on cuda:0", step(Tensor::full({9999}, 1)));
  panel().is_out_of_memory = false;
  step(Tensor::full({2}, 1));
  EXPECT_EQ(w.value().to_vector<int>(), (std::vector{4, 4}));
}

}  // namespace
}  // namespace tenon::testing
