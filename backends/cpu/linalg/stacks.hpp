// A node's operands and results as stacks of matrices, and the two ways in which a kernel goes through them.
//
// All work is in f64. Small matrices are interleaved in groups, with one in each lane of a vector. Others are taken one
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
  bool is_usable_in_place(std::size_t operand) const;

  DType dtype;
  Extents batch;
  std::int64_t count, size;  // Of the matrices, and of the first operand's side.
  std::vector<Stack> all;    // The operands, and then the results.
  GemmTiles<double> tiles;
  const Routines& routines;
};

// Some matrices of each stack, and the scratch in which they are worked on.
class Turn {
 public:
  Turn(const Stacks& of_node, const Launch& launch, std::int64_t first, std::byte* scratch)
      : stacks(of_node), launch_(launch), first_(first), free_(reinterpret_cast<double*>(scratch)) {}

  // In whole cache lines.
  static constexpr std::int64_t room_for(std::int64_t elements) { return round_up(elements, 8); }
  double* take(std::int64_t elements) { return std::exchange(free_, free_ + room_for(elements)); }

  const Stacks& stacks;

 protected:
  // For a matrix counted from the turn's first.
  double* in_place(std::size_t operand, std::int64_t matrix = 0) const;
  void convert_from(std::size_t operand, std::int64_t matrix, const Writable& to) const;
  void convert_to(std::size_t result, const double* from, std::int64_t matrices) const;

  const Launch& launch_;
  std::int64_t first_;

 private:
  double* free_;
};

// As many matrices as there are lanes, or fewer and then zeros.
class Group : public Turn {
 public:
  Group(const Stacks& of_node, const Launch& launch, std::int64_t first, std::byte* scratch);
  // If each operand and result is loaded or given room once.
  static std::int64_t scratch_elements(const Stacks& stacks);

  Writable room(std::size_t operand);
  Writable load(std::size_t operand);
  void store(std::size_t result, const double* from) const;

  const std::int64_t lanes, count;

 private:
  double* staging_;
};

// One matrix.
class Single : public Turn {
 public:
  Single(const Stacks& of_node, const Launch& launch, std::int64_t first, std::byte* scratch, const Blocks& to_use)
      : Turn(of_node, launch, first, scratch), blocks(to_use) {}
  // If each operand is read, and each result given room, once.
  static std::int64_t scratch_elements(const Stacks& stacks);

  Readable read(std::size_t operand);
  void load(std::size_t operand, const Writable& to) const;
  Writable room(std::size_t result);
  // What `room` gave.
  void store(std::size_t result, const double* from) const;

  const Blocks& blocks;
};

// One op's work, in both ways. Each gives the lanes that failed; a single matrix is lane 0.
struct Method {
  std::function<LaneSet(Group&)> on_group;
  std::function<LaneSet(Single&)> on_single;
  bool in_groups;
  std::int64_t work;                // For each matrix, in multiply-adds.
  std::int64_t extra_elements = 0;  // What `on_single` takes.
  void (*refuse)(std::int64_t matrix, std::int64_t count) = nullptr;
};

Kernel stack_kernel(Stacks stacks, Method method, const Origin& origin);

}  // namespace tenon::cpu::linalg
