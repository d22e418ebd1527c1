#include "backends/cpu/tape.hpp"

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

}  // namespace

// Gives each value a slot, reusing registers as values die.
class Tape::Builder {
 public:
  Builder(Tape& tape, const Body& body) : tape_(tape), body_(body), order_(topological_order(body.results)) {
    for (const Var& parameter : body.parameters) values_[parameter].slot = new_slot();
    for (std::size_t i = 0; i < body.results.size(); ++i) values_[body.results[i]].output = i;
    tape_.slots_ += body.results.size();
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const Var& operand : order_[i]->operands) values_[operand].last_read = i;
  }

  void build(const std::vector<std::optional<std::size_t>>& overwrites) {
    std::vector<Step> late_stores;
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const Node& node = *order_[i];
      if (const Full* number = node.op->as<Full>()) add_number(node, *number);
      if (node.operands.empty()) continue;

      Value& value = values_[node];
      const DType dtype = node.types[0].dtype;
      const auto source = [&](std::size_t k) {
        return values_[node.operands[std::min(k, node.operands.size() - 1)]].slot;
      };
      release_operands(node, i, size_of(dtype));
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
      tape_.steps_.push_back({instruction_of(node), value.slot, {source(0), source(1), source(2)}});
      release_operands(node, i, std::nullopt);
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
  void release_operands(const Node& node, std::size_t position, std::optional<std::int64_t> element_bytes) {
    for (const Var& operand : node.operands) {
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
  Nodes order_;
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
  std::byte* next = scratch + std::ssize(element_bytes_) * register_bytes_;
  auto* slots = reinterpret_cast<Source*>(next + std::ssize(registers_) * register_bytes_);
  auto** origins = reinterpret_cast<std::byte**>(slots + slots_);
  for (const std::uint32_t slot : registers_) slots[slot] = {std::exchange(next, next + register_bytes_), varying};
  for (const Number& number : numbers_)
    slots[number.slot] = {reinterpret_cast<const std::byte*>(number.copies.data()), uniform};
  for (std::size_t i = 0; i < element_bytes_.size(); ++i)
    origins[i] = array(i) + arrays_.stack.offset(i, block.matrix, arrays_.stack.extents.size()) * element_bytes_[i];

  // Long rows are read where they lie. Short ones are gathered several to a tile, in whole units if they can be.
  const std::int64_t columns = std::min(block.columns, tile_size_);
  std::int64_t rows = 4 * columns >= largest_tile ? 1 : tile_size_ / columns;
  if (const std::int64_t multiple = unit / std::gcd(unit, columns); rows >= multiple) rows -= rows % multiple;
  for (std::int64_t row = 0; row < block.rows; row += rows)
    for (std::int64_t column = 0; column < block.columns; column += columns) {
      const Block tile{block.matrix, block.first_row + row, std::min(rows, block.rows - row),
                       block.first_column + column, std::min(columns, block.columns - column)};
      run_tile(origins, tile, slots, scratch);
    }
}

void Tape::run_tile(std::byte* const* origins, const Block& tile, Source* slots, std::byte* staging) const {
  const std::int64_t count = tile.rows * tile.columns;
  const bool whole_units = count % unit == 0;
  const PlaneStrides packed{tile.columns, 1};
  const auto corner = [&](std::size_t i) {
    return origins[i] + (tile.first_row * arrays_.strides[i].row + tile.first_column * arrays_.strides[i].column) *
                            element_bytes_[i];
  };
  const auto buffer = [&](std::size_t i) { return staging + static_cast<std::int64_t>(i) * register_bytes_; };

  for (std::size_t i = 0; i < element_bytes_.size(); ++i) {
    const auto [row, column] = arrays_.strides[i];
    if (whole_units && column == 1 && (tile.rows == 1 || row == tile.columns)) {
      slots[i] = {corner(i), varying};
    } else if (i < inputs_ && column == 0 && (tile.rows == 1 || row == 0)) {
      copy_plane(buffer(i), {0, 1}, corner(i), {0, 0}, 1, unit, element_bytes_[i]);
      slots[i] = {buffer(i), uniform};
    } else {
      if (i < inputs_)
        copy_plane(buffer(i), packed, corner(i), {row, column}, tile.rows, tile.columns, element_bytes_[i]);
      slots[i] = {buffer(i), varying};
    }
  }
  for (const auto& [instruction, out, from] : steps_)
    instruction(const_cast<std::byte*>(slots[out].data), slots[from[0]], slots[from[1]], slots[from[2]], count);
  for (std::size_t i = inputs_; i < element_bytes_.size(); ++i)
    if (slots[i].data == buffer(i))
      copy_plane(corner(i), arrays_.strides[i], buffer(i), packed, tile.rows, tile.columns, element_bytes_[i]);
}

}  // namespace tenon::cpu
