#include "runtime/size_classes.hpp"

#include "core/array.hpp"
#include "core/strides.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/loop.hpp"
#include "runtime/arguments.hpp"

namespace tenon {
namespace {

// Short vectors are worth unrolling, which takes their numbers, and most of all in a loop. Each wider class is
// `widening` times the one before.
constexpr std::int64_t longest_exact = 4, longest_exact_in_a_small_loop = 16, widening = 4;
constexpr std::size_t first_place = block_length_place + 1 + FusedBlocks::size_places;

std::int64_t top_of_class(std::int64_t size, std::int64_t exact) {
  if (size <= exact) return size;
  std::int64_t top = exact;
  while (top < size) top *= widening;
  return top;
}

SizeRange class_up_to(std::int64_t top, std::int64_t exact) { return {top <= exact ? top : top / widening + 1, top}; }

// The names in the carries and items of loops that could each be one kernel, if those names were small numbers.
void add_names_in_small_loops(const Body& body, std::set<std::string>& found) {
  constexpr std::int64_t typical_extent = 8, most_carried = 128;
  for (const NodePtr& node : topological_order(body.results)) {
    for (const Body* inner : bodies_of(*node->op)) add_names_in_small_loops(*inner, found);
    const Loop* loop = node->op->as<Loop>();
    if (loop == nullptr) continue;
    Bindings small;
    double largest = 0;
    for (int i = 0; i < loop->carries + loop->sequences; ++i) {
      double elements = 1;
      for (const Dim& extent : at(loop->body.parameters, i).shape()) {
        for (const std::string& name : names_in(extent)) small.emplace(name, typical_extent);
        elements *= static_cast<double>(extent_of(substitute(extent, small)));
      }
      largest = std::max(largest, elements);
    }
    if (largest > most_carried) continue;
    for (const auto& entry : small) found.insert(entry.first);
  }
}

// A key has the top of each name's class. Then for each argument it has `dense`, or else one of the others for each
// axis.
enum Stride : std::uint8_t { dense, zero, one, spans_next_axis, a_size };

Stride kind_of_stride(const Array& array, std::size_t axis) {
  const std::int64_t stride = array.strides[axis];
  if (stride == 0 || array.shape[axis] == 1) return zero;
  if (stride == 1) return one;
  const std::size_t next = axis + 1;
  const bool spans =
      next < array.shape.size() && array.shape[next] != 1 && stride == array.strides[next] * array.shape[next];
  return spans ? spans_next_axis : a_size;
}

}  // namespace

Signature::Signature(Vars inputs, const Body& body) : inputs_(std::move(inputs)) {
  std::map<std::string, std::optional<Source>> found;
  for (std::size_t i = 0; i < inputs_.size(); ++i)
    for (std::size_t axis = 0; axis < inputs_[i].shape().size(); ++axis)
      for (const std::string& name : names_in(inputs_[i].shape()[axis]))
        if (std::optional<Source>& source = found[name]; inputs_[i].shape()[axis] == name) source = Source{i, axis};
  std::set<std::string> in_small_loops;
  if (!found.empty()) add_names_in_small_loops(body, in_small_loops);
  Meanings meanings;
  for (const auto& [name, source] : found) {
    meanings.emplace(name, size_in({0, max_elements}, first_place + names_.size(), name));
    names_.push_back(name);
    sources_.push_back(source);
    longest_exact_.push_back(in_small_loops.contains(name) ? longest_exact_in_a_small_loop : longest_exact);
  }
  for (const Var& input : inputs_)
    for (Dim& dim : shapes_.emplace_back(input.shape())) dim = with_meanings(dim, meanings);
}

// Most calls are right and name their sizes plainly. `match_arguments` is for the rest.
Extents Signature::sizes_of(std::span<const Tensor> arguments) const {
  Extents sizes(first_place + names_.size());
  const auto is_alike = [](const Var& input, const Tensor& argument) {
    const auto& array = Access::array(argument);
    return array && array->dtype == input.dtype() && array->shape.size() == input.shape().size();
  };
  bool is_plain = std::ranges::equal(inputs_, arguments, is_alike);
  for (std::size_t i = 0; is_plain && i < names_.size(); ++i) {
    const std::optional<Source>& source = sources_[i];
    is_plain = source.has_value();
    if (source) sizes[first_place + i] = arguments[source->input].shape()[source->axis];
  }
  const auto agrees = [&](const Shape& shape, const Tensor& argument) {
    return std::ranges::equal(shape, argument.shape(), {}, [&](const Dim& dim) { return extent_at(dim, sizes); });
  };
  if (is_plain && std::ranges::equal(shapes_, arguments, agrees)) return sizes;

  Bindings bindings = match_arguments(inputs_, arguments);
  for (std::size_t i = 0; i < names_.size(); ++i) sizes[first_place + i] = bindings[names_[i]];
  return sizes;
}

Classified Signature::classify(std::span<const Tensor> arguments) const {
  Classified call{{}, sizes_of(arguments)};
  call.key.reserve(names_.size() + 2 * arguments.size() + 1);
  for (std::size_t i = 0; i < names_.size(); ++i)
    call.key.push_back(top_of_class(call.sizes[first_place + i], longest_exact_[i]));
  for (const Tensor& argument : arguments) {
    const Array& array = array_of(argument);
    if (is_dense(array.shape, array.strides)) {
      call.key.push_back(dense);
      continue;
    }
    for (std::size_t axis = array.shape.size(); axis-- > 0;)
      if (call.key.emplace_back(kind_of_stride(array, axis)) == a_size) call.sizes.push_back(array.strides[axis]);
  }
  return call;
}

Meanings Signature::meanings_in(const Extents& key) const {
  Meanings meanings;
  for (std::size_t i = 0; i < names_.size(); ++i)
    meanings.emplace(names_[i], size_in(class_up_to(key[i], longest_exact_[i]), first_place + i, names_[i]));
  return meanings;
}

std::vector<Shape> Signature::strides_in(const Extents& key) const {
  const Meanings meanings = meanings_in(key);
  std::vector<Shape> all;
  std::size_t next = names_.size(), place = first_place + names_.size();
  for (const Var& input : inputs_) {
    Shape shape = input.shape();
    for (Dim& dim : shape) dim = with_meanings(dim, meanings);
    Shape& strides = all.emplace_back(View::dense(shape).strides);
    if (key[next] == dense) {
      ++next;
      continue;
    }
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const std::int64_t kind = key[next++];
      strides[axis] = kind == a_size            ? size_in({0, max_elements}, place++, "stride")
                      : kind == spans_next_axis ? strides[axis + 1] * shape[axis + 1]
                                                : Dim(kind == one ? 1 : 0);
    }
  }
  return all;
}

// The only names left are the block lengths inside fused bodies, which no call can make negative.
void Conditions::require_nonnegative(const Dim& dim) {
  if (!is_nonnegative(dim) && names_in(dim).empty()) nonnegative_.insert(dim);
}

void Conditions::add(const Body& body) {
  const auto is_fixed = [](const Var& operand) { return is_known(operand.shape()); };
  for (const NodePtr& node : topological_order(roots_of(body))) {
    for (const Dim& condition : node->op->conditions(*node)) require_nonnegative(condition);
    for (const Type& type : node->types) {
      if (is_known(type.shape) || !shapes_seen_.insert(type.shape).second) continue;
      for (const Dim& extent : type.shape) require_nonnegative(extent);
      require_nonnegative(max_elements - product_of(type.shape));
    }
    if (node->op->traits().is_users && !std::ranges::all_of(node->operands, is_fixed)) users_ops_.push_back(node);
    for (const Body* inner : bodies_of(*node->op)) add(*inner);
  }
}

bool Conditions::hold(Sizes sizes) const {
  const auto keeps_its_type = [&](const NodePtr& node) {
    const auto at_sizes = [&](const Type& type) { return Type{type.dtype, extents_at(type.shape, sizes)}; };
    return std::ranges::equal(with_sizes(node, sizes)->types, node->types, {}, {}, at_sizes);
  };
  return std::ranges::all_of(nonnegative_, [&](const Dim& dim) { return extent_at(dim, sizes) >= 0; }) &&
         std::ranges::all_of(users_ops_, keeps_its_type);
}

}  // namespace tenon
