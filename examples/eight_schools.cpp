// Samples the posterior of the eight-schools model, with all the chains in one compiled call.
#include "eight_schools.hpp"

#include <cstdio>

#include "support/options.hpp"

using namespace tenon;

int main(int argc, char** argv) try {
  int chains = 8, draws = 5000;
  std::uint64_t seed = 1;
  parse_options(argc, argv, "Samples the eight-schools model with Hamiltonian Monte Carlo.",
                {{"--chains", &chains, "Independent chains"},
                 {"--draws", &draws, "Draws that each chain keeps"},
                 {"--seed", &seed, "The seed of the random numbers"}});

  Rng rng(seed);
  const auto [parameters, accepted] = eight_schools::sample(rng, chains, draws);
  // R-hat is close to 1 once the chains agree with each other.
  const Var r_hat = sqrt(variance(parameters, {0, 1}) / mean(variance(parameters, 1), 0));
  const Var summary = stack({mean(parameters, {0, 1}), stddev(parameters, {0, 1}), r_hat}, 1);
  const Tensors results = compile({}, {summary, mean(cast(accepted, f64))})();

  const std::vector<double> rows = results[0].to_vector<double>();
  std::printf("           mean     sd  R-hat\n");
  for (std::size_t i = 0; i < rows.size() / 3; ++i) {
    const std::string name = i == 0 ? "mu" : i == 1 ? "tau" : "theta " + std::to_string(i - 1);
    std::printf("%-8s %6.2f %6.2f %6.3f\n", name.c_str(), rows[3 * i], rows[3 * i + 1], rows[3 * i + 2]);
  }
  std::printf("accepted %.0f%%\n", 100 * results[1].item<double>());
} catch (const std::exception& error) {
  return report(error);
}
