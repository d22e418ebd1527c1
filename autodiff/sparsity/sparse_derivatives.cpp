// The public sparse derivatives: find the pattern (propagation.hpp), colour it (colouring.hpp), take a product for each
// colour, and gather the entries from those.
#include <tenon/control.hpp>
#include <tenon/sparsity.hpp>

#include "autodiff/sparsity/colouring.hpp"
#include "autodiff/sparsity/diagonals.hpp"
#include "autodiff/sparsity/propagation.hpp"
#include "autodiff/transforms.hpp"
#include "core/memory.hpp"
#include "graph/traverse.hpp"
#include "ops/default_floats.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon {
namespace {

using sparsity::Colouring, sparsity::Compression, sparsity::Pattern;

// The elements of all the values, in one vector of floats.
Var flattened(const Vars& values) {
  Vars parts;
  for (const Var& value : values) parts.push_back(reshaped(as_float(hardened(value)), {product_of(value.shape())}));
  return parts.empty() ? zeros({0}) : parts.size() == 1 ? parts[0] : concatenate(parts);
}

Vars unflattened(const Var& flat, const Vars& like) {
  Vars parts;
  Dim start = 0;
  for (const Var& value : like) {
    const Dim count = product_of(value.shape());
    parts.push_back(
        as_dtype(reshaped(like.size() == 1 ? flat : narrowed(flat, 0, start, count), value.shape()), value.dtype()));
    start = start + count;
  }
  return parts;
}

// A matrix, as its product with a vector. The body has that one parameter and one result, and is not closed.
using Product = Body;

// Lanes of a long gather or scatter each get their own positions, and leave the cache. A loop over them is quicker.
bool indexes_at_length(const Product& product) {
  constexpr std::int64_t least_positions = 4096;
  ValueMap<bool> is_linear = dependents(product.results, product.parameters);
  return std::ranges::any_of(nodes_since(product.parameters, product.results), [&](const NodePtr& node) {
    return is_linear[*node] && node->op->is<Gather, Scatter>() &&
           product_of(node->operands.back().shape()).known() >= least_positions;
  });
}

// What is tried before the products: see diagonals.hpp.
enum class Shortcut : std::uint8_t { none, diagonals, lower_diagonals };

// The Jacobian of one vector, on the way from its graph to its entries.
class Jacobian {
 public:
  Jacobian(const Vars& fs, Vars wrt, const std::map<std::string, std::int64_t>& sizes, Disconnected disconnected)
      : f_(flattened(fs)), wrt_(std::move(wrt)), sizes_(sizes.begin(), sizes.end()), disconnected_(disconnected) {
    for (const auto& [name, size] : sizes_)
      if (size < 0) fail<ShapeError>("the size of {} is negative: {}", name, size);
    for (const Var& value : joined(wrt_, fs))
      for (const Dim& extent : value.shape())
        for (const std::string& name : names_in(substitute(extent, sizes_)))
          fail<ShapeError>("a pattern needs a number for the extent {0}: pass {{.sizes = {{{{\"{0}\", ...}}}}}}", name);
  }

  // A user's rule may serve only one mode.
  bool allows(SparseMode mode) {
    try {
      mode == SparseMode::reverse ? reverse() : forward();
      return true;
    } catch (const GraphError&) {
      return false;
    }
  }

  Pattern pattern(SparseMode mode) {
    return mode == SparseMode::reverse ? pattern_of(reverse()).transposed() : pattern_of(forward());
  }

  // The same matrix if it is symmetric, whose forward products are this one's reverse products.
  void take_forward_from_reverse() { forward_ = reverse(); }

  SparseDerivative entries(const Pattern& pattern, const Compression& compression, Shortcut shortcut) {
    const std::size_t forwards = compression.of_columns.count, reverses = compression.of_rows.count;
    const auto trusted = [&](const Vars& values) { return for_any_point(values); };
    std::optional<Var> values;
    if (shortcut != Shortcut::none && !pattern.columns.empty() && sizes_met_.empty())
      values = sparsity::entries_from_diagonals(
          {forward(), pattern, shortcut == Shortcut::lower_diagonals, forwards + reverses, trusted});
    return {as_dtype(values ? *values : from_products(compression), f_.dtype()), spelled_out(pattern),
            static_cast<std::int64_t>(forwards), static_cast<std::int64_t>(reverses)};
  }

 private:
  const Product& forward() {
    if (forward_.results.empty()) {
      const Var v = placeholder(type_of(flattened(wrt_)));
      forward_ = {{v}, {rop(f_, wrt_, unflattened(v, wrt_), disconnected_)}};
    }
    return forward_;
  }

  const Product& reverse() {
    if (reverse_.results.empty()) {
      const Var u = placeholder(type_of(f_));
      reverse_ = {{u}, {flattened(lop(f_, wrt_, u, disconnected_))}};
    }
    return reverse_;
  }

  // A `wrt` may be a constant, whose numbers must not shape the pattern. Other constants get the numbers of a call.
  Vars for_any_point(const Vars& values) const {
    Vars computed = wrt_;
    std::erase_if(computed, [](const Var& value) { return op_of(value).is<Input, Shared>(); });
    return with_defaults_widened(substitute(values, computed, placeholders_for(computed)));
  }

  Pattern pattern_of(Product product) {
    product.results = for_any_point(product.results);
    if (!sizes_.empty())
      product = with_extents(product, [&](const Dim& extent) {
        for (const std::string& name : names_in(extent))
          if (const auto size = sizes_.find(name); size != sizes_.end()) sizes_met_.insert(*size);
        return substitute(extent, sizes_);
      });
    return sparsity::pattern_of(product);
  }

  // The same positions, or an error in a call whose extents are not those of the pattern.
  Var at_these_sizes(Var positions) const {
    for (const auto& [name, size] : sizes_met_) {
      const std::string source = fmt::format(" of {0} - {1} (the pattern holds only for {0} = {1})", name, size);
      positions += emit(CheckIndex{1, false, source}, {full(Dim(name) - size, {i64, {}})});
    }
    return positions;
  }

  Var from_products(const Compression& compression) {
    const Colouring &of_columns = compression.of_columns, &of_rows = compression.of_rows;
    const std::size_t products = of_columns.count + of_rows.count;
    const auto bytes = static_cast<std::size_t>(size_of(f_.dtype())) * products *
                       std::max(of_columns.colours.size(), of_rows.colours.size());
    if (std::cmp_greater(bytes, memory_limit()))
      fail<LimitError>(
          "the pattern is too dense for the memory limit of {} bytes: its densest rows or columns need {} products, "
          "which take {} bytes",
          memory_limit(), products, bytes);
    Vars arrays;
    if (of_columns.count > 0) arrays.push_back(for_each_colour(forward(), of_columns));
    if (of_rows.count > 0) arrays.push_back(for_each_colour(reverse(), of_rows));
    const Var positions = constant(Tensor::from(compression.positions, {std::ssize(compression.positions)}));
    return emit(Gather{}, {arrays.empty() ? zeros({1}, f_.dtype()) : flattened(arrays), at_these_sizes(positions)});
  }

  Var for_each_colour(const Product& product, const Colouring& colouring) const {
    const Var &direction = product.parameters[0], &result = product.results[0];
    const auto count = static_cast<std::int64_t>(colouring.count);
    const std::vector<std::int32_t> numbers(colouring.colours.begin(), colouring.colours.end());
    Var colours = constant(Tensor::from(numbers, {std::ssize(numbers)}));
    if (!is_known(direction.shape())) colours = emit(Gather{}, {colours, at_these_sizes(arange(direction.dim(0)))});
    if (indexes_at_length(product)) {
      const auto take_product = [&](const Vars&, const Vars& colour) {
        return Step{{}, substitute({result}, {direction}, {as_dtype(colours == colour[0], direction.dtype())})};
      };
      return scan(take_product, {}, {arange(count, i32)}).outputs[0];
    }
    const Var seeds = as_dtype(colours == reshaped(arange(count, i32), {count, 1}), direction.dtype());
    const Var all = add_lanes({result}, {direction}, {seeds}, count)[0];
    return with_lanes(all, all.rank() > result.rank(), count);
  }

  static SparsityPattern spelled_out(const Pattern& pattern) {
    SparsityPattern spelled{static_cast<std::int64_t>(pattern.height()),
                            static_cast<std::int64_t>(pattern.width),
                            {},
                            {pattern.columns.begin(), pattern.columns.end()}};
    for (std::size_t row = 0; row < pattern.height(); ++row)
      spelled.rows.resize(pattern.starts[row + 1], static_cast<std::int64_t>(row));
    return spelled;
  }

  Var f_;
  Vars wrt_;
  Bindings sizes_, sizes_met_;
  Disconnected disconnected_;
  Product forward_, reverse_;  // Each is made when it is first needed.
};

}  // namespace

SparseDerivative sparse_jacobian(const Vars& fs, const Vars& wrt, const SparseJacobianOptions& options,
                                 Disconnected disconnected, Location where) {
  const Site site("sparse_jacobian", where, joined(fs, wrt));
  Jacobian matrix(fs, wrt, options.sizes, disconnected);
  const bool is_free = options.mode == SparseMode::automatic;
  const SparseMode mode = is_free && !matrix.allows(SparseMode::forward) ? SparseMode::reverse : options.mode;
  const Pattern pattern = matrix.pattern(mode);
  Compression compression = compressed(pattern, mode);
  if (mode == SparseMode::automatic && compression.of_rows.count > 0 && !matrix.allows(SparseMode::reverse))
    compression = compressed(pattern, SparseMode::forward);
  return matrix.entries(pattern, compression, mode == SparseMode::automatic ? Shortcut::diagonals : Shortcut::none);
}

SparseDerivative sparse_hessian(Operand cost, const Vars& wrt, const SparseHessianOptions& options,
                                Disconnected disconnected) {
  const Site site("sparse_hessian", {{"cost", cost}});
  Jacobian matrix(grad(cost, wrt, disconnected), wrt, options.sizes, Disconnected::zero);
  if (!matrix.allows(SparseMode::forward)) matrix.take_forward_from_reverse();
  const Pattern whole = matrix.pattern(SparseMode::forward).symmetrised();
  const Pattern wanted = options.lower_triangle ? whole.lower_triangle() : whole;
  return matrix.entries(wanted, compressed_by_symmetry(whole, wanted), Shortcut::lower_diagonals);
}

// The other spellings.

using List = std::initializer_list<Var>;

SparseDerivative sparse_jacobian(Operand f, const Vars& wrt, const SparseJacobianOptions& options,
                                 Disconnected disconnected) {
  return sparse_jacobian(Vars{*f}, wrt, options, disconnected, f.where());
}
SparseDerivative sparse_jacobian(Operand f, const Var& wrt, const SparseJacobianOptions& options,
                                 Disconnected disconnected) {
  return sparse_jacobian(f, Vars{wrt}, options, disconnected);
}
SparseDerivative sparse_jacobian(Operand f, List wrt, const SparseJacobianOptions& options, Disconnected disconnected) {
  return sparse_jacobian(f, Vars(wrt), options, disconnected);
}
SparseDerivative sparse_jacobian(List fs, const Vars& wrt, const SparseJacobianOptions& options,
                                 Disconnected disconnected, Location where) {
  return sparse_jacobian(Vars(fs), wrt, options, disconnected, where);
}
SparseDerivative sparse_jacobian(List fs, List wrt, const SparseJacobianOptions& options, Disconnected disconnected,
                                 Location where) {
  return sparse_jacobian(Vars(fs), Vars(wrt), options, disconnected, where);
}

SparseDerivative sparse_hessian(Operand cost, const Var& wrt, const SparseHessianOptions& options,
                                Disconnected disconnected) {
  return sparse_hessian(cost, Vars{wrt}, options, disconnected);
}
SparseDerivative sparse_hessian(Operand cost, List wrt, const SparseHessianOptions& options,
                                Disconnected disconnected) {
  return sparse_hessian(cost, Vars(wrt), options, disconnected);
}

}  // namespace tenon
