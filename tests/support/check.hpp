// Short ways to run a graph and say what should come out. Failures point at the caller's line.
#pragma once

#include <gtest/gtest.h>
#include <tenon/tenon.hpp>

#include <limits>

namespace tenon::testing {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
using Numbers = std::vector<double>;
using Builder = std::function<Vars(const Vars&)>;

// An input that the functions below feed with `value`, so that no constant folding can hide a fault.
Var fed(const Tensor& value);
// The same, declared with a shape that may have names in it.
Var fed(const Tensor& value, const Shape& shape);

// Fed vectors, unless a shape is given.
Var typed(DType dtype, const Numbers& values, const std::optional<Extents>& shape = {});
Var floats(const Numbers& values, const std::optional<Extents>& shape = {});
Var doubles(const Numbers& values, const std::optional<Extents>& shape = {});
Var integers(const Numbers& values, const std::optional<Extents>& shape = {});
Var scalar(double value, DType dtype = f32);
// Fed f64 noise in [-1, 1).
Var noisy(const Extents& shape, int seed);

// The fed inputs that the outputs use, and their values.
struct Feed {
  Vars inputs;
  Tensors arguments;
};
Feed feed_for(const Vars& outputs);

Tensors values_of(const Vars& outputs, const CompileOptions& options = {});
Tensor value_of(const Var& output);
Numbers numbers_of(const Var& output);
// From the reference evaluator, with no rewrite and no kernel.
Tensors reference_values_of(const Vars& outputs);

// A tolerance is relative, or absolute below 1. NaN matches NaN.
void expect_close(const Tensor& actual, const Tensor& expected, double tolerance, Location = Location::current());
void expect_values(const Var& actual, const Numbers& expected, double tolerance = 0, Location = Location::current());
// Compiles `actual`, and holds it against the reference values of `expected`.
void expect_same(const Var& actual, const Var& expected, double tolerance = 1e-11, Location = Location::current());
void expect_all_same(const Vars& actual, const Vars& expected, double tolerance = 1e-11,
                     Location = Location::current());
// As it is printed: "f32[batch, 3]".
void expect_type(const Var& actual, std::string_view expected, Location = Location::current());

// What `action` throws, or null.
std::exception_ptr thrown_by(const std::function<void()>& action);
void expect_message(const std::exception& error, std::string_view fragment, Location where);

template <class Kind>
void expect_thrown(const std::exception_ptr& thrown, std::string_view fragment, Location where) {
  try {
    if (thrown) std::rethrow_exception(thrown);
    ADD_FAILURE_AT(where.file, where.line) << "nothing was thrown";
  } catch (const Kind& error) {
    expect_message(error, fragment, where);
  } catch (const std::exception& error) {
    ADD_FAILURE_AT(where.file, where.line) << "the error is of another kind: " << error.what();
  }
}

// The expression throws a Kind whose message has the fragment in it.
#define EXPECT_ERROR(Kind, fragment, ...)                                                                     \
  ::tenon::testing::expect_thrown<Kind>(::tenon::testing::thrown_by([&] { static_cast<void>(__VA_ARGS__); }), \
                                        fragment, ::tenon::Location::current())

}  // namespace tenon::testing
