// A trace without a GPU. Its threads are the streams, and the time between two operators is the
// interpreter's.
#include <algorithm>
#include <cmath>
#include <utility>

#include "workload/traces/rank_graph.h"

namespace lockstep::workload {

void add_cpu_operations(const Profile& profile, const std::unordered_map<int, TracedCall>& calls,
                        RankGraph& graph) {
  using enum ProfileEvent::Kind;
  LaneEnds lanes(graph, profile.lanes.size());
  std::vector<int> open_calls;
  const auto add = [&](const Operation& operation, bool needs_calls) {
    std::vector<int> awaited = {lanes.last(operation.lane)};
    const double ready_us = graph.ready_us(awaited);
    if (operation.kind == Operation::Kind::call || operation.start_us - ready_us > least_wait_us)
      awaited.push_back(lanes.last_to_end(ready_us, operation.start_us));
    if (needs_calls) {
      std::erase_if(open_calls, [&](int it) {
        return graph.operations[it].end_us <= operation.start_us && awaited.emplace_back(it) >= 0;
      });
    }
    lanes.push(operation.lane, graph.add(operation, awaited));
    return lanes.last(operation.lane);
  };
  std::optional<Operation> step_end;
  const auto end_step_by = [&](double time_us) {
    if (step_end && step_end->start_us <= time_us)
      graph.end = add(*std::exchange(step_end, std::nullopt), true);
  };
  for (int i = 0; i < std::ssize(profile.events); ++i) {
    const ProfileEvent& event = profile.events[i];
    end_step_by(event.start_us);
    const int last = lanes.last(event.lane);
    if (event.kind == step || event.kind == optimizer) {
      const int marker = add({event.start_us, event.start_us, 0, event.lane}, true);
      if (event.kind == optimizer) continue;
      graph.step_starts.push_back(marker);
      step_end = {event.end_us, event.end_us, 0, event.lane};
    } else if (event.kind == call) {
      open_calls.push_back(
          add({event.start_us, event.end_us, event.name, event.lane, Operation::Kind::call}, false));
      if (const auto known = calls.find(i); known != calls.end())
        graph.calls[open_calls.back()] = known->second;
    } else if (event.kind == work && (last < 0 || event.end_us > graph.operations[last].end_us)) {
      add({event.start_us, event.end_us, event.name, event.lane, Operation::Kind::work}, false);
    }
  }
  end_step_by(HUGE_VAL);
  if (!graph.step_starts.empty()) {
    graph.begin = graph.step_starts[0];
    return;
  }
  std::vector<int> all(profile.lanes.size());
  for (int lane = 0; lane < std::ssize(all); ++lane) all[lane] = lanes.last(lane);
  graph.end = graph.add({}, all);
  graph.begin = graph.add({}, {});
}

}  // namespace lockstep::workload
