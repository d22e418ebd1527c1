// The state of an AttentionCache, and finding what a graph writes to it.
#include "learning/nn/attention/cache.hpp"

#include <set>

#include "graph/traverse.hpp"
#include "learning/nn/attention/pages.hpp"
#include "learning/nn/parts.hpp"
#include "ops/custom_rules.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/tracing.hpp"

namespace tenon::nn {
namespace {

// What one attention adds to its part of a cache. The graph itself holds this, so that one which has been rebuilt, as
// by LoRA or `replace`, writes its own keys and not those of the original.
struct Write {
  Var key_pages, value_pages, positions, keys, values;

  // An identity with these as further operands. The optimiser drops it.
  Var noted_on(const Var& result) const {
    const auto first = [](const Vars& x) { return x[0]; };
    const auto first_tangent = [](const Vars&, const Var&, const Vars& dx) { return dx[0]; };
    return with_rop(first, first_tangent, {result, key_pages, value_pages, positions, keys, values});
  }

  // A rule of the user's may look the same, but for the pages.
  static std::optional<Write> noted_by(const Node& node) {
    const auto* rule = node.op->as<CustomRop>();
    if (rule == nullptr || rule->inputs != 6) return std::nullopt;
    const Vars x = rule->inputs_among(to_vars(node.operands));
    return Write{x[1], x[2], x[3], x[4], x[5]};
  }
};

}  // namespace

struct AttentionCache::Contents {
  std::int64_t capacity;
  Var length;
  std::map<std::string, Var> pages = {};
  ValueMap<std::string> part_of_keys = {};        // By their pages. Empty for any other value.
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
  const Paging paging(all.capacity);
  Updates updates;
  std::set<std::string> parts;
  std::optional<Dim> count;
  for (const NodePtr& node : topological_order(outputs)) {
    const std::optional<Write> write = Write::noted_by(*node);
    if (!write) continue;
    const std::string part = all.part_of_keys[write->key_pages];
    if (part.empty()) continue;
    if (!parts.insert(part).second)
      fail<GraphError>("{} is used twice; give each attention a part of its own, such as cache[layer]", part);
    const Dim gained = write->positions.dim(0);
    if (count && *count != gained)
      fail<ShapeError>("the parts share one length, but one gains {} positions and {} gains {}", str(*count), part,
                       str(gained));
    count = gained;
    updates.push_back({write->key_pages, paging.written(write->key_pages, write->positions, write->keys)});
    updates.push_back({write->value_pages, paging.written(write->value_pages, write->positions, write->values)});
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
  all.part_of_keys[stored.keys] = part.name_;
  const Write write{stored.keys, stored.values, positions, new_keys, new_values};
  return write.noted_on(paging.attended(query, stored, new_keys, new_values, positions, masks));
}

}  // namespace tenon::nn
