// Evaluating the first values of a store's variables.
//
// Compiling an initialiser takes far longer than running it, and a large model uses the same few again and again. Those
// differ only in the numbers of their draws, so each is compiled once, with the numbers as inputs:
//
//     2 * uniform(draw 7, [8, 8]) - 1      f(7),  where f(n) = 2 * uniform(draw n, [8, 8]) - 1
//     2 * uniform(draw 9, [8, 8]) - 1      f(9)
#pragma once

#include <tenon/function.hpp>

#include <map>

namespace tenon::nn {

class FirstValues {
 public:
  // The bits that `eval` would give, with the same effect on generators.
  Tensor of(const Var& initial);

 private:
  // A graph's text, and what the text leaves open: which generators it draws from.
  using Formula = std::pair<std::string, std::vector<const void*>>;
  std::map<Formula, Function> compiled_;
};

}  // namespace tenon::nn
