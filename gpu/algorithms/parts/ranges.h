// Steps on runs of consecutive chunks: one wide step, or in a _v form, which has no wide steps, a loop.
#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/call.h"
#include "lockstep/plan_builder.h"

namespace lockstep::algorithms {

// For a chain of ranks. Slots of four times the size must still fit the least scratch buffer.
inline int pipeline_depth(const Call& call) {
  return needs_wide_partials(call) && wide_ratio(call) > 2 ? 2 : 4;
}

struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

// A connection is the same at every chunk.
inline Operand advanced(Operand start, const Index& chunks) {
  if (start.space != Space::connection) start.index = chunks + start.index.at(0);
  return start;
}

// Where the chunks from `first` on are kept.
struct Row {
  static Row in_scratch(PlanBuilder& rank, Range range, Precision precision = Precision::narrow);
  Operand at(std::int64_t chunk) const { return advanced(start, chunk - first); }

  Operand start;
  std::int64_t first = 0;
};

struct RangeStep {
  Operands sources;
  Operands destinations;
  std::int64_t chunks = 1;  // With none, there is no step.
  Action action = Action::move;
};

class RangeLane {
 public:
  RangeLane(const Call& call, PlanBuilder& rank)
      : lane_(rank.add_lane()), loops_(has_counts(call.collective)) {}

  void run(const RangeStep& step);
  void copy(const Row& source, const Row& destination, Range range);
  // For ranks that all send and receive at once. There may be as many sends as the plan's depth.
  void exchange(std::vector<RangeStep> sends, std::vector<RangeStep> receives);

 private:
  LaneBuilder lane_;
  bool loops_;
};

}  // namespace lockstep::algorithms
