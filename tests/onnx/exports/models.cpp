// Layers and whole models with named extents, each with its gradient and a Hessian-vector product.
#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "onnx/exports/cases.hpp"
#include "support/composed_ops.hpp"
#include "support/sized_models.hpp"

namespace tenon::testing {
namespace {

using Model = std::function<Var(const nn::Store& store, const Var& x)>;

void take_model(const TakeCase& take, const std::string& name, DType dtype, const Shape& shape,
                const std::vector<Extents>& sizes, const Model& model) {
  const nn::Store store(1, dtype);
  const Var x = input("x", dtype, shape), y = model(store, x), cost = sum(square(y));
  std::vector<Tensors> calls;
  for (const Extents& extents : sizes) calls.push_back({noise(extents, 5, 1, dtype)});
  Vars wrt = store.parameters();
  wrt.push_back(x);
  const auto take_outputs = [&](const char* what, const Vars& outputs) {
    take({fmt::format("{} of {} in {}", what, name, name_of(dtype)), compile({x}, outputs), calls});
  };
  take_outputs("the value", {y});
  take_outputs("the gradient", grad(cost, wrt));
  take_outputs("a Hessian-vector product", hvp(cost, wrt, wrt));
}

Var image_network(const nn::Store& store, const Var& x) {
  const nn::BatchNorm norm(store["norm"], 4);
  norm.running_mean.set_value(noise({4}, 1, 0.2, store.dtype()));
  Var y = nn::Conv2d(store["first"], 2, 4, {3, 2}, {.stride = {2, 1}, .padding = 1, .groups = 2})(x);
  y = max_pool2d(gelu(norm(y, nn::Mode::evaluation())), 3, {.stride = 2, .padding = 1});
  y = silu(nn::Conv2d(store["second"], 4, 3, 2, {.stride = 3, .padding = 2, .dilation = 2})(y));
  y = avg_pool2d(nn::ConvTranspose2d(store["up"], 3, 2, 3, {.stride = 2, .padding = 1})(y), 2, {.padding = 1});
  return log_softmax(nn::Linear(store["head"], 2, 3)(mean(y, {2, 3})));
}

Var transformer(const nn::Store& store, const Var& x) {
  const nn::MultiheadAttention attention(store["attention"], 8, 2);
  const Var y = x + attention(nn::LayerNorm(store["norm"], 8)(x), nn::Mode::evaluation(), {.causal = true});
  return softmax(nn::Linear(store["out"], 16, 5)(relu(nn::Linear(store["in"], 8, 16)(y))));
}

Var recurrent_network(const nn::Store& store, const Var& x) {
  const nn::Mode mode = nn::Mode::evaluation();
  const Var y = nn::LSTM(store["lstm"], 3, 4, {.bidirectional = true})(x, mode).outputs;
  return nn::GRU(store["gru"], 8, 2)(y, mode).state[0];
}

Var sequence_network(const nn::Store& store, const Var& x) {
  return tanh(nn::Conv1d(store, 2, 3, 3, {.stride = 2, .padding = 1})(x));
}

Var uneven_windows(const nn::Store& store, const Var& x) {
  const Var w = store.parameter("w", store.rng().normal({2, 2, 2, 3}));
  Var y = conv2d(conv2d(x, w, {.stride = 2, .same = true}), w, {.padding = 1, .padding_mode = nn::PadMode::reflect});
  y = max_pool2d(conv_transpose2d(y, w, {.stride = 2, .output_padding = 1}), 2, {.ceil_mode = true});
  y = avg_pool2d(y, 3, {.stride = 1, .padding = 1, .count_include_pad = false});
  y = max_pool2d(nn::resize(y, {7, 9}, {.mode = nn::Interpolation::linear}), 2, {.dilation = 2});
  return avg_pool1d(max_pool1d(nn::adaptive_avg_pool(y, {2, 4})[{ellipsis, 0, Slice{}}], 2, {.stride = 1}), 2);
}

Var decoder(const nn::Store& store, const Var& x) {
  constexpr auto linear = nn::Interpolation::linear;
  return nn::Sequential{nn::GroupNorm(store[0], 2, 4),
                        nn::elu,
                        nn::Upsample({.scale_factor = {2, 1.5}, .mode = linear}),
                        nn::gelu_tanh,
                        nn::Upsample({.scale_factor = 0.7}),
                        nn::AdaptiveAvgPool({2, 1}),
                        nn::Flatten(),
                        nn::RMSNorm(store[7], 8)}(x);
}

Var volume_network(const nn::Store& store, const Var& x) {
  const Var y = nn::Conv3d(store, 2, 3, 2, {.padding = 1})(x);
  return avg_pool3d(y, 2) * max_pool3d(y, 2);
}

Var determinants_of_extremes(const nn::Store& store, const Var& x) {
  const Var rows = constant(Tensor::from<std::int64_t>({1, 1, 3, 1}, {4}));
  return linalg::det(max_at(store.parameter("w", store.rng().normal({4, 4})), {rows}, x));
}

// A named number of lanes becomes a named number of groups.
Var gradient_of_each_image(const nn::Store& store, const Var& x) {
  const nn::Conv2d layer(store, 2, 2, 2, {.bias = false});
  const auto of_one = [&](const Vars& image) {
    return Vars{grad(sum(sin(layer(expand_dims(image[0], 0)))), layer.weight)};
  };
  return vmap(of_one, {x})[0];
}

}  // namespace

void model_cases(const TakeCase& take) {
  for (const auto& [name, outputs] : composed_ops()) {
    const Feed feed = feed_for(outputs);
    take({name, compile(feed.inputs, outputs), {feed.arguments}});
  }
  const Var table = input("table", f64, {"n"}), values = input("values", f64, {"m"});
  std::vector<Tensors> searches;
  for (const int length : {0, 1, 6, 100})
    searches.push_back({value_of(sort(noisy({length}, 1))), value_of(noisy({9}, 1))});
  take({"searchsorted of any length", compile({table, values}, {searchsorted(table, values)}), searches});
  for (const DType dtype : {f32, f64}) {
    for (const SizedModel& model : SizedModel::all())
      if (model.name != "deep")  // It magnifies rounding errors.
        take({fmt::format("{} in {}", model.name, name_of(dtype)),
              model.compiled("n", dtype),
              {model.arguments(1, dtype), model.arguments(13, dtype)}});
    take_model(take, "a CNN", dtype, {"batch", 2, "height", "width"}, {{2, 2, 9, 8}, {1, 2, 12, 13}, {0, 2, 6, 6}},
               image_network);
    take_model(take, "a transformer", dtype, {"batch", "length", 8}, {{2, 5, 8}, {1, 1, 8}, {0, 3, 8}}, transformer);
    take_model(take, "an RNN", dtype, {"batch", "steps", 3}, {{2, 4, 3}, {1, 0, 3}}, recurrent_network);
    take_model(take, "a 1-D CNN", dtype, {"batch", 2, "length"}, {{2, 2, 7}, {1, 2, 8}}, sequence_network);
    take_model(take, "uneven windows", dtype, {"batch", 2, "height", 6}, {{2, 2, 5, 6}, {1, 2, 8, 6}}, uneven_windows);
    take_model(take, "a decoder", dtype, {"batch", 4, "height", "width"}, {{2, 4, 3, 5}, {1, 4, 1, 4}}, decoder);
    take_model(take, "a 3-D CNN", dtype, {"batch", 2, "depth", 3, 4}, {{2, 2, 3, 3, 4}}, volume_network);
    take_model(take, "a layer on one point", dtype, {"n"}, {{3}}, [](const nn::Store& store, const Var& x) {
      return matmul(outer(x, x), tanh(x)) + sum(nn::Linear(store, 2, 3)(stack({x[0], x[-1]}))) * x;
    });
    take_model(take, "a determinant", dtype, {4, 4}, {{4, 4}}, determinants_of_extremes);
    take_model(take, "each image's gradient", dtype, {"batch", 2, 4, 3}, {{3, 2, 4, 3}}, gradient_of_each_image);
  }
}

}  // namespace tenon::testing
