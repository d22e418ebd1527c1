// The primitives by which ranks combine their values, as a program writes them. `compile` turns them into those of
// buckets.hpp.
#pragma once

#include "ops/build.hpp"
#include "ops/distributed/communicator.hpp"

namespace tenon {

// With a group of one, both of these are the value itself.

// The sum over the ranks, taken as one value that all of them hold. Its transpose is `replicated_on`.
Var total_over(const Var& share, const distributed::Group& group);
// Marks where a value that all ranks hold alike enters each rank's own work. It costs nothing, and its transpose is
// `total_over`.
Var replicated_on(const Var& value, const distributed::Group& group);

// What makes an op the same op on every rank. Derivatives and batched forms inherit it.
struct Lineage {
  std::shared_ptr<Communicator> communicator;
  int number = 0;  // Among those that the program has built.
  int transposes = 0;

  Lineage transposed() const { return {communicator, number, transposes + 1}; }
};

struct Collective {
  distributed::Pattern pattern;
  Lineage lineage = {};
  int root = 0;
  bool is_total = false;  // Made by `total_over`.

  std::string_view name() const { return is_total ? "total_over" : name_of(pattern); }
  static Traits traits() { return {.opaque = true, .can_fail = true}; }
  Fields fields();
  const void* identity() const { return lineage.communicator.get(); }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  // The sum of the shares' norms is 0 only where the whole's norm is, and has its kink once for each rank.
  KinkRole kink_role(const Node& node) const {
    const Node& share = *node_of(node.operands[0]);
    return is_total && share.op->kink_role(share) == KinkRole::kink ? KinkRole::moves : KinkRole::none;
  }

  // A hash of all that, the same on every rank.
  std::uint64_t signature() const;
};

struct Replicated {
  Lineage lineage = {};

  static std::string_view name() { return "replicated_on"; }
  static Traits traits() { return {.view = true}; }
  Fields fields() { return {{"number", &lineage.number}, {"transposes", &lineage.transposes}}; }
  const void* identity() const { return lineage.communicator.get(); }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  static void reference(const Tensors& x, const Tensor& y);
  static View view(const View& x, const Shape&) { return x; }
  Var jvp(const Jvp& given) const { return emit(*this, given.dx); }
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static Var mask_of_result(const Masking& given) { return given.masks[0]; }
};

// An IndexError unless the group has such a rank.
void require_rank(int root, const distributed::Group& group);
std::uint64_t signature_of(const Extents& numbers, std::uint64_t seed = 1);

}  // namespace tenon
