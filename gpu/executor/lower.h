// Turns the plans of all ranks into a program (kernels/program.h).
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "lockstep/call.h"
#include "lockstep/plan.h"

namespace lockstep {

// The buffer, or block of one, that an entry in a call's table of extents stands for.
struct ExtentKey {
  int rank;
  Side side;
  std::int64_t block;
};

struct Program {
  // What one domain runs.
  struct Part {
    int domain = 0;
    std::uint32_t lanes = 0;
    std::vector<std::byte> bytes;
    std::uint32_t posting_lanes = 0;  // To the proxy's FIFO.
  };
  struct Size {
    int domain = 0;
    std::uint32_t lanes = 0;
    std::size_t bytes = 0;
  };

  std::vector<Part> parts;  // By ascending domain.
  std::vector<Size> sizes;  // Of every domain's part, also of those that were not lowered.
  std::vector<ExtentKey> extents;
  std::int64_t pieces = 1;
  std::uint64_t scratch_units = 0;    // The most that any rank needs, in tiles.
  std::uint32_t pair_semaphores = 0;  // The most from any rank to any other.
  std::uint32_t semaphores = 0;
  std::uint32_t most_lanes = 0;  // Of any rank.
  std::uint32_t most_sources = 0;
  std::uint32_t most_operands = 0;
  std::uint32_t most_moves = 1;  // In a step of the parts that were lowered.

  std::uint64_t slot_units = 0;    // What any rank needs of its inbox, or else of the switch's memory.
  std::uint64_t packet_units = 0;  // The most that a rank sends, or receives, in a round.
  std::uint32_t laps = 0;          // See ProgramHeader.
  bool uses_switch = false;
  bool adds_in_switch = false;
  bool touches_peer_buffers = false;
};

// Whether an NVSwitch may do the adding of a call.
inline bool suits_switch_sum(const Call& call) {
  return (call.type == Type::f32 || call.type == Type::f16 || call.type == Type::bf16) &&
         (call.op == Op::sum || call.op == Op::avg) && !call.reproducible && !needs_wide_partials(call);
}

// What carries a connection across a network.
enum class Carriage : std::uint8_t {
  staged,      // A proxy, from a slot in the sender's far window to one in the receiver's.
  direct,      // The same between the near windows.
  in_buffers,  // The same, but from and to registered buffers where that is safe: see buffer_puts.h.
  messages,    // The host's own thread. They need neither slots nor credit.
};

struct Target {
  std::span<const int> domains;                         // By rank. Ranks of a domain start and end together.
  std::function<bool(int from, int to)> reaches;        // Whether `from` can touch the GPU memory of `to`.
  std::function<bool(int from, int to)> forwards = {};  // Whether only a proxy joins them. Default: never.
  int wide_ratio = 1;                                   // Wide size over element size.
  bool extent_per_block = false;                        // For blocks of unequal length, or not side by side.
  bool joins_copies = false;                            // Whether a step may have several moves.
  // The next three need ranks that all reach each other. Packets leave the switch unused.
  bool sends_packets = false;
  bool multicasts = false;
  bool adds_in_switch = false;
  Carriage carriage = Carriage::staged;
  bool reduces = true;  // Whether the call does.
};

// The plans must be right (see verify.h), in rank order. Ranks that take no part may be left out. If `only`
// lists any ranks, ascending, the program has parts for no others (see lower_own.h).
Program lower(std::span<const Plan> plans, const Target& target, std::span<const int> only = {});

}  // namespace lockstep
