// A Dim is a polynomial in canonical form. Its atoms are names, sizes, max(p, 0) and floor(p / q).
#include "graph/dims.hpp"

#include <fmt/core.h>
#include <tenon/error.hpp>

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>
#include <ostream>

#include "core/access.hpp"
#include "core/dtypes.hpp"
#include "core/never_destroyed.hpp"
#include "core/strides.hpp"
#include "graph/dim_terms.hpp"
#include "graph/names.hpp"

namespace tenon {
namespace {

// Products of sums grow exponentially.
constexpr std::size_t most_terms = 1024, most_factors = 64;
// So do clamps inside clamps. Past this many atoms, it is quicker to plan each size with numbers.
constexpr double greatest_weight = 512;

struct Atom {
  enum class Kind { name, size, positive_part, quotient } kind;
  std::string name = {};
  Dim inner = 0, divisor = 1;
  std::size_t place = 0;  // Of a size, among those of a call.
  SizeRange range = {0, max_elements};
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
  // Most are a multiple of one size or two, and a call at a new size works out hundreds. The multiple is 0 for others.
  std::int64_t multiple = 0;
  std::size_t place = 0;
  std::optional<std::size_t> second_place;
  // How many atoms it has, those inside others too, and whether any is a size.
  double weight = 0;
  bool has_sizes = false;
  Polynomial coefficients;  // None is zero, and the constant is not among them.
};

const PolynomialTerms& summary_of(const Dim& dim) {
  static const NeverDestroyed<PolynomialTerms> none;
  const auto& terms = Access::terms(dim);
  return terms ? static_cast<const PolynomialTerms&>(*terms) : *none;
}

const Polynomial& terms_of(const Dim& dim) { return summary_of(dim).coefficients; }

Polynomial expand(const Dim& dim) {
  Polynomial polynomial = terms_of(dim);
  if (Access::constant(dim) != 0) polynomial[{}] = Access::constant(dim);
  return polynomial;
}

Dim dim_of(Polynomial polynomial) {
  Dim dim = polynomial[{}];
  std::erase_if(polynomial, [](const auto& term) { return term.first.empty() || term.second == 0; });
  if (polynomial.empty()) return dim;
  const auto terms = std::make_shared<PolynomialTerms>();
  const auto is_size = [](const Atom& atom) { return atom.kind == Atom::Kind::size; };
  if (const auto& [atoms, coefficient] = *polynomial.begin();
      polynomial.size() == 1 && atoms.size() <= 2 && std::ranges::all_of(atoms, is_size)) {
    terms->multiple = coefficient;
    terms->place = atoms[0].place;
    if (atoms.size() == 2) terms->second_place = atoms[1].place;
  }
  for (const auto& term : polynomial)
    for (const Atom& atom : term.first) {
      const auto &inner = summary_of(atom.inner), &divisor = summary_of(atom.divisor);
      terms->weight += 1 + inner.weight + divisor.weight;
      terms->has_sizes = terms->has_sizes || is_size(atom) || inner.has_sizes || divisor.has_sizes;
    }
  if (terms->has_sizes && terms->weight > greatest_weight)
    throw LimitError("an extent is too intricate to work out for each call");
  terms->coefficients = std::move(polynomial);
  Access::terms(dim) = terms;
  return dim;
}

bool is_variable(const Atom& atom) { return atom.kind == Atom::Kind::name || atom.kind == Atom::Kind::size; }

Dim dim_of(const Atom& atom) { return dim_of(Polynomial{{Monomial{atom}, 1}}); }

std::strong_ordering compare(const Dim& a, const Dim& b) {
  if (const auto order = Access::constant(a) <=> Access::constant(b); order != 0) return order;
  if (Access::terms(a) == Access::terms(b)) return std::strong_ordering::equal;
  return terms_of(a) <=> terms_of(b);
}

std::strong_ordering operator<=>(const Atom& a, const Atom& b) {
  const auto key = [](const Atom& atom) { return std::tie(atom.kind, atom.name, atom.place, atom.range); };
  if (const auto order = key(a) <=> key(b); order != 0) return order;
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
  if (is_variable(atom)) return word_or_quoted(atom.name);
  if (atom.kind == Atom::Kind::positive_part) return "max(" + str(atom.inner) + ", 0)";
  return "floor(" + grouped(atom.inner) + " / " + grouped(atom.divisor) + ")";
}

// With each name and size replaced by what `value_of` gives for it.
Dim with_variables(const Dim& dim, FunctionRef<Dim(const Atom&)> value_of) {
  if (dim.known()) return dim;
  const auto replaced = [&](const Atom& atom) {
    if (is_variable(atom)) return value_of(atom);
    const Dim inner = with_variables(atom.inner, value_of);
    if (atom.kind == Atom::Kind::positive_part) return positive_part(inner);
    return floor_quotient(inner, with_variables(atom.divisor, value_of));
  };
  Dim total = Access::constant(dim);
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    Dim term = coefficient;
    for (const Atom& atom : monomial) term = term * replaced(atom);
    total = total + term;
  }
  return total;
}

Dim with_names(const Dim& dim, const auto& by_name) {
  return with_variables(dim, [&](const Atom& atom) {
    const auto found = atom.kind == Atom::Kind::name ? by_name.find(atom.name) : by_name.end();
    return found == by_name.end() ? dim_of(atom) : Dim(found->second);
  });
}

// Bounds in floating point, so that they cannot overflow. They are exact as far as any tensor can reach.
struct Interval {
  double low, high;

  static Interval around(std::initializer_list<double> ends) { return {std::min(ends), std::max(ends)}; }
  Interval operator+(const Interval& other) const { return {low + other.low, high + other.high}; }
  Interval operator*(const Interval& other) const {
    return around({low * other.low, low * other.high, high * other.low, high * other.high});
  }
};

Interval interval_of(const Dim& dim, FunctionRef<Interval(const Atom&)> of_variable) {
  const auto exactly = [](std::int64_t number) { return Interval::around({static_cast<double>(number)}); };
  const auto of_atom = [&](const Atom& atom) -> Interval {
    if (is_variable(atom)) return of_variable(atom);
    const auto [low, high] = interval_of(atom.inner, of_variable);
    if (atom.kind == Atom::Kind::positive_part) return {std::max(low, 0.0), std::max(high, 0.0)};
    const Interval by = interval_of(atom.divisor, of_variable);
    if (by.low < 1) return Interval::around({low, -low, high, -high});
    const Interval ratio = Interval::around({low / by.low, low / by.high, high / by.low, high / by.high});
    return {std::floor(ratio.low), std::floor(ratio.high)};
  };
  Interval total = exactly(Access::constant(dim));
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    Interval term = exactly(coefficient);
    for (const Atom& atom : monomial) term = term * of_atom(atom);
    total = total + term;
  }
  return total;
}

Interval bounds_of(const Dim& dim) {
  return interval_of(dim, [](const Atom& atom) {
    return Interval{static_cast<double>(atom.range.least), static_cast<double>(atom.range.most)};
  });
}

std::int64_t as_extent(double number) {
  constexpr auto limit = static_cast<double>(max_elements);
  return std::isnan(number) ? max_elements : static_cast<std::int64_t>(std::clamp(number, -limit, limit));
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
  if (a.known()) return b + a;
  if (b.known()) {
    Dim moved = a;
    Access::constant(moved) = multiply_add(extent_of(b), 1, Access::constant(a));
    return moved;
  }
  Polynomial total = expand(a);
  for (const auto& [monomial, coefficient] : expand(b)) total[monomial] = multiply_add(coefficient, 1, total[monomial]);
  return dim_of(std::move(total));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return multiply_add(extent_of(a), extent_of(b), 0);
  if (a == 1 || b == 1) return a == 1 ? b : a;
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
  if (dividend.known() && divisor.known()) return divide_down(extent_of(dividend), extent_of(divisor));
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

bool ShapeOrder::operator()(const Dim& a, const Dim& b) const { return compare(a, b) < 0; }
bool ShapeOrder::operator()(const Shape& a, const Shape& b) const {
  return std::ranges::lexicographical_compare(a, b, *this);
}

bool is_nonnegative(const Dim& dim) {
  if (dim.known()) return extent_of(dim) >= 0;
  if (has_sizes(dim) && bounds_of(dim).low >= 0) return true;
  const auto atom_is = [](const Atom& atom) {
    return atom.kind != Atom::Kind::quotient || (is_nonnegative(atom.inner) && is_nonnegative(atom.divisor));
  };
  const auto term_is = [&](const auto& term) { return term.second > 0 && std::ranges::all_of(term.first, atom_is); };
  const auto doubtful = std::ranges::find_if_not(terms_of(dim), term_is);
  if (doubtful == terms_of(dim).end()) return Access::constant(dim) >= 0;

  // max(p, 0) may be written p + max(-p, 0).
  const auto cancels_the_rest = [&](const auto& term) {
    const Atom& atom = term.first[0];
    return term.second == 1 && term.first.size() == 1 && atom.kind == Atom::Kind::positive_part &&
           (dim - dim_of(atom) + atom.inner).known() >= 0;
  };
  if (std::ranges::any_of(terms_of(dim), cancels_the_rest)) return true;

  // A minimum is written p - max(q, 0), which is the lesser of p and p - q.
  const auto& [atoms, coefficient] = *doubtful;
  const bool is_only_doubt = std::all_of(std::next(doubtful), terms_of(dim).end(), term_is);
  if (!is_only_doubt || atoms.size() != 1 || atoms[0].kind != Atom::Kind::positive_part) return false;
  const Dim rest = dim - coefficient * dim_of(atoms[0]);
  return is_nonnegative(rest) && is_nonnegative(rest + coefficient * atoms[0].inner);
}

bool is_negative(const Dim& dim) { return is_nonnegative(-1 - dim); }
bool is_nonempty(const Shape& shape) {
  return std::ranges::all_of(shape, [](const Dim& dim) { return is_nonnegative(dim - 1); });
}
bool is_negated(const Dim& dim) { return dim.known() ? extent_of(dim) < 0 : is_nonnegative(0 - dim); }

bool is_polynomial(const Dim& dim) {
  return std::ranges::all_of(terms_of(dim),
                             [](const auto& term) { return std::ranges::all_of(term.first, is_variable); });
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

std::vector<DimTerm> terms_in(const Dim& dim) {
  const auto factor_of = [](const Atom& atom) {
    if (is_variable(atom)) return DimFactor{DimFactor::Kind::name, dim_of(atom), 1};
    const bool divides = atom.kind == Atom::Kind::quotient;
    return DimFactor{divides ? DimFactor::Kind::quotient : DimFactor::Kind::positive_part, atom.inner, atom.divisor};
  };
  std::vector<DimTerm> terms;
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    terms.push_back({coefficient, {}});
    for (const Atom& atom : monomial) terms.back().factors.push_back(factor_of(atom));
  }
  if (Access::constant(dim) != 0) terms.push_back({Access::constant(dim), {}});
  return terms;
}

Dim substitute(const Dim& dim, const Bindings& bindings) { return with_names(dim, bindings); }
Dim with_meanings(const Dim& dim, const Meanings& meanings) { return with_names(dim, meanings); }

Dim size_in(const SizeRange& range, std::size_t place, const std::string& name) {
  if (range.least == range.most) return range.least;
  return dim_of(Atom{.kind = Atom::Kind::size, .name = name, .place = place, .range = range});
}

bool has_sizes(const Dim& dim) { return summary_of(dim).has_sizes; }

Dim with_sizes(const Dim& dim, Sizes sizes) {
  return with_variables(
      dim, [&](const Atom& atom) { return atom.kind == Atom::Kind::size ? Dim(sizes[atom.place]) : dim_of(atom); });
}

std::int64_t evaluate_terms(const Dim& dim, Sizes sizes) {
  std::int64_t total = Access::constant(dim);
  if (const PolynomialTerms& terms = summary_of(dim); terms.multiple != 0) {
    const std::int64_t second = terms.second_place ? sizes[*terms.second_place] : 1;
    return multiply_add(multiply_add(sizes[terms.place], second, 0), terms.multiple, total);
  }
  const auto value_of = [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::size) return sizes[atom.place];
    if (atom.kind == Atom::Kind::name) return extent_of(dim);
    const std::int64_t inner = extent_at(atom.inner, sizes);
    if (atom.kind == Atom::Kind::positive_part) return std::max<std::int64_t>(inner, 0);
    return extent_of(floor_quotient(inner, extent_at(atom.divisor, sizes)));
  };
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    std::int64_t term = 1;
    for (const Atom& atom : monomial) term = multiply_add(term, value_of(atom), 0);
    total = multiply_add(term, coefficient, total);
  }
  return total;
}

Extents extents_at(const Shape& shape, Sizes sizes) {
  Extents extents(shape.size());
  std::ranges::transform(shape, extents.begin(), [&](const Dim& dim) { return extent_at(dim, sizes); });
  return extents;
}

std::int64_t estimate(const Dim& dim) {
  if (dim.known()) return extent_of(dim);
  const auto typical = [](const Atom& atom) {
    constexpr double of_a_name = 1024;
    const double middle =
        std::sqrt(std::max(static_cast<double>(atom.range.least - 1), 1.0) * static_cast<double>(atom.range.most));
    return Interval::around({atom.kind == Atom::Kind::name
                                 ? of_a_name
                                 : std::max(std::round(middle), static_cast<double>(atom.range.least))});
  };
  return std::max<std::int64_t>(as_extent(interval_of(dim, typical).high), 1);
}

std::int64_t most_of(const Dim& dim) { return dim.known() ? extent_of(dim) : as_extent(bounds_of(dim).high); }

bool is_known(const Shape& shape) {
  return std::ranges::all_of(shape, [](const Dim& dim) { return dim.known().has_value(); });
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
