// One process's part in the calls of a case: their buffers, streams and graphs.
#pragma once

#include "harness/run/judge.h"
#include "harness/run/stream_set.h"

namespace lockstep::harness {

struct CallOutcome {
  Launch launch;
  double measured_us = 0;  // The slowest rank's, by the backend's own events. For a group, the whole group's.
  std::optional<double> virtual_us;  // Set by add_virtual_times.
  Judgement judgement;
};

struct Outcome {
  Subject subject;
  std::vector<std::string> transports;
  std::vector<CallOutcome> calls;  // Empty if the run broke off.
  std::string failure;             // The first, or "".
  emulator::Counters counters;     // For `emu`.
  std::string story;  // Of a job: a line for each error and recovery, and one for its trace's digest.
};

class CaseRun {
 public:
  // Reports number the calls from `first_number`.
  CaseRun(const Case& test_case, Session& session, Expectations& expectations, std::size_t first_number = 0);

  void run(Outcome& outcome);
  // If that has thrown: what had been promised to be right by then, and the wait for all that was started.
  void judge_returned(Outcome& outcome);
  bool have_all_returned_on(int rank) const { return returned_[rank] == case_.calls.size(); }
  void synchronize() const { streams_.synchronize(); }

 private:
  // One call's buffers and events.
  struct Resources {
    std::vector<ByRank<RankBuffers>> replays;  // By replay, then rank.
    ByRank<RankBuffers> captured;  // What a graph or an `in_stream` call works on, between copies.
    ByRank<Event> starts, ends;
  };
  struct Part {  // Some calls of some ranks.
    std::size_t first, end;
    RankRange ranks;
  };

  bool has_graphs() const { return session_.device(all_ranks().begin).backend() != Backend::host; }
  RankRange all_ranks() const { return session_.ranks(); }  // Of this process.
  ByRank<RankBuffers> buffers_for(std::size_t call, int replay);
  template <class Visit>
  void for_each(const Part& part, Visit visit);
  void start(const Part& part);
  void issue(const Part& part);
  void finish(const Part& part);
  void expect_mismatch(const Part& part);
  void copy_in(const Part& part, int replay);
  void copy_out(const Part& part, int replay);
  void make_plainly(const Part& part);
  void replay(const Part& part);
  void take_launches(std::vector<CallOutcome>& calls);
  void judge_calls(std::size_t end, Outcome& outcome);
  void abort_stuck_communicators();

  const Case& case_;
  Session& session_;
  Expectations& expectations_;
  std::size_t first_number_;
  StreamSet streams_;
  std::vector<Resources> resources_;
  std::vector<Graphs> graphs_;
  ByRank<std::size_t> returned_;  // How many calls each rank has made.
};

// "call 2 (all_reduce f32 sum count 9)"
std::string describe_call(const Case& test_case, std::size_t index, std::size_t first_number = 0);

}  // namespace lockstep::harness
