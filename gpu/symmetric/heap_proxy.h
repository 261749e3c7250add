// The host's side of the kernels' FIFOs, for the ranks that are not mapped and for atomics that the GPUs
// can't do.
#pragma once

#include <map>

#include "progress/proxy_fifo_reader.h"
#include "symmetric/heap_access.h"
#include "symmetric/heap_memory.h"

namespace lockstep::symmetric {

// For one thread at a time, but for `is_idle`.
class RmaProxy {
 public:
  RmaProxy(CommState& comm, const HeapMemory& memory, std::uint32_t heap);

  Activity poll();  // Starts the requests that kernels have posted, and goes on with those under way.
  void receive(int process, const MessageHeader& header, const Payload& payload);
  net::Loan landing(const MessageHeader& header, std::size_t bytes);

  // Whether all that a local rank has posted is complete.
  bool is_idle(int rank) const { return ranks_.at(rank).fifo.is_idle(); }

 private:
  struct Served {
    ProxyFifoReader<RmaFifo> fifo;
    std::unique_ptr<HeapAccess> access;
    std::map<std::uint64_t, RmaOp> open;  // By ticket, where NICs write the heap.
  };

  Activity halt();
  std::byte* address(int rank, std::uint64_t offset, std::uint64_t bytes) const;
  bool may_go_direct(const Served& origin, const RmaOp& op) const;
  void start(int rank, std::uint64_t ticket, RmaRequest& request);
  void send(int process, const MessageHeader& header, const Payload& payload);
  void send_after_put(int from, int to, const MessageHeader& header, std::uint64_t from_offset,
                      std::uint64_t to_offset);
  void serve(int process, const MessageHeader& header, const Payload& payload);
  void complete(int rank, std::uint64_t ticket, const Payload& answer);

  CommState& comm_;
  const HeapMemory& memory_;
  std::uint32_t heap_;
  std::map<int, Served> ranks_;
};

// The proxies of one communicator's heaps in a process, and the service that carries their messages. The data
// plane's lock guards it.
class HeapDirectory {
 public:
  explicit HeapDirectory(CommState& comm) : group_(*comm.group) {}

  void add(std::uint32_t heap, RmaProxy& proxy);
  void remove(std::uint32_t heap);  // Its proxy does not run afterwards.

 private:
  ProcessGroup& group_;
  std::map<std::uint32_t, RmaProxy*> proxies_;
};

}  // namespace lockstep::symmetric
