#include "optim/well_formed.hpp"

#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/custom.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// Small enough that sums of products of two cannot overflow.
constexpr std::int64_t largest_step = std::int64_t{1} << 31;

bool are_distinct(AxisList list) {
  std::ranges::sort(list);
  return std::ranges::adjacent_find(list) == list.end();
}

bool all_within(const auto& list, std::int64_t least, std::int64_t beyond) {
  return std::ranges::all_of(list, [&](std::int64_t item) { return item >= least && item < beyond; });
}

class Checks {
 public:
  Checks(const Op& op, const Vars& operands) : op_(op), x_(operands) {}

  void run() const {
    if (op_.traits().is_users) return;
    const bool is_known =
        any_of<Input, Shared, Constant, Full, Iota, Apply, Where, Cast, Broadcast, Reshape, Transpose, Window, Embed,
               Concatenate, StopGradient, Copy, CheckIndex, Gather, Scatter, Reduce, ArgReduce, Softmax, Cumulative,
               Recurrence, ArgSort, Contract, MatMul, GroupedMatMul, Convolve, WindowArgmax, Solve, Cholesky, LogAbsDet,
               Eigh, Resolvent, Norm, Gate, Vanishing, Loop, Branch, CustomRop, Fused, FusedRows>();
    require(is_known, "a check of its form");
  }

 private:
  template <class... T>
  bool any_of() const {
    return ((op_.as<T>() != nullptr && (check(*op_.as<T>()), true)) || ...);
  }

  void require(bool holds, std::string_view what) const {
    if (!holds) fail<GraphError>("{} needs {}", op_.name(), what);
  }
  void operands(std::size_t count) const {
    require(x_.size() == count, fmt::format("{} operands, not {}", count, x_.size()));
  }
  void at_least(std::size_t count) const { require(x_.size() >= count, fmt::format("at least {} operands", count)); }
  void one_dtype() const {
    require(std::ranges::count(x_, x_[0].dtype(), &Var::dtype) == std::ssize(x_), "operands of one dtype");
  }
  void floats() const { require(is_float(x_[0].dtype()), "floats"); }
  void along(int axis, std::size_t count = 1) const {
    operands(count);
    require(axis >= 0 && axis < x_[0].rank(), "an axis that its operand has");
  }
  void totals(Combine combine) const {
    if (combine == Combine::logaddexp) floats();
    require(combine == Combine::max || combine == Combine::min || is_float(x_[0].dtype()) || x_[0].dtype() == i64,
            "floats or i64");
  }
  void region(const Region& part, std::size_t rank) const {
    require(part.starts.size() == rank && part.lengths.size() == rank && part.steps.size() == rank &&
                std::ranges::count(part.steps, 0) == 0,
            "a start, a length and a step other than 0 for each axis");
  }
  void pairs(const Extents& pair, std::int64_t least) const {
    require(pair.size() == 2 && all_within(pair, least, largest_step),
            "pairs of sizes below 2^31, of which only padding may be 0");
  }
  void squares(std::size_t count) const {
    operands(count);
    floats();
    require(x_[0].rank() >= 2 && x_[0].dim(-1) == x_[0].dim(-2), "square matrices");
  }
  void takes(const Body& body) const {
    require(types_of(body.parameters) == types_of(x_), "a body that takes its operands");
  }

  template <class T>
  void check(const T&) const {
    const bool is_leaf = std::same_as<T, Input> || std::same_as<T, Shared> || std::same_as<T, Constant> ||
                         std::same_as<T, Full> || std::same_as<T, Iota>;
    operands(is_leaf ? 0 : 1);
  }
  void check(const Apply& op) const { operands(info_of(op.fn).arity); }
  void check(const Where&) const { operands(3); }

  void check(const Transpose& op) const {
    operands(1);
    require(std::ranges::is_permutation(op.order, axis_range(0, x_[0].rank())), "an order with each axis once");
  }
  void check(const Window& op) const {
    operands(1);
    region(op.region, x_[0].shape().size());
  }
  void check(const Embed& op) const {
    operands(1);
    region(op.region, op.shape.size());
  }
  void check(const Concatenate& op) const {
    at_least(1);
    along(op.axis, x_.size());
    one_dtype();
  }

  void check(const CheckIndex& op) const {
    operands(1);
    require(x_[0].dtype() == i64 && !is_negated(op.extent), "positions in i64, and an extent");
  }
  void positions_from(std::size_t first) const {
    at_least(first + 1);
    require(x_.size() - first <= x_[0].shape().size(), "an axis for each list of positions");
  }
  void check(const Gather&) const { positions_from(1); }
  void check(const Scatter&) const { positions_from(2); }

  void check(const Gate&) const {
    operands(1);
    require(x_[0].dtype() == boolean, "booleans");
  }
  void check(const Norm& op) const {
    check(Reduce{Combine::sum, op.axes});
    floats();
  }
  void check(const Reduce& op) const {
    operands(1);
    // einsum sums integers without widening them.
    if (op.combine != Combine::sum || x_[0].dtype() == boolean) totals(op.combine);
    require(!op.axes.empty() && std::ranges::is_sorted(op.axes) && are_distinct(op.axes) &&
                all_within(op.axes, 0, x_[0].rank()),
            "ascending axes that its operand has");
  }
  void check(const ArgReduce& op) const { along(op.axis); }
  void check(const ArgSort& op) const { along(op.axis); }
  void check(const Softmax& op) const {
    along(op.axis);
    floats();
  }
  void check(const Cumulative& op) const {
    along(op.axis);
    totals(op.combine);
    require(!op.exclusive || op.combine == Combine::sum || op.combine == Combine::prod, "to be inclusive");
  }
  void check(const Recurrence& op) const {
    along(op.axis, 2);
    floats();
    require(type_of(x_[0]) == type_of(x_[1]), "operands of one type");
  }

  void check(const Contract& op) const {
    operands(2);
    one_dtype();
    const Labels all = joined(joined(op.left, op.right), op.result);
    require(std::ssize(op.left) == x_[0].rank() && std::ssize(op.right) == x_[1].rank() &&
                op.result.size() <= all.size() / 2 && all_within(all, 0, std::ssize(op.left) + std::ssize(op.right)) &&
                are_distinct(op.left) && are_distinct(op.right) && are_distinct(op.result) &&
                std::ranges::all_of(all, [&](int label) { return std::ranges::count(all, label) > 1; }),
            "a label for each axis, and each label in two or three of its lists");
  }
  void check(const MatMul&) const {
    at_least(2);
    one_dtype();
    const int rank = x_[0].rank();
    require(x_.size() % 2 == 0 && rank >= 2 && std::ranges::count(x_, rank, &Var::rank) == std::ssize(x_),
            "pairs of matrices");
    for (std::size_t i = 2; i < x_.size(); i += 2)
      require(MatMul::infer(part_of(x_, i, 2)) == MatMul::infer(x_), "products of one shape");
  }
  void check(const GroupedMatMul& op) const {
    operands(3);
    floats();
    require(x_[0].rank() == 3 && x_[1].rank() == 3 && x_[1].dtype() == x_[0].dtype() &&
                type_of(x_[2]) == Type{i64, {x_[0].dim(0)}} &&
                part_of(x_[1].shape(), 0, 2) ==
                    (op.scatters ? part_of(x_[0].shape(), 0, 2) : Shape{op.groups, x_[0].dim(2)}),
            "two stacks of matrices that fit, and an index for each row");
  }

  void check(const Convolve& op) const {
    operands(2);
    floats();
    one_dtype();
    require(x_[0].rank() == 4 && x_[1].rank() == 4 && !is_negated(op.groups) &&
                (op.plane.size() == 2 || op.result == ConvResult::response),
            "operands of rank 4, groups and a plane");
    pairs(op.sliding.stride, 1);
    pairs(op.sliding.padding, 0);
    pairs(op.sliding.dilation, 1);
  }
  void check(const WindowArgmax& op) const {
    operands(1);
    pairs(op.taps, 1);
    pairs(op.sliding.stride, 1);
    pairs(op.sliding.padding, 0);
    require(x_[0].rank() >= 2 && x_[0].dtype() != i64 && op.sliding.padding[0] <= op.taps[0] / 2 &&
                op.sliding.padding[1] <= op.taps[1] / 2,
            "planes that are not i64, and padding of at most half a window");
  }

  void check(const Solve&) const {
    squares(2);
    one_dtype();
    require(x_[1].rank() == x_[0].rank() && with_item(x_[1].shape(), x_[1].rank() - 1, x_[0].dim(-1)) == x_[0].shape(),
            "a right side that fits");
  }
  void check(const Cholesky&) const { squares(1); }
  void check(const LogAbsDet&) const { squares(1); }
  void check(const Eigh&) const { squares(1); }
  void check(const Resolvent&) const {
    squares(4);
    const Type& matrix = type_of(x_[0]);
    require(types_of(x_) == joined(joined(Types{matrix}, Eigh::infer(x_)), {matrix}),
            "a matrix, its values and vectors, and a right side of its type");
  }

  void check(const Loop& op) const {
    const auto parameters = std::ssize(op.body.parameters);
    operands(op.body.parameters.size() + 1);
    require(op.carries >= 0 && op.sequences >= 0 && op.sequences <= parameters - op.carries &&
                op.carries < std::ssize(op.body.results) && !is_negated(op.length),
            "a body that takes its carries and items, and gives a condition and the next carries");
  }
  void check(const Branch& op) const {
    at_least(op.bodies.size() - 1);
    for (const Body& body : op.bodies) takes(body);
    require(op.bodies.front().results.size() == op.bodies.back().results.size(), "as many results on each side");
  }
  void check(const CustomRop& op) const {
    require(op.inputs >= 0 && op.inputs < std::ssize(x_), "a value and its inputs");
    const Vars tangents = part_of(x_, 1, static_cast<std::size_t>(op.inputs));
    require(types_of(op.rule.parameters) == types_of(joined(x_, tangents)) &&
                types_of(op.rule.results) == Types(2, type_of(x_[0])),
            "a rule that takes its operands and their tangents, and gives a tangent and the value");
  }
  // These two are taken apart before they are compiled.
  void check(const Fused& op) const { takes(op.body); }
  void check(const FusedRows& op) const {
    require(all_within(op.extents, 0, max_elements), "extents");
    takes(bind_extents(op.body, FusedRows::bindings_for(op.extents)));
  }

  const Op& op_;
  const Vars& x_;
};

}  // namespace

void require_well_formed(const Op& op, const Vars& operands) { Checks(op, operands).run(); }

}  // namespace tenon
