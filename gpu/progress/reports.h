// What the ranks of a stopped communicator tell each other, and the reports made of it.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "lockstep/call.h"
#include "lockstep/error.h"
#include "net/fields.h"

namespace lockstep {

struct RankStatus {
  int rank = 0;
  std::string absence;             // Why it did not say the rest: "dead".
  std::uint64_t calls = 0;         // Made so far.
  std::optional<Call> asked_call;  // The call that the question named, if it has made that one.
  int awaited = -1;                // The rank that it was waiting for when it stopped.
  std::uint64_t stuck_call = 0;    // In which it waited. 0: a send or a receive.
  std::string stuck_description;
  bool in_send = false;
  LOCKSTEP_FIELDS(rank, absence, calls, asked_call, awaited, stuck_call, stuck_description, in_send)
};

// The statuses are in rank order, and for a stall there is one for every rank.
Error mismatch_report(std::span<const RankStatus> statuses, std::uint64_t call);
Error stall_report(std::span<const RankStatus> statuses, std::chrono::milliseconds timeout);

}  // namespace lockstep
