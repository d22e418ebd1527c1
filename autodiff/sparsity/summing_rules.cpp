// The rules of ops that add elements up: sums, running sums, solves and products.
#include "autodiff/sparsity/positions.hpp"
#include "autodiff/sparsity/rules.hpp"
#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::sparsity {
namespace {

// y[i] = factors[i] y[i - 1] + terms[i], along one axis.
class RunningSum {
 public:
  RunningSum(const Shape& shape, int axis, bool reverse, bool exclusive = false)
      : count_(sketched_count(shape)), exclusive_(exclusive) {
    const Extents extents = sketched_extents(shape), strides = dense_strides(extents);
    const std::int64_t length = at(extents, axis), stride = at(strides, axis);
    starts_ = positions_of(with_item(extents, axis, 1), strides);
    line_ = reverse ? positions_of({length}, {-stride}, (length - 1) * stride) : positions_of({length}, {stride});
  }

  Sketch operator()(const Sketch& factors, const Sketch& terms, Sets& sets) const {
    const Sketch::Reader factor = factors.read(sets), term = terms.read(sets);
    std::vector<SetId> y = filled(count_, zero);
    for (const std::size_t start : starts_) {
      SetId total = zero;
      for (const std::size_t step : line_) {
        const std::size_t i = start + step;
        const SetId before = std::exchange(total, sets.either(sets.product(factor[i], total), term[i]));
        y[i] = exclusive_ ? before : total;
      }
    }
    return Sketch(std::move(y));
  }

 private:
  std::size_t count_;
  bool exclusive_;
  Positions starts_, line_;
};

// An array of a contraction as a stack of matrices. An element's position is the sum of one from each list.
struct Stack {
  Stack(const Shape& shape, const Labels& labels, const Labels& of_matrices, const Labels& of_rows,
        const Labels& of_columns) {
    const Extents extents = sketched_extents(shape), strides = dense_strides(extents);
    const auto along = [&](const Labels& group) {
      AxisList axes;
      for (const int label : group) axes.push_back(position_in(labels, label));
      return positions_of(picked(extents, axes), picked(strides, axes));
    };
    matrices = along(of_matrices);
    rows = along(of_rows);
    columns = along(of_columns);
  }

  Stack transposed() const {
    Stack other = *this;
    std::swap(other.rows, other.columns);
    return other;
  }

  Positions matrices, rows, columns;
};

// A matrix product whose left factor does not vary. Rows of it that have no zeros all give the same sums, so a dense
// factor costs no more than the other factor and the result.
struct Product {
  Stack left, right, result;

  Sketch operator()(const Sketch& factor, const Sketch& other, Sets& sets) const {
    const Sketch::Reader factors = factor.read(sets), terms = other.read(sets);
    std::vector<SetId> y = filled(result.matrices.size() * result.rows.size() * result.columns.size(), zero);
    const auto sums_of = [&](const Positions& rows, std::size_t matrix) {
      std::vector<SetId> sums(right.columns.size(), zero);
      for (std::size_t j = 0; j < sums.size(); ++j)
        for (auto row = rows.begin(); row != rows.end() && (other.varies() || sums[j] == zero); ++row)
          sums[j] = sets.either(sums[j], terms[right.matrices[matrix] + *row + right.columns[j]]);
      return sums;
    };
    Positions reached;
    for (std::size_t matrix = 0; matrix < result.matrices.size(); ++matrix) {
      const std::vector<SetId> of_all_rows = sums_of(right.rows, matrix);
      for (std::size_t i = 0; i < left.rows.size(); ++i) {
        reached.clear();
        for (std::size_t k = 0; !factor.is_everywhere(fixed) && k < left.columns.size(); ++k)
          if (factors[left.matrices[matrix] + left.rows[i] + left.columns[k]] != zero) reached.push_back(right.rows[k]);
        const bool is_dense = factor.is_everywhere(fixed) || reached.size() == right.rows.size();
        const std::vector<SetId> sums = is_dense ? of_all_rows : sums_of(reached, matrix);
        for (std::size_t j = 0; j < sums.size(); ++j)
          y[result.matrices[matrix] + result.rows[i] + result.columns[j]] = sums[j];
      }
    }
    return Sketch(std::move(y));
  }
};

// The positions in the image, the filter and the response of the elements that one product ties together.
using Tie = std::array<std::size_t, 3>;

// The ties along one of the two axes of the plane.
std::vector<Tie> ties_along(std::size_t axis, const Sliding& sliding, const std::vector<Extents>& extents) {
  std::vector<Tie> ties;
  for (std::int64_t place = 0; place < extents[2][2 + axis]; ++place)
    for (std::int64_t tap = 0; tap < extents[1][2 + axis]; ++tap) {
      const std::int64_t pixel = place * sliding.stride[axis] + tap * sliding.dilation[axis] - sliding.padding[axis];
      const auto position = [&](std::size_t array, std::int64_t index) {
        return static_cast<std::size_t>(index * (axis == 0 ? extents[array][3] : 1));
      };
      if (pixel >= 0 && pixel < extents[0][2 + axis])
        ties.push_back({position(0, pixel), position(1, tap), position(2, place)});
    }
  return ties;
}

// The ties between the starts of planes.
std::vector<Tie> ties_of_planes(std::int64_t groups, const std::vector<Extents>& extents) {
  const Extents& filter = extents[1];
  const auto start = [&](std::size_t array, std::int64_t first, std::int64_t second) {
    const Extents& shape = extents[array];
    return static_cast<std::size_t>((first * shape[1] + second) * shape[2] * shape[3]);
  };
  std::vector<Tie> ties;
  for_each_index({extents[0][0], filter[0], filter[1]}, [&](const Extents& index) {
    const std::int64_t example = index[0], out = index[1], in = index[2];
    const std::int64_t channel = out / (filter[0] / groups) * filter[1] + in;
    ties.push_back({start(0, example, channel), start(1, out, in), start(2, example, out)});
  });
  return ties;
}

}  // namespace

SketchRule reduce_rule(const Node& node, Sets& sets) {
  const Reduce& op = *node.op->as<Reduce>();
  if (op.combine != Combine::sum) return {};
  const Merging merging(node.operands[0].shape(), op.axes);
  return [positions = merging.positions(), count = merging.count, &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = added_into(x[0], positions, count, sets);
  };
}

SketchRule cumulative_rule(const Node& node, Sets& sets) {
  const Cumulative& op = *node.op->as<Cumulative>();
  const Shape& shape = node.types[0].shape;
  if (op.combine != Combine::sum || !at(shape, op.axis).known()) return {};
  return [running = RunningSum(shape, op.axis, op.reverse, op.exclusive), &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = running(Sketch(fixed), x[0], sets);
  };
}

SketchRule recurrence_rule(const Node& node, Sets& sets) {
  const Recurrence& op = *node.op->as<Recurrence>();
  const Shape& shape = node.types[0].shape;
  if (!at(shape, op.axis).known()) return {};
  return [running = RunningSum(shape, op.axis, op.reverse), &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = running(x[0], x[1], sets);
  };
}

// Each column of the right side stands alone. Substitution runs down it, or up; a whole matrix takes both.
SketchRule solve_rule(const Node& node, Sets& sets) {
  const Solve::Part part = node.op->as<Solve>()->part;
  const Shape& shape = node.types[0].shape;
  const int rows = static_cast<int>(shape.size()) - 2;
  std::vector<RunningSum> passes;
  if (part != Solve::Part::upper) passes.emplace_back(shape, rows, false);
  if (part != Solve::Part::lower) passes.emplace_back(shape, rows, true);
  return [passes, otherwise = mixing_rule(node, sets), &sets](Sketches& x, std::span<Sketch> y) {
    if (x[0].varies()) return otherwise(x, y);
    y[0] = std::move(x[1]);
    for (const RunningSum& pass : passes) y[0] = pass(Sketch(fixed), y[0], sets);
  };
}

// Each column of the right side stands alone here too. Under vmap, a shared matrix has a column for each lane.
SketchRule least_squares_rule(const Node& node, Sets& sets) {
  const AxisList rows{node.operands[1].rank() - 2};
  return [of_sides = Merging(node.operands[1].shape(), rows), of_result = Merging(node.types[0].shape, rows),
          otherwise = mixing_rule(node, sets), &sets](Sketches& x, std::span<Sketch> y) {
    if (x[0].varies()) return otherwise(x, y);
    y[0] = picked_from(added_into(x[1], of_sides.positions(), of_sides.count, sets), of_result.positions(), sets);
  };
}

SketchRule contract_rule(const Node& node, Sets& sets) {
  const Contract& op = *node.op->as<Contract>();
  Labels batch, rows, summed, columns;
  for (const int label : op.left)
    (!contains(op.right, label) ? rows : contains(op.result, label) ? batch : summed).push_back(label);
  for (const int label : op.right)
    if (!contains(op.left, label)) columns.push_back(label);
  const Stack left(node.operands[0].shape(), op.left, batch, rows, summed);
  const Stack right(node.operands[1].shape(), op.right, batch, summed, columns);
  const Stack result(node.types[0].shape, op.result, batch, rows, columns);
  const Product by_left{left, right, result}, by_right{right.transposed(), left.transposed(), result.transposed()};
  return [by_left, by_right, otherwise = mixing_rule(node, sets), &sets](Sketches& x, std::span<Sketch> y) {
    if (x[0].varies() && x[1].varies()) return otherwise(x, y);
    y[0] = x[0].varies() ? by_right(x[1], x[0], sets) : by_left(x[0], x[1], sets);
  };
}

SketchRule convolve_rule(const Node& node, Sets& sets) {
  const Convolve& op = *node.op->as<Convolve>();
  const std::vector<Shape> shapes =
      op.all_three(std::vector{node.operands[0].shape(), node.operands[1].shape()}, node.types[0].shape);
  if (!is_known(part_of(shapes[0], 1)) || !is_known(shapes[1]) || !op.groups.known()) return {};
  const std::vector<Extents> extents{sketched_extents(shapes[0]), extents_of(shapes[1]), sketched_extents(shapes[2])};
  const auto computed = static_cast<std::size_t>(op.result);
  const std::size_t first = computed == 0 ? 1 : 0, second = computed == 2 ? 1 : 2;  // The operands' places in a tie.

  return [=, planes = ties_of_planes(extent_of(op.groups), extents), rows = ties_along(0, op.sliding, extents),
          columns = ties_along(1, op.sliding, extents), &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = Sketch(fixed);
    if (!x[0].varies() && !x[1].varies()) return;
    const Sketch::Reader a = x[0].read(sets), b = x[1].read(sets);
    std::vector<SetId> sums = filled(sketched_count(shapes[computed]), zero);
    for (const Tie& plane : planes)
      for (const Tie& row : rows)
        for (const Tie& column : columns) {
          const auto in = [&](std::size_t array) { return plane[array] + row[array] + column[array]; };
          sums[in(computed)] = sets.either(sums[in(computed)], sets.product(a[in(first)], b[in(second)]));
        }
    y[0] = Sketch(std::move(sums));
  };
}

}  // namespace tenon::sparsity
