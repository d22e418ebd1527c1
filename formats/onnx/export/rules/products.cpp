// Contractions, as Gemm and MatMul.
#include "ops/products.hpp"

#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

// A contraction's factors, and its labels by their part in a matrix product.
struct Factors {
  explicit Factors(const Var& product) {
    const Contract& op = *made_by<Contract>(product);
    left = before_transposes({operands_of(product)[0], op.left});
    right = before_transposes({operands_of(product)[1], op.right});
    batch = those_in(those_in(op.result, op.left), op.right);
    const Labels free = those_not_in(op.result, batch);
    // (A B)^T is B^T A^T, so a transposed result costs nothing.
    if (!free.empty() && contains(op.right, free.front()) && contains(op.left, free.back())) std::swap(left, right);
    rows = those_in(free, left.labels);
    columns = those_in(free, right.labels);
    summed = those_not_in(left.labels, op.result);
  }

  bool are_matrices() const { return batch.empty() && rows.size() == 1 && columns.size() == 1 && summed.size() == 1; }
  bool are_matrix_and_vector() const {
    return batch.empty() && rows.size() + columns.size() == 1 && summed.size() == 1;
  }
  bool transposes_left() const { return left.labels[0] == summed[0]; }
  bool transposes_right() const { return right.labels[0] != summed[0]; }

  Labelled left, right;
  Labels batch, rows, columns, summed;
};

// An axis for each label, of extent 1 where the factor lacks it.
std::vector<Labels> one_by_one(const Labels& labels, const Labelled& x) {
  std::vector<Labels> groups;
  for (const int label : labels) groups.push_back(those_in({label}, x.labels));
  return groups;
}

// ONNX Runtime moves a factor's scale into its MatMul, and then refuses its own graph if what was scaled is itself a
// scaled factor of another. It leaves a scale alone that is no scalar. For any other factor this is an empty Var.
Var with_scale_spread(const Var& factor, Lowering& lowering) {
  const std::optional<Scaling> scaling = as_scaling(factor);
  if (!scaling || !as_scaling(scaling->inner) || lowering.is_used_once(scaling->inner)) return {};
  const Var spread = onnx_op("Expand", {scaling->scale, extent_list(factor.shape())}, type_of(factor));
  return elementwise(scaling->divides ? "Div" : "Mul", {scaling->inner, spread});
}

}  // namespace

Var as_gemm(const Var& product, const Var& bias) {
  const Factors factors(product);
  if (!is_float(product.dtype())) return {};
  if (factors.are_matrix_and_vector()) {
    const bool is_left = factors.left.labels.size() == 1;
    const Labelled &vector = is_left ? factors.left : factors.right, &matrix = is_left ? factors.right : factors.left;
    const Labels& result = made_by<Contract>(product)->result;
    const int new_label = std::ranges::max(matrix.labels) + 1;
    const Labelled row{reshaped(vector.value, {1, vector.value.dim(0)}), {new_label, vector.labels[0]}};
    return reshaped(as_gemm(contracted(row, matrix, {new_label, result[0]}), bias), product.shape());
  }
  if (!factors.are_matrices()) return {};
  Vars operands{factors.left.value, factors.right.value};
  if (is_set(bias)) operands.push_back(bias);
  Attributes attributes;
  if (factors.transposes_left()) attributes["transA"] = 1;
  if (factors.transposes_right()) attributes["transB"] = 1;
  const bool is_plain = !is_set(bias) && attributes.empty();
  return onnx_op(is_plain ? "MatMul" : "Gemm", operands, type_of(product), attributes);
}

Var lower(const Contract& op, const Given& given) {
  if (given.y.dtype() == u8) return wrapped_to(emit(op, {widened(given.x[0]), widened(given.x[1])}), u8);
  const Factors factors(given.y);
  const auto& [a, b, batch, rows, columns, summed] = factors;
  if (count_with(summed, a) == 0) return zeros_of(type_of(given.y));
  for (const auto& [factor, other] : {std::pair(a, b), std::pair(b, a)})
    if (const Var spread = with_scale_spread(factor.value, given.lowering); is_set(spread))
      return contracted({spread, factor.labels}, other, op.result);
  if (Var gemm = as_gemm(given.y, {}); is_set(gemm)) return gemm;
  if (summed.empty()) {
    const Var left = grouped_as(a, one_by_one(op.result, a));
    return left * grouped_as(b, one_by_one(op.result, b));
  }
  // MatMul broadcasts a lone matrix, so the rows of a layer's input keep their axes.
  const std::vector<Labels> row_axes = batch.empty() && !rows.empty() ? one_by_one(rows, a) : std::vector<Labels>{rows};
  const Var left = grouped_as(a, joined(joined(one_by_one(batch, a), row_axes), {summed}));
  const Var right = grouped_as(b, joined(one_by_one(batch, b), {summed, columns}));
  const Type type{left.dtype(), with_item(left.shape(), left.rank() - 1, right.dim(-1))};
  return ungrouped(onnx_op("MatMul", {left, right}, type), joined(joined(batch, rows), columns), {given.y, op.result});
}

Var lower(const MatMul&, const Given& given) {
  Var total;
  for (std::size_t pair = 0; pair < given.x.size(); pair += 2)
    total = sum_of(total, emit(MatMul::as_contraction(given.y.rank()), part_of(given.x, pair, 2)));
  return total;
}

Var lower(const GroupedMatMul& op, const Given& given) {
  const Vars& x = given.x;
  if (!op.scatters) return matmul(x[0], emit(Gather{}, {x[1], x[2]}));
  return emit(Scatter{true}, {zeros_of(type_of(given.y)), matmul(matrix_transpose(x[0]), x[1]), x[2]});
}

}  // namespace tenon::onnx::exporting
