// Copies that take no memory until one side is written.
//
// A lazy copy is a Tensor like any other, but at first it only holds its source. Once its elements are reached through
// `array_of`, which could be to write them, it gets its own: a copy, or the source itself if nothing else holds that.
// Whoever else holds the source must likewise not write to it unless `is_sole_owner`.
//
// That is how weights pass between a file and a shared variable without being in memory twice.
#pragma once

#include <optional>

#include "core/array.hpp"

namespace tenon {

// The source must be dense and on the CPU, own its memory, and be no lazy copy itself.
Tensor lazy_copy(Tensor source);

// The source, if this is a lazy copy that still shares it.
std::optional<Tensor> shared_source_of(const Tensor& tensor);
// The same elements, with no copy made. They must not be written.
Tensor only_to_read(const Tensor& tensor);

// ---- For Tensor itself ----

// Stands in for a lazy copy's elements. The dtype, shape and strides beside it are true.
inline constinit std::byte lazy_mark{};
inline bool is_lazy(const Array& array) { return array.data == &lazy_mark; }
const Array& own_elements_of(const Array& array);

}  // namespace tenon
