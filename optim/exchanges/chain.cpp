#include "optim/exchanges/chain.hpp"

#include "ops/distributed/buckets.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/without_rules.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/exchanges/phases.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

bool hides_a_group(const NodePtr& node) {
  return std::ranges::any_of(bodies_of(*node->op),
                             [](const Body* body) { return !communicators_in(body->results).empty(); });
}

// Brings collectives out of composites and solvers. And the loop that a derivative runs again joins the first, which it
// cannot do once each has a token of its own.
Vars uncovered(Vars outputs, const Transforms& transforms) {
  const std::set<std::string, std::less<>> none_disabled;
  const RewriteContext context{none_disabled, transforms, "exchanges", {}, {}};
  const auto hides_one_in = [&](const auto& is_such) {
    return std::ranges::any_of(topological_order(outputs),
                               [&](const NodePtr& node) { return is_such(*node->op) && hides_a_group(node); });
  };
  while (hides_one_in([](const Op& op) { return op.definition() != nullptr || only_holds_rules(op); }))
    outputs = inline_composites(outputs, context);
  if (!hides_one_in([](const Op& op) { return op.is<Loop>(); })) return outputs;
  return merge_loops(rewrite(outputs, {}, context), context);
}

Vars with_inserted(Vars values, std::size_t position, const Var& value) {
  values.insert(values.begin() + static_cast<std::ptrdiff_t>(position), value);
  return values;
}

Var taken_from(Vars& values, std::size_t position) {
  Var taken = values[position];
  values.erase(values.begin() + static_cast<std::ptrdiff_t>(position));
  return taken;
}

// Rebuilds one body a phase at a time.
class Chain {
 public:
  Chain(Var first_token, const Transforms& transforms) : token_(std::move(first_token)), transforms_(transforms) {}

  Vars outputs_and_token(const Vars& given) {
    const Vars outputs = uncovered(given, transforms_);
    for (const Phase& phase : phases_of(outputs)) phase.holder ? add_holder(*phase.holder) : add_buckets(phase.buckets);
    return joined(rebuilt(outputs), Vars{token_});
  }

 private:
  // The values need no exchange that is not on the chain yet.
  Vars rebuilt(const Vars& values) {
    for (const NodePtr& node : topological_order(values, [&](const Var& value) { return is_set(new_[value]); })) {
      Vars operands = named(node->operands);
      new_.set(*node, node->op->is<Replicated>() ? operands : remake_if_changed(node, std::move(operands)));
    }
    return named(values);
  }

  Vars named(VarSpan old_values) {
    Vars values = new_[old_values];
    for (std::size_t i = 0; i < values.size(); ++i) Access::name(values[i]) = Access::name(old_values[i]);
    return values;
  }

  Body chained(const Body& body, std::size_t parameter, std::size_t result) const {
    const Var token = placeholder(type_of(token_));
    Vars results = Chain(token, transforms_).outputs_and_token(body.results);
    const Var last = taken_from(results, body.results.size());
    return {with_inserted(body.parameters, parameter, token), with_inserted(results, result, last)};
  }

  // The token is a loop's last carry, and a branch's last operand and result.
  void add_holder(const Node& node) {
    const Vars operands = rebuilt(to_vars(node.operands));
    const Site site(node.origin);
    Vars outputs;
    if (const Loop* original = node.op->as<Loop>()) {
      Loop loop = *original;
      const auto carry = static_cast<std::size_t>(loop.carries++);
      loop.body = chained(loop.body, carry, 1 + carry);
      outputs = emit_all(loop, with_inserted(operands, 1 + carry, token_));
      token_ = taken_from(outputs, 1 + carry);
    } else {
      Branch branch = *node.op->as<Branch>();
      for (Body& body : branch.bodies) body = chained(body, operands.size(), node.types.size());
      outputs = emit_all(branch, joined(operands, Vars{token_}));
      token_ = taken_from(outputs, node.types.size());
    }
    new_.set(node, outputs);
  }

  void add_buckets(const std::vector<Phase::Bucket>& buckets) {
    std::uint64_t signature = 0;
    for (const Phase::Bucket& bucket : buckets) {
      signature = signature_of({std::ssize(bucket.members), bucket.is_needed ? bucket.level : -1}, signature);
      for (const NodePtr& member : bucket.members) signature = mix_hash(signature, collective_of(member).signature());
    }
    const auto label_of = [&](int part) {
      const NodePtr& first = at(buckets, part).members[0];
      const Collective& op = collective_of(first);
      return Bucket{op.lineage.communicator,
                    {.signature = signature,
                     .part = part,
                     .parts = static_cast<int>(buckets.size()),
                     .root = op.root,
                     .pattern = op.pattern,
                     .dtype = first->types[0].dtype}};
    };

    // Each step is its level, whether it waits, then its order among such steps, and its bucket.
    std::vector<std::tuple<int, bool, bool, std::int64_t, int>> steps;
    for (int part = 0; part < std::ssize(buckets); ++part) {
      const auto& [members, level, is_needed, depth] = at(buckets, part);
      steps.emplace_back(level, false, !is_needed, depth, part);
      steps.emplace_back(is_needed ? level : std::numeric_limits<int>::max(), true, !is_needed, depth, part);
    }
    std::ranges::sort(steps);
    for (const auto& step : steps) {
      const auto& [level, waits, is_unneeded, depth, part] = step;
      const Nodes& members = at(buckets, part).members;
      waits ? finish(members, label_of(part), &step == &steps.back()) : start(members, label_of(part));
    }
  }

  static const Collective& collective_of(const NodePtr& node) { return *node->op->as<Collective>(); }

  void start(const Nodes& members, const Bucket& bucket) {
    Vars values;
    for (const NodePtr& member : members) values.push_back(member->operands[0]);
    values = rebuilt(values);
    const Site site(members[0]->origin);
    token_ = emit(StartExchange{bucket}, joined(Vars{token_}, values), Typing::strong);
  }

  void finish(const Nodes& members, const Bucket& bucket, bool ends_phase) {
    FinishExchange op{bucket, {}, {}, ends_phase};
    for (const NodePtr& member : members) {
      op.extents = joined(std::move(op.extents), member->types[0].shape);
      op.ranks.push_back(output_of(member).rank());
    }
    const Site site(members[0]->origin);
    const Vars results = emit_all(op, {token_});
    token_ = results[0];
    for (std::size_t i = 0; i < members.size(); ++i) new_[*members[i]] = results[1 + i];
  }

  Var token_;
  const Transforms& transforms_;
  ValueMap<Var> new_;
};

}  // namespace

Communicators communicators_in(const Vars& outputs) {
  Communicators found;
  if (!Communicator::has_ever_existed()) return found;
  for (const NodePtr& node : topological_order(outputs)) {
    if (const auto* collective = node->op->as<Collective>()) found.insert(collective->lineage.communicator);
    if (const auto* marker = node->op->as<Replicated>()) found.insert(marker->lineage.communicator);
    for (const Body* body : bodies_of(*node->op)) found.merge(communicators_in(body->results));
  }
  return found;
}

Vars with_chained_exchanges(const Vars& outputs, const Transforms& transforms) {
  return Chain(zeros_of({i64, {}}), transforms).outputs_and_token(outputs);
}

}  // namespace tenon
