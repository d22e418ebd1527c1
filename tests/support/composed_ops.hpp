// Ops that the conformance set lacks, most of them made of many primitives. Each back end and file format runs them.
#pragma once

#include "support/check.hpp"
#include "support/spatial_cases.hpp"

namespace tenon::testing {

struct ComposedOp {
  std::string name;
  Vars outputs;  // On fed inputs: the op's results, and gradients through them.
};

inline std::vector<ComposedOp> composed_ops() {
  std::vector<ComposedOp> all;
  const auto add = [&](const std::string& name, const Var& result, const Vars& operands) {
    Vars outputs = grad(sum(sin(cast(result, f64))), operands, Disconnected::zero);
    outputs.insert(outputs.begin(), result);
    all.push_back({name, outputs});
  };
  const std::map<int, Extents> images{{1, {1, 2, 8}}, {2, {1, 2, 5, 6}}, {3, {1, 2, 4, 3, 5}}};
  const std::map<int, Extents> filters{{1, {2, 2, 3}}, {2, {2, 2, 2, 3}}, {3, {2, 1, 2, 2, 3}}};
  for (const SpatialCase& spatial : spatial_cases()) {
    const Var x = noisy(images.at(spatial.axes), 1), w = noisy(filters.at(spatial.axes), 2);
    add(spatial.name, spatial.run(x, w), {x, w});
  }
  const Var x = noisy({4, 4}, 1), values = noisy({5, 4}, 2), rows = integers({3, 0, 3, -1, 1});
  add("pad_edge", pad_edge(x, {{2, 1}, {0, 5}}), {x});
  add("pad_reflect", pad_reflect(x, {{2, 1}, {0, 5}}), {x});
  add("pad_wrap", pad_wrap(x, {{2, 1}, {0, 5}}), {x});
  add("max_at", max_at(x, {rows}, values), {x, values});
  add("min_at", min_at(x, {rows, flip(rows, 0)}, values[{Slice{}, 0}]), {x, values});
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Var base = typed(dtype, {0, nan, -1, inf, 1}), edges = typed(dtype, {-inf, 3, nan, 0, 7, 1, 0x1p62, -2});
    const Var places = integers({0, 1, 2, 2, 2, 3, 0, 4});
    all.push_back({"extremes of edges", {max_at(base, {places}, edges), min_at(base, {places}, edges)}});
  }
  add("small det", linalg::det(x[{Slice{1}, Slice{1}}]), {x});
  add("det", linalg::det(x), {x});
  add("slogdet", linalg::slogdet(x).logabsdet, {x});
  const Var counts = integers({0, 3, 12, 1}), shapes = exp(3 * x[0]);
  add("log-densities",
      distributions::negative_binomial_logpmf(counts, shapes, distributions::LogMean(x[1])) +
          distributions::categorical_logpmf(rows[1], distributions::Logit(x)) +
          distributions::multivariate_normal_logpdf(x, 0, distributions::CholeskyFactor(x + 2 * eye(4))),
      {x});
  return all;
}

}  // namespace tenon::testing
