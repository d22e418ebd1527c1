// Fused programs, printed as CUDA.
#include "ops/primitives/elementwise.hpp"

#include <bit>

#include "backends/cuda/kernels.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/fused.hpp"

namespace tenon::cuda {
namespace {

// By its bits, since CUDA has no literal for NaN or infinity.
std::string literal(const Tensor& element) {
  if (element.dtype() == f32)
    return fmt::format("std::bit_cast<float>({:#x}U)", std::bit_cast<std::uint32_t>(element.item<float>()));
  if (element.dtype() == f64)
    return fmt::format("std::bit_cast<double>({:#x}UL)", std::bit_cast<std::uint64_t>(element.item<double>()));
  return fmt::format("static_cast<{}>({:#x}UL)", c_type(element.dtype()), element.item<std::uint64_t>());
}

Body alone(const Node& node) {
  Vars parameters;
  for (const Var& operand : node.operands) parameters.push_back(placeholder(type_of(operand)));
  return {parameters, outputs_of(remake_node(node, parameters))};
}

}  // namespace

std::string expression_for(const Node& node, const std::vector<std::string>& x) {
  const Op& op = *node.op;
  if (const Full* number = op.as<Full>()) return literal(number->element());
  if (op.is<Where>()) return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
  if (op.is<Cast>()) return fmt::format("tenon::convert<{}>({})", c_type(node.types[0].dtype), x[0]);
  return fmt::format("tenon::scalar::apply_{}({}, {})", op.name(), x.front(), x.back());
}

void add_elementwise(Sequence& work) {
  const KernelRequest& request = work.request;
  const auto* fused = request.node.op->as<Fused>();
  const Body body = fused != nullptr ? fused->body : alone(request.node);
  const Extents shape = request.result_shape();
  Parameters parameters;
  ValueMap<std::string> names;
  std::string source;
  int count = 0;
  const auto define = [&](const Var& value, const std::string& expression) {
    source += fmt::format("const {} {} = {};\n", c_type(value.dtype()), names[value] = fmt::format("v{}", count++),
                          expression);
  };
  // Every operand is read before any result is written, since they may share memory.
  for (std::size_t i = 0; i < body.parameters.size(); ++i) {
    parameters.push_back({fmt::format("x{}", i), work.operand(i)});
    define(body.parameters[i], fmt::format("x{}[{}]", i, offset_of("i", shape, request.strides[i])));
  }
  for (const NodePtr& node : topological_order(body.results))
    if (names[*node].empty()) define(output_of(node), expression_for(*node, names[node->operands]));
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    parameters.push_back({fmt::format("y{}", i), work.result(i)});
    source += fmt::format("y{}[i] = {};\n", i, names[body.results[i]]);
  }
  work.for_each(count_of(shape), std::move(parameters), source);
}

}  // namespace tenon::cuda
