// The built-in solvers of linear systems.
#include <tenon/autodiff.hpp>
#include <tenon/linalg.hpp>

#include "autodiff/solvers/methods.hpp"
#include "ops/tracing.hpp"

namespace tenon::solvers {
namespace {

Var length_of(const Var& vector) { return sqrt(dot(vector, vector)); }

Var by_factorising(const VectorMap& apply, const Var& b, const Goal&) {
  const auto column = [&](const Vars& unit) { return Vars{apply(unit[0])}; };
  const Var columns = vmap(at_this_site(column), {eye(b.dim(0), b.dtype())})[0];
  return linalg::or_nan::solve(transpose(columns), b);
}

Var by_conjugate_gradients(const VectorMap& apply, const Var& b, const Goal& goal) {
  enum : std::uint8_t { solution, residual, direction, squared_residual };
  const Var enough = goal.tolerance * largest_of(b);
  const auto step = [&](const Vars& state) {
    const Var image = apply(state[direction]), distance = state[squared_residual] / dot(state[direction], image);
    const Var left = state[residual] - distance * image, squared = dot(left, left);
    return Vars{state[solution] + distance * state[direction], left,
                left + squared / state[squared_residual] * state[direction], squared};
  };
  const auto is_short = [&](const Vars& state) { return largest_of(state[residual]) > enough; };
  return repeat_while(is_short, step, {zeros_like(b), b, b, dot(b, b)}, goal.max_steps)[solution];
}

// Generalised conjugate residuals. It keeps some directions u whose images A u are orthonormal, so the best step along
// each is a dot product with the residual. For a symmetric map, forgetting old directions loses nothing.
//
// Gives the solution and the count of steps, which starts at `taken`.
Vars conjugate_residuals(const VectorMap& apply, const Var& b, const Var& enough, const Var& taken,
                         std::int64_t max_steps) {
  constexpr int remembered = 32;
  // After less progress than this, the residual is too like the last one to give a new direction.
  constexpr double least_progress = 1e-2;
  enum : std::uint8_t { solution, count, residual, candidate, directions, images };
  const auto step = [&](const Vars& state) {
    // Once is not enough where the image nearly lies among the others.
    Var image = apply(state[candidate]), overlaps;
    for (int pass = 0; pass < 2; ++pass) {
      const Var left = matmul(state[images], image);
      image -= matmul(left, state[images]);
      overlaps = sum_of(overlaps, left);
    }
    const Var length = length_of(image), direction = (state[candidate] - matmul(overlaps, state[directions])) / length;
    image /= length;
    const Var distance = dot(image, state[residual]), left = state[residual] - distance * image;
    const Var slot = mod(state[count], remembered);
    return Vars{state[solution] + distance * direction,
                state[count] + 1,
                left,
                where(abs(distance) > least_progress * length_of(state[residual]), left, image),
                set_at(state[directions], {slot}, direction),
                set_at(state[images], {slot}, image)};
  };
  const auto is_short = [&](const Vars& state) {
    return (largest_of(state[residual]) > enough) & (state[count] < max_steps);
  };
  const Var none = zeros({remembered, b.dim(0)}, b.dtype());
  return part_of(repeat_while(is_short, step, {zeros_like(b), taken, b, b, none, none}, max_steps), 0, 2);
}

// The residual that those steps keep drifts from the true one, so they start again for as long as that helps.
Var by_minimal_residual(const VectorMap& apply, const Var& b, const Goal& goal) {
  enum : std::uint8_t { solution, count, residual, size_before };
  const Var enough = goal.tolerance * largest_of(b);
  const auto refine = [&](const Vars& state) {
    const Vars run = conjugate_residuals(apply, state[residual], enough, state[count], goal.max_steps);
    const Var better = state[solution] + run[solution];
    return Vars{better, run[count], b - apply(better), largest_of(state[residual])};
  };
  const auto can_improve = [&](const Vars& state) {
    const Var size = largest_of(state[residual]);
    return (size > enough) & (2 * size < state[size_before]);
  };
  // Separate equations in one tensor make a diagonal map, which a division solves.
  const Var quotient = b / apply(ones_like(b)), left = b - apply(quotient), is_diagonal = largest_of(left) <= enough;
  const Vars start{where(is_diagonal, quotient, 0), zeros({}, i64), where(is_diagonal, left, b),
                   full(infinity, {b.dtype(), {}})};
  return repeat_while(can_improve, refine, start, goal.max_steps)[solution];
}

Vars solved_by(const LinearMethod& method, const char* name, const Map& apply, const Vars& b, const Goal& goal) {
  const Site site(name, Location{}, b);
  const Unknowns unknowns(b);
  const Traced map = Traced::of(unknowns.on_vector(apply), unknowns.vector_type());
  return unknowns.unflattened(method(map, unknowns.flattened(b, "the right side"), goal));
}

}  // namespace

LinearMethod linear_method(const Solver& solver, const Unknowns& unknowns) {
  constexpr std::int64_t most_factorised = 128;
  if (!solver) {
    const std::optional<std::int64_t> size = unknowns.vector_type().shape[0].known();
    return size && *size <= most_factorised ? by_factorising : by_minimal_residual;
  }
  return [solver, unknowns](const VectorMap& apply, const Var& b, const Goal& goal) {
    return unknowns.flattened(call_back(solver, unknowns.on_values(apply), unknowns.unflattened(b), goal),
                              "the linear solver's result");
  };
}

Vars direct(const Map& apply, const Vars& b, const Goal& goal) {
  return solved_by(by_factorising, "direct", apply, b, goal);
}
Vars conjugate_gradients(const Map& apply, const Vars& b, const Goal& goal) {
  return solved_by(by_conjugate_gradients, "conjugate_gradients", apply, b, goal);
}
Vars minimal_residual(const Map& apply, const Vars& b, const Goal& goal) {
  return solved_by(by_minimal_residual, "minimal_residual", apply, b, goal);
}

}  // namespace tenon::solvers
