#include "harness/reports/timing_reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include <bit>
#include <cmath>
#include "calibration/logs/benchmark_size.h"
#include "harness/reports/page.h"
#include "lockstep/error.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

const Axis nodes_axis{"nodes", Scale::doubling};

std::string describe(const timing::JobShape& job) {
  return fmt::format("{} x {} GPUs", job.nodes, job.gpus_per_node);
}
std::string percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }
const timing::ParameterInfo& info_of(timing::Parameter parameter) {
  return timing::all_parameters()[static_cast<int>(parameter)];
}

std::string value_of(const timing::Calibration& calibration, timing::Parameter parameter) {
  return std::string(trim(
      fmt::format("{:.4g} {}", calibration.model.values[parameter], timing::unit_of(info_of(parameter)))));
}

using Runs = std::map<std::pair<int, int>, std::vector<timing::Comparison>>;  // By nodes and GPUs of a node.

std::map<Collective, Runs> group(std::span<const timing::Comparison> points) {
  std::map<Collective, Runs> groups;
  for (const timing::Comparison& point : points)
    groups[point.measured.collective][{point.measured.job.nodes, point.measured.job.gpus_per_node}].push_back(
        point);
  return groups;
}

// A run's predictions as a line, and its measurements as dots.
void add_run(const std::vector<timing::Comparison>& run, LineChart& times, LineChart& bandwidths) {
  const timing::JobShape& job = run[0].measured.job;
  Curve& time = times.curves.emplace_back(Curve{describe(job)});
  Curve& bandwidth = bandwidths.curves.emplace_back(Curve{describe(job)});
  for (const auto& [measured, predicted_us, algorithm, range, is_outlier] : run) {
    const auto bytes = static_cast<double>(measured.bytes);
    time.line.push_back({bytes, predicted_us});
    time.dots.push_back({bytes, measured.time_us});
    time.lows.push_back({bytes, range.low_us});
    time.highs.push_back({bytes, range.high_us});
    bandwidth.line.push_back(
        {bytes, timing::bus_gbs(measured.collective, job.ranks(), measured.bytes, predicted_us)});
    bandwidth.dots.push_back(
        {bytes, timing::bus_gbs(measured.collective, job.ranks(), measured.bytes, measured.time_us)});
  }
}

void add_comparisons(Page& page, std::span<const timing::Comparison> points) {
  page.paragraph("Lines are predicted, bands are their ranges, and dots are measured.");
  for (const auto& [collective, runs] : group(points)) {
    LineChart times{fmt::format("{}: time", name(collective)), size_axis, time_axis};
    LineChart bandwidths{fmt::format("{}: bus bandwidth", name(collective)), size_axis, bus_axis};
    for (const auto& [job, run] : runs) add_run(run, times, bandwidths);
    page.chart(times);
    page.chart(bandwidths);
  }
  page.table(error_rows(points));
}

// With its range as a band.
void add_sweep(const std::string& title, std::span<const timing::Prediction> sweep, bool has_band,
               LineChart& times, LineChart& bandwidths) {
  Curve& time = times.curve(title);
  Curve& bandwidth = bandwidths.curve(title);
  for (const timing::Prediction& point : sweep) {
    const auto bytes = static_cast<double>(point.bytes);
    time.line.push_back({bytes, point.time_us});
    bandwidth.line.push_back({bytes, point.bus_gbs});
    if (!has_band) continue;
    time.lows.push_back({bytes, point.range.low_us});
    time.highs.push_back({bytes, point.range.high_us});
    bandwidth.lows.push_back({bytes, point.bus_gbs * point.time_us / point.range.high_us});
    bandwidth.highs.push_back({bytes, point.bus_gbs * point.time_us / point.range.low_us});
  }
}

// Those of the job that is most like this one, within the sweep's sizes.
void add_measured(const timing::Model& model, const timing::Scenario& scenario,
                  std::span<const timing::Prediction> sweep, LineChart& times, LineChart& bandwidths) {
  std::vector<timing::FittedPoint> points = model.points;
  const auto [least, most] = std::ranges::minmax(sweep, {}, &timing::Prediction::bytes);
  std::erase_if(points, [&, low = least.bytes, high = most.bytes](const timing::FittedPoint& it) {
    return it.collective != scenario.call.collective || it.bytes < low / 2 || it.bytes / 2 > high;
  });
  if (points.empty()) return;
  const auto distance = [&](const timing::FittedPoint& it) {
    return std::pair(std::abs(std::log(1.0 * it.job.nodes / scenario.job.nodes)),
                     std::abs(it.job.gpus_per_node - scenario.job.gpus_per_node));
  };
  const timing::JobShape job = std::ranges::min(points, {}, distance).job;
  const std::string title = fmt::format("{} measured on {}", name(model.library), describe(job));
  for (const timing::FittedPoint& point : points) {
    if (point.job != job) continue;
    const auto bytes = static_cast<double>(point.bytes);
    times.curve(title).dots.push_back({bytes, point.time_us});
    bandwidths.curve(title).dots.push_back(
        {bytes, timing::bus_gbs(point.collective, job.ranks(), point.bytes, point.time_us)});
  }
}

std::vector<timing::Prediction> healthy_sweep(const timing::Model& model, timing::Scenario scenario,
                                              std::span<const timing::Prediction> points) {
  scenario.stragglers.clear();
  scenario.links.clear();
  timing::Predictor predictor(model, scenario);
  std::vector<timing::Prediction> sweep;
  for (const timing::Prediction& point : points) sweep.push_back(predictor.predict(point.bytes));
  return sweep;
}

void add_scales(Page& page, const timing::Model& model, timing::Scenario scenario,
                std::span<const timing::Prediction> points) {
  std::map<std::uint64_t, std::pair<Curve, Curve>> curves;
  for (const timing::Prediction* point : {&points.front(), &points[points.size() / 2], &points.back()})
    curves[point->bytes] = {{format_size(point->bytes)}, {format_size(point->bytes)}};
  scenario.stragglers.clear();
  scenario.links.clear();
  scenario.call.root = 0;
  scenario.takes_shortcuts = true;
  page.heading(fmt::format("By scale{}{}, with no straggler and no slow link",
                           scenario.call.algorithm.empty() ? "" : ", for ", scenario.call.algorithm));
  for (timing::JobShape& job = scenario.job; job.nodes > 0; job.nodes /= 2) {
    try {
      timing::Predictor predictor(model, scenario);
      for (auto& [bytes, pair] : curves) {
        const timing::Prediction point = predictor.predict(bytes);
        pair.first.line.push_back({1.0 * job.nodes, point.time_us});
        pair.second.line.push_back({1.0 * job.nodes, point.bus_gbs});
      }
    } catch (const Error& error) {
      page.paragraph(fmt::format("{} is left out: {}.", describe(job), error.what()));
    }
  }
  LineChart times{"Time", nodes_axis, time_axis};
  LineChart bandwidths{"Bus bandwidth", nodes_axis, bus_axis};
  for (const auto& [bytes, pair] : curves) {
    times.curves.push_back(pair.first);
    bandwidths.curves.push_back(pair.second);
  }
  page.chart(times);
  page.chart(bandwidths);
}

}  // namespace

std::string in_columns(const Rows& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

std::string describe(const timing::Model& model, const timing::Scenario& scenario) {
  return fmt::format("{} by {} on {}: {}, {} ranks", name(scenario.call.collective), name(scenario.library),
                     model.topology.name(), describe(scenario.job), scenario.job.ranks());
}

std::vector<std::string> assumptions_of(const timing::Model& model) {
  std::vector<std::string> sentences = model.topology.assumptions();
  sentences.insert(sentences.end(), model.assumptions.begin(), model.assumptions.end());
  return sentences;
}

std::vector<std::string> assumptions_of(const timing::Model& model, timing::Library library,
                                        bool stages_on_host) {
  std::vector<std::string> sentences = assumptions_of(model);
  if (library == timing::Library::lockstep && !stages_on_host && model.topology.nodes() > 1)
    sentences.emplace_back("NICs are taken to reach GPU memory; --staged is for a cluster where they can't.");
  sentences.push_back(timing::basis_of_ranges(model, library));
  return sentences;
}

std::vector<std::string> assumptions_of(const timing::Model& model, const timing::Scenario& scenario,
                                        std::span<const timing::Prediction> points) {
  std::vector<std::string> sentences = assumptions_of(model, scenario.library, scenario.stages_on_host);
  std::map<int, std::vector<std::string>> scaled;
  for (const timing::Prediction& point : points) {
    if (point.simulated_nodes > 0) scaled[point.simulated_nodes].push_back(format_size(point.bytes));
  }
  for (const auto& [nodes, sizes] : scaled)
    sentences.push_back(fmt::format(
        "At {}, the plans are simulated on {} nodes, and their time is scaled up by the algorithm's formula.",
        join(sizes), nodes));
  return sentences;
}

std::vector<std::string> conditions_of(const workload::Cluster& cluster) {
  const Topology& topology = cluster.model.topology;
  std::vector<std::string> sentences;
  for (const auto& [link, speed] : cluster.links) {
    sentences.push_back(
        fmt::format("The link {} {}.", topology.link_name(link),
                    speed == 0 ? "is dead" : fmt::format("runs at {:g}% of its speed", 100 * speed)));
  }
  for (const auto& [rank, delay_us] : cluster.stragglers)
    sentences.push_back(fmt::format("Rank {} starts {:g} us late.", rank, delay_us));
  for (const auto& [rank, speed] : cluster.slow_gpus)
    sentences.push_back(fmt::format("Rank {} computes at {:g}% of its speed.", rank, 100 * speed));
  if (topology.network().oversubscription != 1)
    sentences.push_back(fmt::format("A leaf switch has {:g} times as much bandwidth down as up.",
                                    topology.network().oversubscription));
  if (cluster.is_scattered)
    sentences.push_back(
        fmt::format("The nodes are scattered over the leaf switches, by seed {}.", cluster.seed));
  if (cluster.hashed_flows > 0)
    sentences.push_back(
        fmt::format("Each connection's flows, {} of them, are hashed onto the uplinks, by seed {}.",
                    cluster.hashed_flows, cluster.seed));
  return sentences;
}

std::string range_text(const timing::Range& range) {
  return fmt::format("{:.{}f} to {:.{}f}", range.low_us, range.low_us < 100 ? 1 : 0, range.high_us,
                     range.low_us < 100 ? 1 : 0);
}

std::string rounded_size(std::uint64_t bytes) {
  constexpr std::string_view units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int unit = std::max<int>(std::bit_width(bytes) - 1, 0) / 10;
  return fmt::format("{:.4g} {}", std::ldexp(bytes, -10 * unit), units[unit]);
}

Rows prediction_rows(std::span<const timing::Prediction> points) {
  const bool is_fitted = !points[0].extrapolation.empty();
  Rows rows = {{"size", "time (us)", "range (us)", "busbw (GB/s)", "algorithm", "bottleneck"}};
  if (is_fitted) rows[0].insert(rows[0].begin() + 3, "extrapolated");
  for (const timing::Prediction& point : points) {
    rows.push_back({format_size(point.bytes), fmt::format("{:.1f}", point.time_us), range_text(point.range),
                    fmt::format("{:.2f}", point.bus_gbs), point.algorithm, point.bottleneck});
    if (is_fitted) rows.back().insert(rows.back().begin() + 3, point.extrapolation);
  }
  return rows;
}

Rows failure_rows(std::span<const timing::FailedJob> failed) {
  Rows rows = {{"log", "hosts", "cause"}};
  for (const timing::FailedJob& job : failed) {
    constexpr std::size_t most_shown = 4;
    rows.push_back({job.place(),
                    job.hosts.size() > most_shown
                        ? fmt::format("{} and {} more", job.hosts[0], job.hosts.size() - 1)
                        : join(job.hosts),
                    job.cause});
  }
  return rows;
}

Rows contest_rows(const timing::Contest& contest) {
  Rows rows = {{"time (us) of"}};
  for (const timing::Prediction& point : contest.sweeps[0]) rows[0].push_back(format_size(point.bytes));
  for (const auto& sweep : contest.sweeps) {
    rows.push_back({sweep[0].algorithm});
    for (const timing::Prediction& point : sweep) rows.back().push_back(fmt::format("{:.1f}", point.time_us));
  }
  return rows;
}

Rows parameter_rows(const timing::Calibration& calibration) {
  Rows rows = {{"fitted", "value", "uncertainty"}};
  for (const timing::Parameter parameter : calibration.fitted)
    rows.push_back({std::string(info_of(parameter).name), value_of(calibration, parameter),
                    percent(calibration.uncertainty[parameter])});
  return rows;
}

std::string assumed_values(const timing::Calibration& calibration) {
  std::vector<std::string> values;
  for (const timing::Parameter parameter : calibration.assumed)
    values.push_back(fmt::format("{} {}", info_of(parameter).name, value_of(calibration, parameter)));
  return values.empty() ? "The logs determine every parameter."
                        : "The logs do not determine these, which are assumed: " + join(values) + ".";
}

Rows error_rows(std::span<const timing::Comparison> points) {
  Rows rows = {{"collective", "job", "points", "median error", "90th percentile", "within range"}};
  const auto add = [&](std::string_view collective, const std::string& job,
                       std::span<const timing::Comparison> some) {
    rows.push_back({std::string(collective), job, std::to_string(some.size()),
                    percent(timing::error_quantile(some, 0.5)), percent(timing::error_quantile(some, 0.9)),
                    percent(timing::share_within_range(some))});
  };
  for (const auto& [collective, runs] : group(points)) {
    for (const auto& [job, run] : runs) add(name(collective), describe(run[0].measured.job), run);
  }
  if (rows.size() > 2) add("all", "", points);
  return rows;
}

Rows outlier_rows(std::span<const timing::Comparison> points) {
  Rows rows = {{"outlier", "job", "size", "measured (us)", "predicted (us)", "as"}};
  for (const auto& [measured, predicted_us, algorithm, range, is_outlier] : points) {
    if (!is_outlier) continue;
    rows.push_back({measured.place, describe(measured.job), format_size(measured.bytes),
                    fmt::format("{:.1f}", measured.time_us), fmt::format("{:.1f}", predicted_us), algorithm});
  }
  return rows;
}

std::string simulation_page(const timing::Model& model, const timing::Scenario& scenario,
                            const timing::Contest& contest, const std::string& command) {
  Page page(describe(model, scenario), command);
  page.list("Conditions",
            conditions_of({.model = model, .stragglers = scenario.stragglers, .links = scenario.links}));
  LineChart times{"Time", size_axis, time_axis};
  LineChart bandwidths{"Bus bandwidth", size_axis, bus_axis};
  const bool is_contest = contest.sweeps.size() > 1,
             is_healthy = scenario.stragglers.empty() && scenario.links.empty();
  for (const auto& sweep : contest.sweeps)
    add_sweep(is_contest   ? sweep[0].algorithm
              : is_healthy ? describe(scenario.job)
                           : "under these conditions",
              sweep, !is_contest, times, bandwidths);
  const std::vector<timing::Prediction> points = contest.fastest();
  Rows rows = prediction_rows(points);
  if (!is_healthy) {
    const std::vector<timing::Prediction> healthy = healthy_sweep(model, scenario, points);
    const std::string title = is_contest ? "healthy, " + scenario.call.algorithm : "healthy";
    add_sweep(title, healthy, false, times, bandwidths);
    rows[0].insert(rows[0].begin() + 3, title + " (us)");
    for (std::size_t i = 0; i < healthy.size(); ++i)
      rows[i + 1].insert(rows[i + 1].begin() + 3, fmt::format("{:.1f}", healthy[i].time_us));
  }
  add_measured(model, scenario, points, times, bandwidths);
  page.heading("By size");
  page.paragraph("Lines are simulated, a band is a line's range, and open dots are measured.");
  page.chart(times);
  page.chart(bandwidths);
  page.table(rows);
  if (contest.sweeps.size() > 1) page.table(contest_rows(contest));
  for (const std::string& sentence : contest.left_out) page.paragraph(sentence);
  add_scales(page, model, scenario, points);

  const timing::Prediction& largest = *std::max_element(
      points.begin(), points.end(), [](auto& left, auto& right) { return left.bytes < right.bytes; });
  BarChart loads{
      fmt::format("The part of the time that the busiest links work, at {}", format_size(largest.bytes))};
  for (const timing::LinkLoad& link : largest.busiest)
    loads.bars.push_back({link.name, link.busy_us / largest.time_us});
  page.heading("Link load");
  page.paragraph("One link stands for all that are equally busy.");
  page.chart(loads);
  page.list("Assumptions", assumptions_of(model, scenario, points));
  return page.html();
}

std::string calibration_page(const timing::Calibration& calibration,
                             std::span<const timing::Comparison> held_out,
                             const timing::Measurements& measurements, const std::string& command) {
  Page page(fmt::format("Calibration of {} on {}", name(calibration.model.library),
                        calibration.model.topology.gpu().name),
            command);
  page.heading("Predicted against measured");
  add_comparisons(page, calibration.points);
  if (!held_out.empty()) {
    page.heading("Points left out of the fit");
    add_comparisons(page, held_out);
  }
  page.heading("Parameters");
  page.table(parameter_rows(calibration));
  page.paragraph(assumed_values(calibration));
  page.list("Assumptions", assumptions_of(calibration.model));
  if (const Rows outliers = outlier_rows(calibration.points); outliers.size() > 1) {
    page.heading("Outliers");
    page.table(outliers);
  }
  if (!measurements.failed.empty()) {
    page.heading("Failed jobs, which are left out");
    page.table(failure_rows(measurements.failed));
  }
  page.list("Warnings", measurements.warnings);
  return page.html();
}

}  // namespace lockstep::harness
