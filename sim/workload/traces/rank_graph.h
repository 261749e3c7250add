// What waited for what on one rank. A trace shows few waits outright; docs/training.md says how the rest are
// inferred.
#pragma once

#include <span>

#include "workload/traces/traced_calls.h"

namespace lockstep::workload {

inline constexpr double least_wait_us = 20;  // A shorter gap in a stream is the launch's.
inline constexpr double clock_error_us = 5;  // Between a trace's streams and threads.

struct Operation {
  enum class Kind : std::uint8_t { work, call, host };

  double start_us = 0;
  double end_us = 0;
  std::uint16_t name = 0;
  std::uint16_t lane = 0;
  Kind kind = Kind::host;
};

struct RankGraph {
  static RankGraph of(const Profile& profile, TracedGroups& groups);

  // Starts it no sooner than those end. -1 stands for none.
  int add(Operation operation, std::span<const int> awaited);
  double ready_us(std::span<const int> awaited) const;
  double steps_us() const { return operations[end].end_us - operations[begin].end_us; }

  std::string source;
  int rank = 0;
  std::deque<Operation> operations;       // Each after those that it waits for.
  std::deque<std::pair<int, int>> waits;  // The awaited and the waiting, in the order of the second.
  std::map<int, TracedCall> calls;        // By operation.
  std::vector<int> step_starts;           // Operations, as are the next two.
  int begin = -1;
  int end = -1;
  std::vector<std::string> names;
  std::vector<std::string> lanes;
};

// The two kinds of trace. `calls` are by event.
void add_gpu_operations(const Profile& profile, const std::unordered_map<int, TracedCall>& calls,
                        RankGraph& graph);
void add_cpu_operations(const Profile& profile, const std::unordered_map<int, TracedCall>& calls,
                        RankGraph& graph);

// The operations that each lane began last.
class LaneEnds {
 public:
  LaneEnds(const RankGraph& graph, std::size_t lanes) : graph_(graph), lanes_(lanes, {-1, -1}) {}

  void push(int lane, int operation) { lanes_[lane] = {operation, lanes_[lane][0]}; }
  int last(int lane) const { return lanes_[lane][0]; }
  int last_to_end(double after_us, double until_us) const;  // Or -1.

 private:
  const RankGraph& graph_;
  std::vector<std::array<int, 2>> lanes_;
};

}  // namespace lockstep::workload
