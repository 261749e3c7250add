// What the host compiler's build of a kernel calls. A failed check stops the machine; the thread never runs
// again.
#include <algorithm>
#include <cstring>

#include "emulator/accesses.h"
#include "emulator/fibers/fiber_block.h"
#include "kernels/host_update.h"
#include "lockstep/kernels/emulated.h"

std::uintptr_t lockstep::emulated::memory_begin = 0;
std::uintptr_t lockstep::emulated::memory_size = 0;

namespace lockstep::emulated {
namespace {

using namespace emulator;

constexpr std::size_t most_polls = 16;
constexpr std::uint32_t polls_that_make_a_spin = 64;

// Leaves the handler before it leaves the fiber, since the run-time library keeps exceptions by host thread.
template <class Check>
void checked(FiberThread& thread, Check check) {
  try {
    return check();
  } catch (const Failure& why) {
    thread.block->scheduler.fail(why);
  }
  thread.fiber.suspend();
}

void check(FiberThread& thread, const Touch& touch, std::size_t alignment) {
  checked(thread, [&] { check_access(*thread.block, touch, alignment); });
}

void maybe_give_way(FiberThread& thread) {
  if (thread.accesses_left-- != 0) return;
  thread.block->scheduler.make_runnable(thread);
  thread.fiber.suspend();
}

void note_poll(FiberThread& thread, const Touch& touch, const void* value) {
  if (thread.polls.empty()) thread.polling_since = thread.block->scheduler.progress;
  auto poll = std::find_if(thread.polls.begin(), thread.polls.end(),
                           [&](const Thread::Poll& it) { return it.address == touch.address; });
  const bool repeated = poll != thread.polls.end() && std::memcmp(poll->value.data(), value, touch.size) == 0;
  thread.repeated_polls = repeated ? thread.repeated_polls + 1 : 0;
  if (poll != thread.polls.end()) {
    thread.polls.erase(poll);
  } else if (thread.polls.size() == most_polls) {
    thread.polls.erase(thread.polls.begin());
    thread.forgot_polls = true;
  }
  thread.polls.push_back({touch.address, static_cast<std::uint8_t>(touch.size)});
  std::memcpy(thread.polls.back().value.data(), value, touch.size);
}

void park(FiberThread& thread, int awaited_rank, const void* site) {
  thread.awaited_rank = awaited_rank;
  thread.site = site;
  thread.block->scheduler.park(thread);
  thread.fiber.suspend();
  thread.polls.clear();
  thread.forgot_polls = false;
  thread.repeated_polls = 0;
}

void copy_small(void* to, const void* from, std::size_t size) {
  size == 16 ? std::memcpy(to, from, 16) : size == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, size);
}

FiberBlock& running_block() { return *static_cast<FiberBlock*>(running_thread->block); }

}  // namespace

const Position& position() { return running_thread->position; }

void load(void* value, const void* address, Access access) {
  FiberThread& thread = *running_thread;
  const Touch touch{address,     access.size, false, access.order, access.scope, __builtin_return_address(0),
                    thread.index};
  // A spin loop that never calls pause() must not keep the machine busy for ever.
  if (access.order != Order::weak && thread.repeated_polls >= polls_that_make_a_spin)
    park(thread, -1, touch.site);
  maybe_give_way(thread);
  check(thread, touch, access.size);
  if (access.order == Order::weak) {
    copy_small(value, address, access.size);
    return thread.block->scheduler.count_weak(touch);
  }
  load_strongly(*thread.block, touch, value);
  note_poll(thread, touch, value);
}

void store(void* address, const void* value, Access access) {
  FiberThread& thread = *running_thread;
  Scheduler& scheduler = thread.block->scheduler;
  const Touch touch{address,     access.size, true, access.order, access.scope, __builtin_return_address(0),
                    thread.index};
  maybe_give_way(thread);
  check(thread, touch, access.size);
  thread.repeated_polls = 0;
  if (access.order == Order::weak) {
    copy_small(address, value, access.size);
    return scheduler.count_weak(touch);
  }
  if (begin_strong_store(*thread.block, touch, value)) {
    scheduler.linger(thread);
    thread.fiber.suspend();
  }
  end_strong_store(*thread.block, touch, value);
}

std::uint64_t update(void* address, const kernels::Update& change, Access access) {
  FiberThread& thread = *running_thread;
  Touch touch{address,     access.size, false, access.order, access.scope, __builtin_return_address(0),
              thread.index};
  const bool compares = change.op == kernels::Atomic::compare_exchange;
  if (compares && thread.repeated_polls >= polls_that_make_a_spin) park(thread, -1, touch.site);
  maybe_give_way(thread);
  check(thread, touch, access.size);
  const std::uint64_t old = kernels::update_on_host(address, access.size, change);
  note_atomic_load(*thread.block, touch);
  // A comparison that fails is only a load, and may be one turn of a spin.
  if (compares && ((old ^ change.expected) << (64 - 8 * access.size)) != 0) {
    note_poll(thread, touch, &old);
    return old;
  }
  touch.writes = true;
  checked(thread, [&] { note_atomic_store(*thread.block, touch); });
  ++thread.block->scheduler.progress;
  thread.repeated_polls = 0;
  return old;
}

void copy_private(void* to, const void* from, std::size_t size) { std::memcpy(to, from, size); }

void* multicast_copy(const void* address, std::size_t nth, bool writes) {
  FiberThread& thread = *running_thread;
  const Touch touch{address,     16, writes, Order::weak, kernels::Scope::system, __builtin_return_address(0),
                    thread.index};
  void* copy = nullptr;
  checked(thread, [&] {
    const Arena& arena = thread.block->scheduler.arena;
    const Allocation* range = arena.find(address);
    if (range == nullptr || range->mapped == nullptr || !range->mapped->is_multicast())
      reject_access(*thread.block, touch, "not a multicast range", fmt::format("{}", address));
    if (nth < range->mapped->copies()) copy = translate(*thread.block, *range, touch, nth).address;
  });
  return copy;
}

void plain_access(const void* address, std::size_t size, bool writes, const void* site) {
  if (running_thread == nullptr) return;
  FiberThread& thread = *running_thread;
  check(thread, {address, size, writes, Order::weak, kernels::Scope::system, site, thread.index}, 1);
  maybe_give_way(thread);
}

void fence(kernels::Scope scope) { emulator::fence(running_block(), running_thread->index, scope); }

std::uint64_t barrier(std::uint64_t vote) { return running_block().barrier(*running_thread, vote); }

std::uint64_t warp_barrier(std::uint64_t vote) {
  return running_block().warp_barrier(*running_thread, vote, __builtin_return_address(0));
}

void pause(int awaited_rank) { park(*running_thread, awaited_rank, __builtin_return_address(0)); }

void name_rank(int rank) { running_block().name_rank(rank); }

void sleep_ns(std::uint32_t duration) {
  running_block().scheduler.sleep(*running_thread, duration);
  running_thread->fiber.suspend();
}

std::uint64_t clock_ns() {
  running_thread->reads_clock = true;
  maybe_give_way(*running_thread);
  return running_block().scheduler.now_ns;
}

}  // namespace lockstep::emulated
