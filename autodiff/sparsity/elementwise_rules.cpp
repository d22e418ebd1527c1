#include "autodiff/sparsity/rules.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::sparsity {
namespace {

// `combine` takes the sets of one element of each operand.
template <class Combine, class... Operands>
Sketch combined(std::size_t count, Sets& sets, const Combine& combine, const Operands&... x) {
  return [&](const auto... readers) {
    if ((x.is_uniform() && ...)) return Sketch(combine(readers[0]...));
    std::vector<SetId> y = filled(count, zero);
    for (std::size_t i = 0; i < count; ++i) y[i] = combine(readers[i]...);
    return Sketch(std::move(y));
  }(x.read(sets)...);
}

Sketch product(Sketch a, Sketch b, std::size_t count, Sets& sets) {
  if (a.is_everywhere(fixed) || b.is_everywhere(zero)) return b;
  if (b.is_everywhere(fixed) || a.is_everywhere(zero)) return a;
  return combined(count, sets, [&](SetId left, SetId right) { return sets.product(left, right); }, a, b);
}

// A condition that is not `zero` is sure to hold only if it is a constant.
Sketch chosen(Sketches& x, std::size_t count, Sets& sets) {
  const bool is_sure = x[0].constant() != nullptr;
  if (x[0].is_everywhere(zero)) return std::move(x[2]);
  if (x[0].is_uniform()) return is_sure ? std::move(x[1]) : Sketch::sum(std::move(x[1]), std::move(x[2]), count, sets);
  const auto choose = [&](SetId condition, SetId then, SetId otherwise) {
    return condition == zero ? otherwise : is_sure ? then : sets.either(then, otherwise);
  };
  return combined(count, sets, choose, x[0], x[1], x[2]);
}

bool gives_zero_at_zero(const Node& node) {
  if (is_function(*node.op, Fn::add) || is_function(*node.op, Fn::subtract) || is_function(*node.op, Fn::negative))
    return true;
  Tensors zeros;
  for (const Var& operand : node.operands) zeros.push_back(Tensor::zeros({}, operand.dtype()));
  const Tensor result = Tensor::zeros({}, node.types[0].dtype);
  node.op->reference(zeros, {result});
  return result.item<double>() == 0;
}

}  // namespace

SketchRule elementwise_rule(const Node& node, Sets& sets) {
  const std::size_t count = sketched_count(node.types[0].shape);
  if (node.op->is<Where>()) return [count, &sets](Sketches& x, std::span<Sketch> y) { y[0] = chosen(x, count, sets); };
  const auto* function = node.op->as<Apply>();
  if (function == nullptr && !node.op->is<Cast>()) return {};

  const Algebra algebra = function != nullptr ? info_of(function->fn).algebra : Algebra::linear;
  if (algebra == Algebra::product || algebra == Algebra::quotient || is_function(*node.op, Fn::bitwise_and))
    return [count, algebra, &sets](Sketches& x, std::span<Sketch> y) {
      if (algebra == Algebra::quotient)
        x[1] = x[1].varies() ? Sketch::sum(std::move(x[1]), Sketch(fixed), count, sets) : Sketch(fixed);
      y[0] = product(std::move(x[0]), std::move(x[1]), count, sets);
    };
  return [count, at_zero = gives_zero_at_zero(node) ? zero : fixed, &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = Sketch(at_zero);
    for (Sketch& operand : x)
      if (operand.varies() || !y[0].is_everywhere(fixed))
        y[0] = Sketch::sum(std::move(y[0]), std::move(operand), count, sets);
  };
}

}  // namespace tenon::sparsity
