// Layers, with the names, layouts and default initialisation of PyTorch's. Each adds its variables to a Store when it
// is made, and builds graph when it is called. The batch is always axis 0.
#pragma once

#include <tenon/function.hpp>
#include <tenon/nn.hpp>
#include <tenon/store.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Whether a graph is being built to train or to evaluate. Copies share their generator and their updates.
class Mode {
 public:
  /// Dropout draws from `rng`.
  static Mode training(Rng rng);
  /// Dropout is off, and batch norm uses its running statistics.
  static Mode evaluation();
  /// A move copies too, so that a moved-from Mode cannot quietly turn into evaluation.
  Mode(const Mode&) = default;
  Mode& operator=(const Mode&) = default;
  /// Which of the two it is.
  bool is_training() const { return training_ != nullptr; }

  /// What layers have asked for, such as batch norm's new statistics. Compile these with the update rule's. They
  /// may be read in the same call of `compile` that calls the layers, whichever argument is evaluated first.
  Updates updates() const;

  // For writing layers, and only in training.

  /// The generator to draw from.
  Rng& rng() const;
  /// Asks for a shared variable to become `change` of its value, after any earlier changes. Not from inside a loop,
  /// `cond` or `vmap`.
  void update(const Var& target, const std::function<Var(const Var& value)>& change) const;

 private:
  friend struct BatchNorm;
  friend class LoRA;
  Mode() = default;
  // `updates`, but not for compiling.
  Updates updates_so_far() const;
  // `update`, for graphs that use `in_output`.
  void collect(const Var& target, const std::function<Var(const Var& value)>& change, const Var& in_output) const;
  struct Training;
  Training& in_training() const;
  std::shared_ptr<Training> training_;
};

/// In training, zeroes each element with this probability and scales the others up. In evaluation, does nothing.
Var dropout(Operand, double probability, const Mode&);

/// Options of `Linear`.
struct LinearOptions {
  ByName _ = {};
  bool bias = true;
};
/// From [..., in] to [..., out].
struct Linear {
  Linear(const Store&, std::int64_t in, std::int64_t out, LinearOptions = {}, Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [out, in]
  std::optional<Var> bias;
};

/// Options of `Conv1d` and `ConvTranspose1d`: those of `conv1d`, and whether there is a bias.
struct Conv1dLayerOptions {
  ByName _ = {};
  int stride = 1, padding = 0, dilation = 1, groups = 1;
  bool bias = true;
  std::optional<int> padding_after = {};
  bool same = false;
  PadMode padding_mode = PadMode::zeros;
  int output_padding = 0;
};
/// From [batch, in, W] to [batch, out, W'].
struct Conv1d {
  Conv1d(const Store&, std::int64_t in, std::int64_t out, int kernel, Conv1dLayerOptions = {},
         Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [out, in / groups, w]
  std::optional<Var> bias;
  Conv1dOptions options;
};
/// From [batch, in, W] to [batch, out, W'].
struct ConvTranspose1d {
  ConvTranspose1d(const Store&, std::int64_t in, std::int64_t out, int kernel, Conv1dLayerOptions = {},
                  Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [in, out / groups, w]
  std::optional<Var> bias;
  Conv1dOptions options;
};

/// Options of `Conv2d` and `ConvTranspose2d`: those of `conv2d`, and whether there is a bias.
struct ConvLayerOptions {
  ByName _ = {};
  Pair stride = 1, padding = 0, dilation = 1;
  int groups = 1;
  bool bias = true;
  std::optional<Pair> padding_after = {};
  bool same = false;
  PadMode padding_mode = PadMode::zeros;
  Pair output_padding = 0;
};
/// From [batch, in, H, W] to [batch, out, H', W'].
struct Conv2d {
  Conv2d(const Store&, std::int64_t in, std::int64_t out, Pair kernel, ConvLayerOptions = {},
         Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [out, in / groups, h, w]
  std::optional<Var> bias;
  ConvOptions options;
};
/// From [batch, in, H, W] to [batch, out, H', W'].
struct ConvTranspose2d {
  ConvTranspose2d(const Store&, std::int64_t in, std::int64_t out, Pair kernel, ConvLayerOptions = {},
                  Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [in, out / groups, h, w]
  std::optional<Var> bias;
  ConvOptions options;
};

/// Options of `Conv3d` and `ConvTranspose3d`: those of `conv3d`, and whether there is a bias.
struct Conv3dLayerOptions {
  ByName _ = {};
  Triple stride = 1, padding = 0, dilation = 1;
  int groups = 1;
  bool bias = true;
  std::optional<Triple> padding_after = {};
  bool same = false;
  PadMode padding_mode = PadMode::zeros;
  Triple output_padding = 0;
};
/// From [batch, in, D, H, W] to [batch, out, D', H', W'].
struct Conv3d {
  Conv3d(const Store&, std::int64_t in, std::int64_t out, Triple kernel, Conv3dLayerOptions = {},
         Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [out, in / groups, d, h, w]
  std::optional<Var> bias;
  Conv3dOptions options;
};
/// From [batch, in, D, H, W] to [batch, out, D', H', W'].
struct ConvTranspose3d {
  ConvTranspose3d(const Store&, std::int64_t in, std::int64_t out, Triple kernel, Conv3dLayerOptions = {},
                  Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [in, out / groups, d, h, w]
  std::optional<Var> bias;
  Conv3dOptions options;
};

/// From integers of any shape to [..., width]. One outside [0, count) is an IndexError.
struct Embedding {
  Embedding(const Store&, std::int64_t count, std::int64_t width, Location = Location::current());
  Var operator()(Operand) const;

  Var weight;  ///< [count, width]
};

/// Options of `LayerNorm`.
struct LayerNormOptions {
  ByName _ = {};
  double epsilon = 1e-5;
};
/// On the last axis, with a scale and a shift.
struct LayerNorm {
  LayerNorm(const Store&, std::int64_t width, LayerNormOptions = {}, Location = Location::current());
  Var operator()(Operand) const;

  Var weight, bias;
  LayerNormOptions options;
};

/// Options of `RMSNorm`.
struct RMSNormOptions {
  ByName _ = {};
  std::optional<double> epsilon = {};  ///< The default is that of the input's dtype: 1.2e-7 for f32.
};
/// `rms_norm` on the last axis, with a scale.
struct RMSNorm {
  RMSNorm(const Store&, std::int64_t width, RMSNormOptions = {}, Location = Location::current());
  Var operator()(Operand) const;

  Var weight;
  RMSNormOptions options;
};

/// Options of `GroupNorm`.
struct GroupNormOptions {
  ByName _ = {};
  double epsilon = 1e-5;
};
/// `group_norm` on [batch, channels, ...], with a scale and a shift for each channel.
struct GroupNorm {
  GroupNorm(const Store&, std::int64_t group_count, std::int64_t channels, GroupNormOptions = {},
            Location = Location::current());
  Var operator()(Operand) const;

  Var weight, bias;
  std::int64_t groups;
  GroupNormOptions options;
};

/// Options of `BatchNorm`.
struct BatchNormOptions {
  ByName _ = {};
  double epsilon = 1e-5;
  double momentum = 0.1;  ///< The weight of each batch in the running statistics.
};
/// For [batch, channels, ...], of any rank. Training uses the batch's statistics, and evaluation the running ones.
/// A batch with only one value to a channel leaves those as they are.
struct BatchNorm {
  BatchNorm(const Store&, std::int64_t channels, BatchNormOptions = {}, Location = Location::current());
  Var operator()(Operand, const Mode&) const;

  Var weight, bias, running_mean, running_var, num_batches_tracked;
  BatchNormOptions options;
};

/// Options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  ByName _ = {};
  double dropout = 0;  ///< Of the attention weights.
  bool bias = true;
  int key_value_heads = 0;  ///< If fewer than the heads, each serves several of those in a row. 0 means as many.
};
/// On [batch, length, width]. The options' `visible` and `bias` are broadcast to [batch, heads, queries, keys].
class MultiheadAttention {
 public:
  MultiheadAttention(const Store&, std::int64_t width, int heads, MultiheadAttentionOptions = {},
                     Location = Location::current());
  /// Self-attention.
  Var operator()(Operand, const Mode&, const AttentionOptions& = {}) const;
  /// Attention to another sequence.
  Var operator()(Operand query, Operand key, Operand value, const Mode&, const AttentionOptions& = {}) const;

 private:
  Var attend(const Vars& projected, const Mode&, const AttentionOptions&) const;

  Var in_weight_, out_weight_;
  std::optional<Var> in_bias_, out_bias_;
  int heads_;
  double dropout_;
};

/// Options of `LSTM` and `GRU`.
struct RecurrentOptions {
  ByName _ = {};
  int layers = 1;
  bool bidirectional = false;
  double dropout = 0;  ///< Between layers.
  bool bias = true;
};
/// Options of a call of either.
struct SequenceOptions {
  ByName _ = {};
  Vars initial = {};  ///< A `state` to go on from. The default is zeros.
  /// Integers of [batch]. Steps beyond a sequence's length leave its state alone, and their outputs are zero.
  std::optional<Var> lengths = {};
};
/// What such a call gives.
struct Recurrence {
  Var outputs;  ///< The last layer's: [batch, steps, directions * hidden].
  Vars state;   ///< h, and for an LSTM c, at the end. Each is [layers * directions, batch, hidden].
};

/// What LSTM and GRU share. They take [batch, steps, in].
class Recurrent {
 public:
  /// Runs every layer over the sequences.
  Recurrence operator()(Operand, const Mode&, const SequenceOptions& = {}) const;

 private:
  friend struct LSTM;
  friend struct GRU;
  struct Cell;
  struct Sweep;
  static const Cell lstm_cell, gru_cell;
  Recurrent(const Cell&, const Store&, std::int64_t in, std::int64_t hidden, RecurrentOptions, Location);

  const Cell* cell_;
  std::shared_ptr<const std::vector<Sweep>> sweeps_;
  RecurrentOptions options_;
};
/// Long short-term memory.
struct LSTM : Recurrent {
  LSTM(const Store&, std::int64_t in, std::int64_t hidden, RecurrentOptions = {}, Location = Location::current());
};
/// Gated recurrent units.
struct GRU : Recurrent {
  GRU(const Store&, std::int64_t in, std::int64_t hidden, RecurrentOptions = {}, Location = Location::current());
};

}  // namespace tenon::nn
#pragma GCC visibility pop
