#include "formats/onnx/import/resolved_names.hpp"

#include <ranges>

#include "graph/leaves.hpp"

namespace tenon::onnx {

bool ResolvedNames::add(const NameResolved& found) {
  const Dim meaning = applied_to(found.meaning);
  if (names_in(meaning).contains(found.name) || !meanings_.emplace(found.name, meaning).second) return false;
  newest_last_.push_back(found.name);
  return true;
}

void ResolvedNames::shorten_chains() {
  for (const std::string& name : std::views::reverse(newest_last_)) meanings_.at(name) = applied_to(meanings_.at(name));
}

Dim ResolvedNames::applied_to(Dim dim) const {
  const auto is_resolved = [&](const std::string& name) { return meanings_.contains(name); };
  while (!empty() && std::ranges::any_of(names_in(dim), is_resolved)) dim = with_meanings(dim, meanings_);
  return dim;
}

Shape ResolvedNames::applied_to(Shape shape) const {
  for (Dim& extent : shape) extent = applied_to(extent);
  return shape;
}

Value ResolvedNames::stand_in_for(const Value& value) const {
  const auto* tensor = std::get_if<Var>(&value);
  if (tensor == nullptr || empty()) return value;
  const Shape shape = applied_to(tensor->shape());
  return shape == tensor->shape() ? *tensor : placeholder({tensor->dtype(), shape});
}

}  // namespace tenon::onnx
