#include "support/check.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/traverse.hpp"
#include "ops/default_floats.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

// Each thread has its own, so that it can stand for a rank.
std::map<std::uint64_t, Tensor>& fed_values() {
  thread_local std::map<std::uint64_t, Tensor> by_input;
  return by_input;
}

// Those that the running test has fed, so that its results do not depend on the tests before it.
Vars& inputs_with_names() {
  thread_local Vars newest_first;
  thread_local const ::testing::TestInfo* owner = nullptr;
  const ::testing::TestInfo* running = ::testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(owner, running) != running) newest_first.clear();
  return newest_first;
}

Bindings bindings_of(const Vars& inputs) {
  Bindings bindings;
  for (const Var& x : inputs)
    for (std::size_t axis = 0; axis < x.shape().size(); ++axis)
      for (const std::string& name : names_in(x.shape()[axis])) bindings[name] = fed_values()[id_of(x)].shape()[axis];
  return bindings;
}

bool is_close(double actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance * std::max(std::abs(expected), 1.0);
}

}  // namespace

Feed feed_for(const Vars& outputs) {
  Feed feed;
  for (const NodePtr& node : topological_order(outputs))
    if (fed_values().contains(node->id)) feed.inputs.push_back(output_of(node));
  // A graph may use an input's extents and not its elements.
  for (const Var& x : inputs_with_names()) {
    const Bindings bound = bindings_of(feed.inputs);
    if (std::ranges::none_of(bindings_of({x}), [&](const auto& name) { return bound.contains(name.first); }))
      feed.inputs.push_back(x);
  }
  for (const Var& x : feed.inputs) feed.arguments.push_back(fed_values()[id_of(x)]);
  return feed;
}

Var fed(const Tensor& value) { return fed(value, value.shape()); }

Var fed(const Tensor& value, const Shape& shape) {
  Var x = input("x" + std::to_string(fed_values().size()), value.dtype(), shape);
  fed_values()[id_of(x)] = value;
  if (shape != value.shape()) inputs_with_names().insert(inputs_with_names().begin(), x);
  return x;
}

Var typed(DType dtype, const Numbers& values, const std::optional<Extents>& shape) {
  return fed(Tensor::from(values, shape.value_or(Extents{std::ssize(values)})).astype(dtype));
}
Var floats(const Numbers& values, const std::optional<Extents>& shape) { return typed(f32, values, shape); }
Var doubles(const Numbers& values, const std::optional<Extents>& shape) { return typed(f64, values, shape); }
Var integers(const Numbers& values, const std::optional<Extents>& shape) { return typed(i64, values, shape); }
Var scalar(double value, DType dtype) { return fed(Tensor::full({}, value, dtype)); }
Var noisy(const Extents& shape, int seed) { return fed(noise(shape, seed, 1, f64)); }

Tensors values_of(const Vars& outputs, const CompileOptions& options) {
  Vars used = outputs;
  for (const Update& update : options.updates) used.push_back(update.value);
  const Feed feed = feed_for(used);
  return compile(feed.inputs, outputs, options)(feed.arguments);
}
Tensor value_of(const Var& output) { return values_of({output})[0]; }
Numbers numbers_of(const Var& output) { return value_of(output).to_vector<double>(); }

Tensors reference_values_of(const Vars& outputs) {
  const Feed feed = feed_for(outputs);
  const auto bindings = bindings_of(feed.inputs);
  // A fused body may have names of its own, which stay.
  const auto bound = [&](const Dim& dim) { return with_meanings(dim, {bindings.begin(), bindings.end()}); };
  return evaluate(with_extents(Body{feed.inputs, with_defaults_widened(outputs)}, bound), feed.arguments);
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance, Location where) {
  bool same = actual.dtype() == expected.dtype() && actual.shape() == expected.shape();
  if (same && is_float(actual.dtype())) {
    same = std::ranges::equal(actual.to_vector<double>(), expected.to_vector<double>(),
                              [&](double a, double b) { return is_close(a, b, tolerance); });
  } else if (same) {
    same = actual.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>();
  }
  if (!same) ADD_FAILURE_AT(where.file, where.line) << "the result is\n" << actual << "\nbut should be\n" << expected;
}

void expect_values(const Var& actual, const Numbers& expected, double tolerance, Location where) {
  const Tensor values = value_of(actual).reshape({-1});
  const Tensor wanted = Tensor::from(expected, {std::ssize(expected)});
  expect_close(values, wanted.astype(values.dtype()), tolerance, where);
}

void expect_same(const Var& actual, const Var& expected, double tolerance, Location where) {
  expect_all_same({actual}, {expected}, tolerance, where);
}

void expect_all_same(const Vars& actual, const Vars& expected, double tolerance, Location where) {
  ASSERT_EQ(actual.size(), expected.size());
  const Tensors computed = values_of(actual), wanted = reference_values_of(expected);
  for (std::size_t i = 0; i < wanted.size(); ++i) expect_close(computed[i], wanted[i], tolerance, where);
}

void expect_type(const Var& actual, std::string_view expected, Location where) {
  if (const std::string type = str(type_of(actual)); type != expected)
    ADD_FAILURE_AT(where.file, where.line) << "the type is " << type << " but should be " << expected;
}

std::exception_ptr thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

void expect_message(const std::exception& error, std::string_view fragment, Location where) {
  if (std::string_view(error.what()).find(fragment) == std::string_view::npos)
    ADD_FAILURE_AT(where.file, where.line) << "the message is\n" << error.what() << "\nbut should have\n" << fragment;
}

}  // namespace tenon::testing
