// The public functions of Taylor mode, and the Laplacian.
#include <tenon/taylor.hpp>

#include "autodiff/arguments.hpp"
#include "autodiff/taylor/lane_sums.hpp"
#include "autodiff/taylor/series.hpp"
#include "autodiff/twins.hpp"

namespace tenon {
namespace {

// Binomial weights overflow an f32 soon after this.
constexpr int highest_order = 128;

// `curves` has a list for each order, with an entry for each `wrt`.
std::vector<Vars> each_with_its_derivatives(const Vars& fs, const Vars& wrt, const std::vector<Vars>& curves,
                                            int order) {
  if (order < 0) fail<GraphError>("the order is {}, but cannot be negative", order);
  if (order > highest_order) fail<LimitError>("an order of {} is over the limit of {}", order, highest_order);
  const std::uint64_t newest = latest_id();
  Vars all;
  for (const Vars& derivatives : series::derivatives_along(fs, wrt, curves, order))
    for (std::size_t i = 0; i < fs.size(); ++i) all.push_back(or_zeros(derivatives[i], derivative_type(fs[i])));
  all = joined(fs, with_twins_joined(all, newest));
  std::vector<Vars> results(fs.size());
  for (std::size_t i = 0; i < all.size(); ++i) results[i % fs.size()].push_back(all[i]);
  return results;
}

}  // namespace

std::vector<Vars> taylor_derivatives(const Vars& fs, const Vars& wrt, const Vars& directions, int order,
                                     Disconnected disconnected, Location where) {
  const Site site("taylor_derivatives", where, fs);
  check_wrt(fs, wrt, disconnected);
  if (directions.size() != wrt.size())
    fail<GraphError>("there are {} directions for {} values", directions.size(), wrt.size());
  Vars checked;
  for (std::size_t i = 0; i < wrt.size(); ++i) checked.push_back(checked_direction(directions[i], wrt[i], "direction"));
  return each_with_its_derivatives(fs, wrt, {checked}, order);
}

std::vector<Vars> taylor_jet(const Vars& fs, const Vars& wrt, const std::vector<Vars>& curves,
                             Disconnected disconnected, Location where) {
  const Site site("taylor_jet", where, fs);
  check_wrt(fs, wrt, disconnected);
  if (curves.size() != wrt.size()) fail<GraphError>("there are {} curves for {} values", curves.size(), wrt.size());
  std::vector<Vars> by_order(curves.empty() ? 0 : curves[0].size());
  for (std::size_t i = 0; i < wrt.size(); ++i) {
    if (curves[i].size() != by_order.size())
      fail<GraphError>("curve {} has {} derivatives but the first has {}", i, curves[i].size(), by_order.size());
    for (std::size_t n = 0; n < by_order.size(); ++n)
      by_order[n].push_back(checked_direction(curves[i][n], wrt[i], fmt::format("derivative of order {}", n + 1)));
  }
  return each_with_its_derivatives(fs, wrt, by_order, static_cast<int>(by_order.size()));
}

// The second derivative along each axis, summed.
Var laplacian(Operand f, const Var& wrt, LaplacianOptions options, Disconnected disconnected) {
  const Site site("laplacian", {{"function", f}, {"wrt", wrt}});
  const auto batch_axes = static_cast<std::size_t>(options.batch_axes);
  if (options.batch_axes < 0 || options.batch_axes > wrt.rank() ||
      part_of(f->shape(), 0, batch_axes) != part_of(wrt.shape(), 0, batch_axes))
    fail<ShapeError>("the function and wrt do not share {} leading axes", options.batch_axes);
  check_wrt({*f}, {wrt}, disconnected);
  const Var direction = placeholder(type_of(wrt));
  const Var curvature = each_with_its_derivatives({*f}, {wrt}, {Vars{direction}}, 2)[0][2];
  return series::summed_over_lanes(curvature, direction, basis_of(type_of(wrt), batch_axes));
}

// The other spellings.

using List = std::initializer_list<Var>;

Vars taylor_derivatives(Operand f, const Vars& wrt, const Vars& directions, int order, Disconnected disconnected) {
  return taylor_derivatives(Vars{*f}, wrt, directions, order, disconnected, f.where())[0];
}
Vars taylor_derivatives(Operand f, const Var& wrt, const Var& direction, int order, Disconnected disconnected) {
  return taylor_derivatives(f, Vars{wrt}, Vars{direction}, order, disconnected);
}
std::vector<Vars> taylor_derivatives(List fs, const Vars& wrt, const Vars& directions, int order,
                                     Disconnected disconnected, Location where) {
  return taylor_derivatives(Vars(fs), wrt, directions, order, disconnected, where);
}
std::vector<Vars> taylor_derivatives(List fs, List wrt, List directions, int order, Disconnected disconnected,
                                     Location where) {
  return taylor_derivatives(Vars(fs), Vars(wrt), Vars(directions), order, disconnected, where);
}

Vars taylor_jet(Operand f, const Var& wrt, const Vars& curve, Disconnected disconnected) {
  return taylor_jet(Vars{*f}, Vars{wrt}, std::vector<Vars>{curve}, disconnected, f.where())[0];
}
std::vector<Vars> taylor_jet(List fs, List wrt, const std::vector<Vars>& curves, Disconnected disconnected,
                             Location where) {
  return taylor_jet(Vars(fs), Vars(wrt), curves, disconnected, where);
}

}  // namespace tenon
