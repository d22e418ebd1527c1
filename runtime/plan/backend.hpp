// What the planner needs from a device.
#pragma once

#include <tenon/device.hpp>

#include "core/function_ref.hpp"
#include "graph/node.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon {

// A node as it is planned for a class of sizes. Its outputs are dense, unless the back end `writes_strides`.
struct PlannedNode {
  NodePtr node;
  std::vector<Shape> strides;                          // Of each operand.
  std::vector<std::optional<std::size_t>> overwrites;  // For each output, the operand whose memory it takes.
  bool commits = false;  // It may write state, so it must write nothing once an earlier kernel has found a fault.
  // For each output, whether it lies in state that a later failure must restore. Empty if none does.
  std::vector<bool> journaled = {};
  // Of a loop: see unreached_rows.hpp. A launch ends with a count for each of the `uncleared` operands.
  std::vector<bool> leaves_rows = {};
  std::vector<std::size_t> uncleared = {};
  std::vector<Shape> output_strides = {};  // May be empty if all are dense.

  Shape strides_of_output(std::size_t output) const;
  bool leaves_rows_of(std::size_t output) const { return !leaves_rows.empty() && leaves_rows[output]; }
};

// Whether every call gets the same kernel.
bool has_only_numbers(const PlannedNode& planned);

// A planned node with the sizes of one call, at which its outputs are not all empty.
struct KernelRequest {
  KernelRequest(const PlannedNode& planned, Sizes of_call);

  std::int64_t extent(const Dim& dim) const { return extent_at(dim, sizes); }
  Extents shape(std::size_t operand) const { return extents_at(node.operands[operand].shape(), sizes); }
  Extents result_shape(std::size_t output = 0) const { return extents_at(node.types[output].shape, sizes); }

  const Node& node;  // Its types and fields may hold sizes.
  Sizes sizes;
  std::vector<Extents> strides;
  const std::vector<std::optional<std::size_t>>& overwrites;
  bool commits, is_journaled;
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Device device() const { return Device::cpu(); }
  bool is_gpu() const { return device() != Device::cpu(); }
  // If not, the planner gives the node to the host's back end.
  virtual bool has_kernel(const Node&) const { return true; }
  virtual const Backend& host() const { return *this; }
  // The same back end with the same routines, but interpreting them. That tells a bad lowering from bad machine code.
  virtual const Backend& interpreting() const { return *this; }
  // If not, the planner makes the operand dense.
  virtual bool takes_strides(const Node& node, std::size_t operand) const = 0;
  // Whether the kernel can write this output at any strides. If any can, a copy must.
  virtual bool writes_strides(const Node&, std::size_t /*output*/) const { return false; }
  // Whether an output may take this operand's memory, if both are dense and alike. Such a kernel cannot fail.
  virtual bool may_overwrite(const Node& node, std::size_t operand) const = 0;
  virtual KernelMaker maker_for(const PlannedNode& planned) const = 0;
  // Wraps each call's run of kernels, and returns when the device has done them.
  virtual void execute(FunctionRef<void()> kernels) const = 0;
  // The same, for a call that is repeated. `wants_team` starts false, and is kept from each call for the next.
  virtual void execute_repeatedly(FunctionRef<void()> kernels, int /*threads*/, bool& /*wants_team*/) const {
    execute(kernels);
  }
  // How long the device takes over the kernels. The default is the host's clock.
  virtual double seconds(FunctionRef<void()> kernels) const;

  // For use inside `execute`, in order with the kernels. A copy to the host waits for them. The defaults suit the CPU.
  virtual void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) const;
  virtual void clear(std::byte* to, std::int64_t bytes) const;
  template <class T>
  T read(const std::byte* scalar) const {
    T value{};
    copy(reinterpret_cast<std::byte*>(&value), scalar, sizeof value, Route::to_host);
    return value;
  }
  // Notes what recordable kernels do, without doing it. The result does it all, with one launch.
  virtual std::function<void()> record(FunctionRef<void()> kernels) const;
};

// Defined beside the back ends.
const Backend& backend_for(Device device, bool tf32 = false, bool machine_code = true);

}  // namespace tenon
