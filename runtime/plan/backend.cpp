#include "runtime/plan/backend.hpp"

#include <algorithm>
#include <chrono>

#include "graph/leaves.hpp"
#include "graph/traverse.hpp"

namespace tenon {

Shape PlannedNode::strides_of_output(std::size_t output) const {
  return output_strides.empty() ? View::dense(node->types[output].shape).strides : output_strides[output];
}

bool has_only_numbers(const PlannedNode& planned) {
  const Node& node = *planned.node;
  const auto is_fixed = [](const Var& x) {
    return is_known(x.shape()) && (made_by<Full>(x) == nullptr || is_number(x));
  };
  const auto are_numbers = [](const Shape& strides) { return is_known(strides); };
  return std::ranges::all_of(planned.strides, are_numbers) &&
         std::ranges::all_of(planned.output_strides, are_numbers) && std::ranges::all_of(node.operands, is_fixed) &&
         std::ranges::all_of(node.types, [](const Type& type) { return is_known(type.shape); }) &&
         !uses_sizes(*node.op);
}

KernelRequest::KernelRequest(const PlannedNode& planned, Sizes of_call)
    : node(*planned.node),
      sizes(of_call),
      overwrites(planned.overwrites),
      commits(planned.commits),
      is_journaled(!planned.journaled.empty()) {
  strides.reserve(planned.strides.size());
  for (const Shape& of_operand : planned.strides) strides.push_back(extents_at(of_operand, sizes));
}

double Backend::seconds(FunctionRef<void()> kernels) const {
  const auto start = std::chrono::steady_clock::now();
  kernels();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Backend::copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route) const {
  std::copy_n(from, bytes, to);
}

void Backend::clear(std::byte* to, std::int64_t bytes) const { std::fill_n(to, bytes, std::byte{0}); }

std::function<void()> Backend::record(FunctionRef<void()>) const { fail<Error>("this back end cannot record kernels"); }

}  // namespace tenon
