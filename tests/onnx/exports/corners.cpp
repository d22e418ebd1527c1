// Where ONNX says nothing, or readers differ from Tenon: NaN, infinities, empty axes, integers, repeats and errors.
#include <fmt/core.h>

#include <cmath>

#include "graph/dims.hpp"
#include "onnx/exports/cases.hpp"
#include "ops/build.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using Build = std::function<Vars(const Vars&)>;

Tensor matrix(DType dtype, const std::vector<double>& values, std::int64_t columns) {
  return Tensor::from(values, {std::ssize(values) / columns, columns}).astype(dtype);
}
Tensor indices(const Extents& values) { return Tensor::from(values, {std::ssize(values)}); }

// The inputs have these shapes, and the dtypes of the first call.
void take_built(const TakeCase& take, const std::string& name, const std::vector<Shape>& shapes,
                const std::vector<Tensors>& calls, const Build& build) {
  Vars inputs;
  for (std::size_t i = 0; i < shapes.size(); ++i) inputs.push_back(input("", calls[0][i].dtype(), shapes[i]));
  take({fmt::format("{}, in {}", name, name_of(calls[0][0].dtype())), compile(inputs, build(inputs)), calls});
}

void along_axes(const TakeCase& take, DType dtype) {
  const double inf = infinity, nan = NAN, big = is_float(dtype) ? 1e4 : 0x1.8p62;
  const Tensor rows = matrix(dtype, {nan,  1,   2, 1,    1, nan, 2,    nan,  1,    2,    2,   nan, -inf, -inf, -inf,
                                     -inf, inf, 1, -inf, 2, inf, nan,  -inf, inf,  -inf, 0,   3,   3,    -inf, -inf,
                                     -inf, nan, 0, -0.0, 0, 0.5, -big, -big, -big, -big, big, big, big,  1},
                             4);
  const Tensor ordinary = noise({3, 4}, 1, 3, dtype), none = Tensor::zeros({0, 4}, dtype);
  take_built(take, "along rows", {{"n", 4}}, {{rows}, {ordinary}, {none}}, [](const Vars& in) {
    const Var &x = in[0], columns = transpose(x);
    return Vars{amax(x, 1),
                amin(columns, 0),
                argmax(x, 1),
                argmin(columns, 0),
                argsort(x),
                sort(columns, 0),
                topk(x, 2).indices,
                topk(x, 4).indices,
                cummax(x, 1),
                softmax(x),
                log_softmax(x),
                logsumexp(x, 1),
                softmax(columns, 0),
                any_true(x, 1),
                all_true(x, 1),
                logcumsumexp(x, 1, {.reverse = true}),
                cummin(x, 1, {.reverse = true, .exclusive = true})};
  });
  take_built(take, "totals", {{"n", 4}}, {{is_float(dtype) ? ordinary : rows}, {none}}, [](const Vars& in) {
    const Var& x = in[0];
    return Vars{sum(x),
                sum(x, 0),
                prod(x, 0),
                prod(x, 1),
                mean(x, 0),
                any_true(x),
                all_true(x),
                logsumexp(x, 0),
                l2_norm(x, 0),
                softmax(x, 0),
                argsort(x, 0),
                matmul(transpose(x), x * 1),
                cumsum(x, 0, {.reverse = true}),
                cumprod(x, 0, {.exclusive = true})};
  });
  if (dtype == i64) return;
  take_built(take, "pools", {{"n", 4}}, {{rows}, {ordinary}}, [](const Vars& in) {
    const Var image = reshape(in[0], {1, 1, "n", 4}), pooled = max_pool2d(image, 2, {.stride = 1, .padding = 1});
    Vars outputs{pooled, max_pool2d(image, {1, 4})};
    if (is_float(image.dtype())) outputs.push_back(lop(pooled, in[0], ones_like(pooled)));
    return outputs;
  });
}

// A reader may fuse these into one kernel.
void nan_through_layers(const TakeCase& take, DType dtype) {
  const Tensor image = noise({1, 16, 4, 4}, 1, 9, dtype);
  const Tensor spoilt = eval(set_at(constant(image), {0, 3, 1, 2}, NAN));
  const nn::Store store(1, dtype);
  take_built(take, "a NaN through layers", {image.shape()}, {{spoilt}}, [&](const Vars& in) {
    const auto layer = [&](int number) { return nn::Conv2d(store[number], 16, 16, 1)(in[0]); };
    return Vars{max_pool2d(relu(layer(0)), 2), clip(layer(1), 0, 6), clip(in[0], -1, 1), avg_pool2d(layer(2), 2)};
  });
}

void masks(const TakeCase& take, DType dtype) {
  const Tensor visible = matrix(boolean, {0, 0, 0, 1, 0, 1, 0, 1, 1}, 3);
  take_built(take, "masked attention", {{3, 4}, {3, 3}}, {{noise({3, 4}, 1, 1, dtype), visible}}, [](const Vars& in) {
    const Var y = nn::attention(in[0], in[0], in[0], {.causal = true, .visible = in[1]});
    return Vars{y, grad(sum(square(y)), in[0])};
  });
  take_built(take, "clips", {{1, 5}}, {{matrix(dtype, {NAN, -infinity, infinity, 0.5, -2}, 5)}}, [](const Vars& in) {
    return Vars{clip(in[0], -1, 1), clip(in[0], 0, infinity), clip(in[0], -infinity, 0), clip(in[0], 1, -1)};
  });
  take_built(take, "stabilised", {{2, 2}}, {{matrix(dtype, {-900, 900, 1e-12, -40}, 2)}}, [](const Vars& in) {
    const Var& x = in[0];
    return Vars{log(softmax(x)), log(1 + exp(x)), log(sigmoid(x)), log(sum(exp(x))), grad(sum(log(sigmoid(x))), x)};
  });
}

// ONNX Runtime's optimiser looks at constants in f32, and joins neighbouring ops.
void hard_to_optimise(const TakeCase& take) {
  const Var x = input("x", f64, {3, 3});
  const Tensor values = noise({3, 3}, 1, 1, f64);
  const auto take_one = [&](const char* name, const Var& y) {
    take({name, compile({x}, {-y}), {{values}}, {.of_element = 64}});
  };
  const Var size = abs(x);
  take_one("a factor near 1", size * (1 + 1e-10));
  take_one("a divisor near 1", size / (1 + 1e-10));
  take_one("a tiny term", x * 1e-70 + 1e-60);
  take_one("a tiny difference", x * 1e-70 - 1e-60);
  take_one("a scaled product", matmul(size, size) * 0.1);
  take_one("a product of a quotient", matmul(expand_dims(size, 0) / 3, transpose(size)));
  const Var doubled = 2 * size;
  take_one("a scaled factor of two products", matmul(exp(matmul(doubled / 3, size)), doubled));
  take_one("a dividend near 1", (1 + 1e-10) / size * x);
  take_one("casts in a row", cast(cast(x, f32), f64) + cast(cast(x * 9, i32), f64) + cast(cast(x, boolean), f64));
  take_one("a clipped relu", clip(relu(x), 0.1, 0.7));
  take_one("a padded pool", max_pool2d(pad(reshape(-size, {1, 1, 3, 3}), {{0, 0}, {0, 0}, {1, 1}, {1, 1}}), 2));
  take_one("a smooth gate", x * sigmoid(1.7 * x));
  take_one("a norm", x / sqrt(mean(square(x), -1, keepdims) + 0.1) * shared(noise({3}, 2, 1, f64)));
}

void named_extents(const TakeCase& take, DType dtype) {
  std::vector<Tensors> calls;
  for (const std::int64_t rows : {7, 0, 1, 2, 4}) calls.push_back({noise({rows, 3}, 2, 5, dtype)});
  take_built(take, "slices and shapes", {{"n", 3}}, calls, [](const Vars& in) {
    const Var& x = in[0];
    const Dim n = x.dim(0);
    Vars outputs{reshape(x, {3, n}),
                 reshape(outer(x, x * 1), {n, 9, n}),
                 pad(x, {{1, 2}}, 1),
                 tile(x, {2, 1}),
                 flip(x, {0, 1}),
                 roll(x, 2, 0),
                 arange(n / 2 + 1),
                 eye(n),
                 cast(x, f32) * (n - 3) / (n * n + 1),
                 arange(3) * ((n - 5) / 2),
                 tril(outer(x, x * 1)),
                 x};
    for (const Slice& slice : {Slice{1}, Slice{{}, -2}, Slice{-3}, Slice{3, 5}, Slice{1, {}, 2}, Slice{-2, {}, -2},
                               Slice{4, 0, -1}, Slice{n / 2}}) {
      outputs.insert(outputs.end(), {x[slice], set_at(x, {slice}, 1)});
      if (is_float(x.dtype())) outputs.push_back(grad(sum(square(x[slice])), x));
    }
    return outputs;
  });
  take_built(take, "one row", {{"n", 3}}, calls, [](const Vars& in) { return Vars{in[0][-2], in[0][1]}; });
}

void odd_interfaces(const TakeCase& take) {
  const Var x = input("größe/0", f32, {"a b", "n + 1"}), unused = input("größe/0", i32, {Dim("n") + 1});
  const Var weight = shared(noise({2}, 1)), y = -x;
  const Vars outputs{x, y, y.named("again"), weight, weight, zeros({}), constant(noise({99}, 2)), *Operand(x.dim(0))};
  take({"repeated outputs", compile({x, unused}, outputs), {{noise({2, 3}, 3), Tensor::zeros({5}, i32)}}});
  take({"no inputs", compile({}, {exp(weight)}), {Tensors{}}});
}

void names_in_expressions(const TakeCase& take) {
  const Dim n = "n", m = "m";
  take_built(take, "names in expressions", {{2 * n + 1}, {n * m}},
             {{noise({7}, 1), noise({12}, 2)}, {noise({1}, 1), noise({0}, 2)}},
             [&](const Vars& in) { return Vars{reshape(in[1], {n, m}), in[0] * n, arange(n + 1)}; });
}

void indexing(const TakeCase& take, DType dtype) {
  const Tensor table = noise({4, 3}, 1, 9, dtype);
  std::vector<Tensors> calls;
  for (const Extents& positions : {Extents{1, 3, 1, 1, 0}, {}, {-1, 3}, {4}, {0, -5}})
    calls.push_back({table, indices(positions), noise({std::ssize(positions), 3}, 2, 9, dtype)});
  const auto take_one = [&](const char* name, const Build& build) {
    take_built(take, name, {{4, 3}, {"n"}, {"n", 3}}, calls, build);
  };
  take_one("gathers", [](const Vars& in) { return Vars{in[0][in[1]], tenon::take(transpose(in[0]), in[1], 1)}; });
  take_one("pairs", [](const Vars& in) { return Vars{in[0][{in[1], mod(in[1], 3)}]}; });
  take_one("lines", [](const Vars& in) { return Vars{take_along_axis(in[0], expand_dims(in[1], 1), 0)}; });
  take_one("labels", [](const Vars& in) { return Vars{one_hot(in[1], 4)}; });
  take_one("scatters",
           [](const Vars& in) { return Vars{set_at(in[0], {in[1]}, in[2]), add_at(in[0], {in[1]}, in[2])}; });
  take_one("scattered extremes",
           [](const Vars& in) { return Vars{max_at(in[0], {in[1]}, in[2]), min_at(in[0], {in[1]}, in[2])}; });
  const nn::Embedding embedding(nn::Store(), 4, 2);
  take_one("embedding", [&](const Vars& in) { return Vars{embedding(in[1])}; });
}

void loops(const TakeCase& take, DType dtype) {
  std::vector<Tensors> calls;
  for (const auto& [steps, width] : {std::pair(3, 2), {0, 2}, {3, 0}})
    calls.push_back({noise({steps, width}, 1, 1, dtype)});
  take_built(take, "scans", {{"steps", "width"}}, calls, [](const Vars& in) {
    const auto step = [](const Vars& h, const Vars& x) { return Step{{sin(h[0]) + x[0]}, {h[0], sum(x[0])}}; };
    const Step run = scan(step, {sum(in[0], 0)}, in, {.reverse = true});
    return Vars{run.carry[0], run.outputs[0], run.outputs[1], grad(sum(square(run.outputs[0])), in[0])};
  });

  calls.clear();
  for (const double start : {1.5, 200.0, 1.0001}) calls.push_back({Tensor::full({2}, start, dtype)});
  const auto is_small = [](const Vars& h) { return sum(h[0]) < 100; };
  const auto grown = [](const Vars& h) { return Vars{h[0] * sqrt(h[0])}; };
  take_built(take, "a loop that must finish", {{"n"}}, calls,
             [&](const Vars& in) { return while_loop(is_small, grown, in, 9, {.must_finish = true}); });
  calls.pop_back();
  for (const std::int64_t bound : {5, 50, 1'000'000})
    take_built(take, fmt::format("a loop of at most {} steps", bound), {{"n"}}, calls, [&](const Vars& in) {
      const Var cost = sum(while_loop(is_small, grown, in, bound)[0]);
      return Vars{cost, grad(cost, in[0]), hvp(cost, in, in)[0]};
    });
}

void matrices(const TakeCase& take, DType dtype) {
  const Tensor singular = matrix(dtype, {1, 2, 3, 2, 4, 6, 1, 0, 1}, 3), swapped = matrix(dtype, {0, 1, 1, 0}, 2);
  std::vector<Tensors> calls{{singular.reshape({1, 3, 3})}, {swapped.reshape({1, 2, 2})}};
  for (const Extents& shape : {Extents{2, 12, 12}, {1, 1, 1}, {0, 3, 3}, {2, 0, 0}})
    calls.push_back({eval(cast(constant(noise(shape, 3)) + 4 * eye(shape[1]), dtype))});
  const auto take_one = [&](const char* name, const Build& build) {
    take_built(take, name, {{"count", "n", "n"}}, calls, build);
  };
  take_one("inverse", [](const Vars& in) { return Vars{linalg::inv(in[0])}; });
  take_one("determinant", [](const Vars& in) { return Vars{linalg::logabsdet(in[0])}; });
  take_one("cholesky", [](const Vars& in) { return Vars{linalg::cholesky(in[0])}; });
  take_one("eigh", [](const Vars& in) {
    const linalg::Eigensystem system = linalg::eigh(in[0]);
    return Vars{system.values, system.vectors};
  });
}

void rectangles(const TakeCase& take, DType dtype) {
  std::vector<Tensors> calls{{matrix(dtype, {1, 2, 3, 4, 0, 1, NAN, 1, 1, infinity, 0, 1}, 2).reshape({3, 2, 2})}};
  for (const Extents& shape : {Extents{2, 7, 4}, {2, 3, 6}, {1, 1, 1}, {0, 3, 2}, {2, 0, 3}, {2, 3, 0}})
    calls.push_back({noise(shape, 3, 1, dtype)});
  take_built(take, "qr and svd", {{"count", "m", "n"}}, calls, [](const Vars& in) {
    const auto [q, r] = linalg::qr(in[0]);
    const auto [u, values, vt] = linalg::svd(in[0]);
    return Vars{q, r, u, values, vt};
  });
  calls.push_back({matrix(dtype, {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 3).reshape({2, 3, 3})});
  take_built(take, "lstsq", {{"count", "m", "n"}}, calls,
             [](const Vars& in) { return Vars{linalg::lstsq(in[0], cos(in[0])), linalg::svdvals(in[0])}; });
}

}  // namespace

void corner_cases(const TakeCase& take) {
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    along_axes(take, dtype);
    indexing(take, dtype);
  }
  for (const DType dtype : {boolean, f32}) named_extents(take, dtype);
  for (const DType dtype : {f32, f64}) {
    nan_through_layers(take, dtype);
    masks(take, dtype);
    loops(take, dtype);
    matrices(take, dtype);
    rectangles(take, dtype);
  }
  odd_interfaces(take);
  names_in_expressions(take);
  hard_to_optimise(take);
}

}  // namespace tenon::testing
