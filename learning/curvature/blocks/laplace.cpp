// The Laplace approximation. The posterior's precision is the prior's, times the identity, plus the data's Fisher
// information. So along an eigenvector of that whose value is v, the parameters have the variance 1 / (v + prior).
// An output with the gradient j then has the variance  sum(variances * square(j in those eigenvectors)).
#include <cmath>
#include <numeric>

#include "learning/curvature/blocks/block_diagonal.hpp"
#include "learning/curvature/blocks/examples.hpp"
#include "learning/curvature/blocks/passes.hpp"
#include "learning/curvature/ranks.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {
namespace {

// Batches are cut into parts of at most so many examples, whose separate gradients have at most so many elements.
constexpr std::int64_t most_examples = 128, most_gradient_elements = std::int64_t{1} << 22;

void require_positive(std::string_view what, double value) {
  if (!(value > 0) || std::isinf(value)) fail<Error>("{} must be finite and above 0, but is {}", what, value);
}

std::int64_t size_of(const Var& value) { return extent_of(product_of(value.shape())); }

// A backward pass for each output of one example.
struct EachOutput {
  // The seeds are the columns of the likelihood's S, which for a Gaussian is the identity.
  EachOutput(const Examples& examples, Likelihood likelihood)
      : layers(layers_in(examples.outputs(), examples.parameters())),
        passes{product_of(examples.outputs().shape())},
        backward(examples.outputs(),
                 root_times(examples.outputs(), likelihood, passes.unit(type_of(examples.outputs()))),
                 examples.parameters(), layers) {}

  std::vector<Layer> layers;
  Passes passes;
  Backward backward;
};

// What a structure's fit is made of.
struct Fisher {
  Vars means = {};
  std::vector<Block> blocks = {};
};

Fisher dense_fisher(const Examples& examples, Likelihood likelihood, const Dim& count) {
  const auto column_of = [](const Vars& vector) {
    Vars parts;
    for (const Var& part : vector) parts.push_back(as_dtype(reshaped(part, {1, size_of(part), 1}), f64));
    return concatenate(parts, 1);
  };
  const EachOutput each(examples, likelihood);
  const Var column = column_of(each.backward.gradients), all = each.passes.stacked(examples.for_each({column})[0]);
  const Var rows = reshaped(all, {1, all.dim(0) * all.dim(1), column.dim(1)});
  const Var matrix = matmul(matrix_transpose(rows), rows) / count;
  return {{matrix}, {kronecker_block(column_of, matrix, ones({1, 1}, f64))}};
}

// The square of an outer product is the outer product of squares, so a layer with one row needs no separate gradients.
Fisher diagonal_fisher(const Examples& examples, Likelihood likelihood, const Dim& count) {
  const EachOutput each(examples, likelihood);
  std::vector<Layer> simple;
  Vars lefts, rights;
  for (std::size_t i = 0; i < each.layers.size(); ++i) {
    if (!each.layers[i].has_one_row()) continue;
    simple.push_back(each.layers[i]);
    lefts.push_back(square(each.backward.sides[i][0].left));
    rights.push_back(square(each.backward.sides[i][0].right));
  }
  const std::vector<std::size_t> others = parameters_outside(simple, each.backward.gradients.size());
  for (const std::size_t parameter : others) lefts.push_back(square(each.backward.gradients[parameter]));
  const Vars both = examples.for_each(joined(lefts, rights));
  Vars totals = part_of(both, 0, lefts.size());
  for (std::size_t i = simple.size(); i < totals.size(); ++i) totals[i] = sum(totals[i], 0);
  totals = each.passes.summed(totals);

  Fisher fisher;
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const bool is_layer = i < simple.size();
    const Var total = is_layer ? einsum("ngor,ngir->goi", {totals[i], both[lefts.size() + i]}) : totals[i];
    const Var& mean = fisher.means.emplace_back(as_dtype(total, f64) / count);
    fisher.blocks.push_back(is_layer ? of_layer({std::bind_front(&Layer::matrix_of, simple[i]), mean}, simple[i])
                                     : diagonal_block(others[i - simple.size()], mean));
  }
  return fisher;
}

// Whether it is less work to turn a layer's rows into its eigenvectors than to turn its gradient.
bool has_few_rows(const Layer& layer, const Block& block) {
  double rows = 0;
  for (const Use& use : layer.uses) rows += static_cast<double>(estimate(use.inputs.dim(2)));
  const auto out = static_cast<double>(extent_of(block.values.dim(1))),
             in = static_cast<double>(extent_of(block.values.dim(2)));
  return rows * out <= in * (in + out);
}

// The variance of an output, as a sum over the blocks.
struct Variance {
  void add(const Block& block, const EachOutput& each) {
    const auto typed = [&](const Var& x) { return as_dtype(x, block.values.dtype()); };
    const auto layer = std::ranges::find_if(
        each.layers, [&](const Layer& own) { return own.weight == block.weight && own.bias == block.bias; });
    Var rotated;
    if (layer != each.layers.end() && has_few_rows(*layer, block)) {
      for (const Sides& sides : each.backward.sides[static_cast<std::size_t>(layer - each.layers.begin())]) {
        const Var left = block.along_left(typed(sides.left)), right = block.along_right(typed(sides.right));
        if (layer->has_one_row()) {
          total = sum_of(total, sum(square(left) * matmul(block.values, square(right))));
          return;
        }
        rotated = sum_of(rotated, matmul(left, matrix_transpose(right)));
      }
    } else {
      rotated = block.rotated(typed(block.matrix_of(each.backward.gradients)));
    }
    total = sum_of(total, sum(block.values * square(rotated)));
    gradient_elements += size_of(rotated);
  }

  Var total;
  std::int64_t gradient_elements = 0;  // Of the gradients that are formed for each example.
};

BlockDiagonal fisher_of(const Vars& inputs, const Var& outputs, Likelihood likelihood, const Vars& parameters,
                        const Examples& examples, const LaplaceOptions& options,
                        const CompileOptions& compile_options) {
  if (options.structure == Structure::kronecker)
    return kronecker_factored(inputs, outputs, likelihood, parameters, options.kfac, compile_options);
  const auto make = options.structure == Structure::dense ? dense_fisher : diagonal_fisher;
  const Fisher fisher = make(examples, likelihood, outputs.dim(0));
  return {inputs, outputs.dim(0), fisher.means, fisher.blocks, parameters, compile_options};
}

}  // namespace

struct Laplace::State {
  Examples examples;
  BlockDiagonal fisher;
  DType dtype;                 // Of the outputs.
  Function predict = {};       // From the inputs and the fisher's placeholders.
  std::int64_t part_size = 0;  // For the predictions.
  Spectrum spectrum = {};      // Of all the data's information.
  double squared_norm = 0;     // Of the parameters.

  Tensors variances_under(double prior) const {
    return fisher.arguments_for(spectrum, [&](double value) { return 1 / (value + prior); });
  }
  // The sum of `term` over the eigenvalues.
  double sum_over_values(FunctionRef<double(double)> term) const {
    double total = 0;
    for (const Tensor& values : spectrum.values)
      for (const double value : values.data<double>()) total += term(value);
    return total;
  }
};

Laplace::Laplace(const Vars& inputs, Operand outputs, Likelihood likelihood, const Vars& parameters,
                 const std::vector<Tensors>& batches, const LaplaceOptions& options,
                 const CompileOptions& compile_options)
    : prior_precision_(options.prior_precision) {
  const Site site("Laplace", {{"outputs", outputs}});
  require_model(*outputs, likelihood, parameters, compile_options);
  require_positive("the prior precision", options.prior_precision);
  require_positive("the noise", options.noise);
  if (options.noise != 1 && likelihood != Likelihood::gaussian) fail<Error>("only a Gaussian likelihood has noise");
  if (options.examples_interact && compile_options.ranks.size() > 1)
    fail<Error>("each rank measures its own examples, so with several ranks they cannot interact");
  const CompileOptions alone = without_ranks(compile_options);
  const Examples examples(inputs, *outputs, parameters, options.examples_interact, alone);
  State state{examples, fisher_of(inputs, *outputs, likelihood, parameters, examples, options, alone),
              outputs->dtype()};

  const EachOutput each(examples, Likelihood::gaussian);
  Variance variance;
  for (const Block& block : state.fisher.blocks()) variance.add(block, each);
  const Var by_pass = each.passes.stacked(examples.for_each({as_dtype(variance.total, state.dtype)})[0]);
  state.predict = compile(joined(inputs, state.fisher.placeholders()),
                          {*outputs, reshaped(transpose(by_pass), outputs->shape())}, alone);
  state.part_size =
      std::clamp<std::int64_t>(most_gradient_elements / (variance.gradient_elements + 1), 1, most_examples);

  Means means;
  for (const Tensors& batch : batches)
    for (const Examples::Part& part :
         examples.parts_of(batch, options.structure == Structure::kronecker ? most_examples : state.part_size)) {
      const Means more = state.fisher.means_at(part.arguments);
      means = means.examples == 0 ? more : means.blended(more, more.examples / (means.examples + more.examples));
    }
  means = state.fisher.pooled(means, compile_options.ranks);
  if (means.examples == 0) fail<ShapeError>("the batches have no examples");
  if (batches.empty()) fail<ShapeError>("each rank needs a batch, if only an empty one");
  state.spectrum = state.fisher.spectrum_of(means);
  state.fisher.stop_measuring();
  for (const Tensor& values : state.spectrum.values)
    for (double& value : values.data<double>()) value *= means.examples / (options.noise * options.noise);

  Var squares;
  for (const Var& parameter : parameters) squares = sum_of(squares, sum(square(as_dtype(parameter, f64))));
  state.squared_norm = compile(inputs, {squares}, alone)(batches[0])[0].item<double>();
  variances_ = state.variances_under(prior_precision_);
  state_ = std::make_shared<const State>(std::move(state));
}

const Laplace::State& Laplace::state() const {
  if (!state_) fail<GraphError>("the Laplace is empty: it was moved from");
  return *state_;
}

Prediction Laplace::predict(const Tensors& arguments) const {
  const State& fit = state();
  const Extents shape = fit.examples.shape_for(arguments);
  Prediction all{Tensor::zeros(shape, fit.dtype), Tensor::zeros(shape, fit.dtype)};
  for (const auto& [part, first, last] : fit.examples.parts_of(arguments, fit.part_size))
    fit.predict.run_into(joined(part, variances_),
                         {all.mean.slice(0, first, last), all.variance.slice(0, first, last)});
  return all;
}

Operator Laplace::covariance() const { return state().fisher.as_operator(variances_); }

double Laplace::log_marginal_likelihood(double log_likelihood) const {
  const TrapsOff traps_off;
  const double log_ratio = state().sum_over_values([&](double value) { return std::log1p(value / prior_precision_); });
  return log_likelihood - (prior_precision_ * state().squared_norm + log_ratio) / 2;
}

// The slope in the prior p is 0 where  p |parameters|^2 = sum(v / (v + p)). The left side rises and the right side
// falls, so bisection finds the one root.
double Laplace::best_prior_precision() const {
  const Site site("Laplace::best_prior_precision", Location{});
  const State& fit = state();
  if (!(fit.squared_norm > 0) || fit.sum_over_values([](double value) { return value; }) == 0)
    fail<NumericError>("no precision is best, since the parameters or their curvature are all 0");
  constexpr double reach = 700, accuracy = 1e-10;  // Of the logarithm.
  double low = -reach, high = reach;
  while (high - low > accuracy) {
    const double middle = std::midpoint(low, high), prior = std::exp(middle);
    const double determined = fit.sum_over_values([&](double value) { return value / (value + prior); });
    (prior * fit.squared_norm < determined ? low : high) = middle;
  }
  return std::exp(low);
}

Laplace Laplace::with_prior_precision(double precision) const {
  const Site site("Laplace::with_prior_precision", Location{});
  require_positive("the prior precision", precision);
  Laplace other = *this;
  other.prior_precision_ = precision;
  other.variances_ = state().variances_under(precision);
  return other;
}

}  // namespace tenon::curvature
