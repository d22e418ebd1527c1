// The C for qr, svd and lstsq.
#include "c/in_c.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TEST(CKernels, OrthogonalFactorisations) {
  InC in_c;
  for (const DType dtype : {f32, f64}) {
    const double tolerance = dtype == f32 ? 2e-5 : 1e-13;
    const auto add_factors = [&](const Var& a) {
      const auto [q, r] = linalg::qr(a);
      const auto [u, s, vt] = linalg::svd(a);
      in_c.add({q, r, u, s, vt, linalg::svdvals(-a), linalg::lstsq(a, cos(a))}, tolerance);
    };
    for (const Extents& shape : {Extents{2, 9, 4}, {3, 7}, {1, 1}, {0, 3}, {3, 0}})
      add_factors(fed(noise(shape, 1, 1, dtype)));
    add_factors(typed(dtype, {2, 1, 1, 2, 0, 1, nan, 1, 1, inf, 0, 1}, Extents{3, 2, 2}));

    // The vectors of a zero value are not unique, but what they make is.
    const Var low = typed(dtype, {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0}, Extents{2, 3, 3});
    const auto [u, s, vt] = linalg::svd(low);
    in_c.add({matmul(u * expand_dims(s, 1), vt), matmul(swapaxes(u, 1, 2), u), linalg::lstsq(low, cos(low)),
              linalg::lstsq(fed(Tensor::zeros({0, 3}, dtype)), fed(Tensor::zeros({0}, dtype)))},
             tolerance);
  }
  in_c.expect_reference_values();
}

}  // namespace
}  // namespace tenon::testing
