// What a thread or a stream knows to have happened before it.
#pragma once

#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

namespace lockstep::emulator {

class IdiomClock;

// A block of some launch, or a whole copy or fill. It is only a name, so nothing is kept for those that
// ended.
struct Agent {
  bool operator==(const Agent&) const = default;

  std::uint32_t chain = 0;     // Stream operations form chains, each ordered from first to last.
  std::uint32_t sequence = 0;  // Of its operation in the chain, from 1.
  std::uint32_t block = 0;
};

// Threads of one block: `first` plus the place of each bit.
struct ThreadSet {
  bool operator==(const ThreadSet&) const = default;
  bool has(std::uint32_t thread) const { return thread - first < 32 && (lanes >> (thread - first) & 1) != 0; }

  std::uint32_t lanes = 0;
  std::uint32_t first = 0;
};

// Three levels keep it small: finished operations by chain, blocks up to a barrier, and threads that have
// released or met since their last barrier. A block counts those events in `ticks`.
class Clock {
 public:
  static constexpr ThreadSet whole_block{};

  static Clock join_all(std::vector<Clock> clocks);

  void join(const Clock& other);
  void learn(const Agent& agent, ThreadSet threads, std::uint32_t ticks);  // Of all accesses before `ticks`.
  void learn_chain(std::uint32_t chain, std::uint32_t sequence);
  void keep_chains_known_to(const Clock& other);
  void forget_finished();  // The blocks of operations that it knows whole.
  void forget_known_to(const Clock& other);
  void settle();  // Between operations: also forgets what idioms no longer add.
  void clear() {
    chains_.clear();
    entries_.clear();
    by_idiom = nullptr;
  }

  bool empty() const { return chains_.empty() && entries_.empty() && !by_idiom; }
  std::size_t size() const { return entries_.size(); }
  std::size_t bytes() const { return size() * sizeof(Entry); }
  Clock chains() const;  // Only the operations that it knows whole.
  std::uint32_t chain(std::uint32_t index) const { return index < chains_.size() ? chains_[index] : 0; }
  bool knows(const Agent& agent) const { return chain(agent.chain) >= agent.sequence; }
  bool knows(const Agent& agent, std::uint32_t tick) const;  // Of all its threads.
  bool knows(const Agent& agent, std::uint32_t thread, std::uint32_t tick) const;

  std::shared_ptr<const IdiomClock> by_idiom;  // It goes wherever the rest does, but `knows` ignores it.

 private:
  // An agent and its threads, packed to compare quickly. The whole block comes first.
  struct Key {
    Key() = default;
    Key(const Agent& agent, ThreadSet threads)
        : operation(std::uint64_t{agent.chain} << 32 | agent.sequence),
          block_and_lanes(std::uint64_t{agent.block} << 32 | threads.lanes),
          first(threads.first) {}

    bool operator==(const Key&) const = default;
    bool operator<(const Key& other) const {
      return std::tie(operation, block_and_lanes, first) <
             std::tie(other.operation, other.block_and_lanes, other.first);
    }
    Agent agent() const {
      return {static_cast<std::uint32_t>(operation >> 32), static_cast<std::uint32_t>(operation),
              static_cast<std::uint32_t>(block_and_lanes >> 32)};
    }
    ThreadSet threads() const { return {static_cast<std::uint32_t>(block_and_lanes), first}; }

    std::uint64_t operation = 0, block_and_lanes = 0;
    std::uint32_t first = 0;
  };
  struct Entry {
    [[no_unique_address]] Key key;
    std::uint32_t ticks;
  };
  std::vector<Entry>::const_iterator find(const Key& key) const;

  std::vector<std::uint32_t> chains_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep::emulator
