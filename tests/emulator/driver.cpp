// The stream. Work is put off until something waits for it, so a missing wait gives stale values.
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <thread>
#include <utility>

#include "backends/cuda/plugin/compiler.hpp"
#include "emulator.hpp"

namespace tenon::emulator {
namespace {

using cuda::Pointers;
using Work = std::function<void()>;

Panel panel;

void move_bytes(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) {
  require(is_device(to) == (route != Route::to_host) && is_device(from) == (route != Route::from_host),
          "a copy goes another way than it says");
  std::memcpy(is_device(to) ? storage_of(to, bytes) : to, is_device(from) ? storage_of(from, bytes) : from,
              static_cast<std::size_t>(bytes));
  if (route != Route::within) (route == Route::to_host ? panel.bytes_to_cpu : panel.bytes_to_gpu) += bytes;
}

class EmulatedDriver final : public cuda::Driver {
 public:
  std::byte* allocate(std::int64_t bytes) override {
    forbid_in_capture("allocating");
    return panel.is_out_of_memory ? nullptr : emulator::allocate(bytes);
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): releasing what was not allocated should end the test.
  void release(std::byte* data) noexcept override { emulator::release(data); }

  void copy_now(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) override {
    forbid_in_capture("waiting for a copy");
    if (bytes > 0) move_bytes(to, from, bytes, route);
  }

  void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) override {
    if (route != Route::within) forbid_in_capture("copying to or from the host");
    if (route == Route::from_host)
      return add([=, staged = std::vector(from, from + bytes)] { move_bytes(to, staged.data(), bytes, route); });
    add([=] { move_bytes(to, from, bytes, route); });
    if (route == Route::to_host) drain();
  }

  void clear(std::byte* to, std::int64_t bytes) override {
    add([=] { std::memset(storage_of(to, bytes), 0, static_cast<std::size_t>(bytes)); });
  }

  std::vector<cuda::Entry> compile(const std::string& source, const std::vector<std::string>& names) override {
    forbid_in_capture("loading kernels");
    ++panel.compilations;
#ifdef HAS_NVRTC
    require(!cuda::compiled_for(90, source).empty(), "NVRTC gave no code for sm_90");
#endif
    std::vector<cuda::Entry> entries = compile_for_host(source, names);
    for (cuda::Entry& entry : entries)
      entry = [this, run = entry](unsigned blocks, unsigned threads, Pointers pointers) {
        std::vector<std::byte*> storage;
        for (const std::byte* pointer : pointers) storage.push_back(storage_of(pointer, 0));
        add([=] { run(blocks, threads, storage); });
      };
    return entries;
  }

  cuda::Task gemm(const cuda::Gemm& g) override { return queued(emulator::gemm(g), g.tf32); }
  cuda::Task convolution(const cuda::Convolution& c) override { return queued(emulator::convolution(c), c.tf32); }
  cuda::Task scan(DType dtype, Combine combine, std::int64_t rows, std::int64_t length) override {
    return queued(emulator::scan(dtype, combine, rows, length));
  }
  cuda::Task reduce(DType dtype, Combine combine, std::int64_t count) override {
    return queued(emulator::reduce(dtype, combine, count));
  }
  cuda::Task sort_pairs(std::int64_t count, int bits) override { return queued(emulator::sort_pairs(count, bits)); }

  Work record(FunctionRef<void()> work) override {
    forbid_in_capture("capturing");
    capturing_ = std::this_thread::get_id();
    const auto end_capture = [](EmulatedDriver* self) { self->capturing_ = std::thread::id(); };
    const std::unique_ptr<EmulatedDriver, decltype(end_capture)> on_exit(this);
    captured_.clear();
    work();
    return [this, graph = std::move(captured_)] {
      ++panel.graph_launches;
      pending_.insert(pending_.end(), graph.begin(), graph.end());
    };
  }

  double seconds(FunctionRef<void()> work) override {
    forbid_in_capture("waiting for an event");
    drain();
    const auto start = std::chrono::steady_clock::now();
    work();
    drain();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  bool is_capturing() const { return capturing_ == std::this_thread::get_id(); }
  void forbid_in_capture(std::string_view what) const {
    require(!is_capturing(), fmt::format("{} during a capture", what));
  }

  void add(Work work) {
    panel.launches += is_capturing() ? 0 : 1;
    (is_capturing() ? captured_ : pending_).push_back(std::move(work));
  }

  void drain() {
    for (const Work& work : std::exchange(pending_, {})) work();
  }

  cuda::Task queued(cuda::Task task, bool tf32 = false) {
    forbid_in_capture("planning");
    return {task.workspace_bytes,
            [this, tf32, run = std::move(task.run), has_run = std::make_shared<bool>()](Pointers pointers) {
              if (!std::exchange(*has_run, true)) forbid_in_capture("a library's first run");
              panel.tf32_calls += tf32 ? 1 : 0;
              add([run, kept = std::vector(pointers.begin(), pointers.end())] { run(kept); });
            }};
  }

  std::vector<Work> pending_, captured_;
  std::atomic<std::thread::id> capturing_;
};

}  // namespace
}  // namespace tenon::emulator

int tenon_cuda_version() { return tenon::plugin_version; }
tenon::emulator::Panel* tenon_emulator_panel() { return &tenon::emulator::panel; }

tenon::Gpu* tenon_cuda_open(int index) {
  if (index > 0) throw tenon::DeviceError("the emulator has one GPU");
  return new tenon::emulator::EmulatedDriver;
}
