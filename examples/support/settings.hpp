// The options that the examples with a Trainer share, and what they do.
#pragma once

#include <tenon/tenon.hpp>

#include <cstdlib>
#include <iostream>

#include "options.hpp"

struct Settings {
  int epochs = 1;
  std::uint64_t seed = 1;
  std::filesystem::path checkpoint = {}, plot = {};
  bool graph = false;

  void parse(int argc, char** argv, const std::string& about, std::vector<Option> options = {}) {
    options.insert(options.end(),
                   {{"--epochs", &epochs, "Passes over the data"},
                    {"--seed", &seed, "Decides the first weights, the shuffling and the dropout"},
                    {"--checkpoint", &checkpoint, "A file to save to after each epoch, and to resume from"},
                    {"--plot", &plot, "An SVG file for the loss curve"},
                    {"--graph", &graph, "Print the optimised graph of a training step, and stop"}});
    parse_options(argc, argv, about, options);
  }

  tenon::train::TrainerOptions applied_to(tenon::train::TrainerOptions options) const {
    options.epochs = epochs;
    options.seed = seed;
    options.checkpoint = checkpoint;
    return options;
  }

  void fit(tenon::train::Trainer& trainer) const {
    if (graph) {
      std::cout << trainer.function().text(trainer.arguments());
      std::exit(0);
    }
    const tenon::train::History history = trainer.fit();
    if (!plot.empty()) save_loss_curve(plot, history);
  }
};
