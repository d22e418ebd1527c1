// From records to the schema's messages.
#include <onnx/onnx_pb.h>

#include <utility>

#include "formats/onnx/protobuf/codec.hpp"

namespace tenon::onnx {
namespace {

namespace schema = ::ONNX_NAMESPACE;

void fill(schema::GraphProto& message, const Subgraph& graph);

void fill(schema::TensorProto& message, const StoredTensor& tensor) {
  if (!tensor.name.empty()) message.set_name(tensor.name);
  message.set_data_type(static_cast<std::int32_t>(tensor.element));
  for (const std::int64_t extent : tensor.shape) message.add_dims(extent);
  for (const std::int64_t integer : tensor.integers) message.add_int32_data(static_cast<std::int32_t>(integer));
  if (tensor.external.empty() && tensor.integers.empty()) message.set_raw_data(tensor.bytes);
  if (!tensor.external.empty()) message.set_data_location(schema::TensorProto::EXTERNAL);
  for (const auto& [key, value] : tensor.external) {
    auto& entry = *message.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

void fill(schema::ValueInfoProto& message, const Port& port) {
  message.set_name(port.name);
  if (port.kind != Port::Kind::tensor) return;
  auto& type = *message.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<std::int32_t>(port.element));
  if (!port.shape) return;
  auto& shape = *type.mutable_shape();
  for (const StatedExtent& extent : *port.shape) {
    auto& dim = *shape.add_dim();
    if (const auto* number = std::get_if<std::int64_t>(&extent)) dim.set_dim_value(*number);
    if (const auto* name = std::get_if<std::string>(&extent)) dim.set_dim_param(*name);
  }
}

void fill(schema::AttributeProto& message, const Attribute& attribute) {
  if (const auto* real = std::get_if<float>(&attribute)) {
    message.set_type(schema::AttributeProto::FLOAT);
    message.set_f(*real);
  } else if (const auto* integer = std::get_if<std::int64_t>(&attribute)) {
    message.set_type(schema::AttributeProto::INT);
    message.set_i(*integer);
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    message.set_type(schema::AttributeProto::STRING);
    message.set_s(*text);
  } else if (const auto* reals = std::get_if<std::vector<float>>(&attribute)) {
    message.set_type(schema::AttributeProto::FLOATS);
    for (const float item : *reals) message.add_floats(item);
  } else if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&attribute)) {
    message.set_type(schema::AttributeProto::INTS);
    for (const std::int64_t item : *integers) message.add_ints(item);
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) {
    message.set_type(schema::AttributeProto::STRINGS);
    for (const std::string& item : *texts) message.add_strings(item);
  } else if (const auto* tensor = std::get_if<StoredTensor>(&attribute)) {
    message.set_type(schema::AttributeProto::TENSOR);
    fill(*message.mutable_t(), *tensor);
  } else if (const auto* graph = std::get_if<std::shared_ptr<const Subgraph>>(&attribute)) {
    message.set_type(schema::AttributeProto::GRAPH);
    fill(*message.mutable_g(), **graph);
  } else if (const auto* reference = std::get_if<CallersAttribute>(&attribute)) {
    message.set_ref_attr_name(reference->name);
  }
}

void fill(schema::NodeProto& message, const Operation& operation) {
  message.set_op_type(operation.op);
  if (!operation.name.empty()) message.set_name(operation.name);
  if (!operation.domain.empty()) message.set_domain(operation.domain);
  for (const std::string& input : operation.inputs) message.add_input(input);
  for (const std::string& output : operation.outputs) message.add_output(output);
  for (const auto& [name, value] : operation.attributes) {
    auto& attribute = *message.add_attribute();
    attribute.set_name(name);
    fill(attribute, value);
  }
}

void fill(schema::GraphProto& message, const Subgraph& graph) {
  message.set_name(graph.name);
  for (const Port& input : graph.inputs) fill(*message.add_input(), input);
  for (const Port& output : graph.outputs) fill(*message.add_output(), output);
  for (const StoredTensor& tensor : graph.initialisers) fill(*message.add_initializer(), tensor);
  for (const Operation& operation : graph.operations) fill(*message.add_node(), operation);
}

template <class Message>
void add_opsets(Message& message, const Opsets& opsets) {
  for (const auto& [domain, version] : opsets) {
    auto& opset = *message.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
}

void fill(schema::FunctionProto& message, const LocalFunction& function) {
  message.set_name(function.body.name);
  message.set_domain(function.domain);
  add_opsets(message, function.opsets);
  for (const Port& input : function.body.inputs) message.add_input(input.name);
  for (const Port& output : function.body.outputs) message.add_output(output.name);
  for (const Operation& operation : function.body.operations) fill(*message.add_node(), operation);
}

}  // namespace

std::optional<std::string> encode_model(const Model& model) {
  schema::ModelProto message;
  message.set_ir_version(model.ir_version);
  message.set_producer_name("Tenon");
  add_opsets(message, model.opsets);
  fill(*message.mutable_graph(), model.graph);
  for (const LocalFunction& function : model.functions) fill(*message.add_functions(), function);
  if (!std::in_range<int>(message.ByteSizeLong())) return std::nullopt;
  return message.SerializeAsString();
}

}  // namespace tenon::onnx
