// An update rule as a function of the loss's value and gradients, which can then come from elsewhere.
//
// A rule takes a loss and calls `grad` itself. So it is given a stand-in, whose derivative along each weight is a
// marked value. The marks that its updates use tell which gradients it wants.
#pragma once

#include "learning/trainer/step.hpp"

namespace tenon::train {

class TracedRule {
 public:
  // A GraphError if the rule needs more of the objective than that.
  TracedRule(const Forward& forward, Learn learn);

  // Those whose gradients it uses.
  const Vars& weights() const { return weights_; }
  Updates applied_to(const Var& loss, const Vars& gradients) const;

 private:
  Vars weights_;
  Var loss_;
  Vars gradients_;
  Vars targets_, next_values_;
};

}  // namespace tenon::train
