// A compiled graph of fed inputs, with ways to look at its plan.
#pragma once

#include <algorithm>

#include "support/check.hpp"

namespace tenon::testing {

struct Planned {
  // The inputs of `also_fed` come first, so that the texts of two graphs can be compared.
  explicit Planned(const Vars& outputs, const CompileOptions& options = {}, Vars also_fed = {}) {
    also_fed.insert(also_fed.end(), outputs.begin(), outputs.end());
    for (const Update& update : options.updates) also_fed.push_back(update.value);
    const Feed feed = feed_for(also_fed);
    function = compile(feed.inputs, outputs, options);
    arguments = feed.arguments;
  }

  Tensors run() const { return function(arguments); }
  std::string text() const { return function.text(arguments); }
  std::int64_t kernels() const { return function.kernel_count(arguments); }
  std::int64_t bytes() const { return function.workspace_bytes(arguments); }
  bool fires(const std::string& rule) const {
    return std::ranges::count(function.trace(arguments), rule, &Firing::rule) > 0;
  }

  // How many nodes of this op the plan has, in bodies too.
  int count(const std::string& op) const {
    const std::string plan = text(), call = "= " + op + "(";
    int found = 0;
    for (std::size_t at = plan.find(call); at != std::string::npos; at = plan.find(call, at + 1)) ++found;
    return found;
  }

  Function function;
  Tensors arguments;
};

}  // namespace tenon::testing
