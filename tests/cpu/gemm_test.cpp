#include "backends/cpu/gemm/gemm.hpp"

#include <sys/mman.h>

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "backends/cpu/gemm/gemm_tiles.hpp"
#include "cpu/harness.hpp"

namespace tenon::cpu {
namespace {

using testing::launch;

TENON_TEST_ON_EVERY_TARGET(Gemm);

enum class Layout : std::uint8_t { rows, columns, padded_rows, padded_columns, scattered, reversed, broadcast };
using enum Layout;

struct Sizes {
  std::int64_t m, n, k;
};

// Storage with no slack at either end, so that a sanitiser sees a stray access. Gaps hold a poison value.
template <class T>
struct Operand {
  Operand(std::int64_t height, std::int64_t width, Layout layout) : height(height), width(width) {
    switch (layout) {
      case rows: strides = {width, 1}; break;
      case columns: strides = {1, height}; break;
      case padded_rows: strides = {width + 3, 1}; break;
      case padded_columns: strides = {1, height + 5}; break;
      case scattered: strides = {2 * width + 1, 2}; break;
      case reversed: strides = {-width, -1}; break;
      case broadcast: strides = {0, 1}; break;
    }
    const std::int64_t span = height * width == 0 ? -1 : (height - 1) * strides.row + (width - 1) * strides.column;
    const T poison = std::floating_point<T> ? std::numeric_limits<T>::quiet_NaN() : T{77};
    storage.assign(height * width == 0 ? 0 : static_cast<std::size_t>(std::abs(span) + 1), poison);
    if (layout == reversed && !storage.empty()) origin = -span;
    if (height == 1 && strides.column == 1) strides.row = std::int64_t{1} << 62;
    if (width == 1 && strides.row == 1) strides.column = -(std::int64_t{1} << 62);
  }

  T* data() { return storage.data() + origin; }
  T& operator()(std::int64_t i, std::int64_t j) { return data()[i * strides.row + j * strides.column]; }

  Eigen::MatrixXd fill(const auto& draw) {
    for (std::int64_t i = 0; i < height * width; ++i) (*this)(i / width, i % width) = static_cast<T>(draw());
    return Eigen::MatrixXd::NullaryExpr(height, width, [&](auto i, auto j) { return double((*this)(i, j)); });
  }

  bool same_bits(const Operand& other) const {
    return storage.empty() || std::memcmp(storage.data(), other.storage.data(), storage.size() * sizeof(T)) == 0;
  }

  std::int64_t height, width, origin = 0;
  MatrixStrides strides{};
  std::vector<T> storage;
};

template <class T>
constexpr DType dtype_of = std::same_as<T, float> ? f32 : f64;

// Small integers make every order of summation exact. The epilogue adds a number that tells each element apart.
template <class T>
void check_product(Sizes sizes, Layout a_layout, Layout b_layout, Layout c_layout, bool accumulate, int threads) {
  const std::int64_t m = sizes.m, n = sizes.n, k = sizes.k;
  SCOPED_TRACE(::testing::Message() << m << 'x' << n << 'x' << k << " layouts " << int(a_layout) << int(b_layout)
                                    << int(c_layout) << " accumulate " << accumulate << " bytes " << sizeof(T));
  std::minstd_rand random(static_cast<unsigned>(m + 7 * n + 31 * k + 1));
  const auto draw = [&] { return static_cast<int>(random() % 9) - 4; };
  Operand<T> a(m, k, a_layout), b(k, n, b_layout), c(m, n, c_layout);
  Eigen::MatrixXd product = a.fill(draw).lazyProduct(b.fill(draw));
  if (accumulate) product += c.fill(draw);
  Operand<T> expected = c;
  for (std::int64_t i = 0; i < m * n; ++i) expected(i / n, i % n) = static_cast<T>(product(i / n, i % n) + double(i));

  constexpr std::int64_t scratch_bytes = 256;
  const auto add_index = [&](const Launch&, const GemmBlock& block, std::byte* scratch) {
    std::fill_n(scratch, scratch_bytes, std::byte{0xFF});
    for (std::int64_t i = block.first_row; i < block.first_row + block.rows; ++i) {
      for (std::int64_t j = block.first_column; j < block.first_column + block.columns; ++j)
        c(i, j) += static_cast<T>(i * n + j);
    }
  };
  const GemmShape shape{dtype_of<T>, m, n, k, a.strides, b.strides, c.strides, {}, accumulate};
  launch(gemm_kernel(shape, {add_index, scratch_bytes}), {a.data(), b.data(), c.data()}, threads);
  ASSERT_TRUE(c.same_bits(expected));
}

TEST_P(Gemm, EveryTileSize) {
  for (std::int64_t m = 1; m <= 9; ++m) {
    for (std::int64_t n = 1; n <= 66; ++n) {
      check_product<float>({m, n, 3}, rows, rows, padded_rows, n % 2 == 0, 1);
      check_product<double>({m, n, 3}, rows, columns, padded_rows, n % 2 == 1, 1);
    }
  }
}

TEST_P(Gemm, WideTilesOfOneOrTwoRows) {
  for (const std::int64_t m : {1, 2}) {
    for (std::int64_t n = 25; n <= 270; n += 7) {
      check_product<float>({m, n, 5}, rows, padded_rows, padded_rows, n % 2 == 0, 1);
      check_product<double>({m, n, 5}, rows, scattered, padded_rows, n % 2 == 1, 1);
    }
  }
}

TEST_P(Gemm, ColumnsOfAThatCollideInTheCache) {
  check_product<float>({256, 260, 70}, columns, rows, rows, true, 2);
  check_product<double>({128, 130, 70}, columns, rows, rows, false, 1);
}

// Rows start at every alignment, and the gaps between them must stay as they are.
TEST_P(Gemm, StreamedProducts) {
  for (const auto& [m, n, k] : {Sizes{17, 300, 3}, Sizes{17, 5, 8}, Sizes{17, 150, 0}}) {
    std::minstd_rand random(4);
    const auto draw = [&] { return static_cast<int>(random() % 9) - 4; };
    Operand<float> a(m, k, rows), b(k, n, rows), c(m, n, padded_rows), expected = c;
    const Eigen::MatrixXd product = a.fill(draw).lazyProduct(b.fill(draw));
    for (std::int64_t i = 0; i < m * n; ++i) expected(i / n, i % n) = static_cast<float>(product(i / n, i % n));
    const auto a_rows = multiples(m, k), a_columns = multiples(k, 1), b_rows = multiples(k, n);
    gemm_tiles<float>().stream(
        {m, n, k, {a.data(), a_rows.data(), a_columns.data()}, {b.data(), b_rows.data()}, {c.data(), c.strides.row}});
    EXPECT_TRUE(c.same_bits(expected)) << m << 'x' << n << 'x' << k;
  }
}

TEST_P(Gemm, SmallSizesAtAnyStrides) {
  constexpr std::array<std::int64_t, 12> extents{0, 1, 1, 2, 3, 4, 7, 16, 17, 32, 45, 70};
  std::minstd_rand random(1);
  const auto extent = [&] { return extents.at(random() % extents.size()); };
  const auto layout = [&](unsigned kinds) { return static_cast<Layout>(random() % kinds); };
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    const auto check = trial % 2 == 0 ? check_product<float> : check_product<double>;
    check({extent(), extent(), extent()}, layout(7), layout(7), layout(4), trial % 4 < 2, 1);
  }
}

// Between them these cross every kind of block boundary, in every method.
constexpr std::array<Sizes, 12> large_sizes{{{53, 421, 403},
                                             {1301, 19, 411},
                                             {131, 4500, 1},
                                             {1, 4301, 70},
                                             {9001, 1, 41},
                                             {3, 700, 300},
                                             {700, 2, 300},
                                             {13, 300, 200},
                                             {1, 1, 70001},
                                             {1, 7, 20001},
                                             {9, 6, 17001},
                                             {300, 300, 0}}};

TEST_P(Gemm, LargeSizes) {
  int trial = 0;
  for (const Sizes& sizes : large_sizes) {
    for (const Layout a : {rows, padded_columns}) {
      for (const Layout b : {padded_rows, columns}) {
        const auto check = ++trial % 3 == 0 ? check_product<double> : check_product<float>;
        check(sizes, a, b, trial % 5 < 3 ? padded_rows : columns, trial % 7 < 3, 2 + trial % 2);
      }
    }
  }
}

TEST_P(Gemm, BitsDoNotDependOnTheThreadCount) {
  std::minstd_rand random(2);
  const auto draw = [&] { return double(random()) / 1e9 - 1; };
  for (const auto& [m, n, k] : large_sizes) {
    for (const Layout layout : {rows, columns}) {
      Operand<float> a(m, k, layout), b(k, n, layout), alone(m, n, rows), shared = alone;
      a.fill(draw), b.fill(draw);
      const Kernel kernel = gemm_kernel({f32, m, n, k, a.strides, b.strides, alone.strides});
      launch(kernel, {a.data(), b.data(), alone.data()}, 1);
      for (const int threads : {2, 3}) {
        launch(kernel, {a.data(), b.data(), shared.data()}, threads);
        EXPECT_TRUE(shared.same_bits(alone)) << m << 'x' << n << 'x' << k << " on " << threads;
      }
    }
  }
}

TEST_P(Gemm, BatchAxesBroadcastAndReverse) {
  for (const Sizes& sizes : {Sizes{5, 7, 3}, Sizes{40, 50, 60}, Sizes{2, 1, 9000}}) {
    const std::int64_t m = sizes.m, n = sizes.n, k = sizes.k;
    std::minstd_rand random(3);
    const auto draw = [&] { return static_cast<int>(random() % 9) - 4; };
    Operand<double> a(3 * m, k, rows), b(5 * k, n, rows), c(15 * m, n, rows);
    const Eigen::MatrixXd left = a.fill(draw), right = b.fill(draw);
    const GemmShape shape{
        f64, m, n, k, {k, 1, {m * k, 99, 0}}, {n, 1, {0, 99, -k * n}}, {n, 1, {5 * m * n, 99, m * n}}, {3, 1, 5}};
    const auto add_batch = [&](const Launch&, const GemmBlock& block, std::byte*) {
      for (std::int64_t i = 0; i < block.rows * block.columns; ++i) {
        c(block.batch * m + block.first_row + i / block.columns, block.first_column + i % block.columns) +=
            double(block.batch);
      }
    };
    launch(gemm_kernel(shape, {add_batch}), {a.data(), &b(4 * k, 0), c.data()});
    for (std::int64_t row = 0; row < 15 * m; ++row) {
      const std::int64_t matrix = row / m;
      for (std::int64_t j = 0; j < n; ++j) {
        const double sum = left.row(matrix / 5 * m + row % m).dot(right.col(j).segment((4 - matrix % 5) * k, k));
        ASSERT_EQ(c(row, j), sum + double(matrix));
      }
    }
  }
}

TEST_P(Gemm, AnEmptyBatchTouchesNothing) {
  launch(gemm_kernel({f32, 2, 2, 2, {2, 1, {4}}, {2, 1, {4}}, {2, 1, {4}}, {0}},
                     {[](const Launch&, const GemmBlock&, std::byte*) { ADD_FAILURE(); }}),
         {nullptr, nullptr, nullptr});
}

TEST_P(Gemm, InfinityReachesOnlyItsOwnRowAndZeroDoesNotHideIt) {
  for (const auto& [m, n, k] : {Sizes{9, 21, 5}, Sizes{2, 9, 37}}) {
    Operand<float> a(m, k, rows), b(k, n, columns), c(m, n, rows);
    a.fill([] { return 1; }), b.fill([] { return 1; });
    a(1, k - 1) = INFINITY, b(k - 1, 2) = 0;
    launch(gemm_kernel({f32, m, n, k, a.strides, b.strides, c.strides}), {a.data(), b.data(), c.data()});
    EXPECT_TRUE(std::isnan(c(1, 2)));
    EXPECT_EQ(c(1, n - 1), INFINITY);
    EXPECT_EQ(std::ranges::count_if(c.storage, [](float x) { return !std::isfinite(x); }), n);
  }
}

TEST_P(Gemm, LongSumsStayAccurate) {
  constexpr std::int64_t k = (1 << 25) + (1 << 20);

  float one = 1, tenth = 0.1F, sum = 0;
  launch(gemm_kernel({f32, 1, 1, k, {0, 0}, {0, 0}, {1, 1}}), {&one, &one, &sum});
  EXPECT_EQ(sum, float{k});
  launch(gemm_kernel({f32, 1, 1, k / 8, {0, 0}, {0, 0}, {1, 1}}), {&one, &tenth, &sum});
  EXPECT_NEAR(sum * 8 / k, 0.1, 1e-6);
}

TEST_P(Gemm, OffsetsExceed32Bits) {
  constexpr std::int64_t far = std::int64_t{1} << 32, page = 1 << 16;
  constexpr std::size_t bytes = (far + page) * sizeof(float);
  void* const memory = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "no room for 16 GiB of addresses";
  auto* const a = static_cast<float*>(memory);
  for (float* const row : {a, a + far}) ASSERT_EQ(mprotect(row, page, PROT_READ | PROT_WRITE), 0);
  a[0] = 1, a[1] = 2, a[far] = 3, a[far + 1] = 4;
  float* const c = a + 2;
  launch(gemm_kernel({f32, 2, 2, 2, {far, 1}, {1, far}, {far, 1}}), {a, a, c});
  EXPECT_EQ((std::array{c[0], c[1], c[far], c[far + 1]}), (std::array<float, 4>{5, 11, 11, 25}));
  munmap(memory, bytes);
}

TEST(IntegerGemm, Wraps) {
  std::array<std::uint8_t, 4> bytes{200, 100, 3, 2}, byte_result{};
  launch(gemm_kernel({u8, 2, 2, 2, {2, 1}, {2, 1}, {1, 2}}), {bytes.data(), bytes.data(), byte_result.data()});
  EXPECT_EQ(byte_result, (std::array<std::uint8_t, 4>{40300 % 256, 606 % 256, 20200 % 256, 304 % 256}));

  std::array<std::int32_t, 2> words{65536, -3};
  std::int32_t word = 5;
  launch(gemm_kernel({i32, 1, 1, 2, {2, 1}, {1, 1}, {1, 1}, {}, true}), {words.data(), words.data(), &word});
  EXPECT_EQ(word, 14);

  std::int64_t large = (std::int64_t{1} << 62) + 1, square = 0;
  launch(gemm_kernel({i64, 1, 1, 1, {1, 1}, {1, 1}, {1, 1}}), {&large, &large, &square});
  EXPECT_EQ(square, std::numeric_limits<std::int64_t>::min() + 1);
}

}  // namespace
}  // namespace tenon::cpu
