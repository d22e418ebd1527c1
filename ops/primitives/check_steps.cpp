#include "ops/primitives/check_steps.hpp"

#include "core/array.hpp"
#include "ops/unrolling.hpp"

namespace tenon {

void CheckSteps::refuse(Sizes sizes) const {
  const std::int64_t bound = extent_at(max_steps, sizes);
  if (for_memory)
    fail<LimitError>("the loop goes on after {} steps, and the memory limit leaves its derivative no room for more",
                     bound);
  fail<LimitError>("the loop must finish, but its condition still holds at the bound, max_steps = {}", bound);
}

Type CheckSteps::infer(const Vars& x) {
  require_type(x[1], {i64, x[0].shape()}, "the count of steps");
  return type_of(x[0]);
}

void CheckSteps::check(const Form& form) const {
  form.operands(2);
  form.require(form.x[0].dtype() == boolean && !is_negated(max_steps), "a boolean condition, a count and a bound");
}

void CheckSteps::reference(const Tensors& x, const Tensor& y) const {
  const std::int64_t bound = extent_of(max_steps);
  for_each_index(y.shape(), [&](const Extents& index) {
    if (element<bool>(x[0], index) && element<std::int64_t>(x[1], index) >= bound) refuse();
  });
  copy_elements(y, x[0]);
}

bool CheckSteps::unroll(Unrolling& given) const {
  return given.define(3, [&](const Extents& index) {
    const Element goes_on = given.at(0, index), taken = given.at(1, index);
    const Element has_room = given.apply(Fn::less, {taken, given.integer(max_steps)});
    given.require(given.select(goes_on, has_room, given.number(1.0, boolean)), taken,
                  [check = *this](std::int64_t, Sizes sizes) { check.refuse(sizes); });
    return goes_on;
  });
}

}  // namespace tenon
