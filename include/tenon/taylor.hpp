// Taylor mode: derivatives of every order up to k, for about k squared times the work of the function.
// They are those that k nested `rop`s give, and are ordinary Vars.
#pragma once

#include <tenon/autodiff.hpp>

#pragma GCC visibility push(default)
namespace tenon {

// The overloads on initializer_list keep {f} a list.

/// Entry n is the nth derivative of f(wrt + t * direction) at t = 0, for n from 0, which is f itself, to `order`.
/// They are not divided by n factorial. A list of functions gives such a list for each.
Vars taylor_derivatives(Operand f, const Var& wrt, const Var& direction, int order, Disconnected = {});
Vars taylor_derivatives(Operand f, const Vars& wrt, const Vars& directions, int order, Disconnected = {});
std::vector<Vars> taylor_derivatives(const Vars& fs, const Vars& wrt, const Vars& directions, int order,
                                     Disconnected = {}, Location = Location::current());
std::vector<Vars> taylor_derivatives(std::initializer_list<Var> fs, const Vars& wrt, const Vars& directions, int order,
                                     Disconnected = {}, Location = Location::current());
std::vector<Vars> taylor_derivatives(std::initializer_list<Var> fs, std::initializer_list<Var> wrt,
                                     std::initializer_list<Var> directions, int order, Disconnected = {},
                                     Location = Location::current());

/// The same along a curve through `wrt`, given by its derivatives there: its velocity, its acceleration and so on.
/// The order is their number, which must be the same for each `wrt`.
Vars taylor_jet(Operand f, const Var& wrt, const Vars& curve, Disconnected = {});
std::vector<Vars> taylor_jet(const Vars& fs, const Vars& wrt, const std::vector<Vars>& curves, Disconnected = {},
                             Location = Location::current());
std::vector<Vars> taylor_jet(std::initializer_list<Var> fs, std::initializer_list<Var> wrt,
                             const std::vector<Vars>& curves, Disconnected = {}, Location = Location::current());

}  // namespace tenon
#pragma GCC visibility pop
