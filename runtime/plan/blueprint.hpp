// A body planned for a class of sizes: its kernels in order, and the place of each value. A Program is a blueprint with
// the numbers of one call.
#pragma once

#include "runtime/memory/workspace.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon {

enum class Space : std::uint8_t { workspace, external, constant, device_workspace };

struct Blueprint {
  struct Place {
    Space space = Space::workspace;
    std::size_t index = 0;  // Of the block, the external or the constant.
    Dim offset = 0;         // In bytes.
  };
  // What a step does. Alike steps have one in common.
  struct Work {
    NodePtr node;        // That of its first step.
    Shape output_bytes;  // Of each output.
    Kernel kernel = {};
    KernelMaker make = {};  // In place of the kernel, if that depends on sizes.
  };
  struct Step {
    NodePtr node;
    std::vector<Place> operands;  // As its kernel's launch has them.
    std::size_t work = 0;
    WorkspacePlan::Block scratch = WorkspacePlan::empty_block, device_scratch = WorkspacePlan::empty_block;
  };
  // One of the constants that is a size, and so differs between calls.
  struct SizeConstant {
    std::size_t index;
    Dim value;
    DType dtype;
    Device device;
  };

  Body body;  // As laid out, copies included.
  std::vector<Work> works;
  std::vector<Step> steps;
  std::size_t operand_count = 0;  // Over all the steps.
  Tensors constants;
  std::vector<SizeConstant> size_constants;
  WorkspacePlan workspace, device_workspace;
};

// The body's last results are new values for these parameters, which are dense. Every result sees their old values.
struct Updated {
  std::vector<std::size_t> parameters = {};
  bool are_state = false;  // A run that throws must leave them as they were.
  // Of a body inside a call: those of them that lie in its state. The journal must have whatever is written there.
  std::vector<std::size_t> journaled = {};
};

// For `strides` and `on_host`, see `lay_out`.
std::shared_ptr<const Blueprint> plan_body(const Body& body, const std::vector<Shape>& strides, const Backend& backend,
                                           const Updated& updated = {}, const std::vector<std::size_t>& on_host = {});

// A LimitError, at the node's site, if one of its outputs alone is over the memory limit.
void require_room_for_outputs(const Blueprint::Work& work, Sizes sizes);

}  // namespace tenon
