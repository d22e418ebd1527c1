// The forms that kernels give to weights, such as a packed matrix or a transformed filter, kept from call to call.
//
// A function keeps them for the shared variables that it only reads. A form holds just what the kernel would otherwise
// make as it goes, so no result depends on whether it is there. It is made when the same weights are seen a second
// time, and so costs nothing where they change before every call:
//
//     call 1       reserves the memory; the kernel packs as it goes
//     call 2       makes the form, and uses it
//     call 3       uses it
//     set_value
//     call 4       packs as it goes
//     call 5       makes the form again, in the same memory
#pragma once

#include <tenon/tensor.hpp>

#include <array>
#include <map>
#include <mutex>
#include <optional>

#include "core/function_ref.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon {

class KeptForms {
 public:
  // A variable's dense value, and the count of its changes. Neither may change during a call.
  struct Weights {
    const Tensor* value;
    const std::uint64_t* version;
  };
  struct Form {
    enum class Kind : std::uint8_t { matrix, filter } kind;
    // All that decides where each element goes. Kernels that agree in these share the form, whatever their other sizes.
    std::array<std::int64_t, 10> layout;
    std::int64_t bytes;

    auto operator<=>(const Form&) const = default;
  };

  void add(Weights weights) { sources_.push_back({weights}); }
  // Notes where the weights lie now. That comes before any call that may add forms.
  void locate();

  // The form of the operand that starts at `first`, or null if the kernel must do without. `make` must not throw.
  static const std::byte* find(const Workers& workers, const void* first, const Form& form,
                               FunctionRef<void(std::byte*)> make);

  std::int64_t bytes() const;

 private:
  struct Kept {
    explicit Kept(std::int64_t bytes) : memory(bytes) {}

    Buffer memory;
    std::optional<std::uint64_t> seen_version, made_version;
    bool is_being_made = false;
  };
  struct Source {
    Weights weights;
    std::int64_t kept_bytes = 0;
  };
  struct Key {
    const Source* source;
    std::int64_t offset;
    Form form;

    auto operator<=>(const Key&) const = default;
  };

  Source* source_holding(const std::byte* address) const;
  Kept* entry_for(Source& source, const std::byte* first, const Form& form, bool may_add);
  const std::byte* current(const std::byte* first, const Form& form, bool may_add, FunctionRef<void(std::byte*)> make);

  std::vector<Source> sources_;
  mutable std::mutex mutex_;  // Guards what follows, but not the forms' elements.
  std::vector<std::pair<const std::byte*, Source*>> by_address_;
  std::map<Key, Kept> kept_;
  std::int64_t bytes_ = 0;
};

}  // namespace tenon
