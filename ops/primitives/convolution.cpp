#include "ops/primitives/convolution.hpp"

#include <cmath>

#include "core/array.hpp"

namespace tenon {
namespace {

// Where a tap of the window at `place` meets the image; it may be in the padding.
std::int64_t image_position(const Sliding& sliding, std::size_t axis, std::int64_t place, std::int64_t tap) {
  return place * sliding.stride[axis] + tap * sliding.dilation[axis] - sliding.padding[axis];
}

bool is_inside(std::int64_t position, std::int64_t extent) { return position >= 0 && position < extent; }

// Axes `axis` and `axis + 1` as one.
Var merged(const Var& x, int axis) {
  Shape shape = with_item(x.shape(), axis + 1, x.dim(axis) * x.dim(axis + 1));
  shape.erase(shape.begin() + axis);
  return reshaped(x, shape);
}

void check_pair(const Form& form, const Extents& pair, std::int64_t least) {
  constexpr std::int64_t largest_step = std::int64_t{1} << 31;  // Sums of products of two cannot overflow.
  form.require(pair.size() == 2 && all_within(pair, least, largest_step),
               "pairs of sizes below 2^31, of which only padding may be 0");
}

}  // namespace

Dim Sliding::places(std::size_t axis, const Dim& image, const Dim& taps) const {
  if (image == 0 || taps == 0) fail<ShapeError>("the {} is empty", image == 0 ? "image" : "window");
  const Dim reach = (taps - 1) * dilation[axis] + 1, padded = image + 2 * padding[axis];
  if (is_negative(padded - reach))
    fail<ShapeError>("the window spans {} but the image, with its padding, only {}", str(reach), str(padded));
  return (padded - reach) / stride[axis] + 1;
}

Shape Sliding::conditions(std::size_t axis, const Dim& image, const Dim& taps) const {
  return {image - 1, taps - 1, places(axis, image, taps) - 1};
}

std::string_view Convolve::name() const {
  constexpr std::array<std::string_view, 3> names{"conv_image", "conv_filter", "conv"};
  return names.at(static_cast<std::size_t>(result));
}

Type Convolve::infer(const Vars& x) const {
  const Shape &a = x[0].shape(), &b = x[1].shape();
  const Shape shape = result == ConvResult::image ? joined(Shape{b[0], a[1] * groups}, plane)
                      : result == ConvResult::filter
                          ? joined(Shape{b[1], groups == 0 ? 0 : floor_quotient(a[1], groups)}, plane)
                          : Shape{a[0], b[0], sliding.places(0, a[2], b[2]), sliding.places(1, a[3], b[3])};
  const std::vector<Shape> shapes = all_three(std::vector{a, b}, shape);
  const Shape &image = shapes[0], &filter = shapes[1], &response = shapes[2];
  if (image[1] != filter[1] * groups)
    fail<ShapeError>("the image has {} channels but the filter takes {}", str(image[1]), str(filter[1] * groups));
  if (response[1] != filter[0])
    fail<ShapeError>("the image has {} channels but the filter takes {}", str(response[1]), str(filter[0]));
  if (groups.known() > 0 && filter[0].known() && extent_of(filter[0]) % extent_of(groups) != 0)
    fail<ShapeError>("{} filters do not divide into {} groups", str(filter[0]), str(groups));
  const Shape places{image[0], filter[0], sliding.places(0, image[2], filter[2]),
                     sliding.places(1, image[3], filter[3])};
  const bool is_bound = product_of(places).known() && product_of(response).known();
  if (is_bound && (response != places || (groups == 0 && filter[0] != 0)))
    fail<ShapeError>("the response is {} but the image and the filter give {}", str(response), str(places));
  return {x[0].dtype(), shape};
}

Shape Convolve::conditions(const Node& node) const {
  const std::vector<Shape> shapes =
      all_three(std::vector{node.operands[0].shape(), node.operands[1].shape()}, node.types[0].shape);
  const Shape &image = shapes[0], &filter = shapes[1], &response = shapes[2];
  Shape all{groups - 1}, zeros{response[0] - image[0]};
  if (groups != 0) zeros.push_back(filter[0] - floor_quotient(filter[0], groups) * groups);
  for (const std::size_t axis : {0U, 1U}) {
    all = joined(all, sliding.conditions(axis, image[2 + axis], filter[2 + axis]));
    zeros.push_back(response[2 + axis] - sliding.places(axis, image[2 + axis], filter[2 + axis]));
  }
  for (const Dim& zero : zeros) all.insert(all.end(), {zero, 0 - zero});
  return all;
}

void Convolve::reference(const Tensors& x, const Tensor& y) const {
  const Tensor totals = Tensor::zeros(y.shape(), f64);
  const Tensors arrays = all_three(Tensors{x[0].astype(f64), x[1].astype(f64)}, totals);
  const Extents &image = arrays[0].shape(), &filter = arrays[1].shape();
  Extents pixel, weight;  // Reused, since allocating them for each product would take most of the time.
  for_each_index(arrays[2].shape(), [&](const Extents& place) {
    const std::int64_t first_channel = place[1] / (filter[0] / extent_of(groups)) * filter[1];
    for_each_index(part_of(filter, 1), [&](const Extents& tap) {
      const std::int64_t row = image_position(sliding, 0, place[2], tap[1]);
      const std::int64_t column = image_position(sliding, 1, place[3], tap[2]);
      if (!is_inside(row, image[2]) || !is_inside(column, image[3])) return;
      pixel = {place[0], first_channel + tap[0], row, column};
      weight = {place[1], tap[0], tap[1], tap[2]};
      const std::array tied{&element<double>(arrays[0], pixel), &element<double>(arrays[1], weight),
                            &element<double>(arrays[2], place)};
      const auto computed = static_cast<std::size_t>(result);
      *tied[computed] += *tied[(computed + 1) % 3] * *tied[(computed + 2) % 3];
    });
  });
  copy_elements(y, totals.astype(y.dtype()));
}

Vars Convolve::transpose(const Transposing& given) const {
  const auto linear = static_cast<int>(sole_linear_operand(given, name()));
  const int role = linear + (linear >= static_cast<int>(result) ? 1 : 0);
  Vars operands = all_three(given.x, given.cotangents[0]);
  operands.erase(operands.begin() + role);
  const Convolve back{static_cast<ConvResult>(role), sliding, groups, part_of(at(given.x, linear).shape(), 2)};
  return with_item(Vars(2), linear, emit(back, operands));
}

Var Convolve::batch(const Batching& given) const {
  const int filter = result == ConvResult::image ? 0 : result == ConvResult::response ? 1 : -1;
  if (filter >= 0 && !given.batched[static_cast<std::size_t>(filter)]) {
    // With one filter for all lanes, they are just more images.
    const Var& images = at(given.x, 1 - filter);
    const Var y = emit(*this, with_item(given.x, 1 - filter, merged(images, 0)));
    return reshaped(y, joined(Shape{given.lanes, images.dim(1)}, part_of(y.shape(), 1)));
  }
  // Otherwise each lane is a group.
  Vars x = all_with_lanes(given), lane;
  for (const Var& operand : x) lane.push_back(placeholder({operand.dtype(), part_of(operand.shape(), 1)}));
  Shape shape_of_lanes = infer(lane).shape;
  for (const int i : {0, 1}) at(x, i) = i == filter ? merged(at(x, i), 0) : merged(moved_axis(at(x, i), 0, 1), 1);
  const int lane_axis = result == ConvResult::filter ? 0 : 1;
  shape_of_lanes.insert(shape_of_lanes.begin() + lane_axis, given.lanes);
  return moved_axis(reshaped(emit(Convolve{result, sliding, groups * given.lanes, plane}, x), shape_of_lanes),
                    lane_axis, 0);
}

void Convolve::check(const Form& form) const {
  form.operands(2);
  form.floats();
  form.one_dtype();
  form.require(form.x[0].rank() == 4 && form.x[1].rank() == 4 && !is_negated(groups) &&
                   (plane.size() == 2 || result == ConvResult::response),
               "operands of rank 4, groups and a plane");
  check_pair(form, sliding.stride, 1);
  check_pair(form, sliding.padding, 0);
  check_pair(form, sliding.dilation, 1);
}

double Convolve::flops(const Node& node) const {
  const auto shapes = all_three(std::vector{node.operands[0].shape(), node.operands[1].shape()}, node.types[0].shape);
  const Shape &filter = shapes[1], &response = shapes[2];
  return 2 * element_count(response) * element_count(part_of(filter, 1));
}

void WindowArgmax::check(const Form& form) const {
  form.operands(1);
  check_pair(form, taps, 1);
  check_pair(form, sliding.stride, 1);
  check_pair(form, sliding.padding, 0);
  form.require(form.x[0].rank() >= 2 && form.x[0].dtype() != i64 && sliding.padding[0] <= taps[0] / 2 &&
                   sliding.padding[1] <= taps[1] / 2,
               "planes that are not i64, and padding of at most half a window");
}

Type WindowArgmax::infer(const Vars& x) const {
  const Shape leading = part_of(x[0].shape(), 0, x[0].shape().size() - 2);
  return {i64, joined(leading, {sliding.places(0, x[0].dim(-2), taps[0]), sliding.places(1, x[0].dim(-1), taps[1])})};
}

Shape WindowArgmax::conditions(const Node& node) const {
  const Var& x = node.operands[0];
  return joined(sliding.conditions(0, x.dim(-2), taps[0]), sliding.conditions(1, x.dim(-1), taps[1]));
}

void WindowArgmax::reference(const Tensors& x, const Tensor& y) const {
  const Tensor image = x[0].astype(f64);
  const std::size_t leading = y.shape().size() - 2;
  const Extents extents = part_of(image.shape(), leading);
  for_each_index(y.shape(), [&](const Extents& place) {
    std::int64_t chosen = -1;
    double best = 0;
    for_each_index(taps, [&](const Extents& tap) {
      const std::int64_t row = image_position(sliding, 0, place[leading], tap[0]);
      const std::int64_t column = image_position(sliding, 1, place.back(), tap[1]);
      if (!is_inside(row, extents[0]) || !is_inside(column, extents[1])) return;
      const double value = element<double>(image, joined(part_of(place, 0, leading), {row, column}));
      if (chosen >= 0 && (std::isnan(best) || value <= best)) return;
      best = value;
      chosen = row * extents[1] + column;
    });
    element<std::int64_t>(y, place) = chosen;
  });
}

}  // namespace tenon
