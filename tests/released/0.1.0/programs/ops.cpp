// The ops, against values worked by hand or by the C library.
#include <numbers>

#include "expect.hpp"

namespace released {
namespace {

Var two_rows() { return reals({1, 5, 3, 4, 2, 6}, {2, 3}); }

void making_values() {
  expect_same(zeros({2}), constant(Tensor::zeros({2}, f32)));
  expect_same(ones({2}), constant(Tensor::full({2}, 1, f32)));
  expect_same(zeros({2}, i64), zeros_like(wholes({3, 4})));
  expect_same(ones({2}, f64), ones_like(reals({3, 4})));
  expect_same(arange(3), wholes({0, 1, 2}));
  expect_same(arange(2, f64), reals({0, 1}));
  expect_same(eye(2, f64), reals({1, 0, 0, 1}, {2, 2}));
  expect_same(linspace(1, 2, 3, f64), reals({1, 1.5, 2}));
  expect_type(eye("n"), f32, {"n", "n"});
  expect_type(linspace(0, 1, 5), f32, {5});
  expect_values(cast(reals({-1.9, 1e30, not_a_number}), i32), {-1, 2147483647, 0});
}

void dtypes() {
  const Var single = ones({2}), count = ones({2}, i32), flag = ones({2}, boolean);
  expect_type(single * 0.5, f32, {2});
  expect_type(single + reals({1, 2}), f64, {2});
  expect_type(count * count.dim(0), i32, {2});
  expect_type(count / count, f32, {2});
  expect_type(arange(4) * 0.1, f32, {4});
  expect_type(where(flag, 0.1, 0.2), f32, {2});
  expect_type(flag & true, boolean, {2});
  expect_type(sum(flag), i64, {});
}

void operators() {
  const Var a = reals({1, 4, 6}), b = reals({2, 4, 3});
  expect_values(a + b, {3, 8, 9});
  expect_values(a - b, {-1, 0, 3});
  expect_values(-a, {-1, -4, -6});
  expect_values(a * b, {2, 16, 18});
  expect_values(a / b, {0.5, 1, 2});
  expect_values(1 + 2 * a - a / 2.0F, {2.5, 7, 10});
  expect_values(stack({(a < b), (a <= b), (a == b), (a > b), (a >= b), (a != b)}),
                {1, 0, 0, 1, 1, 0, 0, 1, 0, 0, 0, 1, 0, 1, 1, 1, 0, 1});
  expect_values(wholes({6}) & 3, {2});
  expect_values(wholes({6}) | 3, {7});
  expect_values(!(a - b), {0, 1, 0});
  Var changed = a;
  changed += b;
  changed -= 1;
  changed *= b;
  changed /= 4;
  expect_values(changed, {1, 7, 6});
  expect_values(a, {1, 4, 6});
}

void expect_function(Var (*function)(Operand), double (*reference)(double), Location where = Location::current()) {
  expect_values(function(reals({0.25, 0.75})), {reference(0.25), reference(0.75)}, f64_tolerance, where);
}

void real_functions() {
  expect_function(tenon::sqrt, std::sqrt);
  expect_function(tenon::exp, std::exp);
  expect_function(tenon::expm1, std::expm1);
  expect_function(tenon::log, std::log);
  expect_function(tenon::log1p, std::log1p);
  expect_function(tenon::log2, std::log2);
  expect_function(tenon::sin, std::sin);
  expect_function(tenon::cos, std::cos);
  expect_function(tenon::tan, std::tan);
  expect_function(tenon::asin, std::asin);
  expect_function(tenon::acos, std::acos);
  expect_function(tenon::atan, std::atan);
  expect_function(tenon::sinh, std::sinh);
  expect_function(tenon::cosh, std::cosh);
  expect_function(tenon::tanh, std::tanh);
  expect_function(tenon::erf, std::erf);
  expect_function(tenon::erfc, std::erfc);
  expect_function(tenon::lgamma, std::lgamma);
  expect_function(square, [](double x) { return x * x; });
  expect_function(rsqrt, [](double x) { return 1 / std::sqrt(x); });
  expect_function(sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
  expect_function(softplus, [](double x) { return std::log1p(std::exp(x)); });
  expect_function(silu, [](double x) { return x / (1 + std::exp(-x)); });
  expect_function(gelu, [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; });
  expect_values(pow(reals({4, 9}), 1.5), {8, 27});
  expect_values(atan2(reals({1}), -1), {0.75 * std::numbers::pi});
  expect_values(logaddexp(reals({1000}), 1000), {1000 + std::numbers::ln2});
}

void steps_and_choices() {
  const Var x = reals({-1.5, 0, 2.5}), odd = reals({1, infinite, not_a_number});
  expect_values(abs(x), {1.5, 0, 2.5});
  expect_values(sign(x), {-1, 0, 1});
  expect_values(floor(x), {-2, 0, 2});
  expect_values(ceil(x), {-1, 0, 3});
  expect_values(round(x), {-2, 0, 2});
  expect_values(relu(x), {0, 0, 2.5});
  expect_values(maximum(odd, 2), {2, infinite, not_a_number});
  expect_values(minimum(odd, 2), {1, 2, not_a_number});
  expect_values(clip(x, -1, 1), {-1, 0, 1});
  expect_values(floor_divide(wholes({-7, 7}), 2), {-4, 3});
  expect_values(mod(wholes({-7, 7}), 3), {2, 1});
  expect_values(isnan(odd), {0, 0, 1});
  expect_values(isfinite(odd), {1, 0, 0});
  expect_values(where(x > 0, x, 9), {9, 9, 2.5});
}

void expect_reduction(Var (*reduction)(Operand, Axes, KeepDims), const Numbers& of_rows,
                      Location where = Location::current()) {
  const Var kept = reduction(two_rows() - 1, -1, keepdims);
  expect(kept.shape() == Shape{2, 1}, printed(kept), where);
  expect_values(kept, of_rows, f64_tolerance, where);
}

void reductions() {
  // The rows are 0, 4, 2 and 3, 1, 5.
  expect_reduction(sum, {6, 9});
  expect_reduction(prod, {0, 15});
  expect_reduction(amax, {4, 5});
  expect_reduction(amin, {0, 1});
  expect_reduction(any_true, {1, 1});
  expect_reduction(all_true, {0, 1});
  expect_reduction(mean, {2, 3});
  expect_reduction(l2_norm, {std::sqrt(20), std::sqrt(35)});
  expect_reduction(variance, {8.0 / 3, 8.0 / 3});
  expect_reduction(stddev, {std::sqrt(8.0 / 3), std::sqrt(8.0 / 3)});
  const double of_first = std::log(1 + std::exp(4) + std::exp(2));
  expect_reduction(logsumexp, {of_first, of_first + 1});

  // With no axes given, each takes them all.
  const Var x = reals({1, 3, 3, 1}, {2, 2});
  expect_values(stack({sum(x), prod(x), amax(x), amin(x), mean(x), variance(x), stddev(x), l2_norm(x), logsumexp(x)}),
                {8, 9, 3, 1, 2, 1, 1, std::sqrt(20), std::log(2 * std::exp(1) + 2 * std::exp(3))});
  expect_values(stack({any_true(x > 2), all_true(x > 2)}), {1, 0});
  expect_type(sum(x, {0, 1}, KeepDims::no), f64, {});
  expect_type(sum(x, Axes::all(), KeepDims::yes), f64, {1, 1});
  expect_same(sum(x, std::vector<int>{}), x);
}

void along_one_axis() {
  const Var x = two_rows(), logits = log(reals({1, 3, 1, 1}, {2, 2}));
  expect_values(softmax(logits), {0.25, 0.75, 0.5, 0.5});
  expect_values(softmax(logits, 0), {0.5, 0.75, 0.5, 0.25});
  expect_same(log_softmax(logits), log(softmax(logits)));
  expect_same(log_softmax(logits, 0), log(softmax(logits, 0)));
  expect_same(argmax(x, 1), wholes({1, 2}));
  expect_same(argmin(x, 0), wholes({0, 1, 0}));
  expect_values(sort(x), {1, 3, 5, 2, 4, 6});
  expect_values(sort(x, 0), {1, 2, 3, 4, 5, 6});
  expect_values(argsort(x), {0, 2, 1, 1, 0, 2});
  expect_values(argsort(x, 0), {0, 1, 0, 1, 0, 1});
  const auto [greatest, places] = topk(x, 2);
  expect_values(greatest, {5, 3, 6, 4});
  expect_values(places, {1, 2, 2, 0});
  const TopK of_columns = topk(x, 1, 0);
  expect_values(of_columns.values, {4, 5, 6});
  expect_values(of_columns.indices, {1, 0, 1});

  const CumulativeOptions of_later{.reverse = true, .exclusive = true};
  expect_values(cumsum(x, 1), {1, 6, 9, 4, 6, 12});
  expect_values(cumsum(x, 1, of_later), {8, 3, 0, 8, 6, 0});
  expect_values(cumprod(x, 1), {1, 5, 15, 4, 8, 48});
  expect_values(cummax(x, 1), {1, 5, 5, 4, 4, 6});
  expect_values(cummin(x, 1, {.reverse = true}), {1, 3, 3, 2, 2, 6});
  expect_same(logcumsumexp(log(x), 1), log(cumsum(x, 1)));
}

void shapes() {
  const Var x = two_rows(), pair = reals({1, 2}), cube = zeros({2, 3, 4}), matrix = reals({1, 2, 3, 4}, {2, 2});
  expect_same(reshape(x, {-1, 2}), reals({1, 5, 3, 4, 2, 6}, {3, 2}));
  expect_same(transpose(x), reals({1, 4, 5, 2, 3, 6}, {3, 2}));
  expect_type(transpose(cube, {1, 2, 0}), f32, {3, 4, 2});
  expect_type(swapaxes(cube, 0, -1), f32, {4, 3, 2});
  expect_type(expand_dims(pair, {0, 2}), f64, {1, 2, 1});
  expect_same(squeeze(expand_dims(pair, 0), 0), pair);
  expect_values(broadcast_to(pair, {2, 2}), {1, 2, 1, 2});
  expect_values(flip(x, 1), {3, 5, 1, 6, 2, 4});
  expect_values(roll(x, 1, 1), {3, 1, 5, 6, 4, 2});
  expect_values(tile(pair, {2}), {1, 2, 1, 2});
  expect_values(repeat(pair, 2, 0), {1, 1, 2, 2});
  expect_same(concatenate({pair, -pair}), reals({1, 2, -1, -2}));
  expect_values(concatenate({matrix, matrix}, 1), {1, 2, 1, 2, 3, 4, 3, 4});
  expect_same(stack({pair, -pair}, 1), reals({1, -1, 2, -2}, {2, 2}));
  expect_values(split(x, 2)[1], {4, 2, 6});
  expect_values(split(x, 3, 1)[2], {3, 6});
  expect_values(pad(pair, {{1, 2}}), {0, 1, 2, 0, 0});
  expect_values(pad(matrix, {{0, 0}, {1, 0}}, 9), {9, 1, 2, 9, 3, 4});
  expect_values(stack({tril(matrix), triu(matrix)}), {1, 0, 3, 4, 1, 2, 0, 4});
  expect_values(stack({tril(matrix, -1), triu(matrix, 1)}), {0, 0, 3, 0, 0, 2, 0, 0});
  expect_values(diagonal(matrix), {1, 4});
  expect_values(trace(matrix), {5});
}

void indexing() {
  const Var x = two_rows(), twice_then_first = wholes({2, 2, 0});
  expect_values(x[-1], {4, 2, 6});
  expect_values(x[x.dim(0) - 2], {1, 5, 3});
  expect_values(x[{0, Slice{1, 3}}], {5, 3});
  expect_values(x[{Slice{}, Slice{.start = 2, .stop = 0, .step = -1}}], {3, 5, 6, 2});
  expect_values(x[{ellipsis, twice_then_first}], {3, 3, 1, 6, 6, 4});
  expect_type(x[{newaxis, Ellipsis{}, NewAxis{}}], f64, {1, 2, 3, 1});
  const Subscript first(0, Location{"model.cpp", 12});
  expect(first.where().line == 12);
  expect_values(x[first], {1, 5, 3});

  expect_values(set_at(x, {0, twice_then_first}, reals({7, 8, 9})), {9, 5, 8, 4, 2, 6});
  expect_values(add_at(x, {1, twice_then_first}, 1), {1, 5, 3, 5, 2, 8});
  expect_values(take(x, wholes({1}), 1), {5, 2});
  expect_values(take_along_axis(x, wholes({2, 0}, {2, 1}), 1), {3, 4});
  expect_same(one_hot(wholes({1, 0}), 2, f64), reals({0, 1, 1, 0}, {2, 2}));
  expect_type(one_hot(wholes({1}), 3), f32, {1, 3});
}

void contractions() {
  const Var x = two_rows(), pair = reals({1, 2});
  expect_values(dot(pair, x), {9, 9, 15});
  expect_values(matmul(x, transpose(x)), {35, 32, 32, 56});
  expect_values(outer(pair, pair), {1, 2, 2, 4});
  expect_values(tensordot(x, x), {91});
  expect_values(tensordot(pair, x, 1), {9, 9, 15});
  expect_values(tensordot(x, x, {1}, {1}), {35, 32, 32, 56});
  expect_values(einsum("ij,i->j", {x, pair}), {9, 9, 15});
}

void linear_algebra() {
  const Var a = reals({4, 2, 2, 10}, {2, 2}), b = reals({8, 22});
  expect_values(linalg::solve(a, b), {1, 2});
  expect_same(matmul(linalg::inv(a), a), eye(2, f64));
  expect_values(linalg::solve_triangular(a, b), {2, 1.8});
  expect_values(linalg::solve_triangular(a, b, linalg::TriangularOptions{.lower = false}), {0.9, 2.2});
  expect_values(linalg::cholesky(a), {2, 0, 1, 3});
  expect_values(linalg::logabsdet(a), {std::log(36)});
  const linalg::Eigensystem system = linalg::eigh(reals({34, 12, 12, 41}, {2, 2}));
  const auto& [values, vectors] = system;
  expect(values.is(system.values) && vectors.is(system.vectors));
  expect_values(values, {25, 50});
  expect_values(vectors, {0.8, 0.6, -0.6, 0.8});
}

void windows() {
  const Var image = reshape(arange(9, f64), {1, 1, 3, 3}), box = ones({1, 1, 2, 2}, f64);
  const Pair tall(2, 1), both = 3;
  expect(tall.height == 2 && tall.width == 1 && both.height == both.width);
  expect_values(conv2d(image, box), {8, 12, 20, 24});
  const ConvOptions spread{.stride = 2, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2};
  expect_values(conv2d(concatenate({image, -image}, 1), concatenate({box, box}), spread), {2, 22, -2, -22});
  expect_values(conv_transpose2d(box, box), {1, 2, 1, 2, 4, 2, 1, 2, 1});
  expect_same(conv_transpose2d(box, box, {.stride = 2}), ones({1, 1, 4, 4}, f64));

  const Var signal = reshape(arange(8, f64), {1, 2, 4}), taps = ones({2, 1, 2}, f64);
  expect_values(conv1d(signal, reshape(taps, {1, 2, 2})), {10, 14, 18});
  expect_values(conv1d(signal, taps, Conv1dOptions{.stride = 2, .padding = 1, .dilation = 2, .groups = 2}),
                {1, 4, 5, 12});

  expect_values(max_pool2d(image, {3, 1}), {6, 7, 8});
  expect_values(max_pool2d(image, 2, {.stride = 1}), {4, 5, 7, 8});
  expect_values(avg_pool2d(image, 3), {4});
  expect_values(avg_pool2d(image, 2, PoolOptions{.stride = 2, .padding = 1}), {0, 0.75, 2.25, 6});
}

void norms_attention_and_losses() {
  expect_values(nn::layer_norm(reals({1, 3})), {-1 / std::sqrt(1 + 1e-5), 1 / std::sqrt(1 + 1e-5)});
  expect_values(nn::layer_norm(reals({1, 3}), 3), {-0.5, 0.5});

  const Var query = ones({2, 1}, f64), key = log(reals({1, 3}, {2, 1})), value = reals({4, 8}, {2, 1});
  expect_values(nn::attention(query, key, value), {7, 7});
  expect_values(nn::attention(query, key, value, {.causal = true}), {4, 7});
  expect_values(nn::attention(query, key, value, nn::AttentionOptions{.visible = reals({0, 1, 0, 0}, {2, 2}) > 0}),
                {8, 0});

  const Var logits = log(reals({1, 3, 4, 1}, {2, 2})), labels = wholes({1, 1});
  expect_values(nn::cross_entropy(logits, labels), {-std::log(0.75 * 0.2) / 2});
  expect_same(nn::cross_entropy(logits, one_hot(labels, 2, f64)), nn::cross_entropy(logits, labels));
  expect_values(nn::binary_cross_entropy_with_logits(log(reals({3})), 1), {-std::log(0.75)});
  expect_values(nn::mse(reals({1, 2}), reals({2, 5})), {5});
  expect_values(nn::accuracy(logits, labels), {0.5});
  expect(nn::accuracy(logits, labels).name() == "accuracy");
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv,
                    {making_values, dtypes, operators, real_functions, steps_and_choices, reductions, along_one_axis,
                     shapes, indexing, contractions, linear_algebra, windows, norms_attention_and_losses});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
