// Line plots, as SVG.
#pragma once

#include <tenon/var.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon {

/// One line, through its points in order. It has a gap at a point that is not finite, or not positive on a log axis.
struct Series {
  std::string name;  ///< For the legend; empty leaves it out.
  std::vector<double> x, y;
};

/// Options of `save_plot`.
struct PlotOptions {
  ByName _ = {};
  std::string title = {}, x_label = {}, y_label = {};
  bool log_y = false;
};

/// Writes an SVG file, atomically.
void save_plot(const std::filesystem::path&, const std::vector<Series>&, const PlotOptions& = {});

}  // namespace tenon
#pragma GCC visibility pop
