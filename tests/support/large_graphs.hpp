// Graphs of any size, each large in its own way.
#pragma once

#include <tenon/tenon.hpp>

namespace tenon {

// An Adam step on a network, from an input of 8x16.
class LargeGraph {
 public:
  using Network = Var (LargeGraph::*)(Var x, int size);
  struct Family {
    const char* name;
    Network network;
  };

  static std::vector<Family> families() {
    return {
        {"layers", &LargeGraph::layers},  {"branches", &LargeGraph::branches}, {"sum", &LargeGraph::sum_of_products},
        {"rows", &LargeGraph::rows},      {"slices", &LargeGraph::slices},     {"loops", &LargeGraph::loops},
        {"body", &LargeGraph::long_body}, {"carries", &LargeGraph::carries},   {"grads", &LargeGraph::grads},
        {"vmaps", &LargeGraph::vmaps},    {"heads", &LargeGraph::heads},       {"lookups", &LargeGraph::lookups}};
  }

  // The function, after its first call.
  static Function compiled(const Family& family, int size) {
    LargeGraph graph;
    const Var x = input("x", f32, {"batch", 16}), y = (graph.*family.network)(x, size);
    Function step = compile({x}, {y}, {.updates = train::adam(graph.weights_, grad(mean(square(y)), graph.weights_))});
    step(Tensor::zeros({8, 16}));
    return step;
  }

 private:
  Var weight(const Extents& shape = {16, 16}) { return weights_.emplace_back(shared(Tensor::zeros(shape))); }

  static Var recurrence(const Var& items, const std::function<Var(Var)>& cell) {
    const auto step = [&](const Vars& carry, const Vars& item) {
      const Var next = cell(carry[0] + item[0]);
      return Step{{next}, {next}};
    };
    return scan(step, {zeros({16})}, {items}).outputs[0];
  }

  Var layers(Var x, int size) {
    for (int i = 0; i < size; ++i) x = tanh(matmul(x, weight()) + weight({16}));
    return x;
  }

  Var branches(Var x, int size) {
    for (int i = 0; i < size; i += 2)
      x = cond(sum(x) > 0, [&] { return Vars{tanh(matmul(x, weight()))}; }, [&] { return Vars{2 * x}; })[0];
    return x;
  }

  Var sum_of_products(Var x, int size) {
    const Var each = x;
    for (int i = 0; i < 2 * size; ++i) x = x + matmul(each, weight());
    return x;
  }

  Var rows(Var x, int size) {
    const Var scale = weight({16});
    for (int i = 0; i < size; ++i) x = x + softmax(nn::layer_norm(x * scale));
    return x;
  }

  Var slices(Var x, int size) {
    const Var items = weight({8, 2 * size + 2, 16});
    for (int i = 0; i < 2 * size; ++i) x = tanh(x + sum(items[{Slice{}, Slice{i, i + 3}}], {0, 1}));
    return x;
  }

  Var loops(Var x, int size) {
    for (int i = 0; i < size; i += 2) x = recurrence(x, [&](const Var& h) { return tanh(dot(h, weight())); });
    return x;
  }

  Var long_body(Var x, int size) {
    x = recurrence(x, [&](Var h) {
      for (int i = 0; i < size; ++i) h = tanh(dot(h, weight()));
      return h;
    });
    return x;
  }

  Var carries(Var x, int size) {
    const Var scale = weight({16});
    const auto step = [&](const Vars& carry, const Vars& item) {
      Vars next;
      for (const Var& state : carry) next.push_back(tanh(state + scale * (next.empty() ? item[0] : next.back())));
      return Step{next, {next.back()}};
    };
    x = scan(step, Vars(2 * static_cast<std::size_t>(size), zeros({16})), {x}).outputs[0];
    return x;
  }

  Var grads(Var x, int size) {
    const Var scale = weight({16});
    for (int i = 0; i < 2 * size; ++i) x = x - 0.1 * grad(sum(sin(x) * scale), x);
    return x;
  }

  Var vmaps(Var x, int size) {
    const Var scale = weight({16});
    for (int i = 0; i < 2 * size; ++i)
      x = vmap([&, total = sum(x, 0)](const Vars& row) { return Vars{tanh(row[0] * scale + total)}; }, {x})[0];
    return x;
  }

  Var heads(Var x, int size) {
    const Var items = x * weight({16});
    for (int i = 0; i < size; i += 2) {
      const auto step = [&](const Vars& carry, const Vars& item) {
        return Step{{tanh(carry[0] + item[0])}, {sin(carry[0] + i)}};
      };
      x = x + scan(step, {zeros({16})}, {items}).outputs[0];
    }
    return x;
  }

  Var lookups(Var x, int size) {
    Vars lists;
    for (int i = 0; i < 2 * size; ++i) lists.push_back(mod(argmax(x, 1) + i, 16));
    const Var table = weight(), rows = stack(lists);
    for (int i = 0; i < 2 * size; ++i) x = tanh(x + table[rows[i]]);
    return x;
  }

  Vars weights_;
};

}  // namespace tenon
