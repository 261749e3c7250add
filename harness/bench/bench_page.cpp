#include "harness/bench/bench_page.h"

#include <fmt/core.h>

#include <algorithm>

#include "calibration/logs/benchmark_size.h"
#include "harness/reports/page.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

std::string kind_of_call(const Call& call) {
  std::string text = fmt::format("{} {}", name(call.collective), name(call.type));
  if (reduces(call.collective)) text += fmt::format(" {}", name(call.op));
  return has_root(call.collective) ? fmt::format("{}, root {}", text, call.root) : text;
}

struct BenchSection {
  void add(const BenchTiming& point, int ranks) {
    const std::string backend = point.backend + (point.is_virtual ? " (emulated, in virtual time)" : "");
    const double gbs = timing::bus_gbs(point.call.collective, ranks, point.bytes, point.time_us);
    times.curve(backend).line.push_back({static_cast<double>(point.bytes), point.time_us});
    bandwidths.curve(backend).line.push_back({static_cast<double>(point.bytes), gbs});
    rows.push_back({backend, format_size(point.bytes), fmt::format("{:.2f}", point.time_us),
                    fmt::format("{:.2f}", gbs), point.algorithm});
  }

  std::string kind;
  LineChart times{"Time", size_axis, time_axis};
  LineChart bandwidths{"Bus bandwidth", size_axis, bus_axis};
  Rows rows = {{"backend", "size", "time (µs)", "busbw (GB/s)", "algorithm"}};
};

}  // namespace

std::string bench_page(std::span<const BenchTiming> timings, int ranks, std::span<const Finding> findings) {
  std::vector<BenchSection> sections;
  for (const BenchTiming& point : timings) {
    const std::string kind = kind_of_call(point.call);
    const auto found =
        std::find_if(sections.begin(), sections.end(), [&](auto& it) { return it.kind == kind; });
    (found != sections.end() ? *found : sections.emplace_back(BenchSection{kind})).add(point, ranks);
  }
  Page page(fmt::format("Benchmark on {} ranks", ranks));
  page.paragraph("Times are of one call, out of place, on the slowest rank.");
  if (!findings.empty()) page.heading("Wrong results");
  for (const Finding& finding : findings) page.paragraph(finding.message);
  for (const BenchSection& section : sections) {
    page.heading(section.kind);
    page.chart(section.times);
    page.chart(section.bandwidths);
    page.table(section.rows);
  }
  return page.html();
}

}  // namespace lockstep::harness
