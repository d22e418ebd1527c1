#include "graph/op.hpp"

#include <algorithm>
#include <bit>

#include "core/array.hpp"
#include "graph/emit.hpp"
#include "graph/evaluator.hpp"

namespace tenon {
namespace {

std::string_view bytes_of(const Tensor& dense) {
  return {reinterpret_cast<const char*>(array_of(dense).data),
          static_cast<std::size_t>(dense.size() * size_of(dense.dtype()))};
}

// Numbers compare by their bits: 0.0 is not -0.0, and a NaN is itself.
bool same(const auto& a, const auto& b) { return a == b; }
bool same(double a, double b) { return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b); }
bool same(const Scalar& a, const Scalar& b) {
  const double *left = std::get_if<double>(&a), *right = std::get_if<double>(&b);
  return left == nullptr || right == nullptr ? a == b : same(*left, *right);
}
bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && bytes_of(a) == bytes_of(b);
}
bool same(const Body& a, const Body& b) {
  return same_values(a.parameters, b.parameters) && same_values(a.results, b.results);
}

template <class T>
  requires std::is_scalar_v<T>
std::size_t hash_of(T value) {
  return std::hash<T>()(value);
}
std::size_t hash_of(const Dim& dim) { return hash_of(dim.known().value_or(-1)); }
std::size_t hash_of(const Scalar& scalar) {
  return std::visit([](const auto& value) { return hash_of(value); }, scalar);
}
std::size_t hash_of(const Tensor& tensor) { return std::hash<std::string_view>()(bytes_of(tensor)); }
std::size_t hash_of(const Body& body) { return body.results.empty() ? 0 : id_of(body.results.back()); }
template <class T>
std::size_t hash_of(const std::vector<T>& values) {
  std::size_t total = 0;
  for (const T& value : values) total = mix_hash(total, hash_of(value));
  return total;
}

}  // namespace

void fail_not_linear(std::string_view op_name) {
  fail<GraphError>("an R-op must be linear in its tangents, but one passes a tangent through {}", op_name);
}

double element_count(const Shape& shape) { return static_cast<double>(estimate(product_of(shape))); }

double flops_in(const Body& body) {
  double total = 0;
  for (const NodePtr& node : topological_order(body.results)) total += node->op->flops(*node);
  return total;
}

void Op::reference(const Tensors& x, const Tensors& y) const {
  Evaluator plain;
  reference(x, y, plain);
}

bool Op::equals(const Op& other) const {
  if (this == &other) return true;
  if (kind_ != other.kind_ || identity_ != other.identity_ || name() != other.name()) return false;
  return std::ranges::equal(fields_, other.fields_, [](const Field& ours, const Field& theirs) {
    return std::visit([&]<class T>(T* value) { return same(*value, *std::get<T*>(theirs.value)); }, ours.value);
  });
}

std::size_t Op::hash() const {
  std::size_t total = hash_.load(std::memory_order_relaxed);
  if (total != 0) return total;
  total = mix_hash(std::hash<std::string_view>()(name()), hash_of(identity_));
  for (const Field& field : fields_)
    total = mix_hash(total, std::visit([](const auto* value) { return hash_of(*value); }, field.value));
  hash_.store(total, std::memory_order_relaxed);
  return total;
}

std::optional<std::vector<int>> default_operand_axes(const Node& node, int axis) {
  const std::vector<int> reduced = node.op->reduced_axes();
  const bool keeps_apart =
      node.op->traits().elementwise || (!reduced.empty() && std::ranges::count(reduced, axis) == 0);
  return keeps_apart ? std::optional(std::vector(node.operands.size(), axis)) : std::nullopt;
}

}  // namespace tenon
