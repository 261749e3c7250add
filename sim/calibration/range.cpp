// All errors here are standard deviations of the logarithm of a time. Their sizes were chosen so that ranges
// hold for the published logs, on points that were left out of the fits.
#include "calibration/range.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

constexpr double tail = 0.05;

constexpr double least_noise = 0.015;
constexpr double unseen_over_seen = 1.2;  // A fit is closer to its own points than to others.
constexpr double for_doubled_nodes = 0.09;
constexpr double for_doubled_bytes = 0.04;
constexpr double for_new_kind = 0.1;

// Of a model that was not fitted to the library.
constexpr double usual_latency_error = 0.45;
constexpr double usual_local_error = 0.1;
constexpr double usual_network_error = 0.3;
constexpr double unchecked_plans_error = 0.3;  // Assumed, for want of any run of them on GPUs.

bool crosses_network(const Model& model, const JobShape& job) {
  return job.nodes > model.topology.network().nvlink_domain_nodes;
}

bool is_fitted_to(const Model& model, Library library) {
  return model.library == library && !model.points.empty();
}

double doublings_between(double one, double other) {
  return std::abs(std::log2(std::max(one, 1.0) / std::max(other, 1.0)));
}

// The fit's own errors at points like this one. A spike counts as no more than a large error.
double noise_near(const Model& model, const Doubt& doubt) {
  constexpr double largest_error = 0.5;
  double squares = 0;
  double weights = 0;
  for (const FittedPoint& point : model.points) {
    const double distance = std::hypot(doublings_between(point.bytes, doubt.bytes) / 2.5,
                                       doublings_between(point.job.nodes, doubt.job.nodes) / 2);
    const double weight =
        (point.collective == doubt.collective ? 1 : 0.2) / std::pow(1 + distance * distance, 2);
    squares +=
        weight * std::pow(std::min(std::abs(std::log(point.fitted_us / point.time_us)), largest_error), 2);
    weights += weight;
  }
  return std::hypot(least_noise, unseen_over_seen * std::sqrt(squares / weights));
}

double usual_error(const Model& model, const Doubt& doubt) {
  const double transfer_error = crosses_network(model, doubt.job) ? usual_network_error : usual_local_error;
  return std::lerp(usual_latency_error, transfer_error, std::clamp(doubt.transfer_share, 0.0, 1.0));
}

// All but what the variants show.
double error_of(const Model& model, const Doubt& doubt) {
  if (!is_fitted_to(model, doubt.library))
    return std::hypot(usual_error(model, doubt),
                      doubt.library == Library::lockstep ? unchecked_plans_error : 0);
  const Extrapolation beyond = Extrapolation::of(model, doubt.job, doubt.collective, doubt.bytes);
  const bool is_new = beyond.is_new_collective || beyond.is_new_network || beyond.is_new_node;
  const double for_kind = !is_new ? 0 : doubt.variants_us.empty() ? usual_error(model, doubt) : for_new_kind;
  return std::sqrt(std::pow(noise_near(model, doubt), 2) + for_kind * for_kind +
                   std::pow(for_doubled_nodes, 2) * std::log2(beyond.nodes) +
                   std::pow(for_doubled_bytes, 2) * std::log2(beyond.bytes));
}

// Of equal normal distributions with these centres.
double quantile_of_mixture(std::span<const double> centres, double deviation, double part) {
  double low = *std::ranges::min_element(centres) - 3 * deviation;
  double high = *std::ranges::max_element(centres) + 3 * deviation;
  while (high - low > 1e-4) {
    const double middle = (low + high) / 2;
    double below = 0;
    for (const double centre : centres) below += std::erfc((centre - middle) / deviation / M_SQRT2) / 2;
    (below < part * static_cast<double>(centres.size()) ? low : high) = middle;
  }
  return low;
}

}  // namespace

Extrapolation Extrapolation::of(const Model& model, const JobShape& job, Collective collective,
                                std::uint64_t bytes) {
  if (model.points.empty()) return {};
  const auto any = [&](auto holds) { return std::ranges::any_of(model.points, holds); };
  const auto beyond = [&](double value, auto member) {
    double least = HUGE_VAL;
    double most = 0;
    for (const FittedPoint& point : model.points) {
      least = std::min<double>(least, member(point));
      most = std::max<double>(most, member(point));
    }
    return std::max({1.0, value / most, least / std::max(value, 1.0)});
  };
  const bool crosses = crosses_network(model, job);
  const bool has_its_kind =
      any([&](const FittedPoint& it) { return crosses_network(model, it.job) == crosses; });
  return {.nodes = beyond(job.nodes, [](const FittedPoint& it) { return it.job.nodes; }),
          .bytes = beyond(bytes, [](const FittedPoint& it) { return it.bytes; }),
          .is_new_collective = !any([&](const FittedPoint& it) { return it.collective == collective; }),
          .is_new_network = crosses && !has_its_kind,
          .is_new_node = (!crosses && !has_its_kind) || !any([&](const FittedPoint& it) {
                           return it.job.gpus_per_node == job.gpus_per_node;
                         })};
}

std::string Extrapolation::text() const {
  std::vector<std::string> parts;
  const auto add = [&](double factor, std::string_view what) {
    if (factor >= 1.05) parts.push_back(fmt::format("{:.{}f}x in {}", factor, factor < 1.95 ? 1 : 0, what));
  };
  add(nodes, "nodes");
  add(bytes, "size");
  if (is_new_collective) parts.emplace_back("new collective");
  if (is_new_network) parts.emplace_back("first network");
  if (is_new_node) parts.emplace_back("new use of a node");
  return parts.empty() ? "no" : join(parts);
}

Range range_of(const Model& model, const Doubt& doubt) {
  if (!(doubt.time_us > 0)) return {};
  std::vector<double> centres;
  for (const double time_us : doubt.variants_us) {
    if (time_us > 0 && std::isfinite(time_us)) centres.push_back(std::log(time_us / doubt.time_us));
  }
  if (centres.empty()) centres = {0};
  const double error = error_of(model, doubt);
  return {doubt.time_us * std::exp(std::min(quantile_of_mixture(centres, error, tail), -least_noise)),
          doubt.time_us * std::exp(std::max(quantile_of_mixture(centres, error, 1 - tail), least_noise))};
}

std::string basis_of_ranges(const Model& model, Library library) {
  if (!is_fitted_to(model, library)) {
    if (library == Library::lockstep)
      return "Lockstep's own times have not been checked on this machine, so the range is an assumed one.";
    return "The model holds no measurement of NCCL, so the range is that of the presets; `calibrate` narrows "
           "it.";
  }
  std::set<int> nodes;
  std::set<std::uint64_t> sizes;
  std::set<std::string> collectives;
  for (const FittedPoint& point : model.points) {
    nodes.insert(point.job.nodes);
    sizes.insert(point.bytes);
    collectives.emplace(name(point.collective));
  }
  return fmt::format(
      "The range should hold 9 measurements in 10. The model was fitted to {} on {}{} node{}, from {} to {}.",
      join({collectives.begin(), collectives.end()}),
      nodes.size() > 1 ? fmt::format("{} to ", *nodes.begin()) : "", *nodes.rbegin(),
      *nodes.rbegin() > 1 ? "s" : "", format_size(*sizes.begin()), format_size(*sizes.rbegin()));
}

}  // namespace lockstep::timing
