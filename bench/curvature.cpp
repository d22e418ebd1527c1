// Times K-FAC and the Laplace approximation on a classifier of 28 by 28 images, and gives the peak memory so far.
// usage: curvature [mlp | cnn] [EXAMPLES]
#include <sys/resource.h>
#include <tenon/tenon.hpp>

#include <chrono>
#include <cstdio>

#include "support/noise.hpp"

using namespace tenon;

namespace {

template <class Work>
auto timed(const char* what, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  auto result = work();
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%-32s %9.1f ms %6ld MiB\n", what, taken.count(), usage.ru_maxrss / 1024);
  return result;
}

Var mlp(const nn::Store& store, const Var& x) {
  const nn::Linear hidden(store["hidden"], 784, 256), last(store["last"], 256, 10);
  return last(relu(hidden(x)));
}

Var cnn(const nn::Store& store, const Var& x) {
  const nn::Conv2d first(store["first"], 1, 16, 3, {.padding = 1}), second(store["second"], 16, 32, 3, {.padding = 1});
  const Var halved = max_pool2d(relu(first(reshape(x, {-1, 1, 28, 28}))), 2);
  return nn::Linear(store["last"], 1568, 10)(reshape(max_pool2d(relu(second(halved)), 2), {-1, 1568}));
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace curvature;
  const nn::Store store(1);
  const Var x = input("x", f32, {"batch", 784}), y = input("y", i64, {"batch"});
  const Var logits = (argc > 1 && std::string_view(argv[1]) == "cnn" ? cnn : mlp)(store, (x + 1) / 2);
  const std::int64_t examples = argc > 2 ? std::stoll(argv[2]) : 512;
  const Vars weights = store.parameters();
  const Tensors batch{noise({examples, 784}, 1)};

  const Function slope = compile({x, y}, grad(nn::cross_entropy(logits, y), weights));
  const auto take_gradient = [&] { return slope(batch[0], labels({examples}, 10, 2)); };
  const Tensors gradient = take_gradient();
  timed("gradient", take_gradient);

  const Kfac kfac = timed("Kfac", [&] { return Kfac({x}, logits, Likelihood::categorical, weights); });
  timed("factors, first", [&] { return kfac.at(batch); });
  const Factors factors = timed("factors", [&] { return kfac.at(batch); });
  const Operator inverse = timed("inverse", [&] { return factors.inverse(1e-3); });
  timed("its product, first", [&] { return inverse(gradient); });
  timed("its product", [&] { return inverse(gradient); });

  for (const auto& [name, structure] :
       {std::pair("Laplace, kronecker", Structure::kronecker), {"Laplace, diagonal", Structure::diagonal}}) {
    const LaplaceOptions options{.structure = structure};
    const Laplace posterior =
        timed(name, [&] { return Laplace({x}, logits, Likelihood::categorical, weights, {batch}, options); });
    timed("its predictions, first", [&] { return posterior.predict(batch); });
    timed("its predictions", [&] { return posterior.predict(batch); });
  }

  const Operator a = fisher({x}, logits, Likelihood::categorical, weights).at(batch).damped(1e-3);
  const Solution plain =
      timed("conjugate gradients", [&] { return conjugate_gradients(a, gradient, {.tolerance = 1e-2}); });
  const Solution helped = timed("preconditioned", [&] {
    return conjugate_gradients(a, gradient, {.tolerance = 1e-2, .preconditioner = inverse});
  });
  const Solution softer = timed("the same, damped by 0.1", [&] {
    return conjugate_gradients(a, gradient, {.tolerance = 1e-2, .preconditioner = factors.inverse(0.1)});
  });
  std::printf("steps: %d, %d preconditioned, and %d with that damped by 0.1\n", plain.steps, helped.steps,
              softer.steps);
  return plain.converged && helped.converged && softer.converged ? 0 : 1;
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 1;
}
