// Taylor mode through a loop or a branch. Each body has a series of its own, and the derivatives of all orders ride
// beside the values. So do the masks of the guards.
#pragma once

#include "autodiff/taylor/layers.hpp"
#include "autodiff/taylor/series.hpp"

namespace tenon::series {

class BodySeries {
 public:
  // Each list has an entry for each output of the node.
  struct Made {
    std::vector<Vars> orders;
    Vars masks;
  };

  // `order` is as for a Series.
  BodySeries(const NodePtr& node, int order) : node_(node), order_(order) {}

  // Makes a node that has so many more orders, and gives those. The operands are differentiated in `outer`.
  Made extend(Series& outer, int orders);
  // The last order that `extend` gave.
  const Vars& highest() const { return highest_; }

 private:
  std::vector<bool> moving_carries(const Vars& derivatives) const;
  void add_operands(Series& outer);
  void add_mask(Series& outer, std::size_t position);
  void start_bodies();
  void continue_curves(std::size_t from);
  void add_results(std::size_t order);
  bool lacks_a_mask();
  void add_result_masks();

  BodyNode node_;
  int order_;
  std::vector<Layer> layers_{node_.plain()};  // One for each order, from 0.
  Layer masks_ = node_.empty_layer();
  Vars derivatives_ = node_.plain().operands;  // The operands' highest so far, without the zeros that carries get.
  std::vector<bool> is_moving_carry_;
  std::vector<Series> bodies_;
  Vars highest_;
};

}  // namespace tenon::series
