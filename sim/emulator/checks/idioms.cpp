// Ordering's other half: what flags pass on by the idioms of working code.
#include <algorithm>

#include "emulator/checks/ordering.h"

namespace lockstep::emulator {

IdiomClock::Shared Ordering::implied_by_launch(const Clock& start, const Agent& kernel) const {
  if (!enabled_) return nullptr;
  const auto itself = std::make_shared<Clock>();
  itself->learn_chain(kernel.chain, kernel.sequence);
  return IdiomClock::both(IdiomClock::of(Basis::earlier_work, std::make_shared<const Clock>(start)),
                          IdiomClock::of(Basis::bare_flag, itself));
}

const IdiomClock::Shared& Ordering::implied_by_store(BlockKnowledge& block, std::uint32_t thread) {
  BlockIdioms& cached = block.idioms;
  const std::shared_ptr<const Clock>& acquired = block.threads[thread].acquired;
  const bool is_stale = !cached.of_block || cached.barrier_ticks != block.barrier_ticks;
  if (is_stale) {
    cached.barrier_ticks = block.barrier_ticks;
    cached.of_block = cached.of_launch;
  }
  if (is_stale && block.barrier_ticks > 0) {
    const auto passed = std::make_shared<Clock>(block.clock);
    passed->learn(block.agent, Clock::whole_block, block.barrier_ticks);
    cached.of_block = IdiomClock::both(cached.of_block, IdiomClock::of(Basis::finished_reads, passed));
    cached.of_block = IdiomClock::both(cached.of_block, cached.fenced_for_system);
  }
  if (!acquired) return cached.of_block;
  if (is_stale || cached.storer_had != acquired) {
    cached.storer_had = acquired;
    cached.of_storer = IdiomClock::both(cached.of_block, IdiomClock::of(Basis::finished_reads, acquired));
  }
  return cached.of_storer;
}

void Ordering::begin_flags(BlockKnowledge& block, ThreadSet storers) {
  if (!block.idioms.of_launch) return;
  const auto read = std::make_shared<Clock>();
  read->learn(block.agent, storers, ++block.ticks);
  block.idioms.own_reads = IdiomClock::of(Basis::finished_reads, read);
}

void Ordering::gather_fences(BlockKnowledge& block) {
  BlockIdioms& idioms = block.idioms;
  idioms.fenced_for_gpu = idioms.fenced_for_system = nullptr;
  for (const ThreadKnowledge& thread : block.threads) {
    for (std::shared_ptr<const Release> fence = thread.fenced; fence; fence = fence->wider) {
      if (fence->scope == kernels::Scope::block) continue;
      auto& all = fence->scope == kernels::Scope::system ? idioms.fenced_for_system : idioms.fenced_for_gpu;
      all = IdiomClock::both(all, IdiomClock::of(Basis::fenced_flag, fence));
    }
  }
}

// An atomic carries on what was there. That is joined now and then, so that a counter does not grow a list.
void Ordering::Flag::update(const IdiomClock::Shared& more) {
  constexpr std::size_t least_room = 256;
  IdiomClock::Shared both = IdiomClock::both(implied, more);
  if (both == implied) return;
  implied = std::move(both);
  if (++unions > std::max(least_room, joined_size)) *this = {implied, 0, implied->join_now()};
}

void Ordering::store_flag(BlockKnowledge& block, const Touch& touch, bool is_atomic) {
  const IdiomClock::Shared& implied = implied_by_store(block, touch.thread);
  BlockIdioms& cached = block.idioms;
  if (is_atomic) {
    flags_[touch.address].update(implied);
  } else {
    if (!IdiomClock::is_union(cached.of_warp, implied, cached.own_reads))
      cached.of_warp = IdiomClock::both(implied, cached.own_reads);
    flags_[touch.address] = {cached.of_warp};
    for (auto& [gpu, flags] : flags_for_gpu_) flags.erase(touch.address);
  }
  if (cached.fenced_for_gpu) flags_for_gpu_[block.device][touch.address].update(cached.fenced_for_gpu);
}

void Ordering::copy_flag(const void* address, const Clock& earlier_work) {
  flags_[address] = {IdiomClock::of(Basis::earlier_work, std::make_shared<const Clock>(earlier_work))};
}

bool BlockIdioms::have_exchanged(std::uint32_t thread, std::uint32_t other, std::uint32_t since_tick) const {
  if (exchanges.empty() || thread / 32 != other / 32) return false;
  const std::uint32_t both = 1U << thread % 32 | 1U << other % 32;
  return std::ranges::any_of(exchanges[thread / 32], [&](const Exchange& it) {
    return (it.lanes & both) == both && since_tick < it.ticks;
  });
}

void Ordering::learn_by_idiom(BlockKnowledge& block, std::uint32_t thread, const IdiomClock::Shared& more) {
  std::shared_ptr<const Clock>& acquired = block.threads[thread].acquired;
  const auto known = acquired ? std::make_shared<Clock>(*acquired) : std::make_shared<Clock>();
  known->by_idiom = IdiomClock::both(known->by_idiom, more);
  acquired = known;
  block.has_acquired = true;
}

void Ordering::exchange_in_warp(BlockKnowledge& block, ThreadSet members, std::uint32_t listening_lanes) {
  if (!block.idioms.of_launch) return;
  block.idioms.exchanges.resize((block.threads.size() + 31) / 32);
  std::vector<BlockIdioms::Exchange>& exchanges = block.idioms.exchanges[members.first / 32];
  std::erase_if(exchanges, [&](const BlockIdioms::Exchange& it) { return (it.lanes & ~members.lanes) == 0; });
  exchanges.push_back({members.lanes, ++block.ticks});
  if (!block.has_acquired) return;
  std::vector<BlockIdioms::Told>& told = block.idioms.told;
  told.resize(block.threads.size());
  const auto acquired = [&](int lane) -> auto& { return block.threads[members.first + lane].acquired; };
  const Clock* latest = nullptr;
  IdiomClock::Shared news;
  bool all_alike = true;
  for_each_lane(members.lanes, [&](int lane) {
    const BlockIdioms::Told& before = told[members.first + lane];
    all_alike = all_alike && acquired(lane) == acquired(std::countr_zero(members.lanes));
    const bool is_told = before.acquired == acquired(lane) && (listening_lanes & ~before.lanes) == 0;
    if (acquired(lane) && !is_told && std::exchange(latest, acquired(lane).get()) != acquired(lane).get())
      news = IdiomClock::both(news, IdiomClock::of(Basis::warp_exchange, acquired(lane)));
  });
  if (!news) return;
  std::shared_ptr<const Clock> had, has;
  for_each_lane(all_alike ? 0 : listening_lanes, [&](int lane) {
    if (!has || had != acquired(lane)) {
      had = acquired(lane);
      learn_by_idiom(block, members.first + lane, news);
      has = acquired(lane);
    }
    acquired(lane) = has;
  });
  for_each_lane(members.lanes, [&](int lane) {
    told[members.first + lane] = {acquired(lane), listening_lanes};
  });
}

// A spinning thread sees the same again and again, and the lanes of a warp all see the same. Neither makes
// anything new.
void Ordering::load_flags(BlockKnowledge& block, const Touch& touch, bool hears_outside) {
  const auto for_each_source = [&](auto on_release, auto on_flag) {
    const bool acquires = touch.order == emulated::Order::synchronizing;
    if (!acquires) for_each_in(releases_, touch, on_release);
    for_each_in(flags_, touch, [&](const Flag& flag) { on_flag(flag.implied); });
    if (const auto own = flags_for_gpu_.find(block.device); own != flags_for_gpu_.end())
      for_each_in(own->second, touch, [&](const Flag& flag) { on_flag(flag.implied); });
    if (acquires || !hears_outside) return;
    if (!outside_as_flag_)
      outside_as_flag_ = IdiomClock::of(Basis::fenced_flag, std::make_shared<const Clock>(outside_->clock()));
    on_flag(outside_as_flag_);
  };
  std::uint64_t digest = 0;
  const auto mix = [&](const auto& source) {
    digest = (digest ^ (4 * source->serial + static_cast<int>(touch.scope))) * 0x9e3779b97f4a7c15;
  };
  for_each_source(mix, mix);
  ThreadKnowledge& who = block.threads[touch.thread];
  if (digest == 0 || std::exchange(who.last_flags, digest) == digest) return;

  BlockIdioms& cached = block.idioms;
  if (cached.loader_saw == digest && cached.loader_had == who.acquired) {
    who.acquired = cached.loader_has;
    block.has_acquired = true;
    return;
  }
  IdiomClock::Shared seen;
  const auto add = [&](const IdiomClock::Shared& more) { seen = IdiomClock::both(seen, more); };
  for_each_source(
      [&](std::shared_ptr<const Release> release) {
        for (; release && !release->reaches(block, touch.scope); release = release->wider)
          add(IdiomClock::of(Basis::narrow_scope, release));
        if (release) add(IdiomClock::of(Basis::fenced_flag, release));
      },
      add);
  cached.loader_saw = digest;
  cached.loader_had = who.acquired;
  learn_by_idiom(block, touch.thread, seen);
  cached.loader_has = who.acquired;
}

}  // namespace lockstep::emulator
