// Whether two records of one line are ordered.
#pragma once

#include <optional>

#include "emulator/checks/races.h"

namespace lockstep::emulator {

struct Conflict {
  int byte;
  std::uint32_t earlier_thread, later_thread;
};

inline bool is_known_to_block(const Record& earlier, const Accessor& who) {
  return earlier.is_by(who.agent) ? earlier.tick < who.barrier_ticks
                                  : who.clock.knows(earlier.agent(), earlier.tick);
}

// Whether each byte is plainly one thread's in both.
inline bool have_same_threads(const Record& left, const Record& right) {
  return left.origin == right.origin && left.lanes == right.lanes &&
         (left.is_spread() ? left.shift == right.shift : is_one_lane(left.lanes));
}

// The first place where the two meet, the later thread does not know of the earlier, and that is not excused.
template <class Excuse>
std::optional<Conflict> find_unordered(const Record& earlier, const Record& later, const Accessor& who,
                                       Excuse is_excused) {
  const bool same_block = earlier.is_by(who.agent);
  if (is_known_to_block(earlier, who) || (same_block && have_same_threads(earlier, later)))
    return std::nullopt;
  const int shift = std::min(earlier.is_spread() ? earlier.shift : 7, later.is_spread() ? later.shift : 7);
  for (ByteMask rest = earlier.bytes & later.bytes; rest != 0;) {
    const int byte = first_byte(rest);
    rest &= ~byte_range(byte >> shift << shift, 1 << shift);
    const ThreadSet firsts = earlier.threads_at(byte), seconds = later.threads_at(byte);
    for (std::uint32_t left = firsts.lanes; left != 0; left &= left - 1) {
      const std::uint32_t first = firsts.first + std::countr_zero(left);
      if (who.clock.knows(earlier.agent(), first, earlier.tick)) continue;
      for (std::uint32_t right = seconds.lanes; right != 0; right &= right - 1) {
        const std::uint32_t second = seconds.first + std::countr_zero(right);
        const Clock* acquired = who.threads[second].acquired.get();
        if (!(same_block && first == second) &&
            (acquired == nullptr || !acquired->knows(earlier.agent(), first, earlier.tick)) &&
            !is_excused(Conflict{byte, first, second}))
          return Conflict{byte, first, second};
      }
    }
  }
  return std::nullopt;
}

inline bool is_ordered(const Record& earlier, const Record& later, const Accessor& who) {
  return !find_unordered(earlier, later, who, [](const Conflict&) { return false; });
}

}  // namespace lockstep::emulator
