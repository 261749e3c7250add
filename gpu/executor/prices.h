// What the executor's work costs on GPUs that reach each other: its counts, at prices under which NCCL's
// counts give NCCL's published times on H100s. The selector and the simulator both take their costs from
// here. docs/simulator.md has the fit.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep::prices {

inline constexpr double launch_us = 3.2;
inline constexpr double hop_us = 0.86;   // A load, a store to another GPU, and the poll that sees it.
inline constexpr double fence_us = 1.1;  // Of system scope.
inline constexpr double instruction_us = 8.2e-6;  // Of one thread, in the time of its block.
inline constexpr double load_latency_us = 1.63;   // In which a busy block gets its bytes in flight.

// No count shows what a proxy takes, so these are assumed: to post a message and complete it, and, as in the
// model of NCCL, from one of a step's messages to the next.
inline constexpr double network_message_us = 4;
inline constexpr double next_message_us = 1.5;

// The executor's counts, for `f32` sums.
inline constexpr double opening_instructions = 10e3;  // Of a block.
inline constexpr double turn_instructions = 290;  // Of each thread, for one chunk of a step, however short.
inline constexpr double copy_instructions = 14;   // For each 16 bytes that are loaded.
inline constexpr double reduce_instructions = 22;
inline constexpr double bytes_in_flight = 480 * 8 * 16;

constexpr double block_gbs(double in_flight, double instructions) {
  return 1e-3 / (load_latency_us / in_flight + instructions / 16 * instruction_us);
}

inline constexpr double kernel_us = launch_us + opening_instructions * instruction_us;
inline constexpr double first_load_us = hop_us / 2;  // Of a turn.
inline constexpr double thread_turn_us = turn_instructions * instruction_us;
inline constexpr double copy_gbs = block_gbs(bytes_in_flight, copy_instructions);
inline constexpr double reduce_gbs = block_gbs(bytes_in_flight, reduce_instructions);

// A launch has a control warp, and no more other threads than its tiles, and steps of so many moves, need.
constexpr double threads_for(double tile_bytes, double moves) {
  return std::clamp(32 + tile_bytes / 16 * std::max(moves / 4, 1.0), 64.0, 512.0);
}
constexpr double turn_us(double tile_bytes, double moves = 1) {
  return first_load_us + threads_for(tile_bytes, moves) * thread_turn_us;
}

// The parts of their payload rate that links reach, as under NCCL.
inline constexpr double local_speed = 0.9;
inline constexpr double switch_speed = 0.77;  // While the NVSwitch adds or multicasts.
inline constexpr double network_speed = 0.98;

// What a communicator on a large GPU has.
inline constexpr std::uint64_t scratch_bytes = 24 << 20;
inline constexpr std::uint64_t inbox_bytes = 8 << 20;
inline constexpr std::uint64_t sweep_bytes = 8 << 10;

// Scratch is so many times larger among many ranks, where an all-to-all's messages would be too short.
constexpr std::uint64_t scratch_growth(int ranks) { return std::min((ranks - 1) / 1024 + 1, 8); }

}  // namespace lockstep::prices
