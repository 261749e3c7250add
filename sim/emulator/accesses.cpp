#include "emulator/accesses.h"

#include <atomic>
#include <cstring>

namespace lockstep::emulator {
namespace {

[[noreturn]] void reject_access(const Block& block, const Touch& touch, const char* fault) {
  const Allocation* allocation = block.scheduler.arena.find(touch.address);
  reject_access(block, touch, fault,
                allocation != nullptr ? allocation->describe(touch.address)
                                      : block.scheduler.arena.describe_unallocated(touch.address));
}

void require_no_tear(Block& block, const Touch& touch) {
  Scheduler& scheduler = block.scheduler;
  for (const Block::Tear& tear : block.tears) {
    const HalfStore& store = tear.store;
    if (tear.thread - touch.thread >= touch.count ||
        !scheduler.findings.is_new(FindingKind::torn_store, store.site, tear.site))
      continue;
    Party storer = scheduler.races.party(store.actor, store.agent.block, store.thread, store.site);
    storer.action = "store";
    const Party loader = block.party(tear.thread, tear.site, "load");
    scheduler.findings.report(
        {driver::launch_failed,
         fmt::format(
             "reliance on a vector store arriving whole:\n  {}\n  {}\n  the load saw half of the store, and "
             "its thread went on to write without loading again",
             storer.describe(), loader.describe()),
         FindingKind::torn_store,
         {storer, loader}});
  }
}

void require_protection(const Block& block, const Allocation& allocation, const Touch& touch) {
  const auto granted = allocation.protections->find(block.knowledge.device);
  if (granted != allocation.protections->end() &&
      granted->second >= (touch.writes ? Protection::read_write : Protection::read))
    return;
  reject_access(block, touch,
                allocation.mapped != nullptr ? "cuMemSetAccess has not let this GPU do that"
                                             : "cudaMemPoolSetAccess has not let this GPU do that");
}

// Flags in shared memory need no idiom but the first: barriers order the rest.
bool follows_flags(const Block& block, const Touch& touch) {
  return block.knowledge.idioms.of_launch && (block.shared == nullptr || touch.begin() < block.shared ||
                                              touch.begin() >= block.shared + block.job.task.shared_bytes);
}

void note_tear(Block& block, const Touch& touch) {
  std::erase_if(block.tears, [&](const Block::Tear& tear) {
    return tear.thread == touch.thread && tear.address == touch.address;
  });
  for (const HalfStore& half : block.scheduler.half_stores) {
    if (half.address == touch.address) block.tears.push_back({touch.thread, touch.address, touch.site, half});
  }
}

// Strong accesses are the host's own atomics, since other threads and processes may take part.
template <class Action>
void for_each_word(std::size_t size, Action action) {
  if (size == 1) return action(std::uint8_t{}, 0);
  if (size == 2) return action(std::uint16_t{}, 0);
  if (size == 4) return action(std::uint32_t{}, 0);
  for (std::size_t offset = 0; offset < size; offset += 8) action(std::uint64_t{}, offset);
}

bool meets_outside(const Scheduler& scheduler, const Touch& touch) {
  return scheduler.free_running && touch.scope == kernels::Scope::system &&
         scheduler.arena.find(touch.address)->is_exposed();
}

void note_store(Block& block, const Touch& touch, bool continues_release) {
  Scheduler& scheduler = block.scheduler;
  ++scheduler.counters.strong_stores;
  scheduler.ordering.stored(block.knowledge, touch, continues_release);
  if (follows_flags(block, touch)) scheduler.ordering.store_flag(block.knowledge, touch, continues_release);
  if (meets_outside(scheduler, touch)) scheduler.ordering.tell_outside(touch);
}

}  // namespace

void reject_access(const Block& block, const Touch& touch, const char* fault, const std::string& place) {
  const char* const action = touch.writes ? "write" : "read";
  throw Failure{driver::illegal_address,
                fmt::format("{}: a {}-byte {} at {}\n  by {}", fault, touch.size, action, place,
                            block.describe(touch.thread, touch.site)),
                FindingKind::bad_access,
                {block.party(touch.thread, touch.site, action)}};
}

Landing translate(const Block& block, const Allocation& mapping, const Touch& touch, std::size_t copy) {
  if (!mapping.holds(touch.address, touch.span())) reject_access(block, touch, "out of bounds");
  require_protection(block, mapping, touch);
  MappedMemory& memory = *mapping.mapped;
  std::byte* const address = memory.at(mapping.mapped_offset + (touch.begin() - mapping.begin), copy);
  if (address == nullptr)
    reject_access(block, touch, "a member of the multicast object has no memory bound there");
  return {address, memory.copies(), memory.is_multicast()};
}

void check_access(Block& block, const Touch& touch, std::size_t alignment) {
  Scheduler& scheduler = block.scheduler;
  const Allocation* allocation = scheduler.arena.find(touch.address);
  if (allocation == nullptr || !allocation->holds(touch.address, touch.span())) {
    if (touch.count == 1) reject_access(block, touch, "out of bounds");
    for (std::uint32_t i = 0; i < touch.count; ++i) check_access(block, touch.part(i), alignment);
    return;
  }
  if ((reinterpret_cast<std::uintptr_t>(touch.address) & (alignment - 1)) != 0)
    reject_access(block, touch, "misaligned");
  if (allocation->mapped != nullptr) {  // Only for the host compiler's kernels. The others have translated.
    const Landing landing = translate(block, *allocation, touch, 0);
    if (landing.is_multicast) reject_access(block, touch, "a multicast range takes only multimem accesses");
    Touch physical = touch;
    physical.address = landing.address;
    return check_access(block, physical, alignment);
  }
  if (allocation->is_freed)
    reject_access(block, touch, "its stream has freed the memory, or has yet to allocate it");
  const int device = block.knowledge.device;
  if (allocation->protections != nullptr) {
    require_protection(block, *allocation, touch);
  } else if (allocation->kind == Allocation::Kind::shared) {
    if (allocation->begin != block.shared) reject_access(block, touch, "another block's shared memory");
  } else if (allocation->opener >= 0) {
    if (allocation->opener != device)
      reject_access(block, touch, "the IPC handle was opened for another GPU");
  } else if (allocation->kind == Allocation::Kind::device && !allocation->is_physical &&
             !scheduler.may_reach(device, allocation->device)) {
    reject_access(block, touch, "peer access is not enabled");
  }
  if (touch.writes && allocation->is_constant) reject_access(block, touch, "constant memory");
  if (touch.writes && touch.order == emulated::Order::weak) require_no_tear(block, touch);
  scheduler.races.check(block.knowledge, *allocation, touch);
}

void load_words(const std::byte* address, void* value, std::size_t size) {
  for_each_word(size, [&]<class Word>(Word word, std::size_t offset) {
    word = __atomic_load_n(reinterpret_cast<const Word*>(address + offset), __ATOMIC_ACQUIRE);
    std::memcpy(static_cast<std::byte*>(value) + offset, &word, sizeof word);
  });
}

void store_words(const std::byte* address, const void* value, std::size_t size) {
  for_each_word(size, [&]<class Word>(Word word, std::size_t offset) {
    std::memcpy(&word, static_cast<const std::byte*>(value) + offset, sizeof word);
    __atomic_store_n(reinterpret_cast<Word*>(const_cast<std::byte*>(address) + offset), word,
                     __ATOMIC_RELEASE);
  });
}

void load_strongly(Block& block, const Touch& touch, void* value) {
  load_words(touch.begin(), value, touch.size);
  note_atomic_load(block, touch);
  if (touch.size == 16) note_tear(block, touch);
}

bool begin_strong_store(Block& block, const Touch& touch, const void* value, bool may_tear) {
  Scheduler& scheduler = block.scheduler;
  note_store(block, touch, false);
  // Within one GPU an aligned vector arrives whole, which CUB's scans need. Only a link may tear it.
  if (touch.size != 16 || !may_tear || touch.scope != kernels::Scope::system || !scheduler.races.enabled)
    return false;
  const auto* halves = static_cast<const std::byte*>(value);
  const std::size_t first = scheduler.random.one_in(2) ? 0 : 8;
  if (std::memcmp(touch.begin(), halves, 8) == 0 || std::memcmp(touch.begin() + 8, halves + 8, 8) == 0 ||
      !scheduler.random.one_in(3))
    return false;
  store_words(touch.begin() + first, halves + first, 8);
  scheduler.wake_pollers(touch.address);
  scheduler.half_stores.push_back(
      {touch.address, block.knowledge.agent, block.knowledge.actor, touch.thread, touch.site});
  return true;
}

void end_strong_store(Block& block, const Touch& touch, const void* value) {
  Scheduler& scheduler = block.scheduler;
  if (touch.size == 16) {
    std::erase_if(scheduler.half_stores, [&](const HalfStore& half) {
      return half.agent == block.knowledge.agent && half.thread == touch.thread;
    });
  }
  store_words(touch.begin(), value, touch.size);
  ++scheduler.progress;
  scheduler.wake_pollers(touch.address);
}

void note_atomic_load(Block& block, const Touch& touch) {
  Ordering& ordering = block.scheduler.ordering;
  ordering.loaded(block.knowledge, touch);
  const bool hears_outside = meets_outside(block.scheduler, touch);
  if (hears_outside) ordering.hear_outside(block.knowledge, touch);
  if (block.knowledge.idioms.of_launch) ordering.load_flags(block.knowledge, touch, hears_outside);
}

void note_atomic_store(Block& block, Touch touch) {
  touch.updates = true;
  check_access(block, touch, touch.size);
  note_store(block, touch, true);
  block.scheduler.wake_pollers(touch.address);
}

void note_plain_release(Block& block, const Touch& touch) {
  block.scheduler.ordering.stored(block.knowledge, touch, false);
}

void fence(Block& block, std::uint32_t thread, kernels::Scope scope) {
  std::atomic_thread_fence(std::memory_order_acq_rel);
  block.scheduler.ordering.fence(block.knowledge, thread, scope);
}

}  // namespace lockstep::emulator
