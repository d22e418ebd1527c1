// Plain loops in place of cuBLAS, cuDNN and CUB, with the conditions that those document.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/dtypes.hpp"
#include "emulator.hpp"
#include "ops/scalar/scalar_helpers.hpp"

namespace tenon::emulator {
namespace {

using cuda::Pointers;
constexpr std::int64_t workspace_bytes = 1000;

template <class T>
T* elements_at(const std::byte* address, std::int64_t count) {
  require(reinterpret_cast<std::uintptr_t>(address) % sizeof(T) == 0, "a pointer is not aligned");
  return reinterpret_cast<T*>(storage_of(address, count * std::int64_t{sizeof(T)}));
}

// It writes all over its workspace, as a library may.
cuda::Task with_workspace(std::function<void(Pointers)> run) {
  return {workspace_bytes, [run = std::move(run)](Pointers pointers) {
            std::memset(storage_of(pointers.back(), workspace_bytes), 0xFF, workspace_bytes);
            run(pointers);
          }};
}

void require_apart(const std::byte* a, const std::byte* b, std::int64_t bytes) {
  require(std::abs(a - b) >= bytes, "an output overlaps an input");
}

template <class T>
T joined_by(Combine combine, T a, T b) {
  if (combine == Combine::sum) return scalar::wrapping_add(a, b);
  if (combine == Combine::prod) return scalar::wrapping_multiply(a, b);
  return scalar::is_nan(a) || (combine == Combine::max ? a > b : a < b) ? a : b;
}

template <class F>
cuda::Task for_cub_type(DType dtype, const F& run) {
  require(is_float(dtype) || dtype == i64, "CUB is built only for f32, f64 and i64");
  return with_workspace([=](Pointers p) {
    dtype == f32 ? run(float{}, p) : dtype == f64 ? run(double{}, p) : run(std::int64_t{}, p);
  });
}

// Column-major, and transposed as its flag says.
template <class T>
struct Operand {
  Operand(const std::byte* address, const cuda::Gemm::Matrix& given, std::int64_t rows, std::int64_t columns,
          std::int64_t batches)
      : layout(given) {
    if (layout.transposed) std::swap(rows, columns);
    require(layout.leading >= rows, "a leading dimension is less than the rows that are stored");
    require(layout.stride >= 0, "a batch stride is negative");
    elements = elements_at<T>(address, (batches - 1) * layout.stride + (columns - 1) * layout.leading + rows);
  }
  T& operator()(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return elements[batch * layout.stride +
                    (layout.transposed ? row * layout.leading + column : column * layout.leading + row)];
  }

  cuda::Gemm::Matrix layout;
  T* elements;
};

std::int64_t count_of(const std::array<int, 4>& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

// Calls visit(image, filter, response) with the offsets of each product's three elements.
void for_each_term(const cuda::Convolution& c, FunctionRef<void(std::array<std::int64_t, 3>)> visit) {
  const std::int64_t taps = count_of(c.filter) / c.filter[0], places = std::int64_t{c.response[2]} * c.response[3];
  for (std::int64_t response = 0; response < count_of(c.response); ++response)
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t example = response / places / c.filter[0], out = response / places % c.filter[0];
      const std::int64_t channel = out / (c.filter[0] / c.groups) * c.filter[1] + tap / c.filter[3] / c.filter[2];
      const std::int64_t row = response % places / c.response[3] * c.stride[0] - c.padding[0] +
                               tap / c.filter[3] % c.filter[2] * c.dilation[0];
      const std::int64_t column =
          response % c.response[3] * c.stride[1] - c.padding[1] + tap % c.filter[3] * c.dilation[1];
      if (row >= 0 && row < c.image[2] && column >= 0 && column < c.image[3])
        visit(
            {((example * c.image[1] + channel) * c.image[2] + row) * c.image[3] + column, out * taps + tap, response});
    }
}

}  // namespace

cuda::Task gemm(const cuda::Gemm& g) {
  require(is_float(g.dtype) && std::min({g.m, g.n, g.k, g.batches}) >= 1, "a GEMM is empty, or not of floats");
  require(!g.c.transposed && (g.batches == 1 || g.c.stride >= g.c.leading * g.n),
          "a GEMM's outputs are transposed, or overlap");
  return {0, [g](Pointers p) {
            require(p[2] != p[0] && p[2] != p[1], "a GEMM writes over a factor");
            with_float_type(g.dtype, [&]<class T>(T) {
              const Operand<T> a(p[0], g.a, g.m, g.k, g.batches), b(p[1], g.b, g.k, g.n, g.batches),
                  c(p[2], g.c, g.m, g.n, g.batches);
              for (std::int64_t i = 0; i < g.batches * g.m * g.n; ++i) {
                const std::int64_t batch = i / (g.m * g.n), row = i % g.m, column = i / g.m % g.n;
                double total = g.accumulates ? c(batch, row, column) : 0;
                for (std::int64_t k = 0; k < g.k; ++k) total += double{a(batch, row, k)} * b(batch, k, column);
                c(batch, row, column) = static_cast<T>(total);
              }
            });
          }};
}

cuda::Task convolution(const cuda::Convolution& c) {
  for (const auto& shape : {c.image, c.filter, c.response})
    require(std::ranges::min(shape) >= 1 && count_of(shape) < std::int64_t{1} << 31,
            "a tensor for cuDNN is empty or too large");
  require(is_float(c.dtype) && c.groups >= 1 && c.image[1] == c.filter[1] * c.groups && c.filter[0] % c.groups == 0 &&
              c.response[0] == c.image[0] && c.response[1] == c.filter[0],
          "a convolution's channels do not fit");
  for (const std::size_t axis : {0U, 1U})
    require(c.padding[axis] >= 0 && c.stride[axis] >= 1 && c.dilation[axis] >= 1 &&
                c.response[axis + 2] ==
                    (c.image[axis + 2] + 2 * c.padding[axis] - (c.filter[axis + 2] - 1) * c.dilation[axis] - 1) /
                            c.stride[axis] +
                        1,
            "a convolution's response is not of the size that its window gives");
  return with_workspace([c](Pointers p) {
    with_float_type(c.dtype, [&]<class T>(T) {
      const std::array counts{count_of(c.image), count_of(c.filter), count_of(c.response)};
      const std::array tensors{elements_at<T>(p[0], counts[0]), elements_at<T>(p[1], counts[1]),
                               elements_at<T>(p[2], counts[2])};
      const auto result = static_cast<std::size_t>(c.result), a = (result + 1) % 3, b = (result + 2) % 3;
      std::vector<double> totals(static_cast<std::size_t>(counts[result]));
      for_each_term(c, [&](std::array<std::int64_t, 3> at) {
        totals[static_cast<std::size_t>(at[result])] += double{tensors[a][at[a]]} * tensors[b][at[b]];
      });
      std::ranges::transform(totals, tensors[result], [](double total) { return static_cast<T>(total); });
    });
  });
}

// CUB regroups its terms, and works in their own type. So do these two.
cuda::Task scan(DType dtype, Combine combine, std::int64_t rows, std::int64_t length) {
  require((combine == Combine::sum || combine == Combine::prod) && rows * length >= 1,
          "a scan is empty, or neither a sum nor a product");
  return for_cub_type(dtype, [=]<class T>(T, Pointers p) {
    T* out = elements_at<T>(p[1], rows * length);
    std::memmove(out, elements_at<T>(p[0], rows * length), sizeof(T) * static_cast<std::size_t>(rows * length));
    for (std::int64_t gap = 1; gap < length; gap *= 2)
      for (std::int64_t i = rows * length - 1; i >= 0; --i)
        if (i % length >= gap) out[i] = joined_by<T>(combine, out[i - gap], out[i]);
  });
}

cuda::Task reduce(DType dtype, Combine combine, std::int64_t count) {
  require(combine != Combine::logaddexp && count >= 1, "CUB has no such reduction");
  return for_cub_type(dtype, [=]<class T>(T, Pointers p) {
    const T* in = elements_at<T>(p[0], count);
    std::vector<T> terms(in, in + count);
    for (std::size_t gap = 1; gap < terms.size(); gap *= 2)
      for (std::size_t i = 0; i + gap < terms.size(); i += 2 * gap)
        terms[i] = joined_by<T>(combine, terms[i], terms[i + gap]);
    *elements_at<T>(p[1], 1) = terms[0];
  });
}

cuda::Task sort_pairs(std::int64_t count, int bits) {
  require(count >= 1 && bits >= 1 && bits <= 64, "a sort is empty, or on too many bits");
  return with_workspace([=](Pointers p) {
    std::array<std::uint64_t*, 4> lists{};
    for (std::size_t i = 0; i < lists.size(); ++i) {
      lists[i] = elements_at<std::uint64_t>(p[i], count);
      for (std::size_t j = 0; j < i; ++j) require_apart(p[i], p[j], 8 * count);
    }
    std::vector<std::size_t> order(static_cast<std::size_t>(count));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return lists[0][i] << (64 - bits); });
    for (const std::size_t list : {0U, 1U})
      std::ranges::transform(order, lists[list + 2], [&](std::size_t i) { return lists[list][i]; });
  });
}

}  // namespace tenon::emulator
