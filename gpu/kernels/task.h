// What a block of the plan executor does between two barriers. It lies in shared memory.
#pragma once

#include "kernels/move.h"

namespace lockstep::kernels {

LOCKSTEP_DEVICE std::byte* shared_at(std::uint32_t offset) {
  return static_cast<std::byte*>(shared_memory()) + offset;
}

// Its operands follow it. The counts are those of ProgramStep.
struct alignas(task_bytes) Task {
  enum Kind : std::uint8_t {
    idle,
    copy,
    reduce,
    // The same two, where all operands are narrow and aligned. With packets, each is also a tile of whole
    // packs.
    plain_copy,
    plain_sum,  // It only adds.
    end,
    drain,  // The end, once the proxy has all.
  };

  LOCKSTEP_DEVICE Endpoint* endpoints() { return reinterpret_cast<Endpoint*>(this + 1); }
  LOCKSTEP_DEVICE const Endpoint* endpoints() const { return reinterpret_cast<const Endpoint*>(this + 1); }

  std::int32_t rank;
  std::uint16_t sources, destinations, measure, moves, packets;
  Kind kind;
  bool finishes;
};
static_assert(sizeof(Task) == task_bytes);

LOCKSTEP_DEVICE const Task& task_at(std::uint32_t place) {
  return *reinterpret_cast<const Task*>(shared_at(place));
}

LOCKSTEP_DEVICE Move move_of(const Task& task, std::uint32_t number, std::uint32_t element_bytes) {
  const Endpoint* sources = task.endpoints() + number * (task.sources + task.destinations);
  return {sources, task.sources, task.destinations,
          std::uint64_t{sources[task.measure].length} * element_bytes, task.finishes};
}

// Calls `take(move, share)` for this thread's moves. Each gets a team, whose packs make whole cache lines.
template <class Take>
LOCKSTEP_DEVICE void side_by_side(std::uint32_t moves, std::uint32_t worker, std::uint32_t workers,
                                  const Take& take) {
  constexpr std::uint32_t line_packs = 8;
  const std::uint32_t even = workers / moves;
  const std::uint32_t team = even >= line_packs ? even / line_packs * line_packs : even > 0 ? even : 1;
  const std::uint32_t teams = workers / team;
  LOCKSTEP_ROLLED
  for (std::uint32_t move = worker < teams * team ? worker / team : moves; move < moves; move += teams)
    take(move, Share{worker % team, team});
}

}  // namespace lockstep::kernels
