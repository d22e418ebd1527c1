#include "runtime/stopwatch.hpp"

#include "core/array.hpp"
#include "core/threads.hpp"
#include "graph/text.hpp"
#include "ops/build.hpp"
#include "runtime/plan/program.hpp"

namespace tenon {
namespace {

constexpr int least_runs = 3, most_runs = 100;
constexpr double enough_seconds = 0.005;
constexpr std::size_t most_remembered = 4096;

double best_time(const Body& body, const Backend& backend) {
  Tensors arrays;
  std::vector<std::byte*> externals;
  for (const Var& value : joined(body.parameters, body.results)) {
    arrays.push_back(Tensor::zeros(extents_of(value.shape()), value.dtype()).to(backend.device()));
    externals.push_back(array_of(arrays.back()).data);
  }
  const Program program(plan_body(body, strides_of(arrays), backend));
  const int threads = thread_count();
  const Buffer workspace(program.bytes_for(threads)),
      device_workspace(program.device_workspace_bytes, backend.device());
  const auto kernels = [&] { program.run(externals.data(), workspace.data(), threads, device_workspace.data()); };
  double best = infinity, spent = 0;
  for (int run = 0; run < least_runs || (run < most_runs && spent < enough_seconds); ++run) {
    double taken = 0;
    backend.execute([&] { taken = backend.seconds(kernels); });
    best = std::min(best, taken);
    spent += taken;
  }
  return best;
}

}  // namespace

double Stopwatch::seconds(const Body& body) {
  const std::scoped_lock lock(mutex_);
  const std::string text = to_text(body);
  if (const auto found = known_.find(text); found != known_.end()) return found->second;
  if (known_.size() == most_remembered) known_.clear();
  try {
    return known_[text] = best_time(body, backend_);
  } catch (const LimitError&) {
    return infinity;
  }
}

}  // namespace tenon
