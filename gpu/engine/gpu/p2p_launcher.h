// Launches one GPU's sends and receives that start without their partners (kernels/exchange.cu).
#pragma once

#include <map>
#include <span>

#include "device/stream_order.h"
#include "engine/gpu/fifo_server.h"
#include "engine/operation.h"
#include "engine/windows.h"

namespace lockstep {

class P2pLauncher {
 public:
  struct Launch {
    int rank;
    LaunchStreams on;
  };

  // Each rank's kernels take one of so many `shares` of the GPU. `fifo_server` is null if there is no
  // network.
  P2pLauncher(const Device& device, std::span<const int> ranks, const Windows& windows,
              FifoServer* fifo_server, int shares, int max_blocks);

  // The kernel follows the earlier work of all the streams. With `beside` it runs on none of them, so that
  // their later work need not wait for it until `rejoin`.
  Launch launch(std::span<Operation* const> messages, LaunchStreams on, kernels::Arguments arguments,
                bool beside);
  void rejoin(const Launch& launched);
  void drain() const noexcept {
    for (const auto& [rank, own] : ranks_) own.order.drain();
  }

 private:
  // Ranks that share the GPU may have a thread each and wait for each other, so each takes its own turns.
  struct PerRank {
    StreamOrder order;
    std::vector<Memory> tables;        // Outgrown ones stay, since streams and graphs may still use them.
    std::vector<Stream> side_streams;  // Each open capture holds one.
  };

  std::byte* table_room(PerRank& rank, std::size_t bytes) const;
  StreamHandle side_stream(PerRank& rank, std::uint64_t capture) const;

  Device device_;
  const Windows& windows_;
  FifoServer* fifo_server_;
  Memory memory_table_;
  std::map<int, PerRank> ranks_;
  int plain_blocks_;  // See Fit::plain_slices.
  int most_blocks_;
};

}  // namespace lockstep
