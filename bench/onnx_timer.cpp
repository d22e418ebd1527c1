// Tenon's side of onnx_race.py. It imports a model, and then answers each line of its input with one of its own:
//
//     run ARGUMENTS.npz RESULTS.npz    calls the model, keeps the arguments, and prints the milliseconds that took
//     time THREADS SECONDS             repeats that call for so long, and prints its median time in milliseconds
//     profile THREADS                  writes the times of its kernels to the error stream, and prints their total
#include <tenon/onnx.hpp>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>

namespace {

using namespace tenon;

double milliseconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

class Timer {
 public:
  explicit Timer(const Graph& model) : inputs_(model.inputs), function_(compile(model.inputs, model.outputs)) {}

  // Arguments go by the inputs' names, and results by their places.
  double run(const std::string& from, const std::string& to) {
    const NamedTensors given = load_named(from);
    arguments_.clear();
    for (const Var& input : inputs_) arguments_.push_back(given.at(input.name()));
    const double taken = milliseconds_of([&] { function_.run(arguments_, results_); });
    NamedTensors numbered;
    for (const Tensor& result : results_) numbered.emplace(std::to_string(numbered.size()), result);
    save(to, numbered);
    return taken;
  }

  double median(double seconds) {
    std::vector<double> times;
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    while (times.empty() || std::chrono::steady_clock::now() < end)
      times.push_back(milliseconds_of([&] { function_.run(arguments_, results_); }));
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  double print_profile() const {
    const Profile kernels = profile(function_, arguments_);
    std::cerr << kernels;
    return 1000 * kernels.seconds;
  }

 private:
  Vars inputs_;
  Function function_;
  Tensors arguments_, results_;
};

double obey(const std::string& command, Timer& timer) {
  if (command == "run") {
    std::string from, to;
    std::cin >> std::quoted(from) >> std::quoted(to);
    return timer.run(from, to);
  }
  int threads = 1;
  std::cin >> threads;
  set_num_threads(threads);
  if (command == "profile") return timer.print_profile();
  double seconds = 0;
  if (command != "time" || !(std::cin >> seconds)) throw Error("the commands are run, time and profile");
  return timer.median(seconds);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: onnx_timer MODEL.onnx");
  Timer timer(load_onnx(argv[1]));
  for (std::string command; std::cin >> command;) std::cout << obey(command, timer) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
