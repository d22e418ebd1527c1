// Concrete data.
#pragma once

#include <tenon/device.hpp>
#include <tenon/dtype.hpp>

#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#pragma GCC visibility push(default)
namespace tenon {

namespace detail {
// The narrowest dtype that holds a T.
template <Number T>
constexpr DType dtype_for() {
  if constexpr (std::floating_point<T>) return sizeof(T) == 4 ? f32 : f64;
  if constexpr (std::same_as<std::remove_cv_t<T>, bool>) return boolean;
  if constexpr (sizeof(T) == 1 && std::is_unsigned_v<T>) return u8;
  return sizeof(T) < 4 || (sizeof(T) == 4 && std::is_signed_v<T>) ? i32 : i64;
}

template <DType D>
using Element = std::tuple_element_t<static_cast<int>(D),
                                     std::tuple<bool, std::uint8_t, std::int32_t, std::int64_t, float, double>>;
template <Number T>
using Stored = Element<dtype_for<T>()>;
template <class T>
constexpr bool is_stored = sizeof(T) == sizeof(Stored<T>) && std::is_signed_v<T> == std::is_signed_v<Stored<T>>;
}  // namespace detail

/// A span that keeps its tensor's buffer alive, as in `for (float e : f(t)[0].data<float>())`.
template <class T>
class Elements : public std::span<T> {
  friend class Tensor;
  Elements(std::span<T> elements, std::shared_ptr<const void> owner)
      : std::span<T>(elements), owner_(std::move(owner)) {}
  std::shared_ptr<const void> owner_;
};

/// A shared handle on a strided buffer, row-major by default. Copies and views see the same elements.
class [[nodiscard]] Tensor {
 public:
  /// An empty handle, as a moved-from one is. Using it is an Error.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Rebinds the handle, so `t.slice(...) = u` does not compile.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  /// Copies `values`, in row-major order, into the narrowest dtype that holds a T.
  template <Number T>
  static Tensor from(const std::vector<T>& values, Extents shape) {
    return from_range<T>(values, std::move(shape));
  }
  template <Number T>
  static Tensor from(std::initializer_list<std::type_identity_t<T>> values, Extents shape) {
    return from_range<T>(values, std::move(shape));
  }
  /// A tensor of rank 0: `scalar<float>(1e-3)`.
  template <Number T>
  static Tensor scalar(std::type_identity_t<T> value) {
    return from<T>({value}, {});
  }
  /// Wraps the caller's memory, which must outlive the tensor and its views. Unless T is const, `Function::run` can
  /// fill it with a result.
  template <Number T>
  static Tensor borrow(T* data, Extents shape, Extents strides = {}) {
    static_assert(detail::is_stored<T>, "T must be bool, uint8_t, int32_t, int64_t, float or double");
    return borrow_bytes(data, detail::dtype_for<T>(), std::move(shape), std::move(strides));
  }
  /// All zeros.
  static Tensor zeros(Extents shape, DType dtype = f32);
  /// Every element is `value`.
  static Tensor full(Extents shape, double value, DType dtype = f32);

  /// The type of its elements.
  DType dtype() const;
  /// Where its elements are.
  Device device() const;
  /// The size of each axis.
  const Extents& shape() const;
  /// In elements.
  const Extents& strides() const;
  /// The number of elements.
  std::int64_t size() const;

  /// A view with the axes reversed.
  Tensor transpose() const;
  /// A view of `start:stop:step` on one axis, as in NumPy: negative bounds count from the end, and bounds clamp.
  Tensor slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// A view where the strides allow, else a copy. One extent may be -1.
  Tensor reshape(Extents shape) const;
  /// A row-major copy. A cast to an integer saturates, and NaN gives 0.
  Tensor astype(DType dtype) const;
  /// This tensor if it is on `device`, else a row-major copy there. Other views and copies stay on their device.
  Tensor to(Device device) const;
  /// A row-major copy.
  Tensor clone() const;

  /// The only element, converted.
  template <Number T>
  T item() const {
    require_one_element();
    return to_vector<T>()[0];
  }
  /// The elements in row-major order, converted.
  template <Number T>
  std::vector<T> to_vector() const {
    const auto elements = to(Device::cpu()).astype(detail::dtype_for<T>()).template data<detail::Stored<T>>();
    return std::vector<T>(elements.begin(), elements.end());
  }
  /// The elements themselves. The tensor must be contiguous, on the CPU, and of exactly T.
  template <Number T>
  Elements<T> data() const {
    static_assert(detail::is_stored<T>, "T must be bool, uint8_t, int32_t, int64_t, float or double");
    return {{static_cast<T*>(contiguous_bytes(detail::dtype_for<T>())), static_cast<std::size_t>(size())}, array_};
  }

 private:
  friend struct detail::Access;

  template <class T, class Range>
  static Tensor from_range(const Range& values, Extents shape) {
    Tensor tensor = allocate_for(values.size(), std::move(shape), detail::dtype_for<T>());
    auto* element = tensor.data<detail::Stored<T>>().data();
    for (const T value : values) *element++ = static_cast<detail::Stored<T>>(value);
    return tensor;
  }
  static Tensor allocate_for(std::size_t count, Extents shape, DType dtype);
  static Tensor borrow_bytes(void* data, DType dtype, Extents shape, Extents strides);
  static Tensor borrow_bytes(const void* data, DType dtype, Extents shape, Extents strides);
  void* contiguous_bytes(DType expected) const;
  void require_one_element() const;

  std::shared_ptr<const detail::Array> array_;
};
/// Arguments or results, in order.
using Tensors = std::vector<Tensor>;
/// The contents of a file, or of a model.
using NamedTensors = std::map<std::string, Tensor>;

/// Prints the type and the elements; of a large tensor, only the ends of each axis.
std::ostream& operator<<(std::ostream&, const Tensor&);

}  // namespace tenon
#pragma GCC visibility pop
