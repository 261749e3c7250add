// A communicator's one failure state. It turns any failure into one Error, the verdict, on every rank.
//
// Whoever meets a failure stops its own ranks and tells the other processes. If the cause takes several to
// explain (a stall, a mismatch), it first asks each what its ranks were doing. The first verdict stands.
#pragma once

#include <functional>
#include <set>

#include "net/message.h"
#include "progress/call_log.h"
#include "progress/departures.h"
#include "progress/progress_engine.h"
#include "progress/rank_map.h"
#include "progress/reports.h"
#include "progress/stop_flags.h"

namespace lockstep {

// Any thread may call any method. While all is well, `should_stop` and `check` take no lock. The state
// machine runs under the control plane's.
class AbortState final : public net::StopSource, Membership::Subscriber {
 public:
  // Says why kernels have set the abort flag, if it knows.
  using Explanation = std::function<std::optional<Error>()>;

  AbortState(JoinedJob& job, Topic topic, const RankMap& ranks, const LaunchSets& sets, const CallLog& log,
             std::chrono::milliseconds first_timeout);
  ~AbortState();  // Says goodbye.

  net::Wait wait(net::SideWork* side_work = nullptr, net::Doorbell* its_bell = nullptr) {
    return {job_.engine->platform, net::bounded(timeout), this, its_bell, side_work};
  }
  bool should_stop(bool thorough) override {
    if (thorough && !flags.is_stopped()) review();
    return flags.is_stopped();
  }
  void check() {
    if (should_stop(true)) throw_verdict();
  }
  void fail(const Error& reason);
  [[noreturn]] void fail_and_throw(const Error& reason);  // Throws the verdict, which may be an earlier one.
  [[noreturn]] void throw_verdict();                      // Once it has stopped. Waits for the verdict.
  bool accept(std::optional<std::uint64_t> differing_call);  // The result of an audit. False if it found one.
  void fail_to_agree(int rank, int peer, std::uint64_t call);   // For data that came with another hash.
  void report_disconnect(int process, const std::string& why);  // Of a transport.

  // A process that has stopped takes its buffers back at once, before word of that arrives. So whoever reads
  // them in place looks for a stop afterwards.
  void note_borrowed_buffers() { borrows_buffers_ = true; }
  bool has_lender_stopped() const { return borrows_buffers_ && log_.has_another_stopped(); }

  // From now on, the end of a process stops only the kernels that wait for it, and they stop the rest.
  void outlive_processes() { outlives_processes_ = true; }

  // An abort that takes effect once a kernel waits for the rank or in it, or the host needs it.
  void withdraw(int local_rank);
  bool has_withdrawal() const { return has_withdrawal_; }  // Of any rank, and long enough ago.

  void pin_flags(SharedMemory pinned);
  void explain_with(const void* key, Explanation explanation);  // An empty one takes it back.

  // The last rank of a process leaves the goodbye to the destructor, unless that may be long in coming.
  void note_departure(int local_rank, bool is_state_kept = false);
  void set_successor(bool has_one) { has_successor_ = has_one; }  // It may go on without some others.
  void note_shrunk(std::uint64_t child) { shrunk_to_ = child; }  // All of the child's processes have made it.

  // These need the control plane's lock.
  bool has_closed(int process) const;  // It has destroyed the communicator, on all its ranks.
  bool is_lost(int process) const;
  bool has_ended(int process) const;  // It is gone, and known not to be going on without this one.
  bool has_closed_after(std::uint64_t child) const { return others_children_.contains(child); }  // Any has.
  Error loss_of(std::span<const int> processes) const;

  std::atomic<std::chrono::milliseconds> timeout;
  StopFlags flags;
  Departures departures;
  net::Doorbell bell;  // Rings at a stop, a verdict or a departure. Others may ring it too.

 private:
  struct Question {
    std::uint64_t call;  // That ranks disagree on, or 0 for a stall.
    LOCKSTEP_FIELDS(call)
  };
  struct Disconnect {
    std::string why;
    LOCKSTEP_FIELDS(why)
  };
  struct Goodbye {
    std::vector<RankTotals> ranks;
    bool closes = false;
    bool has_successor = false;
    std::uint64_t shrunk_to = 0;
    std::optional<net::ErrorMessage> verdict;
    LOCKSTEP_FIELDS(ranks, closes, has_successor, shrunk_to, verdict)
  };
  struct Withdrawal {
    int rank;
    LOCKSTEP_FIELDS(rank)
  };
  using Answer = std::vector<RankStatus>;
  using Notice = std::variant<net::ErrorMessage, Question, Answer, Disconnect, Goodbye, Withdrawal>;
  struct Inquiry {
    std::uint64_t call;
    net::Time since;
  };
  struct Untold {
    Notice notice;
    net::Time due;
  };

  std::optional<std::string> unmet_need() const;
  void review();  // Takes the lock only if there is evidence of a failure.
  bool await_verdict();

  // These need the control plane's lock.
  void received(int job_process, std::string_view message) override;
  void presence_changed() override;
  bool tick() override;
  Membership& membership() const { return job_.membership(); }
  net::Time now() const { return job_.engine->platform.now(); }
  void stop();
  void tell(int process, const Notice& notice);
  bool is_large() const { return ranks_.processes() > Membership::most_in_a_small_job; }
  int turn_of(int process) const;
  void tell_all(const Notice& notice);
  void tell_each(const Notice& notice);
  void adopt(const Error& verdict);
  void conclude(const Error& reason);
  void inquire(std::uint64_t call);
  void examine();
  Answer statuses(std::uint64_t asked_call) const;
  void answer_questions();
  void close_inquiry();
  void judge_losses();
  bool mark_withdrawals();  // Returns whether some are yet to be marked.
  Error withdrawal_verdict() const;

  JoinedJob& job_;
  Topic topic_;
  const RankMap& ranks_;
  const LaunchSets& sets_;
  const CallLog& log_;
  std::atomic<bool> has_successor_ = false, borrows_buffers_ = false, outlives_processes_ = false,
                    has_withdrawal_ = false;
  std::atomic<std::uint64_t> shrunk_to_ = 0;

  bool is_handled_ = false;  // The stop has a verdict, or one is on its way.
  std::optional<Error> verdict_;
  std::map<const void*, Explanation> explanations_;
  std::optional<Inquiry> inquiry_;  // This process's own.
  std::optional<Untold> untold_;
  std::map<int, Answer> answers_;
  std::map<int, Inquiry> questions_;  // From others, yet to be answered.
  std::map<int, std::uint64_t> askers_;
  std::map<int, bool> closed_;  // Whether each has a successor.
  std::set<std::uint64_t> others_children_;
  std::optional<net::Time> first_loss_;
  std::vector<int> outlived_;             // Processes.
  std::map<int, net::Time> withdrawals_;  // By rank: when its last signals will have arrived.
  std::uint64_t calls_seen_ = 0;
  net::Time last_call_;
};

}  // namespace lockstep
