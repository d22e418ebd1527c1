#include "learning/datasets/feed.hpp"

#include "graph/dims.hpp"
#include "ops/build.hpp"

namespace tenon::datasets {
namespace {

// Each name must stand for one number throughout the batch.
void require_types(const Tensors& batch, const std::vector<TensorType>& types, std::int64_t step) {
  if (batch.size() != types.size())
    fail<ShapeError>("Batches: step {} has {} tensors, but should have {}", step, batch.size(), types.size());
  std::map<Dim, std::int64_t, ShapeOrder> named;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Extents& shape = batch[i].shape();
    const Shape& wanted = types[i].shape;
    const auto misfit = [&] {
      return fmt::format("Batches: tensor {} of step {} is {}{}, but should be {}{}", i, step,
                         name_of(batch[i].dtype()), str(shape), name_of(types[i].dtype), str(wanted));
    };
    if (batch[i].dtype() != types[i].dtype) fail<TypeError>("{}", misfit());
    if (shape.size() != wanted.size()) fail<ShapeError>("{}", misfit());
    for (std::size_t axis = 1; axis < shape.size(); ++axis) {
      if (const std::optional<std::int64_t> extent = wanted[axis].known()) {
        if (shape[axis] != *extent)
          fail<ShapeError>("{}; an extent that varies needs a name in the data set's `types`", misfit());
      } else if (const std::int64_t bound = named.emplace(wanted[axis], shape[axis]).first->second;
                 shape[axis] != bound) {
        fail<ShapeError>("{}, where {} is {}", misfit(), str(wanted[axis]), bound);
      }
    }
  }
}

}  // namespace

Feed::Feed(const Dataset& dataset, const train::BatchOptions& options, int rank, int ranks)
    : dataset_(dataset),
      data_(contents_of(dataset_)),
      options_(options),
      rank_(rank),
      ranks_(ranks),
      examples_(data_.draws.value_or(data_.size)),
      batch_size_(std::min(options.size, examples_)),
      load_(data_.open({.seed = options.seed, .shuffle = options.shuffle})) {
  if (options.size < 1) fail<ShapeError>("the batch size must be at least 1, but is {}", options.size);
  if (examples_ == 0) fail<ShapeError>("the data has no examples");
}

std::int64_t Feed::per_epoch() const { return ceil_div(examples_, batch_size_); }

Feed::Span Feed::whole_at(std::int64_t step) const {
  if (step < 0) fail<IndexError>("Batches: there is no step {}", step);
  const std::int64_t start = step % per_epoch() * batch_size_;
  return {start, start + std::min(batch_size_, examples_ - start)};
}

// The first ranks take one more each, if the batch does not divide evenly.
Feed::Span Feed::share_at(std::int64_t step) const {
  const Span whole = whole_at(step);
  const std::int64_t count = whole.stop - whole.start;
  const auto start_of = [&](std::int64_t rank) {
    return whole.start + rank * (count / ranks_) + std::min(rank, count % ranks_);
  };
  return {start_of(rank_), start_of(rank_ + 1)};
}

std::map<std::string, std::string> Feed::settings() const {
  std::map<std::string, std::string> settings = order_settings(data_);
  settings.insert({{"examples", std::to_string(examples_)},
                   {"batch_size", std::to_string(options_.size)},
                   {"shuffle", options_.shuffle ? "true" : "false"},
                   {"seed", std::to_string(options_.seed)}});
  return settings;
}

std::shared_ptr<const Indices> Feed::order_of(std::int64_t epoch) {
  const std::scoped_lock lock(orders_mutex_);
  if (const auto found = orders_.find(epoch); found != orders_.end()) return found->second;
  // Workers may still be in the epoch before.
  std::erase_if(orders_, [&](const auto& entry) { return entry.first != epoch - 1; });
  auto order = std::make_shared<const Indices>(
      epoch_order(data_, batch_size_, options_.shuffle, random_bits(options_.seed, static_cast<std::uint64_t>(epoch))));
  return orders_[epoch] = std::move(order);
}

Request Feed::request_for(std::int64_t step, Span places) {
  const std::int64_t epoch = step / per_epoch();
  if (data_.is_stream && epoch >= std::numeric_limits<std::int64_t>::max() / examples_)
    fail<IndexError>("Batches: there is no step {}", step);
  const bool is_reordered = !data_.is_stream && (options_.shuffle || !data_.weights.empty());
  const std::shared_ptr<const Indices> order = is_reordered ? order_of(epoch) : nullptr;
  const std::uint64_t earlier_turns = static_cast<std::uint64_t>(epoch) * static_cast<std::uint64_t>(examples_);
  const auto count = static_cast<std::size_t>(places.stop - places.start);
  Request request{Indices(count), std::vector<std::uint64_t>(count)};
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t place = static_cast<std::size_t>(places.start) + i;
    const std::uint64_t turn = earlier_turns + place;
    request.indices[i] = order ? (*order)[place] : static_cast<std::int64_t>(data_.is_stream ? turn : place);
    request.seeds[i] = seed_for(options_.seed, turn);
  }
  return request;
}

const std::vector<TensorType>& Feed::types(std::int64_t step) {
  const std::scoped_lock lock(types_mutex_);
  if (!types_.empty()) return types_;
  if (data_.is_stream) step = 0;  // Any other would have to be replayed to.
  const std::int64_t place = std::min(share_at(step).start, whole_at(step).stop - 1);
  std::vector<TensorType> types = data_.types(request_for(step, {place, place + 1}));
  for (TensorType& type : types) type.shape.insert(type.shape.begin(), "batch");
  types_ = std::move(types);
  return types_;
}

Tensors Feed::load(std::int64_t step) {
  const Span whole = whole_at(step), share = share_at(step);
  if (share.start == share.stop) return empty_share(step);
  Request request = request_for(step, share);
  if (share.stop - share.start < whole.stop - whole.start) {
    request.whole = std::make_shared<const Request>(request_for(step, whole));
    request.first = share.start - whole.start;
  }
  const std::vector<TensorType>& wanted = types(step);
  Tensors batch = load_(request);
  require_types(batch, wanted, step);
  return batch;
}

// No loader is ever asked for no examples. Where extents vary, it takes one to learn this batch's.
Tensors Feed::empty_share(std::int64_t step) {
  const std::vector<TensorType>& wanted = types(step);
  Tensors batch;
  if (std::ranges::all_of(wanted, [](const TensorType& type) { return is_known(part_of(type.shape, 1)); })) {
    for (const TensorType& type : wanted)
      batch.push_back(Tensor::zeros(extents_at(with_item(type.shape, 0, 0), {}), type.dtype));
    return batch;
  }
  const Span whole = whole_at(step);
  Request one = request_for(step, {whole.start, whole.start + 1});
  one.whole = std::make_shared<const Request>(request_for(step, whole));
  for (const Tensor& part : load_(one)) batch.push_back(part.slice(0, 0, 0));
  require_types(batch, wanted, step);
  return batch;
}

}  // namespace tenon::datasets
