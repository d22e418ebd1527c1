// A Dim is a polynomial in canonical form. Its atoms are names, max(p, 0) and floor(p / q).
#include "graph/dims.hpp"

#include <fmt/core.h>
#include <tenon/error.hpp>

#include <algorithm>
#include <compare>
#include <numeric>
#include <ostream>

#include "core/access.hpp"
#include "core/dtypes.hpp"
#include "core/never_destroyed.hpp"
#include "graph/names.hpp"

namespace tenon {
namespace {

// Products of sums grow exponentially.
constexpr std::size_t most_terms = 1024, most_factors = 64;

struct Atom {
  enum class Kind { name, positive_part, quotient } kind;
  std::string name = {};
  Dim inner = 0, divisor = 1;
};
std::strong_ordering operator<=>(const Atom& a, const Atom& b);
[[maybe_unused]] bool operator==(const Atom& a, const Atom& b) { return std::is_eq(a <=> b); }

using Monomial = std::vector<Atom>;                   // Sorted.
using Polynomial = std::map<Monomial, std::int64_t>;  // The constant belongs to the empty monomial.

}  // namespace

// Opaque outside this file.
struct detail::Terms {};

namespace {

struct PolynomialTerms : detail::Terms {
  Polynomial coefficients;  // None is zero, and the constant is not among them.
};

const Polynomial& terms_of(const Dim& dim) {
  static const NeverDestroyed<Polynomial> none;
  const auto& terms = Access::terms(dim);
  return terms ? static_cast<const PolynomialTerms&>(*terms).coefficients : *none;
}

Polynomial expand(const Dim& dim) {
  Polynomial polynomial = terms_of(dim);
  if (Access::constant(dim) != 0) polynomial[{}] = Access::constant(dim);
  return polynomial;
}

Dim dim_of(Polynomial polynomial) {
  Dim dim = polynomial[{}];
  std::erase_if(polynomial, [](const auto& term) { return term.first.empty() || term.second == 0; });
  if (!polynomial.empty()) Access::terms(dim) = std::make_shared<PolynomialTerms>(PolynomialTerms{{}, polynomial});
  return dim;
}

Dim dim_of(const Atom& atom) { return dim_of(Polynomial{{Monomial{atom}, 1}}); }

std::strong_ordering compare(const Dim& a, const Dim& b) {
  if (const auto order = Access::constant(a) <=> Access::constant(b); order != 0) return order;
  if (Access::terms(a) == Access::terms(b)) return std::strong_ordering::equal;
  return terms_of(a) <=> terms_of(b);
}

std::strong_ordering operator<=>(const Atom& a, const Atom& b) {
  if (const auto order = std::tie(a.kind, a.name) <=> std::tie(b.kind, b.name); order != 0) return order;
  const auto order = compare(a.inner, b.inner);
  return order != 0 ? order : compare(a.divisor, b.divisor);
}

std::int64_t multiply_add(std::int64_t a, std::int64_t b, std::int64_t addend) {
  if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(a, addend, &a))
    throw LimitError("an extent does not fit in 64 bits");
  return a;
}

std::int64_t divide_down(std::int64_t a, std::int64_t positive) { return a / positive - (a % positive < 0 ? 1 : 0); }

// The atom, if `dim` is one atom plus a constant.
const Atom* sole_atom(const Dim& dim) {
  const Polynomial& terms = terms_of(dim);
  if (terms.size() != 1 || terms.begin()->first.size() != 1 || terms.begin()->second != 1) return nullptr;
  return terms.begin()->first.data();
}

Dim positive_part(const Dim& dim) {
  if (is_nonnegative(dim)) return dim;
  if (is_nonnegative(0 - dim)) return 0;
  // One of p and -p stands for both.
  if (terms_of(dim).rbegin()->second < 0) return positive_part(0 - dim) + dim;
  if (const Atom* atom = sole_atom(dim); atom != nullptr && atom->kind == Atom::Kind::positive_part)
    return positive_part(atom->inner + Access::constant(dim));
  return dim_of(Atom{.kind = Atom::Kind::positive_part, .inner = dim});
}

Dim quotient_by_number(const Dim& dividend, std::int64_t divisor) {
  Polynomial whole, rest;
  std::int64_t common = divisor;
  for (const auto& [monomial, coefficient] : expand(dividend)) {
    whole[monomial] = divide_down(coefficient, divisor);
    rest[monomial] = coefficient - whole[monomial] * divisor;
    if (!monomial.empty()) common = std::gcd(common, rest[monomial]);
  }
  for (auto& [monomial, coefficient] : rest) coefficient /= common;
  const Dim remainder = dim_of(rest);
  if (remainder.known()) return dim_of(whole);
  divisor /= common;
  if (const Atom* atom = sole_atom(remainder); atom != nullptr && atom->kind == Atom::Kind::quotient)
    return dim_of(whole) +
           floor_quotient(atom->inner + atom->divisor * Access::constant(remainder), atom->divisor * divisor);
  return dim_of(whole) + dim_of(Atom{.kind = Atom::Kind::quotient, .inner = remainder, .divisor = divisor});
}

// Long division, by leading terms in an order that multiplication keeps.
std::optional<Dim> exact_quotient(Dim dividend, const Dim& divisor) {
  const auto leading = [](const Dim& dim) {
    const Polynomial terms = expand(dim);
    return *std::ranges::max_element(terms, {},
                                     [](const auto& term) { return std::pair(term.first.size(), term.first); });
  };
  const auto [divisor_factors, divisor_coefficient] = leading(divisor);
  Dim quotient = 0;
  for (std::size_t terms = 0; dividend != Dim(0); ++terms) {
    if (terms == most_factors) return std::nullopt;
    const auto [factors, coefficient] = leading(dividend);
    if (coefficient % divisor_coefficient != 0 || !std::ranges::includes(factors, divisor_factors)) return std::nullopt;
    Monomial left;
    std::ranges::set_difference(factors, divisor_factors, std::back_inserter(left));
    const Dim term = dim_of(Polynomial{{left, coefficient / divisor_coefficient}});
    quotient = quotient + term;
    dividend = dividend - term * divisor;
  }
  return quotient;
}

std::string grouped(const Dim& dim) {
  return dim.known() || (sole_atom(dim) != nullptr && Access::constant(dim) == 0) ? str(dim) : "(" + str(dim) + ")";
}

std::string text_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::name) return word_or_quoted(atom.name);
  if (atom.kind == Atom::Kind::positive_part) return "max(" + str(atom.inner) + ", 0)";
  return "floor(" + grouped(atom.inner) + " / " + grouped(atom.divisor) + ")";
}

}  // namespace

Dim::Dim(const char* name) : Dim(std::string(name == nullptr ? "" : name)) {}

Dim::Dim(const std::string& name) : Dim(dim_of(Atom{Atom::Kind::name, name})) {
  if (name.empty()) throw ShapeError("the name of an extent cannot be empty");
}

bool Dim::operator==(const Dim& other) const { return compare(*this, other) == 0; }
std::ostream& Dim::print(std::ostream& out) const { return out << str(*this); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return multiply_add(extent_of(a), 1, extent_of(b));
  Polynomial total = expand(a);
  for (const auto& [monomial, coefficient] : expand(b)) total[monomial] = multiply_add(coefficient, 1, total[monomial]);
  return dim_of(std::move(total));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return multiply_add(extent_of(a), extent_of(b), 0);
  Polynomial product;
  for (const auto& [left, left_coefficient] : expand(a))
    for (const auto& [right, right_coefficient] : expand(b)) {
      Monomial factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      product[factors] = multiply_add(left_coefficient, right_coefficient, product[factors]);
      if (product.size() > most_terms || factors.size() > most_factors)
        throw LimitError(
            fmt::format("an extent has over {} terms, or a term over {} factors", most_terms, most_factors));
    }
  return dim_of(std::move(product));
}

Dim detail::floor_quotient(const Dim& dividend, const Dim& divisor) {
  if (divisor == 0) throw ShapeError(fmt::format("the extent {} is divided by zero", str(dividend)));
  if (is_negated(divisor)) return floor_quotient(0 - dividend, 0 - divisor);
  if (divisor.known()) return quotient_by_number(dividend, extent_of(divisor));
  if (const std::optional<Dim> exact = exact_quotient(dividend, divisor)) return *exact;
  return dim_of(Atom{.kind = Atom::Kind::quotient, .inner = dividend, .divisor = divisor});
}

Dim max_of(const Dim& a, const Dim& b) {
  return a.known() && b.known() ? std::max(extent_of(a), extent_of(b)) : b + positive_part(a - b);
}

Dim min_of(const Dim& a, const Dim& b) {
  return a.known() && b.known() ? std::min(extent_of(a), extent_of(b)) : a - positive_part(a - b);
}

Dim product_of(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies()); }

bool is_nonnegative(const Dim& dim) {
  const auto atom_is = [](const Atom& atom) {
    return atom.kind != Atom::Kind::quotient || (is_nonnegative(atom.inner) && is_nonnegative(atom.divisor));
  };
  return Access::constant(dim) >= 0 && std::ranges::all_of(terms_of(dim), [&](const auto& term) {
           return term.second > 0 && std::ranges::all_of(term.first, atom_is);
         });
}

bool is_negative(const Dim& dim) { return is_nonnegative(-1 - dim); }
bool is_negated(const Dim& dim) { return dim.known() ? extent_of(dim) < 0 : is_nonnegative(0 - dim); }

bool is_polynomial(const Dim& dim) {
  return std::ranges::all_of(terms_of(dim), [](const auto& term) {
    return std::ranges::all_of(term.first, [](const Atom& atom) { return atom.kind == Atom::Kind::name; });
  });
}

std::set<std::string> names_in(const Dim& dim) {
  std::set<std::string> names;
  for (const auto& term : terms_of(dim))
    for (const Atom& atom : term.first) {
      if (atom.kind == Atom::Kind::name) names.insert(atom.name);
      names.merge(names_in(atom.inner));
      names.merge(names_in(atom.divisor));
    }
  return names;
}

Dim substitute(const Dim& dim, const Bindings& bindings) {
  const auto value_of = [&](const Atom& atom) -> Dim {
    if (atom.kind == Atom::Kind::positive_part) return positive_part(substitute(atom.inner, bindings));
    if (atom.kind == Atom::Kind::quotient)
      return floor_quotient(substitute(atom.inner, bindings), substitute(atom.divisor, bindings));
    const auto found = bindings.find(atom.name);
    return found == bindings.end() ? dim_of(atom) : found->second;
  };
  Dim total = Access::constant(dim);
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    Dim term = coefficient;
    for (const Atom& atom : monomial) term = term * value_of(atom);
    total = total + term;
  }
  return total;
}

std::int64_t extent_of(const Dim& dim) {
  if (!dim.known()) throw GraphError(fmt::format("no input's shape gives the extent {}", str(dim)));
  return Access::constant(dim);
}

Extents extents_of(const Shape& shape) {
  Extents extents(shape.size());
  std::ranges::transform(shape, extents.begin(), extent_of);
  return extents;
}

std::string str(const Dim& dim) {
  if (dim.known()) return std::to_string(extent_of(dim));
  std::string text;
  const auto append = [&](const Monomial& monomial, std::int64_t coefficient) {
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text += '-';
    std::string term = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (term == "1" && !monomial.empty()) term.clear();
    for (const Atom& atom : monomial) term += (term.empty() ? "" : "*") + text_of(atom);
    text += term;
  };
  for (const auto& [monomial, coefficient] : terms_of(dim)) append(monomial, coefficient);
  if (Access::constant(dim) != 0) append({}, Access::constant(dim));
  return text;
}

std::string str(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + str(dim);
  return "[" + text + "]";
}

std::string str(const TensorType& type) { return std::string(name_of(type.dtype)) + str(type.shape); }

bool operator==(const Shape& a, const Shape& b) { return std::ranges::equal(a, b); }
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << str(shape); }

}  // namespace tenon
