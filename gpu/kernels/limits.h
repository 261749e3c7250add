#pragma once

namespace lockstep::kernels {

inline constexpr int max_step_sources = 1024;

// A step's operands are listed in shared memory, of which every GPU gives a block 48 KiB without being asked.
inline constexpr int most_shared_bytes = 48 << 10;
inline constexpr int task_bytes = 16;  // They come before the list.
inline constexpr int max_step_operands = 2047;

inline constexpr int max_step_moves = 32;

}  // namespace lockstep::kernels
