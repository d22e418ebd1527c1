// Jacobians and Hessians that are mostly zeros: where the rest lie, and those alone, from a few products.
#pragma once

#include <tenon/autodiff.hpp>

#include <map>

#pragma GCC visibility push(default)
namespace tenon {

/// Where a matrix may be other than zero, at any point. Entries are sorted by row, and then by column.
struct SparsityPattern {
  std::int64_t row_count = 0, column_count = 0;
  std::vector<std::int64_t> rows = {}, columns = {};  ///< Of each entry, counted from 0.
};

/// A derivative as a sparse matrix. Tensors are flattened in row-major order, and those of a list follow one another.
struct SparseDerivative {
  Var values;  ///< A vector, with an element for each entry of the pattern.
  SparsityPattern pattern;
  /// The values cost at most a lane of `rop` for each colour of the columns, and one of `lop` for each of the rows.
  std::int64_t column_colours = 0, row_colours = 0;
};

/// Which products may be used. Forward mode suits dense columns, and reverse mode dense rows.
enum class SparseMode { automatic, forward, reverse };

/// Options of `sparse_jacobian`.
struct SparseJacobianOptions {
  ByName _ = {};
  /// Numbers for named extents. Those of f and `wrt` need one, and a call must then have the same.
  std::map<std::string, std::int64_t> sizes = {};
  SparseMode mode = SparseMode::automatic;
};
/// A row for each element of f, and a column for each of `wrt`. The pattern is found now, from the graph. One too dense
/// for the memory limit is a LimitError.
SparseDerivative sparse_jacobian(Operand f, const Var& wrt, const SparseJacobianOptions& = {}, Disconnected = {});
SparseDerivative sparse_jacobian(Operand f, const Vars& wrt, const SparseJacobianOptions& = {}, Disconnected = {});
SparseDerivative sparse_jacobian(Operand f, std::initializer_list<Var> wrt, const SparseJacobianOptions& = {},
                                 Disconnected = {});
SparseDerivative sparse_jacobian(const Vars& fs, const Vars& wrt, const SparseJacobianOptions& = {}, Disconnected = {},
                                 Location = Location::current());
SparseDerivative sparse_jacobian(std::initializer_list<Var> fs, std::initializer_list<Var> wrt,
                                 const SparseJacobianOptions& = {}, Disconnected = {}, Location = Location::current());
SparseDerivative sparse_jacobian(std::initializer_list<Var> fs, const Vars& wrt, const SparseJacobianOptions& = {},
                                 Disconnected = {}, Location = Location::current());

/// Options of `sparse_hessian`.
struct SparseHessianOptions {
  ByName _ = {};
  std::map<std::string, std::int64_t> sizes = {};  ///< As for `sparse_jacobian`.
  bool lower_triangle = false;                     ///< Leaves out the entries above the diagonal.
};
/// A row and a column for each element of `wrt`. Of two mirrored entries, only one is computed.
SparseDerivative sparse_hessian(Operand cost, const Var& wrt, const SparseHessianOptions& = {}, Disconnected = {});
SparseDerivative sparse_hessian(Operand cost, const Vars& wrt, const SparseHessianOptions& = {}, Disconnected = {});
SparseDerivative sparse_hessian(Operand cost, std::initializer_list<Var> wrt, const SparseHessianOptions& = {},
                                Disconnected = {});

}  // namespace tenon
#pragma GCC visibility pop
