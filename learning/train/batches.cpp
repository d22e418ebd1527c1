#include "learning/train/batches.hpp"

#include "learning/datasets/feed.hpp"
#include "learning/datasets/prefetcher.hpp"
#include "ops/build.hpp"

namespace tenon::train {
namespace {

constexpr int most_workers = 1024;

int workers_for(const datasets::Contents& data, int asked) {
  if (asked < 0 || asked > most_workers)
    fail<Error>("the number of workers must be from 0 to {}, but is {}", most_workers, asked);
  // A second reader of a stream could overtake the first, which would then have to start again.
  return data.is_in_memory ? 0 : data.is_stream ? std::min(asked, 1) : asked;
}

}  // namespace

std::int64_t count_examples(const Tensors& data, std::string_view what) {
  if (data.empty()) fail<ShapeError>("{} has no tensors", what);
  for (std::size_t i = 0; i < data.size(); ++i) {
    if (data[i].shape().empty()) fail<ShapeError>("tensor {} of {} is a scalar, with no axis of examples", i, what);
    if (data[i].shape()[0] != data[0].shape()[0])
      fail<ShapeError>("tensor {} of {} has {} examples, but tensor 0 has {}", i, what, data[i].shape()[0],
                       data[0].shape()[0]);
  }
  if (data[0].shape()[0] == 0) fail<ShapeError>("{} has no examples", what);
  return data[0].shape()[0];
}

Vars inputs_for(const Tensors& data, const Dim& count) {
  Vars inputs;
  for (const Tensor& part : data)
    inputs.push_back(
        input(fmt::format("data{}", inputs.size()), part.dtype(), with_item(Shape(part.shape()), 0, count)));
  return inputs;
}

struct Batches::Contents {
  Contents(const datasets::Dataset& data, const BatchOptions& options)
      : feed(data, options, options.ranks.rank(), options.ranks.size()),
        prefetcher(workers_for(datasets::contents_of(data), options.workers),
                   [this](std::int64_t step) { return feed.load(step); }) {}

  datasets::Feed feed;
  datasets::Prefetcher prefetcher;
  Tensors in_order;  // If there are any, a batch is a view of them.
  Var position = shared(Tensor::zeros({}, i64), "batches.position");
};

Batches::Batches(Tensors data, BatchOptions options) {
  const Site site("Batches", Location{});
  const datasets::Dataset dataset = datasets::from_tensors(data);
  contents_ = std::make_shared<Contents>(dataset, options);
  if (!options.shuffle && datasets::contents_of(dataset).is_in_memory) contents_->in_order = std::move(data);
}

Batches::Batches(const datasets::Dataset& data, BatchOptions options) {
  const Site site("Batches", Location{});
  contents_ = std::make_shared<Contents>(data, options);
}

Batches::Contents& Batches::contents() const {
  if (!contents_) fail<GraphError>("the Batches is empty: it was moved from");
  return *contents_;
}

std::int64_t Batches::per_epoch() const { return contents().feed.per_epoch(); }
Var Batches::state() const { return contents().position; }
std::map<std::string, std::string> Batches::settings() const { return contents().feed.settings(); }

std::int64_t Batches::size_at(std::int64_t step) const {
  const auto [start, stop] = contents().feed.whole_at(step);
  return stop - start;
}

Vars Batches::inputs() const {
  Vars inputs;
  for (const TensorType& type : contents().feed.types(0))
    inputs.push_back(input(fmt::format("data{}", inputs.size()), type.dtype, type.shape));
  return inputs;
}

Tensors Batches::at(std::int64_t step) const {
  Contents& all = contents();
  const auto [start, stop] = all.feed.share_at(step);
  if (all.in_order.empty()) {
    all.feed.types(step);  // Before the workers race to find them, each in a step of its own.
    return all.prefetcher.take(step);
  }
  Tensors batch;
  for (const Tensor& part : all.in_order) batch.push_back(part.slice(0, start, stop));
  return batch;
}

Tensors Batches::take(std::int64_t step) const {
  Tensors batch = at(step);
  state().set_value(Tensor::scalar<std::int64_t>(step + 1));
  return batch;
}

Batches::Iterator Batches::begin() const {
  const auto step = state().value().item<std::int64_t>();
  if (step < 0 || step > std::numeric_limits<std::int64_t>::max() - per_epoch())
    fail<IndexError>("Batches: the position {} is out of range", step);
  return {this, step};
}

Batches::Iterator Batches::end() const { return {this, (begin().step_ / per_epoch() + 1) * per_epoch()}; }

}  // namespace tenon::train
