// Writing rules and passes of your own, for CompileOptions::rules and ::passes.
#pragma once

#include <tenon/options.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Stands for any value in a pattern, and for the same one wherever it repeats. An f64 wildcard takes f32 too.
/// In a pattern made only of scalars it takes any shape; otherwise its extents must match, and may be names.
Var wildcard(const Shape& = {}, DType = f64);

/// The rule that rewrites `from` as `to`, which are expressions of wildcards: `pattern("log1p", log(1 + x), log1p(x))`.
/// The operands of commutative ops match in either order.
Rule pattern(std::string name, const Var& from, Operand to);

/// The same rule or pass, with the promise that it is right whatever numbers the named extents have. It may then see
/// names in place of numbers. Without this, a function that has it is optimised anew for each set of sizes.
Rule for_any_size(Rule);
Pass for_any_size(Pass);

/// For a rule to return when it does not apply. `why_not` gives the reason.
std::nullopt_t decline(std::string_view reason);

/// An attribute of the op that made a value, by the name that graph text shows: `attribute(total, "axes")`. A number
/// or a flag is a list of one. A GraphError lists the names if there is none such.
Extents attribute(const Var&, std::string_view name);
/// The elements of a number or a constant, or of a view of one.
std::optional<Tensor> constant_value(const Var&);
/// The same op, with the same attributes, on other operands.
Var with_operands(const Var&, const Vars& operands);

/// Every value that the outputs need, operands first. Bodies are not entered.
Vars all_values(const Vars& outputs);
/// Applies the rules until none matches, merging equal values on the way. Bodies are not entered.
Vars apply_rules(const Vars& outputs, const std::vector<Rule>&);

}  // namespace tenon
#pragma GCC visibility pop
