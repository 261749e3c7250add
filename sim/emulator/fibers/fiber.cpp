#include "emulator/fibers/fiber.h"

#include <sys/mman.h>
#include <unistd.h>

#include <boost/context/detail/fcontext.hpp>
#include <map>
#include <mutex>
#include <vector>

#include "emulator/checks/failure.h"
#include "emulator/checks/memory.h"
#include "lockstep/driver.h"

// AddressSanitizer's, if any part of the program has it.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack, std::size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** stack, std::size_t* bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, std::size_t bytes);
}
// NOLINTEND(bugprone-reserved-identifier)
#define LOCKSTEP_TELL_ASAN(call) \
  if (__asan_unpoison_memory_region != nullptr) call

namespace lockstep::emulator {
namespace {

// Boost's fiber class unwinds a stack that is given up, by an exception. Kernels have nothing to unwind.
namespace context = boost::context::detail;

// Making a guarded stack takes two system calls, so stacks are kept for good.
struct SpareStacks {
  std::mutex mutex;
  std::map<std::size_t, std::vector<std::byte*>> by_size;
};

SpareStacks& spare_stacks() {
  static auto* const stacks = new SpareStacks();
  return *stacks;
}

}  // namespace

struct Fiber::Entry {
  static void run(context::transfer_t from) {
    auto& fiber = *static_cast<Fiber*>(from.data);
    LOCKSTEP_TELL_ASAN(
        __sanitizer_finish_switch_fiber(nullptr, &fiber.caller_stack_, &fiber.caller_stack_bytes_));
    fiber.caller_ = from.fctx;
    fiber.body_();
  }
};

Fiber::Fiber(std::size_t stack_bytes) : stack_bytes_(stack_bytes) {
  const std::lock_guard lock(spare_stacks().mutex);
  if (std::vector<std::byte*>& spare = spare_stacks().by_size[stack_bytes]; !spare.empty()) {
    stack_ = spare.back();
    spare.pop_back();
    return;
  }
  const std::size_t page = sysconf(_SC_PAGESIZE);
  auto* memory = static_cast<std::byte*>(reserve(page + stack_bytes));
  if (mprotect(memory, page, PROT_NONE) != 0) {
    munmap(memory, page + stack_bytes);
    reject(driver::out_of_memory,
           "too many threads are resident for the host's limit on mappings (vm.max_map_count); use a smaller "
           "shape");
  }
  stack_ = memory + page;
}

Fiber::~Fiber() {
  const std::lock_guard lock(spare_stacks().mutex);
  spare_stacks().by_size[stack_bytes_].push_back(stack_);
}

std::span<const std::byte> Fiber::used_stack() const {
  LOCKSTEP_TELL_ASAN(__asan_unpoison_memory_region(stack_, stack_bytes_));
  return {static_cast<const std::byte*>(context_), stack_ + stack_bytes_};
}

void Fiber::restart(void (*body)()) {
  // Stacks that all began at one offset in a page would compete for the same cache sets.
  const std::size_t stagger = reinterpret_cast<std::uintptr_t>(stack_) / stack_bytes_ % 64 * 64;
  LOCKSTEP_TELL_ASAN(__asan_unpoison_memory_region(stack_, stack_bytes_));
  body_ = body;
  context_ = context::make_fcontext(stack_ + stack_bytes_ - stagger, stack_bytes_ - stagger, Entry::run);
}

void Fiber::resume() {
  void* saved = nullptr;
  LOCKSTEP_TELL_ASAN(__sanitizer_start_switch_fiber(&saved, stack_, stack_bytes_));
  context_ = context::jump_fcontext(context_, this).fctx;
  LOCKSTEP_TELL_ASAN(__sanitizer_finish_switch_fiber(saved, nullptr, nullptr));
}

void Fiber::suspend() {
  void* saved = nullptr;
  LOCKSTEP_TELL_ASAN(__sanitizer_start_switch_fiber(&saved, caller_stack_, caller_stack_bytes_));
  caller_ = context::jump_fcontext(caller_, nullptr).fctx;
  LOCKSTEP_TELL_ASAN(__sanitizer_finish_switch_fiber(saved, &caller_stack_, &caller_stack_bytes_));
}

}  // namespace lockstep::emulator
