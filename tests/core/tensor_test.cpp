#include <gmock/gmock.h>
#include <zlib.h>

#include <numeric>

#include "core/strides.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::PrintToString;

Tensor counting(const Extents& shape) {
  std::vector<int> values(static_cast<std::size_t>(count_of(shape)));
  std::iota(values.begin(), values.end(), 0);
  return Tensor::from(values, shape);
}

TEST(Tensor, TakesTheNarrowestDtypeThatHoldsItsValues) {
  EXPECT_EQ(Tensor::from(std::vector{true, false}, {2}).dtype(), boolean);
  EXPECT_EQ(Tensor::scalar<std::uint8_t>(1).dtype(), u8);
  EXPECT_EQ(Tensor::scalar<std::int16_t>(-1).dtype(), i32);
  EXPECT_EQ(Tensor::scalar<std::uint32_t>(4'000'000'000).item<std::int64_t>(), 4'000'000'000);
  EXPECT_EQ(Tensor::scalar<float>(1e-3F).dtype(), f32);
  EXPECT_EQ(Tensor::scalar<double>(1e-3).item<double>(), 1e-3);
}

TEST(Tensor, ViewsShareElementsAndCopiesDoNot) {
  const Tensor whole = counting({2, 3}), columns = whole.transpose(), copy = columns.clone();
  whole.data<int>()[1] = 10;
  EXPECT_THAT(columns.strides(), ElementsAre(1, 3));
  EXPECT_THAT(columns.to_vector<int>(), ElementsAre(0, 3, 10, 4, 2, 5));
  EXPECT_THAT(copy.to_vector<int>(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Tensor, SlicesClampAndRunBackwards) {
  const Tensor row = counting({5});
  EXPECT_THAT(row.slice(0, -100, 100, 2).to_vector<int>(), ElementsAre(0, 2, 4));
  EXPECT_THAT(row.slice(-1, -2, -100, -1).to_vector<int>(), ElementsAre(3, 2, 1, 0));
  EXPECT_THAT(row.slice(0, 1, INT64_MAX, INT64_MAX).to_vector<int>(), ElementsAre(1));
  EXPECT_EQ(row.slice(0, 4, 2).size(), 0);
}

TEST(Tensor, ReshapeCopiesOnlyWhereStridesForceIt) {
  const Tensor odd_rows = counting({4, 6}).slice(0, 1, 4, 2);
  EXPECT_THAT(odd_rows.reshape({2, 1, -1, 3}).strides(), ElementsAre(12, ::testing::_, 3, 1));
  EXPECT_THAT(odd_rows.reshape({3, 4}).to_vector<int>(), ElementsAre(6, 7, 8, 9, 10, 11, 18, 19, 20, 21, 22, 23));
}

TEST(Tensor, LargeTransposesCopyEveryBlock) {
  const std::vector<int> values = counting({70, 3, 131}).transpose().to_vector<int>();
  std::size_t next = 0;
  for_each_index({131, 3, 70}, [&](const Extents& i) { ASSERT_EQ(values[next++], (i[2] * 3 + i[1]) * 131 + i[0]); });
}

TEST(Tensor, BorrowsWithoutCopying) {
  std::array values{1.0, 2.0, 3.0};
  const Tensor repeated = Tensor::borrow(values.data(), {2, 2}, {0, 2});
  values[2] = 7;
  EXPECT_THAT(repeated.to_vector<double>(), ElementsAre(1, 7, 1, 7));
}

TEST(Tensor, ElementsOutliveTheirHandle) {
  const Elements<float> elements = Tensor::full({1000}, 3).data<float>();
  const Tensor other = Tensor::full({1000}, 4);
  EXPECT_EQ(std::accumulate(elements.begin(), elements.end(), 0.0), 3000);
}

TEST(Tensor, CastsSaturate) {
  const Tensor values = Tensor::from<double>({nan, inf, -1e30, 2.9}, {4});
  EXPECT_THAT(values.astype(i64).to_vector<std::int64_t>(), ElementsAre(0, INT64_MAX, INT64_MIN, 2));
  EXPECT_THAT(values.astype(u8).to_vector<int>(), ElementsAre(0, 255, 0, 2));
}

TEST(Tensor, PrintsItsTypeAndTheEndsOfLongAxes) {
  EXPECT_EQ(PrintToString(counting({2, 2}).astype(u8)), "u8[2, 2]\n[[0, 1],\n [2, 3]]");
  EXPECT_EQ(PrintToString(counting({2000})), "i32[2000] [0, 1, 2, ..., 1997, 1998, 1999]");
}

TEST(Tensor, RefusesBadInput) {
  EXPECT_ERROR(ShapeError, "3 values do not fill the shape [2, 2]", Tensor::from<int>({1, 2, 3}, {2, 2}));
  EXPECT_ERROR(ShapeError, "negative", Tensor::zeros({-1}));
  EXPECT_ERROR(LimitError, "2^56", Tensor::zeros({INT64_MAX, 4}));
  EXPECT_ERROR(LimitError, "memory limit", Tensor::zeros({1LL << 50}));
  EXPECT_ERROR(LimitError, "rank of 33", Tensor::zeros(Extents(33, 1)));
  EXPECT_ERROR(TypeError, "holds i32, not f32", counting({2}).data<float>());
  EXPECT_ERROR(ShapeError, "not contiguous", counting({2, 2}).transpose().data<int>());
  EXPECT_ERROR(ShapeError, "not one element", counting({2}).item<int>());
  EXPECT_ERROR(ShapeError, "cannot become [4, -1]", counting({6}).reshape({4, -1}));
  EXPECT_ERROR(Error, "empty", Tensor().shape());
}

TEST(Device, FollowsTheEnvironment) {
  setenv("TENON_DEVICE", "gpu", 1);
  EXPECT_ERROR(DeviceError, "must be cpu, cuda, cuda:N or auto", Device::preferred());
  setenv("TENON_DEVICE", "cuda:3", 1);
  EXPECT_ERROR(DeviceError, "cuda:3 is not available", Device::preferred());
  unsetenv("TENON_DEVICE");
  EXPECT_TRUE(Device::preferred() == Device::cpu());
}

class Idx : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  const std::string& written(const std::vector<std::uint8_t>& bytes, bool gzipped = false) {
    gzFile file = gzopen(path_.c_str(), gzipped ? "wb" : "wbT");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return path_;
  }

 private:
  std::string path_ = ::testing::TempDir() + "tenon-" + std::to_string(getpid()) + ".idx";
};

TEST_F(Idx, ReadsEachElementTypeGzippedOrNot) {
  for (const bool gzipped : {false, true}) {
    const Tensor bytes = load(written({0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 2, 7, 255}, gzipped));
    EXPECT_EQ(PrintToString(bytes), "u8[1, 2]\n[[7, 255]]");
    EXPECT_EQ(PrintToString(load(written({0, 0, 9, 0, 255}, gzipped))), "i32[] -1");
    EXPECT_EQ(PrintToString(load(written({0, 0, 11, 0, 255, 0}, gzipped))), "i32[] -256");
    EXPECT_EQ(PrintToString(load(written({0, 0, 12, 0, 0, 1, 0, 2}, gzipped))), "i32[] 65538");
    EXPECT_EQ(PrintToString(load(written({0, 0, 13, 0, 0x3F, 0xC0, 0, 0}, gzipped))), "f32[] 1.5");
    EXPECT_EQ(PrintToString(load(written({0, 0, 14, 0, 0xC0, 4, 0, 0, 0, 0, 0, 0}, gzipped))), "f64[] -2.5");
  }
}

TEST_F(Idx, RefusesBrokenFiles) {
  EXPECT_ERROR(FileError, "absent.idx: No such file", load("absent.idx"));
  EXPECT_ERROR(FileError, "not an IDX file", load(written({'a', ',', 'b', '\n'})));
  EXPECT_ERROR(FileError, "0x07 is not an IDX element type", load(written({0, 0, 7, 0})));
  EXPECT_ERROR(FileError, "ends after 1 of the 16777216 bytes", load(written({0, 0, 8, 1, 1, 0, 0, 0, 5})));
  EXPECT_ERROR(FileError, "more bytes than", load(written({0, 0, 8, 0, 1, 2})));
  EXPECT_ERROR(LimitError, ".idx: its elements need", load(written({0, 0, 8, 2, 1, 0, 0, 0, 1, 0, 0, 0})));
  const std::string& path = written({0, 0, 8, 0, 1}, true);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 3);
  EXPECT_ERROR(FileError, "cut short", load(path));
}

}  // namespace
}  // namespace tenon::testing
