// Data sets over tensors, in memory or in files.
#include <tenon/function.hpp>

#include "formats/errors.hpp"
#include "formats/tensors/stored.hpp"
#include "learning/datasets/contents.hpp"
#include "learning/train/batches.hpp"
#include "ops/build.hpp"

namespace tenon::datasets {
namespace {

// From the data and then row numbers, to those rows.
Function compile_gather(const Tensors& data) {
  const Vars whole = train::inputs_for(data, "examples");
  const Var rows = input("rows", i64, {"batch"});
  Vars batch;
  for (const Var& part : whole) batch.push_back(part[rows]);
  return compile(joined(whole, {rows}), batch, {.device = data[0].device()});
}

Loader gathering(const Tensors& data) {
  return [data, gather = compile_gather(data)](const Request& request) {
    return gather(joined(data, {Tensor::from(request.indices, {std::ssize(request.indices)})}));
  };
}

Loader reading(io::StoredTensor stored) {
  return [stored = std::move(stored)](const Request& request) { return Tensors{stored.rows(request.indices)}; };
}

Loader side_by_side(std::vector<Loader> loaders) {
  return [loaders = std::move(loaders)](const Request& request) {
    Tensors batch;
    for (const Loader& load : loaders) batch = joined(std::move(batch), load(request));
    return batch;
  };
}

Dataset from_stored(const std::vector<io::StoredTensor>& all) {
  if (all.empty()) fail<ShapeError>("the data has no tensors");
  std::vector<Loader> loaders;
  ExampleTypes types;
  for (const io::StoredTensor& stored : all) {
    if (stored.shape.empty()) fail<ShapeError>("{} is a scalar, with no axis of examples", stored.subject);
    if (stored.shape[0] != all[0].shape[0])
      fail<ShapeError>("{} has {} examples, but {} has {}", stored.subject, stored.shape[0], all[0].subject,
                       all[0].shape[0]);
    loaders.push_back(reading(stored));
    types.push_back({io::widened(stored.type), part_of(stored.shape, 1)});
  }
  return dataset_of(contents_with(all[0].shape[0], opening(side_by_side(std::move(loaders))), std::move(types)));
}

}  // namespace

Dataset from_tensors(const Tensors& data) {
  const Site site("from_tensors", Location{});
  const std::int64_t size = train::count_examples(data, "the data");
  const bool is_in_memory =
      std::ranges::none_of(data, [](const Tensor& part) { return io::stored_behind(part).has_value(); });
  std::vector<Loader> loaders;
  for (const Tensor& part : is_in_memory ? Tensors{} : data) {
    const std::optional<io::StoredTensor> stored = io::stored_behind(part);
    loaders.push_back(stored ? reading(*stored) : gathering({part}));
  }
  const Loader load = is_in_memory ? gathering(data) : side_by_side(std::move(loaders));
  Contents contents = contents_with(size, opening(load), example_types(data));
  contents.is_in_memory = is_in_memory;
  return dataset_of(std::move(contents));
}

Dataset from_npy(const std::vector<std::filesystem::path>& paths) {
  const Site site("from_npy", Location{});
  std::vector<io::StoredTensor> all;
  for (const std::filesystem::path& path : paths) all.push_back(io::open_npy(path));
  return from_stored(all);
}

Dataset from_safetensors(const std::filesystem::path& path, const std::vector<std::string>& names) {
  const Site site("from_safetensors", Location{});
  const std::map<std::string, io::StoredTensor> named = io::open_safetensors(path);
  std::vector<io::StoredTensor> all;
  for (const std::string& name : names) {
    if (!named.contains(name)) io::fail("{}: it has no tensor called {}", path.string(), io::excerpt(name));
    all.push_back(named.at(name));
  }
  return from_stored(all);
}

}  // namespace tenon::datasets
