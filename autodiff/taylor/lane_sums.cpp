#include "autodiff/taylor/lane_sums.hpp"

#include "autodiff/taylor/layers.hpp"
#include "autodiff/transforms.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon::series {
namespace {

// What may be wanted of a value that has lanes.
enum Form : std::uint8_t { each_lane, summed };
constexpr std::array both_forms{each_lane, summed};

// An op is linear in some of its operands if it is its own R-op in those. The user's rules are not asked.
bool is_linear_in(const NodePtr& node, const std::vector<bool>& chosen) {
  if (node->op->is<LinearSolve>()) return std::ranges::count(part_of(chosen, 1), true) == 0;
  if (node->types.size() != 1 || node->op->traits().opaque || holds_bodies(node)) return false;
  const Vars x = to_vars(node->operands);
  Vars dx(x.size()), moved = x;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!chosen[i]) continue;
    if (!is_float(x[i].dtype())) return false;
    moved[i] = dx[i] = placeholder(type_of(x[i]));
  }
  const Var dy = node->op->jvp({x, outputs_of(node), dx, transforms})[0];
  if (!is_set(dy) || !op_of(dy).equals(*node->op)) return false;
  const auto matches = [&] {
    return std::ranges::equal(operands_of(dy), moved, [](const Var& a, const Var& b) { return are_equivalent(a, b); });
  };
  if (matches()) return true;
  std::ranges::reverse(moved);
  return node->op->traits().commutative && matches();
}

// One graph, or one body. First each form that is needed is asked for, from the results back; then they are made.
class LaneSums {
 public:
  struct Wish {
    Var value;
    Form form;
  };

  LaneSums(const Vars& results, const Vars& sources, const Dim& lanes) : lanes_(lanes) {
    for (const Var& source : sources) facts_[source] = {.is_affected = true, .has_lanes = true};
    for (const NodePtr& node : nodes_since(sources, results))
      if (std::ranges::any_of(node->operands, [&](const Var& x) { return facts_[x].is_affected; })) survey(node);
  }

  // Returns what is newly wanted of the sources.
  std::vector<Wish> want(const Var& result, Form form) {
    std::vector<Wish> wishes{{result, form}}, of_sources;
    while (!wishes.empty()) {
      const Wish wish = wishes.back();
      wishes.pop_back();
      Facts& facts = facts_[wish.value];
      if (!facts.has_lanes || std::exchange(facts.is_wanted[wish.form], true)) continue;
      const NodePtr& node = node_of(wish.value);
      if (node->operands.empty()) {
        of_sources.push_back(wish);
      } else if (inner_[*node]) {
        want_inside(*inner_[*node], Access::index(wish.value), wish.form, wishes);
      } else if (wish.form == summed && !is_linear_in(node, have_lanes(node->operands))) {
        wishes.push_back({wish.value, each_lane});
      } else {
        facts.passes_sum |= wish.form == summed;
        for (const Var& operand : node->operands) wishes.push_back({operand, wish.form});
      }
    }
    return of_sources;
  }

  void give(const Var& source, Form form, const Var& value) { facts_[source].made[form] = value; }

  void make() {
    for (const NodePtr& node : order_) {
      const Site site(node->origin, node->operands);
      if (inner_[*node]) {
        make_body(node, *inner_[*node]);
      } else {
        make_op(node);
      }
    }
  }

  Var made(const Var& value, Form form) {
    const Var& sum_so_far = facts_[value].made[summed];
    if (form == summed && is_set(sum_so_far)) return sum_so_far;
    if (form == summed && uniform_value(value) == 0) return value;
    const Var own = remade(value), all = with_lanes(own, own.rank() > value.rank(), lanes_);
    return form == summed ? facts_[value].made[summed] = sum(all, 0) : all;
  }

 private:
  struct Facts {
    bool is_affected = false;  // Without lanes too, if it comes from a loop or a branch that has some.
    bool has_lanes = false;
    bool passes_sum = false;  // Its sum is its op on its operands' sums.
    std::array<bool, 2> is_wanted = {};
    std::array<Var, 2> made = {};
  };
  // A loop or a branch whose lanes all take the same way through it.
  struct Inner {
    BodyNode node;
    std::vector<bool> has_lanes;  // Of each parameter.
    std::vector<LaneSums> bodies = {};
    std::array<std::vector<bool>, 2> is_wanted = {};  // Likewise, for each form.
  };

  std::vector<bool> have_lanes(VarSpan values) {
    std::vector<bool> flags;
    for (const Var& value : values) flags.push_back(facts_[value].has_lanes);
    return flags;
  }
  Var remade(const Var& value) { return facts_[value].is_affected ? facts_[value].made[each_lane] : value; }

  void survey(const NodePtr& node) {
    order_.push_back(node);
    const std::vector<bool> flags = have_lanes(node->operands);
    const bool has_lanes = std::ranges::count(flags, true) > 0;
    std::shared_ptr<Inner>& inner = inner_[*node];
    if (has_lanes && node->op->is<Loop, Branch>()) inner = surveyed(BodyNode(node));
    for (std::size_t i = 0; i < node->types.size(); ++i)
      facts_[output_of(node, i)] = {.is_affected = true, .has_lanes = inner ? gives_lanes(*inner, i) : has_lanes};
  }

  static bool gives_lanes(Inner& inner, std::size_t result) {
    if (inner.node.is_carry_result(result) && inner.has_lanes[result - 1]) return true;
    for (std::size_t side = 0; side < inner.bodies.size(); ++side)
      if (inner.bodies[side].facts_[inner.node.plain().bodies[side].results[result]].has_lanes) return true;
    return false;
  }

  // Null if the lanes may go different ways.
  std::shared_ptr<Inner> surveyed(const BodyNode& node) {
    const Layer& plain = node.plain();
    auto inner = std::make_shared<Inner>(Inner{node, have_lanes(plain.operands)});
    inner->is_wanted.fill(std::vector<bool>(plain.operands.size()));
    for (std::vector<bool> before; before != inner->has_lanes;) {
      before = inner->has_lanes;
      inner->bodies.clear();
      for (const Body& body : plain.bodies) {
        Vars sources;
        for (std::size_t i = 0; i < before.size(); ++i)
          if (before[i]) sources.push_back(body.parameters[i]);
        inner->bodies.emplace_back(body.results, sources, lanes_);
      }
      for (std::size_t i = 0; i < before.size(); ++i)
        if (const std::optional<std::size_t> next = node.next_of(i)) inner->has_lanes[i] = gives_lanes(*inner, *next);
    }
    const bool diverges = node.is_loop() ? facts_[node.steps()].has_lanes || gives_lanes(*inner, 0)
                                         : plain.bodies.size() > 1 && inner->has_lanes[0];
    return diverges ? nullptr : inner;
  }

  // Adds what the operands must give for this result.
  static void want_inside(Inner& inner, std::size_t result, Form form, std::vector<Wish>& of_operands) {
    const Layer& plain = inner.node.plain();
    for (std::size_t side = 0; side < inner.bodies.size(); ++side) {
      const Body& body = plain.bodies[side];
      std::vector<Wish> wishes{
          {inner.node.is_carry_result(result) ? body.parameters[result - 1] : body.results[result], form}};
      while (!wishes.empty()) {
        const Wish wish = wishes.back();
        wishes.pop_back();
        for (const auto& [parameter, wanted] : inner.bodies[side].want(wish.value, wish.form)) {
          const auto found = std::ranges::find(body.parameters, id_of(parameter), id_of);
          const auto i = static_cast<std::size_t>(found - body.parameters.begin());
          inner.is_wanted[wanted][i] = true;
          of_operands.push_back({plain.operands[i], wanted});
          if (const std::optional<std::size_t> next = inner.node.next_of(i))
            wishes.push_back({body.results[*next], wanted});
        }
      }
    }
  }

  void make_op(const NodePtr& node) {
    const Vars x = to_vars(node->operands), outputs = outputs_of(node);
    if (Facts& facts = facts_[outputs[0]]; facts.passes_sum) {
      Vars sums;
      for (const Var& operand : x) sums.push_back(facts_[operand].has_lanes ? made(operand, summed) : remade(operand));
      facts.made[summed] = output_of(remake_node(*node, sums));
    }
    const auto is_needed = [&](const Var& y) { return !facts_[y].has_lanes || facts_[y].is_wanted[each_lane]; };
    if (std::ranges::none_of(outputs, is_needed)) return;
    Vars arguments;
    for (const Var& operand : x) arguments.push_back(remade(operand));
    const Vars results = add_lanes(outputs, x, arguments, lanes_);
    for (std::size_t i = 0; i < outputs.size(); ++i) facts_[outputs[i]].made[each_lane] = results[i];
  }

  // Its layers are what has no lanes, and then each form. A loop keeps lanes behind the axis of its steps.
  void make_body(const NodePtr& node, Inner& inner) {
    const BodyNode& plain = inner.node;
    std::vector<Layer> layers{plain.plain(), plain.empty_layer(), plain.empty_layer()};
    for (std::size_t i = 0; i < inner.has_lanes.size(); ++i) {
      const Var& operand = plain.plain().operands[i];
      layers[0].operands[i] = inner.has_lanes[i] ? Var() : remade(operand);
      for (Body& body : layers[0].bodies)
        if (inner.has_lanes[i]) body.parameters[i] = Var();
      for (const Form form : both_forms) {
        if (!inner.is_wanted[form][i]) continue;
        const Var value = made(operand, form);
        plain.add_parameter(layers[1U + form], i,
                            form == each_lane && plain.is_sequence(i) ? moved_axis(value, 0, 1) : value);
        for (std::size_t side = 0; side < inner.bodies.size(); ++side)
          inner.bodies[side].give(plain.plain().bodies[side].parameters[i], form,
                                  layers[1U + form].bodies[side].parameters[i]);
      }
    }
    const Vars outputs = outputs_of(node);
    for (std::size_t side = 0; side < inner.bodies.size(); ++side) {
      LaneSums& body = inner.bodies[side];
      body.make();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const Var& result = plain.plain().bodies[side].results[i];
        const Facts& facts = facts_[outputs[i]];
        layers[0].bodies[side].results[i] = facts.has_lanes ? Var() : body.remade(result);
        for (const Form form : both_forms)
          if (plain.is_carry_result(i) ? inner.is_wanted[form][i - 1] : facts.is_wanted[form])
            layers[1U + form].bodies[side].results[i] = body.made(result, form);
      }
    }
    const std::vector<Vars> results = plain.emit(layers, plain.is_loop() ? remade(plain.steps()) : Var());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Var& own = results[facts_[outputs[i]].has_lanes ? 1 : 0][i];
      const bool is_stack_of_lanes = facts_[outputs[i]].has_lanes && is_set(own) && plain.is_stacked(i);
      facts_[outputs[i]].made = {is_stack_of_lanes ? moved_axis(own, 1, 0) : own, results[2][i]};
    }
  }

  Dim lanes_;
  Nodes order_;  // Those that are affected.
  ValueMap<Facts> facts_;
  ValueMap<std::shared_ptr<Inner>> inner_;
};

}  // namespace

Var summed_over_lanes(const Var& result, const Var& input, const Var& rows) {
  LaneSums sums({result}, {input}, rows.dim(0));
  sums.want(result, summed);
  sums.give(input, each_lane, rows);
  sums.make();
  return sums.made(result, summed);
}

}  // namespace tenon::series
