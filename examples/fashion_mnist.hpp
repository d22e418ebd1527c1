// Labelled images of 28 by 28 pixels in ten classes: Zalando's Fashion-MNIST, or a generated stand-in.
#pragma once

#include <tenon/tenon.hpp>

#include <filesystem>
#include <iostream>
#include <optional>
#include <string>

#include "support/options.hpp"

inline constexpr std::int64_t side = 28, pixels = side * side, classes = 10;

struct Examples {
  tenon::Tensor images;  // u8[count, pixels]
  tenon::Tensor labels;  // u8[count]
};
struct DataSet {
  Examples training, test;
};

// A faint pattern for each class, under noise.
inline DataSet generated_problem() {
  using namespace tenon;
  Rng rng(0);
  const Var patterns = constant(eval(rng.uniform({classes, pixels})));
  const auto draw = [&](std::int64_t count) -> Examples {
    const Var labels = mod(arange(count), classes);
    const Var images = 64 * patterns[labels] + 192 * rng.uniform({count, pixels});
    return {eval(cast(images, u8)), eval(cast(labels, u8))};
  };
  return {draw(6000), draw(1000)};
}

inline Examples read_examples(const std::filesystem::path& directory, const std::string& part) {
  using namespace tenon;
  const auto images_file = directory / (part + "-images-idx3-ubyte.gz");
  const auto labels_file = directory / (part + "-labels-idx1-ubyte.gz");
  const Tensor images = load(images_file), labels = load(labels_file);
  const std::int64_t count = images.size() / pixels;
  if (count == 0 || images.dtype() != u8 || images.shape() != Extents{count, side, side})
    throw FileError(images_file.string() + " does not hold images of 28 by 28 bytes");
  if (labels.dtype() != u8 || labels.shape() != Extents{count} || eval(amax(constant(labels))).item<int>() >= classes)
    throw FileError(labels_file.string() + " does not hold one label from 0 to 9 for each image");
  return {images.reshape({count, pixels}), labels};
}

// A directory that was asked for must have the data. Only the default one may be missing.
inline DataSet fashion_mnist(const std::optional<std::filesystem::path>& chosen) {
  const std::filesystem::path directory = chosen.value_or("/usr/share/datasets/fashion-mnist");
  if (chosen || exists(directory)) return {read_examples(directory, "train"), read_examples(directory, "t10k")};
  std::cerr << "Fashion-MNIST is not in " << directory.string() << ", so training on a small generated problem.\n"
            << "For the real data, install the package dataset-fashion-mnist or pass --data DIR.\n";
  return generated_problem();
}

// The data set that the command line picks.
struct DataSource {
  std::filesystem::path directory;
  bool generated = false;

  std::vector<Option> options() {
    return {{"--data", &directory, "The directory with the four IDX files"},
            {"--generated", &generated, "Train on a small generated problem instead", "--data"}};
  }
  DataSet read() const {
    if (generated) return generated_problem();
    return fashion_mnist(directory.empty() ? std::nullopt : std::optional(directory));
  }
};
