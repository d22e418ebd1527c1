#include "backends/cpu/linalg/stacks.hpp"

#include <atomic>
#include <bit>
#include <cmath>

#include "backends/cpu/linalg/tuning.hpp"
#include "core/strides.hpp"
#include "ops/build.hpp"

namespace tenon::cpu::linalg {
namespace {

// The axes after the batch are a matrix, a column or one number.
Stack stack_of(const Extents& shape, const Extents& strides, std::size_t batch_rank) {
  const auto extent = [&](std::size_t axis) { return axis < shape.size() ? shape[axis] : 1; };
  const auto stride = [&](std::size_t axis) { return extent(axis) > 1 ? strides[axis] : 1; };
  bool is_dense = true;
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; expected *= shape[axis])
    is_dense = is_dense && (shape[axis] == 1 || strides[axis] == expected);
  return {extent(batch_rank),     extent(batch_rank + 1),          stride(batch_rank),
          stride(batch_rank + 1), part_of(strides, 0, batch_rank), is_dense};
}

// Tasks must not throw, and may finish in any order.
class FirstFailure {
 public:
  explicit FirstFailure(std::int64_t none) : matrix_(none) {}

  void note(std::int64_t first, LaneSet lanes) {
    if (lanes == 0) return;
    const std::int64_t failed = first + std::countr_zero(lanes);
    for (std::int64_t known = matrix_; failed < known && !matrix_.compare_exchange_weak(known, failed);) continue;
  }
  std::int64_t matrix() const { return matrix_; }

 private:
  std::atomic<std::int64_t> matrix_;
};

}  // namespace

Stacks::Stacks(const KernelRequest& request)
    : dtype(request.node.types[0].dtype),
      batch(request.shape(0)),
      size(batch.back()),
      tiles(gemm_tiles<double>()),
      f32_tiles(gemm_tiles<float>()),
      routines(all_routines()) {
  batch.resize(batch.size() - 2);
  count = count_of(batch);
  all.reserve(request.strides.size() + request.node.types.size());
  for (std::size_t i = 0; i < request.strides.size(); ++i)
    all.push_back(stack_of(request.shape(i), request.strides[i], batch.size()));
  for (std::size_t i = 0; i < request.node.types.size(); ++i) {
    const Extents shape = request.result_shape(i);
    all.push_back(stack_of(shape, dense_strides(shape), batch.size()));
  }
}

std::int64_t Stacks::offset(std::size_t operand, std::int64_t matrix) const {
  const Stack& stack = all[operand];
  if (stack.is_dense) return matrix * stack.elements();
  std::int64_t total = 0;
  for (std::size_t axis = batch.size(); matrix > 0; matrix /= batch[axis]) {
    if (--axis == 0) return total + matrix * stack.batch_strides[0];
    total += matrix % batch[axis] * stack.batch_strides[axis];
  }
  return total;
}

bool Stacks::is_usable_in_place(std::size_t operand, DType precision) const {
  return dtype == precision && (all[operand].row == 1 || all[operand].column == 1);
}

template <class T>
void Turn::convert_from(std::size_t operand, std::int64_t matrix, const Matrix<T>& to) const {
  const Stack& stack = stacks.all[operand];
  const auto convert_all = [&]<class From>(const From* data) {
    const Matrix<const From> from{data, stack.row, stack.column};
    if (stack.column == 1 && to.column == 1) {
      for (std::int64_t i = 0; i < stack.rows; ++i) std::copy_n(&from(i, 0), stack.columns, &to(i, 0));
    } else if (stack.row == 1 && to.row == 1) {
      for (std::int64_t j = 0; j < stack.columns; ++j) std::copy_n(&from(0, j), stack.rows, &to(0, j));
    } else {
      for (std::int64_t i = 0; i < stack.rows; ++i)
        for (std::int64_t j = 0; j < stack.columns; ++j) to(i, j) = from(i, j);
    }
  };
  stacks.dtype == f32 ? convert_all(in_place<float>(operand, matrix)) : convert_all(in_place<T>(operand, matrix));
}

void Turn::convert_to(std::size_t result, const double* from, std::int64_t matrices) const {
  const std::int64_t elements = stacks.all[result].elements();
  std::transform(from, from + matrices * elements, launch_.operand<float>(result) + first_ * elements,
                 convert<float, double>);
}

// ---- Groups ----

namespace {

std::int64_t most_elements(const Stacks& stacks) {
  return std::ranges::max_element(stacks.all, {}, &Stack::elements)->elements();
}

}  // namespace

Group::Group(const Turn& turn, std::int64_t most_lanes)
    : Turn(turn),
      count(std::min(most_lanes, stacks.count - first_)),
      lanes(stacks.tiles.whole_vectors(count)),
      staging_(stacks.dtype == f32 ? take(most_elements(stacks) * lanes) : nullptr) {}

std::int64_t Group::scratch_elements(const Stacks& stacks, std::int64_t lanes) {
  std::int64_t total = room_for(most_elements(stacks) * lanes);
  for (const Stack& stack : stacks.all) total += room_for(stack.elements() * lanes);
  return total;
}

Matrix<double> Group::room(std::size_t operand) {
  const Stack& stack = stacks.all[operand];
  return {take(stack.elements() * lanes), stack.columns * lanes, lanes};
}

Matrix<double> Group::load(std::size_t operand) {
  const Stack& stack = stacks.all[operand];
  const std::int64_t elements = stack.elements();
  const Matrix<double> to = room(operand);
  if (count < lanes) std::fill_n(to.data, elements * lanes, 0.0);
  if (!stack.is_dense || count == 1) {
    for (std::int64_t lane = 0; lane < count; ++lane)
      convert_from<double>(operand, lane, {to.data + lane, to.row, to.column});
    return to;
  }
  if (stacks.dtype == f32) std::copy_n(launch_.operand<float>(operand) + first_ * elements, count * elements, staging_);
  stacks.tiles.copy({stacks.dtype == f64 ? in_place<double>(operand) : staging_, 1, elements}, {to.data, lanes},
                    elements, count);
  return to;
}

void Group::store(std::size_t result, const double* from) const {
  const std::int64_t elements = stacks.all[result].elements();
  stacks.tiles.copy({from, 1, lanes}, {stacks.dtype == f64 ? in_place<double>(result) : staging_, elements}, count,
                    elements);
  if (stacks.dtype == f32) convert_to(result, staging_, count);
}

// ---- Single matrices ----

template <class T>
Matrix<const T> Single<T>::read(std::size_t operand) {
  const Stack& stack = stacks.all[operand];
  if (is_usable_in_place(operand)) return {in_place<T>(operand), stack.row, stack.column};
  T* const data = take<T>(stack.elements());
  const Matrix<T> copy =
      stack.row == 1 && stack.column != 1 ? Matrix<T>{data, 1, stack.rows} : Matrix<T>{data, stack.columns};
  convert_from(operand, 0, copy);
  return readable(copy);
}

template <class T>
void Single<T>::load(std::size_t operand, const Matrix<T>& to) const {
  const Stack& stack = stacks.all[operand];
  if (!is_usable_in_place(operand)) return convert_from(operand, 0, to);
  blocks.copy({in_place<T>(operand), stack.row, stack.column}, to, stack.rows, stack.columns);
}

template <class T>
Matrix<T> Single<T>::room(std::size_t result) {
  const Stack& stack = stacks.all[result];
  return {is_usable_in_place(result) ? in_place<T>(result) : take<T>(stack.elements()), stack.columns};
}

template <class T>
void Single<T>::store(std::size_t result, const T* from) const {
  if constexpr (std::same_as<T, double>)
    if (stacks.dtype == f32) convert_to(result, from, 1);
}

template class Single<float>;
template class Single<double>;

// ---- The kernel ----

namespace {

std::int64_t single_scratch_elements(const Stacks& stacks, const Method& method) {
  std::int64_t total = method.extra_elements;
  for (std::size_t i = 0; i < stacks.all.size(); ++i)
    if (!stacks.is_usable_in_place(i, method.widens ? f64 : stacks.dtype))
      total += Turn::room_for(stacks.all[i].elements());
  return total;
}

std::int64_t block_scratch_bytes(const Stacks& stacks) {
  const std::int64_t size = stacks.size, columns = stacks.all.back().columns;
  return round_up(std::max(stacks.blocks<float>({}).worker_scratch_bytes(size, columns),
                           stacks.blocks<double>({}).worker_scratch_bytes(size, columns)),
                  buffer_alignment);
}

void fill_with_nan(const Stacks& stacks, const Launch& launch, std::int64_t first, LaneSet lanes) {
  const std::size_t result = stacks.all.size() - 1;
  const std::int64_t elements = stacks.all[result].elements();
  // The lanes that pad a group fail too.
  for (std::int64_t matrix = first; lanes != 0 && matrix < stacks.count; ++matrix, lanes >>= 1U) {
    if ((lanes & 1U) == 0) continue;
    const auto fill = [&]<class T>(T* data) { std::fill_n(data + matrix * elements, elements, T{NAN}); };
    stacks.dtype == f32 ? fill(launch.operand<float>(result)) : fill(launch.operand<double>(result));
  }
}

}  // namespace

Kernel stack_kernel(Stacks stacks, Method method, const Origin& origin) {
  const bool in_groups = method.lanes > 0;
  const std::int64_t lanes = in_groups ? method.lanes : 1;
  const std::int64_t own_bytes =
      bytes_of<double>(in_groups ? Group::scratch_elements(stacks, lanes) : single_scratch_elements(stacks, method));
  const std::int64_t block_bytes = in_groups ? 0 : block_scratch_bytes(stacks);
  // Either way gives the same bits.
  const bool shares_each = !in_groups && (stacks.count == 1 || stacks.size >= tuning::linalg::least_shared_size);
  constexpr std::int64_t start_cost = 300;  // Of a turn, in cheap element operations.
  std::int64_t turn_cost = start_cost + method.work * lanes / stacks.routines.across.lanes;
  for (const Stack& stack : stacks.all) turn_cost += 2 * lanes * stack.elements();

  auto run = [=, stacks = std::move(stacks), method = std::move(method)](const Launch& launch) {
    FirstFailure failure(stacks.count);
    const auto note = [&](std::int64_t first, LaneSet failed) {
      method.refuse != nullptr ? failure.note(first, failed) : fill_with_nan(stacks, launch, first, failed);
    };
    const auto take_single = [&](std::int64_t matrix, std::byte* scratch, const Workers& workers) {
      note(matrix, method.on_single({stacks, launch, matrix, scratch}, workers));
    };
    const auto take_turns = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t matrix = first * lanes; matrix < last * lanes; matrix += lanes) {
        if (in_groups) {
          Group group({stacks, launch, matrix, scratch}, lanes);
          note(matrix, method.on_group(group));
        } else {
          take_single(matrix, scratch + block_bytes, {1, scratch});
        }
      }
    };
    if (shares_each) {
      for (std::int64_t matrix = 0; matrix < failure.matrix(); ++matrix)
        take_single(matrix, launch.scratch, launch.workers);
    } else if (stacks.count <= lanes) {
      take_turns(0, 1, launch.workers.scratch);
    } else {
      parallel_ranges(launch.workers, ceil_div(stacks.count, lanes), turn_cost, take_turns);
    }
    if (failure.matrix() == stacks.count) return;
    const Site site(origin);
    method.refuse(failure.matrix(), stacks.count);
  };
  return {std::move(run), shares_each ? own_bytes : 0, block_bytes + (shares_each ? 0 : own_bytes)};
}

}  // namespace tenon::cpu::linalg
