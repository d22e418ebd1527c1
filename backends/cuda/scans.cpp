// Cumulative ops. CUB takes sums and products along contiguous rows; a thread takes any other line by itself.
#include "backends/cuda/kernels.hpp"
#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"

namespace tenon::cuda {
namespace {

// With fewer lines than this, a thread for each would leave the GPU idle.
constexpr std::int64_t enough_lines = 4096, longest_for_few_threads = 256;

struct Lines {
  Lines(const Extents& shape, int axis)
      : length(at(shape, axis)),
        inner(count_of(part_of(shape, static_cast<std::size_t>(axis) + 1))),
        count(count_of(shape) / length) {}

  // The offset of a position along a line.
  std::string offset(std::string_view line, std::string_view position, bool reverse) const {
    return fmt::format("long({0} / {1}) * {2} + {0} % {1} + long({3}{4}) * {1}", line, inner, length * inner,
                       reverse ? fmt::format("{} - ", length - 1) : "", position);
  }

  // A loop in which `at` is the offset of each element of line `i` in turn.
  std::string walk(bool reverse, std::string_view statements) const {
    return fmt::format("for (long j = 0; j < {}; ++j) {{\nconst long at = {};\n{}\n}}", length,
                       offset("i", "j", reverse), statements);
  }

  std::int64_t length, inner, count;
};

// Reversed, shifted or strided lines are first laid out as plain rows, and then put back.
void scan_with_cub(Sequence& work, const Cumulative& op, const Lines& lines) {
  const DType dtype = work.result().dtype;
  const auto plan = [&](Driver& driver) { return driver.scan(dtype, op.combine, lines.count, lines.length); };
  if (lines.inner == 1 && !op.reverse && !op.exclusive) return work.run(plan, {work.operand(0), work.result()});
  const std::int64_t count = lines.count * lines.length;
  const Place rows = work.scratch(dtype, count), scanned = work.scratch(dtype, count);
  const std::string places = fmt::format("const long line = i / {0}, j = i % {0}, at = {1};\n", lines.length,
                                         lines.offset("line", "j", op.reverse));
  work.for_each(count, {{"x", work.operand(0)}, {"rows", rows}}, places + "rows[i] = x[at];");
  work.run(plan, {rows, scanned});
  work.for_each(
      count, {{"rows", scanned}, {"y", work.result()}},
      places + (op.exclusive ? fmt::format("y[at] = j > 0 ? rows[i - 1] : {};", op.combine == Combine::prod ? 1 : 0)
                             : "y[at] = rows[i];"));
}

}  // namespace

void add_cumulative(Sequence& work) {
  const Cumulative& op = *work.request.node.op->as<Cumulative>();
  const Lines lines(work.request.shape(0), op.axis);
  const bool suits_threads =
      lines.inner > 1 && (lines.count >= enough_lines || lines.length <= longest_for_few_threads);
  if ((op.combine == Combine::sum || op.combine == Combine::prod) && !suits_threads)
    return scan_with_cub(work, op, lines);
  const std::string_view take = "so_far = Way::join(so_far, Way::of(x[at], j));", give = "y[at] = Way::finish(so_far);";
  work.for_each(
      lines.count, {{"x", work.operand(0)}, {"y", work.result()}},
      fmt::format("using Way = {};\nauto so_far = Way::start();\n", combiner(op.combine, work.result().dtype, true)) +
          lines.walk(op.reverse, fmt::format("{} {}", op.exclusive ? give : take, op.exclusive ? take : give)));
}

void add_recurrence(Sequence& work) {
  const Recurrence& op = *work.request.node.op->as<Recurrence>();
  const Lines lines(work.request.shape(0), op.axis);
  work.for_each(lines.count, {{"a", work.operand(0)}, {"b", work.operand(1)}, {"y", work.result()}},
                fmt::format("{} so_far = 0;\n", c_type(work.result().dtype)) +
                    lines.walk(op.reverse, "y[at] = so_far = j == 0 ? b[at] : a[at] * so_far + b[at];"));
}

}  // namespace tenon::cuda
