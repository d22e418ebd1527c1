// An embedding's gradient is a scatter into zeros. Added to something, it need touch only its own rows.
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/products.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

// The values and then the positions of each scatter that goes into `value`, if it is otherwise zero.
using Scatters = std::vector<Vars>;

Scatters scaled(Scatters all, FunctionRef<Var(const Var&)> change) {
  for (Vars& rows : all) rows[0] = change(rows[0]);
  return all;
}

Var negated(const Var& x) { return -x; }

Scatters as_rows(const Var& value, int& budget) {
  const Op& op = op_of(value);
  const Vars& x = operands_of(value);
  if (--budget < 0) return {};
  if (const auto* scatter = op.as<Scatter>(); scatter != nullptr && scatter->adds) {
    const Scatters earlier = as_rows(x[0], budget);
    return uniform_value(x[0]) == 0 || !earlier.empty() ? joined(earlier, Scatters(1, part_of(x, 1))) : Scatters();
  }
  if (const std::optional<Scaling> scaling = as_scaling(value))
    return scaled(as_rows(scaling->inner, budget), [&](const Var& rows) { return scaling->of(rows); });
  if (op.as<Cast>() != nullptr && is_float(value.dtype()) && is_float(x[0].dtype()))
    return scaled(as_rows(x[0], budget), [&](const Var& rows) { return as_dtype(rows, value.dtype()); });
  return {};
}

Scatters as_rows(const Var& value) {
  int budget = 16;
  return as_rows(value, budget);
}

// Scatters that index the same axes become one, which can then work in place.
Var scattered_into(Var base, const Scatters& all) {
  std::map<std::size_t, std::vector<Vars>> alike;
  for (const Vars& rows : all) alike[rows.size()].push_back(rows);
  for (const auto& [count, group] : alike) {
    Vars operands = group[0];
    for (std::size_t i = 0; i < count && group.size() > 1; ++i) {
      Vars parts;
      for (const Vars& rows : group)
        parts.push_back(
            reshaped(rows[i], joined(Shape{elements_in(rows[1])}, part_of(rows[i].shape(), rows[1].shape().size()))));
      operands[i] = emit(Concatenate{0}, parts);
    }
    base = emit(Scatter{true}, joined(Vars{base}, operands));
  }
  return all.empty() ? Var() : base;
}

Var add_rows(const Var& total, Lens) {
  const Vars& x = operands_of(total);
  const Var scattered = scattered_into(x[0], as_rows(x[1]));
  return is_set(scattered) ? scattered : scattered_into(x[1], as_rows(x[0]));
}

Var subtract_rows(const Var& difference, Lens) {
  return scattered_into(operands_of(difference)[0], scaled(as_rows(operands_of(difference)[1]), &negated));
}

}  // namespace

const Rewrites& sparse_rules() {
  static const Rewrites rules{
      {"add-rows", Accuracy::rounding, "add", add_rows, "x + a scatter into zeros is a scatter into x"},
      {"subtract-rows", Accuracy::rounding, "subtract", subtract_rows, "x - a scatter into zeros is a scatter into x"},
  };
  return rules;
}

}  // namespace tenon
