// Kernels that take or make positions. Scatters sort their rows by place, so they need no atomics and always repeat.
#include "ops/primitives/indexing.hpp"

#include <bit>

#include "backends/cuda/kernels.hpp"
#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"

namespace tenon::cuda {
namespace {

// The sum over the indexed axes of a position times a stride, as an expression.
std::string place_named(Sequence& work, std::size_t first, std::string_view item, const Extents& strides,
                        Parameters& parameters) {
  const KernelRequest& request = work.request;
  std::string total = "0";
  for (std::size_t k = first; k < request.strides.size(); ++k) {
    parameters.push_back({fmt::format("p{}", k), work.operand(k)});
    total += fmt::format(" + within(p{}[{}], {}) * {}", k, offset_of(item, request.shape(k), request.strides[k]),
                         request.shape(0)[k - first], strides[k - first]);
  }
  return total;
}

Sorted sorted(Sequence& work, std::int64_t count, const Sorted& pairs, std::uint64_t bound) {
  const Sorted result{work.scratch(i64, count), work.scratch(i64, count)};
  const int bits = std::max(static_cast<int>(std::bit_width(bound - 1)), 1);
  work.run([&](Driver& driver) { return driver.sort_pairs(count, bits); },
           {pairs.keys, pairs.order, result.keys, result.order});
  return result;
}

}  // namespace

Sorted sort_by(Sequence& work, std::int64_t count, Parameters parameters, std::string_view key, std::uint64_t bound) {
  const Sorted pairs{work.scratch(i64, count), work.scratch(i64, count)};
  work.for_each(count, joined(std::move(parameters), {{"keys", pairs.keys}, {"order", pairs.order}}),
                fmt::format("keys[i] = {};\norder[i] = i;", key));
  return count > 1 ? sorted(work, count, pairs, bound) : pairs;
}

void add_check_index(Sequence& work) {
  const CheckIndex& check = *work.request.node.op->as<CheckIndex>();
  const Place who = work.refusal([check, origin = work.request.node.origin](std::int64_t position) {
    const Site site(origin);
    check.refuse(position);
  });
  const std::int64_t extent = extent_of(check.extent);
  work.for_each(count_of(work.request.shape(0)),
                {{"x", work.operand(0)},
                 {"y", work.result()},
                 {"who", who},
                 {"found", {Place::Space::fixed, i64, 0, 0, work.context.fault()}}},
                fmt::format("const long p = x[i];\nif (p < {} || p >= {}) report(found, *who, p);\ny[i] = within(p < 0 "
                            "? p + {} : p, {});",
                            check.wraps ? -extent : 0, extent, extent, extent));
}

void add_gather(Sequence& work) {
  const KernelRequest& request = work.request;
  const std::size_t axes = request.strides.size() - 1;
  const std::int64_t count = count_of(request.result_shape());
  if (count_of(request.shape(0)) == 0) return work.clear(work.result(), count);
  const Extents row = part_of(request.shape(0), axes);
  Parameters parameters{{"x", work.operand(0)}, {"y", work.result()}};
  const std::string place = place_named(work, 1, fmt::format("i / {}", count_of(row)), request.strides[0], parameters);
  work.for_each(count, parameters,
                fmt::format("y[i] = x[{} + {}];", place,
                            offset_of(fmt::format("i % {}", count_of(row)), row, part_of(request.strides[0], axes))));
}

void add_scatter(Sequence& work) {
  const KernelRequest& request = work.request;
  const Extents shape = request.shape(0), indexed = part_of(shape, 0, request.strides.size() - 2);
  if (!request.overwrites[0])
    work.copy(shape, work.result(), dense_strides(shape), work.operand(0), request.strides[0]);
  const std::int64_t rows = count_of(request.shape(2)), size = count_of(shape) / count_of(indexed);
  if (rows == 0) return;
  Parameters positions;
  const std::string place = place_named(work, 2, "i", dense_strides(indexed), positions);
  const Sorted by_place = sort_by(work, rows, positions, place, static_cast<std::uint64_t>(count_of(indexed)));
  const Meeting meeting = meeting_of(*request.node.op);
  // The thread at the last row of each place does that place's work.
  const std::string_view write = meeting ? R"(auto total = Way::of(target, 0);
for (long r = row; r >= 0 && places[r] == place; --r) total = Way::join(total, Way::of(values[order[r] * size + column], 0));
target = Way::finish(total);)"
                                         : "target = values[order[row] * size + column];";
  work.for_each(
      rows * size,
      {{"places", by_place.keys}, {"order", by_place.order}, {"values", work.operand(1)}, {"y", work.result()}},
      fmt::format(R"(using Way = {};
const long size = {}, row = i / size, column = i % size, place = places[row];
if (row + 1 < {} && places[row + 1] == place) continue;
auto& target = y[place * size + column];
{})",
                  combiner(meeting.value_or(Combine::sum), work.result().dtype, true), size, rows, write));
}

// Two stable sorts, by value and then by line. CUB's segmented sort waits for the stream, so it cannot be captured.
void add_argsort(Sequence& work) {
  const ArgSort& op = *work.request.node.op->as<ArgSort>();
  const Extents shape = work.request.shape(0);
  const std::int64_t count = count_of(shape), length = at(shape, op.axis), kept = extent_of(op.count);
  const std::int64_t inner = count_of(part_of(shape, static_cast<std::size_t>(op.axis) + 1)), lines = count / length;
  const std::uint64_t mask = size_of(work.operand(0).dtype) == 8 ? ~std::uint64_t{0} : 0xFFFFFFFFU;
  Sorted order = sort_by(work, count, {{"x", work.operand(0)}},
                         fmt::format("ordered(x[i]) ^ {:#x}UL", op.descending ? mask : 0), mask);
  if (lines > 1) {
    work.for_each(count, {{"keys", order.keys}, {"order", order.order}},
                  fmt::format("keys[i] = order[i] / {} * {} + order[i] % {};", length * inner, inner, inner));
    order = sorted(work, count, order, static_cast<std::uint64_t>(lines));
  }
  work.for_each(
      lines * kept, {{"order", order.order}, {"y", work.result()}},
      fmt::format("const long line = i / {0} * {1} + i % {1};\ny[i] = order[line * {2} + i / {1} % {3}] / {1} % {2};",
                  kept * inner, inner, length, kept));
}

}  // namespace tenon::cuda
