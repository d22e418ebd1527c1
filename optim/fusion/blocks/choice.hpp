// Decides which regions will run in blocks, and what each must give to the rest of the graph.
#pragma once

#include "optim/fusion/blocks/regions.hpp"

namespace tenon::blocks {

// A region as it will run: without the members that nothing needs, or that are better computed outside.
struct Work {
  const RegionAxes& axes;
  std::size_t index;  // Of the region.
  Nodes members;
  Vars results;
};

class Choice {
 public:
  explicit Choice(const SortedGraph& graph);

  std::unique_ptr<Regions> regions;
  std::vector<Work> accepted;
  std::vector<std::pair<NodePtr, std::string_view>> declined;  // The last member of each other region, and why.

 private:
  void decide(const Vars& outputs);
  void need(Vars values);
  Work work_of(std::size_t index);
  bool finds_waste();

  std::vector<Vars> wanted_;  // Of each region, counted from 1.
  std::size_t open_ = 0;      // The regions up to this one are yet to be decided.
  ValueMap<bool> is_needed_, is_computed_outside_;
  Vars computed_once_;
};

}  // namespace tenon::blocks
