// The names that one walk over a model has shown to equal something else.
//
// The graph of such a walk is thrown away, since its inputs have the old names. The walk still goes on, with stand-ins
// of the new shapes, to find the other names too. So a model with a hundred caches takes two walks, not a hundred.
#pragma once

#include "formats/onnx/import/agreement.hpp"
#include "formats/onnx/import/values.hpp"

namespace tenon::onnx {

class ResolvedNames {
 public:
  // False if it says nothing new.
  bool add(const NameResolved& found);
  // Turns a = b, b = c into a = c, b = c, so that no later lookup follows a long chain.
  void shorten_chains();
  bool empty() const { return meanings_.empty(); }

  // These leave none of the resolved names.
  Dim applied_to(Dim dim) const;
  Shape applied_to(Shape shape) const;
  Value stand_in_for(const Value& value) const;

 private:
  // A meaning may hold names that were resolved after it, but none from before, so there is no cycle.
  Meanings meanings_;
  std::vector<std::string> newest_last_;
};

}  // namespace tenon::onnx
