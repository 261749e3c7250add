// Where the ranks and groups of a traced job are on a cluster, which may be of another size.
#pragma once

#include "workload/traces/job_trace.h"
#include "workload/traffic.h"

namespace lockstep::workload {

// Messages count as pp and all-to-alls as ep. Other calls go by their group's description, or else by its
// shape.
Activity activity_of(const TracedCall& call, const JobTrace& trace);

class TracePlacement {
 public:
  // An Error if data parallelism can't be scaled to the cluster's ranks.
  TracePlacement(const JobTrace& trace, const Cluster& cluster, Traffic& traffic);

  int rank_of(int traced_rank) const {
    return traced_rank / span_ * new_span_ + traced_rank % span_ % new_span_;
  }
  int transfer_of(const Meeting& meeting);  // In the Traffic, or -1 if the call is left with one rank.

 private:
  Group group_of(const Meeting& meeting) const;
  int add_route(const Group& group, Pattern::Kind kind, bool is_whole);

  const JobTrace& trace_;
  int ranks_;
  Traffic& traffic_;
  int span_;  // The consecutive ranks over which the data-parallel groups lie.
  int new_span_;
  std::vector<bool> scales_;  // By group.
  std::map<std::tuple<int, Pattern::Kind, int, int, bool>, int>
      routes_;                                             // By group, and by the ends of a message.
  std::map<std::pair<Pattern::Kind, Group>, int> phases_;  // By the first group.
};

}  // namespace lockstep::workload
