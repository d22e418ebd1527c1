// Pools. Tenon's max pool gathers what a search chose, and its average pool convolves with ones.
#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

// Windows on an image of rank 4. Where that is a reshape of a sequence, they slide along the sequence itself.
class Windows {
 public:
  Windows(const Var& planes, Extents taps, Sliding sliding, const Shape& places)
      : image_(planes), taps_(std::move(taps)), sliding_(std::move(sliding)), places_(places) {
    const Var source = under_reshape(planes);
    if (source.rank() == 4 && part_of(source.shape(), 2) == part_of(planes.shape(), 2)) image_ = source;
    const bool is_one_row = planes.dim(2) == 1 && taps_[0] == 1 && sliding_.padding[0] == 0;
    if (!is_one_row || source.rank() != 3 || source.dim(2) != planes.dim(3)) return;
    image_ = source;
    for (Extents* pair : {&taps_, &sliding_.stride, &sliding_.padding}) pair->erase(pair->begin());
    places_.erase(places_.begin());
  }

  const Var& image() const { return image_; }

  // `x` has the image's shape.
  Vars pooled(std::string op, const Var& x, Attributes attributes = {}, bool with_positions = false) const {
    attributes.insert(
        {{"kernel_shape", taps_}, {"strides", sliding_.stride}, {"pads", joined(sliding_.padding, sliding_.padding)}});
    Types types{{x.dtype(), joined(part_of(x.shape(), 0, 2), places_)}};
    if (with_positions) types.push_back({i64, types[0].shape});
    return onnx_op(OnnxOp{std::move(op), std::move(types), std::move(attributes)}, {x});
  }

  // 1 for each NaN of the image. MaxPool may pass over a NaN, so these are pooled too.
  Var nans() const { return as_dtype(isnan(image_), f32); }

 private:
  Var image_;
  Extents taps_;
  Sliding sliding_;
  Shape places_;
};

Windows windows_of(const Var& search) {
  const WindowArgmax& op = *made_by<WindowArgmax>(search);
  Var x = operands_of(search)[0];
  if (!is_float(x.dtype())) x = as_dtype(x, f64);
  const std::size_t leading = x.shape().size() - 2;
  if (x.rank() != 4) x = reshaped(x, {product_of(part_of(x.shape(), 0, leading)), 1, x.dim(-2), x.dim(-1)});
  return {x, op.taps, op.sliding, part_of(search.shape(), leading)};
}

}  // namespace

Var as_max_pool(const Var& value, Lowering& lowering) {
  const VarSpan x = operands_of(value);
  if (x.size() != 3 || x[0].rank() != 2 || value.rank() != 2 || !is_float(value.dtype())) return {};
  const Var search = under_reshape(x[2]);
  if (made_by<WindowArgmax>(search) == nullptr || !counts_along(x[1], 0)) return {};
  const Var& image = operands_of(search)[0];
  if (!under_reshape(x[0]).is(under_reshape(image)) || x[0].dim(1) != image.dim(-2) * image.dim(-1) ||
      value.dim(0) != x[0].dim(0))
    return {};
  const Windows windows = windows_of(search);
  const Var maxima = windows.pooled("MaxPool", windows.image())[0];
  if (!lowering.may_be_infinite(image))
    return where(as_dtype(windows.pooled("MaxPool", windows.nans())[0], boolean), NAN, maxima);
  // Of a window that is all -inf, ONNX Runtime makes the lowest finite number.
  const Var kinds = windows.pooled("MaxPool", windows.nans() - as_dtype(windows.image() == -infinity, f32))[0];
  return where(kinds > 0, NAN, where(kinds < 0, -infinity, maxima));
}

Var as_average_pool(const Var& value) {
  const Var totals = under_reshape(operands_of(value)[0]);
  const auto* op = made_by<Convolve>(totals);
  if (op == nullptr || op->result != ConvResult::response || value.dtype() != f32) return {};
  const Var &planes = operands_of(totals)[0], &filter = operands_of(totals)[1];
  if (uniform_value(filter) != 1 || !is_known(filter.shape()) || filter.dim(0) != 1 || planes.dim(1) != 1) return {};
  const Extents taps = extents_of(part_of(filter.shape(), 2));
  const Sliding& sliding = op->sliding;
  if (sliding.dilation != Extents{1, 1} || sliding.padding[0] >= taps[0] || sliding.padding[1] >= taps[1]) return {};
  const Windows windows(planes, taps, sliding, part_of(totals.shape(), 2));
  const Var means =
      reshaped(windows.pooled("AveragePool", windows.image(), {{"count_include_pad", 1}})[0], value.shape());
  // At the edges, a window may count fewer taps than it has.
  const Var& counted = operands_of(value)[1];
  const auto whole_window = static_cast<double>(taps[0] * taps[1]);
  return uniform_value(counted) == whole_window ? means : means * (whole_window / counted);
}

// MaxPool counts its positions through the whole batch.
Var lower(const WindowArgmax&, const Given& given) {
  const Windows windows = windows_of(given.y);
  const Var of_maxima = windows.pooled("MaxPool", windows.image(), {}, true)[1];
  const Vars nans = windows.pooled("MaxPool", windows.nans(), {}, true);
  const Var plane_size = full(given.x[0].dim(-2) * given.x[0].dim(-1), {i64, {}});
  return elementwise("Mod", {where(nans[0] > 0, nans[1], of_maxima), plane_size});
}

}  // namespace tenon::onnx::exporting
