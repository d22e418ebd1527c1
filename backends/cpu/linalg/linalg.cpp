// Linear algebra, one matrix at a time, in f64 whatever the dtype.
#include "ops/primitives/linalg.hpp"

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/linalg/factorisations.hpp"
#include "core/strides.hpp"

namespace tenon::cpu {
namespace {

// The node's operands and outputs, as stacks of small arrays that pass through two buffers of f64.
struct Stacks {
  explicit Stacks(const KernelRequest& request)
      : dtype(request.node.types[0].dtype),
        origin(request.node.origin),
        size(request.shape(0).back()),
        count(count_of(part_of(request.shape(0), 0, request.shape(0).size() - 2))) {}

  void load(const Launch& launch, std::size_t operand, std::int64_t i, std::int64_t elements, double* to) const {
    with_float_type(dtype, [&]<class T>(T) { std::copy_n(launch.operand<T>(operand) + i * elements, elements, to); });
  }
  void store(const Launch& launch, std::size_t operand, std::int64_t i, std::int64_t elements,
             const double* from) const {
    with_float_type(dtype, [&]<class T>(T) {
      std::transform(from, from + elements, launch.operand<T>(operand) + i * elements, convert<T, double>);
    });
  }

  // Runs work(stacks, launch, i, matrix i, the other buffer) for each i.
  Kernel kernel(std::int64_t other_elements, const auto& work) const {
    const auto run = [*this, work](const Launch& launch) {
      const Site site(origin);
      const Square matrix{reinterpret_cast<double*>(launch.scratch), size};
      for (std::int64_t i = 0; i < count; ++i) {
        load(launch, 0, i, size * size, matrix.a);
        work(*this, launch, i, matrix, matrix.a + size * size);
      }
    };
    return {run, (size * size + other_elements) * size_of(f64)};
  }

  DType dtype;
  Origin origin;
  std::int64_t size, count;
};

}  // namespace

Kernel solve_kernel(const KernelRequest& request) {
  const Solve::Part part = request.node.op->as<Solve>()->part;
  const std::int64_t columns = request.shape(1).back(), elements = request.shape(0).back() * columns;
  return Stacks(request).kernel(
      elements, [=](const Stacks& stacks, const Launch& launch, std::int64_t i, Square a, double* b) {
        stacks.load(launch, 1, i, elements, b);
        const bool solved = part == Solve::Part::whole
                                ? solve_in_place(a, b, columns, Solve::is_lost)
                                : solve_triangular_in_place(a, part == Solve::Part::lower, b, columns);
        if (!solved) Solve::refuse(i, stacks.count);
        stacks.store(launch, 2, i, elements, b);
      });
}

Kernel cholesky_kernel(const KernelRequest& request) {
  return Stacks(request).kernel(0, [](const Stacks& stacks, const Launch& launch, std::int64_t i, Square a, double*) {
    if (!cholesky_in_place(a)) Cholesky::refuse(i, stacks.count);
    stacks.store(launch, 1, i, a.size * a.size, a.a);
  });
}

Kernel log_abs_det_kernel(const KernelRequest& request) {
  return Stacks(request).kernel(0, [](const Stacks& stacks, const Launch& launch, std::int64_t i, Square a, double*) {
    const double total = log_abs_det_of(a, Solve::is_lost);
    stacks.store(launch, 1, i, 1, &total);
  });
}

Kernel eigh_kernel(const KernelRequest& request) {
  const Stacks all(request);
  return all.kernel(all.size, [](const Stacks& stacks, const Launch& launch, std::int64_t i, Square a, double* values) {
    eigensystem_in_place(a, values, Eigh::tie);
    stacks.store(launch, 1, i, a.size, values);
    stacks.store(launch, 2, i, a.size * a.size, a.a);
  });
}

}  // namespace tenon::cpu
