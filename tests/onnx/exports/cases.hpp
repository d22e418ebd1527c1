// Functions to save as ONNX, with calls on which a reader must agree with Tenon.
#pragma once

#include <tenon/tenon.hpp>

namespace tenon::testing {

// In epsilons of the result's dtype. NaNs, infinities and integers must be the same.
struct Tolerance {
  double of_element = 0;
  double of_largest = 0;  // Times 1 plus the largest finite element of the result.
};
// For sums whose order differs, and all that is computed from them.
inline constexpr Tolerance usual_tolerance{.of_largest = 256};

struct ExportCase {
  std::string name;
  Function function;
  std::vector<Tensors> calls;  // If one throws in Tenon, it must fail in the reader too.
  Tolerance tolerance = usual_tolerance;
};
using TakeCase = std::function<void(const ExportCase&)>;

void scalar_cases(const TakeCase& take);
void corner_cases(const TakeCase& take);
void model_cases(const TakeCase& take);
void random_cases(const TakeCase& take);
void conformance_cases(const TakeCase& take);

}  // namespace tenon::testing
