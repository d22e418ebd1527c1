// What a body's results should be, and how far rounding could take each element from that.
#pragma once

#include "graph/op.hpp"

namespace tenon {

// With the built-in stabilising rules applied.
Body stabilised(const Body& body);

class Oracle {
 public:
  // Each blur is one more run on the reference code, and makes a false alarm rarer.
  Oracle(const Body& body, const Tensors& arguments, int most_blurs);

  struct Error {
    double severity = 0;  // Over what is allowed.
    std::size_t result = 0, position = 0;
    double found = 0, expected = 0, allowed = 0;
  };
  // The worst error of the first result that has one above the threshold.
  std::optional<Error> judge(const Tensors& results, double threshold);
  bool overflows() const { return bodies_.size() > 1; }

 private:
  struct Element {
    double truth, stable_truth;
    double spread = 0;  // How far the finite witnesses fell from the nearer of the two.
    bool saw_finite = false, saw_nan = false, saw_infinity = false;
  };
  struct Expected {
    std::vector<Element> elements;
    double typical = 0;
  };

  void witness(const Tensors& results);
  Error worst_in(const Tensors& results, double threshold) const;

  std::vector<Body> bodies_;  // As written; and stabilised, if that overflows.
  Tensors arguments_;
  std::vector<Expected> expected_;
  int blurs_left_;
};

}  // namespace tenon
