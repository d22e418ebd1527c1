#include "graph/rewrite.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/never_destroyed.hpp"
#include "graph/leaves.hpp"
#include "graph/value_map.hpp"

namespace tenon {
namespace {

// How many firings may wait on one another before the rules are taken to cycle.
constexpr std::size_t most_nested_firings = 2000;

thread_local const Hearing* current_hearing = nullptr;

struct AreEqual {
  bool operator()(const NodePtr& a, const NodePtr& b) const {
    const VarSpan x = a->operands, y = b->operands;
    const auto are_swapped = [&] { return a->op->traits().commutative && x[0].is(y[1]) && x[1].is(y[0]); };
    return a->op->equals(*b->op) && (same_values(x, y) || are_swapped());
  }
};

struct HashOfNode {
  std::size_t operator()(const NodePtr& node) const {
    const bool commutes = node->op->traits().commutative;
    std::size_t operands = 0;
    for (const Var& operand : node->operands)
      operands = commutes ? operands + mix_hash(1, id_of(operand)) : mix_hash(operands, id_of(operand));
    return mix_hash(node->op->hash(), operands);
  }
};

// The first node seen with each op and operands. Most are kept by their newest operand, which is still in cache where a
// large hash table would not be.
class Interner {
 public:
  NodePtr intern(const NodePtr& node) {
    if (node->op->is<Input>()) return node;
    if (!node->operands.empty())
      for (NodePtr& user : first_users_[*std::ranges::max_element(node->operands, {}, id_of)]) {
        if (!user) user = node;
        if (user == node || AreEqual()(user, node)) return user;
      }
    return *others_.insert(node).first;
  }

 private:
  ValueMap<std::array<NodePtr, 3>> first_users_;
  std::unordered_set<NodePtr, HashOfNode, AreEqual> others_;
};

class Rewriter {
 public:
  Rewriter(const std::vector<const Rewrite*>& rules, const RewriteContext& context)
      : context_(context), merges_(context.allows("merge")) {
    std::ranges::copy_if(rules, std::back_inserter(rules_),
                         [&](const Rewrite* rule) { return context.allows(rule->name); });
  }

  Var finished(const Var& value) {
    for (descend(value); !path_.empty();) advance();
    return lookup(value);
  }

 private:
  // A node waits first for its operands, then for whatever replaces it.
  struct Visit {
    NodePtr node;
    std::size_t next = 0;
    NodePtr rebuilt = {};
    Vars replacement = {};
  };

  Var lookup(const Var& value) {
    Var found = final_[value];
    if (Access::name(value)) Access::name(found) = Access::name(value);
    return found;
  }

  void descend(const Var& value) {
    if (!is_set(final_[value])) path_.push_back({node_of(value)});
  }

  void advance() {
    Visit& visit = path_.back();
    const VarSpan awaited = visit.rebuilt ? visit.replacement : visit.node->operands;
    if (visit.next < awaited.size()) return descend(awaited[visit.next++]);
    Vars ready(awaited.size());
    std::ranges::transform(awaited, ready.begin(), [&](const Var& value) { return lookup(value); });
    if (visit.rebuilt) {
      waiting_rules_.pop_back();
      return finish(ready);
    }

    const NodePtr fresh = same_values(ready, awaited) ? visit.node : remake_node(*visit.node, std::move(ready));
    visit.rebuilt = merges_ ? interner_.intern(fresh) : fresh;
    if (visit.rebuilt != fresh && !context_.accepts("merge", output_of(fresh), output_of(visit.rebuilt)))
      visit.rebuilt = fresh;
    visit.replacement = outputs_of(visit.rebuilt);
    if (is_set(final_[*visit.rebuilt])) return finish(final_[visit.replacement]);
    visit.next = 0;
    if (std::ranges::none_of(visit.replacement, [&](Var& output) { return fire(output); })) finish(visit.replacement);
  }

  void finish(const Vars& outputs) {
    final_.set(*path_.back().node, outputs);
    final_.set(*path_.back().rebuilt, outputs);
    path_.pop_back();
  }

  // Replaces `value` by what the first matching rule makes of it.
  bool fire(Var& value) {
    const NodePtr node = node_of(value);
    const Site site(node->origin, node->operands);
    for (const Rewrite* rule : rules_for(root_name(value))) {
      const Var replacement = rule->apply(value, [](const Var& operand) { return operand; });
      if (!is_set(replacement) || replacement.is(value)) continue;
      if (type_of(replacement) != type_of(value))
        fail<GraphError>("the rule \"{}\" changed {} into {}", rule->name, str(type_of(value)),
                         str(type_of(replacement)));
      if (!context_.accepts(rule->name, value, replacement)) continue;
      waiting_rules_.push_back(rule);
      if (waiting_rules_.size() > most_nested_firings) fail_cycle();
      // The node's other outputs stay as they are.
      if (node->types.size() > 1) final_.set(*node, outputs_of(node));
      value = replacement;
      return true;
    }
    return false;
  }

  [[noreturn]] void fail_cycle() const {
    std::set<std::string> names;
    for (std::size_t i = waiting_rules_.size() / 2; i < waiting_rules_.size(); ++i)
      names.insert(waiting_rules_[i]->name);
    std::string list;
    for (const std::string& name : names) list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", name);
    fail<GraphError>("rewriting does not end: {} keeps matching what the rules make", list);
  }

  const std::vector<const Rewrite*>& rules_for(std::string_view op_name) {
    const auto [entry, is_new] = by_root_.try_emplace(std::string(op_name));
    if (is_new)
      std::ranges::copy_if(rules_, std::back_inserter(entry->second),
                           [&](const Rewrite* rule) { return rule->root.empty() || rule->root == op_name; });
    return entry->second;
  }

  const RewriteContext& context_;
  bool merges_;
  std::vector<const Rewrite*> rules_, waiting_rules_;
  std::unordered_map<std::string, std::vector<const Rewrite*>> by_root_;
  Interner interner_;
  ValueMap<Var> final_;
  std::vector<Visit> path_;
};

}  // namespace

Hearing::Hearing(Listener listener) : listener_(std::move(listener)), outer_(std::exchange(current_hearing, this)) {}
Hearing::~Hearing() { current_hearing = outer_; }
bool Hearing::is_open() { return current_hearing != nullptr; }

void decline_for(std::string_view rule, std::string_view reason) {
  if (current_hearing != nullptr) current_hearing->listener_(rule, reason);
}

Var declined(std::string_view reason) {
  decline_for({}, reason);
  return {};
}

const Rewrites& merging_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("merge", Accuracy::exact, "two nodes with the same op, attributes and operands become one")};
  return rules;
}

Vars rewrite(const Vars& outputs, const std::vector<const Rewrite*>& rules, const RewriteContext& context) {
  Rewriter rewriter(rules, context);
  Vars rewritten;
  for (const Var& output : outputs) rewritten.push_back(rewriter.finished(output));
  return rewritten;
}

}  // namespace tenon
