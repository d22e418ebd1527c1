#include "learning/train/batches.hpp"

#include <tenon/function.hpp>

#include <mutex>
#include <numeric>
#include <random>

#include "ops/build.hpp"

namespace tenon::train {
namespace {

// Not std::shuffle, whose order differs between standard libraries.
Tensor permutation(std::int64_t count, std::uint64_t seed, std::uint64_t epoch) {
  std::seed_seq seeds{seed & 0xFFFFFFFFU, seed >> 32U, epoch & 0xFFFFFFFFU, epoch >> 32U};
  std::mt19937_64 bits(seeds);
  Tensor order = Tensor::zeros({count}, i64);
  const auto rows = order.data<std::int64_t>();
  std::iota(rows.begin(), rows.end(), 0);
  for (std::size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[bits() % left]);
  return order;
}

// From the data and then row numbers, to those rows.
Function compile_gather(const Tensors& data) {
  const Vars whole = inputs_for(data, "examples");
  const Var rows = input("rows", i64, {"batch"});
  Vars batch;
  for (const Var& part : whole) batch.push_back(part[rows]);
  return compile(joined(whole, {rows}), batch, {.device = data[0].device()});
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
  Tensors data;
  BatchOptions options;
  std::int64_t examples = 0;
  Function gather;
  Var position = shared(Tensor::zeros({}, i64), "batches.position");

  Tensor order_of(std::int64_t epoch) {
    const std::scoped_lock lock(mutex_);
    if (epoch != ordered_epoch_) order_ = permutation(examples, options.seed, static_cast<std::uint64_t>(epoch));
    ordered_epoch_ = epoch;
    return order_;
  }

 private:
  std::mutex mutex_;
  std::int64_t ordered_epoch_ = -1;
  Tensor order_;
};

Batches::Batches(Tensors data, BatchOptions options) : contents_(std::make_shared<Contents>()) {
  const Site site("Batches", Location{});
  if (options.size < 1) fail<ShapeError>("the batch size must be at least 1, but is {}", options.size);
  contents_->examples = count_examples(data, "the data");
  if (options.shuffle) contents_->gather = compile_gather(data);
  contents_->data = std::move(data);
  contents_->options = options;
  contents_->options.size = std::min(options.size, contents_->examples);
}

Batches::Contents& Batches::contents() const {
  if (!contents_) fail<GraphError>("the Batches is empty: it was moved from");
  return *contents_;
}

std::int64_t Batches::per_epoch() const { return ceil_div(contents().examples, contents().options.size); }
Var Batches::state() const { return contents().position; }

Tensors Batches::at(std::int64_t step) const {
  if (step < 0) fail<IndexError>("Batches: there is no step {}", step);
  Contents& all = contents();
  const std::int64_t start = step % per_epoch() * all.options.size, stop = start + all.options.size;
  if (all.options.shuffle)
    return all.gather(joined(all.data, {all.order_of(step / per_epoch()).slice(0, start, stop)}));
  Tensors batch;
  for (const Tensor& part : all.data) batch.push_back(part.slice(0, start, stop));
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
