// Reductions and the work around them, softmax and its backward pass included. A team of threads takes a row, and
// makes a pass over it for each reduction and one to write it. A row that fits in their registers is read only once.
#include "backends/cuda/kernels.hpp"
#include "backends/cuda/teams.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::cuda {
namespace {

constexpr std::int64_t most_cached_bytes = 128;  // For each thread, which in a full block has 64 registers.
constexpr std::int64_t least_for_cub = 1 << 16, few_rows = 128, long_row = 1 << 14;

Var spelled_out(const Softmax& op, const Var& x) {
  if (x.dim(op.axis) == 0) return full(-infinity, {x.dtype(), with_item(x.shape(), op.axis, 1)});
  const Var peak = reduced(Combine::max, x, {op.axis}), is_masked = peak == -infinity;
  const Var shifted = x - where(is_masked, 0, peak), exps = exp(shifted);
  const Var total = where(abs(peak) == infinity, 1, reduced(Combine::sum, exps, {op.axis}));
  if (op.form == SoftmaxForm::logsumexp) return peak + log(total);
  if (op.form == SoftmaxForm::softmax) return exps * (1 / total);
  // A total near 1 has lost the digits of what it holds beside the peak.
  const Var rest = reduced(Combine::sum, where(shifted == 0, 0, exps), {op.axis});
  return shifted - log1p(where((total < 2) & (peak != infinity), rest, total - 1));
}

bool reduces(const Node& node) { return node.op->is<Reduce, ArgReduce>(); }

std::string way_of(const Node& node, bool is_long) {
  const DType dtype = node.operands[0].dtype();
  if (const auto* search = node.op->as<ArgReduce>())
    return fmt::format("Search<{}, {}>", c_type(dtype), search->combine == Combine::max);
  return combiner(node.op->as<Reduce>()->combine, dtype, is_long);
}

// The shape of one row, with 1 on the axes that count rows.
Extents along_rows(Extents wide, const Extents& narrow) {
  for (std::size_t axis = 0; axis < wide.size(); ++axis) wide[axis] = narrow[axis] == 1 ? wide[axis] : 1;
  return wide;
}

bool are_side_by_side(const Extents& wide, const Extents& narrow) {
  const auto last_long = std::find_if(wide.rbegin(), wide.rend(), [](std::int64_t extent) { return extent != 1; });
  return last_long != wide.rend() && narrow.rbegin()[last_long - wide.rbegin()] != 1;
}

// A few long rows would keep only a few blocks busy. So many threads take a part of each, and a team joins those.
void reduce_in_two_stages(Sequence& work, const Extents& wide, const Extents& narrow) {
  const Extents along = along_rows(wide, narrow), &strides = work.request.strides[0];
  const std::int64_t rows = count_of(narrow), length = count_of(along), parts = std::min(length / 32, 65536 / rows);
  const Place partials = work.scratch(i64, 2 * rows * parts);
  const std::string way = fmt::format(
      "using Way = {};\nauto* const states = reinterpret_cast<Way::State*>(partials);\n"
      "auto so_far = Way::start();\n",
      way_of(work.request.node, true));
  const std::string places = are_side_by_side(wide, narrow) ? fmt::format("row = i % {0}, part = i / {0}", rows)
                                                            : fmt::format("row = i / {0}, part = i % {0}", parts);
  work.for_each(
      rows * parts, {{"x", work.operand(0)}, {"partials", partials}},
      way + fmt::format(R"(const long {0};
for (long j = part; j < {1}; j += {2}) so_far = Way::join(so_far, Way::of(x[{3} + {4}], j));
states[row * {2} + part] = so_far;)",
                        places, length, parts, offset_of("row", narrow, strides), offset_of("j", along, strides)));
  const Teams team{256, 1, false};
  work.for_each_block(rows, team.threads(), rows, {{"partials", partials}, {"y", work.result()}},
                      team.declaration() + way +
                          fmt::format(R"(for (long part = Team::lane(); part < {0}; part += Team::lanes)
  so_far = Way::join(so_far, states[block * {0} + part]);
so_far = Team::join<Way>(so_far);
if (Team::lane() == 0) y[block] = Way::finish(so_far);)",
                                      parts));
}

class RowPrinter {
 public:
  RowPrinter(Sequence& work, Body body, const Extents& wide, Extents narrow)
      : work_(work), body_(std::move(body)), narrow_(std::move(narrow)), along_(along_rows(wide, narrow_)) {
    teams_ = Teams::for_rows(count_of(narrow_), count_of(along_), are_side_by_side(wide, narrow_));
    std::int64_t bytes = 0;
    for (const Var& parameter : body_.parameters)
      bytes += is_wide(parameter) ? std::max<std::int64_t>(size_of(parameter.dtype()), 4) : 0;
    caches_ = per_lane() > 0 && per_lane() * std::max<std::int64_t>(bytes, 4) <= most_cached_bytes;
  }

  void add() {
    const std::int64_t rows = count_of(narrow_);
    // Idle teams repeat the last row, so that every thread reaches every barrier.
    source_ = teams_.declaration() +
              fmt::format("const Item wanted = block * {} + Team::slot(), row = wanted < {} ? wanted : {};\n",
                          teams_.per_block, rows, rows - 1);
    for (std::size_t i = 0; i < body_.parameters.size(); ++i) load(i);
    for (const NodePtr& node : topological_order(body_.results)) {
      if (node->op->is<Input>()) continue;
      if (reduces(*node)) {
        reduce(*node);
      } else if (std::ranges::any_of(node->operands, [&](const Var& x) { return varies_[x]; })) {
        varies_[*node] = true;
      } else {
        source_ += definition(*node);
      }
    }
    store();
    work_.for_each_block(ceil_div(rows, teams_.per_block), teams_.threads(), std::max(rows, count_of(along_)),
                         parameters_, source_);
  }

 private:
  bool is_wide(const Var& value) const { return value.shape() != narrow_; }
  std::int64_t per_lane() const { return ceil_div(count_of(along_), teams_.lanes); }

  const std::string& name_of(const Var& value) {
    if (names_[value].empty()) names_[value] = fmt::format("v{}", count_++);
    return names_[value];
  }

  std::string definition(const Node& node) {
    if (!loads_[node].empty()) return loads_[node];
    std::vector<std::string> operands;
    for (const Var& operand : node.operands) operands.push_back(name_of(operand));
    if (names_[node].empty()) names_[node] = fmt::format("v{}", count_++);
    return fmt::format("const {} {} = {};\n", c_type(node.types[0].dtype), names_[node],
                       node.op->is<Broadcast>() ? operands[0] : expression_for(node, operands));
  }

  // The statements see `j`, the position in the row, and these values at that position.
  std::string pass(const Vars& values, const std::string& statements) {
    std::string definitions;
    for (const NodePtr& node : topological_order(values, [&](const Var& x) { return !varies_[x]; }))
      definitions += definition(*node);
    const std::string loop =
        caches_ ? fmt::format("UNROLL for (int e = 0; e < {}; ++e) if (const Item j = e * {} + Team::lane(); j < {})",
                              per_lane(), teams_.lanes, count_of(along_))
                : fmt::format("for (Item j = Team::lane(); j < {}; j += {})", count_of(along_), teams_.lanes);
    return fmt::format("{} {{\n{}{}}}\n", loop, definitions, statements);
  }

  void load(std::size_t i) {
    const Var& value = body_.parameters[i];
    const Extents& strides = work_.request.strides[i];
    const std::string_view type = c_type(value.dtype());
    parameters_.push_back({fmt::format("x{}", i), work_.operand(i)});
    source_ += fmt::format("const {}* const row{} = x{} + ({});\n", type, i, i, offset_of("row", narrow_, strides));
    if (!is_wide(value)) return void(source_ += fmt::format("const {} {} = *row{};\n", type, name_of(value), i));
    const std::string element = fmt::format("row{}[{}]", i, offset_of("j", along_, strides));
    if (caches_)
      source_ += fmt::format("{} cache{}[{}];\n", type, i, per_lane()) +
                 pass({}, fmt::format("cache{}[e] = {};\n", i, element));
    varies_[value] = true;
    loads_[value] =
        fmt::format("const {} {} = {};\n", type, name_of(value), caches_ ? fmt::format("cache{}[e]", i) : element);
  }

  void reduce(const Node& node) {
    const Var& terms = node.operands[0];
    const std::string way = way_of(node, per_lane() > 32);
    const std::string name = names_[node] = fmt::format("v{}", count_++);
    source_ += fmt::format("auto {}_so_far = {}::start();\n", name, way);
    source_ +=
        pass({terms}, fmt::format("{0}_so_far = {1}::join({0}_so_far, {1}::of({2}, j));\n", name, way, name_of(terms)));
    source_ += fmt::format("const {0} {1} = {2}::finish(Team::join<{2}>({1}_so_far));\n", c_type(node.types[0].dtype),
                           name, way);
  }

  void store() {
    Vars wide;
    std::string for_row, for_elements;
    for (std::size_t i = 0; i < body_.results.size(); ++i) {
      const Var& result = body_.results[i];
      const Extents strides = dense_strides(extents_of(result.shape()));
      parameters_.push_back({fmt::format("y{}", i), work_.result(i)});
      if (is_wide(result)) {
        wide.push_back(result);
        for_elements += fmt::format("y{}[{} + {}] = {};\n", i, offset_of("row", narrow_, strides),
                                    offset_of("j", along_, strides), name_of(result));
      } else {
        for_row += fmt::format("y{}[row] = {};\n", i, name_of(result));
      }
    }
    source_ += fmt::format("if (row != wanted) continue;\nif (Team::lane() == 0) {{\n{}}}\n", for_row);
    if (!wide.empty()) source_ += pass(wide, for_elements);
  }

  Sequence& work_;
  Body body_;
  Extents narrow_, along_;  // The shape of the rows, and of one row. Each has 1 on the other's axes.
  Teams teams_{};
  bool caches_ = false;
  Parameters parameters_;
  ValueMap<std::string> names_, loads_;
  ValueMap<bool> varies_;  // Along the row.
  std::string source_;
  int count_ = 0;
};

}  // namespace

std::string combiner(Combine combine, DType dtype, bool is_long) {
  constexpr std::array names{"Sum", "Product", "Max", "Min", "LogAddExp"};
  // One thread's long run of f32 would lose its small terms.
  const bool widens = is_long && dtype == f32 && (combine == Combine::sum || combine == Combine::logaddexp);
  return fmt::format("{}<{}, {}>", names.at(static_cast<std::size_t>(combine)), c_type(dtype),
                     c_type(widens ? f64 : dtype));
}

void add_rows(Sequence& work) {
  const Node& node = work.request.node;
  const DType dtype = node.operands[0].dtype();
  Extents wide = work.request.shape(0), narrow = work.request.result_shape();
  if (const auto* op = node.op->as<Reduce>(); op != nullptr && count_of(narrow) == 1 &&
                                              count_of(wide) >= least_for_cub && (is_float(dtype) || dtype == i64) &&
                                              is_dense(wide, work.request.strides[0]))
    return work.run([&](Driver& driver) { return driver.reduce(dtype, op->combine, count_of(wide)); },
                    {work.operand(0), work.result()});
  if (reduces(node) && count_of(narrow) <= few_rows && count_of(wide) >= count_of(narrow) * long_row)
    return reduce_in_two_stages(work, wide, narrow);

  Body body;
  if (const auto* rows = node.op->as<FusedRows>()) {
    narrow = extents_of(rows->extents);
    body = rows->body_for_all_rows();
    for (const NodePtr& member : topological_order(body.results))
      if (member->types[0].shape != narrow) wide = extents_of(member->types[0].shape);
  } else {
    body.parameters = {placeholder(type_of(node.operands[0]))};
    body.results = outputs_of(remake_node(node, body.parameters));
    if (const auto* op = node.op->as<Softmax>()) at(narrow, op->axis) = 1;
  }
  body.results = SortedGraph(unfused(body.results)).rebuilt([](const NodePtr& member, Vars operands) {
    const auto* op = member->op->as<Softmax>();
    return op != nullptr ? Vars{spelled_out(*op, operands[0])} : remake_if_changed(member, std::move(operands));
  });
  RowPrinter(work, std::move(body), wide, narrow).add();
}

}  // namespace tenon::cuda
