// An ONNX model as plain records: the part of its schema that Tenon reads and writes. Only `protobuf/` knows how
// they are encoded, so that a program without ONNX files links neither Protocol Buffers nor the schema.
#pragma once

#include <tenon/dtype.hpp>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>

namespace tenon::onnx {

// Numbered as in the schema. A file may hold a later number.
enum class Element : std::int32_t {  // NOLINT(performance-enum-size): it holds any number that a file gives.
  undefined,
  float32,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  truth,
  float16,
  float64,
  uint32,
  uint64,
  complex64,
  complex128,
  bfloat16
};

// Its elements are in one of `bytes`, `integers` and the file that `external` names.
struct StoredTensor {
  std::string name;
  Element element = Element::undefined;
  Extents shape = {};
  std::string bytes = {};                            // Little-endian and in row-major order.
  std::vector<std::int64_t> integers = {};           // Values, or the bits of 16-bit floats.
  std::map<std::string, std::string> external = {};  // "location", and perhaps "offset" and "length".
};

// An extent that is not stated, a number or a name.
using StatedExtent = std::variant<std::monostate, std::int64_t, std::string>;

// The name and the type of a graph's input or output.
struct Port {
  enum class Kind : std::uint8_t { unstated, tensor, sequence, optional, map, sparse_tensor };

  std::string name;
  Kind kind = Kind::unstated;
  Element element = Element::undefined;
  std::optional<std::vector<StatedExtent>> shape = {};
};

struct Subgraph;
// In a function's body, the attribute of this name that the caller gave.
struct CallersAttribute {
  std::string name;
};
// `monostate` stands for the kinds that no op of Tenon's takes, such as a sparse tensor.
using Attribute =
    std::variant<std::monostate, float, std::int64_t, std::string, std::vector<float>, std::vector<std::int64_t>,
                 std::vector<std::string>, StoredTensor, std::shared_ptr<const Subgraph>, CallersAttribute>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// ONNX's node. An input or output that is left out has an empty name.
struct Operation {
  std::string op;
  std::vector<std::string> inputs = {}, outputs = {};
  Attributes attributes = {};
  std::string name = {}, domain = {};
};

// ONNX's graph: a model's main one, or the body of a loop or a branch, which may use the names around it.
struct Subgraph {
  std::string name;
  std::vector<Port> inputs = {}, outputs = {};
  std::vector<StoredTensor> initialisers = {};
  std::vector<Operation> operations = {};
  std::vector<std::string> sparse_initialisers = {};  // Only their names, with which to refuse them.
};

// The version of each domain of ops. ONNX's own domain is "".
using Opsets = std::map<std::string, std::int64_t>;

// An op that the model defines itself.
struct LocalFunction {
  std::string domain;
  Subgraph body;  // It has the op's name.
  Opsets opsets = {};
  Attributes defaults = {};
};

struct Model {
  std::int64_t ir_version = 0;
  Opsets opsets = {};
  Subgraph graph = {};
  std::vector<LocalFunction> functions = {};
};

}  // namespace tenon::onnx
