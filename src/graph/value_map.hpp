#pragma once

#include <array>
#include <unordered_map>

#include "graph/node.hpp"

namespace tenon {

// A T for every value, default-constructed until it is set. A node stands for its first output.
// Values made together have neighbouring ids, so pages of them keep passes over large graphs in cache.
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
  static constexpr std::uint64_t page_size = 32;

  T& at(std::uint64_t id) { return pages_[id / page_size][id % page_size]; }

  std::unordered_map<std::uint64_t, std::array<T, page_size>> pages_;
};

}  // namespace tenon
