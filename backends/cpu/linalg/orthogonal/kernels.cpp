// The kernels of the orthogonal factorisations. Each says what it does to a group of small matrices, and to a single
// one. All work is in f64.
#include "backends/cpu/kernels.hpp"

#include "backends/cpu/linalg/orthogonal/factorisations.hpp"
#include "backends/cpu/linalg/orthogonal/tuning.hpp"
#include "backends/cpu/linalg/stacks.hpp"
#include "backends/cpu/linalg/tuning.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"

namespace tenon::cpu {
namespace linalg {
namespace {

namespace tuned = tuning::orthogonal;
static_assert(std::max(tuned::most_jacobi_rank, tuned::most_jacobi_solve_rank) <= OrthogonalLanes::most_rank);

// The lanes of a group; or 0 if groups do not suit these matrices.
std::int64_t lanes_for(const Stacks& stacks, std::int64_t most_rank) {
  const Stack& a = stacks.all[0];
  const std::int64_t width = stacks.routines.across.lanes;
  std::int64_t elements = 0;
  for (const Stack& stack : stacks.all) elements += stack.elements();
  if (std::min(a.rows, a.columns) > most_rank || elements > tuning::linalg::most_lane_elements) return 0;
  if (4 * stacks.count < 3 * width) return a.elements() <= tuned::most_lone_elements ? width : 0;
  return width * std::clamp<std::int64_t>(tuning::linalg::tiny_group_elements / elements, 1,
                                          tuning::linalg::most_group_vectors);
}

Rectangle read_rectangle(Single<double>& one, std::size_t operand) {
  return {one.read(operand), one.stacks.all[operand].rows, one.stacks.all[operand].columns};
}

Method qr_method(const Stacks& stacks) {
  const std::int64_t rows = stacks.all[0].rows, columns = stacks.all[0].columns;
  const std::int64_t scratch = qr_scratch_elements(rows, columns);
  const auto on_group = [=](Group& group) -> LaneSet {
    const Matrix<double> a = group.load(0), q = group.room(1), r = group.room(2);
    group.each_vector([&](const LaneRoutines&, auto part) {
      orthogonal_routines().across.qr(part(a), rows, columns, part(q), part(r));
      return LaneSet{};
    });
    group.store(1, q.data);
    group.store(2, r.data);
    return 0;
  };
  const auto on_single = [=](const Turn& turn, const Workers& workers) -> LaneSet {
    Single<double> one(turn, workers);
    const Rectangle a = read_rectangle(one, 0);
    const Matrix<double> q = one.room(1), r = one.room(2);
    qr(one.blocks, a, q, r, Arena(one.take(scratch)));
    one.store(1, q.data);
    one.store(2, r.data);
    return 0;
  };
  return {on_group, on_single, lanes_for(stacks, OrthogonalLanes::most_rank),
          2 * rows * columns * (std::min(rows, columns) + 8), scratch};
}

// For Svd, and for SingularValues, which has only the one result.
Method svd_method(const Stacks& stacks) {
  const std::int64_t rows = stacks.all[0].rows, columns = stacks.all[0].columns;
  const bool has_vectors = stacks.all.size() > 2;
  const std::size_t of_values = has_vectors ? 2 : 1;
  const std::int64_t scratch = svd_scratch_elements(rows, columns, has_vectors);
  // `find` fills U, the values and V.
  const auto with_results = [=](auto& turn, const auto& find) -> LaneSet {
    const Matrix<double> values = turn.room(of_values), none{};
    const Matrix<double> u = has_vectors ? turn.room(1) : none, v = has_vectors ? turn.room(3) : none;
    find(u, values, v);
    turn.store(of_values, values.data);
    if (has_vectors) turn.store(1, u.data), turn.store(3, v.data);
    return 0;
  };
  using Result = const Matrix<double>&;
  const auto on_group = [=](Group& group) {
    const Matrix<double> a = group.load(0);
    return with_results(group, [&](Result u, Result values, Result v) {
      group.each_vector([&](const LaneRoutines&, auto part) {
        orthogonal_routines().across.svd(part(a), rows, columns, has_vectors ? part(u) : u, part(values),
                                         has_vectors ? part(v) : v, Eigh::tie);
        return LaneSet{};
      });
    });
  };
  const auto on_single = [=](const Turn& turn, const Workers& workers) {
    Single<double> one(turn, workers);
    const Rectangle a = read_rectangle(one, 0);
    return with_results(one, [&](Result u, Result values, Result v) {
      svd(one.blocks, a, u, values.data, v, Arena(one.take(scratch)));
    });
  };
  return {on_group, on_single, lanes_for(stacks, tuned::most_jacobi_rank),
          16 * rows * columns * (std::min(rows, columns) + 8), scratch};
}

Method least_squares_method(const Stacks& stacks, const LeastSquares& op) {
  const std::int64_t rows = stacks.all[0].rows, columns = stacks.all[0].columns, sides = stacks.all[1].columns;
  const std::int64_t scratch = least_squares_scratch_elements(rows, columns, sides);
  const double cutoff = op.cutoff(stacks.dtype, std::max(rows, columns));
  const auto on_group = [=](Group& group) -> LaneSet {
    const Matrix<double> a = group.load(0), b = group.load(1), x = group.room(2);
    group.each_vector([&](const LaneRoutines&, auto part) {
      orthogonal_routines().across.least_squares(part(a), rows, columns, part(b), sides, part(x), cutoff);
      return LaneSet{};
    });
    group.store(2, x.data);
    return 0;
  };
  const auto on_single = [=](const Turn& turn, const Workers& workers) -> LaneSet {
    Single<double> one(turn, workers);
    const Rectangle a = read_rectangle(one, 0), b = read_rectangle(one, 1);
    const Matrix<double> x = one.room(2);
    least_squares(one.blocks, a, b, x, cutoff, Arena(one.take(scratch)));
    one.store(2, x.data);
    return 0;
  };
  return {on_group, on_single, lanes_for(stacks, tuned::most_jacobi_solve_rank),
          4 * rows * columns * (std::min(rows, columns) + sides + 8), scratch};
}

Kernel kernel_by(const KernelRequest& request, FunctionRef<Method(const Stacks&)> choose) {
  Stacks stacks(request);
  const Stack a = stacks.all[0];
  if (a.elements() == 0 || stacks.count * stacks.all.back().elements() == 0) {
    // Only the solution of no equations has any entries.
    const std::int64_t bytes = stacks.count * stacks.all.back().elements() * (stacks.dtype == f32 ? 4 : 8);
    return {[bytes, result = stacks.all.size() - 1](const Launch& launch) {
      std::fill_n(launch.operand<std::byte>(result), bytes, std::byte{});
    }};
  }
  // Products here are as deep and as wide as the longer side, and the spare vector of an SVD.
  stacks.size = std::max(a.rows, a.columns) + 1;
  Method method = choose(stacks);
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

}  // namespace
}  // namespace linalg

Kernel qr_kernel(const KernelRequest& request) { return linalg::kernel_by(request, &linalg::qr_method); }
Kernel svd_kernel(const KernelRequest& request) { return linalg::kernel_by(request, &linalg::svd_method); }

Kernel least_squares_kernel(const KernelRequest& request) {
  const LeastSquares& op = *request.node.op->as<LeastSquares>();
  return linalg::kernel_by(request,
                           [&](const linalg::Stacks& stacks) { return linalg::least_squares_method(stacks, op); });
}

}  // namespace tenon::cpu
