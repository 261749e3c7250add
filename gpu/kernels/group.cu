// Runs the collectives of a group, of any types and built-in algorithms, in one launch. A barrier of all
// blocks stands where each launch would have ended, so other GPUs can't tell the difference.
#include "kernels/group_member.h"
#include "lockstep/kernels/intrinsics.h"

namespace lockstep::kernels {

// A block that holds this up is waiting for another rank, and comes once it has given up.
LOCKSTEP_DEVICE void arrive_and_wait(GridBarrier* grid) {
  const std::uint32_t round = load_relaxed(&grid->round, Scope::device);
  if (fetch_add_acq_rel(&grid->arrivals, 1, Scope::device) == block_count() - 1) {
    store_relaxed(&grid->arrivals, 0, Scope::device);
    store_release(&grid->round, round + 1, Scope::device);
  }
  for (std::uint32_t spins = 0; load_acquire(&grid->round, Scope::device) == round; ++spins) pause(spins);
}

LOCKSTEP_KERNEL(group, GroupParameters, parameters) {
  for (std::uint32_t at = 0; at < parameters.bytes;) {
    const auto& entry = *reinterpret_cast<const GroupEntry*>(parameters.entries + at);
    const auto& arguments = *reinterpret_cast<const Arguments*>(&entry + 1);
    if (at > 0) {
      barrier();
      if (thread_index() == 0) arrive_and_wait(parameters.barrier);
      barrier();
    }
    at += entry.bytes;
    if (block_index() >= entry.blocks) continue;
    entry.family == Family::execute ? execute_in_group(entry, arguments)
                                    : two_shot_in_group(entry, arguments);
  }
}

}  // namespace lockstep::kernels
