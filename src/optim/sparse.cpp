// An embedding's gradient is a scatter into zeros. Added to something, it need touch only its own rows.
#include <cmath>

#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

// The one number that fills `value`, or an empty Var.
Var scale_in(const Var& value) {
  if (const std::optional<double> number = uniform_value(value))
    return std::isnormal(*number) ? full(*number, {value.dtype(), {}}) : Var();
  const bool spreads_one = made_by<Broadcast>(value) != nullptr && product_of(operands_of(value)[0].shape()) == 1;
  return spreads_one ? reshaped(operands_of(value)[0], {}) : Var();
}

// The values and then the positions that make `value` when they are scattered into zeros; or nothing.
Vars as_rows(const Var& value, int most_steps = 4) {
  const Op& op = op_of(value);
  const Vars& x = operands_of(value);
  if (const auto* scatter = op.as<Scatter>()) return scatter->adds && uniform_value(x[0]) == 0 ? part_of(x, 1) : Vars();
  const bool scales = is_function(op, Fn::multiply) || is_function(op, Fn::divide);
  if (most_steps == 0 || !(scales || is_function(op, Fn::negative))) return {};
  const std::size_t scaled = is_function(op, Fn::multiply) && is_set(scale_in(x[0])) ? 1 : 0;
  const Var scale = scales ? scale_in(x[1 - scaled]) : Var();
  Vars rows = scales && !is_set(scale) ? Vars() : as_rows(x[scaled], most_steps - 1);
  if (!rows.empty()) rows[0] = !scales ? -rows[0] : apply_function(op.as<Apply>()->fn, {rows[0], scale});
  return rows;
}

Var add_rows(const Var& total, Lens) {
  const Vars& x = operands_of(total);
  for (const std::size_t i : {1U, 0U})
    if (const Vars rows = as_rows(x[i]); !rows.empty()) return emit(Scatter{true}, joined(Vars{x[1 - i]}, rows));
  return {};
}

Var subtract_rows(const Var& difference, Lens) {
  const Vars& x = operands_of(difference);
  const Vars rows = as_rows(x[1]);
  return rows.empty() ? Var() : emit(Scatter{true}, joined(Vars{x[0]}, with_item(rows, 0, -rows[0])));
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
