// Finds the linear layers of a graph, however they were written.
//
// A layer applies one matrix of parameters to each of many rows of data:
//
//     op                   matrix                  a row's inputs
//     any contraction      [out, in]               the features of one example, or of one step of it
//     a convolution        [out, in * taps]        the patch under one place of the window
//     a lookup in a table  [width, entries]        a one-hot vector
//     a broadcast          [size, 1]               the number 1
//
// So the matrix's gradient is the sum over rows of  (the gradient of the row's outputs) (its inputs)^T. A bias that is
// added to the product is one more column of the matrix, whose input is 1. Groups give a stack of such matrices.
#pragma once

#include <functional>

#include "graph/node.hpp"

namespace tenon::curvature {

using Arrangement = std::function<Var(const Var&)>;

// One op that reads a layer's weight.
struct Use {
  Var output;
  Var inputs;           // [groups, in, rows]
  Arrangement rows_of;  // From a gradient of the output to [groups, out, rows].
  // The output's axes that make up groups and out, in order and without extents of 1. Nothing if no bias can join.
  std::optional<std::vector<int>> feature_axes = {};
  bool is_lookup = false;      // Its inputs are one-hot.
  bool is_transposed = false;  // It applies the transpose of the layer's matrix, as a tied decoder does.
};

// Two arrays of [groups, size, rows] whose product is a use's share of the gradient of its layer's matrix.
struct Sides {
  Var left, right;
};

struct Layer {
  std::size_t weight;  // Its position among the parameters.
  Arrangement weight_matrix;
  std::vector<Use> uses;
  std::optional<std::size_t> bias = {};
  Arrangement bias_column = {};

  // The layer's part of a vector that is shaped like the parameters, as [groups, out, in].
  Var matrix_of(const Vars& vector) const;
  // Whether its gradient is one outer product.
  bool has_one_row() const { return uses.size() == 1 && uses[0].inputs.dim(2) == 1; }
};

// The examples lie on axis 0 of the outputs. A parameter is in no layer if any op that reads it is not listed above.
std::vector<Layer> layers_in(const Var& outputs, const Vars& parameters);
// The positions of the parameters that are in none of these.
std::vector<std::size_t> parameters_outside(const std::vector<Layer>& layers, std::size_t parameters);

// One backward pass from `seed`.
struct Backward {
  Backward(const Var& outputs, const Var& seed, const Vars& parameters, const std::vector<Layer>& layers);

  Vars gradients;                         // For each parameter.
  std::vector<std::vector<Sides>> sides;  // For each use of each layer.
};

}  // namespace tenon::curvature
