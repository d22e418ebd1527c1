// Line plots as SVG: each axis picks its range and its ticks, and each curve becomes one path.
#include <fmt/core.h>
#include <utf8.h>
#include <tenon/error.hpp>
#include <tenon/plot.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/float_mode.hpp"
#include "formats/writer.hpp"

namespace tenon {
namespace {

// In pixels. The legend lies under the axis label, a series to a line.
constexpr double width = 720, left = 96, right = 684, top = 44, bottom = 380, legend_top = 444, legend_line = 20;
constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

bool is_allowed_in_xml(char32_t code) {
  return code < ' ' ? code == '\t' || code == '\n' : code != 0xFFFE && code != 0xFFFF;
}

// What is not UTF-8, or is forbidden in XML, becomes U+FFFD.
std::string escaped(std::string_view text) {
  std::string xml;
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    const char* const start = next;
    char32_t code = 0;  // XML forbids this one.
    try {
      code = utf8::next(next, end);
    } catch (const utf8::exception&) {
      next = start + 1;
    }
    switch (code) {
      case '&': xml += "&amp;"; break;
      case '<': xml += "&lt;"; break;
      case '>': xml += "&gt;"; break;
      default: xml += is_allowed_in_xml(code) ? std::string_view(start, next) : "&#xFFFD;";
    }
  }
  return xml;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text, std::string_view style = {}) {
  if (text.empty()) return {};
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'{}>{}</text>\n", x, y, anchor, style, escaped(text));
}

// Maps values to pixels. A logarithmic axis works in powers of ten throughout.
class Axis {
 public:
  struct Tick {
    double pixel;
    std::string text;
  };

  Axis(const std::vector<double>& values, bool logarithmic, double first_pixel, double last_pixel)
      : logarithmic_(logarithmic), first_pixel_(first_pixel), last_pixel_(last_pixel) {
    if (values.empty()) return;
    const auto [least, greatest] = std::ranges::minmax(values);
    low_ = scaled(least);
    high_ = scaled(greatest);
    const double size = std::max(std::abs(low_), std::abs(high_)), most = std::numeric_limits<double>::max();
    const bool is_flat = half_span() <= size * 1e-9 + 1e-300;
    const double margin = !is_flat ? half_span() / 25 : logarithmic || size < 1e-290 ? 1 : size / 10;
    low_ = std::max(low_ - margin, -most);
    high_ = std::min(high_ + margin, most);
  }

  double pixel(double value) const { return pixel_of_scaled(scaled(value)); }

  std::vector<Tick> ticks() const {
    if (!logarithmic_) return round_values(low_, high_);
    if (half_span() < 0.5) return round_values(std::pow(10, low_), std::pow(10, std::min(high_, 308.25)));
    std::vector<Tick> ticks;
    const int stride = half_span() < 4 ? 1 : static_cast<int>(round_step(half_span() / 4));
    for (int power = static_cast<int>(std::floor(low_ / stride)) * stride; power <= high_; power += stride)
      for (const int digit : half_span() < 1.5 ? std::vector{1, 2, 5} : std::vector{1})
        if (const double place = power + std::log10(digit); place >= low_ && place <= high_)
          ticks.push_back({pixel_of_scaled(place), std::abs(power) < 5 ? fmt::format("{:g}", std::pow(10, place))
                                                                       : fmt::format("{}e{}", digit, power)});
    return ticks;
  }

 private:
  // 1, 2 or 5 times a power of ten.
  static double round_step(double at_least) {
    const double unit = std::pow(10, std::floor(std::log10(at_least)));
    for (const int digit : {1, 2, 5})
      if (digit * unit >= at_least) return digit * unit;
    return 10 * unit;
  }

  std::vector<Tick> round_values(double low, double high) const {
    std::vector<Tick> ticks;
    const double step = round_step(high / 8 - low / 8);
    if (!std::isnormal(step)) return ticks;
    const int digits = static_cast<int>(std::log10(std::max(std::abs(low), std::abs(high)) / step)) + 2;
    for (auto count = std::llround(std::ceil(low / step)); static_cast<double>(count) * step <= high; ++count) {
      const double value = static_cast<double>(count) * step;
      ticks.push_back({pixel(value), fmt::format("{:.{}g}", value, std::max(digits, 6))});
    }
    return ticks;
  }

  double scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }
  // The whole span may be too large for a double.
  double half_span() const { return high_ / 2 - low_ / 2; }
  double pixel_of_scaled(double place) const {
    return std::lerp(first_pixel_, last_pixel_, (place / 2 - low_ / 2) / half_span());
  }

  bool logarithmic_;
  double first_pixel_, last_pixel_, low_ = 0, high_ = 1;
};

bool is_drawn(const Series& series, std::size_t i, bool log_y) {
  return i < series.x.size() && std::isfinite(series.x[i]) && std::isfinite(series.y[i]) && (!log_y || series.y[i] > 0);
}

std::string grid(const Axis& across, const Axis& up) {
  std::string lines, labels;
  for (const auto& [x, text] : across.ticks()) {
    lines += fmt::format("M{:.1f} {}V{}", x, top, bottom);
    labels += label(x, bottom + 18, "middle", text);
  }
  for (const auto& [y, text] : up.ticks()) {
    lines += fmt::format("M{} {:.1f}H{}", left, y, right);
    labels += label(left - 8, y + 4, "end", text);
  }
  return fmt::format("<path d='{}' stroke='#e4e4e4'/>\n<path d='M{} {}V{}H{}' fill='none' stroke='#444'/>\n{}", lines,
                     left, top, bottom, right, labels);
}

std::string stroke(std::string_view path, std::size_t number) {
  return fmt::format("<path d='{}' fill='none' stroke='{}' stroke-width='1.6' stroke-linejoin='round'{}/>\n", path,
                     colours[number % colours.size()], number / colours.size() % 2 ? " stroke-dasharray='5 3'" : "");
}

std::string line(const Series& series, std::size_t number, const Axis& across, const Axis& up, bool log_y) {
  std::string path, dots;
  for (std::size_t i = 0; i < series.x.size(); ++i) {
    if (!is_drawn(series, i, log_y)) continue;
    const double x = across.pixel(series.x[i]), y = up.pixel(series.y[i]);
    const bool continues = i > 0 && is_drawn(series, i - 1, log_y);
    if (continues || is_drawn(series, i + 1, log_y)) {
      path += fmt::format("{}{:.1f} {:.1f}", continues ? 'L' : 'M', x, y);
    } else {
      dots +=
          fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", x, y, colours[number % colours.size()]);
    }
  }
  return (path.empty() ? "" : stroke(path, number)) + dots;
}

}  // namespace

void save_plot(const std::filesystem::path& path, const std::vector<Series>& all, const PlotOptions& options) {
  const TrapsOff traps_off;
  std::vector<double> xs, ys;
  for (const Series& series : all) {
    if (series.x.size() != series.y.size())
      throw ShapeError(fmt::format("save_plot: the series \"{}\" has {} values of x but {} of y", series.name,
                                   series.x.size(), series.y.size()));
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      if (!is_drawn(series, i, options.log_y)) continue;
      xs.push_back(series.x[i]);
      ys.push_back(series.y[i]);
    }
  }
  const Axis across(xs, false, left, right), up(ys, options.log_y, bottom, top);

  std::string body = grid(across, up);
  body += label((left + right) / 2, 26, "middle", options.title, " font-size='16'");
  body += label((left + right) / 2, bottom + 40, "middle", options.x_label);
  body += label(-(top + bottom) / 2, 20, "middle", options.y_label, " transform='rotate(-90)'");
  double height = legend_top;
  for (std::size_t i = 0; i < all.size(); ++i) {
    body += line(all[i], i, across, up, options.log_y);
    if (all[i].name.empty()) continue;
    body += stroke(fmt::format("M{} {}h24", left, height - 4), i) + label(left + 32, height, "start", all[i].name);
    height += legend_line;
  }
  write_text(path, fmt::format("<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
                               "font-family='sans-serif' font-size='12'>\n"
                               "<rect width='{0}' height='{1}' fill='white'/>\n{2}</svg>\n",
                               width, height, body));
}

}  // namespace tenon
