// What the programs of this release share: ways to say what should come out, and a main that runs the checks.
// They use no test framework, so that they depend on Tenon and the standard library alone.
#pragma once

#include <tenon/tenon.hpp>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <limits>
#include <sstream>

namespace released {

using namespace tenon;
using Numbers = std::vector<double>;
using Path = std::filesystem::path;

inline constexpr double infinite = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// A tolerance is relative, or absolute below 1. Later releases may round differently, so none asks for equal bits.
inline constexpr double f64_tolerance = 1e-9, f32_tolerance = 1e-5;

struct Checking {
  Path files, tool;  // The stored files and tenon-opt, from the command line.
  int checks = 0, failures = 0;
};
inline Checking& checking() {
  static Checking state;
  return state;
}

inline void expect(bool holds, const std::string& detail = {}, Location where = Location::current()) {
  ++checking().checks;
  if (holds) return;
  ++checking().failures;
  std::cout << where.file << ':' << where.line << ": failed. " << detail << '\n';
}

template <class T>
std::string printed(const T& value) {
  std::ostringstream text;
  text << value;
  return text.str();
}

inline bool is_near(double found, double wanted, double tolerance) {
  if (std::isnan(wanted)) return std::isnan(found);
  if (std::isinf(wanted)) return found == wanted;
  return std::abs(found - wanted) <= tolerance * std::max(std::abs(wanted), 1.0);
}

inline void expect_near(double found, double wanted, double tolerance = f64_tolerance,
                        Location where = Location::current()) {
  expect(is_near(found, wanted, tolerance), printed(found) + " should be " + printed(wanted), where);
}

inline void expect_values(const Tensor& found, const Numbers& wanted, double tolerance = f64_tolerance,
                          Location where = Location::current()) {
  const auto near = [&](double a, double b) { return is_near(a, b, tolerance); };
  expect(std::ranges::equal(found.to_vector<double>(), wanted, near),
         printed(found) + " should be " + printed(Tensor::from(wanted, {std::ssize(wanted)})), where);
}
inline void expect_values(const Var& found, const Numbers& wanted, double tolerance = f64_tolerance,
                          Location where = Location::current()) {
  expect_values(eval(found), wanted, tolerance, where);
}

// The dtype and the shape too.
inline void expect_same(const Tensor& found, const Tensor& wanted, double tolerance = f64_tolerance,
                        Location where = Location::current()) {
  expect(found.dtype() == wanted.dtype() && found.shape() == wanted.shape(), "The types differ.", where);
  expect_values(found, wanted.to_vector<double>(), tolerance, where);
}
inline void expect_same(const Var& found, const Var& wanted, double tolerance = f64_tolerance,
                        Location where = Location::current()) {
  expect_same(eval(found), eval(wanted), tolerance, where);
}

inline void expect_type(const Var& found, DType dtype, const Shape& shape, Location where = Location::current()) {
  expect(found.dtype() == dtype && found.shape() == shape, printed(found), where);
}

inline void expect_mentions(const std::string& text, const std::string& part, Location where = Location::current()) {
  expect(text.find(part) != std::string::npos, '"' + part + "\" should be in:\n" + text, where);
}

template <class Kind, class Action>
void expect_throws(const Action& action, Location where = Location::current()) {
  try {
    static_cast<void>(action());
    expect(false, "Nothing was thrown.", where);
  } catch (const Kind& error) {
    expect(*error.what() != '\0', "The error has no message.", where);
  } catch (const std::exception& error) {
    expect(false, std::string("The error is of another kind: ") + error.what(), where);
  }
}

// ---- Data ----

// A vector, unless a shape is given.
inline Tensor tensor_of(const Numbers& values, const Extents& shape = {-1}) {
  return Tensor::from(values, {std::ssize(values)}).reshape(shape);
}
inline Var reals(const Numbers& values, const Extents& shape = {-1}) { return constant(tensor_of(values, shape)); }
inline Var wholes(const Numbers& values, const Extents& shape = {-1}) {
  return constant(tensor_of(values, shape).astype(i64));
}

// Scattered values in [-1, 1], with no two alike. They do not depend on Tenon's generator.
inline Tensor scattered(const Extents& shape, int seed, DType dtype = f64) {
  const Tensor values = Tensor::zeros(shape, f64);
  double angle = seed, stride = 0.7;
  for (double& value : values.data<double>()) value = std::sin(angle += (stride += 0.37));
  return values.astype(dtype);
}

inline std::string contents_of(const Path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}
inline Path file_with(const Path& path, const std::string& text) {
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

// ---- Running ----

// Runs the checks in a new, empty folder. Usage: PROGRAM [STORED-FILES [TENON-OPT]]
inline int run_checks(int argc, char** argv, std::initializer_list<void (*)()> checks) noexcept {
  try {
    if (argc > 1) checking().files = std::filesystem::absolute(argv[1]);
    if (argc > 2) checking().tool = std::filesystem::absolute(argv[2]);
    std::string scratch = (std::filesystem::temp_directory_path() / "tenon-released-XXXXXX").string();
    if (mkdtemp(scratch.data()) == nullptr) throw std::runtime_error("no scratch folder can be made");
    std::filesystem::current_path(scratch);
    for (void (*check)() : checks) {
      try {
        check();
      } catch (const std::exception& error) {
        expect(false, std::string("A check threw: ") + error.what());
      }
    }
    std::filesystem::remove_all(scratch);
    std::cout << checking().checks << " checks, " << checking().failures << " failed\n";
    return checking().failures == 0 && checking().checks > 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace released
