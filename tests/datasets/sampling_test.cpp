// Weights, splits, padding and streams.
#include <atomic>
#include <set>

#include "datasets/examples.hpp"
#include "learning/datasets/feed.hpp"

namespace tenon::testing {
namespace {

using datasets::Dataset;
using train::Batches;

Ids all_of(const Dataset& data) { return epoch_of(Batches(data, {.shuffle = false}), 0); }
double count_in(const Ids& ids, std::int64_t wanted) { return static_cast<double>(std::ranges::count(ids, wanted)); }

TEST(Sampling, DrawsFollowTheWeights) {
  for (const double scale : {1.0, 5e307, 5e-324}) {
    const Dataset data = datasets::weighted(numbered(5), {0, scale, 0, 3 * scale, 0}, {.draws = 4000});
    const Batches batches(data, {.size = 500, .seed = 2});
    const Ids drawn = epoch_of(batches, 1);
    EXPECT_EQ(count_in(drawn, 1) + count_in(drawn, 3), 4000);
    EXPECT_NEAR(count_in(drawn, 1), 1000, 110);  // Four standard deviations.
    EXPECT_NE(drawn, epoch_of(batches, 0));
    EXPECT_EQ(drawn, epoch_of(Batches(data, {.size = 500, .seed = 2, .workers = 0}), 1));
  }
  const Dataset even = datasets::balanced(numbered(5), {7, 7, -1, 7, 7}, {.draws = 4000});
  EXPECT_NEAR(count_in(all_of(even), 2), 2000, 130);
  EXPECT_NE(Batches(datasets::weighted(numbered(2), {1, 2})).settings(),
            Batches(datasets::weighted(numbered(2), {2, 1})).settings());
  EXPECT_ERROR(ShapeError, "1 weights for 2 examples", datasets::weighted(numbered(2), {1}));
  EXPECT_ERROR(NumericError, "weight 1 is nan", datasets::weighted(numbered(2), {1, nan}));
  EXPECT_ERROR(NumericError, "weight 0 is -1", datasets::weighted(numbered(2), {-1, 2}));
  EXPECT_ERROR(NumericError, "no example has a weight", datasets::weighted(numbered(2), {0, 0}));
}

TEST(Sampling, ASplitIsAPartitionThatItsSeedDecides) {
  const auto [training, validation] = datasets::split(numbered(50), {.validation = 0.2, .seed = 1});
  Ids both = all_of(training);
  std::ranges::copy(all_of(validation), std::back_inserter(both));
  EXPECT_EQ(validation.size(), 10);
  EXPECT_EQ(sorted(both), count_to(50));
  EXPECT_EQ(all_of(validation), all_of(datasets::split(numbered(50), {.validation = 0.2, .seed = 1}).validation));
  EXPECT_NE(all_of(validation), all_of(datasets::split(numbered(50), {.validation = 0.2}).validation));
  EXPECT_EQ(datasets::split(numbered(2), {.validation = 0.01}).validation.size(), 1);
  EXPECT_EQ(datasets::split(numbered(2), {.validation = 0.99}).training.size(), 1);
  EXPECT_ERROR(Error, "between 0 and 1", datasets::split(numbered(9), {.validation = nan}));
  EXPECT_ERROR(ShapeError, "too few", datasets::split(numbered(1)));
  EXPECT_EQ(all_of(datasets::subset(datasets::subset(numbered(9), {8, 6, 4}), {2, 0, 0})), (Ids{4, 8, 8}));
  EXPECT_ERROR(IndexError, "no example 9", datasets::subset(numbered(9), {9}));
}

TEST(Sampling, AStratifiedSplitKeepsEachClassInProportion) {
  Ids labels(80, 0);
  labels.resize(99, 1);
  labels.push_back(2);
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const Ids held = all_of(
        datasets::split(datasets::from_tensors({tensor_with(labels)}), {.seed = seed, .stratify = tensor_with(labels)})
            .validation);
    EXPECT_EQ(held, (Ids{0, 0, 0, 0, 0, 0, 0, 0, 1, 1}));
  }
  EXPECT_ERROR(ShapeError, "no two examples", datasets::split(numbered(2), {.stratify = tensor_with({0, 1})}));
  EXPECT_ERROR(ShapeError, "2 labels for 3", datasets::split(numbered(3), {.stratify = tensor_with({0, 1})}));
}

TEST(Sampling, OnlyTheTrainingPartKeepsItsWeights) {
  std::vector<double> odd_only;
  for (int i = 0; i < 40; ++i) odd_only.push_back(i % 2);
  const auto [training, validation] = datasets::split(datasets::weighted(numbered(40), odd_only), {.validation = 0.5});
  for (const std::int64_t index : all_of(training)) EXPECT_EQ(index % 2, 1);
  EXPECT_EQ(all_of(validation), all_of(datasets::split(numbered(40), {.validation = 0.5}).validation));
}

// Each has its index, and from 1 to 100 tokens that are all its index plus 1.
std::int64_t length_of(std::int64_t index) { return index * 37 % 100 + 1; }
Tensors sentence(std::int64_t index) {
  return {id(index), Tensor::full({length_of(index)}, static_cast<double>(index + 1), i64)};
}
std::vector<Tensors> sentences(std::int64_t count) {
  std::vector<Tensors> all;
  for (const std::int64_t index : count_to(count)) all.push_back(sentence(index));
  return all;
}

TEST(Padding, EachNameHasItsLengthAndItsMask) {
  const std::vector<Tensors> pairs{{Tensor::full({1, 2}, 5), tensor_with({1, 2, 3}), id(0), tensor_with({4, 5, 6})},
                                   {Tensor::full({2, 2}, 6), tensor_with({}), id(1), tensor_with({})}};
  const Batches batches(datasets::padded(pairs, {.names = {"source", "target", "", "target"}, .fills = {0, -100}}),
                        {.shuffle = false});
  const Tensors batch = batches.at(0);
  const std::vector<Ids> expected{
      {5, 5, 0, 0, 6, 6, 6, 6}, {1, 2, 3, -100, -100, -100}, {0, 1}, {4, 5, 6, 0, 0, 0}, {1, 0, 1, 1},
      {1, 1, 1, 0, 0, 0}};
  ASSERT_EQ(batch.size(), expected.size());
  for (std::size_t i = 0; i < batch.size(); ++i) EXPECT_EQ(ids_in(batch[i]), expected[i]);
  expect_type(batches.inputs()[0], "f32[batch, source, 2]");
  expect_type(batches.inputs()[5], "boolean[batch, target]");
  EXPECT_ERROR(ShapeError, "give them two names", datasets::padded(pairs, {.names = {"length", "length"}}));
  EXPECT_ERROR(ShapeError, "no tensor 2 with an axis", datasets::padded(pairs, {.names = {"", "", "length"}}));
  const Dataset understated = datasets::padded(datasets::from_examples(2, sentence),
                                               {.names = {"", "length"}, .lengths = {{"length", {1, 30}}}});
  EXPECT_ERROR(ShapeError, "length is 38, but was said to be 30", understated.batch({{0, 1}}));
}

TEST(Padding, BatchesByLengthHaveLittlePaddingAndNoTrend) {
  const Dataset data = datasets::split(datasets::padded(sentences(1115), {.names = {"", "length"}})).training;
  const Batches batches(data, {.size = 8, .seed = 5});
  const Vars inputs = batches.inputs();
  const Function measure = compile(inputs, {sum(inputs[1], 1), sum(cast(inputs[2], i64), 1)});
  std::int64_t tokens = 0, places = 0;
  Ids lengths;
  for (const Tensors& batch : batches) {
    const Tensors sums = measure(batch);
    for (std::size_t row = 0; const std::int64_t index : ids_in(batch[0])) {
      EXPECT_EQ(ids_in(sums[0])[row], (index + 1) * length_of(index));
      EXPECT_EQ(ids_in(sums[1])[row++], length_of(index));
      tokens += length_of(index);
    }
    places += batch[1].size();
    lengths.push_back(batch[1].shape()[1]);
  }
  EXPECT_LT(places, tokens * 11 / 10);
  EXPECT_EQ(std::set(lengths.begin(), lengths.end()).size(), 13U);  // 8, 16, ..., 96 and 100.
  EXPECT_FALSE(std::is_sorted(lengths.begin(), lengths.begin() + 10));
  EXPECT_EQ(sorted(epoch_of(batches, 3)), all_of(data));
  EXPECT_NE(epoch_of(batches, 3), epoch_of(batches, 2));
  EXPECT_EQ(epoch_of(batches, 3), epoch_of(Batches(data, {.size = 8, .seed = 5, .workers = 0}), 3));
}

Dataset stream_of(std::int64_t length, const datasets::StreamOptions& options, int* opened = nullptr) {
  const auto open = [=](std::uint64_t) -> datasets::Stream {
    if (opened != nullptr) ++*opened;
    return [length, index = 0]() mutable { return index < length ? std::optional(sentence(index++)) : std::nullopt; };
  };
  return datasets::padded(datasets::from_stream(open, options), {.names = {"", "length"}});
}

TEST(Padding, EveryShareIsPaddedAsTheWholeBatchIs) {
  const auto shifted = [](const Tensors& batch) { return Tensors{batch[0], batch[1].slice(1, 1, 999)}; };
  const Dataset known = datasets::padded(sentences(9), {.names = {"", "length"}, .by_length = false});
  const Dataset measured = datasets::padded(datasets::from_examples(9, sentence), {.names = {"", "length"}});
  for (const Dataset& data : {known, measured, datasets::subset(known, {8, 7, 1, 2, 3}), datasets::map(known, shifted),
                              stream_of(9, {.shuffle_buffer = 3})}) {
    const Batches alone(data, {.size = 4});
    for (std::int64_t step = 0; step < 4; ++step) {
      Ids tokens;
      for (int rank = 0; rank < 3; ++rank) {
        const Tensor share = datasets::Feed(data, {.size = 4}, rank, 3).load(step)[1];
        EXPECT_EQ(share.shape()[1], alone.at(step)[1].shape()[1]);
        std::ranges::copy(ids_in(share), std::back_inserter(tokens));
      }
      EXPECT_EQ(tokens, ids_in(alone.at(step)[1]));
    }
  }
}

TEST(Streams, AnEpochIsAPassAndResumingReplaysOnlyThat) {
  int opened = 0;
  const Dataset data = stream_of(30, {.shuffle_buffer = 8}, &opened);
  const Batches unbroken(data, {.size = 4, .seed = 1, .workers = 0});
  std::vector<Ids> epochs;
  for (int epoch = 0; epoch < 4; ++epoch) epochs.push_back(epoch_of(unbroken, epoch));
  EXPECT_EQ(opened, 2 + 4);  // Once to count the examples, and once to find their types.
  EXPECT_EQ(sorted(epochs[3]), count_to(30));
  EXPECT_NE(epochs[3], epochs[2]);
  EXPECT_EQ(ids_in(Batches(data, {.size = 4, .seed = 1, .workers = 0}).at(3 * 8 + 2)[0]),
            Ids(epochs[3].begin() + 8, epochs[3].begin() + 12));
  EXPECT_EQ(opened, 6 + 2);
  EXPECT_EQ(epoch_of(Batches(stream_of(30, {.size = 30, .shuffle_buffer = 8}), {.size = 4, .seed = 1}), 3), epochs[3]);
  EXPECT_EQ(all_of(data), count_to(30));
}

TEST(Streams, EpochsOfAGivenSizeGoOnFromEachOther) {
  EXPECT_EQ(epoch_of(Batches(stream_of(1'000'000'000, {.size = 3}), {.size = 2}), 2), (Ids{6, 7, 8}));
  EXPECT_EQ(epoch_of(Batches(stream_of(4, {.size = 3}), {.size = 2}), 1), (Ids{3, 0, 1}));
  EXPECT_ERROR(ShapeError, "stream has no examples", all_of(stream_of(0, {.size = 3})));
  EXPECT_ERROR(Error, "cannot be put in another order", datasets::weighted(stream_of(2, {}), {1, 1}));
}

TEST(Streams, ThePartsOfASplitNeverMeetThoughTheStreamShufflesItself) {
  const auto open = [](std::uint64_t seed) -> datasets::Stream {
    // It uses one tensor for every example.
    return [example = id(0), start = seed % 20, count = 0U]() mutable -> std::optional<Tensors> {
      if (count == 20) return std::nullopt;
      example.data<std::int64_t>()[0] = static_cast<std::int64_t>((start + count++) % 20);
      return Tensors{example};
    };
  };
  const auto [rest, test] = datasets::split(datasets::from_stream(open, {.shuffle_buffer = 5}), {.validation = 0.2});
  const auto [training, validation] = datasets::split(rest, {.validation = 0.25});
  for (const int epoch : {0, 1, 5}) {
    Ids seen = epoch_of(Batches(training, {.size = 5, .seed = 3}), epoch);
    for (const Dataset& part : {validation, test}) std::ranges::copy(all_of(part), std::back_inserter(seen));
    EXPECT_EQ(sorted(seen), count_to(20));
  }
}

TEST(Streams, AnErrorLosesNoExample) {
  std::atomic<int> broken_at = 5, length = 8;
  const auto open = [&](std::uint64_t) -> datasets::Stream {
    return [&, index = -1]() mutable -> std::optional<Tensors> {
      if (++index == broken_at) throw FileError("part-0.txt: it is damaged");
      return index < length ? std::optional(Tensors{id(index)}) : std::nullopt;
    };
  };
  const Batches batches(datasets::from_stream(open, {.size = 8}), {.size = 2});
  EXPECT_EQ(ids_in(batches.at(1)[0]), (Ids{2, 3}));
  EXPECT_ERROR(FileError, "part-0.txt", batches.at(2));
  broken_at = -1;
  EXPECT_EQ(ids_in(batches.at(2)[0]), (Ids{4, 5}));
  EXPECT_EQ(epoch_of(batches, 1), count_to(8));
  length = 7;
  EXPECT_ERROR(ShapeError, "ended after 7 examples, but an earlier pass had 8", epoch_of(batches, 5));
}

}  // namespace
}  // namespace tenon::testing
