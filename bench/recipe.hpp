// What a workload gives the timer, and the parts that most workloads are made of. recipes.py is the peers' side.
#pragma once

#include <tenon/tenon.hpp>

#include <cmath>

#include "many_sizes.hpp"
#include "support/noise.hpp"

namespace bench {

using namespace tenon;

// Data is made before the clock starts; `build` is what the first-result time covers.
struct Recipe {
  Tensors arguments;
  std::function<Function(const Vars&)> build;
  std::optional<many_sizes::Series> series = {};  // What is timed, if that is not one call with the arguments.
};

using Shapes = std::vector<Extents>;

inline Tensors weights(const Shapes& shapes, DType dtype = f32, int seed = 100) {
  Tensors all;
  for (const Extents& s : shapes) {
    const auto fan_in = static_cast<double>(s.size() == 4 ? s[1] * s[2] * s[3] : s[0]);
    all.push_back(noise(s, seed++, 1 / std::sqrt(fan_in), dtype));
  }
  return all;
}

// The shapes `before`, and then a matrix and a bias between each width and the next.
inline Shapes dense(const Extents& widths, Shapes before = {}) {
  for (std::size_t i = 1; i < widths.size(); ++i) {
    before.push_back({widths[i - 1], widths[i]});
    before.push_back({widths[i]});
  }
  return before;
}

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class T>
std::vector<T> from(const std::vector<T>& all, std::ptrdiff_t first) {
  return {all.begin() + first, all.end()};
}

inline Var use_tanh(const Var& x) { return tanh(x); }
inline Var use_relu(const Var& x) { return relu(x); }
inline Var use_gelu(const Var& x) { return gelu(x); }

inline Var mlp(const Vars& p, Var x, Var (*activation)(const Var&) = use_tanh) {
  for (std::size_t i = 0; i + 2 < p.size(); i += 2) x = activation(matmul(x, p[i]) + p[i + 1]);
  return matmul(x, p[p.size() - 2]) + p.back();
}

inline Recipe pure(Tensors arguments, const std::function<Vars(const Vars&)>& f) {
  return {std::move(arguments), [f](const Vars& in) { return compile(in, f(in)); }};
}

// An Adam step on parameters of the given shapes.
inline Recipe trainer(const Shapes& shapes, Tensors data,
                      const std::function<Var(const Vars& p, const Vars& in)>& loss) {
  Vars p;
  for (const Tensor& initial : weights(shapes)) p.push_back(shared(initial));
  return {std::move(data), [p, loss](const Vars& in) {
            const Var value = loss(p, in);
            return compile(in, {value}, {.updates = train::adam(p, grad(value, p, Disconnected::zero))});
          }};
}

inline Recipe hessian_product(const Extents& widths, std::int64_t batch) {
  const Shapes shapes = dense(widths);
  const Tensors data{noise({batch, widths[0]}, 1), labels({batch}, widths.back(), 2)};
  return pure(joined(joined(data, weights(shapes)), weights(shapes, f32, 200)),
              [count = std::ssize(shapes)](const Vars& in) {
                const Vars p(in.begin() + 2, in.begin() + 2 + count);
                return hvp(nn::cross_entropy(mlp(p, in[0]), in[1]), p, from(in, 2 + count));
              });
}

inline Recipe softmax_of(const Extents& shape, int axis) {
  return pure({noise(shape, 1, 4)}, [axis](const Vars& in) { return Vars{softmax(in[0], axis)}; });
}

inline Recipe cumsum_of(const Extents& shape, int axis) {
  return pure({noise(shape, 1, 4)}, [axis](const Vars& in) { return Vars{cumsum(in[0], axis)}; });
}

// A workload whose sizes come from the command line.
struct Model {
  std::string_view name;
  std::string_view sizes;  // Their names, between commas. If they end in "...", more may follow.
  Recipe (*prepare)(const Extents& sizes);
};

std::vector<Model> models();
std::vector<Model> more_models();

// In science/.
Recipe sparse_hessian_of_chain(const Extents& sizes);
Recipe equilibrium(const Extents& sizes);
Recipe hierarchical(const Extents& sizes);

}  // namespace bench
