// Contractions, as Gemm and MatMul.
#include "ops/products.hpp"

#include "formats/onnx/export/rules.hpp"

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

}  // namespace

Var as_gemm(const Var& product, const Var& bias) {
  const Factors factors(product);
  if (!factors.are_matrices() || !is_float(product.dtype())) return {};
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
