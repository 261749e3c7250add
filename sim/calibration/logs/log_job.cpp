#include "calibration/logs/log_job.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "calibration/logs/benchmark_size.h"
#include "calibration/logs/log_lines.h"
#include "lockstep/topology.h"
#include "vocabulary/fail.h"

namespace lockstep::timing {
namespace {

constexpr int usual_gpus_per_node = 8;

// Rows that were edited or garbled may allow nothing in common. The most exact one then decides, loosely.
Bounds common_bus_factor(const std::vector<LogRow>& rows) {
  Bounds common{0, HUGE_VAL};
  Bounds narrowest = common;
  for (const LogRow& row : rows) {
    if (!row.bus_factor) continue;
    common = {std::max(common.low, row.bus_factor->low), std::min(common.high, row.bus_factor->high)};
    if (row.bus_factor->high - row.bus_factor->low < narrowest.high - narrowest.low)
      narrowest = *row.bus_factor;
  }
  return common.low <= common.high ? common : Bounds{narrowest.low - 2e-4, narrowest.high + 2e-4};
}

bool fits_bandwidths(const TableEvidence& evidence, Collective collective, int ranks) {
  const double factor = bus_factor(collective, ranks);
  return factor >= evidence.bus_factor.low && factor <= evidence.bus_factor.high;
}

// The least and the most ranks that do, if any do. The factor never falls as ranks are added.
std::optional<std::pair<int, int>> ranks_that_fit(const TableEvidence& evidence, Collective collective) {
  const auto first_above = [&](double factor) {
    int low = 1;
    for (int high = max_ranks + 1; low < high;) {
      const int middle = std::midpoint(low, high);
      bus_factor(collective, middle) > factor ? high = middle : low = middle + 1;
    }
    return low;
  };
  const int least = first_above(evidence.bus_factor.low - 1e-12);
  const int most = first_above(evidence.bus_factor.high) - 1;
  return least <= most ? std::optional(std::pair(least, most)) : std::nullopt;
}

int highest_rank(const TableEvidence& evidence) {
  int highest = -1;
  for (const RankLine& line : evidence.rank_lines) highest = std::max(highest, line.rank);
  return highest;
}

// Logs are often cut down to their first or last rank lines, and hosts renamed alike.
std::optional<int> gpus_in_rank_lines(const std::vector<RankLine>& lines, int ranks) {
  if (lines.empty()) return std::nullopt;
  std::set<int> numbers;
  std::set<std::string> hosts;
  std::set<std::pair<int, std::string>> gpus;
  int highest_device = 0;
  for (const RankLine& line : lines) {
    numbers.insert(line.rank);
    hosts.insert(line.host);
    gpus.emplace(line.device, line.bus);
    highest_device = std::max(highest_device, line.device);
  }
  const int host_count = hosts.size();
  if (std::ssize(numbers) == ranks) {
    if (host_count > 1) return (ranks + host_count - 1) / host_count;
    return gpus.size() > 1 && ranks % gpus.size() == 0 ? gpus.size() : ranks;
  }
  const bool shows_a_last_gpu = host_count > 1 || *numbers.rbegin() == ranks - 1;
  return shows_a_last_gpu && ranks % (highest_device + 1) == 0 ? std::optional(highest_device + 1)
                                                               : std::nullopt;
}

// If the list goes from rank 0 into a second node.
std::optional<int> gpus_in_first_node(const std::vector<RankLine>& lines) {
  for (int rank = 0; rank < std::ssize(lines) && lines[rank].rank == rank; ++rank) {
    if (lines[rank].host != lines[0].host) return rank;
  }
  return std::nullopt;
}

// "n4x8" in a file's name is 4 nodes of 8 GPUs.
std::optional<JobShape> job_in_name(const std::string& name) {
  for (std::size_t at = name.find('n'); at != std::string::npos; at = name.find('n', at + 1)) {
    const std::string_view rest = std::string_view(name).substr(at + 1);
    const std::size_t cross = rest.find('x');
    if (cross == std::string::npos) break;
    const auto nodes = whole_number(rest.substr(0, cross));
    const auto gpus =
        whole_number(rest.substr(cross + 1, rest.find_first_not_of("0123456789", cross + 1) - cross - 1));
    if (nodes > 0U && gpus > 0U && nodes <= std::uint64_t{max_ranks} && gpus <= std::uint64_t{max_node_gpus})
      return JobShape{static_cast<int>(*nodes), static_cast<int>(*gpus)};
  }
  return std::nullopt;
}

// The one number of ranks, filling whole nodes, that gives the table's bus bandwidths. Where the size is of
// all ranks' blocks, the count is of one rank's, which says more.
std::optional<int> ranks_by_bandwidths(const TableEvidence& evidence, Collective collective,
                                       int gpus_per_node) {
  const auto range = ranks_that_fit(evidence, collective);
  if (!range) return std::nullopt;
  const bool is_counted = blocks_in_size(collective, 2) == 2 && evidence.size_over_count > 8;
  std::vector<int> found;
  for (int ranks = std::max(range->first, 2); ranks <= range->second && found.size() < 2; ++ranks) {
    const std::uint64_t element_bytes = evidence.size_over_count / ranks;
    const bool suits = is_counted ? element_bytes * ranks == evidence.size_over_count &&
                                        std::has_single_bit(element_bytes) && element_bytes <= 8
                                  : ranks < gpus_per_node || ranks % gpus_per_node == 0;
    if (suits || range->first == range->second) found.push_back(ranks);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

[[noreturn]] void refuse_ranks(const TableEvidence& evidence, Collective collective,
                               const std::string& claim) {
  const auto range = ranks_that_fit(evidence, collective);
  if (!range) {
    refuse(
        "{}, and its bus bandwidths are not those of {} on any number of ranks; check --collective, or give "
        "--nodes and --gpus-per-node",
        claim, name(collective));
  }
  const auto [least, most] = *range;
  const std::string fitting = least == most      ? std::to_string(least)
                              : most < max_ranks ? fmt::format("{} to {}", least, most)
                                                 : fmt::format("{} or more", least);
  refuse("{}, and its bus bandwidths are those of {} on {} ranks; give --nodes and --gpus-per-node", claim,
         name(collective), fitting);
}

int find_ranks(const TableEvidence& evidence, Collective collective, const LogHints& hints,
               std::vector<std::string>& notes) {
  if (evidence.is_split) {
    notes.push_back(
        fmt::format("the ranks are split into communicators, so it is taken as a run on the {} of the first",
                    evidence.rank_lines.size()));
    return static_cast<int>(evidence.rank_lines.size());
  }
  const auto fits = [&](int ranks) { return fits_bandwidths(evidence, collective, ranks); };
  const auto guessed = [&](std::string_view source, int ranks) {
    notes.push_back(fmt::format("the rank lines are missing, so {} the {} ranks", source, ranks));
    return ranks;
  };
  const int listed = highest_rank(evidence) + 1;
  if (listed > 0 && fits(listed)) return listed;
  const int given = hints.nodes && hints.gpus_per_node ? *hints.nodes * *hints.gpus_per_node : 0;
  // Some forks of nccl-tests have another formula for bus bandwidth.
  if (given > 0 && (fits(given) || !ranks_that_fit(evidence, collective))) return given;
  const std::optional<JobShape> named = job_in_name(evidence.file_name);
  if (named && named->ranks() >= listed && fits(named->ranks()))
    return guessed("the file's name gives", named->ranks());
  const std::optional<JobShape> earlier = listed == 0 ? evidence.earlier_job : std::nullopt;
  if (earlier && fits(earlier->ranks()) && !fits(2 * earlier->ranks()) && !fits(earlier->ranks() / 2))
    return earlier->ranks();
  const int gpus_per_node =
      hints.gpus_per_node.value_or(gpus_in_first_node(evidence.rank_lines)
                                       .value_or(earlier ? earlier->gpus_per_node : usual_gpus_per_node));
  const int ranks = ranks_by_bandwidths(evidence, collective, gpus_per_node).value_or(0);
  if (ranks > listed) return guessed("the bus bandwidths give", ranks);
  // A whole list is better evidence than a line or two that were pasted above a table.
  if (ranks > 0 && std::ssize(evidence.rank_lines) < listed) {
    notes.push_back(
        fmt::format("a rank line has rank {}, but the bus bandwidths are those of {} ranks, which are used",
                    listed - 1, ranks));
    return ranks;
  }
  refuse_ranks(evidence, collective,
               given > 0    ? fmt::format("the flags give {} ranks", given)
               : listed > 0 ? fmt::format("its rank lines stop at {} ranks", listed)
                            : "it has no rank lines");
}

}  // namespace

TableEvidence::TableEvidence(const Run& run, const std::string& source, const JobShape* earlier)
    : file_name(source.substr(source.rfind('/') + 1)),
      named(run.named),
      gpus_per_thread(run.gpus_per_thread),
      bus_factor(common_bus_factor(run.rows)) {
  for (const RankLine& line : run.rank_lines) {
    if (line.group == run.rank_lines[0].group) rank_lines.push_back(line);
  }
  is_split = rank_lines.size() < run.rank_lines.size();
  const LogRow& last = run.rows.back();
  if (last.count > 0 && last.bytes % last.count == 0) size_over_count = last.bytes / last.count;
  if (earlier != nullptr) earlier_job = *earlier;
}

Collective find_collective(const TableEvidence& evidence, const LogHints& hints) {
  for (const std::optional<Collective>& named :
       {evidence.named, hints.collective, collective_in(evidence.file_name)}) {
    if (named) return *named;
  }
  // No other collective's bus bandwidth is above size / time.
  if (evidence.bus_factor.low > 1.1) return Collective::all_reduce;
  refuse("neither a header nor the file's name says which collective it measures; give --collective");
}

JobShape find_job(const TableEvidence& evidence, Collective collective, const LogHints& hints,
                  std::vector<std::string>& notes) {
  const int ranks = find_ranks(evidence, collective, hints, notes);
  std::optional<int> gpus = gpus_in_rank_lines(
      evidence.rank_lines, evidence.is_split ? ranks : std::max(ranks, highest_rank(evidence) + 1));
  if (!gpus) gpus = hints.nodes ? std::max(ranks / *hints.nodes, 1) : hints.gpus_per_node;
  const std::optional<JobShape> named = job_in_name(evidence.file_name);
  if (!gpus && named && named->ranks() == ranks) gpus = named->gpus_per_node;
  if (!gpus && evidence.earlier_job) {
    gpus = evidence.earlier_job->gpus_per_node;
    if (evidence.earlier_job->ranks() != ranks)
      notes.push_back(fmt::format("{} GPUs to a node are assumed, as in the table before", *gpus));
  }
  if (!gpus) {
    gpus = std::min(ranks, usual_gpus_per_node);
    notes.push_back(fmt::format("{} GPUs to a node are assumed; --gpus-per-node changes that", *gpus));
  }
  const int per_node = std::min(*gpus, ranks);
  if (per_node > max_node_gpus) refuse("it has {} ranks on a node; the limit is {}", per_node, max_node_gpus);
  if (ranks > max_ranks) refuse("it has {} ranks; the limit is {}", ranks, max_ranks);
  if (ranks % per_node != 0)
    refuse(
        "its {} ranks are not spread evenly, {} to a node; give --nodes and --gpus-per-node if its rank "
        "lines are missing",
        ranks, per_node);
  return {ranks / per_node, per_node, std::min(evidence.gpus_per_thread, per_node)};
}

}  // namespace lockstep::timing
