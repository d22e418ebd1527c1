#include "ops/primitives/grouped.hpp"

#include "core/array.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon {

void GroupedMatMul::reference(const Tensors& x, const Tensor& y) const {
  const Extents matrices{x[2].size(), x[0].shape()[2], x[1].shape()[2]};
  const Tensor each = allocate_tensor(matrices, y.dtype());
  if (scatters) {
    Contract{{0, 1, 2}, {0, 1, 3}, {0, 2, 3}}.reference({x[0], x[1]}, each);
    Scatter{true}.reference({Tensor::zeros(y.shape(), y.dtype()), each, x[2]}, y);
  } else {
    Gather::reference({x[1], x[2]}, each);
    MatMul::reference({x[0], each}, y);
  }
}

void GroupedMatMul::check(const Form& form) const {
  form.operands(3);
  form.floats();
  const Vars& x = form.x;
  form.require(x[0].rank() == 3 && x[1].rank() == 3 && x[1].dtype() == x[0].dtype() &&
                   type_of(x[2]) == Type{i64, {x[0].dim(0)}} &&
                   part_of(x[1].shape(), 0, 2) == (scatters ? part_of(x[0].shape(), 0, 2) : Shape{groups, x[0].dim(2)}),
               "two stacks of matrices that fit, and an index for each row");
}

double GroupedMatMul::flops(const Node& node) {
  return 2 * element_count(node.operands[0].shape()) * element_count({node.operands[1].dim(2)});
}

}  // namespace tenon
