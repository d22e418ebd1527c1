#include "backends/cpu/elementwise/tape.hpp"

#include <numeric>

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::cpu {
namespace {

// Large enough to hide the cost of calling an instruction, small enough that a dozen stay in L1.
constexpr std::int64_t largest_tile = 512;
// A program with very many operands gets smaller tiles.
constexpr std::int64_t most_scratch_bytes = 1 << 18;

Instruction instruction_of(const Node& node) {
  const DType operands = node.operands.back().dtype();
  if (const auto* function = node.op->as<Apply>()) return function_instruction(function->fn, operands);
  if (const auto* cast = node.op->as<Cast>()) return cast_instruction(cast->dtype, operands);
  return where_instruction(operands);
}

// One loop, which makes a node's value. A leaf has no instruction.
struct Work {
  NodePtr node;
  Instruction instruction = nullptr;
  Vars operands = {};
};

// A node takes in an operand that nothing else reads, if there is an instruction for the pair.
std::vector<Work> work_for(const Body& body) {
  const SortedGraph graph(body.results);
  ValueMap<int> users = graph.count_users();
  ValueMap<bool> is_pair, is_taken;
  std::vector<Work> all;
  for (const NodePtr& node : graph.order) {
    const VarSpan x = node->operands;
    Work& work = all.emplace_back(Work{node, x.empty() ? nullptr : instruction_of(*node), to_vars(x)});
    const auto* outer = node->op->as<Apply>();
    for (std::size_t i = 0; outer != nullptr && x.size() == 2 && i < 2 && !is_pair[*node]; ++i) {
      const Apply* inner = users[x[i]] == 1 && !is_pair[x[i]] ? made_by<Apply>(x[i]) : nullptr;
      const Instruction pair =
          inner != nullptr ? pair_instruction(inner->fn, outer->fn, i == 1, x[i].dtype()) : nullptr;
      if (pair == nullptr) continue;
      work = {node, pair, {operands_of(x[i]).front(), operands_of(x[i]).back(), x[1 - i]}};
      is_pair[*node] = is_taken[x[i]] = true;
    }
  }
  std::erase_if(all, [&](const Work& work) { return is_taken[*work.node]; });
  return all;
}

}  // namespace

// Gives each value a slot, reusing registers as values die.
class Tape::Builder {
 public:
  Builder(Tape& tape, const Body& body) : tape_(tape), body_(body), order_(work_for(body)) {
    for (const Var& parameter : body.parameters) values_[parameter].slot = new_slot();
    for (std::size_t i = 0; i < body.results.size(); ++i) values_[body.results[i]].output = i;
    tape_.slots_ += body.results.size();
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const Var& operand : order_[i].operands) values_[operand].last_read = i;
  }

  void build(const std::vector<std::optional<std::size_t>>& overwrites) {
    std::vector<Step> late_stores;
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const Node& node = *order_[i].node;
      const Vars& operands = order_[i].operands;
      if (const Full* number = node.op->as<Full>()) add_number(node, *number);
      if (operands.empty()) continue;

      Value& value = values_[node];
      const DType dtype = node.types[0].dtype;
      const auto source = [&](std::size_t k) { return values_[operands[std::min(k, operands.size() - 1)]].slot; };
      release(operands, i, size_of(dtype));
      if (!value.output) {
        value.slot = take_register();
        value.frees_register = true;
      } else {
        // An output waits in a register if the input under it is still needed.
        const auto target = static_cast<std::uint32_t>(tape_.inputs_ + *value.output);
        const std::optional<std::size_t> input = overwrites[*value.output];
        const bool waits = input && values_[body_.parameters[*input]].last_read > i;
        value.slot = waits ? take_register() : target;
        if (waits)
          late_stores.push_back({cast_instruction(dtype, dtype), target, {value.slot, value.slot, value.slot}});
      }
      tape_.steps_.push_back({order_[i].instruction, value.slot, {source(0), source(1), source(2)}});
      release(operands, i, std::nullopt);
    }
    tape_.steps_.insert(tape_.steps_.end(), late_stores.begin(), late_stores.end());
  }

 private:
  struct Value {
    std::uint32_t slot = 0;
    std::size_t last_read = 0;
    std::optional<std::size_t> output;
    bool frees_register = false;
  };

  std::uint32_t new_slot() { return static_cast<std::uint32_t>(tape_.slots_++); }

  std::uint32_t take_register() {
    if (free_.empty()) return tape_.registers_.emplace_back(new_slot());
    const std::uint32_t slot = free_.back();
    free_.pop_back();
    return slot;
  }

  // Before the instruction, only those that it can write over: the ones whose elements are the size of its own.
  void release(const Vars& operands, std::size_t position, std::optional<std::int64_t> element_bytes) {
    for (const Var& operand : operands) {
      Value& value = values_[operand];
      const bool fits = !element_bytes || *element_bytes == size_of(operand.dtype());
      if (value.last_read == position && fits && std::exchange(value.frees_register, false))
        free_.push_back(value.slot);
    }
  }

  void add_number(const Node& node, const Full& number) {
    Number& added = tape_.numbers_.emplace_back(Number{values_[node].slot = new_slot(), {}});
    number.reference({}, wrap_bytes(reinterpret_cast<std::byte*>(added.copies.data()), {unit}, number.dtype));
  }

  Tape& tape_;
  const Body& body_;
  std::vector<Work> order_;
  ValueMap<Value> values_;
  std::vector<std::uint32_t> free_;
};

Tape::Tape(const Body& body, TapeArrays arrays, const std::vector<std::optional<std::size_t>>& overwrites)
    : arrays_(std::move(arrays)), inputs_(body.parameters.size()) {
  for (const Var& array : joined(body.parameters, body.results)) element_bytes_.push_back(size_of(array.dtype()));
  Builder(*this, body).build(overwrites);
  const std::int64_t buffers = std::ssize(element_bytes_) + std::ssize(registers_);
  const std::int64_t affordable = std::max(most_scratch_bytes / (buffers * size_of(f64)) / unit * unit, unit);
  tile_size_ = std::min({largest_tile, affordable, round_up(arrays_.rows * arrays_.columns, unit)});
  register_bytes_ = tile_size_ * size_of(f64);
}

// A buffer for each array and register, then the slots, then each array's origin.
std::int64_t Tape::scratch_bytes() const {
  return (std::ssize(element_bytes_) + std::ssize(registers_)) * register_bytes_ +
         static_cast<std::int64_t>(slots_ * sizeof(Source) + element_bytes_.size() * sizeof(std::byte*));
}

void Tape::run(FunctionRef<std::byte*(std::size_t)> array, const Block& block, std::byte* scratch) const {
  // Whole units of each row are read where they lie. The ragged ends are gathered, several to a tile.
  if (const std::int64_t ragged = block.columns % unit; block.rows > 1 && ragged > 0 && ragged < block.columns) {
    const std::int64_t whole = block.columns - ragged;
    run(array, {block.matrix, block.first_row, block.rows, block.first_column, whole}, scratch);
    return run(array, {block.matrix, block.first_row, block.rows, block.first_column + whole, ragged}, scratch);
  }
  const std::int64_t columns = std::min(block.columns, tile_size_);
  std::int64_t rows = tile_size_ / columns;
  if (const std::int64_t multiple = unit / std::gcd(unit, columns); rows >= multiple) rows -= rows % multiple;

  std::byte* next = scratch + std::ssize(element_bytes_) * register_bytes_;
  auto* slots = reinterpret_cast<Source*>(next + std::ssize(registers_) * register_bytes_);
  auto** origins = reinterpret_cast<std::byte**>(slots + slots_);
  for (const std::uint32_t slot : registers_)
    slots[slot] = {std::exchange(next, next + register_bytes_), columns, varying};
  for (const Number& number : numbers_)
    slots[number.slot] = {reinterpret_cast<const std::byte*>(number.copies.data()), 0, uniform};
  for (std::size_t i = 0; i < element_bytes_.size(); ++i) {
    origins[i] = array(i) + arrays_.stack.offset(i, block.matrix, arrays_.stack.extents.size()) * element_bytes_[i];
    if (!is_number(i)) continue;
    slots[i] = {buffer(scratch, i), 0, uniform};
    copy_plane(buffer(scratch, i), {0, 1}, origins[i], {0, 0}, 1, unit, element_bytes_[i]);
  }

  for (std::int64_t row = 0; row < block.rows; row += rows)
    for (std::int64_t column = 0; column < block.columns; column += columns) {
      const Block tile{block.matrix, block.first_row + row, std::min(rows, block.rows - row),
                       block.first_column + column, std::min(columns, block.columns - column)};
      run_tile(origins, tile, row > 0 && columns == block.columns, slots, scratch);
    }
}

void Tape::run_tile(std::byte* const* origins, const Block& tile, bool follows_one_above, Source* slots,
                    std::byte* scratch) const {
  const std::int64_t count = tile.rows * tile.columns;
  const bool whole_rows = tile.columns % unit == 0;
  const PlaneStrides packed{tile.columns, 1};
  const auto corner = [&](std::size_t i) {
    return origins[i] + (tile.first_row * arrays_.strides[i].row + tile.first_column * arrays_.strides[i].column) *
                            element_bytes_[i];
  };

  bool is_one_run = true;
  for (std::size_t i = 0; i < element_bytes_.size(); ++i) {
    if (is_number(i)) continue;
    const auto [row, column] = arrays_.strides[i];
    const bool rows_adjoin = tile.rows == 1 || row == tile.columns;
    if (column == 1 && (whole_rows || (rows_adjoin && count % unit == 0))) {
      slots[i] = {corner(i), row, varying};
      is_one_run = is_one_run && rows_adjoin;
    } else if (i < inputs_ && column == 0 && (whole_rows || tile.rows == 1)) {
      copy_plane(buffer(scratch, i), {unit, 1}, corner(i), {row, 0}, tile.rows, unit, element_bytes_[i]);
      slots[i] = {buffer(scratch, i), unit, uniform};
      is_one_run = is_one_run && tile.rows == 1;
    } else {
      const bool is_there_already = row == 0 && follows_one_above;
      if (i < inputs_ && !is_there_already)
        copy_plane(buffer(scratch, i), packed, corner(i), {row, column}, tile.rows, tile.columns, element_bytes_[i]);
      slots[i] = {buffer(scratch, i), tile.columns, varying};
    }
  }
  const std::int64_t rows = is_one_run ? 1 : tile.rows, columns = is_one_run ? count : tile.columns;
  for (const auto& [instruction, out, from] : steps_)
    instruction(slots[out], slots[from[0]], slots[from[1]], slots[from[2]], rows, columns);
  for (std::size_t i = inputs_; i < element_bytes_.size(); ++i)
    if (slots[i].data == buffer(scratch, i))
      copy_plane(corner(i), arrays_.strides[i], buffer(scratch, i), packed, tile.rows, tile.columns, element_bytes_[i]);
}

}  // namespace tenon::cpu
