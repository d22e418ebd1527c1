#include "graph/site.hpp"

#include <algorithm>

#include "graph/node.hpp"

namespace tenon {
namespace {

thread_local const Site* current = nullptr;
constexpr std::size_t most_operands_listed = 12;

}  // namespace

std::string source_of(const Origin& origin) {
  return origin.where.file != nullptr ? fmt::format("{}:{}", origin.where.file, origin.where.line) : "";
}

bool Site::open(const char* function, Location where) {
  if (outer_ != nullptr && outer_->origin_.function != nullptr) return false;
  origin_ = {function, where};
  return true;
}

Site::Site(const char* function, std::initializer_list<Role> roles) : outer_(current) {
  if (!open(function, roles.begin()->operand.where())) return;
  for (const Role& role : roles) {
    roles_.push_back(role.name);
    own_operands_.push_back(*role.operand);
  }
  operands_ = own_operands_;
  current = this;
}

Site::Site(const char* function, Location where, const Vars& operands) : outer_(current) {
  if (!open(function, where)) return;
  operands_ = own_operands_ = operands;
  current = this;
}

Site::Site(const Origin& origin, VarSpan operands) : outer_(current), origin_(origin), operands_(operands) {
  current = this;
}

Site::~Site() { current = outer_; }

Origin Site::origin() { return current != nullptr ? current->origin_ : Origin{}; }

std::string Site::describe(std::string_view fault) {
  const Origin from = origin();
  if (from.function == nullptr) return std::string(fault);
  const VarSpan operands = current->operands_;
  const std::size_t listed = std::min(operands.size(), most_operands_listed);
  std::vector<std::string> roles, names;
  std::size_t role_width = 0, name_width = 0;
  for (std::size_t i = 0; i < listed; ++i) {
    roles.push_back(current->roles_.empty() ? fmt::format("operand {}", i) : current->roles_[i]);
    names.push_back(is_set(operands[i]) ? operands[i].name() : "");
    role_width = std::max(role_width, roles[i].size() + 2);
    if (!names[i].empty()) name_width = std::max(name_width, names[i].size() + 2);
  }
  std::string text = fmt::format("{}{}: {}", from.derivative ? "derivative of " : "", from.function, fault);
  for (std::size_t i = 0; i < listed; ++i) {
    roles[i].resize(role_width, ' ');
    names[i].resize(name_width, ' ');
    text += "\n  " + roles[i] + names[i] + (is_set(operands[i]) ? str(type_of(operands[i])) : "(empty)");
  }
  if (from.where.file != nullptr) text += "\n  at " + source_of(from);
  return text;
}

}  // namespace tenon
