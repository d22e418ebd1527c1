#include "learning/curvature/blocks/examples.hpp"

#include <tenon/graph.hpp>

#include "autodiff/transforms.hpp"
#include "ops/build.hpp"
#include "runtime/arguments.hpp"

namespace tenon::curvature {
namespace {

// Far above the rounding by which two plans for one f32 model differ.
constexpr double greatest_gap = 1e-3;

// Whether the batch's extent is a name that stands only as the whole first extent of the inputs and outputs.
bool can_be_cut(const Vars& inputs, const Var& outputs) {
  const Dim batch = outputs.dim(0);
  const std::set<std::string> names = names_in(batch);
  if (names.size() != 1 || batch != Dim(*names.begin())) return false;
  return std::ranges::all_of(joined(inputs, {outputs}), [&](const Var& value) {
    const Shape rest = part_of(value.shape(), value.rank() > 0 && value.dim(0) == batch ? 1 : 0);
    return std::ranges::none_of(rest, [&](const Dim& extent) { return names_in(extent).contains(*names.begin()); });
  });
}

}  // namespace

Examples::Examples(const Vars& inputs, const Var& outputs, const Vars& parameters, bool interact,
                   const CompileOptions& options)
    : inputs_(inputs), shape_(outputs.shape()), one_(joined(Vars{outputs}, parameters)) {
  if (interact || !can_be_cut(inputs, outputs)) return;
  Vars arguments = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].rank() == 0 || inputs[i].dim(0) != shape_[0]) continue;
    batched_.push_back(i);
    arguments[i] =
        rows_.emplace_back(placeholder({inputs[i].dtype(), with_item(inputs[i].shape(), 0, 1)}, inputs[i].name()));
  }
  one_ = outputs_for({.inputs = inputs, .outputs = one_}, arguments);
  const Var apart = reshaped(for_each({one_[0]})[0], shape_);
  const Var size = where(isfinite(outputs), abs(outputs), 0);
  differs_ = compile(inputs, {any_true(abs(apart - outputs) > greatest_gap * (size + mean(size)) + 1e-6)}, options);
}

Vars Examples::for_each(const Vars& of_one) const {
  Vars lanes;
  for (const std::size_t i : batched_) lanes.push_back(expand_dims(inputs_[i], 1));
  const Dim count = batched_.empty() ? Dim(1) : shape_[0];
  Vars results = batched_.empty() ? of_one : add_lanes(of_one, rows_, lanes, count);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = with_lanes(results[i], results[i].rank() > of_one[i].rank(), count);
  return results;
}

Extents Examples::shape_for(const Tensors& arguments) const {
  const Bindings bindings = match_arguments(inputs_, arguments);
  Extents shape;
  for (const Dim& extent : shape_) shape.push_back(extent_of(substitute(extent, bindings)));
  return shape;
}

std::vector<Examples::Part> Examples::parts_of(const Tensors& arguments, std::int64_t most) const {
  const std::int64_t count = shape_for(arguments)[0], step = batched_.empty() ? count : most;
  std::vector<Part> parts;
  for (std::int64_t first = 0; first < count; first += step) {
    Part& part = parts.emplace_back(Part{arguments, first, std::min(first + step, count)});
    for (const std::size_t i : batched_) part.arguments[i] = arguments[i].slice(0, part.first, part.last);
  }
  if (!batched_.empty() && !parts.empty() && differs_(parts[0].arguments)[0].item<bool>())
    fail<Error>(
        "an example's outputs depend on the rest of its batch, or on a random draw; "
        "use nn::Mode::evaluation(), or else set examples_interact");
  return parts;
}

}  // namespace tenon::curvature
