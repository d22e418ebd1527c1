// Shows how far loading overlaps a training step, and what a data set over a file costs in time and memory.
// usage: loading [FILE.npy]
// With a file of f32 rows, it trains on that for one shuffled epoch.
#include <sys/resource.h>
#include <tenon/tenon.hpp>

#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <thread>

#include "support/noise.hpp"

namespace {

using namespace tenon;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t examples = 8192, features = 784, batch_size = 128, hidden = 1024;

// Of an epoch of an autoencoder's steps, once they are warm.
double milliseconds_per_step(const datasets::Dataset& data, int workers) {
  const train::Batches batches(data, {.size = batch_size, .workers = workers});
  const Var x = batches.inputs()[0];
  const std::int64_t width = x.shape()[1].known().value_or(0);
  const Vars w{shared(noise({width, hidden}, 1, 0.01)), shared(noise({hidden, width}, 2, 0.01))};
  const Var loss = mean(square(matmul(tanh(matmul(x, w[0])), w[1]) - x));
  const Function step = compile({x}, {}, {.updates = train::adam(w, grad(loss, w))});
  constexpr std::int64_t warm_up = 3;
  for (std::int64_t i = 0; i < warm_up; ++i) step(batches.at(i));
  const Clock::time_point start = Clock::now();
  for (std::int64_t i = 0; i < batches.per_epoch(); ++i) step(batches.at(warm_up + i));
  const std::chrono::duration<double, std::milli> time = Clock::now() - start;
  return time.count() / static_cast<double>(batches.per_epoch());
}

void print_row(const char* name, const datasets::Dataset& data) {
  std::cout << std::left << std::setw(24) << name << std::right;
  for (const int workers : {0, 1, 2}) std::cout << std::setw(8) << milliseconds_per_step(data, workers);
  std::cout << '\n';
}

Tensors after_waiting(const Tensors& batch) {
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  return batch;
}

Tensors after_computing(const Tensors& batch) {
  for (float& element : batch[0].data<float>()) element = std::tanh(std::tanh(element));
  return batch;
}

}  // namespace

int main(int argc, char** argv) try {
  std::cout << std::fixed << std::setprecision(2);
  if (argc > 1) {
    const double time = milliseconds_per_step(datasets::from_npy({argv[1]}), train::BatchOptions{}.workers);
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::cout << time << " ms a step, " << usage.ru_maxrss / 1024 << " MiB resident at most\n";
    return 0;
  }
  const Tensor all = noise({examples, features}, 3);
  const std::filesystem::path path = std::filesystem::temp_directory_path() / "tenon-loading.npy";
  save(path, all);
  const datasets::Dataset in_file = datasets::from_npy({path}), in_memory = datasets::from_tensors({all});
  remove(path);
  std::cout << "ms a step, with workers:       0       1       2\n";
  print_row("in memory", in_memory);
  print_row("in a cached file", in_file);
  print_row("a loader that waits", datasets::map(in_memory, after_waiting));
  print_row("a loader that computes", datasets::map(in_memory, after_computing));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
