// Stored tensors, through the encoding and back.
#include "formats/onnx/elements.hpp"

#include <gmock/gmock.h>

#include "formats/onnx/protobuf/codec.hpp"

namespace tenon::onnx {
namespace {

TEST(OnnxElements, EveryDtypeComesBack) {
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Tensor tensor = Tensor::from<int>({0, 1, 1, 0, 0, 1}, {2, 3}).astype(dtype).transpose();
    const Model model{.graph = Subgraph{.name = "g", .initialisers = {stored(tensor, "t")}}};
    const Model decoded = decode_model(encode_model(model).value_or("")).value_or(Model());
    const Tensor back = tensor_of(decoded.graph.initialisers.at(0), {});
    EXPECT_EQ(back.dtype(), dtype);
    EXPECT_EQ(back.shape(), tensor.shape());
    EXPECT_EQ(back.to_vector<int>(), tensor.to_vector<int>());
  }
}

TEST(OnnxElements, HalvesWiden) {
  const StoredTensor half{.name = "h", .element = Element::float16, .shape = {2}, .integers = {0x3C00, 0xC100}};
  EXPECT_THAT(tensor_of(half, {}).data<float>(), testing::ElementsAre(1, -2.5));
  const StoredTensor brain{.name = "b", .element = Element::bfloat16, .shape = {1}, .bytes = "\x20\xC0"};
  EXPECT_EQ(tensor_of(brain, {}).item<float>(), -2.5);
}

}  // namespace
}  // namespace tenon::onnx
