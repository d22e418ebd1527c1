// The library's way into the private parts of its public handles.
#pragma once

namespace tenon {

namespace detail {
// Templates, so that this header need know none of the handles.
struct Access {
  static auto& gpu(auto& device) { return device.gpu_; }
  static auto& array(auto& tensor) { return tensor.array_; }
  static auto& constant(auto& dim) { return dim.constant_; }
  static auto& terms(auto& dim) { return dim.terms_; }
  static auto& node(auto& var) { return var.node_; }
  static auto& index(auto& var) { return var.index_; }
  static auto& name(auto& var) { return var.name_; }
  static auto& list(auto& axes) { return axes.list_; }
  static auto& item(auto& subscript) { return subscript.item_; }
  static auto& rules(auto& primitive) { return primitive.rules_; }
  static auto& compiled(auto& function) { return function.compiled_; }
};
}  // namespace detail
using detail::Access;

}  // namespace tenon
