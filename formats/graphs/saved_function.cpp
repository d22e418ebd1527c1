// A saved function is a safetensors file, with graph text in its metadata and that text's data as its tensors.
#include "formats/errors.hpp"
#include "formats/extensions.hpp"
#include "formats/formats.hpp"
#include "formats/graphs/parser.hpp"
#include "graph/text.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

constexpr const char* graph_key = "tenon.graph";

}  // namespace

void save(const std::filesystem::path& path, const Function& function) {
  io::require_name_for_safetensors(path);
  compiled_of(function).require_no_group("a saved function");
  const Listing listing = listing_of(graph_of(function), {.state = true});
  Archive archive{{}, {{graph_key, listing.text()}}};
  for (const Tensor& tensor : listing.data) archive.tensors[fmt::format("@{}", archive.tensors.size())] = tensor;
  write_safetensors(path, archive);
}

Graph load_graph(const std::filesystem::path& path, const std::vector<Primitive>& primitives) {
  Archive archive;
  io::read_file(path, [&](io::Reader& reader) {
    // A header's length has a zero byte in it, and text has none.
    if (io::is_safetensors(reader) && reader.peek(8).back() == '\0') {
      archive = io::read_archive(reader);
      if (!archive.metadata.contains(graph_key)) io::fail("it holds tensors but no graph; read it with load_named");
    } else if (io::extension_of(path) == ".onnx" && reader.peek(1) == "\x08") {
      io::fail("it is an ONNX model; read it with load_onnx");
    } else if (std::cmp_greater(reader.remaining().value_or(0), longest_graph_text)) {
      io::fail<LimitError>("the text is over the limit of {} bytes", longest_graph_text);
    } else {
      archive.metadata[graph_key] = reader.read_rest("its lines");
    }
  });
  return parse_graph(archive.metadata[graph_key], {.primitives = primitives, .file = path.string()},
                     std::move(archive.tensors));
}

Function load_function(const std::filesystem::path& path, CompileOptions options,
                       const std::vector<Primitive>& primitives) {
  const Graph graph = load_graph(path, primitives);
  options.updates.insert(options.updates.begin(), graph.updates.begin(), graph.updates.end());
  return compile(graph.inputs, graph.outputs, options, {nullptr, 0});
}

}  // namespace tenon
