// A trace with a GPU. The host's threads count as one, since they take turns under Python's lock. Events are
// taken in the order of time, and an operation waits only for those that had ended, so the graph has no
// circle.
#include <algorithm>
#include <cmath>
#include <utility>

#include "workload/traces/rank_graph.h"

namespace lockstep::workload {
namespace {

constexpr double kernel_gap_us = 1;  // Between two that are both queued.
constexpr int full_queue = 512;      // With so many launches pending, a slow one is waiting for room.
constexpr double slow_launch_us = 100;
constexpr double least_backlog_us = 1000;

class GpuGraphMaker {
 public:
  GpuGraphMaker(const Profile& profile, const std::unordered_map<int, TracedCall>& calls, RankGraph& graph)
      : profile_(profile),
        events_(profile.events),
        calls_(calls),
        graph_(graph),
        ends_(graph, profile.lanes.size()),
        lanes_(profile.lanes.size()),
        operation_of_(events_.size(), -1) {
    graph.lanes.emplace_back("host");
  }

  void run() {
    queue_backlog();
    for (const Moment& moment : moments()) {
      const ProfileEvent& event = events_[moment.event];
      if (is_on_gpu(event)) {
        start(moment.event);
      } else if (moment.is_end) {
        end_host_event(event);
      } else {
        start_host_event(event, moment.time_us);
      }
    }
    if (graph_.step_starts.empty()) last_boundary_ = boundary();
    graph_.begin = add_boundary(first_boundary_);
    graph_.end = add_boundary(last_boundary_);
  }

 private:
  using enum ProfileEvent::Kind;

  struct Moment {
    double time_us;
    int event;
    bool is_end = false;
  };
  // Events are by number.
  struct Lane {
    std::vector<int> launched;  // Of a stream, as is the next.
    std::vector<int> awaited;   // By the next that is launched.
    int stream = -1;            // Of a thread, as are the rest: where it last launched work.
    int waits = 0;              // For events, since its last launch.
    double in_call_until_us = -1;
  };
  struct Launch {
    int host = -1;
    std::vector<int> awaited;
  };
  // A step ends when the host has, and all that it launched.
  struct Boundary {
    int host = -1;
    std::vector<int> events;
  };

  static bool is_on_gpu(const ProfileEvent& event) { return event.kind == work || event.kind == call; }

  std::span<const std::pair<std::int64_t, int>> launched_by(const ProfileEvent& event) const {
    const auto first =
        std::lower_bound(by_correlation_.begin(), by_correlation_.end(), std::pair(event.correlation, 0));
    return {first, std::upper_bound(first, by_correlation_.end(), std::pair(event.correlation, INT32_MAX))};
  }

  // What was launched before the trace began belongs to an earlier step. But the first launches of this step
  // may be missing too, and then the GPU is not behind.
  void queue_backlog() {
    const ProfileEvent* first = nullptr;
    for (const ProfileEvent& event : events_) {
      if (!is_on_gpu(event) && event.correlation >= 0 &&
          (first == nullptr || event.correlation < first->correlation))
        first = &event;
    }
    if (first == nullptr) return;
    const auto is_early = [&](const ProfileEvent& it) {
      return is_on_gpu(it) && it.correlation >= 0 && it.correlation < first->correlation;
    };
    if (std::ranges::none_of(events_, [&](const ProfileEvent& it) {
          return is_early(it) && it.end_us > first->start_us + least_backlog_us;
        }))
      return;
    for (int i = 0; i < std::ssize(events_); ++i) {
      if (is_early(events_[i])) lanes_[events_[i].lane].launched.push_back(i);
    }
  }

  // A GPU's clock may be ahead of the host's, so a launch is no later than its kernel.
  std::vector<Moment> moments() {
    for (int i = 0; i < std::ssize(events_); ++i) {
      if (is_on_gpu(events_[i]) && events_[i].correlation >= 0)
        by_correlation_.emplace_back(events_[i].correlation, i);
    }
    std::ranges::sort(by_correlation_);
    std::vector<Moment> all;
    all.reserve(2 * events_.size());  // What stays unused takes no memory.
    for (int i = 0; i < std::ssize(events_); ++i) {
      const ProfileEvent& event = events_[i];
      const bool launches = (event.kind == launch || event.kind == copy) && !launched_by(event).empty();
      all.push_back({launches ? std::min(event.start_us, events_[launched_by(event)[0].second].start_us)
                              : event.start_us,
                     i});
      const bool may_block =
          event.kind == launch ? event.end_us - event.start_us > slow_launch_us
                               : event.kind >= copy && event.kind <= device_sync && event.kind != wait_event;
      // A wait that ends with its step, give or take the rounding, is a part of it.
      if (may_block) all.push_back({std::max(event.end_us - kernel_gap_us, event.start_us), i, true});
      if (event.kind == step) all.push_back({event.end_us, i, true});
    }
    // At one instant the host goes first, and what ends before what starts.
    const auto place = [&](const Moment& it) {
      return std::tuple(it.time_us, is_on_gpu(events_[it.event]), it.event, it.is_end);
    };
    std::ranges::sort(all, {}, place);
    return all;
  }

  int host_until(double time_us) {
    return host_ = graph_.add({0, time_us, 0, host_lane_}, std::array{host_});
  }

  Boundary boundary() const {
    Boundary found{host_};
    for (const Lane& lane : lanes_) {
      if (!lane.launched.empty()) found.events.push_back(lane.launched.back());
    }
    return found;
  }

  int add_boundary(const Boundary& boundary) {
    std::vector<int> awaited = {boundary.host};
    for (const int event : boundary.events) awaited.push_back(operation_of_[event]);
    return graph_.add({.lane = host_lane_}, awaited);
  }

  // The last on a stream that was launched before an event was recorded, or -1.
  int recorded_in(const SyncRecord& sync) const {
    if (sync.awaited_stream < 0) return -1;
    const std::vector<int>& launched = lanes_[sync.awaited_stream].launched;
    const auto later = std::partition_point(
        launched.begin(), launched.end(), [&](int it) { return events_[it].correlation < sync.recorded_at; });
    return later == launched.begin() ? -1 : *(later - 1);
  }

  int last_launched(int stream) const {
    return stream < 0 || lanes_[stream].launched.empty() ? -1 : lanes_[stream].launched.back();
  }

  void start_host_event(const ProfileEvent& event, double time_us) {
    Lane& thread = lanes_[event.lane];
    if (event.kind == launch || event.kind == copy) {
      for (const auto& entry : launched_by(event)) take_launch(entry.second, thread, time_us);
    } else if (event.kind == note) {
      thread.in_call_until_us = std::max(thread.in_call_until_us, event.end_us);
    } else if (event.kind == wait_event) {
      const auto sync = profile_.syncs.find(event.correlation);
      if (sync != profile_.syncs.end() && sync->second.stream >= 0 && sync->second.awaited_stream >= 0) {
        lanes_[sync->second.stream].awaited.push_back(recorded_in(sync->second));
        std::erase(open_calls_, recorded_in(sync->second));
      } else if (time_us > thread.in_call_until_us) {
        ++thread.waits;
      }
    } else if (event.kind == step || event.kind == optimizer) {
      thread.waits = INT32_MAX / 2;
      if (event.kind == optimizer) return;
      graph_.step_starts.push_back(host_until(time_us));
      if (graph_.step_starts.size() == 1) first_boundary_ = boundary();
    }
  }

  // A call waits for the work that its thread launched last. Each of the thread's waits for an event is taken
  // to be for the oldest call that nothing has waited for, if that had ended in time.
  void take_launch(int number, Lane& thread, double time_us) {
    const ProfileEvent& event = events_[number];
    if (operation_of_[number] >= 0 || launches_.contains(number)) return;
    Lane& stream = lanes_[event.lane];
    // The usual latency of a launch counts as the host's, which saves an operation.
    if (event.start_us - time_us < least_wait_us) time_us = std::max(time_us, event.start_us - kernel_gap_us);
    Launch& own = launches_[number] = {host_until(time_us), std::exchange(stream.awaited, {})};
    stream.launched.push_back(number);
    if (event.kind == call) {
      own.awaited.push_back(last_launched(thread.stream));
      open_calls_.push_back(number);
      if (open_calls_.size() > full_queue) open_calls_.erase(open_calls_.begin());
      return;
    }
    thread.stream = event.lane;
    std::erase_if(open_calls_, [&](int it) {
      if (events_[it].lane == event.lane) return true;
      if (thread.waits == 0 || events_[it].end_us > event.start_us + clock_error_us) return false;
      --thread.waits;
      own.awaited.push_back(it);
      return true;
    });
    thread.waits = 0;
  }

  void keep_if_ended(int event, double time_us, std::vector<int>& awaited) const {
    if (event >= 0 && events_[event].end_us <= time_us + clock_error_us)
      awaited.push_back(operation_of_[event]);
  }

  void end_host_event(const ProfileEvent& event) {
    if (event.kind == step) {
      host_until(event.end_us);
      last_boundary_ = boundary();
      return;
    }
    std::vector<int> awaited;
    const auto record = profile_.syncs.find(event.correlation);
    const bool is_recorded = record != profile_.syncs.end();
    if (event.kind == copy) {
      // One from the GPU to pageable memory blocks, however it is asked for.
      for (const auto& entry : launched_by(event)) {
        const bool blocks =
            profile_.names[event.name].find("Async") == std::string::npos ||
            profile_.names[events_[entry.second].name].find("-> Pageable") != std::string::npos ||
            event.end_us - event.start_us > slow_launch_us;
        if (blocks) keep_if_ended(entry.second, event.end_us, awaited);
      }
    } else if (event.kind == device_sync) {
      for (const int last : boundary().events) keep_if_ended(last, event.end_us, awaited);
    } else if (event.kind == stream_sync) {
      const int stream =
          is_recorded && record->second.stream >= 0 ? record->second.stream : lanes_[event.lane].stream;
      keep_if_ended(last_launched(stream), event.end_us, awaited);
      if (stream >= 0) {
        for (const int other : lanes_[stream].awaited) keep_if_ended(other, event.end_us, awaited);
      }
    } else if (event.kind == event_sync && is_recorded) {
      keep_if_ended(recorded_in(record->second), event.end_us, awaited);
    }
    const bool is_sync = event.kind != launch && event.kind != copy;
    if (is_sync ? event.end_us - event.start_us > least_wait_us
                : event.kind == launch && launches_.size() >= full_queue)
      awaited.push_back(ends_.last_to_end(event.start_us, event.end_us));
    if (awaited.empty()) return;
    awaited.push_back(host_until(event.start_us));
    host_ = graph_.add({0, event.end_us, 0, host_lane_}, awaited);
  }

  void start(int number) {
    const ProfileEvent& event = events_[number];
    std::vector<int> awaited = {ends_.last(event.lane)};
    const auto launch_entry = launches_.extract(number);
    int host = -1;
    if (launch_entry) {
      host = launch_entry.mapped().host;
      for (const int other : launch_entry.mapped().awaited) keep_if_ended(other, event.start_us, awaited);
    } else if (lanes_[event.lane].launched.empty() ||
               events_[lanes_[event.lane].launched.back()].start_us <= event.start_us) {
      lanes_[event.lane].launched.push_back(number);
    }
    const double ready_us = std::max(graph_.ready_us(awaited), graph_.ready_us(std::array{host}));
    if (event.start_us - ready_us > least_wait_us || (!launch_entry && event.kind == call))
      awaited.push_back(ends_.last_to_end(ready_us, event.start_us + clock_error_us));
    // The launch's latency counts only while the GPU is waiting for the host.
    const double launched_us = graph_.ready_us(std::array{host});
    if (host >= 0 && launched_us > graph_.ready_us(awaited) &&
        launched_us < event.start_us - 2 * kernel_gap_us)
      host = graph_.add({0, event.start_us - kernel_gap_us, 0, host_lane_}, std::array{host});
    awaited.push_back(host);
    const Operation::Kind kind = event.kind == call ? Operation::Kind::call : Operation::Kind::work;
    ends_.push(event.lane, operation_of_[number] = graph_.add(
                               {event.start_us, event.end_us, event.name, event.lane, kind}, awaited));
    if (const auto known = calls_.find(number); known != calls_.end())
      graph_.calls[operation_of_[number]] = known->second;
  }

  const Profile& profile_;
  const std::deque<ProfileEvent>& events_;
  const std::unordered_map<int, TracedCall>& calls_;
  RankGraph& graph_;
  LaneEnds ends_;
  std::vector<Lane> lanes_;
  std::uint16_t host_lane_ = lanes_.size();
  std::vector<int> operation_of_;  // By event.
  std::vector<std::pair<std::int64_t, int>> by_correlation_;
  std::unordered_map<int, Launch> launches_;  // By event, until it starts.
  std::vector<int> open_calls_;               // Those that no work has waited for.
  int host_ = -1;
  Boundary first_boundary_;
  Boundary last_boundary_;
};

}  // namespace

void add_gpu_operations(const Profile& profile, const std::unordered_map<int, TracedCall>& calls,
                        RankGraph& graph) {
  GpuGraphMaker(profile, calls, graph).run();
}

}  // namespace lockstep::workload
