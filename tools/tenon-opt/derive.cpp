#include "derive.hpp"

#include <fmt/format.h>
#include <tenon/autodiff.hpp>
#include <tenon/error.hpp>
#include <tenon/ops.hpp>

#include <algorithm>

namespace tenon::opt {
namespace {

// No line of this tool is the source of what it builds.
constexpr Location nowhere{nullptr, 0};

bool is_float(const Var& value) { return value.dtype() == f32 || value.dtype() == f64; }

bool has_one_element(const Var& value) {
  return std::ranges::all_of(value.shape(), [](const Dim& extent) { return extent == 1; });
}

// Those without a name get their kind and position, as in "output0".
Vars with_names(Vars values, std::string_view kind) {
  for (std::size_t i = 0; i < values.size(); ++i)
    if (values[i].name().empty()) values[i] = values[i].named(fmt::format("{}{}", kind, i));
  return values;
}

Var float_called(const std::string& name, const Vars& values, std::string_view kind) {
  std::vector<std::string> names;
  for (const Var& value : values) {
    if (value.name() == name && is_float(value)) return value;
    if (value.name() == name) throw Error(fmt::format("--derive: the {} \"{}\" is not of floats", kind, name));
    names.push_back('"' + value.name() + '"');
  }
  throw Error(fmt::format("--derive: no {} is called \"{}\"; there are {}", kind, name, fmt::join(names, ", ")));
}

Var derivative(std::string_view kind, const Var& y, const Var& x) {
  const auto slopes_of = [&](const Var& value) { return jacobian({value, nowhere}, x, Disconnected::zero); };
  if (kind == "grad") return reshape({slopes_of(y), nowhere}, x.shape());
  return kind == "jacobian" ? slopes_of(y) : slopes_of(slopes_of(y));
}

}  // namespace

Vars derivatives_of(const Graph& graph, const std::vector<std::string>& requests,
                    const std::vector<std::string>& chosen) {
  const Vars inputs = with_names(graph.inputs, "input"), outputs = with_names(graph.outputs, "output");
  Vars derived, derivatives;
  for (const std::string& name : chosen) derived.push_back(float_called(name, outputs, "output"));
  if (chosen.empty()) std::ranges::copy_if(outputs, std::back_inserter(derived), is_float);

  for (const std::string& request : requests) {
    const std::size_t colon = request.find(':');
    const std::string kind = request.substr(0, colon);
    if (colon == std::string::npos || (kind != "grad" && kind != "jacobian" && kind != "hessian"))
      throw Error(fmt::format("--derive takes grad:X, jacobian:X or hessian:X, not \"{}\"", request));
    const Var x = float_called(request.substr(colon + 1), inputs, "input");
    if (derived.empty()) throw Error("--derive: no output is of floats");
    if (kind == "grad" && std::ranges::none_of(derived, has_one_element))
      throw Error(
          fmt::format("--derive {0}: a gradient needs an output of one element; try jacobian:{1}", request, x.name()));
    for (const Var& y : derived)
      if (kind != "grad" || has_one_element(y))
        derivatives.push_back(derivative(kind, y, x).named(fmt::format("{}_{}_{}", kind, y.name(), x.name())));
  }
  return derivatives;
}

}  // namespace tenon::opt
