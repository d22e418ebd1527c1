// The algebra of extents, beyond what users need.
#pragma once

#include <tenon/dim.hpp>

#include <map>
#include <set>

namespace tenon {

using detail::floor_quotient;
Dim max_of(const Dim& a, const Dim& b);
Dim min_of(const Dim& a, const Dim& b);
Dim product_of(const Shape& shape);

// These say what holds for every binding; false means "not shown".
bool is_nonnegative(const Dim& dim);
bool is_negative(const Dim& dim);
bool is_negated(const Dim& dim);  // Below zero once its names are positive, like -1 or -n.

// False if it divides or clamps. Only polynomials that are equal in value are sure to be equal in form.
bool is_polynomial(const Dim& dim);

using Bindings = std::map<std::string, std::int64_t, std::less<>>;
std::set<std::string> names_in(const Dim& dim);
Dim substitute(const Dim& dim, const Bindings& bindings);

// For extents that have been bound.
std::int64_t extent_of(const Dim& dim);
Extents extents_of(const Shape& shape);

std::string str(const Dim& dim);
std::string str(const Shape& shape);
std::string str(const TensorType& type);

}  // namespace tenon
