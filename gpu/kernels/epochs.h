// What lets a call with packets start with no handshake.
//
// Each rank counts epochs, and every such call uses up the same odd number of them on all ranks. They are its
// flags, and the parity of the first picks a half of the inboxes. A rank that starts a call has left the one
// before, so it permits all others to write the next one into that half. By the time they do, the permit has
// usually come.
#pragma once

#include "kernels/program.h"
#include "lockstep/kernels/semaphore.h"

namespace lockstep::kernels {

// For one thread of each of the rank's blocks. The last moves the epoch on. Gives RankMemory::epoch as it
// was.
LOCKSTEP_DEVICE std::uint64_t arrive_at_epoch(const Arguments& arguments, int rank, std::uint32_t blocks) {
  std::uint64_t* const word = arguments.memory[rank].epoch;
  const std::uint64_t old = update_relaxed(word, {Atomic::add, 1}, Scope::device);
  if (static_cast<std::uint32_t>(old) == blocks - 1)
    store_relaxed(word, ((old >> 32) + arguments.tiling.laps) << 32, Scope::device);
  return old;
}

LOCKSTEP_DEVICE std::uint32_t* permit_of(const Arguments& arguments, int holder, int giver,
                                         std::uint32_t epoch) {
  return arguments.memory[holder].permits + epoch % 2 * permit_row(arguments.ranks) + giver;
}

// A permit comes from a later kernel than the loads that it speaks of, so it needs no release.
LOCKSTEP_DEVICE void give_permit(const Arguments& arguments, int rank, int peer, std::uint32_t epoch) {
  const std::uint32_t next = epoch + arguments.tiling.laps;
  store_relaxed(permit_of(arguments, peer, rank, next), next, Scope::system);
}

LOCKSTEP_DEVICE bool has_permit(const Arguments& arguments, int rank, int peer, std::uint32_t epoch) {
  return has_reached(load_relaxed(permit_of(arguments, rank, peer, epoch), Scope::system), epoch);
}

// A packet that lay untouched for 2^32 epochs would look fresh. So each epoch stands for one packet of the
// inbox, which gets a recent stale flag if its own is very old. A peer's store may come between, and then
// wins. They are done in runs, so that most calls have none.
LOCKSTEP_DEVICE_CALL void renew_old_packets(const Arguments& arguments, int rank, std::uint32_t epoch,
                                            std::uint32_t thread, std::uint32_t threads) {
  constexpr std::uint32_t run = 256;
  auto* const inbox = reinterpret_cast<std::uint64_t*>(arguments.memory[rank].inbox);
  const std::uint64_t packets = 2 * inbox_half_bytes(arguments) / sizeof *inbox;
  const std::uint32_t count = (epoch % run + arguments.tiling.laps) / run * run;
  for (std::uint32_t i = thread; i < count && i < packets; i += threads) {
    std::uint64_t* const packet = inbox + (epoch / run * run + i) % packets;
    const std::uint64_t old = load_relaxed(packet, Scope::system);
    const std::uint32_t age = epoch - static_cast<std::uint32_t>(old >> 32);
    if (age >> 30 == 1 || age >> 30 == 2)
      update_relaxed(packet, {Atomic::compare_exchange, std::uint64_t{epoch} << 32, old}, Scope::system);
  }
}

}  // namespace lockstep::kernels
