// Turns operations that belong together into an engine's work.
#pragma once

#include "comm/planner.h"

namespace lockstep {

// For one launch set, and one thread at a time. Each launch returns the ranks' HostTask, or null on GPUs.
class CallLauncher {
 public:
  CallLauncher(CommState& comm, Engine& engine);

  Request request_for(const Call& call) const;  // Before the buffers are known.
  Decision decide(const Call& call) { return planner_.compare(request_for(call)); }
  Prepared prepare_repeats(
      const Call& call);  // For a process with one rank. With a HostKernel, if it can have one.

  HostTask* launch_collective(std::span<Operation* const> by_rank, bool may_wait);
  HostTask* launch_messages(std::span<Operation* const> send_receive_pairs);
  // What `on_launch` threw. The call goes on, since other processes make it, and then ends with this.
  std::exception_ptr take_users_exception() { return std::exchange(thrown_by_user_, nullptr); }

 private:
  PeerAccess access_for(std::span<Operation* const> operations) const;
  Work work_of(const Prepared& prepared, std::span<Operation* const> by_rank);
  HostTask* launch_empty(std::span<Operation* const> by_rank, const Prepared& empty, bool may_wait);

  CommState& comm_;
  Engine& engine_;
  Planner planner_;
  Planner barrier_planner_;               // For empty calls, whatever algorithms the settings have.
  std::vector<kernels::Extent> extents_;  // Of the launch in hand.
  std::exception_ptr thrown_by_user_;
};

// Throws ErrorCode::mismatch unless the parts of a collective, or a send and its receive, ask for the same.
void require_same_call(std::span<Operation* const> operations);

}  // namespace lockstep
