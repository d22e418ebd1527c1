// The scalar functions on plain numbers.
#pragma once

#include "core/dtypes.hpp"
#include "ops/scalar/normal.hpp"
#include "ops/scalar/scalar_helpers.hpp"

namespace tenon {

enum class Fn : std::uint8_t {
#define SCALAR(name, ...) name,
#include "ops/scalar/scalar_functions.inc"
#undef SCALAR
};

// The dtypes that a function takes. A test takes any, and gives booleans.
enum class Domain : std::uint8_t { any, test, number, real, bits, key };

constexpr bool accepts(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::number: return dtype != boolean;
    case Domain::real: return is_float(dtype);
    case Domain::bits: return !is_float(dtype);
    case Domain::key: return dtype == i64;
    default: return true;
  }
}

// A sum is a linear function that commutes; a product commutes too.
enum class Algebra : std::uint8_t { plain, symmetric, linear, sum, product, quotient };

struct FnInfo {
  std::string_view name;
  std::size_t arity;
  Domain domain;
  Algebra algebra;
};

inline constexpr std::array scalar_functions{
#define SCALAR(name, arity, domain, algebra, ...) FnInfo{#name, arity, Domain::domain, Algebra::algebra},
#include "ops/scalar/scalar_functions.inc"
#undef SCALAR
};

constexpr const FnInfo& info_of(Fn fn) { return scalar_functions[static_cast<std::size_t>(fn)]; }

// Calls f.operator()<fn>().
template <class F>
decltype(auto) with_function(Fn fn, F&& f) {
  switch (fn) {
#define SCALAR(name, ...) \
  case Fn::name: return f.template operator()<Fn::name>();
#include "ops/scalar/scalar_functions.inc"
#undef SCALAR
  }
  __builtin_unreachable();
}

namespace scalar {

template <Fn F, class T>
using Result = std::conditional_t<info_of(F).domain == Domain::test, bool, T>;

template <Fn F>
struct Formula;
#define SCALAR(name, arity, domain, algebra, value, ...)       \
  template <>                                                  \
  struct Formula<Fn::name> {                                   \
    template <class T>                                         \
    static Result<Fn::name, T> of(T a, [[maybe_unused]] T b) { \
      return static_cast<Result<Fn::name, T>>(value);          \
    }                                                          \
  };
#include "ops/scalar/scalar_functions.inc"
#undef SCALAR

}  // namespace scalar
}  // namespace tenon
