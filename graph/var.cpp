// The public handles on nodes.
#include <ostream>

#include "core/never_destroyed.hpp"
#include "graph/leaves.hpp"

namespace tenon {
namespace {

void require_shared(const Var& var, std::string_view caller) {
  if (made_by<Shared>(var) == nullptr)
    throw GraphError(fmt::format("{}: {} is not a shared variable", caller, describe(var)));
}

Var literal(const Scalar& value, DType dtype, Location where) {
  const Site site("number", where);
  return full(value, {dtype, {}}, Typing::weak);
}

}  // namespace

DType Var::dtype() const { return type_of(*this).dtype; }
const Shape& Var::shape() const { return type_of(*this).shape; }
int Var::rank() const { return static_cast<int>(shape().size()); }
std::string_view Var::op_name() const { return op_of(*this).name(); }
Vars Var::operands() const { return to_vars(operands_of(*this)); }

Dim Var::dim(int axis) const {
  if (axis < -rank() || axis >= rank())
    fail<ShapeError>("{} has no axis {}: its rank is {}", describe(*this), axis, rank());
  return shape()[checked_axis(axis, shape().size())];
}

const std::string& Var::name() const {
  static const NeverDestroyed<std::string> unnamed;
  if (name_) return *name_;
  if (const auto* leaf = made_by<Input>(*this)) return leaf->label;
  if (const auto* leaf = made_by<Shared>(*this)) return leaf->variable->label;
  return unnamed;
}

Var Var::named(std::string name) const {
  Var renamed = output_of(node_of(*this), index_);
  renamed.name_ = std::make_shared<const std::string>(std::move(name));
  return renamed;
}

Tensor Var::value() const {
  require_shared(*this, "value");
  return snapshot_of({*this})[0];
}

void Var::set_value(const Tensor& value) const {
  require_shared(*this, "set_value");
  const Type given{value.dtype(), value.shape()};
  if (given != type_of(*this)) {
    const std::string fault =
        fmt::format("set_value: {} is {}, but the value is {}", describe(*this), str(type_of(*this)), str(given));
    if (given.dtype != dtype()) throw TypeError(fault);
    throw ShapeError(fault);
  }
  set_together({*this}, {value});
}

std::ostream& operator<<(std::ostream& out, const Var& var) {
  return out << (var.name().empty() ? var.op_name() : var.name()) << ": " << str(type_of(var));
}

Operand::Operand(const Dim& extent, Location where) : var_(literal(extent, i64, where)), where_(where) {}
void Operand::hold(double number) { var_ = literal(number, f64, where_); }
void Operand::hold(std::int64_t number, DType dtype) { var_ = literal(Dim(number), dtype, where_); }

}  // namespace tenon
