#include "backends/c/files.hpp"

#include <fmt/format.h>

#include <numeric>

#include "backends/c/kernels/kernels.hpp"
#include "backends/c/preparation.hpp"
#include "backends/c/steps.hpp"
#include "core/array.hpp"
#include "ops/primitives/views.hpp"
#include "runtime/compiled.hpp"
#include "runtime/memory/in_place.hpp"

namespace tenon::c99 {
namespace {

constexpr std::string_view header_pattern =
    R"(/* Written by Tenon. Compile the C file as C99 or later, without -ffast-math, and link it with -lm. */
#ifndef $guard
#define $guard

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

$bytes
/* What a failed call returns. */
$faults
/* The memory for one call at a time. It need not be cleared, and holds nothing between calls. */
$workspace$state
/* Arrays are dense and row-major, and one that is written may overlap no other.
 *
$arrays *
 * The workspace is one $workspace_type, or $bytes_macro from malloc. It must be aligned to
 * 8 bytes, and vector code is faster if it is aligned to 64.
 *
 * The result is 0, or else one of the codes above. After a failure the outputs mean nothing$state_note. */
$signature
#ifdef __cplusplus
}
#endif

#endif
)";

constexpr std::string_view source_pattern =
    R"(/* Written by Tenon. The header describes the entry points, which are at the end. */
$header

#include <math.h>
#include <stddef.h>
#include <string.h>

#ifdef __GNUC__
#define $noinline __attribute__((noinline))
#else
#define $noinline
#endif

#if defined(__GNUC__) && __GNUC__ >= 8
#define $hint(text) _Pragma(#text)
#else
#define $hint(text)
#endif
)";

// An input, an output or a member of the state.
struct Port {
  std::string name, label;
  Type type;

  std::int64_t count() const { return extent_of(product_of(type.shape)); }
  std::string description() const { return label.empty() ? str(type) : str(type) + "  " + comment_safe(label); }
};

// Whether a step can fail once state has been written, which C has no journal to undo.
bool risks_state(const PrintingBackend& backend, const Blueprint& blueprint) {
  bool has_written = false;
  return std::ranges::any_of(blueprint.steps, [&](const Blueprint::Step& step) {
    const PrintingBackend::Printed& printed = backend.printed_for(blueprint, step);
    has_written = has_written || printed.writes_state_early;
    return has_written && printed.callee.can_fail;
  });
}

bool can_be_included(std::string_view file) {
  return std::ranges::all_of(file, [](char c) { return is_in_identifiers(c) || c == '.' || c == '-' || c == ' '; });
}

class FileWriter {
 public:
  FileWriter(const Function& function, const Tensors& arguments, std::string_view name)
      : name_(function_name_from(name)), module_(name_), prepared_(prepare(function, arguments, module_)) {
    for (const char* suffix : {"", "_state", "_workspace", "_init", "_WORKSPACE_BYTES"})
      module_.names.unique(name_ + suffix);
    const Graph& graph = compiled_of(function).graph();
    const Body& body = prepared_.body;
    inputs_ = ports_for("in", graph.inputs, body.parameters);
    outputs_ = ports_for("out", graph.outputs, body.results);
    state_ = ports_for("var", prepared_.state, prepared_.state);
    write_plan();
  }

  std::string header() const {
    const std::string bytes_macro = module_.macro("WORKSPACE_BYTES"), as_named = name_ + "_WORKSPACE_BYTES";
    std::string bytes = fmt::format("#define {} {}\n", bytes_macro, workspace_bytes()), faults, arrays;
    if (as_named != bytes_macro) bytes += fmt::format("#define {} {}\n", as_named, bytes_macro);
    for (const Fault fault : {Fault::bad_index, Fault::numeric_failure, Fault::too_many_steps})
      faults += fmt::format("#define {} {}\n", module_.macro(fault), static_cast<int>(fault));
    for (const Port& port : joined(inputs_, outputs_))
      arrays += fmt::format(" *   {:<24} {}\n", port.name, port.description());
    return filled(header_pattern, f32,
                  {{"guard", "TENON_" + name_ + "_H"},
                   {"bytes", bytes},
                   {"faults", faults},
                   {"workspace", workspace_struct()},
                   {"state", state_declarations()},
                   {"arrays", arrays},
                   {"workspace_type", name_ + "_workspace"},
                   {"bytes_macro", bytes_macro},
                   {"state_note", state_.empty() ? "" : ",\n * and the state is unchanged"},
                   {"signature", laid_out(signature() + ";")}});
  }

  std::string source(std::string_view header_file) {
    const std::string entry_points = (state_.empty() ? "" : "\n" + init_function()) + "\n" + entry_point();
    const std::string included = can_be_included(header_file) ? fmt::format("#include \"{}\"", header_file) : header();
    std::string text =
        filled(source_pattern, f32,
               {{"header", included}, {"noinline", module_.macro("NOINLINE")}, {"hint", module_.macro("HINT")}});
    return text.append(module_.definitions_for(entry_points)).append(entry_points);
  }

 private:
  // The values have the names, and `typed` their types at the fixed sizes.
  std::vector<Port> ports_for(const std::string& prefix, const Vars& values, const Vars& typed) {
    std::vector<Port> ports;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string word = word_from(values[i].name());
      ports.push_back({module_.names.unique(prefix + "_" + (word.empty() ? std::to_string(i) : word)), values[i].name(),
                       type_of(typed[i])});
    }
    return ports;
  }

  // State is changed in place where it can be. If a failure could follow that, it is copied at the end instead.
  void write_plan() {
    for (const Port& input : inputs_) steps_.add_array(input.name, input.type.dtype, false);
    for (const Port& port : joined(state_, outputs_)) steps_.add_array(port.name, port.type.dtype, true);
    Body body = prepared_.body;
    std::vector<Shape> strides;
    for (const Var& parameter : body.parameters) strides.push_back(View::dense(parameter.shape()).strides);
    Updated updated{std::vector<std::size_t>(state_.size()), true};
    std::iota(updated.parameters.begin(), updated.parameters.end(), inputs_.size());

    std::optional<PrintingBackend> backend(std::in_place, module_);
    std::shared_ptr<const Blueprint> blueprint = plan_body(body, strides, *backend, updated);
    if (risks_state(*backend, *blueprint)) {
      for (Var& update : std::span(body.results).subspan(outputs_.size())) {
        const Site site(node_of(update)->origin);
        if (versions_of(update).size() > 1) update = emit(Copy{}, {update});
      }
      blueprint = plan_body(body, strides, backend.emplace(module_), updated);
    }
    write_steps(steps_, *backend, *blueprint);
  }

  // The widest come first, so that there are no gaps. C has no empty struct.
  std::vector<Scratch> workspace_members() const {
    std::vector<Scratch> members = steps_.scratch();
    if (members.empty()) members.push_back({"unused", u8, 1});
    std::ranges::stable_sort(members, std::greater(), [](const Scratch& member) { return size_of(member.dtype); });
    return members;
  }

  std::int64_t workspace_bytes() const {
    std::int64_t bytes = 0;
    for (const Scratch& member : workspace_members()) bytes += padded_count(member) * size_of(member.dtype);
    return bytes;
  }

  // Each member starts as well aligned as the whole.
  static std::int64_t padded_count(const Scratch& member) {
    return round_up(member.count, buffer_alignment / size_of(member.dtype));
  }

  std::string workspace_struct() const {
    std::string members;
    for (const Scratch& member : workspace_members())
      members += fmt::format("  {} {}[{}];\n", type_name(member.dtype), member.name, padded_count(member));
    return fmt::format("typedef struct {0}_workspace {{\n{1}}} {0}_workspace;\n", name_, members);
  }

  std::string state_declarations() const {
    if (state_.empty()) return {};
    std::string members;
    for (const Port& member : state_)
      members += fmt::format("  {} {}[{}]; /* {} */\n", type_name(member.type.dtype), member.name,
                             std::max<std::int64_t>(member.count(), 1), member.description());
    return fmt::format(R"(
/* What each call updates. It holds no pointer, so it may be copied and stored. */
typedef struct {0}_state {{
{1}}} {0}_state;

/* Gives the state the values that it had when this file was written. */
void {0}_init({0}_state *state);
)",
                       name_, members);
  }

  std::string signature() const {
    std::string parameters;
    for (const Port& input : inputs_)
      parameters += fmt::format("const {} *{}, ", type_name(input.type.dtype), input.name);
    for (const Port& output : outputs_)
      parameters += fmt::format("{} *{}, ", type_name(output.type.dtype), output.name);
    if (!state_.empty()) parameters += name_ + "_state *state, ";
    return fmt::format("int {}({}void *workspace)", name_, parameters);
  }

  std::string init_function() {
    std::string copies;
    for (std::size_t i = 0; i < state_.size(); ++i) {
      const Tensor& value = prepared_.initial_values[i];
      const std::span bytes(array_of(value).data, static_cast<std::size_t>(value.size() * size_of(value.dtype())));
      if (std::ranges::any_of(bytes, [](std::byte byte) { return byte != std::byte{0}; }))
        copies += fmt::format("memcpy(state->{0}, {1}, sizeof {1});\n", state_[i].name, module_.constant(value));
    }
    return laid_out(
        fmt::format("void {0}_init({0}_state *state) {{\nmemset(state, 0, sizeof *state);\n{1}}}", name_, copies));
  }

  std::string entry_point() const {
    std::string body;
    for (const Scratch& member : steps_.scratch())
      body += fmt::format("{0} *const {1} = (({2}_workspace *)workspace)->{1};\n", type_name(member.dtype), member.name,
                          name_);
    auto used = words_in(steps_.body());
    for (const Port& member : state_)
      if (used.contains(member.name))
        body += fmt::format("{0} *const {1} = state->{1};\n", type_name(member.type.dtype), member.name);
    used.merge(words_in(body));
    body += steps_.body();
    Texts parameters{"workspace"};
    if (!state_.empty()) parameters.emplace_back("state");
    for (const Port& port : joined(inputs_, outputs_)) parameters.push_back(port.name);
    for (const std::string& parameter : parameters)
      if (!used.contains(parameter)) body += fmt::format("(void){};\n", parameter);
    return laid_out(fmt::format("{} {{\n{}return 0;\n}}", signature(), body));
  }

  std::string name_;
  Module module_;
  Prepared prepared_;
  Writer steps_{module_, f32};
  std::vector<Port> inputs_, outputs_, state_;
};

}  // namespace

Files files_for(const Function& function, const Tensors& arguments, std::string_view name,
                std::string_view header_file) {
  FileWriter writer(function, arguments, name);
  return {writer.source(header_file), writer.header()};
}

}  // namespace tenon::c99
