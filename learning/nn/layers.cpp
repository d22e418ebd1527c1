// Modes, and the layers without a loop or a convolution.
#include "learning/nn/parts.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/tracing.hpp"
#include "runtime/collected_updates.hpp"

namespace tenon::nn {

// ---- Parts ----

Var drawn_bias(const Store& store, std::int64_t count, const Var& weight) {
  return drawn(store, "bias", {count}, extent_of(product_of(part_of(weight.shape(), 1))));
}

void require_positive(std::initializer_list<std::pair<const char*, std::int64_t>> sizes) {
  for (const auto& [what, size] : sizes)
    if (size < 1) fail<ShapeError>("the {} must be at least 1, but is {}", what, size);
}

void require_probability(double probability, std::string_view what) {
  if (!(probability >= 0 && probability <= 1)) fail<Error>("the {} must be in [0, 1], but is {}", what, probability);
}

void require_epsilon(double epsilon) {
  if (!(epsilon >= 0)) fail<Error>("epsilon cannot be negative, but is {}", epsilon);
}

void require_extent(const Var& x, int axis, const Dim& extent, std::string_view what) {
  if (x.rank() <= std::max(axis, 0)) fail<ShapeError>("{} has no axis of {}", str(type_of(x)), what);
  if (x.dim(axis) != extent)
    fail<ShapeError>("the layer takes {} {}, but is given {}", str(extent), what, str(x.dim(axis)));
}

void require_sequences(const Var& x) {
  if (x.rank() != 3) fail<ShapeError>("sequences must be [batch, length, features], but are {}", str(x.shape()));
}

Var affine(const Var& x, const Var& weight, const std::optional<Var>& bias) {
  require_extent(x, -1, weight.dim(1), "features");
  const Var product = matmul(x, matrix_transpose(weight));
  return bias ? product + *bias : product;
}

// ---- Modes ----

struct Mode::Training {
  Rng rng;
  std::shared_ptr<CollectedUpdates> updates = std::make_shared<CollectedUpdates>();
};

Mode Mode::evaluation() { return {}; }

Mode Mode::training(Rng rng) {
  Mode mode;
  mode.training_ = std::make_shared<Training>(Training{std::move(rng)});
  return mode;
}

Mode::Training& Mode::in_training() const {
  if (!training_) fail<GraphError>("in evaluation, nothing is drawn or updated");
  return *training_;
}

Rng& Mode::rng() const { return in_training().rng; }
Updates Mode::updates() const { return training_ ? training_->updates->read() : Updates(); }
Updates Mode::updates_so_far() const { return training_ ? training_->updates->so_far() : Updates(); }

void Mode::update(const Var& target, const std::function<Var(const Var&)>& change) const {
  collect(target, change, {});
}

void Mode::collect(const Var& target, const std::function<Var(const Var&)>& change, const Var& in_output) const {
  CollectedUpdates& updates = *in_training().updates;
  if (InControlFlow::now()) fail<GraphError>("{} cannot be updated from inside a loop, cond or vmap", describe(target));
  if (const auto* leaf = made_by<Shared>(target); leaf != nullptr && leaf->variable->is_frozen) return;
  const Var before = updates.next_value_of(target), after = change(before);
  if (!updates.next_value_of(target).is(before))
    fail<GraphError>("{} cannot be updated from inside its own update", describe(target));
  updates.set({target, after}, in_output);
}

Var dropout(Operand x, double probability, const Mode& mode) {
  const Site site("dropout", x);
  require_probability(probability, "probability");
  if (!mode.is_training() || probability == 0) return *x;
  return dropped_out(*x, mode.rng().bernoulli(1 - probability, x->shape()), probability);
}

// ---- Linear maps ----

Linear::Linear(const Store& store, std::int64_t in, std::int64_t out, LinearOptions options, Location where) {
  const Site site("Linear", where);
  require_positive({{"number of inputs", in}, {"number of outputs", out}});
  weight = drawn(store, "weight", {out, in}, in);
  if (options.bias) bias = drawn_bias(store, out, weight);
}

Var Linear::operator()(Operand x) const {
  const Site site("Linear", {{"input", x}, {"weight", weight}});
  return affine(*x, weight, bias);
}

Embedding::Embedding(const Store& store, std::int64_t count, std::int64_t width, Location where) {
  const Site site("Embedding", where);
  require_positive({{"count", count}, {"width", width}});
  weight = store.parameter("weight", store.rng().normal({count, width}));
}

Var Embedding::operator()(Operand x) const {
  const Site site("Embedding", {{"input", x}, {"weight", weight}});
  return emit(Gather{}, {weight, checked_positions(*x, weight.dim(0), false)});
}

// ---- Normalisation ----

LayerNorm::LayerNorm(const Store& store, std::int64_t width, LayerNormOptions given, Location where) : options(given) {
  const Site site("LayerNorm", where);
  require_positive({{"width", width}});
  require_epsilon(options.epsilon);
  weight = store.parameter("weight", ones({width}));
  bias = store.parameter("bias", zeros({width}));
}

Var LayerNorm::operator()(Operand x) const {
  const Site site("LayerNorm", {{"input", x}, {"weight", weight}});
  require_extent(*x, -1, weight.dim(0), "features");
  return layer_norm(x, options.epsilon) * weight + bias;
}

BatchNorm::BatchNorm(const Store& store, std::int64_t channels, BatchNormOptions given, Location where)
    : options(given) {
  const Site site("BatchNorm", where);
  require_positive({{"number of channels", channels}});
  require_epsilon(options.epsilon);
  require_probability(options.momentum, "momentum");
  weight = store.parameter("weight", ones({channels}));
  bias = store.parameter("bias", zeros({channels}));
  running_mean = store.buffer("running_mean", zeros({channels}));
  running_var = store.buffer("running_var", ones({channels}));
  num_batches_tracked = store.buffer("num_batches_tracked", zeros({}, i64));
  variable_of(running_mean).is_weight = variable_of(running_var).is_weight = true;
}

Var BatchNorm::operator()(Operand input, const Mode& mode) const {
  const Site site("BatchNorm", {{"input", input}, {"weight", weight}});
  require_extent(*input, 1, weight.dim(0), "channels");
  const Var x = promoted({*input, weight})[0];
  if (!mode.is_training() || variable_of(running_mean).is_frozen) {
    const Var scale = weight * rsqrt(running_var + options.epsilon);
    return (x - along_channels(running_mean, x)) * along_channels(scale, x) + along_channels(bias, x);
  }
  const AxisList axes = other_axes({1}, x.rank());
  const BatchNormalised batch = batch_normalised(x, weight, bias, options.epsilon);
  const Operand count = product_of(picked(x.shape(), axes));
  const auto track = [&](const Var& running, const Var& statistic) {
    const auto towards_batch = [&](const Var& old) {
      const Var target = as_dtype(reshaped(statistic, old.shape()), old.dtype());
      return where(count > 1, old + options.momentum * (target - old), old);
    };
    mode.collect(running, towards_batch, batch.result);
  };
  track(running_mean, batch.mean);
  track(running_var, batch.variance * (count / (count - 1)));
  mode.collect(num_batches_tracked, [](const Var& old) { return old + 1; }, batch.result);
  return batch.result;
}

}  // namespace tenon::nn
