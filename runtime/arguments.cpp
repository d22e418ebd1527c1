#include "runtime/arguments.hpp"

#include <algorithm>

#include "core/array.hpp"
#include "graph/leaves.hpp"

namespace tenon {
namespace {

template <class Kind>
[[noreturn]] void refuse(const Var& input, const Tensor& argument, std::string_view detail = {}) {
  fail<Kind>("the input {} is {}, but its argument is {}{}", describe(input), str(type_of(input)),
             str(Type{argument.dtype(), argument.shape()}), detail);
}

// The name and its value, if `dim` is a multiple of one name plus a number.
std::optional<std::pair<std::string, std::int64_t>> solve(const Dim& dim, std::int64_t extent) {
  const std::set<std::string> names = names_in(dim);
  if (names.size() != 1) return std::nullopt;
  const std::string& name = *names.begin();
  const auto at = [&](std::int64_t value) { return extent_of(substitute(dim, {{name, value}})); };
  if (!is_polynomial(dim) || dim != (at(1) - at(0)) * Dim(name) + at(0)) return std::nullopt;
  return std::pair(name, std::max<std::int64_t>((extent - at(0)) / (at(1) - at(0)), 0));
}

}  // namespace

void require_argument_count(const Vars& inputs, std::size_t count) {
  if (count == inputs.size()) return;
  std::string names;
  for (const Var& input : inputs) names += (names.empty() ? " (" : ", ") + describe(input);
  fail<GraphError>("the function takes {} arguments{}{}, but was given {}", inputs.size(), names,
                   names.empty() ? "" : ")", count);
}

Bindings match_arguments(const Vars& inputs, std::span<const Tensor> arguments) {
  require_argument_count(inputs, arguments.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!Access::array(arguments[i])) fail<Error>("the argument for {} is an empty Tensor", describe(inputs[i]));
    if (arguments[i].dtype() != inputs[i].dtype()) refuse<TypeError>(inputs[i], arguments[i], "; astype converts");
    if (arguments[i].shape().size() != inputs[i].shape().size()) refuse<ShapeError>(inputs[i], arguments[i]);
  }

  Bindings bindings;
  std::map<std::string, std::size_t> source;
  const auto each_extent = [&](const auto& visit) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      for (std::size_t axis = 0; axis < inputs[i].shape().size(); ++axis)
        visit(i, inputs[i].shape()[axis], arguments[i].shape()[axis]);
  };
  // One name may have to be known before another can be found.
  for (std::optional<std::size_t> known; std::exchange(known, bindings.size()) != bindings.size();)
    each_extent([&](std::size_t i, const Dim& dim, std::int64_t extent) {
      if (const auto found = solve(substitute(dim, bindings), extent)) {
        bindings.insert(*found);
        source[found->first] = i;
      }
    });

  each_extent([&](std::size_t i, const Dim& dim, std::int64_t extent) {
    if (extent_of(substitute(dim, bindings)) == extent) return;
    std::string causes;
    for (const std::string& name : names_in(dim))
      causes += fmt::format("; {} is {} in {}", name, bindings[name], describe(inputs[source[name]]));
    refuse<ShapeError>(inputs[i], arguments[i], causes);
  });
  return bindings;
}

Tensor number_for(const Var& input, const Scalar& number) {
  const TrapsOff traps_off;
  if (input.rank() != 0)
    fail<ShapeError>("the input {} is {}, but its argument is a plain number", describe(input), str(type_of(input)));
  Tensor value = Full{number, input.dtype(), {}}.element();
  const double* real = std::get_if<double>(&number);
  const bool kept =
      real != nullptr ? value.item<double>() == *real : std::get<Dim>(number) == value.item<std::int64_t>();
  if (!kept && !is_float(input.dtype()))
    fail<TypeError>("the input {} is {}, which cannot hold {}", describe(input), name_of(input.dtype()),
                    real != nullptr ? fmt::format("{}", *real) : str(std::get<Dim>(number)));
  return value;
}

}  // namespace tenon
