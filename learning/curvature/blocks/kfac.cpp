// K-FAC. A layer's gradient is a sum over rows of g a^T, where a is a row's inputs and g the gradient of its outputs.
// Taking the rows as unrelated, and g as independent of a, turns the layer's block of the Fisher information into
//
//     (the sum of g g^T over rows and passes / examples)  kronecker  (the mean of a a^T over rows)
//
// For a linear regression g is always 1, so that is X^T X / examples, which is exact.
#include <tenon/random.hpp>

#include <cmath>
#include <mutex>

#include "learning/curvature/blocks/block_diagonal.hpp"
#include "learning/curvature/blocks/passes.hpp"
#include "ops/build.hpp"
#include "ops/tracing.hpp"

namespace tenon::curvature {
namespace {

// A diagonal that is estimated from so many passes has a relative standard deviation of at most sqrt(2 / 16).
constexpr int least_passes_for_diagonals = 16;

// The sum over rows of each one's outer product with itself, or only the diagonal of that.
Var gram_of(const Var& rows, bool only_diagonal) {
  return only_diagonal ? sum(square(rows), 2) : matmul(rows, matrix_transpose(rows));
}

// One for each group, with the factor's rank.
Var trace_of(const Var& factor) {
  if (factor.rank() == 2) return sum(factor, 1, keepdims);
  return sum(factor * eye(factor.dim(1), f64), {1, 2}, keepdims);
}

// The factors of one Kronecker product with the same partial traces as the sum of several. It is that sum if the left
// factors, or the right ones, are multiples of each other.
Sides as_one_product(const std::vector<Sides>& factors) {
  if (factors.size() == 1) return factors[0];
  const auto weighted = [](const Var& factor, const Var& weights) {
    return factor * reshaped(weights, with_item(Shape(factor.shape().size(), Dim(1)), 0, factor.dim(0)));
  };
  Var left, right;
  for (const Sides& term : factors) {
    left = sum_of(left, weighted(term.left, trace_of(term.right)));
    right = sum_of(right, weighted(term.right, trace_of(term.left)));
  }
  const Var total = trace_of(right);
  return {left, right / where(total > 0, total, 1)};
}

// Signs that differ between examples make the products of different examples' gradients cancel in the mean.
Var random_signs(const Type& type, const Passes& passes, std::uint64_t seed) {
  const Trace trace;
  const Var heads = trace.drawing_anew_at(passes.index, {Rng(seed).bernoulli(0.5, type.shape)})[0];
  return 2 * as_dtype(heads, type.dtype) - 1;
}

}  // namespace

BlockDiagonal kronecker_factored(const Vars& inputs, const Var& outputs, Likelihood likelihood, const Vars& parameters,
                                 const KfacOptions& options, const CompileOptions& compile_options) {
  if (options.samples < 0) fail<Error>("the number of samples cannot be negative, but is {}", options.samples);
  const std::vector<Layer> layers = layers_in(outputs, parameters);
  const std::vector<std::size_t> unfactored = parameters_outside(layers, parameters.size());

  // Each round estimates the whole matrix, in one pass or in one for each output of an example.
  const bool is_exact = options.samples == 0;
  const Type of_example{outputs.dtype(), part_of(outputs.shape(), 1)};
  const Dim examples = outputs.dim(0), round = is_exact ? product_of(of_example.shape) : 1;
  const Dim rounds = !is_exact            ? Dim(options.samples)
                     : unfactored.empty() ? Dim(1)
                                          : floor_quotient(least_passes_for_diagonals - 1, max_of(round, 1)) + 1;
  const Passes passes{rounds * round};
  const Shape one_for_each = with_item(Shape(outputs.shape().size(), Dim(1)), 0, examples);
  const Var signs = random_signs({outputs.dtype(), is_exact ? one_for_each : outputs.shape()}, passes, options.seed);
  const Var seed = root_times(outputs, likelihood, is_exact ? signs * passes.unit(of_example) : signs);
  const Backward backward(outputs, seed, parameters, layers);

  // Two lists with an entry for each use. The first goes on with the diagonals.
  Vars of_gradients, of_inputs;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const bool only_looks_up =
        std::ranges::all_of(layers[i].uses, [](const Use& use) { return use.is_lookup && !use.is_transposed; });
    const auto is_large = [&](const Var& rows) {
      return extent_of(rows.dim(1)) > std::max<std::int64_t>(options.largest_factor, 1);
    };
    for (std::size_t j = 0; j < layers[i].uses.size(); ++j) {
      const auto& [left, right] = backward.sides[i][j];
      Sides grams{gram_of(left, is_large(left)), gram_of(right, is_large(right) || only_looks_up)};
      if (layers[i].uses[j].is_transposed) std::swap(grams.left, grams.right);
      of_gradients.push_back(grams.left);
      of_inputs.push_back(as_dtype(grams.right, f64) / max_of(left.dim(2), 1));
    }
  }
  for (const std::size_t parameter : unfactored) of_gradients.push_back(square(backward.gradients[parameter]));
  of_gradients = passes.summed(of_gradients);
  for (Var& total : of_gradients) total = as_dtype(total, f64) / (examples * rounds);

  std::vector<Block> blocks;
  std::size_t next = 0;
  for (const Layer& layer : layers) {
    std::vector<Sides> factors;
    for (const Use& use : layer.uses) {
      factors.push_back(use.is_transposed ? Sides{of_inputs[next], of_gradients[next]}
                                          : Sides{of_gradients[next], of_inputs[next]});
      ++next;
    }
    const Sides one = as_one_product(factors);
    blocks.push_back(of_layer(kronecker_block(std::bind_front(&Layer::matrix_of, layer), one.left, one.right), layer));
  }
  for (const std::size_t parameter : unfactored) blocks.push_back(diagonal_block(parameter, of_gradients[next++]));
  return {inputs, examples, joined(of_gradients, of_inputs), std::move(blocks), parameters, compile_options};
}

// ---- The public handles ----

struct Factors::State {
  State(std::shared_ptr<const BlockDiagonal> of_kfac, Means measured)
      : form(std::move(of_kfac)), means(std::move(measured)) {}

  // It waits for the first operator, so that a running mean costs no factorisation.
  const Spectrum& spectrum() {
    const std::scoped_lock lock(mutex);
    if (!decomposed) decomposed = form->spectrum_of(means);
    return *decomposed;
  }

  std::shared_ptr<const BlockDiagonal> form;
  Means means;
  std::mutex mutex;
  std::optional<Spectrum> decomposed;
};

Factors::State& Factors::state() const {
  if (!state_) fail<GraphError>("the Factors are empty: they were moved from");
  return *state_;
}

Operator Factors::matrix() const {
  const BlockDiagonal& form = *state().form;
  return form.as_operator(form.arguments_for(state().spectrum(), [](double value) { return value; }));
}

Operator Factors::inverse(double damping) const {
  const Site site("Factors::inverse", Location{});
  if (!(damping >= 0) || std::isinf(damping))
    fail<Error>("the damping must be finite and at least 0, but is {}", damping);
  const BlockDiagonal& form = *state().form;
  return form.as_operator(form.arguments_for(state().spectrum(), [&](double value) {
    if (value + damping == 0) fail<NumericError>("the matrix is singular, so it needs damping");
    return 1 / (value + damping);
  }));
}

Factors Factors::blended(const Factors& others, double weight) const {
  const Site site("Factors::blended", Location{});
  if (!(weight >= 0 && weight <= 1)) fail<Error>("the weight must be in [0, 1], but is {}", weight);
  if (state().form != others.state().form) fail<GraphError>("the factors must come from one Kfac");
  return Factors(std::make_shared<State>(state().form, state().means.blended(others.state().means, weight)));
}

struct Kfac::State {
  BlockDiagonal form;
  Vars unfactored;
};

Kfac::Kfac(const Vars& inputs, Operand outputs, Likelihood likelihood, const Vars& parameters,
           const KfacOptions& options, const CompileOptions& compile_options) {
  const Site site("Kfac", {{"outputs", outputs}});
  require_model(*outputs, likelihood, parameters, compile_options);
  Vars unfactored;
  for (const std::size_t i : parameters_outside(layers_in(*outputs, parameters), parameters.size()))
    unfactored.push_back(parameters[i]);
  state_ = std::make_shared<const State>(
      State{kronecker_factored(inputs, *outputs, likelihood, parameters, options, compile_options), unfactored});
}

const Kfac::State& Kfac::state() const {
  if (!state_) fail<GraphError>("the Kfac is empty: it was moved from");
  return *state_;
}

Factors Kfac::at(const Tensors& arguments) const {
  Means means = state().form.means_at(arguments);
  if (means.examples == 0) fail<ShapeError>("Kfac: the batch has no examples");
  return Factors(
      std::make_shared<Factors::State>(std::shared_ptr<const BlockDiagonal>(state_, &state_->form), std::move(means)));
}

Vars Kfac::unfactored() const { return state().unfactored; }

}  // namespace tenon::curvature
