#include "harness/reports/page.h"

#include <fmt/core.h>

namespace lockstep::harness {
namespace {

constexpr std::string_view page_style = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 1180px; margin: 2em auto;
       padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 1.8em }
figure { display: inline-block; vertical-align: top; width: 560px; max-width: 100%; margin: .5em 1em .5em 0 }
figure.wide { width: 100% }
pre { white-space: pre-wrap; background: #f3f5f7; padding: .5em .8em; font-size: 13px }
figcaption { font-weight: 600 }
svg { width: 100%; font-size: 12px } svg text { fill: #444c56 }
.legend span { display: inline-block; margin-right: 1.2em; font-size: 13px }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; border-radius: 50% }
table { display: block; overflow-x: auto; border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .5em 0 }
th, td { text-align: left; padding: .15em 1.2em .15em 0; border-bottom: 1px solid #e3e6ea; vertical-align: top; font-size: 14px;
         overflow-wrap: break-word }
)";

}  // namespace

Page::Page(std::string_view title, std::string_view command) : title_(escape_html(title)) {
  constexpr std::size_t longest_shown = 600;
  if (!command.empty()) body_ = fmt::format("<pre>{}</pre>\n", escape_html(command));
  if (command.size() > longest_shown)
    body_ = fmt::format("<details><summary>The command</summary>{}</details>\n", body_);
}

void Page::list(std::string_view heading, std::span<const std::string> sentences) {
  if (sentences.empty()) return;
  this->heading(heading);
  body_ += "<ul>\n";
  for (const std::string& sentence : sentences) body_ += fmt::format("<li>{}</li>\n", escape_html(sentence));
  body_ += "</ul>\n";
}

void Page::heading(std::string_view text) { body_ += fmt::format("<h2>{}</h2>\n", escape_html(text)); }
void Page::paragraph(std::string_view text) { body_ += fmt::format("<p>{}</p>\n", escape_html(text)); }
void Page::chart(const LineChart& chart) { body_ += draw(chart); }
void Page::chart(const BarChart& chart) { body_ += draw(chart); }

void Page::chart(const TimelineChart& chart) { body_ += draw(chart); }
void Page::chart(const MatrixChart& chart) { body_ += draw(chart); }

void Page::table(const Rows& rows) {
  body_ += "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    body_ += "<tr>";
    for (const std::string& cell : row)
      body_ += fmt::format("<{0}>{1}</{0}>", &row == rows.data() ? "th" : "td", escape_html(cell));
    body_ += "</tr>\n";
  }
  body_ += "</table>\n";
}

std::string Page::html() const {
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     title_, page_style, body_);
}

}  // namespace lockstep::harness
