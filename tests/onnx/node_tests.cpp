// Runs a folder of cases in the layout of ONNX's node tests: CASE/model.onnx, and CASE/test_data_set_N/ with
// input_K.pb and output_K.pb. A case passes, is refused, or is wrong, and the program fails if any is wrong or if
// too few pass.
//
//     onnx_node_tests FOLDER [PART-OF-NAME]
#include <fmt/core.h>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "formats/onnx/elements.hpp"
#include "formats/onnx/protobuf/codec.hpp"

using namespace tenon;
namespace fs = std::filesystem;

namespace {

constexpr double least_share_to_pass = 0.9;

std::string bytes_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

onnx::StoredTensor stored_at(const fs::path& set, std::string_view kind, std::size_t index) {
  const fs::path path = set / fmt::format("{}_{}.pb", kind, index);
  const std::optional<onnx::StoredTensor> tensor = onnx::decode_tensor(bytes_of(path));
  if (!tensor) throw std::runtime_error(path.string() + " is no tensor");
  return *tensor;
}

bool is_half(onnx::Element element) { return element == onnx::Element::float16 || element == onnx::Element::bfloat16; }
bool is_own(const onnx::Port& port) { return onnx::dtype_of(port.element) && !is_half(port.element); }

// Those of ONNX's own runner, unless the case has others in its data.json.
struct Tolerance {
  Tolerance(const fs::path& folder, onnx::Element element) {
    const auto stated =
        exists(folder / "data.json") ? nlohmann::json::parse(bytes_of(folder / "data.json")) : nlohmann::json::object();
    relative = std::max(stated.value("rtol", 1e-3), element == onnx::Element::bfloat16 ? 0x1p-6 : 0);
    absolute = stated.value("atol", 1e-7);
  }
  double relative, absolute;
};

// Empty if they agree.
std::string difference(const Tensor& found, const onnx::StoredTensor& stored, const fs::path& folder) {
  const Tensor expected = onnx::tensor_of(stored, {});
  if (found.dtype() != expected.dtype() || found.shape() != expected.shape()) return "its dtype or shape differs";
  if (found.dtype() < f32)
    return found.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>() ? "" : "its integers differ";
  const Tolerance tolerance(folder, stored.element);
  const std::vector<double> got = found.to_vector<double>(), right = expected.to_vector<double>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool is_same = got[i] == right[i] || (std::isnan(got[i]) && std::isnan(right[i]));
    const bool is_near = std::abs(got[i] - right[i]) <= tolerance.absolute + tolerance.relative * std::abs(right[i]);
    if (!is_same && !(is_near && std::isfinite(right[i])))
      return fmt::format("element {} is {}, not {}", i, got[i], right[i]);
  }
  return "";
}

enum class Verdict : std::uint8_t { passed, passed_with_fixed_inputs, refused, wrong };
struct Outcome {
  Verdict verdict;
  std::string cause = {};
};

bool loads(const fs::path& model, const OnnxOptions& options) {
  try {
    static_cast<void>(load_onnx(model, options));
    return true;
  } catch (const FileError&) {
    return false;
  }
}

// Many cases pass a shape or axes as an input, where a real model would hold a constant. Only such inputs are fixed.
OnnxOptions options_for(const fs::path& model, const std::vector<onnx::Port>& ports, const fs::path& set) {
  OnnxOptions options;
  if (loads(model, options)) return options;
  for (std::size_t i = 0; i < ports.size(); ++i)
    if (onnx::dtype_of(ports[i].element))
      options.fixed_inputs[ports[i].name] = onnx::tensor_of(stored_at(set, "input", i), {});
  if (!loads(model, options)) return {};
  for (const onnx::Port& port : ports) {
    OnnxOptions fewer = options;
    fewer.fixed_inputs.erase(port.name);
    if (loads(model, fewer)) options = fewer;
  }
  return options;
}

Outcome run_data_set(const fs::path& model, const std::vector<onnx::Port>& ports, const fs::path& set) {
  const OnnxOptions options = options_for(model, ports, set);
  Graph graph;
  try {
    graph = load_onnx(model, options);
  } catch (const FileError& error) {
    return {Verdict::refused, error.what()};
  }
  Tensors arguments;
  for (std::size_t i = 0; i < ports.size(); ++i)
    if (!options.fixed_inputs.contains(ports[i].name))
      arguments.push_back(onnx::tensor_of(stored_at(set, "input", i), {}));
  const Tensors results = compile(graph.inputs, graph.outputs)(arguments);
  for (std::size_t i = 0; i < results.size(); ++i)
    if (const std::string cause = difference(results[i], stored_at(set, "output", i), set.parent_path());
        !cause.empty())
      return {Verdict::wrong, fmt::format("output {}: {}", i, cause)};
  return {options.fixed_inputs.empty() ? Verdict::passed : Verdict::passed_with_fixed_inputs};
}

Outcome run_case(const fs::path& folder, const onnx::Subgraph& graph) {
  std::vector<onnx::Port> ports = graph.inputs;
  for (const onnx::StoredTensor& initialiser : graph.initialisers)
    std::erase_if(ports, [&](const onnx::Port& port) { return port.name == initialiser.name; });
  std::optional<Outcome> worst;
  for (const fs::directory_entry& set : fs::directory_iterator(folder)) {
    if (!set.is_directory()) continue;
    try {
      const Outcome outcome = run_data_set(folder / "model.onnx", ports, set.path());
      if (!worst || outcome.verdict > worst->verdict) worst = outcome;
    } catch (const std::exception& error) {
      return {Verdict::wrong, error.what()};
    }
  }
  return worst.value_or(Outcome{Verdict::wrong, "it has no data"});
}

struct Tally {
  std::map<Verdict, int> counts;
  int total = 0;

  int passed() { return counts[Verdict::passed] + counts[Verdict::passed_with_fixed_inputs]; }
  void print(std::string_view title) {
    fmt::print("{}: {} cases, {} passed ({} with fixed inputs), {} refused, {} wrong\n", title, total, passed(),
               counts[Verdict::passed_with_fixed_inputs], counts[Verdict::refused], counts[Verdict::wrong]);
  }
};

bool run_folder(const fs::path& folder, std::string_view part_of_name) {
  std::vector<fs::path> cases;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    if (entry.path().filename() == "model.onnx") cases.push_back(entry.path().parent_path());
  std::ranges::sort(cases);

  Tally own, others;
  for (const fs::path& path : cases) {
    const std::string name = path.filename().string();
    if (name.find(part_of_name) == std::string::npos) continue;
    const onnx::Subgraph graph = onnx::decode_model(bytes_of(path / "model.onnx")).value_or(onnx::Model()).graph;
    const Outcome outcome = run_case(path, graph);
    Tally& tally =
        std::ranges::all_of(graph.inputs, is_own) && std::ranges::all_of(graph.outputs, is_own) ? own : others;
    ++tally.counts[outcome.verdict];
    ++tally.total;
    if (outcome.verdict == Verdict::wrong) fmt::print("WRONG {}: {}\n", name, outcome.cause);
    if (outcome.verdict == Verdict::refused && &tally == &own) fmt::print("refused {}\n", outcome.cause);
  }
  own.print("With Tenon's dtypes");
  others.print("With others");
  return own.counts[Verdict::wrong] + others.counts[Verdict::wrong] == 0 && own.total > 0 &&
         own.passed() >= least_share_to_pass * own.total;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3) throw std::runtime_error("usage: onnx_node_tests FOLDER [PART-OF-NAME]");
  return run_folder(argv[1], argc == 3 ? argv[2] : "") ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
