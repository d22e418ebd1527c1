// The rewrite engine. It, and not each rule, sees to commutativity, source locations, types, cycles and observers.
#pragma once

#include <functional>
#include <set>

#include "core/function_ref.hpp"
#include "graph/node.hpp"

namespace tenon {

enum class Accuracy {
  exact,
  rounding,     // Reassociates.
  stabilising,  // Finite, or more accurate, where the original was not.
};

// How a rule looks into an operand. It gives the value whose op and operands the rule may read, or an empty Var if
// the rule must take the operand as it is. Derivatives use this to keep a `wrt` out of every match.
using Lens = FunctionRef<Var(const Var&)>;

struct Rewrite {
  std::string name;
  Accuracy accuracy;
  std::string_view root;  // The op that it applies to; empty for any.
  // The replacement, or an empty Var.
  std::function<Var(const Var& value, Lens lens)> apply;
  std::string summary = {};
};
using Rewrites = std::vector<Rewrite>;

// What a rule's `root` is compared with. A user's primitive may have the name of a built-in op, so it has none.
inline std::string_view root_name(const Var& value) { return op_of(value).traits().is_users ? "" : value.op_name(); }

// A rule that is not tried on single values, but is part of the engine or of a pass over whole graphs.
inline Rewrite described(std::string name, Accuracy accuracy, std::string summary) {
  return {std::move(name), accuracy, "", {}, std::move(summary)};
}

// While one lives, it is told why the rules on its thread decline. The open Site says where.
// It only listens: no rule may decide anything by whether one is open.
class Hearing {
 public:
  using Listener = std::function<void(std::string_view rule, std::string_view reason)>;
  explicit Hearing(Listener listener);
  Hearing(const Hearing&) = delete;
  Hearing& operator=(const Hearing&) = delete;
  ~Hearing();

  // Whether a reason is worth the time that it takes to word.
  static bool is_open();

 private:
  friend void decline_for(std::string_view rule, std::string_view reason);
  Listener listener_;
  const Hearing* outer_;
};
// For the rules of passes that see a whole graph.
void decline_for(std::string_view rule, std::string_view reason);
// An empty Var, for a Rewrite to return.
Var declined(std::string_view reason);

// A rule between expressions of wildcards, which are inputs. <tenon/patterns.hpp> says what they match.
Rewrite pattern(std::string name, Accuracy accuracy, const Var& from, const Var& to);

struct RewriteEvent {
  std::string_view pass, rule;
  const Var &before, &after;
  std::string_view reason;  // Where a choice was made.
};

// What the passes share. They know nothing of printing: the observer does.
struct RewriteContext {
  // Returns whether the rewrite may take place.
  using Observer = std::function<bool(const RewriteEvent&)>;
  using Timer = std::function<double(const Body&)>;

  const std::set<std::string, std::less<>>& disabled;
  const Transforms& transforms;
  std::string_view pass;
  Observer observer;
  Timer stopwatch;  // Empty unless plans are to be measured.
  // What is left of the memory that the passes may add to the plan to save time. Null for no bound.
  double* spare_bytes = nullptr;

  bool allows(std::string_view name) const { return !disabled.contains(name); }
  // Every rewrite asks this last, and changes nothing if the answer is no.
  bool accepts(std::string_view rule, const Var& before, const Var& after, std::string_view reason = {}) const {
    return !observer || observer({pass, rule, before, after, reason});
  }
  RewriteContext unobserved() const { return {disabled, transforms, pass, {}, stopwatch, spare_bytes}; }
  // For memory that is soon let go.
  bool may_hold(double bytes) const { return spare_bytes == nullptr || bytes <= *spare_bytes; }
  // For memory that stays in use. False, and nothing is taken, if so much is not left.
  bool takes(double bytes) const {
    if (!may_hold(bytes)) return false;
    if (spare_bytes != nullptr) *spare_bytes -= bytes;
    return true;
  }
};

// Applies the rules, operands first and earlier rules first, until none matches. Equal nodes are merged on the way,
// under the name "merge". Bodies are left as they are.
Vars rewrite(const Vars& outputs, const std::vector<const Rewrite*>& rules, const RewriteContext& context);
// Describes "merge".
const Rewrites& merging_rules();

}  // namespace tenon
