// Derivatives and batching. All of these give ordinary Vars, so they nest in any order.
#pragma once

#include <tenon/var.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon {

/// `wrt` may be any Var, an intermediate one too. One that the result does not depend on is a GraphError that names
/// it, unless zeros are asked for.
enum class Disconnected { error, zero };

// The overloads on initializer_list keep {w} a list.

/// The gradient of a scalar.
Var grad(Operand cost, const Var& wrt, Disconnected = {});
Vars grad(Operand cost, const Vars& wrt, Disconnected = {});
Vars grad(Operand cost, std::initializer_list<Var> wrt, Disconnected = {});

/// J v. A list of functions gives a list.
Var rop(Operand f, const Var& wrt, const Var& tangent, Disconnected = {});
Var rop(Operand f, const Vars& wrt, const Vars& tangents, Disconnected = {});
Var rop(Operand f, std::initializer_list<Var> wrt, std::initializer_list<Var> tangents, Disconnected = {});
Vars rop(const Vars& fs, const Vars& wrt, const Vars& tangents, Disconnected = {}, Location = Location::current());
Vars rop(std::initializer_list<Var> fs, const Vars& wrt, const Vars& tangents, Disconnected = {},
         Location = Location::current());
Vars rop(std::initializer_list<Var> fs, std::initializer_list<Var> wrt, std::initializer_list<Var> tangents,
         Disconnected = {}, Location = Location::current());

/// u^T J.
Var lop(Operand f, const Var& wrt, const Var& cotangent, Disconnected = {});
Vars lop(Operand f, const Vars& wrt, const Var& cotangent, Disconnected = {});
Vars lop(Operand f, std::initializer_list<Var> wrt, const Var& cotangent, Disconnected = {});

/// H v. Zero, not an error, where the cost is only linear in `wrt`.
Var hvp(Operand cost, const Var& wrt, const Var& vector, Disconnected = {});
Vars hvp(Operand cost, const Vars& wrt, const Vars& vectors, Disconnected = {});
Vars hvp(Operand cost, std::initializer_list<Var> wrt, std::initializer_list<Var> vectors, Disconnected = {});

/// J^T H J v, where J is the Jacobian of `outputs` and H the Hessian of the cost with respect to them.
Vars gauss_newton_vp(Operand cost, const Var& outputs, const Vars& wrt, const Vars& vectors, Disconnected = {});

/// Its shape is f's, then wrt's.
Var jacobian(Operand f, const Var& wrt, Disconnected = {});
/// Its shape is wrt's, twice.
Var hessian(Operand cost, const Var& wrt, Disconnected = {});

/// Options of `laplacian`.
struct LaplacianOptions {
  ByName _ = {};
  /// How many leading axes of `wrt` count separate points, each of which affects only its own part of f. They then
  /// cost nothing extra.
  int batch_axes = 0;
};
/// For each element of f, the sum of its unmixed second derivatives.
Var laplacian(Operand f, const Var& wrt, LaplacianOptions = {}, Disconnected = {});

/// f over axis 0 of the arguments.
Vars vmap(const std::function<Vars(const Vars&)>& f, const Vars& arguments, Location = Location::current());

/// The gradient of `cost` for each example on axis 0 of `batch`, stacked.
Vars per_example_grad(const std::function<Var(const Vars& example)>& cost, const Vars& wrt, const Vars& batch,
                      Disconnected = {}, Location = Location::current());

/// The same value, with derivative zero.
Var stop_gradient(Operand);

/// f(x) with a derivative of the caller's, linear in dx. Reverse mode follows from it.
Var custom_rop(const std::function<Var(const Vars& x)>& f,
               const std::function<Var(const Vars& x, const Var& y, const Vars& dx)>& rop, const Vars& x,
               Location = Location::current());
/// The same, with several results. An empty Var among the tangents is zero.
Vars custom_rop(const std::function<Vars(const Vars& x)>& f,
                const std::function<Vars(const Vars& x, const Vars& y, const Vars& dx)>& rop, const Vars& x,
                Location = Location::current());

/// f(x) with a reverse rule of the caller's, which turns the cotangent of y into one for each x; an empty Var is zero.
/// Forward mode follows if the rule is linear in the cotangent.
Var custom_lop(const std::function<Var(const Vars& x)>& f,
               const std::function<Vars(const Vars& x, const Var& y, const Var& cotangent)>& lop, const Vars& x,
               Location = Location::current());
/// The same, with several results. One that is not used has a cotangent of zeros.
Vars custom_lop(const std::function<Vars(const Vars& x)>& f,
                const std::function<Vars(const Vars& x, const Vars& y, const Vars& cotangents)>& lop, const Vars& x,
                Location = Location::current());

/// f(x), keeping none of its intermediate values: the backward pass computes them again.
Vars recompute(const std::function<Vars(const Vars& x)>& f, const Vars& x, Location = Location::current());

/// Options of `check_derivatives`.
struct CheckOptions {
  ByName _ = {};
  int order = 2;            ///< Checks every mix of forward and reverse mode up to this order.
  double step = 1e-5;       ///< Of the central differences.
  double tolerance = 1e-6;  ///< Relative to the size of the derivative.
};
/// Holds the derivatives of f at these arguments against finite differences, leaving out those for which a rule is
/// missing. Throws a NumericError that says which one is wrong. It works in f64 if f can, and otherwise in f32, where
/// the defaults are a step of 4e-3 and a tolerance of 1e-3. Integer arguments are passed as they are. State is
/// untouched.
void check_derivatives(const std::function<Vars(const Vars&)>& f, const Tensors& arguments, CheckOptions = {});

}  // namespace tenon
#pragma GCC visibility pop
