// Masks and guards through a convolution.
#include "ops/guarding.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/convolution.hpp"

namespace tenon {
namespace {

// The image, the filter and the response of one convolution.
class Roles {
 public:
  explicit Roles(const Node& node)
      : op_(*node.op->as<Convolve>()),
        shapes_(op_.all_three(std::vector{node.operands[0].shape(), node.operands[1].shape()}, node.types[0].shape)) {}

  ConvResult of_operand(std::size_t operand) const {
    return static_cast<ConvResult>(operand + (operand >= static_cast<std::size_t>(op_.result) ? 1 : 0));
  }

  // The elements of one role that share a product with those in the mask of another.
  Var reached(const Var& mask, ConvResult from, ConvResult to) const {
    if (!is_set(mask)) return {};
    if (from != ConvResult::filter && to != ConvResult::filter) return across_windows(mask, from, to);
    const ConvResult data = from == ConvResult::filter ? to : from;
    if (!op_.groups.known() || (data == ConvResult::image && op_.groups != 1)) return {};
    const Labels of_data{-1, data == ConvResult::response ? 0 : 1, -2, -3}, of_filter{0, 1, 2, 3};
    return from == data ? masks::relabelled(mask, of_data, of_filter) : masks::relabelled(mask, of_filter, of_data);
  }

  // The pixels that some window covers, if a stride may skip any.
  Var covered() const {
    if (op_.result != ConvResult::image || op_.sliding.stride == Extents{1, 1}) return {};
    const Shape places = joined(Shape{1, 1}, part_of(shape_of(ConvResult::response), 2));
    const Var window = full(1.0, {f32, joined(Shape{1, 1}, part_of(shape_of(ConvResult::filter), 2))});
    return emit(Convolve{ConvResult::image, op_.sliding, 1, op_.plane}, {window, full(1.0, {f32, places})}) > 0.5;
  }

 private:
  const Shape& shape_of(ConvResult role) const { return shapes_[static_cast<std::size_t>(role)]; }

  // Between the image and the response: one plane for each group, convolved with a window of ones.
  Var across_windows(const Var& mask, ConvResult from, ConvResult to) const {
    const Dim groups = masks::varies_along(mask, 1) ? op_.groups : 1;
    const auto by_group = [&](const Shape& shape) {
      return Shape{shape[0], groups, floor_quotient(shape[1], groups), shape[2], shape[3]};
    };
    const Var any = masks::any_along(reshaped(mask, by_group(mask.shape())), {2});
    if (!is_set(any)) return {};
    Var planes = reshaped(any, with_item(mask.shape(), 1, groups));
    if (masks::varies_along(planes, 2) || masks::varies_along(planes, 3)) {
      const Var window = full(1.0, {f32, joined(Shape{groups, 1}, part_of(shape_of(ConvResult::filter), 2))});
      const Var marks = conformed(planes, {f32, joined(part_of(planes.shape(), 0, 2), part_of(shape_of(from), 2))});
      const Convolve spread{to, op_.sliding, groups, part_of(shape_of(to), 2)};
      // Halfway, since a library's convolution may round.
      planes = emit(spread, to == ConvResult::response ? Vars{marks, window} : Vars{window, marks}) > 0.5;
    }
    if (groups == 1) return planes;
    const Shape channels = with_item(planes.shape(), 1, shape_of(to)[1]);
    return reshaped(expanded(expand_dims(planes, 2), by_group(channels)), channels);
  }

  const Convolve& op_;
  std::vector<Shape> shapes_;
};

}  // namespace

void Convolve::guard(Guarding& given) const {
  const std::optional<std::size_t> linear = given.sole_linear();
  if (!linear) return;
  const Roles roles(given.node);
  const ConvResult own = roles.of_operand(*linear);
  const Support& support = given.supports[*linear];
  Var& factor = given.x[1 - *linear];
  const Var mask = mask_for(guard_for(hazard_of_factor(factor), Hazard::singular, support), support);
  factor = masks::applied(roles.reached(mask, own, roles.of_operand(1 - *linear)), factor);
  given.derive_result(*linear, [&](const Var& of_operand) { return roles.reached(of_operand, own, result); });
  if (own == ConvResult::response) given.result.active = masks::both(given.result.active, roles.covered());
}

}  // namespace tenon
