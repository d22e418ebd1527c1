// Each adds the work for one kind of node to its sequence.
#pragma once

#include "backends/cuda/sequence.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::cuda {

// A routine of the kernel IR over the node's operands and results, with a thread for each point of its grid.
void add_routine(Sequence& work, std::shared_ptr<const ir::Instance> instance);
// A reduction, a softmax or a FusedRows node.
void add_rows(Sequence& work);

void add_cumulative(Sequence& work);
void add_recurrence(Sequence& work);

void add_matmul(Sequence& work);
void add_grouped_matmul(Sequence& work);
void add_convolution(Sequence& work);
void add_window_argmax(Sequence& work);

void add_check_index(Sequence& work);
void add_gather(Sequence& work);
void add_scatter(Sequence& work);
void add_argsort(Sequence& work);

struct Sorted {
  Place keys, order;  // The keys, ascending, and where each came from.
};
// A stable sort of the keys that an expression of `i` gives, which lie in [0, bound).
Sorted sort_by(Sequence& work, std::int64_t count, Parameters parameters, std::string_view key, std::uint64_t bound);

// A number, or an elementwise op on the operands named in `x`, as an expression.
std::string expression_for(const Node& node, const std::vector<std::string>& x);
// The struct of device/kernels.cuh that combines elements so.
std::string combiner(Combine combine, DType dtype, bool is_long);

}  // namespace tenon::cuda
