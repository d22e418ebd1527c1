// From a function to a file: simplify its graph, lower that to ONNX's ops, write those as records, and encode them.
#include "formats/onnx/export/save.hpp"

#include "autodiff/transforms.hpp"
#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/onnx/elements.hpp"
#include "formats/onnx/export/lowering.hpp"
#include "formats/onnx/export/writer.hpp"
#include "formats/writer.hpp"
#include "graph/traverse.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/compiled.hpp"

namespace tenon::onnx::exporting {
namespace {

void require_no_updates(const Compiled& compiled) {
  for (const Update& update : compiled.graph().updates)
    fail<GraphError>("ONNX has no state, but the function updates {}; compile one without updates",
                     describe(update.target));
  for (const Var& variable : compiled.state())
    if (variable_of(variable).generator)
      fail<GraphError>(
          "ONNX has no state, but the function draws from an Rng, which each call updates; pass the "
          "random numbers as an input");
}

// The passes that keep results finite and spare work in any reader. The others prepare for Tenon's own kernels.
Body simplified(const Body& body, CompileOptions options) {
  options.measure = false;
  if (!std::ranges::all_of(body.parameters, [](const Var& parameter) { return is_known(parameter.shape()); })) {
    std::erase_if(options.rules, [](const Rule& rule) { return !needs_no_sizes(rule); });
    std::erase_if(options.passes, [](const Pass& pass) { return !needs_no_sizes(pass); });
  }
  const Pipeline pipeline(options, transforms);
  Watch watch{.before_firing = [](const RewriteEvent& event) {
    return event.pass != "inline" || made_by<LayerNormalisation>(event.before) == nullptr;
  }};
  const Body general = pipeline.run_without_sizes(body, watch);
  watch.passes = {"contractions", "order"};
  return pipeline.run(general, watch);
}

std::int64_t bytes_in(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

std::int64_t bytes_of_constants(const Body& body) {
  std::int64_t bytes = 0;
  for (const NodePtr& node : topological_order(body.results)) {
    if (const auto* known = node->op->as<Constant>()) bytes += bytes_in(known->value);
    if (const auto* op = node->op->as<OnnxOp>())
      for (const auto& [attribute, inner] : op->bodies) bytes += bytes_of_constants(inner);
  }
  return bytes;
}

// The file of a model's external data. Each tensor starts on a page, so that readers can map it.
class DataFile {
 public:
  explicit DataFile(std::filesystem::path model) : path_(std::move(model += ".data")) {}

  StoredTensor add(const Tensor& tensor) {
    if (bytes_in(tensor) < page_bytes) return stored(tensor);
    tensors_.push_back(tensor);
    const std::int64_t offset = std::exchange(size_, size_ + round_up(bytes_in(tensor), page_bytes));
    StoredTensor record{"", element_of(tensor.dtype()), tensor.shape()};
    record.external = {{"location", path_.filename().string()},
                       {"offset", std::to_string(offset)},
                       {"length", std::to_string(bytes_in(tensor))}};
    return record;
  }

  void write() const {
    if (tensors_.empty()) return;
    io::write_file(path_, [&](io::Sink out) {
      for (const Tensor& tensor : tensors_) {
        const std::int64_t bytes = bytes_in(tensor);
        out({reinterpret_cast<const char*>(array_of(tensor).data), static_cast<std::size_t>(bytes)});
        out(std::string(static_cast<std::size_t>(round_up(bytes, page_bytes) - bytes), '\0'));
      }
    });
  }

 private:
  static constexpr std::int64_t page_bytes = 4096;

  std::filesystem::path path_;
  Tensors tensors_;  // Dense, and on the CPU.
  std::int64_t size_ = 0;
};

std::vector<std::string> names_of(const Vars& values) {
  std::vector<std::string> names;
  for (const Var& value : values) names.push_back(value.name());
  return names;
}

}  // namespace

void save(const std::filesystem::path& path, const Function& function, const Codec& codec,
          std::int64_t most_bytes_inside) {
  const Site site("save_onnx", Location{});
  const Compiled& compiled = compiled_of(function);
  compiled.require_no_group("ONNX");
  require_no_updates(compiled);
  const Graph graph = graph_of(function);
  const Vars &state = compiled.state(), weights = placeholders_for(state);
  const Interface interface{names_of(graph.inputs), names_of(state), names_of(compiled.graph().outputs),
                            snapshot_of(state)};

  const Body body =
      simplified({joined(graph.inputs, weights), unfused(graph.outputs, state, weights)}, compiled.options());
  Vars finite_weights;
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (!non_finite_in(interface.weights[i]).infinity)
      finite_weights.push_back(body.parameters[graph.inputs.size() + i]);
    bytes += bytes_in(interface.weights[i]);
  }
  const Body in_onnx_ops = lowered(body, finite_weights);

  DataFile data(path);
  const bool fits = bytes + bytes_of_constants(in_onnx_ops) <= most_bytes_inside;
  const auto store = [&](const Tensor& tensor) { return fits ? stored(tensor) : data.add(tensor); };
  const std::optional<std::string> encoded = codec.encode_model(model_of(in_onnx_ops, interface, store));
  // The old data are replaced only once the new model has been written, and just before that replaces the old one.
  io::write_file(path, [&](io::Sink out) {
    if (!encoded) io::fail<LimitError>("the graph is over ONNX's limit of 2 GiB, even without its large tensors");
    out(*encoded);
    data.write();
  });
}

}  // namespace tenon::onnx::exporting

namespace tenon::onnx {

void write_model(const std::filesystem::path& path, const Function& function, const Codec& codec) {
  // A message holds 2 GiB, and the graph needs some of that.
  constexpr std::int64_t most_bytes_inside = std::int64_t{7} << 28U;
  exporting::save(path, function, codec, most_bytes_inside);
}

}  // namespace tenon::onnx
