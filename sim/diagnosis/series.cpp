#include "diagnosis/series.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "calibration/logs/benchmark_size.h"
#include "calibration/logs/log_lines.h"

namespace lockstep::diagnosis {
namespace {

constexpr std::uint64_t most_small_bytes = 64 << 10;
constexpr double least_large_limit = 1.15;
constexpr double least_small_limit = 2;
constexpr double deviations = 5;

double quantile_of(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

// Most runs may be slow, so the usual ones are the fastest, up to the first gap among their times. Only a
// wide gap counts among the first quarter, which may just be lucky. Makes each slowdown relative to their
// median, and returns the limit that their noise allows.
double settle(Series& series, std::optional<double> HostRun::*slowdown, double least_limit) {
  constexpr double gap = 0.08, wide_gap = 0.18, deviation_over_mad = 1.48;
  std::vector<double> logs;
  for (const HostRun& run : series.runs) {
    if (run.*slowdown) logs.push_back(std::log((run.*slowdown).value_or(1)));
  }
  if (logs.empty()) return least_limit;
  std::ranges::sort(logs);
  std::size_t usual = 1;
  while (usual < logs.size() && logs[usual] - logs[usual - 1] < (4 * usual <= logs.size() ? wide_gap : gap))
    ++usual;
  logs.resize(usual);
  const double middle = quantile_of(logs, 0.5);
  for (HostRun& run : series.runs) {
    if (std::optional<double>& own = run.*slowdown) *own /= std::exp(middle);
  }
  for (double& value : logs) value = std::abs(value - middle);
  return std::max(least_limit, std::exp(deviations * deviation_over_mad * quantile_of(logs, 0.5)));
}

void compare_runs(Series& series, const std::vector<const timing::Run*>& runs) {
  std::map<std::uint64_t, std::vector<double>> times_us;
  for (const timing::Run* run : runs) {
    std::map<std::uint64_t, double> own_us;
    for (const timing::LogRow& row : run->rows) own_us.emplace(row.bytes, row.time_us);
    for (const auto& [bytes, time_us] : own_us) {
      if (run->failure.empty()) times_us[bytes].push_back(time_us);
    }
  }
  const auto differs = [&](const auto& entry) {
    return entry.second.size() != times_us.begin()->second.size();
  };
  series.has_mixed_sizes = std::ranges::any_of(times_us, differs);
  std::map<std::uint64_t, double> usual_us;
  for (const auto& [bytes, all_us] : times_us) {
    if (all_us.size() > 1) usual_us[bytes] = quantile_of(all_us, 0.25);
  }
  for (std::size_t i = 0; i < runs.size(); ++i) {
    std::multimap<std::uint64_t, double> ratios;
    for (const timing::LogRow& row : runs[i]->rows) {
      if (runs[i]->failure.empty() && usual_us.contains(row.bytes))
        ratios.emplace(row.bytes, row.time_us / usual_us[row.bytes]);
    }
    std::vector<double> large, small;
    for (const auto& [bytes, ratio] : ratios) {
      if (bytes >= std::max(ratios.rbegin()->first / 16, most_small_bytes + 1)) large.push_back(ratio);
      if (bytes <= most_small_bytes) small.push_back(ratio);
    }
    if (!large.empty()) series.runs[i].large_slowdown = quantile_of(large, 0.5);
    if (small.size() > 2) series.runs[i].small_slowdown = quantile_of(small, 0.5);
  }
  series.large_limit = settle(series, &HostRun::large_slowdown, least_large_limit);
  series.small_limit = settle(series, &HostRun::small_slowdown, least_small_limit);
}

std::string series_name(const timing::Runs& log, const timing::Run& run, std::size_t hosts) {
  const std::optional<Collective> collective =
      run.named ? run.named : timing::collective_in(log.source.substr(log.source.rfind('/') + 1));
  std::string text = !run.unknown_test.empty() ? run.unknown_test
                     : collective              ? std::string(name(*collective))
                                               : "a test";
  const std::size_t ranks = run.rank_lines.size();
  text += ranks % hosts == 0 ? fmt::format(" on {} x {} GPUs", hosts, ranks / hosts)
                             : fmt::format(" on {} GPUs of {} hosts", ranks, hosts);
  const std::uint64_t splits = std::ranges::max(run.rank_lines, {}, &timing::RankLine::group).group + 1;
  if (splits > 1) text += fmt::format(" in {} groups", splits);
  if (!log.forced_algorithms.empty()) text += ", NCCL_ALGO=" + log.forced_algorithms;
  if (!log.forced_protocols.empty()) text += ", NCCL_PROTO=" + log.forced_protocols;
  return log.library == timing::Library::lockstep ? text + ", by lockstep" : text;
}

}  // namespace

bool names_all_hosts(const timing::Run& run) {
  const auto ranks = static_cast<int>(std::ranges::count(run.rank_lines, 0, &timing::RankLine::group));
  if (ranks == 0 ||
      std::ranges::max(run.rank_lines, {}, &timing::RankLine::rank).rank >= std::ssize(run.rank_lines))
    return false;
  if (run.named != Collective::all_reduce && run.named != Collective::all_gather &&
      run.named != Collective::reduce_scatter)
    return true;
  const double factor = timing::bus_factor(run.named.value_or(Collective::all_reduce), ranks);
  const auto has_more_ranks = [&](const timing::LogRow& row) {
    return row.bus_factor && row.bus_factor->low > factor * 1.001;
  };
  return ranks < std::ssize(run.rank_lines) || std::ranges::count_if(run.rows, has_more_ranks) < 2;
}

std::vector<Series> series_of(std::span<const timing::Runs> logs) {
  std::map<std::pair<std::string, std::string>, std::pair<Series, std::vector<const timing::Run*>>>
      alike;  // By name and GPU.
  for (const timing::Runs& log : logs) {
    for (const timing::Run& run : log.runs) {
      std::vector<std::string> hosts = run.hosts();
      if (!names_all_hosts(run) || run.is_host_time) continue;
      std::ranges::sort(hosts);
      auto& [series, runs] = alike[{series_name(log, run, hosts.size()), run.rank_lines[0].gpu}];
      series.runs.push_back(
          {fmt::format("{}:{}", log.source, run.line), std::move(hosts), !run.failure.empty()});
      runs.push_back(&run);
    }
  }
  const auto has_other_gpu = [&](const auto& entry) {
    return entry.first.second != alike.begin()->first.second;
  };
  const bool names_gpu = std::ranges::any_of(alike, has_other_gpu);
  std::vector<Series> all;
  for (auto& [key, found] : alike) {
    const std::vector<HostRun>& runs = found.first.runs;
    if (std::ranges::any_of(runs, [&](const HostRun& it) { return it.hosts != runs[0].hosts; }))
      compare_runs(found.first, found.second);
    found.first.name = names_gpu ? fmt::format("{} ({})", key.first, key.second) : key.first;
    all.push_back(std::move(found.first));
  }
  return all;
}

}  // namespace lockstep::diagnosis
