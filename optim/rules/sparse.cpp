// An embedding's gradient is a scatter into zeros. Added to something, it need touch only its own rows.
// A slice's gradient is a block among zeros, and those of a split's parts need no zeros at all.
#include "core/never_destroyed.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/rules/rules.hpp"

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
  const VarSpan x = operands_of(value);
  if (--budget < 0) return {};
  if (const auto* scatter = op.as<Scatter>(); scatter != nullptr && scatter->adds) {
    const Scatters earlier = as_rows(x[0], budget);
    return uniform_value(x[0]) == 0 || !earlier.empty() ? joined(earlier, Scatters(1, part_of(x, 1))) : Scatters();
  }
  if (const std::optional<Scaling> scaling = as_scaling(value))
    return scaled(as_rows(scaling->inner, budget), [&](const Var& rows) { return scaling->of(rows); });
  if (op.is<Cast>() && is_float(value.dtype()) && is_float(x[0].dtype()))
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
        parts.push_back(reshaped(
            rows[i], joined(Shape{product_of(rows[1].shape())}, part_of(rows[i].shape(), rows[1].shape().size()))));
      operands[i] = emit(Concatenate{0}, parts);
    }
    base = emit(Scatter{true}, joined(Vars{base}, operands));
  }
  return all.empty() ? Var() : base;
}

Var add_rows(const Var& total, Lens) {
  const VarSpan x = operands_of(total);
  const Var scattered = scattered_into(x[0], as_rows(x[1]));
  return is_set(scattered) ? scattered : scattered_into(x[1], as_rows(x[0]));
}

Var subtract_rows(const Var& difference, Lens) {
  return scattered_into(operands_of(difference)[0], scaled(as_rows(operands_of(difference)[1]), &negated));
}

// The axis along which `second` starts where `first` ends, if they agree on all the others.
std::optional<std::size_t> seam_between(const Region& first, const Region& second) {
  const auto axis =
      static_cast<std::size_t>(std::ranges::mismatch(first.starts, second.starts).in1 - first.starts.begin());
  if (axis == first.starts.size() || first.steps != Extents(first.steps.size(), 1) || second.steps != first.steps)
    return std::nullopt;
  Region next = first;
  next.starts[axis] = first.starts[axis] + first.lengths[axis];
  next.lengths[axis] = second.lengths[axis];
  return next.starts == second.starts && next.lengths == second.lengths ? std::optional(axis) : std::nullopt;
}

// False if the sum has any other term, or too many to look at again for each addition.
bool collect_blocks(const Var& value, Vars& blocks, int& budget) {
  if (--budget < 0) return false;
  if (made_by<Embed>(value) != nullptr) {
    blocks.push_back(value);
    return true;
  }
  return is_function(op_of(value), Fn::add) &&
         std::ranges::all_of(operands_of(value), [&](const Var& term) { return collect_blocks(term, blocks, budget); });
}

Var join_blocks(const Var& total, Lens) {
  Vars blocks;
  if (int budget = 32; !collect_blocks(total, blocks, budget)) return {};
  const auto region_of = [](const Var& block) { return made_by<Embed>(block)->region; };
  // The order is only a guess where starts are not known. The seams are what show it to be right.
  std::ranges::stable_sort(blocks, {}, [&](const Var& block) {
    const Region region = region_of(block);
    Extents starts;
    for (const Dim& start : region.starts) starts.push_back(estimate(start));
    return starts;
  });
  const std::optional<std::size_t> axis = seam_between(region_of(blocks[0]), region_of(blocks[1]));
  if (!axis) return {};
  Vars parts;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i > 0 && seam_between(region_of(blocks[i - 1]), region_of(blocks[i])) != axis) return {};
    parts.push_back(operands_of(blocks[i])[0]);
  }
  const Var whole = emit(Concatenate{static_cast<int>(*axis)}, parts);
  return whole.shape() == total.shape() ? whole : Var();
}

}  // namespace

const Rewrites& sparse_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"add-rows", Accuracy::rounding, "add", add_rows, "x + a scatter into zeros is a scatter into x"},
      {"join-blocks", Accuracy::rounding, "add", join_blocks,
       "a sum of blocks among zeros that fill it is their concatenation"},
      {"subtract-rows", Accuracy::rounding, "subtract", subtract_rows, "x - a scatter into zeros is a scatter into x"},
  };
  return rules;
}

}  // namespace tenon
