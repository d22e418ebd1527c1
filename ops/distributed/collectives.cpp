#include "ops/distributed/collectives.hpp"

#include "core/array.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon {
namespace {

using distributed::Group;
using distributed::Pattern;

Lineage new_lineage(const Group& group) {
  const auto& communicator = distributed::GroupAccess::communicator(group);
  return {communicator, communicator->next_number()};
}

Var collective(Pattern pattern, const Var& x, const Group& group, int root = 0) {
  return group.size() == 1 ? x : emit(Collective{pattern, new_lineage(group), root}, {hardened(x)});
}

}  // namespace

void require_rank(int root, const Group& group) {
  if (root < 0 || root >= group.size())
    fail<IndexError>("the root is {}, but the ranks go from 0 to {}", root, group.size() - 1);
}

std::uint64_t signature_of(const Extents& numbers, std::uint64_t seed) {
  for (const std::int64_t number : numbers) seed = mix_hash(seed + 1, static_cast<std::size_t>(number));
  return seed;
}

Fields Collective::fields() {
  Fields all{{"number", &lineage.number}, {"transposes", &lineage.transposes}};
  if (pattern == Pattern::broadcast || pattern == Pattern::sum_to_root) all.push_back({"root", &root});
  return all;
}

std::uint64_t Collective::signature() const {
  return signature_of({static_cast<int>(pattern), lineage.number, lineage.transposes, root});
}

void Collective::reference(const Tensors& x, const Tensor& y) const {
  lineage.communicator->exchange({.signature = signature_of(y.shape(), signature()), .root = root, .pattern = pattern},
                                 as_dense(x[0]), y);
}

Var Collective::jvp(const Jvp& given) const {
  if (pattern != Pattern::max && pattern != Pattern::min) return emit(*this, given.dx);
  // Ties share equally.
  const Collective sum{Pattern::sum, lineage};
  const Var chosen = gate(given.x[0] == given.y[0]);
  const Var ties = emit(sum, {as_dtype(chosen, given.y[0].dtype())});
  return emit(sum, {where(chosen, given.dx[0], 0)}) / ties;
}

Var Collective::transpose(const Transposing& given) const {
  if (pattern == Pattern::max || pattern == Pattern::min) fail_not_linear(name());
  if (is_total) return emit(Replicated{lineage.transposed()}, given.cotangents);
  const Pattern reverse = pattern == Pattern::sum         ? Pattern::sum
                          : pattern == Pattern::broadcast ? Pattern::sum_to_root
                                                          : Pattern::broadcast;
  return emit(Collective{reverse, lineage.transposed(), root}, given.cotangents);
}

void Replicated::reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }

Var Replicated::transpose(const Transposing& given) const {
  return emit(Collective{Pattern::sum, lineage.transposed(), 0, true}, given.cotangents);
}

Var total_over(const Var& share, const Group& group) {
  return group.size() == 1 ? share : emit(Collective{Pattern::sum, new_lineage(group), 0, true}, {hardened(share)});
}

Var replicated_on(const Var& value, const Group& group) {
  return group.size() == 1 ? value : emit(Replicated{new_lineage(group)}, {value});
}

Var distributed::all_reduce(Operand x, const Group& group, Reduction reduction) {
  const Site site("all_reduce", x);
  switch (reduction) {
    case Reduction::sum: return collective(Pattern::sum, is_float(x->dtype()) ? *x : as_dtype(*x, i64), group);
    case Reduction::mean:
      return group.size() == 1 ? as_float(*x) : collective(Pattern::sum, as_float(*x), group) / group.size();
    case Reduction::max: return collective(Pattern::max, *x, group);
    case Reduction::min: break;
  }
  return collective(Pattern::min, *x, group);
}

Var distributed::broadcast(Operand x, const Group& group, int root) {
  const Site site("broadcast", x);
  require_rank(root, group);
  return collective(Pattern::broadcast, *x, group, root);
}

}  // namespace tenon
