#include "formats/onnx/import/agreement.hpp"

#include <numeric>

namespace tenon::onnx {
namespace {

// With a number for the name, which a divisor may not allow.
std::optional<Dim> value_at(const Dim& dim, const std::string& name, std::int64_t number) {
  try {
    return substitute(dim, {{name, number}});
  } catch (const ShapeError&) {
    return std::nullopt;
  }
}

// Looks for a name such that `excess` is factor * (name - meaning). A meaning of 0 would leave the model useless.
// An intricate one, which clamps or divides, is the last resort.
void solve_for_a_name(const Dim& excess, const std::set<std::string>& names, bool may_be_intricate) {
  for (const std::string& name : names) {
    const std::optional<Dim> at_zero = value_at(excess, name, 0), at_one = value_at(excess, name, 1);
    if (!at_zero || !at_one) continue;
    const Dim &rest = *at_zero, factor = *at_one - rest;
    if (factor == 0 || factor * Dim(name) + rest != excess) continue;
    const Dim meaning = floor_quotient(0 - rest, factor);
    const bool is_solution = meaning * factor + rest == 0 && meaning != 0 && is_nonnegative(meaning);
    if (is_solution && (may_be_intricate || is_polynomial(meaning))) throw NameResolved(name, meaning);
  }
}

}  // namespace

void equate(const Dim& a, const Dim& b) {
  if (a == b) return;
  // Extents that clamp or divide are checked for each call, provided that they are made of the same names.
  const std::set<std::string> of_a = names_in(a), of_b = names_in(b);
  const bool share_names = std::ranges::includes(of_a, of_b) || std::ranges::includes(of_b, of_a);
  if (share_names && !(is_polynomial(a) && is_polynomial(b))) return;
  for (const bool may_be_intricate : {false, true}) {
    solve_for_a_name(a - b, of_b, may_be_intricate);
    solve_for_a_name(a - b, of_a, may_be_intricate);
  }
}

Var agreeing(const Var& x, int axis, const Dim& extent) {
  equate(extent, x.dim(axis));
  if (is_polynomial(extent) && is_polynomial(x.dim(axis))) return x;
  return reshaped(x, with_item(x.shape(), axis_of(axis, x), extent));
}

Var agreeing(Var x, const Shape& shape) {
  for (int axis = 0; axis < x.rank() && x.shape().size() == shape.size(); ++axis)
    x = agreeing(x, axis, at(shape, axis));
  return x;
}

void prepare_broadcast(const Shape& a, const Shape& b) {
  for (auto left = a.rbegin(), right = b.rbegin(); left != a.rend() && right != b.rend(); ++left, ++right)
    if (*left != 1 && *right != 1) equate(*left, *right);
}

Var concatenated(Vars parts, int axis) {
  if (parts.empty()) fail<ShapeError>("there is nothing to join");
  axis = axis_of(axis, parts[0]);
  for (Var& part : parts)
    if (part.rank() == parts[0].rank()) part = agreeing(part, with_item(parts[0].shape(), axis, part.dim(axis)));
  return concatenate(parts, axis);
}

Vars split_into(const Var& x, int axis, const Shape& lengths) {
  const Dim total = std::accumulate(lengths.begin(), lengths.end(), Dim(0));
  const Var whole = agreeing(x, axis, total);
  if (whole.dim(axis) != total) fail<ShapeError>("the parts {} do not add up to {}", str(lengths), str(x.dim(axis)));
  Vars parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(narrowed(whole, axis, start, length));
    start = start + length;
  }
  return parts;
}

Var multiplied(const Var& a, const Var& b) {
  if (a.rank() == 0 || b.rank() == 0) return matmul(a, b);
  const auto batch_of = [](const Var& x) { return picked(x.shape(), axis_range(0, x.rank() - 2)); };
  prepare_broadcast(batch_of(a), batch_of(b));
  return matmul(a, agreeing(b, std::max(b.rank() - 2, 0), a.dim(-1)));
}

}  // namespace tenon::onnx
