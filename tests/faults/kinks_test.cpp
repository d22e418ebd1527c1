// A derivative is right, or it is NaN: at the kinks of norms, and at equal eigenvalues.
#include "faults/expect.hpp"

namespace tenon::faults {
namespace {

using Formula = std::function<Var(const Var&)>;

TEST(Derivatives, ASquaredNormHasCurvatureAtZero) {
  near(at(vec({0, 0}), [](auto x) { return hessian(square(l2_norm(x)), x); }), {2, 0, 0, 2});
  near(at(vec({0, 0}), [](auto x) { return laplacian(exp(-square(l2_norm(x))), x); }), {-4});
  near(at(vec({0}), [](auto x) { return hessian(sum(square(abs(x))), x); }), {2});
  near(at(vec({5, 5}), [](auto x) { return hessian(square(stddev(x)), x); }), {0.5, -0.5, -0.5, 0.5});
}

TEST(Derivatives, SoHasANormOfMagnitudesOfWhichOnlySomeAreZero) {
  near(at(vec({2, 0}), [](auto x) { return hessian(l2_norm(abs(x)), x); }), {0, 0, 0, 0.5});
  near(at(vec({2, 0}), [](auto x) { return hessian(square(l2_norm(3 * abs(x))), x); }), {18, 0, 0, 18});
  near(at(vec({0, 0}), [](auto x) { return hessian(square(l2_norm(abs(x))), x); }), {2, 0, 0, 2});
}

TEST(Derivatives, SoHasEveryFormulaThatIsSmoothThere) {
  struct Case {
    Formula of_distance;
    double curvature;
  };
  const std::vector<Case> cases{
      {[](auto r) { return r * r; }, 2},
      {[](auto r) { return 0.5 * r * r; }, 1},
      {[](auto r) { return pow(r, 2); }, 2},
      {[](auto r) { return pow(r, 3); }, 0},
      {[](auto r) { return square(r / 2); }, 0.5},
      {[](auto r) { return sum(square(r * ones({3}, f64))); }, 6},
      {[](auto r) { return sum(square(stack({r, 2 * r, ones_like(r)}))); }, 10},
      {[](auto r) { return dot(r * arange(3), r * arange(3)); }, 10},
      {[](auto r) { return square(amin(stack({r, r + 1}))); }, 2},
      {[](auto r) { return square(l2_norm(r * arange(3))); }, 10},
      {[](auto r) { return square(relu(r)) + square(maximum(r, 0)) + square(abs(r)); }, 6},
      {[](auto r) { return sqrt(1 + square(r)); }, 1},
      {[](auto r) { return cos(r); }, -1},
      {[](auto r) { return (1 + r) * exp(-r); }, -1},                               // Matern's kernel.
      {[](auto r) { return 0.5 * square(minimum(r, 1)) + r - minimum(r, 1); }, 1},  // Huber's loss.
      {[](auto r) { return r / 2 + log(1 + exp(-r)); }, 0.25},
  };
  const std::vector<Formula> distances{[](auto x) { return l2_norm(x); }, [](auto x) { return abs(x)[0]; },
                                       [](auto x) { return l2_norm(stack({x, x + 1}), 1)[0]; }};
  for (const auto& [of_distance, curvature] : cases)
    for (const Formula& distance : distances) {
      SCOPED_TRACE(to_text({of_distance(distance(input("x", f64, {2})))}));
      const Formula f = [&, g = of_distance](const Var& x) { return g(distance(x)); };
      const Var first = constant(vec({1, 0}));
      for (const Optimize optimize : {Optimize::full, Optimize::none}) {
        const auto at_zero = [&](const Formula& result) { return at(vec({0, 0}), result, {.optimize = optimize}); };
        near(at_zero([&](auto x) { return grad(f(x), x); }), {0, 0});
        near(at_zero([&](auto x) { return hvp(f(x), x, first); }), {curvature, 0});
        near(at_zero([&](auto x) { return grad(grad(f(x), x)[0], x); }), {curvature, 0});
        near(at_zero([&](auto x) { return grad(rop(f(x), x, first), x); }), {curvature, 0});
        near(at_zero([&](auto x) { return rop(rop(f(x), x, first), x, first); }), {curvature});
      }
      if (&distance != distances.data()) continue;
      EXPECT_NO_THROW(
          check_derivatives([&](const Vars& x) { return Vars{f(x[0])}; }, {vec({0.3, -0.4})}, {.order = 3}));
    }
}

TEST(Derivatives, TheFactorsOfASquareMayBeBuiltApart) {
  near(at(vec({1, 1}), [](auto x) { return hessian(l2_norm(x - 1) * l2_norm(x - 1), x); }), {2, 0, 0, 2});
  near(at(vec({0, 0}), [](auto x) { return hessian(abs(x[0]) * abs(x[1]), x); }), {0, 0, 0, 0});
}

TEST(Derivatives, AFunctionOfASquaredNormIsRightAtEveryOrder) {
  const auto bump = [](const Var& x) { return exp(-square(l2_norm(x))); };
  near(at(vec({0, 0}), [&](auto x) { return laplacian(laplacian(bump(x), x), x); }), {32});
  const auto by_width = [&](const Var& width) {
    const Var x = zeros({2}, f64);
    return grad(laplacian(sum(exp(-square(l2_norm(x) / width))), x), width);
  };
  near(at(vec({2}), by_width), {1});
}

TEST(Derivatives, ASquaredNormHasCurvatureInLoopsAndLanes) {
  const auto step = [](const Vars& c, const Vars& item) { return Step{{c[0] + square(abs(item[0]))}}; };
  const auto lane = [](const Vars& v) { return Vars{square(abs(v[0]))}; };
  near(at(vec({0, 3}), [&](auto x) { return hessian(scan(step, {zeros({}, f64)}, {x}).carry[0], x); }), {2, 0, 0, 2});
  near(at(vec({0, 3}), [&](auto x) { return hessian(sum(vmap(lane, {x})[0]), x); }), {2, 0, 0, 2});
}

TEST(Derivatives, EqualEigenvaluesGiveNoWrongNumber) {
  const Tensor identity = vec({1, 0, 0, 1}).reshape({2, 2});
  right_or_declined(
      [&] {
        return at(identity, [](auto a) { return hvp(sum(log(linalg::eigh(a).values)), a, 1 - eye(2, f64))[{0, 1}]; });
      },
      -1);
  right_or_declined(
      [&] {
        return at(identity, [](auto a) {
          const auto [w, q] = linalg::eigh(a);
          return grad(matmul(q * w, transpose(q))[{0, 1}], a)[{0, 1}];
        });
      },
      0.5);
  near(at(identity, [](auto a) { return grad(sum(log(linalg::eigh(a).values)), a); }), {1, 0, 0, 1});
}

// I + v v^T has the eigenvalues 1, 1 and 1 + |v|^2. As computed, the first two differ by rounding.
Tensor with_repeated_eigenvalue(DType dtype) {
  const Var v = constant(vec({0.3, -0.7, 1.1}));
  return eval(eye(3, f64) + outer(v, v)).astype(dtype);
}

TEST(Derivatives, NorDoEigenvaluesThatAreEqualButForRounding) {
  const auto rebuilt = [](const Var& a) {
    const auto [w, q] = linalg::eigh(a);
    return grad(matmul(q * w, transpose(q))[{0, 1}], a)[{0, 1}];
  };
  for (const DType dtype : {f32, f64})
    right_or_declined([&] { return at(with_repeated_eigenvalue(dtype), rebuilt); }, 0.5);
}

TEST(Derivatives, SmallEigenvaluesBesideALargeOneAreSimple) {
  const Tensor graded = vec({1, 0, 0, 0, 2, 0, 0, 0, 1e6}, f32).reshape({3, 3});
  near(at(graded, [](auto a) { return grad(linalg::eigh(a).vectors[{1, 0}], a)[{0, 1}]; }), {-0.5});
}

TEST(Derivatives, ASimpleEigenpairKeepsItsDerivativesBesideEqualOnes) {
  const auto simple = [](const Vars& a) {
    const auto [w, q] = linalg::eigh(a[0]);
    return Vars{w[-1], amax(w), q[{Slice{}, -1}]};
  };
  for (const Tensor& a : {with_repeated_eigenvalue(f64), vec({1, 0, 0, 0, 1, 0, 0, 0, 3}).reshape({3, 3})})
    EXPECT_NO_THROW(check_derivatives(simple, {a}, {.order = 3}));
}

}  // namespace
}  // namespace tenon::faults
