// What the importers of MSCCL and MSCCL++ have in common: a plan in their terms, where the input may be
// written, nothing finishes, and one step may depend on any other.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/formats/formats.h"
#include "plan/unroll.h"

namespace lockstep {

struct ImportHeader {
  std::string name;
  Collective collective;
  int ranks;
  std::int64_t chunks;  // In the longer of input and output.
  bool in_place;
  bool out_of_place;
};

std::optional<Space> imported_space(std::string_view letter);  // "i", "o" or "s".

class ImportDraft {
 public:
  static constexpr std::int64_t first_own_channel = std::int64_t{1} << 30;  // Of the semaphores that it adds.

  // An entry in a lane.
  struct Point {
    int rank;
    int lane;
    std::size_t entry;
  };

  explicit ImportDraft(const ImportHeader& header);  // An Error if its fields do not fit together.

  void note(const std::string& text);  // Each is kept once.
  void set_depth(int messages);
  void set_scratch(int rank, std::int64_t chunks) { set_.plans[rank].scratch_chunks = chunks; }

  // Entries go to the newest lane, and problems call them by the latest number.
  void start_lane(int rank);
  void start_step(std::int64_t number) { number_ = number; }
  Point add(UnrolledStep step);  // Of width 1.
  Point mark();                  // An entry that does nothing, for others to be ordered by.
  void drop(Point point) { at(point).step.reset(); }

  // `later` starts when `earlier` is over or, if there is none, never.
  void order(std::optional<Point> earlier, Point later);

  PlanSet finish();

 private:
  struct Entry {
    std::optional<UnrolledStep> step;
    std::int64_t number;
    std::vector<std::optional<Point>> after;
    std::vector<UnrolledStep> waits;
    std::vector<UnrolledStep> signals;
  };

  Entry& at(Point point) { return lanes_[point.rank][point.lane][point.entry]; }
  void connect(int rank, int lane);
  void settle_switch_steps();
  void emit(int rank, const std::vector<Entry>& entries);

  PlanSet set_;
  bool shares_buffers_;
  std::vector<std::vector<std::vector<Entry>>> lanes_;
  int rank_ = 0;
  std::int64_t number_ = 0;
  std::int64_t next_channel_ = first_own_channel;
  ItemBudget budget_;
};

// Makes an imported plan keep Lockstep's rules: the step that completes a sum finishes it, and what the plan
// writes to its input goes to the output or to new scratch. `shares_buffers` says that the plan takes input
// and output to be one. Each lane must be one loop, run once, of steps of width 1 with constant indices. A
// wrong plan stays wrong, for the verifier to explain.
void follow_data_flow(PlanSet& set, bool shares_buffers);

}  // namespace lockstep
