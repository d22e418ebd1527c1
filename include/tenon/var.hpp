// The symbolic graph.
#pragma once

#include <tenon/dim.hpp>
#include <tenon/tensor.hpp>

#include <string_view>

#pragma GCC visibility push(default)
namespace tenon {

/// A line of the user's source. Leave parameters of this type to their default.
struct Location {
  const char* file;
  int line;
  /// As a default argument, the caller's line.
  static constexpr Location current(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

/// First member of an options struct, so that {2, 2} cannot quietly mean stride 2 and padding 2.
struct ByName {
  ByName() = default;
};

class Subscript;

/// A symbolic tensor: a cheap handle on one output of an immutable node.
class [[nodiscard]] Var {
 public:
  /// An empty handle, as a moved-from one is. Using it is an Error.
  Var() = default;
  Var(const Var&) = default;
  Var(Var&&) noexcept = default;
  /// Rebinds the handle, so `x[0] = y` does not compile: use set_at.
  Var& operator=(const Var&) & = default;
  Var& operator=(Var&&) & noexcept = default;

  /// The type of its elements.
  DType dtype() const;
  /// Its extents, which may be names.
  const Shape& shape() const;
  /// One extent. A negative axis counts from the end.
  Dim dim(int axis) const;
  /// The number of axes.
  int rank() const;
  /// What errors and text call this value; empty if nothing.
  const std::string& name() const;
  /// The same value, under a name.
  Var named(std::string name) const;

  /// NumPy's basic and integer-array indexing: `x[{0, Slice{1, 3}, rows}]`.
  Var operator[](const Subscript& index) const;
  Var operator[](std::initializer_list<Subscript> indices) const;

  /// A snapshot of a shared variable, on the CPU.
  Tensor value() const;
  /// Copies `value` into a shared variable of the same dtype and shape.
  void set_value(const Tensor& value) const;

  /// The primitive that made this value. An elementwise op is named as its function: "exp", "add".
  std::string_view op_name() const;
  /// The values that it was made from.
  std::vector<Var> operands() const;
  /// Whether both handles are on the same value.
  bool is(const Var& other) const { return node_ == other.node_ && index_ == other.index_; }

 private:
  friend struct detail::Access;
  std::shared_ptr<const detail::Node> node_;
  std::shared_ptr<const std::string> name_;
  std::size_t index_ = 0;
};
/// Values, in order.
using Vars = std::vector<Var>;

/// Prints the name, or else the op, and the type.
std::ostream& operator<<(std::ostream&, const Var&);

/// What ops take. It records the caller's source line, which follows the value through derivatives and rewrites.
/// Numbers and Dims are weakly typed: f32 * 0.5 is f32. An expression of only those stays weak, in double
/// precision, until it meets a typed value.
class Operand {
 public:
  Operand(const Var& var, Location where = Location::current()) : var_(var), where_(where) {}
  Operand(const Dim& extent, Location where = Location::current());
  template <Number T>
  Operand(T number, Location where = Location::current()) : where_(where) {
    if constexpr (std::floating_point<T>) {
      hold(static_cast<double>(number));
    } else {
      hold(static_cast<std::int64_t>(number), std::same_as<T, bool> ? boolean : i64);
    }
  }

  /// The value.
  const Var& operator*() const { return var_; }
  const Var* operator->() const { return &var_; }
  /// The caller's line.
  Location where() const { return where_; }

 private:
  void hold(double number);
  void hold(std::int64_t number, DType dtype);
  Var var_;
  Location where_;
};

/// An argument of a function.
Var input(std::string name, DType dtype, Shape shape, Location = Location::current());
/// State that lives between calls. Copies `initial`.
Var shared(const Tensor& initial, std::string name = {}, Location = Location::current());
/// Copies `value`.
Var constant(const Tensor& value, Location = Location::current());
/// The outputs with each old value swapped for a new one of the same type, all at once.
Vars replace(const Vars& outputs, const std::vector<std::pair<Var, Var>>& old_and_new, Location = Location::current());
/// The graph, one node per line. Deterministic.
std::string to_text(const Vars& outputs);

}  // namespace tenon
#pragma GCC visibility pop
