// The first values of a store's parameters, which are drawn only if they are read before they are overwritten.
//
// A draw depends on its generator's state, and moves that on. So the state is noted and moved on at once, and the
// value is the same whenever it is worked out.
//
// Compiling an initialiser takes far longer than running it, and a large model uses the same few again and again. Those
// differ only in that state and the numbers of their draws, so each is compiled once, with both as inputs:
//
//     2 * uniform(draw 7, [8, 8]) - 1      f(state, 7),  where f(s, n) = 2 * uniform(s, draw n, [8, 8]) - 1
//     2 * uniform(draw 9, [8, 8]) - 1      f(state', 9)
#pragma once

#include <tenon/function.hpp>

#include <map>

namespace tenon::nn {

class FirstValues {
 public:
  // A shared variable with the bits that `eval` would give now, and the same effect on generators.
  Var variable_from(const Var& initial, const std::string& name, bool may_wait);

 private:
  class Formula;
  std::function<Tensor()> recipe_for(const Var& value);

  std::map<std::string, std::shared_ptr<Formula>> by_text_;
};

}  // namespace tenon::nn
