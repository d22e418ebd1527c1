// Attention to keys that are stored in pages, of which only the filled ones are visited.
//
// No shape may depend on how many keys are stored, or each length would need a plan. But a loop may take its number of
// steps from data. So the keys lie in pages, a loop takes one page at a step, and the softmax is built up as it goes.
// With 300 keys stored and one more given:
//
//     new key      page 0       page 1         page 2         page 3 ...
//     300          0 ... 127    128 ... 255    256 ... 299    not visited
//     the start    step 0       step 1         step 2
//
// The new keys are read as they are given. So a first prompt takes no step, and the write to the pages can come last.
#pragma once

#include "ops/composites/attention.hpp"

namespace tenon::nn {

class Paging {
 public:
  explicit Paging(std::int64_t capacity);

  // Of the pages for rows of [..., length, width]: [pages, ..., page length, width].
  Shape shape_for(const Var& rows) const;
  // The pages, with the rows at these positions.
  Var written(const Var& pages, const Var& positions, const Var& rows) const;

  struct Stored {
    Var keys, values;  // In pages.
    Var length;
  };
  // The new keys and values are at `positions`. The masks have an entry for each position up to the capacity.
  Var attended(const Var& query, const Stored& stored, const Var& key, const Var& value, const Var& positions,
               const AttentionMasks& masks) const;

 private:
  Var by_page(const Var& mask) const;

  std::int64_t capacity_, pages_, page_length_;
};

}  // namespace tenon::nn
