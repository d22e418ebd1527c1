// From graph text back to a graph. docs/debugging.md has the grammar.
#include "formats/graphs/parser.hpp"

#include <unordered_map>

#include "core/array.hpp"
#include "core/never_destroyed.hpp"
#include "formats/graphs/literals.hpp"
#include "graph/names.hpp"
#include "graph/text.hpp"
#include "ops/catalog.hpp"
#include "ops/distributed/buckets.hpp"
#include "ops/primitives/custom/user_op.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

constexpr int most_lines = 4'000'000;

OpPtr prototype_of(std::string_view name) {
  static const NeverDestroyed all([] {
    std::vector<OpPtr> ops;
    for (const CatalogEntry& entry : primitive_catalog())
      if (!entry.prototype->traits().is_users) ops.push_back(entry.prototype);
    return ops;
  }());
  // Placement is decided anew when a plan is compiled again.
  const auto found = std::ranges::find(*all, name == "to_gpu" || name == "to_cpu" ? "copy" : name, &Op::name);
  return found != all->end() ? *found : nullptr;
}

struct Name {
  std::string text;
  bool is_number;  // Written %3. It is no name of the user's.

  std::string key() const { return (is_number ? "%" : " ") + text; }
  std::string shown() const { return is_number ? key() : word_or_quoted(text); }
};

// A node's line, with its attributes unread, since their meaning may depend on its type.
struct Statement {
  std::vector<Name> names;
  std::string op;
  bool is_users = false;
  Scanner at_op, at_attributes;
  Vars operands = {};
  Types types = {};
  Origin origin = {};
};

class Parser {
 public:
  Parser(std::string_view text, const ParseOptions& options, NamedTensors data)
      : text_(text, interned(options.file)), options_(options), data_(std::move(data)) {
    if (text.size() > longest_graph_text)
      text_.fail<LimitError>(fmt::format("the text is over the limit of {} bytes", longest_graph_text));
  }

  Graph parse() {
    text_.next_line();
    if (!text_.take_word("tenon")) text_.fail_for("\"tenon\" and a version, as graph text starts with");
    if (const int version = text_.number<int>("a version"); version < 1 || version > text_version)
      text_.fail(fmt::format("the text is of version {}, but this Tenon reads up to {}", version, text_version));
    text_.end_line();
    find_data();
    Graph graph = body(0);
    for (; text_.next_line(); text_.skip_line())
      if (text_.peek() != '@') text_.fail_for("nothing but data after the last return");
    return graph;
  }

 private:
  using Scope = std::unordered_map<std::string, Var>;

  static std::string data_key(Scanner& text) {
    return "@" + std::to_string(text.number<unsigned>("the number of some data"));
  }

  void find_data() {
    for (Scanner ahead = text_; ahead.next_line(); ahead.skip_line()) {
      if (ahead.line() > most_lines)
        ahead.fail<LimitError>(fmt::format("the text is over the limit of {} lines", most_lines));
      if (!ahead.take('@')) continue;
      const std::string key = data_key(ahead);
      ahead.expect('=');
      if (!listed_data_.emplace(key, ahead).second) ahead.fail(key + " is listed twice");
    }
  }

  static Name read_name(Scanner& text) {
    if (text.take('%')) return {std::to_string(text.number<unsigned>("a number")), true};
    return {text.name("a name"), false};
  }

  Var read_value(const Scope& scope) {
    text_.peek();
    const Scanner start = text_;
    const Name name = read_name(text_);
    const auto found = scope.find(name.key());
    if (found == scope.end()) start.fail(name.shown() + " is not defined above, in this body");
    return found->second;
  }

  // A value may be called "return" too.
  bool take_keyword(std::string_view keyword) {
    Scanner ahead = text_;
    return ahead.take_word(keyword) && ahead.peek() != '=' && ahead.peek() != ',' && text_.take_word(keyword);
  }

  Graph body(int depth) {
    if (depth > Nesting::deepest) text_.fail<LimitError>(fmt::format("bodies nest at most {} deep", Nesting::deepest));
    Graph graph;
    Scope scope;
    for (;;) {
      if (!text_.next_line()) text_.fail_for("\"return\"");
      if (take_keyword("return")) break;
      if (depth == 0 && take_keyword("update")) {
        graph.updates.push_back(read_update(scope));
      } else {
        read_node(graph, scope, depth);
      }
    }
    while (!text_.at_line_end() && (graph.outputs.empty() || text_.take(',')))
      graph.outputs.push_back(read_value(scope));
    text_.end_line();
    return graph;
  }

  Update read_update(const Scope& scope) {
    const Var target = read_value(scope);
    if (made_by<Shared>(target) == nullptr) text_.fail("only a shared variable can be updated");
    text_.expect('=');
    const Var value = read_value(scope);
    text_.blame([&] { require_type(value, type_of(target), "the update"); });
    text_.end_line();
    return {target, value};
  }

  bool at_attribute() {
    Scanner ahead = text_;
    return starts_word(ahead.peek()) && !ahead.word("").empty() && ahead.peek() == '=';
  }

  void skip_attributes() {
    for (int open = 1; open > 0;) {
      if (text_.at_line_end()) text_.fail_for("\")\"");
      const char next = text_.peek();
      open += next == '(' ? 1 : next == ')' ? -1 : 0;
      if (next == '"') text_.name("");
      if (next != '"') text_.take(next);
    }
  }

  Origin read_origin(const std::string& op) {
    if (!text_.take_word("from")) return {interned(op), {text_.file(), text_.line()}};
    Origin origin{.derivative = text_.take_word("derivative")};
    if (origin.derivative) text_.expect_word("of");
    origin.function = interned(text_.name("the name of a function"));
    text_.expect_word("at");
    origin.where.file = interned(text_.name("the name of a file"));
    text_.expect(':');
    origin.where.line = text_.number<int>("a line");
    return origin;
  }

  Statement read_statement(const Scope& scope) {
    std::vector<Name> names{read_name(text_)};
    while (text_.take(',')) names.push_back(read_name(text_));
    text_.expect('=');
    const bool is_users = text_.peek() == '"';
    const Scanner at_op = text_;
    Statement statement{std::move(names), text_.name("an op"), is_users, at_op, at_op};
    if (!is_users && names_a_collective(statement.op))
      at_op.fail(statement.op + " needs a group of ranks, which text cannot hold");
    if (!is_users && !prototype_of(statement.op)) at_op.fail("there is no op called " + statement.op);
    text_.expect('(');
    const bool takes_number = statement.op == "full" && !is_users;
    while (!takes_number && text_.peek() != ')' && !at_attribute()) {
      statement.operands.push_back(read_value(scope));
      if (text_.peek() != ')' && !text_.take(',')) text_.fail_for("\",\" or \")\"");
    }
    statement.at_attributes = text_;
    skip_attributes();
    text_.expect(':');
    do statement.types.push_back(read_type(text_));
    while (text_.take(','));
    statement.origin = read_origin(statement.op);
    text_.end_line();
    return statement;
  }

  void read_node(Graph& graph, Scope& scope, int depth) {
    Statement statement = read_statement(scope);
    if (statement.op == "shared" && !statement.is_users && depth > 0)
      statement.at_op.fail("a body cannot hold a shared variable");
    const Vars outputs =
        checked_node(statement.is_users ? users_op(statement) : op_of_statement(statement, depth), statement);
    if (types_of(outputs) != statement.types || statement.names.size() != outputs.size()) {
      std::string types;
      for (const Var& output : outputs) types += (types.empty() ? "" : ", ") + str(type_of(output));
      statement.at_op.fail(
          fmt::format("this gives {}, which its names and types do not say", types.empty() ? "nothing" : types));
    }
    if (made_by<Input>(outputs[0]) != nullptr) graph.inputs.push_back(outputs[0]);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Name& name = statement.names[i];
      const bool keeps_name = name.is_number || outputs[i].name() == name.text;
      if (!scope.emplace(name.key(), keeps_name ? outputs[i] : outputs[i].named(name.text)).second)
        statement.at_op.fail(name.shown() + " is defined twice");
    }
  }

  static void read_attributes(Scanner text, FunctionRef<bool(std::string_view name, Scanner&)> read) {
    while (!text.take(')')) {
      text.peek();
      const Scanner start = text;
      const std::string_view name = text.word("an attribute");
      text.expect('=');
      if (!read(name, text)) start.fail(fmt::format("this op has no attribute called {}", name));
      if (text.peek() != ')') text.expect(',');
    }
  }

  OpPtr users_op(const Statement& statement) const {
    const auto primitive = std::ranges::find(options_.primitives, statement.op, &Primitive::name);
    if (primitive == options_.primitives.end())
      statement.at_op.fail(in_quotes(statement.op) + " is a user's primitive, and is not among those given");
    UserOp op{statement.op, Access::rules(*primitive)};
    read_attributes(statement.at_attributes, [&](std::string_view name, Scanner& text) {
      if (name == "adjoint_of") read_field(text, {name, &op.adjoint_of});
      return name == "adjoint_of";
    });
    return make_op(op);
  }

  // Each item of data serves once, so that a short text cannot fill the memory.
  Tensor read_tensor(Scanner& text, const Type& type) {
    if (!text.take('@')) return read_elements(text, type);
    const std::string key = data_key(text);
    if (auto listed = listed_data_.extract(key)) {
      Tensor tensor = read_elements(listed.mapped(), type);
      listed.mapped().end_line();
      return tensor;
    }
    const auto stored = data_.extract(key);
    if (!stored) text.fail(key + " is missing, or is used twice");
    if (Type{stored.mapped().dtype(), stored.mapped().shape()} != type)
      text.fail(fmt::format("{} is not {}", key, str(type)));
    return stored.mapped();
  }

  OpPtr leaf_with_data(const Statement& statement, const std::string& label) {
    const Type& type = statement.types[0];
    const bool is_shared = statement.op == "shared";
    std::optional<Tensor> value;
    bool generator = false;
    read_attributes(statement.at_attributes, [&](std::string_view name, Scanner& text) {
      if (name == "value") value = read_tensor(text, type);
      if (name == "generator" && is_shared) generator = read_flag(text);
      return name == "value" || (name == "generator" && is_shared);
    });
    if (!value && !is_shared) statement.at_op.fail("a constant needs a value");
    if (generator && type != Type{i64, {2}}) statement.at_op.fail("a generator is i64[2]");
    if (!is_shared) return make_op(Constant{*value});
    OpPtr op;
    statement.at_op.blame([&] {
      const Extents shape = extents_of(type.shape);
      zeros_bytes_ += value ? 0 : count_of(shape) * size_of(type.dtype);
      if (zeros_bytes_ > memory_limit()) throw LimitError("the shared variables are over the memory limit");
      op = node_of(make_shared_variable(value ? *value : Tensor::zeros(shape, type.dtype), label, generator))->op;
    });
    return op;
  }

  OpPtr op_of_statement(Statement& statement, int depth) {
    const Type& type = statement.types[0];
    const std::string label = statement.names[0].is_number ? "" : statement.names[0].text;
    if (statement.op == "constant" || statement.op == "shared") return leaf_with_data(statement, label);
    if (statement.op == "full") {
      const Scalar number = read_scalar(statement.at_attributes, type.dtype);
      statement.at_attributes.expect(')');
      OpPtr op;
      statement.at_op.blame([&] { op = node_of(full(number, type))->op; });
      return op;
    }
    const std::shared_ptr<Op> op =
        (statement.op == "input" ? make_op(Input{label, f32, {}}) : prototype_of(statement.op))->clone();
    read_attributes(statement.at_attributes, [&](std::string_view name, Scanner& text) {
      const auto field = std::ranges::find(op->fields(), name, &Field::name);
      if (field == op->fields().end() || name == "shape") return false;
      read_field(text, *field);
      return true;
    });
    for (const auto& [name, value] : op->fields()) {
      if (name == "dtype") *std::get<DType*>(value) = type.dtype;
      if (name == "shape") *std::get<Shape*>(value) = type.shape;
      if (Body* const* inner = std::get_if<Body*>(&value)) {
        const Graph closed = body(depth + 1);
        **inner = {closed.inputs, closed.outputs};
      }
    }
    return op;
  }

  static Vars checked_node(const OpPtr& op, const Statement& statement) {
    Vars outputs;
    statement.at_op.blame([&] {
      const Site site(statement.origin, statement.operands);
      require_well_formed(*op, statement.operands);
      const auto* check = op->as<CheckIndex>();
      outputs = check != nullptr ? Vars{checked_positions(statement.operands[0], check->extent, check->wraps)}
                                 : outputs_of(make_node(op, statement.operands, Typing::strong));
    });
    return outputs;
  }

  Scanner text_;
  const ParseOptions& options_;
  NamedTensors data_;
  std::map<std::string, Scanner> listed_data_;
  std::int64_t zeros_bytes_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text, const ParseOptions& options, NamedTensors data) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  const Site site = Site::callback();
  return Parser(text, options, std::move(data)).parse();
}

Graph parse_graph(std::string_view text, const ParseOptions& options) { return parse_graph(text, options, {}); }

}  // namespace tenon
