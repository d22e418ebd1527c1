// Symbolic extents and shapes.
#pragma once

#include <tenon/detail.hpp>
#include <tenon/dtype.hpp>

#include <memory>
#include <optional>
#include <string>

#pragma GCC visibility push(default)
namespace tenon {

/// An extent: a number, a name bound when a function is called, or arithmetic on those.
/// Only a literal 1 broadcasts. Two different names never match.
class Dim {
 public:
  /// A number.
  template <Integer T>
  Dim(T extent) : constant_(static_cast<std::int64_t>(extent)) {}
  /// A name.
  Dim(const char* name);
  Dim(const std::string& name);

  /// The number, if no name is involved.
  std::optional<std::int64_t> known() const { return terms_ ? std::nullopt : std::optional(constant_); }
  /// Whether the two are the same expression, once simplified.
  bool operator==(const Dim&) const;

 private:
  friend struct detail::Access;
  std::ostream& print(std::ostream&) const;
  template <std::same_as<Dim> D>
  friend std::ostream& operator<<(std::ostream&, const D&);

  std::int64_t constant_ = 0;
  std::shared_ptr<const detail::Terms> terms_;
};

namespace detail {
Dim floor_quotient(const Dim& dividend, const Dim& divisor);
}

/// Exact arithmetic on extents.
Dim operator+(const Dim&, const Dim&);
Dim operator-(const Dim&, const Dim&);
Dim operator*(const Dim&, const Dim&);
/// Rounds down.
template <Integer T>
Dim operator/(const Dim& dividend, T divisor) {
  return detail::floor_quotient(dividend, divisor);
}
/// Prints the expression.
template <std::same_as<Dim> D>
std::ostream& operator<<(std::ostream& out, const D& dim) {
  return dim.print(out);
}

/// The extent of each axis.
struct Shape : std::vector<Dim> {
  using vector::vector;
  Shape() = default;
  Shape(const Extents& extents) : vector(extents.begin(), extents.end()) {}
};
/// Whether the ranks and all the extents are the same.
bool operator==(const Shape&, const Shape&);
/// Prints "[batch, 784]".
std::ostream& operator<<(std::ostream&, const Shape&);

/// What is known of a tensor before its elements are.
struct TensorType {
  DType dtype;
  Shape shape;
  bool operator==(const TensorType&) const = default;
};

}  // namespace tenon
#pragma GCC visibility pop
