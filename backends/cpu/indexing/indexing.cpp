// Kernels that take positions from tensors.
#include "ops/primitives/indexing.hpp"

#include "backends/cpu/indexing/listed_elements.hpp"
#include "backends/cpu/indexing/row_sums.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/strided_copy.hpp"
#include "ops/scalar/scalar_math.hpp"
#include "runtime/memory/journal.hpp"

namespace tenon::cpu {
namespace {

constexpr std::int64_t columns_per_item = 64;

// The places in an array that a Gather or a Scatter names, in row-major order.
class Places {
 public:
  Places(const KernelRequest& request, std::size_t first_operand, const Extents& array_strides)
      : walk_(request.shape(first_operand), part_of(request.strides, first_operand), 1),
        first_operand_(first_operand),
        array_strides_(part_of(array_strides, 0, walk_.strides.size())),
        extents_(part_of(request.shape(0), 0, axes())) {}

  std::int64_t room() const { return count_of(extents_); }
  std::int64_t count() const { return room() == 0 ? 0 : count_of(walk_.extents); }
  std::size_t axes() const { return array_strides_.size(); }

  // Whether the positions are one dense array, and the places one element apart.
  bool is_plain_list() const {
    return axes() == 1 && array_strides_[0] == 1 && walk_.extents.size() == 1 && walk_.strides[0][0] == 1;
  }

  // Into how many equal runs the places fall that share none. Those of pooling and take_along_axis have one for each
  // row.
  std::int64_t separate_runs(const Launch& launch) const {
    const Extents& steps = walk_.strides[0];
    if (std::count(steps.begin() + 1, steps.end(), 0) + 1 < std::ssize(steps)) return 1;
    const std::int64_t* rows = launch.operand<std::int64_t>(first_operand_);
    for (std::int64_t i = 0, previous = -1; i < walk_.extents[0]; ++i) {
      const std::int64_t row = rows[i * steps[0]];
      if (row <= previous || row >= extents_[0]) return 1;
      previous = row;
    }
    return walk_.extents[0];
  }

  // Calls visit(i, offset of place i) for i in [first, last).
  void for_each(const Launch& launch, std::int64_t first, std::int64_t last, const auto& visit) const {
    constexpr std::int64_t batch = 256;
    std::array<std::int64_t, batch> offsets;
    const std::int64_t columns = walk_.extents.back();
    while (first < last) {
      const std::int64_t size = std::min({batch, columns - first % columns, last - first});
      std::int64_t common = 0;  // From the axes whose position is the same all along the row.
      Line line;                // Of the last of the other axes. Most often it is the only one.
      bool has_offsets = false;
      for (std::size_t axis = 0; axis < axes(); ++axis) {
        const Line next = line_from(launch, axis, first);
        if (next.step == 0) {
          common += next.offset(0);
          continue;
        }
        if (line.step != 0) {
          for (std::int64_t i = 0; i < size; ++i)
            offsets.data()[i] = (has_offsets ? offsets.data()[i] : 0) + line.offset(i);
          has_offsets = true;
        }
        line = next;
      }
      for (std::int64_t i = 0; i < size; ++i)
        visit(first + i, common + line.offset(i) + (has_offsets ? offsets.data()[i] : 0));
      first += size;
    }
  }

 private:
  // The positions on one axis of the array, along a row of places.
  struct Line {
    static constexpr std::int64_t origin = 0;
    const std::int64_t* positions = &origin;
    std::int64_t step = 0, stride = 0, most = 0;

    std::int64_t offset(std::int64_t i) const {
      return std::clamp<std::int64_t>(positions[i * step], 0, most) * stride;
    }
  };

  Line line_from(const Launch& launch, std::size_t axis, std::int64_t place) const {
    const std::int64_t columns = walk_.extents.back(), step = walk_.strides[axis].back();
    const std::int64_t start = place % columns * step + walk_.offset(axis, place / columns, walk_.extents.size() - 1);
    return {launch.operand<std::int64_t>(first_operand_ + axis) + start, step, array_strides_[axis],
            extents_[axis] - 1};
  }

  Walk walk_;
  std::size_t first_operand_;
  Extents array_strides_, extents_;
};

using Run = std::function<void(const Launch&)>;

// The same write in place, once the journal has what it will overwrite. Each place has `size` elements.
Run keeping_old_rows(Run write, const Places& places, std::int64_t size, std::int64_t element_bytes) {
  return [=, write = std::move(write), row_bytes = size * element_bytes](const Launch& launch) {
    Journal* journal = launch.workers.journal;
    std::byte* state = launch.operands[0];
    if (journal != nullptr && journal->needs_parts(state, places.room() * row_bytes, places.count(), row_bytes))
      places.for_each(launch, 0, places.count(), [&](std::int64_t, std::int64_t offset) {
        journal->keep(state + offset * element_bytes, row_bytes);
      });
    write(launch);
  };
}

// Threads share out separate runs of places, or else the columns, so each element sees its writes in order.
template <class T>
void write_in_order(const Launch& launch, const Places& places, std::int64_t size, const auto& meet) {
  const T* values = launch.operand<T>(1);
  T* y = launch.operand<T>(2 + places.axes());
  const std::int64_t count = places.count();
  if (count == 0) return;
  const auto write = [&](std::int64_t first, std::int64_t last, std::int64_t begin, std::int64_t end) {
    const auto put = [=](std::int64_t from, std::int64_t to) { y[to] = meet(y[to], values[from]); };
    if (size == 1) return places.for_each(launch, first, last, put);
    places.for_each(launch, first, last, [&](std::int64_t i, std::int64_t to) {
      for (std::int64_t j = begin; j < end; ++j) put(i * size + j, to + j);
    });
  };
  if (const std::int64_t runs = places.separate_runs(launch); runs > 1) {
    const std::int64_t length = count / runs;
    return parallel_ranges(
        launch.workers, runs, length * (size + 4),
        [&](std::int64_t first, std::int64_t last, std::byte*) { write(first * length, last * length, 0, size); });
  }
  const auto write_columns = [&](std::int64_t first, std::int64_t last, std::byte*) {
    write(0, count, first * columns_per_item, std::min(last * columns_per_item, size));
  };
  parallel_ranges(launch.workers, ceil_div(size, columns_per_item), count * columns_per_item / 4, write_columns);
}

template <class T>
Run writing_in_order(const Places& places, std::int64_t size, Meeting meeting) {
  const auto with = [&](auto meet) -> Run {
    return [=](const Launch& launch) { write_in_order<T>(launch, places, size, meet); };
  };
  if (!meeting) return with([](T, T value) { return value; });
  if (meeting == Combine::sum) return with([](T old, T value) -> T { return scalar::wrapping_add(old, value); });
  if (meeting == Combine::max) return with([](T old, T value) { return scalar::Formula<Fn::maximum>::of(old, value); });
  return with([](T old, T value) { return scalar::Formula<Fn::minimum>::of(old, value); });
}

// The places are listed at the start of scratch, as rows of the result.
template <class T>
void add_totals(const Launch& launch, const Places& places, const RowSums& sums) {
  auto* listed = reinterpret_cast<std::int64_t*>(launch.scratch);
  places.for_each(launch, 0, places.count(), [=](std::int64_t row, std::int64_t place) { listed[row] = place; });
  sums.add<T>({listed, nullptr, launch.operand<T>(1), nullptr, 0, launch.operand<T>(2 + places.axes())},
              launch.scratch + places.count() * size_of(i64), launch.workers);
}

// The base is the first operand, and `write` changes it where the result lies.
Kernel after_copying_base(Kernel write, const KernelRequest& request) {
  if (request.overwrites[0]) return write;
  const Extents shape = request.shape(0);
  return {[copy = copy_kernel(shape, dense_strides(shape), request.strides[0], request.node.types[0].dtype),
           run = std::move(write.run), result = request.node.operands.size()](const Launch& launch) {
            const std::array operands{launch.operands[0], launch.operands[result]};
            copy.run({operands.data(), nullptr, launch.workers});
            run(launch);
          },
          write.scratch_bytes};
}

}  // namespace

Kernel check_index_kernel(const KernelRequest& request) {
  CheckIndex sized = *request.node.op->as<CheckIndex>();
  sized.extent = request.extent(sized.extent);
  return {[check = std::move(sized), origin = request.node.origin,
           count = count_of(request.shape(0))](const Launch& launch) {
    const std::int64_t extent = extent_of(check.extent), lowest = check.wraps ? -extent : 0;
    const std::int64_t* given = launch.operand<std::int64_t>(0);
    if (copy_if_in_range(given, count, extent, launch.operand<std::int64_t>(1), launch.workers)) return;
    std::transform(given, given + count, launch.operand<std::int64_t>(1), [&](std::int64_t position) {
      if (position >= lowest && position < extent) return position < 0 ? position + extent : position;
      const Site site(origin);
      check.refuse(position);
    });
  }};
}

Kernel gather_kernel(const KernelRequest& request) {
  Places places(request, 1, request.strides[0]);
  const DType dtype = request.node.types[0].dtype;
  const Extents row = part_of(request.shape(0), places.axes()), strides = part_of(request.strides[0], places.axes());
  StridedCopy copy(row, dense_strides(row), strides, dtype);
  const bool has_dense_rows = strides == dense_strides(row);
  return with_type(dtype, [&, count = places.count(), size = count_of(row)]<class T>(T) -> Kernel {
    return {[=, places = std::move(places), copy = std::move(copy)](const Launch& launch) {
      const T* x = launch.operand<T>(0);
      T* y = launch.operand<T>(1 + places.axes());
      parallel_ranges(launch.workers, count, size + 4, [&](std::int64_t first, std::int64_t last, std::byte*) {
        if (size == 1 && places.is_plain_list())
          return gather_listed(x, places.room(), launch.operand<std::int64_t>(1) + first, last - first, y + first);
        if (size == 1)
          return places.for_each(launch, first, last, [&](std::int64_t i, std::int64_t from) { y[i] = x[from]; });
        // Starting a strided copy takes longer than moving a short row.
        if (has_dense_rows)
          return places.for_each(launch, first, last,
                                 [&](std::int64_t i, std::int64_t from) { std::copy_n(x + from, size, y + i * size); });
        places.for_each(launch, first, last, [&](std::int64_t i, std::int64_t from) {
          copy.run(reinterpret_cast<std::byte*>(y + i * size), reinterpret_cast<const std::byte*>(x + from));
        });
      });
    }};
  });
}

Kernel scatter_kernel(const KernelRequest& request) {
  const Extents shape = request.shape(0), strides = dense_strides(shape);
  const Places places(request, 2, strides);
  const DType dtype = request.node.types[0].dtype;
  const Meeting meeting = meeting_of(*request.node.op);
  const std::int64_t size = count_of(part_of(shape, places.axes())), room = places.room();

  Kernel write;
  const bool needs_totals = meeting == Combine::sum && is_float(dtype) &&
                            (uniform_value(request.node.operands[0]) != 0 || places.count() > room);
  if (needs_totals && size == 1 && places.is_plain_list() && ListedSums::suits(places.count(), room, dtype)) {
    const ListedSums sums(places.count(), room);
    write.scratch_bytes = sums.scratch_bytes(dtype);
    with_float_type(dtype, [&]<class T>(T) {
      write.run = [=](const Launch& launch) {
        sums.add(launch.operand<std::int64_t>(2), launch.operand<T>(1), launch.operand<T>(3), launch.scratch,
                 launch.workers);
      };
    });
  } else if (meeting == Combine::sum && dtype == boolean && size == 1 && places.is_plain_list()) {
    write.run = [room, count = places.count()](const Launch& launch) {
      mark_listed(launch.operand<std::int64_t>(2), launch.operand<bool>(1), count, launch.operand<bool>(3), room,
                  launch.workers);
    };
  } else if (needs_totals) {
    const RowSums sums(places.count(), room, size);
    const Places rows(request, 2, dense_strides(part_of(shape, 0, places.axes())));
    write.scratch_bytes = places.count() * size_of(i64) + sums.scratch_bytes();
    with_float_type(dtype,
                    [&]<class T>(T) { write.run = [=](const Launch& launch) { add_totals<T>(launch, rows, sums); }; });
  } else {
    with_type(dtype, [&]<class T>(T) { write.run = writing_in_order<T>(places, size, meeting); });
  }
  if (request.is_journaled) write.run = keeping_old_rows(std::move(write.run), places, size, size_of(dtype));
  return after_copying_base(std::move(write), request);
}

Kernel fused_scatter_kernel(const KernelRequest& request) {
  const Extents shape = request.shape(0);
  const std::int64_t count = request.shape(2)[0], width = count_of(part_of(shape, 1));
  const RowSums sums(count, shape[0], width);
  const std::int64_t list_bytes = count * size_of(i64);
  Kernel write{{}, 2 * list_bytes + sums.scratch_bytes()};
  with_float_type(request.node.types[0].dtype, [&]<class T>(T) {
    write.run = [=, last_source = request.shape(1)[0] - 1, last_place = shape[0] - 1,
                 weight_step = request.strides[2][0]](const Launch& launch) {
      auto *offsets = reinterpret_cast<std::int64_t*>(launch.scratch), *places = offsets + count;
      const std::int64_t *sources = launch.operand<std::int64_t>(3), *targets = launch.operand<std::int64_t>(4);
      for (std::int64_t row = 0; row < count; ++row) {
        offsets[row] = std::clamp<std::int64_t>(sources[row], 0, last_source) * width;
        places[row] = std::clamp<std::int64_t>(targets[row], 0, last_place);
      }
      sums.add<T>({places, offsets, launch.operand<T>(1), launch.operand<T>(2), weight_step, launch.operand<T>(5)},
                  launch.scratch + 2 * list_bytes, launch.workers);
    };
  });
  return after_copying_base(std::move(write), request);
}

}  // namespace tenon::cpu
