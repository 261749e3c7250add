// The ranks that have destroyed their communicator, and whether any that remain are waiting for them in vain.
// Each says how many calls, sends and receives it had made, so a rank that makes more can be failed at once.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "net/fields.h"
#include "net/this_process.h"

namespace lockstep {

struct MessageCounts {
  std::uint64_t sends = 0;
  std::uint64_t receives = 0;
  bool has_captured = false;  // Those in graphs are not counted, since they may run any number of times.
  LOCKSTEP_FIELDS(sends, receives, has_captured)
};

struct RankTotals {
  int rank = 0;
  std::uint64_t calls = 0;
  std::map<int, MessageCounts> messages;  // By peer.
  LOCKSTEP_FIELDS(rank, calls, messages)
};

// Any thread may call any method.
class Departures {
 public:
  explicit Departures(int ranks) : has_left_(ranks) {}

  void count_message(int rank, int peer, bool sends, bool is_captured);
  RankTotals totals_of(int local_rank, std::uint64_t calls) const;

  void add(RankTotals totals);
  bool any() const { return any_; }
  bool has_left(int rank) const { return has_left_[rank]; }

  // What a local rank that has made so many calls asks of one that has left, and can never get.
  std::optional<std::string> unmet_need(int rank, std::uint64_t calls) const;

 private:
  std::atomic<bool> any_ = false;
  std::vector<std::atomic<bool>> has_left_;
  mutable net::Mutex mutex_;
  std::map<int, std::map<int, MessageCounts>> local_counts_;  // By rank and peer.
  std::map<int, RankTotals> left_;
  const RankTotals* with_fewest_calls_ = nullptr;
};

}  // namespace lockstep
