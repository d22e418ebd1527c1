#include "graph/form.hpp"

#include "graph/node.hpp"

namespace tenon {

void require_well_formed(const Op& op, const Vars& operands) { op.check(Form(op, operands)); }

void Form::require(bool holds, std::string_view what) const {
  if (!holds) fail<GraphError>("{} needs {}", op_.name(), what);
}

void Form::operands(std::size_t count) const {
  require(x.size() == count, fmt::format("{} operands, not {}", count, x.size()));
}

void Form::at_least(std::size_t count) const { require(x.size() >= count, fmt::format("at least {} operands", count)); }

void Form::one_dtype() const {
  require(std::ranges::count(x, x[0].dtype(), &Var::dtype) == std::ssize(x), "operands of one dtype");
}

void Form::floats() const { require(is_float(x[0].dtype()), "floats"); }
void Form::has_axis(int axis) const { require(axis >= 0 && axis < x[0].rank(), "an axis that its operand has"); }

void Form::takes(const Body& body) const {
  require(types_of(body.parameters) == types_of(x), "a body that takes its operands");
}

bool are_distinct(std::vector<int> list) {
  std::ranges::sort(list);
  return std::ranges::adjacent_find(list) == list.end();
}

}  // namespace tenon
