// A model that was written for a batch, as one for a single example.
//
// Each output's own gradient takes a backward pass over its whole batch, so a batch's Jacobian costs its size squared.
// Where the batch's extent is a name, the graph is rebuilt with 1 in its place, and run in a lane for each example.
// Otherwise the whole batch counts as one example, with many outputs.
#pragma once

#include <tenon/function.hpp>

#include "graph/node.hpp"

namespace tenon::curvature {

class Examples {
 public:
  Examples(const Vars& inputs, const Var& outputs, const Vars& parameters, bool interact,
           const CompileOptions& options);

  // Those of one example.
  const Var& outputs() const { return one_[0]; }
  Vars parameters() const { return {one_.begin() + 1, one_.end()}; }
  // From graphs of one example to graphs of the inputs, with a leading axis of examples.
  Vars for_each(const Vars& of_one) const;

  // The shape of a batch's outputs. It checks the arguments.
  Extents shape_for(const Tensors& arguments) const;
  struct Part {
    Tensors arguments;
    std::int64_t first, last;  // Its rows of the outputs.
  };
  // A batch in parts of at most so many examples, if it can be cut. An Error if its examples are seen to interact.
  std::vector<Part> parts_of(const Tensors& arguments, std::int64_t most) const;

 private:
  Vars inputs_;
  Shape shape_;
  std::vector<std::size_t> batched_;  // The inputs with a row for each example. None if the batch is one example.
  Vars rows_;                         // A placeholder for each of those.
  Vars one_;                          // The outputs, and then the parameters.
  Function differs_;                  // Whether lanes give other outputs than the batch.
};

}  // namespace tenon::curvature
