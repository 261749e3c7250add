#include "workload/traces/profile.h"

#include <algorithm>
#include <cmath>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

constexpr std::size_t longest_name = 100;
constexpr std::size_t most_lanes = 1000;

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Of a call of CUDA's or HIP's.
std::optional<ProfileEvent::Kind> kind_of_host_call(std::string_view name) {
  using enum ProfileEvent::Kind;
  constexpr std::pair<std::string_view, ProfileEvent::Kind> kinds[] = {{"Launch", launch},
                                                                       {"Memset", launch},
                                                                       {"Memcpy", copy},
                                                                       {"StreamWaitEvent", wait_event},
                                                                       {"StreamSynchronize", stream_sync},
                                                                       {"EventSynchronize", event_sync},
                                                                       {"Synchronize", device_sync}};
  for (const auto& [part, kind] : kinds) {
    if (has_part(name, part)) return kind;
  }
  return name == "cudaFree" || name == "hipFree" ? std::optional(device_sync) : std::nullopt;
}

class ProfileMaker {
 public:
  ProfileMaker(const std::string& source, std::size_t room)
      : room_(room), profile_{.source = source, .names = {"kernel"}} {}

  void take(TraceSection section, const TraceRecord& record) {
    if (section == TraceSection::event) {
      if (record.text("ph") == "X") take_event(record);
    } else if (section == TraceSection::device) {
      if (profile_.devices++ == 0) profile_.gpu = record.text("name").substr(0, longest_name);
    } else if (section == TraceSection::group) {
      spend(record.text("pg_name").size() + record.text("ranks").size());
      profile_.groups[std::string(record.text("pg_name"))] = record.text("ranks");
    } else {
      profile_.rank = bounded(record, "rank", 0, max_ranks - 1);
      profile_.world_size = bounded(record, "world_size", profile_.rank.value_or(0) + 1, max_ranks);
    }
  }

  Profile finish() {
    std::deque<ProfileEvent>& events = profile_.events;
    if (!profile_.has_gpu) {
      if (operators_.empty() && profile_.notes.empty())
        refuse("{} has no kernel, operator or collective of PyTorch's profiler", profile_.source);
      if (names_nccl_)
        refuse("{} has NCCL's calls but no kernels; profile with ProfilerActivity.CUDA too", profile_.source);
      for (ProfileEvent& event : events)
        event.kind = event.kind == ProfileEvent::Kind::note ? ProfileEvent::Kind::call : event.kind;
      events.insert(events.end(), operators_.begin(), operators_.end());
    }
    std::sort(events.begin(), events.end(), [](const ProfileEvent& one, const ProfileEvent& other) {
      return std::tie(one.start_us, one.correlation, other.end_us) <
             std::tie(other.start_us, other.correlation, one.end_us);
    });
    drop_empty_last_step();
    const double origin_us = events.front().start_us;
    for (ProfileEvent& event : events) {
      event.start_us -= origin_us;
      event.end_us -= origin_us;
    }
    return std::move(profile_);
  }

 private:
  // A profiler that is stopped just after `step()` has begun another.
  void drop_empty_last_step() {
    using enum ProfileEvent::Kind;
    std::deque<ProfileEvent>& events = profile_.events;
    const auto last = std::find_if(events.rbegin(), events.rend(), [&](const ProfileEvent& it) {
      return it.kind == step || it.kind == launch || (it.kind <= call && it.correlation < 0);
    });
    const auto has = [&](ProfileEvent::Kind kind) {
      return std::any_of(last + 1, events.rend(), [&](const ProfileEvent& it) { return it.kind == kind; });
    };
    if (last != events.rend() && last->kind == step && has(step) && (has(launch) || !profile_.has_gpu))
      events.erase(last.base() - 1);
  }

  static std::optional<int> bounded(const TraceRecord& record, std::string_view key, int least, int most) {
    const std::optional<double> value = record.number(key);
    if (value && !(*value >= least && *value <= most))
      refuse("its {} is {:g}; it must be from {} to {}", key, *value, least, most);
    return value ? std::optional(static_cast<int>(*value)) : std::nullopt;
  }

  static std::int64_t correlation_in(const TraceRecord& record, std::string_view key = "correlation") {
    return static_cast<std::int64_t>(std::clamp(record.number(key).value_or(-1), -1.0, 0x1p62));
  }

  // Texts count by their size, so that the limit bounds the memory.
  void spend(std::size_t text_bytes = 0) {
    if ((spent_ += 1 + text_bytes / sizeof(ProfileEvent)) > room_)
      refuse(
          "the traces have over {} kernels, launches and collectives, the limit; give fewer ranks or steps",
          max_trace_events);
  }

  std::uint16_t lane_of(std::string_view kind, std::string_view process, std::string_view number) {
    key_.assign(kind)
        .append(number.substr(0, longest_name))
        .append(1, '\n')
        .append(process.substr(0, longest_name));
    const auto [entry, is_new] = lanes_.try_emplace(key_, lanes_.size());
    if (lanes_.size() > most_lanes) refuse("it has over {} streams and threads, the limit", most_lanes);
    if (is_new) profile_.lanes.push_back(key_.substr(0, key_.find('\n')));
    return entry->second;
  }

  std::uint16_t thread_of(const TraceRecord& record) {
    return lane_of("thread ", record.text("pid"), record.text("tid"));
  }
  std::uint16_t stream_of(const TraceRecord& record, std::string_view key = "stream") {
    return lane_of("stream ", record.text("pid"), record.text(record.text(key).empty() ? "tid" : key));
  }

  std::uint16_t name_of(std::string_view name) {
    name = name.substr(0, longest_name);
    if (const auto known = names_.find(name); known != names_.end()) return known->second;
    if (profile_.names.size() > UINT16_MAX) return 0;
    profile_.names.emplace_back(name);
    return names_[profile_.names.back()] = profile_.names.size() - 1;
  }

  std::int32_t number_of(const std::optional<CallNote>& note) {
    if (!note) return -1;
    const auto [entry, is_new] = notes_.try_emplace(*note, notes_.size());
    if (!is_new) return entry->second;
    spend(2 * (sizeof(CallNote) + note->group_ranks.size() + note->group_name.size() +
               note->group_description.size()));
    profile_.notes.push_back(*note);
    return entry->second;
  }

  ProfileEvent event_of(const TraceRecord& record, ProfileEvent::Kind kind, std::uint16_t lane,
                        std::int32_t note = -1) {
    const std::optional<double> start_us = record.number("ts"), length_us = record.number("dur");
    if (!start_us || !length_us || !(std::abs(*start_us) < 1e17) || !(*length_us >= 0 && *length_us < 1e13))
      refuse("the event {} needs a time `ts` and a length `dur` from 0, in microseconds",
             quote(record.text("name")));
    return {*start_us, *start_us + *length_us,       correlation_in(record),
            note,      name_of(record.text("name")), lane,
            kind};
  }

  void keep(const ProfileEvent& event) {
    spend();
    profile_.events.push_back(event);
  }

  void take_gpu_event(const TraceRecord& record, bool is_kernel) {
    profile_.has_gpu = true;
    operators_.clear();
    const std::string_view name = record.text("name");
    const std::optional<CallNote> note =
        is_kernel && !record.text("Collective name").empty() ? CallNote::of(record) : std::nullopt;
    const bool is_call =
        is_kernel && (note || has_part(name, "nccl") || has_part(name, "rccl") || has_part(name, "lockstep"));
    keep(event_of(record, is_call ? ProfileEvent::Kind::call : ProfileEvent::Kind::work, stream_of(record),
                  number_of(note)));
  }

  // They count only if there turns out to be no GPU. One within the last is a part of it.
  void take_operator(const TraceRecord& record) {
    const ProfileEvent event = event_of(record, ProfileEvent::Kind::work, thread_of(record));
    if (!operators_.empty() && operators_.back().lane == event.lane &&
        event.start_us >= operators_.back().start_us && event.end_us <= operators_.back().end_us)
      return;
    if (operators_.size() + spent_ >= room_) spend(SIZE_MAX / 2);
    operators_.push_back(event);
  }

  void take_event(const TraceRecord& record) {
    using enum ProfileEvent::Kind;
    const std::string_view category = record.text("cat"), name = record.text("name");
    if (category == "kernel" || category == "Kernel") {
      take_gpu_event(record, true);
    } else if (category.ends_with("emcpy") || category.ends_with("emset")) {
      take_gpu_event(record, false);
    } else if (category == "cuda_runtime" || category == "cuda_driver" || category == "Runtime") {
      if (const auto kind = kind_of_host_call(name)) keep(event_of(record, *kind, thread_of(record)));
    } else if (category == "cuda_sync") {
      spend(sizeof(ProfileEvent));
      const auto lane = [&](std::string_view key) {
        return record.number(key).value_or(-1) >= 0 ? stream_of(record, key) : -1;
      };
      profile_.syncs[correlation_in(record)] = {lane("stream"), lane("wait_on_stream"),
                                                correlation_in(record, "wait_on_cuda_event_record_corr_id")};
    } else if (category.starts_with("gpu_") || category == "python_function") {
      return;
    } else if (name.starts_with("ProfilerStep") || name.starts_with("Optimizer.step")) {
      keep(event_of(record, name[0] == 'P' ? step : optimizer, thread_of(record)));
    } else if (const std::optional<CallNote> found = CallNote::of(record)) {
      names_nccl_ = names_nccl_ || name.starts_with("nccl:");
      keep(event_of(record, note, thread_of(record), number_of(found)));
    } else if (!profile_.has_gpu && name.starts_with("aten::")) {
      take_operator(record);
    }
  }

  std::size_t room_;
  std::size_t spent_ = 0;
  Profile profile_;
  bool names_nccl_ = false;
  std::deque<ProfileEvent> operators_;
  std::string key_;
  std::map<std::string, std::uint16_t> lanes_;
  std::map<std::string, std::uint16_t, std::less<>> names_;
  std::map<CallNote, std::int32_t> notes_;
};

}  // namespace

Profile Profile::read(const BlockSource& blocks, const std::string& source, std::size_t room) {
  ProfileMaker maker(source, room);
  read_trace_json(blocks, source, std::bind_front(&ProfileMaker::take, &maker));
  return maker.finish();
}

}  // namespace lockstep::workload
