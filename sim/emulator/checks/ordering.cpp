#include "emulator/checks/ordering.h"

#include <algorithm>
#include <utility>

namespace lockstep::emulator {
namespace {

using emulated::Order;
using kernels::Scope;

bool includes(Scope scope, const Release& release, const BlockKnowledge& block) {
  return in_scope(scope, release.agent == block.agent, release.device == block.device);
}

void observe(ThreadKnowledge& who, const void* address, std::shared_ptr<const Release> release) {
  if (!who.observed) who.observed = std::make_unique<std::set<ThreadKnowledge::Observation>>();
  who.observed->insert({address, std::move(release)});
}

// Joins what each of the threads has acquired, but only once for neighbours that share it.
void join_acquired(const BlockKnowledge& block, ThreadSet threads, Clock& target) {
  const Clock* last = nullptr;
  for_each_lane(threads.lanes, [&](int lane) {
    const Clock* acquired = block.threads[threads.first + lane].acquired.get();
    if (acquired != nullptr && std::exchange(last, acquired) != acquired) target.join(*acquired);
  });
}

}  // namespace

// A long list must not be freed by recursion.
Release::~Release() {
  while (earlier_.use_count() == 1) earlier_ = std::move(earlier_->earlier_);
}

void Release::carry_on(std::shared_ptr<const Release> earlier) {
  constexpr std::size_t least_room = 64;
  if (earlier->room_ == 0) earlier->room_ = std::max(least_room, earlier->clock().size());
  room_ = earlier->room_ - 1;
  serial = ++IdiomClock::last_serial;
  earlier_ = std::move(earlier);
}

const Clock& Release::clock() const {
  if (!earlier_) return clock_;
  std::vector<Clock> clocks;
  for (const Release* release = this; release != nullptr; release = release->earlier_.get())
    clocks.push_back(release->clock_);
  clock_ = Clock::join_all(std::move(clocks));
  earlier_.reset();
  return clock_;
}

bool Release::reaches(const BlockKnowledge& block, Scope acquired_at) const {
  return includes(std::min(scope, acquired_at), *this, block);
}

std::size_t Ordering::bytes() const {
  std::size_t total = 0;
  for (const auto& [address, release] : releases_) total += sizeof *release + release->clock().bytes();
  return total;
}

Agent Ordering::extend_chain(const Clock& clock) {
  std::uint32_t chain = 0;
  while (chain < chain_lengths_.size() && clock.chain(chain) != chain_lengths_[chain]) ++chain;
  if (chain == chain_lengths_.size()) chain_lengths_.push_back(0);
  return {chain, ++chain_lengths_[chain]};
}

void Ordering::forget_releases(const std::byte* begin, std::size_t bytes) {
  releases_.erase(releases_.lower_bound(begin), releases_.lower_bound(begin + bytes));
  flags_.erase(flags_.lower_bound(begin), flags_.lower_bound(begin + bytes));
  for (auto& [gpu, flags] : flags_for_gpu_)
    flags.erase(flags.lower_bound(begin), flags.lower_bound(begin + bytes));
}

std::shared_ptr<Release> Ordering::snapshot(BlockKnowledge& block, std::uint32_t thread, Scope scope) {
  const ThreadKnowledge& who = block.threads[thread];
  auto release = std::make_shared<Release>(block.clock, scope);
  release->agent = block.agent;
  release->device = block.device;
  release->thread = thread;
  release->ticks = ++block.ticks;
  release->wider = who.fenced;
  while (release->wider && release->wider->scope <= scope) release->wider = release->wider->wider;
  Clock& clock = release->own_clock();
  if (who.acquired) clock.join(*who.acquired);
  clock.forget_finished();  // Or each call's flags would carry on the blocks of all calls before it.
  if (block.barrier_ticks > 0) clock.learn(block.agent, Clock::whole_block, block.barrier_ticks);
  clock.learn(block.agent, {1, thread}, block.ticks);
  return release;
}

void Ordering::acquire(BlockKnowledge& block, std::uint32_t thread,
                       const std::shared_ptr<const Release>& release, Scope scope) const {
  if (release == outside_ ? scope != Scope::system : !release->reaches(block, scope)) {
    if (block.idioms.of_launch && release != outside_)
      learn_by_idiom(block, thread, IdiomClock::of(Basis::narrow_scope, release));
    if (release->wider) acquire(block, thread, release->wider, scope);
    return;
  }
  std::shared_ptr<const Clock>& acquired = block.threads[thread].acquired;
  auto known = std::make_shared<Clock>(release->clock());
  if (acquired) known->join(*acquired);
  acquired = std::move(known);
  block.has_acquired = true;
}

void Ordering::loaded(BlockKnowledge& block, const Touch& touch) {
  ThreadKnowledge& who = block.threads[touch.thread];
  const bool acquires = touch.order == Order::synchronizing;
  for_each_in(releases_, touch, [&](const std::shared_ptr<const Release>& release) {
    acquires ? acquire(block, touch.thread, release, touch.scope) : observe(who, touch.address, release);
  });
  if (!acquires || !who.observed) return;
  const auto& observed = *who.observed;
  for (auto seen = observed.lower_bound({touch.address, nullptr});
       seen != observed.end() && seen->first == touch.address; ++seen)
    acquire(block, touch.thread, seen->second, touch.scope);
}

void Ordering::stored(BlockKnowledge& block, const Touch& touch, bool continues_release) {
  if (!enabled_) return;
  const ThreadKnowledge& who = block.threads[touch.thread];
  const auto found = releases_.find(touch.address);
  const std::shared_ptr<const Release> current = found == releases_.end() ? nullptr : found->second;
  // A thread's release to an address also holds for what it stores there next.
  const bool is_own = current && current->agent == block.agent && current->thread == touch.thread;
  std::shared_ptr<const Release> release;
  if (touch.order == Order::synchronizing) {
    release = snapshot(block, touch.thread, touch.scope);
  } else if (who.fenced && (!is_own || who.fenced->ticks > current->ticks)) {
    release = who.fenced;
  }
  if (release && continues_release && current) {
    const auto both = std::make_shared<Release>(*release);
    both->carry_on(current);
    release = both;
  }
  if (release) {
    releases_[touch.address] = release;
  } else if (current && !is_own && !continues_release) {
    releases_.erase(found);
  }
}

void Ordering::tell_outside(const Touch& touch) {
  const auto current = releases_.find(touch.address);
  const Release* release = current == releases_.end() ? nullptr : current->second.get();
  while (release != nullptr && release->scope != Scope::system) release = release->wider.get();
  if (release != nullptr) outside().join(release->clock());
  if (const auto flag = flags_.find(touch.address); flag != flags_.end())
    outside().by_idiom = IdiomClock::both(outside().by_idiom, flag->second.implied);
}

void Ordering::hear_outside(BlockKnowledge& block, const Touch& touch) {
  if (!enabled_) return;
  if (touch.order == Order::synchronizing) return acquire(block, touch.thread, outside_, Scope::system);
  observe(block.threads[touch.thread], nullptr, outside_);
}

void Ordering::fence(BlockKnowledge& block, std::uint32_t thread, Scope scope) {
  if (!enabled_) return;
  const auto is_acquired = [&](const ThreadKnowledge::Observation& seen) {
    acquire(block, thread, seen.second, scope);
    // A wider fence may still acquire the others.
    return seen.second == outside_ ? scope == Scope::system : includes(scope, *seen.second, block);
  };
  if (block.threads[thread].observed) std::erase_if(*block.threads[thread].observed, is_acquired);
  block.threads[thread].fenced = snapshot(block, thread, scope);
  block.idioms.has_fenced = true;
}

void Ordering::arrive(BlockKnowledge& block, ThreadSet threads) {
  if (!block.has_acquired) return;
  join_acquired(block, threads, block.arriving);
  for_each_lane(threads.lanes, [&](int lane) { block.threads[threads.first + lane].acquired.reset(); });
}

void Ordering::pass_barrier(BlockKnowledge& block) {
  block.barrier_ticks = ++block.ticks;
  block.has_acquired = false;
  if (block.idioms.of_launch && std::exchange(block.idioms.has_fenced, false)) gather_fences(block);
  if (block.arriving.empty()) return;
  block.clock.join(block.arriving);
  block.arriving.clear();
}

void Ordering::tell(BlockKnowledge& block, ThreadSet threads, Clock& common) const {
  if (!enabled_) return;
  join_acquired(block, threads, common);
  common.learn(block.agent, threads, ++block.ticks);
}

void Ordering::hear(BlockKnowledge& block, std::span<const ThreadSet> waiters, Clock common) const {
  if (!enabled_) return;
  const auto known = std::make_shared<const Clock>(std::move(common));
  block.has_acquired = true;
  for (const ThreadSet& threads : waiters)
    for_each_lane(threads.lanes, [&](int lane) { block.threads[threads.first + lane].acquired = known; });
}

}  // namespace lockstep::emulator
