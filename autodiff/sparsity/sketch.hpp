// What holds of a value at every point: the set of each of its elements, and its numbers if it is a constant.
//
// An axis whose extent is still a name has a single position here, which stands for all of them.
#pragma once

#include "autodiff/sparsity/sets.hpp"

namespace tenon::sparsity {

// With 1 for each name.
Extents sketched_extents(const Shape& shape);
std::size_t sketched_count(const Shape& shape);
// So many times one set, within the memory limit.
std::vector<SetId> filled(std::size_t count, SetId set);

// A cheap handle. It stores a set for each element only where it must, so that adding a few elements to a large value
// costs those few: the reverse of x[i] does that, at each step of a loop.
class Sketch {
 public:
  struct Entry {
    std::size_t position;
    SetId set;
  };
  // The sets in row-major order. It lasts as long as its sketch stays unchanged and in place.
  struct Reader {
    const SetId* sets;
    std::size_t step;
    SetId operator[](std::size_t position) const { return sets[position * step]; }
  };

  explicit Sketch(SetId everywhere = fixed) : everywhere_(everywhere) {}
  explicit Sketch(std::vector<SetId> sets);
  // Its elements are `fixed` until `find_zeros` has looked at them.
  explicit Sketch(Tensor constant) : constant_(std::move(constant)), may_hide_zeros_(true) {}
  // `count` elements, in rows that are all alike.
  static Sketch repeating(const Sketch& row, std::size_t row_length, std::size_t count, Sets& sets);
  static Sketch sum(Sketch a, Sketch b, std::size_t count, Sets& sets);

  // Null unless the numbers are known.
  const Tensor* constant() const { return Access::array(constant_) != nullptr ? &constant_ : nullptr; }
  void forget_constant() { constant_ = Tensor(); }
  void find_zeros();

  bool is_uniform() const { return !stored_; }
  bool is_everywhere(SetId set) const { return is_uniform() && everywhere_ == set; }
  // Whether any element may depend on the variables.
  bool varies() const { return stored_ ? stored_->varies : everywhere_ > fixed; }
  Reader read(Sets& sets) const;
  // Along the first axis: one row, and the union of them all.
  Sketch row(std::size_t position, std::size_t row_length, Sets& sets) const;
  Sketch any_row(std::size_t row_length, Sets& sets) const;

  // These change a value of `count` elements, in place if no other sketch shares them.
  void add(std::span<const Entry> entries, std::size_t count, Sets& sets);
  void overwrite(std::span<const Entry> entries, std::size_t count, Sets& sets);

 private:
  // Either `sets` has the first elements, which repeat, or it is empty and `entries` has what is added to zeros.
  struct Stored {
    std::size_t count;
    std::vector<SetId> sets = {};
    std::vector<Entry> entries = {};
    bool varies = false;
  };

  bool has_only_entries() const { return stored_ && stored_->sets.empty(); }
  Stored& to_be_changed(std::span<const Entry> entries, std::size_t count);

  SetId everywhere_ = fixed;
  std::shared_ptr<Stored> stored_;
  Tensor constant_;
  bool may_hide_zeros_ = false;
};
using Sketches = std::vector<Sketch>;

}  // namespace tenon::sparsity
