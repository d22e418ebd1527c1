// Losses, and the accuracy.
#include <tenon/losses.hpp>

#include <tenon/autodiff.hpp>

#include "learning/nn/parts.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon::nn {
namespace {

Var reduced_losses(const Var& losses, Reduction reduction) {
  switch (reduction) {
    case Reduction::none: return losses;
    case Reduction::sum: return sum(losses);
    case Reduction::batchmean: return losses.rank() == 0 ? losses : sum(losses) / losses.dim(0);
    default: return mean(losses);
  }
}

// Both in one float dtype. [n] against [n, 1] would broadcast to [n, n], and train on nonsense.
std::pair<Var, Var> matched(const Var& x, const Var& target) {
  if (target.rank() > 0 && target.shape() != x.shape())
    fail<ShapeError>("the target must have the shape {}, but has {}", str(x.shape()), str(target.shape()));
  const Vars both = promoted({x, target}, true);
  return {both[0], both[1]};
}

// Weights take the dtype of what they weigh, and cannot enlarge it.
Var weighted(const Var& losses, const std::optional<Var>& weight, std::string_view what) {
  if (!weight) return losses;
  if (broadcast_shapes(losses.shape(), weight->shape()) != losses.shape())
    fail<ShapeError>("a {} of {} does not broadcast to {}", what, str(weight->shape()), str(losses.shape()));
  return absorbing_multiply(promoted_to(*weight, type_of(losses)), losses);
}

// ---- Classes ----

int class_axis(const Var& logits) {
  if (logits.rank() == 0) fail<ShapeError>("the logits need an axis of classes");
  return std::min(logits.rank() - 1, 1);
}

void check_class_target(const Var& logits, const Var& target) {
  const Shape examples = picked(logits.shape(), other_axes({class_axis(logits)}, logits.rank()));
  const bool holds_probabilities = is_float(target.dtype());
  if (const Shape& expected = holds_probabilities ? logits.shape() : examples; target.shape() != expected)
    fail<ShapeError>("a target of {} must have the shape {}, but has {}",
                     holds_probabilities ? "probabilities" : "class indices", str(expected), str(target.shape()));
  if (target.dtype() == boolean) fail<TypeError>("the target must hold class indices or probabilities, not booleans");
}

// A mask, not a gather, so that the softmax and its derivative fuse with it.
Var is_label(const Var& labels, const Var& logits) {
  const int axis = class_axis(logits);
  return expand_dims(labels, axis) == positions_along(logits.shape(), axis);
}

Var is_predicted(const Var& logits, const Var& labels) {
  const int axis = class_axis(logits);
  const Var chosen = argmax(logits, axis);
  if (labels.shape() != chosen.shape())
    fail<ShapeError>("the labels must have the shape {}, but have {}", str(chosen.shape()), str(labels.shape()));
  return chosen == checked_positions(labels, logits.dim(axis), false);
}

// The target, smoothed, and then weighted by class.
Var class_shares(const Var& probabilities, const CrossEntropyLoss& options) {
  const int axis = class_axis(probabilities);
  const double spread = options.label_smoothing;
  Var shares = spread == 0 ? probabilities : probabilities * (1 - spread) + spread / Operand(probabilities.dim(axis));
  if (!options.weight) return shares;
  const Shape along_classes = with_item(Shape(shares.shape().size(), 1), axis, shares.dim(axis));
  return weighted(shares, reshaped(*options.weight, along_classes), "weight");
}

Var from_probabilities(const Var& logits, const Var& target, const CrossEntropyLoss& options) {
  if (options.ignore_index >= 0) fail<Error>("`ignore_index` is for class indices, but the target holds probabilities");
  const int axis = class_axis(logits);
  const Vars both = promoted({logits, target});
  const Var terms = absorbing_multiply(class_shares(both[1], options), log_softmax(both[0], axis));
  return reduced_losses(-sum(terms, axis), options.reduction);
}

Var from_indices(const Var& logits, const Var& target, const CrossEntropyLoss& options) {
  const int axis = class_axis(logits);
  const Var indices = as_dtype(target, i64), counts = indices != options.ignore_index;
  const Var labels = checked_positions(where(counts, indices, 0).named(target.name()), logits.dim(axis), false);
  const Type per_example{logits.dtype(), labels.shape()};
  const Var weights = promoted_to(options.weight ? emit(Gather{}, {*options.weight, labels}) : counts, per_example);

  // A plain `where` on the losses would put guards on every layer of the model. Local gates put none, so the
  // derivatives of ignored examples, which may be NaN, are stopped here, at their logits.
  const Var row_counts = local_gate(expand_dims(counts, axis));
  const Var log_probabilities = log_softmax(where(row_counts, logits, stop_gradient(logits)), axis);
  // All the weighing comes before the sums, which lets one pass over a block of logits give the loss and the gradient.
  const Var chosen = is_label(where(counts, labels, -1), logits);
  Var terms;
  if (options.label_smoothing == 0) {
    terms = options.weight ? absorbing_multiply(expand_dims(weights, axis), log_probabilities) : log_probabilities;
    terms = where(local_gate(chosen), terms, 0);
  } else {
    const Var shares = class_shares(promoted_to(chosen, type_of(logits)), options);
    terms = absorbing_multiply(where(row_counts, shares, 0), log_probabilities);
  }
  if (options.reduction != Reduction::mean) return reduced_losses(0 - sum(terms, axis), options.reduction);
  // Gradient accumulation looks for this quotient, to weigh each batch by its count.
  return -sum(sum(terms, axis, keepdims)) / sum(where(counts, weights, 0));
}

}  // namespace

Var cross_entropy(Operand logits, Operand target) {
  const Site site("cross_entropy", {{"logits", logits}, {"target", target}});
  check_class_target(*logits, *target);
  const int axis = class_axis(*logits);
  const Var log_probabilities = log_softmax(hardened(*logits), axis);
  const auto loss_of = [&](const Var& terms) { return -mean(sum(terms, axis, keepdims)); };
  if (is_float(target->dtype())) return loss_of(absorbing_multiply(target, log_probabilities));
  const Var labels = checked_positions(*target, logits->dim(axis), false);
  return loss_of(where(is_label(labels, *logits), log_probabilities, 0));
}

Var CrossEntropyLoss::operator()(Operand logits, Operand target) const {
  const Site site("CrossEntropyLoss", {{"logits", logits}, {"target", target}});
  check_class_target(*logits, *target);
  require_probability(label_smoothing, "label smoothing");
  if (const Shape classes{logits->dim(class_axis(*logits))}; weight && weight->shape() != classes)
    fail<ShapeError>("the weight must have the shape {}, but has {}", str(classes), str(weight->shape()));
  return (is_float(target->dtype()) ? from_probabilities : from_indices)(as_float(hardened(*logits)), *target, *this);
}

Var accuracy(Operand logits, Operand labels) {
  const Site site("accuracy", {{"logits", logits}, {"labels", labels}});
  return mean(is_predicted(*logits, *labels)).named("accuracy");
}

Var Accuracy::operator()(Operand logits, Operand labels) const {
  const Site site("Accuracy", {{"logits", logits}, {"labels", labels}});
  const Var counts = (is_integer(labels->dtype()) ? as_dtype(*labels, i64) : *labels) != ignore_index;
  const Var is_right = counts & is_predicted(*logits, where(counts, labels, 0).named(labels->name()));
  return (sum(is_right) / sum(counts)).named("accuracy");
}

// ---- Element by element ----

Var BCEWithLogitsLoss::operator()(Operand logits, Operand target) const {
  const Site site("BCEWithLogitsLoss", {{"logits", logits}, {"target", target}});
  const auto [x, y] = matched(*logits, *target);
  const Var if_false = absorbing_multiply(1 - y, softplus(x));
  const Var if_true = weighted(absorbing_multiply(y, softplus(-x)), pos_weight, "pos_weight");
  return reduced_losses(weighted(if_false + if_true, weight, "weight"), reduction);
}

Var binary_cross_entropy_with_logits(Operand logits, Operand target) {
  const Site site("binary_cross_entropy_with_logits", {{"logits", logits}, {"target", target}});
  return BCEWithLogitsLoss{}(logits, target);
}

Var MSELoss::operator()(Operand prediction, Operand target) const {
  const Site site("MSELoss", {{"prediction", prediction}, {"target", target}});
  const auto [x, y] = matched(*prediction, *target);
  return reduced_losses(square(x - y), reduction);
}

Var mse(Operand prediction, Operand target) {
  const Site site("mse", {{"prediction", prediction}, {"target", target}});
  return MSELoss{}(prediction, target);
}

Var huber_loss(Operand prediction, Operand target, HuberLoss options) {
  const Site site("huber_loss", {{"prediction", prediction}, {"target", target}});
  const double delta = options.delta;
  if (!(delta > 0)) fail<Error>("delta must be positive, but is {}", delta);
  const auto [x, y] = matched(*prediction, *target);
  const Var error = x - y, size = abs(error);
  return reduced_losses(where(local_gate(size > delta), delta * (size - delta / 2), 0.5 * square(error)),
                        options.reduction);
}

Var HuberLoss::operator()(Operand prediction, Operand target) const {
  return huber_loss(std::move(prediction), std::move(target), *this);
}

Var kl_div(Operand log_probabilities, Operand target, KLDivLoss options) {
  const Site site("kl_div", {{"log_probabilities", log_probabilities}, {"target", target}});
  const auto [x, y] = matched(*log_probabilities, *target);
  const Var probabilities = options.log_target ? exp(y) : y;
  const Var terms = probabilities * ((options.log_target ? y : log(y)) - x);
  return reduced_losses(where(local_gate(probabilities != 0), terms, 0), options.reduction);
}

Var KLDivLoss::operator()(Operand log_probabilities, Operand target) const {
  return kl_div(std::move(log_probabilities), std::move(target), *this);
}

}  // namespace tenon::nn
