// Primitives that slide a window over the last two axes.
#pragma once

#include "ops/build.hpp"
#include "ops/kinds.hpp"

namespace tenon {

// Each list holds a number for the height and one for the width.
struct Sliding {
  Extents stride, padding, dilation;

  // How many places a window has on one of the two axes. A ShapeError if none.
  Dim places(std::size_t axis, const Dim& image, const Dim& taps) const;
  // That the window has a place: see `Op::conditions`.
  Shape conditions(std::size_t axis, const Dim& image, const Dim& taps) const;
};

// Operands: those two of image [batch, in, H, W], filter [out, in / groups, h, w] and response [batch, out, ...] that
// are not the result, in that order.
struct Convolve {
  ConvResult result;
  Sliding sliding;
  Dim groups;
  Shape plane;  // The result's last two extents, which only for a response follow from the operands.

  std::string_view name() const;
  Fields fields() {
    return {{"stride", &sliding.stride},
            {"padding", &sliding.padding},
            {"dilation", &sliding.dilation},
            {"groups", &groups},
            {"plane", &plane}};
  }
  Type infer(const Vars& x) const;
  Shape conditions(const Node& node) const;
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given) { return bilinear_jvp(given); }
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  void check(const Form& form) const;
  void guard(Guarding& given) const;
  double flops(const Node& node) const;

  // Image, filter and response, from the operands and the result.
  template <class List>
  List all_three(List operands, const typename List::value_type& computed) const {
    operands.insert(operands.begin() + static_cast<int>(result), computed);
    return operands;
  }
};

// For each window, the position in its plane (row * W + column) of the first maximum, or of the first NaN.
struct WindowArgmax {
  Extents taps;
  Sliding sliding;

  static std::string_view name() { return "window_argmax"; }
  static Traits traits() { return {.ranks = true}; }
  Fields fields() { return {{"taps", &taps}, {"stride", &sliding.stride}, {"padding", &sliding.padding}}; }
  Type infer(const Vars& x) const;
  Shape conditions(const Node& node) const;
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  void check(const Form& form) const;
};

}  // namespace tenon
