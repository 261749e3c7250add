// Kernels' accesses to device, pinned and shared memory, for both engines. A bad access throws a Failure.
#pragma once

#include "emulator/scheduler.h"

namespace lockstep::emulator {

// Bounds, alignment, reach and races. It comes before each access.
void check_access(Block& block, const Touch& touch, std::size_t alignment);

// Where an access to virtual memory lands: in one copy of it, if it is a multicast range.
struct Landing {
  std::byte* address;
  std::size_t copies;
  bool is_multicast;
};
Landing translate(const Block& block, const Allocation& mapping, const Touch& touch, std::size_t copy);

// The rest are for one thread.
[[noreturn]] void reject_access(const Block& block, const Touch& touch, const char* fault,
                                const std::string& place);

void load_strongly(Block& block, const Touch& touch, void* value);
// The load alone, with no checks. The host, or another process, may be writing the memory.
void load_words(const std::byte* address, void* value, std::size_t size);
void store_words(const std::byte* address, const void* value, std::size_t size);

// True if only half of a vector has been written, and others should get the chance to see that.
bool begin_strong_store(Block& block, const Touch& touch, const void* value, bool may_tear = true);
void end_strong_store(Block& block, const Touch& touch, const void* value);

// The two sides of an atomic, which the caller has done with the host's own.
void note_atomic_load(Block& block, const Touch& touch);
void note_atomic_store(Block& block, Touch touch);

void note_plain_release(Block& block, const Touch& touch);  // By an idiom, it releases as a relaxed store.

void fence(Block& block, std::uint32_t thread, kernels::Scope scope);

}  // namespace lockstep::emulator
