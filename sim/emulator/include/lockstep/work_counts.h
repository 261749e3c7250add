// What a call asks of emulated GPUs that run PTX. These are counts, and not times: see docs/performance.md.
#pragma once

#include <cstdint>
#include <functional>

namespace lockstep::emulator {

// Each is that of the GPU which has the most of it.
struct WorkCounts {
  std::uint64_t instructions = 0;     // Once for each thread, but for repeated polls.
  std::uint64_t bytes_in_flight = 0;  // Loaded before any is used, in the loop that loads the most.
  std::uint64_t link_hops = 0;        // The longest chain of dependent transfers. A remote load is two.
  std::uint64_t system_fences = 0;    // And releases of that scope, along that chain.
  std::uint64_t blocks = 0;
  std::uint64_t driver_calls =
      0;  // Of the driver or the runtime, shared evenly among the GPUs that ran kernels.
};

// Counts the driver calls of `issue`, and the kernels that start before `wait` returns. The GPUs must be
// idle.
WorkCounts count_work(const std::function<void()>& issue, const std::function<void()>& wait);

}  // namespace lockstep::emulator
