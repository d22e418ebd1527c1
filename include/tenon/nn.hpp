// The parts of neural networks, with PyTorch's meanings and layouts.
#pragma once

#include <tenon/update.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// A size along the two axes of an image. One number stands for both.
struct Pair {
  Pair(int both) : height(both), width(both) {}
  Pair(int along_height, int along_width) : height(along_height), width(along_width) {}
  int height, width;
};

namespace nn {

/// A size along the three axes of a volume. One number stands for all.
struct Triple {
  Triple(int all) : depth(all), height(all), width(all) {}
  Triple(int along_depth, int along_height, int along_width)
      : depth(along_depth), height(along_height), width(along_width) {}
  int depth, height, width;
};

/// What a convolution pads with. The last three are as in `pad_reflect`, `pad_edge` and `pad_wrap`.
enum class PadMode : std::uint8_t { zeros, reflect, edge, wrap };

/// What `max_pool2d_with_indices` and its kin give.
struct Maxima {
  Var values;
  Var indices;  ///< Where each lies in its channel of the image, counted in row-major order.
};

}  // namespace nn

// ---- Convolutions ----

/// Options of `conv2d` and `conv_transpose2d`.
struct ConvOptions {
  ByName _ = {};
  Pair stride = 1, padding = 0, dilation = 1;
  int groups = 1;
  std::optional<Pair> padding_after = {};  ///< At the end of each axis, where it differs from `padding`.
  /// Chooses the padding that gives ceil(extent / stride) results, or extent * stride from a transpose. If the padding
  /// is odd, the end has more.
  bool same = false;
  nn::PadMode padding_mode = nn::PadMode::zeros;  ///< Not for a transpose.
  Pair output_padding = 0;                        ///< Only for a transpose: more results at the end of each axis.
};
/// Cross-correlation of [batch, in, H, W] with [out, in / groups, h, w].
Var conv2d(Operand nchw, Operand oihw, ConvOptions = {});
/// The transpose of conv2d, with a filter of [in, out / groups, h, w].
Var conv_transpose2d(Operand nchw, Operand iohw, ConvOptions = {});

/// Options of `conv1d` and `conv_transpose1d`. They mean what those of `conv2d` do.
struct Conv1dOptions {
  ByName _ = {};
  int stride = 1, padding = 0, dilation = 1, groups = 1;
  std::optional<int> padding_after = {};
  bool same = false;
  nn::PadMode padding_mode = nn::PadMode::zeros;
  int output_padding = 0;
};
/// Cross-correlation of [batch, in, W] with [out, in / groups, w].
Var conv1d(Operand ncw, Operand oiw, Conv1dOptions = {});
/// The transpose of conv1d, with a filter of [in, out / groups, w].
Var conv_transpose1d(Operand ncw, Operand iow, Conv1dOptions = {});

/// Options of `conv3d` and `conv_transpose3d`. They mean what those of `conv2d` do.
struct Conv3dOptions {
  ByName _ = {};
  nn::Triple stride = 1, padding = 0, dilation = 1;
  int groups = 1;
  std::optional<nn::Triple> padding_after = {};
  bool same = false;
  nn::PadMode padding_mode = nn::PadMode::zeros;
  nn::Triple output_padding = 0;
};
/// Cross-correlation of [batch, in, D, H, W] with [out, in / groups, d, h, w].
Var conv3d(Operand ncdhw, Operand oidhw, Conv3dOptions = {});
/// The transpose of conv3d, with a filter of [in, out / groups, d, h, w].
Var conv_transpose3d(Operand ncdhw, Operand iodhw, Conv3dOptions = {});

// ---- Pools ----

/// Options of `max_pool2d` and `avg_pool2d`.
struct PoolOptions {
  ByName _ = {};
  Pair stride = 0;   ///< 0 means the window's size.
  Pair padding = 0;  ///< Less than the window spans.
  Pair dilation = 1;
  std::optional<Pair> padding_after = {};  ///< At the end of each axis, where it differs from `padding`.
  bool same = false;                       ///< Chooses the padding that gives ceil(extent / stride) results.
  bool ceil_mode = false;                  ///< Keeps a last window that runs over the end, unless it starts there.
  bool count_include_pad = true;           ///< Whether an average counts the padding, as zeros.
};
/// The derivative follows the first of equals.
Var max_pool2d(Operand nchw, Pair window, PoolOptions = {});
/// The same, and where each maximum lies.
nn::Maxima max_pool2d_with_indices(Operand nchw, Pair window, PoolOptions = {});
/// The mean of each window.
Var avg_pool2d(Operand nchw, Pair window, PoolOptions = {});

/// Options of `max_pool1d` and `avg_pool1d`. They mean what those of `max_pool2d` do.
struct Pool1dOptions {
  ByName _ = {};
  int stride = 0, padding = 0, dilation = 1;
  std::optional<int> padding_after = {};
  bool same = false, ceil_mode = false, count_include_pad = true;
};
/// Pools of [batch, channels, W].
Var max_pool1d(Operand ncw, int window, Pool1dOptions = {}), avg_pool1d(Operand ncw, int window, Pool1dOptions = {});
nn::Maxima max_pool1d_with_indices(Operand ncw, int window, Pool1dOptions = {});

/// Options of `max_pool3d` and `avg_pool3d`. They mean what those of `max_pool2d` do.
struct Pool3dOptions {
  ByName _ = {};
  nn::Triple stride = 0, padding = 0, dilation = 1;
  std::optional<nn::Triple> padding_after = {};
  bool same = false, ceil_mode = false, count_include_pad = true;
};
/// Pools of [batch, channels, D, H, W].
Var max_pool3d(Operand ncdhw, nn::Triple window, Pool3dOptions = {});
Var avg_pool3d(Operand ncdhw, nn::Triple window, Pool3dOptions = {});
nn::Maxima max_pool3d_with_indices(Operand ncdhw, nn::Triple window, Pool3dOptions = {});

namespace nn {

/// From [batch, channels, ...] to [batch, channels, size...], for any number of spatial axes. On each, window i is
/// [floor(i * extent / size), ceil((i + 1) * extent / size)).
Var adaptive_avg_pool(Operand image, Shape size), adaptive_max_pool(Operand image, Shape size);

/// How `resize` reads between elements. `nearest` rounds i * extent / size down, and `nearest_exact` takes the element
/// whose middle is nearest. The other two work along each axis in turn, so they are also bilinear, bicubic and so on.
enum class Interpolation : std::uint8_t { nearest, nearest_exact, linear, cubic };
/// Options of `resize`. The last two are only for `linear` and `cubic`.
struct ResizeOptions {
  ByName _ = {};
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;  ///< Keeps the middles of the corner elements in place, and not their outer edges.
  bool antialias = false;      ///< In shrinking, averages over all the elements that a result covers.
};
/// PyTorch's `interpolate`: from [batch, channels, ...] to [batch, channels, size...].
Var resize(Operand image, Shape size, ResizeOptions = {});

/// x where it is positive, and `negative_slope` times x elsewhere. The default slope is 0.01.
Var leaky_relu(Operand), leaky_relu(Operand, double negative_slope);
/// x where it is positive, and alpha * (exp(x) - 1) elsewhere. The default alpha is 1.
Var elu(Operand), elu(Operand, double alpha);
/// PyTorch's `gelu` with `approximate="tanh"`, which GPT-2 uses.
Var gelu_tanh(Operand);

// A segment is the rows of `values` that have one id. `ids` are integers in [0, count), in any order, with the leading
// extents of `values`. So values of [rows, ...] and ids of [rows] give [count, ...].

/// An empty segment gives 0. Sums of booleans and integers are i64.
Var segment_sum(Operand values, Operand ids, Dim count), segment_mean(Operand values, Operand ids, Dim count);
/// Tied elements share the derivative. An empty segment gives -inf and inf, or the least and the greatest integer.
Var segment_max(Operand values, Operand ids, Dim count), segment_min(Operand values, Operand ids, Dim count);
/// A softmax over the rows of each segment, in the shape of `values`. A segment of -inf gives zeros.
Var segment_softmax(Operand values, Operand ids, Dim count);

/// On the last axis, with no scale or shift.
Var layer_norm(Operand, double epsilon = 1e-5);
/// The same on each example's groups of channels, for [batch, channels, ...].
Var group_norm(Operand, std::int64_t groups, double epsilon = 1e-5);
/// x / sqrt(mean(square(x)) + epsilon) on the last axis. The default epsilon is that of the dtype: 1.2e-7 for f32.
Var rms_norm(Operand, std::optional<double> epsilon = {});

/// Options of `rotary_embedding`.
struct RotaryOptions {
  ByName _ = {};
  double base = 10000;       ///< Pair i turns by base^(-2 i / width) radians for each position.
  bool interleaved = false;  ///< Pairs neighbouring features, and not those of the first half with those of the second.
  std::int64_t width = 0;    ///< How many features turn, from the first. 0 means all.
  /// [length], [batch, length], or with every axis of the operand but its last. The default is 0, 1, 2 and so on.
  std::optional<Var> positions = {};
  Operand offset = 0;                   ///< Added to the positions. A scalar, or [batch].
  std::optional<Var> frequencies = {};  ///< [width / 2] radians for each position, in place of those from `base`.
};
/// Turns pairs of the features of [..., length, features] by angles that grow with the position.
Var rotary_embedding(Operand, const RotaryOptions& = {});

/// The keys and values of earlier calls, so that attention can take a prompt and then one token at a time. One cache
/// serves a whole model, and each attention in that takes a part of its own. Copies and parts see the same state.
class AttentionCache {
 public:
  /// With room for this many positions. A part takes its dtype and its other extents from its first use.
  explicit AttentionCache(std::int64_t capacity, Location = Location::current());

  /// A part: `cache[layer]`.
  AttentionCache operator[](const std::string& name) const;
  template <Integer T>
  AttentionCache operator[](T number) const {
    return (*this)[std::to_string(number)];
  }

  /// How many positions it has room for.
  std::int64_t capacity() const;
  /// How many are filled, and so the position of a call's first token: a shared i64 scalar.
  Var length() const;
  /// What adds the keys and values behind these outputs to the cache. Compile the outputs with these. A call for which
  /// there is no room throws an IndexError, and changes nothing.
  Updates updates(const Vars& outputs, Location = Location::current()) const;
  /// Empties every part.
  void reset() const;

 private:
  friend struct CacheAccess;
  struct Contents;
  Contents& contents() const;

  std::shared_ptr<Contents> contents_;
  std::string name_;
};

/// Which keys each query may see, and how it weighs them.
struct AttentionOptions {
  ByName _ = {};
  bool causal = false;  ///< Query i sees keys 0 to i, and all that were in the cache.
  /// Booleans, broadcast to [..., queries, keys]: true where a query may see a key. One that sees none gives zeros.
  std::optional<Var> visible = {};
  std::optional<Var> bias = {};      ///< Floats, broadcast likewise and added to the scaled scores. -inf hides a key.
  std::optional<double> scale = {};  ///< Of the scores. The default is 1 / sqrt(width).
  /// Lets keys and values have fewer heads, on axis -3, than the queries. Each serves several query heads in a row.
  bool enable_gqa = false;
  /// Turns the queries and keys first. Positions that are not given start at the cache's length.
  std::optional<RotaryOptions> rotary = {};
  /// Earlier keys and values, which the given ones follow. The last axis of `visible` and `bias` is then its capacity.
  std::optional<AttentionCache> cache = {};
};
/// softmax(scale query key^T + bias) value, on the last two axes.
Var attention(Operand query, Operand key, Operand value, AttentionOptions = {});

/// The mean over examples. Classes lie on axis 1, or on the only axis. `target` holds class indices or probabilities.
/// For options of this loss and the next two, see losses.hpp.
Var cross_entropy(Operand logits, Operand target);
/// Means over all elements. The target has the shape of the first operand, or is a scalar.
Var binary_cross_entropy_with_logits(Operand logits, Operand target), mse(Operand prediction, Operand target);
/// The share of examples whose greatest logit is the label's, named "accuracy". Classes lie as for cross_entropy.
Var accuracy(Operand logits, Operand labels);

}  // namespace nn
}  // namespace tenon
#pragma GCC visibility pop
