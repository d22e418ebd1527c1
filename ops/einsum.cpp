// einsum: a parser for subscripts, and their meaning in gathers, sums and Contracts.
#include <map>

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// A letter is its own label. The axes under an ellipsis are -1, -2, ... from its end.
struct Term {
  std::size_t start;
  Labels letters = {};
  std::vector<std::size_t> columns = {};
  std::optional<std::size_t> ellipsis = {};  // How many letters come before it.

  Labels labels(int hidden_axes) const {
    const std::size_t before = ellipsis.value_or(0);
    return joined(joined(part_of(letters, 0, before), axis_range(-hidden_axes, 0)), part_of(letters, before));
  }
};

class Subscripts {
 public:
  explicit Subscripts(std::string_view text) : text_(text) {
    std::vector<Term> terms{{0}};
    bool has_arrow = false;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      Term& term = terms.back();
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        term.letters.push_back(c);
        term.columns.push_back(i);
      } else if (text.substr(i).starts_with("...")) {
        if (term.ellipsis) refuse(i, "a term may have only one ellipsis");
        term.ellipsis = term.letters.size();
        i += 2;
      } else if (c == ',' || text.substr(i).starts_with("->")) {
        if (has_arrow) refuse(i, "there may be only one term after the arrow");
        has_arrow = c != ',';
        i += has_arrow ? 1 : 0;
        terms.push_back({i + 1});
      } else if (c != ' ') {
        refuse(i, "only letters, \"...\", \",\" and \"->\" are understood");
      }
    }
    if (has_arrow) output_ = terms.back();
    inputs_ = part_of(terms, 0, terms.size() - (has_arrow ? 1 : 0));
  }

  std::vector<Labelled> label(const Vars& operands) const {
    if (inputs_.size() != operands.size())
      refuse(operands.size() < inputs_.size() ? inputs_[operands.size()].start
             : output_                        ? output_->start - 2
                                              : text_.size(),
             fmt::format("there are {} terms for {} operands", inputs_.size(), operands.size()));
    std::vector<Labelled> labelled;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Term& term = inputs_[i];
      const int hidden = operands[i].rank() - static_cast<int>(term.letters.size());
      if (hidden < 0 || (hidden > 0 && !term.ellipsis))
        refuse(term.start,
               fmt::format("operand {} has {} axes but {} letters", i, operands[i].rank(), term.letters.size()));
      labelled.push_back({operands[i], term.labels(hidden)});
    }
    return labelled;
  }

  Labels result(const std::vector<Labelled>& operands) const {
    std::map<int, int> uses;
    for (const Labelled& operand : operands)
      for (const int label : operand.labels) ++uses[label];
    const int hidden = uses.empty() ? 0 : std::max(-uses.begin()->first, 0);
    if (!output_) {
      Labels implied;
      for (const auto& [label, count] : uses)
        if (label < 0 || count == 1) implied.push_back(label);
      return implied;
    }
    for (std::size_t i = 0; i < output_->letters.size(); ++i) {
      const int letter = output_->letters[i];
      if (!uses.contains(letter)) refuse(output_->columns[i], "no operand has this letter");
      if (contains(part_of(output_->letters, 0, i), letter))
        refuse(output_->columns[i], "the result has this letter twice");
    }
    if (hidden > 0 && !output_->ellipsis)
      refuse(output_->start, "the result needs \"...\" for the axes that it stands for");
    return output_->labels(hidden);
  }

  // Points at the label in the term of an operand.
  [[noreturn]] void refuse_label(std::size_t operand, int label, std::string_view fault) const {
    const Term& term = inputs_[operand];
    refuse(label < 0 ? text_.find('.', term.start) : at(term.columns, position_in(term.letters, label)), fault);
  }

 private:
  [[noreturn]] void refuse(std::size_t column, std::string_view fault) const {
    fail<ShapeError>("{}\n  {}\n  {}^", fault, text_, std::string(column, ' '));
  }

  std::string_view text_;
  std::vector<Term> inputs_;
  std::optional<Term> output_;
};

// Drops each axis of extent 1 whose label is longer elsewhere.
void drop_stretched_axes(std::vector<Labelled>& operands, const Subscripts& subscripts) {
  std::map<int, Dim> extents;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto& [value, labels] = operands[i];
    for (int axis = 0; axis < value.rank(); ++axis) {
      const int label = at(labels, axis);
      const Dim extent = value.dim(axis), own = value.dim(position_in(labels, label));
      Dim& known = extents.try_emplace(label, extent).first->second;
      if (known == 1) known = extent;
      if (extent != own || (extent != known && extent != 1))
        subscripts.refuse_label(
            i, label, fmt::format("this stands for both {} and {}", str(extent != own ? own : known), str(extent)));
    }
  }
  for (Labelled& operand : operands) {
    AxisList kept = axis_range(0, operand.value.rank());
    std::erase_if(kept, [&](int axis) { return operand.value.dim(axis) != extents.at(at(operand.labels, axis)); });
    operand = {reshaped(operand.value, picked(operand.value.shape(), kept)), picked(operand.labels, kept)};
  }
}

// A label that repeats picks a diagonal.
Labelled without_repeats(Labelled x) {
  for (const int label : Labels(x.labels)) {
    AxisList axes = axis_range(0, x.value.rank());
    std::erase_if(axes, [&](int axis) { return at(x.labels, axis) != label; });
    if (axes.size() == 1) continue;
    const AxisList rest = other_axes(axes, x.value.rank());
    const Vars positions(axes.size(), emit(Iota{x.value.dim(axes[0])}));
    x = {emit(Gather{}, joined(Vars{permuted(x.value, joined(axes, rest))}, positions)),
         joined(Labels{label}, picked(x.labels, rest))};
  }
  return x;
}

Labelled summed_to(const Labelled& x, const Labels& needed) {
  AxisList summed = axis_range(0, x.value.rank());
  std::erase_if(summed, [&](int axis) { return contains(needed, at(x.labels, axis)); });
  if (!summed.empty() && x.value.dtype() == boolean) fail<TypeError>("booleans cannot be summed here; cast them first");
  const AxisList kept = other_axes(summed, x.value.rank());
  return {reshaped(reduced(Combine::sum, x.value, summed), picked(x.value.shape(), kept)), picked(x.labels, kept)};
}

}  // namespace

Var einsum(std::string_view subscripts, const Vars& operands, Location where) {
  const Site site("einsum", where, operands);
  const Subscripts parsed(subscripts);
  std::vector<Labelled> terms = parsed.label(promoted(operands));
  const Labels result = parsed.result(terms);
  drop_stretched_axes(terms, parsed);
  std::ranges::transform(terms, terms.begin(), without_repeats);

  const auto needed_after = [&](std::size_t done) {
    Labels needed = result;
    for (const Labelled& later : part_of(terms, done + 1)) needed = joined(needed, later.labels);
    return needed;
  };
  Labelled total = summed_to(terms[0], needed_after(0));
  for (std::size_t i = 1; i < terms.size(); ++i) {
    const Labels needed = needed_after(i);
    const Labelled next = summed_to(terms[i], joined(needed, total.labels));
    Labels kept;
    for (const int label : needed)
      if ((contains(total.labels, label) || contains(next.labels, label)) && !contains(kept, label))
        kept.push_back(label);
    total = {contracted(total, next, kept), kept};
  }
  AxisList order;
  for (const int label : result) order.push_back(position_in(total.labels, label));
  return terms.size() > 1 ? total.value : emit(Transpose{order}, {total.value});
}

}  // namespace tenon
