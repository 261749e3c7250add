// Times calls on one set of communicators, as nccl-tests does.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "harness/backends/threads.h"
#include "harness/run/rank_buffers.h"
#include "harness/run/stream_set.h"
#include "lockstep/work_counts.h"

namespace lockstep::harness {

struct Repetition {
  int warmups = 5;
  int iterations = 20;
  int graph_launches = 0;  // If not 0, the iterations are captured, and the graph is launched this often.
  bool check = true;
  bool counts_work = false;  // Where kernels run as PTX, in one process.
  int rounds = 1;            // The time is their median.
  double round_us = 0;       // If not 0, a round has as many iterations as take about this long.
};

struct Measurement {
  double time_us =
      0;  // Of one call, on the slowest rank. Virtual on emulated GPUs, where another library has NaN.
  std::string algorithm;
  std::optional<std::size_t> wrong;  // Elements. Nothing if unchecked.
  std::string failure;
  std::optional<emulator::WorkCounts> counts;
};

// Under a launcher, every process must hold ranks and make the same calls.
class Bench {
 public:
  // `setting` is a case with no calls.
  Bench(Subject subject, Case setting, const RunOptions& options);

  Measurement measure(const CaseCall& step, const Repetition& repetition);

  // The benches, which share one setting, take turns in each round, so that a change in the machine's load
  // meets all alike. Another library that leaves the choice of algorithm to its user gets its fastest.
  static std::vector<Measurement> measure_in_turns(std::span<Bench* const> benches, const CaseCall& step,
                                                   const Repetition& repetition);

  // Of all ranks at once, each copying within its own device. A byte counts once.
  double copy_bandwidth_gbs();

  Subject subject() const { return subject_; }
  const Session& session() const { return *session_; }
  const Case& last_case() const { return case_; }

 private:
  struct TimedCall;
  using Issue = std::function<void(RankRange)>;

  void enter(TimedCall& timed, const Expected& expected, const Repetition& repetition);
  Issue calls_of(const CaseCall& step, const ByRank<RankBuffers>* buffers) const;
  emulator::WorkCounts count_work(const Issue& issue);
  double time(const Issue& issue, const Repetition& repetition);
  double time_plainly(const Issue& issue, const Repetition& repetition);
  double time_graph(const Issue& issue, const Repetition& repetition);
  void line_up(RankRange ranks) const;

  Subject subject_;
  Case case_;
  LaunchedJob* launched_;
  std::optional<emulator::Machine> machine_;
  std::unique_ptr<Session> session_;
  std::optional<StreamSet> streams_;
};

// nccl-tests' size column is the larger of a rank's buffers. This is the call of at most that size.
Call call_of_size(Call call, int ranks, std::uint64_t bytes);
std::uint64_t size_of_call(const Call& call, int ranks);

}  // namespace lockstep::harness
