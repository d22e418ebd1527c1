#include "backends/cuda/context.hpp"

#include <algorithm>
#include <bit>

namespace tenon::cuda {
namespace {

constexpr std::size_t most_modules_kept = 64;
using Fault = std::array<std::int64_t, 2>;

}  // namespace

std::string_view prelude() {
  return
#include <tenon_cuda_prelude.inc>
      ;
}

Context::Context(Device where)
    : device(where), driver(static_cast<Driver&>(gpu_of(where))), fault_(sizeof(Fault), where) {
  driver.clear(fault(), sizeof(Fault));
}

std::pair<std::shared_ptr<Module>, std::size_t> Context::add(std::string source) {
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Module> module = open_.lock();
  if (!module) open_ = module = std::make_shared<Module>();
  return {module, module->numbers.try_emplace(std::move(source), module->numbers.size()).first->second};
}

const Entry& Context::entry(Module& module, std::size_t number) {
  if (!module.entries.empty()) return module.entries[number];
  // Closed first, so that if it fails to compile, no later plan joins it.
  if (open_.lock().get() == &module) open_.reset();
  std::string source;
  std::vector<std::string> names(module.numbers.size());
  for (const auto& [text, own] : module.numbers)
    source += fmt::format("KERNEL({}, {}\n", names[own] = fmt::format("kernel{}", own), text);
  if (const auto known = std::ranges::find(latest_first_, source, &Compiled::source); known != latest_first_.end()) {
    latest_first_.splice(latest_first_.begin(), latest_first_, known);
  } else {
    latest_first_.push_front({source, driver.compile(std::string(prelude()) + source, names)});
  }
  if (latest_first_.size() > most_modules_kept) latest_first_.pop_back();
  module.entries = latest_first_.front().entries;
  module.numbers.clear();
  return module.entries[number];
}

void Context::raise_fault() {
  Fault found{};
  driver.copy(reinterpret_cast<std::byte*>(found.data()), fault(), sizeof found, Route::to_host);
  if (found[0] == 0) return;
  driver.clear(fault(), sizeof found);
  (*std::bit_cast<const Refusal*>(found[0]))(found[1]);
}

}  // namespace tenon::cuda
