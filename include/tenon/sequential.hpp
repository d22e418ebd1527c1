// Layers in a row, and the layers without variables that go between the others.
//
//     const nn::Sequential net{nn::Linear(store[0], 784, 256), relu, nn::Dropout(0.1), nn::Linear(store[3], 256, 10)};
#pragma once

#include <tenon/layers.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Holds a copy of anything that takes a Var, with or without a Mode, and gives a Var.
class Layer {
  template <class F, class... Rest>
  static constexpr bool takes = std::is_invocable_r_v<Var, F&, const Var&, const Rest&...>;

 public:
  /// A function such as `relu`, even one with overloads, such as `tanh`.
  Layer(Var (*function)(Operand)) : plain_(function) {}
  /// A layer, a lambda or another function.
  template <class F>
    requires(!std::is_base_of_v<Layer, F> && (takes<F> || takes<F, Mode>))
  Layer(F callable) {
    const auto held = std::make_shared<F>(std::move(callable));
    const auto call = [held](const Operand& x, const auto&... mode) -> Var {
      // What takes an Operand gets the caller's line with it. A generic lambda cannot match the braces, and gets a Var.
      if constexpr (requires { (*held)({*x, x.where()}, mode...); }) {
        return (*held)(x, mode...);
      } else {
        return (*held)(*x, mode...);
      }
    };
    if constexpr (takes<F>) plain_ = call;
    if constexpr (takes<F, Mode>) with_mode_ = call;
  }

  /// Passes the Mode on, if it is taken.
  Var operator()(Operand, const Mode&) const;
  /// An Error if a Mode is needed.
  Var operator()(Operand) const;

 private:
  std::function<Var(const Operand&)> plain_;
  std::function<Var(const Operand&, const Mode&)> with_mode_;
};

/// Gives each layer's result to the next. For PyTorch's names, make the layer at position i with `store[i]`.
class Sequential {
 public:
  /// With no layers, it gives its input.
  Sequential() = default;
  /// Braces make the layers from left to right, so they draw the same first values under every compiler.
  Sequential(std::initializer_list<Layer> layers) : layers_(layers) {}

  /// Adds a layer at the end.
  Sequential& append(Layer);
  /// The number of layers, which is the position of the next.
  std::size_t size() const { return layers_.size(); }
  /// A negative position counts from the end. One out of range is an IndexError.
  const Layer& operator[](std::int64_t position) const;
  /// The layers in order.
  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }

  /// The layers that take a Mode get this one.
  Var operator()(Operand, const Mode&) const;
  /// An Error if any needs a Mode.
  Var operator()(Operand) const;

 private:
  std::vector<Layer> layers_;
};

// ---- Layers without variables ----
// Each calls a function with the arguments that it was made with.

/// `dropout`, so it needs a Mode.
struct Dropout : Layer {
  explicit Dropout(double probability = 0.5);
};
/// `leaky_relu`.
struct LeakyReLU : Layer {
  explicit LeakyReLU(double negative_slope = 0.01);
};
/// `elu`.
struct ELU : Layer {
  explicit ELU(double alpha = 1);
};
/// Joins the axes from `first` to `last`, both included.
struct Flatten : Layer {
  explicit Flatten(int first = 1, int last = -1);
};

/// `max_pool1d`.
struct MaxPool1d : Layer {
  explicit MaxPool1d(int window, Pool1dOptions = {});
};
/// `max_pool2d`.
struct MaxPool2d : Layer {
  explicit MaxPool2d(Pair window, PoolOptions = {});
};
/// `max_pool3d`.
struct MaxPool3d : Layer {
  explicit MaxPool3d(Triple window, Pool3dOptions = {});
};
/// `avg_pool1d`.
struct AvgPool1d : Layer {
  explicit AvgPool1d(int window, Pool1dOptions = {});
};
/// `avg_pool2d`.
struct AvgPool2d : Layer {
  explicit AvgPool2d(Pair window, PoolOptions = {});
};
/// `avg_pool3d`.
struct AvgPool3d : Layer {
  explicit AvgPool3d(Triple window, Pool3dOptions = {});
};
/// `adaptive_max_pool`.
struct AdaptiveMaxPool : Layer {
  explicit AdaptiveMaxPool(Shape size);
};
/// `adaptive_avg_pool`.
struct AdaptiveAvgPool : Layer {
  explicit AdaptiveAvgPool(Shape size);
};

/// A factor for each spatial axis. One number stands for all.
struct ScaleFactor {
  ScaleFactor() = default;
  ScaleFactor(double all) : factors{all} {}
  ScaleFactor(std::initializer_list<double> each) : factors(each) {}
  std::vector<double> factors;
};
/// Options of `Upsample`, which takes either a size or a scale factor.
struct UpsampleOptions {
  ByName _ = {};
  Shape size = {};                ///< An extent for each spatial axis. One stands for all.
  ScaleFactor scale_factor = {};  ///< Gives floor(extent * factor) results.
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
  /// Spaces the samples by the ratio of the extents, as with a size, and not by the factor.
  bool recompute_scale_factor = false;
};
/// `resize`, on [batch, channels, ...]. It can shrink too.
struct Upsample : Layer {
  explicit Upsample(const UpsampleOptions&);
};

}  // namespace tenon::nn
#pragma GCC visibility pop
