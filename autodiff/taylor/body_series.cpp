#include "autodiff/taylor/body_series.hpp"

#include "ops/masks.hpp"

namespace tenon::series {

BodySeries::Made BodySeries::extend(Series& outer, int orders) {
  const std::size_t first = layers_.size();
  for (int i = 0; i < orders; ++i) add_operands(outer);
  if (first == 1) {
    for (std::size_t i = 0; i < derivatives_.size(); ++i)
      if (is_set(layers_[1].operands[i]) && is_set(outer.mask_of(layers_[0].operands[i]))) add_mask(outer, i);
    start_bodies();
    if (lacks_a_mask()) {
      for (std::size_t i = 0; i < derivatives_.size(); ++i)
        if (is_moving_carry_[i]) add_mask(outer, i);
      start_bodies();
    }
    add_result_masks();
  } else {
    continue_curves(first - 1);
  }
  for (std::size_t order = std::max<std::size_t>(first, 2); order < layers_.size(); ++order) add_results(order);

  // Of the earlier orders, only what the new ones need is computed again.
  std::vector<Layer> layers = joined(layers_, {masks_});
  for (std::size_t order = 0; order < first; ++order)
    for (Body& body : layers[order].bodies)
      for (std::size_t i = 0; i < body.results.size(); ++i)
        if (!node_.is_loop() || node_.is_stacked(i)) body.results[i] = Var();
  const std::vector<Vars> outputs = node_.emit(layers, node_.steps());
  highest_ = outputs[layers_.size() - 1];
  return {part_of(outputs, first, layers_.size() - first), outputs.back()};
}

// Those that a moving operand may reach, after any number of steps.
std::vector<bool> BodySeries::moving_carries(const Vars& derivatives) const {
  const Body& body = node_.plain().bodies[0];
  std::vector<bool> is_moving(derivatives.size());
  Vars sources;
  for (std::size_t i = 0; i < derivatives.size(); ++i)
    if (is_set(derivatives[i])) sources.push_back(body.parameters[i]);
  for (bool is_settled = !node_.is_loop(); !std::exchange(is_settled, true);) {
    ValueMap<bool> is_reached = dependents(body.results, sources);
    for (std::size_t i = 0; i < derivatives.size(); ++i) {
      const std::optional<std::size_t> next = node_.next_of(i);
      if (!next || is_moving[i] || !is_float(body.parameters[i].dtype())) continue;
      is_moving[i] = is_set(derivatives[i]) || is_reached[body.results[*next]];
      if (!is_moving[i] || is_set(derivatives[i])) continue;
      sources.push_back(body.parameters[i]);
      is_settled = false;
    }
  }
  return is_moving;
}

void BodySeries::add_operands(Series& outer) {
  derivatives_ = outer.derivatives_of(derivatives_);
  if (layers_.size() == 1) is_moving_carry_ = moving_carries(derivatives_);
  Layer layer = node_.empty_layer();
  for (std::size_t i = 0; i < derivatives_.size(); ++i)
    if (is_set(derivatives_[i]) || is_moving_carry_[i])
      node_.add_parameter(layer, i, or_zeros(derivatives_[i], type_of(layers_[0].operands[i])));
  layers_.push_back(std::move(layer));
}

void BodySeries::add_mask(Series& outer, std::size_t position) {
  const Var& operand = layers_[0].operands[position];
  const Var mask = outer.mask_of(operand);
  const bool may_change = node_.next_of(position) || node_.is_sequence(position);
  node_.add_parameter(masks_, position, may_change ? masks::stretched(mask, operand.shape()) : mask);
}

// Finds the first order of each body.
void BodySeries::start_bodies() {
  bodies_.clear();
  bodies_.reserve(layers_[0].bodies.size());
  for (const Body& body : layers_[0].bodies) {
    std::vector<Series::Motion> wrt;
    for (std::size_t i = 0; i < body.parameters.size(); ++i)
      if (const Var& derivative = layers_[1].bodies[0].parameters[i]; is_set(derivative))
        wrt.push_back({body.parameters[i], derivative, masks_.bodies[0].parameters[i]});
    bodies_.emplace_back(body.results, wrt, order_);
  }
  continue_curves(1);
  add_results(1);
}

// Tells the bodies the derivatives of their parameters of this order and above.
void BodySeries::continue_curves(std::size_t from) {
  for (std::size_t order = from; order + 1 < layers_.size(); ++order) {
    const Vars &values = layers_[order].bodies[0].parameters, &derivatives = layers_[order + 1].bodies[0].parameters;
    for (std::size_t i = 0; i < values.size(); ++i)
      for (Series& body : bodies_)
        if (is_set(values[i])) body.follow({values[i], derivatives[i], masks_.bodies[0].parameters[i]});
  }
}

void BodySeries::add_results(std::size_t order) {
  for (std::size_t side = 0; side < bodies_.size(); ++side)
    layers_[order].bodies[side].results = bodies_[side].derivatives_of(layers_[order - 1].bodies[side].results);
}

// Whether a carry starts with no mask, but has one after a step.
bool BodySeries::lacks_a_mask() {
  for (std::size_t i = 0; i < derivatives_.size(); ++i)
    if (const std::optional<std::size_t> next = node_.next_of(i);
        next && is_moving_carry_[i] && !is_set(masks_.operands[i]) &&
        is_set(bodies_[0].mask_of(layers_[0].bodies[0].results[*next])))
      return true;
  return false;
}

void BodySeries::add_result_masks() {
  for (std::size_t i = 0; i < masks_.bodies[0].results.size(); ++i) {
    Vars of_sides;
    bool moves = false;
    for (std::size_t side = 0; side < bodies_.size(); ++side) {
      of_sides.push_back(bodies_[side].mask_of(layers_[0].bodies[side].results[i]));
      moves |= is_set(layers_[1].bodies[side].results[i]);
    }
    const bool is_needed =
        node_.is_carry_result(i) ? is_set(masks_.operands[i - 1]) : moves && std::ranges::any_of(of_sides, is_set);
    for (std::size_t side = 0; is_needed && side < bodies_.size(); ++side)
      masks_.bodies[side].results[i] = masks::stretched(of_sides[side], layers_[0].bodies[side].results[i].shape());
  }
}

}  // namespace tenon::series
