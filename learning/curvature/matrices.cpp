// A product's graph is cut in two: what depends on the vector, and what that reads of the rest.
#include <tenon/autodiff.hpp>

#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "learning/curvature/flat.hpp"
#include "learning/curvature/ranks.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/separate.hpp"
#include "ops/tracing.hpp"

namespace tenon::curvature {
namespace {

// Views cost nothing, and gathered matrices are better never formed.
bool is_better_repeated(const Var& value) {
  const VarSpan x = operands_of(value);
  if (made_by<Gather>(value) != nullptr) return value.rank() - x[1].rank() >= 2;
  return op_of(value).traits().view || (x.empty() && !op_of(value).traits().opaque);
}

// The values that do not depend on the vector, but are read by those that do.
Vars values_to_keep(const Vars& product, const Vars& vector) {
  ValueMap<bool> moves = dependents(product, vector), listed;
  Vars kept;
  topological_order(product, [&](const Var& value) {
    if (moves[value] || is_better_repeated(value)) return false;
    if (!std::exchange(listed[value], true)) kept.push_back(value);
    return true;
  });
  return kept;
}

// An R-op's loop carries values beside their tangents. Its transpose has a loop for each, and is the same matrix.
Vars with_linear_loops(const Vars& product, const Vars& vector) {
  if (!SortedGraph(product).uses<Loop>()) return product;
  Vars transposed = transforms.transpose(separated(product, vector), vector, vector);
  for (std::size_t i = 0; i < vector.size(); ++i) transposed[i] = or_zeros(transposed[i], type_of(vector[i]));
  return transposed;
}

// The loss, but for terms linear in the outputs, whose Hessian in them is the Fisher information.
Var log_normaliser(const Var& outputs, Likelihood likelihood) {
  if (outputs.rank() < (likelihood == Likelihood::categorical ? 2 : 1))
    fail<ShapeError>("the outputs need an axis of examples{}",
                     likelihood == Likelihood::categorical ? ", and one of classes" : "");
  const Var each = likelihood == Likelihood::categorical ? logsumexp(outputs, 1)
                   : likelihood == Likelihood::bernoulli ? softplus(outputs)
                                                         : square(outputs) / 2;
  return sum(each) / outputs.dim(0);
}

}  // namespace

Operator::Operator(const Tensors& like, std::function<Tensors(const Tensors&)> apply) : apply_(std::move(apply)) {
  for (const Tensor& tensor : like) {
    if (!is_float(tensor.dtype())) fail<TypeError>("an Operator works on floats, not {}", name_of(tensor.dtype()));
    types_.push_back({tensor.dtype(), tensor.shape()});
  }
}

const Types& Operator::types() const {
  if (!apply_) fail<GraphError>("the Operator is empty: it has no function, or was moved from");
  return types_;
}

Tensors Operator::operator()(const Tensors& vector) const {
  const TrapsOff traps_off;
  require_vector(vector, types(), "the vector");
  Tensors product = apply_(vector);
  require_vector(product, types_, "the product");
  return product;
}

Operator Operator::damped(double amount) const {
  Operator sum = *this;
  sum.apply_ = [plain = *this, amount](const Tensors& vector) {
    return unflattened(flattened(plain(vector)) + amount * flattened(vector), plain.types());
  };
  return sum;
}

Matrix::Matrix(const Vars& inputs, const Vars& parameters, const std::function<Vars(const Vars&)>& product,
               const CompileOptions& options, Location where) {
  const Site site("Matrix", where);
  if (!options.updates.empty()) fail<GraphError>("a matrix cannot have updates");
  Vars vector;
  for (const Var& parameter : parameters) {
    if (!is_float(parameter.dtype())) fail<TypeError>("{} is not a float", describe(parameter));
    if (!product_of(parameter.shape()).known()) fail<ShapeError>("{} has a named extent", describe(parameter));
    vector.push_back(placeholder(type_of(parameter), "vector"));
    like_.push_back(Tensor::zeros(extents_of(parameter.shape()), parameter.dtype()));
  }
  const Vars whole = call_back(product, vector);
  if (types_of(whole) != types_of(vector)) fail<ShapeError>("the product must have the parameters' types");
  const Vars apart = over_shares_of(inputs, with_linear_loops(whole, vector), options.ranks);
  const Vars kept = values_to_keep(apart, vector);
  Vars stand_ins, carriers;
  for (const Var& value : kept) stand_ins.push_back(placeholder(type_of(value)));
  // Empty tensors, which bring the named extents along.
  for (const Var& input : inputs) carriers.push_back(zeros(joined(input.shape(), {0}), u8));
  Vars carried;
  for (const Var& carrier : carriers) carried.push_back(placeholder(type_of(carrier)));
  prepare_ = compile(inputs, joined(carriers, kept), without_ranks(options));
  apply_ =
      compile(joined(joined(carried, stand_ins), vector), substitute(apart, kept, stand_ins), without_ranks(options));
}

Operator Matrix::at(const Tensors& arguments) const {
  return {like_,
          [apply = apply_, kept = prepare_(arguments)](const Tensors& vector) { return apply(joined(kept, vector)); }};
}

Matrix hessian(const Vars& inputs, Operand cost, const Vars& parameters, const CompileOptions& options) {
  const auto product = [&](const Vars& vector) {
    const Vars own = over_shares_of(inputs, joined(Vars{*cost}, parameters), options.ranks);
    return hvp({own[0], cost.where()}, part_of(own, 1), vector);
  };
  return {inputs, parameters, product, without_ranks(options), cost.where()};
}

Matrix gauss_newton(const Vars& inputs, Operand cost, const Var& outputs, const Vars& parameters,
                    const CompileOptions& options) {
  const auto product = [&](const Vars& vector) {
    const Vars own = over_shares_of(inputs, joined(Vars{*cost, outputs}, parameters), options.ranks);
    return gauss_newton_vp({own[0], cost.where()}, own[1], part_of(own, 2), vector);
  };
  return {inputs, parameters, product, without_ranks(options), cost.where()};
}

Matrix fisher(const Vars& inputs, Operand outputs, Likelihood likelihood, const Vars& parameters,
              const CompileOptions& options) {
  const Site site("fisher", {{"outputs", outputs}});
  return gauss_newton(inputs, {log_normaliser(*outputs, likelihood), outputs.where()}, *outputs, parameters, options);
}

Matrix empirical_fisher(const Vars& inputs, Operand losses, const Vars& parameters, const CompileOptions& options) {
  const Site site("empirical_fisher", {{"losses", losses}});
  if (losses->rank() != 1) fail<ShapeError>("the losses must be a vector, with one for each example");
  return fisher(inputs, losses, Likelihood::gaussian, parameters, options);
}

}  // namespace tenon::curvature
