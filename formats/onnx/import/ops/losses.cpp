// The losses of classifiers.
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

// Classes lie on axis 1. The call's inputs after the first are the labels, and perhaps a weight for each class.
Var negative_log_likelihood(const Call& call, const Var& log_probabilities) {
  const Shape places = picked(log_probabilities.shape(), other_axes({1}, log_probabilities.rank()));
  const Var given = agreeing(as_dtype(call[1], i64), places);
  const Var counts = call.has("ignore_index") ? given != call.integer("ignore_index") : ones(given.shape(), boolean);
  const Var labels = where(counts, given, 0);
  const Var weights =
      call.has(2) ? where(counts, take(call[2], labels, 0), 0) : cast(counts, log_probabilities.dtype());
  const Var chosen = squeeze(take_along_axis(log_probabilities, expand_dims(labels, 1), 1), 1);
  Var losses = where(counts, -chosen * weights, 0);

  const std::string reduction = call.text("reduction", "mean");
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

Values cross_entropy(const Call& call) {
  const Var log_probabilities = log_softmax(call[0], 1);
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

}  // namespace

Translations loss_ops() {
  constexpr std::string_view of_losses = "ignore_index reduction=none|sum|mean";
  return {
      {"NegativeLogLikelihoodLoss", [](const Call& call) { return negative_log_likelihood(call, call[0]); }, of_losses},
      {"SoftmaxCrossEntropyLoss", cross_entropy, of_losses},
  };
}

}  // namespace tenon::onnx
