// The rules of loops, branches, composites and solvers, which run their bodies on sketches.
#include "autodiff/sparsity/constants.hpp"
#include "autodiff/sparsity/propagation.hpp"
#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon::sparsity {
namespace {

// The rows that a loop has stacked. Integers that are constants stay so, since the reverse pass indexes with them.
Sketch stacked(const Sketches& rows, const Type& type, Sets& sets) {
  const auto is_constant = [](const Sketch& row) { return row.constant() != nullptr; };
  if (!is_float(type.dtype) && is_known(type.shape) && std::ranges::all_of(rows, is_constant)) {
    const Tensor stack = Tensor::zeros(extents_of(type.shape), type.dtype);
    for (std::size_t i = 0; i < rows.size(); ++i) copy_elements(row_of(stack, i), *rows[i].constant());
    return Sketch(stack);
  }
  if (std::ranges::all_of(rows, [](const Sketch& row) { return row.is_everywhere(fixed); })) return Sketch(fixed);
  const std::size_t row_length = sketched_count(part_of(type.shape, 1));
  std::vector<SetId> all = filled(sketched_count(type.shape), zero);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Sketch::Reader row = rows[i].read(sets);
    for (std::size_t j = 0; j < row_length; ++j) all[i * row_length + j] = row[j];
  }
  return Sketch(std::move(all));
}

// A value whose elements depend on those of `first`, and on whatever `close` adds.
Sketch opened(const Sketch& first, std::size_t count, Sets& sets) {
  const Sketch::Reader firsts = first.read(sets);
  std::vector<SetId> open = filled(count, zero);
  for (std::size_t i = 0; i < count; ++i) open[i] = sets.open(firsts[i]);
  return Sketch(std::move(open));
}

void close(const Sketch& open, const Sketch& next, std::size_t count, Sets& sets) {
  const Sketch::Reader opens = open.read(sets), nexts = next.read(sets);
  for (std::size_t i = 0; i < count; ++i) sets.close(opens[i], nexts[i]);
}

// Operands, parameters, results and outputs are laid out as in ops/primitives/loop.hpp.
class LoopRule {
 public:
  LoopRule(const Node& node, Sets& sets)
      : node_(node),
        loop_(*node.op->as<Loop>()),
        carries_(static_cast<std::size_t>(loop_.carries)),
        changing_(carries_ + static_cast<std::size_t>(loop_.sequences)),
        sets_(sets),
        body_(loop_.body, changing_, sets) {
    for (const Var& parameter : loop_.body.parameters) counts_.push_back(sketched_count(parameter.shape()));
  }

  void operator()(Sketches& x, std::span<Sketch> y) {
    body_.prepare(std::span(x).subspan(1 + changing_));
    const Tensor* steps = x[0].constant();
    if (steps == nullptr || !loop_.length.known() || uniform_value(loop_.body.results[0]) != 1)
      return run_for_ever(x, y);
    const std::int64_t taken = std::clamp<std::int64_t>(steps->item<std::int64_t>(), 0, extent_of(loop_.length));
    run_steps(static_cast<std::size_t>(taken), x, y);
    y[0] = Sketch(Tensor::scalar<std::int64_t>(taken));
  }

 private:
  void run_steps(std::size_t steps, Sketches& x, std::span<Sketch> y) {
    Sketches values;
    for (std::size_t i = 0; i < carries_; ++i) values.push_back(std::move(x[1 + i]));
    std::vector<Sketches> rows(y.size() - 1 - carries_, Sketches(steps));
    for (std::size_t step = 0; step < steps; ++step) {
      const std::size_t position = loop_.reverse ? steps - 1 - step : step;
      for (std::size_t i = carries_; i < changing_; ++i) {
        const Tensor* items = x[1 + i].constant();
        values.push_back(items != nullptr ? Sketch(row_of(*items, position))
                                          : x[1 + i].row(position, counts_[i], sets_));
      }
      body_.run(values);
      for (std::size_t i = 0; i < rows.size(); ++i) rows[i][position] = std::move(values[1 + carries_ + i]);
      values.erase(values.begin());
      values.resize(carries_);
    }
    std::ranges::move(values, y.begin() + 1);
    for (std::size_t i = 1 + carries_; i < y.size(); ++i) y[i] = stacked(rows[i - 1 - carries_], node_.types[i], sets_);
  }

  // For any number of steps, the body runs once: each element of a carry is an open set, which is then closed with its
  // own next value. It runs again only if that shows another carry to vary.
  void run_for_ever(const Sketches& x, std::span<Sketch> y) {
    Sketches parameters(carries_), results;
    for (std::size_t i = carries_; i < changing_; ++i) parameters.push_back(x[1 + i].any_row(counts_[i], sets_));
    for (bool is_settled = false; !is_settled;) {
      results = parameters;
      body_.run(results);
      is_settled = true;
      for (std::size_t i = 0; i < carries_; ++i) {
        if (counts_[i] == 0 || parameters[i].varies() || !(x[1 + i].varies() || results[1 + i].varies())) continue;
        parameters[i] = opened(x[1 + i], counts_[i], sets_);
        is_settled = false;
      }
    }
    y[0] = Sketch(fixed);
    for (std::size_t i = 0; i < carries_; ++i) {
      if (parameters[i].varies()) close(parameters[i], results[1 + i], counts_[i], sets_);
      y[1 + i] = parameters[i];
    }
    for (std::size_t i = 1 + carries_; i < y.size(); ++i)
      y[i] = Sketch::repeating(results[i], sketched_count(loop_.body.results[i].shape()),
                               sketched_count(node_.types[i].shape), sets_);
  }

  const Node& node_;
  const Loop& loop_;
  std::size_t carries_, changing_;
  std::vector<std::size_t> counts_;  // Of each parameter's elements.
  Sets& sets_;
  Propagation body_;
};

}  // namespace

SketchRule loop_rule(const Node& node, Sets& sets) { return LoopRule(node, sets); }

// The inverse of A is a polynomial in A, so the solution reaches no further than b, A b, A A b and so on do.
SketchRule linear_solve_rule(const Node& node, Sets& sets) {
  return [apply = Propagation(node.op->as<LinearSolve>()->forward.apply, 1, sets),
          count = sketched_count(node.types[0].shape), &sets](Sketches& x, std::span<Sketch> y) mutable {
    y[0] = Sketch(fixed);
    if (std::ranges::none_of(x, &Sketch::varies)) return;
    y[0] = opened(x[0], count, sets);
    Sketches image{y[0]};
    apply.prepare(std::span(x).subspan(1));
    apply.run(image);
    close(y[0], image[0], count, sets);
  };
}

SketchRule branch_rule(const Node& node, Sets& sets) {
  std::vector<Propagation> sides;
  for (const Body* body : bodies_of(*node.op)) sides.emplace_back(*body, body->parameters.size(), sets).prepare({});
  return [sides = std::move(sides), &node, &sets](Sketches& x, std::span<Sketch> y) mutable {
    if (sides.size() == 1 || x[0].constant() != nullptr) {
      (sides.size() == 1 || !x[0].is_everywhere(zero) ? sides[0] : sides[1]).run(x);
      std::ranges::move(x, y.begin());
      return;
    }
    Sketches otherwise = x;
    sides[0].run(x);
    sides[1].run(otherwise);
    for (std::size_t i = 0; i < y.size(); ++i) {
      y[i] = Sketch::sum(std::move(x[i]), std::move(otherwise[i]), sketched_count(node.types[i].shape), sets);
      y[i].forget_constant();
    }
  };
}

}  // namespace tenon::sparsity
