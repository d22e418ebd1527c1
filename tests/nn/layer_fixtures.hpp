// What PyTorch gave in layer_fixtures.py.
#pragma once

#include "support/check.hpp"

namespace tenon::testing {

inline const NamedTensors& layer_fixtures() {
  static const NamedTensors all = load_named(std::filesystem::path(TENON_SOURCE_DIR) / "tests/nn/fixtures/layers.npz");
  return all;
}

inline Var fed_fixture(const std::string& name) { return fed(layer_fixtures().at(name)); }

// Holds a function's result and gradient against those of the case with this name.
inline void expect_as_in_pytorch(const std::string& name, const Var& x, const nn::Layer& function) {
  SCOPED_TRACE(name);
  const Var y = function(x);
  const Tensors found = values_of({y, grad(sum(sin(y)), x)});
  expect_close(found[0], layer_fixtures().at(name), 1e-12);
  expect_close(found[1], layer_fixtures().at(name + ".grad"), 1e-12);
}

}  // namespace tenon::testing
