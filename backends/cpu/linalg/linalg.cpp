// The kernels of linear algebra. Each says what it does to a group of small matrices, and to a single one.
#include "ops/primitives/linalg.hpp"

#include <cmath>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/linalg/factorisations.hpp"
#include "backends/cpu/linalg/stacks.hpp"
#include "backends/cpu/linalg/tuning.hpp"

namespace tenon::cpu {
namespace {

using linalg::Group;
using linalg::LaneSet;
using linalg::Readable;
using linalg::readable;
using linalg::Single;
using linalg::Stacks;
using linalg::Triangle;
using linalg::Writable;
namespace tuned = tuning::linalg;

bool fills_lanes(const Stacks& stacks) { return 4 * stacks.count >= 3 * stacks.routines.across.lanes; }

// For work on the first operand, and so many more columns.
bool suits_groups(const Stacks& stacks, std::int64_t columns) {
  if (!fills_lanes(stacks)) return std::max(stacks.size, columns) <= tuned::most_lone_size;
  return stacks.size * (stacks.size + columns) <= tuned::most_lane_elements;
}

// Writes the lower triangle of (A + A') / 2.
void symmetrise_lanes(const Group& group, const Writable& a) {
  for (std::int64_t i = 0; i < group.stacks.size; ++i)
    for (std::int64_t j = 0; j < i; ++j) {
      double *const own = &a(i, j), *const other = &a(j, i);
      for (std::int64_t lane = 0; lane < group.lanes; ++lane) own[lane] = 0.5 * own[lane] + 0.5 * other[lane];
    }
}

// An operand's symmetric part, in the lower triangle of a result's room.
Writable symmetric_part(Single& one, std::size_t operand, std::size_t result) {
  const Writable to = one.room(result);
  const bool is_usable = one.stacks.is_usable_in_place(operand);
  if (!is_usable) one.load(operand, to);
  one.blocks.symmetrise(is_usable ? one.read(operand) : readable(to), to, one.stacks.size);
  return to;
}

std::int64_t factor_elements(std::int64_t size) {
  return size * linalg::padded_row(size) + linalg::lu_scratch_elements(size);
}

// The LU factors of the first operand, or nothing if it is singular.
std::optional<Readable> factors_of(Single& one, const Writable& b, std::int64_t columns) {
  const std::int64_t size = one.stacks.size, row = linalg::padded_row(size);
  const Writable a{one.take(size * row), row};
  one.load(0, a);
  if (!linalg::lu(one.blocks, a, size, b, columns, one.take(linalg::lu_scratch_elements(size)))) return std::nullopt;
  return readable(a);
}

// Pivots are multiplied for as long as that is safe, since a logarithm costs more than a small matrix's elimination.
double log_of_pivots(const Readable& factors, std::int64_t size) {
  const auto is_moderate = [](double x) { return x > 1e-150 && x < 1e150; };
  double total = 0, product = 1;
  for (std::int64_t i = 0; i < size; ++i) {
    const double pivot = std::abs(factors(i, i));
    if (!is_moderate(product) || !is_moderate(pivot)) total += std::log(std::exchange(product, 1));
    product *= pivot;
  }
  return total + std::log(product);
}

linalg::Method general_solve(const Stacks& stacks, std::int64_t size, std::int64_t columns) {
  const auto on_group = [=](Group& group) {
    const linalg::Routines& routines = group.stacks.routines;
    const Writable a = group.load(0), b = group.load(1);
    const LaneSet singular = routines.lu(a, size, b, columns);
    for (const bool lower : {true, false}) routines.across.substitute({readable(a), size, lower, lower}, b, columns);
    group.store(2, b.data);
    return singular;
  };
  const auto on_single = [=](Single& one) -> LaneSet {
    const Writable b = one.room(2);
    one.load(1, b);
    const std::optional<Readable> factors = factors_of(one, b, columns);
    if (!factors) return 1;
    for (const bool lower : {true, false}) one.blocks.solve({*factors, size, lower, lower}, b, columns);
    one.store(2, b.data);
    return 0;
  };
  return {on_group,     on_single, suits_groups(stacks, columns), size * size * (size + columns), factor_elements(size),
          Solve::refuse};
}

linalg::Method triangular_solve(const Stacks& stacks, std::int64_t size, std::int64_t columns, bool lower) {
  const auto on_group = [size, columns, lower](Group& group) {
    const Writable a = group.load(0), b = group.load(1);
    const LaneSet singular = group.stacks.routines.across.substitute({readable(a), size, lower}, b, columns);
    group.store(2, b.data);
    return singular;
  };
  const auto on_single = [size, columns, lower](Single& one) -> LaneSet {
    const Triangle t{one.read(0), size, lower};
    for (std::int64_t i = 0; i < size; ++i)
      if (t.a(i, i) == 0) return 1;
    const Writable b = one.room(2);
    one.load(1, b);
    one.blocks.solve(t, b, columns);
    one.store(2, b.data);
    return 0;
  };
  // Many columns fill vectors as they are, with no need to interleave.
  const bool in_groups = suits_groups(stacks, columns) && columns < tuned::least_wide_columns;
  return {on_group, on_single, in_groups, size * size * columns, 0, Solve::refuse};
}

}  // namespace

Kernel solve_kernel(const KernelRequest& request) {
  const Solve::Part part = request.node.op->as<Solve>()->part;
  Stacks stacks(request);
  const std::int64_t size = stacks.size, columns = stacks.all[1].columns;
  linalg::Method method = part == Solve::Part::whole
                              ? general_solve(stacks, size, columns)
                              : triangular_solve(stacks, size, columns, part == Solve::Part::lower);
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

Kernel cholesky_kernel(const KernelRequest& request) {
  Stacks stacks(request);
  const std::int64_t size = stacks.size;
  const auto on_group = [size](Group& group) {
    const Writable a = group.load(0);
    symmetrise_lanes(group, a);
    const LaneSet indefinite = group.stacks.routines.across.cholesky(a, size);
    group.store(1, a.data);
    return indefinite;
  };
  const auto on_single = [size](Single& one) -> LaneSet {
    const Writable a = symmetric_part(one, 0, 1);
    if (!linalg::cholesky(one.blocks, a, size)) return 1;
    one.store(1, a.data);
    return 0;
  };
  linalg::Method method{on_group, on_single, suits_groups(stacks, 0), size * size * size / 4, 0, Cholesky::refuse};
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

Kernel cholesky_derivative_kernel(const KernelRequest& request) {
  const bool adjoint = request.node.op->as<CholeskyDerivative>()->adjoint;
  Stacks stacks(request);
  const std::int64_t size = stacks.size;
  // The adjoint's methods give twice the result.
  const auto halve = [](double* x, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) x[i] *= 0.5;
  };
  const auto on_group = [=](Group& group) -> LaneSet {
    const linalg::Textbook& across = group.stacks.routines.across;
    const Writable factor = group.load(0), x = group.load(1);
    adjoint ? halve(x.data, size * x.row) : symmetrise_lanes(group, x);
    (adjoint ? across.cholesky_adjoint : across.cholesky_tangent)(readable(factor), x, size);
    group.store(2, x.data);
    return 0;
  };
  const auto on_single = [=](Single& one) -> LaneSet {
    const Writable x = adjoint ? one.room(2) : symmetric_part(one, 1, 2);
    if (adjoint) one.load(1, x);
    for (std::int64_t i = 0; adjoint && i < size; ++i) halve(&x(i, 0), i + 1);
    (adjoint ? linalg::cholesky_adjoint : linalg::cholesky_tangent)(one.blocks, one.read(0), x, size);
    one.store(2, x.data);
    return 0;
  };
  linalg::Method method{on_group, on_single, suits_groups(stacks, size), size * size * size / 2};
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

Kernel log_abs_det_kernel(const KernelRequest& request) {
  Stacks stacks(request);
  const std::int64_t size = stacks.size;
  const auto on_group = [size](Group& group) -> LaneSet {
    const Writable a = group.load(0), totals = group.room(1);
    const LaneSet singular = group.stacks.routines.lu(a, size, a, 0);
    for (std::int64_t lane = 0; lane < group.count; ++lane)
      totals.data[lane] =
          (singular >> lane & 1U) != 0 ? -infinity : log_of_pivots({a.data + lane, a.row, a.column}, size);
    group.store(1, totals.data);
    return 0;
  };
  const auto on_single = [size](Single& one) -> LaneSet {
    const std::optional<Readable> factors = factors_of(one, {}, 0);
    const Writable total = one.room(1);
    *total.data = factors ? log_of_pivots(*factors, size) : -infinity;
    one.store(1, total.data);
    return 0;
  };
  linalg::Method method{on_group, on_single, suits_groups(stacks, 0), size * size * size, factor_elements(size)};
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

Kernel eigh_kernel(const KernelRequest& request) {
  Stacks stacks(request);
  const std::int64_t size = stacks.size;
  const auto on_group = [size](Group& group) -> LaneSet {
    const Writable a = group.load(0), values = group.room(1), vectors = group.room(2);
    group.stacks.routines.eigh(a, size, values.data, vectors, Eigh::tie);
    group.store(1, values.data);
    group.store(2, vectors.data);
    return 0;
  };
  const auto on_single = [size](Single& one) -> LaneSet {
    const Readable a = one.read(0);
    const Writable values = one.room(1), vectors = one.room(2);
    linalg::eigh(one.blocks, a, size, values.data, vectors, one.take(linalg::eigh_scratch_elements(size)));
    one.store(1, values.data);
    one.store(2, vectors.data);
    return 0;
  };
  const bool in_groups = size <= (fills_lanes(stacks) ? tuned::most_jacobi_size : tuned::most_lone_jacobi_size);
  linalg::Method method{on_group, on_single, in_groups, 16 * size * size * (size + 8),
                        linalg::Turn::room_for(linalg::eigh_scratch_elements(size))};
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

}  // namespace tenon::cpu
