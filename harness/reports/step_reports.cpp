#include "harness/reports/step_reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/reports/timing_reports.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

constexpr std::size_t most_call_rows = 12;
constexpr std::size_t most_printed_layouts = 15;
constexpr std::size_t most_drawn_tracks = 64;

std::string milliseconds(double time_us, const workload::Step& of) {
  return fmt::format("{:.{}f}", time_us / 1e3, of.step_us < 1e5 ? 3 : 1);
}

std::vector<double> parts_us(const workload::Step& step) {
  std::vector<double> parts = {step.compute_us};
  parts.insert(parts.end(), step.exposed_us.begin(), step.exposed_us.end());
  parts.insert(parts.end(), {step.idle_us, step.step_us});
  return parts;
}

Rows part_rows(const StepReport& report) {
  constexpr const char* names[] = {"computation", "exposed tp", "exposed pp, with the bubble",
                                   "exposed dp",  "exposed ep", "host or late start",
                                   "step"};
  Rows rows = {{fmt::format("on rank {}, the busiest", report.step.busiest_rank), "time (ms)", "share"}};
  if (report.other) rows[0].push_back(report.other_name + " (ms)");
  const std::vector<double> own_us = parts_us(report.step),
                            other_us = report.other ? parts_us(*report.other) : own_us;
  for (std::size_t i = 0; i < own_us.size(); ++i) {
    rows.push_back({names[i], milliseconds(own_us[i], report.step),
                    fmt::format("{:.1f}%", 100 * own_us[i] / report.step.step_us)});
    if (report.other) rows.back().push_back(milliseconds(other_us[i], report.step));
  }
  return rows;
}

Rows call_rows(const workload::Step& step) {
  Rows rows = {{"for", "call", "ranks", "size", "in a step", "time (us)", "range (us)", "alone (us)",
                "algorithm", "busiest link"}};
  for (const auto& [call, count] : std::span(step.calls).first(std::min(step.calls.size(), most_call_rows))) {
    rows.push_back({std::string(name(call.activity)), std::string(name(call.collective)),
                    std::to_string(call.ranks), rounded_size(call.bytes),
                    fmt::format("{:.6g}", std::round(count * 10) / 10), fmt::format("{:.1f}", call.time_us),
                    range_text(call.range), fmt::format("{:.1f}", call.alone_us), call.algorithm,
                    call.busiest_link});
  }
  return rows;
}

Rows layout_rows(std::span<const workload::RankedLayout> layouts) {
  Rows rows = {{"step (ms)", "range (ms)", "memory (GiB)", "computation", "tp", "pp", "dp", "ep", "layout"}};
  for (const auto& [training, memory_bytes, step] : layouts) {
    rows.push_back({milliseconds(step.step_us, step),
                    milliseconds(step.range.low_us, step) + " to " + milliseconds(step.range.high_us, step),
                    fmt::format("{:.1f}", memory_bytes / 0x1p30)});
    const std::vector<double> parts = parts_us(step);
    for (std::size_t i = 0; i <= workload::parallelisms; ++i)
      rows.back().push_back(fmt::format("{:.0f}%", 100 * parts[i] / step.step_us));
    rows.back().push_back(workload::flags_of(training));
  }
  return rows;
}

std::string headline(const workload::Step& step) {
  const std::string time = fmt::format("A step takes {} ms", milliseconds(step.step_us, step));
  if (step.range.low_us == step.range.high_us) return time + ".";
  return fmt::format("{}, or {} to {} ms with every call at an end of its range.", time,
                     milliseconds(step.range.low_us, step), milliseconds(step.range.high_us, step));
}

TimelineChart timeline_chart(const workload::Timeline& timeline, std::size_t& left_out) {
  TimelineChart chart{.title = "Streams against time (ms)",
                      .kinds = {"tp", "pp", "dp", "ep", "computation", "backward pass"}};
  std::set<std::tuple<int, int, int>> used;
  for (const workload::Slice& slice : timeline.slices)
    used.emplace(timeline.tracks[slice.track].rank, timeline.tracks[slice.track].stage, slice.track);
  std::map<int, std::size_t> row_of;
  for (const auto& [rank, stage, track] : used) {
    if (chart.rows.size() == most_drawn_tracks) break;
    row_of[track] = chart.rows.size();
    chart.rows.push_back({fmt::format("rank {}, {}", rank, timeline.tracks[track].name)});
  }
  left_out = used.size() - chart.rows.size();
  for (const workload::Slice& slice : timeline.slices) {
    const auto row = row_of.find(slice.track);
    const bool is_backward = slice.activity == workload::Activity::compute &&
                             timeline.labels[slice.label].starts_with("backward ");
    if (row != row_of.end())
      chart.rows[row->second].bars.push_back({slice.start_us / 1e3, slice.end_us / 1e3,
                                              static_cast<int>(slice.activity) + (is_backward ? 1 : 0)});
  }
  return chart;
}

}  // namespace

std::string text_of(const StepReport& report) {
  std::string text = report.title + "\n";
  for (const std::string& sentence : report.conditions) text += sentence + "\n";
  if (!report.layouts.empty()) {
    const std::size_t shown = std::min(report.layouts.size(), most_printed_layouts);
    text += "\n" + in_columns(layout_rows(std::span(report.layouts).first(shown)));
    if (shown < report.layouts.size())
      text += fmt::format("--json and --report list {} more.\n", report.layouts.size() - shown);
    text += "\nThe fastest:\n";
  }
  text += headline(report.step) + "\n";
  for (const std::string& sentence : report.facts) text += sentence + "\n";
  text += "\n" + in_columns(part_rows(report));
  if (!report.step.calls.empty()) text += "\n" + in_columns(call_rows(report.step));
  if (report.step.calls.size() > most_call_rows)
    text += fmt::format("--json lists {} more kinds of call.\n", report.step.calls.size() - most_call_rows);
  if (!report.assumptions.empty()) text += "\n";
  for (const std::string& sentence : report.assumptions) text += sentence + "\n";
  return text;
}

std::string page_of(const StepReport& report) {
  Page page(report.title, report.command);
  page.list("Conditions", report.conditions);
  if (!report.layouts.empty()) {
    page.heading("Layouts");
    page.table(layout_rows(report.layouts));
  }
  page.heading(report.layouts.empty() ? "The step" : "The fastest layout's step");
  page.paragraph(headline(report.step) + " " + join(report.facts, " "));
  page.table(part_rows(report));
  page.heading("Timeline");
  std::size_t left_out = 0;
  page.chart(timeline_chart(report.step.timeline, left_out));
  if (left_out > 0) page.paragraph(fmt::format("{} more streams are left out; --trace has them.", left_out));
  if (!report.step.calls.empty()) {
    page.heading("The calls that take longest in all");
    page.table(call_rows(report.step));
  }
  page.list("Assumptions", report.assumptions);
  return page.html();
}

}  // namespace lockstep::harness
