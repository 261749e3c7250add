#include "calibration/measurements.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "topology/catalog.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

constexpr std::uint64_t least_steady_bytes = 16 << 20;
constexpr double most_disagreement = 1.5;

struct Source {
  std::string place() const { return fmt::format("{}:{}", log->source, table->rows[0].line); }

  const Log* log;
  const LogTable* table;
};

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

std::string model_of(const std::string& product) {
  const GpuFacts* facts = gpu_in_product_name(product);
  return facts != nullptr ? std::string(facts->name) : product;
}

// Returns its name, and drops the tables of any other.
std::string keep_one_gpu(std::vector<Source>& sources, const std::optional<std::string>& wanted,
                         std::vector<std::string>& warnings) {
  std::map<std::string, std::pair<std::string, Source>> models;  // A product's name, and where it is first.
  for (const Source& source : sources) {
    for (const std::string& product : source.table->gpus)
      models.try_emplace(model_of(product), product, source);
  }
  std::string model = wanted ? gpu_model(*wanted).name : "";
  if (models.size() <= 1) return wanted || models.empty() ? model : models.begin()->second.first;
  const auto& [one, one_source] = models.begin()->second;
  const auto& [other, other_source] = models.rbegin()->second;
  if (!models.contains(model)) {
    refuse(
        "the logs are of different machines: {} has {}, and {} has {}; calibrate each apart, or pick one "
        "with --gpu",
        one_source.place(), quote(one), other_source.place(), quote(other));
  }
  const auto is_another = [&](const std::string& product) { return model_of(product) != model; };
  const std::size_t dropped = std::erase_if(
      sources, [&](const Source& it) { return std::ranges::any_of(it.table->gpus, is_another); });
  if (sources.empty()) refuse("no job of the logs ran on {} alone, which --gpu asks for", model);
  warnings.push_back(
      fmt::format("{} of the tables have other GPUs than {}, and are left out", dropped, model));
  return model;
}

// The median ratio of the times at the large sizes that both have, or 1 if there are too few.
double slowdown(const LogTable& table, const std::map<std::uint64_t, double>& other_us) {
  std::vector<double> ratios;
  for (const LogRow& row : table.rows) {
    if (const auto found = other_us.find(row.bytes); found != other_us.end())
      ratios.push_back(row.time_us / found->second);
  }
  std::ranges::sort(ratios);
  return ratios.size() < 3 ? 1 : ratios[ratios.size() / 2];
}

// A fit follows the median of repeats, which means nothing unless most of them are near it.
void require_agreement(const std::vector<Source>& sources) {
  std::map<std::tuple<Collective, int, int>, std::vector<Source>> repeats;
  for (const Source& it : sources)
    repeats[{it.table->collective, it.table->job.nodes, it.table->job.gpus_per_node}].push_back(it);
  for (const auto& job : repeats) {
    const std::vector<Source>& same = job.second;
    std::map<std::uint64_t, double> first_us;
    for (const LogRow& row : same[0].table->rows) {
      if (row.bytes >= least_steady_bytes) first_us.emplace(row.bytes, row.time_us);
    }
    std::multimap<double, Source> by_time;
    for (const Source& it : same) by_time.emplace(&it == same.data() ? 1 : slowdown(*it.table, first_us), it);
    const auto has_most_near_it = [&](const auto& entry) {
      return 2 * std::distance(by_time.lower_bound(entry.first),
                               by_time.upper_bound(entry.first * most_disagreement)) >=
             std::ssize(same) + (same.size() < 8 ? 1 : 0);
    };
    if (std::ranges::any_of(by_time, has_most_near_it)) continue;
    refuse(
        "{} takes {:.1f} times as long as {} for the same job, so they are of different machines or "
        "settings, or one "
        "is faulty; calibrate each apart, or see `lockstep diagnose`",
        by_time.rbegin()->second.place(), by_time.rbegin()->first / by_time.begin()->first,
        by_time.begin()->second.place());
  }
}

[[noreturn]] void refuse_without_rows(std::span<const Log> logs) {
  if (logs.empty()) refuse("there is no log to fit");
  const Log& log = logs.front();
  const std::string_view others = logs.size() > 1 ? ", in this log or the others" : "";
  if (!log.warnings.empty()) refuse("{}; no usable row is left{}", log.warnings.back(), others);
  if (log.failed.empty()) refuse("{}: it has no usable row{}", log.source, others);
  refuse("{}: {}{}", log.source, log.failed[0].cause,
         logs.size() > 1 ? "; no other log has a usable row" : "");
}

// The rows of a job that crashed are used only for want of others.
std::vector<Source> usable_tables(std::span<const Log> logs) {
  std::vector<Source> sources;
  std::size_t rows = 0;
  for (const Log& log : logs) {
    for (const LogTable& table : log.tables) {
      sources.push_back({&log, &table});
      if ((rows += table.rows.size()) > max_measurements)
        refuse("{}: the logs have over {} rows, the limit for one fit", log.source, max_measurements);
    }
  }
  if (sources.empty()) refuse_without_rows(logs);
  const auto has_crashed = [](const Source& it) { return it.table->has_crashed; };
  if (!std::ranges::all_of(sources, has_crashed)) std::erase_if(sources, has_crashed);
  return sources;
}

}  // namespace

Measurements Measurements::of(std::span<const Log> logs, const std::optional<std::string>& gpu) {
  Measurements all;
  for (const Log& log : logs) {
    all.warnings.insert(all.warnings.end(), log.warnings.begin(), log.warnings.end());
    all.node_gpus = std::max(all.node_gpus, log.node_gpus);
    all.failed.insert(all.failed.end(), log.failed.begin(), log.failed.end());
  }
  std::vector<Source> sources = usable_tables(logs);
  all.gpu = keep_one_gpu(sources, gpu, all.warnings);
  const Log& first = *sources[0].log;
  all.library = first.library;
  all.forced = settings_of(first, all.warnings);
  const Log* last = &first;
  for (const auto& [log, table] : sources) {
    if (log->library != all.library) {
      refuse("{} measures {}, but {} measures {}; calibrate each apart", first.source, name(all.library),
             log->source, name(log->library));
    }
    if (std::exchange(last, log) != log && settings_of(*log, all.warnings) != all.forced) {
      all.warnings.push_back(
          fmt::format("{} shows another NCCL_ALGO or NCCL_PROTO than {}; the first log's are used",
                      log->source, first.source));
    }
    for (const LogRow& row : table->rows) {
      all.points.push_back({table->job, table->collective, row.bytes, row.time_us,
                            fmt::format("{}:{}", log->source, row.line)});
    }
  }
  require_agreement(sources);
  return all;
}

}  // namespace lockstep::timing
