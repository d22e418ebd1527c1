// What all the plans on one GPU share.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "backends/cuda/driver.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon::cuda {

const Backend& backend(Device device, bool tf32, const Backend& host);

// What every kernel's source starts with: the files of device/, and the scalar functions.
std::string_view prelude();

// Kernels that were planned together. They are compiled together, when the first is about to run.
struct Module {
  std::map<std::string, std::size_t> numbers;  // By each kernel's source.
  std::vector<Entry> entries;                  // Empty until then.
};

// Throws the error for a position that a kernel found out of range.
using Refusal = std::function<void(std::int64_t position)>;

class Context {
 public:
  explicit Context(Device where);

  // Adds a kernel, whose source starts after its name. Gives its module and its number there.
  std::pair<std::shared_ptr<Module>, std::size_t> add(std::string source);
  const Entry& entry(Module& module, std::size_t number);

  // Two i64: the address of the Refusal for the first bad position, or 0, and that position.
  std::byte* fault() const { return fault_.data(); }
  // Waits for the stream, and throws if there was one.
  void raise_fault();

  const Device device;
  Driver& driver;
  // Recursive, since a user's primitive may call a function of its own.
  std::recursive_mutex mutex;

 private:
  struct Compiled {
    std::string source;
    std::vector<Entry> entries;
  };

  Buffer fault_;
  std::weak_ptr<Module> open_;
  std::list<Compiled> latest_first_;
};

}  // namespace tenon::cuda
