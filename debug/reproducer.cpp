// A reproducer is a directory: graph.tenon, arguments.npz, disable.txt, and rule-0.tenon and so on.
#include <tenon/debug.hpp>
#include <tenon/io.hpp>
#include <tenon/rewrite.hpp>

#include <sstream>

#include "autodiff/transforms.hpp"
#include "formats/errors.hpp"
#include "formats/reader.hpp"
#include "formats/writer.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "runtime/compiled.hpp"

namespace tenon {
namespace {

namespace fs = std::filesystem;

fs::path rule_file(const fs::path& directory, std::size_t number) {
  return directory / fmt::format("rule-{}.tenon", number);
}
std::string argument_key(std::size_t number) { return fmt::format("arr_{}", number); }

// What one firing did, with wildcards for the inputs, loops and branches under it.
Graph as_pattern(const RewriteEvent& event) {
  const auto is_opaque = [](const Var& value) {
    return made_by<Input>(value) != nullptr || holds_bodies(node_of(value));
  };
  Vars hidden, wildcards;
  ValueMap<bool> listed;
  topological_order({event.before, event.after}, [&](const Var& value) {
    if (is_opaque(value) && !std::exchange(listed[value], true)) {
      hidden.push_back(value);
      wildcards.push_back(placeholder(type_of(value)));
    }
    return is_opaque(value);
  });
  const Vars sides = rebuild({event.before, event.after}, hidden, wildcards, [](const NodePtr& node, Vars operands) {
    for (Var& operand : operands) Access::name(operand) = nullptr;
    return outputs_of(remake_node(*node, std::move(operands)));
  });
  return {wildcards, {sides[0].named(std::string(event.rule)), sides[1].named("")}};
}

std::vector<std::string> users_rules_as_text(const Reproducer& reproducer) {
  const CompileOptions& options = reproducer.options;
  const Function function = compile(reproducer.graph.inputs, reproducer.graph.outputs, options);
  const Compiled& compiled = compiled_of(function);
  std::vector<std::string> texts;
  const auto note = [&](const RewriteEvent& event) {
    if (std::ranges::count(options.rules, event.rule, &Rule::name) +
            std::ranges::count(options.passes, event.rule, &Pass::name) >
        0)
      if (std::string text = to_text(as_pattern(event)); std::ranges::count(texts, text) == 0)
        texts.push_back(std::move(text));
    return true;
  };
  compiled.pipeline().run(compiled.bound_for(reproducer.arguments), {note});
  return texts;
}

// A rule that was a function may have had a condition that kept it from matching what it made.
Rule recorded_rule(const fs::path& path, const std::vector<Primitive>& primitives) {
  const Rule plain = load_rule(path, primitives);
  const Vars sides = load_graph(path, primitives).outputs;
  std::vector<Rule> own_work;
  for (const Var& part : all_values({sides[1]}))
    if (!part.is(sides[0]) && plain.rewrite(part)) own_work.push_back(pattern(plain.name, part, part));
  return {plain.name, [plain, own_work](const Var& value) {
            const bool is_own =
                std::ranges::any_of(own_work, [&](const Rule& rule) { return rule.rewrite(value).has_value(); });
            return is_own ? std::nullopt : plain.rewrite(value);
          }};
}

// The built-in passes and rules that the options turn off, one to a line.
std::string disabled_in(const CompileOptions& options) {
  const Pipeline pipeline({.device = Device::cpu()}, transforms);
  std::string text;
  const auto list = [&](const std::string& name, const std::string& pass) {
    if (std::ranges::count(options.disable, name) > 0 ||
        (options.optimize == Optimize::none && !pipeline.is_required(pass)))
      text += name + '\n';
  };
  for (const std::string& pass : list_passes()) list(pass, pass);
  for (const RuleInfo& rule : list_rules()) list(rule.name, rule.pass);
  return text;
}

}  // namespace

void save_reproducer(const fs::path& directory, const Reproducer& reproducer) {
  const TrapsOff traps_off;
  const std::vector<std::string> rules = users_rules_as_text(reproducer);
  std::error_code error;
  if (create_directories(directory, error); error) io::fail("{}: {}", directory.string(), error.message());
  NamedTensors arguments;
  for (const Tensor& argument : reproducer.arguments) arguments[argument_key(arguments.size())] = argument;
  write_text(directory / "graph.tenon", to_text(reproducer.graph, {.sources = true, .state = true}));
  save(directory / "arguments.npz", arguments);
  write_text(directory / "disable.txt", disabled_in(reproducer.options));
  for (std::size_t i = 0; i < rules.size(); ++i) write_text(rule_file(directory, i), rules[i]);
  // Those of an earlier reproducer would be read as part of this one.
  for (std::size_t i = rules.size(); remove(rule_file(directory, i), error);) ++i;
}

Reproducer load_reproducer(const fs::path& directory, const std::vector<Primitive>& primitives) {
  const TrapsOff traps_off;
  Reproducer reproducer{load_graph(directory / "graph.tenon", primitives), {}, {}, {}};
  const NamedTensors arguments = load_named(directory / "arguments.npz");
  for (std::size_t i = 0; i < reproducer.graph.inputs.size(); ++i) {
    if (!arguments.contains(argument_key(i)))
      io::fail("{}: it has no {}", (directory / "arguments.npz").string(), argument_key(i));
    reproducer.arguments.push_back(arguments.at(argument_key(i)));
  }
  std::error_code error;
  if (const fs::path path = directory / "disable.txt"; file_size(path, error) > 0 && !error)
    io::read_file(path, [&](io::Reader& reader) {
      std::istringstream names(reader.read_rest("its names"));
      for (std::string name; names >> name;) reproducer.options.disable.push_back(name);
    });
  for (std::size_t i = 0; exists(rule_file(directory, i), error); ++i)
    reproducer.options.rules.push_back(recorded_rule(rule_file(directory, i), primitives));
  const Function function =
      compile(reproducer.graph.inputs, reproducer.graph.outputs, reproducer.options, {nullptr, 0});
  reproducer.culprit = bisect(function, reproducer.arguments).value_or(Firing());
  return reproducer;
}

Rule load_rule(const fs::path& path, const std::vector<Primitive>& primitives) {
  const TrapsOff traps_off;
  const Graph graph = load_graph(path, primitives);
  if (graph.outputs.size() != 2)
    io::fail("{}: a rule returns two values, from and to, but this returns {}", path.string(), graph.outputs.size());
  const std::string& name = graph.outputs[0].name();
  return pattern(name.empty() ? path.stem().string() : name, graph.outputs[0].named(""),
                 {graph.outputs[1], {nullptr, 0}});
}

}  // namespace tenon
