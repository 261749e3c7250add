#include "workload/traces/traced_calls.h"

#include <algorithm>
#include <set>

#include "calibration/logs/log_lines.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

constexpr std::size_t most_group_entries = 20'000'000;

std::vector<int> strided(std::int64_t first, std::int64_t stride, int size) {
  std::vector<int> ranks;
  for (int i = 0; i < size && first + i * stride < max_ranks; ++i)
    ranks.push_back(static_cast<int>(first + i * stride));
  return ranks;
}

// "[0, 8]", or "[0, 8, ..., 504]" if the steps are even. `size` is 0 if it is not known.
std::vector<int> listed_ranks(std::string_view list, int size) {
  if (list.size() <= 2) return {};
  std::vector<int> ranks;
  bool is_cut = false;
  for (const std::string_view item : split(list.substr(1, list.size() - 2), ',')) {
    const std::optional<std::uint64_t> rank = timing::whole_number(item);
    if (item == "...") {
      is_cut = true;
    } else if (!rank || *rank >= max_ranks) {
      return {};
    } else {
      ranks.push_back(static_cast<int>(*rank));
    }
  }
  if (is_cut) {
    if (ranks.size() < 2 || ranks[1] <= ranks[0]) return {};
    const int stride = ranks[1] - ranks[0];
    const std::vector<int> all =
        strided(ranks[0], stride, size > 0 ? size : (ranks.back() - ranks[0]) / stride + 1);
    return std::ranges::includes(all, ranks) ? all : std::vector<int>();
  }
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

class CallFinder {
 public:
  CallFinder(const Profile& profile, TracedGroups& groups)
      : profile_(profile), groups_(groups), pending_(profile.lanes.size()) {
    for (int i = 0; i < std::ssize(profile.events); ++i) {
      const ProfileEvent& event = profile.events[i];
      if (event.kind != ProfileEvent::Kind::call) continue;
      call_lanes_.emplace(event.lane, call_lanes_.size());
      if (event.correlation >= 0) kernels_.emplace(event.correlation, i);
    }
  }

  std::unordered_map<int, TracedCall> run() {
    for (const ProfileEvent& event : profile_.events) {
      if (event.kind == ProfileEvent::Kind::note) pending_[event.lane].push_back(&event);
      if (event.kind == ProfileEvent::Kind::launch) take_launch(event);
    }
    std::optional<int> unknown;
    for (int i = 0; i < std::ssize(profile_.events); ++i) {
      const ProfileEvent& event = profile_.events[i];
      if (event.kind != ProfileEvent::Kind::call || seen_.contains(i)) continue;
      if (event.note >= 0) {
        add(i, {event.note});
      } else {
        unknown = unknown.value_or(i);
      }
    }
    if (unknown && seen_.empty()) refuse_without_size(*unknown);
    return std::move(calls_);
  }

 private:
  bool is_usable(int note) const {
    return note >= 0 && profile_.notes[note].collective() && profile_.notes[note].is_sized();
  }

  // A batch of calls has one kernel, which is launched after all their notes have ended.
  std::vector<int> notes_for(const ProfileEvent& launch) const {
    std::vector<const ProfileEvent*> found = pending_[launch.lane];
    std::erase_if(found, [&](const ProfileEvent* it) { return !is_usable(it->note); });
    const auto narrow = [&](const auto& is_better) {
      if (std::ranges::any_of(found, is_better)) std::erase_if(found, std::not_fn(is_better));
    };
    narrow([&](const ProfileEvent* it) { return it->end_us >= launch.start_us; });
    narrow([&](const ProfileEvent* it) { return profile_.notes[it->note].has_details; });
    std::vector<int> notes;
    for (const ProfileEvent* event : found) {
      if (profile_.notes[event->note].collective() == profile_.notes[found.back()->note].collective())
        notes.push_back(event->note);
    }
    return notes;
  }

  void take_launch(const ProfileEvent& launch) {
    const auto [first, last] = kernels_.equal_range(launch.correlation);
    for (auto entry = first; entry != last; ++entry) {
      const int own = profile_.events[entry->second].note;
      const std::vector<int> notes = is_usable(own) ? std::vector{own} : notes_for(launch);
      std::vector<const ProfileEvent*>& pending = pending_[launch.lane];
      // A call's further kernels keep their times.
      if (pending.empty() && notes.empty() && launch.start_us <= claimed_until_us_) {
        seen_.insert(entry->second);
        continue;
      }
      const int unusable = own >= 0 || pending.empty() ? own : pending.back()->note;  // For the refusal.
      add(entry->second, notes.empty() && unusable >= 0 ? std::vector{unusable} : notes);
      for (const ProfileEvent* note : pending) claimed_until_us_ = std::max(claimed_until_us_, note->end_us);
      pending.clear();
    }
  }

  std::string describe(int event) const {
    return fmt::format("{}: {}, {:.0f} us into the trace,", profile_.source,
                       quote(profile_.names[profile_.events[event].name]), profile_.events[event].start_us);
  }

  [[noreturn]] void refuse_without_size(int event) const {
    refuse(
        "{} has no size: neither \"In msg nelems\" with a \"dtype\", nor \"Input Dims\"; profile with "
        "record_shapes=True and "
        "ProfilerActivity.CPU, and without CUDA graphs",
        describe(event));
  }

  void add(int event, const std::vector<int>& notes) {
    seen_.insert(event);
    if (notes.empty()) refuse_without_size(event);
    const CallNote& first = profile_.notes[notes[0]];
    const std::optional<Collective> collective = first.collective();
    if (!collective && first.name != "coalesced")
      refuse("{} is a call of {}, which is not modelled", describe(event), quote(first.name));
    if (collective && !first.is_sized() && !first.unknown_type.empty())
      refuse("{} has the unknown dtype {}", describe(event), quote(first.unknown_type));
    if (!collective || !first.is_sized()) refuse_without_size(event);
    const auto [known, is_new] = group_numbers_.try_emplace({notes[0], profile_.events[event].lane});
    if (is_new) known->second = group_of(first, event);
    const std::vector<int>& ranks = groups_.all[known->second].ranks;
    if (ranks.size() == 1) return;
    TracedCall call{*collective == Collective::barrier ? Collective::all_reduce : *collective, 0,
                    known->second, first.peer};
    for (const int note : notes) {
      (profile_.notes[note].name.find("recv") != std::string::npos ? call.receives : call.sends) = true;
      const std::uint64_t bytes = profile_.notes[note].bytes(static_cast<int>(ranks.size()));
      call.bytes =
          call.collective == Collective::send_recv ? std::max(call.bytes, bytes) : call.bytes + bytes;
    }
    const int rank = profile_.rank.value_or(ranks[0]);
    if (ranks.size() == 2) call.peer = ranks[0] + ranks[1] - rank;
    if (call.collective != Collective::send_recv || call.peer == rank ||
        !std::ranges::binary_search(ranks, call.peer))
      call.peer = -1;
    calls_[event] = call;
  }

  std::vector<int> named_ranks(const CallNote& note) const {
    const auto configured = profile_.groups.find(note.group_name);
    for (const std::vector<int>& ranks :
         {listed_ranks(note.group_ranks, note.group_size),
          listed_ranks(configured != profile_.groups.end() ? configured->second : "", note.group_size),
          strided(note.first_rank, note.rank_stride,
                  note.first_rank >= 0 && note.rank_stride > 0 ? note.group_size : 0),
          strided(0, 1, note.group_size == profile_.world_size ? note.group_size : 0),
          strided(profile_.rank.value_or(0), 1, note.group_size == 1 ? 1 : 0)}) {
      if (!ranks.empty() && (note.group_size == 0 || std::ssize(ranks) == note.group_size)) return ranks;
    }
    return {};
  }

  // Older traces name no groups, but each group has a stream of its own.
  int group_of(const CallNote& note, int event) {
    std::vector<int> ranks = named_ranks(note);
    std::string group_name = note.group_name;
    if (ranks.empty()) {
      if (profile_.has_gpu && group_name.empty())
        group_name = fmt::format("stream {}", call_lanes_.at(profile_.events[event].lane));
      const bool is_only_group = profile_.groups.empty() ? !profile_.has_gpu || call_lanes_.size() == 1
                                                         : profile_.groups.size() == 1;
      if (!profile_.world_size)
        refuse("{} has no group: neither \"Process Group Ranks\", nor a world size in \"distributedInfo\"",
               describe(event));
      if (!groups_.assumes_world && (note.has_details || !is_only_group))
        refuse(
            "{} has no group (\"Process Group Ranks\"); if all {} ranks make each such call, add "
            "--assume-world",
            describe(event), *profile_.world_size);
      groups_.has_assumed_world = groups_.has_assumed_world || profile_.groups.size() != 1;
      ranks = strided(0, 1, *profile_.world_size);
    }
    if (ranks.back() >= profile_.world_size.value_or(max_ranks))
      refuse("{} has rank {} in its group, but the world size is {}", describe(event), ranks.back(),
             *profile_.world_size);
    if (profile_.rank && !std::ranges::binary_search(ranks, *profile_.rank))
      refuse("{} is of a group without the trace's own rank, {}", describe(event), *profile_.rank);
    return groups_.add({group_name, note.group_description, std::move(ranks)});
  }

  const Profile& profile_;
  TracedGroups& groups_;
  std::map<int, std::size_t> call_lanes_;     // Numbered by their first calls.
  std::multimap<std::int64_t, int> kernels_;  // By correlation.
  std::vector<std::vector<const ProfileEvent*>>
      pending_;  // By thread: the notes since its last call's launch.
  double claimed_until_us_ = -1;
  std::set<int> seen_;
  std::map<std::pair<int, int>, int> group_numbers_;  // By note and lane.
  std::unordered_map<int, TracedCall> calls_;
};

}  // namespace

int TracedGroups::add(ProcessGroup group) {
  std::size_t entries = 0;
  for (int i = 0; i < std::ssize(all); ++i) {
    if (all[i].name == group.name && all[i].ranks == group.ranks) return i;
    entries += all[i].ranks.size() + 1000;
  }
  if (entries > most_group_entries)
    refuse("the traces have {} process groups, the limit for their sizes", all.size());
  all.push_back(std::move(group));
  return static_cast<int>(all.size() - 1);
}

std::unordered_map<int, TracedCall> find_calls(const Profile& profile, TracedGroups& groups) {
  return CallFinder(profile, groups).run();
}

}  // namespace lockstep::workload
