// A symmetric matrix that is block-diagonal, held as its eigenvalues and eigenvectors.
//
// Each block acts on some of the parameters, arranged as a matrix V, and has the form
//
//     V  ->  L (values * (L^T V R)) R^T         with L and R orthogonal
//
// The Kronecker product of G and A has the eigenvectors of G as L, those of A as R, and the outer product of their
// eigenvalues as its values. A diagonal has neither L nor R, and a dense matrix only L. So all three are damped,
// inverted and have their determinant taken exactly, by changing the values alone.
#pragma once

#include <tenon/curvature.hpp>

#include "core/function_ref.hpp"
#include "learning/curvature/blocks/layers.hpp"

namespace tenon::curvature {

struct Block {
  std::function<Var(const Vars& vector)> matrix_of;   // [groups, out, in]
  Var values;                                         // The same shape.
  Var left = {}, right = {};                          // Empty for the identity.
  std::optional<std::size_t> weight = {}, bias = {};  // If it is a layer's.

  // L^T x and R^T x, for x of [groups, size, any].
  Var along_left(const Var& x) const, along_right(const Var& x) const;
  // L^T V R
  Var rotated(const Var& matrix) const;
};

// A factor is [groups, size, size], or only its diagonal, [groups, size].
Block kronecker_block(std::function<Var(const Vars&)> matrix_of, const Var& left_factor, const Var& right_factor);
Block diagonal_block(std::size_t parameter, const Var& diagonal);
Block of_layer(Block block, const Layer& layer);

// What the blocks are made from: means over some examples, in f64 on the CPU.
struct Means {
  double examples = 0;
  Tensors tensors = {};

  // (1 - weight) times these plus `weight` times the others.
  Means blended(const Means& others, double weight) const;
};

struct Spectrum {
  Tensors bases;
  Tensors values;  // In f64 on the CPU, and never negative.
};

class BlockDiagonal {
 public:
  // The blocks are graphs of `means`, which are f64 graphs of the inputs.
  BlockDiagonal(const Vars& inputs, const Dim& examples, const Vars& means, std::vector<Block> blocks,
                const Vars& parameters, const CompileOptions& options);

  // A NumericError if any is not finite, unless there are no examples.
  Means means_at(const Tensors& arguments) const;
  Spectrum spectrum_of(const Means& means) const;
  // Frees the workspaces of those two, which cannot be called afterwards.
  void stop_measuring() { measure_ = decompose_ = Function(); }
  // The means over all the ranks' examples. A rank that has none needs no tensors.
  Means pooled(const Means& own, const distributed::Group& ranks) const;

  // The arguments for `placeholders`, with each eigenvalue passed through `change`.
  Tensors arguments_for(const Spectrum& spectrum, FunctionRef<double(double)> change) const;
  Operator as_operator(Tensors arguments) const;

  // For other graphs to use: the blocks in terms of placeholders, and a list of those.
  const std::vector<Block>& blocks() const { return blocks_; }
  const Vars& placeholders() const { return placeholders_; }

 private:
  std::vector<Block> blocks_;
  Types mean_types_;
  Vars placeholders_;
  Tensors like_;
  Function measure_, decompose_, apply_;
};

// The Fisher information by K-FAC.
BlockDiagonal kronecker_factored(const Vars& inputs, const Var& outputs, Likelihood likelihood, const Vars& parameters,
                                 const KfacOptions& options, const CompileOptions& compile_options);

}  // namespace tenon::curvature
