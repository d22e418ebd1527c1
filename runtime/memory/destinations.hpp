// Where a call's kernels write its results.
//
// Kernels write dense arrays on their own device, and may read an argument after they have written a result. So the
// caller's memory is written directly only if it is such an array and overlaps no argument. Any other result is staged:
// it is written to a buffer that is kept from call to call, and copied out once the call has succeeded.
#pragma once

#include "core/array.hpp"
#include "graph/node.hpp"

namespace tenon {

// Grows a buffer that is kept from call to call, with room to spare on the host. Sizes often grow a little with each
// call, as in decoding, and memory that is not touched costs the host nothing.
void reserve(std::unique_ptr<Buffer>& buffer, std::int64_t bytes, Device device);

// An error that gives the cause, unless the tensor's elements can take the result at this position among the outputs.
void require_fillable(const Tensor& given, const Array& wanted, std::size_t position, const Var& output);

class Destinations {
 public:
  // For results that the call itself allocated, which need no checks.
  void place_own(const Tensors& results);
  // For any that can be filled. An Error if two overlap.
  void place(const Tensors& arguments, const Tensors& results, Device device);

  // Dense memory on the device, for each result.
  const std::vector<std::byte*>& addresses() const { return addresses_; }
  // Copies out those that were staged.
  void deliver(const Tensors& results) const;

 private:
  // The bytes from an array's lowest to its highest.
  struct Span {
    const std::byte *begin, *end;
    const Tensor* tensor;
    std::optional<std::size_t> result;  // Nothing for an argument.
  };

  void stage_overlapping(const Tensors& arguments, const Tensors& results);

  std::vector<std::byte*> addresses_;
  std::vector<std::size_t> staged_;
  std::vector<Span> spans_;
  std::unique_ptr<Buffer> staging_, on_host_;  // The second is on the way from a GPU to strided memory.
};

}  // namespace tenon
