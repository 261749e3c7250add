// Fits a program to a call's size, the scratch buffer and the blocks available.
#pragma once

#include <cstdint>

#include "executor/lower.h"
#include "lockstep/kernels/arguments.h"

namespace lockstep {

struct TilingRequest {
  std::uint64_t count;  // Elements in the largest block.
  std::uint32_t element_bytes;
  bool even_pieces;  // The pieces divide the count, and must not be rounded to packs.
  std::uint64_t scratch_bytes;
  std::uint32_t most_slices;
  std::uint64_t sweep_bytes;     // What a block's threads move in one pass.
  std::uint64_t slot_bytes = 0;  // Of the inbox, or of the switch's memory: see Program::slot_units.
};

struct SlicedTiling {
  kernels::Tiling tiling;
  std::uint32_t slices;
};

std::uint64_t least_scratch_bytes(const Program& program);
std::uint64_t least_slot_bytes(const Program& program);

// What a call takes of each GPU unless it is told otherwise, for `bytes` in its longer buffer. Few blocks
// fill the links of a node, and leave the rest to the program's own kernels.
int usual_blocks_across_gpus(std::uint64_t bytes, bool is_one_node);

SlicedTiling choose_tiling(const Program& program, const TilingRequest& request);

inline std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return (value + divisor - 1) / divisor;
}
inline std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return divide_up(value, unit) * unit;
}

}  // namespace lockstep
