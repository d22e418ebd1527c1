// Chooses the few products that a sparse matrix's entries can be read from.
//
// Columns that share no row can take one colour. The product with the sum of their unit vectors holds all their
// entries, each alone in its row. A tridiagonal matrix of any size takes three:
//
//     colours   0 1 2 0         products
//               a b . .         a b .
//               c d e .         c d e
//               . f g h         h f g
//               . . i j         j . i
//
// One dense row would give every column a colour of its own. So each entry is first given a side. In a Jacobian, those
// of a dense row are read from products on the left, which colour rows. In a Hessian, an entry is read from the denser
// of its column and its mirror image's, which is a star colouring. Only entries that are read need be alone.
#pragma once

#include <tenon/sparsity.hpp>

#include <limits>

#include "autodiff/sparsity/pattern.hpp"

namespace tenon::sparsity {

// Of a column that nothing is read from, which is in no product.
inline constexpr Index no_colour = std::numeric_limits<Index>::max();

struct Colouring {
  std::vector<Index> colours;
  std::size_t count = 0;
};

struct Compression {
  Colouring of_columns, of_rows;
  // Where each entry lies, when the product for each colour of columns is followed by that for each colour of rows.
  std::vector<std::int64_t> positions;
};

Compression compressed(const Pattern& pattern, SparseMode mode);
// `wanted` is all or part of the pattern.
Compression compressed_by_symmetry(const Pattern& pattern, const Pattern& wanted);

}  // namespace tenon::sparsity
