#pragma once

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/node.hpp"

namespace tenon {

// A T for every value, default-constructed until it is set. A node stands for its first output.
// Values made together have neighbouring ids, so pages of them keep passes over large graphs in cache. After a rewrite
// most ids are unused, so a page only points to a large T.
template <class T>
class ValueMap {
 public:
  ValueMap() = default;
  ValueMap(ValueMap&&) noexcept = default;
  ValueMap& operator=(ValueMap&&) noexcept = default;

  T& operator[](const Var& var) { return at(id_of(var)); }
  T& operator[](const Node& node) { return at(node.id); }

  std::vector<T> operator[](VarSpan vars) {
    std::vector<T> values;
    values.reserve(vars.size());
    for (const Var& var : vars) values.push_back((*this)[var]);
    return values;
  }

  void set(VarSpan vars, const std::vector<T>& values) {
    for (std::size_t i = 0; i < vars.size(); ++i) (*this)[vars[i]] = values[i];
  }
  void set(const Node& node, std::vector<T> of_outputs) {
    for (std::size_t i = 0; i < of_outputs.size(); ++i) at(node.id + i) = std::move(of_outputs[i]);
  }
  void fill(VarSpan vars, const T& value) {
    for (const Var& var : vars) (*this)[var] = value;
  }

 private:
  static constexpr std::uint64_t page_size = 64;
  static constexpr bool is_small = std::is_scalar_v<T>;

  T& at(std::uint64_t id) {
    auto& entry = pages_[id / page_size][id % page_size];
    if constexpr (is_small) {
      return entry;
    } else {
      return *(entry != nullptr ? entry : entry = &fresh());
    }
  }

  // A chunk never outgrows its first reservation, so values stay where they are.
  T& fresh() {
    if (chunks_.empty() || chunks_.back().size() == chunks_.back().capacity())
      chunks_.emplace_back().reserve(std::size_t{8} << std::min<std::size_t>(chunks_.size(), 7));
    return chunks_.back().emplace_back();
  }

  std::unordered_map<std::uint64_t, std::array<std::conditional_t<is_small, T, T*>, page_size>> pages_;
  std::vector<std::vector<T>> chunks_;
};

}  // namespace tenon
