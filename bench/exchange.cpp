// What exchanges cost: `tools/local-ranks 2 build/release/bench/exchange`. It times a sum of each size beside
// MPI_Allreduce, and then a training step with and without overlap. The argument `sums` or `step` picks one of those.
#include <mpi.h>
#include <tenon/mpi.hpp>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>

using namespace tenon;

namespace {

using distributed::Group;

// In seconds: the median, over several rounds, of the mean of the slowest rank.
double time_of(const Group& world, std::int64_t calls, const std::function<void()>& call) {
  std::array<double, 7> rounds{};
  call();
  for (double& seconds : rounds) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) call();
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  MPI_Allreduce(MPI_IN_PLACE, rounds.data(), rounds.size(), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2] / static_cast<double>(calls);
}

void time_sums(const Group& world) {
  if (world.rank() == 0) std::printf("%10s %12s %8s %18s\n", "bytes", "Tenon, us", "GB/s", "MPI_Allreduce, us");
  for (const int count : {1, 1 << 9, 1 << 12, 1 << 16, 1 << 20, 1 << 24}) {
    const Var x = input("x", f32, {count});
    const Function total = compile({x}, {all_reduce(x, world)});
    const Tensors arguments{Tensor::full({count}, 1)};
    Tensors results;
    const std::int64_t calls = std::clamp((1 << 22) / count, 1, 500);
    const double ours = time_of(world, calls, [&] { total.run(arguments, results); });
    const float* from = arguments[0].data<float>().data();
    float* to = results[0].data<float>().data();
    const double theirs =
        time_of(world, calls, [&] { MPI_Allreduce(from, to, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); });
    if (world.rank() == 0)
      std::printf("%10d %12.1f %8.2f %18.1f\n", 4 * count, ours * 1e6, 4.0 * count / ours / 1e9, theirs * 1e6);
  }
}

void time_step(const Group& world) {
  constexpr std::int64_t layers = 8, width = 1024, rows = 256;
  const Var x = input("x", f32, {rows, width});
  Vars weights, given;
  Var h = x;
  for (std::uint64_t layer = 0; layer < layers; ++layer) {
    h = tanh(matmul(h, weights.emplace_back(shared(eval(0.03 * Rng(layer).normal({width, width}))))));
    given.push_back(input("slope", f32, {width, width}));
  }
  const Vars slopes = grad(mean(square(h)), weights);
  const auto descent = [&](const Vars& along, const Group& group) {
    CompileOptions options;
    for (std::size_t i = 0; i < weights.size(); ++i)
      options.updates.push_back({weights[i], weights[i] - 1e-3 * all_reduce(along[i], group)});
    return options;
  };
  const Function overlapped = compile({x}, {}, descent(slopes, world)), backward = compile({x}, slopes);
  const Function update = compile(given, {}, descent(given, world)), alone = compile({x}, {}, descent(slopes, {}));

  const Tensors batch{eval(Rng(layers).normal({rows, width}))};
  Tensors gradient, none;
  const double with_overlap = time_of(world, 2, [&] { overlapped.run(batch, none); });
  const double without = time_of(world, 2, [&] {
    backward.run(batch, gradient);
    update.run(gradient, none);
  });
  const double no_exchange = time_of(world, 2, [&] { alone.run(batch, none); });
  if (world.rank() == 0)
    std::printf("a step with 32 MiB of gradients: %.1f ms with no exchange, %.1f with overlap, %.1f without\n",
                no_exchange * 1e3, with_overlap * 1e3, without * 1e3);
}

}  // namespace

int main(int argc, char** argv) try {
  const Group world = mpi::world();
  const std::string_view choice = argc > 1 ? argv[1] : "";
  if (choice != "step") time_sums(world);
  if (choice != "sums") time_step(world);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
