// The options that the examples with a Trainer share, and what they do.
#pragma once

#include <tenon/tenon.hpp>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "options.hpp"

struct Settings {
  int epochs = 1;
  std::uint64_t seed = 1;
  std::filesystem::path checkpoint = {}, plot = {}, log = {};
  bool graph = false;

  void parse(int argc, char** argv, const std::string& about, std::vector<Option> options = {}) {
    options.insert(options.end(), {{"--epochs", &epochs, "Passes over the data"},
                                   {"--seed", &seed, "Decides the first weights, the shuffling and the dropout"},
                                   {"--checkpoint", &checkpoint,
                                    "A file to save to after each epoch and on Ctrl-C, and to resume from"},
                                   {"--log", &log, "A folder for CSV files and for TensorBoard"},
                                   {"--plot", &plot, "An SVG file for the loss curve"},
                                   {"--graph", &graph, "Print the optimised graph of a training step, and stop"}});
    parse_options(argc, argv, about, options);
  }

  tenon::train::TrainerOptions applied_to(tenon::train::TrainerOptions options) const {
    options.epochs = epochs;
    options.seed = seed;
    options.checkpoint = checkpoint;
    if (!checkpoint.empty()) options.stop_signals = {SIGINT, SIGTERM, SIGUSR1};
    options.log = log;
    return options;
  }

  // Exits if the run is stopped before its end. Of several ranks, only one `writes`.
  void fit(tenon::train::Trainer& trainer, bool writes = true) const {
    if (graph) {
      if (writes) std::cout << trainer.function().text(trainer.arguments());
      std::exit(0);
    }
    const tenon::train::History history = trainer.fit();
    if (writes && !plot.empty()) save_loss_curve(plot, history);
    if (!trainer.is_finished()) std::exit(0);
  }
};
