// What a back end makes of one node: code specialised to its sizes and strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/memory.hpp"

namespace tenon {

namespace ir {
struct Instance;
}
class Journal;
class KeptForms;
class Program;

// The host threads that a kernel may use, each with scratch memory of its own.
struct Workers {
  int count = 1;
  std::byte* scratch = nullptr;  // Worker w has `scratch + w * scratch_stride`.
  std::int64_t scratch_stride = 0;
  Journal* journal = nullptr;       // The call's, for the calling thread alone. Null if nothing need be undone.
  KeptForms* kept_forms = nullptr;  // The function's, if it has weights that it only reads.
  bool may_add_forms = false;       // Only a plan's first call allocates.
};

// The memory of one run of a kernel. Scratch is aligned and holds garbage; operands need not be aligned.
struct Launch {
  std::byte* const* operands;  // The first element of each input, then of each output.
  std::byte* scratch;
  Workers workers;
  std::byte* device_scratch = nullptr;  // On a GPU. `scratch` is always the host's.

  template <class T>
  T* operand(std::size_t index) const {
    return reinterpret_cast<T*>(operands[index]);
  }
};

// `run` allocates nothing and keeps no state, so that several calls can share it.
struct Kernel {
  std::function<void(const Launch&)> run;
  std::int64_t scratch_bytes = 0;
  std::int64_t worker_scratch_bytes = 0;
  std::int64_t inner_kernels = 0;  // Those of its bodies.
  std::int64_t device_scratch_bytes = 0;
  bool recordable = false;  // It only queues work on a GPU, and the same work whenever its operands lie where they did.

  // What `run` is made of, for whatever reads plans. A tuned kernel has neither.
  std::shared_ptr<const ir::Instance> code = {};              // All of its work, or the epilogue of its product.
  std::vector<std::shared_ptr<const Program>> programs = {};  // Those of its bodies.
};

// Makes a node's kernel for the sizes of one call. Whatever holds for their whole class has been done already.
using KernelMaker = std::function<Kernel(std::span<const std::int64_t> sizes)>;

}  // namespace tenon
