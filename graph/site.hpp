// Where in the user's program a node comes from, and errors that say so.
#pragma once

#include <fmt/core.h>
#include <tenon/error.hpp>

#include "core/float_mode.hpp"
#include "graph/op.hpp"

namespace tenon {

struct Origin {
  const char* function = nullptr;  // What the user called.
  Location where = {nullptr, 0};
  bool derivative = false;
};
// "model.cpp:31", or nothing.
std::string source_of(const Origin& origin);

// The call that this thread is building nodes for. New nodes take its origin, and errors list its operands.
// A public function opens one first; those that it calls in turn then open theirs to no effect.
// Floating-point traps are off while one lives.
class Site {
 public:
  struct Role {
    const char* name;
    const Operand& operand;
  };

  Site(const char* function, std::initializer_list<Role> roles);
  Site(const char* function, const Operand& x) : Site(function, {{"operand", x}}) {}
  Site(const char* function, const Operand& a, const Operand& b) : Site(function, {{"left", a}, {"right", b}}) {}
  Site(const char* function, Location where, const Vars& operands = {});
  // Takes over from any open site, for work done on behalf of an existing node.
  explicit Site(const Origin& origin, VarSpan operands = {});
  // Hands back to the user, whose callback is about to run.
  static Site callback() { return Site(Origin{}); }

  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

  static Origin origin();
  static std::string describe(std::string_view fault);

 private:
  bool open(const char* function, Location where);

  TrapsOff traps_off_;
  const Site* outer_;
  Origin origin_;
  std::vector<const char*> roles_;
  Vars own_operands_;
  VarSpan operands_;
};

template <class Kind, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> fault, Args&&... args) {
  throw Kind(Site::describe(fmt::format(fault, std::forward<Args>(args)...)));
}

}  // namespace tenon
