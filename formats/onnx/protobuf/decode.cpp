// From the schema's messages to records. Nothing is checked here. Large strings are moved out of the messages.
#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <bit>
#include <utility>

#include "formats/onnx/protobuf/codec.hpp"

namespace tenon::onnx {
namespace {

namespace schema = ::ONNX_NAMESPACE;

static_assert(std::endian::native == std::endian::little, "floats are copied as they lie in memory");

bool parse(google::protobuf::MessageLite& message, std::string_view bytes) {
  return std::in_range<int>(bytes.size()) && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

template <class Item, class Field>
std::vector<Item> list_of(const Field& field) {
  return {field.begin(), field.end()};
}

template <class Field>
void append_bytes(std::string& bytes, const Field& numbers) {
  if (numbers.empty()) return;
  bytes.append(reinterpret_cast<const char*>(numbers.data()),
               static_cast<std::size_t>(numbers.size()) * sizeof(numbers[0]));
}

std::string domain_of(const std::string& name) { return name == "ai.onnx" ? "" : name; }

StoredTensor tensor_from(schema::TensorProto& message) {
  StoredTensor tensor{message.name(), Element{message.data_type()}, list_of<std::int64_t>(message.dims())};
  tensor.bytes = std::move(*message.mutable_raw_data());
  append_bytes(tensor.bytes, message.float_data());
  append_bytes(tensor.bytes, message.double_data());
  append_bytes(tensor.bytes, message.int64_data());
  tensor.integers = list_of<std::int64_t>(message.int32_data());
  if (message.data_location() == schema::TensorProto::EXTERNAL) {
    tensor.external["location"] = "";
    for (const auto& entry : message.external_data()) tensor.external[entry.key()] = entry.value();
  }
  return tensor;
}

Port port_from(const schema::ValueInfoProto& message) {
  Port port{message.name()};
  const schema::TypeProto& type = message.type();
  if (type.has_sequence_type()) port.kind = Port::Kind::sequence;
  if (type.has_optional_type()) port.kind = Port::Kind::optional;
  if (type.has_map_type()) port.kind = Port::Kind::map;
  if (type.has_sparse_tensor_type()) port.kind = Port::Kind::sparse_tensor;
  if (!type.has_tensor_type()) return port;

  port.kind = Port::Kind::tensor;
  port.element = Element{type.tensor_type().elem_type()};
  if (!type.tensor_type().has_shape()) return port;
  std::vector<StatedExtent>& shape = port.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    StatedExtent& extent = shape.emplace_back();
    if (dim.has_dim_value()) extent = dim.dim_value();
    if (!dim.dim_param().empty()) extent = dim.dim_param();
  }
  return port;
}

Subgraph subgraph_from(schema::GraphProto& message);

Attribute attribute_from(schema::AttributeProto& message) {
  if (!message.ref_attr_name().empty()) return CallersAttribute{message.ref_attr_name()};
  switch (message.type()) {
    case schema::AttributeProto::FLOAT: return message.f();
    case schema::AttributeProto::INT: return message.i();
    case schema::AttributeProto::STRING: return message.s();
    case schema::AttributeProto::FLOATS: return list_of<float>(message.floats());
    case schema::AttributeProto::INTS: return list_of<std::int64_t>(message.ints());
    case schema::AttributeProto::STRINGS: return list_of<std::string>(message.strings());
    case schema::AttributeProto::TENSOR: return tensor_from(*message.mutable_t());
    case schema::AttributeProto::GRAPH: return std::make_shared<const Subgraph>(subgraph_from(*message.mutable_g()));
    default: return {};
  }
}

Operation operation_from(schema::NodeProto& message) {
  Operation operation{message.op_type(), list_of<std::string>(message.input()), list_of<std::string>(message.output())};
  operation.name = message.name();
  operation.domain = domain_of(message.domain());
  for (auto& attribute : *message.mutable_attribute())
    operation.attributes[attribute.name()] = attribute_from(attribute);
  return operation;
}

Subgraph subgraph_from(schema::GraphProto& message) {
  Subgraph graph{message.name()};
  for (const auto& input : message.input()) graph.inputs.push_back(port_from(input));
  for (const auto& output : message.output()) graph.outputs.push_back(port_from(output));
  for (auto& tensor : *message.mutable_initializer()) graph.initialisers.push_back(tensor_from(tensor));
  for (auto& node : *message.mutable_node()) graph.operations.push_back(operation_from(node));
  for (const auto& sparse : message.sparse_initializer()) graph.sparse_initialisers.push_back(sparse.values().name());
  return graph;
}

template <class Message>
Opsets opsets_from(const Message& message) {
  Opsets opsets;
  for (const auto& opset : message.opset_import()) opsets[domain_of(opset.domain())] = opset.version();
  return opsets;
}

// A function's default attributes are newer than the schema that some systems have, so they are found by number.
Attributes defaults_from(const schema::FunctionProto& message) {
  constexpr int field_of_defaults = 11;
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(message.SerializeAsString());
  Attributes defaults;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    schema::AttributeProto attribute;
    if (field.number() == field_of_defaults && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        parse(attribute, field.length_delimited()))
      defaults[attribute.name()] = attribute_from(attribute);
  }
  return defaults;
}

LocalFunction function_from(schema::FunctionProto& message) {
  LocalFunction function{domain_of(message.domain()), Subgraph{message.name()}, opsets_from(message),
                         defaults_from(message)};
  for (const std::string& input : message.input()) function.body.inputs.push_back(Port{input});
  for (const std::string& output : message.output()) function.body.outputs.push_back(Port{output});
  for (auto& node : *message.mutable_node()) function.body.operations.push_back(operation_from(node));
  return function;
}

}  // namespace

std::optional<Model> decode_model(std::string_view bytes) {
  schema::ModelProto message;
  if (!parse(message, bytes) || !message.has_graph()) return std::nullopt;
  Model model{message.ir_version(), opsets_from(message), subgraph_from(*message.mutable_graph())};
  for (auto& function : *message.mutable_functions()) model.functions.push_back(function_from(function));
  return model;
}

std::optional<StoredTensor> decode_tensor(std::string_view bytes) {
  schema::TensorProto message;
  if (!parse(message, bytes)) return std::nullopt;
  return tensor_from(message);
}

}  // namespace tenon::onnx
