// What a step's calls take on a cluster. A call starts from the library's time for its group alone. For part
// of that time its busiest link works; where the real links carry more, or are slower, that part stretches.
#pragma once

#include <array>

#include "workload/link_loads.h"
#include "workload/task_graph.h"

namespace lockstep::workload {

using Group = std::vector<int>;  // Ranks. They ascend, unless they are a message's sender and receiver.

// One kind of call, for reports.
struct CallSummary {
  Activity activity = Activity::dp;
  Collective collective = Collective::all_reduce;
  int ranks = 0;
  std::uint64_t bytes = 0;
  double alone_us = 0;
  double time_us = 0;  // With the other groups of its kind, on the cluster as it is.
  timing::Range range;
  std::string algorithm;
  std::string busiest_link;
};

class Traffic {
 public:
  Traffic(const Cluster& cluster, CallTimes& times);

  // Groups that make the same calls at the same time, on one stream.
  int add_phase(const Pattern& pattern, std::span<const Group> groups);

  // Some of a phase's groups, which wait for the slowest of them.
  int add_route(int phase, std::size_t first_group, std::size_t groups);
  int add_route(int phase) { return add_route(phase, 0, phases_[phase].size()); }
  double us_per_byte(int phase, std::size_t first_group, std::size_t groups) const;  // On the busiest link.

  // Returns the transfer's number, which is the same for the same arguments. `bytes` is nccl-tests' size.
  int transfer(int route, Activity activity, Collective collective, std::uint64_t bytes);

  const std::vector<CallSummary>& calls() const { return calls_; }  // By transfer.
  std::vector<Transfer> transfers() const;

 private:
  struct Load {
    int link;
    double us_per_byte;
  };
  struct GroupLoads {
    GroupShape shape;
    std::vector<Load> loads;  // Of the whole phase, on this group's links.
    Load busiest{-1, 0};
  };
  struct Route {
    int phase;
    std::map<GroupShape, Load> busiest;
    std::vector<Load> loads;
  };

  double us_per_byte_alone(const GroupShape& shape, Pattern::Kind kind);
  std::vector<std::vector<Load>> contested_loads() const;

  const Cluster& cluster_;
  CallTimes& times_;
  timing::Conditions conditions_;
  LinkLoads links_;
  std::vector<int> place_;  // By GPU.
  double routes_followed_ = 0;
  std::vector<std::vector<GroupLoads>> phases_;
  std::vector<Pattern::Kind> kinds_;  // By phase.
  std::vector<Route> routes_;
  std::map<std::pair<GroupShape, Pattern::Kind>, double> alone_;
  std::map<std::tuple<int, Collective, std::uint64_t>, int> numbers_;
  std::vector<CallSummary> calls_;
  std::vector<std::pair<int, double>>
      shares_;  // By transfer: its route, and its share for each us of a byte.
};

}  // namespace lockstep::workload
