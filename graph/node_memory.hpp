// Where nodes live. Passes spend their time waiting for memory unless nodes made together lie together, and share what
// they have in common.
#pragma once

#include "graph/op.hpp"

namespace tenon {

// Each piece follows the last that this thread took, aligned for a pointer. Any thread may give it back.
void* take_node_memory(std::size_t bytes);
void give_back_node_memory(void* piece) noexcept;

template <class T>
struct NodeAllocator {
  using value_type = T;

  NodeAllocator() = default;
  template <class Other>
  explicit NodeAllocator(const NodeAllocator<Other>&) {}
  bool operator==(const NodeAllocator&) const = default;

  static T* allocate(std::size_t count) {
    static_assert(alignof(T) <= alignof(void*));
    return static_cast<T*>(take_node_memory(count * sizeof(T)));
  }
  static void deallocate(T* items, std::size_t) noexcept { give_back_node_memory(items); }
};

// An equal one that this thread has used lately, or else the one given.
OpPtr shared_op(OpPtr op);
std::shared_ptr<const Types> shared_types(Types types);

}  // namespace tenon
