// Decides in what order a graph's collectives run, and which share a message.
//
// Each rank decides for itself, and their graphs may differ: in sizes, in how an operand is made, in what is output. So
// the decision rests only on the order in which the program built the collectives, and on which of them need which.
//
// A phase is one collective, one loop or branch that holds some, or a run of sums. Within a phase, a rank may start the
// buckets in any order, so it takes the one in which their values are ready. Say that a backward pass has the sums n2
// and n1 of two batch norms, which later sums need, and the gradients g3, g2 and g1, which none needs:
//
//     level 0    start n2    start g3    finish n2
//     level 1    start n1    start g2    finish n1
//     level 2    start g1    finish g3, g2, g1
//
// No rank waits for a bucket before it has started every other that a rank could be waiting for, so none waits for
// ever.
#pragma once

#include "graph/traverse.hpp"

namespace tenon {

struct Phase {
  struct Bucket {
    Nodes members;           // Collectives of one pattern and dtype.
    int level = 0;           // It needs the results of lower levels.
    bool is_needed = false;  // By a later sum of the phase.
    std::int64_t depth = 0;  // Of its deepest operand in this rank's graph, which tells how late that is ready.
  };

  std::vector<Bucket> buckets;  // The same on every rank.
  NodePtr holder = {};          // A loop or a branch, in place of buckets.
};

std::vector<Phase> phases_of(const Vars& outputs);

}  // namespace tenon
