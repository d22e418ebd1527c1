// What a Dataset handle points at. A data set made of another copies its contents and wraps the functions in them.
#pragma once

#include <tenon/datasets.hpp>

namespace tenon::datasets {

using Loader = std::function<Tensors(const Request&)>;
using ExampleTypes = std::vector<TensorType>;  // Without the axis of the batch.

// How a stream is to be read. Other data sets are put in order from outside, and ignore it.
struct Reading {
  std::uint64_t seed = 0;
  bool shuffle = false;
  // Each says which to keep of the examples that the one before it kept. It starts again where it ends.
  std::vector<std::vector<bool>> filters = {};
};

}  // namespace tenon::datasets

namespace tenon {

struct detail::DatasetContents {
  std::int64_t size = 0;
  // A stream's loader has a place of its own in the stream, and its indices count on through the epochs.
  std::function<datasets::Loader(const datasets::Reading&)> open = {};
  // It may load the sample, which is one example.
  std::function<datasets::ExampleTypes(const datasets::Request& sample)> types = {};
  bool is_stream = false;
  bool is_in_memory = false;  // Then a batch costs less to make than to pass between threads.

  // These are empty, or have an element for each example.
  std::vector<double> weights = {};
  std::vector<std::int64_t> lengths = {};  // A batch is made of examples whose lengths are alike.

  std::optional<std::int64_t> draws = {};  // By weight, in an epoch.
  std::int64_t shuffle_buffer = 0;         // Of a stream.
};

struct detail::DatasetAccess {
  static const DatasetContents& contents(const datasets::Dataset&);
  static datasets::Dataset handle(DatasetContents);
};

}  // namespace tenon

namespace tenon::datasets {

using Contents = detail::DatasetContents;
inline const Contents& contents_of(const Dataset& dataset) { return detail::DatasetAccess::contents(dataset); }
inline Dataset dataset_of(Contents contents) { return detail::DatasetAccess::handle(std::move(contents)); }

// For a loader that keeps no place, and so serves every reading.
std::function<Loader(const Reading&)> opening(Loader load);
// Loads by `open`. Unless the types are declared, they are those of the sample.
Contents contents_with(std::int64_t size, std::function<Loader(const Reading&)> open, ExampleTypes declared);
ExampleTypes example_types(const Tensors& batch);
// A batch of those that `example` gives for 0, 1, ... in turn. The indices are for errors.
Tensors stacked(const std::vector<std::int64_t>& indices, const std::function<Tensors(std::size_t)>& example);

}  // namespace tenon::datasets
