// Happens-before, under the PTX memory model's rules for scopes: what releases, acquires, fences and barriers
// let each thread know.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "emulator/checks/idiom_clock.h"
#include "emulator/checks/touch.h"

namespace lockstep::emulator {

struct BlockKnowledge;

class Release {
 public:
  Release(Clock clock, kernels::Scope its_scope) : scope(its_scope), clock_(std::move(clock)) {}
  Release(const Release&) = default;
  ~Release();

  // An atomic carries on the releases before it. They are joined only when somebody acquires them, so that
  // many blocks can count themselves in at a constant cost each.
  void carry_on(std::shared_ptr<const Release> earlier);
  const Clock& clock() const;
  Clock& own_clock() { return clock_; }
  bool reaches(const BlockKnowledge& block, kernels::Scope acquired_at) const;

  std::uint64_t serial = ++IdiomClock::last_serial;
  kernels::Scope scope;
  Agent agent;
  int device = 0;
  std::uint32_t thread = 0;
  std::uint32_t ticks = 0;               // Its block's.
  std::shared_ptr<const Release> wider;  // An earlier release by that thread, which reaches further.

 private:
  mutable Clock clock_;
  mutable std::shared_ptr<const Release> earlier_;
  mutable std::size_t room_ = 0;  // For more to be carried on before they are joined.
};

struct ThreadKnowledge {
  using Observation = std::pair<const void*, std::shared_ptr<const Release>>;

  std::shared_ptr<const Clock> acquired;  // Since the last barrier. Threads that have met share one.
  std::shared_ptr<const Release> fenced;  // What its relaxed stores release, after a fence.
  // By relaxed loads: for a fence, or an acquiring load of the same address. Most threads have none.
  std::unique_ptr<std::set<Observation>> observed;
  std::uint64_t last_flags = 0;  // A digest of what its last strong load could learn by idiom.
};

// What a block's flags carry by idiom, with the latest results, which the next lane mostly needs too.
struct BlockIdioms {
  bool have_exchanged(std::uint32_t thread, std::uint32_t other, std::uint32_t since_tick) const;

  IdiomClock::Shared of_launch;  // Null if idioms are not followed in this kernel.
  IdiomClock::Shared of_block, of_storer, of_warp;
  IdiomClock::Shared own_reads;  // Of the lanes that are storing.
  std::uint32_t barrier_ticks = 0;
  std::shared_ptr<const Clock> storer_had, loader_had, loader_has;
  std::uint64_t loader_saw = 0;
  // Of its threads' fences before the last barrier, which another thread's flag then releases.
  IdiomClock::Shared fenced_for_gpu, fenced_for_system;
  bool has_fenced = false;
  struct Exchange {
    std::uint32_t lanes, ticks;
  };
  std::vector<std::vector<Exchange>> exchanges;  // By warp: the latest shuffle or vote of each set of lanes.
  struct Told {
    std::shared_ptr<const Clock> acquired;
    std::uint32_t lanes = 0;
  };
  std::vector<Told> told;  // By thread, once one has: what those lanes of its warp have heard from it.
};

struct BlockKnowledge {
  Agent agent;
  int device = 0;
  std::uint32_t ticks = 0;
  std::uint32_t barrier_ticks = 0;  // Accesses before this tick are ordered for the whole block.
  Clock clock;
  Clock arriving;  // What the threads at the barrier have acquired.
  std::vector<ThreadKnowledge> threads;
  bool has_acquired = false;  // Any of them, since the last barrier.
  BlockIdioms idioms;
};

inline bool in_scope(kernels::Scope scope, bool same_block, bool same_device) {
  return scope == kernels::Scope::system || same_block || (scope == kernels::Scope::device && same_device);
}

class Ordering {
 public:
  explicit Ordering(bool is_enabled) : enabled_(is_enabled) {}

  // Puts an operation that starts with `clock` at the end of a chain.
  Agent extend_chain(const Clock& clock);

  IdiomClock::Shared implied_by_launch(const Clock& start, const Agent& kernel) const;

  // Each is for one thread's strong access.
  void loaded(BlockKnowledge& block, const Touch& touch);
  void stored(BlockKnowledge& block, const Touch& touch, bool continues_release);
  // The same for idioms, where they are followed.
  void load_flags(BlockKnowledge& block, const Touch& touch, bool hears_outside);
  static void begin_flags(BlockKnowledge& block, ThreadSet storers);  // Before lanes of a warp store.
  void store_flag(BlockKnowledge& block, const Touch& touch, bool is_atomic);
  static void exchange_in_warp(BlockKnowledge& block, ThreadSet members, std::uint32_t listening_lanes);
  void copy_flag(const void* address, const Clock& earlier_work);
  bool is_flag(const void* address) const { return flags_.contains(address); }
  void fence(BlockKnowledge& block, std::uint32_t thread, kernels::Scope scope);
  void forget_releases(const std::byte* begin, std::size_t bytes);
  std::size_t bytes() const;  // Of the releases that are kept.

  // A barrier of the whole block. A thread that ends arrives too.
  static void arrive(BlockKnowledge& block, ThreadSet threads);
  static void pass_barrier(BlockKnowledge& block);

  // A barrier of some threads: each adds what it knows to `common`, and those that wait learn all of it.
  void tell(BlockKnowledge& block, ThreadSet threads, Clock& common) const;
  void hear(BlockKnowledge& block, std::span<const ThreadSet> waiters, Clock common) const;

  // Host threads and other processes are one agent, which is taken to pass on all that it may have learned.
  void tell_outside(const Touch& touch);                         // After `stored`.
  void hear_outside(BlockKnowledge& block, const Touch& touch);  // After `loaded`.
  Clock& outside() {
    outside_as_flag_ = nullptr;
    return outside_->own_clock();
  }

 private:
  struct Flag {
    void update(const IdiomClock::Shared& more);

    IdiomClock::Shared implied;
    std::size_t unions = 0, joined_size = 0;
  };

  template <class Map, class Action>
  static void for_each_in(const Map& by_address, const Touch& touch, Action action) {
    for (auto it = by_address.lower_bound(touch.address);
         it != by_address.end() && it->first < touch.begin() + touch.size; ++it)
      action(it->second);
  }
  static const IdiomClock::Shared& implied_by_store(BlockKnowledge& block, std::uint32_t thread);
  static void gather_fences(BlockKnowledge& block);
  static void learn_by_idiom(BlockKnowledge& block, std::uint32_t thread, const IdiomClock::Shared& more);
  void acquire(BlockKnowledge& block, std::uint32_t thread, const std::shared_ptr<const Release>& release,
               kernels::Scope scope) const;
  static std::shared_ptr<Release> snapshot(BlockKnowledge& block, std::uint32_t thread, kernels::Scope scope);

  const bool enabled_;
  std::vector<std::uint32_t> chain_lengths_;
  std::map<const void*, std::shared_ptr<const Release>> releases_;
  std::shared_ptr<Release> outside_ = std::make_shared<Release>(Clock(), kernels::Scope::system);
  std::map<const void*, Flag> flags_;
  std::map<int, std::map<const void*, Flag>> flags_for_gpu_;  // What they tell only to their writers' GPU.
  IdiomClock::Shared outside_as_flag_;
};

}  // namespace lockstep::emulator
