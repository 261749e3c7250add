// What the library passes to every collective kernel, its own and users'.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/kernels/proxy_fifo.h"
#include "lockstep/kernels/qualifiers.h"

namespace lockstep::kernels {

enum class Combine : std::uint8_t { add, multiply, least, greatest, bit_and, bit_or, bit_xor };

// The operator, in a form that lets one kernel serve all operators and both signs of a type.
struct Reduction {
  Combine combine;
  bool is_signed;
  bool scales;            // premul_sum
  bool is_mean;           // An integer avg whose sums must not wrap: see mean.h.
  std::uint32_t divisor;  // The ranks for avg, else 1.
};

// A rank's input or output.
struct Extent {
  std::byte* address;
  std::uint64_t count;         // Elements in one block.
  const void* scalar_address;  // premul_sum's scalar in device memory, or null if it is in scalar_bits.
  std::uint64_t scalar_bits;
};

// Memory that other ranks write into.
struct Window {
  std::byte* scratch;
  std::uint32_t* flags;  // [peer][semaphore]
};

struct ProxyOp;
using CollectiveFifo = ProxyFifo<ProxyOp, std::uint32_t, 256>;

struct RankMemory {
  Window near;            // On the rank's GPU.
  Window far;             // In pinned host memory, for peers that can't reach that GPU.
  std::byte* packets;     // For flags packed with data. Starts with every word at the first epoch.
  std::uint32_t* counts;  // Private: signals sent, then waits done, each [peer][semaphore].
  std::int32_t domain;    // Ranks of one domain are on one GPU and in one launch.
  CollectiveFifo* fifo;   // To the proxy, if some peer is across a network.
  std::uint32_t*
      tickets;  // Private: the FIFO's, those for reporting a wrong message, and has_given_up's word.

  // The rest is the plan executor's.
  std::byte* inbox;        // For its own packets.
  std::uint32_t* permits;  // [peer][half of that peer's inbox]: the latest epoch that may write there.
  std::uint64_t* epoch;    // Private: in the upper word; the lower counts the blocks that have read it.
  std::byte* switched;     // Private: this GPU's copy of the memory behind `multicast`.
  std::byte* multicast;
};

// In pinned host memory, for the host to stop spinning kernels and to learn why they stopped.
struct Status {
  std::uint32_t aborted;
  std::uint32_t timed_out;
};

// What a rank was waiting for when it was stopped.
struct Awaited {
  std::uint32_t peer;  // + 1, or 0 for nothing.
  std::uint32_t call;
  std::uint32_t in_send;
  std::uint32_t has_ended;  // From the host: the rank has withdrawn, or its process is gone.
};

// A message that differs from what its receiver asked for.
struct WrongMessage {
  std::uint64_t sent_bytes, expected_bytes;
  std::uint32_t sent_type, expected_type;
  std::uint32_t sender;  // + 1, or 0 for nothing.
};

// How a plan's chunks are cut up for one call. All lengths are in elements.
struct Tiling {
  std::uint64_t chunk_length;
  std::uint64_t tile_length;
  std::uint64_t tiles;
  std::uint64_t slice_bytes;       // Scratch for each slice.
  std::uint64_t slice_slot_bytes;  // Likewise of the inbox, or of the switch's memory.
  std::uint32_t laps;              // The epochs that a call with packets uses up. Odd.
};

// Where the plan executor keeps things in shared memory, in bytes. Its first task is at 0.
struct SharedLayout {
  std::uint32_t second_task;  // 0 if there is no room for one.
  std::uint32_t program;
  std::uint32_t program_bytes;  // 0 if it is too large, and is read where it lies.
};

inline constexpr int inline_extent_count = 32;

struct Arguments {
  const RankMemory* memory;         // By rank.
  const std::int32_t* local_ranks;  // The ranks in this launch.
  Status* status;
  Awaited* awaited;              // By rank, beside the status.
  WrongMessage* wrong_messages;  // Likewise.
  std::uint64_t timeout_ns;
  std::uint64_t packet_bytes;
  std::uint32_t semaphores;  // For each pair of ranks.
  std::int32_t ranks;
  std::int32_t local_rank_count;
  std::uint32_t slices;  // Blocks for each rank, or for each lane of a plan.
  std::uint32_t element_bytes;
  std::int32_t root;
  std::uint32_t call;  // Its number, for reports. 0 for messages.
  Reduction reduction;

  const std::byte* program;  // Plans only.
  Tiling tiling;
  SharedLayout shared;
  std::uint32_t spared_threads;  // A warp that only waits and signals, or 0.

  const Extent* staged_extents;  // Null if they fit below.
  Extent inline_extents[inline_extent_count];
};

LOCKSTEP_DEVICE const Extent& extent(const Arguments& arguments, std::uint32_t index) {
  return arguments.staged_extents != nullptr ? arguments.staged_extents[index]
                                             : arguments.inline_extents[index];
}

// For native kernels. Touching another rank's buffers takes PeerAccess::buffers, and meeting it first.
LOCKSTEP_DEVICE const Extent& input_of(const Arguments& arguments, int rank) {
  return extent(arguments, 2 * rank);
}
LOCKSTEP_DEVICE const Extent& output_of(const Arguments& arguments, int rank) {
  return extent(arguments, 2 * rank + 1);
}

}  // namespace lockstep::kernels
