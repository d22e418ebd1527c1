// How attention uses an AttentionCache.
#pragma once

#include <tenon/nn.hpp>

#include "ops/composites/attention.hpp"

namespace tenon::nn {

struct CacheAccess {
  // Attention to the keys in this part of the cache, and to the given ones after them. `updates` then stores those.
  [[gnu::visibility("hidden")]] static Var attended(const AttentionCache& part, const Var& query, const Var& key,
                                                    const Var& value, const AttentionMasks& masks);
};

}  // namespace tenon::nn
