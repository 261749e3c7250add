#include "harness/reports/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include <numeric>
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

constexpr double chart_width = 560;
constexpr double chart_height = 340;
constexpr double plot_left = 68;
constexpr double plot_right = chart_width - 26;
constexpr double plot_top = 12;
constexpr double plot_bottom = chart_height - 44;
constexpr int most_ticks = 8;

constexpr std::string_view colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
                                        "#56b4e9", "#333333", "#882255", "#999933", "#6f4fd8"};
std::string_view colour(std::size_t index) { return colours[index % std::size(colours)]; }
bool is_dashed(std::size_t index) { return index / std::size(colours) % 2 == 1; }

// An axis, in levels: values, or their logarithms.
class Ruler {
 public:
  Ruler(Scale scale, double from_pixel, double to_pixel) : scale_(scale), from_(from_pixel), to_(to_pixel) {}

  bool shows(double value) const { return std::isfinite(level(value)); }

  void take_in(double value) {
    low_ = std::min(low_, scale_ == Scale::linear ? std::min(value, 0.0) : level(value));
    high_ = std::max(high_, level(value));
  }

  // Moves the ends out to round numbers.
  void settle() {
    if (low_ > high_) low_ = high_ = 0;
    if (low_ == high_) high_ = low_ + 1;
    const double least_step = (high_ - low_) / (most_ticks - 1);
    step_ = std::ceil(least_step);
    if (scale_ == Scale::linear) {
      const double power = std::pow(10, std::floor(std::log10(least_step)));
      step_ = power * (least_step <= 2 * power ? 2 : least_step <= 5 * power ? 5 : 10);
    }
    const double unit = scale_ == Scale::linear ? step_ : 1;
    low_ = std::floor(low_ / unit) * unit;
    high_ = std::ceil(high_ / unit) * unit;
  }

  double pixel(double value) const { return from_ + (to_ - from_) * (level(value) - low_) / (high_ - low_); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; low_ + i * step_ <= high_ + step_ / 1000; ++i)
      values.push_back(scale_ == Scale::linear ? low_ + i * step_ : std::pow(base(), low_ + i * step_));
    return values;
  }

  std::string text(double value) const {
    if (scale_ == Scale::bytes) return format_size(std::llround(value));
    return value >= 1000 && value < 1e8 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
  }

 private:
  double base() const { return scale_ == Scale::logarithmic ? 10 : 2; }
  double level(double value) const {
    if (scale_ == Scale::linear) return value;
    return scale_ == Scale::logarithmic ? std::log10(value) : std::log2(value);
  }

  Scale scale_;
  double from_;
  double to_;
  double low_ = HUGE_VAL;
  double high_ = -HUGE_VAL;
  double step_ = 1;
};

std::string svg_text(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escape_html(text));
}

std::string draw_axes(const LineChart& chart, const Ruler& x, const Ruler& y) {
  std::string grid;
  std::string labels;
  for (const double tick : x.ticks()) {
    grid += fmt::format("M{:.1f} {}V{}", x.pixel(tick), plot_top, plot_bottom);
    labels += svg_text(x.pixel(tick), plot_bottom + 17, "middle", x.text(tick));
  }
  for (const double tick : y.ticks()) {
    grid += fmt::format("M{} {:.1f}H{}", plot_left, y.pixel(tick), plot_right);
    labels += svg_text(plot_left - 6, y.pixel(tick) + 4, "end", y.text(tick));
  }
  return fmt::format(R"svg(<path d="{}" stroke="#e3e6ea"/>{}{}<g transform="rotate(-90)">{}</g>)svg", grid,
                     labels,
                     svg_text((plot_left + plot_right) / 2, chart_height - 8, "middle", chart.x.label),
                     svg_text(-(plot_top + plot_bottom) / 2, 12, "middle", chart.y.label));
}

std::string draw_curve(const Curve& curve, std::size_t index, const Ruler& x, const Ruler& y) {
  const std::string_view ink = colour(index);
  std::string path;
  std::string marks;
  const auto mark = [&](const Curve::Point& point, double radius, std::string_view fill) {
    marks +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}"><title>{}: {}, {}</title></circle>)",
                    x.pixel(point.x), y.pixel(point.y), radius, fill, escape_html(curve.name),
                    x.text(point.x), y.text(point.y));
  };
  for (const Curve::Point& point : curve.line) {
    path += fmt::format("{:.1f},{:.1f} ", x.pixel(point.x), y.pixel(point.y));
    if (curve.dots.empty()) mark(point, 1.5, ink);
  }
  for (const Curve::Point& point : curve.dots) mark(point, 2.5, "#fff");
  std::string band;
  for (const Curve::Point& point : curve.lows)
    band += fmt::format("{:.1f},{:.1f} ", x.pixel(point.x), y.pixel(point.y));
  for (const Curve::Point& point : curve.highs)
    band.insert(0, fmt::format("{:.1f},{:.1f} ", x.pixel(point.x), y.pixel(point.y)));
  if (!band.empty()) band = fmt::format(R"(<polygon points="{}" fill="{}" opacity=".15"/>)", band, ink);
  return band +
         fmt::format(R"(<g stroke="{}"><polyline points="{}" fill="none" stroke-width="1.8"{}/>{}</g>)", ink,
                     path, is_dashed(index) ? R"( stroke-dasharray="5 3")" : "", marks);
}

std::string html_figure(std::string_view title, double svg_height, const std::string& svg,
                        const std::string& legend, double svg_width = chart_width) {
  return fmt::format(
      R"(<figure{5}><figcaption>{0}</figcaption><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">{3}</svg>)"
      "<div class=\"legend\">{4}</div></figure>\n",
      escape_html(title), svg_width, svg_height, svg, legend,
      svg_width > chart_width ? " class=\"wide\"" : "");
}

std::string legend_entry(std::string_view ink, std::string_view name) {
  return fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", ink, escape_html(name));
}

// The kind that covers most of each pixel, or -1 if all together cover next to none of it.
std::vector<int> kinds_by_pixel(const TimelineChart::Row& row, std::size_t kinds, double pixels_per_unit,
                                int pixels) {
  std::vector<std::vector<double>> cover(pixels, std::vector<double>(kinds));
  for (const auto& [start, end, kind] : row.bars) {
    const double from = start * pixels_per_unit, to = std::min<double>(end * pixels_per_unit, pixels);
    for (int pixel = static_cast<int>(from); pixel < to; ++pixel)
      cover[pixel][kind] += std::min(to, pixel + 1.0) - std::max<double>(from, pixel);
  }
  std::vector<int> chosen;
  chosen.reserve(pixels);
  double owed = 0;  // Thin bars add up, so that a row is as full as its stream is busy.
  for (const std::vector<double>& shares : cover) {
    const auto most = std::ranges::max_element(shares);
    owed += std::min(std::accumulate(shares.begin(), shares.end(), 0.0), 1.0);
    chosen.push_back(*most > 0 && owed > 0.25 ? static_cast<int>(most - shares.begin()) : -1);
    owed -= chosen.back() >= 0 ? 1 : 0;
  }
  return chosen;
}

}  // namespace

Curve& LineChart::curve(const std::string& name) {
  const auto found = std::find_if(curves.begin(), curves.end(), [&](auto& it) { return it.name == name; });
  return found != curves.end() ? *found : curves.emplace_back(Curve{name});
}

std::string draw(const LineChart& chart) {
  Ruler x(chart.x.scale, plot_left, plot_right);
  Ruler y(chart.y.scale, plot_bottom, plot_top);
  std::vector<Curve> curves = chart.curves;
  for (Curve& curve : curves) {
    for (auto* points : {&curve.line, &curve.dots, &curve.lows, &curve.highs}) {
      std::erase_if(*points,
                    [&](const Curve::Point& point) { return !x.shows(point.x) || !y.shows(point.y); });
      for (const Curve::Point& point : *points) {
        x.take_in(point.x);
        y.take_in(point.y);
      }
      std::ranges::sort(*points, {}, &Curve::Point::x);
    }
  }
  x.settle();
  y.settle();
  std::string svg = draw_axes(chart, x, y);
  std::string legend;
  for (std::size_t i = 0; i < curves.size(); ++i) {
    svg += draw_curve(curves[i], i, x, y);
    legend += legend_entry(colour(i), curves[i].name + (is_dashed(i) ? " (dashed)" : ""));
  }
  return html_figure(chart.title, chart_height, svg, legend);
}

std::string draw(const BarChart& chart) {
  constexpr double row = 22;
  constexpr double start = 230;
  constexpr double length = chart_width - start - 45;
  std::string svg;
  double y = 6;
  for (const BarChart::Bar& bar : chart.bars) {
    svg += svg_text(start - 8, y + 12, "end", bar.name) +
           svg_text(chart_width - 4, y + 12, "end", fmt::format("{:.0f}%", 100 * bar.fraction));
    for (const auto& [fraction, fill] :
         {std::pair<double, std::string_view>{1, "#e3e6ea"}, {bar.fraction, colour(0)}}) {
      svg += fmt::format(R"(<rect x="{}" y="{}" width="{:.1f}" height="15" fill="{}"/>)", start, y,
                         length * std::clamp(fraction, 0.0, 1.0), fill);
    }
    y += row;
  }
  return html_figure(chart.title, y, svg, "");
}

std::string draw(const TimelineChart& chart) {
  constexpr double start = 170, row_height = 16, pixel_width = 0.5;
  constexpr int pixels = 1920;
  Ruler x(Scale::linear, start, start + pixels * pixel_width);
  double end = 0;
  for (const TimelineChart::Row& row : chart.rows) {
    for (const TimelineChart::Bar& bar : row.bars) end = std::max(end, bar.end);
  }
  x.take_in(end);
  x.settle();
  const double pixels_per_unit = end > 0 ? pixels / end : 0,
               height = row_height * static_cast<double>(chart.rows.size());
  std::string svg;
  for (const double tick : x.ticks()) {
    const double at = start + tick * pixels_per_unit * pixel_width;
    if (tick <= end)
      svg += fmt::format(R"(<path d="M{:.1f} 0V{}" stroke="#e3e6ea"/>)", at, height + 4) +
             svg_text(at, height + 17, "middle", x.text(tick));
  }
  std::vector<std::string> paths(chart.kinds.size());
  double y = 0;
  for (const TimelineChart::Row& row : chart.rows) {
    svg += svg_text(start - 8, y + 12, "end", row.name);
    const std::vector<int> kinds = kinds_by_pixel(row, paths.size(), pixels_per_unit, pixels);
    for (int from = 0, to = 0; from < pixels; from = to) {
      while (to < pixels && kinds[to] == kinds[from]) ++to;
      if (kinds[from] >= 0)
        paths[kinds[from]] += fmt::format("M{} {}h{}", start + from * pixel_width, y + row_height / 2,
                                          (to - from) * pixel_width);
    }
    y += row_height;
  }
  std::string legend;
  for (std::size_t kind = 0; kind < paths.size(); ++kind) {
    if (paths[kind].empty()) continue;
    const std::string_view ink =
        kind == 0 ? "#333333" : colour(kind);  // Thin blue bars would look like pale ones.
    svg += fmt::format(R"(<path d="{}" stroke="{}" stroke-width="{}"/>)", paths[kind], ink, row_height - 3);
    legend += legend_entry(ink, chart.kinds[kind]);
  }
  return html_figure(chart.title, height + 24, svg, legend, start + pixels * pixel_width + 30);
}

std::string draw(const MatrixChart& chart) {
  constexpr double cell = 25;
  constexpr std::size_t longest_label = 24;
  std::vector<std::string> labels;
  double margin = 0;
  for (const std::string& name : chart.names) {
    labels.push_back(name.size() > longest_label ? "..." + name.substr(name.size() - longest_label + 3)
                                                 : name);
    margin = std::max(margin, 12 + 7.2 * static_cast<double>(labels.back().size()));
  }
  const auto at = [&](std::size_t place) { return margin + cell * static_cast<double>(place); };
  std::string svg, columns;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    svg += svg_text(margin - 6, at(i) + 16, "end", labels[i]);
    columns += svg_text(6 - margin, at(i) + 16, "start", labels[i]);
  }
  svg += fmt::format(R"svg(<g transform="rotate(-90)">{}</g>)svg", columns);
  for (const auto& [place, value] : chart.cells) {
    const auto [row, column] = place;
    const std::string text = value == 0 ? "×" : fmt::format("{:.0f}", 100 * value);
    const std::string fill = value == 0    ? "#b9bfc7"
                             : value > 0.9 ? "#e2eef7"
                                           : fmt::format("hsl(22,95%,{:.0f}%)", 48 + 42 * value);
    svg += fmt::format(
        R"(<g><title>{} and {}</title><rect x="{}" y="{}" width="{}" height="{}" fill="{}"/>{}</g>)",
        escape_html(chart.names[row]), escape_html(chart.names[column]), at(column), at(row), cell - 1,
        cell - 1, fill, svg_text(at(column) + 12, at(row) + 16, "middle", text));
  }
  const double side = at(labels.size());
  return html_figure(chart.title, side, R"(<g font-size="11">)" + svg + "</g>", "",
                     side <= chart_width ? chart_width : std::max(side, 2 * chart_width));
}

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    const bool is_control = static_cast<unsigned char>(letter) < ' ';
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(letter))
                         : std::string(1, is_control ? ' ' : letter);
  }
  return escaped;
}

}  // namespace lockstep::harness
