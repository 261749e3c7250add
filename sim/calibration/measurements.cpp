// Gathers logs' points, and tests models against them.
#include <algorithm>
#include <cmath>
#include <map>

#include "calibration/calibrate.h"
#include "calibration/predict.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

NcclSettings settings_of(const Log& log, std::vector<std::string>& warnings) {
  NcclSettings settings;
  try {
    if (!log.forced_algorithms.empty()) settings.set_algorithms(log.forced_algorithms);
    if (!log.forced_protocols.empty()) settings.set_protocols(log.forced_protocols);
  } catch (const Error& error) {
    warnings.push_back(
        fmt::format("{}: its NCCL_ALGO and NCCL_PROTO are ignored: {}", log.source, error.what()));
    return {};
  }
  // NCCL falls back on the ring for collectives that the named algorithms lack.
  const auto lacks_tree = [](const LogTable& table) { return table.collective != Collective::all_reduce; };
  if (std::any_of(log.tables.begin(), log.tables.end(), lacks_tree)) settings.algorithms[0] = true;
  return settings;
}

// Fits to the points that `is_held` does not pick, and predicts the others.
std::vector<Comparison> hold_out(const Measurements& measurements, const std::vector<bool>& is_held,
                                 const std::optional<Topology>& topology) {
  Measurements kept = measurements;
  kept.points.clear();
  std::vector<Measurement> held;
  for (std::size_t i = 0; i < is_held.size(); ++i)
    (is_held[i] ? held : kept.points).push_back(measurements.points[i]);
  if (held.empty() || kept.points.empty())
    refuse("the hold-out leaves {} points to fit and {} to predict; it needs some of each",
           kept.points.size(), held.size());
  return compare(calibrate(kept, topology).model, held);
}

}  // namespace

Measurements Measurements::of(std::span<const Log> logs) {
  Measurements all;
  for (const Log& log : logs) {
    all.warnings.insert(all.warnings.end(), log.warnings.begin(), log.warnings.end());
    const NcclSettings settings = settings_of(log, all.warnings);
    if (&log == logs.data()) {
      all.library = log.library;
      all.forced = settings;
    } else if (log.library != all.library) {
      refuse("{} measures {}, but {} measures {}; calibrate each apart", logs[0].source, name(all.library),
             log.source, name(log.library));
    } else if (settings != all.forced) {
      all.warnings.push_back(
          fmt::format("{} shows another NCCL_ALGO or NCCL_PROTO than {}; the first log's are used",
                      log.source, logs[0].source));
    }
    for (const LogTable& table : log.tables) {
      if (all.points.size() + table.rows.size() > max_measurements)
        refuse("{}: the logs have over {} rows, the limit for one fit", log.source, max_measurements);
      if (!table.gpu.empty() && std::count(all.gpus.begin(), all.gpus.end(), table.gpu) == 0)
        all.gpus.push_back(table.gpu);
      for (const LogRow& row : table.rows) {
        all.points.push_back({table.job, table.collective, row.bytes, row.time_us,
                              fmt::format("{}:{}", log.source, row.line)});
      }
    }
  }
  return all;
}

std::vector<Comparison> compare(const Model& model, std::span<const Measurement> points) {
  std::vector<Comparison> comparisons;
  std::optional<Predictor> predictor;
  for (const Measurement& point : points) {
    const Measurement* last = comparisons.empty() ? nullptr : &comparisons.back().measured;
    if (last == nullptr || last->job != point.job || last->collective != point.collective)
      predictor.emplace(model, Scenario{.library = model.library,
                                        .job = point.job,
                                        .call = {.collective = point.collective},
                                        .as_benchmarked = true});
    const Prediction prediction = predictor->predict(point.bytes);
    comparisons.push_back({point, prediction.time_us, prediction.algorithm});
  }
  return comparisons;
}

double error_quantile(std::span<const Comparison> points, double quantile) {
  std::vector<double> errors;
  for (const Comparison& point : points) errors.push_back(std::abs(point.error()));
  std::sort(errors.begin(), errors.end());
  const double place = quantile * static_cast<double>(errors.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(errors[below], errors[std::min(below + 1, errors.size() - 1)], place - std::floor(place));
}

std::vector<Comparison> hold_out_sizes(const Measurements& measurements,
                                       const std::optional<Topology>& topology) {
  // Repeats of a size are held out together.
  using Table = std::tuple<int, int, Collective>;
  std::map<Table, std::map<std::uint64_t, bool>> tables;
  const auto sizes_of = [&](const Measurement& point) -> auto& {
    return tables[{point.job.nodes, point.job.gpus_per_node, point.collective}];
  };
  for (const Measurement& point : measurements.points) sizes_of(point)[point.bytes];
  for (auto& [table, sizes] : tables) {
    bool is_odd = false;
    for (auto& [bytes, is_held] : sizes) is_held = is_odd = !is_odd;
  }
  std::vector<bool> is_held;
  is_held.reserve(measurements.points.size());
  for (const Measurement& point : measurements.points) is_held.push_back(sizes_of(point)[point.bytes]);
  std::vector<Comparison> all = hold_out(measurements, is_held, topology);
  is_held.flip();
  for (Comparison& point : hold_out(measurements, is_held, topology)) all.push_back(std::move(point));
  return all;
}

std::vector<Comparison> hold_out_nodes(const Measurements& measurements, int most_nodes,
                                       const std::optional<Topology>& topology) {
  std::vector<bool> is_held;
  is_held.reserve(measurements.points.size());
  for (const Measurement& point : measurements.points) is_held.push_back(point.job.nodes > most_nodes);
  return hold_out(measurements, is_held, topology);
}

}  // namespace lockstep::timing
