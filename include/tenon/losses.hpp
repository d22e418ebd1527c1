// Losses with PyTorch's options, in PyTorch's order. The plain means, such as `cross_entropy`, are in nn.hpp.
//
//     const nn::CrossEntropyLoss criterion{.ignore_index = 0, .label_smoothing = 0.1};
//     const Var loss = criterion(logits, labels) + nn::huber_loss(value, target, {.delta = 2});
#pragma once

#include <tenon/nn.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// What becomes of the separate losses.
enum class Reduction : std::uint8_t {
  mean,
  sum,
  none,       ///< They stay apart.
  batchmean,  ///< Their sum over the extent of axis 0.
};

/// `cross_entropy` with options. Classes lie on axis 1, or on the only axis. The target holds class indices or
/// probabilities. A mean over indices divides by the total weight of the labels that count, so it is NaN if none does.
struct CrossEntropyLoss {
  ByName _ = {};
  std::optional<Var> weight = {};    ///< One for each class.
  std::int64_t ignore_index = -100;  ///< Such a label adds 0 to the loss and its derivatives, whatever the logits.
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;  ///< The share of each target that is spread evenly over all the classes.

  Var operator()(Operand logits, Operand target) const;
};

/// `accuracy` among the labels that are not ignored. It is NaN if all are.
struct Accuracy {
  ByName _ = {};
  std::int64_t ignore_index = -100;

  Var operator()(Operand logits, Operand labels) const;
};

// In the rest, the target has the shape of the first operand, or is a scalar.

/// `binary_cross_entropy_with_logits` with options. The weights are broadcast to the logits.
struct BCEWithLogitsLoss {
  ByName _ = {};
  std::optional<Var> weight = {};  ///< Multiplies each loss.
  Reduction reduction = Reduction::mean;
  std::optional<Var> pos_weight = {};  ///< Multiplies only the term of a true target.

  Var operator()(Operand logits, Operand target) const;
};

/// `mse` with options.
struct MSELoss {
  ByName _ = {};
  Reduction reduction = Reduction::mean;

  Var operator()(Operand prediction, Operand target) const;
};

/// Half the square of an error of up to `delta`, and a straight line beyond it.
struct HuberLoss {
  ByName _ = {};
  Reduction reduction = Reduction::mean;
  double delta = 1;

  Var operator()(Operand prediction, Operand target) const;
};
/// The same, as a function.
Var huber_loss(Operand prediction, Operand target, HuberLoss = {});

/// target * (log(target) - log_probabilities). A target of 0 adds 0 to the loss and its derivatives.
struct KLDivLoss {
  ByName _ = {};
  Reduction reduction = Reduction::mean;  ///< `batchmean` gives the mean of the examples' divergences.
  bool log_target = false;                ///< The target is a logarithm too.

  Var operator()(Operand log_probabilities, Operand target) const;
};
/// The same, as a function.
Var kl_div(Operand log_probabilities, Operand target, KLDivLoss = {});

}  // namespace tenon::nn
#pragma GCC visibility pop
