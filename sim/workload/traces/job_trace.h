// The traces of one job's ranks, with their collectives matched and their clocks aligned.
#pragma once

#include "calibration/logs/log.h"
#include "workload/traces/input_file.h"
#include "workload/traces/rank_graph.h"

namespace lockstep::workload {

// One call, as far as the traces at hand show it.
struct Meeting {
  struct Member {
    int trace;
    int operation;
  };

  TracedCall call;  // With the largest of its members' sizes, and the first member's peer.
  std::vector<Member> members;
  bool is_whole = false;   // Every rank that takes part has a trace.
  double shortest_us = 0;  // Of the members' times, which include their waits for each other.
  double least_us = 0;     // Of that, among its like: calls of its group and kind, of about its size or more.
};

class JobTrace {
 public:
  explicit JobTrace(bool assumes_world = false) { groups_.assumes_world = assumes_world; }

  void add(const BlockSource& blocks, const std::string& source);
  void add(InputFile& file);
  void
  finish();  // Once, after one or more were added. An Error if they are not of the same steps of one job.

  bool empty() const { return ranks_.empty(); }
  int world_size() const { return world_size_.value_or(1); }
  int steps() const { return std::max(static_cast<int>(ranks_[0].step_starts.size()), 1); }
  const std::vector<RankGraph>& ranks() const { return ranks_; }    // They ascend.
  double offset_us(int trace) const { return offsets_us_[trace]; }  // From its clock to the job's.
  const std::vector<ProcessGroup>& groups() const { return groups_.all; }
  const std::vector<Meeting>& meetings() const { return meetings_; }
  const Operation& operation_of(const Meeting::Member& member) const {
    return ranks_[member.trace].operations[member.operation];
  }
  // Its members' last start and first end, on the job's clock.
  std::pair<double, double> shared_time_us(const Meeting& meeting) const;
  int slowest() const;  // The trace whose steps took longest.
  double recorded_step_us() const { return ranks_[slowest()].steps_us() / steps(); }
  std::vector<std::string> assumptions() const;

  // The collectives' times, for a fit.
  timing::Log as_log(std::optional<int> gpus_per_node) const;

 private:
  void match_calls();
  void align_clocks();
  void part_calls_that_never_met();
  void note_missing_calls();
  void pair_messages();
  void measure_calls();

  TracedGroups groups_;
  std::vector<RankGraph> ranks_;
  std::vector<double> offsets_us_;
  std::vector<Meeting> meetings_;
  std::optional<int> world_size_;
  std::size_t events_ = 0;
  std::size_t unmatched_ = 0;
  std::vector<std::string> disagreements_;
  std::vector<std::string> step_names_;
  std::string gpu_;
  int devices_ = 0;
  bool has_gpu_ = false;
};

// The paths, with each folder replaced by the .json and .json.gz files in it.
std::vector<std::string> files_among(std::span<const std::string> paths);

}  // namespace lockstep::workload
