// What a name in a model stands for while it is imported.
#pragma once

#include <fmt/core.h>
#include <tenon/error.hpp>
#include <tenon/var.hpp>

#include <variant>

namespace tenon::onnx {

// ONNX's list of tensors. It exists only during the import, so its length must not depend on data.
struct Sequence {
  Vars items = {};
  Var stacked = {};  // If it is set, the rows of this follow the items. A loop appends so.
  // Inside a loop that carries it, this is the carry's place, and `items` are only those of the present step.
  std::optional<std::size_t> carry = {};
};

// The result of something that was refused. What uses it is skipped, so that the import can go on to find more.
struct Unavailable {
  std::string cause = {};  // If there is one, each node that uses the value is refused for it.
};

// `monostate` is an input that was left out, or an optional that is empty.
using Value = std::variant<std::monostate, Var, Sequence, Unavailable>;
using Values = std::vector<Value>;

inline Values values_of(const Vars& vars) { return {vars.begin(), vars.end()}; }

// Gives up on the node that is being imported. The cause reads on from its name: "its mode is ...".
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> cause, Args&&... args) {
  throw FileError(fmt::format(cause, std::forward<Args>(args)...));
}

}  // namespace tenon::onnx
