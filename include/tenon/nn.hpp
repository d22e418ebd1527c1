// The parts of neural networks, with PyTorch's meanings and layouts.
#pragma once

#include <tenon/var.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// A size along the two axes of an image. One number stands for both.
struct Pair {
  Pair(int both) : height(both), width(both) {}
  Pair(int along_height, int along_width) : height(along_height), width(along_width) {}
  int height, width;
};

/// Options of `conv2d` and `conv_transpose2d`.
struct ConvOptions {
  ByName _ = {};
  Pair stride = 1, padding = 0, dilation = 1;
  int groups = 1;
};
/// Cross-correlation of [batch, in, H, W] with [out, in / groups, h, w].
Var conv2d(Operand nchw, Operand oihw, ConvOptions = {});
/// The transpose of conv2d, with a filter of [in, out / groups, h, w].
Var conv_transpose2d(Operand nchw, Operand iohw, ConvOptions = {});

/// Options of `conv1d`.
struct Conv1dOptions {
  ByName _ = {};
  int stride = 1, padding = 0, dilation = 1, groups = 1;
};
/// Cross-correlation of [batch, in, W] with [out, in / groups, w].
Var conv1d(Operand ncw, Operand oiw, Conv1dOptions = {});

/// Options of `max_pool2d` and `avg_pool2d`.
struct PoolOptions {
  ByName _ = {};
  Pair stride = 0;  ///< 0 means the window's size.
  Pair padding = 0;
};
/// The derivative follows the first of equals.
Var max_pool2d(Operand nchw, Pair window, PoolOptions = {});
/// Padding counts as zeros.
Var avg_pool2d(Operand nchw, Pair window, PoolOptions = {});

namespace nn {

/// On the last axis, with no scale or shift.
Var layer_norm(Operand, double epsilon = 1e-5);

/// Which keys each query may see.
struct AttentionOptions {
  ByName _ = {};
  bool causal = false;  ///< Query i sees keys 0 to i.
  /// Booleans, broadcast to [..., queries, keys]: true where a query may see a key. One that sees none gives zeros.
  std::optional<Var> visible = {};
};
/// softmax(query key^T / sqrt(width)) value, on the last two axes.
Var attention(Operand query, Operand key, Operand value, AttentionOptions = {});

/// The mean over examples. Classes lie on axis 1, or on the only axis. `target` holds class indices or probabilities.
Var cross_entropy(Operand logits, Operand target);
/// Means over all elements. The target has the shape of the first operand, or is a scalar.
Var binary_cross_entropy_with_logits(Operand logits, Operand target), mse(Operand prediction, Operand target);
/// The share of examples whose greatest logit is the label's, named "accuracy". Classes lie as for cross_entropy.
Var accuracy(Operand logits, Operand labels);

}  // namespace nn
}  // namespace tenon
#pragma GCC visibility pop
