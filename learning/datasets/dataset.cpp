// Data sets over a user's callbacks.
#include "core/array.hpp"
#include "learning/datasets/contents.hpp"
#include "learning/datasets/prefetcher.hpp"
#include "ops/build.hpp"
#include "ops/tracing.hpp"

namespace tenon {

const detail::DatasetContents& detail::DatasetAccess::contents(const datasets::Dataset& dataset) {
  if (!dataset.contents_) fail<GraphError>("the Dataset is empty: it was moved from");
  return *dataset.contents_;
}

datasets::Dataset detail::DatasetAccess::handle(DatasetContents contents) {
  return datasets::Dataset(std::make_shared<const DatasetContents>(std::move(contents)));
}

namespace datasets {
namespace {

Tensors counted(Tensors batch, const Request& request, std::string_view giver) {
  if (batch.empty()) fail<ShapeError>("{} gave no tensors", giver);
  for (std::size_t i = 0; i < batch.size(); ++i)
    if (const Extents& shape = batch[i].shape(); shape.empty() || shape[0] != std::ssize(request.indices))
      fail<ShapeError>("{} was asked for {} examples, but its tensor {} has the shape {}", giver,
                       request.indices.size(), i, str(shape));
  return batch;
}

// With seeds, if it had none.
Request checked(Request request, std::int64_t size) {
  const std::int64_t count = std::ssize(request.indices);
  if (count == 0) fail<ShapeError>("Dataset::batch: the request has no indices");
  for (const std::int64_t index : request.indices)
    if (index < 0 || index >= size) fail<IndexError>("Dataset::batch: there is no example {} among {}", index, size);
  if (request.seeds.empty()) request.seeds.assign(request.indices.begin(), request.indices.end());
  if (std::ssize(request.seeds) != count)
    fail<ShapeError>("Dataset::batch: the request has {} indices, but {} seeds", count, request.seeds.size());
  if (!request.whole) return request;
  if (request.first < 0 || request.first > std::ssize(request.whole->indices) - count)
    fail<IndexError>("Dataset::batch: the share does not lie within the whole");
  request.whole = std::make_shared<const Request>(checked(*request.whole, size));
  return request;
}

void require_like_first(const Tensors& example, std::int64_t index, const Tensors& first, std::int64_t first_index) {
  if (example.size() != first.size())
    fail<ShapeError>("example {} has {} tensors, but example {} has {}", index, example.size(), first_index,
                     first.size());
  for (std::size_t i = 0; i < example.size(); ++i) {
    if (example[i].dtype() != first[i].dtype())
      fail<TypeError>("tensor {} is {} in example {}, but {} in example {}", i, name_of(example[i].dtype()), index,
                      name_of(first[i].dtype()), first_index);
    if (example[i].shape() != first[i].shape())
      fail<ShapeError>("tensor {} has the shape {} in example {}, but {} in example {}; `padded` evens out lengths", i,
                       str(example[i].shape()), index, str(first[i].shape()), first_index);
  }
}

// Each keeps the names of the source's tensor in its place, if that has its rank.
ExampleTypes with_names_of(const ExampleTypes& source, ExampleTypes types) {
  for (std::size_t i = 0; i < std::min(source.size(), types.size()); ++i) {
    if (source[i].shape.size() != types[i].shape.size()) continue;
    for (std::size_t axis = 0; axis < source[i].shape.size(); ++axis)
      if (!source[i].shape[axis].known()) types[i].shape[axis] = source[i].shape[axis];
  }
  return types;
}

template <class Callback>
std::shared_ptr<const Callback> kept(Callback callback) {
  if (!callback) fail<GraphError>("a data set's callback is empty");
  return std::make_shared<const Callback>(std::move(callback));
}

}  // namespace

ExampleTypes example_types(const Tensors& batch) {
  ExampleTypes types;
  for (const Tensor& part : batch) types.push_back({part.dtype(), part_of(part.shape(), 1)});
  return types;
}

std::function<Loader(const Reading&)> opening(Loader load) {
  return [load = std::move(load)](const Reading&) { return load; };
}

Contents contents_with(std::int64_t size, std::function<Loader(const Reading&)> open, ExampleTypes declared) {
  if (size < 0) fail<ShapeError>("a data set cannot have {} examples", size);
  const auto types = [open, declared = std::move(declared)](const Request& sample) {
    return declared.empty() ? example_types(open({})(sample)) : declared;
  };
  return {.size = size, .open = std::move(open), .types = types};
}

Tensors stacked(const std::vector<std::int64_t>& indices, const std::function<Tensors(std::size_t)>& example) {
  Tensors first, batch;
  for (std::size_t row = 0; row < indices.size(); ++row) {
    stop_if_abandoned();
    const Tensors parts = example(row);
    if (parts.empty()) fail<ShapeError>("example {} has no tensors", indices[row]);
    if (row == 0) {
      first = parts;
      for (const Tensor& part : parts)
        batch.push_back(allocate_tensor(joined(Extents{std::ssize(indices)}, part.shape()), part.dtype()));
    }
    require_like_first(parts, indices[row], first, indices[0]);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      std::byte* const place = address_of(batch[i], {static_cast<std::int64_t>(row)});
      copy_elements(wrap_bytes(place, parts[i].shape(), parts[i].dtype()), parts[i]);
    }
  }
  return batch;
}

Dataset::Dataset(std::int64_t size, std::function<Tensors(const Request&)> batch, DatasetOptions options) {
  const Loader load = [batch = kept(std::move(batch))](const Request& request) {
    return counted(call_back(*batch, request), request, "the data set");
  };
  *this = dataset_of(contents_with(size, opening(load), std::move(options.types)));
}

std::int64_t Dataset::size() const { return contents_of(*this).size; }

Tensors Dataset::batch(const Request& request) const { return contents_of(*this).open({})(checked(request, size())); }

Dataset from_examples(std::int64_t size, std::function<Tensors(std::int64_t, std::uint64_t)> example,
                      DatasetOptions options) {
  const auto load = [example = kept(std::move(example))](const Request& request) {
    return stacked(request.indices,
                   [&](std::size_t row) { return (*example)(request.indices[row], request.seeds[row]); });
  };
  return {size, load, std::move(options)};
}

Dataset from_examples(std::int64_t size, std::function<Tensors(std::int64_t)> example, DatasetOptions options) {
  return from_examples(
      size, [example = kept(std::move(example))](std::int64_t index, std::uint64_t) { return (*example)(index); },
      std::move(options));
}

Dataset map(const Dataset& dataset, std::function<Tensors(const Tensors&, const Request&)> change,
            DatasetOptions options) {
  Contents mapped = contents_of(dataset);
  mapped.is_in_memory = false;
  mapped.open = [open = mapped.open, change = kept(std::move(change))](const Reading& reading) -> Loader {
    return [load = open(reading), change](const Request& request) {
      return counted(call_back(*change, load(request), request), request, "the function given to `map`");
    };
  };
  mapped.types = [open = mapped.open, source = mapped.types,
                  declared = std::move(options.types)](const Request& sample) {
    return declared.empty() ? with_names_of(source(sample), example_types(open({})(sample))) : declared;
  };
  return dataset_of(std::move(mapped));
}

Dataset map(const Dataset& dataset, std::function<Tensors(const Tensors&)> change, DatasetOptions options) {
  return map(
      dataset, [change = kept(std::move(change))](const Tensors& batch, const Request&) { return (*change)(batch); },
      std::move(options));
}

}  // namespace datasets
}  // namespace tenon
