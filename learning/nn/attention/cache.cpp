// The state of an AttentionCache, and the record of the graphs that write to it.
#include "learning/nn/attention/cache.hpp"

#include <set>

#include "graph/traverse.hpp"
#include "learning/nn/attention/pages.hpp"
#include "learning/nn/parts.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/tracing.hpp"

namespace tenon::nn {

struct AttentionCache::Contents {
  // One use of a part by attention. It belongs to any graph that holds the result.
  struct Use {
    std::string part;
    Var result;
    Dim count;  // Of new positions.
    Updates writes;
  };

  std::int64_t capacity;
  Var length;
  std::map<std::string, Var> pages = {};
  std::vector<Use> uses = {};
  std::set<std::string> parts_in_functions = {};  // Those that the first call of `updates` found.

  // The variable of this name, which is made at its first use.
  Var pages_for(const std::string& name, const Var& rows) {
    const Type type{rows.dtype(), Paging(capacity).shape_for(rows)};
    if (const auto found = pages.find(name); found != pages.end()) {
      if (type_of(found->second) != type)
        fail<ShapeError>("{} was first used with another dtype, batch, number of heads or width", name);
      return found->second;
    }
    Extents extents;
    for (const Dim& extent : type.shape) {
      if (!extent.known())
        fail<ShapeError>("a cache needs a number for every extent but the length, and {} is none", str(extent));
      extents.push_back(extent_of(extent));
    }
    return pages.emplace(name, shared(Tensor::zeros(extents, type.dtype), name)).first->second;
  }
};

AttentionCache::AttentionCache(std::int64_t capacity, Location where) : name_("cache") {
  const Site site("AttentionCache", where);
  require_positive({{"capacity", capacity}});
  contents_ = std::make_shared<Contents>(Contents{capacity, shared(Tensor::zeros({}, i64), "cache.length")});
}

AttentionCache::Contents& AttentionCache::contents() const {
  if (!contents_) fail<Error>("the AttentionCache was moved from");
  return *contents_;
}

AttentionCache AttentionCache::operator[](const std::string& name) const {
  AttentionCache part = *this;
  part.name_ += "." + name;
  return part;
}

std::int64_t AttentionCache::capacity() const { return contents().capacity; }
Var AttentionCache::length() const { return contents().length; }

// The pages are cleared too: a hidden value has a weight of 0, which would not hide a NaN.
void AttentionCache::reset() const {
  length().set_value(Tensor::zeros({}, i64));
  for (const auto& [name, pages] : contents().pages)
    pages.set_value(Tensor::zeros(extents_of(pages.shape()), pages.dtype()));
}

Updates AttentionCache::updates(const Vars& outputs, Location where) const {
  const Site site("AttentionCache::updates", where, outputs);
  Contents& all = contents();
  ValueMap<bool> is_needed;
  for (const NodePtr& node : topological_order(outputs)) is_needed.fill(outputs_of(node), true);

  Updates updates;
  std::set<std::string> parts;
  std::optional<Dim> count;
  for (const Contents::Use& use : all.uses) {
    if (!is_needed[use.result]) continue;
    if (!parts.insert(use.part).second)
      fail<GraphError>("{} is used twice; give each attention a part of its own, such as cache[layer]", use.part);
    if (count && *count != use.count)
      fail<ShapeError>("the parts share one length, but one gains {} positions and {} gains {}", str(*count), use.part,
                       str(use.count));
    count = use.count;
    updates.insert(updates.end(), use.writes.begin(), use.writes.end());
  }
  if (!count) fail<GraphError>("these outputs come from no attention that was given this cache");
  if (all.parts_in_functions.empty()) all.parts_in_functions = parts;
  if (parts != all.parts_in_functions)
    fail<GraphError>("the parts share one length, so these outputs must use the same parts as the earlier ones did");
  updates.push_back({all.length, all.length + *count});
  return updates;
}

Var CacheAccess::attended(const AttentionCache& part, const Var& query, const Var& key, const Var& value,
                          const AttentionMasks& masks) {
  if (InControlFlow::now()) fail<GraphError>("a cache cannot be used from inside a loop, cond or vmap");
  if (masks.dropout != 0) fail<GraphError>("attention with a cache has no dropout; use Mode::evaluation()");
  AttentionCache::Contents& all = part.contents();
  const Paging paging(all.capacity);
  const Var new_keys = hardened(key), new_values = hardened(value);
  const Paging::Stored stored{all.pages_for(part.name_ + ".keys", new_keys),
                              all.pages_for(part.name_ + ".values", new_values), all.length};
  const Dim count = key.dim(-2);
  const Var positions = emit(CheckIndex{all.capacity, false, ", the next position of a cache that is full,"},
                             {all.length + arange(count)});
  const Var result = paging.attended(query, stored, new_keys, new_values, positions, masks);
  const Update keys{stored.keys, paging.written(stored.keys, positions, new_keys)};
  const Update values{stored.values, paging.written(stored.values, positions, new_values)};
  all.uses.push_back({part.name_, result, count, {keys, values}});
  return result;
}

}  // namespace tenon::nn
