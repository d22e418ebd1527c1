// Loads the table that it is given. Prints the seconds, the bytes of the result, and the process's peak of memory.
#include <tenon/error.hpp>
#include <tenon/io.hpp>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>

namespace {

// getrusage would count the memory of the process that started this one.
long peak_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  long kibibytes = 0;
  status >> kibibytes;
  return 1024 * kibibytes;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw tenon::Error("usage: tables FILE");
  const auto start = std::chrono::steady_clock::now();
  const tenon::Table table = tenon::load_table(argv[1], {.missing = NAN, .encode = true});
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::size_t bytes = table.values.data<double>().size_bytes();
  for (const tenon::TableColumn& column : table.columns)
    for (const std::string& label : column.labels)
      bytes += sizeof(std::string) + (label.size() > std::string().capacity() ? label.size() : 0);
  std::printf("%.4f %zu %ld\n", time.count(), bytes, peak_bytes());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
