// Reductions over the rows that share an id. Each is a scatter, so the ids need no order.
#include <tenon/autodiff.hpp>
#include <tenon/nn.hpp>

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/scatters.hpp"

namespace tenon::nn {
namespace {

class Segments {
 public:
  Segments(const Var& values, const Var& ids, Dim count) : count_(std::move(count)) {
    if (is_negative(count_)) fail<ShapeError>("the number of segments cannot be negative, but is {}", str(count_));
    if (part_of(values.shape(), 0, ids.shape().size()) != ids.shape())
      fail<ShapeError>("the ids must have the leading extents of the values, {}, but have {}", str(values.shape()),
                       str(ids.shape()));
    ids_ = checked_positions(ids, count_, false);
  }

  // One row for each segment.
  Var reduced(Combine combine, const Var& values) const {
    const Type type{values.dtype(), joined(Shape{count_}, part_of(values.shape(), ids_.shape().size()))};
    return scatter_combined(combine, full(identity_of(combine), type), values, {ids_});
  }
  // The way back: each id's row.
  Var spread(const Var& rows) const { return emit(Gather{}, {rows, ids_}); }

 private:
  Dim count_;
  Var ids_;
};

Var extremes(const char* name, Combine combine, const Operand& values, const Operand& ids, const Dim& count) {
  const Site site(name, {{"values", values}, {"ids", ids}});
  if (values->dtype() == boolean) fail<TypeError>("the values must be numbers, not booleans");
  return Segments(*values, *ids, count).reduced(combine, hardened(*values));
}

}  // namespace

Var segment_sum(Operand values, Operand ids, Dim count) {
  const Site site("segment_sum", {{"values", values}, {"ids", ids}});
  const Var terms = is_float(values->dtype()) ? hardened(*values) : as_dtype(*values, i64);
  return Segments(*values, *ids, std::move(count)).reduced(Combine::sum, terms);
}

Var segment_mean(Operand values, Operand ids, Dim count) {
  const Site site("segment_mean", {{"values", values}, {"ids", ids}});
  const Segments segments(*values, *ids, std::move(count));
  const Var totals = segments.reduced(Combine::sum, hardened(as_float(*values)));
  const Var sizes = segments.reduced(Combine::sum, ones(ids->shape(), i64));
  return totals / expand_dims(maximum(sizes, 1), axis_range(1, totals.rank()));
}

Var segment_max(Operand values, Operand ids, Dim count) {
  return extremes("segment_max", Combine::max, values, ids, count);
}

Var segment_min(Operand values, Operand ids, Dim count) {
  return extremes("segment_min", Combine::min, values, ids, count);
}

Var segment_softmax(Operand values, Operand ids, Dim count) {
  const Site site("segment_softmax", {{"values", values}, {"ids", ids}});
  const Segments segments(*values, *ids, std::move(count));
  const Var x = hardened(as_float(*values)), greatest = segments.reduced(Combine::max, stop_gradient(x));
  // A segment of -inf gives zeros, as in `softmax`.
  const Var is_masked = greatest == -infinity;
  const Var powers = exp(x - segments.spread(where(is_masked, 0, greatest)));
  return powers / segments.spread(segments.reduced(Combine::sum, powers) + is_masked);
}

}  // namespace tenon::nn
