// A node's operands and results as stacks of matrices, and the two ways in which a kernel goes through them.
//
// Small matrices are widened to f64 and interleaved in groups, with one in each lane of a vector. Others are taken one
// at a time, where they lie if their dtype and strides allow.
#pragma once

#include "backends/cpu/linalg/blocks.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon::cpu::linalg {

struct Stack {
  std::int64_t rows, columns, row, column;  // Extents, and then strides.
  Extents batch_strides;
  bool is_dense;

  std::int64_t elements() const { return rows * columns; }
};

struct Stacks {
  explicit Stacks(const KernelRequest& request);

  // Where a matrix starts, in elements.
  std::int64_t offset(std::size_t operand, std::int64_t matrix) const;
  bool is_usable_in_place(std::size_t operand, DType precision) const;
  template <class T>
  Blocks<T> blocks(const Workers& workers) const {
    if constexpr (std::same_as<T, float>) {
      return {f32_tiles, routines.for_f32, workers};
    } else {
      return {tiles, routines.for_f64, workers};
    }
  }

  DType dtype;
  Extents batch;
  std::int64_t count, size;  // Of the matrices, and of the first operand's side.
  std::vector<Stack> all;    // The operands, and then the results.
  GemmTiles<double> tiles;
  GemmTiles<float> f32_tiles;
  const AllRoutines& routines;
};

// Some matrices of each stack, and the scratch in which they are worked on.
class Turn {
 public:
  Turn(const Stacks& of_node, const Launch& launch, std::int64_t first, std::byte* scratch)
      : stacks(of_node), launch_(launch), first_(first), free_(reinterpret_cast<double*>(scratch)) {}

  // In whole cache lines.
  static constexpr std::int64_t room_for(std::int64_t elements) { return round_up(elements, 8); }
  template <class T = double>
  T* take(std::int64_t elements) {
    return reinterpret_cast<T*>(std::exchange(free_, free_ + room_for(elements)));
  }
  // Of a matrix counted from the turn's first.
  template <class T>
  T* in_place(std::size_t operand, std::int64_t matrix = 0) const {
    return launch_.operand<T>(operand) + stacks.offset(operand, first_ + matrix);
  }

  const Stacks& stacks;

 protected:
  template <class T>
  void convert_from(std::size_t operand, std::int64_t matrix, const Matrix<T>& to) const;
  void convert_to(std::size_t result, const double* from, std::int64_t matrices) const;

  const Launch& launch_;
  std::int64_t first_;

 private:
  double* free_;
};

// Interleaved matrices, followed by zeros up to a whole vector of lanes.
class Group : public Turn {
 public:
  Group(const Turn& turn, std::int64_t most_lanes);
  // If each operand and result is loaded or given room once.
  static std::int64_t scratch_elements(const Stacks& stacks, std::int64_t lanes);

  Matrix<double> room(std::size_t operand);
  Matrix<double> load(std::size_t operand);
  void store(std::size_t result, const double* from) const;

  // Runs work(routines, part) on each vector of lanes, where part(matrix) gives those lanes of it.
  template <class Work>
  LaneSet each_vector(const Work& work) const {
    LaneSet failed = 0;
    for (std::int64_t first = 0; first < count; first += stacks.routines.across.lanes) {
      const auto part = [=](const Matrix<double>& a) { return Matrix<double>{a.data + first, a.row, a.column}; };
      failed |= work(stacks.routines.across, part) << first;
    }
    return failed;
  }

  const std::int64_t count, lanes;

 private:
  double* staging_;
};

// One matrix, worked on in T, which is no narrower than its dtype.
template <class T>
class Single : public Turn {
 public:
  Single(const Turn& turn, const Workers& workers) : Turn(turn), blocks(stacks.blocks<T>(workers)) {}

  bool is_usable_in_place(std::size_t operand) const {
    return stacks.is_usable_in_place(operand, detail::dtype_for<T>());
  }
  Matrix<const T> read(std::size_t operand);
  void load(std::size_t operand, const Matrix<T>& to) const;
  Matrix<T> room(std::size_t result);
  // What `room` gave.
  void store(std::size_t result, const T* from) const;

  const Blocks<T> blocks;
};
extern template class Single<float>;
extern template class Single<double>;

// One op's work, in both ways. Each gives the lanes that failed; a single matrix is lane 0.
struct Method {
  std::function<LaneSet(Group&)> on_group;
  // It may read each operand, and make room for each result, once.
  std::function<LaneSet(const Turn&, const Workers&)> on_single;
  std::int64_t lanes;               // Of a group; or 0, for single matrices.
  std::int64_t work;                // For each matrix, in multiply-adds.
  std::int64_t extra_elements = 0;  // What `on_single` takes.
  // Without it, the last result of a matrix that fails is NaN.
  void (*refuse)(std::int64_t matrix, std::int64_t count) = nullptr;
  bool widens = true;  // Whether `on_single` may work in f64 on f32.
};

Kernel stack_kernel(Stacks stacks, Method method, const Origin& origin);

}  // namespace tenon::cpu::linalg
