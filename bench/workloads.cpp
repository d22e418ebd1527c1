// The benchmark workloads in Tenon, written as a user would write them. peers.py is the same work.
// usage: workloads [--profile | --plan | --c] [WORKLOAD | MODEL:SIZE,SIZE... ...]
//
// The workloads here have fixed sizes, and are the default. The models of models.cpp, more_models.cpp and science/
// take theirs from the command line, as in attention:2,4,1024,64.
//
// Prints a line for each: its name, median microseconds per call, milliseconds from building the function to its
// first result, and the norm and a projection of the results. A series of calls at many sizes counts as one call.
// With --c, it races Tenon against the C that it generates: see in_c.hpp.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>

#include "in_c.hpp"
#include "many_sizes.hpp"
#include "recipe.hpp"
#include "small_work.hpp"
#include "support/noise.hpp"

using namespace bench;

namespace {

Vars inputs_like(const Tensors& arguments) {
  Vars in;
  for (const Tensor& t : arguments) in.push_back(input("x" + std::to_string(in.size()), t.dtype(), t.shape()));
  return in;
}

// Its arguments are those of the first call, for the profiler.
Recipe in_series(const many_sizes::Series& series) {
  return {series.arguments_of(0, series.carried), [build = series.build](const Vars&) { return build(); }, series};
}

Var cnn_loss(const Vars& p, const Vars& in) {
  Var x = in[0];
  for (const std::size_t i : {0U, 2U}) x = max_pool2d(relu(conv2d(x, p[i]) + reshape(p[i + 1], {-1, 1, 1})), 2);
  return nn::cross_entropy(mlp(from(p, 4), reshape(x, {64, 512}), use_relu), in[1]);
}

Var lstm_loss(const Vars& p, const Vars& in) {
  const auto cell = [&](const Vars& state, const Vars& x) -> Step {
    const Vars gate = split(matmul(x[0], p[0]) + matmul(state[0], p[1]) + p[2], 4, 1);
    const Var c = sigmoid(gate[1]) * state[1] + sigmoid(gate[0]) * tanh(gate[2]);
    return {{sigmoid(gate[3]) * tanh(c), c}};
  };
  const Var h = scan(cell, {zeros({32, 64}), zeros({32, 64})}, {in[0]}).carry[0];
  return nn::cross_entropy(matmul(h, p[3]) + p[4], in[1]);
}

Var transformer_loss(const Vars& p, const Vars& in) {
  Var x = in[0];
  const Var normed = nn::layer_norm(x);
  const auto heads = [&](std::size_t i) { return swapaxes(reshape(matmul(normed, p[i]), {8, 64, 4, 32}), 1, 2); };
  x += matmul(reshape(swapaxes(nn::attention(heads(0), heads(1), heads(2)), 1, 2), {8, 64, 128}), p[3]);
  x += mlp(from(p, 4), nn::layer_norm(x), use_gelu);
  return nn::mse(x, in[1]);
}

Var pinn_loss(const Vars& p, const Vars& in) {
  const Var &x = in[0], &t = in[1];
  const Var u = mlp(p, concatenate({x, t}, 1)), one = ones_like(x);
  const Var u_x = rop(u, x, one);
  return mean(square(rop(u, t, one) + u * u_x - rop(u_x, x, one) / 100));
}

Recipe dot3d(const std::function<Vars(const Var&, const Vars&)>& form) {
  Tensors arguments;
  for (int seed : {1, 2, 3, 4}) arguments.push_back(noise({50, 50, 50}, seed, 1, f64));
  return pure(arguments, [form](const Vars& in) { return form(dot(in[0], in[1]), in); });
}

Recipe gathered(const std::function<Vars(const Var&, const Vars&)>& form) {
  return pure({noise({18, 1024, 1024}, 1, 1.0 / 32), labels({64}, 18, 2), noise({64, 1024}, 3)},
              [form](const Vars& in) { return form(einsum("kij,kj->ki", {in[0][in[1]], in[2]}), in); });
}

struct Workload {
  std::string_view name;
  Recipe (*prepare)();
};

// clang-format off
constexpr auto workloads = std::to_array<Workload>({
  {"train_tiny", [] { return trainer(dense({2, 32, 32, 1}), {noise({32, 2}, 1), noise({32, 1}, 2)},
      [](const Vars& p, const Vars& in) { return nn::mse(mlp(p, in[0]), in[1]); }); }},
  {"train_mlp", [] { return trainer(dense({784, 256, 128, 10}), {noise({128, 784}, 1), labels({128}, 10, 2)},
      [](const Vars& p, const Vars& in) { return nn::cross_entropy(mlp(p, in[0], use_relu), in[1]); }); }},
  {"train_cnn", [] { return trainer(dense({512, 128, 10}, {{16, 1, 5, 5}, {16}, {32, 16, 5, 5}, {32}}),
      {noise({64, 1, 28, 28}, 1), labels({64}, 10, 2)}, cnn_loss); }},
  {"train_lstm", [] { return trainer({{28, 256}, {64, 256}, {256}, {64, 10}, {10}},
      {noise({28, 32, 28}, 1), labels({32}, 10, 2)}, lstm_loss); }},
  {"train_transformer", [] { return trainer(dense({128, 512, 128}, std::vector(4, Extents{128, 128})),
      {noise({8, 64, 128}, 1), noise({8, 64, 128}, 2)}, transformer_loss); }},
  {"train_pinn", [] { return trainer(dense({2, 32, 32, 32, 1}), {noise({1024, 1}, 1), noise({1024, 1}, 2)}, pinn_loss); }},
  {"hvp_tiny", [] { return hessian_product({8, 32, 32, 4}, 32); }},
  {"hvp_mlp", [] { return hessian_product({784, 256, 128, 10}, 128); }},
  {"dot3d", [] { return dot3d([](const Var& z, const Vars&) { return Vars{z}; }); }},
  {"dot3d_grad", [] { return dot3d([](const Var& z, const Vars& in) { return grad(sum(z * z * z), {in[0], in[1]}); }); }},
  {"dot3d_rop", [] { return dot3d([](const Var& z, const Vars& in) { return Vars{rop(z, {in[0], in[1]}, {in[2], in[3]})}; }); }},
  {"matmul_nt", [] { return pure({noise({1000, 1000}, 1), noise({1000, 1000}, 2)},
      [](const Vars& in) { return Vars{matmul(in[0], transpose(in[1]))}; }); }},
  {"gather", [] { return gathered([](const Var& z, const Vars&) { return Vars{z}; }); }},
  {"gather_grad", [] { return gathered([](const Var& z, const Vars& in) { return grad(sum(square(z)), {in[0], in[2]}); }); }},
  {"softmax_attention", [] { return softmax_of({2048, 64}, 1); }},
  {"softmax_classes", [] { return softmax_of({32, 16384}, 1); }},
  {"softmax_large", [] { return softmax_of({2048, 16384}, 1); }},
  {"softmax_strided", [] { return softmax_of({32, 256, 128}, 1); }},
  {"cumsum", [] { return cumsum_of({1 << 20}, 0); }},
  {"cumsum_large", [] { return cumsum_of({1 << 26}, 0); }},
  {"cumsum_strided", [] { return cumsum_of({8, 16, 128, 64}, 2); }},
  {"rollout", [] { return pure({noise({1000}, 1, 1, f64)}, small_work::rollout); }},
  {"nested_descent", [] { return pure({noise({2}, 1, 1, f64), noise({2}, 2, 1, f64)}, small_work::nested_descent); }},
  {"leapfrog", [] { return pure({noise({2}, 1, 1, f64), noise({2}, 2, 1, f64)}, small_work::leapfrog); }},
  {"camera_jacobians", [] { return pure({noise({30000, 15}, 1, 1, f64), noise({30000, 2}, 2, 1, f64)},
      small_work::camera_jacobians); }},
  {"lstm_lengths", [] { return in_series(many_sizes::lstm_lengths()); }},
  {"gnn_sizes", [] { return in_series(many_sizes::gnn_sizes()); }},
  {"decode_cache", [] { return in_series(many_sizes::decode_cache()); }},
});
// clang-format on

Extents parse_sizes(std::string_view text) {
  Extents sizes;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    std::int64_t size = 0;
    if (std::from_chars(text.data() + start, text.data() + end, size).ptr != text.data() + end || size < 1)
      throw Error("sizes must be positive integers, between commas");
    sizes.push_back(size);
  }
  return sizes;
}

Recipe recipe_for(std::string_view row) {
  if (const auto* workload = std::ranges::find(workloads, row, &Workload::name); workload != workloads.end())
    return workload->prepare();

  const std::string_view name = row.substr(0, row.find(':'));
  const std::vector<Model> science{{"sparse_hessian", "variables", sparse_hessian_of_chain},
                                   {"equilibrium", "batch,width", equilibrium},
                                   {"hierarchical", "rows,groups", hierarchical}};
  const std::vector<Model> all = joined(joined(models(), more_models()), science);
  const auto model = std::ranges::find(all, name, &Model::name);
  if (model == all.end()) throw Error("there is no such workload");
  const Extents sizes = name == row ? Extents{} : parse_sizes(row.substr(name.size() + 1));
  const auto least = std::ranges::count(model->sizes, ',') + 1;
  if (std::ssize(sizes) < least || (std::ssize(sizes) > least && !model->sizes.ends_with("...")))
    throw Error("give its sizes as " + std::string(name) + ":" + std::string(model->sizes));
  return model->prepare(sizes);
}

double seconds() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void measure(const std::string& name, const Recipe& recipe) {
  Tensors arguments = recipe.arguments;
  for (Tensor& argument : arguments) argument = argument.to(Device::preferred());
  Tensors results;
  double start = seconds();
  Function function = recipe.build(inputs_like(arguments));
  const auto call = [&] { recipe.series ? recipe.series->run(function, results) : function.run(arguments, results); };
  call();
  const double first = seconds() - start;

  // The results checked are the third call's, so they also cover the updates.
  call();
  call();
  double norm = 0, projection = 0;
  for (const Tensor& result : results) {
    const std::vector<double> values = result.to_vector<double>(), direction = noise_values(result.shape(), 91);
    for (std::size_t i = 0; i < values.size(); ++i) {
      norm += values[i] * values[i];
      projection += values[i] * direction[i];
    }
  }

  std::vector<double> times;
  start = seconds();
  while (times.size() < 5 || (seconds() - start < 0.7 && times.size() < 500)) {
    const double before = seconds();
    call();
    times.push_back(seconds() - before);
  }
  std::ranges::sort(times);
  std::printf("%s %.1f %.1f %.8g %.8g\n", name.c_str(), times[times.size() / 2] * 1e6, first * 1e3, std::sqrt(norm),
              projection);
  std::fflush(stdout);
}

void show_profile(const std::string& name, const Recipe& recipe) {
  std::cout << name << '\n' << profile(recipe.build(inputs_like(recipe.arguments)), recipe.arguments, 100) << '\n';
}

void show_plan(const std::string& name, const Recipe& recipe) {
  std::cout << name << '\n' << recipe.build(inputs_like(recipe.arguments)).text(recipe.arguments) << '\n';
}

void race_in_c(const std::string& name, const Recipe& recipe) {
  if (recipe.series) throw Error("C has fixed sizes, and this workload has many");
  race_with_c(name, recipe.build(inputs_like(recipe.arguments)), recipe.arguments);
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> names(argv + 1, argv + argc);
  void (*report)(const std::string&, const Recipe&) = measure;
  if (std::erase(names, "--profile") > 0) report = show_profile;
  if (std::erase(names, "--plan") > 0) report = show_plan;
  if (std::erase(names, "--c") > 0) report = race_in_c;
  if (names.empty())
    for (const Workload& workload : workloads) names.emplace_back(workload.name);

  int status = 0;
  for (const std::string& name : names) {
    try {
      report(name, recipe_for(name));
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
      status = 1;
    }
  }
  return status;
}
