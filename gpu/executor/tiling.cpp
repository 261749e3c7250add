#include "executor/tiling.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::uint64_t pack_bytes = 16;
constexpr std::uint64_t line_bytes = 128;

// Enough passes to hide a step's synchronisation, and few enough that a chain of ranks works as a pipeline.
constexpr std::uint64_t sweeps_in_a_tile = 16;
constexpr std::uint64_t largest_tile_bytes = std::uint64_t{1} << 30;

constexpr std::uint64_t packet_bytes_of_a_slice = 64 << 10;  // Of data that its rank sends, or receives.

// Packets take twice the room, in one half of the inbox.
std::uint64_t room_for_slots(const Program& program) {
  return program.slot_units * (program.laps > 0 ? 4 : 1);
}

std::uint64_t chunk_bytes(const Program& program, const TilingRequest& request) {
  const std::uint64_t bytes = divide_up(request.count, program.pieces) * request.element_bytes;
  return program.pieces == 1 || request.even_pieces ? bytes : round_up(bytes, pack_bytes);
}

}  // namespace

std::uint64_t least_scratch_bytes(const Program& program) { return program.scratch_units * pack_bytes; }

std::uint64_t least_slot_bytes(const Program& program) { return room_for_slots(program) * pack_bytes; }

int usual_blocks_across_gpus(std::uint64_t bytes, bool is_one_node) {
  return is_one_node && bytes <= 64 << 20 ? 16 : 32;
}

SlicedTiling choose_tiling(const Program& program, const TilingRequest& request) {
  const std::uint64_t chunk = chunk_bytes(program, request);
  const auto room_in = [](std::uint64_t bytes, std::uint64_t units) {
    return units == 0 ? UINT64_MAX : bytes / units;
  };
  const std::uint64_t room = std::min(room_in(request.scratch_bytes, program.scratch_units),
                                      room_in(request.slot_bytes, room_for_slots(program)));
  const std::uint64_t useful =
      program.laps > 0
          ? std::min(divide_up(chunk * program.packet_units, packet_bytes_of_a_slice), room / line_bytes)
          : std::min(chunk, room) / request.sweep_bytes;
  const std::uint64_t slices = std::clamp<std::uint64_t>(useful, 1, request.most_slices);
  const std::uint64_t limit = std::min(
      room / slices, program.semaphores > 0 ? sweeps_in_a_tile * request.sweep_bytes : largest_tile_bytes);
  const std::uint64_t unit = limit >= 8 * line_bytes ? line_bytes : pack_bytes;
  // Equal tiles, so that no slice is left with a last round of its own.
  const std::uint64_t rounds = std::max<std::uint64_t>(divide_up(chunk, limit / unit * unit * slices), 1);
  const std::uint64_t tile = std::max(round_up(divide_up(chunk, rounds * slices), unit), unit);
  const std::uint64_t tiles = std::max<std::uint64_t>(divide_up(chunk, tile), 1);
  return {{chunk / request.element_bytes, tile / request.element_bytes, tiles, program.scratch_units * tile,
           program.slot_units * tile, static_cast<std::uint32_t>(rounds * program.laps | 1)},
          static_cast<std::uint32_t>(std::min(slices, tiles))};
}

}  // namespace lockstep
