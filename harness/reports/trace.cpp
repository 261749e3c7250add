#include "harness/reports/trace.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include <algorithm>
#include <cstdio>
#include "files/json_writer.h"

namespace lockstep::harness {
namespace {

struct TraceLane {
  int rank;
  int number;
};

class TraceWriter {
 public:
  // Counts a step, and says if it is within the limit.
  bool has_room() {
    ++(trace_.steps < max_trace_steps ? trace_.steps : trace_.steps_left_out);
    return trace_.steps_left_out == 0;
  }

  void name_lane(TraceLane lane, const std::string& name) {
    if (!lanes_.emplace(lane.rank, lane.number).second) return;
    add_event(lane,
              fmt::format(R"("ph": "M", "name": "process_name", "args": {{"name": "rank {}"}})", lane.rank));
    add_event(lane,
              fmt::format(R"("ph": "M", "name": "thread_name", "args": {{"name": {}}})", Json(name).line()));
  }

  // In whole nanoseconds, so that rounding can't make neighbours overlap.
  void add_slice(TraceLane lane, std::string_view name, double from_us, double to_us,
                 const std::string& fields) {
    const double from_ns = std::round(from_us * 1e3);
    add_event(lane,
              fmt::format(R"("ph": "X", "name": {}, "ts": {:.3f}, "dur": {:.3f}, {})", Json(name).line(),
                          from_ns / 1e3, (std::round(to_us * 1e3) - from_ns) / 1e3, fields));
  }

  Trace finish(const Json& about) {
    trace_.json = fmt::format(
        "{{\"version\": 1, \"displayTimeUnit\": \"ns\", \"otherData\": {}, \"traceEvents\": [{}\n]}}\n",
        about.line(), events_);
    return std::move(trace_);
  }

 private:
  // Perfetto keeps the number 0 for the kernel's idle task, and wants threads' numbers to differ across
  // processes.
  void add_event(TraceLane lane, const std::string& fields) {
    events_ += fmt::format(R"({}{{"pid": {}, "tid": {}, {}}})", events_.empty() ? "\n" : ",\n", lane.rank + 1,
                           (lane.number + std::int64_t{1}) * 2 * max_ranks + lane.rank, fields);
  }

  std::set<std::pair<int, int>> lanes_;
  std::string events_;
  Trace trace_;
};

void add_plan_step(TraceWriter& writer, const timing::Event& event) {
  constexpr const char* actions[] = {"move", "finish", "signal", "wait"};
  const TraceLane lane{event.rank, event.lane};
  const std::string fields = fmt::format(R"("args": {{"round": {}, "peer": {}}})", event.round, event.peer);
  writer.name_lane(lane, fmt::format("lane {}", event.lane));
  if (std::round(event.ready_us * 1e3) != std::round(event.start_us * 1e3))
    writer.add_slice(lane, "blocked", event.ready_us, event.start_us, fields);
  writer.add_slice(lane, actions[static_cast<int>(event.action)], event.start_us, event.end_us, fields);
}

}  // namespace

Trace trace_call(const timing::Model& model, timing::Scenario scenario, std::uint64_t bytes) {
  // Under the shortcut, a straggler's like in the first period would seem late too.
  scenario.takes_shortcuts = scenario.takes_shortcuts && scenario.stragglers.empty();
  TraceWriter writer;
  const timing::Prediction prediction =
      timing::Predictor(model, scenario).predict(bytes, [&](const timing::Event& event) {
        const bool is_shown = event.rank < traced_ranks || std::ranges::count(scenario.stragglers, event.rank,
                                                                              &timing::Straggler::rank) > 0;
        if (is_shown && writer.has_room()) add_plan_step(writer, event);
      });
  return writer.finish(Json::object()
                           .set("topology", model.topology.name())
                           .set("collective", name(scenario.call.collective))
                           .set("bytes", bytes)
                           .set("algorithm", prediction.algorithm)
                           .set("time_us", prediction.time_us));
}

// Slices of one thread must not cross, so those that would go to further threads of their stream.
Trace trace_step(const workload::Step& step, const std::string& command) {
  const workload::Timeline& timeline = step.timeline;
  std::vector<workload::Slice> slices = timeline.slices;
  std::ranges::stable_sort(slices, {}, &workload::Slice::start_us);
  struct Thread {
    int number;
    double end_us;
  };
  std::vector<std::vector<Thread>> threads(timeline.tracks.size());
  std::map<int, int> counts;  // By rank.
  TraceWriter writer;
  for (const workload::Slice& slice : slices) {
    if (!writer.has_room()) continue;
    const workload::Track& track = timeline.tracks[slice.track];
    std::vector<Thread>& own = threads[slice.track];
    auto free = std::ranges::find_if(own, [&](const Thread& it) {
      return std::round(it.end_us * 1e3) <= std::round(slice.start_us * 1e3);
    });
    if (free == own.end()) {
      free = own.insert(own.end(), {counts[track.rank]++});
      writer.name_lane({track.rank, free->number}, track.name);
    }
    free->end_us = slice.end_us;
    writer.add_slice({track.rank, free->number}, timeline.labels[slice.label], slice.start_us, slice.end_us,
                     fmt::format(R"("cat": "{}")", name(slice.activity)));
  }
  return writer.finish(Json::object().set("command", command).set("step_us", step.step_us));
}

void Trace::write(const OutputFile& file) const {
  file.write(json);
  if (steps_left_out > 0)
    fmt::print(stderr, "warning: the trace has {} steps, its limit; {} more are left out\n", steps,
               steps_left_out);
}

}  // namespace lockstep::harness
