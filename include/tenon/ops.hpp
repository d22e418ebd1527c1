// Operations on symbolic tensors. Each checks its shapes and dtypes as it is called, and has every derivative.
#pragma once

#include <tenon/var.hpp>

#include <variant>

#pragma GCC visibility push(default)
namespace tenon {

/// 1, -1 or {0, 2}. An empty vector is no axis.
class Axes {
 public:
  Axes() = delete;
  template <Integer T>
  Axes(T axis) : list_(std::vector{static_cast<int>(axis)}) {}
  Axes(std::initializer_list<int> axes) : list_(axes) {}
  Axes(std::vector<int> axes) : list_(std::move(axes)) {}
  /// Every axis.
  static Axes all() { return Axes(std::nullopt); }

 private:
  friend struct detail::Access;
  explicit Axes(std::nullopt_t) {}
  std::optional<std::vector<int>> list_;
};
/// Whether reduced axes stay, with extent 1. Pass `keepdims`.
enum class KeepDims : bool { no, yes };
inline constexpr KeepDims keepdims = KeepDims::yes;

// ---- Making values ----
//
// A float dtype that is left out is f32, but such a value is worked in f64 where it meets an f64.

namespace detail {
// NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): it stands for a dtype that was left out.
inline constexpr DType default_float{0xFF};
}  // namespace detail

/// All zeros.
Var zeros(Shape shape, DType dtype = detail::default_float, Location = Location::current());
/// All ones.
Var ones(Shape shape, DType dtype = detail::default_float, Location = Location::current());
/// With the operand's dtype and shape.
Var zeros_like(Operand), ones_like(Operand);
/// 0, 1, ..., stop - 1.
Var arange(Dim stop, DType dtype = i64, Location = Location::current());
/// The identity matrix.
Var eye(Dim size, DType dtype = detail::default_float, Location = Location::current());
/// `count` evenly spaced values from start to stop, both included, along a new first axis.
Var linspace(Operand start, Operand stop, Dim count, DType dtype = detail::default_float);
/// A cast to an integer saturates, and NaN gives 0.
Var cast(Operand, DType);

// ---- Elementwise ----
// Operands broadcast. Mixed dtypes promote to the later of boolean, u8, i32, i64, f32, f64. `/` and the functions of
// real numbers give f32 on integers. Integer overflow wraps, and integer division by zero gives 0.

/// Arithmetic.
Var operator+(Operand, Operand), operator-(Operand, Operand), operator-(Operand);
Var operator*(Operand, Operand), operator/(Operand, Operand);
/// Comparisons, which give booleans.
Var operator<(Operand, Operand), operator<=(Operand, Operand), operator==(Operand, Operand);
Var operator>(Operand, Operand), operator>=(Operand, Operand), operator!=(Operand, Operand);
/// & and | are bitwise, on booleans and integers; ! is `== 0`.
Var operator&(Operand, Operand), operator|(Operand, Operand), operator!(Operand);
/// These rebind the handle.
Var& operator+=(Var&, Operand), &operator-=(Var&, Operand), &operator*=(Var&, Operand), &operator/=(Var&, Operand);

/// `round` takes halves to the even neighbour.
Var abs(Operand), sign(Operand), floor(Operand), ceil(Operand), round(Operand);
/// Powers. `rsqrt` is 1 / sqrt.
Var square(Operand), sqrt(Operand), rsqrt(Operand), pow(Operand, Operand);
/// Exponentials and logarithms.
Var exp(Operand), expm1(Operand), log(Operand), log1p(Operand), log2(Operand);
/// Circular functions, in radians, and hyperbolic ones.
Var sin(Operand), cos(Operand), tan(Operand), asin(Operand), acos(Operand), atan(Operand);
Var sinh(Operand), cosh(Operand), tanh(Operand), atan2(Operand, Operand);
/// The inverses of the hyperbolic functions.
Var asinh(Operand), acosh(Operand), atanh(Operand);
/// Special functions. `logaddexp` is log(exp(a) + exp(b)), without overflow.
Var erf(Operand), erfc(Operand), lgamma(Operand), logaddexp(Operand, Operand);
/// `digamma` is the derivative of `lgamma`, and `erfinv` the inverse of `erf`.
Var digamma(Operand), erfinv(Operand);
/// The standard normal distribution function, its logarithm, and its inverse. Each keeps its digits in the tails.
Var ndtr(Operand), log_ndtr(Operand), ndtri(Operand);
/// x * log(y) and x * log1p(y), but 0 where x is 0 and y is not NaN.
Var xlogy(Operand x, Operand y), xlog1py(Operand x, Operand y);
/// `gelu` is the erf form.
Var sigmoid(Operand), softplus(Operand), relu(Operand), gelu(Operand), silu(Operand);
/// These pass NaN on.
Var maximum(Operand, Operand), minimum(Operand, Operand), clip(Operand, Operand low, Operand high);
/// The quotient rounds down, so the remainder has the sign of the divisor.
Var floor_divide(Operand, Operand), mod(Operand, Operand);
/// These give booleans.
Var isnan(Operand), isfinite(Operand);
/// The side that is not chosen adds exactly zero to derivatives, even where it is NaN.
Var where(Operand condition, Operand then, Operand otherwise);

// ---- Along axes ----
// Not max, min and norm: max(x, 0) and norm(x, 1) would read as something else.
// Sums and products of booleans and integers, cumulative ones too, are i64.

/// Over no elements these are 0 and 1.
Var sum(Operand, Axes = Axes::all(), KeepDims = {}), prod(Operand, Axes = Axes::all(), KeepDims = {});
/// Tied elements share the derivative.
Var amax(Operand, Axes = Axes::all(), KeepDims = {}), amin(Operand, Axes = Axes::all(), KeepDims = {});
/// Whether any element, or every one, is not zero.
Var any_true(Operand, Axes = Axes::all(), KeepDims = {}), all_true(Operand, Axes = Axes::all(), KeepDims = {});
/// The mean, and the root of the sum of squares.
Var mean(Operand, Axes = Axes::all(), KeepDims = {}), l2_norm(Operand, Axes = Axes::all(), KeepDims = {});
/// These divide by the count, not by one less.
Var variance(Operand, Axes = Axes::all(), KeepDims = {}), stddev(Operand, Axes = Axes::all(), KeepDims = {});
/// log(sum(exp(x))), without overflow.
Var logsumexp(Operand, Axes = Axes::all(), KeepDims = {});
/// A row of -inf has softmax 0 and log_softmax -inf.
Var softmax(Operand, int axis = -1), log_softmax(Operand, int axis = -1);

/// The first of equals; a NaN comes before any number.
Var argmax(Operand, int axis), argmin(Operand, int axis);
/// Ascending and stable, with NaN last.
Var sort(Operand, int axis = -1), argsort(Operand, int axis = -1);
/// What `topk` gives.
struct TopK {
  Var values, indices;
};
/// The k greatest, greatest first; the earlier of equals comes first.
TopK topk(Operand, Dim k, int axis = -1);
/// Options of `searchsorted`.
struct SearchsortedOptions {
  ByName _ = {};
  bool right = false;  ///< Gives the position after any equal elements, and not the one before them.
};
/// For each value, the i64 position at which it would go into `sorted`, whose last axis is in the order of `sort`.
/// A vector serves values of any shape. Otherwise the ranks are equal, and each row serves its own row of values.
Var searchsorted(Operand sorted, Operand values, SearchsortedOptions = {});

/// Options of `cumsum` and its kin.
struct CumulativeOptions {
  ByName _ = {};
  bool reverse = false;    ///< Runs from the end of the axis.
  bool exclusive = false;  ///< Leaves out each element's own value.
};
/// Running sums and products.
Var cumsum(Operand, int axis, CumulativeOptions = {}), cumprod(Operand, int axis, CumulativeOptions = {});
/// The derivative follows the latest of equals.
Var cummax(Operand, int axis, CumulativeOptions = {}), cummin(Operand, int axis, CumulativeOptions = {});
/// log(cumsum(exp(x))), without overflow.
Var logcumsumexp(Operand, int axis, CumulativeOptions = {});

// ---- Shapes ----

/// One extent may be -1.
Var reshape(Operand, Shape shape);
/// Without an order, `transpose` reverses the axes.
Var transpose(Operand), transpose(Operand, Axes order), swapaxes(Operand, int, int);
/// These add axes of extent 1, drop them, and stretch them.
Var expand_dims(Operand, Axes), squeeze(Operand, Axes), broadcast_to(Operand, Shape);
/// These reverse, rotate and repeat whole axes.
Var flip(Operand, Axes), roll(Operand, std::int64_t shift, int axis), tile(Operand, Extents repeats);
/// Each element `count` times in a row.
Var repeat(Operand, Dim count, int axis);
/// Joins along an axis that is there.
Var concatenate(const Vars&, int axis = 0, Location = Location::current());
/// Joins along a new axis.
Var stack(const Vars&, int axis = 0, Location = Location::current());
/// Into equal parts.
Vars split(Operand, int parts, int axis = 0);
/// One pair for each axis, or one for all.
Var pad(Operand, const std::vector<std::pair<int, int>>& before_after, double value = 0);
/// 1 2 3 with two on each side is  1 1 1 2 3 3 3.
Var pad_edge(Operand, const std::vector<std::pair<int, int>>& before_after);
/// The same is  3 2 1 2 3 2 1.
Var pad_reflect(Operand, const std::vector<std::pair<int, int>>& before_after);
/// The same is  2 3 1 2 3 1 2.
Var pad_wrap(Operand, const std::vector<std::pair<int, int>>& before_after);
/// On the last two axes.
Var tril(Operand, int offset = 0), triu(Operand, int offset = 0);
/// On the first two axes, as in NumPy; the diagonal becomes the last.
Var diagonal(Operand), trace(Operand);

// ---- Indexing ----

/// start:stop:step, so Slice{} is `:`. A bound with a name in it counts from the end if it is written negated, as in
/// `0 - Dim("n")`, and otherwise from the start, whatever its value.
struct Slice {
  std::optional<Dim> start = {}, stop = {};
  std::int64_t step = 1;
};
/// NumPy's `...`: all the axes that no other subscript takes.
inline constexpr struct Ellipsis {
} ellipsis;
/// NumPy's `None`: a new axis of extent 1.
inline constexpr struct NewAxis {
} newaxis;

/// One item between the brackets. A position out of range is an IndexError; a boolean mask is a TypeError.
class Subscript {
 public:
  template <Integer T>
  Subscript(T position, Location where = Location::current()) : item_(Dim(position)), where_(where) {}
  template <std::same_as<Slice> S>
  Subscript(S slice, Location where = Location::current()) : item_(std::move(slice)), where_(where) {}
  Subscript(const Dim& position, Location where = Location::current()) : item_(position), where_(where) {}
  Subscript(Ellipsis, Location where = Location::current()) : item_(ellipsis), where_(where) {}
  Subscript(NewAxis, Location where = Location::current()) : item_(newaxis), where_(where) {}
  Subscript(const Var& positions, Location where = Location::current()) : item_(positions), where_(where) {}

  /// The caller's line.
  Location where() const { return where_; }

 private:
  friend struct detail::Access;
  std::variant<Dim, Slice, Ellipsis, NewAxis, Var> item_;
  Location where_;
};

/// A copy with `x[subscripts] = values`. On repeats the last one wins.
Var set_at(Operand, const std::vector<Subscript>&, Operand values);
/// A copy with `x[subscripts] += values`. Repeats add up.
Var add_at(Operand, const std::vector<Subscript>&, Operand values);
/// A copy in which each of `x[subscripts]` is the greatest of itself and its values. Ties share the derivative.
Var max_at(Operand, const std::vector<Subscript>&, Operand values);
/// The same, with the least.
Var min_at(Operand, const std::vector<Subscript>&, Operand values);
/// Picks positions on one axis: the same for every line, or each line its own.
Var take(Operand, Operand positions, int axis), take_along_axis(Operand, Operand positions, int axis);
/// Adds a last axis. A label outside [0, classes) is an IndexError.
Var one_hot(Operand labels, Dim classes, DType dtype = detail::default_float);

// ---- Contractions ----

/// Products, for the ranks that NumPy takes. `matmul` broadcasts its leading axes.
Var dot(Operand, Operand), matmul(Operand, Operand), outer(Operand, Operand);
/// Sums over the left's last axes and the right's first, or over those listed.
Var tensordot(Operand, Operand, int axes = 2), tensordot(Operand, Operand, Axes left, Axes right);
/// Letters, `...`, commas, spaces and an optional `->`. Anything else is refused.
Var einsum(std::string_view subscripts, const Vars& operands, Location = Location::current());

}  // namespace tenon
#pragma GCC visibility pop
