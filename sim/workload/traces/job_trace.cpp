#include "workload/traces/job_trace.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include <utility>
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

constexpr double most_clock_drift_us = 200;

double middle_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

// In the others, a rank may finish before another has started.
bool needs_all_at_once(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::all_gather ||
         collective == Collective::reduce_scatter || collective == Collective::all_to_all;
}

}  // namespace

void JobTrace::add(InputFile& file) { add(std::bind_front(&InputFile::next_block, &file), file.path()); }

void JobTrace::add(const BlockSource& blocks, const std::string& source) {
  const Profile profile = Profile::read(blocks, source, max_trace_events - events_);
  events_ += profile.events.size();
  std::vector<std::string> step_names;
  for (const ProfileEvent& event : profile.events) {
    if (event.kind == ProfileEvent::Kind::step) step_names.push_back(profile.names[event.name]);
  }
  if (ranks_.empty()) {
    std::tie(world_size_, gpu_, devices_, has_gpu_) =
        std::tie(profile.world_size, profile.gpu, profile.devices, profile.has_gpu);
    step_names_ = step_names;
  } else if (!profile.rank || !world_size_) {
    refuse("{} does not say which rank it is of, in \"distributedInfo\"; give it alone",
           profile.rank ? ranks_[0].source : source);
  } else if (profile.world_size != world_size_ || step_names != step_names_) {
    refuse("{} and {} have different {}; give the traces of one profiling run", ranks_[0].source, source,
           step_names != step_names_ ? "steps" : "world sizes");
  }
  RankGraph graph = RankGraph::of(profile, groups_);
  if (const auto same = std::ranges::find(ranks_, graph.rank, &RankGraph::rank); same != ranks_.end())
    refuse("{} and {} are both of rank {}; give one trace for each rank", same->source, source, graph.rank);
  ranks_.push_back(std::move(graph));
}

void JobTrace::finish() {
  malloc_trim(0);  // The profiles' events lay in small blocks, which the step's large arrays can't reuse.
  std::ranges::sort(ranks_, {}, &RankGraph::rank);
  world_size_ = std::max(world_size(), ranks_.back().rank + 1);
  for (const ProcessGroup& group : groups_.all) world_size_ = std::max(world_size(), group.ranks.back() + 1);
  match_calls();
  note_missing_calls();
  align_clocks();
  part_calls_that_never_met();
  pair_messages();
  measure_calls();
  if (!(recorded_step_us() > 0)) refuse("{}: its steps take no time", ranks_[0].source);
}

// A group's ranks make the same calls, so each rank's nth of a kind is one call. Only some kinds have one
// size on all.
void JobTrace::match_calls() {
  using Kind = std::tuple<int, Collective, std::uint64_t, int, int>;
  std::map<Kind, std::vector<int>> numbers;
  for (int trace = 0; trace < std::ssize(ranks_); ++trace) {
    std::map<Kind, std::size_t> counts;
    const int rank = ranks_[trace].rank;
    for (const auto& [operation, call] : ranks_[trace].calls) {
      Kind kind{call.group, call.collective, call.collective == Collective::all_reduce ? call.bytes : 0, 0,
                0};
      if (call.collective == Collective::send_recv)
        kind = {call.group, call.collective, 0, std::min(rank, call.peer), std::max(rank, call.peer)};
      std::vector<int>& same = numbers[kind];
      const std::size_t place = counts[kind]++;
      if (place == same.size()) {
        same.push_back(static_cast<int>(meetings_.size()));
        meetings_.push_back({call});
      }
      Meeting& meeting = meetings_[same[place]];
      meeting.members.push_back({trace, operation});
      meeting.call.bytes = std::max(meeting.call.bytes, call.bytes);
    }
  }
}

// A call ends at about the same time on all its ranks. Ranks that never meet are taken to begin together.
void JobTrace::align_clocks() {
  std::vector<std::vector<const Meeting*>> attended(ranks_.size());
  for (const Meeting& meeting : meetings_) {
    for (const Meeting::Member& member : meeting.members) attended[member.trace].push_back(&meeting);
  }
  std::vector<std::optional<double>> offsets_us(ranks_.size());
  const auto from_others = [&](int trace) -> std::optional<double> {
    std::vector<double> differences_us;
    for (const Meeting* meeting : attended[trace]) {
      const auto known = std::ranges::find_if(
          meeting->members, [&](const auto& it) { return offsets_us[it.trace].has_value(); });
      if (known == meeting->members.end()) continue;
      const auto own = std::ranges::find(meeting->members, trace, &Meeting::Member::trace);
      differences_us.push_back(operation_of(*known).end_us + offsets_us[known->trace].value_or(0) -
                               operation_of(*own).end_us);
    }
    return differences_us.empty() ? std::nullopt : std::optional(middle_of(std::move(differences_us)));
  };
  const auto begin_us = [&](int trace) { return ranks_[trace].operations[ranks_[trace].begin].end_us; };
  for (int first = 0; first < std::ssize(ranks_); ++first) {
    if (offsets_us[first]) continue;
    offsets_us[first] = begin_us(0) - begin_us(first);
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      for (int trace = first + 1; trace < std::ssize(ranks_); ++trace) {
        if (!offsets_us[trace] && (offsets_us[trace] = from_others(trace))) has_grown = true;
      }
    }
  }
  const double earliest_us = std::ranges::min(offsets_us).value_or(0);
  for (const std::optional<double>& offset_us : offsets_us)
    offsets_us_.push_back(offset_us.value_or(0) - earliest_us);
}

std::pair<double, double> JobTrace::shared_time_us(const Meeting& meeting) const {
  double last_start_us = 0;
  double first_end_us = HUGE_VAL;
  for (const Meeting::Member& member : meeting.members) {
    last_start_us = std::max(last_start_us, operation_of(member).start_us + offsets_us_[member.trace]);
    first_end_us = std::min(first_end_us, operation_of(member).end_us + offsets_us_[member.trace]);
  }
  return {last_start_us, first_end_us};
}

void JobTrace::part_calls_that_never_met() {
  for (std::size_t i = 0, count = meetings_.size(); i < count; ++i) {
    const bool must_meet = needs_all_at_once(meetings_[i].call.collective);
    const auto [last_start_us, first_end_us] = shared_time_us(meetings_[i]);
    if (last_start_us <= first_end_us + (must_meet ? most_clock_drift_us : 0)) continue;
    unmatched_ += must_meet ? 1 : 0;
    while (meetings_[i].members.size() > 1) {
      const Meeting::Member member = meetings_[i].members.back();
      meetings_[i].members.pop_back();
      meetings_.push_back({ranks_[member.trace].calls.at(member.operation), {member}});
    }
  }
}

// A send that names no peer goes with the receive of its size and group that ends nearest to it, if the two
// overlap.
void JobTrace::pair_messages() {
  constexpr std::size_t most_candidates = 256;
  std::vector<std::tuple<int, double, double, Meeting*>> ends;  // Group, end and start.
  for (Meeting& meeting : meetings_) {
    if (meeting.call.collective != Collective::send_recv || meeting.call.peer >= 0) continue;
    const Meeting::Member& member = meeting.members[0];
    ends.emplace_back(meeting.call.group, operation_of(member).end_us + offsets_us_[member.trace],
                      operation_of(member).start_us + offsets_us_[member.trace], &meeting);
  }
  std::ranges::sort(ends);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    Meeting& one = *std::get<3>(ends[i]);
    for (std::size_t j = i + 1; one.members.size() == 1 && j < std::min(ends.size(), i + most_candidates);
         ++j) {
      const auto& [group, end_us, start_us, other] = ends[j];
      if (group != one.call.group || other->members.size() != 1 ||
          other->members[0].trace == one.members[0].trace || start_us > std::get<1>(ends[i]) ||
          other->call.bytes != one.call.bytes ||
          !((one.call.sends && other->call.receives) || (one.call.receives && other->call.sends)))
        continue;
      one.call.peer = ranks_[other->members[0].trace].rank;
      one.members.push_back(std::exchange(other->members, {})[0]);
    }
  }
  std::erase_if(meetings_, [](const Meeting& it) { return it.members.empty(); });
}

void JobTrace::note_missing_calls() {
  std::vector<std::size_t> traced;  // By group.
  traced.reserve(groups_.all.size());
  for (const ProcessGroup& group : groups_.all)
    traced.push_back(std::ranges::count_if(
        ranks_, [&](const RankGraph& it) { return std::ranges::binary_search(group.ranks, it.rank); }));
  const auto is_short = [&](const Meeting& it) {
    return it.call.collective != Collective::send_recv && it.members.size() < traced[it.call.group];
  };
  const auto first = std::ranges::find_if(meetings_, is_short);
  if (first == meetings_.end()) return;
  disagreements_.push_back(
      fmt::format("The traces disagree on {} calls, so the result is in doubt. The first is {} of {} bytes "
                  "on rank {}, which {} of its group's traces lack.",
                  std::ranges::count_if(meetings_, is_short), name(first->call.collective), first->call.bytes,
                  ranks_[first->members[0].trace].rank, traced[first->call.group] - first->members.size()));
}

void JobTrace::measure_calls() {
  using Kind = std::pair<std::pair<int, Collective>, std::uint64_t>;
  std::map<Kind, double> least_us;
  const auto least_of = [&](const TracedCall& call) -> double& {
    return least_us.try_emplace({{call.group, call.collective}, call.bytes}, HUGE_VAL).first->second;
  };
  for (Meeting& meeting : meetings_) {
    const bool is_message = meeting.call.collective == Collective::send_recv;
    meeting.is_whole =
        meeting.members.size() == (is_message ? 2 : groups_.all[meeting.call.group].ranks.size());
    meeting.shortest_us = HUGE_VAL;
    for (const Meeting::Member& member : meeting.members)
      meeting.shortest_us =
          std::min(meeting.shortest_us, operation_of(member).end_us - operation_of(member).start_us);
    least_of(meeting.call) = std::min(least_of(meeting.call), meeting.shortest_us);
  }
  // No call needs longer than a larger one took.
  const std::pair<const Kind, double>* larger = nullptr;
  for (auto entry = least_us.rbegin(); entry != least_us.rend(); larger = &*entry++) {
    if (larger != nullptr && larger->first.first == entry->first.first)
      entry->second = std::min(entry->second, larger->second);
  }
  for (Meeting& meeting : meetings_) {
    const TracedCall& call = meeting.call;
    meeting.least_us =
        least_us.lower_bound({{call.group, call.collective}, call.bytes - call.bytes / 8})->second;
  }
}

int JobTrace::slowest() const {
  return static_cast<int>(std::ranges::max_element(ranks_, {}, &RankGraph::steps_us) - ranks_.begin());
}

std::vector<std::string> JobTrace::assumptions() const {
  std::vector<std::string> sentences = disagreements_;
  if (step_names_.empty()) sentences.emplace_back("The trace marks no step, so all of it counts as one.");
  if (groups_.has_assumed_world)
    sentences.push_back(
        fmt::format("Calls that name no group are taken to be of all {} ranks.", world_size()));
  if (unmatched_ > 0)
    sentences.push_back(
        fmt::format("{} calls are at different times in the ranks' traces, and are timed on each rank alone.",
                    unmatched_));
  if (meetings_.empty()) sentences.emplace_back("The trace has no collective.");
  return sentences;
}

// A time of a call whose ranks are not all traced includes waits for the others, so only the least counts.
timing::Log JobTrace::as_log(std::optional<int> gpus_per_node) const {
  const std::string& source = ranks_[0].source;
  if (!has_gpu_) refuse("{} has no kernels, and only GPUs' collectives can be fitted", source);
  // A process that is shown only its own GPU says nothing of its node.
  if (!gpus_per_node && devices_ < 2)
    refuse("{} does not say how many GPUs a node has; give --gpus-per-node", source);
  const int node_gpus = gpus_per_node.value_or(devices_);
  std::map<std::tuple<Collective, int, int>, std::map<std::uint64_t, std::vector<double>>> times_us;
  std::map<int, int> shares;  // By group: its ranks on each node, or 0 if that varies.
  for (const Meeting& meeting : meetings_) {
    const std::vector<int>& ranks = groups_.all[meeting.call.group].ranks;
    const auto [share, is_new] = shares.try_emplace(meeting.call.group);
    if (is_new) {
      std::map<int, int> counts;
      for (const int rank : ranks) ++counts[rank / node_gpus];
      const int first = counts.begin()->second;
      share->second =
          std::ranges::all_of(counts, [&](const auto& it) { return it.second == first; }) ? first : 0;
    }
    if (share->second == 0 || meeting.call.collective == Collective::send_recv || meeting.least_us < 1e-3)
      continue;
    times_us[{meeting.call.collective, std::ssize(ranks) / share->second, share->second}][meeting.call.bytes]
        .push_back(meeting.is_whole ? meeting.shortest_us : meeting.least_us);
  }
  if (times_us.empty()) refuse("{} has no collective to fit", source);
  const auto is_ours = [](const std::string& name) { return name.starts_with("lockstep:"); };
  timing::Log log{source, std::ranges::any_of(ranks_[0].names, is_ours) ? timing::Library::lockstep
                                                                        : timing::Library::nccl};
  for (const auto& [key, by_size] : times_us) {
    timing::LogTable& table =
        log.tables.emplace_back(timing::LogTable{std::get<0>(key), {std::get<1>(key), std::get<2>(key)}});
    if (!gpu_.empty()) table.gpus = {gpu_};
    for (const auto& [bytes, repeats_us] : by_size) table.rows.push_back({bytes, middle_of(repeats_us), 1});
  }
  log.node_gpus = node_gpus;
  log.warnings = assumptions();
  if (std::ssize(ranks_) < world_size()) {
    log.warnings.push_back(fmt::format(
        "{} of {} ranks are traced, so times may include waits for the others; each call's least is fitted",
        ranks_.size(), world_size()));
  }
  return log;
}

std::vector<std::string> files_among(std::span<const std::string> paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code failure;
    if (!std::filesystem::is_directory(path, failure)) {
      files.push_back(path);
      continue;
    }
    const std::size_t before = files.size();
    for (const auto& entry : std::filesystem::directory_iterator(path, failure)) {
      const std::string name = entry.path().filename();
      if (name[0] != '.' && (name.ends_with(".json") || name.ends_with(".json.gz")))
        files.push_back(entry.path());
    }
    if (failure) refuse("cannot read {}: {}", quote(path), failure.message());
    if (files.size() == before) refuse("{} is a directory with no .json or .json.gz file", quote(path));
    std::sort(files.begin() + static_cast<std::ptrdiff_t>(before), files.end());
  }
  return files;
}

}  // namespace lockstep::workload
