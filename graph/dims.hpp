// The algebra of extents, beyond what users need.
#pragma once

#include <tenon/dim.hpp>

#include <map>
#include <set>
#include <span>

namespace tenon {

using detail::floor_quotient;
Dim max_of(const Dim& a, const Dim& b);
Dim min_of(const Dim& a, const Dim& b);
Dim product_of(const Shape& shape);

// An order with no meaning, for sets and maps.
struct ShapeOrder {
  bool operator()(const Dim& a, const Dim& b) const;
  bool operator()(const Shape& a, const Shape& b) const;
};

// These say what holds for every binding; false means "not shown".
bool is_nonnegative(const Dim& dim);
bool is_negative(const Dim& dim);
bool is_nonempty(const Shape& shape);
bool is_negated(const Dim& dim);  // Below zero once its names are positive, like -1 or -n.

// False if it divides or clamps. Only polynomials that are equal in value are sure to be equal in form.
bool is_polynomial(const Dim& dim);

using Bindings = std::map<std::string, std::int64_t, std::less<>>;
std::set<std::string> names_in(const Dim& dim);
Dim substitute(const Dim& dim, const Bindings& bindings);
// The same, with any extents in place of the names.
using Meanings = std::map<std::string, Dim, std::less<>>;
Dim with_meanings(const Dim& dim, const Meanings& meanings);

// ---- Sizes ----
// While a class of sizes is planned, a size stands where the name was. Its range is known, and each call gives its
// number.

struct SizeRange {
  std::int64_t least, most;
  auto operator<=>(const SizeRange&) const = default;
};
// The numbers of one call, each in its size's place.
using Sizes = std::span<const std::int64_t>;
// The first place is kept for a kernel that runs its body on blocks, and has a size of its own for their length.
inline constexpr std::size_t block_length_place = 0;

// Just the number, if the range holds only one. The name is for messages.
Dim size_in(const SizeRange& range, std::size_t place, const std::string& name);
bool has_sizes(const Dim& dim);
// Names stay as they are.
Dim with_sizes(const Dim& dim, Sizes sizes);
std::int64_t evaluate_terms(const Dim& dim, Sizes sizes);  // For one that is not a plain number.
inline std::int64_t extent_at(const Dim& dim, Sizes sizes) {
  const std::optional<std::int64_t> number = dim.known();
  return number ? *number : evaluate_terms(dim, sizes);
}
Extents extents_at(const Shape& shape, Sizes sizes);

// For weighing costs, and never for deciding what is right. A number is itself, a size counts as the middle of its
// range, and a name as large. Only the number 0 gives 0.
std::int64_t estimate(const Dim& dim);
// No call gives more.
std::int64_t most_of(const Dim& dim);

bool is_known(const Shape& shape);
// For extents that have been bound.
std::int64_t extent_of(const Dim& dim);
Extents extents_of(const Shape& shape);

std::string str(const Dim& dim);
std::string str(const Shape& shape);
std::string str(const TensorType& type);

}  // namespace tenon
