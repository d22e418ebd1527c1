#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "graph/node.hpp"

namespace tenon {

// A T for every value, default-constructed until it is set. A node stands for its first output.
// Values made together have neighbouring ids, so pages of them keep passes over large graphs in cache. After a rewrite
// most ids are unused, so a page only points to a large T.
template <class T>
class ValueMap {
 public:
  T& operator[](const Var& var) { return at(id_of(var)); }
  T& operator[](const Node& node) { return at(node.id); }

  std::vector<T> operator[](const Vars& vars) {
    std::vector<T> values;
    values.reserve(vars.size());
    for (const Var& var : vars) values.push_back((*this)[var]);
    return values;
  }

  void set(const Vars& vars, const std::vector<T>& values) {
    for (std::size_t i = 0; i < vars.size(); ++i) (*this)[vars[i]] = values[i];
  }
  void set(const Node& node, std::vector<T> of_outputs) {
    for (std::size_t i = 0; i < of_outputs.size(); ++i) at(node.id + i) = std::move(of_outputs[i]);
  }
  void fill(const Vars& vars, const T& value) {
    for (const Var& var : vars) (*this)[var] = value;
  }

 private:
  static constexpr std::uint64_t page_size = 64;
  static constexpr std::size_t chunk_size = 16;
  static constexpr bool is_small = std::is_scalar_v<T>;

  T& at(std::uint64_t id) {
    auto& entry = pages_[id / page_size][id % page_size];
    if constexpr (is_small) {
      return entry;
    } else {
      return *(entry != nullptr ? entry : entry = &fresh());
    }
  }

  T& fresh() {
    if (chunks_.empty() || used_ == chunk_size) chunks_.push_back(std::make_unique<std::array<T, chunk_size>>());
    used_ = used_ % chunk_size + 1;
    return (*chunks_.back())[used_ - 1];
  }

  std::unordered_map<std::uint64_t, std::array<std::conditional_t<is_small, T, T*>, page_size>> pages_;
  std::vector<std::unique_ptr<std::array<T, chunk_size>>> chunks_;
  std::size_t used_ = 0;  // Of the last chunk.
};

}  // namespace tenon
