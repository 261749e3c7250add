// What all of a communicator's ranks in one process share.
#pragma once

#include <stop_token>
#include <typeindex>

#include "comm/call_queue.h"
#include "comm/registered_memory.h"
#include "comm/repeated_calls.h"
#include "comm/runtime.h"
#include "net/this_process.h"
#include "observe/observer.h"

namespace lockstep {

class CommState : public CommContext, public std::enable_shared_from_this<CommState> {
 public:
  // From here on the other processes hear if this one gives up. `holders` gives each rank's process in `job`,
  // which may be null if this process holds all. `local_devices` is in rank order.
  static std::shared_ptr<CommState> begin(Runtime& runtime, std::shared_ptr<JoinedJob> job, std::uint64_t id,
                                          std::span<const int> holders, std::span<const Device> local_devices,
                                          const Settings& settings);
  void set_up();  // All its processes call it together.

  CommState(Runtime& its_runtime, CommContext context);
  ~CommState();

  // What a Communicator holds. The rank has left once all copies of it are gone.
  std::shared_ptr<CommState> handle_for(int rank);

  CallQueue& queue_of(int local_rank) const { return *ranks_.at(local_rank).queue; }
  RepeatedCalls* repeated_calls() const { return repeated_calls_.get(); }  // Null without a HostKernel.
  Call completed(const Call& call) const;  // Checked, normalised, and with the settings applied.

  // Work that outlasts a failure, such as shrink, ends at the next abort() on its rank's own handle.
  std::stop_token next_abort_of(int local_rank);
  void abort_by(int local_rank);

  // A meeting of local ranks, which ends if the communicator stops or one of them leaves.
  Meeting meeting(std::string_view purpose, std::span<const int> speakers, std::span<const int> expected);
  template <class Offer, class Act>
  void meet(std::string_view purpose, int rank, Offer& offer, Act act) {
    if (!threads.meet(meeting(purpose, {&rank, 1}, local_ranks()), offer, act)) abort().throw_verdict();
  }
  Error departure_of(int absent, std::string_view awaited_in) const;

  // A higher layer's state, made from this on first use.
  template <class T>
  T& extension() {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<void>& state = extensions_[typeid(T)];
    if (!state) state = std::make_shared<T>(*this);
    return *static_cast<T*>(state.get());
  }

  Runtime& runtime;
  const AlgorithmCollection given_algorithms = settings.algorithms;  // Without LOCKSTEP_PROFILE.
  Layout layout;
  ThreadRendezvous threads;
  RegisteredRegions regions;
  Observer observer;

 private:
  struct LocalRank {
    CallQueue* queue = nullptr;
    std::stop_source next_abort;
  };

  std::vector<std::unique_ptr<CallQueue>> queues_;  // By launch set.
  std::unique_ptr<RepeatedCalls> repeated_calls_;
  net::Mutex mutex_;
  std::map<int, LocalRank> ranks_;
  std::map<std::type_index, std::shared_ptr<void>> extensions_;
};

}  // namespace lockstep
