// Sends and receives among the host backend's processes, in the pieces of kernels/channels.h. Within a
// machine they pass through its slots, and over a network each is a message.
#pragma once

#include "engine/engine.h"
#include "engine/host/host_connections.h"
#include "engine/host/host_semaphores.h"
#include "engine/p2p_work.h"

namespace lockstep {

class HostP2pBatch final : public P2pBatch {
 public:
  HostP2pBatch(CommContext& comm, std::span<Operation* const> messages, const Windows& windows,
               HostSemaphores& semaphores, HostConnections* connections);
  ~HostP2pBatch() override;
  HostP2pBatch(const HostP2pBatch&) = delete;
  HostP2pBatch& operator=(const HostP2pBatch&) = delete;

  bool is_done() const override { return open_.empty(); }
  bool advance() override;
  void note_waits() const override;
  void finish() override { comm_.group->proxy.hand_over(); }

 private:
  struct Open {
    std::size_t work;
    kernels::Cursor cursor;
    net::Loan piece;  // Of the caller's buffer, which the network may be using.
  };

  kernels::ChannelEnd end_of(const Open& open) const {
    return {arguments_, table_.work[open.work], 0, ring_};
  }
  bool has_ended(const Open& open) const;
  bool move_piece(Open& open);
  bool pass_through_slot(const kernels::ChannelEnd& end, const kernels::P2pMessage& message,
                         std::span<std::byte> piece);
  bool pass_over_network(Open& open, const kernels::P2pMessage& message, std::span<std::byte> piece);
  bool is_expected(const kernels::P2pWork& work, const kernels::Label& sent,
                   const kernels::P2pMessage& message) const;

  CommContext& comm_;
  P2pTable table_;
  kernels::Arguments arguments_;
  kernels::SlotRing ring_;
  bool is_synchronous_;
  HostSemaphores& semaphores_;
  HostConnections* connections_;
  std::vector<Open> open_;
};

}  // namespace lockstep
