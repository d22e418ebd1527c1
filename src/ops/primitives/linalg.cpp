// Types and derivatives. The reference code is in linalg_reference.cpp.
#include "ops/primitives/linalg.hpp"

#include <cmath>

namespace tenon {
namespace {

std::string which(std::int64_t matrix, std::int64_t count) {
  return count == 1 ? "the matrix" : fmt::format("matrix {} of {}", matrix, count);
}

Var identity_like(const Var& square) { return eye(square.dim(-1), boolean); }

}  // namespace

bool Solve::is_lost(double pivot, double cancelled, std::int64_t size) {
  return std::isfinite(cancelled) &&
         std::abs(pivot) <= static_cast<double>(size) * std::numeric_limits<double>::epsilon() * cancelled;
}

void Solve::refuse(std::int64_t matrix, std::int64_t count) {
  fail<NumericError>("{} is singular", which(matrix, count));
}

Var Solve::jvp(const Jvp& given) const {
  Var through_a;
  if (const Var& da = given.dx[0]; is_set(da))
    through_a = -matmul(part == Part::whole ? da : part == Part::lower ? tril(da) : triu(da), given.y[0]);
  return emit(*this, {given.x[0], sum_of(through_a, given.dx[1])});
}

Vars Solve::transpose(const Transposing& given) const {
  if (given.linear[0]) fail_not_linear(name());
  const Part mirrored = part == Part::whole ? part : part == Part::lower ? Part::upper : Part::lower;
  return {Var(), emit(Solve{mirrored}, {matrix_transpose(given.x[0]), given.cotangents[0]})};
}

Var Solve::batch(const Batching& given) const {
  if (given.batched[0]) return emit(*this, all_with_lanes(given));
  // One matrix for all lanes is factorised once: they become more columns.
  const int last = given.x[1].rank() - 1;
  const Var b = moved_axis(given.x[1], 0, last);
  const Shape wide = joined(part_of(b.shape(), 0, b.shape().size() - 2), {b.dim(-2) * given.lanes});
  return moved_axis(reshaped(emit(*this, {given.x[0], reshaped(b, wide)}), b.shape()), last, 0);
}

void Cholesky::refuse(std::int64_t matrix, std::int64_t count) {
  fail<NumericError>("{} is not positive definite", which(matrix, count));
}

// dL = L F(L^-1 dA L^-T), where F keeps the lower triangle and halves the diagonal.
Var Cholesky::jvp(const Jvp& given) {
  const Var& factor = given.y[0];
  const Solve divide{Solve::Part::lower};
  const Var inner = emit(divide, {factor, matrix_transpose(emit(divide, {factor, given.dx[0]}))});
  return matmul(factor, where(identity_like(inner), inner * 0.5, tril(inner)));
}

Var LogAbsDet::jvp(const Jvp& given) {
  const Var& a = given.x[0];
  const Var inverse = emit(Solve{Solve::Part::whole}, {a, conformed(identity_like(a), type_of(a))});
  return sum(matrix_transpose(inverse) * given.dx[0], {-2, -1});
}

Types Eigh::infer(const Vars& x) {
  return {{x[0].dtype(), part_of(x[0].shape(), 0, x[0].shape().size() - 1)}, type_of(x[0])};
}

Vars Eigh::jvp(const Jvp& given) {
  const Var &values = given.y[0], &vectors = given.y[1];
  const Var moved = matmul(given.dx[0], vectors);
  const Var gaps = expand_dims(values, -2) - expand_dims(values, -1);
  const Var rotation = matmul(matrix_transpose(vectors), moved) * where(gaps == 0, 0, 1 / gaps);
  return {sum(vectors * moved, -2), matmul(vectors, rotation)};
}

}  // namespace tenon
