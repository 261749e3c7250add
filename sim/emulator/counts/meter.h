// Gathers WorkCounts from the blocks of all GPUs. The machine's lock guards it.
#pragma once

#include <compare>
#include <map>
#include <unordered_map>

#include "lockstep/work_counts.h"

namespace lockstep::emulator {

// The longest chain of transfers between GPUs that something depends on.
struct Chain {
  auto operator<=>(const Chain&) const = default;  // NOLINT(modernize-use-nullptr)
  Chain after(std::uint32_t more_hops) const { return {hops + more_hops, fences}; }
  void follow(const Chain& other) { *this = *this < other ? other : *this; }

  std::uint32_t hops = 0, fences = 0;
};

// Loads that threads make together, named by the first of them.
struct LoadLoop {
  std::uint64_t loaded_bytes = 0, bytes_in_flight = 0;
};

struct Meter {
  struct Gpu {
    std::uint64_t instructions = 0, blocks = 0;
    Chain ended;                                                    // What its next kernel follows.
    std::map<std::pair<std::size_t, const void*>, LoadLoop> loops;  // By launch and instruction.
  };
  struct Launch {
    std::size_t number;
    Chain start;
  };

  void begin_launch(const void* job, int gpu) { launches[job] = {++launch_count, gpus[gpu].ended}; }
  WorkCounts busiest(std::uint64_t driver_calls) const;

  std::map<int, Gpu> gpus;
  std::map<const void*, Launch> launches;
  std::size_t launch_count = 0;
  std::unordered_map<std::uintptr_t, Chain> flags;  // By 8-byte word: what its last strong store followed.
  Chain longest;
  std::uint32_t hops_under_way = 0;
};

}  // namespace lockstep::emulator
