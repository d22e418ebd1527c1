// An extent taken apart, for exporters that must spell its arithmetic in another language.
#pragma once

#include <tenon/dim.hpp>

namespace tenon {

struct DimFactor {
  enum class Kind : std::uint8_t {
    name,           // `operand` is that name alone.
    positive_part,  // max(operand, 0)
    quotient,       // floor(operand / divisor)
  };
  Kind kind;
  Dim operand, divisor;
};

struct DimTerm {
  std::int64_t coefficient;
  std::vector<DimFactor> factors;
};

// The products that add up to an extent which holds no sizes. A constant term comes last.
std::vector<DimTerm> terms_in(const Dim& dim);

}  // namespace tenon
