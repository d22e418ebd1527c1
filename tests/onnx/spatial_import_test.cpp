// Importing ONNX's spatial ops: named extents, derivatives and refusals, which its node tests do not cover.
#include <tenon/onnx.hpp>

#include "formats/onnx/protobuf/codec.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using namespace std::string_literals;

// An input of a node: a value, a constant, or nothing.
using Given = std::variant<std::monostate, Var, Tensor>;
constexpr std::monostate left_out;

Tensor whole(const Extents& numbers) { return Tensor::from(numbers, {std::ssize(numbers)}); }
Tensor real(const std::vector<float>& numbers) { return Tensor::from(numbers, {std::ssize(numbers)}); }

onnx::Port port_for(const std::string& name, DType dtype, const Shape& shape) {
  std::vector<onnx::StatedExtent> extents;
  for (const Dim& extent : shape) {
    if (extent.known()) {
      extents.emplace_back(extent.known().value_or(0));
    } else {
      extents.emplace_back(::testing::PrintToString(extent));
    }
  }
  using enum onnx::Element;
  return {name, onnx::Port::Kind::tensor, dtype == i64 ? int64 : dtype == f32 ? float32 : float64, extents};
}

struct SpatialImport : InFolder {
  // One output of a model of one node, applied to these inputs.
  Var imported(const std::string& op, const std::vector<Given>& inputs, const onnx::Attributes& attributes = {},
               std::size_t output = 0) const {
    onnx::Operation node{.op = op, .outputs = std::vector<std::string>(output + 1), .attributes = attributes};
    node.outputs.back() = "y";
    onnx::Model model{.ir_version = 10, .opsets = {{"", 22}}, .graph = {.name = "test", .outputs = {{"y"}}}};
    OnnxOptions options;
    Vars arguments;
    for (const Given& given : inputs) {
      const std::string name = given.index() == 0 ? "" : "x" + std::to_string(node.inputs.size());
      node.inputs.push_back(name);
      if (const auto* value = std::get_if<Var>(&given)) {
        model.graph.inputs.push_back(port_for(name, value->dtype(), value->shape()));
        arguments.push_back(*value);
      } else if (const auto* fixed = std::get_if<Tensor>(&given)) {
        model.graph.inputs.push_back(port_for(name, fixed->dtype(), fixed->shape()));
        options.fixed_inputs[name] = *fixed;
      }
    }
    model.graph.operations = {node};
    const Graph graph = load_onnx(written("model.onnx", onnx::encode_model(model).value_or("")), options);
    std::vector<std::pair<Var, Var>> uses;
    for (std::size_t i = 0; i < arguments.size(); ++i) uses.emplace_back(graph.inputs[i], arguments[i]);
    return replace(graph.outputs, uses)[0];
  }
};

Var named_image() { return fed(noise({2, 2, 10, 6}, 1, 1, f64), {"n", 2, "h", "w"}); }

TEST_F(SpatialImport, AutomaticPaddingFollowsNamedExtents) {
  const Var x = named_image(), w = noisy({2, 2, 3, 3}, 2);
  const onnx::Attributes lower{{"auto_pad", "SAME_LOWER"s}, {"strides", Extents{2, 2}}};
  const Var halved = imported("Conv", {x, w}, lower);
  EXPECT_EQ(halved.dim(2), (x.dim(2) + 1) / 2);
  expect_same(halved, conv2d(x, w, {.stride = 2, .padding = 1, .padding_after = 0}));
  expect_same(imported("ConvTranspose", {x, w}, lower),
              conv_transpose2d(x, w, {.stride = 2, .padding = 1, .padding_after = 0}));
}

TEST_F(SpatialImport, PoolIndicesCountThroughTheWholeTensor) {
  const Var x = fed(Tensor::from(Numbers{0, 0, 9, 0, 0, 0, 0, 0, 0, 9, 0, 0}, {2, 1, 2, 3}), {"n", 1, "h", "w"});
  expect_values(imported("MaxPool", {x}, {{"kernel_shape", Extents{2, 3}}}, 1), {2, 9});
  expect_values(imported("MaxPool", {x}, {{"kernel_shape", Extents{2, 3}}, {"storage_order", std::int64_t{1}}}, 1),
                {4, 7});
}

TEST_F(SpatialImport, ScalesAreFractionsOfNamedExtents) {
  const Var x = named_image();
  const Var y = imported("Resize", {x, left_out, real({1, 1, 0.7F, 1.0F / 3})}, {{"mode", "linear"s}});
  EXPECT_EQ(y.shape(), (Shape{"n", 2, 7 * x.dim(2) / 10, x.dim(3) / 3}));
  expect_same(y, nn::resize(x, {7, 2}, {.mode = nn::Interpolation::linear}));
}

TEST_F(SpatialImport, NegativePadsCropFirst) {
  const Var x = fed(Tensor::from(Numbers{1, 2, 3, 4}, {4}), {"n"});
  expect_values(imported("Pad", {x, whole({-1, 2})}, {{"mode", "wrap"s}}), {2, 3, 4, 2, 3});
  expect_values(imported("Pad", {x, whole({1, -2}), scalar(7, f64)}), {7, 1, 2});
  expect_values(imported("CenterCropPad", {x, whole({1})}), {2});
  expect_values(imported("CenterCropPad", {x, whole({7})}), {0, 1, 2, 3, 4, 0, 0});
}

TEST_F(SpatialImport, SamplingHasDerivativesInItsPoints) {
  const Tensor image = noise({1, 2, 4, 5}, 1, 1, f64);
  for (const std::string mode : {"linear", "cubic"})
    check_derivatives(
        [&](const Vars& v) {
          return Vars{imported("GridSample", {v[0], v[1]}, {{"mode", mode}, {"padding_mode", "reflection"s}})};
        },
        {image, noise({1, 2, 2, 2}, 2, 1.5, f64)});
  const Tensor boxes = Tensor::from(Numbers{0.2, 0.3, 3.9, 1.6, 1.1, 0.9, 1.8, 3.3}, {2, 4});
  check_derivatives([&](const Vars& v) { return Vars{imported("RoiAlign", {v[0], v[1], whole({0, 0})})}; },
                    {image, boxes});

  // Offsets start at zero, right on the elements, and must still learn.
  const Var line = doubles({1, 3, 7}, {{1, 1, 3}}), offsets = doubles({0, 0, 0}, {{1, 1, 3}});
  expect_values(grad(sum(imported("DeformConv", {line, doubles({1}, {{1, 1, 1}}), offsets})), offsets), {2, 4, -7});
}

TEST_F(SpatialImport, AScatteredProductDividesByNothing) {
  const Var values = doubles({2, 0, 3, 5});
  const Var y = imported("ScatterElements", {doubles({7, 1}), whole({0, 0, -2, 1}), values}, {{"reduction", "mul"s}});
  expect_values(y, {0, 5});
  expect_values(grad(sum(y), values), {0, 42, 0, 1});
}

TEST_F(SpatialImport, AScatteredProductMatchesAMaskedOneForRunsOfAnyLength) {
  for (const std::int64_t writes : {0, 1, 2, 3, 4, 5, 64, 65, 300}) {
    const Var base = noisy({3}, 1), values = fed(eval(1 + constant(noise({writes}, 2, 0.1, f64))));
    for (const int places : {1, 3}) {
      const Var rows = fed(labels({writes}, places, 3));
      expect_same(imported("ScatterElements", {base, rows, values}, {{"reduction", "mul"s}}),
                  base * prod(where(expand_dims(arange(3), 1) == rows, values, 1), 1));
    }
  }
}

TEST_F(SpatialImport, WhatIsInconsistentOrDisputedIsRefused) {
  const Var x = noisy({1, 1, 3, 3}, 1), w = noisy({1, 1, 2, 2}, 2);
  EXPECT_ERROR(FileError, "\"strides\" cannot hold 0", imported("Conv", {x, w}, {{"strides", Extents{1, 0}}}));
  EXPECT_ERROR(FileError, "\"pads\" has 2 numbers", imported("Conv", {x, w}, {{"pads", Extents{1, 1}}}));
  EXPECT_ERROR(FileError, "kernel_shape is [3, 3]", imported("Conv", {x, w}, {{"kernel_shape", Extents{3, 3}}}));
  EXPECT_ERROR(FileError, "cannot be cropped", imported("Pad", {w, whole({0, 0, 0, -2, 0, 0, 0, -1})}));
  EXPECT_ERROR(FileError, "scale cannot be 0", imported("Resize", {x, left_out, real({1, 1, 0, 1})}));
  EXPECT_ERROR(
      FileError, "disagree",
      imported("Resize", {x, left_out, real({1, 1, 1.5, 1})}, {{"coordinate_transformation_mode", "align_corners"s}}));
}

}  // namespace
}  // namespace tenon::testing
