#include "workload/traces/rank_graph.h"

#include <algorithm>

namespace lockstep::workload {

RankGraph RankGraph::of(const Profile& profile, TracedGroups& groups) {
  RankGraph graph{.source = profile.source, .names = profile.names, .lanes = profile.lanes};
  const std::unordered_map<int, TracedCall> calls = find_calls(profile, groups);
  (profile.has_gpu ? add_gpu_operations : add_cpu_operations)(profile, calls, graph);
  graph.rank =
      profile.rank.value_or(graph.calls.empty() ? 0 : groups.all[graph.calls.begin()->second.group].ranks[0]);
  return graph;
}

double RankGraph::ready_us(std::span<const int> awaited) const {
  double time_us = 0;
  for (const int other : awaited)
    time_us = other >= 0 ? std::max(time_us, operations[other].end_us) : time_us;
  return time_us;
}

int RankGraph::add(Operation operation, std::span<const int> awaited) {
  const int number = static_cast<int>(operations.size());
  operation.start_us = std::max(operation.start_us, ready_us(awaited));
  operation.end_us = std::max(operation.end_us, operation.start_us);
  for (const int other : awaited) {
    if (other >= 0) waits.emplace_back(other, number);
  }
  operations.push_back(operation);
  return number;
}

int LaneEnds::last_to_end(double after_us, double until_us) const {
  int found = -1;
  for (const std::array<int, 2>& lane : lanes_) {
    for (const int number : lane) {
      if (number < 0 || graph_.operations[number].end_us <= after_us ||
          graph_.operations[number].end_us > until_us)
        continue;
      after_us = graph_.operations[found = number].end_us;
    }
  }
  return found;
}

}  // namespace lockstep::workload
