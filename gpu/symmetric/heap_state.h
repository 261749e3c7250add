// What the handles of one heap share within a process, and how the members of a team compare their calls.
#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "comm/comm_state.h"
#include "device/stream_order.h"
#include "net/this_process.h"
#include "symmetric/allocator.h"
#include "symmetric/heap_proxy.h"

namespace lockstep::symmetric {

// What one thread asks of a heap or a team.
struct TeamRequest {
  std::vector<int> ranks;
  std::string action;  // "allocate 64 bytes". All must give the same.
  std::vector<StreamHandle> streams = {};
  std::vector<std::byte> parameters = {};
  net::ThreadId thread = net::this_thread_id();
  std::shared_ptr<void> result = {};
};
using TeamRequests = std::span<TeamRequest* const>;

// Returns what `act` returned for all, once the threads of all `expected` are here.
std::shared_ptr<void> meet_for(CommState& comm, ThreadRendezvous& threads, std::span<const int> expected,
                               TeamRequest request,
                               const std::function<std::shared_ptr<void>(TeamRequests)>& act);

using Actions = std::map<int, std::string>;  // By rank.
Actions actions_of(TeamRequests requests);
void require_same_action(const Actions& actions);

struct TeamState {
  TeamState(CommState& its_comm, const TeamHandle& its_handle)
      : comm(its_comm.shared_from_this()), handle(its_handle), threads(comm->runtime.platform) {}

  std::shared_ptr<CommState> comm;
  TeamHandle handle;
  std::vector<int> local_ranks;  // The members in this process, ascending.
  std::vector<int> processes;
  ThreadRendezvous threads;
  std::optional<ProcessGroup::Series> all_gathers;  // If it has local members.
  std::map<int, StreamOrder> orders;  // By GPU. Launches share the team's area, so they take turns.
  std::atomic<bool> destroyed = false;
};

class HeapState {
 public:
  // All processes make it together, and so do they destroy it.
  HeapState(CommState& its_comm, std::uint32_t its_number, std::size_t bytes, const HeapOptions& options);
  ~HeapState();

  // A collective step of a team's members, on the host. Once the threads of this process have met, one of
  // them calls `prepare` and `offer`; once all processes agree, it calls `act` with the "and" of the offers.
  struct Step {
    std::string action;
    std::function<void()> prepare = {};
    std::function<std::string()> offer = {};
    std::function<std::shared_ptr<void>(const std::string& offers)> act = {};
  };
  std::shared_ptr<void> decide(TeamState& team, std::vector<int> ranks, const Step& step);

  int rank_at(const TeamHandle& team, int member) const;
  int member_of(const TeamHandle& team, int rank) const;
  std::string free_slots(const TeamState& team);  // A byte for each: 1 if no local member uses it.
  std::shared_ptr<TeamState> open_team(TeamHandle handle);
  void close_team(TeamState& team);

  std::ptrdiff_t offset_shown(const Region& region) const { return region.offset - memory.first_byte(); }
  void require_allocated(const Region& region, const char* field) const;
  void load(std::span<const int> ranks, const LoadedKernel& kernel) const;  // Onto their GPUs.
  void settle(std::span<const int> ranks) const;  // Waits for their GPUs, and then for their proxy.
  void check() const { comm.abort().check(); }

  const std::shared_ptr<CommState> kept_alive;
  CommState& comm;
  const std::uint32_t number;
  const int slots;
  HeapMemory memory;
  Allocator allocator;
  std::shared_ptr<TeamState> world_team, shared_team;

 private:
  std::string agree(TeamState& team, const Actions& own, const std::string& offer);
  std::optional<Error> fault() const;  // What a local rank's kernel did wrong. In faults.cpp.
  void withdraw();

  std::optional<RmaProxy> proxy_;
  net::Mutex teams_mutex_;
  std::set<std::pair<int, int>> taken_slots_;  // Rank and slot.
  std::uint32_t last_serial_ = 0;
};

// Refuses what are not distinct ranks of one communicator.
std::vector<int> ranks_in(std::span<const Communicator> communicators);

// One thread's ranks.
struct Participant {
  std::vector<int> members_in(const TeamState& team) const;

  std::vector<std::shared_ptr<CommState>> handles;  // Its ranks have not left while it lives.
  std::shared_ptr<HeapState> heap;
  std::vector<int> ranks;
};

}  // namespace lockstep::symmetric
