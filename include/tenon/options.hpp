// What `compile` can be asked to do.
#pragma once

#include <tenon/distributed.hpp>
#include <tenon/update.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon {

/// A rewrite of single values. `pattern` makes one from a pair of expressions.
struct Rule {
  std::string name;
  std::function<std::optional<Var>(const Var&)> rewrite;  ///< The replacement, or nothing.
};

/// A rewrite of a whole graph, or of a body in it.
struct Pass {
  std::string name;
  std::function<Vars(const Vars& outputs)> rewrite;  ///< New outputs of the same types.
};

/// How much of the optimiser runs.
enum class Optimize {
  none,  ///< Only the lowering that the kernels need.
  full
};

/// Options of `compile`.
struct CompileOptions {
  ByName _ = {};
  Updates updates = {};
  Device device = Device::preferred();
  Optimize optimize = Optimize::full;
  std::vector<Rule> rules = {};           ///< The user's own, tried before the built-in ones.
  std::vector<Pass> passes = {};          ///< The user's own, run in order before the built-in ones.
  std::vector<std::string> disable = {};  ///< Passes or rules, by the name that traces show.
  /// Throws a NumericError that names the first op to make a NaN or an infinity. Calls take several times as long.
  bool check_finite = false;
  /// Times the ways to compute each product, and keeps the fastest. Rounding may then differ from run to run.
  bool measure = false;
  /// On a GPU, lets f32 products and convolutions round their factors to TF32's 11 bits, which is faster.
  bool tf32 = false;
  /// Lets the CPU run kernels as machine code, made when they are planned. Without it they are interpreted, as they are
  /// with TENON_MACHINE_CODE=off in the environment, or where the processor or the system does not allow it.
  bool machine_code = true;
  /// The processes that share each batch. Each passes its own rows of the inputs whose first extent is a name, and gets
  /// the whole batch's results and updates, as from `distributed::over_shares`.
  distributed::Group ranks = {};
};

}  // namespace tenon
#pragma GCC visibility pop
