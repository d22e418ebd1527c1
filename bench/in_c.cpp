#include "in_c.hpp"

#include <tenon/device.hpp>

#include <chrono>
#include <cmath>
#include <cstdlib>

#include "support/c_library.hpp"

namespace bench {
namespace {

using namespace tenon;

double seconds_for(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double difference_between(const Tensors& actual, const Tensors& expected) {
  double gap = 0, largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::vector<double> a = actual[i].to_vector<double>(), b = expected[i].to_vector<double>();
    for (std::size_t j = 0; j < a.size(); ++j) {
      if (std::isnan(a[j]) != std::isnan(b[j])) return NAN;
      gap = std::max(gap, std::abs(a[j] - b[j]));
      largest = std::max(largest, std::abs(b[j]));
    }
  }
  return gap / largest;
}

}  // namespace

void race_with_c(const std::string& name, const Function& function, const Tensors& arguments) {
  set_num_threads(1);
  const char* compiler = std::getenv("CC");
  testing::CLibrary library;
  const double compiling = seconds_for([&] {
    library.add(function);
    library.build(std::string(compiler != nullptr ? compiler : "cc") + " -O3 -march=native");
  });
  testing::CLibrary::Call call = library.prepare(0, arguments);
  Tensors results;
  const std::function<void()> in_tenon = [&] { function.run(arguments, results); };
  const std::function<void()> in_c = [&] {
    if (call.run() != 0) throw Error("the C reports a failure");
  };
  // The results compared are the third call's, so they also cover the updates.
  for (int i = 0; i < 3; ++i) {
    in_tenon();
    in_c();
  }
  const double difference = difference_between(call.results, results);

  // The two take short turns, so that both meet the same machine.
  constexpr std::size_t calls_in_a_turn = 3, most_calls = 6000;
  std::vector<double> tenon_times, c_times;
  for (double spent = 0; spent < 1 && c_times.size() < most_calls;) {
    for (std::size_t i = 0; i < calls_in_a_turn; ++i) spent += tenon_times.emplace_back(seconds_for(in_tenon));
    for (std::size_t i = 0; i < calls_in_a_turn; ++i) spent += c_times.emplace_back(seconds_for(in_c));
  }
  const double tenon_time = median_of(tenon_times), c_time = median_of(c_times);
  std::printf("%s %.1f %.1f %.2f %.1f %.1e\n", name.c_str(), tenon_time * 1e6, c_time * 1e6, c_time / tenon_time,
              compiling, difference);
  std::fflush(stdout);
}

}  // namespace bench
