#pragma once

#include "graph/emit.hpp"

namespace tenon {

// A product in which each row has the matrix that its index names, without those matrices being gathered.
//
//   forward    x [rows, m, k], w [groups, k, n], index [rows]    y[r] = x[r] w[index[r]]
//   scatters   x [rows, m, k], y [rows, m, n],   index [rows]    w[g] = the sum of x[r]^T y[r] where index[r] = g
struct GroupedMatMul {
  static constexpr bool differentiated = false;
  bool scatters;
  Dim groups;

  static std::string_view name() { return "grouped_matmul"; }
  Fields fields() { return {{"scatters", &scatters}, {"groups", &groups}}; }
  Type infer(const Vars& x) const {
    return {x[0].dtype(), {scatters ? groups : x[0].dim(0), x[0].dim(scatters ? 2 : 1), x[1].dim(2)}};
  }
  void reference(const Tensors& x, const Tensor& y) const;
  void check(const Form& form) const;
  static double flops(const Node& node);
};

}  // namespace tenon
