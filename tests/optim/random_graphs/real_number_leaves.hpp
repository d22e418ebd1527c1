// The sizes and the inputs of a random graph on real numbers.
#pragma once

#include <tenon/tenon.hpp>

#include <algorithm>

#include "graph/dims.hpp"
#include "optim/random_graphs/choices.hpp"
#include "support/noise.hpp"

namespace tenon::testing {

class RealNumberLeaves : public Choices {
 public:
  explicit RealNumberLeaves(unsigned seed) : Choices(seed), dtype(seed % 3 == 0 ? f64 : f32), seed_(seed) {}

  const DType dtype;
  Vars inputs;
  // Numbers for the named extents, for each call to make. The first has the largest.
  std::vector<Bindings> calls{Bindings()};

  Tensors arguments(const Bindings& call) const {
    Tensors all;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Extents shape;
      for (const Dim& dim : inputs[i].shape()) shape.push_back(extent_of(substitute(dim, call)));
      const int seed = static_cast<int>(seed_ % 100'000 * std::size_t{1000} + i);
      if (const auto limit = index_limits_.find(i); limit != index_limits_.end()) {
        all.push_back(labels(shape, extent_of(substitute(limit->second, call)), seed));
      } else if ((seed_ + i) % 4 == 3) {
        all.push_back(noise({shape.rbegin(), shape.rend()}, seed, 1, dtype).transpose());
      } else {
        all.push_back(noise(shape, seed, 1, dtype));
      }
    }
    return all;
  }

 protected:
  // At the largest call.
  std::int64_t largest(const Dim& extent) const { return extent_of(substitute(extent, calls[0])); }
  std::int64_t size_of(const Var& x) const { return largest(product_of(x.shape())); }

  std::int64_t any_extent(std::int64_t at_most) { return one_of(edge_sizes(at_most)); }
  // One of the six largest, which would otherwise seldom come up.
  std::int64_t long_extent(std::int64_t at_most) {
    const std::vector<std::int64_t> sizes = edge_sizes(at_most);
    return sizes.rbegin()[below(std::min<std::size_t>(sizes.size(), 6))];
  }

  // A name that is `largest` in the first call, and no more in two others.
  Dim new_name(std::int64_t largest) {
    const std::string name = "n" + std::to_string(calls[0].size());
    calls.resize(3);
    for (Bindings& call : calls) call[name] = &call == calls.data() ? largest : any_extent(largest - 1);
    return name;
  }

  // In [-1, 1).
  Var new_input(const Shape& shape) { return inputs.emplace_back(input(next_name(), dtype, shape)); }
  // In [0, limit).
  Var new_positions(const Shape& shape, const Dim& limit) {
    index_limits_.emplace(inputs.size(), limit);
    return inputs.emplace_back(input(next_name(), i64, shape));
  }

 private:
  // Kernels go wrong where a size stops filling a unit of theirs, so these lie on both sides of each unit: vectors
  // (2 to 16 elements), a GEMM tile's rows (6, 8, 24), columns (16 to 64) and depth (200, 400), the 512 elements of a
  // fused tile, a reduction's tile (2048) and a thread's task (16384).
  static std::vector<std::int64_t> edge_sizes(std::int64_t at_most) {
    std::vector<std::int64_t> sizes{1, 2, 3, 4, 5, 6};
    for (const std::int64_t unit : {8, 16, 24, 32, 48, 64, 128, 200, 256, 400, 512, 1024, 2048, 16384})
      sizes.insert(sizes.end(), {unit - 1, unit, unit + 1});
    std::erase_if(sizes, [&](std::int64_t size) { return size > std::max<std::int64_t>(at_most, 1); });
    return sizes;
  }

  std::string next_name() const { return "x" + std::to_string(inputs.size()); }

  unsigned seed_;
  std::map<std::size_t, Dim> index_limits_;  // By place among the inputs.
};

}  // namespace tenon::testing
