#include "learning/trainer/pooling.hpp"

#include <ranges>

#include "graph/dims.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::train {
namespace {

bool has_one_element(const Var& value) {
  return std::ranges::all_of(value.shape(), [](const Dim& extent) { return extent.known() == 1; });
}

Var as_number(const Var& value) { return as_dtype(reshaped(value, {}), f64); }

bool is_sum_over_batch(const Var& value) {
  const auto* reduction = made_by<Reduce>(value);
  return reduction != nullptr && reduction->combine == Combine::sum && has_one_element(value) &&
         std::ranges::any_of(operands_of(value)[0].shape(),
                             [](const Dim& extent) { return names_in(extent).contains("batch"); });
}

// An input, a named extent or a random generator.
bool starts_to_vary(const Var& value) {
  if (made_by<Shared>(value) != nullptr) return variable_of(value).generator;
  const auto* number = made_by<Full>(value);
  return made_by<Input>(value) != nullptr || !is_known(value.shape()) ||
         (number != nullptr && !is_known(number->value));
}

Vars sources_of_variation(const Vars& values) {
  Vars sources;
  for (const NodePtr& node : topological_order(values))
    if (starts_to_vary(output_of(node))) sources.push_back(output_of(node));
  return sources;
}

// A value times a factor that is the same for every batch.
struct Addend {
  Var value, factor;
};

// A total over a function of a count.
struct Quotient {
  Var total, count, divisor;
};

class Analysis {
 public:
  Analysis(const Vars& results, const Vars& weights)
      : varies_(dependents(results, sources_of_variation(results))), is_learnt_(dependents(results, weights)) {}

  // What a number is the sum of, through any sums, differences and scalings.
  std::vector<Addend> addends_of(const Var& number) {
    const auto is_addend = [&](const Var& value) { return operands_in_sum(value).empty(); };
    ValueMap<Var> factors;
    factors[number] = one_;
    Vars reached{number};
    for (const NodePtr& node : topological_order({number}, is_addend) | std::views::reverse) {
      const Var outer = factors[output_of(node)];
      if (!is_set(outer)) continue;
      for (const auto& [operand, factor] : operands_in_sum(output_of(node))) {
        if (!is_set(factors[operand])) reached.push_back(operand);
        factors[operand] = sum_of(factors[operand], outer * factor);
      }
    }
    std::vector<Addend> addends;
    for (const Var& value : reached)
      if (is_addend(value)) addends.push_back({value, factors[value]});
    return addends;
  }

  std::optional<Quotient> as_quotient(const Var& value) {
    if (!is_function(op_of(value), Fn::divide)) return std::nullopt;
    const Var &total = operands_of(value)[0], &divisor = operands_of(value)[1];
    if (is_learnt_[divisor] || !std::ranges::all_of(addends_of(total), is_sum_over_batch, &Addend::value))
      return std::nullopt;
    // The divisor must be made of one sum and of constants.
    Var count;
    bool has_more = false;
    topological_order({divisor}, [&](const Var& part) {
      const bool is_sum = is_sum_over_batch(part);
      if (is_sum && !is_set(count)) count = part;
      if (is_sum ? !are_equivalent(count, part) : starts_to_vary(part) || op_of(part).is<Shared>()) has_more = true;
      return is_sum || has_more;
    });
    if (has_more || !is_set(count)) return std::nullopt;
    return Quotient{total, count, divisor};
  }

 private:
  // One step of `addends_of`. Empty if the value is not to be taken apart.
  std::vector<Addend> operands_in_sum(const Var& value) {
    if (!varies_[value] || !has_one_element(value)) return {};
    const Op& op = op_of(value);
    const VarSpan x = operands_of(value);
    if (op.is<Reshape>() || (op.is<Cast>() && is_float(value.dtype()))) return {{x[0], one_}};
    if (is_function(op, Fn::negative)) return {{x[0], -one_}};
    if (is_function(op, Fn::add)) return {{x[0], one_}, {x[1], one_}};
    if (is_function(op, Fn::subtract)) return {{x[0], one_}, {x[1], -one_}};
    if (is_function(op, Fn::multiply) && !varies_[x[0]]) return {{x[1], as_number(x[0])}};
    if (is_function(op, Fn::multiply) && !varies_[x[1]]) return {{x[0], as_number(x[1])}};
    if (is_function(op, Fn::divide) && !varies_[x[1]]) return {{x[0], 1 / as_number(x[1])}};
    return {};
  }

  ValueMap<bool> varies_, is_learnt_;
  Var one_ = full(1.0, {f64, {}}, Typing::strong);
};

Function compile_divisor(const Quotient& quotient) {
  const Var count = placeholder({f64, {}}, "count");
  const Var in_place = conformed(count, type_of(quotient.count));
  // Equal sums may be several nodes, as in where(sum(mask) > 0, sum(mask), 1).
  Vars sums;
  for (const NodePtr& node : topological_order({quotient.divisor}))
    if (is_sum_over_batch(output_of(node)) && are_equivalent(output_of(node), quotient.count))
      sums.push_back(output_of(node));
  const Var divisor = substitute({quotient.divisor}, sums, Vars(sums.size(), in_place))[0];
  return compile({count}, {as_number(divisor)}, {.device = Device::cpu()});
}

}  // namespace

Pooling::Pooling(const Vars& results, const Vars& inputs, const Vars& weights) {
  Analysis analysis(results, weights);
  const Var examples = cast(inputs[0].dim(0), f64);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t terms_before = terms_.size();
    Var rest;
    for (const auto& [value, factor] : analysis.addends_of(results[i])) {
      if (const std::optional<Quotient> quotient = analysis.as_quotient(value)) {
        terms_.push_back({i, compile_divisor(*quotient)});
        summands_.insert(summands_.end(), {factor * as_number(quotient->total), as_number(quotient->count)});
      } else {
        rest = sum_of(rest, factor * as_number(value));
      }
    }
    if (!is_set(rest)) continue;
    const Var mean = terms_.size() == terms_before ? as_number(results[i]) : rest;
    terms_.push_back({i, std::nullopt});
    summands_.insert(summands_.end(), {mean * examples, examples});
  }
}

std::size_t Pooling::terms_in_loss() const {
  return static_cast<std::size_t>(std::ranges::count(terms_, 0U, &Term::result));
}

bool Pooling::loss_has_own_count() const { return terms_[0].divisor.has_value(); }

double Pooling::divisor(std::size_t term, double count) const {
  const std::optional<Function>& of_count = terms_[term].divisor;
  return of_count ? (*of_count)(count)[0].item<double>() : count;
}

std::vector<double> Pooling::results(const std::vector<double>& sums) const {
  std::vector<double> results(terms_.back().result + 1);
  for (std::size_t term = 0; term < terms_.size(); ++term)
    results[terms_[term].result] += sums[2 * term] / divisor(term, sums[2 * term + 1]);
  return results;
}

void add_to(std::vector<double>& sums, const Tensors& numbers) {
  sums.resize(numbers.size());
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += numbers[i].item<double>();
}

}  // namespace tenon::train
