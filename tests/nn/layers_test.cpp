// Sequential, activations, norms, upsampling and segments.
#include <cmath>

#include "nn/layer_fixtures.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using enum nn::Interpolation;

// ---- Sequential ----

TEST(Sequential, LoadsPyTorchsNumberedNamesAndGivesItsValuesAndGradients) {
  const nn::Store store(1, f64), last = store[6];
  const nn::Sequential head{nn::Linear(last[0], 12, 5), nn::RMSNorm(last[1], 5), nn::gelu_tanh, nn::Dropout(0.3),
                            nn::Linear(last[4], 5, 2)};
  const nn::Sequential net{nn::Conv2d(store[0], 4, 6, 1),
                           nn::GroupNorm(store[1], 3, 6),
                           relu,
                           nn::MaxPool2d(2),
                           nn::BatchNorm(store[4], 6),
                           nn::Flatten(),
                           head};
  NamedTensors weights;
  for (const auto& [name, value] : layer_fixtures())
    if (name.starts_with("weights/")) weights.emplace(name.substr(name.find('/') + 1), value);
  store.load_state_dict(weights);

  const Var y = net(fed(layer_fixtures().at("image"), {"batch", 4, 3, 5}), nn::Mode::evaluation());
  const Vars parameters = store.parameters();
  const Tensors gradients = values_of(grad(sum(sin(y)), parameters));
  expect_close(value_of(y), layer_fixtures().at("network"), 1e-12);
  for (std::size_t i = 0; i < parameters.size(); ++i)
    expect_close(gradients[i], layer_fixtures().at(parameters[i].name() + ".grad"), 1e-12);
}

Var doubled(const Var& x) { return 2 * x; }

TEST(Sequential, TakesFunctionsAndLambdasInOrder) {
  const Var x = noisy({2, 3}, 1);
  nn::Sequential net{tanh, nn::leaky_relu, doubled, [](auto y) { return y + y.rank(); }};
  net.append([](Operand y) { return square(std::move(y)); }).append(std::function<Var(Var)>(nn::gelu_tanh));
  expect_same(net(x), nn::gelu_tanh(square(2 * nn::leaky_relu(tanh(x)) + 2)));
  expect_same(net[2](x) + net[-2](x), 2 * x + square(x));
  EXPECT_EQ(std::ssize(net), std::distance(net.begin(), net.end()));
  EXPECT_TRUE(nn::Sequential()(x).is(x));
  EXPECT_ERROR(IndexError, "6 layers has no position 6", net[6]);
  EXPECT_ERROR(IndexError, "no position -7", net[-7]);
}

TEST(Sequential, PassesTheModeDownAndNeverGuessesIt) {
  const nn::BatchNorm norm(nn::Store(0, f64), 3);
  const auto halved_in_training = [](const auto& y, const auto& mode) { return mode.is_training() ? y / 2 : y; };
  const nn::Sequential net{relu, nn::Sequential{norm, nn::Dropout(0.5), halved_in_training}};
  const Var x = noisy({4, 3}, 1);
  const nn::Mode mode = nn::Mode::training(Rng(3)), twin = nn::Mode::training(Rng(3));
  expect_same(net(x, mode), nn::dropout(norm(relu(x), twin), 0.5, twin) / 2);
  EXPECT_EQ(mode.updates().size(), 3);
  EXPECT_ERROR(Error, "a Mode is needed", net(x));
}

TEST(Sequential, ErrorsNameTheLayerAndTheCallersLine) {
  const nn::Sequential net{nn::Sequential{relu, nn::Linear(nn::Store(), 4, 2)}, relu};
  const Var x = floats({1, 2, 3});
  EXPECT_ERROR(ShapeError, "Linear", net(x));
  EXPECT_ERROR(ShapeError, "layers_test.cpp:" + std::to_string(__LINE__), net(x));
}

TEST(Sequential, LayersWithoutVariablesAreTheirFunctions) {
  const Var line = noisy({1, 2, 6}, 1), plane = noisy({1, 2, 4, 6}, 2), volume = noisy({1, 1, 4, 4, 6}, 3);
  expect_all_same(
      {nn::MaxPool1d(3, {.stride = 1})(line), nn::AvgPool1d(2)(line), nn::AvgPool2d({2, 3})(plane),
       nn::MaxPool3d(2)(volume), nn::AvgPool3d(2)(volume), nn::AdaptiveAvgPool({1, 1})(plane),
       nn::AdaptiveMaxPool({1})(line)},
      {max_pool1d(line, 3, {.stride = 1}), avg_pool1d(line, 2), avg_pool2d(plane, {2, 3}), max_pool3d(volume, 2),
       avg_pool3d(volume, 2), mean(plane, {2, 3}, keepdims), amax(line, 2, keepdims)});
  expect_as_in_pytorch("flattened", fed_fixture("image"), nn::Flatten(0, -2));
  expect_type(nn::Flatten()(zeros({0, 2, 3})), "f32[0, 6]");
  EXPECT_ERROR(ShapeError, "comes after the last", nn::Flatten(2, 1)(plane));
  EXPECT_ERROR(Error, "must be in [0, 1]", nn::Dropout(2));
}

// ---- Activations ----

TEST(Activations, MatchPyTorchAtZeroAndElsewhere) {
  const Var x = fed_fixture("line");
  expect_as_in_pytorch("leaky_relu", x, nn::leaky_relu);
  expect_as_in_pytorch("steep_leaky_relu", x, nn::LeakyReLU(1.5));
  expect_as_in_pytorch("elu", x, nn::elu);
  expect_as_in_pytorch("wide_elu", x, nn::ELU(0.3));
  expect_as_in_pytorch("gelu_tanh", x, nn::gelu_tanh);
}

TEST(Activations, HaveTheirLimitsInEveryDerivative) {
  const auto check = [](const nn::Layer& activation, double lowest, double lowest_slope) {
    for (const DType dtype : {f32, f64}) {
      const Var x = typed(dtype, {-inf, -1e30, -800, 800, 1e30, inf}), y = activation(x);
      const Var slope = grad(sum(y), x), curvature = grad(sum(slope), x);
      expect_values(y[{Slice{0, 6, 5}}], {lowest, inf});
      for (const Var& either_mode : {slope, rop(y, x, ones_like(x))})
        expect_values(either_mode, {lowest_slope, lowest_slope, lowest_slope, 1, 1, 1});
      expect_values(curvature, Numbers(6, 0));
      expect_values(grad(sum(curvature), x, Disconnected::zero), Numbers(6, 0));
    }
    expect_values(activation(floats({nan})), {nan});
  };
  check(nn::LeakyReLU(0.25), -inf, 0.25);
  check(nn::LeakyReLU(0), 0, 0);
  check(nn::ELU(2), -2, 0);
  check(nn::gelu_tanh, 0, 0);
}

// ---- Norms ----

TEST(Norms, MatchPyTorch) {
  const Var image = fed(layer_fixtures().at("image"), {"batch", "channels", "height", "width"});
  const Var rows = fed_fixture("rows");
  expect_as_in_pytorch("group_norm", image, [](const Var& x) { return nn::group_norm(x, 2); });
  expect_as_in_pytorch("flat_group_norm", rows, nn::GroupNorm(nn::Store(), 1, 4, {.epsilon = 0.1}));
  expect_as_in_pytorch("rms_norm", rows, [](const Var& x) { return nn::rms_norm(x * 1e-8); });
  expect_as_in_pytorch("padded_rms_norm", fed_fixture("image"), nn::RMSNorm(nn::Store(), 5, {.epsilon = 0.1}));
}

TEST(Norms, HoldAtTheEndsOfTheRange) {
  expect_values(nn::rms_norm(floats({3e38, -3e38, 0, 0}, {{2, 2}})), {1, -1, 0, 0}, 1e-6);
  expect_values(nn::rms_norm(floats({1e-30, -1e-30}), 0), {1, -1}, 1e-6);
  expect_values(nn::group_norm(floats({3e38, -3e38, 7, 7}, {{1, 4}}), 2), {1, -1, 0, 0}, 1e-6);
  const Var zero = floats({0, 0});
  expect_values(grad(sum(nn::rms_norm(zero)), zero), {std::exp2(11.5), std::exp2(11.5)}, 1e-6);
  expect_values(nn::rms_norm(floats({}, {{2, 0}})), {});
  expect_values(nn::group_norm(floats({}, {{0, 4, 3}}), 2), {});
}

TEST(Norms, RefuseWhatDoesNotFit) {
  const nn::Store store;
  EXPECT_ERROR(ShapeError, "6 channels do not divide among 4 groups", nn::GroupNorm(store, 4, 6));
  EXPECT_ERROR(ShapeError, "number of groups", nn::group_norm(noisy({2, 6}, 1), 0));
  EXPECT_ERROR(ShapeError, "[batch, channels, ...]", nn::group_norm(noisy({6}, 1), 2));
  EXPECT_ERROR(ShapeError, "", value_of(nn::group_norm(fed(noise({2, 5}, 1), {2, "channels"}), 2)));
  EXPECT_ERROR(ShapeError, "takes 4 features", nn::RMSNorm(store, 4)(noisy({4, 1}, 1)));
  EXPECT_ERROR(Error, "epsilon", nn::rms_norm(noisy({4}, 1), -1));
}

// ---- Upsampling ----

TEST(Upsample, MatchesPyTorchWithNumbersOrNamesForExtents) {
  const Tensor &planes = layer_fixtures().at("image"), &lines = layer_fixtures().at("sequence");
  for (const bool named : {false, true}) {
    const Var image = named ? fed(planes, {"batch", 4, "height", "width"}) : fed(planes);
    const Var sequence = named ? fed(lines, {1, 2, "length"}) : fed(lines);
    const auto check = [](const char* name, const Var& x, const nn::UpsampleOptions& options) {
      expect_as_in_pytorch(name, x, nn::Upsample(options));
    };
    check("doubled", image, {.scale_factor = 2});
    check("linear_by_integers", image, {.scale_factor = {3, 2}, .mode = linear});
    check("cubic_by_integers", image, {.scale_factor = 2, .mode = cubic, .align_corners = true});
    check("sized", image, {.size = {4}, .mode = linear});
    check("nearest_by_fraction", sequence, {.scale_factor = 1.7});
    check("exact_by_fraction", sequence, {.scale_factor = 0.6, .mode = nearest_exact});
    check("linear_by_fractions", image, {.scale_factor = {1.2, 1.5}, .mode = linear});
    check("cubic_by_fractions", image, {.scale_factor = {1.2, std::numbers::sqrt2}, .mode = cubic});
    check("aligned", image, {.scale_factor = 1.5, .mode = linear, .align_corners = true});
    check("recomputed", image, {.scale_factor = 1.5, .mode = linear, .recompute_scale_factor = true});
  }
}

TEST(Upsample, SpreadsAnInfinityOnlyToTheSamplesThatReadIt) {
  const nn::Upsample up({.scale_factor = 2, .mode = linear});
  expect_values(up(floats({0, 4, inf}, {{1, 1, 3}})), {0, 1, 3, inf, inf, inf});
  expect_values(up(floats({7}, {{1, 1, 1, 1}})), {7, 7, 7, 7});
}

TEST(Upsample, GivesExtentsThatMatchOthers) {
  const Var image = input("image", f32, {"n", 3, "h", "w"});
  EXPECT_EQ(nn::Upsample({.scale_factor = {2, 0.5}})(image).shape(), (Shape{"n", 3, 2 * Dim("h"), Dim("w") / 2}));
  // As in PyTorch, where 100 * 0.29 is just below 29.
  expect_type(nn::Upsample({.scale_factor = 0.29})(zeros({1, 1, 100})), "f32[1, 1, 28]");
}

TEST(Upsample, RefusesWhatDoesNotFit) {
  const Var image = noisy({1, 1, 2, 2}, 1);
  EXPECT_ERROR(Error, "either a size or a scale factor", nn::Upsample(nn::UpsampleOptions{}));
  EXPECT_ERROR(Error, "either a size or a scale factor", nn::Upsample({.size = {2}, .scale_factor = 2}));
  for (const double factor : {0.0, -1.0, nan, inf})
    EXPECT_ERROR(Error, "must be positive", nn::Upsample({.scale_factor = factor}));
  EXPECT_ERROR(ShapeError, "3 numbers, but the image has 2", nn::Upsample({.scale_factor = {1, 2, 3}})(image));
  EXPECT_ERROR(ShapeError, "at least 1", nn::Upsample({.scale_factor = 0.4})(image));
  EXPECT_ERROR(ShapeError, "[batch, channels, ...]", nn::Upsample({.scale_factor = 2})(image[0][0]));
}

// ---- Segments ----

TEST(Segments, MatchPyTorchOnUnsortedIds) {
  const Var x = fed(layer_fixtures().at("rows"), {"rows", 4}), ids = fed(layer_fixtures().at("ids"), {"rows"});
  // The count is a name, and segment 2 is empty.
  const Var nodes = fed(Tensor::zeros({4}), {"nodes"}), filled = integers({0, 1, 3});
  for (const auto& [name, reduce] : {std::pair{"segment_sum", &nn::segment_sum},
                                     {"segment_mean", &nn::segment_mean},
                                     {"segment_amax", &nn::segment_max},
                                     {"segment_amin", &nn::segment_min}}) {
    const Var y = (reduce(x, ids, nodes.dim(0)) + expand_dims(nodes, 1))[filled];
    const Tensors found = values_of({y, grad(sum(sin(y)), x)});
    expect_close(found[0], layer_fixtures().at(name), 1e-12);
    expect_close(found[1], layer_fixtures().at(name + std::string(".grad")), 1e-12);
  }
  expect_as_in_pytorch("segment_softmax", x, [&](const Var& v) { return nn::segment_softmax(v, ids, 4); });
}

TEST(Segments, MayBeEmptyOrTied) {
  const Var x = floats({2, 5, 2, -1}), ids = typed(u8, {2, 0, 2, 2});
  expect_values(nn::segment_sum(x, ids, 3), {5, 0, 3});
  expect_values(nn::segment_mean(x, ids, 3), {5, 0, 1});
  expect_values(nn::segment_max(x, ids, 3), {5, -inf, 2});
  expect_values(nn::segment_min(x, ids, 3), {5, inf, -1});
  expect_values(grad(sum(nn::segment_max(x, ids, 3)), x), {0.5, 1, 0.5, 0});
  expect_values(nn::segment_mean(floats({}), integers({}), 2), {0, 0});
  expect_values(nn::segment_softmax(floats({}), integers({}), 0), {});
}

TEST(Segments, TakeIntegersAndIdsOfAnyRank) {
  const Var bytes = typed(u8, {200, 100, 7, 1}, {{2, 2}}), ids = integers({1, 1, 0, 1}, {{2, 2}});
  expect_same(nn::segment_sum(bytes, ids, 2), integers({7, 301}));
  expect_same(nn::segment_min(bytes, ids, 3), typed(u8, {7, 1, 255}));
  expect_values(nn::segment_mean(bytes > 1, ids, 2), {1, 2.0 / 3}, 1e-7);
}

TEST(Segments, SoftmaxTakesHugeAndMaskedScoresAndKeepsNaNInItsSegment) {
  const Var x = floats({1e30, -inf, 1e30, -inf, -inf, -1e30, nan, 0}), ids = integers({0, 0, 0, 1, 1, 2, 4, 4});
  const Var y = nn::segment_softmax(x, ids, 5);
  expect_values(y, {0.5, 0, 0.5, 0, 0, 1, nan, nan});
  expect_values(grad(sum(y * arange(8)), x), {-0.5, 0, 0.5, 0, 0, 0, nan, nan});
}

TEST(Segments, RefuseBadIds) {
  const Var x = floats({1, 2});
  for (const double bad : {-1, 3}) EXPECT_ERROR(IndexError, "", value_of(nn::segment_sum(x, integers({0, bad}), 3)));
  EXPECT_ERROR(TypeError, "integers", nn::segment_max(x, x, 3));
  EXPECT_ERROR(ShapeError, "leading extents", nn::segment_sum(x, integers({0}), 3));
  EXPECT_ERROR(ShapeError, "cannot be negative", nn::segment_sum(x, integers({0, 0}), -1));
}

TEST(Layers, NormsActivationsAndSegmentsHaveEveryDerivative) {
  const auto network = [](const Vars& x) {
    const nn::Upsample up({.scale_factor = 1.5, .mode = linear});
    const Var rows = nn::rms_norm(nn::Flatten()(nn::gelu_tanh(nn::group_norm(up(nn::elu(x[0])), 2))));
    const Var mixed = nn::segment_softmax(nn::leaky_relu(rows), x[1], 2) * rows;
    return Vars{nn::segment_mean(mixed, x[1], 3), nn::segment_max(rows, arange(4) & 1, 2)};
  };
  EXPECT_NO_THROW(check_derivatives(network, {noise({4, 2, 3}, 1), labels({4}, 2, 3)}));
}

}  // namespace
}  // namespace tenon::testing
