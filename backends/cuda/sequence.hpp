// A node's work on the GPU, as a list of launches and library calls over its operands and scratch.
#pragma once

#include "backends/cuda/context.hpp"
#include "ops/build.hpp"

namespace tenon::cuda {

// Elements on the GPU, whose address may be known only at the launch.
struct Place {
  enum class Space : std::uint8_t { operand, scratch, fixed } space;
  DType dtype;
  std::size_t operand = 0;
  std::int64_t offset = 0;  // In elements.
  std::byte* base = nullptr;

  Place plus(std::int64_t elements) const { return {space, dtype, operand, offset + elements, base}; }
  std::byte* address(const Launch& launch) const;
};

// What a kernel's source calls a place.
struct Parameter {
  std::string name;
  Place place;
};
using Parameters = std::vector<Parameter>;

class Sequence {
 public:
  Sequence(Context& gpu, const KernelRequest& asked, bool allows_tf32)
      : context(gpu), request(asked), tf32(allows_tf32) {}

  Place operand(std::size_t index) const;
  Place result(std::size_t index = 0) const;
  Place scratch(DType dtype, std::int64_t count);
  // Elements that live as long as the kernel.
  Place constant(const Tensor& elements);
  // So does this.
  void keep(std::shared_ptr<const void> owner) { kept_.push_back(std::move(owner)); }

  // What `report` takes to name the refusal of a bad position, as `*who`.
  Place refusal(Refusal refuse);

  // The body sees `block`, from 0 to `blocks`, and the type `Item`, which can count to `most`.
  void for_each_block(std::int64_t blocks, int threads, std::int64_t most, Parameters parameters,
                      std::string_view body);
  // The body sees `i`, from 0 to `count`.
  void for_each(std::int64_t count, Parameters parameters, std::string_view body);
  void run(FunctionRef<Task(Driver&)> plan, std::vector<Place> places);

  void copy(const Extents& shape, Place to, const Extents& to_strides, Place from, const Extents& from_strides);
  // A row-major copy in scratch.
  Place packed(const Extents& shape, Place from, const Extents& strides);
  void clear(Place to, std::int64_t count);

  Kernel finish();

  Context& context;
  const KernelRequest& request;
  const bool tf32;
  std::shared_ptr<const ir::Instance> code;  // The routine that it runs, if that is its work.

 private:
  struct Action {
    std::vector<Place> places;
    std::function<void(Pointers)> run;
  };

  std::vector<Action> actions_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::int64_t scratch_bytes_ = 0;
};

std::string_view c_type(DType dtype);
// The offset of the element at a row-major position, as an expression.
std::string offset_of(std::string_view position, const Extents& shape, const Extents& strides);

}  // namespace tenon::cuda
