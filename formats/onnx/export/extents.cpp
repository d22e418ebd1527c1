#include "formats/onnx/export/extents.hpp"

#include "graph/dim_terms.hpp"
#include "graph/site.hpp"

namespace tenon::onnx::exporting {

void ExtentWriter::add_input(const std::string& name, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (!shape[axis].known()) axes_.emplace(shape[axis], Axis{name, static_cast<std::int64_t>(axis)});
}

// As a call does: one name may have to be known before another can be found.
void ExtentWriter::solve_for_names() {
  for (std::optional<std::size_t> found; std::exchange(found, solutions_.size()) != solutions_.size();)
    for (const auto& [whole, axis] : axes_) {
      std::set<std::string> unknown = names_in(whole);
      std::erase_if(unknown,
                    [&](const std::string& name) { return axes_.contains(name) || solutions_.contains(name); });
      if (unknown.size() != 1) continue;
      const std::string& name = *unknown.begin();
      const Dim rest = substitute(whole, {{name, 0}}), slope = substitute(whole, {{name, 1}}) - rest;
      if (whole == slope * Dim(name) + rest) solutions_.emplace(name, Solution{whole, slope, rest});
    }
}

std::string ExtentWriter::solved(const Dim& name) {
  if (!solutions_.contains(name)) solve_for_names();
  const auto found = solutions_.find(name);
  if (found == solutions_.end()) fail<GraphError>("no input's shape gives the extent {}", str(name));
  const auto& [whole, slope, rest] = found->second;
  std::string value = one(whole);
  if (rest != 0) value = main_.add("Sub", {value, one(rest)});
  return slope == 1 ? value : main_.add("Div", {value, one(is_nonnegative(slope) ? max_of(slope, 1) : slope)});
}

std::string ExtentWriter::computed(const Dim& extent) {
  const auto value_of = [&](const DimFactor& factor) {
    if (factor.kind == DimFactor::Kind::name) return factor.operand == extent ? solved(extent) : one(factor.operand);
    std::string operand = one(factor.operand);
    if (factor.kind == DimFactor::Kind::positive_part) return main_.add("Max", {operand, one(0)});
    // Div rounds towards zero.
    const std::string divisor = one(factor.divisor);
    if (!is_nonnegative(factor.operand) || !is_nonnegative(factor.divisor))
      operand = main_.add("Sub", {operand, main_.add("Mod", {operand, divisor})});
    return main_.add("Div", {operand, divisor});
  };
  const auto join = [&](const char* op, std::string& total, const std::string& value) {
    total = total.empty() ? value : main_.add(op, {total, value});
  };
  std::string sum;
  for (const DimTerm& term : terms_in(extent)) {
    std::string product;
    for (const DimFactor& factor : term.factors) join("Mul", product, value_of(factor));
    if (term.coefficient != 1 || term.factors.empty()) join("Mul", product, one(term.coefficient));
    join("Add", sum, product);
  }
  return sum;
}

std::string ExtentWriter::one(const Dim& extent) {
  if (extent.known()) return main_.integers({extent_of(extent)});
  std::string& value = values_[extent];
  if (!value.empty()) return value;
  const auto given = axes_.find(extent);
  if (given == axes_.end()) return value = computed(extent);
  const auto& [input, axis] = given->second;
  return value = main_.add("Shape", {input}, {{"start", axis}, {"end", axis + 1}});
}

std::string ExtentWriter::list(const Shape& extents) {
  std::vector<std::string> parts;
  for (const Dim& extent : extents) parts.push_back(one(extent));
  return parts.size() == 1 ? parts[0] : main_.add("Concat", parts, {{"axis", 0}});
}

std::vector<StatedExtent> ExtentWriter::stated(const Shape& shape) {
  std::vector<StatedExtent> extents;
  for (const Dim& extent : shape) {
    if (extent.known()) {
      extents.emplace_back(extent_of(extent));
      continue;
    }
    std::string& label = labels_[extent];
    if (label.empty()) {
      const std::string name = *names_in(extent).begin();
      label = taken_labels_.claim(extent == Dim(name) ? name : str(extent));
    }
    extents.emplace_back(label);
  }
  return extents;
}

}  // namespace tenon::onnx::exporting
