// The kernels' side of the proxy. These are calls, to keep the direct paths small.
#pragma once

#include "lockstep/symmetric/areas.h"
#include "lockstep/symmetric/copy.h"

namespace lockstep::symmetric::detail {

inline constexpr std::uint64_t no_ticket = ~std::uint64_t{0};

LOCKSTEP_INLINE const RankEntry& entry_of(const Self& self) { return self.context().entries[self.rank()]; }

LOCKSTEP_INLINE RmaFifo::Slot& slot_for(const Self& self, std::uint64_t ticket) {
  return entry_of(self).fifo->ring[ticket % RmaFifo::slots];
}

// The stream's later work must not meet the proxy's copies. One that is stuck is waited for only so long.
LOCKSTEP_INLINE void await_halt(const Self& self) {
  const std::uint64_t deadline_ns = kernels::clock_ns() + self.context().timeout_ns;
  for (std::uint32_t spins = 0;
       kernels::load_acquire(&entry_of(self).fifo->has_halted, Scope::system) == 0;) {
    if (kernels::pause(spins++, awaits_proxy) && kernels::clock_ns() >= deadline_ns) return;
  }
}

LOCKSTEP_DEVICE_CALL bool await_count(Self self, const std::uint64_t* count, std::uint64_t wanted) {
  Spin spin(self, awaits_proxy);
  while (kernels::load_acquire(count, Scope::system) < wanted) {
    if (spin.again()) continue;
    await_halt(self);
    return false;
  }
  return true;
}

LOCKSTEP_INLINE bool await_completion(const Self& self, std::uint64_t requests) {
  return await_count(self, &entry_of(self).fifo->completed, requests);
}

// Waits for every request that any thread of the rank has begun.
LOCKSTEP_INLINE bool drain(const Self& self) {
  return self.maps_all() ||
         await_completion(self, kernels::load_relaxed(entry_of(self).tickets, Scope::device));
}

// A ticket's holder waits only for lower tickets, whose holders are running, so a full ring can't deadlock.
LOCKSTEP_DEVICE_CALL std::uint64_t take_ticket(Self self) {
  const std::uint64_t ticket =
      kernels::update_relaxed(entry_of(self).tickets, {kernels::Atomic::add, 1}, Scope::device);
  if (ticket < RmaFifo::slots) return ticket;
  const std::uint64_t previous = ticket - RmaFifo::slots + 1;
  const bool free =
      await_completion(self, previous) && await_count(self, &slot_for(self, ticket).op.vacated, previous);
  return free ? ticket : no_ticket;
}

LOCKSTEP_INLINE void post(RmaFifo::Slot& slot, std::uint64_t ticket, const RmaOp& op, bool awaits_answer) {
  slot.op.header = op;
  kernels::fence(Scope::system);
  kernels::store_relaxed(&slot.posted, ticket + 1, Scope::system);
  if (!awaits_answer) kernels::store_relaxed(&slot.op.vacated, ticket + 1, Scope::system);
}

// The proxy itself reads or writes this rank's heap, at any time until the next `drain`.
LOCKSTEP_DEVICE_CALL void refer_to_proxy(Self self, RmaOp::Kind kind, Place remote, std::uint64_t local,
                                         std::uint64_t bytes) {
  for (std::uint64_t at = 0; at < bytes; at += RmaOp::referred_bytes) {
    const std::uint64_t ticket = take_ticket(self);
    if (ticket == no_ticket) return;
    const RmaOp op{kind, remote.peer, remote.offset + at, least(bytes - at, RmaOp::referred_bytes),
                   local + at};
    post(slot_for(self, ticket), ticket, op, false);
  }
}

template <class By>
LOCKSTEP_DEVICE_CALL void put_by_proxy(Self self, Place to, const std::byte* from, std::uint64_t bytes) {
  for (std::uint64_t at = 0; at < bytes; at += RmaOp::payload_bytes) {
    const std::uint64_t ticket = By::share(By::index() == 0 ? take_ticket(self) : 0);
    if (ticket == no_ticket) return;
    RmaFifo::Slot& slot = slot_for(self, ticket);
    const RmaOp op{RmaOp::Kind::put, to.peer, to.offset + at, least(bytes - at, RmaOp::payload_bytes)};
    copy_bytes<By>(slot.op.payload, from + at, op.bytes);
    By::sync();
    if (By::index() == 0) post(slot, ticket, op, false);
  }
}

// Returns the ticket once its answer is in the slot, which the caller must then vacate.
LOCKSTEP_INLINE std::uint64_t ask(const Self& self, const RmaOp& op) {
  const std::uint64_t ticket = take_ticket(self);
  if (ticket == no_ticket) return no_ticket;
  post(slot_for(self, ticket), ticket, op, true);
  return await_completion(self, ticket + 1) ? ticket : no_ticket;
}

template <class By>
LOCKSTEP_DEVICE_CALL void get_by_proxy(Self self, std::byte* to, Place from, std::uint64_t bytes) {
  for (std::uint64_t at = 0; at < bytes; at += RmaOp::payload_bytes) {
    const RmaOp op{RmaOp::Kind::get, from.peer, from.offset + at, least(bytes - at, RmaOp::payload_bytes)};
    const std::uint64_t ticket = By::share(By::index() == 0 ? ask(self, op) : 0);
    if (ticket == no_ticket) return;
    RmaFifo::Slot& slot = slot_for(self, ticket);
    copy_bytes<By>(to + at, slot.op.payload, op.bytes);
    By::sync();
    if (By::index() == 0) kernels::store_release(&slot.op.vacated, ticket + 1, Scope::system);
  }
}

// An update of a mapped word is waited for too, or a later direct store could overtake it.
LOCKSTEP_DEVICE_CALL std::uint64_t update_by_proxy(Self self, Place word, std::uint32_t bytes,
                                                   kernels::Update change, bool fetches) {
  const RmaOp op{RmaOp::Kind::update, word.peer, word.offset, bytes, RmaOp::in_payload, change, fetches};
  const bool waits = fetches || word.direct != nullptr;
  const std::uint64_t ticket = waits ? ask(self, op) : take_ticket(self);
  if (ticket == no_ticket) return 0;
  RmaFifo::Slot& slot = slot_for(self, ticket);
  if (!waits) {
    post(slot, ticket, op, false);
    return 0;
  }
  const auto old = kernels::load_any<std::uint64_t>(slot.op.payload);
  kernels::store_release(&slot.op.vacated, ticket + 1, Scope::system);
  return old;
}

}  // namespace lockstep::symmetric::detail
