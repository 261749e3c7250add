// One self-contained HTML page of text, tables and charts: no scripts, and nothing fetched. Every string is
// taken as plain text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <span>
#include "harness/reports/chart.h"

namespace lockstep::harness {

using Rows = std::vector<std::vector<std::string>>;  // The first is the header.

class Page {
 public:
  // `command` is the one that made it, and a long one is folded.
  explicit Page(std::string_view title, std::string_view command = {});

  void heading(std::string_view text);
  void paragraph(std::string_view text);
  void list(std::string_view heading, std::span<const std::string> sentences);  // Nothing for none.
  void table(const Rows& rows);
  void chart(const LineChart& chart);  // Charts in a row sit side by side.
  void chart(const BarChart& chart);
  void chart(const TimelineChart& chart);
  void chart(const MatrixChart& chart);

  std::string html() const;

 private:
  std::string title_;
  std::string body_;
};

}  // namespace lockstep::harness
