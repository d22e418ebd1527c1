// The list of all primitives and composites, for whatever must cover each of them.
#pragma once

#include "graph/op.hpp"

namespace tenon {

struct CatalogEntry {
  OpPtr prototype;      // Only its kind and its name mean anything.
  bool differentiated;  // If not, it has no R-op and no batching rule: see NeverDifferentiated.
};

// One entry for each name that a primitive can have. The user's own all go by "primitive".
std::vector<CatalogEntry> primitive_catalog();

}  // namespace tenon
