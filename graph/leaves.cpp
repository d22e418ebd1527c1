#include "graph/leaves.hpp"

#include <algorithm>

#include "core/array.hpp"

namespace tenon {
namespace {

template <class T>
T converted(const Scalar& value) {
  const double* real = std::get_if<double>(&value);
  return real != nullptr ? convert<T>(*real) : convert<T>(extent_of(std::get<Dim>(value)));
}

template <class T>
Scalar scalar_from(T value) {
  if constexpr (std::floating_point<T>) {
    return double{value};
  } else {
    return Dim(std::int64_t{value});
  }
}

std::shared_ptr<Variable> new_variable(const Type& type, std::string name) {
  static std::atomic<std::uint64_t> variables_made = 0;
  const std::uint64_t number = variables_made++;
  auto variable = std::make_shared<Variable>();
  variable->label = std::move(name);
  variable->type = type;
  variable->seniority = {number, number};
  return variable;
}

}  // namespace

bool is_known(const Scalar& value) { return std::holds_alternative<double>(value) || std::get<Dim>(value).known(); }

void Input::reference(const Tensors&, const Tensor&) const { fail<GraphError>("the input \"{}\" has no value", label); }

void Shared::reference(const Tensors&, const Tensor& y) const {
  const VariableLock::Claim claim{variable.get(), FairMutex::Use::read};
  const VariableLock lock({&claim, 1});
  copy_elements(y, variable->value);
}

void Constant::reference(const Tensors&, const Tensor& y) const { copy_elements(y, value); }

void Full::reference(const Tensors&, const Tensor& y) const {
  with_type(dtype, [&]<class T>(T) { std::ranges::fill(y.data<T>(), converted<T>(value)); });
}

Tensor Full::element() const {
  Tensor one = allocate_tensor({}, dtype);
  reference({}, one);
  return one;
}

Var placeholder(const Type& type, std::string label) { return emit(Input{std::move(label), type.dtype, type.shape}); }

Vars placeholders_for(const Vars& values) {
  Vars made(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    if (is_set(values[i])) made[i] = placeholder(type_of(values[i]), values[i].name());
  return made;
}

Var full(const Scalar& value, const Type& type, Typing typing) {
  const auto rounded = [&]<class T>(T) { return scalar_from(converted<T>(value)); };
  if (!is_known(value)) return emit(Full{value, type.dtype, type.shape}, {}, typing);
  const OpPtr op = make_op(Full{with_type(type.dtype, rounded), type.dtype, type.shape});
  return output_of(make_node(op, {}, typing, converted<double>(value)));
}

Scalar scalar_of(const Tensor& one_element) {
  return with_type(one_element.dtype(), [&]<class T>(T) { return scalar_from(one_element.data<T>()[0]); });
}

std::optional<double> uniform_value(const Var& var) {
  const Full* uniform = made_by<Full>(var);
  if (uniform == nullptr || !is_known(uniform->value)) return std::nullopt;
  return with_type(uniform->dtype, [&]<class T>(T) { return static_cast<double>(converted<T>(uniform->value)); });
}

bool is_number(const Var& var) {
  const Full* uniform = made_by<Full>(var);
  return uniform != nullptr && is_known(uniform->value);
}

Var make_shared_variable(const Tensor& initial, std::string name, bool generator) {
  auto variable = new_variable({initial.dtype(), initial.shape()}, std::move(name));
  variable->value = initial.clone();
  variable->generator = generator;
  variable->expected = non_finite_in(variable->value);
  return emit(Shared{std::move(variable)});
}

Var make_waiting_variable(const Type& type, std::string name, std::function<Tensor()> first_value) {
  auto variable = new_variable(type, std::move(name));
  variable->first_value = std::move(first_value);
  variable->is_waiting = true;
  return emit(Shared{std::move(variable)});
}

Variable& variable_of(const Var& var) {
  const Shared* leaf = made_by<Shared>(var);
  if (leaf == nullptr) fail<GraphError>("{} is not a shared variable", describe(var));
  return *leaf->variable;
}

Var input(std::string name, DType dtype, Shape shape, Location where) {
  const Site site("input", where);
  return placeholder({dtype, std::move(shape)}, std::move(name));
}

Var shared(const Tensor& initial, std::string name, Location where) {
  const Site site("shared", where);
  return make_shared_variable(initial, std::move(name), false);
}

Var constant(const Tensor& value, Location where) {
  const Site site("constant", where);
  return emit(Constant{copy_on(Device::cpu(), value)});
}

}  // namespace tenon
