#include "learning/curvature/blocks/block_diagonal.hpp"

#include <tenon/autodiff.hpp>
#include <tenon/linalg.hpp>

#include <cmath>

#include "graph/traverse.hpp"
#include "learning/curvature/ranks.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {
namespace {

Var in_basis(const Var& basis, const Var& x) { return is_set(basis) ? matmul(matrix_transpose(basis), x) : x; }

// Rounding can leave an eigenvalue of a sum of squares just below 0.
linalg::Eigensystem eigensystem_of(const Var& factor) {
  if (factor.rank() == 2) return {factor, Var()};
  const linalg::Eigensystem found = linalg::eigh(factor);
  return {maximum(found.values, 0), found.vectors};
}

}  // namespace

Var Block::along_left(const Var& x) const { return in_basis(left, x); }
Var Block::along_right(const Var& x) const { return in_basis(right, x); }
Var Block::rotated(const Var& matrix) const {
  return is_set(right) ? matmul(along_left(matrix), right) : along_left(matrix);
}

Block kronecker_block(std::function<Var(const Vars&)> matrix_of, const Var& left_factor, const Var& right_factor) {
  const linalg::Eigensystem left = eigensystem_of(left_factor), right = eigensystem_of(right_factor);
  return {std::move(matrix_of), expand_dims(left.values, 2) * expand_dims(right.values, 1), left.vectors,
          right.vectors};
}

Block diagonal_block(std::size_t parameter, const Var& diagonal) {
  const Shape column{1, product_of(diagonal.shape()), 1};
  return {[=](const Vars& vector) { return reshaped(vector[parameter], column); }, reshaped(diagonal, column)};
}

Block of_layer(Block block, const Layer& layer) {
  block.weight = layer.weight;
  block.bias = layer.bias;
  return block;
}

Means Means::blended(const Means& others, double weight) const {
  const TrapsOff traps_off;
  Means blend{examples + others.examples};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& mixed = blend.tensors.emplace_back(Tensor::zeros(tensors[i].shape(), f64));
    std::ranges::transform(tensors[i].data<double>(), others.tensors[i].data<double>(), mixed.data<double>().begin(),
                           [&](double own, double other) { return (1 - weight) * own + weight * other; });
  }
  return blend;
}

BlockDiagonal::BlockDiagonal(const Vars& inputs, const Dim& examples, const Vars& means, std::vector<Block> blocks,
                             const Vars& parameters, const CompileOptions& options)
    : blocks_(std::move(blocks)),
      mean_types_(types_of(means)),
      measure_(compile(inputs, joined(means, {*Operand(examples)}), options)) {
  Vars vector, bases, values, value_stand_ins;
  for (const Var& parameter : parameters) {
    vector.push_back(placeholder(type_of(parameter), "vector"));
    like_.push_back(Tensor::zeros(extents_of(parameter.shape()), parameter.dtype()));
  }
  // The product is the gradient of half the quadratic form.
  Var form = *Operand(0.0);
  for (Block& block : blocks_) {
    const Var matrix = block.matrix_of(vector);
    for (Var* basis : {&block.left, &block.right}) {
      if (!is_set(*basis)) continue;
      bases.push_back(as_dtype(*basis, matrix.dtype()));
      *basis = placeholders_.emplace_back(placeholder(type_of(bases.back()), "basis"));
    }
    values.push_back(block.values);
    block.values = value_stand_ins.emplace_back(placeholder(type_of(matrix), "values"));
    form += sum(block.values * square(block.rotated(matrix))) / 2;
  }
  placeholders_ = joined(placeholders_, value_stand_ins);
  const Vars stand_ins = placeholders_for(means);
  decompose_ = compile(stand_ins, substitute(joined(bases, values), means, stand_ins), without_ranks(options));
  apply_ = compile(joined(placeholders_, vector), grad(form, vector), without_ranks(options));
}

Means BlockDiagonal::means_at(const Tensors& arguments) const {
  const TrapsOff traps_off;
  Tensors results = measure_(arguments);
  const auto examples = results.back().item<double>();
  results.pop_back();
  for (Tensor& mean : results) {
    mean = mean.to(Device::cpu());
    if (examples > 0 && !std::ranges::all_of(mean.data<double>(), [](double x) { return std::isfinite(x); }))
      fail<NumericError>("the curvature holds a NaN or an infinity; compile with check_finite to find its source");
  }
  return {examples, std::move(results)};
}

Means BlockDiagonal::pooled(const Means& own, const distributed::Group& ranks) const {
  if (ranks.size() == 1) return own;
  const Var count = placeholder({f64, {}}), all = all_reduce(count, ranks);
  Vars inputs{count}, results{all};
  Tensors arguments{Tensor::full({}, own.examples, f64)};
  for (std::size_t i = 0; i < mean_types_.size(); ++i) {
    inputs.push_back(placeholder(mean_types_[i]));
    results.push_back(all_reduce(inputs.back() * count, ranks) / all);
    arguments.push_back(own.examples > 0 ? own.tensors[i] : Tensor::zeros(extents_of(mean_types_[i].shape), f64));
  }
  const Tensors found = compile(inputs, results, {.device = Device::cpu()})(arguments);
  return {found[0].item<double>(), part_of(found, 1)};
}

Spectrum BlockDiagonal::spectrum_of(const Means& means) const {
  const Tensors results = decompose_(means.tensors);
  const std::size_t bases = results.size() - blocks_.size();
  Spectrum spectrum{part_of(results, 0, bases), part_of(results, bases)};
  for (Tensor& values : spectrum.values) values = values.to(Device::cpu());
  return spectrum;
}

Tensors BlockDiagonal::arguments_for(const Spectrum& spectrum, FunctionRef<double(double)> change) const {
  const TrapsOff traps_off;
  Tensors arguments = spectrum.bases;
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const Tensor changed = spectrum.values[i].clone();
    for (double& value : changed.data<double>()) value = change(value);
    arguments.push_back(changed.astype(blocks_[i].values.dtype()));
  }
  return arguments;
}

Operator BlockDiagonal::as_operator(Tensors arguments) const {
  return {like_,
          [apply = apply_, kept = std::move(arguments)](const Tensors& vector) { return apply(joined(kept, vector)); }};
}

}  // namespace tenon::curvature
