// Normalisation and losses.
#include <tenon/nn.hpp>

#include "learning/nn/parts.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon::nn {
namespace {

// [n] against [n, 1] would broadcast to [n, n], and train on nonsense.
void require_matching_target(const Var& x, const Var& target) {
  if (target.rank() > 0 && target.shape() != x.shape())
    fail<ShapeError>("the target must have the shape {}, but has {}", str(x.shape()), str(target.shape()));
}

int class_axis(const Var& logits) {
  if (logits.rank() == 0) fail<ShapeError>("the logits need an axis of classes");
  return std::min(logits.rank() - 1, 1);
}

}  // namespace

Var layer_norm(Operand x, double epsilon) {
  const Site site("layer_norm", x);
  return layer_normalised(as_float(*x), epsilon);
}

Var cross_entropy(Operand logits, Operand target) {
  const Site site("cross_entropy", {{"logits", logits}, {"target", target}});
  const int axis = class_axis(*logits);
  const Shape examples = picked(logits->shape(), other_axes({axis}, logits->rank()));
  const bool holds_probabilities = is_float(target->dtype());
  if (const Shape& expected = holds_probabilities ? logits->shape() : examples; target->shape() != expected)
    fail<ShapeError>("a target of {} must have the shape {}, but has {}",
                     holds_probabilities ? "probabilities" : "class indices", str(expected), str(target->shape()));
  if (target->dtype() == boolean) fail<TypeError>("the target must hold class indices or probabilities, not booleans");
  const Var log_probabilities = log_softmax(hardened(*logits), axis);
  const auto loss_of = [&](const Var& terms) { return -mean(sum(terms, axis, keepdims)); };
  if (holds_probabilities) return loss_of(absorbing_multiply(target, log_probabilities));
  // A mask, not a gather, so that the softmax and its derivative fuse with it.
  const Var labels = expand_dims(checked_positions(*target, logits->dim(axis), false), axis);
  return loss_of(where(labels == positions_along(logits->shape(), axis), log_probabilities, 0));
}

Var binary_cross_entropy_with_logits(Operand logits, Operand target) {
  const Site site("binary_cross_entropy_with_logits", {{"logits", logits}, {"target", target}});
  require_matching_target(*logits, *target);
  const Vars x = promoted({*logits, *target}, true);
  const Var if_false = absorbing_multiply(1 - x[1], softplus(x[0]));
  return mean(if_false + absorbing_multiply(x[1], softplus(-x[0])));
}

Var mse(Operand prediction, Operand target) {
  const Site site("mse", {{"prediction", prediction}, {"target", target}});
  require_matching_target(*prediction, *target);
  const Vars x = promoted({*prediction, *target}, true);
  return mean(square(x[0] - x[1]));
}

Var accuracy(Operand logits, Operand labels) {
  const Site site("accuracy", {{"logits", logits}, {"labels", labels}});
  const int axis = class_axis(*logits);
  const Var chosen = argmax(logits, axis);
  if (labels->shape() != chosen.shape())
    fail<ShapeError>("the labels must have the shape {}, but have {}", str(chosen.shape()), str(labels->shape()));
  return mean(chosen == checked_positions(*labels, logits->dim(axis), false)).named("accuracy");
}

}  // namespace tenon::nn
