#include "learning/nn/attention/pages.hpp"

#include <tenon/autodiff.hpp>
#include <tenon/control.hpp>

#include "ops/primitives/loop.hpp"
#include "ops/tracing.hpp"

namespace tenon::nn {
namespace {

// Shorter pages start more kernels, and longer ones waste more work on the last, which is partly filled.
constexpr std::int64_t longest_page = 128;

Var lowest_finite(DType dtype) {
  const double lowest = dtype == f32 ? std::numeric_limits<float>::lowest() : std::numeric_limits<double>::lowest();
  return full(lowest, {dtype, {}});
}

// softmax(scores) values over some of the keys, as `weighted` / `total`. Both are sums of terms exp(score - peak).
// The peak cancels, so it needs no derivative. It is kept finite, so that a hidden score gives 0 and not NaN.
struct PartialSoftmax {
  Var peak, total, weighted;

  // From a whole softmax, which takes no keys too, and whose blocks skip what a causal mask hides.
  static PartialSoftmax of(const Var& scores, const Var& values) {
    const Var log_total = logsumexp(scores, -1, keepdims);
    const Var peak = stop_gradient(maximum(log_total, lowest_finite(scores.dtype()))), total = exp(log_total - peak);
    return {peak, total, matmul(softmax(scores), values) * total};
  }

  PartialSoftmax with(const Var& scores, const Var& values) const {
    const Var higher = stop_gradient(maximum(amax(scores, -1, keepdims), peak));
    const Var terms = exp(scores - higher), shrinkage = exp(peak - higher);
    return {higher, total * shrinkage + sum(terms, -1, keepdims), weighted * shrinkage + matmul(terms, values)};
  }

  Var result() const { return weighted / where(total == 0, 1, total); }
};

// The carries of a scan that takes only its first `steps` items.
Vars scan_first(const Var& steps, const std::function<Step(const Vars&, const Vars&)>& body, const Vars& initial,
                const Vars& sequences) {
  const Var whole = scan(at_this_site(body), initial, sequences).carry[0];
  LoopParts loop(*made_by<Loop>(whole), whole.operands());
  loop.steps = steps;
  return loop.emit().carries;
}

bool varies_by_key(const Var& mask) { return is_set(mask) && mask.rank() > 0 && mask.dim(-1) != 1; }

}  // namespace

Paging::Paging(std::int64_t capacity)
    : capacity_(capacity), pages_((capacity - 1) / longest_page + 1), page_length_((capacity - 1) / pages_ + 1) {}

Shape Paging::shape_for(const Var& rows) const {
  return joined(Shape{pages_}, with_item(rows.shape(), rows.rank() - 2, page_length_));
}

Var Paging::written(const Var& pages, const Var& positions, const Var& rows) const {
  return set_at(pages, {floor_divide(positions, page_length_), ellipsis, mod(positions, page_length_), Slice{}},
                moved_axis(rows, rows.rank() - 2, 0));
}

// From [..., capacity] to [pages, ..., page length].
Var Paging::by_page(const Var& mask) const {
  std::vector<std::pair<int, int>> padding(mask.shape().size());
  padding.back().second = static_cast<int>(pages_ * page_length_ - capacity_);
  const Shape paged = joined(part_of(mask.shape(), 0, padding.size() - 1), {pages_, page_length_});
  return moved_axis(reshaped(padding.back().second == 0 ? mask : pad(mask, padding), paged), mask.rank() - 1, 0);
}

Var Paging::attended(const Var& query, const Stored& stored, const Var& key, const Var& value, const Var& positions,
                     const AttentionMasks& masks) const {
  for (const Var& mask : {masks.visible, masks.bias})
    if (varies_by_key(mask) && mask.dim(-1) != capacity_)
      fail<ShapeError>("with a cache, the last axis of a mask or a bias must be the capacity, {}, but is {}", capacity_,
                       str(mask.dim(-1)));
  const Var scaled = masks.scale ? query * *masks.scale : query * rsqrt(query.dim(-1));

  const auto at_new_keys = [&](const Var& mask) { return varies_by_key(mask) ? take(mask, positions, -1) : mask; };
  const Var new_scores =
      masked_scores(matmul(scaled, matrix_transpose(for_each_head(key, query))),
                    {.causal = masks.causal, .visible = at_new_keys(masks.visible), .bias = at_new_keys(masks.bias)});
  const PartialSoftmax start = PartialSoftmax::of(new_scores, for_each_head(value, query));

  Vars sequences{stored.keys, stored.values, arange(pages_) * page_length_};
  for (const Var& mask : {masks.visible, masks.bias})
    if (varies_by_key(mask)) sequences.push_back(by_page(mask));
  const auto take_page = [&](const Vars& so_far, const Vars& page) {
    const Var &keys = page[0], &values = page[1], &first_position = page[2];
    const Var scores = masked_scores(matmul(scaled, matrix_transpose(keys)),
                                     {.visible = varies_by_key(masks.visible) ? page[3] : masks.visible,
                                      .bias = varies_by_key(masks.bias) ? page.back() : masks.bias});
    const Var is_filled = arange(page_length_) < stored.length - first_position;
    const PartialSoftmax next =
        PartialSoftmax{so_far[0], so_far[1], so_far[2]}.with(where(is_filled, scores, -infinity), values);
    return Step{{next.peak, next.total, next.weighted}};
  };
  const Var filled_pages = clip(floor_divide(stored.length + (page_length_ - 1), page_length_), 0, pages_);
  const Vars all = scan_first(filled_pages, take_page, {start.peak, start.total, start.weighted}, sequences);
  return PartialSoftmax{all[0], all[1], all[2]}.result();
}

}  // namespace tenon::nn
