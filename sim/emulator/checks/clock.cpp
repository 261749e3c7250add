#include "emulator/checks/clock.h"

#include <algorithm>

#include "emulator/checks/idiom_clock.h"

namespace lockstep::emulator {

std::vector<Clock::Entry>::const_iterator Clock::find(const Key& key) const {
  return std::partition_point(entries_.begin(), entries_.end(),
                              [&](const Entry& entry) { return entry.key < key; });
}

void Clock::learn_chain(std::uint32_t chain, std::uint32_t sequence) {
  if (chains_.size() <= chain) chains_.resize(chain + 1);
  chains_[chain] = std::max(chains_[chain], sequence);
}

void Clock::keep_chains_known_to(const Clock& other) {
  entries_.clear();
  by_idiom = nullptr;
  for (std::uint32_t i = 0; i < chains_.size(); ++i) chains_[i] = std::min(chains_[i], other.chain(i));
}

void Clock::learn(const Agent& agent, ThreadSet threads, std::uint32_t ticks) {
  const Key key{agent, threads};
  auto entry = entries_.begin() + (find(key) - entries_.begin());
  if (entry == entries_.end() || entry->key != key) entry = entries_.insert(entry, {key, 0});
  entry->ticks = std::max(entry->ticks, ticks);
}

Clock Clock::join_all(std::vector<Clock> clocks) {
  if (clocks.empty()) return {};
  for (std::size_t gap = 1; gap < clocks.size(); gap *= 2) {
    for (std::size_t i = 0; i + gap < clocks.size(); i += 2 * gap) clocks[i].join(clocks[i + gap]);
  }
  clocks[0].forget_finished();
  return std::move(clocks[0]);
}

void Clock::join(const Clock& other) {
  if (other.by_idiom) by_idiom = IdiomClock::both(by_idiom, other.by_idiom);
  if (chains_.size() < other.chains_.size()) chains_.resize(other.chains_.size());
  for (std::size_t i = 0; i < other.chains_.size(); ++i) chains_[i] = std::max(chains_[i], other.chains_[i]);
  if (other.entries_.empty()) return;
  if (entries_.empty()) return entries_.assign(other.entries_.begin(), other.entries_.end());

  static std::vector<Entry>& merged = *new std::vector<Entry>();  // The machine's lock guards it.
  merged.clear();
  Entry block{};
  auto left = entries_.cbegin();
  auto right = other.entries_.begin();
  while (left != entries_.end() || right != other.entries_.end()) {
    const bool take_left =
        right == other.entries_.end() || (left != entries_.end() && !(right->key < left->key));
    Entry entry = take_left ? *left++ : *right++;
    if (take_left && right != other.entries_.end() && right->key == entry.key)
      entry.ticks = std::max(entry.ticks, right++->ticks);
    if (entry.key.threads() == whole_block) {
      block = entry;
    } else if (entry.key.agent() == block.key.agent() && entry.ticks <= block.ticks) {
      continue;  // The block's entry says as much.
    }
    merged.push_back(entry);
  }
  entries_.assign(merged.begin(), merged.end());
}

void Clock::forget_finished() {
  std::erase_if(entries_, [&](const Entry& entry) { return knows(entry.key.agent()); });
}

void Clock::forget_known_to(const Clock& other) {
  std::erase_if(entries_, [&](const Entry& entry) { return other.knows(entry.key.agent()); });
  for (std::uint32_t i = 0; i < chains_.size(); ++i)
    chains_[i] = chains_[i] > other.chain(i) ? chains_[i] : 0;
  while (!chains_.empty() && chains_.back() == 0) chains_.pop_back();
}

Clock Clock::chains() const {
  Clock only;
  only.chains_ = chains_;
  return only;
}

void Clock::settle() {
  forget_finished();
  if (by_idiom) by_idiom = by_idiom->beyond(*this);
}

bool Clock::knows(const Agent& agent, std::uint32_t tick) const {
  if (knows(agent)) return true;
  const Key key{agent, whole_block};
  const auto entry = find(key);
  return entry != entries_.end() && entry->key == key && tick < entry->ticks;
}

bool Clock::knows(const Agent& agent, std::uint32_t thread, std::uint32_t tick) const {
  if (knows(agent)) return true;
  for (auto entry = find({agent, whole_block}); entry != entries_.end() && entry->key.agent() == agent;
       ++entry) {
    if (tick < entry->ticks && (entry->key.threads() == whole_block || entry->key.threads().has(thread)))
      return true;
  }
  return false;
}

}  // namespace lockstep::emulator
