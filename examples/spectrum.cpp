// Trains a small network on Fashion-MNIST, and plots the spectrum of its Hessian before and after.
#include <tenon/tenon.hpp>

#include <cstdio>

#include "fashion_mnist.hpp"

using namespace tenon;

int main(int argc, char** argv) try {
  int epochs = 3;
  std::filesystem::path plot = "spectrum.svg";
  DataSource source;
  std::vector<Option> options = source.options();
  options.insert(options.end(),
                 {{"--epochs", &epochs, "Passes over the data"}, {"--plot", &plot, "The SVG file to write"}});
  parse_options(argc, argv, "Plots the Hessian spectrum of a network, before and after training.", options);
  const Examples data = source.read().training;

  const nn::Store store(1);
  const nn::Linear fc1(store["fc1"], pixels, 32), fc2(store["fc2"], 32, classes);
  const Vars weights = store.parameters(), inputs{input("images", u8, {"n", pixels}), input("labels", u8, {"n"})};
  const Var loss = nn::cross_entropy(fc2(tanh(fc1(inputs[0] / 255))), inputs[1]);
  const curvature::Matrix hessian = curvature::hessian(inputs, loss, weights);

  const auto spectrum = [&](const char* name) {
    const curvature::Operator h = hessian.at({data.images.slice(0, 0, 2000), data.labels.slice(0, 0, 2000)});
    const curvature::Eigenpairs top = curvature::lanczos(h, 3);
    const auto [trace, error] = curvature::hutchinson_trace(h);
    std::printf("%s: top eigenvalues %.2f, %.2f, %.2f%s; trace %.1f +- %.1f\n", name, top.values[0], top.values[1],
                top.values[2], top.converged ? "" : " (not converged)", trace, error);
    const curvature::Density density = curvature::spectral_density(h, {.probes = 4});
    const double least = density.values.front(), span = density.values.back() - least;
    Series curve{name, {}, {}};
    for (int i = -20; i <= 620; ++i) {
      curve.x.push_back(least + span * i / 600);
      curve.y.push_back(density(curve.x.back(), span / 200) + 1e-7);
    }
    return curve;
  };

  const Series before = spectrum("untrained");
  const Function step = compile(inputs, {}, {.updates = train::adam(weights, grad(loss, weights))});
  const train::Batches batches({data.images, data.labels}, {.size = 128});
  for (int epoch = 0; epoch < epochs; ++epoch)
    for (const Tensors& batch : batches) step(batch);
  save_plot(plot, {before, spectrum("trained")},
            {.title = "The Hessian's spectrum", .x_label = "eigenvalue", .y_label = "density", .log_y = true});
  std::printf("wrote %s\n", plot.c_str());
} catch (const std::exception& error) {
  return report(error);
}
