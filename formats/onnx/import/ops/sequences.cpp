// Sequences and optionals, which exporters write for Python's lists and None. Neither outlives the import.
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

// Each part is a value of its own, so a short file must not ask for very many.
constexpr std::int64_t most_parts = 10'000;

const Sequence& whole_sequence(const Call& call) {
  const Sequence& sequence = call.sequence(0);
  if (sequence.carry) refuse("inside a loop, Tenon can only append to a sequence that the loop carries");
  return sequence;
}

Vars listed_items(const Call& call) {
  const Sequence& sequence = whole_sequence(call);
  if (!is_set(sequence.stacked)) return sequence.items;
  const std::optional<std::int64_t> rows = sequence.stacked.dim(0).known();
  if (!rows || *rows > most_parts) refuse("its sequence has {} items from a loop", str(sequence.stacked.dim(0)));
  Vars items = sequence.items;
  for (std::int64_t row = 0; row < *rows; ++row) items.push_back(sequence.stacked[row]);
  return items;
}

// All the items along a new first axis.
Var rows_of(const Sequence& sequence) {
  Vars rows;
  for (const Var& item : sequence.items) rows.push_back(expand_dims(item, 0));
  if (is_set(sequence.stacked)) rows.push_back(sequence.stacked);
  return concatenated(rows, 0);
}

Vars::iterator place_in(Vars& items, std::int64_t position, bool may_be_end = false) {
  const std::int64_t size = std::ssize(items);
  if (position < -size || position >= size + (may_be_end ? 1 : 0))
    refuse("a sequence of {} has no position {}", size, position);
  return items.begin() + (position < 0 ? position + size : position);
}

Values insert(const Call& call) {
  Sequence sequence = call.sequence(0);
  if (call.has(2) || is_set(sequence.stacked)) sequence = {listed_items(call)};
  sequence.items.insert(call.has(2) ? place_in(sequence.items, call.integer(2), true) : sequence.items.end(), call[1]);
  return {sequence};
}

Values erase(const Call& call) {
  Vars items = listed_items(call);
  items.erase(place_in(items, call.has(1) ? call.integer(1) : -1));
  return {Sequence{items}};
}

Var item_at(const Call& call) {
  const Sequence& sequence = whole_sequence(call);
  const std::optional<Shape> position = call.folded(call[1]);
  if (is_set(sequence.stacked) || !position || !is_known(*position))
    return take(rows_of(sequence), reshaped(call[1], {}), 0);
  Vars items = sequence.items;
  return *place_in(items, call.integer(1));
}

Var length_of(const Call& call) {
  const Sequence& sequence = whole_sequence(call);
  return scalar(sequence.items.size() + (is_set(sequence.stacked) ? sequence.stacked.dim(0) : 0), i64);
}

Values split_to_sequence(const Call& call) {
  const Var& x = call[0];
  const int axis = call.axis(x.rank(), 0);
  if (call.has(1) && call[1].rank() == 1) return {Sequence{split_into(x, axis, call.extents(1))}};
  const std::int64_t length = call.has(1) ? call.integer(1) : 1;
  if (length < 1) refuse("its parts have length {}", length);
  const std::optional<std::int64_t> extent = x.dim(axis).known();
  if (length == 1) {
    const Var rows = moved_axis(x, axis, 0);
    const bool keeps_axis = call.has(1) || call.flag("keepdims", true);
    return {Sequence{{}, keeps_axis ? expand_dims(rows, axis + 1) : rows}};
  }
  if (!extent || *extent / length > most_parts) refuse("it splits an extent of {}", str(x.dim(axis)));
  Shape lengths(static_cast<std::size_t>(*extent / length), Dim(length));
  if (*extent % length != 0) lengths.emplace_back(*extent % length);
  return {Sequence{split_into(x, axis, lengths)}};
}

Var concatenate_sequence(const Call& call) {
  const Sequence& sequence = whole_sequence(call);
  if (call.flag("new_axis")) {
    const Var rows = rows_of(sequence);
    return moved_axis(rows, 0, call.axis(rows.rank()));
  }
  Vars parts = sequence.items;
  if (const Var& rows = sequence.stacked; is_set(rows)) {
    const int axis = call.axis(rows.rank() - 1);
    const Shape of_item = part_of(rows.shape(), 1);
    parts.push_back(reshaped(moved_axis(rows, 0, axis), with_item(of_item, axis, rows.dim(0) * at(of_item, axis))));
  }
  return concatenated(parts, as_axis(call.integer("axis")));
}

Values optional_of(const Call& call) { return {call.has(0) ? call.value(0) : Value()}; }

Values element_of_optional(const Call& call) {
  if (!call.has(0)) refuse("its optional is empty");
  return {call.value(0)};
}

}  // namespace

Translations sequence_ops() {
  return {
      {"SequenceEmpty", [](const Call&) { return Values{Sequence{}}; }, "dtype:dtype"},
      {"SequenceConstruct", [](const Call& call) { return Values{Sequence{call.tensors()}}; }},
      {"SequenceInsert", insert},
      {"SequenceErase", erase},
      {"SequenceAt", item_at},
      {"SequenceLength", length_of},
      {"SplitToSequence", split_to_sequence, "axis keepdims"},
      {"ConcatFromSequence", concatenate_sequence, "axis new_axis"},
      {"Optional", optional_of, "type"},
      {"OptionalHasElement", [](const Call& call) { return scalar(call.has(0) ? 1.0 : 0.0, boolean); }},
      {"OptionalGetElement", element_of_optional},
  };
}

}  // namespace tenon::onnx
