// The C for each kind of node. Sizes and strides are numbers in it, for the C compiler to unroll and vectorise.
#pragma once

#include "backends/c/writer.hpp"
#include "ops/build.hpp"
#include "ops/kinds.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon::c99 {

// An operand or a result, as its kernel sees it.
struct Strided {
  std::string name;
  DType dtype;
  Extents shape, strides;

  std::int64_t count() const;
  // The element at an index.
  std::string at(const Texts& index) const;
  // A pointer to the part at an index of its leading axes.
  std::string part(const Texts& leading) const;
};

// The function for one node. Its arrays are the operands and then the results, and $T is the first operand's type.
// An operand whose memory a result takes goes by the result's name.
class KernelWriter : public Writer {
 public:
  KernelWriter(Module& of_file, const PlannedNode& of_kernel);

  template <class T>
  const T& op() const {
    return *planned.node->op->as<T>();
  }

  const PlannedNode& planned;
  std::vector<Strided> in, out;
};

// ---- routines.cpp ----

// Its arrays are the kernel's.
void write_routine(KernelWriter& kernel, const ir::Instance& instance);
void write_elementwise(KernelWriter& kernel);

// ---- movement.cpp ----

// Both have the shape of `from`. Nothing is written if they are the same.
void copy_into(Writer& writer, const Strided& to, const Strided& from);
void add_into(Writer& writer, const Strided& to, const Strided& from);
void clear(Writer& writer, const std::string& pointer, DType dtype, std::int64_t count);
// A position that is sure to be in [0, extent).
std::string clamped(Module& module, const std::string& position, std::int64_t extent);

void write_copy(KernelWriter& kernel);
void write_embed(KernelWriter& kernel);
void write_concatenate(KernelWriter& kernel);
void write_iota(KernelWriter& kernel);
void write_check_index(KernelWriter& kernel);
void write_gather(KernelWriter& kernel);
void write_scatter(KernelWriter& kernel);
void write_fused_scatter(KernelWriter& kernel);

// ---- along_axis.cpp ----

// Declares `total`, which combines term(i) for each i below `count`. A float sum loses few digits, however long it is.
void fold_line(Writer& writer, const std::string& total, Combine combine, std::int64_t count,
               FunctionRef<std::string(const std::string& i)> term);

void write_reduce(KernelWriter& kernel);
void write_norm(KernelWriter& kernel);
void write_arg_reduce(KernelWriter& kernel);
void write_softmax(KernelWriter& kernel);
void write_cumulative(KernelWriter& kernel);
void write_recurrence(KernelWriter& kernel);
void write_arg_sort(KernelWriter& kernel);

// ---- products.cpp ----

// c[m, n] = a[m, k] b[k, n], or += if it accumulates. The rows of c are dense.
struct Product {
  struct Matrix {
    std::string first;  // A pointer.
    std::int64_t row, column;
  };
  std::int64_t m, n, k;
  Matrix a, b, c;
  bool accumulates;
};
void multiply(Writer& writer, const Product& product);

void write_matmul(KernelWriter& kernel);
void write_grouped_matmul(KernelWriter& kernel);

// ---- convolution.cpp ----

void write_convolution(KernelWriter& kernel);
void write_window_argmax(KernelWriter& kernel);

// ---- linalg.cpp ----

void write_solve(KernelWriter& kernel);
void write_cholesky(KernelWriter& kernel);
void write_cholesky_derivative(KernelWriter& kernel);
void write_lu(KernelWriter& kernel);
void write_log_abs_det(KernelWriter& kernel);
void write_eigh(KernelWriter& kernel);

// ---- orthogonal.cpp ----

void write_qr(KernelWriter& kernel);
void write_svd(KernelWriter& kernel);
void write_least_squares(KernelWriter& kernel);

// ---- control.cpp ----

void write_loop(KernelWriter& kernel);
void write_branch(KernelWriter& kernel);
void write_check_steps(KernelWriter& kernel);
void write_check_solver(KernelWriter& kernel);

}  // namespace tenon::c99
