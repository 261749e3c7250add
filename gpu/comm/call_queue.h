// Where the ranks of one launch set meet on the host. Whoever posts the last part of a collective or message
// checks that the parts agree, and launches it for all. So the set's launches have one order, and each can
// finish without any later one.
#pragma once

#include <deque>
#include <map>

#include "comm/call_launcher.h"
#include "comm/submission.h"
#include "net/this_process.h"

namespace lockstep {

// Any thread may call any method. Its lock covers planning and launch, and concerns only the set's ranks.
class CallQueue {
 public:
  CallQueue(CommState& comm, std::unique_ptr<Engine> engine);

  Engine& engine() const { return *engine_; }

  // Whichever thread launches an operation, or finds that it failed, settles it in its Submission.
  void post(std::span<Operation* const> operations);
  std::unique_ptr<P2pBatch> start_messages(std::span<Operation* const> messages, bool beside);

  // These take a thread's own operations, and look at those that still wait.
  void time_out(std::span<Operation* const> operations, std::chrono::milliseconds timeout);
  void check_partners(std::span<Operation* const> operations);  // Aborts the communicator if one has left.
  void fail_all(const Error& error);

  Decision decide(const Call& call);
  Prepared prepare_repeats(const Call& call);
  Request request_for(const Call& call) const { return launcher_.request_for(call); }

 private:
  struct Unmatched {
    std::deque<Operation*> sends, receives;
  };

  void settle(std::span<Operation* const> operations, const std::exception_ptr& failure,
              HostTask* task = nullptr);
  template <class Launch>
  void launch_and_settle(std::span<Operation* const> operations, Launch launch);
  void launch_sharing(std::span<Operation* const> matched);
  void match_collectives();
  void match_messages();
  void drop_empty_pairs();
  std::vector<Operation*> all_waiting() const;
  std::vector<int> awaited_by(const Operation& operation) const;
  std::string describe_wait(const Operation& operation) const;
  void fail_waiting(std::vector<Operation*> operations, const Error& error);
  void fail_if_stuck();

  CommState& comm_;
  std::unique_ptr<Engine> engine_;
  net::Mutex mutex_;
  CallLauncher launcher_;
  std::map<int, std::vector<Operation*>> collectives_;  // For each of the set's ranks.
  std::map<Message, Unmatched> messages_;               // None is empty.
  // Kept for their memory.
  std::vector<Operation*> matched_;  // By call, then by rank.
  std::vector<std::pair<Submission*, Operation*>> settling_;
};

// The exception in hand. A lack of memory also aborts, if other launch sets may count on the call.
std::exception_ptr failure_in(const CommContext& comm);

}  // namespace lockstep
