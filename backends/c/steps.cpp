#include "backends/c/steps.hpp"

#include <fmt/format.h>

#include "graph/value_map.hpp"
#include "ops/build.hpp"
#include "runtime/plan/layout.hpp"

namespace tenon::c99 {
namespace {

// Over a longer function a C compiler takes more than linear time, and keeps more and more pointers on the stack.
constexpr std::size_t most_steps_in_a_function = 64;

class StepWriter {
 public:
  StepWriter(const PrintingBackend& backend, const Blueprint& blueprint) : backend_(backend), blueprint_(blueprint) {
    for (const Blueprint::Step& step : blueprint.steps) {
      for (const Blueprint::Place& place : step.operands)
        if (is_block(place)) blocks_[place.index].last_step = &step;
      for (const Var& operand : step.node->operands)
        if (!operand.name().empty()) labels_[operand] = operand.name();
    }
  }

  // The next steps, into a function that has none yet.
  void write(Writer& writer, std::span<const Blueprint::Step> steps) {
    writer_ = &writer;
    declared_.clear();
    for (const Blueprint::Step& step : steps) write(step);
  }

 private:
  // In the scratch array of a dtype. Both numbers count bytes.
  struct Room {
    DType dtype = f32;
    std::int64_t offset = 0, bytes = 0;
  };
  struct Block {
    const Blueprint::Step* last_step = nullptr;
    Room room;
    std::string word;  // For the value that it holds now.
    std::string name;  // Once that has been used.
  };

  static bool is_block(const Blueprint::Place& place) {
    return place.space == Space::workspace && place.index != WorkspacePlan::empty_block;
  }

  void write(const Blueprint::Step& step) {
    const Callee& callee = backend_.printed_for(blueprint_, step).callee;
    const Node& node = *step.node;
    Vars values = to_vars(node.operands);
    for (const Var& output : outputs_of(step.node)) {
      if (const Blueprint::Place& place = step.operands[values.size()]; is_block(place))
        give_to(blocks_[place.index], output);
      values.push_back(output);
    }
    describe(node);

    Texts arguments;
    for (const std::size_t i : callee.arrays) arguments.push_back(pointer_to(step.operands[i], values[i]));
    std::vector<Room> scratch;
    for (const Scratch& needed : callee.scratch)
      arguments.push_back(pointer_to(scratch.emplace_back(take(needed.dtype, needed.count * size_of(needed.dtype)))));
    writer_->call(callee, arguments);

    for (const Room& room : scratch) give_back(room);
    for (const Blueprint::Place& place : step.operands)
      if (is_block(place) && blocks_[place.index].last_step == &step)
        give_back(std::exchange(blocks_[place.index].room, {}));
  }

  Room take(DType dtype, std::int64_t bytes) { return {dtype, arenas_[dtype].take(bytes), bytes}; }
  void give_back(const Room& room) { arenas_[room.dtype].give_back(room.offset, room.bytes); }

  void give_to(Block& block, const Var& value) {
    if (block.room.bytes == 0) block.room = take(value.dtype(), extent_of(bytes_of(value)));
    const std::string label = in_lower_case(word_from(labels_[value]));
    block.word = label.empty() ? word_for(*node_of(value)) : "value_" + label;
    block.name.clear();
  }

  void describe(const Node& node) {
    constexpr std::size_t most_types = 4;
    Texts types;
    for (const Type& type : node.types)
      if (types.size() <= most_types) types.push_back(types.size() < most_types ? str(type) : "...");
    const std::string source = source_of(node.origin);
    writer_->write("/* $ops: $types$source */", {{"ops", fmt::format("{}", fmt::join(ops_of(node), ", "))},
                                                 {"types", fmt::format("{}", fmt::join(types, ", "))},
                                                 {"source", source.empty() ? "" : "  " + comment_safe(source)}});
  }

  std::string pointer_to(const Room& room) {
    const std::int64_t size = size_of(room.dtype);
    const std::string array = writer_->add_scratch(fmt::format("work_{}", name_of(room.dtype)), room.dtype,
                                                   (room.offset + room.bytes) / size);
    return moved(array, std::to_string(room.offset / size));
  }

  std::string pointer_to(const Blueprint::Place& place, const Var& value) {
    if (bytes_of(value) == 0) return "NULL";
    const std::string offset = std::to_string(extent_of(place.offset) / size_of(value.dtype()));
    if (place.space == Space::external) return moved(writer_->arrays()[place.index].name, offset);
    if (place.space == Space::constant)
      return moved(writer_->module.constant(blueprint_.constants[place.index]), offset);
    Block& block = blocks_.at(place.index);
    if (block.name.empty()) block.name = writer_->module.names.numbered(block.word);
    if (declared_.insert(block.name).second) {
      writer_->write("$T *const $name = $room;",
                     {{"T", type_name(value.dtype())}, {"name", block.name}, {"room", pointer_to(block.room)}});
    }
    return moved(block.name, offset);
  }

  const PrintingBackend& backend_;
  const Blueprint& blueprint_;
  Writer* writer_ = nullptr;
  std::set<std::string> declared_;  // In the present function.
  std::map<std::size_t, Block> blocks_;
  std::map<DType, Arena> arenas_;
  ValueMap<std::string> labels_;
};

}  // namespace

void write_steps(Writer& writer, const PrintingBackend& backend, const Blueprint& blueprint) {
  StepWriter steps(backend, blueprint);
  const std::span all(blueprint.steps);
  if (all.size() <= most_steps_in_a_function) return steps.write(writer, all);
  for (std::size_t first = 0; first < all.size(); first += most_steps_in_a_function) {
    Writer part(writer.module, writer.dtype);
    Texts arrays;
    for (const auto& [name, dtype, is_written] : writer.arrays())
      arrays.push_back(part.add_array(name, dtype, is_written));
    steps.write(part, part_of(all, first, most_steps_in_a_function));
    writer.call_on(part.finish("part"), arrays);
  }
}

}  // namespace tenon::c99
