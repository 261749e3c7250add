// The scheduler's tasks that touch memory without a kernel.
#include <algorithm>
#include <cstring>
#include <span>

#include "emulator/accesses.h"
#include "emulator/memory/pools.h"
#include "emulator/scheduler.h"

namespace lockstep::emulator {
namespace {

void fill_row(std::byte* row, std::size_t bytes, const std::vector<std::byte>& pattern) {
  std::memcpy(row, pattern.data(), pattern.size());
  for (std::size_t filled = pattern.size(); filled < bytes; filled *= 2)
    std::memcpy(row + filled, row, std::min(filled, bytes - filled));
}

bool has_awaited_value(const Task& task) {
  std::uint64_t value = 0;
  load_words(task.destination, &value, task.bytes);
  const int unused_bits = static_cast<int>(64 - 8 * task.bytes);
  switch (task.comparison) {
    case Task::Comparison::at_least:
      return static_cast<std::int64_t>((value - task.value) << unused_bits) >= 0;
    case Task::Comparison::equal:
      return value == task.value;
    case Task::Comparison::any_bit:
      return (value & task.value) != 0;
    case Task::Comparison::any_bit_in_neither:
      break;
  }
  return ~(value | task.value) << unused_bits != 0;
}

}  // namespace

Accessor Scheduler::accessor_of(const Job& job, std::string_view operation) {
  const int device = job.task.device;
  return {
      {.agent = job.agent, .device = device, .clock = job.clock, .threads = std::vector<ThreadKnowledge>(1)},
      races.number_of({.device = device, .operation = operation})};
}

void Scheduler::check_transfer(Accessor& who, const std::byte* address, std::size_t bytes, bool writes,
                               bool sets_flag) {
  const auto check = [&](const Allocation& allocation, const std::byte* part, std::size_t size) {
    if (allocation.is_freed) {
      reject(driver::illegal_address, "{} touched {}, which its stream has freed, or has yet to allocate",
             races.party(who.actor, 0, 0, nullptr).who(), allocation.describe(part));
    }
    if (writes) ordering.forget_releases(part, size);
    Touch touch{part, size, writes, emulated::Order::weak, kernels::Scope::system, nullptr};
    touch.may_be_flag = sets_flag;
    races.check_transfer(who, allocation, touch);
    if (sets_flag) ordering.copy_flag(part, who.clock);
    // Whoever watches exposed memory learns from a write to it that the stream's earlier work is done.
    if (!writes || !free_running || !allocation.is_exposed()) return;
    ordering.outside().join(who.clock);
    ordering.outside().learn_chain(who.agent.chain, who.agent.sequence);
  };
  if (!arena.for_each_part(address, bytes, check))
    reject(driver::illegal_address, "a copy or fill ran after its memory was freed");
}

void Scheduler::transfer(Job& job) {
  const Task& task = job.task;
  const bool is_fill = task.kind == Task::Kind::fill;
  Accessor who = accessor_of(job, is_fill ? "a fill" : "a copy");
  const std::byte* const source = task.source != nullptr ? task.source : task.data.data();
  const auto is_on_gpu = [&](const std::byte* address) {
    const Allocation* allocation = arena.find(address);
    return allocation != nullptr && allocation->kind == Allocation::Kind::device;
  };
  for (std::size_t row = 0; row < task.rows * task.slices; ++row) {
    std::byte* const to = task.destination + task.to_strides.offset(row, task.rows);
    const std::byte* const from = source + task.from_strides.offset(row, task.rows);
    if (task.source != nullptr && !task.from_pageable) check_transfer(who, from, task.bytes, false);
    // Clearing a flag that is being polled is no idiom.
    const std::span value = is_fill ? std::span(task.data) : std::span(from, task.bytes);
    const bool sets_flag = findings.accepts_idioms && races.enabled && task.bytes <= 8 &&
                           task.rows * task.slices == 1 &&
                           std::ranges::any_of(value, [](std::byte it) { return it != std::byte{0}; });
    if (!task.to_pageable) check_transfer(who, to, task.bytes, true, sets_flag);
    if (!is_fill && !(is_on_gpu(from) && is_on_gpu(to))) counters.host_copy_bytes += task.bytes;
    is_fill ? fill_row(to, task.bytes, task.data) : static_cast<void>(std::memmove(to, from, task.bytes));
  }
}

// Either counts as a write of all of it, so a use on a stream that is not ordered with it is a race.
void Scheduler::allocate_or_free(Job& job) {
  const PoolMemory& memory = *job.task.memory;
  const bool frees = job.task.kind == Task::Kind::free;
  Accessor who = accessor_of(job, frees ? "a free" : "an allocation");
  Allocation& allocation = arena.edit(memory.begin);
  allocation.is_freed = false;
  check_transfer(who, memory.begin, memory.bytes, true);
  allocation.is_freed = frees;
  if (frees) return;
  std::memset(memory.begin, poison_byte, memory.bytes);
  races.make_unwritten(allocation);
}

// A write releases, and a wait acquires, at system scope.
bool Scheduler::write_or_await_value(Job& job) {
  const Task& task = job.task;
  const bool writes = task.kind == Task::Kind::write_value;
  Touch touch{nullptr, task.bytes, writes, emulated::Order::synchronizing, kernels::Scope::system, nullptr};
  const Allocation* allocation = nullptr;
  const auto locate = [&](const Allocation& found, const std::byte* part, std::size_t /*size*/) {
    allocation = &found;
    touch.address = part;
  };
  if (!arena.for_each_part(task.destination, task.bytes, locate))
    reject(driver::illegal_address, "a stream wrote or waited for a value after its memory was freed");
  if (!writes && !has_awaited_value(task)) return false;
  Accessor who = accessor_of(job, writes ? "a write of a value" : "a wait for a value");
  const bool meets_outside = free_running && allocation->is_exposed();
  if (writes) {
    races.check(who, *allocation, touch);
    ordering.stored(who, touch, false);
    if (meets_outside) ordering.tell_outside(touch);
    store_words(touch.begin(), &task.value, task.bytes);
    wake_pollers(touch.address);
    return true;
  }
  ordering.loaded(who, touch);
  ordering.load_flags(who, touch, false);
  if (meets_outside) ordering.hear_outside(who, touch);
  if (const auto& acquired = who.threads[0].acquired) job.learned.join(*acquired);
  return true;
}

bool Scheduler::end_value_waits() {
  const auto ended = std::ranges::find_if(value_waits_, [&](Job* job) { return write_or_await_value(*job); });
  if (ended == value_waits_.end()) return false;
  Job& job = **ended;
  value_waits_.erase(ended);
  ++progress;
  finish(job);
  return true;
}

}  // namespace lockstep::emulator
