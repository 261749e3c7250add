// Tests models against measurements.
#include <algorithm>
#include <cmath>
#include <map>

#include "calibration/calibrate.h"
#include "calibration/predict.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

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
    comparisons.push_back({point, prediction.time_us, prediction.algorithm, prediction.range});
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

double share_within_range(std::span<const Comparison> points) {
  const auto is_within = [](const Comparison& it) { return it.range.holds(it.measured.time_us); };
  return static_cast<double>(std::ranges::count_if(points, is_within)) / static_cast<double>(points.size());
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
