// The plain values that the host hands to kernels which use a symmetric heap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/kernels/qualifiers.h"

namespace lockstep::symmetric {

// How a word must stand to a value: `greater` waits until the word is greater.
enum class Compare : std::uint8_t { equal, not_equal, greater, at_least, less, at_most };

enum class SignalOp : std::uint8_t { set, add };

// What does atomics.
enum class Atomics : std::uint8_t {
  native,   // The GPUs.
  proxy,    // The CPU of the word's machine, on a heap in host memory.
  owner,    // The proxy of the word's rank, by copies, on a heap on GPUs that a network joins.
  missing,  // Nothing, on a heap forced onto links that have none.
};

// Why a kernel stopped the communicator.
enum class Fault : std::uint8_t {
  none,
  timeout,
  outside_heap,
  misaligned,
  no_such_peer,
  no_such_root,
  not_in_team,
  destroyed_team,
  mismatch,
  overlap,
  no_atomics,
  bad_reduction,
  parameter_size,
};

// What a time-out waited for, if not a rank.
inline constexpr int awaits_anybody = -1;
inline constexpr int awaits_proxy = -2;

struct RmaFifo;

// One rank, as one GPU sees it.
struct RankEntry {
  std::byte* heap;         // Null if it is not mapped.
  RmaFifo* fifo;           // To the proxy, for a rank of this process, if the heap needs one.
  std::uint64_t* tickets;  // How many requests the rank has begun.
};

// All that a kernel needs to communicate. It refers to no global variable, so any module may use it, on the
// rank's GPU, while the heap lives.
struct Context {
  const RankEntry* entries;          // By rank.
  const std::int32_t* mapped_ranks;  // Ascending.
  std::uint32_t* aborted;            // The communicator's.
  std::uint64_t* faults;             // By rank: a Fault, and a number in the upper half.
  std::uint64_t first_byte;          // Of what users allocate. The teams' areas come before it.
  std::uint64_t end_byte;
  std::uint64_t timeout_ns;
  std::int32_t rank;
  std::int32_t ranks;
  std::int32_t mapped_count;
  Atomics atomics;
};

// A team, for kernels. Member i is at position start + i * stride.
struct TeamHandle {
  std::uint32_t serial;  // Its area holds the same until it is destroyed.
  std::int32_t slot;     // Of its area.
  std::int32_t start;
  std::int32_t stride;
  std::int32_t size;
  bool among_mapped;  // Positions count Context::mapped_ranks, and not all ranks.
};

// Which member is at a position, or -1.
LOCKSTEP_DEVICE int member_at(const TeamHandle& team, int position) {
  if (team.stride == 0 || position < 0 || (position - team.start) % team.stride != 0) return -1;
  const int member = (position - team.start) / team.stride;
  return member >= 0 && member < team.size ? member : -1;
}

// What a LOCKSTEP_RANK_KERNEL is launched with: the parameters of all ranks that share the launch.
struct Batch {
  static constexpr std::size_t max_ranks = 128;
  static constexpr std::size_t capacity_bytes = 2560;

  Context context;
  std::uint32_t blocks;  // For each rank.
  std::uint32_t parameter_bytes;
  std::uint32_t parameter_stride;  // 0 if all ranks have the same.

  std::int32_t ranks[max_ranks];
  alignas(16) std::byte parameters[capacity_bytes];
};

}  // namespace lockstep::symmetric
