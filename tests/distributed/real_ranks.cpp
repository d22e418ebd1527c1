// Runs one scenario as a rank of a real MPI job. CMakeLists.txt says how each must end.
#include <mpi.h>
#include <tenon/mpi.hpp>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <thread>

using namespace tenon;

namespace {

using distributed::Group;

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

std::ptrdiff_t threads_running() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

// Short and long values, in one phase and in several, over and over.
void check_values(const Group& world) {
  const std::int64_t ranks = world.size(), last = ranks - 1;
  const Var own = input("own", i64, {});
  Vars errors;
  for (const std::int64_t length : {0, 1, 400, 1001, 70'001, 1'000'003}) {
    const Var steps = arange(length), x = steps + own;
    for (const Var& error : {all_reduce(x, world) - (steps * ranks + ranks * last / 2),
                             all_reduce(x * 2, world) - (steps * 2 * ranks + ranks * last)})
      errors.push_back(sum(abs(error)));
  }
  for (const std::int64_t length : {3, 70'001}) {
    const Var steps = arange(length);
    errors.push_back(sum(abs(all_reduce(steps + own, world, distributed::Reduction::max) - (steps + last))));
    errors.push_back(sum(abs(broadcast(steps + own, world, world.size() - 1) - (steps + last))));
  }
  const Function check = compile({own}, errors);
  const std::ptrdiff_t threads_before = threads_running();
  for (int call = 0; call < 3; ++call)
    for (const Tensor& error : check(world.rank())) require(error.item<std::int64_t>() == 0, "a value is wrong");
  const std::ptrdiff_t workers = 1 + threads_running() - threads_before;
  require(std::getenv("OMP_NUM_THREADS") != nullptr || workers == 1 ||
              workers * ranks <= std::thread::hardware_concurrency(),
          "the ranks have more threads than the machine has cores");
  require(world.broadcast(Tensor::scalar<int>(world.rank() + 7)).item<int>() == 7, "the root's value is wrong");
  world.barrier();
}

// Rank 1 goes wrong, in most while the others wait for its part of a long sum.
void go_wrong(const std::string& scenario, const Group& world) {
  const bool is_culprit = world.rank() == 1;
  const Var x = input("x", f32, {"n"}), position = input("position", i64, {}), first = all_reduce(x, world);
  const Function step = compile({x, position}, {all_reduce(x * first[position], world)});
  const Tensor values = Tensor::zeros({100'000});
  step(values, 0);
  if (scenario == "all_alike") {
    world.abandon("the loss is NaN");
    throw NumericError("the loss is NaN");
  }
  if (scenario == "abandoned_asleep" && !is_culprit) std::this_thread::sleep_for(std::chrono::hours(1));
  if (is_culprit && scenario.starts_with("abandoned")) world.abandon("no such file");
  if (is_culprit && scenario == "uncaught") std::thread([] { throw FileError("no such file"); }).join();
  if (is_culprit && scenario == "exits") std::exit(0);
  if (is_culprit && (scenario == "caught" || scenario.starts_with("abandoned"))) throw FileError("no such file");
  step(is_culprit && scenario == "other_size" ? Tensor::zeros({5}) : values,
       is_culprit && scenario == "failed_call" ? 1'000'000 : 0);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string scenario = argc == 2 ? argv[1] : "";
  if (scenario == "own_mpi") MPI_Init(&argc, &argv);
  const Group world = mpi::world();
  if (scenario == "values" || scenario == "own_mpi") {
    check_values(world);
  } else {
    go_wrong(scenario, world);
  }
  if (scenario == "own_mpi") MPI_Finalize();
  std::puts("all right");
} catch (const std::exception& error) {
  std::fprintf(stderr, "rank %d caught: %s\n", mpi::world().rank(), error.what());
  return 1;
}
