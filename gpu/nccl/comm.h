// What an ncclComm_t stands for. Handles are numbers that are never reused, so a stale one is refused.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "nccl/rank_state.h"
#include "net/this_process.h"

namespace lockstep::nccl {

// Any thread may call any method: watchdogs poll and abort while another thread is in a call.
class Comm {
 public:
  enum class Phase { open, finalized, revoked, closed };

  Comm(NcclSettings given, bool is_blocking);

  void become(Communicator communicator);    // Ends its set-up.
  std::shared_ptr<RankState> state() const;  // Null before that, and once it is closed.
  std::shared_ptr<RankState> ready() const;  // Throws if it is not up, or has a call in progress.
  std::shared_ptr<RankState> open() const;   // Also throws if it was finalized or revoked.

  Phase phase() const { return phase_; }
  void enter(Phase phase);             // finalized or revoked. Throws unless it is open.
  std::shared_ptr<RankState> close();  // Ends the handle.

  // A non-blocking communicator's calls go on between these two.
  void begin_background() { ++in_background_; }
  void end_background(Result result);
  bool in_progress() const { return in_background_ > 0; }
  void set_failure(Result result);
  Result status(const char* function);  // For ncclCommGetAsyncError. Reports a failure that is new.

  Reducer add_premultiplier(const Premultiplier& premultiplier);
  Premultiplier premultiplier(Reducer reducer) const;
  void remove_premultiplier(Reducer reducer);

  void note(const CallInfo& info);
  std::optional<std::pair<int, std::string>> describe_latest_call() const;  // With its rank, if it is up.

  Handle const handle;
  const NcclSettings settings;
  const bool blocking;
  std::stop_source set_up{std::nostopstate};  // Ends its join, once it is revoked or closed.

 private:
  mutable net::Mutex mutex_;
  std::shared_ptr<RankState> state_;
  std::atomic<Phase> phase_ = Phase::open;  // Changes only under the mutex.
  std::atomic<int> in_background_ = 0;
  Result failure_ = Result::success;
  std::map<Reducer, Premultiplier> premultipliers_;
  CallInfo latest_;
  std::uint64_t calls_ = 0;
};

using SharedComm = std::shared_ptr<Comm>;

void* new_token();  // The handle of a communicator or a registration.
SharedComm make_comm(const NcclSettings& settings, bool blocking);
SharedComm find_comm(Handle handle);  // Throws if there is none.
std::vector<SharedComm> all_comms();
std::string describe_latest_calls();

}  // namespace lockstep::nccl
