// The kernels of linear algebra. Each says what it does to a group of small matrices, and to a single one.
//
// Work is in f64, except on larger matrices of f32. Even those are factorised again in f64 if they come near to
// failing, so rounding in f32 never decides whether a matrix is refused.
#include "ops/primitives/linalg.hpp"

#include <cmath>
#include <numeric>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/linalg/factorisations.hpp"
#include "backends/cpu/linalg/stacks.hpp"
#include "backends/cpu/linalg/tuning.hpp"

namespace tenon::cpu {
namespace linalg {
namespace {

namespace tuned = tuning::linalg;

bool fills_lanes(const Stacks& stacks) { return 4 * stacks.count >= 3 * stacks.routines.across.lanes; }

// The lanes of a group, for work on the first operand and so many more columns; or 0 if groups do not suit it.
std::int64_t lanes_for(const Stacks& stacks, std::int64_t columns) {
  const std::int64_t width = stacks.routines.across.lanes, elements = stacks.size * (stacks.size + columns);
  if (!fills_lanes(stacks)) return std::max(stacks.size, columns) <= tuned::most_lone_size ? width : 0;
  if (elements > tuned::most_lane_elements) return 0;
  return width * std::clamp<std::int64_t>(tuned::tiny_group_elements / (elements + 1), 1, tuned::most_group_vectors);
}

bool suits_f32(const Stacks& stacks) { return stacks.dtype == f32 && stacks.size >= tuned::least_f32_size; }

// `work` takes a Single, and says whether it succeeded.
auto in_f64(auto work) {
  return
      [=](const Turn& turn, const Workers& workers) -> LaneSet { return work(Single<double>(turn, workers)) ? 0 : 1; };
}

// The same in f32, if that is asked for, and in f64 if it fails.
auto in_either(bool tries_f32, auto work) {
  return [=](const Turn& turn, const Workers& workers) -> LaneSet {
    return tries_f32 && work(Single<float>(turn, workers)) ? 0 : in_f64(work)(turn, workers);
  };
}

// ---- Solves and determinants ----

Method triangular_solve(const Stacks& stacks, const Solve& op) {
  const bool lower = op.part == Solve::Part::lower;
  const std::int64_t size = stacks.size, columns = stacks.all[1].columns;
  const auto on_group = [=](Group& group) {
    const Matrix<double> a = group.load(0), b = group.load(1);
    const LaneSet singular = group.each_vector([&](const LaneRoutines& across, auto part) {
      return across.substitute({readable(part(a)), size, lower}, part(b), columns);
    });
    group.store(2, b.data);
    return singular;
  };
  const auto solve = [=]<class T>(Single<T> one) -> LaneSet {
    const Triangle<T> t{one.read(0), size, lower};
    for (std::int64_t i = 0; i < size; ++i)
      if (t.a(i, i) == 0) return 1;
    const Matrix<T> b = one.room(2);
    one.load(1, b);
    one.blocks.solve(t, b, columns);
    one.store(2, b.data);
    return 0;
  };
  // Many columns fill vectors as they are, with no need to interleave.
  const bool is_wide = columns >= tuned::least_wide_columns,
             narrow = suits_f32(stacks) || (is_wide && stacks.dtype == f32);
  const auto on_single = [=](const Turn& turn, const Workers& workers) {
    return narrow ? solve(Single<float>(turn, workers)) : solve(Single<double>(turn, workers));
  };
  return {on_group,       on_single, is_wide ? 0 : lanes_for(stacks, columns), size * size * columns, 0,
          refusal_of(op), !narrow};
}

std::int64_t factor_elements(std::int64_t size) { return size * padded_row(size) + lu_scratch_elements(size); }

// The LU factors of the first operand, or nothing if it is singular.
std::optional<Matrix<const double>> factors_of(Single<double>& one, const Matrix<double>& b, std::int64_t columns) {
  const std::int64_t size = one.stacks.size, row = padded_row(size);
  const Matrix<double> a{one.take(size * row), row};
  one.load(0, a);
  if (!lu(one.blocks, a, size, b, columns, one.take(lu_scratch_elements(size)))) return std::nullopt;
  return readable(a);
}

Method general_solve(const Stacks& stacks, const Solve& op) {
  const std::int64_t size = stacks.size, columns = stacks.all[1].columns;
  const auto on_group = [=](Group& group) {
    const Matrix<double> a = group.load(0), b = group.load(1);
    const LaneSet singular = group.each_vector([&](const LaneRoutines& across, auto part) {
      const LaneSet lost = across.lu(part(a), size, part(b), columns);
      for (const bool lower : {true, false})
        across.substitute({readable(part(a)), size, lower, lower}, part(b), columns);
      return lost;
    });
    group.store(2, b.data);
    return singular;
  };
  const auto solve = [=](Single<double> one) {
    const Matrix<double> b = one.room(2);
    one.load(1, b);
    const std::optional<Matrix<const double>> factors = factors_of(one, b, columns);
    if (!factors) return false;
    for (const bool lower : {true, false}) one.blocks.solve({*factors, size, lower, lower}, b, columns);
    one.store(2, b.data);
    return true;
  };
  return {
      on_group,      in_f64(solve), lanes_for(stacks, columns), size * size * (size + columns), factor_elements(size),
      refusal_of(op)};
}

// Pivots are multiplied for as long as that is safe, since a logarithm costs more than a small matrix's elimination.
double log_of_pivots(const Matrix<const double>& factors, std::int64_t size) {
  const auto is_moderate = [](double x) { return x > 1e-150 && x < 1e150; };
  double total = 0, product = 1;
  for (std::int64_t i = 0; i < size; ++i) {
    const double pivot = std::abs(factors(i, i));
    if (!is_moderate(product) || !is_moderate(pivot)) total += std::log(std::exchange(product, 1));
    product *= pivot;
  }
  return total + std::log(product);
}

Method determinant(const Stacks& stacks) {
  const std::int64_t size = stacks.size;
  const auto on_group = [=](Group& group) -> LaneSet {
    const Matrix<double> a = group.load(0), totals = group.room(1);
    const LaneSet singular =
        group.each_vector([&](const LaneRoutines& across, auto part) { return across.lu(part(a), size, a, 0); });
    for (std::int64_t lane = 0; lane < group.count; ++lane)
      totals.data[lane] =
          (singular >> lane & 1U) != 0 ? -infinity : log_of_pivots({a.data + lane, a.row, a.column}, size);
    group.store(1, totals.data);
    return 0;
  };
  const auto find = [=](Single<double> one) {
    const std::optional<Matrix<const double>> factors = factors_of(one, {}, 0);
    const Matrix<double> total = one.room(1);
    *total.data = factors ? log_of_pivots(*factors, size) : -infinity;
    one.store(1, total.data);
    return true;
  };
  return {on_group, in_f64(find), lanes_for(stacks, 0), size * size * size, factor_elements(size)};
}

Method elimination(const Stacks& stacks) {
  const std::int64_t size = stacks.size;
  const auto eliminate = [=]<class T>(Single<T> one) {
    const Matrix<T> a = one.room(1), rows{one.template take<T>(size), 1};
    one.load(0, a);
    std::iota(rows.data, rows.data + size, T{});
    const bool is_regular = lu(one.blocks, a, size, rows, 1, one.template take<T>(lu_scratch_elements(size)));
    one.store(1, a.data);
    std::transform(rows.data, rows.data + size, one.template in_place<std::int64_t>(2), convert<std::int64_t, T>);
    return is_regular || std::same_as<T, double>;
  };
  return {{},
          in_either(suits_f32(stacks), eliminate),
          0,
          size * size * size,
          Turn::room_for(size) + lu_scratch_elements(size)};
}

// ---- Cholesky ----

// An operand's symmetric part, in the lower triangle of a result's room.
template <class T>
Matrix<T> symmetric_part(Single<T>& one, std::size_t operand, std::size_t result) {
  const Matrix<T> to = one.room(result);
  const bool is_usable = one.is_usable_in_place(operand);
  if (!is_usable) one.load(operand, to);
  one.blocks.symmetrise(is_usable ? one.read(operand) : readable(to), to, one.stacks.size);
  return to;
}

bool keeps_its_digits(const Single<float>& one, const Matrix<float>& factor) {
  const Stack& stack = one.stacks.all[0];
  const Matrix<const float> a{one.in_place<float>(0), stack.row, stack.column};
  for (std::int64_t i = 0; i < stack.rows; ++i)
    if (!(factor(i, i) * factor(i, i) > tuned::least_kept_fraction * a(i, i) + 1e-25F)) return false;
  return true;
}

Method square_root(const Stacks& stacks, const Cholesky& op) {
  const std::int64_t size = stacks.size;
  const auto on_group = [=](Group& group) {
    const Matrix<double> a = group.load(0);
    const LaneSet indefinite = group.each_vector([&](const LaneRoutines& across, auto part) {
      across.symmetrise(part(a), size);
      return across.cholesky(part(a), size);
    });
    group.store(1, a.data);
    return indefinite;
  };
  const auto factorise = [=]<class T>(Single<T> one) {
    const Matrix<T> a = symmetric_part(one, 0, 1);
    if (!cholesky(one.blocks, a, size)) return false;
    one.store(1, a.data);
    if constexpr (std::same_as<T, float>) return keeps_its_digits(one, a);
    return true;
  };
  return {on_group,      in_either(suits_f32(stacks), factorise), lanes_for(stacks, 0), size * size * size / 4, 0,
          refusal_of(op)};
}

// The adjoint's methods give twice the result.
template <class T>
void halve(T* x, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) x[i] /= 2;
}

Method square_root_derivative(const Stacks& stacks, bool adjoint) {
  const std::int64_t size = stacks.size;
  const auto on_group = [=](Group& group) -> LaneSet {
    const Matrix<double> factor = group.load(0), x = group.load(1);
    if (adjoint) halve(x.data, size * x.row);
    group.each_vector([&](const LaneRoutines& across, auto part) {
      if (!adjoint) across.symmetrise(part(x), size);
      (adjoint ? across.cholesky_adjoint : across.cholesky_tangent)(readable(part(factor)), part(x), size);
      return LaneSet{};
    });
    group.store(2, x.data);
    return 0;
  };
  const auto differentiate = [=]<class T>(Single<T> one) {
    const Matrix<T> x = adjoint ? one.room(2) : symmetric_part(one, 1, 2);
    if (adjoint) {
      one.load(1, x);
      parallel_ranges(one.blocks.workers, size, size / 2, [&](std::int64_t first, std::int64_t last, std::byte*) {
        for (std::int64_t i = first; i < last; ++i) halve(&x(i, 0), i + 1);
      });
    }
    (adjoint ? cholesky_adjoint<T> : cholesky_tangent<T>)(one.blocks, one.read(0), x, size);
    one.store(2, x.data);
    return true;
  };
  const bool narrow = suits_f32(stacks);
  return {on_group, in_either(narrow, differentiate), lanes_for(stacks, size), size * size * size / 2, 0, nullptr,
          !narrow};
}

// ---- Eigenvalues ----

Method eigensystem(const Stacks& stacks) {
  const std::int64_t size = stacks.size;
  const auto on_group = [=](Group& group) -> LaneSet {
    const Matrix<double> a = group.load(0), values = group.room(1), vectors = group.room(2);
    group.stacks.routines.across.eigh(a, size, values.data, vectors, Eigh::tie);
    group.store(1, values.data);
    group.store(2, vectors.data);
    return 0;
  };
  const auto find = [=](Single<double> one) {
    const Matrix<const double> a = one.read(0);
    const Matrix<double> values = one.room(1), vectors = one.room(2);
    eigh(one.blocks, a, size, values.data, vectors, one.take(eigh_scratch_elements(size)));
    one.store(1, values.data);
    one.store(2, vectors.data);
    return true;
  };
  const bool in_groups = size <= (fills_lanes(stacks) ? tuned::most_jacobi_size : tuned::most_lone_jacobi_size);
  return {on_group, in_f64(find), in_groups ? stacks.routines.across.lanes : 0, 16 * size * size * (size + 8),
          Turn::room_for(eigh_scratch_elements(size))};
}

Kernel kernel_by(const KernelRequest& request, FunctionRef<Method(const Stacks&)> choose) {
  Stacks stacks(request);
  Method method = choose(stacks);
  return stack_kernel(std::move(stacks), std::move(method), request.node.origin);
}

}  // namespace
}  // namespace linalg

Kernel solve_kernel(const KernelRequest& request) {
  const Solve op = *request.node.op->as<Solve>();
  return linalg::kernel_by(request, [=](const linalg::Stacks& stacks) {
    return op.part == Solve::Part::whole ? linalg::general_solve(stacks, op) : linalg::triangular_solve(stacks, op);
  });
}

Kernel cholesky_kernel(const KernelRequest& request) {
  const Cholesky op = *request.node.op->as<Cholesky>();
  return linalg::kernel_by(request, [=](const linalg::Stacks& stacks) { return linalg::square_root(stacks, op); });
}

Kernel cholesky_derivative_kernel(const KernelRequest& request) {
  const bool adjoint = request.node.op->as<CholeskyDerivative>()->adjoint;
  return linalg::kernel_by(
      request, [=](const linalg::Stacks& stacks) { return linalg::square_root_derivative(stacks, adjoint); });
}

Kernel lu_kernel(const KernelRequest& request) { return linalg::kernel_by(request, &linalg::elimination); }
Kernel log_abs_det_kernel(const KernelRequest& request) { return linalg::kernel_by(request, &linalg::determinant); }
Kernel eigh_kernel(const KernelRequest& request) { return linalg::kernel_by(request, &linalg::eigensystem); }

}  // namespace tenon::cpu
