// Charts as HTML figures with inline SVG, for a Page.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::harness {

enum class Scale {
  linear,  // From 0.
  logarithmic,
  doubling,  // Logarithmic, with ticks at powers of two.
  bytes,     // The same, written as sizes.
};

struct Axis {
  std::string label;
  Scale scale = Scale::linear;
};

inline const Axis size_axis{"size", Scale::bytes};
inline const Axis time_axis{"time (µs)", Scale::logarithmic};
inline const Axis bus_axis{"bus bandwidth (GB/s)", Scale::linear};

struct Curve {
  struct Point {
    double x;
    double y;
  };

  std::string name;
  std::vector<Point> line;
  std::vector<Point> dots;  // Measurements, in the line's colour.
  std::vector<Point> lows;  // With `highs`, the edges of a band round the line.
  std::vector<Point> highs;
};

// Points that an axis can't show, such as 0 on a logarithmic one, are left out.
struct LineChart {
  Curve& curve(const std::string& name);  // Added if it is new.

  std::string title;
  Axis x;
  Axis y;
  std::vector<Curve> curves;
};

struct BarChart {
  struct Bar {
    std::string name;
    double fraction;  // From 0 to 1.
  };

  std::string title;
  std::vector<Bar> bars;
};

// Bars that are too narrow to see give their pixels to the kind that covers most of each.
struct TimelineChart {
  struct Bar {
    double start;
    double end;
    int kind;
  };
  struct Row {
    std::string name;
    std::vector<Bar> bars;
  };

  std::string title;
  std::vector<std::string> kinds;
  std::vector<Row> rows;
};

struct MatrixChart {
  std::string title;
  std::vector<std::string> names;  // Of the rows, and of the columns.
  std::map<std::pair<std::size_t, std::size_t>, double>
      cells;  // 1 is well, less is worse, and 0 is a failure.
};

std::string draw(const TimelineChart& chart);
std::string draw(const MatrixChart& chart);
std::string draw(const LineChart& chart);
std::string draw(const BarChart& chart);

// Safe in an element and in a quoted attribute.
std::string escape_html(std::string_view text);

}  // namespace lockstep::harness
