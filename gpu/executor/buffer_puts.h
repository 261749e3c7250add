// Which messages a NIC may read from the sender's own input or output, and which it may write into the
// receiver's output, where those are registered. The NIC reads later than the plan's step, and writes
// earlier.
//
// A chunk of the output that is written once holds nothing but its result, so both are safe. In place it is
// also a chunk of the input, but a reduction's result comes after a reading of that, so it is enough that
// there is only one, which is the kernel's or else the NIC's. Calls that only move data never change their
// input.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>

#include "plan/unroll.h"

namespace lockstep {

class BufferPuts {
 public:
  // The plans must be right in place and out of place.
  BufferPuts(std::span<const Plan> plans, bool reduces, int wide_ratio);

  // Where a step's rank has what the step sends, if that is narrow.
  std::optional<Place> origin(int rank, const UnrolledStep& step) const;
  // Where a connection's message ends up, by its number in the round.
  std::optional<Place> landing(std::int64_t from, std::int64_t to, std::int64_t channel,
                               std::uint32_t message) const;

 private:
  struct Receipt {
    std::optional<Place> output;
    std::int64_t width;
  };

  bool is_narrow(const Place& place) const {
    return place.precision == Precision::narrow || wide_ratio_ == 1;
  }
  bool is_plain_copy(const UnrolledStep& step) const;
  bool is_settled(const Place& place, std::int64_t width) const;
  void survey(int rank, const UnrolledStep& step);

  bool reduces_;
  int wide_ratio_;
  std::map<std::array<std::int64_t, 2>, int> reads_, writes_;  // Of inputs and of outputs, by rank and chunk.
  std::map<std::int64_t, bool> rereads_;                       // By rank.
  std::map<std::array<std::int64_t, 3>, std::vector<Receipt>> receipts_;
};

}  // namespace lockstep
