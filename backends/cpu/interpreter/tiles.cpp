#include "backends/cpu/interpreter/tiles.hpp"

#include <cstring>
#include <numeric>

#include "backends/cpu/interpreter/scalars.hpp"
#include "backends/cpu/tuning.hpp"

namespace tenon::cpu {
namespace {

using ir::Opcode;

// One loop, and the value that it makes.
struct Work {
  ir::Value result;
  VectorLoop loop;
  ir::Values operands;
};

// An instruction takes in an operand that nothing else reads, if there is a loop for the pair.
std::vector<Work> work_for(const ir::Routine& routine) {
  std::vector<int> users(routine.values.size());
  for (const ir::Instruction& instruction : routine.body.instructions)
    for (const ir::Value operand : instruction.operands) ++users[operand];
  std::vector<const ir::Instruction*> unpaired(routine.values.size());
  std::vector<bool> is_taken(routine.values.size());
  std::vector<Work> all;
  for (const ir::Instruction& outer : routine.body.instructions) {
    if (outer.has_address()) continue;
    const ir::Values& x = outer.operands;
    Work& work = all.emplace_back(Work{outer.results[0], loop_for(outer, routine), x});
    if (outer.opcode != Opcode::apply) continue;
    unpaired[work.result] = &outer;
    for (std::size_t i = 0; x.size() == 2 && i < 2 && unpaired[work.result] != nullptr; ++i) {
      const ir::Instruction* inner = users[x[i]] == 1 ? unpaired[x[i]] : nullptr;
      const VectorLoop pair =
          inner != nullptr ? pair_loop(inner->fn, outer.fn, i == 1, routine.dtype_of(x[i])) : nullptr;
      if (pair == nullptr) continue;
      work = {work.result, pair, {inner->operands.front(), inner->operands.back(), x[1 - i]}};
      unpaired[work.result] = nullptr;
      is_taken[x[i]] = true;
    }
  }
  std::erase_if(all, [&](const Work& work) { return is_taken[work.result]; });
  return all;
}

}  // namespace

// Gives each value a slot, reusing registers as values die.
class TileInterpreter::SlotAssigner {
 public:
  SlotAssigner(TileInterpreter& interpreter, const ir::Instance& instance)
      : made_(interpreter),
        instance_(instance),
        routine_(instance.routine),
        order_(work_for(routine_)),
        values_(routine_.values.size()),
        array_last_read_(routine_.arrays.size()) {
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const ir::Value operand : order_[i].operands) values_[operand].last_read = i;
    for (const ir::Instruction& instruction : routine_.body.instructions)
      if (instruction.has_address()) add_access(instruction);
    for (const ir::Instruction& instruction : routine_.body.instructions)
      if (instruction.opcode == Opcode::load) note_load(instruction);
    for (ir::Value value = 0; value < routine_.values.size(); ++value)
      if (routine_.values[value].constant) add_number(value);
  }

  void assign() {
    for (std::size_t i = 0; i < order_.size(); ++i) add_call(i);
    // A loaded value that is stored as it is moves aside first, since another store may land on it.
    for (ir::Value value = 0; value < values_.size(); ++value)
      if (Facts& facts = values_[value]; facts.is_loaded && !facts.stores.empty())
        add_copy(value, std::exchange(facts.slot, take_register()), true);
    for (ir::Value value = 0; value < values_.size(); ++value)
      for (const std::uint32_t store : values_[value].stores)
        if (store != values_[value].slot) add_copy(value, store, false);
  }

 private:
  struct Facts {
    std::uint32_t slot = 0;
    std::size_t last_read = 0;
    std::vector<std::uint32_t> stores;  // The slots of those that write it.
    bool is_loaded = false, frees_register = false;
  };

  std::uint32_t new_slot() { return static_cast<std::uint32_t>(made_.slots_++); }

  std::uint32_t take_register() {
    if (free_.empty()) return made_.registers_.emplace_back(new_slot());
    const std::uint32_t slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void add_access(const ir::Instruction& instruction) {
    const ir::Address& address = instruction.address;
    // With room for a row and a column, whatever the rank.
    View view{address.offset, Shape(std::max<std::size_t>(routine_.grid.size(), 2), 0)};
    for (const auto& [index, stride] : address.terms) {
      const auto axis = std::ranges::find(routine_.grid, index, &ir::Routine::Axis::index);
      if (axis == routine_.grid.end()) {
        view.offset = view.offset + instance_.extent_of(index) * instance_.extent_of(stride);
      } else {
        Dim& along_axis = view.strides.end()[axis - routine_.grid.end()];
        along_axis = along_axis + instance_.extent_of(stride);
      }
    }
    made_.geometry_->accesses.push_back(std::move(view));
    const bool is_load = instruction.opcode == Opcode::load;
    made_.accesses_.push_back({address.array, size_of(routine_.arrays[address.array].dtype), is_load});
    if (is_load) {
      values_[instruction.results[0]].slot = new_slot();
    } else {
      values_[instruction.operands[0]].stores.push_back(new_slot());
    }
  }

  void note_load(const ir::Instruction& load) {
    Facts& facts = values_[load.results[0]];
    facts.is_loaded = true;
    std::size_t& last_read = array_last_read_[load.address.array];
    last_read = std::max(last_read, facts.stores.empty() ? facts.last_read : order_.size());
  }

  void add_number(ir::Value value) {
    Number& added = made_.numbers_.emplace_back(Number{values_[value].slot = new_slot(), {}});
    const ir::Word word = routine_.values[value].constant.value_or(0);
    const std::int64_t bytes = size_of(routine_.dtype_of(value));
    copy_plane(reinterpret_cast<std::byte*>(added.copies.data()), {0, 1}, reinterpret_cast<const std::byte*>(&word),
               {0, 0}, 1, unit, bytes);
  }

  void add_call(std::size_t position) {
    const auto& [result, loop, operands] = order_[position];
    const auto source = [&x = operands, this](std::size_t k) { return values_[x[std::min(k, x.size() - 1)]].slot; };
    release(operands, position, size_of(routine_.dtype_of(result)));
    Facts& facts = values_[result];
    // A value goes straight to its array, unless what lies there is still needed.
    const auto is_free = [&](std::uint32_t store) {
      const std::optional<std::size_t>& overwritten = routine_.arrays[made_.accesses_[store].array].overwrites;
      return !overwritten || array_last_read_[*overwritten] <= position;
    };
    const auto store = std::ranges::find_if(facts.stores, is_free);
    facts.slot = store != facts.stores.end() ? *store : take_register();
    facts.frees_register = facts.stores.empty();
    made_.calls_.push_back({loop, facts.slot, {source(0), source(1), source(2)}});
    release(operands, position, std::nullopt);
  }

  // Between the value's slot and another.
  void add_copy(ir::Value value, std::uint32_t other, bool is_inwards) {
    const std::uint32_t own = values_[value].slot, from = is_inwards ? other : own;
    const DType dtype = routine_.dtype_of(value);
    made_.calls_.push_back({cast_loop(dtype, dtype), is_inwards ? own : other, {from, from, from}});
  }

  // Before the loop, only those that it can write over: the ones whose elements are the size of its own.
  void release(const ir::Values& operands, std::size_t position, std::optional<std::int64_t> element_bytes) {
    for (const ir::Value operand : operands) {
      Facts& facts = values_[operand];
      const bool fits = !element_bytes || *element_bytes == size_of(routine_.dtype_of(operand));
      if (facts.last_read == position && fits && std::exchange(facts.frees_register, false))
        free_.push_back(facts.slot);
    }
  }

  TileInterpreter& made_;
  const ir::Instance& instance_;
  const ir::Routine& routine_;
  std::vector<Work> order_;
  std::vector<Facts> values_;
  std::vector<std::size_t> array_last_read_;
  std::vector<std::uint32_t> free_;
};

TileInterpreter::TileInterpreter(const ir::Instance& instance) : rank_(instance.routine.grid.size()) {
  const Shape grid = instance.grid();
  geometry_ = std::make_shared<Geometry>(Geometry{grid.back() * (rank_ > 1 ? grid.rbegin()[1] : 1)});
  SlotAssigner(*this, instance).assign();
}

TileInterpreter TileInterpreter::at(Sizes sizes) const {
  TileInterpreter sized = *this;
  for (std::size_t i = 0; i < accesses_.size(); ++i) {
    const auto& [offset, strides] = geometry_->accesses[i];
    Access& access = sized.accesses_[i];
    access.offset = extent_at(offset, sizes);
    access.strides = {extent_at(strides.rbegin()[1], sizes), extent_at(strides.back(), sizes)};
    access.outer_strides.resize(strides.size() - 2);
    for (std::size_t axis = 0; axis + 2 < strides.size(); ++axis)
      access.outer_strides[axis] = extent_at(strides[axis], sizes);
  }
  const std::int64_t buffers = std::max<std::int64_t>(std::ssize(accesses_) + std::ssize(registers_), 1);
  const std::int64_t affordable = tuning::routines::most_tile_scratch_bytes / (buffers * size_of(f64)) / unit * unit;
  const std::int64_t plane = round_up(extent_at(geometry_->plane, sizes), unit);
  sized.tile_size_ = std::max(std::min({tuning::routines::largest_tile, affordable, plane}), unit);
  sized.buffer_bytes_ = sized.tile_size_ * size_of(f64);
  return sized;
}

std::int64_t TileInterpreter::scratch_bytes() const {
  return (std::ssize(accesses_) + std::ssize(registers_)) * buffer_bytes_ +
         static_cast<std::int64_t>(slots_ * sizeof(Source) + accesses_.size() * sizeof(std::byte*));
}

void TileInterpreter::run(const RoutineCall& call) const {
  const std::size_t outer_axes = std::max<std::size_t>(rank_, 2) - 2;
  std::int64_t planes = 1;
  for (std::size_t axis = 0; axis < outer_axes; ++axis) planes *= call.box[axis].count;
  auto** origins = reinterpret_cast<std::byte**>(slots_in(call.scratch) + slots_);
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    for (std::size_t i = 0; i < accesses_.size(); ++i) {
      const Access& access = accesses_[i];
      std::int64_t offset = access.offset, rest = plane;
      for (std::size_t axis = outer_axes; axis-- > 0; rest /= call.box[axis].count)
        offset += (call.box[axis].first + rest % call.box[axis].count) * access.outer_strides[axis];
      origins[i] = call.arrays[access.array] + offset * access.element_bytes;
    }
    run_plane(origins, {rank_ > 1 ? call.box[rank_ - 2] : Range{0, 1}, call.box[rank_ - 1]}, call.scratch);
  }
}

void TileInterpreter::run_plane(std::byte* const* origins, const Tile& plane, std::byte* scratch) const {
  const auto [first_row, all_rows] = plane.rows;
  const auto [first_column, all_columns] = plane.columns;
  // Whole units of each row are read where they lie. The ragged ends are gathered, several to a tile.
  if (const std::int64_t ragged = all_columns % unit; all_rows > 1 && ragged > 0 && ragged < all_columns) {
    const std::int64_t whole = all_columns - ragged;
    run_plane(origins, {plane.rows, {first_column, whole}}, scratch);
    return run_plane(origins, {plane.rows, {first_column + whole, ragged}}, scratch);
  }
  const std::int64_t columns = std::min(all_columns, tile_size_);
  std::int64_t rows = tile_size_ / columns;
  if (const std::int64_t multiple = unit / std::gcd(unit, columns); rows >= multiple) rows -= rows % multiple;

  Source* slots = slots_in(scratch);
  for (std::size_t i = 0; i < registers_.size(); ++i)
    slots[registers_[i]] = {buffer(scratch, accesses_.size() + i), columns, varying};
  for (const Number& number : numbers_)
    slots[number.slot] = {reinterpret_cast<const std::byte*>(number.copies.data()), 0, uniform};
  for (std::size_t i = 0; i < accesses_.size(); ++i) {
    if (!accesses_[i].is_one_number()) continue;
    slots[i] = {buffer(scratch, i), 0, uniform};
    copy_plane(buffer(scratch, i), {0, 1}, origins[i], {0, 0}, 1, unit, accesses_[i].element_bytes);
  }

  for (std::int64_t row = 0; row < all_rows; row += rows)
    for (std::int64_t column = 0; column < all_columns; column += columns) {
      const Tile tile{{first_row + row, std::min(rows, all_rows - row)},
                      {first_column + column, std::min(columns, all_columns - column)}};
      run_tile(origins, tile, row > 0 && columns == all_columns, scratch);
    }
}

void TileInterpreter::run_tile(std::byte* const* origins, const Tile& tile, bool follows_one_above,
                               std::byte* scratch) const {
  const std::int64_t rows = tile.rows.count, columns = tile.columns.count, count = rows * columns;
  const bool whole_rows = columns % unit == 0;
  const PlaneStrides packed{columns, 1};
  const auto corner = [&](std::size_t i) {
    const Access& access = accesses_[i];
    return origins[i] +
           (tile.rows.first * access.strides.row + tile.columns.first * access.strides.column) * access.element_bytes;
  };

  Source* slots = slots_in(scratch);
  bool is_one_run = true;
  for (std::size_t i = 0; i < accesses_.size(); ++i) {
    const Access& access = accesses_[i];
    if (access.is_one_number()) continue;
    const auto [row, column] = access.strides;
    const bool rows_adjoin = rows == 1 || row == columns;
    if (column == 1 && (whole_rows || (rows_adjoin && count % unit == 0))) {
      slots[i] = {corner(i), row, varying};
      is_one_run = is_one_run && rows_adjoin;
    } else if (access.is_load && column == 0 && (whole_rows || rows == 1)) {
      copy_plane(buffer(scratch, i), {unit, 1}, corner(i), {row, 0}, rows, unit, access.element_bytes);
      slots[i] = {buffer(scratch, i), unit, uniform};
      is_one_run = is_one_run && rows == 1;
    } else {
      const bool is_there_already = row == 0 && follows_one_above;
      if (access.is_load && !is_there_already)
        copy_plane(buffer(scratch, i), packed, corner(i), {row, column}, rows, columns, access.element_bytes);
      slots[i] = {buffer(scratch, i), columns, varying};
    }
  }
  for (const auto& [loop, out, from] : calls_)
    loop(slots[out], slots[from[0]], slots[from[1]], slots[from[2]], is_one_run ? 1 : rows,
         is_one_run ? count : columns);
  for (std::size_t i = 0; i < accesses_.size(); ++i)
    if (const Access& access = accesses_[i]; !access.is_load && slots[i].data == buffer(scratch, i))
      copy_plane(corner(i), access.strides, buffer(scratch, i), packed, rows, columns, access.element_bytes);
}

}  // namespace tenon::cpu
