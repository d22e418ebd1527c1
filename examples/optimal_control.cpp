// Steers a bead from rest to a lower point in the least time, by giving Tenon's sparse derivatives to Ipopt.
//
// The path is cut into intervals. The unknowns are the duration, the state at each end of an interval, and the heading
// within it; the constraints say that each state follows from the last. The answer is a cycloid, whose time is known.
#include <tenon/tenon.hpp>

#include <IpIpoptApplication.hpp>
#include <IpTNLP.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "support/options.hpp"

using namespace tenon;
using std::numbers::pi;

namespace {

// Minimises a cost over z, within bounds, where some constraints are zero. Only `main` knows what they mean.
class Problem : public Ipopt::TNLP {
 public:
  Problem(const Var& z, const Var& cost, const Var& constraints, Tensor start, Tensor lowest, Tensor highest)
      : start_(std::move(start)), lowest_(std::move(lowest)), highest_(std::move(highest)) {
    const Var weight = input("weight", f64, {}), multipliers = input("multipliers", f64, constraints.shape());
    jacobian = sparse_jacobian(constraints, z);
    hessian = sparse_hessian(weight * cost + dot(multipliers, constraints), z, {.lower_triangle = true});
    cost_ = compile({z}, {cost});
    gradient_ = compile({z}, {grad(cost, z)});
    constraints_ = compile({z}, {constraints});
    jacobian_ = compile({z}, {jacobian.values});
    hessian_ = compile({z, weight, multipliers}, {hessian.values});
  }

  bool get_nlp_info(int& n, int& m, int& in_jacobian, int& in_hessian, IndexStyleEnum& style) override {
    n = static_cast<int>(jacobian.pattern.column_count);
    m = static_cast<int>(jacobian.pattern.row_count);
    in_jacobian = static_cast<int>(jacobian.pattern.rows.size());
    in_hessian = static_cast<int>(hessian.pattern.rows.size());
    style = C_STYLE;
    return true;
  }
  bool get_bounds_info(int, double* lowest, double* highest, int m, double* least, double* most) override {
    std::fill_n(least, m, 0);
    std::fill_n(most, m, 0);
    return give(lowest_, lowest) && give(highest_, highest);
  }
  bool get_starting_point(int, bool, double* z, bool, double*, double*, int, bool, double*) override {
    return give(start_, z);
  }

  bool eval_f(int n, const double* z, bool, double& cost) override { return give(cost_(vector(z, n))[0], &cost); }
  bool eval_grad_f(int n, const double* z, bool, double* out) override { return give(gradient_(vector(z, n))[0], out); }
  bool eval_g(int n, const double* z, bool, int, double* out) override {
    return give(constraints_(vector(z, n))[0], out);
  }
  // Ipopt asks once for each pattern, and from then on for values.
  bool eval_jac_g(int n, const double* z, bool, int, int, int* rows, int* columns, double* out) override {
    return out == nullptr ? give(jacobian.pattern, rows, columns) : give(jacobian_(vector(z, n))[0], out);
  }
  bool eval_h(int n, const double* z, bool, double weight, int m, const double* multipliers, bool, int, int* rows,
              int* columns, double* out) override {
    if (out == nullptr) return give(hessian.pattern, rows, columns);
    return give(hessian_(vector(z, n), weight, vector(multipliers, m))[0], out);
  }
  void finalize_solution(Ipopt::SolverReturn, int, const double*, const double*, const double*, int, const double*,
                         const double*, double cost, const Ipopt::IpoptData*,
                         Ipopt::IpoptCalculatedQuantities*) override {
    least_cost = cost;
  }

  SparseDerivative jacobian, hessian;
  double least_cost = NAN;

 private:
  static Tensor vector(const double* elements, int count) { return Tensor::borrow(elements, {count}); }
  static bool give(const Tensor& values, double* out) {
    std::ranges::copy(values.to_vector<double>(), out);
    return true;
  }
  static bool give(const SparsityPattern& pattern, int* rows, int* columns) {
    const auto narrow = [](std::int64_t index) { return static_cast<int>(index); };
    std::ranges::transform(pattern.rows, rows, narrow);
    std::ranges::transform(pattern.columns, columns, narrow);
    return true;
  }

  Tensor start_, lowest_, highest_;
  Function cost_, gradient_, constraints_, jacobian_, hessian_;
};

void describe(const char* name, const SparseDerivative& matrix) {
  std::printf("%-8s %ld by %ld, with %zu entries in %ld colours\n", name, long{matrix.pattern.row_count},
              long{matrix.pattern.column_count}, matrix.pattern.rows.size(),
              long{matrix.column_colours + matrix.row_colours});
}

}  // namespace

int main(int argc, char** argv) try {
  int intervals = 500;
  parse_options(argc, argv, "Finds the quickest slide between two points, with Ipopt.",
                {{"--intervals", &intervals, "How many pieces the path has"}});
  constexpr double gravity = 9.81, across = pi, down = 2;  // Half a turn of a wheel of radius 1.
  const Dim n = intervals;

  // Each state is a distance across, a depth and a speed. A heading of 0 is straight down.
  const Var z = input("z", f64, {1 + n + 3 * (n + 1)});
  const Var duration = z[0], headings = z[Slice{1, 1 + n}], states = reshape(z[Slice{1 + n}], {-1, 3});
  const auto defect = [&](const Vars& in) {
    const Var &before = in[0], &after = in[1], &heading = in[2], speed = (before[2] + after[2]) / 2;
    const Var rate = stack({speed * sin(heading), speed * cos(heading), gravity * cos(heading)});
    return Vars{after - before - rate * duration / n};
  };
  const Var defects = vmap(defect, {states[Slice{{}, -1}], states[Slice{1}], headings})[0];
  const Var end = states[-1];
  const Var constraints = concatenate({reshape(defects, {-1}), states[0], stack({end[0] - across, end[1] - down})});

  // The first guess is a straight line. A bound of 1e20 is none to Ipopt.
  const auto unknowns = [&](double time, double heading, const Var& path) {
    return eval(concatenate({time * ones({1}, f64), heading * ones({n}, f64), reshape(path, {-1})}));
  };
  const Var line = linspace(0, constant(Tensor::from<double>({across, down, 6}, {3})), n + 1, f64);
  const Var unbounded = 1e20 * ones_like(line);
  const Ipopt::SmartPtr<Problem> problem = new Problem(z, duration, constraints, unknowns(2, 1, line),
                                                       unknowns(0.1, 0, -unbounded), unknowns(10, pi, unbounded));
  describe("Jacobian", problem->jacobian);
  describe("Hessian", problem->hessian);

  const Ipopt::SmartPtr<Ipopt::IpoptApplication> solver = IpoptApplicationFactory();
  solver->Options()->SetIntegerValue("print_level", 0);
  solver->Options()->SetStringValue("sb", "yes");  // No banner.
  solver->Options()->SetNumericValue("tol", 1e-10);
  Ipopt::ApplicationReturnStatus status = solver->Initialize("");
  if (status == Ipopt::Solve_Succeeded) status = solver->OptimizeTNLP(Ipopt::GetRawPtr(problem));
  if (status != Ipopt::Solve_Succeeded) throw Error("Ipopt failed, with status " + std::to_string(status));
  std::printf("least time %.5f s; the cycloid takes %.5f s\n", problem->least_cost, pi / std::sqrt(gravity));
} catch (const std::exception& error) {
  return report(error);
}
