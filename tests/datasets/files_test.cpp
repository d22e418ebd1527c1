// Mapped tensors, and data sets over files.
#include <sys/resource.h>

#include "datasets/examples.hpp"
#include "support/folder.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using namespace std::string_literals;
using DataFiles = InFolder;
using train::Batches;

std::string npy_with(const std::string& descr, const std::string& shape, const std::string& elements,
                     const std::string& fortran_order = "False") {
  std::string header = "{'descr': '" + descr + "', 'fortran_order': " + fortran_order + ", 'shape': " + shape + "}";
  header.resize(118, ' ');
  return "\x93NUMPY\1\0\x76\0"s + header + elements;
}

void expect_rows(const datasets::Dataset& data, const Tensor& whole) {
  const Ids indices{1, 0, 1, whole.shape()[0] - 1, 0};
  const Tensor rows = data.batch({indices})[0], expected = datasets::from_tensors({whole}).batch({indices})[0];
  EXPECT_EQ(rows.dtype(), whole.dtype());
  EXPECT_EQ(rows.shape(), expected.shape());
  EXPECT_EQ(rows.to_vector<double>(), expected.to_vector<double>());
}

TEST_F(DataFiles, AMappedTensorOutlivesItsHandleAndItsFile) {
  const Tensor values = noise({6, 5}, 1);
  save(at("a.npy"), values);
  save(at("b.safetensors"), {{"x", values}, {"odd", Tensor::full({3}, 1, boolean)}, {"none", Tensor::zeros({0, 2})}});
  const Tensor from_npy = load_mapped(at("a.npy")).transpose();
  const Tensor from_named = load_named_mapped(at("b.safetensors")).at("x").transpose();
  save(at("a.npy"), id(1));
  remove(at("b.safetensors"));
  expect_close(from_npy, values.transpose(), 0);
  expect_close(value_of(2 * fed(from_named)), value_of(2 * fed(values.transpose())), 0);
  EXPECT_EQ(load_mapped(at("a.npy")).item<int>(), 1);
}

TEST_F(DataFiles, NoResultIsWrittenToAMappedTensor) {
  save(at("a.npy"), tensor_with({1, 2}));
  const Var x = input("x", i64, {2});
  const Function negate = compile({x}, {-x});
  Tensors list{load_mapped(at("a.npy"))};
  EXPECT_ERROR(Error, "read-only", negate.run(Tensors{tensor_with({3, 4})}, list));
  negate.run(list, list);
  EXPECT_EQ(ids_in(list[0]), (Ids{-1, -2}));
}

TEST_F(DataFiles, ViewsOfAMappedTensorAreReadByRow) {
  const Tensor values = noise({7, 4, 3}, 2, 1, f64);
  save(at("a.npy"), values);
  const std::vector<std::function<Tensor(const Tensor&)>> views{
      [](const Tensor& t) { return t; },
      [](const Tensor& t) { return t.slice(0, 5, 0, -2); },
      [](const Tensor& t) { return t.slice(1, 1, 3).slice(2, 2, -9, -2); },
      [](const Tensor& t) { return t.slice(1, 0, 0); },
      [](const Tensor& t) { return t.transpose().slice(2, 6, 1, -1); },
      [](const Tensor& t) { return t.reshape({-1}).slice(0, 3, 80); }};
  for (const auto& view : views) expect_rows(datasets::from_tensors({view(load_mapped(at("a.npy")))}), view(values));
  const Batches mixed({tensor_with(count_to(7)), load_mapped(at("a.npy"))}, {.size = 3});
  expect_close(mixed.at(4)[1], Batches({values}, {.size = 3}).at(4)[0], 0);
  EXPECT_EQ(ids_in(mixed.at(4)[0]), ids_in(Batches({tensor_with(count_to(7))}, {.size = 3}).at(4)[0]));
}

TEST_F(DataFiles, WhatCannotBeMappedIsConvertedByBatch) {
  const std::string bytes = "\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17\20\21\22\23\24\25\26\27\30";
  for (const auto& [descr, shape, refusal] : {std::tuple{"<f2", "(3, 2, 2)", "converted to f32"},
                                              {"|i1", "(4, 6)", "converted to i32"},
                                              {"<u2", "(12,)", "converted to i32"},
                                              {">i4", "(3, 2)", "byte order"},
                                              {"|b1", "(8, 3)", "neither 0 nor 1"}})
    for (const char* fortran_order : {"False", "True"}) {
      const std::filesystem::path path = written("a.npy", npy_with(descr, shape, bytes, fortran_order));
      EXPECT_ERROR(FileError, refusal, load_mapped(path));
      expect_rows(datasets::from_npy({path}), load(path));
    }
  const std::filesystem::path by_columns = written("f.npy", npy_with("|u1", "(2, 3, 4)", bytes, "True"));
  EXPECT_EQ(ids_in(load_mapped(by_columns)), ids_in(load(by_columns)));

  const std::string header = R"({"x":{"dtype":"I32","shape":[3,2],"data_offsets":[0,24]}})";
  const auto odd = written("b.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + bytes);
  EXPECT_ERROR(FileError, "b.safetensors: \"x\": it cannot be mapped, since its elements are not aligned",
               load_named_mapped(odd));
  expect_rows(datasets::from_safetensors(odd, {"x"}), load_named(odd).at("x"));
  EXPECT_ERROR(FileError, "no tensor called \"y\"", datasets::from_safetensors(odd, {"y"}));
}

TEST_F(DataFiles, ABadFileIsAnErrorThatNamesIt) {
  save(at("a.npy.gz"), tensor_with({1, 2}));
  EXPECT_ERROR(FileError, "a.npy.gz: it is gzipped", load_mapped(at("a.npy.gz")));
  EXPECT_ERROR(FileError, "absent.npy", datasets::from_npy({at("absent.npy")}));
  EXPECT_ERROR(FileError, "more bytes", load_mapped(written("long.npy", npy_with("|u1", "(2,)", "abc"))));
  save(at("a.npy"), tensor_with(count_to(3000)));
  save(at("b.safetensors"), {{"x", tensor_with(count_to(3000))}});
  EXPECT_ERROR(ShapeError, "two.npy has 2 examples, but",
               datasets::from_npy({at("a.npy"), written("two.npy", npy_with("|u1", "(2,)", "ab"))}));

  const Batches batches({load_mapped(at("a.npy"))}, {.size = 1000, .shuffle = false, .workers = 0});
  for (const char* name : {"a.npy", "b.safetensors"}) resize_file(at(name), 9000);
  EXPECT_ERROR(FileError, "a.npy: it ends after", load_mapped(at("a.npy")));
  EXPECT_ERROR(FileError, "b.safetensors: it ends after", load_named_mapped(at("b.safetensors")));
  EXPECT_EQ(ids_in(batches.at(0)[0]), count_to(1000));
  EXPECT_ERROR(FileError, "a.npy: it has been cut short", batches.at(1));
}

TEST_F(DataFiles, TheMemoryLimitIsOnABatchAndNotOnTheFile) {
  save(at("a.safetensors"), {{"x", tensor_with(count_to(10'000))}});
  set_memory_limit(20'000);
  EXPECT_EQ(load_named_mapped(at("a.safetensors")).at("x").size(), 10'000);
  EXPECT_EQ(ids_in(datasets::from_safetensors(at("a.safetensors"), {"x"}).batch({{9999}})[0]), Ids{9999});
}

// In bytes, for a key such as "VmHWM:".
std::int64_t from_status(const std::string& key) {
  const std::string status = contents_of("/proc/self/status");
  return std::stol(status.substr(status.find(key) + key.size())) * 1024;
}

// Exits with 0 if a shuffled epoch sees every example, learns, and stays under the cap.
[[noreturn]] void train_under(std::int64_t cap, const std::function<datasets::Dataset()>& open) {
  const std::int64_t resident = from_status("VmHWM:");
  const Batches batches(open(), {.size = 16});
  const Vars batch = batches.inputs();
  const Var bias = shared(Tensor::scalar<float>(0)), loss = mean(square(sum(batch[0], 1) + bias - 1));
  const Function step = compile(batch, {}, {.updates = {{bias, bias - 0.1 * grad(loss, bias)}}});
  std::int64_t examples = 0;
  for (const Tensors& next : batches) step(next), examples += next[0].shape()[0];
  const bool has_learnt = examples == 32'768 && std::abs(bias.value().item<float>() - 1) < 1e-4;
  std::_Exit(!has_learnt ? 1 : from_status("VmHWM:") - resident > cap ? 2 : 0);
}

TEST_F(DataFiles, AFileEightTimesTheCapTrains) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "ASan holds on to freed memory";
#endif
  constexpr std::int64_t cap = 64 << 20;
  const std::filesystem::path path = written("large.npy", npy_with("<f4", "(32768, 4096)", ""));
  resize_file(path, file_size(path) + 8 * cap);  // Zeros, which take no room on disk.
  const auto mapped = [&] { return datasets::from_tensors({load_mapped(path)}); };
  const auto under_ulimit = [&] {
    const auto most = static_cast<rlim_t>(from_status("VmSize:") + cap);
    const rlimit limit{most, most};
    setrlimit(RLIMIT_AS, &limit);
    try {
      mapped();
    } catch (const LimitError&) {
      return datasets::from_npy({path});
    }
    std::_Exit(3);
  };
  EXPECT_EXIT(train_under(cap, mapped), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(train_under(cap, under_ulimit), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenon::testing
