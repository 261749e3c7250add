// Finds the collective, the size and the group of each call in a profile.
#pragma once

#include <unordered_map>

#include "workload/traces/profile.h"

namespace lockstep::workload {

struct ProcessGroup {
  std::string name;
  std::string description;
  std::vector<int> ranks;  // They ascend.
};

struct TracedCall {
  Collective collective = Collective::all_reduce;
  std::uint64_t bytes = 0;
  int group = 0;
  int peer = -1;  // Of a message, if it is known.
  bool sends = false;
  bool receives = false;  // A batch of messages may do both.
};

// What the ranks of a job have in common.
struct TracedGroups {
  int add(ProcessGroup group);  // Or finds it.

  bool assumes_world = false;  // For calls that name no group.
  bool has_assumed_world = false;
  std::vector<ProcessGroup> all;
};

// By the event's number. A call in a group of one has none, nor has one that was launched before the trace
// began. An Error names what is missing.
std::unordered_map<int, TracedCall> find_calls(const Profile& profile, TracedGroups& groups);

}  // namespace lockstep::workload
