#include "backends/cpu/indexing/row_sums.hpp"

#include <array>
#include <bit>
#include <numeric>

#include "backends/cpu/gemm/gemm_tiles.hpp"
#include "backends/cpu/parallel.hpp"
#include "graph/node.hpp"

#ifndef TENON_ROW_SUMS_ONCE
#define TENON_ROW_SUMS_ONCE
namespace tenon::cpu {
namespace {

// So many rows are summed in their own dtype. The sums of such runs are added up in f64.
constexpr std::int64_t rows_per_run = 32;
constexpr std::int64_t rows_fetched_ahead = 8;

template <class T>
struct SortedRow {
  const T* elements;
  T weight;
};

template <class T>
struct SortedRows {
  const SortedRow<T>* rows;    // Followed by `rows_fetched_ahead` more.
  const std::int64_t* ends;    // Of each group. The one before the first is 0.
  const std::int64_t* places;  // Of each group, or null if it is its own.
  T* result;
  std::int64_t width;
};

template <class T>
using GroupAdder = void (*)(const SortedRows<T>&, std::int64_t first_group, std::int64_t last_group);

}  // namespace
}  // namespace tenon::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/indexing/row_sums.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr std::int64_t lanes_of = hn::MaxLanes(hn::ScalableTag<T>());

// Puts the sum of some columns of the rows in `to`, or adds it. With 0 for `Vectors`, they fill part of one.
template <int Vectors, class T>
HWY_INLINE void sum_run(std::span<const SortedRow<T>> rows, std::int64_t column, std::int64_t columns, T* to,
                        bool adds) {
  constexpr hn::ScalableTag<T> d;
  constexpr int count = std::max(Vectors, 1);
  hn::Vec<decltype(d)> sums[count];
  TENON_UNROLLED for (int i = 0; i < count; ++i) sums[i] = hn::Set(d, T{-0.0});
  for (const SortedRow<T>& row : rows) {
    const T *elements = row.elements + column, *later = (&row)[rows_fetched_ahead].elements + column;
    const auto weight = hn::Set(d, row.weight);
    TENON_UNROLLED for (int i = 0; i < count; ++i) {
      if (bytes_of<T>(i * lanes_of<T>) % buffer_alignment == 0) hwy::Prefetch(later + i * lanes_of<T>);
      const auto term =
          Vectors == 0 ? partial_vector::load(d, elements, columns) : hn::LoadU(d, elements + i * lanes_of<T>);
      sums[i] = hn::MulAdd(weight, term, sums[i]);
    }
  }
  TENON_UNROLLED for (int i = 0; i < count; ++i)
      partial_vector::put(d, sums[i], to + i * lanes_of<T>, Vectors == 0 ? columns : lanes_of<T>, adds);
}

template <int Vectors, class T>
HWY_INLINE void add_columns(std::span<const SortedRow<T>> rows, std::int64_t column, std::int64_t columns, T* result) {
  if (std::ssize(rows) <= rows_per_run) return sum_run<Vectors>(rows, column, columns, result + column, true);
  constexpr auto most = static_cast<std::size_t>(std::max(Vectors, 1) * lanes_of<T>);
  std::array<double, most> totals;
  std::array<T, most> run;
  std::copy_n(result + column, columns, totals.begin());
  for (std::size_t first = 0; first < rows.size(); first += rows_per_run) {
    sum_run<Vectors>(rows.subspan(first, std::min<std::size_t>(rows_per_run, rows.size() - first)), column, columns,
                     run.data(), false);
    std::transform(run.begin(), run.begin() + columns, totals.begin(), totals.begin(), std::plus<double>());
  }
  std::transform(totals.begin(), totals.begin() + columns, result + column, [](double total) { return T(total); });
}

template <class T>
void add_groups(const SortedRows<T>& sorted, std::int64_t first_group, std::int64_t last_group) {
  constexpr std::int64_t lanes = lanes_of<T>;
  const std::int64_t width = sorted.width;
  for (std::int64_t group = first_group; group < last_group; ++group) {
    const std::span rows(sorted.rows + sorted.ends[group - 1], sorted.rows + sorted.ends[group]);
    if (rows.empty()) continue;
    T* result = sorted.result + (sorted.places != nullptr ? sorted.places[group] : group) * width;
    std::int64_t column = 0;
    for (; column + 8 * lanes <= width; column += 8 * lanes) add_columns<8>(rows, column, 8 * lanes, result);
    for (; column + 2 * lanes <= width; column += 2 * lanes) add_columns<2>(rows, column, 2 * lanes, result);
    for (; column < width; column += lanes) add_columns<0>(rows, column, std::min(lanes, width - column), result);
  }
}

GroupAdder<float> f32_adder() { return add_groups<float>; }
GroupAdder<double> f64_adder() { return add_groups<double>; }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {
namespace {

HWY_EXPORT(f32_adder);
HWY_EXPORT(f64_adder);

template <class T>
GroupAdder<T> group_adder() {
  if constexpr (std::same_as<T, float>)
    return HWY_DYNAMIC_DISPATCH(f32_adder)();
  else
    return HWY_DYNAMIC_DISPATCH(f64_adder)();
}

// The slot of a hash table that has the place, which gets one if it had none.
std::int64_t slot_for(std::int64_t place, std::span<std::int64_t> slots) {
  std::size_t slot = mix_hash(0, static_cast<std::size_t>(place)) & (slots.size() - 1);
  while (slots[slot] >= 0 && slots[slot] != place) slot = (slot + 1) & (slots.size() - 1);
  slots[slot] = place;
  return static_cast<std::int64_t>(slot);
}

// Rows of one element are not worth sorting. There is a total for each place from `first` on.
template <class T>
void add_elements(const RowsToAdd<T>& rows, std::int64_t count, std::int64_t first, std::span<double> totals) {
  std::ranges::fill(totals, -0.0);
  for (std::int64_t row = 0; row < count; ++row)
    totals.data()[rows.places[row] - first] += static_cast<double>(*rows.elements_of(row, 1) * rows.weight_of(row));
  std::transform(totals.begin(), totals.end(), rows.result + first, rows.result + first,
                 [](double total, T old) { return T(old + total); });
}

}  // namespace

RowSums::RowSums(std::int64_t count, std::int64_t room, std::int64_t width)
    : count_(count),
      width_(width),
      is_hashed_(room / 8 > count),
      groups_(is_hashed_ ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * count))) : room) {}

std::int64_t RowSums::scratch_bytes() const {
  return bytes_of<SortedRow<double>>(count_ + rows_fetched_ahead) +
         bytes_of<std::int64_t>((is_hashed_ ? 2 : 1) * groups_ + 2);
}

// A counting sort, which keeps the rows of each place in their order.
template <class T>
void RowSums::add(const RowsToAdd<T>& rows, std::byte* scratch, const Workers& workers) const {
  if (count_ == 0) return;
  if (width_ == 1) {
    // Though they are few beside the room, they may lie close together, as those of one block of a large value do.
    const auto [first, last] = is_hashed_ ? std::ranges::minmax(std::span(rows.places, rows.places + count_))
                                          : std::ranges::minmax_result<std::int64_t>{0, groups_ - 1};
    if (const std::int64_t reach = last - first + 1; bytes_of<double>(reach) <= scratch_bytes())
      return add_elements(rows, count_, first, {reinterpret_cast<double*>(scratch), static_cast<std::size_t>(reach)});
  }
  auto* sorted = reinterpret_cast<SortedRow<T>*>(scratch);
  auto* ends = reinterpret_cast<std::int64_t*>(sorted + count_ + rows_fetched_ahead) + 1;
  const std::span slots(ends + groups_ + 1, static_cast<std::size_t>(is_hashed_ ? groups_ : 0));
  const auto group_of = [&](std::int64_t row) {
    return is_hashed_ ? slot_for(rows.places[row], slots) : rows.places[row];
  };
  std::ranges::fill(slots, -1);
  std::fill_n(ends - 1, groups_ + 2, 0);
  for (std::int64_t row = 0; row < count_; ++row) ++ends[group_of(row) + 1];
  // Each group's end begins at its start, and moves on as its rows arrive.
  std::partial_sum(ends, ends + groups_, ends);
  for (std::int64_t row = 0; row < count_; ++row)
    sorted[ends[group_of(row)]++] = {rows.elements_of(row, width_), rows.weight_of(row)};
  std::fill_n(sorted + count_, rows_fetched_ahead, sorted[0]);

  const SortedRows<T> groups{sorted, ends, is_hashed_ ? slots.data() : nullptr, rows.result, width_};
  parallel_ranges(workers, groups_, 1 + count_ * width_ / groups_,
                  [&, add_groups = group_adder<T>()](std::int64_t first, std::int64_t last, std::byte*) {
                    add_groups(groups, first, last);
                  });
}

template void RowSums::add(const RowsToAdd<float>&, std::byte*, const Workers&) const;
template void RowSums::add(const RowsToAdd<double>&, std::byte*, const Workers&) const;

}  // namespace tenon::cpu
#endif
