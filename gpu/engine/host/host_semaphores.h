// Semaphores between the host backend's processes on one machine. They have the layout of the kernels'
// (semaphore.h): a flag has one writer, whose release publishes its data, and the counts are their own rank's
// alone.
#pragma once

#include <atomic>
#include <span>

#include "lockstep/kernels/arguments.h"

namespace lockstep {

class HostSemaphores {
 public:
  HostSemaphores(std::span<const kernels::RankMemory> memory, std::uint32_t per_pair)
      : memory_(memory), per_pair_(per_pair) {}

  std::uint32_t signals_sent(int rank, int peer, std::uint32_t index) const {
    return memory_[rank].counts[at(peer, index)];
  }

  bool has_reached(int rank, int peer, std::uint32_t index, std::uint32_t wanted) const {
    const std::uint32_t flag =
        std::atomic_ref(memory_[rank].near.flags[at(peer, index)]).load(std::memory_order_acquire);
    return static_cast<std::int32_t>(flag - wanted) >= 0;
  }

  void signal(int rank, int peer, std::uint32_t index) {
    const std::uint32_t value = ++memory_[rank].counts[at(peer, index)];
    std::atomic_ref(memory_[peer].near.flags[at(rank, index)]).store(value, std::memory_order_release);
  }

  bool take(int rank, int peer, std::uint32_t index) {  // False if the signal has yet to come.
    std::uint32_t& taken = memory_[rank].counts[at(memory_.size() + peer, index)];
    if (!has_reached(rank, peer, index, taken + 1)) return false;
    ++taken;
    return true;
  }

 private:
  std::size_t at(std::size_t row, std::uint32_t index) const { return row * per_pair_ + index; }

  std::span<const kernels::RankMemory> memory_;
  std::uint32_t per_pair_;
};

}  // namespace lockstep
