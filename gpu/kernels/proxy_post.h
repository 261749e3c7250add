// The kernels' side of the FIFO to the proxy. Each function returns false if the communicator was aborted.
#pragma once

#include "kernels/proxy_op.h"
#include "lockstep/kernels/semaphore.h"

namespace lockstep::kernels {

LOCKSTEP_DEVICE bool await_proxy(const Arguments& arguments, int rank, int peer, std::uint32_t completed) {
  Spin spin(arguments, rank, peer);
  while (!has_reached(load_acquire(&arguments.memory[rank].fifo->completed, Scope::system), completed)) {
    if (!spin.again()) return false;
  }
  return true;
}

// Releases this thread's earlier work, and the block's up to its last barrier.
LOCKSTEP_DEVICE bool post(const Arguments& arguments, int rank, const ProxyOp& op) {
  const RankMemory& memory = arguments.memory[rank];
  const std::uint32_t ticket = fetch_add_acq_rel(memory.tickets, 1, Scope::device);
  if (!await_proxy(arguments, rank, op.peer, ticket + 1 - CollectiveFifo::slots)) return false;
  CollectiveFifo::Slot& slot = memory.fifo->ring[ticket % CollectiveFifo::slots];
  store(&slot.op.source, op.source);
  store(&slot.op.offset, op.offset);
  store(&slot.op.size, op.size);
  store(&slot.op.peer, op.peer);
  store_release(&slot.posted, ticket + 1, Scope::system);
  return true;
}

LOCKSTEP_DEVICE bool post_signal(const Arguments& arguments, const Semaphore& end) {
  return post(arguments, end.rank,
              flag_op(end.peer, flag_of(arguments, end.peer, end.rank, end),
                      count_one(signal_count(arguments, end))));
}

// Marks an end, and waits until the proxy has all that the block has posted, so that later calls can reuse
// the bytes, and a process that ends after its stream leaves nothing unsent.
LOCKSTEP_DEVICE void drain_proxy_fifo(const Arguments& arguments, int rank) {
  barrier();
  if (thread_index() == 0 && post(arguments, rank, {nullptr, 0, 0, rank}))
    await_proxy(arguments, rank, rank, load_relaxed(arguments.memory[rank].tickets, Scope::device));
}

}  // namespace lockstep::kernels
