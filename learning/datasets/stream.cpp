// Streams. The passes over one are laid end to end, and an example's index is its place in that endless row. So a
// stream has random access like any other data set, only slowly: going back opens the pass again and replays it.
#include <mutex>

#include "learning/datasets/order.hpp"
#include "learning/datasets/prefetcher.hpp"
#include "ops/build.hpp"
#include "ops/tracing.hpp"

namespace tenon::datasets {
namespace {

using Opener = std::function<Stream(std::uint64_t)>;

// The examples of one pass, filtered and then shuffled. The buffer is drained at the end, so passes do not mix.
class Pass {
 public:
  Pass(const Opener& open, const Reading& reading, std::int64_t buffer_size, std::uint64_t number)
      // Filters go by place, so a stream that shuffles itself by its seed would leak between the parts of a split.
      : stream_(call_back(open, reading.filters.empty() ? seed_for(~reading.seed, number) : 0)),
        filters_(reading.filters),
        seen_by_filter_(filters_.size()),
        buffer_size_(reading.shuffle ? buffer_size : 0),
        bits_(random_bits(reading.seed, number)) {}

  // If the stream has thrown, nobody knows where it is.
  bool is_lost() const { return is_reading_; }

  std::optional<Tensors> next() {
    if (buffer_size_ == 0) return next_kept();
    while (std::ssize(buffer_) < buffer_size_) {
      std::optional<Tensors> example = next_kept();
      if (!example) break;
      for (Tensor& part : *example) part = part.clone();  // The stream may use its tensors again.
      buffer_.push_back(std::move(*example));
    }
    if (buffer_.empty()) return std::nullopt;
    std::swap(buffer_[bits_() % buffer_.size()], buffer_.back());
    Tensors example = std::move(buffer_.back());
    buffer_.pop_back();
    return example;
  }

 private:
  std::optional<Tensors> next_kept() {
    while (!has_ended_) {
      stop_if_abandoned();
      is_reading_ = true;
      std::optional<Tensors> example = call_back(stream_);
      is_reading_ = false;
      has_ended_ = !example;
      if (example && passes_filters()) return example;
    }
    return std::nullopt;
  }

  bool passes_filters() {
    for (std::size_t i = 0; i < filters_.size(); ++i)
      if (!filters_[i][seen_by_filter_[i]++ % filters_[i].size()]) return false;
    return true;
  }

  Stream stream_;
  const std::vector<std::vector<bool>>& filters_;
  std::vector<std::size_t> seen_by_filter_;
  std::int64_t buffer_size_;
  std::mt19937_64 bits_;
  std::vector<Tensors> buffer_;
  bool is_reading_ = false, has_ended_ = false;
};

class Cursor {
 public:
  Cursor(std::shared_ptr<const Opener> open, Reading reading, std::int64_t buffer_size, std::int64_t pass_length)
      : open_(std::move(open)), reading_(std::move(reading)), buffer_size_(buffer_size), pass_length_(pass_length) {
    if (pass_length_ > 0 && !reading_.filters.empty()) pass_length_ = std::ranges::count(reading_.filters.back(), true);
  }

  Tensors batch(const Request& request) {
    const std::scoped_lock lock(mutex_);
    return stacked(request.indices, [&](std::size_t row) { return example(request.indices[row]); });
  }

 private:
  Tensors example(std::int64_t index) {
    const std::int64_t number = pass_length_ > 0 ? index / pass_length_ : 0, place = index - number * pass_length_;
    if (!pass_ || pass_->is_lost() || number != number_ || place < given_) {
      pass_.reset();
      pass_ = std::make_unique<Pass>(*open_, reading_, buffer_size_, number);
      number_ = number;
      given_ = 0;
    }
    while (std::optional<Tensors> next = pass_->next())
      if (given_++ == place) return std::move(*next);
    pass_.reset();
    if (given_ == 0) fail<ShapeError>("the stream has no examples");
    if (pass_length_ > 0)
      fail<ShapeError>("the stream ended after {} examples, but an earlier pass had {}", given_, pass_length_);
    pass_length_ = given_;
    return example(index);
  }

  std::shared_ptr<const Opener> open_;
  Reading reading_;
  std::int64_t buffer_size_;
  std::int64_t pass_length_;  // 0 until the end of a pass has been seen.

  std::mutex mutex_;
  std::unique_ptr<Pass> pass_;
  std::int64_t number_ = 0, given_ = 0;  // Which pass that is, and how many examples it has given.
};

std::int64_t count_of_pass(const Opener& open) {
  const Reading in_order;
  std::int64_t count = 0;
  for (Pass pass(open, in_order, 0, 0); pass.next();) ++count;
  return count;
}

}  // namespace

Dataset from_stream(std::function<Stream(std::uint64_t)> open, StreamOptions options) {
  const Site site("from_stream", Location{});
  if (!open) fail<GraphError>("a data set's callback is empty");
  const std::int64_t buffer_size = options.shuffle_buffer;
  if (buffer_size < 0) fail<ShapeError>("the shuffle buffer cannot hold {} examples", buffer_size);
  const auto opener = std::make_shared<const Opener>(std::move(open));
  const std::int64_t pass_length = options.size ? 0 : count_of_pass(*opener);
  const auto open_cursor = [=](const Reading& reading) -> Loader {
    return std::bind_front(&Cursor::batch, std::make_shared<Cursor>(opener, reading, buffer_size, pass_length));
  };
  Contents contents = contents_with(options.size.value_or(pass_length), open_cursor, std::move(options.types));
  contents.is_stream = true;
  contents.shuffle_buffer = buffer_size;
  return dataset_of(std::move(contents));
}

}  // namespace tenon::datasets
