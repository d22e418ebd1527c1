#include "ops/unrolling.hpp"

#include <numeric>

#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"

namespace tenon {

Fn function_for(Combine combine) {
  switch (combine) {
    case Combine::sum: return Fn::add;
    case Combine::prod: return Fn::multiply;
    case Combine::max: return Fn::maximum;
    case Combine::min: return Fn::minimum;
    case Combine::logaddexp: break;
  }
  return Fn::logaddexp;
}

std::int64_t offset_of(const Extents& index, const Extents& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
}

ElementList Unrolling::line(std::size_t operand, const Extents& index, const std::vector<int>& axes) {
  ElementList elements;
  Extents place = index;
  for_each_index(picked(shape(operand), axes), [&](const Extents& along) {
    for (std::size_t i = 0; i < axes.size(); ++i) tenon::at(place, axes[i]) = along[i];
    elements.push_back(at(operand, place));
  });
  return elements;
}

Element Unrolling::clamped(Element position, const Dim& extent) {
  return apply(Fn::maximum, {apply(Fn::minimum, {position, integer(extent - 1)}), integer(0)});
}

// As a boolean, minus infinity would be true. A byte takes it to 0.
Element Unrolling::identity(Combine combine, DType dtype) {
  return cast(number(identity_of(combine), dtype == boolean ? u8 : dtype), dtype);
}

Element Unrolling::combined(Combine combine, ElementList terms, DType dtype) {
  // A float sum starts from +0, as the other kernels' do, so it is never -0.
  if (terms.empty() || (combine == Combine::sum && is_float(dtype)))
    terms.insert(terms.begin(), identity(combine, dtype));
  while (terms.size() > 1) {
    ElementList pairs;
    for (std::size_t i = 0; i < terms.size(); i += 2)
      pairs.push_back(i + 1 < terms.size() ? apply(function_for(combine), {terms[i], terms[i + 1]}) : terms[i]);
    terms = std::move(pairs);
  }
  return terms[0];
}

bool Unrolling::define(std::int64_t work, FunctionRef<Element(const Extents&)> element) {
  const Extents extents = result_shape();
  if (!affords(work) || !affords(count_of(extents)) || !affords(work * count_of(extents))) return false;
  ElementList elements;
  for_each_index(extents, [&](const Extents& index) { elements.push_back(element(index)); });
  set_result(std::move(elements));
  return true;
}

bool Unrolling::define_lines(int axis, std::int64_t work,
                             FunctionRef<ElementList(ElementList, const Extents&)> compute) {
  const Extents extents = result_shape(), strides = dense_strides(extents);
  if (!affords(count_of(extents) + work * count_of(shape(0)))) return false;
  ElementList elements(static_cast<std::size_t>(count_of(extents)));
  if (!elements.empty())
    for_each_index(with_item(extents, axis, 1), [&](const Extents& start) {
      std::int64_t position = offset_of(start, strides);
      for (const Element element : compute(line(0, start, {axis}), start))
        elements[static_cast<std::size_t>(std::exchange(position, position + tenon::at(strides, axis)))] = element;
    });
  set_result(std::move(elements));
  return true;
}

}  // namespace tenon
