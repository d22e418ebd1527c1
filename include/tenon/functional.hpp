// Derivatives as functions from functions to functions: grad(f)(x).
//
// f is any callable on a Var or on Vars, and so is what each of these gives, so they nest. Only the first argument
// varies: what f captures is held fixed, even if that is the argument itself. Later arguments are passed on to f.
#pragma once

#include <tenon/autodiff.hpp>

#include <utility>

#pragma GCC visibility push(default)
namespace tenon {

namespace detail {

// The same values, but distinct from them and from each other as a `wrt`.
Vars varying(const Vars& x, const char* function, Location);
// u^T J for several results, in one backward pass.
Vars pulled_back_together(const Vars& results, const Vars& wrt, const Vars& cotangents, Location);

// A tree is a Var or a number, or else a vector or a pair of trees. This changes each of its Vars, in order.
template <class Tree, class Change>
auto with_leaves(const Tree& tree, const Change& change) {
  if constexpr (std::convertible_to<const Tree&, Operand>) {
    return change(*Operand(tree));
  } else if constexpr (requires { tree.second; }) {
    auto first = detail::with_leaves(tree.first, change);
    return std::pair(std::move(first), detail::with_leaves(tree.second, change));
  } else {
    std::vector<decltype(detail::with_leaves(tree[0], change))> changed;
    changed.reserve(tree.size());
    for (const auto& branch : tree) changed.push_back(detail::with_leaves(branch, change));
    return changed;
  }
}

template <class Tree>
Vars leaves_of(const Tree& tree) {
  Vars leaves;
  static_cast<void>(detail::with_leaves(tree, [&](const Var& leaf) { return leaves.emplace_back(leaf); }));
  return leaves;
}

template <class Tree>
auto arranged_like(const Tree& tree, const Vars& leaves) {
  std::size_t next = 0;
  return detail::with_leaves(tree, [&](const Var&) { return leaves[next++]; });
}

// f's argument and result.
template <class F, class X, class... Rest>
auto traced(const char* function, Location where, F& f, const X& x, const Rest&... rest) {
  const X at = detail::arranged_like(x, varying(detail::leaves_of(x), function, where));
  return std::pair(at, detail::with_leaves(f(at, rest...), std::identity()));
}

// Calls `rule(where, f, x, rest...)`, where x is a Var or Vars.
template <class F, class Rule>
class Transformed {
 public:
  Transformed(F f, Rule rule, Location where) : f_(std::move(f)), rule_(rule), where_(where) {}

  template <class... Rest>
  auto operator()(const Operand& x, const Rest&... rest) const {
    return rule_(where_, f_, *x, rest...);
  }
  template <class... Rest>
  auto operator()(const Vars& x, const Rest&... rest) const {
    return rule_(where_, f_, x, rest...);
  }
  template <class... Rest>
  auto operator()(std::initializer_list<Var> x, const Rest&... rest) const {
    return rule_(where_, f_, Vars(x), rest...);
  }
  template <std::same_as<Var> V, class... Rest>
  auto operator()(std::initializer_list<Var> x, std::initializer_list<V> second, const Rest&... rest) const {
    return rule_(where_, f_, Vars(x), Vars(second), rest...);
  }

 private:
  mutable F f_;  // It may own an Rng, and draw from it.
  Rule rule_;
  Location where_;
};

// The rules stand here, so that no result's type leads a call of the user's own `grad` into `functional`.

inline constexpr auto value_and_grad_rule = [](Location where, auto& g, const auto& x, const auto&... rest) {
  const auto [at, cost] = traced("grad", where, g, x, rest...);
  return std::pair(cost, tenon::grad({cost, where}, at, Disconnected::zero));
};

inline constexpr auto second_rule = [](Location, const auto& both, const auto&... arguments) {
  return both(arguments...).second;
};

inline constexpr auto jvp_rule = [](Location where, auto& g, const auto& x, const auto& v, const auto&... rest) {
  const auto [at, y] = traced("jvp", where, g, x, rest...);
  const Vars tangents = tenon::rop(leaves_of(y), leaves_of(at), leaves_of(v), Disconnected::zero, where);
  return std::pair(y, arranged_like(y, tangents));
};

inline constexpr auto vjp_rule = [](Location where, auto& g, const auto& x, const auto&... rest) {
  const auto point = traced("vjp", where, g, x, rest...);
  using Result = decltype(point.second);
  using Cotangent = std::conditional_t<std::same_as<Result, Var>, Operand, Result>;
  return std::pair(point.second, [point, where](const Cotangent& u) {
    const Vars results = leaves_of(point.second), wrt = leaves_of(point.first);
    return arranged_like(point.first, pulled_back_together(results, wrt, leaves_of(u), where));
  });
};

inline constexpr auto jacobian_rule = [](Location where, auto& g, const auto& x, const auto&... rest) {
  const auto point = traced("jacobian", where, g, x, rest...);
  return with_leaves(point.second, [&](const Var& y) {
    return with_leaves(point.first, [&](const Var& at) { return tenon::jacobian({y, where}, at, Disconnected::zero); });
  });
};

inline constexpr auto laplacian_rule = [](Location where, auto& g, const Var& x, const auto&... rest) {
  const auto point = traced("laplacian", where, g, x, rest...);
  return with_leaves(point.second,
                     [&](const Var& y) { return tenon::laplacian({y, where}, point.first, {}, Disconnected::zero); });
};

inline constexpr auto vmap_rule = [](Location where, auto& g, const auto&... arguments) {
  Vars all;
  const auto gather = [&](const Var& leaf) { return all.emplace_back(leaf); };
  (static_cast<void>(with_leaves(arguments, gather)), ...);
  decltype(with_leaves(g(arguments...), std::identity())) of_one;
  const auto lane = [&](const Vars& rows) {
    std::size_t next = 0;
    const auto row = [&](const Var&) { return rows[next++]; };
    // The braces fix the order.
    const std::tuple<std::decay_t<decltype(arguments)>...> given{with_leaves(arguments, row)...};
    of_one = with_leaves(std::apply(g, given), std::identity());
    return leaves_of(of_one);
  };
  const Vars stacked = tenon::vmap(lane, all, where);
  return arranged_like(of_one, stacked);
};

}  // namespace detail

namespace functional {

/// (x, rest...) gives the pair of f's value, which is a scalar, and its gradient, which is like x.
template <class F>
auto value_and_grad(F f, Location where = Location::current()) {
  return detail::Transformed(std::move(f), detail::value_and_grad_rule, where);
}

/// (x, rest...) gives the gradient alone.
template <class F>
auto grad(F f, Location where = Location::current()) {
  return detail::Transformed(functional::value_and_grad(std::move(f), where), detail::second_rule, where);
}

/// (x, v, rest...) gives the pair of f's value and J v. The direction v is like x.
template <class F>
auto jvp(F f, Location where = Location::current()) {
  return detail::Transformed(std::move(f), detail::jvp_rule, where);
}

/// (x, rest...) gives the pair of f's value and a function from u, which is like that value, to u^T J, which is like x.
template <class F>
auto vjp(F f, Location where = Location::current()) {
  return detail::Transformed(std::move(f), detail::vjp_rule, where);
}

/// (x, v, rest...) gives H v, for a scalar f.
template <class F>
auto hvp(F f, Location where = Location::current()) {
  return detail::Transformed(functional::jvp(functional::grad(std::move(f), where), where), detail::second_rule, where);
}

/// (x, rest...) gives a block with the result's shape and then x's. For lists, [i][j] is that of result i and x[j].
template <class F>
auto jacobian(F f, Location where = Location::current()) {
  return detail::Transformed(std::move(f), detail::jacobian_rule, where);
}

/// The Jacobian of the Jacobian, so f need not be a scalar.
template <class F>
auto hessian(F f, Location where = Location::current()) {
  return functional::jacobian(functional::jacobian(std::move(f), where), where);
}

/// (x, rest...) gives, for each element of f, the sum of its unmixed second derivatives. x is one Var.
template <class F>
auto laplacian(F f, Location where = Location::current()) {
  return detail::Transformed(std::move(f), detail::laplacian_rule, where);
}

/// Runs f over axis 0 of all its arguments, and stacks its results. What the lanes share, f captures.
template <class F>
auto vmap(F f, Location where = Location::current()) {
  return detail::Transformed(std::move(f), detail::vmap_rule, where);
}

}  // namespace functional
}  // namespace tenon
#pragma GCC visibility pop
