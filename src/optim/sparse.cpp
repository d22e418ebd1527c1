// An embedding's gradient is a scatter into zeros. Added to something, it need touch only its own rows.
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "optim/products.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

// The values and then the positions of each scatter that goes into `value`, if it is otherwise zero.
using Scatters = std::vector<Vars>;

Scatters as_rows(const Var& value, int most_steps = 16) {
  const Op& op = op_of(value);
  const Vars& x = operands_of(value);
  if (most_steps == 0) return {};
  if (const auto* scatter = op.as<Scatter>(); scatter != nullptr && scatter->adds) {
    const Scatters earlier = as_rows(x[0], most_steps - 1);
    return uniform_value(x[0]) == 0 || !earlier.empty() ? joined(earlier, Scatters(1, part_of(x, 1))) : Scatters();
  }
  const bool scales = is_function(op, Fn::multiply) || is_function(op, Fn::divide);
  if (!scales && !is_function(op, Fn::negative)) return {};
  const std::size_t scaled = is_function(op, Fn::multiply) && is_set(scale_in(x[0])) ? 1 : 0;
  const Var scale = scales ? scale_in(x[1 - scaled]) : Var();
  Scatters all = scales && !is_set(scale) ? Scatters() : as_rows(x[scaled], most_steps - 1);
  for (Vars& rows : all) rows[0] = !scales ? -rows[0] : apply_function(op.as<Apply>()->fn, {rows[0], scale});
  return all;
}

Var scattered_into(Var base, const Scatters& all, bool negated) {
  for (const Vars& rows : all)
    base = emit(Scatter{true}, joined(Vars{base}, with_item(rows, 0, negated ? -rows[0] : rows[0])));
  return all.empty() ? Var() : base;
}

Var add_rows(const Var& total, Lens) {
  const Vars& x = operands_of(total);
  const Var scattered = scattered_into(x[0], as_rows(x[1]), false);
  return is_set(scattered) ? scattered : scattered_into(x[1], as_rows(x[0]), false);
}

Var subtract_rows(const Var& difference, Lens) {
  return scattered_into(operands_of(difference)[0], as_rows(operands_of(difference)[1]), true);
}

}  // namespace

const Rewrites& sparse_rules() {
  static const Rewrites rules{
      {"add-rows", Accuracy::rounding, "add", add_rows},
      {"subtract-rows", Accuracy::rounding, "subtract", subtract_rows},
  };
  return rules;
}

}  // namespace tenon
