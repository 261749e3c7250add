// A communicator's scratch, flags and channels: allocated once, so that no call allocates; mapped by the
// processes that can; and written by the proxy for the rest.
#pragma once

#include <map>
#include <vector>

#include "engine/network_memory.h"
#include "kernels/channels.h"
#include "kernels/proxy_op.h"

namespace lockstep {

// For each pair of ranks: two for each slice, and a cache line in all.
inline constexpr std::uint32_t channel_semaphores = 16;

// A GPU's tagged messages to and from other processes pass through so many slots in its windows' spare bytes.
inline constexpr std::size_t tagged_slots = 24;

struct ScratchSizes {
  std::size_t plan_bytes;
  std::size_t packet_bytes;  // Apart from the plans', so that no payload is ever taken for a flag.
  std::uint32_t semaphores;  // For each pair of ranks.
  LOCKSTEP_FIELDS(plan_bytes, packet_bytes, semaphores)
};

struct ChannelSizes {
  std::uint32_t slices;
  kernels::SlotRing ring;
};

class Windows {
 public:
  // All processes make theirs together, with the same sizes. Each window gets `spare_bytes` more.
  Windows(CommContext& comm, const ScratchSizes& sizes, std::size_t spare_bytes = 0);
  void withdraw();  // From the network.

  // Every rank's memory as one of this process's devices sees it. That across a network has the addresses of
  // NetworkMemory::Place.
  struct View {
    std::vector<kernels::RankMemory> collectives;
    std::vector<kernels::RankMemory> channels;
    std::vector<std::byte*> spare, far_spare;
  };
  const View& view(const Device& device) const { return views_.at(device.index()); }
  const ChannelSizes& channel_sizes() const { return channels_; }
  bool has_synchronous_sends() const { return comm_.settings.sends == SendMode::synchronous; }

  std::size_t spare_bytes() const { return offsets_.end - offsets_.spare; }
  bool is_direct() const { return comm_.routes.is_direct(); }

  // At least one of the ranks must be this process's, or the answer is only right as to `forwarded`.
  kernels::Path path(int from, int to) const;

 private:
  // Byte offsets. A rank's near and far windows have the same.
  struct Offsets {
    std::size_t flags, channel_flags, counts, channel_counts, permits, tickets, fifo, channel_inbox, inbox,
        scratch, slots, spare, end;
  };
  struct Own {
    SharedMemory near, far;
    std::optional<NetworkMemory> near_in_network, far_in_network;
  };
  // How other processes reach a rank's windows.
  struct Handle {
    std::string near_ticket, far_ticket;
    MemoryKey near_key = 0, far_key = 0;
    LOCKSTEP_FIELDS(near_ticket, far_ticket, near_key, far_key)
  };

  Handle allocate(int rank);
  void set_counters(const Device& device, std::byte* words, std::size_t bytes, StreamHandle stream) const;
  void add_view(const Device& device);

  CommContext& comm_;
  bool has_proxy_ = comm_.routes.uses_network && !comm_.on_host();
  ScratchSizes sizes_;
  ChannelSizes channels_;
  Offsets offsets_;
  std::map<int, Own> own_;
  std::vector<Handle> handles_;  // By rank.
  std::vector<SharedMemory> mapped_;
  std::map<int, View> views_;
};

}  // namespace lockstep
