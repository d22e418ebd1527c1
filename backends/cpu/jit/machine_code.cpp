#include "backends/cpu/jit/machine_code.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "backends/cpu/jit/generate.hpp"
#include "core/log.hpp"
#include "core/never_destroyed.hpp"

// Debian's asmjit is a static library. The one object in it that cannot go into a shared library defines these three,
// so defining them here keeps that object out.
[[gnu::weak]] const char* asmjit::DebugUtils::errorAsString(Error) noexcept { return "asmjit failed"; }
[[gnu::weak]] void asmjit::DebugUtils::debugOutput(const char* str) noexcept { std::fputs(str, stderr); }
[[gnu::weak]] void asmjit::DebugUtils::assertionFailed(const char* file, int line, const char* msg) noexcept {
  std::fprintf(stderr, "asmjit: %s:%d: %s\n", file, line, msg);
  std::abort();
}

// Debian's asmjit is also a debug build, whose register allocator walks every virtual register after each step to check
// itself. That is quadratic in a routine's length, so this takes the check's place. A release build has none either.
ASMJIT_BEGIN_NAMESPACE
struct RAAssignment {  // NOLINT(misc-use-internal-linkage): it must link as asmjit's own.
  void verify() noexcept;
};
[[gnu::weak]] void RAAssignment::verify() noexcept {}
ASMJIT_END_NAMESPACE

namespace tenon::cpu::jit {
namespace {

class CodePages {
 public:
  // Null if the system refuses. `write` is given the place for so many bytes.
  static std::shared_ptr<const CodePages> holding(std::size_t bytes, FunctionRef<bool(std::byte*)> write) {
    auto pages = std::make_shared<CodePages>();
    pages->bytes_ = lead_bytes + bytes;
    pages->start_ = mmap(nullptr, pages->bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const bool is_ready = pages->start_ != MAP_FAILED && write(pages->code()) &&
                          mprotect(pages->start_, pages->bytes_, PROT_READ | PROT_EXEC) == 0;
    return is_ready ? pages : nullptr;
  }

  CodePages() = default;
  CodePages(const CodePages&) = delete;
  CodePages& operator=(const CodePages&) = delete;
  ~CodePages() {
    if (start_ != MAP_FAILED) munmap(start_, bytes_);
  }

  void run(RoutineCall& call) const { reinterpret_cast<void (*)(RoutineCall*)>(code())(&call); }

 private:
  // Clang's UBSan reads the bytes before a function that it calls. Constants stay aligned for any vector.
  static constexpr std::size_t lead_bytes = 64;

  std::byte* code() const { return static_cast<std::byte*>(start_) + lead_bytes; }

  void* start_ = MAP_FAILED;
  std::size_t bytes_ = 0;
};

struct FirstError final : asmjit::ErrorHandler {
  void handleError(asmjit::Error error, const char* message, asmjit::BaseEmitter*) override {
    if (text.empty()) text = fmt::format("error {}: {}", error, message);
  }
  std::string text;
};

std::shared_ptr<const CodePages> assembled(const ir::Routine& routine, InstructionSet instruction_set,
                                           int longest_step) {
  FirstError error;
  asmjit::CodeHolder code;
  code.init(asmjit::Environment::host());
  code.setErrorHandler(&error);
  x86::Compiler compiler(&code);
  // Without this, an instruction that does not exist would be encoded as some other.
  compiler.addDiagnosticOptions(asmjit::DiagnosticOptions::kValidateAssembler);
  generate(routine, instruction_set, longest_step, compiler);
  if (!error.text.empty() || compiler.finalize() != 0 || code.flatten() != 0 || code.resolveUnresolvedLinks() != 0) {
    log(LogLevel::info, fmt::format("a kernel is interpreted, since asmjit could not make its code: {}", error.text));
    return nullptr;
  }
  const std::size_t bytes = code.codeSize();
  return CodePages::holding(bytes, [&](std::byte* place) {
    return code.relocateToBase(reinterpret_cast<std::uintptr_t>(place)) == 0 &&
           code.copyFlattenedData(place, bytes) == 0;
  });
}

// The code that some plan still holds.
class LiveCode {
 public:
  std::shared_ptr<const CodePages> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_key_.find(key);
    return found != by_key_.end() ? found->second.lock() : nullptr;
  }

  void add(std::string key, const std::shared_ptr<const CodePages>& code) {
    const std::scoped_lock lock(mutex_);
    by_key_[std::move(key)] = code;
    // Sweeping whenever the table has doubled costs a constant for each entry.
    if (by_key_.size() <= 2 * size_after_sweep_) return;
    std::erase_if(by_key_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = by_key_.size();
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const CodePages>> by_key_;
  std::size_t size_after_sweep_ = 0;
};

}  // namespace

bool is_available() {
  static const bool available = CodePages::holding(0, [](std::byte*) { return true; }) != nullptr;
  return available;
}

std::function<void(RoutineCall&)> machine_code_for(const ir::Routine& routine, InstructionSet instruction_set,
                                                   int longest_step) {
  static const NeverDestroyed<LiveCode> live;
  std::string key = ir::to_text(routine) + static_cast<char>(instruction_set) + static_cast<char>(longest_step);
  std::shared_ptr<const CodePages> code = live->find(key);
  if (!code) {
    code = assembled(routine, instruction_set, longest_step);
    if (!code) return {};
    live->add(std::move(key), code);
  }
  return [code](RoutineCall& call) { code->run(call); };
}

}  // namespace tenon::cpu::jit
