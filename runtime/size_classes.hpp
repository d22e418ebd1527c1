// Sorts calls into classes, each of which is optimised and planned once. A call's class follows from its arguments'
// shapes and strides alone, so no result depends on the calls before it.
//
// An extent of up to 4 is a class by itself, and is planned as that number. The others go up to 16, 64, 256 and so on.
// For an input f32[batch, time, 8], a call with [3, 100, 8] is planned as [3, time, 8], with time from 65 to 256.
// For a name in the state of a small loop, each extent up to 16 is a class by itself.
#pragma once

#include <span>

#include "graph/traverse.hpp"

namespace tenon {

struct Classified {
  Extents key;    // Equal for the calls of one class.
  Extents sizes;  // Each name's number, and then any strides that do not follow from those.
};

// The named extents of a function's inputs.
class Signature {
 public:
  Signature(Vars inputs, const Body& body);

  bool has_names() const { return !names_.empty(); }
  // Throws as `match_arguments` does.
  Classified classify(std::span<const Tensor> arguments) const;

  // What stands for each name in a class, and the strides of each argument.
  Meanings meanings_in(const Extents& key) const;
  std::vector<Shape> strides_in(const Extents& key) const;

 private:
  struct Source {
    std::size_t input, axis;
  };
  Extents sizes_of(std::span<const Tensor> arguments) const;

  Vars inputs_;
  std::vector<std::string> names_;
  std::vector<std::optional<Source>> sources_;  // For each name, an extent that is that name alone.
  Extents longest_exact_;                       // For each name, the greatest extent that is a class by itself.
  std::vector<Shape> shapes_;                   // Of the inputs, with a size for each name.
};

// What the type rules of some bodies left open about their sizes. Checking this takes the place of running them again.
class Conditions {
 public:
  void add(const Body& body);
  bool hold(Sizes sizes) const;

 private:
  void require_nonnegative(const Dim& dim);

  std::set<Dim, ShapeOrder> nonnegative_;
  std::set<Shape, ShapeOrder> shapes_seen_;
  Nodes users_ops_;  // Only their own rules know what they accept.
};

}  // namespace tenon
